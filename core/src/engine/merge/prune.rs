//! Ruling out the parts of a target whose bounds leave no room for any of a merge's keys.

use arrow::array::{Array, ArrayRef, DynComparator, RecordBatch, make_comparator};
use arrow::compute::SortOptions;

use crate::Result;
use crate::engine::batches::partition_point;
use crate::types;

/// The lower or the upper bound of one key column, for each part.
struct Bound {
    values: ArrayRef,
    /// Compares a key with the bound of a part.
    compare: DynComparator,
}

/// One key column, against the bounds of the parts.
struct KeyColumn<'a> {
    keys: &'a ArrayRef,
    among_keys: DynComparator,
    min: Option<Bound>,
    max: Option<Bound>,
}

impl KeyColumn<'_> {
    fn is_below(&self, key: usize, part: usize) -> bool {
        self.min.as_ref().is_some_and(|min| min.values.is_valid(part) && (min.compare)(key, part).is_lt())
    }

    fn is_above(&self, key: usize, part: usize) -> bool {
        self.max.as_ref().is_some_and(|max| max.values.is_valid(part) && (max.compare)(key, part).is_gt())
    }

    /// Any part may hold NULL.
    fn fits(&self, key: usize, part: usize) -> bool {
        self.keys.is_null(key) || !(self.is_below(key, part) || self.is_above(key, part))
    }
}

fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(left, right, SortOptions::default())?)
}

fn bound_of(bounds: &RecordBatch, name: &str, keys: &ArrayRef) -> Result<Option<Bound>> {
    // Writers disagree on where NaN and minus zero lie.
    if keys.data_type().is_floating() || keys.data_type().is_nested() {
        return Ok(None);
    }
    let Some(values) = types::column(bounds, name) else { return Ok(None) };
    Ok(Some(Bound { compare: comparator(keys, &values)?, values }))
}

/// The parts whose bounds leave room for one of `keys`, which are sorted with NULL first.
pub(super) fn candidates(keys: &RecordBatch, min: &RecordBatch, max: &RecordBatch, parts: usize) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for (field, keys) in keys.schema_ref().fields().iter().zip(keys.columns()) {
        columns.push(KeyColumn {
            keys,
            among_keys: comparator(keys, keys)?,
            min: bound_of(min, field.name(), keys)?,
            max: bound_of(max, field.name(), keys)?,
        });
    }
    Ok((0..parts).filter(|part| may_hold(&columns, keys.num_rows(), *part)).collect())
}

fn may_hold(columns: &[KeyColumn], keys: usize, part: usize) -> bool {
    let mut range = 0..keys;
    // The keys in `range` are sorted by a column for as long as they agree in the ones before it.
    for column in columns {
        if range.is_empty() || column.keys.is_null(range.start) {
            break;
        }
        range.start = partition_point(range.clone(), |key| column.is_below(key, part));
        range.end = partition_point(range.clone(), |key| !column.is_above(key, part));
        if range.is_empty() || (column.among_keys)(range.start, range.end - 1).is_ne() {
            break;
        }
    }
    range.any(|key| columns.iter().all(|column| column.fits(key, part)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;

    type Pair = [Option<i64>; 2];

    fn batch(rows: &[Pair]) -> RecordBatch {
        let column = |index: usize| Arc::new(Int64Array::from_iter(rows.iter().map(|row| row[index]))) as ArrayRef;
        RecordBatch::try_from_iter([("a", column(0)), ("b", column(1))]).unwrap()
    }

    #[test]
    fn a_part_is_kept_exactly_if_some_key_lies_within_its_bounds() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut value = |least: i64| (random.u8(..6) > 0).then(|| least + random.i64(0..4));
            let mut keys: Vec<Pair> = (0..seed % 7).map(|_| [value(0), value(1)]).collect();
            keys.sort();
            let min: Vec<Pair> = (0..5).map(|_| [value(0), value(0)]).collect();
            let max: Vec<Pair> = min.iter().map(|min| min.map(|least| value(least.unwrap_or(0)))).collect();

            let kept = candidates(&batch(&keys), &batch(&min), &batch(&max), 5).unwrap();

            let fits = |key: &Pair, part: usize, column: usize| {
                let range = min[part][column].unwrap_or(i64::MIN)..=max[part][column].unwrap_or(i64::MAX);
                key[column].is_none_or(|value| range.contains(&value))
            };
            let expected = (0..5).filter(|part| keys.iter().any(|key| fits(key, *part, 0) && fits(key, *part, 1)));
            assert_eq!(kept, Vec::from_iter(expected), "seed {seed}");
        }
    }
}
