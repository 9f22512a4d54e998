//! History tables: a row for each version of a key.
//!
//! For each key, a task puts the versions that the target has and the changes that were read into one line of
//! [events], makes [versions] of them afresh, and [stages](rows) those that differ from the stored ones. So a late change
//! takes the same way as any other.

mod events;
mod parts;
mod rows;
mod stamps;
mod versions;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{FieldRef, Fields};
use serde::{Deserialize, Serialize};

pub(crate) use parts::ByState;
pub(crate) use stamps::{Stamp, StampType};

use self::events::{KeyHistory, Stored};
use self::rows::Rewriting;
use super::partial::warn_of_orphan;
use super::timeline::{Change, Completer, Latest, Pool, Sorted, by_fingerprint};
use super::{MergeJob, MergeOutput, decide, prune};
use crate::engine::batches;
use crate::engine::runner::Worker;
use crate::state::order::mark_of;
use crate::watermark::Mark;
use crate::{Context, Result, types};

/// How a merge keeps history.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct History {
    pub columns: HistoryColumns,
    pub stamp_type: StampType,
    pub clock: Clock,
    pub placing: Placing,
    /// The changes say what the source has, as in a refresh or a repair, and need not have happened lately.
    pub restates: bool,
    /// The changes are all that the source has, so the last one to each key must leave its open version.
    pub is_whole_log: bool,
    /// The stamp of a change that has none of its own.
    pub now: Stamp,
    /// The columns, and of structs the fields, in which a difference opens a version.
    #[serde(with = "crate::state::fields")]
    pub tracked: Fields,
    /// The columns in which a difference is none, such as audit columns. In the rest it updates the version.
    pub uncompared: Vec<String>,
    /// The column that says when a delete closed a version, and this run's value for it.
    pub deleted_at: Option<(String, i64)>,
}

/// The names of the columns that a history table adds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct HistoryColumns {
    pub from: String,
    pub to: String,
    pub current: String,
}

impl HistoryColumns {
    pub fn all(&self) -> [&String; 3] {
        [&self.from, &self.to, &self.current]
    }
}

/// What stamps a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Clock {
    Watermark,
    /// The time of its commit in a feed or a log.
    CommitTime,
    RunStart,
}

/// Where the changes of a run go among the versions that the target has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Placing {
    /// Each goes where its stamp says, so a late one splits a version.
    ByStamp,
    /// They follow the stored versions and each other, even if their stamps go back.
    InSequence,
    /// They are how the source looks now. The latest of each key follows the stored versions.
    Snapshot,
}

impl History {
    /// The stamp of the change in `row`.
    fn stamp(&self, sorted: &Sorted, row: u32) -> Stamp {
        let own = match self.clock {
            Clock::Watermark => own_mark(sorted.changes.order(row)).map(|mark| self.stamp_type.of_mark(mark)),
            Clock::CommitTime => sorted.notes.commit_time(row).map(Stamp::from),
            Clock::RunStart => None,
        };
        own.unwrap_or(self.now)
    }

    /// Those of `parts` that may hold an open version, or one that ends at `earliest` or later.
    fn reaching(&self, job: &MergeJob, mut parts: Vec<usize>, earliest: Stamp) -> Result<Vec<usize>> {
        let (Some(current), Some(to)) =
            (types::column(&job.max, &self.columns.current), types::column(&job.max, &self.columns.to))
        else {
            return Ok(parts);
        };
        let (current, ends) = (current.as_boolean(), self.stamp_type.read(&to)?);
        let is_closed = |part: usize| current.is_valid(part) && !current.value(part);
        parts.retain(|part| !is_closed(*part) || ends[*part].is_none_or(|end| end >= earliest));
        Ok(parts)
    }

    /// The keys that have anything new. The repeats of the others are counted in `output`.
    fn keys_to_apply(&self, job: &MergeJob, sorted: &Sorted, output: &mut MergeOutput) -> Result<Vec<KeyHistory>> {
        let memory = &job.rules.memory;
        let groups = sorted.groups(memory)?;
        sorted.check_ties(groups.iter().map(|group| group.rows))?;
        let mut keys = Vec::with_capacity(groups.len());
        for group in groups {
            let last = group.rows[group.rows.len() - 1];
            let known = group.key.and_then(|key| memory.find(key));
            let timeline = match self.placing {
                Placing::ByStamp => sorted.timeline(&group, memory)?,
                Placing::InSequence | Placing::Snapshot => {
                    let is_repeat = known.as_ref().is_some_and(|known| {
                        Some(known.fingerprint) == sorted.changes.fingerprint(last)
                            && known.is_delete == sorted.changes.is_delete(last)
                    });
                    let is_new = memory.replay || !is_repeat;
                    group.rows.iter().map(|row| Change { is_new, ..sorted.change(*row) }).collect()
                }
            };
            let repeats = timeline.iter().filter(|change| !change.is_new).filter_map(|change| change.read);
            output.already_loaded += sorted.changes.count(repeats);
            if timeline.iter().any(|change| change.is_new) {
                keys.push(KeyHistory {
                    fingerprint: group.key,
                    was_remembered: known.is_some(),
                    row: last,
                    earliest: group.rows.iter().map(|row| self.stamp(sorted, *row)).min().unwrap_or(self.now),
                    timeline,
                    ..KeyHistory::default()
                });
            }
        }
        Ok(keys)
    }

    /// Applies the changes of one task.
    pub(super) async fn apply(
        &self,
        job: &MergeJob,
        worker: &Worker,
        ctx: &Context,
        sorted: Sorted,
    ) -> Result<MergeOutput> {
        let mut output = MergeOutput::default();
        let mut keys = self.keys_to_apply(job, &sorted, &mut output)?;
        let Some(earliest) = keys.iter().map(|key| key.earliest).min() else { return Ok(output) };
        decide::warn_of_null_key(ctx, &sorted.changes, keys[0].row);

        let wanted = batches::take(&sorted.changes.keys, keys.iter().map(|key| key.row))?;
        let parts = self.reaching(job, prune::candidates(&wanted, &job.min, &job.max, job.parts.len())?, earliest)?;
        tracing::debug!(keys = keys.len(), parts = parts.len(), of = job.parts.len(), "looking for versions");
        let mut pool = Pool::new(&sorted.changes);
        let found = job.read_stored(worker, ctx, &wanted, parts, &mut pool).await?;
        let recalled = events::recall(&keys, &job.fields, &mut pool)?;
        let pool = pool.into_batch()?;
        for stored in Stored::of(self, job, worker, &pool, &found)? {
            let key = &mut keys[stored.place.hit.key as usize];
            if stored.to.is_none_or(|to| to >= key.earliest) {
                key.stored.push(stored);
            }
        }

        let ignored = self.ignored(&job.fields);
        for key in &mut keys {
            key.line_up(self, &sorted, &job.rules.memory, &recalled, &ignored);
        }
        if job.rules.fold.partial_updates {
            complete(ctx, job, &sorted, &mut keys)?;
        }
        Rewriting::new(self, job, &sorted, &pool, output)?.stage(worker, ctx, &keys).await
    }

    /// For each column, whether a difference in it can update a version without opening one.
    fn ignored(&self, fields: &Fields) -> Vec<bool> {
        let is_tracked = |field: &FieldRef| self.tracked.iter().any(|tracked| tracked == field);
        let is_ignored = |field: &FieldRef| self.compares(field.name()) && !is_tracked(field);
        fields.iter().map(is_ignored).collect()
    }

    fn compares(&self, column: &str) -> bool {
        !self.uncompared.iter().chain(self.columns.all()).any(|name| types::same_name(name, column))
    }
}

/// The watermark in an order. The delete of a key that is merely gone has none, and lies below them all.
fn own_mark(order: &[u8]) -> Option<Mark> {
    mark_of(order).filter(|mark| *mark > Mark::MIN)
}

/// Gives the partial updates among the events their other values.
fn complete(ctx: &Context, job: &MergeJob, sorted: &Sorted, keys: &mut [KeyHistory]) -> Result<()> {
    let index_of = by_fingerprint(keys.iter().map(|key| key.fingerprint));
    let mut latest = vec![Latest::default(); keys.len()];
    let steps = keys.iter_mut().enumerate().flat_map(|(index, key)| key.steps(index, sorted, &index_of)).collect();
    let mut completer = Completer::new(&job.fields, &job.rules.fold);
    completer.apply(steps, &mut latest)?;
    if let Some(orphan) = completer.orphan {
        warn_of_orphan(ctx, &sorted.changes, keys[orphan].row);
    }
    Ok(())
}
