//! Warnings for the changes after which a target quietly stops being a copy of its source: a column that is new, lost or
//! renamed, and a `transform` that is not the one by which the old rows were loaded.

use arrow::datatypes::{DataType, Fields};
use serde_json::Value;

use super::scan::{Goal, Scanned};
use super::steps::Step;
use super::transform::Transformer;
use super::type_change::RESCUED_COLUMN;
use super::write::Write;
use super::{Engine, schema_changes};
use crate::config::{OnMatch, OnNewColumn, Transform};
use crate::sink::Target;
use crate::state::{Author, Progress, Stored, Successor};
use crate::types::{self, same_name, storable_fields};
use crate::{Context, Error, Result, SchemaChange, codes};

impl Engine {
    /// Stands for `transform`, however the file spells it. A key that has its default does not count, so a later release
    /// may add keys.
    pub(super) fn transform_digest(&self) -> Result<String> {
        let mut transform = self.config.transform.clone();
        let transformer = Transformer::new(&self.config.transform, &[])?;
        if !transform.derive.iter().any(|(name, _)| transformer.reads(name)) {
            transform.derive.sort_by_key(|(name, _)| name.to_lowercase());
        }
        transform.rename.sort_by_key(|(name, _)| name.to_lowercase());

        let defaults = serde_json::to_value(Transform::default())?;
        let mut value = serde_json::to_value(&transform)?;
        if let Value::Object(keys) = &mut value {
            keys.retain(|key, value| defaults.get(key) != Some(value));
            keys.sort_keys();
        }
        Ok(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&serde_json::to_vec(&respelled(value))?)))
    }

    /// The warning lasts until a run or a repair commits, and so notes the new transform.
    pub(super) fn warn_of_changed_transform(&self, ctx: &Context, progress: &Progress, target: &Target) -> Result<()> {
        if target.has_rows && self.has_new_transform(progress)? {
            let unless =
                if matches!(self.write, Write::Append) { ", unless they come from files and have no key" } else { "" };
            let message = format!(
                "`transform` has changed, and the rows that are loaded already may differ from what it makes now. \
                 `--full-refresh` loads them again, and `highwater verify --repair` brings them in line{unless}"
            );
            ctx.warn_as(codes::TRANSFORM_CHANGED, message);
        }
        Ok(())
    }

    /// Whether the last commit was made with another `transform`.
    pub(super) fn has_new_transform(&self, progress: &Progress) -> Result<bool> {
        let Some(then) = &progress.transform else { return Ok(false) };
        Ok(*then != self.transform_digest()?)
    }

    /// The state that says that the target's rows agree with `transform`, unless it says so already.
    pub(super) fn state_for_new_transform(&self, stored: &Stored, progress: &Progress) -> Result<Option<Successor>> {
        if !self.has_new_transform(progress)? {
            return Ok(None);
        }
        let progress = Progress { transform: Some(self.transform_digest()?), ..progress.clone() };
        stored.successor(self.owner(), self.position.tracking(), &progress, &Author::Run, 0).map(Some)
    }

    /// Whether the engine writes `column` itself: an added column, or that of rescued values.
    pub(super) fn is_engine_column(&self, column: &str) -> bool {
        self.is_added_column(column) || same_name(column, RESCUED_COLUMN)
    }

    /// Whether a run leaves old rows as they are, though the source may have values for them in a new column.
    pub(super) fn leaves_old_rows(&self) -> bool {
        match &self.write {
            Write::ReplaceAll => false,
            Write::Merge(_) => !self.reads_everything() || self.config.write.on_match == OnMatch::Ignore,
            _ => true,
        }
    }

    fn reads_everything(&self) -> bool {
        !self.position.is_incremental() && !self.needs_range
    }

    /// The columns and nested fields that `fields` have and a target with the columns `old` lacks.
    pub(super) fn new_columns(&self, old: &Fields, fields: &Fields) -> Vec<SchemaChange> {
        let mut changes = schema_changes::between(old, fields);
        changes.retain(|change| change.from.is_none() && !self.is_engine_column(&change.column));
        changes
    }

    /// The columns and nested fields of the target that the source should have, and that `output` lacks.
    fn lost_columns(&self, old: &Fields, output: &Fields) -> Vec<SchemaChange> {
        let mut changes = schema_changes::between(old, output);
        changes.retain(|change| change.to.is_none() && !self.is_engine_column(&change.column));
        changes.retain(|change| self.source_path(&change.column).is_some());
        changes
    }

    /// Where the source has what the target has at `path`, unless the transform makes it or leaves it out.
    fn source_path(&self, path: &str) -> Option<String> {
        let (column, rest) = path.find('.').map_or((path, ""), |dot| path.split_at(dot));
        Some(format!("{}{rest}", self.config.transform.source_of(column)?))
    }

    /// What the transform makes of the columns that the plan names, whatever the target has.
    pub(super) fn planned_columns(&self, step: &Step) -> Result<Fields> {
        let job = self.scan_job(&step.demand, &step.plan, None, Goal::Survey)?;
        let mut transformer = Transformer::new(&job.rules.transform, &job.rules.hidden)?;
        Ok(job.rules.shape(job.seen.clone(), &mut transformer)?.output)
    }

    /// Warns of how the columns of a scan differ from the target's, for a run that writes its rows.
    pub(super) fn warn_of_columns(&self, ctx: &Context, step: &Step, scanned: &Scanned, target: &Target) -> Result<()> {
        let Some(schema) = &target.schema else { return Ok(()) };
        let (old, shape) = (storable_fields(schema.fields())?, &scanned.shape);
        if !target.has_rows || shape.seen.is_empty() {
            return Ok(());
        }
        let plan = &step.plan;
        // The scan gives a struct all the fields that it has in the target.
        let output = if plan.is_one_table() { self.planned_columns(step)? } else { shape.output.clone() };
        let mut new = self.new_columns(&old, &shape.staged());
        // The target's other columns may be another pipeline's.
        let mut lost = if target.other_pipelines.is_empty() { self.lost_columns(&old, &output) } else { Vec::new() };
        // Files may each have columns of their own. A table has them for all its rows.
        let is_table = plan.is_one_table() || self.config.load.current_rows == Some(true);
        let is_one_for_one = lost.len() == 1 && new.len() == 1;
        let is_likely = |gone: &SchemaChange, come: &SchemaChange| {
            let place = types::position(&old, &gone.column);
            let is_in_place = place.is_some() && place == types::position(&output, &come.column);
            if is_table { is_in_place || is_one_for_one } else { is_in_place && is_one_for_one }
        };
        for (old_name, new_name) in renames(&lost, &new, is_likely) {
            self.warn_of_rename(ctx, &old_name, &new_name);
            lost.retain(|change| change.column != old_name);
            new.retain(|change| change.column != new_name);
        }

        if !lost.is_empty() && (is_table || self.reads_everything()) {
            let refresh =
                if self.history_columns().is_some() { "" } else { "`--full-refresh` drops it from the target, and " };
            let message = format!(
                "the source no longer has {}, so the rows that are written from now on have NULL there. If it was \
                 renamed, map it back under `transform.rename`. If it is gone, {refresh}`on_warning: {{column_lost: ignore}}` \
                 keeps the column without this warning",
                listed(&lost)
            );
            ctx.warn_as(codes::COLUMN_LOST, message);
        }
        if !new.is_empty() && is_table && self.leaves_old_rows() && self.config.write.on_new_column == OnNewColumn::Warn
        {
            let message = format!(
                "the target gains {}, and its old rows have NULL there, whatever the source has for them. \
                 `highwater verify --repair` fills them; with `write.on_new_column: backfill`, a run does that itself",
                listed(&new)
            );
            ctx.warn_as(codes::NEW_COLUMN, message);
        }
        self.check_fractions(ctx, step, &old, scanned)
    }

    fn warn_of_rename(&self, ctx: &Context, old: &str, new: &str) {
        let cure = if old.contains('.') {
            "`--full-refresh` loads all rows with the new name".to_owned()
        } else {
            let in_source = self.source_path(new).unwrap_or_else(|| new.to_owned());
            format!(
                "`{in_source}: {old}` under `transform.rename` keeps the one column, and `--full-refresh` loads all rows \
                 with the new name"
            )
        };
        let message = format!(
            "the source has lost `{old}` and gained `{new}`, so it was probably renamed, which splits its values \
             between two columns. {cure}"
        );
        ctx.warn_as(codes::COLUMN_RENAMED, message);
    }

    /// Looks for integers that an expression reads, and that have fractions now. SQL treats whole numbers in its own way:
    /// `7 / 2` is 3, and the text of `7` has no `.0`.
    fn check_fractions(&self, ctx: &Context, step: &Step, target: &Fields, scanned: &Scanned) -> Result<()> {
        let in_source = |(path, data_type): (String, DataType)| Some((self.source_path(&path)?, data_type));
        let has_widened =
            |(path, before): &(String, DataType)| types::type_at(&scanned.shape.joined, path) != Some(before);
        let written = types::leaves(target).into_iter().filter(has_widened).filter_map(in_source);
        let mut changed: Vec<_> = written.chain(types::leaves(&step.demand.progress.unwritten)).collect();
        changed.retain(|(path, before)| {
            let now = types::type_at(&scanned.shape.seen, path);
            before.is_integer() && now.is_some_and(|now| now.is_numeric() && !now.is_integer())
        });
        if changed.is_empty() || !self.leaves_old_rows() {
            return Ok(());
        }
        let transform = &self.config.transform;
        let transformer = Transformer::new(transform, &[])?;
        let in_keys = transform.spelled_into(&self.derived_keys(&self.config.write.match_keys))?;
        for (path, _) in changed {
            if !types::cuts(&path).any(|(name, _)| transformer.reads(name)) {
                continue;
            }
            let is_declared = self.declared.iter().any(|field| same_name(field.name(), &path));
            if !is_declared && in_keys.iter().any(|column| same_name(column, &path)) {
                let message = format!(
                    "`{path}` had only integers and has a fraction now, so the keys that are derived from its text would \
                     change, as `7` becomes `7.0`"
                );
                return Err(
                    Error::data(message).with_hint(format!("declare `{path}` as `string` under `source.columns`"))
                );
            }
            let message = format!(
                "`{path}` is no longer an integer, so `transform` may make something else of the same value than it did \
                 for the old rows. `highwater verify` shows whether it does, and `--repair` brings them in line"
            );
            ctx.warn_as(codes::TRANSFORM_CHANGED, message);
        }
        Ok(())
    }
}

pub(super) fn listed(changes: &[SchemaChange]) -> String {
    changes.iter().map(|change| format!("`{}`", change.column)).collect::<Vec<_>>().join(", ")
}

/// The old and the new name of each `lost` column for which a `new` one of its type has come, if that `is_likely` to be it.
fn renames(
    lost: &[SchemaChange],
    new: &[SchemaChange],
    is_likely: impl Fn(&SchemaChange, &SchemaChange) -> bool,
) -> Vec<(String, String)> {
    let parent = |change: &SchemaChange| change.column.rsplit_once('.').map(|(parent, _)| parent.to_lowercase());
    let mut pairs = Vec::new();
    for gone in lost {
        let is_alike = |come: &&SchemaChange| come.to == gone.from && parent(come) == parent(gone);
        let come = new.iter().filter(is_alike).find(|come| is_likely(gone, come));
        pairs.extend(come.map(|come| (gone.column.clone(), come.column.clone())));
    }
    pairs
}

/// A part of the config without what does not change its meaning: unset keys, the order of a list of names, and the case
/// and spacing of names and SQL.
fn respelled(value: Value) -> Value {
    match value {
        Value::String(text) => plain_sql(&text).into(),
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(respelled).collect();
            if items.iter().all(Value::is_string) {
                items.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
            }
            items.into()
        }
        Value::Object(members) => {
            let set = members.into_iter().filter(|(_, value)| !value.is_null());
            set.map(|(key, value)| (key.to_lowercase(), respelled(value))).collect()
        }
        other => other,
    }
}

/// Outside quotes, in lower case and with a space only between two words.
fn plain_sql(sql: &str) -> String {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut plain = String::new();
    let mut open_quote = None;
    let mut follows_space = false;
    for character in sql.chars() {
        if let Some(quote) = open_quote {
            plain.push(character);
            open_quote = (character != quote).then_some(quote);
        } else if !character.is_whitespace() {
            if follows_space && is_in_word(character) && plain.ends_with(is_in_word) {
                plain.push(' ');
            }
            plain.extend(character.to_lowercase());
            open_quote = matches!(character, '\'' | '"' | '`').then_some(character);
        }
        follows_space = character.is_whitespace();
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::plain_sql;

    #[test]
    fn case_and_spacing_count_only_inside_quotes() {
        assert_eq!(plain_sql(" UPPER( a )  ||\n' X  y' is NOT null\n"), "upper(a)||' X  y'is not null");
        assert_ne!(plain_sql("a = 'it''s  X'"), plain_sql("a = 'it''s x'"));
    }
}
