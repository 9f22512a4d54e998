//! Where one record ends and the next begins.

use std::ops::Range;
use std::sync::Arc;

use highwater_core::{Error, Result};

use crate::decode::{Placement, Program, Settings, length_of};
use crate::layout::MAX_RECORD_BYTES;
use crate::options::{ByteOrder, LengthHeader, RecordFormat};
use crate::value::{Lookup, hex};

/// The bytes of a record's or a block's descriptor word.
pub(super) const DESCRIPTOR: usize = 4;

pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub(super) const END_OF_FILE_MARK: u8 = 0x1A;

/// A record format, with all that it needs to know.
pub(crate) enum Framing {
    Fixed(usize),
    /// Each record has this many characters of UTF-8.
    Characters(usize),
    Described {
        header: LengthHeader,
        blocked: bool,
    },
    Lines {
        ebcdic: bool,
    },
    /// Without `is_code`, the field holds the length itself.
    LengthField {
        lookup: Box<Lookup<usize>>,
        is_code: bool,
        multiply: u64,
        add: i64,
    },
    /// The record's type and counts give its length.
    Measured(Arc<Program>),
}

impl Framing {
    pub fn new(settings: &Settings<'_>, program: &Arc<Program>) -> Result<Self> {
        let options = settings.options;
        Ok(match (options.record_format, &options.length_field) {
            (RecordFormat::Fixed, _) => {
                let length = options.record_length.unwrap_or(program.size + options.margin_bytes());
                if program.counts_characters() { Self::Characters(length) } else { Self::Fixed(length) }
            }
            (RecordFormat::Variable, _) => Self::Described { header: options.length_header, blocked: false },
            (RecordFormat::VariableBlocked, _) => Self::Described { header: options.length_header, blocked: true },
            (RecordFormat::Lines, _) => Self::Lines { ebcdic: settings.file_page.is_ebcdic() },
            (RecordFormat::LengthField, Some(field)) => {
                let probe = settings.probe(settings.layout.find_fixed("length_field.field", &field.field)?);
                Self::LengthField {
                    lookup: Box::new(Lookup::of_table(probe, "length_field.lengths", field.lengths.clone())?),
                    is_code: !field.lengths.is_empty(),
                    multiply: field.multiply.unwrap_or(1).into(),
                    add: field.add.into(),
                }
            }
            (RecordFormat::LengthField, None) if program.varies(settings) => Self::Measured(program.clone()),
            (RecordFormat::LengthField, None) => {
                return Err(Error::config("`record_format: length_field` needs `length_field.field`")
                    .with_hint("name the field that holds each record's length"));
            }
        })
    }
}

/// What the bytes at hand start with.
pub(super) enum Cut {
    /// A record, with its prefix and suffix. `restarts`: reading could start afresh at these bytes.
    Record { bytes: Range<usize>, next: usize, restarts: bool },
    /// This many bytes that are no record.
    Gap(usize),
    /// Too few bytes to tell. At least this many more are needed.
    Incomplete(usize),
}

/// Cuts the records of one stretch of a file.
#[derive(Default)]
pub(super) struct Cutter {
    pub prefix: usize,
    pub suffix: usize,
    /// The bytes that the open block still has.
    pub block_left: usize,
    scratch: Placement,
    pieces: Vec<Range<usize>>,
}

impl Cutter {
    pub fn new(prefix: usize, suffix: usize) -> Self {
        Self { prefix, suffix, ..Self::default() }
    }

    /// `data` is not empty, and starts at `offset` in the file. With `last`, nothing follows it.
    #[inline]
    pub fn cut(&mut self, framing: &Framing, data: &mut [u8], offset: u64, last: bool) -> Result<Cut> {
        let length = match framing {
            Framing::Fixed(length) => *length,
            Framing::Characters(count) => length_of(data, *count).unwrap_or(data.len() + 1),
            Framing::Described { header, blocked } => return self.described(*header, *blocked, data, offset),
            Framing::Lines { ebcdic } => return line(data, *ebcdic, offset, last),
            Framing::LengthField { lookup, is_code, multiply, add } => {
                let probe = &lookup.probe;
                let end = probe.offset + probe.length;
                let Some(bytes) = data.get(self.prefix..).and_then(|record| probe.bytes(record)) else {
                    return Ok(Cut::Incomplete(self.prefix + end - data.len()));
                };
                let value = if *is_code { lookup.get(bytes).map(|&length| length as u64) } else { probe.count(bytes) };
                let length = value.and_then(|value| value.checked_mul(*multiply)?.checked_add_signed(*add));
                let length = length.filter(|length| (end as u64..=MAX_RECORD_BYTES as u64).contains(length));
                let length = length.ok_or_else(|| {
                    let holds = format!("field {} holds {}", probe.name, probe.describe(bytes));
                    Error::data(format!("in the record at offset {offset}, {holds}, which gives no possible length"))
                        .with_hint("check `length_field`: its value must come to the length of the whole record")
                })?;
                self.prefix + length as usize + self.suffix
            }
            Framing::Measured(program) => {
                if !last && data.len() < self.prefix + program.size {
                    return Ok(Cut::Incomplete(1));
                }
                let length = program.measure(data.get(self.prefix..).unwrap_or_default(), &mut self.scratch);
                let length = length.map_err(|fault| {
                    Error::data(format!("the record at offset {offset} has no known length: {}", fault.reason))
                        .with_hint(fault.hint)
                })?;
                self.prefix + length.max(1) + self.suffix
            }
        };
        Ok(match length.checked_sub(data.len()) {
            Some(missing @ 1..) => Cut::Incomplete(missing),
            _ => Cut::Record { bytes: 0..length, next: length, restarts: true },
        })
    }

    /// A record behind descriptor words. The pieces of a spanned one are joined where they lie.
    fn described(&mut self, header: LengthHeader, blocked: bool, data: &mut [u8], offset: u64) -> Result<Cut> {
        let (mut at, mut block_left) = (0, self.block_left);
        self.pieces.clear();
        loop {
            let Some(&word) = data[at..].first_chunk::<DESCRIPTOR>() else {
                return Ok(Cut::Incomplete(at + DESCRIPTOR - data.len()));
            };
            let refuse = |what: &str, why: &str| {
                let why = if looks_like_text(word) { "it looks like text, not a length" } else { why };
                Error::data(format!("the {what} header at offset {} is hex {}: {why}", offset + at as u64, hex(&word)))
            };
            if at > 2 * MAX_RECORD_BYTES {
                return Err(refuse(
                    "record",
                    &format!("a spanned record passes the limit of {MAX_RECORD_BYTES} bytes"),
                ));
            }
            if blocked && block_left == 0 {
                block_left = block_length(header, word).ok_or_else(|| refuse("block", "that is no block's length"))?;
                at += DESCRIPTOR;
                if block_left == 0 && self.pieces.is_empty() {
                    return Ok(Cut::Gap(at));
                }
                continue;
            }
            let (length, piece) =
                record_length(header, word).ok_or_else(|| refuse("record", "that is no record's length"))?;
            if blocked {
                let excess =
                    || format!("the record is {} bytes longer than its block", DESCRIPTOR + length - block_left);
                block_left = block_left.checked_sub(DESCRIPTOR + length).ok_or_else(|| refuse("record", &excess()))?;
            }
            if matches!(piece, Piece::Whole | Piece::First) != self.pieces.is_empty() {
                return Err(refuse("record", "the pieces of a spanned record are out of order"));
            }
            self.pieces.push(at + DESCRIPTOR..at + DESCRIPTOR + length);
            at += DESCRIPTOR + length;
            if at > data.len() {
                return Ok(Cut::Incomplete(at - data.len()));
            }
            if matches!(piece, Piece::Whole | Piece::Last) {
                break;
            }
        }
        let mut bytes = self.pieces[0].clone();
        for piece in &self.pieces[1..] {
            data.copy_within(piece.clone(), bytes.end);
            bytes.end += piece.len();
        }
        let restarts = std::mem::replace(&mut self.block_left, block_left) == 0;
        Ok(Cut::Record { bytes, next: at, restarts })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Piece {
    Whole,
    First,
    Last,
    Middle,
}

/// The bytes that follow a record descriptor word, and which piece of a record they are.
pub(super) fn record_length(header: LengthHeader, word: [u8; DESCRIPTOR]) -> Option<(usize, Piece)> {
    let (length, piece) = match (header.byte_order, word) {
        (ByteOrder::Big, [high, low, piece @ ..=3, 0]) => {
            ([high, low], [Piece::Whole, Piece::First, Piece::Last, Piece::Middle][usize::from(piece)])
        }
        (ByteOrder::Little, [0, 0, low, high] | [low, high, 0, 0]) => ([high, low], Piece::Whole),
        _ => return None,
    };
    let length = usize::from(u16::from_be_bytes(length)).checked_add_signed(header.add as isize)?;
    Some((length.checked_sub(own_bytes(header)).filter(|length| *length <= MAX_RECORD_BYTES)?, piece))
}

/// The bytes that follow a block descriptor word.
fn block_length(header: LengthHeader, word: [u8; DESCRIPTOR]) -> Option<usize> {
    if header.byte_order == ByteOrder::Big && word[0] >= 0x80 {
        let length = (u32::from_be_bytes(word) & 0x7FFF_FFFF) as usize;
        return length.checked_sub(own_bytes(header)).filter(|_| !looks_like_text(word));
    }
    let (length, piece) = record_length(LengthHeader { add: 0, ..header }, word)?;
    (piece == Piece::Whole).then_some(length)
}

fn own_bytes(header: LengthHeader) -> usize {
    if header.counts_itself { DESCRIPTOR } else { 0 }
}

fn looks_like_text(word: [u8; DESCRIPTOR]) -> bool {
    let is_ebcdic = |byte: &u8| *byte >= 0x40 && *byte != 0x80 && *byte != 0xFF;
    word.iter().all(is_ebcdic) || word.iter().all(|byte| (b' '..=b'~').contains(byte))
}

fn line(data: &[u8], ebcdic: bool, offset: u64, last: bool) -> Result<Cut> {
    if offset == 0 && !ebcdic && data.starts_with(BYTE_ORDER_MARK) {
        return Ok(Cut::Gap(BYTE_ORDER_MARK.len()));
    }
    let (text, next) = match if ebcdic { memchr::memchr2(0x15, 0x25, data) } else { memchr::memchr(b'\n', data) } {
        Some(end) => (&data[..end], end + 1),
        None if data.len() > MAX_RECORD_BYTES => {
            return Err(Error::data(format!(
                "the line at offset {offset} passes the limit of {MAX_RECORD_BYTES} bytes"
            )));
        }
        None if last => (data.strip_suffix(&[END_OF_FILE_MARK]).unwrap_or(data), data.len()),
        None => return Ok(Cut::Incomplete(1)),
    };
    let length = text.strip_suffix(b"\r").unwrap_or(text).len();
    Ok(if length == 0 { Cut::Gap(next) } else { Cut::Record { bytes: 0..length, next, restarts: true } })
}
