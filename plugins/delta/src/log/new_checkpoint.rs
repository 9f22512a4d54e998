//! Encoding a checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use arrow::json::ReaderBuilder;
use bytes::Bytes;
use deltalake::logstore::{StorageConfig, default_logstore};
use highwater_core::{Error, Result};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Actions, DataFile, Snapshot, checkpoint, millis_ago};

/// Also the rows of a page, which wait uncompressed in each of some fifty columns.
const BATCH_ROWS: usize = 1024;

/// A checkpoint that has all but its tombstones.
pub(super) struct NewCheckpoint {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
    hint: Value,
    tombstones: u64,
    /// The tombstones up to this moment have expired.
    cutoff: i64,
}

pub(super) struct Encoded {
    pub checkpoint: Bytes,
    /// Its `_last_checkpoint`.
    pub hint: Bytes,
}

impl NewCheckpoint {
    /// The kernel compresses nothing, so its rows are written again in Snappy, as Spark writes its checkpoints.
    pub async fn of_files(snapshot: &Snapshot) -> Result<Self> {
        let plain = encode_by_kernel(snapshot).await?;
        let reader = ParquetRecordBatchReaderBuilder::try_new(plain.checkpoint).map_err(Error::internal)?;
        let schema = reader.schema().clone();
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_data_page_row_count_limit(BATCH_ROWS);
        let mut writer =
            ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build())).map_err(Error::internal)?;
        for batch in reader.build().map_err(Error::internal)? {
            writer.write(&batch?).map_err(Error::internal)?;
        }
        let cutoff = millis_ago(snapshot.head.metadata.retention("delta.deletedFileRetentionDuration", 7));
        Ok(Self { writer, schema, hint: serde_json::from_slice(&plain.hint)?, tombstones: 0, cutoff })
    }

    /// Adds those that have not expired.
    pub fn add_tombstones(&mut self, files: &[DataFile]) -> Result<()> {
        let kept = files.iter().filter(|file| file.deletion_timestamp.unwrap_or(0) > self.cutoff);
        let actions: Vec<_> = kept.map(|file| BTreeMap::from([("remove", file)])).collect();
        let mut decoder = ReaderBuilder::new(self.schema.clone()).build_decoder()?;
        for actions in actions.chunks(BATCH_ROWS) {
            decoder.serialize(actions)?;
            if let Some(batch) = decoder.flush()? {
                self.writer.write(&batch).map_err(Error::internal)?;
            }
        }
        self.tombstones += actions.len() as u64;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Encoded> {
        let checkpoint = self.writer.into_inner().map_err(Error::internal)?;
        self.hint["size"] = (self.hint["size"].as_u64().unwrap_or(0) + self.tombstones).into();
        self.hint["sizeInBytes"] = checkpoint.len().into();
        Ok(Encoded { checkpoint: checkpoint.into(), hint: serde_json::to_vec(&self.hint)?.into() })
    }
}

fn in_log(name: &str) -> Path {
    Path::from_iter(["_delta_log", name])
}

/// The Delta kernel is given a log in memory, whose one commit holds the snapshot. If it replayed the real log, it would
/// misread INT96 bounds and take two spellings of a path for two files, and write both faults down.
async fn encode_by_kernel(snapshot: &Snapshot) -> Result<Encoded> {
    let version = snapshot.head.version;
    let store = Arc::new(InMemory::new());
    // An empty checkpoint lets the log start at this version.
    if let Some(before) = version.checked_sub(1) {
        let name = format!("{before:020}.checkpoint.{}.json", uuid::Uuid::nil());
        store.put(&in_log(&name), json!({"checkpointMetadata": {"version": before}}).to_string().into()).await?;
    }
    store.put(&in_log(&format!("{version:020}.json")), as_commit(snapshot)?.into()).await?;

    let url = url::Url::parse("memory:///").map_err(Error::internal)?;
    let log_store = default_logstore(store.clone(), store.clone(), &url, &StorageConfig::default());
    let encode = move || {
        let engine = log_store.engine(None);
        let snapshot = delta_kernel::Snapshot::builder_for(url).at_version(version).build(engine.as_ref())?;
        snapshot.checkpoint(engine.as_ref(), None).map(drop)
    };
    // The kernel waits for further blocking jobs, and the engine keeps threads for one such call.
    static KERNEL: Mutex<()> = Mutex::const_new(());
    let _turn = KERNEL.lock().await;
    tokio::task::spawn_blocking(move || encode().map_err(Error::data)).await??;
    Ok(Encoded {
        checkpoint: store.get(&in_log(&checkpoint::name(version))).await?.bytes().await?,
        hint: store.get(&in_log("_last_checkpoint")).await?.bytes().await?,
    })
}

/// All of `snapshot` but its tombstones.
fn as_commit(snapshot: &Snapshot) -> Result<Vec<u8>> {
    let (mut metadata, mut files) = (snapshot.head.metadata.clone(), snapshot.live_files()?.to_vec());
    // Some writers leave out an empty map, which the kernel insists on.
    if metadata.format["options"].is_null() {
        metadata.format = json!({"provider": "parquet", "options": {}});
    }
    for file in &mut files {
        file.partition_values.get_or_insert_default();
    }
    let commit = Actions {
        info: json!({}),
        protocol: Some(snapshot.head.protocol.clone()),
        metadata: Some(metadata),
        txns: snapshot.txns.values().cloned().collect(),
        domains: snapshot.domains.values().cloned().collect(),
        adds: files,
        ..Actions::default()
    };
    Ok(commit.to_json()?)
}
