//! Writing checkpoints and removing expired commits.

use std::sync::Arc;

use bytes::Bytes;
use deltalake::logstore::{StorageConfig, default_logstore};
use highwater_core::storage::delete_all;
use highwater_core::{Context, Error, Result};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use serde_json::json;
use tokio::sync::Mutex;

use super::{Actions, Keep, Metadata, Snapshot, Table, checkpoint, millis_ago};
use crate::codes;

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;

impl Table {
    /// Does what is due once `version` has landed. `checkpoint` is the last one known. A failure is only a warning.
    pub(crate) async fn after_commit(&self, ctx: &Context, version: u64, metadata: &Metadata, checkpoint: Option<u64>) {
        let interval = metadata.property("delta.checkpointInterval").and_then(|text| text.parse().ok());
        let interval = interval.filter(|interval| *interval > 0).unwrap_or(DEFAULT_CHECKPOINT_INTERVAL);
        // Also when the commit that was due was someone else's, or its writer was killed.
        if version / interval == checkpoint.unwrap_or(0) / interval {
            return;
        }
        let done = async {
            self.write_checkpoint(version).await?;
            self.clean_log(version, metadata).await
        };
        if let Err(error) = done.await {
            ctx.warn_as(codes::UPKEEP_FAILED, format!(
                "version {version} of {} is committed, but its checkpoint or log cleanup failed, and a later commit \
                 will try again: {}",
                self.root,
                error.message()
            ));
        }
    }

    async fn write_checkpoint(&self, version: u64) -> Result<()> {
        let snapshot = self.at_version(version, Keep::Tombstones).await?;
        let snapshot = snapshot.ok_or_else(|| Error::io("the log no longer reaches back to it"))?;
        if snapshot.checkpoint == Some(version) {
            return Ok(());
        }
        let encoded = encode_checkpoint(snapshot).await?;
        for name in [format!("{version:020}.checkpoint.parquet"), "_last_checkpoint".to_owned()] {
            let content = encoded.get(&in_log(&name)).await?.bytes().await?;
            let file = self.log().join(&name);
            file.store()?.put(file.path(), content.into()).await?;
        }
        Ok(())
    }

    /// Removes the commits up to `version` that are past the table's log retention and covered by a checkpoint.
    pub(crate) async fn clean_log(&self, version: u64, metadata: &Metadata) -> Result<()> {
        let keep_all =
            metadata.property("delta.enableExpiredLogCleanup").is_some_and(|on| on.eq_ignore_ascii_case("false"));
        let cutoff = millis_ago(metadata.retention("delta.logRetentionDuration", 30));
        if keep_all || cutoff < 0 {
            return Ok(());
        }
        let listing = self.list_from(0).await?;
        let recent = listing.files.iter().filter(|file| file.meta.last_modified.timestamp_millis() > cutoff);
        let first_needed = recent.map(|file| file.version).fold(version, u64::min);
        let Some((&first_kept, parts)) = listing.checkpoints.range(..=first_needed).next_back() else { return Ok(()) };
        let expired: Vec<_> = listing.files.iter().filter(|file| file.version < first_kept).collect();
        if expired.is_empty() || first_kept < protected_before(metadata) {
            return Ok(());
        }
        // The checkpoint is about to be the only record of those commits, so all of it must be there and be readable.
        if checkpoint::read(&self.log(), parts, Keep::Files).await?.is_none() {
            return Ok(());
        }
        // Commits go first: one that outlived the checkpoint before it could not be read.
        for commits in [true, false] {
            let files = expired.iter().filter(|file| file.is_commit == commits);
            delete_all(&self.root, files.map(|file| file.meta.location.clone()).collect()).await?;
        }
        Ok(())
    }
}

/// Under `checkpointProtection`, the log before this version may only be removed all at once.
fn protected_before(metadata: &Metadata) -> u64 {
    let version = metadata.property("delta.requireCheckpointProtectionBeforeVersion");
    version.map_or(0, |text| text.parse().unwrap_or(u64::MAX))
}

fn in_log(name: &str) -> Path {
    Path::from_iter(["_delta_log", name])
}

/// A store in memory that holds a log with the checkpoint of `snapshot`, and its `_last_checkpoint`.
///
/// The Delta kernel encodes it, from a log whose one commit holds the whole snapshot. If the kernel replayed the real
/// log, it would misread INT96 bounds and take two spellings of a path for two files, and write both faults down.
async fn encode_checkpoint(snapshot: Snapshot) -> Result<Arc<InMemory>> {
    let version = snapshot.head.version;
    let store = Arc::new(InMemory::new());
    // An empty checkpoint lets the log start at this version.
    if let Some(before) = version.checked_sub(1) {
        let name = format!("{before:020}.checkpoint.{}.json", uuid::Uuid::nil());
        store.put(&in_log(&name), json!({"checkpointMetadata": {"version": before}}).to_string().into()).await?;
    }
    let commit = Bytes::from(into_commit(snapshot).to_json()?);
    store.put(&in_log(&format!("{version:020}.json")), commit.into()).await?;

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
    Ok(store)
}

fn into_commit(mut snapshot: Snapshot) -> Actions {
    // Some writers leave out an empty map, which the kernel insists on.
    if snapshot.head.metadata.format["options"].is_null() {
        snapshot.head.metadata.format = json!({"provider": "parquet", "options": {}});
    }
    for file in &mut snapshot.files {
        file.partition_values.get_or_insert_default();
    }
    Actions {
        info: json!({}),
        protocol: Some(snapshot.head.protocol),
        metadata: Some(snapshot.head.metadata),
        txns: snapshot.txns.into_values().collect(),
        domains: snapshot.domains.into_values().collect(),
        adds: snapshot.files,
        removes: snapshot.tombstones,
        ..Actions::default()
    }
}
