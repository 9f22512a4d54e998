//! What a run did.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::{Error, Notice};

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// The target is up to date.
    #[default]
    Succeeded,
    /// See [`Report::error`].
    Failed,
}

/// The outcome of one run. Its JSON form is what `highwater run --json` prints.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The pipeline's name.
    pub pipeline: String,
    /// A UUID of this run's own.
    #[serde(default)]
    pub run_id: String,
    /// When it began, in RFC 3339.
    #[serde(default)]
    pub started_at: String,
    /// How the run ended.
    pub status: Status,
    /// Whether anything was committed, be it only state. A failed run with steps may have committed some.
    pub committed: bool,
    /// How many commits the run made.
    pub commits: u64,
    /// Whether this was a dry run, whose counts are those that a real run would have.
    pub dry_run: bool,
    /// False when the sink cannot carry state, so that delivery is at least once.
    pub exactly_once: bool,
    /// Wall time.
    pub seconds: f64,
    /// The mark before and after.
    pub watermark: WatermarkMove,
    /// What became of each row that was read.
    pub rows: RowCounts,
    /// What changed in the target.
    pub target: TargetCounts,
    /// How the columns of a target that was there already changed.
    #[serde(default)]
    pub schema_changes: Vec<SchemaChange>,
    /// What deserves a look, though the run went on.
    pub warnings: Vec<String>,
    /// The same, each with its code.
    #[serde(default)]
    pub notices: Vec<Notice>,
    /// Why the run failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

impl Report {
    /// The report of a pipeline that could not be started.
    pub fn failed(pipeline: impl Into<String>, error: Error) -> Self {
        Self { status: Status::Failed, error: Some(error), ..Self::begin(pipeline) }
    }

    /// The report of a run that begins now.
    pub(crate) fn begin(pipeline: impl Into<String>) -> Self {
        Self {
            pipeline: pipeline.into(),
            run_id: uuid::Uuid::new_v4().to_string(),
            started_at: chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true),
            ..Self::default()
        }
    }
}

/// A column that a run added to the target, removed from it, or gave another type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SchemaChange {
    /// Its name, or the dotted path of a nested field.
    pub column: String,
    /// Its SQL type before the run. `None` if it is new.
    pub from: Option<String>,
    /// Its SQL type after the run. `None` if it is gone.
    pub to: Option<String>,
}

/// The mark in canonical text, or the position of a source that owns one.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WatermarkMove {
    /// Before the run.
    pub prior: Option<String>,
    /// After the run.
    pub new: Option<String>,
}

/// `read` is the sum of the other counts. Rows that the source skipped unread are in none of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RowCounts {
    /// Rows that the source delivered, malformed ones included.
    pub read: u64,
    /// Handed to the sink.
    pub loaded: u64,
    /// Below the window.
    pub behind_watermark: u64,
    /// Inside the window, but loaded by an earlier run.
    pub already_loaded: u64,
    /// Above the window.
    pub beyond_window: u64,
    /// Replaced by a later change to the same key.
    pub superseded: u64,
    /// Changes whose operation is one to ignore.
    pub ignored: u64,
    /// Left out by `transform.where`.
    pub filtered: u64,
    /// With a watermark that could not be parsed.
    pub unparseable: u64,
    /// With no watermark.
    pub null_watermark: u64,
    /// Skipped by `on_malformed`.
    pub malformed: u64,
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.loaded += other.loaded;
        self.behind_watermark += other.behind_watermark;
        self.already_loaded += other.already_loaded;
        self.beyond_window += other.beyond_window;
        self.superseded += other.superseded;
        self.ignored += other.ignored;
        self.filtered += other.filtered;
        self.unparseable += other.unparseable;
        self.null_watermark += other.null_watermark;
        self.malformed += other.malformed;
    }
}

/// Rows of the target, and its version.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TargetCounts {
    /// Added.
    pub inserted: u64,
    /// Replaced by a newer version.
    pub updated: u64,
    /// Removed, or flagged by a soft delete.
    pub deleted: u64,
    /// Left as they were, since a merge found them equal to the source's.
    #[serde(default)]
    pub unchanged: u64,
    /// The target's version after the run, if it numbers them.
    #[serde(default)]
    pub version: Option<u64>,
}

impl AddAssign for TargetCounts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
        self.version = other.version.or(self.version);
    }
}
