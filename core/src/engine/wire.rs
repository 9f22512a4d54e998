//! Arrow data and raw bytes as they travel inside tasks, for `#[serde(with = ...)]`.

use std::io::Cursor;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serializer, de, ser};

use crate::{Error, Result};

/// Appends a batch to `out`, with its schema.
pub(crate) fn encode(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let mut writer = StreamWriter::try_new(out, batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.finish()?)
}

/// Reads what [`encode`] wrote.
pub(crate) fn decode(encoded: &[u8]) -> Result<RecordBatch> {
    // Arrow's reader has a limit on nesting that its writer lacks, and no error of its own for it.
    let explain = |error: ArrowError| {
        if !error.to_string().contains("DepthLimitReached") {
            return error.into();
        }
        Error::data("a column nests too deeply to be merged")
            .with_hint("keep it as text, with the type `json` under `source.columns`")
    };
    let batch = StreamReader::try_new(Cursor::new(encoded), None).map_err(explain)?.next();
    Ok(batch.ok_or_else(|| Error::internal("a spilled batch is cut short"))??)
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
        decode(&bytes::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

/// A flat list, since both JSON and Arrow's own format refuse nesting as deep as a source's may be. State documents hold
/// such lists too, so the layout is part of the stored format.
pub(crate) mod fields {
    use std::collections::HashMap;
    use std::sync::Arc;

    use arrow::datatypes::{DataType, Field, Fields};
    use serde::Serialize;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Node {
        name: String,
        kind: String,
        nullable: bool,
        children: usize,
        #[serde(default, skip_serializing_if = "HashMap::is_empty")]
        metadata: HashMap<String, String>,
    }

    fn flatten(field: &Field, nodes: &mut Vec<Node>) {
        let (kind, children) = match field.data_type() {
            DataType::Struct(children) => ("struct".to_owned(), &children[..]),
            DataType::List(item) => ("list".to_owned(), std::slice::from_ref(item)),
            DataType::Map(entries, _) => ("map".to_owned(), std::slice::from_ref(entries)),
            leaf => (leaf.to_string(), &[][..]),
        };
        let (name, nullable, metadata) = (field.name().clone(), field.is_nullable(), field.metadata().clone());
        nodes.push(Node { name, kind, nullable, children: children.len(), metadata });
        children.iter().for_each(|child| flatten(child, nodes));
    }

    fn rebuild(nodes: &mut std::vec::IntoIter<Node>) -> Option<Field> {
        let node = nodes.next()?;
        let mut children = (0..node.children).map(|_| rebuild(nodes)).collect::<Option<Vec<_>>>()?;
        let data_type = match node.kind.as_str() {
            "struct" => DataType::Struct(children.into()),
            "list" => DataType::List(Arc::new(children.pop()?)),
            "map" => DataType::Map(Arc::new(children.pop()?), false),
            leaf => leaf.parse().ok()?,
        };
        Some(Field::new(node.name, data_type, node.nullable).with_metadata(node.metadata))
    }

    pub fn serialize<S: Serializer>(fields: &Fields, serializer: S) -> Result<S::Ok, S::Error> {
        let mut nodes = Vec::new();
        fields.iter().for_each(|field| flatten(field, &mut nodes));
        nodes.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Fields, D::Error> {
        let mut nodes = Vec::<Node>::deserialize(deserializer)?.into_iter();
        let mut fields = Vec::new();
        while nodes.len() > 0 {
            fields.push(rebuild(&mut nodes).ok_or_else(|| de::Error::custom("a schema is damaged"))?);
        }
        Ok(fields.into())
    }
}
