//! One pass: everything between a plan and its commit.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};

use super::merge::{Flag, MergeJob, Recency, Reduction};
use super::planning::Range;
use super::remembered::Remembered;
use super::runner::Runner;
use super::scan::{Goal, Remember, ScanJob, Scanned, SplitReport, scan};
use super::stager::Destination;
use super::steps::Step;
use super::typed_watermark::reach;
use super::{Engine, backfill, batches};
use crate::config::{LoadMode, OnMatch, OnNoMatchSource, WriteMode};
use crate::sink::{Commit, Target, WriteKind};
use crate::source::{Finish, Tracking};
use crate::state::Progress;
use crate::types::{position, storable_fields};
use crate::{Context, Error, Event, Phase, Result, RowCounts, TargetCounts};

pub(super) struct Pass<'a> {
    pub ctx: &'a Context,
    pub engine: &'a Engine,
    pub runner: &'a Runner,
    pub target: &'a Target,
    pub progress: &'a Progress,
    pub range: Option<Range>,
    pub refresh: bool,
}

/// A pass that is ready to commit.
pub(super) struct Staged {
    /// `None` if there is no table to write, or nothing may be stored.
    pub commit: Option<Commit>,
    /// Whether the commit is worth making even if the state stays the same.
    pub changes_target: bool,
    pub progress: Progress,
    pub rows: RowCounts,
    pub counts: TargetCounts,
    pub splits: Vec<SplitReport>,
    /// Whether the source showed its columns, against which the config was checked.
    pub saw_columns: bool,
    /// The types to keep of columns that the target does not fix. Alone they are not worth a commit.
    pub unwritten: Fields,
    /// The source has more.
    pub again: bool,
}

/// What writing the rows fills in.
type Outputs<'a> = (&'a mut Commit, &'a mut Staged, &'a mut Remembered);

fn would_empty() -> Error {
    Error::data("the run has no rows to write, and would leave the target empty")
        .with_hint("check the source; if it is meant to be empty, set `write.allow_empty: true`")
}

impl Pass<'_> {
    fn kind(&self) -> WriteKind {
        match self.engine.config.write_mode() {
            _ if self.refresh => WriteKind::Refresh,
            WriteMode::Overwrite => WriteKind::Overwrite,
            WriteMode::Append if self.range.is_none() => WriteKind::Append,
            _ => WriteKind::Edit,
        }
    }

    /// The columns that the rows must fit.
    fn schema(&self) -> Option<&Schema> {
        self.target.schema.as_deref().filter(|_| !self.refresh)
    }

    pub async fn stage(&self, step: &Step, reduction: Option<Reduction>) -> Result<Staged> {
        let Self { ctx, engine, runner, target, progress, .. } = *self;
        let goal = match &reduction {
            Some(reduction) => Goal::Runs(reduction.clone()),
            None => Goal::Stage(Destination { snapshot: target.snapshot.clone(), kind: self.kind() }),
        };
        let mut job = engine.scan_job(&step.demand, &step.plan, self.schema(), goal)?;
        if let Some((reading, _)) = &mut job.watermark {
            reading.window.through = step.through.or(reading.window.through);
        }
        if reduction.is_none() && self.range.is_none() {
            job.remembered = progress.remembered.clone();
        }
        job.checks_stored_watermark = self.replaces_range() && target.has_rows;
        job.uniform_files = target.uniform_files;
        job.holds_unfinished_files = step.demand.request.tracking == Tracking::Files;
        ctx.emit(Event::Phase(Phase::Reading));
        let mut scanned = scan(ctx, runner, job.clone(), &step.plan.splits, &step.wanted).await?;
        engine.check_columns(ctx, &job, &step.plan, &scanned, progress)?;
        engine.warn_of_rows(ctx, &job, &scanned)?;
        let mut staged = Staged {
            commit: None,
            changes_target: false,
            progress: progress.clone(),
            rows: scanned.counts,
            counts: TargetCounts::default(),
            splits: std::mem::take(&mut scanned.splits),
            saw_columns: !scanned.shape.seen.is_empty(),
            unwritten: progress.unwritten.clone(),
            again: false,
        };
        self.refuse_to_empty(&scanned)?;
        // A cursor that stood still would read the same rows for ever; a ledger or a mark loses nothing by waiting.
        // And a range may be empty, though the source has NULL watermarks.
        let goes_on = step.demand.request.tracking == Tracking::Cursor
            || (self.range.is_some()
                && scanned.counts.unparseable == 0
                && scanned.counts.malformed == 0
                && step.plan.is_one_table());
        if scanned.nothing_parses() && !goes_on {
            if progress.identity.is_some() {
                engine.set_aside(ctx, &runner.place, &scanned.rejects).await?;
            }
            return Ok(staged);
        }

        self.advance(step, &scanned, &mut staged).await?;
        let flag = self.flag(&scanned)?;
        let mut commit = Commit::new(
            &engine.config.name,
            target.clone(),
            self.kind(),
            batches::schema(&self.fields(&scanned, flag.as_ref())?),
        );
        let mut remembered = Remembered::clone(&progress.remembered);
        match reduction {
            Some(reduction) => {
                self.merge(step, &scanned, (reduction, flag), (&mut commit, &mut staged, &mut remembered)).await?
            }
            None => self.append(&job, &mut scanned, (&mut commit, &mut staged, &mut remembered)).await?,
        }
        remembered.forget_through(staged.progress.floor);
        staged.unwritten = engine.unwritten(&job, &scanned, &progress.unwritten, !remembered.rows.is_empty())?;
        staged.progress.remembered = Arc::new(remembered);

        let replaces = self.replaces_all();
        staged.counts.deleted += if replaces { target.rows.unwrap_or(0) } else { 0 };
        let creates = engine.config.load.mode == LoadMode::Full && target.schema.is_none();
        staged.changes_target = replaces
            || creates
            || staged.counts != TargetCounts::default() && (runner.place.dry_run || !commit.receipts.is_empty());
        if commit.kind == WriteKind::Edit && commit.receipts.is_empty() {
            commit.kind = WriteKind::Append;
        }
        engine.set_aside(ctx, &runner.place, &scanned.rejects).await?;
        // A sink that keeps no schema shows by its state that it exists.
        staged.commit =
            (!commit.schema.fields().is_empty() || target.state.is_some() || target.has_rows).then_some(commit);
        Ok(staged)
    }

    async fn merge(
        &self,
        step: &Step,
        scanned: &Scanned,
        (reduction, flag): (Reduction, Option<Flag>),
        (commit, staged, remembered): Outputs<'_>,
    ) -> Result<()> {
        let Self { ctx, engine, runner, target, progress, .. } = *self;
        ctx.emit(Event::Phase(Phase::Merging));
        engine.check_keys(ctx, &reduction.keys, scanned, self.schema().filter(|_| target.has_rows))?;
        let (counts, mut write) = (&scanned.counts, engine.config.write.clone());
        let left_out =
            counts.malformed + counts.null_watermark + counts.unparseable > 0 || ctx.waiting_file().is_some();
        if self.schema().is_none() {
            write.on_no_match_source = OnNoMatchSource::Ignore;
        } else if left_out && write.on_no_match_source != OnNoMatchSource::Ignore {
            ctx.warn("`write.on_no_match_source` deleted nothing, since some rows or files were left out, and their keys are not known");
            write.on_no_match_source = OnNoMatchSource::Ignore;
        }
        if counts.loaded == 0 && write.on_no_match_source == OnNoMatchSource::Ignore {
            return Ok(());
        }
        let (keys, fields) = (batches::folded_names(&reduction.keys), commit.schema.fields().clone());
        let mut merge = MergeJob::new(ctx, runner, (target, commit.kind), fields, reduction, &write).await?;
        let remembers = !matches!(step.demand.bounds.remember, Remember::Nothing);
        (merge.flag, merge.remembered, merge.replay) = (flag, progress.remembered.clone(), self.range.is_some());
        merge.floor = remembers.then(|| staged.progress.floor.unwrap_or(i128::MIN));
        // A mark keeps older rows from later runs, and a full load reads all rows at once. Other modes have neither.
        let unordered = engine.tracking != Tracking::Watermark && engine.config.load.mode != LoadMode::Full;
        let updates = write.on_match != OnMatch::Ignore;
        let watermark_type = scanned.tally.watermark_type.as_deref().filter(|_| unordered && updates);
        merge.recency = watermark_type.map_or(Ok(None), |name| Recency::of(engine, name, &commit.schema))?;
        let cannot_order = watermark_type.is_some() && merge.recency.is_none();
        let mut merged = merge.stage(ctx, runner, &scanned.runs).await?;
        if cannot_order && merged.counts.updated > 0 {
            ctx.warn("the target does not have the watermark as it was read, so this run's rows replaced those of earlier runs even if they are older");
        }
        staged.rows.loaded -= merged.superseded + merged.already_loaded;
        staged.rows.superseded += merged.superseded;
        staged.rows.already_loaded += merged.already_loaded;
        (commit.receipts, staged.counts) = (merged.receipts, merged.counts);
        // A row that `on_match: ignore` left out is remembered only for the report, which alone is no reason to commit.
        if write.on_match == OnMatch::Ignore && staged.progress == *progress {
            merged.keys.retain(|key| !key.kept_order.is_empty());
        }
        remembered.add_keys(keys, engine.sequence_columns(), merged.keys);
        Ok(())
    }

    async fn append(
        &self,
        job: &ScanJob,
        scanned: &mut Scanned,
        (commit, staged, remembered): Outputs<'_>,
    ) -> Result<()> {
        let Self { ctx, engine, runner, target, progress, .. } = *self;
        engine.check_remembered(scanned, progress)?;
        commit.receipts = std::mem::take(&mut scanned.receipts);
        staged.counts.inserted = scanned.counts.loaded;
        if let Some((reading, _)) = job.watermark.as_ref().filter(|_| self.replaces_range()) {
            let window = &reading.window;
            let (receipts, removed) = backfill::sweep(ctx, runner, &engine.config, target, window).await?;
            if let Some(file) = ctx.waiting_file().filter(|_| removed > 0) {
                return Err(Error::data(format!(
                    "{file} is younger than `source.min_age`, so the range would be replaced without its rows"
                ))
                .with_hint("wait, or run with `--set source.min_age=null`"));
            }
            if removed > 0 && scanned.counts.loaded == 0 {
                if target.rows == Some(removed) && !engine.config.write.allow_empty {
                    return Err(would_empty());
                }
                ctx.warn("the source has no rows in the range, so the target now has none there");
            }
            commit.receipts.extend(receipts);
            staged.counts.deleted = removed;
            let outside = |mark| Some(mark) <= window.after || window.through.is_some_and(|through| mark > through);
            remembered.rows.retain(|row| outside(row.mark));
        }
        let columns = batches::folded_names(scanned.shape.seen.iter().map(|field| field.name()));
        remembered.add_rows(columns, std::mem::take(&mut scanned.fresh));
        Ok(())
    }

    fn replaces_all(&self) -> bool {
        matches!(self.kind(), WriteKind::Overwrite | WriteKind::Refresh)
    }

    /// Whether an append takes the place of the target's rows in its window.
    fn replaces_range(&self) -> bool {
        self.range.is_some() && self.kind() == WriteKind::Edit && self.engine.config.write_mode() == WriteMode::Append
    }

    fn refuse_to_empty(&self, scanned: &Scanned) -> Result<()> {
        let write = &self.engine.config.write;
        if self.refresh && scanned.nothing_parses() {
            return Err(Error::state("`--full-refresh` is refused, since no watermark could be parsed")
                .with_hint("correct `load.watermark_format`; the warning shows the values"));
        }
        let empties = self.replaces_all() || write.on_no_match_source != OnNoMatchSource::Ignore;
        if empties && self.target.has_rows && scanned.counts.loaded == 0 && !write.allow_empty {
            return Err(would_empty());
        }
        let replaces = self.replaces_all() && self.target.has_rows;
        if let Some(file) = self.ctx.waiting_file().filter(|_| replaces) {
            self.ctx
                .warn(format!("{file} is younger than `source.min_age`, so the target is replaced without its rows"));
        }
        if let Some(other) = self.target.other_pipelines.first().filter(|_| replaces) {
            self.ctx.warn(format!(
                "the pipeline `{other}` keeps state in this target, and loses its rows to this overwrite"
            ));
        }
        Ok(())
    }

    /// Moves the mark, the floor and the cursor.
    async fn advance(&self, step: &Step, scanned: &Scanned, staged: &mut Staged) -> Result<()> {
        let (request, load, next) = (&step.demand.request, &self.engine.config.load, &mut staged.progress);
        if request.tracking == Tracking::None {
            return Ok(());
        }
        if request.tracking == Tracking::Watermark {
            next.watermark_type = scanned.tally.watermark_type.clone().or(next.watermark_type.take());
            next.mark = next.mark.max(scanned.tally.highest);
            // A shorter lookback alone is no reason to commit.
            if let (Some(mark), Some(name)) = (
                next.mark.filter(|_| scanned.counts.loaded > 0 || next.mark != self.progress.mark),
                &next.watermark_type,
            ) {
                next.floor = next
                    .floor
                    .max(Some(mark.saturating_sub(reach(load, self.engine.plugins.codec(name, load)?.as_ref())?)));
            }
        }
        let outcomes: Vec<_> = staged.splits.iter().map(|report| report.outcome.clone()).collect();
        let finish = Finish { request, plan: &step.plan, outcomes: &outcomes };
        let finished = self.ctx.until_cancelled(self.engine.plugins.source.finish(self.ctx, &finish)).await??;
        // A source's own cursor cannot know that a step left some of its rows for later. A ledger does.
        if step.through.is_none() || step.plan.ledger.is_some() {
            staged.again = finished.again && finished.cursor.is_some() && finished.cursor != next.cursor;
            next.cursor = finished.cursor.or(next.cursor.take());
        }
        Ok(())
    }

    fn flag(&self, scanned: &Scanned) -> Result<Option<Flag>> {
        let write = &self.engine.config.write;
        if !self.engine.flags_deletes() {
            return Ok(None);
        }
        let name = &write.soft_delete_column;
        if position(&scanned.shape.output, name).is_some() {
            return Err(Error::data(format!("the source has a column `{name}`, which soft deletes would overwrite"))
                .with_hint(
                    "choose another `write.soft_delete_column`, or rename or drop the source's under `transform`",
                ));
        }
        if self.schema().is_some_and(|schema| self.target.has_rows && position(schema.fields(), name).is_none()) {
            self.ctx
                .warn(format!("`{name}` is new to the target, so it is NULL in the rows that have not changed since"));
        }
        Flag::new(write, &scanned.shape.staged()).map(Some)
    }

    /// The target's columns after the commit. Rows that are not loaded add none to a table that exists.
    fn fields(&self, scanned: &Scanned, flag: Option<&Flag>) -> Result<Fields> {
        let staged = scanned.shape.staged();
        let fields = match self.target.schema.as_deref() {
            Some(schema) if scanned.counts.loaded == 0 && (!self.refresh || staged.is_empty()) => {
                storable_fields(schema.fields())?
            }
            Some(schema) if !self.refresh => {
                self.engine.check_schema(
                    scanned,
                    schema,
                    flag.map(|_| self.engine.config.write.soft_delete_column.as_str()),
                )?;
                staged
            }
            _ => staged,
        };
        Ok(Flag::added_to(flag, &fields))
    }
}
