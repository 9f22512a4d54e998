//! Arrow data and raw bytes as they travel inside tasks, for `#[serde(with = ...)]`.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serializer, de, ser};

use crate::{Error, Result};

/// A little more than [`encode`] will write, so that its output need not grow.
pub(crate) fn expected_bytes(batch: &RecordBatch) -> Result<usize> {
    // Each column has a description, padding, and a bit for each row even if none is NULL.
    let mut bytes = batch.schema_ref().flattened_fields().len() * (512 + batch.num_rows() / 8);
    for column in batch.columns() {
        bytes += column.to_data().get_slice_memory_size()?;
    }
    Ok(bytes)
}

/// Appends a batch to `out`, with its schema.
pub(crate) fn encode(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let mut writer = StreamWriter::try_new(out, batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.finish()?)
}

/// Reads what [`encode`] wrote. The batch shares the bytes, where they are owned and aligned.
pub(crate) fn decode(encoded: impl Into<Buffer>) -> Result<RecordBatch> {
    // Arrow's reader has a limit on nesting that its writer lacks, and no error of its own for it.
    let explain = |error: ArrowError| {
        if !error.to_string().contains("DepthLimitReached") {
            return error.into();
        }
        Error::data("a column nests too deeply to be merged")
            .with_hint("keep it as text, with the type `json` under `source.columns`")
    };
    let batch = StreamDecoder::new().decode(&mut encoded.into()).map_err(explain)?;
    batch.ok_or_else(|| Error::internal("a spilled batch is cut short"))
}

pub(crate) mod bytes {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &impl AsRef<[u8]>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

pub(crate) mod batch {
    use super::*;

    pub fn serialize<S: Serializer>(batch: &RecordBatch, serializer: S) -> Result<S::Ok, S::Error> {
        let mut encoded = Vec::new();
        encode(batch, &mut encoded).map_err(ser::Error::custom)?;
        bytes::serialize(&encoded, serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RecordBatch, D::Error> {
        decode(bytes::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
