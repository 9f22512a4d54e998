//! Keeping an append from loading a remembered row again, though its true twins must load.
//!
//! Each task skips as many matches of a row as are remembered. If several tasks together skipped more than that,
//! [`reconcile`] gives them smaller allowances, and they run again.

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::engine::batches;
use crate::state::fingerprint::ColumnHashes;
use crate::state::remembered::{Remembered, RememberedRow};
use crate::watermark::Mark;

/// A remembered row, and the way in which a row that is read equals it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Slot {
    /// Its index among the remembered rows.
    row: u32,
    likeness: Likeness,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Likeness {
    Exact,
    /// Equal only in the columns that the source had then.
    Loose,
}

/// How many rows of a task matched a slot, and how many of those it skipped.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Matches {
    slot: Slot,
    seen: u32,
    pub skipped: u32,
}

/// How many matches of a slot a task may skip, where that is not all that are remembered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Allowance {
    slot: Slot,
    skips: u32,
}

pub(super) struct Repeats<'a> {
    remembered: &'a Remembered,
    allowances: HashMap<Slot, u32>,
    matches: HashMap<Slot, Matches>,
    fresh: Vec<RememberedRow>,
    prune_at: usize,
    /// A row was loaded though it has the watermark of a remembered one.
    pub loaded_a_tie: bool,
}

impl<'a> Repeats<'a> {
    pub fn new(remembered: &'a Remembered, allowances: &[Allowance]) -> Self {
        let allowances = allowances.iter().map(|allowance| (allowance.slot, allowance.skips)).collect();
        Self { remembered, allowances, matches: HashMap::new(), fresh: Vec::new(), prune_at: 0, loaded_a_tie: false }
    }

    /// Which rows are new. Those of them above `floor` are noted, to be remembered.
    pub fn sift(
        &mut self,
        batch: &RecordBatch,
        mark_of: impl Fn(usize) -> Mark,
        floor: Option<Mark>,
    ) -> Result<BooleanBuffer> {
        let concerns = |row: &usize| Some(mark_of(*row)) > floor || self.remembered.has_mark(mark_of(*row));
        let suspects: Vec<u32> = (0..batch.num_rows()).filter(concerns).map(|row| row as u32).collect();
        if suspects.is_empty() {
            return Ok(BooleanBuffer::new_set(batch.num_rows()));
        }
        let hashes = ColumnHashes::of(&batches::take(batch, suspects.iter().copied())?)?;
        let exact = hashes.sum();
        let over = |list: &Vec<String>| {
            hashes.sum_over(|name| list.binary_search_by(|listed| listed.as_str().cmp(name)).is_ok())
        };
        let loose: Vec<_> = self.remembered.column_lists.iter().map(over).collect();
        let mut new = vec![true; batch.num_rows()];
        for (suspect, &row) in suspects.iter().enumerate() {
            let (mark, fingerprint) = (mark_of(row as usize), exact[suspect]);
            let loosely = || {
                loose.iter().enumerate().find_map(|(list, sums)| {
                    let index = self.remembered.find_row(mark, sums[suspect])?;
                    (self.remembered.rows[index].column_list == list as u32)
                        .then_some(Slot { row: index as u32, likeness: Likeness::Loose })
                })
            };
            let exactly = self.remembered.find_row(mark, fingerprint);
            let slot = exactly.map(|index| Slot { row: index as u32, likeness: Likeness::Exact }).or_else(loosely);
            if slot.is_some_and(|slot| self.skips(slot)) {
                new[row as usize] = false;
                continue;
            }
            self.loaded_a_tie |= self.remembered.has_mark(mark);
            if Some(mark) > floor {
                self.fresh.push(RememberedRow { mark, fingerprint, column_list: 0, count: 1 });
            }
        }
        if self.fresh.len() > self.prune_at {
            self.fresh.retain(|row| Some(row.mark) > floor);
            self.prune_at = 2 * self.fresh.len() + batches::BATCH_ROWS;
        }
        Ok(new.into())
    }

    /// Counts a match, and tells whether it is a repeat rather than a twin.
    fn skips(&mut self, slot: Slot) -> bool {
        let allowed = self.allowances.get(&slot).copied().unwrap_or(self.remembered.rows[slot.row as usize].count);
        let matches = self.matches.entry(slot).or_insert(Matches { slot, seen: 0, skipped: 0 });
        let skips = matches.skipped < allowed;
        matches.seen += 1;
        matches.skipped += u32::from(skips);
        skips
    }

    pub fn matches(&self) -> Vec<Matches> {
        self.matches.values().copied().collect()
    }

    /// The loaded rows that may have to be remembered.
    pub fn into_fresh(self) -> Remembered {
        Remembered { rows: self.fresh, ..Remembered::default() }
    }
}

/// The allowances with which some tasks must run again, given each task's matches. Exact matches come first.
pub(super) fn reconcile(remembered: &Remembered, tasks: &[&[Matches]]) -> BTreeMap<usize, Vec<Allowance>> {
    let mut left: Vec<u32> = remembered.rows.iter().map(|row| row.count).collect();
    let mut allowances = vec![Vec::new(); tasks.len()];
    let mut is_wrong = vec![false; tasks.len()];
    for likeness in [Likeness::Exact, Likeness::Loose] {
        for (task, matches) in tasks.iter().enumerate() {
            for &Matches { slot, seen, skipped } in matches.iter().filter(|it| it.slot.likeness == likeness) {
                let skips = seen.min(left[slot.row as usize]);
                left[slot.row as usize] -= skips;
                is_wrong[task] |= skips != skipped;
                if skips < seen {
                    allowances[task].push(Allowance { slot, skips });
                }
            }
        }
    }
    allowances.into_iter().enumerate().filter(|(task, _)| is_wrong[*task]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXACT: Slot = Slot { row: 0, likeness: Likeness::Exact };
    const LOOSE: Slot = Slot { row: 0, likeness: Likeness::Loose };

    fn remembered(count: u32) -> Remembered {
        let row = RememberedRow { mark: 1, fingerprint: 1, column_list: 0, count };
        Remembered { rows: vec![row], ..Remembered::default() }
    }

    fn met(slot: Slot, seen: u32, skipped: u32) -> [Matches; 1] {
        [Matches { slot, seen, skipped }]
    }

    #[test]
    fn tasks_that_together_skipped_no_more_than_was_loaded_stand() {
        assert!(reconcile(&remembered(3), &[&met(EXACT, 1, 1), &met(EXACT, 2, 2)]).is_empty());
        assert!(reconcile(&remembered(2), &[&met(EXACT, 5, 2), &[]]).is_empty());
    }

    #[test]
    fn the_later_task_runs_again_and_loads_its_twins() {
        let again = reconcile(&remembered(3), &[&met(EXACT, 2, 2), &met(EXACT, 2, 2)]);

        assert_eq!(again, [(1, vec![Allowance { slot: EXACT, skips: 1 }])].into());
    }

    #[test]
    fn an_exact_match_is_the_repeat_even_if_a_loose_one_comes_first() {
        let again = reconcile(&remembered(1), &[&met(LOOSE, 1, 1), &met(EXACT, 1, 1)]);

        assert_eq!(again, [(0, vec![Allowance { slot: LOOSE, skips: 0 }])].into());
    }
}
