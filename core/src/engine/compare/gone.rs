//! Finding the keys that a target has and its source lacks. They become deletes, which a merge applies with its changes.

use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};

use super::aligned::{Input, in_step};
use super::entries::Entries;
use super::target::{Kept, Listed, list};
use super::{Comparing, DeleteLimit, Deletes, Wanted, key_fields, ranges, unfolded};
use crate::config::{OnNoMatchTarget, PipelineConfig};
use crate::engine::batches::{self, BATCH_ROWS};
use crate::engine::merge::{
    ChangeKind, Filtered, Flag, Fold, KeyRange, Pieces, SortedRun, SortedRunWriter, as_changes,
};
use crate::engine::pass::Pass;
use crate::engine::planning::Demand;
use crate::engine::runner::{Job, Worker};
use crate::engine::scan::{Goal, Scanned, scan};
use crate::engine::type_change::Widening;
use crate::source::Plan;
use crate::state::order;
use crate::watermark::Mark;
use crate::{Context, Result, codes, types};

/// Deletes for the keys that are gone.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::engine) struct Gone {
    pub runs: Vec<SortedRun>,
    /// How many rows of the target have those keys.
    rows: u64,
    /// How many keys the source has, but neither the target nor the run's changes.
    unloaded: u64,
}

/// Finds the keys that are gone. A task does one range.
#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct GoneJob {
    keys: Vec<String>,
    #[serde(with = "crate::state::fields")]
    fields: Fields,
    changes: Input,
    source: Input,
    target: Input,
}

/// The keys of the target, which has the columns `fields`, that are not among the `changes`.
pub(in crate::engine) async fn find_gone(
    pass: &Pass<'_>,
    fold: &Fold,
    fields: &Fields,
    flag: Option<&Flag>,
    changes: &[SortedRun],
) -> Result<Gone> {
    let fields = key_fields(fold, fields)?;
    let target = list(pass, &fold.keys, &fields, &Entries::default(), Kept::Entry, flag).await?;
    subtract(pass, fold, &fields, &target, changes, &[]).await
}

/// The keys of the target that the source no longer has, nor `changes`. It reads all the source's keys to find out.
/// `None` if it could not see them all.
pub(in crate::engine) async fn sweep(
    pass: &Pass<'_>,
    fold: &Fold,
    fields: &Fields,
    flag: Option<&Flag>,
    changes: &[SortedRun],
    limit: DeleteLimit,
) -> Result<Option<Gone>> {
    let mut fields = key_fields(fold, fields)?;
    let target = list(pass, &fold.keys, &fields, &Entries::default(), Kept::Entry, flag).await?;
    let (mut source, mut is_files) = (Vec::new(), false);
    let mut deletes = Deletes { rows: 0, target_rows: target.live.rows, source_rows: 0 };
    let mut gone = Gone::default();
    // A row that moves may slip between two statements of one read. So a key is gone only if a second read lacks it too.
    for _ in 0..2 {
        let Some(keys) = read_keys(pass, fold).await? else { return Ok(None) };
        source.extend(keys.runs);
        is_files = keys.is_files;
        fields = keys.widening.applied_to(&fields);
        gone = subtract(pass, fold, &fields, &target, changes, &source).await?;
        deletes = Deletes { rows: gone.rows, source_rows: keys.rows, ..deletes };
        if gone.rows == 0 {
            break;
        }
    }
    limit.check(deletes)?;
    // A table may have gained those keys since the run read its changes.
    if is_files && gone.unloaded > 0 {
        warn_of_missing_keys(pass, fold, &fields, &target, changes).await?;
    }
    Ok(Some(gone))
}

/// Reads whole rows, since a key is rightly absent if its row is filtered, or has no watermark.
async fn warn_of_missing_keys(
    pass: &Pass<'_>,
    fold: &Fold,
    fields: &Fields,
    target: &Listed,
    changes: &[SortedRun],
) -> Result<()> {
    let PipelineConfig { transform, write, .. } = &pass.engine.config;
    // For such a pipeline, every sweep would read them.
    if transform.may_drop_rows() || write.on_no_match_target == OnNoMatchTarget::Ignore {
        return Ok(());
    }
    let demand = pass.engine.demand_for_all(pass.progress, pass.kind.now)?;
    let (_, scanned) = scan_entries(pass, fold, &demand, Wanted::Rows).await?;
    let missing = subtract(pass, fold, fields, target, changes, &scanned.runs).await?.unloaded;
    if missing > 0 {
        let message = format!(
            "the target lacks {missing} of the source's keys, which no run loads, as when rows come back with their old \
             watermark. `highwater verify --repair` writes their rows"
        );
        pass.ctx.warn_as(codes::KEYS_MISSING, message);
    }
    Ok(())
}

async fn scan_entries(pass: &Pass<'_>, fold: &Fold, demand: &Demand, wanted: Wanted) -> Result<(Plan, Scanned)> {
    let Pass { ctx, engine, runner, .. } = *pass;
    let plan = engine.plan(ctx, &demand.request).await?;
    let goal = Goal::Compare(Comparing { fold: unfolded(&fold.keys), entries: Entries::default(), wanted });
    let job = engine.scan_job(demand, &plan, pass.schema(), goal)?;
    let scanned = scan(ctx, runner, job, &plan.splits, &vec![true; plan.splits.len()]).await?;
    Ok((plan, scanned))
}

struct SourceKeys {
    runs: Vec<SortedRun>,
    rows: u64,
    /// A key that no run has loaded may be too wide for the target.
    widening: Widening,
    is_files: bool,
}

async fn read_keys(pass: &Pass<'_>, fold: &Fold) -> Result<Option<SourceKeys>> {
    let Pass { ctx, engine, .. } = *pass;
    let mut demand = engine.demand_for_all(pass.progress, pass.kind.now)?;
    demand.request.window = None;
    // Where a row that fails the filter leaves the target, it takes more than its key to tell.
    let keys_tell = fold.filtered == Filtered::IsDropped || !engine.config.transform.filters();
    let wanted = if keys_tell { Wanted::Keys } else { Wanted::Rows };
    if wanted == Wanted::Keys {
        demand.request.columns = Comparing::source_columns(&fold.keys, &engine.config.transform);
    }
    let (plan, scanned) = scan_entries(pass, fold, &demand, wanted).await?;

    let output = batches::schema(&scanned.shape.output);
    if let Some(key) = fold.keys.iter().find(|key| types::field(&output, key).is_none())
        && scanned.counts.read > 0
    {
        return Err(types::missing("key column", key, &output).at("`load.detect_deletes`"));
    }
    if scanned.counts.malformed > 0 || !plan.waiting.is_empty() {
        ctx.warn_as(
            codes::DELETES_SKIPPED,
            "`load.detect_deletes` deleted nothing, since some rows or files were left out, and their keys are not known",
        );
        return Ok(None);
    }
    let is_files = !plan.is_one_table() && plan.splits.iter().all(|split| split.file.is_some());
    Ok(Some(SourceKeys { runs: scanned.runs, rows: scanned.counts.loaded, widening: scanned.widening, is_files }))
}

async fn subtract(
    pass: &Pass<'_>,
    fold: &Fold,
    fields: &Fields,
    target: &Listed,
    changes: &[SortedRun],
    source: &[SortedRun],
) -> Result<Gone> {
    let Pass { ctx, runner, .. } = *pass;
    let ranges = ranges(pass, &[changes, source, &target.runs].concat(), fields, fold, Pieces::Small)?;
    let job = GoneJob {
        keys: fold.keys.clone(),
        fields: fields.clone(),
        changes: Input::of(changes),
        source: Input::of(source),
        target: Input::of(&target.runs),
    };
    let mut all = Gone::default();
    for gone in runner.run(ctx, &Arc::new(job), &ranges).await? {
        all.runs.extend(gone.runs);
        all.rows += gone.rows;
        all.unloaded += gone.unloaded;
    }
    Ok(all)
}

impl Job for GoneJob {
    const NAME: &'static str = "gone";
    type Task = KeyRange;
    type Output = Gone;

    async fn run(&self, worker: &Worker, ctx: &Context, range: KeyRange) -> Result<Gone> {
        let fold = unfolded(&self.keys);
        let changes = self.changes.load_with_deletes(&worker.scratch, &range, &self.fields, &fold).await?;
        let source = self.source.load_with_deletes(&worker.scratch, &range, &self.fields, &fold).await?;
        let target = self.target.load(&worker.scratch, &range, &self.fields, &fold).await?;
        let mut keys = Vec::new();
        let (mut rows, mut unloaded) = (0, 0);
        for key in in_step([&changes, &source, &target]) {
            match key {
                [[], [], in_target] => {
                    keys.push(in_target[0]);
                    rows += in_target.len() as u64;
                }
                [[], _, []] => unloaded += 1,
                _ => {}
            }
        }

        let mut runs = SortedRunWriter::new(ctx, &worker.scratch, fold);
        for keys in keys.chunks(BATCH_ROWS) {
            runs.push(as_gone(&batches::take(&target.entries.values, keys.iter().copied())?)?).await?;
        }
        Ok(Gone { runs: runs.finish().await?, rows, unloaded })
    }
}

/// Deletes of `keys`. Below every watermark, such a delete ends the memory of its key, and is not remembered itself.
pub(super) fn as_gone(keys: &RecordBatch) -> Result<RecordBatch> {
    let rows = keys.num_rows();
    let orders = BinaryArray::from_iter_values(vec![order::of_mark(Mark::MIN); rows]);
    as_changes(keys, vec![ChangeKind::Uncounted; rows], orders, BinaryArray::new_null(rows))
}
