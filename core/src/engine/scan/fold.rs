//! The way of a merge's rows from the window into its sorted runs.

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;

use super::Goal;
use super::batch::{Passing, Types};
use super::changes::{ChangeRows, absent_operation, fingerprints};
use super::task::{OpenSplit, Scanner};
use crate::Result;
use crate::cdc::Operation;
use crate::engine::batches;
use crate::engine::compare::Checksum;
use crate::engine::merge::{ChangeKind, Filtered, Fold, as_changes};
use crate::watermark::Mark;

/// What a merge must know of some rows besides their values.
pub(super) struct Described {
    pub operations: Vec<Operation>,
    pub orders: BinaryArray,
    fingerprints: BinaryArray,
    notes: Vec<(&'static str, ArrayRef)>,
}

impl Scanner<'_> {
    /// `marks` are those of the whole batch. Changes above `floor` may have to be remembered.
    pub(super) async fn fold(
        &mut self,
        fold: &Fold,
        mut passing: Passing<'_>,
        split: &OpenSplit,
        marks: Option<&[Mark]>,
        floor: Option<Mark>,
    ) -> Result<()> {
        let mut described = self.describe(&passing, split, marks, floor).await?;
        let all_rows = passing.rows.clone();
        let typed = passing.batch.clone();
        let mut passes = self.transform(&mut passing, split)?;
        let noted = self.note(fold, &typed, &passing, &described.operations, split).await?;
        described.notes = noted.columns;
        if let (Some(passes), Some(unjudged)) = (&mut passes, &noted.unjudged) {
            *passes = &*passes | unjudged;
        }

        let is_ignored = |row: usize| described.operations[row] == Operation::Ignore;
        let fails = |row: usize| passes.as_ref().is_some_and(|passes| !passes.value(row));
        let is_filtered = |row: usize| fold.filtered != Filtered::Deletes && fails(row);
        let ignored = BooleanBuffer::collect_bool(all_rows.len(), is_ignored);
        let filtered = BooleanBuffer::collect_bool(all_rows.len(), is_filtered);
        self.output.counts.ignored += ignored.count_set_bits() as u64;
        self.output.counts.filtered += filtered.count_set_bits() as u64;
        if fold.filtered == Filtered::RemovesKey && filtered.count_set_bits() > 0 {
            self.remove_keys(fold, &passing.batch, &described, &filtered).await?;
        }
        let has_values = |row: usize| !matches!(described.operations[row], Operation::Delete | Operation::Ignore);
        let checked = BooleanBuffer::collect_bool(all_rows.len(), has_values);
        let invalid = self.enforce_checks(split, &passing, &checked).await?;
        passing.keep(&!&(&(&ignored | &filtered) | &invalid))?;
        self.convert(Types::Target, &mut passing, split).await?;

        let mut left = passing.rows.iter().peekable();
        let kept = BooleanBuffer::collect_bool(all_rows.len(), |row| left.next_if_eq(&&all_rows[row]).is_some());
        let kind = |row: usize| match described.operations[row] == Operation::Delete || fails(row) {
            true => ChangeKind::Delete,
            false => ChangeKind::Upsert,
        };
        self.output.counts.loaded += passing.rows.len() as u64;
        self.push(&passing.batch, kept.set_indices().map(kind).collect(), &described, &kept).await
    }

    pub(super) async fn describe(
        &mut self,
        passing: &Passing<'_>,
        split: &OpenSplit,
        marks: Option<&[Mark]>,
        floor: Option<Mark>,
    ) -> Result<Described> {
        let delivered = passing.raw_rows()?;
        let origin = passing.origin(split);
        let flags = self.changes.flags(&delivered, &passing.batch, &origin).map_err(|error| split.blame(error))?;
        let operations = match self.changes.operations(&flags) {
            Ok(operations) => operations,
            Err(error) => {
                let row = self.changes.first_refused(&flags).map_or(0, |row| passing.rows[row] as usize);
                let absent = absent_operation(&self.job.load, &self.job.rules.transform, delivered.schema_ref())?;
                return Err(absent.unwrap_or(error).at(split.locate(row).await));
            }
        };
        let marks: Option<Vec<_>> = marks.map(|marks| passing.rows.iter().map(|row| marks[*row as usize]).collect());
        let rows = ChangeRows {
            delivered: &delivered,
            typed: &passing.batch,
            marks: marks.as_deref(),
            operations: &operations,
            split: &split.request.split,
            origin,
        };
        let orders = self.changes.orders(&rows, &self.to_source.converter)?;
        // Below the prior mark, and in the future, lie the changes that may be remembered already.
        let prior = self.job.thresholds.mark;
        let wanted =
            |row: usize| marks.as_ref().is_some_and(|marks| Some(marks[row]) > floor || Some(marks[row]) <= prior);
        Ok(Described { fingerprints: fingerprints(&passing.batch, wanted)?, operations, orders, notes: Vec::new() })
    }

    /// Passes on the keys of the `filtered` rows. Their other values need not fit the target, and a key that does not
    /// fit cannot be in it.
    async fn remove_keys(
        &mut self,
        fold: &Fold,
        batch: &RecordBatch,
        described: &Described,
        filtered: &BooleanBuffer,
    ) -> Result<()> {
        let keys = batch.project(&fold.key_holders(batch.schema_ref().fields()))?;
        let (keys, misfits) = self.to_target.converter.batch(&keys, &self.to_target.schema)?;
        let kept = match misfits {
            Some(misfits) => filtered & &!&misfits,
            None => filtered.clone(),
        };
        let kinds = vec![ChangeKind::Uncounted; kept.count_set_bits()];
        self.push(&batches::filter(&keys, &kept)?, kinds, described, &kept).await
    }

    /// `values` are the rows of `described` that are `kept`.
    async fn push(
        &mut self,
        values: &RecordBatch,
        kinds: Vec<ChangeKind>,
        described: &Described,
        kept: &BooleanBuffer,
    ) -> Result<()> {
        let orders = batches::filter_bytes(described.orders.clone(), kept);
        let fingerprints = batches::filter_bytes(described.fingerprints.clone(), kept);
        let mut values = values.clone();
        for (name, notes) in &described.notes {
            values = batches::with_column(&values, None, name, filter(notes, &BooleanArray::new(kept.clone(), None))?)?;
        }
        self.sort(&values, kinds, orders, fingerprints).await
    }

    /// Hands rows to the sorted runs: whole for a merge, and as entries for a comparison.
    pub(super) async fn sort(
        &mut self,
        values: &RecordBatch,
        kinds: Vec<ChangeKind>,
        orders: BinaryArray,
        fingerprints: BinaryArray,
    ) -> Result<()> {
        let changes = match &self.job.goal {
            Goal::Compare(comparing) => {
                let entries = comparing.entries.of(&comparing.fold, values, kinds, orders, fingerprints)?;
                self.output.checksum += Checksum::of(&entries);
                entries
            }
            _ => as_changes(values, kinds, orders, fingerprints)?,
        };
        match &mut self.runs {
            Some(runs) => runs.push(changes).await,
            None => Ok(()),
        }
    }
}
