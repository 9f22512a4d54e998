//! One pass: everything between a plan and its commit.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::{Fields, Schema};
use serde_json::Value;

use super::audit::{Audit, RunStamp};
use super::compare::{self, Comparing, Filled};
use super::planning::MarkRange;
use super::runner::Runner;
use super::scan::{Goal, ScanJob, Scanned, SplitReport, scan};
use super::steps::Step;
use super::write::{Write, Written};
use super::{Engine, batches, waiting};
use crate::sink::{Commit, Target, WriteKind};
use crate::source::{Finish, Next, Tracking};
use crate::state::{Progress, WaitingFile};
use crate::{Context, Event, Phase, Result, RowCounts, TargetCounts};

/// What kind of run this is: the pipeline's config and the run's options, resolved.
#[derive(Debug, Clone)]
pub(super) struct RunKind {
    pub write: Write,
    /// The range of a backfill, or of a pipeline that is given one for each run.
    pub range: Option<MarkRange>,
    /// The target's rows, columns and state are replaced, as if there were none.
    pub is_refresh: bool,
    /// The source is read whole, as by a first run. A refresh does that, but one of a history table keeps the rows.
    pub starts_over: bool,
    pub stamp: RunStamp,
    /// When it began. Watermarks after this are in the future.
    pub now: SystemTime,
    pub allow_deletes: bool,
}

impl RunKind {
    /// A run without options.
    pub fn plain(write: Write, now: SystemTime) -> Self {
        Self {
            write,
            range: None,
            is_refresh: false,
            starts_over: false,
            stamp: RunStamp::new(now),
            now,
            allow_deletes: false,
        }
    }

    /// Whether it loads a range again, for a pipeline that otherwise goes by its mark.
    pub fn is_backfill(&self, engine: &Engine) -> bool {
        self.range.is_some() && !engine.needs_range
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pass<'a> {
    pub ctx: &'a Context,
    pub engine: &'a Engine,
    pub runner: &'a Runner,
    pub kind: &'a RunKind,
    pub target: &'a Target,
    /// Where the pass starts.
    pub progress: &'a Progress,
    /// Set if the rows are read for a comparison, and not to be written.
    pub comparing: Option<&'a Comparing>,
}

/// A step, and what reading it came to.
pub(super) struct Read {
    pub step: Step,
    pub job: ScanJob,
    pub scanned: Scanned,
    /// Where the source stands now. `again` is set only if its cursor has moved.
    pub next: Next,
}

/// A pass that is ready to commit.
pub(super) struct Staged {
    pub step: Step,
    /// `None` if there is no table to write, or nothing may be stored.
    pub commit: Option<Commit>,
    /// Whether the commit is worth making even if the position stays the same.
    pub changes_target: bool,
    pub progress: Progress,
    pub notes: Notes,
    pub rows: RowCounts,
    pub counts: TargetCounts,
    pub splits: Vec<SplitReport>,
    /// The source has more.
    pub again: bool,
    /// It has looked for deleted rows.
    pub swept: bool,
    /// It only fills new columns of the old rows, and its step has still to be done.
    pub only_fills: bool,
}

/// What a pass has learnt that goes into the next state, but is alone not worth a commit. The fields are those of
/// [`Progress`].
pub(super) struct Notes {
    column_uses: Option<String>,
    transform: Option<String>,
    unwritten: Fields,
    waiting: Vec<WaitingFile>,
    merged_columns: Option<Vec<String>>,
    match_keys: Option<Vec<String>>,
    settled: Value,
}

impl Notes {
    fn of(progress: &Progress) -> Self {
        let Progress { column_uses, transform, unwritten, waiting, merged_columns, match_keys, settled, .. } =
            progress.clone();
        Self { column_uses, transform, unwritten, waiting, merged_columns, match_keys, settled }
    }

    pub fn record(self, progress: Progress) -> Progress {
        let Self { column_uses, transform, unwritten, waiting, merged_columns, match_keys, settled } = self;
        Progress { column_uses, transform, unwritten, waiting, merged_columns, match_keys, settled, ..progress }
    }
}

impl Pass<'_> {
    /// The columns that the rows must fit.
    pub fn schema(&self) -> Option<&Schema> {
        if self.kind.is_refresh { None } else { self.target.schema.as_deref() }
    }

    /// What the commit does to the rows that are there.
    pub fn write_kind(&self) -> WriteKind {
        match self.kind.write {
            _ if self.kind.is_refresh => WriteKind::Refresh,
            Write::Append => WriteKind::Append,
            Write::ReplaceAll => WriteKind::Overwrite,
            Write::ReplaceRange | Write::Merge(_) => WriteKind::Edit,
        }
    }

    /// Scans, writes and advances. Nothing is visible until the result is committed.
    pub async fn stage(&self, step: Step) -> Result<Staged> {
        let kind = self.kind_for(&step.plan).await?;
        Pass { kind: &kind, ..*self }.stage_as_it_is(step).await
    }

    async fn stage_as_it_is(&self, step: Step) -> Result<Staged> {
        let mut read = self.scan(step).await?;
        if self.kind.starts_over {
            read = self.scan_later_pages(read).await?;
        }
        self.check_before_writing(&read)?;
        if self.is_stuck(&read) {
            return self.stand_still(read).await;
        }

        let filled = compare::fill(self, &read).await?;
        if !self.kind.is_refresh && (read.scanned.counts.loaded > 0 || filled.is_some()) {
            self.engine.warn_of_columns(self.ctx, &read.step, &read.scanned, self.target)?;
        }
        if let Some(filled) = filled {
            return self.only_fill(read, filled);
        }

        let mut written = self.write(&read).await?;
        let changes_target = self.changes_target(&read, &written);
        // A merge reads its lookback again on every run, and finds that it has those rows.
        if changes_target {
            read.scanned.warn_of_rescued_values(self.ctx);
        }

        let mut progress = self.engine.advance(self.progress, &read)?;
        let mut remembered = std::mem::take(&mut written.remembered);
        remembered.forget_through(progress.floor);
        progress.remembered = Arc::new(remembered);

        self.engine.check_warnings(self.ctx)?;
        self.engine.set_aside(self.ctx, &self.runner.worker, &read.scanned.rejects).await?;
        Ok(Staged {
            changes_target,
            notes: self.notes(&read)?,
            swept: written.swept,
            only_fills: false,
            rows: written.rows,
            counts: written.counts,
            commit: self.commit_of(written),
            progress,
            splits: read.scanned.splits,
            again: read.next.again,
            step: read.step,
        })
    }

    /// Reads a step, and asks the source where it then stands.
    pub(super) async fn scan(&self, mut step: Step) -> Result<Read> {
        let Self { ctx, engine, progress, .. } = *self;
        if self.comparing.is_none() {
            waiting::keep_floor(ctx, progress, &mut step);
        }
        let mut job = engine.scan_job(&step.demand, &step.plan, self.schema(), self.goal(&step.plan).await?)?;
        job.rules.audit =
            Audit::new(&engine.config, &self.kind.stamp).with_defaults(self.schema(), &self.target.defaults);
        ctx.emit(Event::Phase(Phase::Reading));
        let scanned = scan(ctx, self.runner, job.clone(), &step.plan.splits, &step.wanted).await?;
        engine.check_columns(ctx, &job, &step.plan, &scanned, progress)?;
        engine.warn_of_rows(ctx, &job, &scanned)?;

        let mut read = Read { step, job, scanned, next: Next::default() };
        engine.warn_if_refilled(ctx, &read, progress)?;
        waiting::warn_of_missed_rows(ctx, progress, &read);
        if !self.is_stuck(&read) {
            read.next = self.finish(&read).await?;
        }
        Ok(read)
    }

    /// Whether no watermark could be used, so that the pass should wait for the config to be corrected.
    fn is_stuck(&self, read: &Read) -> bool {
        let counts = &read.scanned.counts;
        // A cursor that stood still would read the same rows for ever. A ledger or a mark loses nothing by waiting.
        let must_move = read.step.demand.request.tracking == Tracking::Cursor;
        // A range of a table may be empty, though the table has NULL watermarks.
        let only_nulls = counts.unparseable == 0 && counts.malformed == 0;
        let is_empty_range = self.kind.range.is_some() && only_nulls && read.step.plan.is_one_table();
        // Those NULLs are all that a run reads when nothing is new, and rows may have been deleted all the same.
        let must_sweep = self.engine.config.load.detect_deletes.is_some() && only_nulls && self.progress.mark.is_some();
        read.scanned.nothing_parses() && !must_move && !is_empty_range && !must_sweep
    }

    async fn stand_still(&self, read: Read) -> Result<Staged> {
        self.engine.check_warnings(self.ctx)?;
        // On a first run the config is more likely to be wrong than the rows.
        if self.progress.identity.is_some() {
            self.engine.set_aside(self.ctx, &self.runner.worker, &read.scanned.rejects).await?;
        }
        Ok(Staged {
            step: read.step,
            commit: None,
            changes_target: false,
            progress: self.progress.clone(),
            notes: Notes::of(self.progress),
            rows: read.scanned.counts,
            counts: TargetCounts::default(),
            splits: read.scanned.splits,
            again: false,
            swept: false,
            only_fills: false,
        })
    }

    fn only_fill(&self, read: Read, filled: Filled) -> Result<Staged> {
        self.engine.check_warnings(self.ctx)?;
        Ok(Staged {
            step: read.step,
            commit: Some(filled.commit),
            changes_target: true,
            progress: self.progress.clone(),
            notes: Notes::of(self.progress),
            rows: RowCounts::default(),
            counts: TargetCounts { updated: filled.rows, ..TargetCounts::default() },
            splits: Vec::new(),
            again: true,
            swept: false,
            only_fills: true,
        })
    }

    /// Asks the source where it stands after `read`.
    async fn finish(&self, read: &Read) -> Result<Next> {
        let Step { demand, plan, .. } = &read.step;
        if demand.request.tracking == Tracking::None {
            return Ok(Next::default());
        }
        let outcomes: Vec<_> = read.scanned.splits.iter().map(|report| report.outcome.clone()).collect();
        let finish = Finish { request: &demand.request, plan, outcomes: &outcomes };
        let next = self.ctx.until_cancelled(self.engine.plugins.source.finish(self.ctx, &finish)).await??;
        // A source's own cursor cannot know that a step left some of its rows for later. A ledger does.
        if demand.step_end.is_some() && plan.ledger.is_none() {
            return Ok(Next::default());
        }
        let has_moved = next.cursor.is_some() && next.cursor != demand.request.cursor;
        Ok(Next::new(next.cursor).again(next.again && has_moved))
    }

    fn notes(&self, read: &Read) -> Result<Notes> {
        let mut notes = Notes::of(self.progress);
        if !read.scanned.shape.seen.is_empty() {
            notes.column_uses = Some(self.engine.column_uses()?);
        }
        notes.transform = Some(self.engine.transform_digest()?);
        notes.unwritten = self.engine.unwritten(&read.job, &read.scanned, &self.progress.unwritten)?;
        notes.waiting = waiting::after(self.progress, &read.step);
        notes.merged_columns = matches!(self.kind.write, Write::Merge(_)).then(|| self.own_columns(read));
        notes.match_keys = match (&read.job.goal, &self.engine.write) {
            (Goal::Merge(fold), _) => Some(batches::folded_names(&fold.keys)),
            (_, Write::Append) => Some(Vec::new()),
            _ => None,
        };
        if !read.step.plan.settled.is_null() {
            notes.settled = read.step.plan.settled.clone();
        }
        Ok(notes)
    }

    fn changes_target(&self, read: &Read, written: &Written) -> bool {
        let TargetCounts { inserted, updated, deleted, .. } = written.counts;
        let is_staged = self.runner.worker.dry_run || !written.receipts.is_empty();
        let changes_rows = inserted + updated + deleted > 0 && is_staged;
        self.replaces_all() || self.creates_target(read) || changes_rows || self.widens_old_rows(&written.fields)
    }

    /// Whether the target is made even without rows. Only a table's columns are sure to hold for the rows to come.
    fn creates_target(&self, read: &Read) -> bool {
        let is_full_load = !self.engine.position.is_incremental() && !self.engine.needs_range;
        let is_first = self.progress.identity.is_none() && self.target.state.is_none() && !self.target.has_rows;
        self.target.schema.is_none() && (is_full_load || (is_first && read.step.plan.is_one_table()))
    }

    fn commit_of(&self, written: Written) -> Option<Commit> {
        // A sink that keeps no schema shows by its state that it exists.
        if written.fields.is_empty() && self.target.state.is_none() && !self.target.has_rows {
            return None;
        }
        let kind = match self.write_kind() {
            _ if self.widens_old_rows(&written.fields) => WriteKind::Edit,
            // Unlike an edit, a commit of the state alone does not mind what others did to the rows meanwhile.
            WriteKind::Edit if written.receipts.is_empty() => WriteKind::Append,
            kind => kind,
        };
        let schema = batches::schema(&written.fields);
        let mut commit = Commit::new(&self.engine.config.name, self.target.clone(), kind, schema);
        commit.receipts = written.receipts;
        Some(commit)
    }
}
