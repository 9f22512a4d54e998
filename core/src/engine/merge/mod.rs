//! Merging changes into a target by key, in bounded memory.
//!
//! A scan leaves the changes as sorted [runs](runs). They are cut into ranges of keys. For each range, a task finds the
//! [winning change](reduce) of each key, [looks for the keys](probe) in the parts whose bounds allow them, and
//! [stages](edit) the new rows. Last, the parts that hold old rows are [rewritten](remove) without them.

mod decide;
mod edit;
mod flag;
mod order;
mod probe;
mod recency;
mod reduce;
mod remove;
mod runs;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

pub(crate) use flag::Flag;
pub(crate) use order::OrderWriter;
pub(crate) use recency::Recency;
pub(crate) use reduce::{Pick, Reduction, as_changes};
pub(crate) use remove::RemoveJob;
pub(crate) use runs::{Run, RunWriter};

use self::decide::Decided;
use self::edit::Editing;
use self::probe::Probe;
use self::remove::Positions;
use self::runs::KeyRange;
use super::batches::{self, BATCH_ROWS};
use super::remembered::{Key, Remembered};
use super::runner::{Job, Runner, Workplace};
use super::stager::{Destination, Stager};
use super::{threads, wire};
use crate::config::{OnMatch, OnNoMatchSource, OnNoMatchTarget, Write};
use crate::sink::{Part, Receipt, Target, WriteKind};
use crate::types::position;
use crate::watermark::Mark;
use crate::{Context, Result, TargetCounts};

#[derive(Serialize, Deserialize)]
pub(crate) struct MergeJob {
    destination: Destination,
    /// The target's columns after the merge.
    #[serde(with = "wire::fields")]
    fields: Fields,
    reduction: Reduction,
    on_match: OnMatch,
    on_no_match_target: OnNoMatchTarget,
    on_no_match_source: OnNoMatchSource,
    pub flag: Option<Flag>,
    records_changes: bool,
    append_only: bool,
    parts: Vec<Part>,
    #[serde(with = "wire::batch")]
    min: RecordBatch,
    #[serde(with = "wire::batch")]
    max: RecordBatch,
    pub remembered: Arc<Remembered>,
    /// Set if changes are remembered, to the floor above which they are.
    pub floor: Option<Mark>,
    /// Apply changes again even if they are remembered as applied.
    pub replay: bool,
    /// Set if the watermarks in the target decide between its rows and the changes.
    pub recency: Option<Recency>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MergeOutput {
    receipts: Vec<Receipt>,
    removals: Vec<(usize, Positions)>,
    counts: TargetCounts,
    superseded: u64,
    already_loaded: u64,
    remembered: Remembered,
}

/// A merge that is staged.
#[derive(Default)]
pub(crate) struct Merged {
    pub receipts: Vec<Receipt>,
    pub counts: TargetCounts,
    pub superseded: u64,
    pub already_loaded: u64,
    pub keys: Vec<Key>,
}

impl MergeJob {
    /// A merge into `target`, which ends with the columns `fields`. A refresh merges into nothing.
    pub async fn new(
        ctx: &Context,
        runner: &Runner,
        (target, kind): (&Target, WriteKind),
        fields: Fields,
        reduction: Reduction,
        write: &Write,
    ) -> Result<Self> {
        let edits = kind == WriteKind::Edit && target.has_rows;
        let nothing = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let (mut parts, mut min, mut max) = (Vec::new(), nothing.clone(), nothing);
        if let Some(schema) = target.schema.as_ref().filter(|_| edits) {
            let keys = reduction.keys.iter().filter(|key| position(schema.fields(), key).is_some());
            let keys = keys.filter_map(|key| position(&fields, key)).map(|index| fields[index].clone());
            let found = runner.place.plugins.editor()?.parts(ctx, target, batches::schema(&keys.collect())).await?;
            (parts, min, max) = (found.parts, found.min, found.max);
        }
        Ok(Self {
            destination: Destination { snapshot: target.snapshot.clone(), kind },
            fields,
            reduction,
            on_match: write.on_match,
            on_no_match_target: write.on_no_match_target,
            on_no_match_source: write.on_no_match_source,
            flag: None,
            records_changes: edits && target.records_changes,
            append_only: target.append_only,
            parts,
            min,
            max,
            remembered: Arc::default(),
            floor: None,
            replay: false,
            recency: None,
        })
    }

    pub async fn stage(self, ctx: &Context, runner: &Runner, runs: &[Run]) -> Result<Merged> {
        let ranges = key_ranges(ctx, runs, &self.fields, &self.reduction, runner.slots(ctx))?;
        let job = Arc::new(self);
        let mut merged = Merged { superseded: runs.iter().map(|run| run.dropped).sum(), ..Merged::default() };
        let mut removals = Vec::new();
        for output in runner.run(ctx, &job, &ranges).await? {
            merged.receipts.extend(output.receipts);
            merged.counts += output.counts;
            merged.superseded += output.superseded;
            merged.already_loaded += output.already_loaded;
            merged.keys.extend(output.remembered.keys);
            removals.extend(output.removals);
        }
        merged.receipts.extend(remove::remove(ctx, runner, &job.destination.snapshot, &job.parts, removals).await?);
        Ok(merged)
    }

    /// Looks for `keys` in several parts at once, and edits each part as its hits arrive.
    async fn edit_parts(
        &self,
        (place, ctx): (&Workplace, &Context),
        keys: &RecordBatch,
        range: KeyRange,
        editing: &mut Editing<'_>,
    ) -> Result<Vec<(usize, Positions)>> {
        let strays = (self.on_no_match_source != OnNoMatchSource::Ignore).then_some(range);
        let parts = match strays {
            Some(_) => (0..self.parts.len()).collect(),
            None => probe::candidates(keys, &self.min, &self.max, self.parts.len())?,
        };
        tracing::debug!(keys = keys.num_rows(), parts = parts.len(), of = self.parts.len(), "looking for keys");
        if parts.is_empty() {
            return Ok(Vec::new());
        }
        let shared = (
            Probe::new(keys, self.flag.clone(), strays)?,
            place.plugins.clone(),
            ctx.clone(),
            self.destination.clone(),
        );
        let shared = Arc::new(shared);
        let scan = |index: usize| {
            let (shared, part) = (shared.clone(), self.parts[index].clone());
            threads::spawn(async move {
                let (probe, plugins, ctx, destination) = shared.as_ref();
                Ok((index, probe.scan(ctx, plugins.editor()?, &destination.snapshot, &part).await?))
            })
        };
        let (mut scans, mut removals) = (futures::stream::iter(parts).map(scan).buffered(ctx.threads()), Vec::new());
        while let Some(scanned) = scans.next().await {
            let (index, hits) = scanned?;
            let positions = editing.part(&self.parts[index], &hits).await?;
            removals.extend((!positions.is_empty()).then(|| (index, Positions::pack(&positions))));
        }
        Ok(removals)
    }
}

impl Job for MergeJob {
    const NAME: &'static str = "merge";
    type Task = KeyRange;
    type Output = MergeOutput;

    async fn run(&self, place: &Workplace, ctx: &Context, range: KeyRange) -> Result<MergeOutput> {
        let (changes, rows) = range.load(&place.scratch, &self.fields, &self.reduction).await?;
        let count = rows.len();
        let winners = changes.winners(rows, &self.reduction)?;
        let mut output = MergeOutput { superseded: (count - winners.len()) as u64, ..MergeOutput::default() };
        let Decided { decisions, may_insert } = decide::decide(ctx, self, &changes, &winners, &mut output)?;
        let keys = batches::take(&changes.keys, decisions.iter().map(|decision| decision.row))?;
        let values = changes.values.clone();
        drop((changes, winners));

        let mut editing = Editing::new(self, place, ctx, &values, &decisions);
        let outcome = async {
            output.removals = self.edit_parts((place, ctx), &keys, range, &mut editing).await?;
            editing.write().await
        };
        let outcome = outcome.await;
        for (_, key) in may_insert.into_iter().filter(|(decision, _)| editing.inserts(*decision)) {
            let key = &mut output.remembered.keys[key];
            key.kept_order = key.order.clone();
        }
        output.superseded += editing.superseded();
        output.counts = editing.counts;
        output.receipts = editing.finish(outcome).await?;
        Ok(output)
    }

    fn receipts(output: &MergeOutput) -> &[Receipt] {
        &output.receipts
    }
}

fn key_ranges(
    ctx: &Context,
    runs: &[Run],
    fields: &Fields,
    reduction: &Reduction,
    slots: usize,
) -> Result<Vec<KeyRange>> {
    let keys = reduction.key_columns(&RecordBatch::new_empty(batches::schema(fields)))?;
    runs::ranges(ctx, runs, keys.schema_ref(), slots)
}

/// Stages the rows of `runs` in key order, in one stream.
pub(crate) async fn stage_sorted(
    (place, ctx): (&Workplace, &Context),
    runs: &[Run],
    fields: &Fields,
    reduction: &Reduction,
    stager: &mut Stager,
) -> Result<()> {
    for range in key_ranges(ctx, runs, fields, reduction, 1)? {
        let (changes, rows) = range.load(&place.scratch, fields, reduction).await?;
        for winners in changes.winners(rows, reduction)?.chunks(BATCH_ROWS) {
            ctx.check_cancelled()?;
            stager.push(batches::take(&changes.values, winners.iter().map(|winner| winner.row))?).await?;
        }
    }
    Ok(())
}
