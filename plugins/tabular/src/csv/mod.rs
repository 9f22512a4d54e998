//! The `csv` source: delimited text as people, spreadsheets and exporters save it.
//!
//! The start of a file gives its `layout`: the `delimiter`, the `header`, or the frame of a printed `list`. Whatever
//! is not configured is told by the one rule in `guess`. The `decoder` then cuts the text into `fields`, checks the
//! `shape` of each row, and builds `columns` of the narrowest types.

mod codes;
mod columns;
mod decoder;
mod delimiter;
mod fields;
mod guess;
mod header;
mod input;
mod layout;
mod list;
mod numbers;
mod settings;
mod shape;
mod source;
mod syntax;
#[cfg(test)]
mod tests;

use highwater_core::config::PluginConfig;
use highwater_core::files::FileSet;
use highwater_core::inventory;
use highwater_core::registry::Plugin;

pub use settings::{ColumnParser, Settings};
pub use source::{settle, source};
pub use syntax::{EscapeStyle, Mark};

/// The extensions of the files that are taken from a folder.
pub const EXTENSIONS: &[&str] = &["csv", "tsv", "psv", "tab", "txt"];

inventory::submit! {
    Plugin::source::<settings::Keys>("csv", "Delimited text files", |config: &PluginConfig| {
        Ok(source(FileSet::from_config(config, EXTENSIONS)?, Settings::from_config(config)?))
    })
    .with_example("type: csv\npath: landing/orders\n")
}
