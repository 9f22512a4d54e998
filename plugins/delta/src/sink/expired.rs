//! Finding the state of a pipeline whose `txn` has expired.
//!
//! Under `delta.setTransactionRetentionDuration`, Spark's checkpoints drop a `txn` without `lastUpdated`, which is how
//! highwater 0.1 wrote them. The state files are still there, and the pipeline must not pass for a new one,
//! nor its rows for nobody's.

use std::cmp::Reverse;

use highwater_core::Result;

use super::state::{self, Envelope, StateFolder};
use crate::log::{Actions, Snapshot, Table, Txn};

const RETENTION: &str = "delta.setTransactionRetentionDuration";

/// The last state of a pipeline that has no `txn`.
pub(super) enum Expired {
    /// It never committed one.
    Nothing,
    /// The log still has the commit of the state with this pointer.
    Committed(i64, Envelope),
    /// The log no longer shows whether this one was committed, or is that of a run that failed.
    Unproven(Envelope),
}

pub(super) async fn find(table: &Table, folder: &StateFolder, now: &Snapshot) -> Result<Expired> {
    // The property may have been unset since, so its absence proves nothing.
    if now.checkpoint.is_none() {
        return Ok(Expired::Nothing);
    }
    let mut states = folder.read_all().await?;
    // Only a checkpoint drops a `txn`.
    states.retain(|(_, envelope)| Some(envelope.version) <= now.checkpoint);
    states.sort_by_key(|(_, envelope)| Reverse(envelope.version));
    for (pointer, envelope) in states {
        match table.commit(envelope.version).await? {
            Some(commit) if commit.txns.iter().any(|txn| txn.version == pointer) => {
                return Ok(Expired::Committed(pointer, envelope));
            }
            Some(_) => {}
            // It was left by an earlier table in this folder.
            None if envelope.table_id != now.head.metadata.id && !expires_txns(now) => {}
            None => return Ok(Expired::Unproven(envelope)),
        }
    }
    Ok(Expired::Nothing)
}

fn expires_txns(now: &Snapshot) -> bool {
    now.head.metadata.property(RETENTION).is_some()
}

/// The other pipelines whose `txn` has expired. They cost a listing, which is spared where nothing points to a loss.
pub(super) async fn other_pipelines(table: &Table, own: &StateFolder, now: &Snapshot) -> Result<Vec<String>> {
    let may_have_lost_some = expires_txns(now) || now.txn_version(&own.app_id()).is_none();
    if now.checkpoint.is_none() || !may_have_lost_some {
        return Ok(Vec::new());
    }
    let mut known: Vec<_> = state::pipelines(&now.txns).map(|(name, _)| name).collect();
    known.push(&own.pipeline);
    let mut names = Vec::new();
    for folder in StateFolder::all_except(table, &known).await? {
        if !matches!(find(table, &folder, now).await?, Expired::Nothing) {
            names.push(folder.pipeline);
        }
    }
    Ok(names)
}

/// Makes the commit that follows `now` repeat each undated `txn` of highwater's as one that lasts. Its version stays, so
/// no run in flight takes that for a commit of its own pipeline.
pub(super) fn prevent(now: &Snapshot, commit: &mut Actions) {
    for txn in now.txns.values() {
        let is_replaced = commit.txns.iter().any(|new| new.app_id == txn.app_id);
        if state::is_own(txn) && !txn.is_dated() && !is_replaced {
            commit.txns.push(Txn::lasting(&txn.app_id, txn.version));
        }
    }
}

/// Why an [`Expired::Unproven`] state cannot be trusted.
pub(super) fn fault(table: &Table) -> String {
    format!("another engine dropped the pipeline's state from the log of {}, under `{RETENTION}`", table.root())
}
