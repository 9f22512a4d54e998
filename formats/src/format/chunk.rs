//! The pages of one column in one row group.

use bytes::Bytes;
use highwater_core::{Error, Result};
use parquet::basic::Encoding;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnChunkMetaDataBuilder};
use parquet::file::statistics::Statistics;
use parquet::schema::types::ColumnDescPtr;

use super::compression::{Compression, Compressor};
use super::extremes::Extremes;
use super::header::{Header, Kind};
use super::plain::Layout;
use super::snappy::Tuning;

/// A page's sizes must fit 31 bits, even if it grows in compression.
const LARGEST_PAGE: usize = 1 << 30;

/// A finished column chunk that has no place in a file yet.
pub struct Chunk {
    pub bytes: Vec<Bytes>,
    /// The size of its dictionary page, with which it starts.
    dictionary_size: Option<i64>,
    metadata: ColumnChunkMetaDataBuilder,
}

impl Chunk {
    /// The chunk `stored` of another file, whose pages are `bytes`.
    pub fn copy(column: ColumnDescPtr, stored: &ColumnChunkMetaData, bytes: Bytes, ours: bool) -> Self {
        let nulls = stored.statistics().and_then(Statistics::null_count_opt);
        let metadata = ColumnChunkMetaData::builder(column.clone())
            .set_compression_codec(stored.compression_codec())
            .set_encodings_mask(*stored.encodings_mask())
            .set_num_values(stored.num_values())
            .set_total_uncompressed_size(stored.uncompressed_size())
            .set_unencoded_byte_array_data_bytes(stored.unencoded_byte_array_data_bytes())
            .set_statistics(Extremes::stored(&column, stored.statistics(), ours).statistics(&column, nulls));
        let dictionary_size =
            stored.dictionary_page_offset().map(|start| stored.data_page_offset().saturating_sub(start));
        Self { bytes: vec![bytes], dictionary_size, metadata }
    }

    /// Its metadata, were it to start at `offset`.
    pub fn place(self, offset: i64) -> Result<(Vec<Bytes>, ColumnChunkMetaData)> {
        let metadata = self
            .metadata
            .set_total_compressed_size(self.bytes.iter().map(|bytes| bytes.len() as i64).sum())
            .set_dictionary_page_offset(self.dictionary_size.map(|_| offset))
            .set_data_page_offset(offset.saturating_add(self.dictionary_size.unwrap_or(0)));
        Ok((self.bytes, metadata.build().map_err(Error::internal)?))
    }
}

/// Makes the chunks of one column, one after the other.
pub struct Pages {
    column: ColumnDescPtr,
    tunings: [Tuning; 3],
    dictionary: Option<Bytes>,
    data: Vec<Bytes>,
    encodings: Vec<Encoding>,
    rows: usize,
    raw_size: usize,
    stored_size: usize,
}

impl Pages {
    pub fn new(column: ColumnDescPtr) -> Self {
        let tunings = Default::default();
        Self {
            column,
            tunings,
            dictionary: None,
            data: Vec::new(),
            encodings: Vec::new(),
            rows: 0,
            raw_size: 0,
            stored_size: 0,
        }
    }

    pub fn column(&self) -> &ColumnDescPtr {
        &self.column
    }

    pub fn stored_size(&self) -> usize {
        self.stored_size
    }

    /// Refuses a page of so many bytes. Only a single value makes one that large.
    pub fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes <= LARGEST_PAGE {
            return Ok(());
        }
        let (column, mib) = (self.column.path().string(), bytes >> 20);
        Err(Error::data(format!("column `{column}` has a value of {mib} MiB, and the limit is just under 1 GiB"))
            .with_hint("shorten it in the source, or leave out its column with `transform.drop` or its row with `transform.where`"))
    }

    /// Compresses and adds a page, whose values start at `values_at`. The dictionary may come last.
    pub fn add(
        &mut self,
        kind: Kind,
        count: usize,
        raw: &[u8],
        values_at: usize,
        compressor: &mut Compressor,
    ) -> Result<()> {
        self.check_size(raw.len())?;
        let values = (kind != Kind::Indices).then(|| (values_at, Layout::of(&self.column)));
        let stored = compressor.compress(raw, values, &mut self.tunings[kind as usize])?;
        self.add_compressed(kind, count, raw.len(), stored);
        Ok(())
    }

    pub fn add_compressed(&mut self, kind: Kind, count: usize, raw_size: usize, stored: &[u8]) {
        let mut page = Vec::with_capacity(stored.len() + 40);
        Header { kind, count, raw_size, stored_size: stored.len() }.put(&mut page);
        self.raw_size += page.len() + raw_size;
        page.extend_from_slice(stored);
        self.stored_size += page.len();
        let encoding = if kind == Kind::Indices { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
        if !self.encodings.contains(&encoding) {
            self.encodings.push(encoding);
        }
        if kind == Kind::Dictionary {
            self.dictionary = Some(page.into());
        } else {
            self.rows += count;
            self.data.push(page.into());
        }
    }

    /// Ends the chunk. `text_bytes` is the size of all values of a text or binary column, which sizes a reader's batches.
    pub fn finish(&mut self, statistics: Statistics, text_bytes: Option<i64>, compression: Compression) -> Chunk {
        let done = std::mem::replace(self, Self { tunings: self.tunings, ..Self::new(self.column.clone()) });
        let metadata = ColumnChunkMetaData::builder(done.column)
            .set_compression(compression.codec())
            .set_encodings([done.encodings, vec![Encoding::RLE]].concat())
            .set_num_values(done.rows as i64)
            .set_total_uncompressed_size(done.raw_size as i64)
            .set_unencoded_byte_array_data_bytes(text_bytes)
            .set_statistics(statistics);
        let dictionary_size = done.dictionary.as_ref().map(|page| page.len() as i64);
        Chunk { bytes: done.dictionary.into_iter().chain(done.data).collect(), dictionary_size, metadata }
    }
}
