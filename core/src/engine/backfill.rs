//! Removing the rows of a range from an append's target, so that a backfill can replace them.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::runner::{Job, Runner, Workplace};
use super::stored_watermark::StoredWatermark;
use crate::config::{Load, PipelineConfig};
use crate::sink::{Part, Receipt, Target};
use crate::watermark::Window;
use crate::{Context, Error, Result, types};

#[derive(Serialize, Deserialize)]
pub(crate) struct SweepJob {
    snapshot: Value,
    watermark: StoredWatermark,
    load: Load,
    window: Window,
}

pub(super) fn cannot_replace(why: &str) -> Error {
    Error::state(format!("the rows of a range cannot be replaced, since {why}"))
        .with_hint("reload with `--full-refresh`")
}

/// The column by which the rows of a range are found, unless the target has no rows. Fails if they cannot be replaced.
pub(crate) fn watermark_in_target(config: &PipelineConfig, target: &Target) -> Result<Option<StoredWatermark>> {
    let Some(source) = &config.load.watermark_column else {
        return Err(cannot_replace("the target does not have the value of `load.watermark_expression`"));
    };
    let Some(schema) = target.schema.as_ref().filter(|_| target.has_rows) else { return Ok(None) };
    let absent = || cannot_replace(&format!("the target does not have the watermark column `{source}` as it was read"));
    StoredWatermark::find(config, schema)?.ok_or_else(absent).map(Some)
}

/// Stages the removal of the target's rows in `window`, and counts them.
pub(crate) async fn sweep(
    ctx: &Context,
    runner: &Runner,
    config: &PipelineConfig,
    target: &Target,
    window: &Window,
) -> Result<(Vec<Receipt>, u64)> {
    let Some(watermark) = watermark_in_target(config, target)? else { return Ok((Vec::new(), 0)) };
    let parts = runner.place.plugins.editor()?.parts(ctx, target, watermark.schema()).await?;
    let bound = |bounds: &RecordBatch| types::column(bounds, &watermark.path);
    let overlaps = match (bound(&parts.min), bound(&parts.max)) {
        (Some(min), Some(max)) => window.may_overlap(min.as_ref(), max.as_ref()),
        _ => vec![true; parts.parts.len()],
    };
    let tasks: Vec<_> =
        parts.parts.into_iter().zip(overlaps).filter_map(|(part, overlaps)| overlaps.then_some(part)).collect();
    let job =
        SweepJob { snapshot: target.snapshot.clone(), watermark, load: config.load.clone(), window: window.clone() };
    let (receipts, counts): (Vec<_>, Vec<_>) = runner.run(ctx, &Arc::new(job), &tasks).await?.into_iter().unzip();
    Ok((receipts.concat(), counts.into_iter().sum()))
}

impl Job for SweepJob {
    const NAME: &'static str = "sweep";
    type Task = Part;
    type Output = (Vec<Receipt>, u64);

    async fn run(&self, place: &Workplace, ctx: &Context, part: Part) -> Result<Self::Output> {
        let editor = place.plugins.editor()?;
        let codec = place.plugins.codec(self.window.watermark_type.as_deref().unwrap_or_default(), &self.load)?;
        let mut stream = editor.read(ctx, &self.snapshot, &part, self.watermark.schema(), None).await?;
        let (mut positions, mut before, mut unplaced) = (Vec::new(), 0, 0);
        while let Some(batch) = ctx.until_cancelled(stream.try_next()).await?? {
            let marks = codec.decode(self.watermark.values(&batch)?.as_ref())?;
            let inside = |mark: &_| {
                *mark > self.window.after && self.window.through.is_none_or(|through| *mark <= Some(through))
            };
            positions.extend((before..).zip(&marks).filter(|(_, mark)| inside(mark)).map(|(position, _)| position));
            before += marks.len() as u64;
            unplaced += marks.null_count() as u64;
        }
        if unplaced > 0 {
            let what = format!("the target has rows whose `{}` is NULL or does not parse", self.watermark.path);
            if unplaced == before {
                return Err(cannot_replace(&what));
            }
            ctx.warn(format!("{what}; they stay, even if the source now has them in the range"));
        }
        let mut receipts = Vec::new();
        if !positions.is_empty() && !place.dry_run {
            let some = Some(&positions[..]).filter(|positions| (positions.len() as u64) < before);
            receipts.push(editor.remove(ctx, &self.snapshot, &part, some).await?);
        }
        Ok((receipts, positions.len() as u64))
    }

    fn receipts(output: &Self::Output) -> &[Receipt] {
        &output.0
    }
}
