//! Lining up what the target has of a key, what is remembered of it, and what was read.

use std::collections::HashMap;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Fields;

use super::stamps::{Stamp, StampType};
use super::versions::covers;
use super::{Clock, History, HistoryColumns, Placing, own_mark};
use crate::engine::batches;
use crate::engine::merge::stored::StoredRow;
use crate::engine::merge::timeline::{Change, Pool, Sorted, Step, Values};
use crate::engine::merge::{Memory, MergeJob};
use crate::engine::runner::Worker;
use crate::state::fingerprint::Fingerprint;
use crate::state::order::mark_of;
use crate::state::trail::Applied;
use crate::{Error, Result, types, wire};

/// A version that the target has.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stored {
    pub place: StoredRow,
    pub from: Stamp,
    pub to: Option<Stamp>,
    /// The stamp of the last repeat that updated it, if the row's own watermark tells.
    pub last_seen: Option<Stamp>,
}

impl Stored {
    /// The versions in some rows of `pool`.
    pub fn of(
        history: &History,
        job: &MergeJob,
        worker: &Worker,
        pool: &RecordBatch,
        found: &[StoredRow],
    ) -> Result<Vec<Self>> {
        let Some(first) = found.first().map(|place| place.row as usize) else { return Ok(Vec::new()) };
        let rows = pool.slice(first, found.len());
        let stamps = |name: &str| match types::column(&rows, name) {
            Some(column) => history.stamp_type.read(&column),
            None => Err(types::missing("history column", name, rows.schema_ref())),
        };
        let (from, to) = (stamps(&history.columns.from)?, stamps(&history.columns.to)?);
        let marks = job.rules.stored_order.as_ref().map(|order| order.marks(worker, &rows)).transpose()?;
        let flags = types::column(&rows, &history.columns.current);
        let flags = flags.as_ref().and_then(|flags| flags.as_boolean_opt());
        let version = |(index, place): (usize, &StoredRow)| {
            if flags.is_some_and(|flags| flags.is_valid(index) && flags.value(index) != to[index].is_none()) {
                let HistoryColumns { to, current, .. } = &history.columns;
                return Err(Error::state(format!(
                    "in a row of the target, `{current}` and `{to}` contradict each other"
                ))
                .with_hint(format!("mend the table, so that `{current}` is true just where `{to}` is NULL")));
            }
            let from = from[index].ok_or_else(|| {
                Error::state(format!("a row of the target has NULL in `{}`, so it is no version", history.columns.from))
                    .with_hint("give it a value or delete it, and let no other pipeline write to a history table")
            })?;
            let last_seen = marks.as_ref().and_then(|marks| marks[index]).map(|mark| history.stamp_type.of_mark(mark));
            Ok(Self { place: *place, from, to: to[index], last_seen })
        };
        found.iter().enumerate().map(version).collect()
    }

    fn covers(&self, stamp: Stamp) -> bool {
        covers(self.from, self.to, stamp)
    }

    pub fn values(&self) -> Values {
        Values::Whole(self.place.row)
    }
}

/// A change, or the beginning or the end of a stored version.
#[derive(Debug, Clone)]
pub(super) struct Moment {
    pub stamp: Stamp,
    /// One that only the target tells of has no order.
    pub change: Change,
    /// The row from then on. An upsert without any has no effect.
    pub values: Option<Values>,
}

impl Moment {
    fn stored(stamp: Stamp, values: Option<Values>) -> Self {
        let applied = Applied { is_delete: values.is_none(), ..Applied::default() };
        Self { stamp, change: Change { applied, read: None, is_new: false }, values }
    }

    pub fn is_stored(&self) -> bool {
        self.change.read.is_none() && self.change.applied.order.is_empty()
    }
}

/// One key that has new changes.
#[derive(Default)]
pub(super) struct KeyHistory {
    pub fingerprint: Option<Fingerprint>,
    pub was_remembered: bool,
    /// A row of the changes that has the key.
    pub row: u32,
    /// The lowest stamp that was read. Versions that end before it cannot change.
    pub earliest: Stamp,
    pub timeline: Vec<Change>,
    pub stored: Vec<Stored>,
    /// All of those, in order.
    pub moments: Vec<Moment>,
}

/// The row of the pool that has each [`Applied::ignored`].
pub(super) type Recalled = HashMap<Vec<u8>, u32>;

/// Adds the values that remembered changes have kept to `pool`.
pub(super) fn recall(keys: &[KeyHistory], fields: &Fields, pool: &mut Pool) -> Result<Recalled> {
    let schema = batches::schema(fields);
    let mut recalled = Recalled::new();
    for change in keys.iter().flat_map(|key| &key.timeline) {
        let kept = &change.applied.ignored;
        if !kept.is_empty() && !recalled.contains_key(kept) {
            recalled.insert(kept.clone(), pool.add(types::conform(&wire::decode(&kept[..])?, &schema)?));
        }
    }
    Ok(recalled)
}

fn stamp_of(applied: &Applied, stamp_type: StampType) -> Stamp {
    stamp_type.of_mark(mark_of(&applied.order).unwrap_or_default())
}

impl KeyHistory {
    /// Turns its stored versions and its timeline into its moments. `ignored` has an entry for each column.
    pub fn line_up(
        &mut self,
        history: &History,
        sorted: &Sorted,
        memory: &Memory,
        recalled: &Recalled,
        ignored: &[bool],
    ) {
        self.stored.sort_by_key(|version| version.from);
        let mut changes = Vec::with_capacity(self.timeline.len());
        for change in std::mem::take(&mut self.timeline) {
            let (stamp, values) = match change.read {
                Some(row) => (self.stamp_of_read(history, sorted, row), Some(Values::Whole(row))),
                None => {
                    let stamp = stamp_of(&change.applied, history.stamp_type);
                    (stamp, self.remembered_values(&change.applied, stamp, recalled, ignored))
                }
            };
            let values = if change.applied.is_delete { None } else { values };
            changes.push(Moment { stamp, change, values });
        }

        self.moments = self.stored_moments(history.placing);
        if history.placing != Placing::ByStamp {
            self.moments.append(&mut changes);
            return;
        }
        // The change that made a stored version says more of it: its order, and which columns it set.
        // In a backfill every change counts as new. A partial one must build on those before it, which may have come late,
        // and not on what it once made without them.
        let earliest = self.earliest;
        let is_redone =
            |moment: &Moment| memory.replay && moment.stamp > earliest && !moment.change.applied.unsent.is_empty();
        let is_explained = |stamp: Stamp| {
            let first = changes.partition_point(|change| change.stamp < stamp);
            let mut at_stamp = changes[first..].iter().take_while(|change| change.stamp == stamp);
            at_stamp.any(|moment| !moment.change.is_new || is_redone(moment))
        };
        self.moments.retain(|moment| !is_explained(moment.stamp));
        self.moments.append(&mut changes);
        self.moments.sort_by_key(|moment| moment.stamp);
    }

    fn stamp_of_read(&self, history: &History, sorted: &Sorted, row: u32) -> Stamp {
        let stamp = history.stamp(sorted, row);
        let (Some(last), Clock::Watermark) = (self.stored.last(), history.clock) else { return stamp };
        let last_known = last.last_seen.map_or(last.from, |seen| seen.max(last.from));
        match history.placing {
            // A key that is gone was there when it was last seen.
            Placing::ByStamp if own_mark(sorted.changes.order(row)).is_none() => stamp.max(last_known + 1),
            // A row that changed without its watermark did so at some time up to now.
            Placing::Snapshot if history.restates && stamp <= last_known => history.now,
            _ => stamp,
        }
    }

    /// A remembered upsert has the values of the version that it fell in, but for those that later repeats updated.
    fn remembered_values(
        &self,
        upsert: &Applied,
        stamp: Stamp,
        recalled: &Recalled,
        ignored: &[bool],
    ) -> Option<Values> {
        let values = self.stored.iter().find(|version| version.covers(stamp))?.values();
        match recalled.get(&upsert.ignored) {
            Some(row) => Some(values.with(Some(&Values::Whole(*row)), ignored)),
            None => Some(values),
        }
    }

    fn stored_moments(&self, placing: Placing) -> Vec<Moment> {
        let mut moments = Vec::with_capacity(self.stored.len() + 2);
        for (index, version) in self.stored.iter().enumerate() {
            moments.push(Moment::stored(version.from, Some(version.values())));
            if let (Some(seen), Placing::ByStamp) = (version.last_seen, placing)
                && seen > version.from
                && version.covers(seen)
            {
                moments.push(Moment::stored(seen, Some(version.values())));
            }
            if let Some(to) = version.to
                && self.stored.get(index + 1).is_none_or(|next| next.from > to)
            {
                moments.push(Moment::stored(to, None));
            }
        }
        moments
    }

    /// Its moments, to be completed. `index` is its own among the keys in `index_of`.
    pub fn steps<'a>(
        &'a mut self,
        index: usize,
        sorted: &'a Sorted,
        index_of: &'a HashMap<Fingerprint, usize>,
    ) -> impl Iterator<Item = Step<'a>> {
        let earliest = self.earliest;
        self.moments.iter_mut().map(move |Moment { stamp, change, values }| Step {
            change: &change.applied,
            // Nothing before it has changed, and the version that it built on may not have been read.
            is_whole: *stamp < earliest,
            values,
            key: index,
            old_key: change.read.and_then(|row| index_of.get(&sorted.notes.old_key(row)?).copied()),
            is_new: change.is_new,
        })
    }

    /// Whether the moment at `index` is never seen, since the next takes its place at once.
    pub fn is_overtaken(&self, index: usize, history: &History, sorted: &Sorted) -> bool {
        let has_effect = |moment: &&Moment| moment.values.is_some() || moment.change.applied.is_delete;
        let moment = &self.moments[index];
        let Some(next) = self.moments[index + 1..].iter().find(has_effect) else { return false };
        match (history.placing, moment.change.read.zip(next.change.read)) {
            (Placing::ByStamp, _) => next.stamp == moment.stamp,
            (_, None) => false,
            (Placing::Snapshot, Some(_)) => true,
            (Placing::InSequence, Some((row, next))) => {
                let (transaction, next) = (sorted.notes.transaction(row), sorted.notes.transaction(next));
                history.clock == Clock::CommitTime && transaction.is_some() && transaction == next
            }
        }
    }
}
