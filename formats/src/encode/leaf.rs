//! Encoding a leaf that is in no list or map. Each page is compressed while it is still in the processor's cache.

use highwater_core::Result;
use highwater_core::arrow::array::{Array, ArrayRef, BooleanArray};
use highwater_core::arrow::buffer::NullBuffer;
use highwater_core::arrow::compute::filter;
use parquet::schema::types::ColumnDescPtr;

use super::dictionary::Dictionary;
use super::values::{self, Values};
use crate::format::chunk::{Chunk, Pages};
use crate::format::compression::{Compression, Compressor};
use crate::format::extremes::Extremes;
use crate::format::header::Kind;
use crate::format::hybrid;
use crate::format::plain::Layout;

const PAGE_ROWS: usize = 16_384;
const PAGE_BYTES: usize = 512 << 10;

/// Buffers that all columns of a file share.
pub struct Scratch {
    page: Vec<u8>,
    numbers: Vec<u32>,
    pub compressor: Compressor,
}

impl Scratch {
    pub fn new(compression: Compression) -> Result<Self> {
        Ok(Self { page: Vec::new(), numbers: Vec::new(), compressor: Compressor::new(compression)? })
    }
}

enum Mode {
    /// The chunk's first page decides.
    Undecided,
    Indexed(Dictionary),
    Plain,
}

pub(super) struct LeafEncoder {
    pages: Pages,
    mode: Mode,
    extremes: Extremes,
    nulls: u64,
    text_bytes: Option<i64>,
}

impl LeafEncoder {
    pub(super) fn new(column: ColumnDescPtr) -> Self {
        let extremes = Extremes::new(&column);
        Self { pages: Pages::new(column), mode: Mode::Undecided, extremes, nulls: 0, text_bytes: None }
    }

    pub(super) fn size(&self) -> usize {
        self.pages.stored_size() + if let Mode::Indexed(dictionary) = &self.mode { dictionary.plain().len() } else { 0 }
    }

    /// `defined` has, for each definition level above 0, the rows that reach it. `None` stands for all.
    pub(super) fn write(
        &mut self,
        array: &ArrayRef,
        defined: &[Option<NullBuffer>],
        scratch: &mut Scratch,
    ) -> Result<()> {
        let rows = array.len();
        if rows > PAGE_ROWS || (rows > 1 && values::text_bytes(array).is_some_and(|bytes| bytes > PAGE_BYTES)) {
            for (start, rows) in [(0, rows / 2), (rows / 2, rows - rows / 2)] {
                let defined: Vec<_> = defined.iter().map(|level| Some(level.as_ref()?.slice(start, rows))).collect();
                self.write(&array.slice(start, rows), &defined, scratch)?;
            }
            return Ok(());
        }

        scratch.page.clear();
        let present = defined.last().and_then(Option::as_ref).filter(|present| present.null_count() > 0);
        if !defined.is_empty() {
            put_levels(defined, rows, present.is_none(), scratch);
        }
        let dense = match present {
            Some(present) => filter(array, &BooleanArray::from(present.inner().clone()))?,
            None => array.clone(),
        };
        self.nulls += (rows - dense.len()) as u64;
        if let Some(bytes) = values::text_bytes(&dense) {
            // Before it is hashed and copied, which takes seconds at that size.
            self.pages.check_size(bytes)?;
            *self.text_bytes.get_or_insert(0) += bytes as i64;
        }

        let values = Values::of(&dense, self.pages.column())?;
        let values_at = scratch.page.len();
        let kind = if self.put_indices(&values, scratch)? {
            Kind::Indices
        } else {
            values.put_plain(&mut scratch.page, &mut self.extremes);
            Kind::Plain
        };
        self.pages.add(kind, rows, &scratch.page, values_at, &mut scratch.compressor)
    }

    /// False if the page is better off plain.
    fn put_indices(&mut self, values: &Values, scratch: &mut Scratch) -> Result<bool> {
        if matches!(&self.mode, Mode::Indexed(dictionary) if dictionary.is_full()) {
            self.end_dictionary(scratch)?;
        }
        let indices = &mut scratch.numbers;
        let entries = match &mut self.mode {
            Mode::Plain => return Ok(false),
            Mode::Indexed(dictionary) => {
                dictionary.index(values, indices);
                dictionary.len()
            }
            Mode::Undecided => {
                let Some(dictionary) = Dictionary::if_it_pays(values, indices) else {
                    self.mode = Mode::Plain;
                    return Ok(false);
                };
                let entries = dictionary.len();
                self.mode = Mode::Indexed(dictionary);
                entries
            }
        };
        hybrid::put_indices(indices, entries, &mut scratch.page);
        Ok(true)
    }

    /// The rest of the chunk is plain.
    fn end_dictionary(&mut self, scratch: &mut Scratch) -> Result<()> {
        let Mode::Indexed(dictionary) = std::mem::replace(&mut self.mode, Mode::Plain) else { return Ok(()) };
        Layout::of(self.pages.column()).values(dictionary.plain()).for_each(|value| self.extremes.add(value));
        self.pages.add(Kind::Dictionary, dictionary.len(), dictionary.plain(), 0, &mut scratch.compressor)
    }

    pub(super) fn finish(&mut self, scratch: &mut Scratch) -> Result<Chunk> {
        self.end_dictionary(scratch)?;
        self.mode = Mode::Undecided;
        let column = self.pages.column();
        let extremes = std::mem::replace(&mut self.extremes, Extremes::new(column));
        let statistics = extremes.statistics(column, Some(std::mem::take(&mut self.nulls)));
        Ok(self.pages.finish(statistics, self.text_bytes.take(), scratch.compressor.compression()))
    }
}

fn put_levels(defined: &[Option<NullBuffer>], rows: usize, all_present: bool, scratch: &mut Scratch) {
    let (levels, width) = (&mut scratch.numbers, hybrid::width_of(defined.len()));
    hybrid::put_levels(&mut scratch.page, |out| {
        if all_present {
            return hybrid::put_run(defined.len() as u32, rows, width, out);
        }
        levels.clear();
        levels.resize(rows, defined.iter().filter(|level| level.is_none()).count() as u32);
        for reached in defined.iter().flatten() {
            for (levels, bits) in levels.chunks_mut(64).zip(reached.inner().bit_chunks().iter_padded()) {
                levels.iter_mut().enumerate().for_each(|(row, level)| *level += (bits >> row) as u32 & 1);
            }
        }
        hybrid::encode(levels, width, out);
    });
}
