//! Choosing how one table of a database is loaded. Only a key together with a time of the last change allows a watermark.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;

use super::stamps;
use crate::arrow::datatypes::{DataType, Field};
use crate::cli::init::columns;
use crate::cli::init::yaml::Yaml;
use crate::cli::sample;
use crate::source::{Chunk, EXPRESSION_COLUMN, Plan, PlanRequest, Purpose, ReadRequest, Source, Tracking};
use crate::tables::Catalog;
use crate::watermark::{CodecOptions, FormatGuess, Window, guess_formats};
use crate::{Context, Error, Result, registry};

/// A table that does not answer within this time is taken to be locked.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

const LOG_PRESET: &str = "postgres_log";

/// How many rows show the format of times that are stored as text.
const SAMPLED_ROWS: usize = 1000;

pub(super) struct Strategy {
    key: Option<Key>,
    load: Load,
}

struct Key {
    columns: Vec<String>,
    /// Where it comes from, as a sentence.
    origin: &'static str,
}

enum Load {
    Full { reason: String },
    Watermark(Watermark),
    Log,
}

struct Watermark {
    changed: Field,
    /// The SQL that takes the time of creation where `changed` is NULL.
    expression: Option<String>,
    /// For a column of text.
    format: Option<FormatGuess>,
    /// A later row may come without a time.
    allows_null: bool,
}

impl Strategy {
    pub(super) fn unknown() -> Self {
        Self { key: None, load: Load::full("It could not be read when this file was written") }
    }

    /// `given` is a key that the user named.
    pub(super) async fn choose(
        ctx: &Context,
        source: Arc<dyn Source>,
        catalog: &dyn Catalog,
        given: &[String],
    ) -> Result<Self> {
        let plan = plan_in_time(ctx, source.as_ref(), &PlanRequest::default()).await?;
        let Some(key) = key_of(&plan, given) else {
            return Ok(Self { key: None, load: Load::full("It is a view or has no key") });
        };
        if given.is_empty() && key.has_null(ctx, source.as_ref(), &plan).await? {
            return Ok(Self { key: None, load: Load::full("Some rows have NULL in the primary key") });
        }
        let is_enforced = plan.unique_keys.iter().any(|unique| unique.iter().all(|name| key.columns.contains(name)));
        let load = if is_enforced {
            Load::choose(ctx, &source, catalog, &plan).await?
        } else {
            Load::full("The database does not keep the key unique")
        };
        Ok(Self { key: Some(key), load })
    }

    /// Following the log. It fails with what the server or the table lacks for that.
    pub(super) async fn of_log(ctx: &Context, source: &dyn Source, given: &[String]) -> Result<Self> {
        let mut request = PlanRequest::default();
        (request.tracking, request.purpose) = (Tracking::Cursor, Purpose::Check);
        (request.preset, request.keys) = (Some(LOG_PRESET.to_owned()), given.to_vec());
        plan_in_time(ctx, source, &request).await?;
        let key = (!given.is_empty()).then(|| Key { columns: given.to_vec(), origin: "From `--key`." });
        Ok(Self { key, load: Load::Log })
    }

    pub(super) fn write_load(&self, yaml: &mut Yaml) {
        match &self.load {
            Load::Full { reason } => yaml.set("mode", "full", &format!("{reason}, so every run reads every row.")),
            Load::Watermark(watermark) => watermark.write(yaml),
            Load::Log => {
                yaml.set("mode", "cdc", "The server keeps its log until a run has read it, or `highwater detach`.");
                yaml.set_raw("cdc", &format!("{{preset: {LOG_PRESET}}}"), "");
            }
        }
    }

    pub(super) fn write_write(&self, yaml: &mut Yaml) {
        self.write_mode(yaml);
        // Under a watermark, rows that were only hidden for a while would never come back.
        if matches!(self.load, Load::Full { .. }) {
            yaml.set_raw("allow_empty", "true", "A table that is emptied empties its target, until it has rows again.");
        }
    }

    fn write_mode(&self, yaml: &mut Yaml) {
        let key = match (&self.key, &self.load) {
            (Some(key), _) => key,
            (None, Load::Log) => return yaml.set("mode", "merge", "By the table's replica identity."),
            (None, _) => return yaml.set("mode", "overwrite", ""),
        };
        yaml.set("mode", "merge", "");
        yaml.set_list("match_keys", &key.columns, key.origin);
        match self.load {
            Load::Full { .. } => yaml.set("on_no_match_source", "delete", "Only the rows that differ are written."),
            Load::Log => {}
            Load::Watermark(_) => yaml.set("on_new_column", "backfill", "Old rows get their values of a new column."),
        }
    }
}

async fn plan_in_time(ctx: &Context, source: &dyn Source, request: &PlanRequest) -> Result<Plan> {
    let plan = tokio::time::timeout(LONGEST_WAIT, source.plan(ctx, request)).await;
    plan.map_err(|_| Error::io(format!("no answer within {LONGEST_WAIT:?}, as if it were locked")))?
}

/// A primary key counts only if it is enforced, since a merge would fold the rows that share one.
fn key_of(plan: &Plan, given: &[String]) -> Option<Key> {
    if !given.is_empty() {
        return Some(Key { columns: given.to_vec(), origin: "From `--key`." });
    }
    let is_primary = |unique: &Vec<String>| unique.iter().all(|name| plan.keys.contains(name));
    if plan.unique_keys.iter().any(is_primary) {
        return Some(Key { columns: plan.keys.clone(), origin: "The primary key." });
    }
    let shortest = plan.unique_keys.iter().min_by_key(|unique| unique.len())?;
    Some(Key { columns: shortest.clone(), origin: "A unique key without NULLs." })
}

impl Key {
    /// SQLite lets any number of rows have NULL in a primary key that is not declared NOT NULL.
    async fn has_null(&self, ctx: &Context, source: &dyn Source, plan: &Plan) -> Result<bool> {
        let allows_null = |name: &String| plan.schema.field_with_name(name).is_ok_and(Field::is_nullable);
        if !self.columns.iter().any(allows_null) {
            return Ok(false);
        }
        let mut request = PlanRequest::default();
        request.columns = Some(self.columns.clone());
        delivers_null(ctx, source, &request, &self.columns).await
    }
}

/// Whether the source answers `request` with a NULL in any of `columns`.
async fn delivers_null(ctx: &Context, source: &dyn Source, request: &PlanRequest, columns: &[String]) -> Result<bool> {
    let plan = plan_in_time(ctx, source, request).await?;
    let shared = Arc::new(plan.shared);
    for split in plan.splits {
        let mut request = ReadRequest::new(split);
        request.shared = shared.clone();
        let mut chunks = source.read(ctx, &request).await?;
        while let Some(chunk) = chunks.try_next().await? {
            let Chunk::Rows(batch) = chunk else { continue };
            if columns.iter().filter_map(|name| batch.column_by_name(name)).any(|it| it.logical_null_count() > 0) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

impl Load {
    fn full(reason: impl Into<String>) -> Self {
        Self::Full { reason: reason.into() }
    }

    async fn choose(ctx: &Context, source: &Arc<dyn Source>, catalog: &dyn Catalog, plan: &Plan) -> Result<Self> {
        let times = || plan.schema.fields().iter().filter(|field| may_hold_times(field));
        let created = times().find(|field| stamps::is_time_of_creation(field.name()));
        let mut changes = times().filter(|field| stamps::is_time_of_change(field.name()));
        let Some(changed) = changes.next() else {
            return Ok(Self::full(match created {
                Some(created) => format!("{} does not move when a row is updated", created.name()),
                None => "No column tells when a row was updated".to_owned(),
            }));
        };
        let name = changed.name();
        if let Some(rival) = changes.next() {
            return Ok(Self::full(format!("Either {name} or {} may be what every update sets", rival.name())));
        }
        let mut watermark = Watermark {
            changed: Field::clone(changed),
            expression: None,
            format: None,
            allows_null: changed.is_nullable(),
        };
        if let Some(created) = created
            && changed.is_nullable()
            && created.data_type() == changed.data_type()
        {
            watermark.allows_null = created.is_nullable();
            let (changed, created) = (spelled(catalog, name), spelled(catalog, created.name()));
            watermark.expression = Some(format!("coalesce({changed}, {created})"));
        }
        if *changed.data_type() == DataType::Utf8 {
            watermark.format = format_of(ctx, source.clone(), name).await?;
            if watermark.format.is_none() {
                return Ok(Self::full(format!("{name} is text, whose values show no one format of time")));
            }
        }
        if changed.is_nullable() && watermark.expression.is_none() && is_empty(ctx, source.clone()).await? {
            return Ok(Self::full(format!("{name} allows NULL, and there is no row to show that it is always set")));
        }
        if watermark.finds_null(ctx, source.as_ref()).await? {
            return Ok(Self::full(format!("Some rows have no time in {name}")));
        }
        Ok(Self::Watermark(watermark))
    }
}

fn may_hold_times(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8)
}

/// A name of several small words is the same in any database, and is none of its reserved words.
fn spelled(catalog: &dyn Catalog, column: &str) -> String {
    let is_plain = column.contains('_') && column.chars().all(|c| c.is_ascii_lowercase() || c == '_');
    if is_plain { column.to_owned() } else { catalog.quote(column) }
}

async fn is_empty(ctx: &Context, source: Arc<dyn Source>) -> Result<bool> {
    Ok(sample::read_from(ctx, source, usize::MAX, 1).await?.rows() == 0)
}

/// The only format that reads a sample of the column.
async fn format_of(ctx: &Context, source: Arc<dyn Source>, column: &str) -> Result<Option<FormatGuess>> {
    let profile = columns::profile(&sample::read_from(ctx, source, 1, SAMPLED_ROWS).await?);
    let values: Vec<_> = profile.into_iter().filter(|it| it.name == column).flat_map(|it| it.values).collect();
    let mut guesses = if values.is_empty() { Vec::new() } else { guess_formats(&values) };
    Ok(if guesses.len() == 1 { guesses.pop() } else { None })
}

impl Watermark {
    fn type_name(&self) -> &'static str {
        match (&self.format, self.changed.data_type()) {
            (Some(guess), _) => guess.watermark_type,
            (None, DataType::Date32) => "date",
            (None, _) => "timestamp",
        }
    }

    /// Whether any row of the table has no watermark. A source delivers such rows whatever the window, so it is asked
    /// for one that begins now, and holds hardly any others.
    async fn finds_null(&self, ctx: &Context, source: &dyn Source) -> Result<bool> {
        let mut window = Window::default();
        match &self.expression {
            Some(sql) => window.expression = Some(sql.clone()),
            None => window.column = Some(self.changed.name().clone()),
        }
        window.watermark_type = Some(self.type_name().to_owned());
        window.format = self.format.as_ref().and_then(|guess| guess.format.clone());
        window.after = registry::codec(self.type_name(), &CodecOptions::default())?.clock(SystemTime::now());
        let column = window.column.clone().unwrap_or_else(|| EXPRESSION_COLUMN.to_owned());
        let mut request = PlanRequest::default();
        request.window = Some(window);
        delivers_null(ctx, source, &request, &[column]).await
    }

    fn write(&self, yaml: &mut Yaml) {
        let name = self.changed.name();
        yaml.set("mode", "incremental_watermark", "");
        match &self.expression {
            Some(sql) => {
                let comment = format!("{name} may be NULL until an update. Every update must set it.");
                yaml.set("watermark_expression", sql, &comment);
            }
            None => yaml.set("watermark_column", name, "Every insert and update must set it."),
        }
        // SQLite gives an expression no type.
        if self.format.is_some() || self.expression.is_some() {
            yaml.set("watermark_type", self.type_name(), "");
        }
        if let Some(format) = self.format.as_ref().and_then(|guess| guess.format.as_ref()) {
            yaml.set("watermark_format", format, "");
        }
        if self.allows_null {
            let comment = "No row lacks a time now. One that does would never load: use `mode: full` then.";
            yaml.set("on_bad_watermark", "fail", comment);
        }
        let (lookback, reason) = match self.changed.data_type() {
            _ if self.type_name() == "date" => ("2d", "The column has no time of day."),
            DataType::Timestamp(_, Some(_)) => ("15m", "It must be longer than the longest transaction."),
            _ => ("75m", "It must be longer than the longest transaction, and a local clock may go back an hour."),
        };
        yaml.set_raw("watermark_lookback", lookback, reason);
        let deletes = "Each run reads the keys too, and removes those that are gone. A mass delete stops it.";
        yaml.set_raw("detect_deletes", "true", deletes);
    }
}
