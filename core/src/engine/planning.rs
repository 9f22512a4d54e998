//! From the state and the options to a window, a plan, and the job that reads it.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::{Field, Fields, Schema};

use super::merge::{Pick, Reduction};
use super::scan::{Bounds, Goal, Remember, ScanJob};
use super::shape::Rules;
use super::typed_watermark::{Reading, reach};
use super::{Engine, batches};
use crate::config::{LoadMode, OnDelete, OnFutureWatermark, OnMatch, WriteMode};
use crate::source::{EXPRESSION_COLUMN, Plan, PlanRequest, Tracking};
use crate::state::{Progress, check_identity};
use crate::types::{self, Binding, same_name};
use crate::watermark::{Mark, Window};
use crate::{Context, Error, Result};

/// The marks of `--from` and `--to`, as bounds of a [`Window`].
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Range {
    pub after: Option<Mark>,
    pub through: Option<Mark>,
}

/// What one pass wants from the source.
#[derive(Clone)]
pub(super) struct Demand {
    pub request: PlanRequest,
    pub bounds: Bounds,
    /// The types that earlier runs found for source columns that the target does not fix.
    pub unwritten: Fields,
}

impl Engine {
    /// Whether rows are filtered or ordered by a watermark. A full overwrite has no use for one.
    fn uses_watermark(&self) -> bool {
        let load = &self.config.load;
        let named = load.watermark_column.is_some() || load.watermark_expression.is_some();
        let filters = self.tracking == Tracking::Watermark || load.mode == LoadMode::IncrementalParameter;
        named && (filters || self.config.write_mode() == WriteMode::Merge)
    }

    pub(super) fn sequence_columns(&self) -> &[String] {
        self.config.load.cdc.as_ref().map_or(&[], |cdc| &cdc.sequence_columns)
    }

    /// The demand for all that is new after `progress`, or else for a range.
    pub(super) fn demand(&self, progress: &Progress, range: Option<Range>, now: SystemTime) -> Result<Demand> {
        let load = &self.config.load;
        let tracks_mark = self.tracking == Tracking::Watermark;
        let mut window = Window {
            column: load.watermark_column.clone(),
            expression: load.watermark_expression.clone(),
            watermark_type: load.watermark_type.clone().or(progress.watermark_type.clone()),
            format: load.watermark_format.clone(),
            timezone: load.watermark_timezone.clone(),
            now: Some(now).filter(|_| match load.on_future_watermark {
                OnFutureWatermark::Load => tracks_mark,
                OnFutureWatermark::Advance => false,
                OnFutureWatermark::Fail => true,
            }),
            ..Window::default()
        };
        let mut bounds = Bounds { mark: progress.mark, ..Bounds::default() };
        if let Some(range) = range {
            let through = [range.through, progress.mark].into_iter().flatten().min();
            (window.after, window.through, bounds.behind) = (range.after, through, range.after);
            bounds.remember =
                if progress.identity.is_some() { Remember::Above(progress.floor) } else { Remember::Nothing };
        } else if tracks_mark {
            if let (Some(mark), Some(name)) = (progress.mark, &window.watermark_type) {
                bounds.behind = Some(mark.saturating_sub(reach(load, self.plugins.codec(name, load)?.as_ref())?));
            }
            (window.after, bounds.remember) = (bounds.behind.max(progress.floor), Remember::InReach);
        }
        let tracking = if range.is_some() { Tracking::None } else { self.tracking };
        let reading = (
            &load.watermark_format,
            &self.config.source.reading_digest(),
            load.on_bad_watermark,
            self.quarantine.is_some(),
        );
        let request = PlanRequest {
            tracking,
            window: self.uses_watermark().then_some(window),
            cursor: progress.cursor.clone().filter(|_| tracking != Tracking::None),
            identity: progress.identity.clone(),
            whole_files: self.numbers_rows,
            stepping: false,
            preset: load.cdc.as_ref().and_then(|cdc| cdc.preset.clone()),
            keys: self.config.write.match_keys.clone(),
            settled: serde_json::Value::Null,
            on_file_change: load.on_file_change,
            most_files: None,
            reading: format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&reading)?)),
        };
        Ok(Demand { request, bounds, unwritten: progress.unwritten.clone() })
    }

    /// Asks the source, and refuses one that the state does not belong to.
    pub(super) async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let mut plan = ctx.until_cancelled(self.plugins.source.plan(ctx, request)).await??;
        plan.identity = self.config.stored_identity(&plan.identity);
        check_identity(request.identity.as_deref(), &plan.identity)?;
        if request.tracking == Tracking::Files && plan.ledger.is_none() && !plan.splits.is_empty() {
            return Err(Error::config("this source cannot load each file once")
                .with_hint("set `load.watermark_column`, in mode `incremental_watermark` or `cdc`"));
        }
        Ok(plan)
    }

    /// How a merge of the plan's rows picks a change for each key.
    pub(super) fn reduction(&self, plan: &Plan) -> Result<Reduction> {
        let (write, cdc) = (&self.config.write, self.config.load.cdc.as_ref());
        let own = plan.keys.iter().map(|key| self.config.transform.output_of(key).unwrap_or(key).to_owned());
        let keys = if write.match_keys.is_empty() { own.collect() } else { write.match_keys.clone() };
        if keys.is_empty() {
            return Err(
                Error::config("a merge needs keys, and the source names none").with_hint("set `write.match_keys`")
            );
        }
        Ok(Reduction {
            keys,
            pick: if write.on_match == OnMatch::Ignore { Pick::Earliest } else { Pick::Latest },
            soft_deletes: cdc.is_some_and(|cdc| cdc.on_delete == OnDelete::SoftDelete),
            reports_ties: self.preset.as_ref().is_some_and(|preset| !preset.upsert_wins_ties()),
        })
    }

    /// The job that reads `plan` for a target with these columns.
    pub(super) fn scan_job(
        &self,
        demand: &Demand,
        plan: &Plan,
        target: Option<&Schema>,
        goal: Goal,
    ) -> Result<ScanJob> {
        let window = demand.request.window.as_ref();
        let column = window.map(|window| window.column.as_deref().unwrap_or(EXPRESSION_COLUMN));
        let planned = column.and_then(|name| types::field(&plan.schema, name));
        let declared = self.declared.iter().find(|field| column.is_some_and(|name| same_name(field.name(), name)));
        let top_level = planned.as_ref().filter(|field| {
            plan.schema.fields().find(field.name()).is_some_and(|(_, top)| top == *field) && declared.is_none()
        });

        let hidden = self.preset.iter().flat_map(|preset| preset.metadata_columns()).collect();
        let mut rules =
            Rules::new(target, &self.declared, top_level.map(AsRef::as_ref), hidden, &self.config.transform)?;
        rules.start_from(&demand.unwritten);
        let intended = declared.filter(|field| Binding::of(field) == Binding::Declared).or(planned.as_ref());
        let intended = intended.filter(|field| !field.data_type().is_null());
        let intended = intended.zip(column).map(|(field, name)| Field::new(name, field.data_type().clone(), true));
        let reading = window.map(|window| Reading { window: window.clone(), intended: intended.into_iter().collect() });
        Ok(ScanJob {
            pipeline: self.config.name.clone(),
            load: self.config.load.clone(),
            on_malformed: self.on_malformed,
            quarantine: self.quarantine.is_some() && matches!(goal, Goal::Stage(_) | Goal::Runs(_)),
            shared: Arc::new(plan.shared.clone()),
            seen: rules.observe(&Fields::empty(), plan.schema.fields())?,
            rules,
            watermark: reading.map(|reading| (reading, Bounds { ceiling: plan.ceiling, ..demand.bounds })),
            remembered: Arc::default(),
            goal,
            idle_cores: false,
            checks_stored_watermark: false,
            uniform_files: false,
            holds_unfinished_files: false,
        })
    }

    /// What of `progress` still serves. Remembered rows are of no use to a merge, nor keys to an append or to other keys.
    pub(super) fn usable(&self, progress: &Progress, plan: &Plan, keys: Option<&[String]>) -> Result<Option<Progress>> {
        let remembered = &progress.remembered;
        let fits = match keys {
            Some(keys) => {
                remembered.rows.is_empty()
                    && (remembered.keys.is_empty() || remembered.key_columns == batches::folded_names(keys))
            }
            None => remembered.keys.is_empty(),
        };
        let mut columns = remembered.column_lists.iter().flatten().filter(|_| plan.is_one_table() && keys.is_none());
        if let Some(lost) = columns.find(|name| types::position(plan.schema.fields(), name).is_none()) {
            return Err(Error::state(format!(
                "the source lost the column `{lost}`, so rows that were loaded already cannot be told from new ones"
            ))
            .with_hint(crate::state::RECOVERY_HINT));
        }
        if fits {
            let stale = !remembered.keys.is_empty() && remembered.sequence_columns != self.sequence_columns();
            let resequenced = stale.then(|| Arc::new(remembered.resequenced(self.sequence_columns())));
            return Ok(resequenced.map(|remembered| Progress { remembered, ..progress.clone() }));
        }
        if keys.is_none() && remembered.keys.iter().any(|key| Some(key.mark) > progress.mark) {
            return Err(Error::state(
                "the pipeline was a merge, and an append would load its rows from the future again",
            )
            .with_hint(crate::state::RECOVERY_HINT));
        }
        Ok(Some(Progress { floor: progress.floor.max(progress.mark), remembered: Arc::default(), ..progress.clone() }))
    }
}
