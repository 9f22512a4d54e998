//! From the bytes of a file to its data records, in blocks that fit the processor's cache.

mod diagnosis;
mod framing;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use highwater_core::files::FileReader;
use highwater_core::{Error, Result};
use serde::{Deserialize, Serialize};

pub(crate) use diagnosis::{HEAD_BYTES, spare_bytes};
pub(crate) use framing::Framing;

use crate::decode::{Program, Settings, is_printed};
use crate::options::{Options, TrailerCounts};
use crate::value::Probe;
use framing::{Cut, Cutter};

const BLOCK_BYTES: usize = 256 << 10;
const BLOCK_RECORDS: usize = 4096;

/// Keeps positions in a block inside 32 bits.
const MAX_BUFFER_BYTES: usize = 1 << 30;

/// How a file is made of records.
pub(crate) struct FileFormat {
    pub framing: Framing,
    pub options: Options,
    trailer_count: Option<Probe>,
    ebcdic: bool,
    utf8: bool,
    space: u8,
    /// Every field is text or digits in the file's code page.
    is_text: bool,
    /// The file is UTF-8, and nothing says whether its lengths count bytes.
    may_count_characters: bool,
    layout_size: usize,
}

impl FileFormat {
    pub fn new(settings: &Settings<'_>, program: &Arc<Program>) -> Result<Self> {
        let options = settings.options;
        let count = options.trailer_count.as_ref().map(|name| settings.layout.find_fixed("trailer_count", name));
        Ok(Self {
            framing: Framing::new(settings, program)?,
            options: options.clone(),
            trailer_count: count.transpose()?.map(|id| settings.probe(id)),
            ebcdic: settings.file_page.is_ebcdic(),
            utf8: settings.file_page.utf8,
            space: settings.file_page.space,
            is_text: settings.layout.items.iter().filter_map(|item| item.storage.as_ref()).all(is_printed)
                && options.fields.values().all(|field| field.encoding.is_none()),
            may_count_characters: settings.file_page.utf8 && options.lengths_count.is_none(),
            layout_size: program.size,
        })
    }

    /// What the `head` of a file, after its header bytes, says against this format.
    pub fn suspicion(&self, head: &[u8]) -> Option<String> {
        diagnosis::suspicion(&self.framing, self.ebcdic, head)
            .or_else(|| diagnosis::unicode(self, head))
            .or_else(|| diagnosis::line_ends(self, head))
            .or_else(|| diagnosis::padding(self, head))
    }

    /// Refuses a file whose `head` contradicts a record format that nobody chose.
    fn check_assumption(&self, file: &str, head: &[u8]) -> Result<()> {
        if !self.options.assumes_record_format {
            return Ok(());
        }
        diagnosis::misframing(&self.framing, self.ebcdic, head)
            .map_or(Ok(()), |error| Err(self.misfit(file, head, error)))
    }

    /// Names the file that does not fit, and the likeliest cause.
    pub fn misfit(&self, file: &str, head: &[u8], error: Error) -> Error {
        let hint = self.suspicion(head).or_else(|| error.hint().map(str::to_owned));
        let mut hint = hint.unwrap_or_else(|| diagnosis::general_hint(&self.framing).to_owned());
        if self.may_count_characters && !head.is_ascii() {
            hint += ". If its fields are padded by characters and not by bytes, set `lengths_count: characters`";
        }
        error.at(file).with_hint(hint)
    }
}

/// A stretch of a file that starts with a record.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Span {
    pub start: u64,
    /// `None` is the end of the file, with its trailer.
    pub end: Option<u64>,
    /// The file's records before it, headers included.
    pub records_before: u64,
}

/// A record in the block, without its descriptor, prefix and suffix.
#[derive(Debug, Clone)]
pub(crate) struct Record {
    pub bytes: Range<usize>,
    /// The offset in the file from which reading could start with this record.
    pub restart: Option<u64>,
}

/// The data records of one span.
pub(crate) struct Records {
    format: Arc<FileFormat>,
    file: String,
    input: FileReader,
    span: Span,
    cutter: Cutter,
    buffer: Vec<u8>,
    /// The offset in the file of the buffer's first byte.
    base: u64,
    /// The buffer is cut up to here.
    position: usize,
    filled: usize,
    exhausted: bool,
    starved: bool,
    /// The block's records, and after them those that may turn out to be the trailer.
    records: Vec<Record>,
    ready: usize,
    /// The file's records before `records`.
    before: u64,
    /// The start of the file, if the span has it.
    head: Vec<u8>,
}

impl Records {
    /// `input` starts where the span does. `size` is roughly its length.
    pub fn new(format: Arc<FileFormat>, file: &str, input: FileReader, span: Span, size: u64) -> Self {
        Self {
            cutter: Cutter::new(format.options.record_prefix_bytes, format.options.record_suffix_bytes),
            format,
            file: file.to_owned(),
            input,
            span,
            buffer: vec![0; size.saturating_mul(4).clamp(HEAD_BYTES as u64, BLOCK_BYTES as u64) as usize],
            base: span.start,
            position: 0,
            filled: 0,
            exhausted: false,
            starved: true,
            records: Vec::new(),
            ready: 0,
            before: span.records_before,
            head: Vec::new(),
        }
    }

    pub fn data(&self) -> &[u8] {
        &self.buffer[..self.filled]
    }

    pub fn block(&self) -> &[Record] {
        &self.records[..self.ready]
    }

    /// The file's records before the block, headers included.
    pub fn before(&self) -> u64 {
        self.before
    }

    pub fn suspicion(&self) -> Option<String> {
        self.format.suspicion(&self.head)
    }

    /// Moves to the next block, which is not empty. At the span's end it checks the trailer, and returns false.
    pub fn advance(&mut self) -> Result<bool> {
        self.before += self.ready as u64;
        self.records.drain(..std::mem::take(&mut self.ready));
        let options = &self.format.options;
        let (trailer_bytes, trailer_records) = match self.span.end {
            None => (options.trailer_bytes, options.trailer_records),
            Some(_) => (0, 0),
        };
        loop {
            if self.starved && !self.exhausted {
                self.refill()?;
            }
            let end = self.filled.saturating_sub(trailer_bytes).max(self.position);
            self.cut(end).map_err(|error| self.format.misfit(&self.file, &self.head, error))?;
            self.ready = self.records.len().saturating_sub(trailer_records);
            if self.ready > 0 {
                return Ok(true);
            }
            if self.starved && self.exhausted {
                return self.check_end().map(|()| false).map_err(|error| error.at(&self.file));
            }
        }
    }

    fn refill(&mut self) -> Result<()> {
        let is_first = self.base == 0 && self.filled == 0;
        if is_first {
            self.base = io::copy(&mut self.input.by_ref().take(self.format.options.header_bytes), &mut io::sink())?;
        }
        let spent = self.records.first().map_or(self.position, |record| record.bytes.start);
        self.buffer.copy_within(spent..self.filled, 0);
        self.records.iter_mut().for_each(|record| record.bytes = record.bytes.start - spent..record.bytes.end - spent);
        (self.base, self.position, self.filled) =
            (self.base + spent as u64, self.position - spent, self.filled - spent);
        if self.filled > self.buffer.len() / 2 {
            if self.buffer.len() >= MAX_BUFFER_BYTES {
                return Err(Error::data("its trailer records are too large to hold").at(&self.file));
            }
            self.buffer.resize(2 * self.buffer.len(), 0);
        }
        while self.filled < self.buffer.len() && !self.exhausted {
            match self.input.read(&mut self.buffer[self.filled..]) {
                Ok(0) => self.exhausted = true,
                Ok(bytes) => self.filled += bytes,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        if is_first {
            self.head = self.buffer[..self.filled.min(HEAD_BYTES)].to_vec();
            self.format.check_assumption(&self.file, &self.head)?;
        }
        Ok(())
    }

    /// Cuts the buffer up to `end` into records, until the block is full.
    fn cut(&mut self, end: usize) -> Result<()> {
        let FileFormat { framing, options, .. } = &*self.format;
        self.starved = false;
        while self.records.len() < BLOCK_RECORDS {
            let (start, offset) = (self.position, self.base + self.position as u64);
            let cut = match start < end {
                true => self.cutter.cut(framing, &mut self.buffer[start..end], offset, self.exhausted)?,
                false => Cut::Incomplete(self.cutter.block_left),
            };
            match cut {
                Cut::Record { bytes, next, restarts } => {
                    self.position += next;
                    let (first, last) = (start + bytes.start, start + bytes.end);
                    if self.before + self.records.len() as u64 == 0 {
                        self.check_first(&self.buffer[first..last])?;
                    }
                    if self.before < options.header_records {
                        self.before += 1;
                        continue;
                    }
                    let first = last.min(first + self.cutter.prefix);
                    let bytes = first..last.saturating_sub(self.cutter.suffix).max(first);
                    self.records.push(Record { bytes, restart: restarts.then_some(offset) });
                }
                Cut::Gap(bytes) => self.position += bytes,
                Cut::Incomplete(missing @ 1..) if self.exhausted => return Err(self.cut_short(end, missing)),
                Cut::Incomplete(_) => {
                    self.starved = true;
                    break;
                }
            }
        }
        Ok(())
    }

    /// A block descriptor is a valid record descriptor too, so blocks would pass for long records.
    fn check_first(&self, record: &[u8]) -> Result<()> {
        match self.format.framing {
            Framing::Described { header, blocked: false }
                if record.len() > self.format.layout_size + self.format.options.margin_bytes()
                    && self.format.options.record_length.is_none_or(|longest| record.len() > longest)
                    && diagnosis::is_block(header, record) =>
            {
                Err(Error::data("its first record is itself a block of records")
                    .with_hint("set `record_format: variable_blocked`"))
            }
            _ => Ok(()),
        }
    }

    fn cut_short(&self, end: usize, missing: usize) -> Error {
        let (rest, offset) = (&self.buffer[self.position..end], self.base + self.position as u64);
        let s = if missing == 1 { "" } else { "s" };
        match self.format.framing {
            Framing::Fixed(length) => {
                spare_bytes(self.base + end as u64 - self.format.options.header_bytes, length, rest)
            }
            _ if rest.is_empty() => {
                Error::data(format!("it ends at offset {offset}, {missing} byte{s} short of a block's end"))
            }
            _ => {
                let number = self.before + self.records.len() as u64 + 1;
                let message =
                    format!("it ends {missing} byte{s} short of the end of record {number}, at offset {offset}");
                diagnosis::with_newline_hint(Error::data(message), rest)
            }
        }
    }

    fn check_end(&self) -> Result<()> {
        let options = &self.format.options;
        let size = self.base + self.filled as u64;
        if self.span.end.is_some() || (size == 0 && self.format.trailer_count.is_none()) {
            return Ok(());
        }
        if size < options.header_bytes.saturating_add(options.trailer_bytes as u64)
            || self.before < options.header_records
            || self.records.len() < options.trailer_records
        {
            return Err(Error::data(format!("its {size} bytes are too few for its header and trailer"))
                .with_hint("the file may be cut short"));
        }
        let Some(probe) = &self.format.trailer_count else { return Ok(()) };
        let (counted, kind) = match options.trailer_counts {
            TrailerCounts::Data => (self.before - options.header_records, "data records"),
            TrailerCounts::All => (self.before + self.records.len() as u64, "records in all"),
        };
        let trailers = self.records.iter().map(|record| &self.buffer[record.bytes.clone()]);
        let trailers = trailers.chain(self.records.is_empty().then(|| &self.buffer[self.position..self.filled]));
        let fields: Vec<_> = trailers.filter_map(|trailer| probe.bytes(trailer)).collect();
        if fields.iter().any(|bytes| probe.count(bytes) == Some(counted)) {
            return Ok(());
        }
        let holds = fields.last().map_or("nothing".to_owned(), |bytes| probe.describe(bytes));
        Err(Error::data(format!("it has {counted} {kind}, but the trailer's {} holds {holds}", probe.name)).with_hint(
            "the file may be incomplete. If its count includes header and trailer, set `trailer_counts: all`",
        ))
    }
}
