//! Adding rows. The scan has staged them already, without those that earlier runs loaded.

use super::Written;
use crate::engine::batches;
use crate::engine::pass::{Pass, Read};
use crate::state::remembered::Remembered;
use crate::{Result, TargetCounts};

pub(super) fn write(pass: &Pass, read: &Read) -> Result<Written> {
    add_to(Remembered::clone(&pass.progress.remembered), pass, read)
}

/// Adds the rows, and notes in `remembered` those that a later window will see again.
pub(super) fn add_to(mut remembered: Remembered, pass: &Pass, read: &Read) -> Result<Written> {
    let scanned = &read.scanned;
    let fields = pass.fields(scanned)?;
    pass.engine.check_remembered(scanned, pass.progress)?;
    let columns = batches::folded_names(scanned.shape.seen.iter().map(|field| field.name()));
    remembered.add_rows(columns, scanned.fresh.iter().copied());
    Ok(Written {
        fields,
        receipts: scanned.receipts.clone(),
        rows: scanned.counts,
        counts: TargetCounts { inserted: scanned.counts.loaded, ..TargetCounts::default() },
        remembered,
    })
}
