//! What a source is asked before a read, what it answers, and how it moves its cursor afterwards.

use std::any::Any;
use std::sync::{Arc, Mutex};

use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Split;
use crate::config::OnFileChange;
use crate::files::{FileInfo, ledger};
use crate::storage::Location;
use crate::watermark::{Mark, Window};
use crate::{Context, Result};

/// How a pipeline knows what is new.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tracking {
    /// It does not: a full load or a backfill. No cursor is given or kept.
    #[default]
    None,
    /// By a watermark. A cursor, such as a ledger, only saves work.
    Watermark,
    /// Each file is loaded once. The source calls [`FileSet::plan`](crate::files::FileSet::plan) or [`Plan::track_files`].
    Files,
    /// The source owns its position, and reads what comes after its cursor.
    Cursor,
}

/// What becomes of a plan's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Purpose {
    /// They are only looked at, as by a preview, a dry run or `verify`. The source must stay as it is.
    #[default]
    Look,
    /// `highwater check` wants none of them. The source must stay as it is, and may plan no splits.
    Check,
    /// They are committed with the cursor. The source may set up what it needs to go on from there.
    Load,
}

/// What a source keeps between runs. It commits with the rows, and holds no secret.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Cursor {
    /// The position for people to read: a version, a file number, a token. It is the report's watermark under
    /// [`Tracking::Cursor`]. After `state set` it is all that the cursor holds.
    pub position: Option<String>,
    /// Anything else that is small.
    pub data: Value,
    /// Anything large. A segment that the last cursor had too is not written again.
    pub segments: Vec<Bytes>,
}

impl Cursor {
    /// A cursor that is only a position.
    pub fn at(position: impl ToString) -> Self {
        Self { position: Some(position.to_string()), ..Self::default() }
    }

    /// Sets [`data`](Self::data).
    #[must_use]
    pub fn with_data(mut self, data: Value) -> Self {
        self.data = data;
        self
    }
}

/// What [`Source::plan`](super::Source::plan) is asked for.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PlanRequest {
    /// How the pipeline knows what is new.
    pub tracking: Tracking,
    /// The watermark and the range of it that is wanted, if the pipeline has one.
    pub window: Option<Window>,
    /// The cursor of the last commit. `None` on a first run.
    pub cursor: Option<Cursor>,
    /// The identity that the cursor belongs to. The engine refuses a plan with another identity, so a source that
    /// finds it changed may return that plan without splits.
    pub identity: Option<String>,
    /// The pipeline uses `_row`: each file must be one split, read from its first row with none skipped.
    pub whole_files: bool,
    /// The pipeline has a `step`, so [`Plan::lowest`] is worth finding.
    pub stepping: bool,
    /// The `cdc.preset` in use.
    pub preset: Option<String>,
    /// The source's columns that a merge matches rows by or derives its keys from, as far as the config names them. A
    /// source that infers types must not give two different texts of one of these the same value.
    pub keys: Vec<String>,
    /// If set, only these columns are wanted. Leaving out the others is an optimisation, and is done through
    /// [`Plan::schema`] and what the splits say.
    pub columns: Option<Vec<String>>,
    /// What earlier runs [settled](Plan::settled). `Null` on a first run, and for a pipeline without state.
    pub settled: Value,
    /// What becomes of the rows.
    pub purpose: Purpose,
    /// Under [`Tracking::Files`], what to do about a loaded file that has changed.
    pub(crate) on_file_change: OnFileChange,
    /// Under [`Tracking::Files`], a file must not be loaded before one that precedes it by name.
    pub(crate) files_in_order: bool,
    /// A file that was read holds nothing new up to here, even if the window starts lower for a file that was not.
    pub(crate) read_through: Option<Mark>,
    /// Under [`Tracking::Files`], the most files to take in one pass.
    pub(crate) most_files: Option<usize>,
    /// Stands for how the watermark is read. A ledger that was written under another is void.
    pub(crate) reading: String,
}

/// What a source will deliver.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Plan {
    /// What the state belongs to: a table's id, a query, a path as written. It holds no secret.
    pub identity: String,
    /// The columns, if they are known before reading. Otherwise empty.
    pub schema: SchemaRef,
    /// The splits, in the source's order.
    pub splits: Vec<Split>,
    /// Data that every split needs. It holds no secret.
    pub shared: Value,
    /// The cursor once every split is read, if that is known already.
    pub cursor: Option<Cursor>,
    /// For a live source that is read by several statements: its highest watermark now that is not above
    /// [`Window::ceiling`]. The mark will not pass it, so a row that moves during the read is not skipped.
    pub ceiling: Option<Mark>,
    /// When [stepping](PlanRequest::stepping): the lowest watermark above [`PlanRequest::window`]'s lower bound, if
    /// that is cheap to find. The source is then asked again with an upper bound. Without it the engine reads to see.
    pub lowest: Option<Mark>,
    /// The source's own key, which is the default of `write.match_keys`.
    pub keys: Vec<String>,
    /// Each set of columns in which no two rows of the source are alike, such as a table's primary key. A merge by all
    /// the columns of one takes the source to hold current rows: what was just read wins, whatever its watermark.
    pub unique_keys: Vec<Vec<String>>,
    /// The highest watermark in the whole source, if that is cheap to find. The run warns if it is below the mark.
    pub highest: Option<Mark>,
    /// What the source has worked out from its input and must hold to from now on, such as a delimiter. It commits with
    /// the state, and comes back as [`PlanRequest::settled`]. `Null` keeps what was settled before.
    pub settled: Value,
    /// The files that the source has, but leaves for a later run, as `min_age` makes it. The engine then loses none of
    /// their rows to the mark, and deletes none for being absent.
    pub waiting: Vec<FileInfo>,
    /// Under [`Tracking::Cursor`]: the source cannot tell what has changed since the cursor, so the splits hold all of
    /// its rows, in one plan. They take the place of the target's.
    pub starts_over: bool,
    /// The rows of a source of changes have no key, and all are inserts. Unless `write.match_keys` names one, they are
    /// appended. To change or remove a row, such a source has to [start over](Self::starts_over).
    pub keyless: bool,
    pub(crate) ledger: Option<ledger::Draft>,
    /// The name of the file that `source.files: latest` chose.
    pub(crate) latest_file: Option<String>,
    held: Vec<Arc<Mutex<dyn Any + Send>>>,
}

impl Plan {
    /// A plan with no splits yet.
    pub fn new(identity: impl Into<String>) -> Self {
        Self {
            identity: identity.into(),
            schema: Arc::new(Schema::empty()),
            splits: Vec::new(),
            shared: Value::Null,
            cursor: None,
            ceiling: None,
            lowest: None,
            keys: Vec::new(),
            unique_keys: Vec::new(),
            highest: None,
            settled: Value::Null,
            waiting: Vec::new(),
            starts_over: false,
            keyless: false,
            ledger: None,
            latest_file: None,
            held: Vec::new(),
        }
    }

    /// Sets [`schema`](Self::schema).
    #[must_use]
    pub fn with_schema(mut self, schema: SchemaRef) -> Self {
        self.schema = schema;
        self
    }

    /// Adds splits.
    #[must_use]
    pub fn with_splits(mut self, splits: impl IntoIterator<Item = Split>) -> Self {
        self.splits.extend(splits);
        self
    }

    /// Sets [`cursor`](Self::cursor).
    #[must_use]
    pub fn with_cursor(mut self, cursor: Cursor) -> Self {
        self.cursor = Some(cursor);
        self
    }

    /// Keeps `resource` until the engine is done with the plan, such as a connection whose snapshot the splits share.
    pub fn hold(&mut self, resource: impl Any + Send) {
        self.held.push(Arc::new(Mutex::new(resource)));
    }

    /// Whether the schema holds for every row, as a table's does, and not only for some of many files.
    pub(crate) fn is_one_table(&self) -> bool {
        !self.schema.fields().is_empty() && self.splits.iter().all(|split| split.position.is_none())
    }

    /// Keeps a ledger of `files`, which are all that the source has, and returns those that need reading.
    ///
    /// The ledger takes the place of the plan's [`cursor`](Self::cursor). Every split must
    /// [name its file](Split::with_file), and a returned file that gets no split counts as having no row in the window.
    ///
    /// `location` is the folder of the files, so that a file whose time alone has changed can be told from one with new
    /// content. Pass `None` for files that never change under one name and version.
    pub async fn track_files(
        &mut self,
        ctx: &Context,
        request: &PlanRequest,
        location: Option<&Location>,
        files: Vec<FileInfo>,
    ) -> Result<Vec<FileInfo>> {
        let (draft, unread) = ledger::select(ctx, request, location, files, &self.waiting).await?;
        if let Some((draft, latest)) = draft.as_ref().zip(self.latest_file.as_ref()) {
            draft.warn_if_withdrawn(ctx, latest, &self.waiting);
        }
        self.ledger = draft;
        Ok(unread)
    }
}

/// What became of one split.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SplitOutcome {
    /// False if the engine left the split for a later step or run.
    pub read: bool,
    /// Its rows, malformed ones included.
    pub rows: u64,
    /// Its highest watermark, inside the window or not.
    pub highest: Option<Mark>,
    /// Its last [note](super::Chunk::Note).
    pub note: Option<Value>,
}

/// What [`Source::finish`](super::Source::finish) is given.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Finish<'a> {
    /// What was asked of `plan`.
    pub request: &'a PlanRequest,
    /// What `plan` answered.
    pub plan: &'a Plan,
    /// One for each of the plan's splits, in their order.
    pub outcomes: &'a [SplitOutcome],
}

impl Finish<'_> {
    /// The plan's ledger brought up to date, or else its cursor.
    pub fn as_planned(&self) -> Result<Next> {
        match &self.plan.ledger {
            Some(draft) => draft.advance(self),
            None => Ok(Next::new(self.plan.cursor.clone())),
        }
    }
}

/// Where a source stands after a read.
#[derive(Debug, Clone, PartialEq, Default)]
#[non_exhaustive]
pub struct Next {
    /// The cursor to commit. `None` keeps the last one.
    pub cursor: Option<Cursor>,
    /// Commit, then plan again from the new cursor: there is more. It has no effect unless the cursor has moved.
    pub again: bool,
}

impl Next {
    /// Commit `cursor`, and stop.
    pub fn new(cursor: Option<Cursor>) -> Self {
        Self { cursor, again: false }
    }

    /// Sets [`again`](Self::again).
    #[must_use]
    pub fn again(mut self, again: bool) -> Self {
        self.again = again;
        self
    }
}
