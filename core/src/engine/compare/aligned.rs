//! Walking the entries of several sides in step, a key at a time.

use std::collections::HashSet;

use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::engine::merge::{Changes, Fold, KeyRange, Pick, SortedRun};
use crate::engine::scratch::Scratch;

/// The names of the sorted runs that one read has left.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Input(HashSet<String>);

impl Input {
    pub fn of(runs: &[SortedRun]) -> Self {
        Self(runs.iter().map(|run| run.name().to_owned()).collect())
    }

    /// Its entries in `range`, with these columns, and folded if they are changes. A key that ends deleted has none.
    pub async fn load(&self, scratch: &Scratch, range: &KeyRange, fields: &Fields, fold: &Fold) -> Result<Side> {
        let mut side = self.load_with_deletes(scratch, range, fields, fold).await?;
        side.rows.retain(|row| !side.entries.is_delete(*row));
        Ok(side)
    }

    pub async fn load_with_deletes(
        &self,
        scratch: &Scratch,
        range: &KeyRange,
        fields: &Fields,
        fold: &Fold,
    ) -> Result<Side> {
        let (entries, rows) = self.unsorted(scratch, range, fields, fold).await?;
        let rows = match fold.pick {
            Pick::All => entries.sorted(rows),
            _ => entries.winners(rows, fold)?.iter().map(|winner| winner.row).collect(),
        };
        Ok(Side::new(entries, rows))
    }

    pub async fn unsorted(
        &self,
        scratch: &Scratch,
        range: &KeyRange,
        fields: &Fields,
        fold: &Fold,
    ) -> Result<(Changes, Vec<u32>)> {
        range.only(|run| self.0.contains(run)).load(scratch, fields, fold).await
    }
}

/// One side's entries in a range of keys.
pub(super) struct Side {
    pub entries: Changes,
    /// Those that count, in key order.
    pub rows: Vec<u32>,
    /// Those that come of partial updates alone, so that some of their values are not known.
    pub with_gaps: HashSet<u32>,
}

impl Side {
    pub fn new(entries: Changes, rows: Vec<u32>) -> Self {
        Self { entries, rows, with_gaps: HashSet::new() }
    }

    fn key(&self, row: u32) -> &[u8] {
        self.entries.encoded.row(row as usize).data()
    }
}

/// For each key that any of `sides` has, in order: the rows of each side that have it.
pub(super) fn in_step<const N: usize>(sides: [&Side; N]) -> impl Iterator<Item = [&[u32]; N]> {
    let mut rest = sides.map(|side| &side.rows[..]);
    std::iter::from_fn(move || {
        let key = (0..N).filter_map(|side| Some(sides[side].key(*rest[side].first()?))).min()?;
        Some(std::array::from_fn(|side| {
            let count = rest[side].iter().take_while(|row| sides[side].key(**row) == key).count();
            let (rows, later) = rest[side].split_at(count);
            rest[side] = later;
            rows
        }))
    })
}
