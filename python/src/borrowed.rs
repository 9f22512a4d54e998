//! Keeping a piece of Arrow data while the function that gave it goes on.
//!
//! Numbers are copied, since they may be a NumPy array that the function fills again. Text is most of the bytes, and no
//! library changes it in place, so it stays where it is. A checksum shows if it was changed all the same.

use std::hash::Hasher;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericStringArray, OffsetSizeTrait, RecordBatch, RecordBatchOptions, StructArray,
};
use arrow::buffer::NullBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Schema, ToByteSlice};
use highwater::{Error, Result};
use xxhash_rust::xxh3::Xxh3;

use crate::import::bytes_of;

const CHECKSUM_KEY: &str = "highwater.checksum";

/// A smaller piece is copied whole. It may be a slice that would keep a large frame alive.
const LEAST_BORROWED_BYTES: usize = 256 << 10;

/// The form of `piece` for the spool.
pub(crate) fn borrow(piece: &RecordBatch) -> Result<RecordBatch> {
    let mut schema = Schema::new(piece.schema_ref().fields().clone());
    if bytes_of(piece)? < LEAST_BORROWED_BYTES {
        return with_columns(piece, schema, copy);
    }
    schema.metadata.insert(CHECKSUM_KEY.to_owned(), checksum(piece));
    with_columns(piece, schema, copy_all_but_text)
}

/// The rows of a `spooled` piece, in memory of their own.
pub(crate) fn take_over(spooled: RecordBatch) -> Result<RecordBatch> {
    let Some(expected) = spooled.schema_ref().metadata.get(CHECKSUM_KEY) else { return Ok(spooled) };
    if checksum(&spooled) != *expected {
        return Err(Error::data("the text of an Arrow batch was overwritten after it was yielded")
            .with_hint("give each batch a buffer or a file of its own"));
    }
    with_columns(&spooled, Schema::new(spooled.schema_ref().fields().clone()), copy)
}

fn with_columns(
    batch: &RecordBatch,
    schema: Schema,
    convert: fn(&ArrayRef) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(convert).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::new(schema), columns, &options)?)
}

/// Joining one array alone would share its buffers.
fn copy(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(concat(&[array, &array.slice(0, 0)])?)
}

fn copy_all_but_text(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => Ok(array.clone()),
        DataType::Struct(fields) => {
            let children = array.as_struct().columns().iter().map(copy_all_but_text).collect::<Result<_>>()?;
            let nulls = array.nulls().map(|nulls| NullBuffer::from_iter(nulls.iter()));
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, array.len())?))
        }
        _ => copy(array),
    }
}

/// Of the text that is borrowed. It stays the same when the piece is spilled to disk.
fn checksum(batch: &RecordBatch) -> String {
    let mut hasher = Xxh3::new();
    batch.columns().iter().for_each(|column| hash_text(column, &mut hasher));
    hasher.digest().to_string()
}

fn hash_text(array: &ArrayRef, hasher: &mut Xxh3) {
    match array.data_type() {
        DataType::Utf8 => hash_strings(array.as_string::<i32>(), hasher),
        DataType::LargeUtf8 => hash_strings(array.as_string::<i64>(), hasher),
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|child| hash_text(child, hasher)),
        _ => {}
    }
}

/// The offsets may have been overwritten too, so they are not trusted.
fn hash_strings<O: OffsetSizeTrait>(array: &GenericStringArray<O>, hasher: &mut Xxh3) {
    let offsets = array.value_offsets();
    let (first, last) = (offsets[0].as_usize(), offsets[array.len()].as_usize());
    hasher.update(array.value_data().get(first..last).unwrap_or_default());
    let ends = Vec::from_iter(offsets.iter().map(|offset| offset.as_usize().wrapping_sub(first) as u32));
    hasher.update(ends.to_byte_slice());
    if let Some(nulls) = array.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hasher.write_usize(row));
    }
}
