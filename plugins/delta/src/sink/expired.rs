//! Finding the state of a pipeline whose `txn` has expired.
//!
//! Under `delta.setTransactionRetentionDuration`, Spark's checkpoints drop a `txn` without `lastUpdated`, which is how
//! highwater 0.1 wrote them. The state files are still there, and the pipeline must not pass for a new one.

use std::cmp::Reverse;

use highwater_core::Result;

use super::state::{Envelope, StateFolder};
use crate::log::{Snapshot, Table};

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
    if now.head.metadata.property(RETENTION).is_none() || now.checkpoint.is_none() {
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
            None => return Ok(Expired::Unproven(envelope)),
        }
    }
    Ok(Expired::Nothing)
}

/// Why an [`Expired::Unproven`] state cannot be trusted.
pub(super) fn fault(table: &Table) -> String {
    format!("another engine dropped the pipeline's state from the log of {}, under `{RETENTION}`", table.root())
}
