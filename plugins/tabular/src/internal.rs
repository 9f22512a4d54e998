//! What highwater's other plugins build on. It is not part of the API, and any release may change it.

pub use crate::csv::{ColumnParser, EXTENSIONS as CSV_EXTENSIONS, Settings as CsvSettings, source as csv_source};
pub use crate::delta_folder::refuse_delta_files;
pub use crate::objects::{delete_all, if_found};
pub use crate::parquet_file::{Bounds, Leaf, LeafSummary, Reader, Scan, Summary, Writer, check_nesting, remove_rows};
pub use crate::parquet_source::{EXTENSIONS as PARQUET_EXTENSIONS, row_groups_in_window};
