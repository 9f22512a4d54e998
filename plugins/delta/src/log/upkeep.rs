//! Writing checkpoints and removing expired commits.

use bytes::Bytes;
use highwater_core::storage::delete_all;
use highwater_core::{Context, Error, Result};
use object_store::ObjectStoreExt;

use super::listing::LogFile;
use super::new_checkpoint::{Encoded, NewCheckpoint};
use super::{Actions, DataFile, Head, Keep, Metadata, Snapshot, Table, checkpoint, millis_ago};
use crate::codes;

/// The commits from one checkpoint to the next, unless the table sets `delta.checkpointInterval`.
const SMALL_TABLE_INTERVAL: u64 = 10;
/// Each checkpoint repeats all files, so a large table gets fewer.
pub(super) const LARGE_TABLE_INTERVAL: u64 = 30;
const LARGE_CHECKPOINT_BYTES: u64 = 256 << 10;

/// Commits of this size get a checkpoint at once, if they also outweigh the last one.
const HEAVY_COMMITS_BYTES: u64 = 4 << 20;
/// About what a file's action takes beside its statistics.
const ACTION_BYTES: u64 = 200;

/// Whether `commit`, which has landed as `version` after the snapshot `before`, calls for a checkpoint.
fn is_checkpoint_due(before: Option<&Snapshot>, commit: &Actions, version: u64, metadata: &Metadata) -> bool {
    let size = before.map(|before| before.log_size).unwrap_or_default();
    // Also when the commit that was due was someone else's, or its writer was killed.
    let is_past = |interval: u64| version / interval != before.and_then(|it| it.checkpoint).unwrap_or(0) / interval;
    if let Some(interval @ 1..) = metadata.property("delta.checkpointInterval").and_then(|text| text.parse().ok()) {
        return is_past(interval);
    }
    let weigh = |file: &DataFile| ACTION_BYTES + file.stats.as_ref().map_or(0, String::len) as u64;
    let commit_bytes = size.commits + commit.adds.iter().chain(&commit.removes).map(weigh).sum::<u64>();
    let interval = if size.checkpoint < LARGE_CHECKPOINT_BYTES { SMALL_TABLE_INTERVAL } else { LARGE_TABLE_INTERVAL };
    is_past(interval) || commit_bytes > HEAVY_COMMITS_BYTES.max(size.checkpoint)
}

impl Table {
    /// Does what is due once `commit` has landed, right after `before` or as the first. A failure is only a warning.
    pub(crate) async fn after_commit(&self, ctx: &Context, before: Option<&Snapshot>, commit: Actions) {
        let version = before.map_or(0, |before| before.head.version + 1);
        let Some(metadata) = commit.metadata.as_ref().or(before.map(|before| &before.head.metadata)) else { return };
        if !is_checkpoint_due(before, &commit, version, metadata) {
            return;
        }
        let done = async {
            let snapshot = match before {
                Some(before) if before.kept >= Keep::Files => Some(before.after(self, commit)),
                _ => {
                    drop(commit);
                    self.at_version(version, Keep::Files).await?
                }
            };
            self.write_checkpoint(snapshot.ok_or_else(|| Error::io("the log no longer reaches back to it"))?).await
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

    /// Writes the checkpoint of `snapshot`, and removes the commits that have expired.
    async fn write_checkpoint(&self, snapshot: Snapshot) -> Result<()> {
        let Head { version, metadata, .. } = snapshot.head.clone();
        if snapshot.checkpoint == Some(version) {
            return self.clean_log(version, &metadata).await;
        }
        let mut checkpoint = NewCheckpoint::of_files(&snapshot).await?;
        self.visit_tombstones(&snapshot, |tombstones| checkpoint.add_tombstones(tombstones)).await?;
        let Encoded { checkpoint, hint } = checkpoint.finish()?;
        self.put_in_log(&checkpoint::name(version), checkpoint).await?;
        futures::try_join!(self.put_in_log("_last_checkpoint", hint), self.clean_log(version, &metadata)).map(drop)
    }

    async fn put_in_log(&self, name: &str, content: Bytes) -> Result<()> {
        let file = self.log().join(name);
        file.store()?.put(file.path(), content.into()).await?;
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
        let is_recent = |file: &LogFile| file.meta.last_modified.timestamp_millis() > cutoff;
        let listing = self.list_until(0, is_recent).await?;
        let recent = listing.files.iter().filter(|file| is_recent(file));
        let first_needed = recent.map(|file| file.version).fold(version, u64::min);
        let Some((first_kept, parts)) = listing.checkpoint_at(first_needed) else { return Ok(()) };
        let expired: Vec<_> = listing.files.iter().filter(|file| file.version < first_kept).collect();
        if expired.is_empty() || first_kept < protected_before(metadata) {
            return Ok(());
        }
        // The checkpoint is about to be the only record of those commits, so all of it must be there and be readable.
        let forget = |actions: &mut Actions| {
            *actions = Actions { sidecars: std::mem::take(&mut actions.sidecars), ..Actions::default() };
            Ok(())
        };
        if checkpoint::read(&self.log(), parts, None, Keep::Files, forget).await?.is_none() {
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
