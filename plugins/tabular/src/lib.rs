//! Parquet and CSV sources and the Parquet sink for highwater.
//!
//! Linking this crate registers the plugins. It has no API of its own.

mod csv;
mod delta_folder;
mod hive;
#[doc(hidden)]
pub mod internal;
mod parquet_doubts;
mod parquet_sink;
mod parquet_source;
