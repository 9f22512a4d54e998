//! Folding the changes to each key into the one that decides it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, UInt8Array, make_comparator, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Fields, UInt8Type};
use arrow::row::{RowConverter, Rows, SortField};
use serde::{Deserialize, Serialize};

use crate::engine::batches;
use crate::state::order::differ_only_in_rank;
use crate::types::text::excerpt;
use crate::types::{self, position};
use crate::{Error, Result};

/// The columns that follow a change's values.
const EXTRAS: [(&str, DataType); 3] = [
    ("__highwater_kind", DataType::UInt8),
    ("__highwater_order", DataType::Binary),
    ("__highwater_fingerprint", DataType::Binary),
];

/// How the changes to one key come down to one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Fold {
    pub keys: Vec<String>,
    pub pick: Pick,
    /// A delete keeps the values of the last upsert.
    pub soft_deletes: bool,
    /// Warn when only the rule that a delete wins orders two changes.
    pub reports_ties: bool,
    /// The source has each key once, with its latest values, so what was just read wins over any earlier run.
    pub current_rows: bool,
    pub filtered: Filtered,
    /// A change may lack some columns, and then builds on those before it.
    pub partial_updates: bool,
    /// Each change may make a version.
    pub keeps_history: bool,
}

/// What becomes of a row that fails `transform.where`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub(crate) enum Filtered {
    /// Nothing: the target keeps what it has for its key.
    #[default]
    IsDropped,
    /// It is counted as filtered, and its key leaves the target.
    RemovesKey,
    /// It is a change row, and becomes a delete.
    Deletes,
}

/// What a change does to its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum ChangeKind {
    Upsert,
    Delete,
    /// A delete that is no loaded row: it stands for a filtered one, or for a key that the source lacks.
    Uncounted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
pub(crate) enum Pick {
    #[default]
    Latest,
    Earliest,
    Any,
    /// Nothing is folded; the rows are only sorted.
    All,
}

impl Fold {
    pub fn any_one_of(key: &str) -> Self {
        Self { keys: vec![key.to_owned()], pick: Pick::Any, ..Self::default() }
    }

    /// Whether its changes have [notes](super::notes).
    pub fn has_notes(&self) -> bool {
        self.partial_updates || self.keeps_history
    }

    /// How the changes may be folded while only some of them are known.
    pub fn for_sorting(&self) -> Self {
        Self { pick: if self.has_notes() { Pick::All } else { self.pick }, ..self.clone() }
    }

    /// The indices of the columns that are a key, or that have one nested in them.
    pub fn key_holders(&self, fields: &Fields) -> Vec<usize> {
        let holder = |key: &String| {
            let heads = key.match_indices('.').map(|(dot, _)| &key[..dot]);
            std::iter::once(key.as_str()).chain(heads).find_map(|name| position(fields, name))
        };
        BTreeSet::from_iter(self.keys.iter().filter_map(holder)).into_iter().collect()
    }

    /// The key columns of `batch`. One that it lacks has had no value yet.
    pub fn key_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self
            .keys
            .iter()
            .map(|key| types::column(batch, key).unwrap_or_else(|| new_null_array(&DataType::Null, batch.num_rows())));
        let columns: Vec<ArrayRef> = columns.collect();
        let fields =
            self.keys.iter().zip(&columns).map(|(key, column)| Field::new(key, column.data_type().clone(), true));
        batches::assemble(batches::schema(&fields.collect()), columns, batch.num_rows())
    }
}

/// The fields of changes whose values have these.
pub(super) fn change_fields(values: &Fields) -> Fields {
    values.iter().cloned().chain(EXTRAS.map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)))).collect()
}

/// Rows together with what a merge must know of them.
pub(crate) fn as_changes(
    values: &RecordBatch,
    kinds: Vec<ChangeKind>,
    orders: BinaryArray,
    fingerprints: BinaryArray,
) -> Result<RecordBatch> {
    let kinds = UInt8Array::from_iter_values(kinds.into_iter().map(|kind| kind as u8));
    assemble(values, kinds, orders, fingerprints)
}

fn assemble(
    values: &RecordBatch,
    kinds: UInt8Array,
    orders: BinaryArray,
    fingerprints: BinaryArray,
) -> Result<RecordBatch> {
    let extras: [ArrayRef; 3] = [Arc::new(kinds), Arc::new(orders), Arc::new(fingerprints)];
    let columns = values.columns().iter().cloned().chain(extras).collect();
    Ok(RecordBatch::try_new(batches::schema(&change_fields(values.schema_ref().fields())), columns)?)
}

/// Upserts that nothing orders, and that are not remembered.
pub(crate) fn as_unordered(values: &RecordBatch) -> Result<RecordBatch> {
    let rows = values.num_rows();
    as_changes(values, vec![ChangeKind::Upsert; rows], BinaryArray::new_null(rows), BinaryArray::new_null(rows))
}

/// The [digests](Changes::digest) in a batch made by [`as_changes`], but for those of deletes.
pub(crate) fn upserted_digests(changes: &RecordBatch) -> impl Iterator<Item = &[u8]> {
    let width = changes.num_columns() - EXTRAS.len();
    let (kinds, digests) =
        (changes.column(width).as_primitive::<UInt8Type>(), changes.column(width + 2).as_binary::<i32>());
    (0..kinds.len()).filter(|row| kinds.value(*row) == ChangeKind::Upsert as u8).map(|row| digests.value(row))
}

/// Turns keys into bytes that sort as the keys do, NULL first.
pub(super) fn key_converter(keys: &Fields) -> Result<RowConverter> {
    let fields = keys.iter().map(|field| SortField::new(field.data_type().clone())).collect();
    RowConverter::new(fields).map_err(|error| Error::config(format!("`write.match_keys` cannot be compared: {error}")))
}

/// A batch made by [`as_changes`], taken apart.
pub(crate) struct Changes {
    pub values: RecordBatch,
    pub keys: RecordBatch,
    pub encoded: Rows,
    kinds: UInt8Array,
    orders: BinaryArray,
    fingerprints: BinaryArray,
}

/// The rows that matter for one key.
#[derive(Clone, Copy)]
pub(crate) struct Winner {
    pub row: u32,
    /// Under soft deletes, if the winner is one: the latest upsert.
    pub upsert: Option<u32>,
    /// A different change that nothing orders against the winner.
    pub rival: Option<u32>,
    /// An upsert that lost to the winner only because that is a delete.
    pub tied: Option<u32>,
}

impl Changes {
    pub fn new(batch: &RecordBatch, fold: &Fold) -> Result<Self> {
        let width = batch.num_columns() - EXTRAS.len();
        let keys = fold.key_columns(batch)?;
        let converter = key_converter(keys.schema_ref().fields())?;
        Ok(Self {
            values: batch.project(&Vec::from_iter(0..width))?,
            encoded: converter.convert_columns(keys.columns())?,
            keys,
            kinds: batch.column(width).as_primitive().clone(),
            orders: batch.column(width + 1).as_binary().clone(),
            fingerprints: batch.column(width + 2).as_binary().clone(),
        })
    }

    /// The batch that it was made of.
    pub(super) fn to_batch(&self) -> Result<RecordBatch> {
        assemble(&self.values, self.kinds.clone(), self.orders.clone(), self.fingerprints.clone())
    }

    /// The key of a row, as bytes that compare as keys do.
    #[inline]
    pub fn key(&self, row: u32) -> &[u8] {
        self.encoded.row(row as usize).data()
    }

    #[inline]
    pub fn is_delete(&self, row: u32) -> bool {
        self.kinds.value(row as usize) != ChangeKind::Upsert as u8
    }

    /// Whether the scan counted the row as loaded, so that the merge has to account for it.
    pub fn is_counted(&self, row: u32) -> bool {
        self.kinds.value(row as usize) != ChangeKind::Uncounted as u8
    }

    pub fn count(&self, rows: impl IntoIterator<Item = u32>) -> u64 {
        rows.into_iter().filter(|row| self.is_counted(*row)).count() as u64
    }

    /// Whether every key column of the row is NULL.
    pub fn lacks_key(&self, row: u32) -> bool {
        self.keys.columns().iter().all(|column| column.data_type().is_null() || column.is_null(row as usize))
    }

    pub fn order(&self, row: u32) -> &[u8] {
        self.orders.value(row as usize)
    }

    pub fn fingerprint(&self, row: u32) -> Option<u128> {
        let row = Some(row as usize).filter(|row| self.fingerprints.is_valid(*row))?;
        self.fingerprints.value(row).try_into().ok().map(u128::from_be_bytes)
    }

    /// What a comparison keeps in the place of the fingerprint.
    #[inline]
    pub fn digest(&self, row: u32) -> &[u8] {
        self.fingerprints.value(row as usize)
    }

    /// The key of a row, for messages.
    pub fn describe_key(&self, row: u32) -> String {
        let parts = self.keys.schema_ref().fields().iter().zip(self.keys.columns());
        parts
            .map(|(field, column)| format!("{} = {}", field.name(), excerpt(column.as_ref(), row as usize)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// `rows` in key order.
    pub fn sorted(&self, mut rows: Vec<u32>) -> Vec<u32> {
        rows.sort_by_key(|row| self.key(*row));
        rows
    }

    /// The rows that may still matter once other changes to their keys are known, in key order.
    pub(super) fn worth_keeping(&self, fold: &Fold) -> Result<Vec<u32>> {
        let all = (0..self.kinds.len() as u32).collect();
        if fold.pick == Pick::All {
            return Ok(self.sorted(all));
        }
        let mut kept = Vec::with_capacity(self.kinds.len());
        for winner in self.winners(all, fold)? {
            let first = kept.len();
            for row in [Some(winner.row), winner.upsert, winner.rival, winner.tied].into_iter().flatten() {
                if !kept[first..].contains(&row) {
                    kept.push(row);
                }
            }
        }
        Ok(kept)
    }

    /// The winners among `rows`, in key order.
    pub fn winners(&self, rows: Vec<u32>, fold: &Fold) -> Result<Vec<Winner>> {
        let key = |row: &u32| self.encoded.row(*row as usize);
        let alone = |row: u32| Winner { row, upsert: None, rival: None, tied: None };
        let rows = self.sorted(rows);
        if fold.pick == Pick::All {
            return Ok(rows.into_iter().map(alone).collect());
        }
        let same = row_equality(&self.values, &self.values)?;
        let winners = rows.chunk_by(|a, b| key(a) == key(b)).map(|group| {
            let candidates = || group.iter().copied();
            let best = match fold.pick {
                _ if group.len() == 1 => None,
                Pick::Latest => candidates().max_by_key(|row| self.order(*row)),
                Pick::Earliest => candidates().min_by_key(|row| self.order(*row)),
                Pick::Any | Pick::All => None,
            };
            let Some(row) = best else { return alone(group[0]) };
            let upserts = || candidates().filter(|other| self.is_delete(row) && !self.is_delete(*other));
            let differs = |other: u32| match (self.is_delete(row), self.is_delete(other)) {
                (false, false) => !same(row as usize, other as usize),
                (one, other) => one != other,
            };
            Winner {
                row,
                upsert: if fold.soft_deletes { upserts().max_by_key(|row| self.order(*row)) } else { None },
                rival: candidates()
                    .find(|other| *other != row && self.order(*other) == self.order(row) && differs(*other)),
                tied: upserts()
                    .find(|other| fold.reports_ties && differ_only_in_rank(self.order(*other), self.order(row))),
            }
        });
        Ok(winners.collect())
    }
}

/// Compares a row of `left` with one of `right`, which has the same schema.
pub(super) fn row_equality(
    left: &RecordBatch,
    right: &RecordBatch,
) -> Result<impl Fn(usize, usize) -> bool + Send + Sync + use<>> {
    let pairs = left.columns().iter().zip(right.columns());
    let columns = pairs
        .map(|(left, right)| make_comparator(left, right, SortOptions::default()))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(move |left, right| columns.iter().all(|compare| compare(left, right).is_eq()))
}
