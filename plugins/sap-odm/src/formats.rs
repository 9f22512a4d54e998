//! The formats of change files.

use highwater_core::files::FileInfo;
use highwater_tabular::internal::{CSV_EXTENSIONS, PARQUET_EXTENSIONS};

/// Those of the `jsonfile` source.
const JSON_EXTENSIONS: &[&str] = &["json", "jsonl", "ndjson", "jsonlines", "ldjson", "geojson"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Parquet,
    Json,
    Text,
}

impl Format {
    /// The extensions of the files that are taken from a folder.
    pub fn extensions() -> Vec<&'static str> {
        [PARQUET_EXTENSIONS, JSON_EXTENSIONS, CSV_EXTENSIONS].concat()
    }

    /// A file that a glob names may have any extension, and is then delimited text.
    pub fn of(file: &FileInfo) -> Self {
        match file.extension().as_str() {
            extension if PARQUET_EXTENSIONS.contains(&extension) => Self::Parquet,
            extension if JSON_EXTENSIONS.contains(&extension) => Self::Json,
            _ => Self::Text,
        }
    }
}
