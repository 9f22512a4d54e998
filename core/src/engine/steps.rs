//! Crossing a window in steps. Each step starts at the lowest watermark that is left, so empty ranges cost nothing.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::Fields;

use super::Engine;
use super::planning::Demand;
use super::runner::Runner;
use super::scan::{Goal, SplitReport, scan};
use crate::source::{Plan, Split};
use crate::types::{join, storable_fields};
use crate::watermark::Mark;
use crate::{Context, Result, RowCounts};

/// What a run has learnt of its splits, so that a step reads only those that reach into it.
#[derive(Debug, Clone, Default)]
pub(super) struct Steps {
    /// The upper bound of the last step.
    pub done: Option<Mark>,
    /// For each split, its lowest watermark above the last step that read it, and its highest.
    spans: HashMap<u128, (Option<Mark>, Option<Mark>)>,
    watermark_type: Option<String>,
    /// The splits whose bad rows are in the report.
    counted: HashSet<u128>,
    /// The columns of all that was surveyed, so that the first step does not fix a type that a later one outgrows.
    seen: Fields,
}

/// What one pass reads.
pub(super) struct Step {
    pub demand: Demand,
    pub plan: Plan,
    /// For each split, whether to read it.
    pub wanted: Vec<bool>,
    /// The upper bound, if more steps follow.
    pub through: Option<Mark>,
}

fn identity(split: &Split) -> u128 {
    xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(split).unwrap_or_default())
}

impl Step {
    /// The whole of what is demanded.
    pub async fn whole(ctx: &Context, engine: &Engine, demand: Demand) -> Result<Self> {
        let plan = engine.plan(ctx, &demand.request).await?;
        Ok(Self { demand, wanted: vec![true; plan.splits.len()], plan, through: None })
    }
}

impl Steps {
    /// Plans the next step of `size` into what is demanded.
    pub async fn next(
        &mut self,
        ctx: &Context,
        engine: &Engine,
        runner: &Runner,
        mut demand: Demand,
        size: &str,
    ) -> Result<Step> {
        let Some(window) = demand.request.window.clone() else { return Step::whole(ctx, engine, demand).await };
        let start = self.done.max(demand.bounds.mark).max(window.after);
        let mut ahead = demand.clone();
        ahead.request.stepping = true;
        ahead.request.window.iter_mut().for_each(|window| window.after = start);
        let plan = engine.plan(ctx, &ahead.request).await?;
        let (lowest, highest) = match plan.lowest {
            Some(lowest) => (Some(lowest), plan.ceiling),
            None => self.survey(ctx, engine, runner, ahead.clone(), &plan).await?,
        };

        demand.unwritten = join(&demand.unwritten, &self.seen);
        let job = engine.scan_job(&ahead, &plan, None, Goal::Survey)?;
        let name = window.watermark_type.clone().or(self.watermark_type.clone());
        let name = name.or_else(|| job.watermark.and_then(|(reading, _)| reading.intended_type()));
        let (Some(lowest), Some(name)) = (lowest, name) else { return Step::whole(ctx, engine, demand).await };
        let codec = engine.plugins.codec(&name, &engine.config.load)?;
        let size = codec.distance(size).map_err(|error| error.at("`load.step`"))?.max(1);
        let through = match start.map(|start| start.saturating_add(size)) {
            Some(through) if through >= lowest => through,
            _ => lowest.saturating_add(size - 1),
        };
        let ends = [highest, window.through, window.now.and_then(|now| codec.clock(now))];
        if ends.into_iter().flatten().any(|end| through >= end) {
            return Step::whole(ctx, engine, demand).await;
        }

        // Only a source that finds the lowest value itself is told the upper bound. Others keep their ledger that way.
        let bounded = |demand: &mut Demand| {
            demand
                .request
                .window
                .iter_mut()
                .for_each(|window| (window.through, window.watermark_type) = (Some(through), Some(name.clone())));
        };
        if plan.lowest.is_some() {
            bounded(&mut demand);
            return Ok(Step { through: Some(through), ..Step::whole(ctx, engine, demand).await? });
        }
        let plan = if start == window.after { plan } else { engine.plan(ctx, &demand.request).await? };
        let reaches_in = |split: &Split| match self.spans.get(&identity(split)) {
            Some((lowest, highest)) => {
                lowest.is_some_and(|lowest| lowest <= through) || (start != window.after && *highest > window.after)
            }
            None => true,
        };
        let wanted = plan.splits.iter().map(reaches_in).collect();
        Ok(Step { demand, plan, wanted, through: Some(through) })
    }

    /// The lowest and highest watermark ahead. It reads the splits that it has not met yet.
    async fn survey(
        &mut self,
        ctx: &Context,
        engine: &Engine,
        runner: &Runner,
        mut ahead: Demand,
        plan: &Plan,
    ) -> Result<(Option<Mark>, Option<Mark>)> {
        let start = ahead.request.window.as_ref().and_then(|window| window.after);
        ahead.request.window.iter_mut().for_each(|window| window.through = Some(start.unwrap_or(Mark::MIN)));
        let is_known = |split: &Split| {
            self.spans.get(&identity(split)).is_some_and(|(lowest, _)| lowest.is_none() || *lowest > start)
        };
        let wanted: Vec<_> = plan.splits.iter().map(|split| !is_known(split)).collect();
        let job = engine.scan_job(&ahead, plan, None, Goal::Survey)?;
        let scanned = scan(ctx, runner, job, &plan.splits, &wanted).await?;
        self.watermark_type = self.watermark_type.take().or(scanned.tally.watermark_type);
        self.seen = join(&self.seen, &storable_fields(&scanned.shape.seen)?);
        self.learn(&plan.splits, &scanned.splits);
        let spans = || plan.splits.iter().filter_map(|split| self.spans.get(&identity(split)));
        Ok((spans().filter_map(|span| span.0).min(), spans().filter_map(|span| span.1).max()))
    }

    /// The counts of a step, less the bad rows that belong to no step, and that another one counts.
    pub fn count_once(&mut self, step: &Step, reports: &[SplitReport], mut counts: RowCounts) -> RowCounts {
        if step.through.is_none() && self.done.is_none() {
            return counts;
        }
        // A source that is told the bounds delivers its bad watermarks with every step, the last one included.
        let is_told = step.through.is_some()
            && step.demand.request.window.as_ref().is_some_and(|window| window.through == step.through);
        for (split, report) in step.plan.splits.iter().zip(reports).filter(|(_, report)| report.outcome.read) {
            let mut repeats = report.bad;
            if is_told {
                repeats.malformed = 0;
            } else if self.counted.insert(identity(split)) {
                continue;
            }
            counts.null_watermark -= repeats.null_watermark;
            counts.unparseable -= repeats.unparseable;
            counts.malformed -= repeats.malformed;
            counts.read -= repeats.null_watermark + repeats.unparseable + repeats.malformed;
        }
        counts
    }

    pub fn learn(&mut self, splits: &[Split], reports: &[SplitReport]) {
        let read = splits.iter().zip(reports).filter(|(_, report)| report.outcome.read);
        self.spans.extend(read.map(|(split, report)| (identity(split), (report.beyond, report.outcome.highest))));
    }
}
