//! What the SAP plugin builds on. It is not part of the API, and any release may change it.

pub use crate::csv::{
    ColumnParser, EXTENSIONS as CSV_EXTENSIONS, EscapeStyle, Mark, Settings as CsvSettings, settle as settle_csv,
    source as csv_source,
};
pub use crate::delta_folder::refuse_delta_files;
pub use crate::parquet_source::EXTENSIONS as PARQUET_EXTENSIONS;
