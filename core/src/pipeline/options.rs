//! What the operations of a pipeline take and return.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::Serialize;

/// How one run differs from the usual.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Read, and report the counts of a real run, but create nothing.
    pub dry_run: bool,
    /// A first run against an empty target: rows and state are replaced in one commit.
    pub full_refresh: bool,
    /// Let an append without state add to a target that has rows, or replace those of a pipeline without a position.
    pub allow_existing: bool,
    /// The first watermark of a backfill, or of the window of `incremental_parameter`.
    pub from: Option<String>,
    /// The first watermark after it.
    pub to: Option<String>,
}

/// How a mark is set.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct SetStateOptions {
    /// Let the mark of an append go down, so that rows load twice.
    pub allow_existing: bool,
    /// The tool that the mark comes from, for the history.
    pub imported_from: Option<String>,
}

/// How a target is maintained.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct MaintainOptions {
    /// Keep the files that were in use this recently. `None` leaves it to the target's own setting.
    pub retention: Option<Duration>,
    /// Count, but change nothing.
    pub dry_run: bool,
}

/// What maintenance did.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct MaintainReport {
    /// The pipeline's name.
    pub pipeline: String,
    /// Small files that were rewritten into large ones.
    pub files_compacted: u64,
    /// Replaced, orphaned and old state files that were deleted.
    pub files_deleted: u64,
    /// Their size.
    pub bytes_deleted: u64,
    /// What deserves a look.
    pub warnings: Vec<String>,
}

/// What the next run would start with.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Preview {
    /// The target's columns, as far as the rows that were read show them.
    pub schema: SchemaRef,
    /// The first rows in the window, transformed. The changes of a merge are not yet reduced by key.
    pub rows: RecordBatch,
    /// The mark, or the position of a source that owns one.
    pub watermark: Option<String>,
    /// The window, in words.
    pub window: String,
    /// How many splits the run would read.
    pub splits: usize,
    /// Whether the target is there already.
    pub target_exists: bool,
    /// What deserves a look.
    pub warnings: Vec<String>,
}

/// One state of a pipeline. Its JSON form is what `highwater state show --json` prints.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize)]
#[non_exhaustive]
pub struct StateSummary {
    /// The pipeline's name.
    pub pipeline: String,
    /// The mark in canonical text, or the position of a source that owns one.
    pub watermark: Option<String>,
    /// The column or expression that the mark is a value of.
    pub watermark_column: Option<String>,
    /// Its type.
    pub watermark_type: Option<String>,
    /// The identity of the source.
    pub source: Option<String>,
    /// Counts the pipeline's commits. 0 if it has made none.
    pub sequence: u64,
    /// When it was committed, in RFC 3339.
    pub written_at: Option<String>,
    /// What committed it: `run`, `full refresh`, `set`, `reset`, `rebind`, or `import from` a tool.
    pub written_by: Option<String>,
    /// The rows that came with it.
    pub rows_loaded: u64,
    /// The loaded rows that a later window will see again.
    pub remembered_rows: u64,
    /// What deserves a look.
    pub warnings: Vec<String>,
}
