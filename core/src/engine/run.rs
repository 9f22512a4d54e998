//! A run: load the state, and commit pass after pass until nothing is left.

use std::time::{Duration, SystemTime};

use super::merge::Reduction;
use super::pass::{Pass, Staged};
use super::planning::Range;
use super::remote::Remote;
use super::runner::Runner;
use super::steps::{Step, Steps};
use super::{Engine, survey, type_unknown};
use crate::config::WriteMode;
use crate::pipeline::RunOptions;
use crate::sink::{Commit, StateSupport};
use crate::source::Tracking;
use crate::state::{BY_RUN, Progress, Stored};
use crate::{Context, Error, ErrorKind, Event, Phase, Report, Result};

/// How often a pass is done again because someone else changed the target under it.
const MOST_RETRIES: u32 = 8;

struct Run<'a> {
    ctx: &'a Context,
    engine: &'a Engine,
    options: &'a RunOptions,
    report: &'a mut Report,
    /// When it began. Watermarks after this are in the future.
    now: SystemTime,
    range: Option<Range>,
    /// The first commit is still to replace the target.
    refresh: bool,
    steps: Steps,
}

/// Does a run, and fills in `report` as far as it gets.
pub(crate) async fn run(ctx: &Context, engine: &Engine, options: &RunOptions, report: &mut Report) -> Result<()> {
    engine.check_options(options)?;
    ctx.emit(Event::Phase(Phase::Planning));
    if !options.dry_run {
        engine.plugins.sink.recover(ctx).await?;
    }
    let mut stored = Stored::load(ctx, engine).await?;
    report.exactly_once = stored.target.state_support != StateSupport::None;
    report.watermark.prior =
        stored.document.as_ref().filter(|_| engine.tracking != Tracking::None).and_then(|document| document.position());
    report.watermark.new = report.watermark.prior.clone();
    let mut progress = engine.starting_point(ctx, &stored, options).await?;
    let mut run = Run {
        ctx,
        engine,
        options,
        report,
        now: SystemTime::now(),
        range: None,
        refresh: options.full_refresh,
        steps: Steps::default(),
    };
    run.range = run.resolve_range(&stored, &mut progress).await?;

    // What the target has, against which a pass is compared to see whether there is anything to commit.
    let mut committed = progress.clone();
    let mut retries = 0;
    loop {
        let runner = match &engine.cluster {
            Some(cluster) if !options.dry_run => Remote::runner(ctx, cluster, &engine.config, &engine.plugins).await?,
            _ => Runner::local(ctx, &engine.plugins, options.dry_run),
        };
        let commits = run.report.commits;
        let outcome = run.pass(&runner, &stored, &mut progress, &committed).await;
        if let Err(error) = runner.place.scratch.clear().await {
            tracing::debug!(kind = ?error.kind(), "scratch files were left behind");
        }
        match outcome {
            Ok(false) => break,
            Ok(true) if run.report.commits == commits || options.dry_run => {}
            Ok(true) => {
                stored = Stored::load(ctx, engine).await?;
                progress = Progress { watermark_type: progress.watermark_type, ..engine.resume(ctx, &stored).await? };
                (committed, retries) = (progress.clone(), 0);
            }
            Err(error) if error.kind() == ErrorKind::Conflict && retries < MOST_RETRIES => {
                retries += 1;
                ctx.until_cancelled(tokio::time::sleep(Duration::from_millis(fastrand::u64(..10 << retries)))).await?;
                let again = Stored::load(ctx, engine).await?;
                // Windows that are given as parameters may run at once, though each moves the marker.
                if again.target.state != stored.target.state && !engine.leaves_marker(&again) {
                    return Err(error
                        .at("another run of this pipeline committed first")
                        .with_hint("nothing was changed by this one; run again if there may be more"));
                }
                tracing::debug!(retries, "the target changed during the pass, which is done again");
                if commits == 0 {
                    engine.starting_point(ctx, &again, options).await?;
                } else {
                    engine.resume(ctx, &again).await?;
                }
                stored = again;
            }
            Err(error) => return Err(error),
        }
        ctx.emit(Event::Phase(Phase::Planning));
    }
    if run.report.commits == 0 && !options.dry_run && engine.tracking != Tracking::None {
        stored.repair_copy(ctx, engine).await;
    }
    Ok(())
}

impl Run<'_> {
    async fn resolve_range(&self, stored: &Stored, progress: &mut Progress) -> Result<Option<Range>> {
        let (from, to, load) = (&self.options.from, &self.options.to, &self.engine.config.load);
        if !self.options.has_range() {
            return Ok(None);
        }
        if progress.watermark_type.is_none() {
            progress.watermark_type = match &load.watermark_type {
                Some(name) => Some(name.clone()),
                None => survey(self.ctx, self.engine, &stored.target, false).await?.watermark_type,
            };
        }
        let codec = self.engine.plugins.codec(progress.watermark_type.as_ref().ok_or_else(type_unknown)?, load)?;
        let just_below = |flag: &str, text: &Option<String>| {
            let mark = text.as_ref().map(|text| codec.parse(text)).transpose();
            Ok::<_, Error>(mark.map_err(|error| error.into_usage().at(format!("`{flag}`")))?.map(|mark| mark - 1))
        };
        let range = Range { after: just_below("--from", from)?, through: just_below("--to", to)? };
        if range.through.is_some() && range.through <= range.after {
            return Err(Error::config("`--to` is not after `--from`")
                .with_hint("`--from` is inclusive, and `--to` is exclusive"));
        }
        if self.engine.tracking == Tracking::Watermark && progress.identity.is_none() {
            self.ctx.warn("the pipeline has no mark yet, and a backfill sets none");
        } else if progress.mark.is_some() && range.after >= progress.mark {
            self.ctx
                .warn("`--from` is above the mark, and a backfill stops at the mark; a plain run loads what is newer");
        }
        Ok(Some(range))
    }

    /// Plans the next pass. `progress` loses what the plan shows to be of no use.
    async fn plan(&mut self, runner: &Runner, progress: &mut Progress) -> Result<(Step, Option<Reduction>)> {
        let (ctx, engine) = (self.ctx, self.engine);
        // A refresh and a backfill are one commit, and a dry run has no commits to step between.
        let is_backfill = self.range.is_some() && engine.tracking == Tracking::Watermark;
        let size = engine
            .config
            .load
            .step
            .as_ref()
            .filter(|_| !self.options.full_refresh && !is_backfill && !self.options.dry_run);
        loop {
            let range = self.range.map(|range| Range { after: range.after.max(self.steps.done), ..range });
            let mut demand = engine.demand(progress, range, self.now)?;
            let step = match size {
                Some(files) if engine.tracking == Tracking::Files => {
                    demand.request.most_files = files.trim().replace('_', "").parse().ok();
                    Step::whole(ctx, engine, demand).await?
                }
                Some(size) => self.steps.next(ctx, engine, runner, demand, size).await?,
                None => Step::whole(ctx, engine, demand).await?,
            };
            let reduction =
                (engine.config.write_mode() == WriteMode::Merge).then(|| engine.reduction(&step.plan)).transpose()?;
            match engine.usable(progress, &step.plan, reduction.as_ref().map(|reduction| &reduction.keys[..]))? {
                Some(less) => *progress = less,
                None => return Ok((step, reduction)),
            }
        }
    }

    /// Does one pass, and tells whether another must follow. After a failure, `progress` is where it started.
    async fn pass(
        &mut self,
        runner: &Runner,
        stored: &Stored,
        progress: &mut Progress,
        committed: &Progress,
    ) -> Result<bool> {
        let (ctx, engine) = (self.ctx, self.engine);
        let (step, reduction) = self.plan(runner, progress).await?;
        let pass =
            Pass { ctx, engine, runner, target: &stored.target, progress, range: self.range, refresh: self.refresh };
        let staged = pass.stage(&step, reduction).await.and_then(|staged| ctx.check_cancelled().map(|()| staged));
        let mut staged = match staged {
            Ok(staged) => staged,
            Err(error) => {
                runner.discard(ctx, &[]).await;
                return Err(error);
            }
        };
        let has_moved = engine.tracking != Tracking::None && staged.progress != *committed;
        let keeps_state = engine.tracking != Tracking::None && (self.range.is_none() || progress.identity.is_some());
        match staged.commit.take().filter(|_| staged.changes_target || (has_moved && keeps_state)) {
            Some(commit) => {
                staged.progress.identity = keeps_state.then(|| step.plan.identity.clone());
                staged.progress.unwritten = staged.unwritten.clone();
                if staged.saw_columns {
                    staged.progress.column_uses = Some(engine.column_uses()?);
                }
                self.commit(runner, stored, commit, &staged, keeps_state).await?;
            }
            None => runner.discard(ctx, &[]).await,
        }

        self.report.rows += self.steps.count_once(&step, &staged.splits, staged.rows);
        self.report.target += staged.counts;
        if let (Some(format), Some(window)) = (&engine.config.load.watermark_format, &step.demand.request.window) {
            let column = window.column.as_ref().or(window.expression.as_ref());
            let [prior, new] = [engine.mark_text(progress)?, engine.mark_text(&staged.progress)?]
                .map(|mark| mark.unwrap_or_else(|| "none".into()));
            tracing::debug!(column, format, prior, new, "parsed the watermark");
        }
        if step.through.is_some() {
            self.steps.learn(&step.plan.splits, &staged.splits);
            self.steps.done = step.through;
        }
        *progress = staged.progress;
        Ok(staged.again || step.through.is_some())
    }

    async fn commit(
        &mut self,
        runner: &Runner,
        stored: &Stored,
        mut commit: Commit,
        staged: &Staged,
        keeps_state: bool,
    ) -> Result<()> {
        let (ctx, engine) = (self.ctx, self.engine);
        if !self.options.dry_run {
            ctx.emit(Event::Phase(Phase::Committing));
            let (by, rows) = (if self.refresh { "full refresh" } else { BY_RUN }, staged.rows.loaded);
            let state = keeps_state
                .then(|| stored.successor(engine, engine.tracking, &staged.progress, by, rows))
                .transpose()?;
            if engine.leaves_marker(stored) {
                commit.state = Some(stored.successor(engine, Tracking::None, &Progress::default(), by, rows)?.record);
            }
            let receipts = commit.receipts.clone();
            let outcome = stored.commit(ctx, engine, commit, state.as_ref()).await;
            // After any other error the commit may have landed, so its files stay.
            let is_lost = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict);
            runner.discard(ctx, if is_lost { &[] } else { &receipts }).await;
            outcome?;
            self.report.commits += 1;
            self.report.committed = true;
            ctx.emit(Event::Committed);
        }
        self.report.watermark.new = engine.position(&staged.progress)?;
        self.refresh = false;
        Ok(())
    }
}
