//! Folders named `column=value`, as Hive, Spark and DuckDB write and read them.

use highwater_core::files::FolderColumns;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const NULL: &str = FolderColumns::NULL;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// `text` as a name that is safe in a path, and that no reader takes for hidden.
pub(crate) fn escape(text: &str) -> String {
    let mut name = utf8_percent_encode(text, ESCAPED).to_string();
    if name.starts_with(['_', '.']) {
        name = format!("%{:02X}{}", name.as_bytes()[0], &name[1..]);
    }
    // Azure and Windows drop a final dot.
    if name.ends_with('.') {
        name = format!("{}%2E", &name[..name.len() - 1]);
    }
    name
}

pub(crate) fn folder(column: &str, value: Option<&str>) -> String {
    format!("{}={}", escape(column), value.map_or_else(|| NULL.to_owned(), escape))
}

/// The columns that the folders of a file's relative path give it.
pub(crate) fn columns(path: &str) -> Vec<(String, Option<String>)> {
    FolderColumns::of(path).into_values()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_comes_back_from_its_folder() {
        for value in [None, Some(""), Some("a/b=c%20 ü"), Some(".."), Some(NULL), Some("2026-01-02 10:00:00")] {
            let folder = folder("_k=1", value);

            assert!(!folder.contains('/') && !folder.starts_with(['_', '.']), "{folder}");
            assert_eq!(columns(&format!("{folder}/x=1.parquet")), [("_k=1".to_owned(), value.map(str::to_owned))]);
        }
    }
}
