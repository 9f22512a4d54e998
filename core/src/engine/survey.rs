//! Looking at a source without writing anything.

use std::time::SystemTime;

use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use super::merge::Flag;
use super::planning::Range;
use super::runner::Runner;
use super::scan::{Goal, scan};
use super::{Engine, batches};
use crate::config::WriteMode;
use crate::pipeline::{Preview, RunOptions};
use crate::sink::Target;
use crate::source::Tracking;
use crate::state::{Progress, Stored};
use crate::types::conform;
use crate::{Context, Result};

/// What a source is like.
pub(crate) struct Survey {
    pub identity: String,
    pub watermark_type: Option<String>,
    /// The columns of a target that a first run would create. Complete only if they were asked for.
    pub schema: SchemaRef,
}

/// Plans a first run, and reads it only if the plan does not tell the watermark's type or, when wanted, the columns.
pub(crate) async fn survey(ctx: &Context, engine: &Engine, target: &Target, wants_columns: bool) -> Result<Survey> {
    let everything = Some(Range::default()).filter(|_| engine.tracking == Tracking::Watermark);
    let demand = engine.demand(&Progress::default(), everything, SystemTime::now())?;
    let plan = engine.plan(ctx, &demand.request).await?;
    let job = engine.scan_job(&demand, &plan, target.schema.as_deref(), Goal::Survey)?;
    let planned = job.watermark.as_ref().and_then(|(reading, _)| reading.intended_type());
    let known = engine.config.load.watermark_type.clone().or(planned);
    let reads = (known.is_none() && job.watermark.is_some()) || (wants_columns && plan.schema.fields().is_empty());
    let runner = Runner::local(ctx, &engine.plugins, true);
    let scanned = scan(ctx, &runner, job.clone(), &plan.splits, &vec![reads; plan.splits.len()]).await?;
    engine.check_columns(ctx, &job, &plan, &scanned, &Progress::default())?;
    let staged = scanned.shape.staged();
    let flag = engine.flags_deletes().then(|| Flag::new(&engine.config.write, &staged)).transpose()?;
    let schema = batches::schema(&Flag::added_to(flag.as_ref(), &staged));
    Ok(Survey { identity: plan.identity, watermark_type: known.or(scanned.tally.watermark_type), schema })
}

/// The first rows that a run would load, before a merge reduces them. With `checks`, the source looks for trouble too.
pub(crate) async fn preview(ctx: &Context, engine: &Engine, rows: usize, checks: bool) -> Result<Preview> {
    let stored = Stored::load(ctx, engine).await?;
    let progress = engine.starting_point(ctx, &stored, &RunOptions::default()).await?;
    let demand = engine.demand(&progress, None, SystemTime::now())?;
    let plan = engine.plan(ctx, &demand.request).await?;
    if checks {
        engine.plugins.source.check(ctx, &demand.request).await?;
    }
    let mut job = engine.scan_job(&demand, &plan, stored.target.schema.as_deref(), Goal::Preview(rows))?;
    job.remembered = progress.remembered.clone();
    let runner = Runner::local(ctx, &engine.plugins, true);
    let scanned = scan(ctx, &runner, job.clone(), &plan.splits, &vec![true; plan.splits.len()]).await?;
    engine.check_columns(ctx, &job, &plan, &scanned, &progress)?;
    if engine.config.write_mode() == WriteMode::Merge {
        let target = stored.target.schema.as_deref().filter(|_| stored.target.has_rows);
        engine.check_keys(ctx, &engine.reduction(&plan)?.keys, &scanned, target)?;
    }
    engine.warn_of_rows(ctx, &job, &scanned)?;

    let schema = batches::schema(&scanned.shape.staged());
    let found = scanned.preview.iter().map(|batch| conform(batch, &schema)).collect::<Result<Vec<_>>>()?;
    let found = concat_batches(&schema, &found)?;
    let watermark = engine.position(&progress)?;
    let lower = Progress {
        mark: demand.request.window.as_ref().and_then(|window| window.after).map(|after| after + 1),
        ..progress.clone()
    };
    let window = match (engine.tracking, &watermark, &job.watermark) {
        (Tracking::Watermark, Some(mark), Some((reading, _))) if lower.mark > progress.mark => {
            format!("{} > {mark}", reading.name())
        }
        (Tracking::Watermark, Some(_), Some((reading, _))) => {
            format!(
                "{} >= {}, less the rows that are loaded already",
                reading.name(),
                engine.mark_text(&lower)?.unwrap_or_default()
            )
        }
        (Tracking::Cursor, Some(position), _) => format!("everything after {position}"),
        (Tracking::Files, ..) => "the files that are not loaded yet".to_owned(),
        _ => "every row".to_owned(),
    };
    Ok(Preview {
        rows: found.slice(0, rows.min(found.num_rows())),
        schema,
        watermark,
        window,
        splits: plan.splits.len(),
        target_exists: stored.target_exists(),
        warnings: Vec::new(),
    })
}
