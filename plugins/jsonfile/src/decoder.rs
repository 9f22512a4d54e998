//! Turning the text of one split into batches, a buffer at a time.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read};
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use highwater_core::arrow::array::{RecordBatch, RecordBatchOptions};
use highwater_core::arrow::datatypes::{Fields, Schema};
use highwater_core::files::FileReader;
use highwater_core::types::{Misfit, Tolerance};
use highwater_core::{Context, Result};

use crate::codes;
use crate::fault::{self, Complaint, Place};
use crate::framing::{Framing, Reached, broken_extent, ends_cleanly};
use crate::members::Members;
use crate::range::Segment;
use crate::record::{MOST_CELLS, Parser};
use crate::scan::{Scanner, Step, Stop};
use crate::wrapped::Wrapped;

/// The bytes of the largest record.
pub(crate) const MOST_RECORD_BYTES: usize = 64 << 20;
const BATCH_ROWS: usize = 1 << 16;
const BATCH_FAULTS: usize = 256;

/// What a split holds next.
#[derive(Debug)]
pub(crate) enum Item {
    Rows(RecordBatch),
    Malformed {
        place: Place,
        complaint: Complaint,
        raw: String,
        unfinished: bool,
    },
    /// Nothing after it can be read.
    Fatal(Place, Complaint),
}

/// A record that was left out of a batch.
struct Fault {
    /// The rows before it.
    row: usize,
    bytes: Range<usize>,
    complaint: Complaint,
    unfinished: bool,
}

/// What one pass over the buffer found.
#[derive(Default)]
struct Pass {
    /// Where each row starts.
    starts: Vec<usize>,
    faults: Vec<Fault>,
    fatal: Option<(usize, Complaint)>,
    /// The bytes that are done with.
    end: usize,
    /// What follows them is incomplete.
    starved: bool,
    passed_over: PassedOver,
}

/// What stood between the records, and is neither a row nor a fault.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct PassedOver {
    pub null_records: u64,
    pub nul_bytes: u64,
}

pub(crate) struct Decoder {
    ctx: Context,
    input: Segment<FileReader>,
    records_path: String,
    buffer: Vec<u8>,
    /// The part of `buffer` that is still to be parsed.
    unread: Range<usize>,
    /// How many bytes to hold, unless a record needs more.
    buffer_bytes: usize,
    /// The input has nothing more.
    complete: bool,
    /// What is unread is incomplete, so more input must come first.
    starved: bool,
    done: bool,
    /// The place of the first unread byte.
    place: Place,
    framing: Framing,
    root: Members,
    parser: Parser,
    warnings_given: usize,
    ready: VecDeque<Item>,
    /// If set, the place of each row is added to it.
    places: Option<Vec<Place>>,
    /// If the only record so far stood at the top level: how it holds many rows.
    pub wrapped: Option<Wrapped>,
    /// Whether `NaN` and `Infinity` are numbers.
    pub allows_non_finite: bool,
    pub passed_over: PassedOver,
}

impl Decoder {
    pub fn new(
        ctx: &Context,
        input: Segment<FileReader>,
        known: &Fields,
        records_path: &str,
        buffer_bytes: usize,
    ) -> Self {
        Self {
            ctx: ctx.clone(),
            input,
            records_path: records_path.to_owned(),
            buffer: Vec::new(),
            unread: 0..0,
            buffer_bytes: buffer_bytes.max(1),
            complete: false,
            starved: true,
            done: false,
            place: Place::default(),
            framing: Framing::default(),
            root: Members::new(String::new(), known),
            parser: Parser::default(),
            warnings_given: 0,
            ready: VecDeque::new(),
            places: None,
            wrapped: None,
            allows_non_finite: false,
            passed_over: PassedOver::default(),
        }
    }

    /// Makes it deliver these misfits beside their rows.
    pub fn tolerating(mut self, tolerance: Tolerance) -> Self {
        self.parser.tolerance = tolerance;
        self
    }

    /// The bytes of the file that come before the split's records.
    pub fn start(&self) -> u64 {
        self.input.start
    }

    pub fn next(&mut self) -> Result<Option<Item>> {
        while self.ready.is_empty() && !self.done {
            self.ctx.check_cancelled()?;
            if self.starved && self.unread.len() > MOST_RECORD_BYTES {
                self.done = true;
                return Ok(Some(Item::Fatal(self.place, fault::too_large(MOST_RECORD_BYTES))));
            } else if self.starved {
                self.fill()?;
            }
            self.decode()?;
        }
        Ok(self.ready.pop_front())
    }

    /// Reads on until it has passed `row` rows, and gives the place of the next.
    pub fn place_of(&mut self, mut row: usize) -> Option<Place> {
        loop {
            self.places = Some(Vec::new());
            self.next().ok()??;
            let places = self.places.take()?;
            match places.get(row) {
                Some(place) => return Some(*place),
                None => row -= places.len(),
            }
        }
    }

    fn fill(&mut self) -> Result<()> {
        self.buffer.copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
        // Two bytes more than the largest record show that its line ends there.
        let wanted = (self.unread.end * 4).clamp(self.buffer_bytes, MOST_RECORD_BYTES + 2);
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        while self.unread.end < wanted && !self.complete {
            match self.input.read(&mut self.buffer[self.unread.end..wanted]) {
                Ok(0) => self.complete = true,
                Ok(count) => self.unread.end += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Makes one batch. Types only ever widen, so the passes end; there is rarely more than one.
    fn decode(&mut self) -> Result<()> {
        let buffer = mem::take(&mut self.buffer);
        let bytes = &buffer[self.unread.clone()];
        let framing = self.framing.clone();
        let mut pass = self.pass(bytes);
        while self.parser.tally.stale {
            self.framing = framing.clone();
            self.root.truncate(0);
            pass = self.pass(bytes);
        }
        self.unread.start += pass.end;
        self.starved = pass.starved;
        self.passed_over.null_records += pass.passed_over.null_records;
        self.passed_over.nul_bytes += pass.passed_over.nul_bytes;
        self.done = pass.fatal.is_some() || (pass.starved && self.complete);
        let result = self.deliver(bytes, pass);
        self.buffer = buffer;
        result
    }

    fn pass(&mut self, bytes: &[u8]) -> Pass {
        (self.parser.tally.stale, self.parser.tally.items) = (false, 0);
        self.parser.tolerated.clear();
        let mut pass = Pass::default();
        let mut scanner = Scanner::new(bytes);
        scanner.allows_non_finite = self.allows_non_finite;
        let mut valid_end = 0;
        loop {
            let first = scanner.peek();
            pass.end = scanner.at;
            if pass.starts.len() >= BATCH_ROWS || pass.faults.len() >= BATCH_FAULTS {
                break;
            }
            match first.and_then(|first| self.step(&mut scanner, first, &mut valid_end, &mut pass)) {
                Ok(()) => {}
                // The record may fit as the first of the next batch.
                Err(Stop::TooSparse) if !pass.starts.is_empty() => break,
                Err(stop) => self.recover(stop, &mut scanner, &mut pass),
            }
            if pass.starved || pass.fatal.is_some() {
                break;
            }
        }
        if scanner.lone_surrogate && !self.parser.tally.stale {
            self.ctx.warn_as(codes::LONE_SURROGATE, fault::LONE_SURROGATE);
        }
        pass
    }

    /// Passes one record, or one piece of what surrounds the records. The bytes up to `valid_end` are known as UTF-8.
    #[inline(always)]
    fn step(&mut self, scanner: &mut Scanner, first: u8, valid_end: &mut usize, pass: &mut Pass) -> Step {
        let (start, row) = (scanner.at, pass.starts.len());
        match self.framing.step(scanner, first, &self.records_path, &mut self.parser.scratch)? {
            Reached::Record => {}
            Reached::Structure => return Ok(()),
            Reached::Padding => {
                pass.passed_over.nul_bytes += (scanner.at - start) as u64;
                return Ok(());
            }
            Reached::NoRecords(complaint) => {
                pass.fatal = Some((start, complaint));
                return Ok(());
            }
        }
        let (at_top, complete) = (self.framing.at_top(), self.complete);
        let ends = |scanner: &mut Scanner| if at_top { ends_cleanly(scanner, complete) } else { Ok(()) };
        let mut utf8 = true;
        let accept = |scanner: &mut Scanner| {
            ends(scanner)?;
            if *valid_end < scanner.at {
                let rest = &scanner.bytes[start..scanner.bytes.len().min(scanner.at + (64 << 10))];
                *valid_end =
                    start + simdutf8::compat::from_utf8(rest).map_or_else(|error| error.valid_up_to(), str::len);
                utf8 = *valid_end >= scanner.at;
            }
            if utf8 { Ok(()) } else { Err(Stop::Misfit) }
        };
        let parsed =
            if first == b'{' { self.parser.record(scanner, &mut self.root, row, accept) } else { Err(Stop::Misfit) };
        match parsed {
            Ok(()) => pass.starts.push(start),
            // Kafka's tombstones are written like this.
            Err(Stop::Misfit) if first == b'n' => {
                scanner.word(b"null")?;
                ends(scanner)?;
                pass.passed_over.null_records += 1;
            }
            Err(Stop::Misfit) => {
                scanner.at = start;
                let raw = scanner.raw(0, &mut self.parser.scratch)?;
                ends(scanner)?;
                let complaint = match first {
                    b'{' if utf8 => mem::take(&mut self.parser.misfit),
                    b'{' => fault::not_utf8(),
                    _ => fault::not_an_object(raw),
                };
                pass.faults.push(Fault { row, bytes: start..scanner.at, complaint, unfinished: false });
            }
            Err(stop) => return Err(stop),
        }
        self.framing.pass_record();
        Ok(())
    }

    /// Deals with a step that began at `pass.end` and failed: waits for input, skips the record, or gives up.
    #[cold]
    fn recover(&mut self, stop: Stop, scanner: &mut Scanner, pass: &mut Pass) {
        let (start, rest) = (pass.end, &scanner.bytes[pass.end..]);
        let at_top = self.framing.at_top();
        if stop == Stop::End && (!self.complete || (at_top && rest.is_empty())) {
            pass.starved = true;
            return;
        }
        let extent = match stop {
            Stop::End | Stop::Syntax if at_top => broken_extent(rest, self.complete),
            _ => Ok(None),
        };
        let file_ends = stop == Stop::End && !self.input.cut;
        let row = pass.starts.len();
        match extent {
            Err(_) => pass.starved = true,
            Ok(Some(len)) if !file_ends || len < rest.trim_ascii_end().len() => {
                let inside = stop == Stop::Syntax && scanner.at <= start + len;
                let complaint = if inside { fault::stopped(stop, scanner, true) } else { fault::cut_short() };
                pass.faults.push(Fault { row, bytes: start..start + len, complaint, unfinished: false });
                scanner.at = start + len;
                self.framing.pass_record();
            }
            Ok(_) if file_ends => {
                let bytes = start..start + rest.trim_ascii_end().len();
                pass.faults.push(Fault { row, bytes, complaint: fault::unfinished(), unfinished: true });
                pass.starved = true;
            }
            Ok(_) => {
                let at = if stop == Stop::Syntax { scanner.at } else { start };
                pass.fatal = Some((at, fault::stopped(stop, scanner, false)));
            }
        }
    }

    /// Queues the rows of a pass, with its faults in their places among them.
    fn deliver(&mut self, bytes: &[u8], mut pass: Pass) -> Result<()> {
        let rows = pass.starts.len();
        if self.root.cells(rows) > MOST_CELLS + bytes.len() {
            let at = pass.starts.last().copied().unwrap_or(0);
            pass = Pass { fatal: Some((at, fault::too_sparse())), ..Pass::default() };
            self.done = true;
        }
        let walker = |mut place: Place| {
            let mut at = 0;
            move |to: usize| {
                place.advance(&bytes[at.min(to)..to]);
                at = to;
                place
            }
        };
        if let Some(places) = &mut self.places {
            places.extend(pass.starts.iter().copied().map(walker(self.place)));
        }
        let batch = if pass.starts.is_empty() { None } else { Some(self.batch(rows)?) };
        let slice = |rows: Range<usize>| {
            batch.as_ref().filter(|_| !rows.is_empty()).map(|batch| Item::Rows(batch.slice(rows.start, rows.len())))
        };
        let (mut place_of, mut delivered) = (walker(self.place), 0);
        for Fault { row, bytes: span, complaint, unfinished } in pass.faults {
            self.ready.extend(slice(delivered..row));
            let (place, raw) = (place_of(span.start), raw_text(&bytes[span]));
            self.ready.push_back(Item::Malformed { place, complaint, raw, unfinished });
            delivered = row;
        }
        self.ready.extend(slice(delivered..rows));
        match pass.fatal {
            Some((at, complaint)) => self.ready.push_back(Item::Fatal(place_of(at), complaint)),
            None => self.place = place_of(pass.end),
        }
        if self.framing.top_level != 1 {
            self.wrapped = None;
        }
        Ok(())
    }

    fn batch(&mut self, rows: usize) -> Result<RecordBatch> {
        for (_, oddity, column) in &self.parser.warnings[self.warnings_given..] {
            self.ctx.warn_as(oddity.code(), oddity.describe(column));
        }
        self.warnings_given = self.parser.warnings.len();
        let (fields, columns) = self.root.finish(rows)?;
        self.wrapped = if self.framing.top_level == 1 && rows == 1 { Wrapped::of(&fields) } else { None };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
        Misfit::attach(&self.parser.tolerated, batch)
    }
}

/// Bytes that are not UTF-8 are shown as `\xNN`, so that the quarantine loses nothing.
fn raw_text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
