//! Arrow data from Python, through the C stream interface and without a copy.

use std::ffi::CStr;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, ArrayData, ArrayRef, Decimal128Array, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::error::ArrowError;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::c_stream::StreamReader;

pub(crate) const CAPSULE_NAME: &CStr = c"arrow_array_stream";

/// A frame often comes as one batch. It is handed on in pieces, so that the engine holds little at a time.
const PIECE_BYTES: usize = 2 << 20;
const MOST_PIECE_ROWS: usize = 16 << 10;

#[pyclass(frozen)]
pub(crate) struct ArrowStream(Mutex<Pieces>);

struct Pieces {
    reader: StreamReader,
    /// What is left of the current batch.
    rest: RecordBatch,
    piece_rows: usize,
    has_given_any: bool,
}

#[pymethods]
impl ArrowStream {
    #[new]
    fn new(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(CAPSULE_NAME))?;
        // SAFETY: by Arrow's PyCapsule interface a capsule of this name holds a stream, which its consumer may move out.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
        let reader = StreamReader::new(stream).map_err(invalid)?;
        reader.schema.flattened_fields().into_iter().try_for_each(check_extension).map_err(invalid)?;
        let rest = RecordBatch::new_empty(reader.schema.clone());
        Ok(Self(Mutex::new(Pieces { reader, rest, piece_rows: 0, has_given_any: false })))
    }
}

impl ArrowStream {
    /// The producer works on the calling thread, which lets go of the GIL meanwhile.
    pub fn next(&self, py: Python<'_>) -> PyResult<Option<RecordBatch>> {
        py.detach(|| self.0.lock().unwrap_or_else(PoisonError::into_inner).next()).map_err(invalid)
    }
}

fn invalid(error: ArrowError) -> PyErr {
    PyValueError::new_err(error.to_string())
}

impl Pieces {
    /// A stream without rows gives one empty piece, for its columns.
    fn next(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        while self.rest.num_rows() == 0 {
            match self.reader.next()? {
                Some(batch) => self.begin(batch)?,
                None if self.has_given_any => return Ok(None),
                None => break,
            }
        }
        self.has_given_any = true;
        let rows = self.piece_rows.min(self.rest.num_rows());
        let piece = self.rest.slice(0, rows);
        self.rest = self.rest.slice(rows, self.rest.num_rows() - rows);
        self_contained(&piece).map(Some)
    }

    fn begin(&mut self, batch: RecordBatch) -> Result<(), ArrowError> {
        for column in batch.columns() {
            check_decimals(&column.to_data())?;
        }
        let bytes = bytes_of(&batch)?.max(1);
        self.piece_rows = (batch.num_rows().saturating_mul(PIECE_BYTES) / bytes).clamp(1, MOST_PIECE_ROWS);
        self.rest = batch;
        Ok(())
    }
}

/// Of the rows of `batch` alone, though it may be a slice.
pub(crate) fn bytes_of(batch: &RecordBatch) -> Result<usize, ArrowError> {
    batch.columns().iter().map(|column| column.to_data().get_slice_memory_size()).sum()
}

/// The values that stand for those of another library's type, such as the count of months for a period, mean nothing.
fn check_extension(field: &Field) -> Result<(), ArrowError> {
    let is_plain = |name: &str| name.starts_with("geoarrow.") || (name.starts_with("arrow.") && name != "arrow.opaque");
    match field.extension_type_name() {
        Some(name) if !is_plain(name) => {
            let message =
                format!("the column `{}` has the type {name}, which only its own library knows", field.name());
            Err(ArrowError::SchemaError(message))
        }
        _ => Ok(()),
    }
}

/// DuckDB sends integers of 39 digits as decimals of 38.
fn check_decimals(data: &ArrayData) -> Result<(), ArrowError> {
    if let DataType::Decimal128(precision, _) = data.data_type() {
        Decimal128Array::from(data.clone()).validate_decimal_precision(*precision)?;
    }
    data.child_data().iter().try_for_each(check_decimals)
}

/// A slice of views or of a dictionary keeps all the values of its batch, which the spool would write with each piece.
fn self_contained(piece: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let schema = Schema::new(Vec::from_iter(piece.schema_ref().fields().iter().map(plain_field)));
    let convert = |(column, field): (&ArrayRef, &FieldRef)| match column.data_type() {
        same if same == field.data_type() => Ok(column.clone()),
        // The cast of a list would convert the items outside the slice too.
        nested if nested.is_nested() => {
            let every_row = UInt32Array::from_iter_values(0..column.len() as u32);
            cast(&take(column, &every_row, None)?, field.data_type())
        }
        _ => cast(column, field.data_type()),
    };
    let columns = piece.columns().iter().zip(schema.fields()).map(convert).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(piece.num_rows()));
    RecordBatch::try_new_with_options(Arc::new(schema), columns, &options)
}

fn plain_field(field: &FieldRef) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(plain_type(field.data_type())))
}

fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::List(item) => DataType::List(plain_field(item)),
        DataType::LargeList(item) => DataType::LargeList(plain_field(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(plain_field(item), *size),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain_field).collect()),
        DataType::Map(entries, sorted) => DataType::Map(plain_field(entries), *sorted),
        other => other.clone(),
    }
}
