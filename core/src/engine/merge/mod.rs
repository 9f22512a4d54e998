//! Merging changes into a target by key, in bounded memory.
//!
//! A scan leaves the changes as [sorted runs](sorted_runs). They are cut into ranges of keys. For each range, a task
//! [folds](fold) the changes to each key, [decides](decide) what they ask of the target, [looks for the keys](probe) in
//! the parts that [may hold them](prune), and [stages](edit) the new rows. Last, the parts that hold old rows are
//! [rewritten](remove) without them.
//!
//! That is the policy "the latest change wins". [Partial updates](partial) and [history] look at a key's whole
//! [timeline].

mod decide;
mod edit;
mod flag;
mod fold;
pub(crate) mod history;
pub(crate) mod notes;
mod partial;
mod probe;
mod prune;
mod remove;
mod share;
mod sorted_runs;
mod sparse;
mod stored;
mod stored_order;
mod timeline;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

pub(crate) use decide::rows_to_apply;
pub(crate) use flag::Flag;
pub(crate) use fold::{ChangeKind, Changes, Filtered, Fold, Pick, as_changes, as_unordered, upserted_digests};
pub(crate) use partial::{CompletedAlone, complete_alone, unapplied};
pub(crate) use remove::{Positions, RemoveJob};
pub(crate) use share::MovedKeys;
pub(crate) use sorted_runs::{KeyRange, Pieces, SortedRun, SortedRunWriter};
pub(crate) use stored_order::StoredOrder;

use self::edit::Editing;
use self::history::History;
use self::partial::Completed;
use self::probe::Probe;
use self::remove::Removal;
use self::share::Share;
use self::timeline::Sorted;
use super::batches::{self, BATCH_ROWS};
use super::runner::{Job, Runner, Worker};
use super::stager::{Destination, Stager};
use super::threads;
use crate::config::{OnMatch, OnNoMatchTarget};
use crate::sink::{Part, Parts, Receipt, Target, WriteKind};
use crate::state::fingerprint::Fingerprint;
use crate::state::remembered::{NewKeys, Remembered, RememberedKey};
use crate::types::{self, Converter, position, storable_fields};
use crate::watermark::Mark;
use crate::{Context, Result, TargetCounts};

/// How a merge treats its changes. The default inserts and updates, and remembers nothing.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MergeRules {
    pub fold: Fold,
    pub actions: Actions,
    pub flag: Option<Flag>,
    pub memory: Memory,
    /// Set if the watermarks in the target decide between its rows and the changes.
    pub stored_order: Option<StoredOrder>,
    /// Read each row that is to be replaced, and leave it if it is equal. That pays where most rows are.
    pub skips_equal_rows: bool,
    /// Columns of the target that the changes lack, and in which no value may be replaced with NULL.
    pub protected: Vec<String>,
    /// Columns in which a difference does not make two rows unequal.
    pub audit_columns: Vec<String>,
    pub history: Option<History>,
    pub moved: MovedKeys,
}

/// What to do with each kind of match.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Actions {
    pub on_match: OnMatch,
    pub on_no_match_target: OnNoMatchTarget,
}

/// What a merge knows of earlier runs, and keeps for later ones.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub remembered: Arc<Remembered>,
    /// Set if changes are remembered, to the floor above which they are.
    pub floor: Option<Mark>,
    /// Apply changes again even if they are remembered as applied.
    pub replay: bool,
}

impl Memory {
    fn has_keys(&self) -> bool {
        self.remembered.has_keys()
    }

    fn find(&self, key: Fingerprint) -> Option<RememberedKey> {
        self.remembered.find_key(key)
    }
}

/// Applies sorted runs of changes to a target. A task does one range of keys.
#[derive(Serialize, Deserialize)]
pub(crate) struct MergeJob {
    destination: Destination,
    /// The target's columns after the merge.
    #[serde(with = "crate::state::fields")]
    fields: Fields,
    rules: MergeRules,
    records_changes: bool,
    append_only: bool,
    parts: Vec<Part>,
    /// The bounds of the keys in each part.
    #[serde(with = "crate::wire::batch")]
    min: RecordBatch,
    #[serde(with = "crate::wire::batch")]
    max: RecordBatch,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct MergeOutput {
    receipts: Vec<Receipt>,
    removals: Vec<Removal>,
    counts: TargetCounts,
    superseded: u64,
    already_loaded: u64,
    keys: NewKeys,
}

/// A merge that is staged.
#[derive(Default)]
pub(crate) struct Merged {
    pub receipts: Vec<Receipt>,
    pub counts: TargetCounts,
    pub superseded: u64,
    pub already_loaded: u64,
    pub keys: NewKeys,
}

impl MergeJob {
    /// A merge into `target`, which ends with the columns `fields`. A refresh merges into nothing.
    pub async fn new(
        ctx: &Context,
        runner: &Runner,
        target: &Target,
        kind: WriteKind,
        fields: Fields,
        rules: MergeRules,
    ) -> Result<Self> {
        let edits = kind == WriteKind::Edit && target.has_rows;
        let Parts { parts, min, max, .. } = match &target.schema {
            Some(schema) if edits => {
                let existing = storable_fields(schema.fields())?;
                let mut bounded = rules.fold.key_holders(&existing);
                let of_history =
                    rules.history.iter().flat_map(|history| [&history.columns.to, &history.columns.current]);
                bounded.extend(of_history.filter_map(|name| position(&existing, name)));
                let bounded = batches::schema(&existing).project(&bounded)?;
                runner.worker.plugins.editor()?.parts(ctx, target, Arc::new(bounded)).await?
            }
            _ => {
                let no_bounds = RecordBatch::new_empty(Arc::new(Schema::empty()));
                Parts::new(Vec::new(), no_bounds.clone(), no_bounds)
            }
        };
        // The keys may have widened. A bound that does not fit is unknown.
        let widened = |bounds: &RecordBatch| {
            let wider =
                types::retyped(bounds.schema_ref().fields(), &mut |path, _| types::type_at(&fields, path).cloned());
            Converter::default().batch(bounds, &batches::schema(&wider)).map(|(bounds, _)| bounds)
        };
        let (min, max) = (widened(&min)?, widened(&max)?);
        Ok(Self {
            destination: Destination { snapshot: target.snapshot.clone(), kind },
            fields,
            rules,
            records_changes: edits && target.records_changes,
            append_only: target.append_only,
            parts,
            min,
            max,
        })
    }

    pub async fn stage(self, ctx: &Context, runner: &Runner, runs: &[SortedRun]) -> Result<Merged> {
        let piece_bytes = Pieces::Large.bytes(ctx, &runner.worker.scratch);
        let ranges = key_ranges(piece_bytes, runs, &self.fields, &self.rules.fold, runner.slots(ctx))?;
        let shares = self.rules.moved.shares(ranges);
        let job = Arc::new(self);
        let mut merged = Merged { superseded: runs.iter().map(|run| run.dropped).sum(), ..Merged::default() };
        let mut removals = Vec::new();
        for output in runner.run(ctx, &job, &shares).await? {
            merged.receipts.extend(output.receipts);
            merged.counts += output.counts;
            merged.superseded += output.superseded;
            merged.already_loaded += output.already_loaded;
            merged.keys.extend(output.keys);
            removals.extend(output.removals);
        }
        if !runner.worker.dry_run {
            merged.receipts.extend(remove::remove(ctx, runner, &job.destination.snapshot, &job.parts, removals).await?);
        }
        Ok(merged)
    }

    /// Looks for `keys` in several parts at once, and edits each part as its hits arrive.
    async fn edit_parts(
        &self,
        worker: &Worker,
        ctx: &Context,
        keys: &RecordBatch,
        editing: &mut Editing<'_>,
    ) -> Result<Vec<Removal>> {
        let parts = prune::candidates(keys, &self.min, &self.max, self.parts.len())?;
        tracing::debug!(keys = keys.num_rows(), parts = parts.len(), of = self.parts.len(), "looking for keys");
        if parts.is_empty() {
            return Ok(Vec::new());
        }
        let probe = Arc::new(Probe::new(keys, &self.rules, &self.fields)?);
        let snapshot = Arc::new(self.destination.snapshot.clone());
        let scan = |index: usize| {
            let (probe, snapshot) = (probe.clone(), snapshot.clone());
            let (plugins, ctx, part) = (worker.plugins.clone(), ctx.clone(), self.parts[index].clone());
            threads::spawn(async move { Ok((index, probe.scan(&ctx, plugins.editor()?, &snapshot, &part).await?)) })
        };
        let mut scans = futures::stream::iter(parts).map(scan).buffered(ctx.threads());
        let mut removals = Vec::new();
        while let Some(scanned) = scans.next().await {
            let (part, hits) = scanned?;
            let positions = editing.part(&self.parts[part], &hits).await?;
            if !positions.is_empty() {
                removals.push(Removal { part, positions: Positions::pack(&positions) });
            }
        }
        Ok(removals)
    }
}

impl Job for MergeJob {
    const NAME: &'static str = "merge";
    type Task = Share;
    type Output = MergeOutput;

    async fn run(&self, worker: &Worker, ctx: &Context, share: Share) -> Result<MergeOutput> {
        let MergeRules { fold, moved, history, .. } = &self.rules;
        let fields = if fold.has_notes() { notes::with_notes(&self.fields) } else { self.fields.clone() };
        let (changes, rows) = share.load(&worker.scratch, &fields, fold, moved).await?;
        let completed = match history {
            Some(history) => return history.apply(self, worker, ctx, Sorted::new(changes, rows)?).await,
            None if fold.partial_updates => partial::complete(self, worker, ctx, Sorted::new(changes, rows)?).await?,
            None => Completed::without_partial_updates(changes, rows),
        };
        self.apply_latest(worker, ctx, completed).await
    }

    fn receipts(output: &MergeOutput) -> &[Receipt] {
        &output.receipts
    }
}

impl MergeJob {
    /// Gives each key the row of its latest change.
    async fn apply_latest(&self, worker: &Worker, ctx: &Context, completed: Completed) -> Result<MergeOutput> {
        let fold = &self.rules.fold;
        let Completed { changes, whole: rows, decided: partial } = completed;
        let count = changes.count(rows.iter().copied());
        let winners = changes.winners(rows, fold)?;
        let folded_away = count - changes.count(winners.iter().map(|winner| winner.row));
        decide::check_ties(ctx, &changes, &winners)?;
        let mut decided = decide::decide(&self.rules, self.append_only, &changes, &winners)?;
        decided.add(partial, &changes);
        if let Some(lowest) = decided.decisions.first() {
            decide::warn_of_null_key(ctx, &changes, lowest.row);
        }
        let keys = batches::take(&changes.keys, decided.decisions.iter().map(|decision| decision.row))?;
        let values = changes.values.clone();
        drop((changes, winners));

        let mut editing = Editing::new(self, worker, ctx, &values, &decided.decisions);
        let mut removals = Vec::new();
        let outcome = async {
            removals = self.edit_parts(worker, ctx, &keys, &mut editing).await?;
            editing.write().await
        };
        let outcome = outcome.await;
        for pending in decided.may_insert.iter().filter(|pending| editing.inserts(pending.decision)) {
            let key = &mut decided.keys[pending.key];
            key.kept_order = key.order.clone();
        }
        Ok(MergeOutput {
            removals,
            counts: editing.counts,
            superseded: folded_away + decided.superseded + editing.superseded(),
            already_loaded: decided.already_loaded,
            receipts: editing.finish(outcome).await?,
            keys: self.rules.memory.remembered.news_among(decided.keys),
        })
    }
}

pub(crate) fn key_ranges(
    piece_bytes: usize,
    runs: &[SortedRun],
    fields: &Fields,
    fold: &Fold,
    slots: usize,
) -> Result<Vec<KeyRange>> {
    let keys = fold.key_columns(&RecordBatch::new_empty(batches::schema(fields)))?;
    sorted_runs::ranges(piece_bytes, runs, keys.schema_ref(), slots)
}

/// Stages the rows of `runs` in key order, in one stream.
pub(crate) async fn stage_sorted(
    worker: &Worker,
    ctx: &Context,
    runs: &[SortedRun],
    fields: &Fields,
    fold: &Fold,
    stager: &mut Stager,
) -> Result<()> {
    for range in key_ranges(Pieces::Large.bytes(ctx, &worker.scratch), runs, fields, fold, 1)? {
        let (changes, rows) = range.load(&worker.scratch, fields, fold).await?;
        for winners in changes.winners(rows, fold)?.chunks(BATCH_ROWS) {
            ctx.check_cancelled()?;
            stager.push(batches::take(&changes.values, winners.iter().map(|winner| winner.row))?).await?;
        }
    }
    Ok(())
}
