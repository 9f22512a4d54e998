//! Saying of each key whether the target has it as the source does.

use arrow::array::BinaryArray;
use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};

use super::aligned::{Input, Side, in_step};
use super::entries::{Entries, whole};
use super::repair::{KeyRows, Mending, Patch, Repair};
use super::{WHOLE_ROW, unfolded};
use crate::engine::batches;
use crate::engine::merge::notes::with_notes;
use crate::engine::merge::{
    ChangeKind, Changes, CompletedAlone, KeyRange, MergeRules, SortedRun, complete_alone, rows_to_apply, unapplied,
};
use crate::engine::runner::{Job, Worker};
use crate::sink::Receipt;
use crate::types::text::json_row;
use crate::{Context, Difference, DifferenceKind, Result, VerifyCounts};

/// How many differences of each kind are shown.
pub(super) const MOST_SAMPLES: usize = 5;

/// Compares the source with the target. A task does one range of keys.
#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct JudgeJob {
    /// How the source's changes fold, and what a merge remembers of them.
    pub(super) rules: MergeRules,
    /// The columns of an entry: those that hold its key.
    #[serde(with = "crate::state::fields")]
    pub(super) fields: Fields,
    /// The columns of the source's rows.
    #[serde(with = "crate::state::fields")]
    pub(super) row_fields: Fields,
    pub(super) entries: Entries,
    pub(super) source: Input,
    /// What an earlier read of the source gave, if there was one.
    pub(super) source_before: Option<Input>,
    /// What the next run would read.
    pub(super) next_run: Input,
    pub(super) target: Input,
    pub(super) excuses: Excuses,
    pub(super) repair: Option<Repair>,
}

/// What makes a difference no fault, though the next run's rows do not explain it.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Excuses {
    /// A later run deletes the keys that the source lacks.
    pub detects_deletes: bool,
    /// The next run replaces all rows.
    pub starts_over: bool,
    /// A file was not read, and the target may have rows from it.
    pub file_waits: bool,
    /// The pipeline inserts no rows.
    pub never_inserts: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(in crate::engine) struct Judged {
    pub(super) counts: VerifyCounts,
    pub(super) samples: Vec<Difference>,
    /// The pending rows that wait for `load.detect_deletes`.
    pub(super) to_sweep: u64,
    pub(super) receipts: Vec<Receipt>,
    pub(super) patches: Vec<Patch>,
    /// The changes that mend a history table.
    pub(super) changes: Vec<SortedRun>,
}

/// The rows of one key that the other side has no equal for.
#[derive(Debug, Default, PartialEq)]
struct Unmatched {
    source: Vec<u32>,
    target: Vec<u32>,
}

/// Pairs off equal rows. Each side is given as its rows with their digests.
fn unmatched(mut source: Vec<(&[u8], u32)>, mut target: Vec<(&[u8], u32)>) -> Unmatched {
    source.sort_unstable();
    target.sort_unstable();
    let mut left = Unmatched::default();
    let mut target = target.into_iter().peekable();
    for (digest, row) in source {
        while let Some((_, lower)) = target.next_if(|(other, _)| *other < digest) {
            left.target.push(lower);
        }
        if target.next_if(|(other, _)| *other == digest).is_none() {
            left.source.push(row);
        }
    }
    left.target.extend(target.map(|(_, row)| row));
    left
}

fn digests<'a>(side: &'a Side, rows: &[u32]) -> Vec<(&'a [u8], u32)> {
    rows.iter().map(|row| (whole(side.entries.digest(*row)), *row)).collect()
}

impl JudgeJob {
    fn has_keys(&self) -> bool {
        self.rules.fold.keys != [WHOLE_ROW]
    }

    /// The entries that the next run would write: all of an append's, and those that a merge has not applied.
    async fn next_run(&self, worker: &Worker, range: &KeyRange) -> Result<Side> {
        let fold = &self.rules.fold;
        if fold.partial_updates {
            let (entries, rows) =
                self.next_run.load_all(&worker.scratch, range, &with_notes(&self.fields), fold).await?;
            let (entries, rows) = unapplied(entries, rows, &self.rules.memory)?;
            return Ok(Side::new(entries, rows));
        }
        let (entries, rows) = self.next_run.load_all(&worker.scratch, range, &self.fields, fold).await?;
        let rows = rows_to_apply(&self.rules, &entries, &entries.winners(rows, fold)?)?;
        Ok(Side::new(entries, rows))
    }

    /// The entries that one read of the source comes to, with the columns `fields`.
    async fn load(&self, input: &Input, worker: &Worker, range: &KeyRange, fields: &Fields) -> Result<Side> {
        let fold = &self.rules.fold;
        if !fold.partial_updates {
            return input.load(&worker.scratch, range, fields, fold).await;
        }
        let (changes, rows) = input.load_all(&worker.scratch, range, &with_notes(&self.row_fields), fold).await?;
        let CompletedAlone { changes, rows, with_gaps } = complete_alone(changes, rows, fold)?;
        let winners = changes.winners(rows, fold)?;
        let rows: Vec<_> = winners.iter().map(|winner| winner.row).filter(|row| !changes.is_delete(*row)).collect();
        let orders = BinaryArray::from_iter_values(rows.iter().map(|row| changes.order(*row)));
        let values = batches::take(&changes.values, rows.iter().copied())?;
        let (sorted, count) = (unfolded(&fold.keys), rows.len());
        let entries =
            self.entries.of(&sorted, &values, vec![ChangeKind::Upsert; count], orders, BinaryArray::new_null(count))?;
        let with_gaps = (0..).zip(&rows).filter(|(_, row)| with_gaps.contains(row)).map(|(entry, _)| entry).collect();
        Ok(Side { entries: Changes::new(&entries, &sorted)?, rows: (0..count as u32).collect(), with_gaps })
    }

    /// Takes out of `left` what the next run will put right.
    fn excuse(&self, left: &mut Unmatched, next_run: usize) {
        if self.excuses.starts_over || (self.has_keys() && next_run > 0) {
            *left = Unmatched::default();
        }
        left.source.truncate(left.source.len().saturating_sub(next_run));
        if self.excuses.file_waits && !left.target.is_empty() {
            *left = Unmatched::default();
        }
    }

    fn sample(&self, judged: &mut Judged, kind: DifferenceKind, side: &Side, row: u32, columns: Vec<String>) {
        if judged.samples.iter().filter(|sample| sample.kind == kind).count() == MOST_SAMPLES {
            return;
        }
        let mut key = serde_json::Map::new();
        if self.has_keys() {
            // The JSON of a row leaves out its NULLs.
            key.extend(self.rules.fold.keys.iter().map(|name| (name.clone(), serde_json::Value::Null)));
            let values = serde_json::from_str(&json_row(&side.entries.keys, row as usize));
            key.extend::<serde_json::Map<_, _>>(values.unwrap_or_default());
        }
        judged.samples.push(Difference { kind, key, columns });
    }

    /// Counts what is left of one key. Rows that are left on both sides pair up as different ones.
    fn count(&self, judged: &mut Judged, left: &Unmatched, source: &Side, target: &Side) {
        let pairs = left.source.len().min(left.target.len());
        for (ours, theirs) in left.source.iter().zip(&left.target) {
            judged.counts.different += 1;
            let columns = self.entries.differing(source.entries.digest(*ours), target.entries.digest(*theirs));
            self.sample(judged, DifferenceKind::Different, source, *ours, columns);
        }
        for row in &left.source[pairs..] {
            judged.counts.missing += 1;
            self.sample(judged, DifferenceKind::Missing, source, *row, Vec::new());
        }
        for row in &left.target[pairs..] {
            judged.counts.extra += 1;
            self.sample(judged, DifferenceKind::Extra, target, *row, Vec::new());
        }
    }
}

impl Job for JudgeJob {
    const NAME: &'static str = "judge";
    type Task = KeyRange;
    type Output = Judged;

    async fn run(&self, worker: &Worker, ctx: &Context, range: KeyRange) -> Result<Judged> {
        let (scratch, fold) = (&worker.scratch, &self.rules.fold);
        let source_fields = self.repair.as_ref().map_or(&self.fields, |repair| &repair.entry_fields);
        let source = self.load(&self.source, worker, &range, source_fields).await?;
        let before = self.load(&self.source_before.clone().unwrap_or_default(), worker, &range, &self.fields).await?;
        let next_run = self.next_run(worker, &range).await?;
        let target = self.target.load_with_deletes(scratch, &range, &self.fields, &unfolded(&fold.keys)).await?;

        let mut judged = Judged::default();
        let mut mending = Mending::default();
        for [in_source, in_before, in_next_run, in_target] in in_step([&source, &before, &next_run, &target]) {
            if let ([ours], [theirs]) = (in_source, in_target)
                && !target.entries.is_delete(*theirs)
                && whole(source.entries.digest(*ours)) == whole(target.entries.digest(*theirs))
            {
                judged.counts.equal += 1;
                continue;
            }
            let (flagged, live): (Vec<u32>, Vec<u32>) =
                in_target.iter().partition(|row| target.entries.is_delete(**row));
            if self.excuses.never_inserts && in_target.is_empty() {
                continue;
            }
            let mut left = unmatched(digests(&source, in_source), digests(&target, &live));
            judged.counts.equal += (in_source.len() - left.source.len()) as u64;

            let suspects = left.source.len().max(left.target.len());
            let has_moved = self.source_before.is_some()
                && unmatched(digests(&source, in_source), digests(&before, in_before)) != Unmatched::default();
            let is_unknown = !live.is_empty() && in_source.iter().any(|row| source.with_gaps.contains(row));
            if has_moved || is_unknown {
                left = Unmatched::default();
            }
            self.excuse(&mut left, in_next_run.len());
            if self.excuses.detects_deletes && in_source.is_empty() {
                judged.to_sweep += std::mem::take(&mut left.target).len() as u64;
            }
            judged.counts.pending += (suspects - left.source.len().max(left.target.len())) as u64;
            self.count(&mut judged, &left, &source, &target);

            if let Some(repair) = &self.repair {
                let key = KeyRows { source: in_source, flagged: &flagged, missing: &left.source, wrong: &left.target };
                mending.add(repair, key, &target.entries);
            }
        }
        if let Some(repair) = &self.repair {
            if repair.keeps_history {
                judged.changes = mending.into_changes(worker, ctx, fold, &source.entries, &target.entries).await?;
            } else {
                judged.receipts = repair.stage(worker, ctx, &source.entries.values, &mending.write).await?;
                judged.patches = mending.into_patches();
            }
        }
        Ok(judged)
    }

    fn receipts(output: &Judged) -> &[Receipt] {
        &output.receipts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_rows_pair_off_one_for_one() {
        let side = |digests: &'static [u8]| digests.chunks(1).zip(0..).collect();

        assert_eq!(unmatched(side(b"abbd"), side(b"dbcd")), Unmatched { source: vec![0, 2], target: vec![2, 3] });
        assert_eq!(unmatched(side(b"ba"), side(b"ab")), Unmatched::default());
    }
}
