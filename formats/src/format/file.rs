//! Putting column chunks together as a file.

use bytes::Bytes;
use highwater_core::storage::Location;
use highwater_core::{Error, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataWriter, RowGroupMetaData,
};
use parquet::schema::types::SchemaDescPtr;

use super::chunk::Chunk;
use crate::output::Output;
use crate::page_cache::Caching;
use crate::{Leaf, Summary};

pub const MAGIC: &[u8] = b"PAR1";
/// Java readers distrust the statistics of a file whose writer is not named in this form.
const CREATED_BY: &str = concat!("highwater version ", env!("CARGO_PKG_VERSION"), " (build release)");

pub fn is_ours(metadata: &ParquetMetaData) -> bool {
    metadata.file_metadata().created_by().is_some_and(|writer| writer.starts_with("highwater version "))
}

/// A file that is being written. Its errors name it.
pub struct NewFile {
    name: String,
    output: Output,
    schema: SchemaDescPtr,
    size: u64,
    /// What is counted in `size` but not written yet.
    queued: Vec<Bytes>,
    chunks: Vec<ColumnChunkMetaData>,
    row_groups: Vec<RowGroupMetaData>,
}

impl NewFile {
    pub fn create(location: &Location, schema: SchemaDescPtr, caching: Caching) -> Result<Self> {
        Ok(Self {
            name: location.to_string(),
            output: Output::create(location, caching).map_err(|error| error.at(location))?,
            schema,
            size: MAGIC.len() as u64,
            queued: vec![Bytes::from_static(MAGIC)],
            chunks: Vec::new(),
            row_groups: Vec::new(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Writes the next column of the row group.
    pub async fn add(&mut self, chunk: Chunk) -> Result<()> {
        if self.chunks.is_empty() {
            self.output.release_cache();
        }
        let (bytes, metadata) = chunk.place(self.size as i64)?;
        self.size += metadata.compressed_size() as u64;
        self.chunks.push(metadata);
        self.queued.extend(bytes);
        self.write_queued().await
    }

    async fn write_queued(&mut self) -> Result<()> {
        self.output.write(std::mem::take(&mut self.queued)).await.map_err(|error| error.at(&self.name))
    }

    pub fn end_row_group(&mut self, rows: u64) -> Result<()> {
        let chunks = std::mem::take(&mut self.chunks);
        let mut group = RowGroupMetaData::builder(self.schema.clone()).set_num_rows(rows as i64).set_total_byte_size(
            chunks.iter().map(ColumnChunkMetaData::uncompressed_size).fold(0, i64::saturating_add),
        );
        if let Some(first) = chunks.first() {
            group = group.set_file_offset(first.byte_range().0 as i64);
        }
        self.row_groups.push(group.set_column_metadata(chunks).build().map_err(Error::internal)?);
        Ok(())
    }

    /// Writes the footer, and makes the file durable.
    pub async fn close(mut self, leaves: &[Leaf], properties: Option<Vec<KeyValue>>) -> Result<Summary> {
        let rows = self.row_groups.iter().map(RowGroupMetaData::num_rows).sum();
        let file = FileMetaData::new(1, rows, Some(CREATED_BY.into()), properties, self.schema.clone(), None);
        let metadata = ParquetMetaData::new(file, std::mem::take(&mut self.row_groups));
        let mut footer = Vec::new();
        ParquetMetaDataWriter::new(&mut footer, &metadata).finish().map_err(Error::internal)?;
        self.size += footer.len() as u64;
        self.queued.push(footer.into());
        if let Err(error) = self.write_queued().await {
            self.abort().await;
            return Err(error);
        }
        self.output.finish().await.map_err(|error| error.at(&self.name))?;
        Ok(Summary::of(&metadata, leaves, self.size))
    }

    pub async fn abort(self) {
        self.output.abort().await;
    }
}
