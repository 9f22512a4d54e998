//! What each row of a merge does, and where it stands among the changes to its key.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch};

use crate::cdc::{CdcPreset, Operation};
use crate::config::Load;
use crate::engine::batches;
use crate::engine::transform::Origin;
use crate::plugins;
use crate::source::Split;
use crate::state::fingerprint::ColumnHashes;
use crate::state::order::OrderWriter;
use crate::types::{self, Converter};
use crate::watermark::Mark;
use crate::{Error, Result};

/// Some rows of a merge, with all that orders them.
pub(super) struct ChangeRows<'a> {
    /// As the source delivered them, so that a sequence keeps all its digits.
    pub delivered: &'a RecordBatch,
    /// As `source.columns` declares them.
    pub typed: &'a RecordBatch,
    pub marks: Option<&'a [Mark]>,
    pub operations: &'a [Operation],
    pub split: &'a Split,
    pub origin: Origin<'a>,
}

/// Reads operations and orders from rows, as `load.cdc` says.
pub(super) struct ChangeReader {
    preset: Option<Arc<dyn CdcPreset>>,
    sequence: Vec<String>,
}

impl ChangeReader {
    pub fn new(load: &Load) -> Result<Self> {
        let preset = load.cdc.as_ref().map(plugins::preset).transpose()?;
        let configured =
            load.cdc.as_ref().map(|cdc| cdc.sequence_columns.clone()).filter(|columns| !columns.is_empty());
        let sequence =
            configured.or_else(|| preset.as_ref().map(|preset| preset.sequence_columns())).unwrap_or_default();
        Ok(Self { preset, sequence })
    }

    /// The operation of each row. In a plain merge they are all upserts.
    pub fn operations(&self, batch: &RecordBatch) -> Result<Vec<Operation>> {
        let (Some(preset), 1..) = (&self.preset, batch.num_rows()) else {
            return Ok(vec![Operation::Update; batch.num_rows()]);
        };
        let operations = preset.operations(batch)?;
        if operations.len() != batch.num_rows() {
            return Err(Error::internal("a CDC preset returned another number of operations than there are rows"));
        }
        Ok(operations)
    }

    /// The first row of `batch` whose operation is refused.
    pub fn first_refused(&self, batch: &RecordBatch) -> Option<usize> {
        (0..batch.num_rows()).find(|row| self.operations(&batch.slice(*row, 1)).is_err())
    }

    /// The order of each row.
    pub fn orders(&self, rows: &ChangeRows, converter: &Converter) -> Result<BinaryArray> {
        let ChangeRows { delivered, typed, marks, operations, split, origin } = *rows;
        let mut writer = OrderWriter::new(delivered.num_rows(), marks);
        for name in &self.sequence {
            let column: Option<ArrayRef> = types::column(if converter.parses(name) { typed } else { delivered }, name);
            writer.sequence(column.or_else(|| origin.column(name)).as_ref())?;
        }
        // Rows of one file order a plain merge only where they already tie on a watermark.
        let by_row = self.preset.is_some() || marks.is_some();
        let upsert_wins = self.preset.as_ref().is_some_and(|preset| preset.upsert_wins_ties());
        let rows = origin.rows.iter().map(|row| origin.before + u64::from(*row));
        Ok(writer.finish(split.position.as_ref(), by_row, rows, operations, upsert_wins))
    }
}

/// The fingerprints of the rows that are `wanted`, and NULL for the others.
pub(super) fn fingerprints(batch: &RecordBatch, wanted: impl Fn(usize) -> bool) -> Result<BinaryArray> {
    let rows: Vec<_> = (0..batch.num_rows() as u32).filter(|row| wanted(*row as usize)).collect();
    if rows.is_empty() {
        return Ok(BinaryArray::new_null(batch.num_rows()));
    }
    let mut sums = ColumnHashes::of(&batches::take(batch, rows)?)?.sum().into_iter();
    Ok((0..batch.num_rows()).map(|row| wanted(row).then(|| sums.next().unwrap_or_default().to_be_bytes())).collect())
}
