//! From fetched blocks to Arrow batches.

pub(crate) mod text;
mod values;

use std::collections::BTreeMap;

use highwater_core::arrow::array::{BooleanArray, RecordBatch};
use highwater_core::arrow::compute::filter_record_batch;
use highwater_core::source::{Chunk, Malformed};
use highwater_core::{Context, Error, Result};
use serde_json::{Map, Value};

pub(crate) use values::Form;
use values::{Change, Values};

use crate::codes;
use crate::column::Kind;
use crate::driver::Cells;
use crate::relation::Relation;

const BATCH_ROWS: usize = 8192;

/// What a value costs in a batch beyond its own bytes.
const BYTES_PER_VALUE: usize = 8;

/// Gathers blocks until they make a batch.
pub(crate) struct Batcher<'a> {
    ctx: &'a Context,
    relation: &'a Relation,
    columns: Vec<Values>,
    /// The rows of the batch that have a value that does not fit its column.
    misfits: BTreeMap<usize, Malformed>,
    rows: usize,
    bytes: usize,
    most_bytes: usize,
}

impl<'a> Batcher<'a> {
    pub(crate) fn new(ctx: &'a Context, relation: &'a Relation, most_bytes: usize) -> Self {
        let columns = relation.columns.iter().map(|column| Values::new(column, 0)).collect();
        Self { ctx, relation, columns, misfits: BTreeMap::new(), rows: 0, bytes: 0, most_bytes }
    }

    /// Adds a block, and returns the bytes of its values. Cells beyond the relation's columns are ignored.
    pub(crate) fn push(&mut self, block: &[Cells]) -> Result<usize> {
        let rows = block.first().map_or(0, Vec::len);
        let (mut bytes, mut misfits) = (0, Vec::new());
        for (index, (values, cells)) in self.columns.iter_mut().zip(block).enumerate() {
            bytes += values.extend(cells, |row| misfits.push((row, index)));
        }
        for (row, index) in misfits {
            let malformed = self.describe(block, row, index)?;
            self.bytes += malformed.raw.len();
            self.misfits.entry(self.rows + row).or_insert(malformed);
        }
        self.rows += rows;
        self.bytes += bytes + rows * self.columns.len() * BYTES_PER_VALUE;
        Ok(bytes)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rows >= BATCH_ROWS || self.bytes >= self.most_bytes
    }

    /// What has been gathered.
    pub(crate) fn take(&mut self) -> Result<Vec<Chunk>> {
        if self.rows == 0 {
            return Ok(Vec::new());
        }
        let mut arrays = Vec::with_capacity(self.columns.len());
        for (values, column) in self.columns.iter_mut().zip(&self.relation.columns) {
            let values = std::mem::replace(values, Values::new(column, self.rows));
            values.changes.iter().for_each(|change| warn_of(self.ctx, *change, &column.name));
            arrays.push((&column.name, values.finish(column.kind), true));
        }
        let mut batch = RecordBatch::try_from_iter_with_nullable(arrays)?;
        let misfits = std::mem::take(&mut self.misfits);
        if !misfits.is_empty() {
            let fits: BooleanArray = (0..self.rows).map(|row| Some(!misfits.contains_key(&row))).collect();
            batch = filter_record_batch(&batch, &fits)?;
        }
        (self.rows, self.bytes) = (0, 0);
        Ok(misfits.into_values().map(Chunk::Malformed).chain([Chunk::Rows(batch)]).collect())
    }

    fn describe(&self, block: &[Cells], row: usize, index: usize) -> Result<Malformed> {
        let Relation { label, columns, key, .. } = self.relation;
        let shown = |index: usize| block[index][row].map(|bytes| Form::of(&columns[index]).show(bytes));
        let (name, value) = (&columns[index].name, shown(index).unwrap_or_default());
        if self.relation.whole_watermark == Some(index) {
            return Err(fractional(&value).at(label));
        }
        let key = key.iter().map(|&index| format!(", {} {}", columns[index].name, shown(index).unwrap_or_default()));
        let raw: Map<_, _> = (0..columns.len()).map(|at| (columns[at].name.clone(), shown(at).into())).collect();
        let (wanted, hint) = match columns[index].kind {
            Kind::Text | Kind::Digits | Kind::Untyped => {
                ("valid text".to_owned(), "convert it to UTF-8, or select it as binary, in a `query`".to_owned())
            }
            kind => (
                format!("a value of type {}", kind.data_type()),
                format!("to keep such values, give `{name}` the type `string` under `source.columns`"),
            ),
        };
        let reason =
            format!("column `{name}` holds {:?}, which is not {wanted}", value.chars().take(80).collect::<String>());
        let origin = format!("{label}{}", key.collect::<String>());
        Ok(Malformed::new(origin, reason, Value::Object(raw).to_string()).with_hint(hint))
    }
}

/// The error for a value of a watermark whose type allows fractions.
pub(crate) fn fractional(value: &str) -> Error {
    Error::data(format!("the watermark holds {value}, which is not a whole number of at most 38 digits")).with_hint(
        "make it whole with `watermark_expression` in place of `watermark_column`, with a zero for each digit that \
             a fraction can have, like `amount * 1000000`",
    )
}

fn warn_of(ctx: &Context, change: Change, name: &str) {
    let (code, what) = match change {
        Change::Infinity => (codes::INFINITE_TIME, "infinities; they arrive as 0001-01-01 and the end of 9999-12-31"),
        Change::ZeroDate => (codes::ZERO_DATE, "the date 0000-00-00; it arrives as NULL"),
        Change::FineDigits => {
            (codes::SUBMICROSECOND_TIME, "timestamps finer than a microsecond; the target keeps microseconds")
        }
    };
    ctx.warn_as(code, format!("`{name}` has {what}"));
}
