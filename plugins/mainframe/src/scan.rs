//! Reading one split into batches and malformed records.

use highwater_core::arrow::array::{BooleanArray, RecordBatch};
use highwater_core::arrow::compute::filter_record_batch;
use highwater_core::source::{Chunk, Malformed};
use highwater_core::{Context, Result};

use crate::decode::Decoder;
use crate::records::Records;
use crate::value::hex;

/// A row for each of some consecutive records.
pub(crate) struct Batch {
    /// The first one's number in the file, from 1.
    first_record: u64,
    rows: RecordBatch,
    /// The rows that must not be delivered, in order.
    malformed: Vec<(usize, Malformed)>,
}

impl Batch {
    /// The numbers of the records that are delivered as rows.
    pub fn record_numbers(&self) -> impl Iterator<Item = u64> {
        let is_good = |row: &usize| self.malformed.binary_search_by_key(row, |(row, _)| *row).is_err();
        (0..self.rows.num_rows()).filter(is_good).map(|row| self.first_record + row as u64)
    }

    /// With `in_order`, each malformed record comes between its neighbours, at the cost of smaller batches.
    pub fn into_chunks(self, in_order: bool) -> Result<Vec<Chunk>> {
        let Self { rows, malformed, .. } = self;
        if malformed.is_empty() {
            return Ok(vec![Chunk::Rows(rows)]);
        }
        let (mut chunks, mut keep, mut next) = (Vec::new(), vec![true; rows.num_rows()], 0);
        for (row, record) in malformed {
            if in_order {
                chunks.push(Chunk::Rows(rows.slice(next, row - next)));
                next = row + 1;
            }
            keep[row] = false;
            chunks.push(Chunk::Malformed(record));
        }
        chunks.push(Chunk::Rows(match in_order {
            true => rows.slice(next, rows.num_rows() - next),
            false => filter_record_batch(&rows, &BooleanArray::from(keep))?,
        }));
        chunks.retain(|chunk| !matches!(chunk, Chunk::Rows(rows) if rows.num_rows() == 0));
        Ok(chunks)
    }
}

/// Names a record in a message.
pub(crate) fn origin(file: &str, record: u64) -> String {
    format!("{file}, record {record}")
}

/// The batches of one split. It ends after an error.
pub(crate) struct Scan {
    ctx: Context,
    file: String,
    records: Records,
    decoder: Decoder,
    /// How many of the block's records are decoded.
    taken: usize,
    /// What the file's first bytes say against the config, once they are read.
    suspicion: Option<Option<String>>,
    ended: bool,
}

impl Scan {
    pub fn new(ctx: &Context, file: &str, records: Records, decoder: Decoder) -> Self {
        Self { ctx: ctx.clone(), file: file.to_owned(), records, decoder, taken: 0, suspicion: None, ended: false }
    }

    fn batch(&mut self) -> Result<Option<Batch>> {
        let mut malformed = Vec::new();
        while !self.decoder.is_full() {
            self.ctx.check_cancelled()?;
            if self.taken == self.records.block().len() {
                self.taken = 0;
                self.ended = !self.records.advance()?;
                if self.ended {
                    break;
                }
            }
            self.decode_block(&mut malformed);
        }
        if self.decoder.rows() == 0 {
            return Ok(None);
        }
        let first_record = self.records.before() + self.taken as u64 + 1 - self.decoder.rows() as u64;
        Ok(Some(Batch { first_record, rows: self.decoder.finish()?, malformed }))
    }

    fn decode_block(&mut self, malformed: &mut Vec<(usize, Malformed)>) {
        let suspicion = self.suspicion.get_or_insert_with(|| {
            self.records
                .suspicion()
                .inspect(|suspicion| self.ctx.warn_as(crate::codes::FORMAT, format!("{}: {suspicion}", self.file)))
        });
        let (data, block, first_row) = (self.records.data(), &self.records.block()[self.taken..], self.decoder.rows());
        let (taken, faults) = self.decoder.append(&self.ctx, data, block.iter().map(|record| record.bytes.clone()));
        for (index, fault) in faults {
            let index = index as usize;
            let origin = origin(&self.file, self.records.before() + (self.taken + index) as u64 + 1);
            let record = Malformed::new(origin, fault.reason, hex(&data[block[index].bytes.clone()]));
            malformed.push((first_row + index, record.with_hint(suspicion.as_deref().unwrap_or(fault.hint))));
        }
        self.taken += taken;
    }
}

impl Iterator for Scan {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended { None } else { self.batch().inspect_err(|_| self.ended = true).transpose() }
    }
}
