//! How far a pipeline has come.

use std::sync::Arc;

use arrow::datatypes::Fields;
use serde_json::Value;

use super::WaitingFile;
use super::remembered::Remembered;
use crate::source::Cursor;
use crate::watermark::Mark;

/// A pipeline's state, as a run works with it. The default is that of a first run.
#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Progress {
    /// The source that it belongs to. `None` until a state is committed.
    pub identity: Option<String>,
    pub watermark_type: Option<String>,
    /// Stands for the config whose column names the source was found to have.
    pub column_uses: Option<String>,
    /// Stands for the `transform` of the last commit, if that is known.
    pub transform: Option<String>,
    /// The types of source columns that the target does not fix.
    pub unwritten: Fields,
    pub mark: Option<Mark>,
    /// Rows at or below this count as loaded. Above it, `remembered` has every loaded row.
    pub floor: Option<Mark>,
    pub cursor: Option<Cursor>,
    pub remembered: Arc<Remembered>,
    /// The files that the mark has passed without reading them.
    pub waiting: Vec<WaitingFile>,
    /// The lower-case columns that a merge has had values for, if that is known.
    pub merged_columns: Option<Vec<String>>,
    /// The lower-case keys of the last commit, if they are known. An append has none.
    pub match_keys: Option<Vec<String>>,
    /// What the source has [settled](crate::source::Plan::settled).
    pub settled: Value,
}
