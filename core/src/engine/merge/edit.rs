//! Turning decisions and hits into rows to remove, rows to stage, and entries of the change feed.

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;

use super::MergeJob;
use super::decide::{Action, Decision};
use super::fold::row_equality;
use super::probe::Hit;
use crate::config::{OnMatch, OnNoMatchTarget};
use crate::engine::batches::{self, BATCH_ROWS};
use crate::engine::runner::Worker;
use crate::engine::stager::{ChangeType, Feed, Stager};
use crate::sink::{Part, Receipt};
use crate::{Context, Error, Result, TargetCounts, types};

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
    feed: Option<Feed>,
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
            feed: job.records_changes.then(|| Feed::new(worker, ctx, &job.destination)),
            counts: TargetCounts::default(),
        }
    }

    /// `is_older` says that the change has a lower watermark than the row that it hit.
    fn edit_for(&self, hit: &Hit, is_older: bool) -> Option<Edit> {
        let key = hit.key;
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
            let is_older = older.next().unwrap_or(false);
            let edit = self.edit_for(hit, is_older);
            self.matches[hit.key as usize].found = true;
            self.matches[hit.key as usize].superseded |= is_older && edit.is_none();
            edits.extend(edit.map(|edit| (*hit, edit)));
        }
        let read = edits.iter().filter(|(_, edit)| self.needs_old_row(*edit));
        let read: Vec<_> = read.map(|(hit, edit)| (hit.position, *edit)).collect();
        let unchanged = if read.is_empty() { Vec::new() } else { self.with_old_rows(part, &read).await? };

        let mut positions = Vec::with_capacity(edits.len());
        for (hit, edit) in edits {
            if unchanged.binary_search(&hit.position).is_ok() {
                self.counts.unchanged += 1;
                continue;
            }
            positions.push(hit.position);
            let deletes = match edit {
                Edit::Replace(key) => {
                    self.matches[key as usize].replaces += 1;
                    self.decisions[key as usize].action == Action::UpsertFlagged && !hit.flagged
                }
                Edit::Remove => true,
                Edit::SetFlag(deleted) => deleted,
            };
            if deletes {
                self.counts.deleted += 1;
            } else {
                self.counts.updated += 1;
            }
        }
        Ok(positions)
    }

    fn needs_old_row(&self, edit: Edit) -> bool {
        let rules = &self.job.rules;
        match edit {
            Edit::Replace(_) => self.feed.is_some() || rules.skips_equal_rows || !rules.protected.is_empty(),
            Edit::Remove => self.feed.is_some(),
            Edit::SetFlag(_) => true,
        }
    }

    /// For each hit, whether its change is older. Empty unless the merge goes by the target's watermarks.
    async fn are_older(&mut self, part: &Part, hits: &[Hit]) -> Result<Vec<bool>> {
        let (Some(stored_order), 1..) = (&self.job.rules.stored_order, hits.len()) else { return Ok(Vec::new()) };
        let pairs = hits.iter().map(|hit| (hit.position, self.decisions[hit.key as usize].row));
        let pairs: Vec<_> = pairs.collect();
        stored_order.are_older(self.worker, self.ctx, &self.job.destination.snapshot, part, self.values, &pairs).await
    }

    /// Does what takes the old rows of `edits`. Returns the positions of those that an update would leave as they are.
    async fn with_old_rows(&mut self, part: &Part, edits: &[(u64, Edit)]) -> Result<Vec<u64>> {
        let positions: Vec<_> = edits.iter().map(|(position, _)| *position).collect();
        let editor = self.worker.plugins.editor()?;
        let mut stream =
            editor.read(self.ctx, &self.job.destination.snapshot, part, self.values.schema(), Some(&positions)).await?;
        let mut rest = edits;
        let mut unchanged = Vec::new();
        while let Some(old) = self.ctx.until_cancelled(stream.try_next()).await?? {
            let edits = rest.split_off(..old.num_rows()).ok_or_else(wrong_count)?;
            let mut removed = Vec::new();
            let mut replaced = Vec::new();
            let mut reflagged = Vec::new();
            for (row, (_, edit)) in (0_u32..).zip(edits) {
                match *edit {
                    Edit::Remove => removed.push(row),
                    Edit::Replace(key) => replaced.push((row, key)),
                    Edit::SetFlag(deleted) => reflagged.push((row, deleted)),
                }
            }
            self.set_flags(&old, &reflagged).await?;
            let equal = self.replace(&old, &replaced).await?;
            unchanged.extend(equal.into_iter().map(|row| edits[row as usize].0));
            self.record(ChangeType::Delete, &old, removed).await?;
        }
        if rest.is_empty() { Ok(unchanged) } else { Err(wrong_count()) }
    }

    /// Stages some rows of `old` again, each with its flag set or cleared.
    async fn set_flags(&mut self, old: &RecordBatch, flags: &[(u32, bool)]) -> Result<()> {
        let Some(flag) = &self.job.rules.flag else { return Ok(()) };
        let before = batches::take(old, flags.iter().map(|(row, _)| *row))?;
        let after = flag.apply(&before, flags.iter().map(|(_, deleted)| *deleted))?;
        if let Some(feed) = &mut self.feed {
            feed.record_update(&before, &after).await?;
        }
        self.rows.push(after).await
    }

    /// Compares some rows of `old` with the decisions that replace them, and returns those that are equal.
    async fn replace(&mut self, old: &RecordBatch, pairs: &[(u32, u32)]) -> Result<Vec<u32>> {
        let (rows, keys): (Vec<u32>, Vec<u32>) = pairs.iter().copied().unzip();
        self.refuse_to_blank(old, &rows)?;
        let new = self.new_rows(&keys)?;
        let audit = &self.job.rules.audit_columns;
        let same = row_equality(&batches::without(old, audit)?, &batches::without(&new, audit)?)?;
        let (equal, changed): (Vec<u32>, Vec<u32>) =
            (0..rows.len() as u32).partition(|pair| same(rows[*pair as usize] as usize, *pair as usize));
        let old_rows = |pairs: &[u32]| pairs.iter().map(|pair| rows[*pair as usize]).collect::<Vec<_>>();
        self.record(ChangeType::UpdatePreimage, old, old_rows(&changed)).await?;
        self.record(ChangeType::UpdatePostimage, &new, changed).await?;
        Ok(old_rows(&equal))
    }

    fn refuse_to_blank(&self, old: &RecordBatch, rows: &[u32]) -> Result<()> {
        let has_value = |name: &&String| {
            types::column(old, name).is_some_and(|column| rows.iter().any(|row| column.is_valid(*row as usize)))
        };
        let Some(name) = self.job.rules.protected.iter().find(has_value) else { return Ok(()) };
        Err(Error::data(format!(
            "the merge would set `{name}` to NULL, which another pipeline may have written, since an update replaces the \
             whole row, and this pipeline's rows have no such column"
        ))
        .with_hint(format!(
            "load every column; or leave matching rows alone with `write.on_match: ignore`; or, if NULL is meant, put \
             `{name}: \"NULL\"` under `transform.derive`; or, if the source has dropped it, run with `--full-refresh`"
        )))
    }

    fn new_rows(&self, keys: &[u32]) -> Result<RecordBatch> {
        let decisions = || keys.iter().map(|key| self.decisions[*key as usize]);
        let rows = batches::take(self.values, decisions().map(|decision| decision.row))?;
        match &self.job.rules.flag {
            Some(flag) => flag.apply(&rows, decisions().map(|decision| decision.action == Action::UpsertFlagged)),
            None => Ok(rows),
        }
    }

    /// Gives the feed, if there is one, some rows of `batch`.
    async fn record(&mut self, change: ChangeType, batch: &RecordBatch, rows: Vec<u32>) -> Result<()> {
        match &mut self.feed {
            Some(feed) => feed.record(change, &batches::take(batch, rows)?).await,
            None => Ok(()),
        }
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
                self.record(ChangeType::Insert, &self.new_rows(keys)?, (0..keys.len() as u32).collect()).await?;
            }
        }
        Ok(())
    }

    pub async fn finish(self, outcome: Result<()>) -> Result<Vec<Receipt>> {
        self.rows.finish_with(self.feed, outcome).await
    }
}

pub(super) fn wrong_count() -> Error {
    Error::internal("the sink read another number of rows than it was asked for")
}
