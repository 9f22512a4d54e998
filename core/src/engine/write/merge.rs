//! Inserting, updating and deleting by key. This decides what kind of merge a pass makes, and
//! [`engine::merge`](crate::engine::merge) carries it out.

use arrow::datatypes::{Fields, Schema};

use super::{Written, history};
use crate::cdc::CdcPreset;
use crate::config::{LoadMode, OnMatch, OnNoMatchSource, OnNoMatchTarget, PipelineConfig, Transform};
use crate::engine::audit::Audit;
use crate::engine::merge::history::HistoryColumns;
use crate::engine::merge::{Actions, Filtered, Flag, Fold, Memory, MergeJob, MergeRules, Pick, StoredOrder};
use crate::engine::pass::{Pass, Read};
use crate::engine::position::Position;
use crate::engine::scan::{Goal, Remember, Scanned, has_partial_updates};
use crate::engine::{Engine, batches};
use crate::files::names;
use crate::sink::Target;
use crate::source::{Plan, Tracking};
use crate::state::remembered::Remembered;
use crate::types::{self, position, same_name};
use crate::{Context, Error, Event, Phase, Result, TargetCounts, codes};

/// A pipeline's merge, as its config describes it.
#[derive(Debug, Clone)]
pub(crate) struct Merge {
    on_match: OnMatch,
    on_no_match_target: OnNoMatchTarget,
    on_no_match_source: OnNoMatchSource,
    /// A delete sets the flag, and keeps the row.
    soft_deletes: bool,
    reports_ties: bool,
    /// The rows are change rows, with operations.
    has_operations: bool,
    /// `load.current_rows`.
    current_rows: Option<bool>,
    between_runs: BetweenRuns,
    partial_updates: bool,
    history: Option<HistoryColumns>,
}

/// What decides between a row that is read now, and the one that an earlier run wrote for its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum BetweenRuns {
    /// A mark keeps older rows from later runs, but for those in the window, which are remembered. A full load reads
    /// all rows at once.
    LaterRunWins,
    /// Files and ranges may arrive in any order, so the watermark that the target holds decides, if there is one.
    ByStoredWatermark,
}

impl Merge {
    pub(super) fn of(config: &PipelineConfig, position: Position, preset: Option<&dyn CdcPreset>) -> Self {
        let write = &config.write;
        let is_in_order = position == Position::Watermark || config.load.mode == LoadMode::Full;
        Self {
            on_match: write.on_match,
            on_no_match_target: write.on_no_match_target,
            on_no_match_source: write.on_no_match_source,
            soft_deletes: config.deletes_softly(),
            reports_ties: preset.is_some_and(|preset| !preset.upsert_wins_ties()),
            has_operations: preset.is_some(),
            current_rows: config.load.current_rows,
            between_runs: if is_in_order { BetweenRuns::LaterRunWins } else { BetweenRuns::ByStoredWatermark },
            partial_updates: config
                .load
                .cdc
                .as_ref()
                .zip(preset)
                .is_some_and(|(cdc, preset)| has_partial_updates(cdc, preset)),
            history: HistoryColumns::of(config),
        }
    }

    /// Whether it deletes or flags the target's rows whose keys the source lacks.
    pub(super) fn removes_unmatched(&self) -> bool {
        self.on_no_match_source != OnNoMatchSource::Ignore
    }

    /// The output columns that identify a row: `write.match_keys`, or else the source's own key.
    pub(in crate::engine) fn keys(&self, engine: &Engine, plan: &Plan) -> Result<Vec<String>> {
        let config = &engine.config;
        if !config.write.match_keys.is_empty() {
            return Ok(config.write.match_keys.clone());
        }
        if plan.keys.is_empty() {
            return Err(Error::config("a merge needs `write.match_keys`, since the source names no key of its own")
                .with_hint("list the columns that identify a row"));
        }
        Ok(plan.keys.iter().map(|key| config.transform.output_of(key).unwrap_or(key).to_owned()).collect())
    }

    pub(in crate::engine) async fn fold(&self, pass: &Pass<'_>, plan: &Plan) -> Result<Fold> {
        let keys = self.keys(pass.engine, plan)?;
        let current_rows = self.current_rows.unwrap_or_else(|| are_unique(&keys, plan, &pass.engine.config.transform));
        Ok(Fold {
            keys,
            pick: if self.on_match == OnMatch::Ignore { Pick::Earliest } else { Pick::Latest },
            soft_deletes: self.soft_deletes,
            reports_ties: self.reports_ties,
            current_rows,
            partial_updates: self.partial_updates,
            keeps_history: self.history.is_some(),
            filtered: match self.has_operations {
                true => Filtered::Deletes,
                false if current_rows && self.removes_filtered(pass).await? => Filtered::RemovesKey,
                false => Filtered::IsDropped,
            },
        })
    }

    /// Whether a current row that fails `transform.where` takes its key out of the target.
    async fn removes_filtered(&self, pass: &Pass<'_>) -> Result<bool> {
        // `on_no_match_source` deals with such a key in its own way, and `on_match: ignore` touches no row.
        let has_filter = pass.engine.config.transform.filters();
        if !has_filter || self.removes_unmatched() || self.on_match == OnMatch::Ignore {
            return Ok(false);
        }
        // Pipelines that divide one source among them by `where` would delete each other's rows.
        if self.current_rows.is_none()
            && let Some(other) = pass.other_pipeline().await?
        {
            let message = format!(
                "the pipeline `{other}` keeps state in this target, so a row that no longer passes `transform.where` \
                 stays in it. Set `load.current_rows` to true to remove such rows, or to false if the other loads them"
            );
            pass.ctx.warn_as(codes::SHARED_TARGET, message);
            return Ok(false);
        }
        Ok(true)
    }

    pub(super) async fn write(&self, pass: &Pass<'_>, read: &Read) -> Result<Written> {
        let Pass { ctx, engine, runner, target, progress, .. } = *pass;
        let scanned = &read.scanned;
        let Goal::Merge(fold) = &read.job.goal else { return Err(Error::internal("a merge was scanned as an append")) };
        let flag = self.flag(pass, scanned)?;
        let nothing = Target::default();
        self.check_keys(ctx, &fold.keys, scanned, if pass.kind.is_refresh { &nothing } else { target })?;
        let mut written = Written {
            fields: self.fields(pass, read, flag.as_ref())?,
            receipts: Vec::new(),
            rows: scanned.counts,
            counts: TargetCounts::default(),
            remembered: Remembered::clone(&progress.remembered),
            swept: false,
        };
        ctx.emit(Event::Phase(Phase::Merging));
        let mut runs = scanned.runs.clone();
        let absence = self.absence(flag.as_ref())?;
        if pass.removes_unmatched() {
            runs.extend(pass.unmatched(read, fold, &written.fields, absence.as_ref()).await?.runs);
        } else if let Some(gone) = pass.deleted(read, fold, &written.fields, absence.as_ref()).await? {
            runs.extend(gone.runs);
            written.swept = true;
        }
        if runs.is_empty() {
            return Ok(written);
        }

        let history = pass.history(read, fold, &written.fields, pass.kind.starts_over)?;
        let unordered_type = self.watermark_type_to_compare(read, fold);
        let stored_order = match (&history, unordered_type) {
            (Some(history), _) => pass.stored_marks(read, history, &written.fields)?,
            (None, Some(name)) => StoredOrder::of(engine, name, &Schema::new(written.fields.clone()))?,
            (None, None) => None,
        };
        let cannot_order = unordered_type.is_some() && stored_order.is_none() && history.is_none();
        let rules = MergeRules {
            fold: fold.clone(),
            actions: Actions { on_match: self.on_match, on_no_match_target: self.on_no_match_target },
            flag,
            memory: memory(pass, read)?,
            stored_order,
            // A full load and a range read mostly rows that the target has. Any other run reads what has changed.
            skips_equal_rows: read.step.demand.request.tracking == Tracking::None,
            protected: pass.others_columns(read, &fold.keys).await?,
            audit_columns: engine.config.write.audit_columns.iter().map(|(name, _)| name.clone()).collect(),
            history,
            moved: scanned.moved.clone(),
        };
        let job = MergeJob::new(ctx, runner, target, pass.write_kind(), written.fields.clone(), rules).await?;
        let mut merged = job.stage(ctx, runner, &runs).await?;
        if cannot_order && merged.counts.updated > 0 {
            ctx.warn_as(
                codes::UNORDERED_MERGE,
                "the target does not have the watermark as it was read, so this run's rows replaced those of earlier \
                 runs even if they are older",
            );
        }

        if self.current_rows == Some(true) && merged.superseded > 0 {
            ctx.warn_as(
                codes::KEY_NOT_UNIQUE,
                "`load.current_rows` is true, but the run read several rows for one key, and kept the one with the \
                 highest watermark. Unless a row changed during the read, the source does not hold current rows",
            );
        }

        if merged.superseded > 0 && read.job.watermark.is_none() && engine.sequence_columns().is_empty() {
            warn_of_hexadecimal_names(ctx, &read.step.plan);
        }

        written.rows.loaded -= merged.superseded + merged.already_loaded;
        written.rows.superseded += merged.superseded;
        written.rows.already_loaded += merged.already_loaded;
        written.receipts = merged.receipts;
        written.counts = merged.counts;
        // A row that `on_match: ignore` left out is remembered only for the report, which alone is no reason to commit.
        if self.on_match == OnMatch::Ignore && engine.advance(progress, read)? == *progress {
            merged.keys.retain(|key| !key.kept_order.is_empty() || key.is_delete);
        }
        written.remembered.add_keys(batches::folded_names(&fold.keys), engine.sequence_columns(), merged.keys);
        Ok(written)
    }

    /// The target's columns after the merge of `read`.
    pub(in crate::engine) fn fields(&self, pass: &Pass, read: &Read, flag: Option<&Flag>) -> Result<Fields> {
        let fields = pass.fields(&read.scanned)?;
        match &self.history {
            Some(columns) => pass.with_history_columns(read, columns, fields),
            None => Ok(Flag::added_to(flag, &fields)),
        }
    }

    /// What marks the rows of the target that count as absent: its `flag`, or that they are closed versions.
    pub(in crate::engine) fn absence(&self, flag: Option<&Flag>) -> Result<Option<Flag>> {
        match &self.history {
            Some(columns) => Flag::of_closed(columns).map(Some),
            None => Ok(flag.cloned()),
        }
    }

    /// The watermark's type, if each update has to be compared with the watermark of the row that it replaces.
    fn watermark_type_to_compare<'a>(&self, read: &'a Read, fold: &Fold) -> Option<&'a str> {
        // A full load lacks the rows of a file that waits, though an earlier run may have had them.
        let is_partial_load = read.step.demand.request.tracking == Tracking::None && !read.step.plan.waiting.is_empty();
        let may_be_older = self.between_runs == BetweenRuns::ByStoredWatermark || is_partial_load;
        if may_be_older && self.on_match == OnMatch::Update && !fold.current_rows {
            return read.scanned.tally.watermark_type.as_deref();
        }
        None
    }

    /// The column that marks deleted rows, if there is one.
    pub(in crate::engine) fn flag(&self, pass: &Pass, scanned: &Scanned) -> Result<Option<Flag>> {
        if !self.soft_deletes {
            return Ok(None);
        }
        let write = &pass.engine.config.write;
        let name = &write.soft_delete_column;
        if position(&scanned.shape.output, name).is_some() {
            return Err(Error::data(format!("the source has a column `{name}`, which soft deletes would overwrite"))
                .with_hint(
                    "choose another `write.soft_delete_column`, or rename or drop the source's under `transform`",
                ));
        }
        if pass.target.has_rows && pass.schema().is_some_and(|schema| position(schema.fields(), name).is_none()) {
            pass.ctx.warn_as(
                codes::NEW_COLUMN,
                format!("`{name}` is new to the target, so it is NULL in the rows that have not changed since"),
            );
        }
        Flag::new(write, &scanned.shape.staged())?
            .with_audit(&Audit::new(&pass.engine.config, &pass.kind.stamp))
            .map(Some)
    }

    /// Refuses keys that the rows or the target lack.
    pub(in crate::engine) fn check_keys(
        &self,
        ctx: &Context,
        keys: &[String],
        scanned: &Scanned,
        target: &Target,
    ) -> Result<()> {
        if let Some(columns) = &self.history {
            history::check_names(columns, &scanned.shape.output)?;
        }
        if scanned.counts.loaded == 0 && scanned.runs.is_empty() {
            return Ok(());
        }
        let has = |fields: &Fields, key: &str| types::field(&batches::schema(fields), key).is_some();
        let output = &scanned.shape.output;
        if let Some(key) = keys.iter().find(|key| !has(output, key)) {
            return Err(types::missing("key column", key, &batches::schema(output)).at("`write.match_keys`"));
        }
        let staged = scanned.shape.staged();
        if !keys.iter().any(|key| has(&staged, key)) {
            return Err(Error::data(format!("the key ({}) is NULL in every row", keys.join(", ")))
                .with_hint("check `write.match_keys`"));
        }
        let (Some(existing), true) = (&target.schema, target.has_rows) else { return Ok(()) };
        let new_keys: Vec<_> = keys.iter().filter(|key| !has(existing.fields(), key)).collect();
        if new_keys.len() == keys.len() {
            return Err(types::missing("key column", &keys[0], existing).at("the target"));
        }
        for key in new_keys.into_iter().filter(|key| has(&staged, key)) {
            let message = format!("the key column `{key}` is new to the target, whose rows have NULL there");
            ctx.warn_as(codes::NEW_COLUMN, message);
        }
        Ok(())
    }
}

fn warn_of_hexadecimal_names(ctx: &Context, plan: &Plan) {
    let names: Vec<_> = plan.splits.iter().filter_map(|split| Some(&split.position.as_ref()?.name)).collect();
    if let Some([earlier, later]) = names.windows(2).find(|pair| names::hexadecimal_order_differs(pair[0], pair[1])) {
        let message = format!(
            "{later} was applied after {earlier}, since runs of digits in names compare by value. If the names are \
             hexadecimal, order the rows with `load.watermark_column`"
        );
        ctx.warn_as(codes::HEXADECIMAL_NAMES, message);
    }
}

/// Whether the source reports that no two of its rows have the same values in these output columns.
pub(in crate::engine) fn are_unique(keys: &[String], plan: &Plan, transform: &Transform) -> bool {
    let is_key =
        |column: &String| keys.iter().filter_map(|key| transform.source_of(key)).any(|key| same_name(key, column));
    plan.unique_keys.iter().any(|unique| !unique.is_empty() && unique.iter().all(is_key))
}

/// What the merge knows of the changes that earlier runs applied, and which of its own it must remember.
fn memory(pass: &Pass, read: &Read) -> Result<Memory> {
    let floor = match read.step.demand.thresholds.remember {
        Remember::Nothing => None,
        _ => Some(pass.engine.floor_after(pass.progress, read)?.unwrap_or(i128::MIN)),
    };
    Ok(Memory { remembered: pass.progress.remembered.clone(), floor, replay: pass.kind.range.is_some() })
}
