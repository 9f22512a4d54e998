//! Decoding a footer: checking it, mending what some writers get wrong, and choosing the columns' Arrow types.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use highwater_core::Result;
use highwater_core::arrow::datatypes::{DataType, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::format::foreign_field::hide_foreign_field;
use super::format::nesting::check_nesting;
use super::input::{damaged, read_error};
use super::leaves::{leaves, with_leaf_types};

/// Decodes the footer of a file of `size` bytes. `tail` is that footer, and the eight bytes that end the file.
pub(super) fn decode(tail: &[u8], size: u64) -> Result<ArrowReaderMetadata> {
    check_nesting(tail)?;
    // The decoder has assertions that a damaged footer can reach.
    let decoded = catch_unwind(AssertUnwindSafe(|| {
        let metadata = decode_thrift(&tail[..tail.len() - 8])?;
        with_arrow_types(Arc::new(checked(metadata, size)?))
    }));
    decoded.unwrap_or_else(|_| Err(damaged("its footer is damaged")))
}

fn decode_thrift(footer: &[u8]) -> Result<ParquetMetaData> {
    let decoded = ParquetMetaDataReader::decode_metadata(footer).or_else(|error| match hide_foreign_field(footer) {
        Some(mended) => ParquetMetaDataReader::decode_metadata(&mended),
        None => Err(error),
    });
    decoded.map_err(read_error)
}

/// `metadata`, if its columns lie inside the file and its row counts add up.
fn checked(metadata: ParquetMetaData, size: u64) -> Result<ParquetMetaData> {
    let mut file = metadata.file_metadata().clone();
    let mut groups = metadata.into_builder().take_row_groups();
    let mut rows = 0_i64;
    for group in &mut groups {
        match rows.checked_add(group.num_rows()) {
            Some(sum) if sum >= rows => rows = sum,
            _ => return Err(damaged("its row counts disagree")),
        }
        for chunk in group.columns_mut() {
            // Some versions of parquet-mr write 0 for no offset. No page can be there, as the magic bytes are.
            if chunk.dictionary_page_offset() == Some(0) {
                *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build().map_err(read_error)?;
            }
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            if start < 0 || chunk.compressed_size() < 0 || start as u64 + chunk.compressed_size() as u64 > size {
                return Err(damaged("a column lies outside the file"));
            }
        }
    }
    // Early versions of parquet-rs left the total at 0. Reading still checks the count of the row groups.
    if file.num_rows() == 0 {
        file = with_rows(&file, rows);
    }
    if file.num_rows() != rows {
        return Err(damaged("its row counts disagree"));
    }
    Ok(ParquetMetaData::new(file, groups))
}

fn with_rows(file: &FileMetaData, rows: i64) -> FileMetaData {
    FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    )
}

fn with_arrow_types(metadata: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata> {
    let plain = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let read = ArrowReaderMetadata::try_new(metadata.clone(), plain).map_err(read_error)?;

    let file = metadata.file_metadata();
    let columns = file.schema_descr().columns();
    if leaves(read.schema().fields()).len() != columns.len() {
        return Err(damaged("its columns do not match its schema"));
    }
    // Parquet has no type for seconds, durations or dates in milliseconds, so only the embedded Arrow schema tells.
    let hinted = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata());
    let hinted = hinted.map(|schema| leaves(schema.fields())).unwrap_or_default();
    let mut stored = columns.iter().enumerate();
    let mut retype = |plain: &DataType| match stored.next() {
        Some((_, column)) if column.physical_type() == PhysicalType::INT96 => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        Some((index, _)) => match (plain, hinted.get(index).map(|leaf| leaf.field.data_type())) {
            (DataType::Int64, Some(hint @ (DataType::Timestamp(..) | DataType::Date64 | DataType::Duration(_)))) => {
                hint.clone()
            }
            _ => plain.clone(),
        },
        None => plain.clone(),
    };
    let fields: Fields = read.schema().fields().iter().map(|field| with_leaf_types(field, &mut retype)).collect();
    if &fields == read.schema().fields() {
        return Ok(read);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(metadata, options).map_err(read_error)
}
