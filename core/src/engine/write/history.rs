//! Keeping a row for each version of a key. This decides what stamps the versions and which columns tell them apart, and
//! [`engine::merge`](crate::engine::merge) carries it out.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use crate::config::{self, LoadMode, PipelineConfig, WriteMode};
use crate::engine::audit::Audit;
use crate::engine::merge::history::{Clock, History, HistoryColumns, Placing, StampType};
use crate::engine::merge::{Fold, MergeJob, MergeRules, SortedRun, StoredOrder};
use crate::engine::pass::{Pass, Read};
use crate::engine::stored_watermark::StoredWatermark;
use crate::engine::{Engine, Position, batches, transform};
use crate::sink::{Receipt, Target, WriteKind};
use crate::types::{self, position, same_name, sql_name, storable_fields};
use crate::{Error, Result, codes};

const START_ONE: &str =
    "to start a history, give the pipeline a new `target.path`; its first run opens a version of each row";

impl From<&config::History> for HistoryColumns {
    fn from(config: &config::History) -> Self {
        Self { from: config.from_column.clone(), to: config.to_column.clone(), current: config.current_column.clone() }
    }
}

impl HistoryColumns {
    /// Those of a pipeline that keeps history.
    pub(crate) fn of(config: &PipelineConfig) -> Option<Self> {
        (config.write_mode() == WriteMode::History).then(|| (&config.write.history).into())
    }
}

impl Engine {
    pub(crate) fn history_columns(&self) -> Option<HistoryColumns> {
        HistoryColumns::of(&self.config)
    }

    /// Refuses to keep history in a table whose rows are no versions.
    pub(in crate::engine) fn check_history_table(&self, target: &Target) -> Result<()> {
        let (Some(columns), Some(schema), true) = (self.history_columns(), &target.schema, target.has_rows) else {
            return Ok(());
        };
        let Some(absent) = columns.all().into_iter().find(|name| position(schema.fields(), name).is_none()) else {
            return Ok(());
        };
        Err(Error::state(format!("the target is not a history table: it has rows, and no column `{absent}`"))
            .with_hint(format!("{START_ONE}. If the columns have other names, set them under `write.history`")))
    }

    fn clock(&self) -> Clock {
        if self.config.load.mode == LoadMode::Full {
            Clock::RunStart
        } else if self.config.has_watermark() {
            Clock::Watermark
        } else if self.preset.as_ref().is_some_and(|preset| preset.commit_time_column().is_some()) {
            Clock::CommitTime
        } else {
            Clock::RunStart
        }
    }
}

/// Refuses rows that have a column with the name of one of the history's.
pub(super) fn check_names(columns: &HistoryColumns, output: &Fields) -> Result<()> {
    let keys = ["from_column", "to_column", "current_column"];
    match columns.all().into_iter().zip(keys).find(|(name, _)| position(output, name).is_some()) {
        Some((name, key)) => Err(Error::data(format!("the source has a column `{name}`, which the history needs"))
            .with_hint(format!("choose another `write.history.{key}`, or rename the source's under `transform`"))),
        None => Ok(()),
    }
}

impl Pass<'_> {
    /// `None` if nothing has shown the watermark's type yet, and so there is nothing to stamp.
    fn stamp_type(&self, read: &Read) -> Option<StampType> {
        if self.engine.clock() != Clock::Watermark {
            return Some(StampType::Timestamp);
        }
        if self.engine.plugins.codec.is_some() {
            return Some(StampType::Decimal);
        }
        let spec = read.job.watermark.as_ref()?;
        let name = read.scanned.tally.watermark_type.clone().or(spec.window.watermark_type.clone());
        Some(StampType::of_watermark(&name.or_else(|| spec.intended_type())?))
    }

    /// `fields` with the history's columns, unless they have them or are none.
    pub(super) fn with_history_columns(&self, read: &Read, columns: &HistoryColumns, fields: Fields) -> Result<Fields> {
        let (Some(stamp_type), false) = (self.stamp_type(read), fields.is_empty()) else { return Ok(fields) };
        let data_types = [stamp_type.data_type(), stamp_type.data_type(), DataType::Boolean];
        let mut all = fields.to_vec();
        for (name, data_type) in columns.all().into_iter().zip(data_types) {
            match position(&fields, name).map(|index| fields[index].data_type()) {
                None => all.push(Arc::new(Field::new(name, data_type, true))),
                Some(stored) if *stored == data_type => {}
                Some(stored) => {
                    let (stored, wanted) = (sql_name(stored), sql_name(&data_type));
                    let message =
                        format!("the target's `{name}` is {stored}, and this pipeline's history needs {wanted}");
                    return Err(Error::state(message).with_hint(format!("stamp versions as before; or, {START_ONE}")));
                }
            }
        }
        Ok(all.into())
    }

    /// How this pass keeps history in a target that ends with `fields`. A refresh and a repair `restate` the source.
    pub(super) fn history(&self, read: &Read, fold: &Fold, fields: &Fields, restates: bool) -> Result<Option<History>> {
        let Self { engine, kind, .. } = *self;
        let Some(columns) = engine.history_columns() else { return Ok(None) };
        let stamp_type = self.stamp_type(read).ok_or_else(crate::engine::type_unknown)?;
        let clock = engine.clock();
        let is_snapshot = fold.current_rows || engine.config.load.mode == LoadMode::Full;
        let placing = match clock {
            _ if is_snapshot => Placing::Snapshot,
            Clock::Watermark => Placing::ByStamp,
            _ if restates && self.target.has_rows => Placing::Snapshot,
            Clock::CommitTime | Clock::RunStart => Placing::InSequence,
        };
        let mark = self.progress.mark.max(read.scanned.tally.highest).unwrap_or_default();
        let now = match (placing, stamp_type.of_time(kind.stamp.started.into()), &read.scanned.tally.watermark_type) {
            // Later changes go where their stamps say, and none of them may find its key closed after it.
            (Placing::ByStamp, _, Some(name)) => stamp_type.of_mark(mark.saturating_sub(engine.overlap(name)?)),
            (Placing::InSequence | Placing::Snapshot, Some(now), _) => now,
            _ => stamp_type.of_mark(mark),
        };

        let mut uncompared = transform::volatile_columns(&engine.config.transform, self.schema())?;
        uncompared.extend(engine.config.write.audit_columns.iter().map(|(name, _)| name.clone()));
        let mut tracked = self.tracked(read, fields, &uncompared)?;
        // Such rows are read whether or not they have changed, so a column that is new to them is no change.
        if let (Placing::Snapshot, Some(before)) = (placing, self.schema()) {
            tracked = among(&tracked, &storable_fields(before.fields())?);
        }
        if placing == Placing::Snapshot {
            self.warn_of_untyped(&read.scanned.shape.joined, "");
        }
        let deleted_at = Audit::new(&engine.config, &kind.stamp).deleted_at();
        // Versions that an earlier mode has stamped by the clock would stay open above the changes that follow.
        let is_first_pass = self.progress.mark.is_none() && self.target.other_pipelines.is_empty();
        let reads_all = read.step.demand.step_end.is_none() && read.step.plan.waiting.is_empty() && !read.next.again;
        let takes_over = is_first_pass && reads_all && engine.position == Position::Watermark;
        let is_whole_log = placing == Placing::ByStamp && (restates || takes_over);
        Ok(Some(History {
            columns,
            stamp_type,
            clock,
            placing,
            restates,
            is_whole_log,
            now,
            tracked,
            uncompared,
            deleted_at,
        }))
    }

    /// A column that has had no value is not in the target, so it cannot be told from one that is added later.
    fn warn_of_untyped(&self, fields: &Fields, parent: &str) {
        for field in fields {
            let path = format!("{parent}{}", field.name());
            match field.data_type() {
                DataType::Struct(children) => self.warn_of_untyped(children, &format!("{path}.")),
                data_type if types::settled(data_type).is_some() => {}
                _ => self.ctx.warn_as(
                    codes::UNTYPED_COLUMN,
                    format!(
                        "`{path}` has had no value, so its first ones will count as an added column, and open no \
                         version. Give it a type under `source.columns`"
                    ),
                ),
            }
        }
    }

    /// Refuses any other write to a history table. Nothing but the names of its columns shows that it is one.
    pub(in crate::engine) fn check_is_no_history(&self, read: &Read) -> Result<()> {
        let (None, Some(schema)) = (self.engine.history_columns(), &self.target.schema) else { return Ok(()) };
        let columns = HistoryColumns::from(&config::History::default());
        let own = self.progress.merged_columns.as_deref().unwrap_or_default();
        let is_added = |name: &&String| {
            position(schema.fields(), name).is_some()
                && position(&read.scanned.shape.output, name).is_none()
                && !own.contains(name)
        };
        if read.scanned.shape.output.is_empty() || !self.target.has_rows || !columns.all().iter().all(is_added) {
            return Ok(());
        }
        Err(Error::state("the target is a history table, and this write would ruin its versions").with_hint(
            "set `write.mode: history`, or choose another `target.path`. If `valid_from`, `valid_to` and `is_current` \
             are the source's own columns, which it has lost, `derive` one of them as NULL",
        ))
    }

    /// The watermarks that the rows of a history have, by which it knows when each version was last seen.
    pub(super) fn stored_marks(&self, read: &Read, history: &History, fields: &Fields) -> Result<Option<StoredOrder>> {
        match (history.clock, &read.scanned.tally.watermark_type) {
            (Clock::Watermark, Some(name)) => StoredOrder::of(self.engine, name, &batches::schema(fields)),
            _ => Ok(None),
        }
    }

    /// Stages the versions that make the open rows equal to `read`. `runs` are the changes to the keys that differ.
    pub(in crate::engine) async fn repair_history(
        &self,
        read: &Read,
        fold: &Fold,
        fields: &Fields,
        runs: &[SortedRun],
    ) -> Result<Vec<Receipt>> {
        let fold = Fold { keeps_history: true, partial_updates: false, ..fold.clone() };
        let Some(history) = self.history(read, &fold, fields, true)? else { return Ok(Vec::new()) };
        let stored_order = self.stored_marks(read, &history, fields)?;
        let rules = MergeRules { history: Some(history), fold, stored_order, ..MergeRules::default() };
        let job = MergeJob::new(self.ctx, self.runner, self.target, WriteKind::Edit, fields.clone(), rules).await?;
        Ok(job.stage(self.ctx, self.runner, runs).await?.receipts)
    }

    /// The columns in which a difference opens a version.
    fn tracked(&self, read: &Read, fields: &Fields, uncompared: &[String]) -> Result<Fields> {
        let config = &self.engine.config;
        let schema = batches::schema(fields);
        let known = batches::schema(&read.scanned.shape.joined);
        let ignored = &config.write.history.ignore;
        if let Some(name) = ignored.iter().find(|name| types::field(&known, name).is_none()) {
            return Err(types::missing("column", name, &schema).at("`write.history.ignore`"));
        }
        let paths = uncompared.iter().chain(config.added_columns());
        Ok(paths.fold(self.without_ignored(fields)?, |fields, path| without(&fields, path)))
    }

    /// `fields`, less those whose change only updates the open version: the watermark and `write.history.ignore`.
    pub(in crate::engine) fn without_ignored(&self, fields: &Fields) -> Result<Fields> {
        let config = &self.engine.config;
        let watermark = StoredWatermark::find(config, &batches::schema(fields))?.map(|watermark| watermark.path);
        let paths = config.write.history.ignore.iter().chain(&watermark);
        Ok(paths.fold(fields.clone(), |fields, path| without(&fields, path)))
    }
}

/// `fields` less the one at a dotted path.
fn without(fields: &Fields, path: &str) -> Fields {
    let trimmed = |field: &FieldRef| {
        let mut heads = path.match_indices('.').map(|(dot, _)| (&path[..dot], &path[dot + 1..]));
        match (field.data_type(), heads.find(|(head, _)| same_name(head, field.name()))) {
            (DataType::Struct(children), Some((_, rest))) => {
                Arc::new(field.as_ref().clone().with_data_type(DataType::Struct(without(children, rest))))
            }
            _ => field.clone(),
        }
    };
    fields.iter().filter(|field| !same_name(field.name(), path)).map(trimmed).collect()
}

/// `fields` less those, at any depth, that `known` lack.
fn among(fields: &Fields, known: &Fields) -> Fields {
    fields.iter().filter_map(|field| Some(narrowed(field, &known[position(known, field.name())?]))).collect()
}

fn narrowed(field: &FieldRef, known: &FieldRef) -> FieldRef {
    let data_type = match (field.data_type(), known.data_type()) {
        (DataType::Struct(children), DataType::Struct(known)) => DataType::Struct(among(children, known)),
        (DataType::List(item), DataType::List(known)) => DataType::List(narrowed(item, known)),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
