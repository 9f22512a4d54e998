//! Staging the versions that differ from the stored ones, and remembering what a late change will need.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, DynComparator, RecordBatch, TimestampMicrosecondArray, make_comparator};
use arrow::compute::SortOptions;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::Fields;

use super::events::{KeyHistory, Moment, Stored};
use super::stamps::{Stamp, StampType};
use super::versions::{Event, Version, covers, versions};
use super::{History, Placing};
use crate::engine::batches::{self, BATCH_ROWS};
use crate::engine::merge::remove::{Positions, Removal};
use crate::engine::merge::timeline::{Sorted, Values, gather, is_above_floor};
use crate::engine::merge::{MergeJob, MergeOutput};
use crate::engine::runner::Worker;
use crate::engine::stager::{ChangeType, Feed, Stager};
use crate::state::order;
use crate::state::remembered::RememberedKey;
use crate::state::trail::Applied;
use crate::types::{self, position};
use crate::{Context, Error, Result, wire};

/// Compares rows of a pool in some of their columns.
struct Equality {
    /// Each with the index of its column in the pool.
    columns: Vec<(usize, ArrayRef, DynComparator)>,
}

impl Equality {
    /// `fields` are among the pool's, and may leave out fields of its structs.
    fn new(pool: &RecordBatch, fields: &Fields) -> Result<Self> {
        let mut columns = Vec::new();
        for (field, column) in fields.iter().zip(types::conform(pool, &batches::schema(fields))?.columns()) {
            if let Some(index) = position(pool.schema_ref().fields(), field.name()) {
                columns.push((index, column.clone(), make_comparator(column, column, SortOptions::default())?));
            }
        }
        Ok(Self { columns })
    }

    fn holds(&self, a: &Values, b: &Values) -> bool {
        self.columns.iter().all(|(index, column, compare)| match (a.row_of(*index), b.row_of(*index)) {
            (Some(a), Some(b)) => a == b || compare(a as usize, b as usize).is_eq(),
            (Some(row), None) | (None, Some(row)) => column.is_null(row as usize),
            (None, None) => true,
        })
    }
}

/// A version to stage.
struct Row {
    version: Version<Values>,
    /// What it is to the target's change feed.
    change: ChangeType,
    /// A delete closes it in this run.
    is_newly_deleted: bool,
}

/// What the keys of one task come to.
pub(super) struct Rewriting<'a> {
    history: &'a History,
    job: &'a MergeJob,
    sorted: &'a Sorted,
    pool: &'a RecordBatch,
    same_version: Equality,
    same_ignored: Equality,
    /// The pool's ignored columns.
    ignored: RecordBatch,
    written: Vec<Row>,
    removed: Vec<(Stored, ChangeType)>,
    remembered: Vec<RememberedKey>,
    output: MergeOutput,
}

impl<'a> Rewriting<'a> {
    pub fn new(
        history: &'a History,
        job: &'a MergeJob,
        sorted: &'a Sorted,
        pool: &'a RecordBatch,
        output: MergeOutput,
    ) -> Result<Self> {
        let is_ignored = history.ignored(&job.fields);
        let ignored = pool.project(&Vec::from_iter((0..is_ignored.len()).filter(|index| is_ignored[*index])))?;
        Ok(Self {
            history,
            job,
            sorted,
            pool,
            same_version: Equality::new(pool, &history.tracked)?,
            same_ignored: Equality::new(pool, ignored.schema_ref().fields())?,
            ignored,
            written: Vec::new(),
            removed: Vec::new(),
            remembered: Vec::new(),
            output,
        })
    }

    fn least_gap(&self, moment: &Moment) -> Stamp {
        if self.history.placing == Placing::ByStamp || moment.is_stored() {
            return 0;
        }
        // A microsecond later is as good as true. A day or a number later is not.
        let must_leave_version = moment.change.applied.is_delete || self.history.restates;
        Stamp::from(self.history.stamp_type == StampType::Timestamp || must_leave_version)
    }

    fn versions<'k>(&mut self, key: &'k KeyHistory) -> Vec<Version<&'k Values>> {
        let mut events = Vec::with_capacity(key.moments.len());
        for (index, moment) in key.moments.iter().enumerate() {
            if key.is_overtaken(index, self.history, self.sorted) {
                if moment.change.is_new {
                    self.output.superseded += self.sorted.changes.count(moment.change.read);
                }
            } else if moment.values.is_some() || moment.change.applied.is_delete {
                let begins_version = key.stored.iter().any(|stored| stored.from == moment.stamp);
                events.push(Event {
                    stamp: moment.stamp,
                    values: moment.values.as_ref(),
                    least_gap: self.least_gap(moment),
                    is_stored: moment.is_stored() && begins_version,
                });
            }
        }
        versions(events, |a, b| self.same_version.holds(a, b))
    }

    /// Notes how `versions` differ from the stored ones. Versions that begin at the same stamp are the same row.
    fn compare(&mut self, key: &KeyHistory, versions: &[Version<&Values>]) {
        let changes_before = self.written.len() + self.removed.len();
        let mut stored = key.stored.iter().peekable();
        for version in versions {
            while let Some(earlier) = stored.next_if(|stored| stored.from < version.from) {
                self.removed.push((*earlier, ChangeType::Delete));
                self.output.counts.deleted += 1;
            }
            let old = stored.next_if(|stored| stored.from == version.from);
            let deleted_before = key.stored.iter().find(|stored| version.ends_in_delete && stored.to == version.to);
            let is_newly_deleted = version.ends_in_delete && deleted_before.is_none();
            let change = match old {
                Some(old) if old.to == version.to && self.are_equal(&old.values(), version.values) => continue,
                Some(old) => {
                    self.removed.push((*old, ChangeType::UpdatePreimage));
                    match is_newly_deleted && old.to.is_none() {
                        true => self.output.counts.deleted += 1,
                        false => self.output.counts.updated += 1,
                    }
                    ChangeType::UpdatePostimage
                }
                None => {
                    self.output.counts.inserted += 1;
                    ChangeType::Insert
                }
            };
            let Version { from, to, values, ends_in_delete } = *version;
            let values = match (deleted_before, &self.history.deleted_at) {
                (Some(stored), Some((name, _))) => {
                    let is_it: Vec<_> =
                        self.job.fields.iter().map(|field| types::same_name(field.name(), name)).collect();
                    values.with(Some(&stored.values()), &is_it)
                }
                _ => values.clone(),
            };
            let version = Version { from, to, values, ends_in_delete };
            self.written.push(Row { version, change, is_newly_deleted });
        }
        for later in stored {
            self.removed.push((*later, ChangeType::Delete));
            self.output.counts.deleted += 1;
        }
        let is_open = versions.last().is_some_and(|last| last.to.is_none());
        self.output.counts.unchanged += u64::from(is_open && self.written.len() + self.removed.len() == changes_before);
    }

    /// Refuses a key whose open version is not what the source has last. Later changes would go under that version.
    fn check_restated(&self, key: &KeyHistory, versions: &[Version<&Values>]) -> Result<()> {
        let Some(last) = key.moments.iter().rfind(|moment| moment.change.read.is_some()) else { return Ok(()) };
        let open = versions.last().filter(|version| version.to.is_none());
        let agree = match (open, &last.values) {
            (Some(open), Some(values)) => self.same_version.holds(open.values, values),
            (Some(_), None) => !last.change.applied.is_delete,
            (None, values) => values.is_none(),
        };
        if agree {
            return Ok(());
        }
        let key = self.sorted.changes.describe_key(key.row);
        Err(Error::state(format!(
            "the history of the key ({key}) goes on after the last change that the source has for it"
        ))
        .with_hint(
            "put back the later changes; or, if a mistaken refresh has closed the key, restore the table as it was before; \
             or, if the source has begun anew or the history was kept in mode `full`, give the pipeline a new `target.path`",
        ))
    }

    fn are_equal(&self, a: &Values, b: &Values) -> bool {
        self.same_version.holds(a, b) && self.same_ignored.holds(a, b)
    }

    /// Remembers the changes in the window, and the one before them if their version has overwritten its values.
    ///
    /// Say that a row seen at 1 is repeated at 3, so that its version has the watermark 3. If a change at 2 then splits
    /// it, the first half must get the 1 back, even if that has left the window.
    fn remember(&mut self, key: &KeyHistory, versions: &[Version<&Values>]) -> Result<()> {
        let (Some(fingerprint), memory) = (key.fingerprint, &self.job.rules.memory) else { return Ok(()) };
        let is_in_window = |moment: &Moment| is_above_floor(&moment.change.applied.order, memory);
        let first = key.moments.iter().position(is_in_window).unwrap_or(key.moments.len());
        let mut changes = Vec::new();
        for (index, moment) in key.moments.iter().enumerate().skip(first.saturating_sub(1)) {
            let mut applied = moment.change.applied.clone();
            if let Some(ignored) = self.overwritten(moment, versions)? {
                applied.ignored = ignored;
            }
            if index < first && first < key.moments.len() && !applied.ignored.is_empty() {
                let order = order::of_mark(self.history.stamp_type.to_mark(moment.stamp)).to_vec();
                changes.push(Applied { order, ignored: applied.ignored, ..Applied::default() });
            } else if is_in_window(moment) {
                changes.push(applied);
            }
        }
        // A change that is too old to be remembered still ends the memory of the one that it follows.
        if changes.is_empty() && key.was_remembered && self.history.placing != Placing::ByStamp {
            changes.push(self.sorted.change(key.row).applied);
        }
        self.remembered.extend(RememberedKey::of_changes(fingerprint, &changes));
        Ok(())
    }

    /// What [`Applied::ignored`] must be for `moment`. `None` if its version was not read, and so has not changed.
    fn overwritten(&self, moment: &Moment, versions: &[Version<&Values>]) -> Result<Option<Vec<u8>>> {
        let has_it = |version: &&Version<&Values>| covers(version.from, version.to, moment.stamp);
        let (Some(values), Some(version)) = (&moment.values, versions.iter().find(has_it)) else { return Ok(None) };
        let mut encoded = Vec::new();
        if self.history.placing == Placing::ByStamp && !self.same_ignored.holds(values, version.values) {
            let rows = self.same_ignored.columns.iter().map(|(index, ..)| values.row_of(*index)).collect();
            wire::encode(&gather(&self.ignored, std::iter::once(&Values::Mixed(rows)))?, &mut encoded)?;
        }
        Ok(Some(encoded))
    }

    fn batch(&self, rows: &[&Row]) -> Result<RecordBatch> {
        let History { columns, stamp_type, deleted_at, .. } = self.history;
        let versions = || rows.iter().map(|row| &row.version);
        let mut batch = gather(self.pool, versions().map(|version| &version.values))?;
        let current: BooleanArray = versions().map(|version| Some(version.to.is_none())).collect();
        let mut replaced: Vec<(&String, ArrayRef)> = vec![
            (&columns.from, stamp_type.write(versions().map(|version| Some(version.from)))?),
            (&columns.to, stamp_type.write(versions().map(|version| version.to))?),
            (&columns.current, Arc::new(current)),
        ];
        if let Some((name, now)) = deleted_at
            && let Some(stored) = types::column(&batch, name)
        {
            let keeps = |row: &&Row| Some(row.version.ends_in_delete && !row.is_newly_deleted);
            let fresh: TimestampMicrosecondArray =
                rows.iter().map(|row| row.is_newly_deleted.then_some(*now)).collect();
            let keeps: BooleanArray = rows.iter().map(keeps).collect();
            replaced.push((name, zip(&keeps, &stored, &fresh.with_timezone("UTC"))?));
        }
        for (name, column) in replaced {
            let index = position(&self.job.fields, name);
            let name = index.map_or(name, |index| self.job.fields[index].name());
            batch = batches::with_column(&batch, index, name, column)?;
        }
        Ok(batch)
    }

    async fn record(&self, feed: &mut Feed) -> Result<()> {
        for change in [ChangeType::Delete, ChangeType::UpdatePreimage] {
            let rows = self.removed.iter().filter(|(_, kind)| *kind == change).map(|(stored, _)| stored.place.row);
            for rows in Vec::from_iter(rows).chunks(BATCH_ROWS) {
                feed.record(change, &batches::take(self.pool, rows.iter().copied())?).await?;
            }
        }
        for change in [ChangeType::UpdatePostimage, ChangeType::Insert] {
            for rows in Vec::from_iter(self.written.iter().filter(|row| row.change == change)).chunks(BATCH_ROWS) {
                feed.record(change, &self.batch(rows)?).await?;
            }
        }
        Ok(())
    }

    pub async fn stage(mut self, worker: &Worker, ctx: &Context, keys: &[KeyHistory]) -> Result<MergeOutput> {
        for key in keys {
            let versions = self.versions(key);
            if self.history.is_whole_log {
                self.check_restated(key, &versions)?;
            }
            self.compare(key, &versions);
            self.remember(key, &versions)?;
        }

        let job = self.job;
        let mut stager = Stager::new(worker, ctx, &job.destination).indexing(&self.history.columns);
        let mut feed = job.records_changes.then(|| Feed::new(worker, ctx, &job.destination));
        let outcome = async {
            // Closed versions get files of their own, which later runs need not open.
            let (open, closed): (Vec<_>, Vec<_>) = self.written.iter().partition(|row| row.version.to.is_none());
            for rows in [open, closed] {
                for rows in rows.chunks(BATCH_ROWS) {
                    ctx.check_cancelled()?;
                    stager.push(self.batch(rows)?).await?;
                }
                stager.end_files().await?;
            }
            match &mut feed {
                Some(feed) => self.record(feed).await,
                None => Ok(()),
            }
        };
        let outcome = outcome.await;
        self.output.receipts = stager.finish_with(feed, outcome).await?;

        let mut by_part = BTreeMap::<_, Vec<_>>::new();
        for (Stored { place, .. }, _) in &self.removed {
            by_part.entry(place.part).or_default().push(place.hit.position);
        }
        for (part, mut positions) in by_part {
            positions.sort_unstable();
            self.output.removals.push(Removal { part, positions: Positions::pack(&positions) });
        }
        self.output.keys = job.rules.memory.remembered.news_among(self.remembered);
        Ok(self.output)
    }
}
