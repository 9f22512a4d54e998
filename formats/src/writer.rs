//! Writing a Parquet file.

use std::sync::Arc;

use highwater_core::arrow::array::{Array, RecordBatch};
use highwater_core::arrow::compute::concat;
use highwater_core::arrow::datatypes::SchemaRef;
use highwater_core::storage::Location;
use highwater_core::{Error, ErrorKind, Result};

use super::encode::{ColumnEncoder, Scratch, columns_of, stored_schema};
use super::format::file::NewFile;
use super::leaves::leaves;
use super::page_cache::Caching;
use super::{Compression, Leaf, Summary};

const ROW_GROUP_BYTES: usize = 16 << 20;
/// A wide table gets larger row groups, so that its chunks do not become tiny.
const BYTES_PER_LEAF: usize = 128 << 10;
const LARGEST_ROW_GROUP: usize = 128 << 20;
const ROW_GROUP_ROWS: usize = 1 << 20;
/// A larger batch is taken in slices, so that a row group can end inside it.
const SLICE_ROWS: usize = 1 << 16;
/// Smaller batches are joined first, since each becomes a page.
const FEWEST_ROWS: usize = 2048;
const MOST_WAITING_BYTES: usize = 8 << 20;

/// Streams batches into a new file, in bounded memory. It encodes right in the call. An error names the file, unless
/// a value is at fault.
///
/// Dropping it unclosed leaves no file.
pub struct Writer {
    file: NewFile,
    leaves: Vec<Leaf>,
    columns: Vec<ColumnEncoder>,
    scratch: Scratch,
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    waiting_bytes: usize,
    /// What the unfinished row group has so far.
    encoded_rows: usize,
    encoded_bytes: usize,
}

impl Writer {
    /// Starts a file that must not exist yet, in Snappy. A field's `PARQUET:field_id` becomes its id.
    pub fn create(location: &Location, schema: SchemaRef) -> Result<Self> {
        Self::with_compression(location, schema, Compression::default())
    }

    /// Like [`create`](Self::create), in any codec.
    pub fn with_compression(location: &Location, schema: SchemaRef, compression: Compression) -> Result<Self> {
        let stored = Arc::new(stored_schema(&schema).map_err(|error| error.at(location))?);
        let encoder =
            |(root, field)| ColumnEncoder::new(Arc::clone(field), &stored.columns()[columns_of(&stored, root)]);
        Ok(Self {
            columns: schema.fields().iter().enumerate().map(encoder).collect(),
            file: NewFile::create(location, stored, Caching::Release)?,
            leaves: leaves(schema.fields()),
            scratch: Scratch::new(compression)?,
            waiting: Vec::new(),
            waiting_rows: 0,
            waiting_bytes: 0,
            encoded_rows: 0,
            encoded_bytes: 0,
        })
    }

    /// Adds rows, which have the writer's schema.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_columns() != self.columns.len() {
            return Err(Error::internal("a batch does not have the file's columns").at(self.file.name()));
        }
        let most_bytes = (self.leaves.len() * BYTES_PER_LEAF).clamp(ROW_GROUP_BYTES, LARGEST_ROW_GROUP);
        for start in (0..batch.num_rows()).step_by(SLICE_ROWS) {
            let rows = SLICE_ROWS.min(batch.num_rows() - start);
            // A short tail of an earlier batch is not worth copying this one for.
            if rows >= FEWEST_ROWS && self.encoded_rows > 0 {
                self.encode_waiting()?;
            }
            self.waiting.push(batch.slice(start, rows));
            self.waiting_rows += rows;
            if self.waiting_rows < FEWEST_ROWS {
                self.waiting_bytes += batch.get_array_memory_size();
            }
            if self.waiting_rows >= FEWEST_ROWS || self.waiting_bytes >= MOST_WAITING_BYTES {
                self.encode_waiting()?;
            }
            if self.encoded_bytes >= most_bytes || self.encoded_rows >= ROW_GROUP_ROWS {
                self.flush().await?;
            }
        }
        Ok(())
    }

    fn encode_waiting(&mut self) -> Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        if batches.is_empty() {
            return Ok(());
        }
        for (index, column) in self.columns.iter_mut().enumerate() {
            let parts: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(index).as_ref()).collect();
            let written = concat(&parts).map_err(Error::from).and_then(|array| column.write(&array, &mut self.scratch));
            written
                .map_err(|error| if error.kind() == ErrorKind::Data { error } else { error.at(self.file.name()) })?;
        }
        self.encoded_rows += std::mem::take(&mut self.waiting_rows);
        self.encoded_bytes = self.columns.iter().map(ColumnEncoder::size).sum();
        self.waiting_bytes = 0;
        Ok(())
    }

    /// Ends the row group, which frees what is [buffered](Self::buffered_bytes).
    pub async fn flush(&mut self) -> Result<()> {
        self.encode_waiting()?;
        if self.encoded_rows == 0 {
            return Ok(());
        }
        for column in &mut self.columns {
            for chunk in column.finish(&mut self.scratch).map_err(|error| error.at(self.file.name()))? {
                self.file.add(chunk).await?;
            }
        }
        self.encoded_bytes = 0;
        self.file.end_row_group(std::mem::take(&mut self.encoded_rows) as u64)
    }

    /// About the size that the file would have if it were closed now.
    pub fn bytes(&self) -> u64 {
        self.file.size() + self.encoded_bytes as u64
    }

    /// About the memory that the unfinished row group holds.
    pub fn buffered_bytes(&self) -> usize {
        self.encoded_bytes + self.waiting_bytes
    }

    /// Finishes the file, durably.
    pub async fn close(mut self) -> Result<Summary> {
        if let Err(error) = self.flush().await {
            self.abort().await;
            return Err(error);
        }
        self.file.close(&self.leaves, None).await
    }

    /// Gives the file up, and tells a store to drop the parts that it has.
    pub async fn abort(self) {
        self.file.abort().await;
    }
}
