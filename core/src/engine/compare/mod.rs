//! Comparing a source with a target, key by key, in linear time and bounded memory.
//!
//! Each side is read once, and leaves an [entry](entries) for each row in sorted runs. The keys are then cut into ranges
//! that fit in memory, and a task walks the sides of one range [in step](aligned). Finding the [keys that are
//! gone](gone) and [verifying](verify) are two uses of that walk.

mod aligned;
mod checksum;
mod doubts;
mod entries;
mod fill;
mod gone;
mod judge;
mod repair;
mod target;
mod verify;

use arrow::datatypes::{Fields, Schema};
use serde::{Deserialize, Serialize};

pub(super) use checksum::Checksum;
pub(super) use entries::Entries;
pub(super) use fill::{FillJob, Filled, check_fillable, fill};
pub(super) use gone::{Gone, GoneJob, find_gone, sweep};
pub(super) use judge::JudgeJob;
pub(super) use repair::PatchJob;
pub(super) use target::ListJob;
pub(crate) use verify::verify;

use super::batches;
use super::merge::{Fold, KeyRange, Pick, Pieces, SortedRun, key_ranges};
use super::pass::Pass;
use crate::config::{PipelineConfig, Transform};
use crate::types::same_name;
use crate::{Error, Result};

/// The key of rows that have none: the digest of all their values.
const WHOLE_ROW: &str = "__highwater_row";

/// Deleting more rows than this takes consent, if they are also more than a share of the target.
const FEW_ROWS: u64 = 1000;

/// How a scan turns rows into entries.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Comparing {
    pub fold: Fold,
    pub entries: Entries,
    pub wanted: Wanted,
}

/// What a source is read for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Wanted {
    /// A run needs the keys, so nothing else is read or computed.
    Keys,
    /// A run needs whole rows.
    Rows,
    /// `verify`, whose report shows no value of a row but its key.
    Report,
}

impl Comparing {
    /// Whether the rows are changes to fold. Otherwise each is a row of its own, as in an append.
    pub fn folds(&self) -> bool {
        self.fold.pick != Pick::All
    }

    /// The source's columns that the keys are, if `transform` passes them all on unchanged.
    fn source_columns(keys: &[String], transform: &Transform) -> Option<Vec<String>> {
        let source_of = |key: &String| transform.source_of(key).filter(|name| !name.contains('.')).map(str::to_owned);
        keys.iter().map(source_of).collect()
    }

    /// What the scan needs of the pipeline's transform. A key is there whether or not its row passes the filter.
    pub fn transform(&self, pipelines: &Transform) -> Transform {
        if self.wanted != Wanted::Keys {
            return pipelines.clone();
        }
        let Some(columns) = Self::source_columns(&self.fold.keys, pipelines) else {
            return Transform { filter: None, keeps_all_rows: true, ..pipelines.clone() };
        };
        let rename =
            columns.into_iter().zip(self.fold.keys.clone()).filter(|(old, new)| !same_name(old, new)).collect();
        Transform { rename, select: self.fold.keys.clone(), ..Transform::default() }
    }
}

/// Sorts by `keys`, and keeps every row.
fn unfolded(keys: &[String]) -> Fold {
    Fold { keys: keys.to_vec(), pick: Pick::All, ..Fold::default() }
}

/// Cuts the keys of `runs` into ranges, one for each task.
fn ranges(pass: &Pass, runs: &[SortedRun], fields: &Fields, fold: &Fold, pieces: Pieces) -> Result<Vec<KeyRange>> {
    let Pass { ctx, runner, .. } = *pass;
    key_ranges(pieces.bytes(ctx, &runner.worker.scratch), runs, fields, fold, runner.slots(ctx))
}

/// The columns among `fields` that hold the keys.
fn key_fields(fold: &Fold, fields: &Fields) -> Result<Fields> {
    let holders: Schema = batches::schema(fields).project(&fold.key_holders(fields))?;
    Ok(holders.fields)
}

/// How much of a target may be deleted for being absent from the source.
#[derive(Debug, Clone, Copy)]
pub(super) struct DeleteLimit {
    max_share: f64,
    /// `write.allow_empty`.
    allow_empty: bool,
    /// `--allow-deletes`.
    allow_deletes: bool,
}

/// Rows that are about to be deleted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Deletes {
    pub rows: u64,
    pub target_rows: u64,
    pub source_rows: u64,
}

impl DeleteLimit {
    pub fn of(config: &PipelineConfig, allow_deletes: bool) -> Self {
        let max_share = config.load.detect_deletes.clone().unwrap_or_default().max_share;
        Self { max_share, allow_empty: config.write.allow_empty, allow_deletes }
    }

    /// A source that lost its rows, and one whose rows we may no longer see, look just the same.
    pub fn check(self, deletes: Deletes) -> Result<()> {
        let Deletes { rows, target_rows, source_rows } = deletes;
        let hint = "check the source, and that it may still be read whole; if the rows are really gone, add \
                    `--allow-deletes`";
        if self.allow_deletes || rows == 0 {
            return Ok(());
        }
        if source_rows == 0 && !self.allow_empty {
            return Err(Error::data("the source has no rows, so all of the target's would be deleted").with_hint(hint));
        }
        if rows > FEW_ROWS && rows as f64 > self.max_share * target_rows as f64 {
            let share = self.max_share;
            return Err(Error::data(format!(
                "the source lacks {rows} of the target's {target_rows} rows, and no more than {share} of them may be \
                 deleted at once"
            ))
            .with_hint(hint));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_rows_that_are_also_a_large_share_need_consent() {
        let limit = DeleteLimit { max_share: 0.25, allow_empty: false, allow_deletes: false };
        let passes = |rows, target_rows| limit.check(Deletes { rows, target_rows, source_rows: 1 }).is_ok();

        assert!(passes(1000, 1001) && passes(2500, 10_000) && !passes(2501, 10_000) && !passes(1001, 1002));
        assert!(limit.check(Deletes { rows: 1, target_rows: 1, source_rows: 0 }).is_err());
    }
}
