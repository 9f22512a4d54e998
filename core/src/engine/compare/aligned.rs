//! Walking the entries of several sides in step, a key at a time.

use std::cmp::Ordering;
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
        let (entries, rows) = self.load_all(scratch, range, fields, fold).await?;
        let rows = match fold.pick {
            Pick::All => rows,
            _ => entries.winners(rows, fold)?.iter().map(|winner| winner.row).collect(),
        };
        Ok(Side::new(entries, rows))
    }

    /// All its entries in `range`, in key order.
    pub async fn load_all(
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
}

/// The rows of a side that the walk has yet to reach.
struct Rest<'a> {
    entries: &'a Changes,
    rows: &'a [u32],
    /// That of the first of them.
    key: Option<&'a [u8]>,
}

impl<'a> Rest<'a> {
    fn new(entries: &'a Changes, rows: &'a [u32]) -> Self {
        Self { entries, rows, key: rows.first().map(|row| entries.key(*row)) }
    }

    /// Takes the rows that have the first key.
    #[inline]
    fn take(&mut self) -> &'a [u32] {
        let Self { entries, rows, key } = *self;
        let mut count = 0;
        while count == 0 || self.key == key {
            count += 1;
            *self = Self::new(entries, &rows[count..]);
        }
        &rows[..count]
    }
}

/// For each key that any of `sides` has, in order: the rows of each side that have it.
pub(super) fn in_step<const N: usize>(sides: [&Side; N]) -> impl Iterator<Item = [&[u32]; N]> {
    let mut rests = sides.map(|side| Rest::new(&side.entries, &side.rows));
    std::iter::from_fn(move || {
        let (mut lowest, mut has_it) = (None, [false; N]);
        for (side, key) in rests.iter().enumerate().filter_map(|(side, rest)| Some((side, rest.key?))) {
            let order = lowest.map_or(Ordering::Less, |lowest| key.cmp(lowest));
            if order.is_lt() {
                (lowest, has_it) = (Some(key), [false; N]);
            }
            has_it[side] = order.is_le();
        }
        lowest.map(|_| std::array::from_fn(|side| if has_it[side] { rests[side].take() } else { &[] }))
    })
}
