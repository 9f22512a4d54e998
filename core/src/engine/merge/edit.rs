//! Turning decisions and hits into rows to remove, rows to stage, and entries of the change feed.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use futures::TryStreamExt;

use super::MergeJob;
use super::decide::{Action, Decision};
use super::fold::row_equality;
use super::probe::Hit;
use crate::config::{OnMatch, OnNoMatchSource, OnNoMatchTarget};
use crate::engine::batches::{self, BATCH_ROWS};
use crate::engine::runner::Worker;
use crate::engine::stager::Stager;
use crate::sink::{CHANGE_TYPE_COLUMN, Part, Receipt};
use crate::{Context, Error, Result, TargetCounts};

/// What happens to one row of the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Edit {
    /// The values of this decision take its place.
    Replace(u32),
    Remove,
    /// It keeps its values, and its flag is set or cleared.
    SetFlag(bool),
}

/// What the target has of one decision's key.
#[derive(Debug, Clone, Copy, Default)]
struct Match {
    found: bool,
    /// A row with a higher watermark stays in its place.
    superseded: bool,
    /// How many rows it replaces.
    replaces: u32,
}

pub(super) struct Editing<'a> {
    job: &'a MergeJob,
    worker: &'a Worker,
    ctx: &'a Context,
    values: &'a RecordBatch,
    decisions: &'a [Decision],
    /// One for each decision.
    matches: Vec<Match>,
    rows: Stager,
    feed: Option<Stager>,
    pub counts: TargetCounts,
}

impl<'a> Editing<'a> {
    pub fn new(
        job: &'a MergeJob,
        worker: &'a Worker,
        ctx: &'a Context,
        values: &'a RecordBatch,
        decisions: &'a [Decision],
    ) -> Self {
        Self {
            job,
            worker,
            ctx,
            values,
            decisions,
            matches: vec![Match::default(); decisions.len()],
            rows: Stager::new(worker, ctx, &job.destination),
            feed: job.records_changes.then(|| Stager::new(worker, ctx, &job.destination).of_changes()),
            counts: TargetCounts::default(),
        }
    }

    /// `is_older` says that the change has a lower watermark than the row that it hit.
    fn edit_for(&self, hit: &Hit, is_older: bool) -> Option<Edit> {
        let Some(key) = hit.key else {
            return match self.job.rules.actions.on_no_match_source {
                OnNoMatchSource::Delete => Some(Edit::Remove),
                OnNoMatchSource::SoftDelete => (!hit.flagged).then_some(Edit::SetFlag(true)),
                OnNoMatchSource::Ignore => None,
            };
        };
        match self.decisions[key as usize].action {
            Action::Upsert if self.job.rules.actions.on_match == OnMatch::Ignore => {
                hit.flagged.then_some(Edit::SetFlag(false))
            }
            Action::Upsert => (!is_older).then_some(Edit::Replace(key)),
            Action::Displace | Action::UpsertFlagged => Some(Edit::Replace(key)),
            Action::Delete => Some(Edit::Remove),
            Action::Flag => (!hit.flagged).then_some(Edit::SetFlag(true)),
        }
    }

    /// Handles the hits in one part, and returns the positions to remove from it.
    pub async fn part(&mut self, part: &Part, hits: &[Hit]) -> Result<Vec<u64>> {
        let mut older = self.are_older(part, hits).await?.into_iter();
        let mut edits = Vec::with_capacity(hits.len());
        for hit in hits {
            let is_older = hit.key.is_some() && older.next().unwrap_or(false);
            let edit = self.edit_for(hit, is_older);
            if let Some(key) = hit.key {
                self.matches[key as usize].found = true;
                self.matches[key as usize].superseded |= is_older && edit.is_none();
            }
            edits.extend(edit.map(|edit| (*hit, edit)));
        }
        let needs_old_row = |(_, edit): &&(Hit, Edit)| self.feed.is_some() || matches!(edit, Edit::SetFlag(_));
        let read: Vec<_> = edits.iter().filter(needs_old_row).map(|(hit, edit)| (hit.position, *edit)).collect();
        let unchanged = if read.is_empty() { Vec::new() } else { self.with_old_rows(part, &read).await? };

        let mut positions = Vec::with_capacity(edits.len());
        for (hit, edit) in edits {
            let deletes = match edit {
                Edit::Replace(key) => self.decisions[key as usize].action == Action::UpsertFlagged && !hit.flagged,
                Edit::Remove => true,
                Edit::SetFlag(deleted) => deleted,
            };
            if deletes {
                self.counts.deleted += 1;
            } else {
                self.counts.updated += 1;
            }
            if unchanged.binary_search(&hit.position).is_err() {
                positions.push(hit.position);
                if let Edit::Replace(key) = edit {
                    self.matches[key as usize].replaces += 1;
                }
            }
        }
        Ok(positions)
    }

    /// For each hit with a key, whether its change is older. Empty unless the merge goes by the target's watermarks.
    async fn are_older(&mut self, part: &Part, hits: &[Hit]) -> Result<Vec<bool>> {
        let (Some(stored_order), 1..) = (&self.job.rules.stored_order, hits.len()) else { return Ok(Vec::new()) };
        let pairs = hits.iter().filter_map(|hit| Some((hit.position, self.decisions[hit.key? as usize].row)));
        let pairs: Vec<_> = pairs.collect();
        stored_order.are_older(self.worker, self.ctx, &self.job.destination.snapshot, part, self.values, &pairs).await
    }

    /// Stages the rows whose flag changes, and the feed's entries. Returns the positions of rows that an update would leave
    /// as they are, which a feed must not record.
    async fn with_old_rows(&mut self, part: &Part, edits: &[(u64, Edit)]) -> Result<Vec<u64>> {
        let positions: Vec<_> = edits.iter().map(|(position, _)| *position).collect();
        let editor = self.worker.plugins.editor()?;
        let mut stream =
            editor.read(self.ctx, &self.job.destination.snapshot, part, self.values.schema(), Some(&positions)).await?;
        let (mut rest, mut unchanged) = (edits, Vec::new());
        while let Some(old) = self.ctx.until_cancelled(stream.try_next()).await?? {
            let edits = rest.split_off(..old.num_rows()).ok_or_else(wrong_count)?;
            let (mut removed, mut replaced, mut keys, mut reflagged, mut flags) =
                (vec![], vec![], vec![], vec![], vec![]);
            for (row, (_, edit)) in (0_u32..).zip(edits) {
                match *edit {
                    Edit::Remove => removed.push(row),
                    Edit::Replace(key) => {
                        replaced.push(row);
                        keys.push(key);
                    }
                    Edit::SetFlag(deleted) => {
                        reflagged.push(row);
                        flags.push(deleted);
                    }
                }
            }
            if let Some(flag) = &self.job.rules.flag {
                let before = batches::take(&old, reflagged)?;
                let after = flag.apply(&before, flags.into_iter())?;
                self.record("update_preimage", &before).await?;
                self.record("update_postimage", &after).await?;
                self.rows.push(after).await?;
            }
            let new = self.new_rows(&keys)?;
            let same = row_equality(&old, &new)?;
            let (equal, changed): (Vec<_>, Vec<_>) =
                (0_u32..).zip(replaced).partition(|(new, old)| same(*old as usize, *new as usize));
            unchanged.extend(equal.into_iter().map(|(_, old)| edits[old as usize].0));
            self.record("update_preimage", &batches::take(&old, changed.iter().map(|(_, old)| *old))?).await?;
            self.record("update_postimage", &batches::take(&new, changed.iter().map(|(new, _)| *new))?).await?;
            self.record("delete", &batches::take(&old, removed)?).await?;
        }
        if rest.is_empty() { Ok(unchanged) } else { Err(wrong_count()) }
    }

    fn new_rows(&self, keys: &[u32]) -> Result<RecordBatch> {
        let decisions = || keys.iter().map(|key| self.decisions[*key as usize]);
        let rows = batches::take(self.values, decisions().map(|decision| decision.row))?;
        match &self.job.rules.flag {
            Some(flag) => flag.apply(&rows, decisions().map(|decision| decision.action == Action::UpsertFlagged)),
            None => Ok(rows),
        }
    }

    async fn record(&mut self, change_type: &str, rows: &RecordBatch) -> Result<()> {
        let Some(feed) = &mut self.feed else { return Ok(()) };
        let column = Arc::new(StringArray::from(vec![change_type; rows.num_rows()]));
        feed.push(batches::with_column(rows, None, CHANGE_TYPE_COLUMN, column)?).await
    }

    /// Whether a decision adds a row, once every part has been handled.
    pub fn inserts(&self, decision: usize) -> bool {
        !matches!(self.decisions[decision].action, Action::Delete | Action::Flag)
            && !self.matches[decision].found
            && self.job.rules.actions.on_no_match_target == OnNoMatchTarget::Insert
    }

    /// How many changes lost to a newer row of the target.
    pub fn superseded(&self) -> u64 {
        self.matches.iter().filter(|found| found.superseded).count() as u64
    }

    /// Stages the new and the updated rows together, in key order.
    pub async fn write(&mut self) -> Result<()> {
        let (mut written, mut inserted) = (Vec::new(), Vec::new());
        for (key, found) in (0_u32..).zip(&self.matches) {
            let inserts = self.inserts(key as usize);
            inserted.extend(inserts.then_some(key));
            written.extend(std::iter::repeat_n(key, found.replaces as usize + usize::from(inserts)));
        }
        self.counts.inserted += inserted.len() as u64;
        for keys in written.chunks(BATCH_ROWS) {
            self.ctx.check_cancelled()?;
            self.rows.push(self.new_rows(keys)?).await?;
        }
        if self.feed.is_some() {
            for keys in inserted.chunks(BATCH_ROWS) {
                self.record("insert", &self.new_rows(keys)?).await?;
            }
        }
        Ok(())
    }

    pub async fn finish(self, outcome: Result<()>) -> Result<Vec<Receipt>> {
        let rows = self.rows.finish(outcome).await;
        match self.feed {
            Some(feed) => Ok([feed.finish(rows.clone().map(drop)).await?, rows?].concat()),
            None => rows,
        }
    }
}

pub(super) fn wrong_count() -> Error {
    Error::internal("the sink read another number of rows than it was asked for")
}
