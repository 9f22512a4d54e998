//! Showing what the next run would do, without writing anything.

use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Fields, SchemaRef};

use super::merge::Pick;
use super::position::Position;
use super::runner::Runner;
use super::scan::{Goal, RowEffect, ScanJob, effects, scan};
use super::steps::Step;
use super::{Engine, RunOptions, batches, schema_changes};
use crate::config::{OnMatch, WriteMode};
use crate::sink::Target;
use crate::source::{Plan, Purpose};
use crate::state::{Progress, Stored};
use crate::types::{self, conform, storable_fields, unify};
use crate::{Context, Error, ErrorKind, Notice, Result, SchemaChange};

/// What the next run would start with.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// The target's columns, as far as the rows that were read show them.
    pub schema: SchemaRef,
    /// The first rows in the window, transformed. The changes of a merge are not yet reduced by key.
    pub rows: RecordBatch,
    /// In mode `cdc`, what each of the rows does. Otherwise empty.
    pub effects: Vec<RowEffect>,
    /// The mark, or the position of a source that owns one.
    pub watermark: Option<String>,
    /// The window, in words.
    pub window: String,
    /// How many splits the run would read.
    pub splits: usize,
    /// Whether the target is there already.
    pub target_exists: bool,
    /// How the source's columns differ from the target's, after the transform: `from` is the target's type, and `to` the
    /// source's. Where the source does not declare its columns, they are those of the first rows that it has to read.
    pub column_differences: Vec<SchemaChange>,
    /// What deserves a look.
    pub warnings: Vec<String>,
    /// The same, with their codes.
    pub notices: Vec<Notice>,
}

/// How far a preview looks.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Look {
    /// At the first rows that a run would load, before a merge folds them.
    Rows(usize),
    /// At no rows, but the source looks for trouble too.
    Check,
}

pub(crate) async fn preview(ctx: &Context, engine: &Engine, look: Look) -> Result<Preview> {
    let stored = Stored::load(ctx, engine.owner()).await?;
    let progress = engine.starting_point(ctx, &stored, &RunOptions::default()).await?;
    let mut demand = engine.demand(&progress, None, SystemTime::now())?;
    if matches!(look, Look::Check) {
        demand.request.purpose = Purpose::Check;
    }
    let step = Step::whole(ctx, engine, demand).await?;
    let rows = match look {
        Look::Rows(rows) => rows,
        Look::Check => {
            engine.plugins.source.check(ctx, &step.demand.request).await?;
            0
        }
    };
    let target_schema = if step.plan.starts_over { None } else { stored.target.schema.as_deref() };
    let job = engine.scan_job(&step.demand, &step.plan, target_schema, Goal::Preview(rows))?;
    let runner = Runner::local(ctx, &engine.plugins, true);
    // This scan comes first, since it decides how much is spooled of a split that is read only once.
    let scanned = scan(ctx, &runner, job.clone(), &step.plan.splits, &step.wanted).await;
    let column_differences = column_differences(ctx, engine, &runner, &step, &stored.target).await?;
    let scanned = scanned.map_err(|error| with_differences(error, &column_differences))?;
    engine.check_columns(ctx, &job, &step.plan, &scanned, &progress)?;
    if let Some(merge) = engine.merge_of(&step.plan) {
        merge.check_keys(ctx, &merge.keys(engine, &step.plan)?, &scanned, &stored.target)?;
    }
    scanned.warn_of_rescued_values(ctx);
    engine.warn_of_rows(ctx, &job, &scanned)?;
    engine.warn_of_columns(ctx, &step, &scanned, &stored.target)?;
    if matches!(look, Look::Check) {
        engine.check_warnings(ctx)?;
    }

    let schema = batches::schema(&scanned.shape.staged());
    let found = scanned.preview.iter().map(|batch| conform(batch, &schema)).collect::<Result<Vec<_>>>()?;
    let found = concat_batches(&schema, &found)?;
    let mut effects = change_effects(engine, &step.plan, &scanned.preview, &found)?;
    effects.truncate(rows);
    Ok(Preview {
        effects,
        rows: found.slice(0, rows.min(found.num_rows())),
        schema,
        watermark: engine.position_text(&progress)?,
        window: describe_window(engine, &job, &progress)?,
        splits: step.plan.splits.len(),
        target_exists: stored.target_exists(),
        column_differences,
        warnings: Vec::new(),
        notices: Vec::new(),
    })
}

fn change_effects(
    engine: &Engine,
    plan: &Plan,
    previewed: &[RecordBatch],
    rows: &RecordBatch,
) -> Result<Vec<RowEffect>> {
    let config = &engine.config;
    let (Some(merge), Some(_)) = (engine.merge_of(plan), &config.load.cdc) else { return Ok(Vec::new()) };
    let pick = match config.write_mode() {
        WriteMode::Merge if config.write.on_match == OnMatch::Ignore => Pick::Earliest,
        WriteMode::Merge => Pick::Latest,
        _ => Pick::All,
    };
    effects(previewed, rows, &merge.keys(engine, plan)?, pick)
}

async fn column_differences(
    ctx: &Context,
    engine: &Engine,
    runner: &Runner,
    step: &Step,
    target: &Target,
) -> Result<Vec<SchemaChange>> {
    let Some(schema) = &target.schema else { return Ok(Vec::new()) };
    let stored = storable_fields(schema.fields())?;
    let is_inferred = step.plan.schema.fields().is_empty();
    let source =
        if is_inferred { first_columns(ctx, engine, runner, step).await? } else { Some(engine.planned_columns(step)?) };
    let Some(source) = source else { return Ok(Vec::new()) };

    // Inference finds the narrowest type for a few rows, and leaves dates as text.
    let agrees = |own: &DataType, stored: &DataType| {
        let is_read_into = unify(own, stored) == *stored || (*own == DataType::Utf8 && stored.is_temporal());
        own.is_null() || (is_inferred && is_read_into)
    };
    let source = types::retyped(&source, &mut |path, own| {
        let stored = types::type_at(&stored, path)?;
        agrees(own, stored).then(|| stored.clone())
    });
    let mut differences = schema_changes::between(&stored, &source);
    let has_type = |path: &str| types::type_at(&source, path).is_none_or(|own| types::settled(own).is_some());
    differences.retain(|difference| has_type(&difference.column) && !engine.is_engine_column(&difference.column));
    Ok(differences)
}

/// A row that is refused shows one column that has changed. This names them all.
fn with_differences(error: Error, differences: &[SchemaChange]) -> Error {
    if error.kind() != ErrorKind::Data || differences.is_empty() {
        return error;
    }
    let describe = |difference: &SchemaChange| match (&difference.column, &difference.to, &difference.from) {
        (column, Some(source), Some(target)) => format!("`{column}` is {source} in the source, {target} in the target"),
        (column, Some(_), None) => format!("`{column}` is only in the source"),
        (column, None, _) => format!("`{column}` is only in the target"),
    };
    let all = format!("The columns that differ: {}", differences.iter().map(describe).collect::<Vec<_>>().join("; "));
    let hint = error.hint().map_or_else(|| all.clone(), |hint| format!("{hint}. {all}"));
    error.with_hint(hint)
}

/// The columns of the first rows of `step`, as a new target would get them. `None` if there are no rows.
async fn first_columns(ctx: &Context, engine: &Engine, runner: &Runner, step: &Step) -> Result<Option<Fields>> {
    let job = engine.scan_job(&step.demand, &step.plan, None, Goal::Preview(0))?;
    // What would be warned of here is not true of the target that there is.
    let quiet = ctx.with_own_warnings();
    match scan(&quiet, runner, job, &step.plan.splits, &step.wanted).await {
        Ok(scanned) if !scanned.shape.seen.is_empty() => Ok(Some(scanned.shape.output)),
        // Without the target's types, the rows may not suit an expression.
        _ => ctx.check_cancelled().map(|()| None),
    }
}

fn describe_window(engine: &Engine, job: &ScanJob, progress: &Progress) -> Result<String> {
    Ok(match (engine.position, engine.position_text(progress)?, &job.watermark) {
        (Position::Watermark, Some(mark), Some(spec)) => {
            let lowest = Progress { mark: spec.window.after.map(|after| after + 1), ..progress.clone() };
            if lowest.mark > progress.mark {
                format!("{} > {mark}", spec.name())
            } else {
                let lowest = engine.position_text(&lowest)?.unwrap_or_default();
                format!("{} >= {lowest}, less the rows that are loaded already", spec.name())
            }
        }
        (Position::Cursor, Some(position), _) => format!("everything after {position}"),
        (Position::Files, ..) => "the files that are not loaded yet".to_owned(),
        _ => "every row".to_owned(),
    })
}
