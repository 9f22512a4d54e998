//! Writing checkpoints and removing expired commits, both through delta-rs.

use std::sync::Arc;

use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use highwater_core::{Context, Error, Result};
use object_store::prefix::PrefixStore;

use super::{Metadata, Table, millis_ago};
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

    /// The table as the root of a store of its own, so that no name needs escaping. delta-rs only sorts the listings
    /// of `file` URLs, and a local disk needs that.
    fn log_store(&self) -> Result<(LogStoreRef, url::Url)> {
        let store = Arc::new(PrefixStore::new(self.root.store()?, self.root.path().clone()));
        let url = url::Url::parse("file:///").map_err(Error::internal)?;
        Ok((default_logstore(store.clone(), store, &url, &StorageConfig::default()), url))
    }

    async fn write_checkpoint(&self, version: u64) -> Result<()> {
        let (log_store, url) = self.log_store()?;
        let write = move || {
            let engine = log_store.engine(None);
            let snapshot = delta_kernel::Snapshot::builder_for(url).at_version(version).build(engine.as_ref())?;
            snapshot.checkpoint(engine.as_ref(), None).map(drop)
        };
        tokio::task::spawn_blocking(move || write().map_err(Error::io)).await?
    }

    /// Removes the commits that are past the table's log retention and covered by a checkpoint.
    pub(crate) async fn clean_log(&self, version: u64, metadata: &Metadata) -> Result<()> {
        let keep_all =
            metadata.property("delta.enableExpiredLogCleanup").is_some_and(|on| on.eq_ignore_ascii_case("false"));
        let cutoff = millis_ago(metadata.retention("delta.logRetentionDuration", 30));
        if keep_all || cutoff < 0 {
            return Ok(());
        }
        let (log_store, _) = self.log_store()?;
        let cleaned = deltalake::checkpoints::cleanup_expired_logs_for(version, log_store.as_ref(), cutoff, None).await;
        cleaned.map(drop).map_err(Error::io)
    }
}
