//! Writing, reading and editing one Parquet file.

mod encode;
mod format;
mod input;
mod leaves;
mod output;
mod page_cache;
mod reader;
mod remove;
mod summary;
#[cfg(test)]
mod tests;
mod writer;

pub use format::nesting::check_nesting;
pub use leaves::Leaf;
pub use reader::{Bounds, Reader, Scan};
pub use remove::remove_rows;
pub use summary::{LeafSummary, Summary};
pub use writer::Writer;
