//! Guessing why a file does not fit its layout.

use highwater_core::Error;

use super::FileFormat;
use super::framing::{BYTE_ORDER_MARK, DESCRIPTOR, END_OF_FILE_MARK, Framing, record_length};
use crate::decode::length_of;
use crate::options::{ByteOrder, LengthHeader};
use crate::value::hex;

/// How much of a file's start is looked at.
pub(crate) const HEAD_BYTES: usize = 8192;

const TEXT_MODE: &str = "the file looks like ASCII, not EBCDIC. A text-mode transfer does that, and ruins packed and \
                         binary fields: transfer it in binary mode, or set `encoding: ascii` if it has none";

/// What the start of a file says against the way in which it is being read.
pub(crate) fn suspicion(framing: &Framing, ebcdic: bool, head: &[u8]) -> Option<String> {
    let set = if let Framing::Described { header, blocked } = framing { Some((*header, *blocked)) } else { None };
    if let Some((header, blocked)) = descriptors(set.map(|(header, _)| header), head) {
        let is_expected = set == Some((header, blocked)) || matches!(framing, Framing::LengthField { .. });
        return (!is_expected).then(|| {
            let format = if blocked { "variable_blocked" } else { "variable" };
            let order = if header.byte_order == ByteOrder::Big { "big" } else { "little" };
            format!(
                "each record seems to start with a length prefix: set `record_format: {format}` and \
                 `length_header: {{byte_order: {order}, counts_itself: {}}}`",
                header.counts_itself
            )
        });
    }
    let share = |wanted: fn(&u8) -> bool| 100 * head.iter().filter(|byte| wanted(byte)).count() / head.len().max(1);
    // The EBCDIC space is `@`, and its digits and letters are not ASCII at all.
    let is_ascii = share(|byte| byte.is_ascii_alphanumeric() || *byte == b' ') > 60 && head.len() >= 16;
    let is_ebcdic = share(|byte| matches!(byte, 0x40 | 0xC1..=0xC9 | 0xD1..=0xD9 | 0xE2..=0xE9 | 0xF0..=0xF9)) > 60;
    let has_lines = is_ascii && head.contains(&b'\n') && !matches!(framing, Framing::Lines { .. });
    match (ebcdic, has_lines) {
        (true, true) => Some(format!("{TEXT_MODE}. It has line ends too, so it needs `record_format: lines`")),
        (true, false) if is_ascii => Some(TEXT_MODE.to_owned()),
        (false, true) if !lines_fit(framing, head, b'\n') => {
            Some("the file has line ends: set `record_format: lines`".to_owned())
        }
        (false, _) if is_ebcdic && head.len() >= 16 => Some("the file looks like EBCDIC: check `encoding`".to_owned()),
        _ => None,
    }
}

/// What `head` shows of a form of Unicode that is not expected. Binary and national fields could look like any.
pub(super) fn unicode(format: &FileFormat, head: &[u8]) -> Option<String> {
    let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
    let has_unexpected_mark = text.len() < head.len() && !matches!(format.framing, Framing::Lines { .. });
    let finding = match (format.is_text, format.ebcdic) {
        (true, _) if is_wide(head) => {
            "the file looks like UTF-16 or UTF-32: convert it to UTF-8, and set `encoding: utf-8`"
        }
        (true, false) if !format.utf8 && is_utf8_beyond_ascii(text) => {
            "the file looks like UTF-8: set `encoding: utf-8`"
        }
        (true, false) if has_unexpected_mark => {
            "the file starts with a byte order mark: set `header_bytes: 3` to skip it"
        }
        _ => return None,
    };
    Some(finding.to_owned())
}

/// Whether `head` has the byte order mark of UTF-16 or UTF-32, or is nearly all ASCII in units of two bytes.
fn is_wide(head: &[u8]) -> bool {
    let units = head.as_chunks::<2>().0;
    let is_ascii_in = |order: fn([u8; 2]) -> u16| {
        10 * units.iter().filter(|unit| matches!(order(**unit), 0x0A | 0x0D | 0x20..=0x7E)).count() > 9 * units.len()
    };
    matches!(head, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, 0, 0xFE, 0xFF, ..])
        || (head.len() >= 16 && (is_ascii_in(u16::from_le_bytes) || is_ascii_in(u16::from_be_bytes)))
}

/// `head` may end inside a character.
fn is_utf8_beyond_ascii(head: &[u8]) -> bool {
    match std::str::from_utf8(head) {
        Ok(text) => !text.is_ascii(),
        Err(error) => error.error_len().is_none() && !head[..error.valid_up_to()].is_ascii(),
    }
}

/// What `head` shows of line ends at which the records do not end.
pub(super) fn line_ends(format: &FileFormat, head: &[u8]) -> Option<String> {
    let FileFormat { framing, ebcdic, space, .. } = format;
    let (feeds, tab): (&[u8], u8) = if *ebcdic { (&[0x15, 0x25], 0x05) } else { (b"\n", b'\t') };
    let is_plain =
        head.iter().all(|byte| byte >= space || feeds.contains(byte) || [tab, b'\r', END_OF_FILE_MARK].contains(byte));
    let has_lines = |end: &u8| {
        let has_text_lines = is_plain && head.len() >= 16 && head.split(|byte| byte == end).count() > 2;
        !lines_fit(framing, head, *end) && (has_even_lines(head, *end) || has_text_lines)
    };
    let is_fixed = matches!(framing, Framing::Fixed(_) | Framing::Characters(_));
    let has_feed = head.iter().any(|byte| feeds.contains(byte));
    let finding = if is_fixed && feeds.iter().any(has_lines) {
        "the file has line ends: set `record_format: lines`, or skip them with `record_suffix_bytes` if it has packed \
         or binary fields"
    } else if (is_fixed || matches!(framing, Framing::Lines { .. })) && !has_feed && has_lines(&b'\r') {
        "the file's lines end in CR alone: convert those to line feeds and set `record_format: lines`, or if every line \
         fills the copybook, set `record_format: fixed` and `record_suffix_bytes: 1`"
    } else {
        return None;
    };
    Some(finding.to_owned())
}

/// What `head` shows of fixed records that are padded past the copybook's end, unless their length is stated.
pub(super) fn padding(format: &FileFormat, head: &[u8]) -> Option<String> {
    let (Framing::Fixed(length) | Framing::Characters(length)) = format.framing else { return None };
    if format.options.record_length.is_some() {
        return None;
    }
    let is_padding = |byte: &u8| *byte == format.space || *byte == 0;
    let is_padded_to = |padded: usize| {
        let mut records = head.chunks_exact(padded);
        let divides = head.len() >= HEAD_BYTES || records.remainder().is_empty();
        // Less padding than would fill a record may be the blanks with which fields start.
        divides
            && records.len() * (padded - length) >= length
            && records.all(|record| !record[..length].iter().all(is_padding) && record[length..].iter().all(is_padding))
    };
    let longest = length + head.get(length..)?.iter().take_while(|byte| is_padding(byte)).count();
    if let Some(padded) = (length + 1..=longest).rev().find(|&padded| is_padded_to(padded)) {
        return Some(format!(
            "its records seem to be padded to {padded} bytes, but the copybook describes {length}: set \
             `record_length: {padded}`"
        ));
    }
    let blank = head.chunks_exact(length).filter(|record| record.iter().all(|&byte| byte == format.space)).count();
    (2 * blank > head.len() / length).then(|| {
        format!(
            "most of its first records are blank: if records are longer than the copybook's {length} bytes, set \
             `record_length`"
        )
    })
}

/// The error for a file whose `head` shows that it is not made of fixed records.
pub(super) fn misframing(framing: &Framing, ebcdic: bool, head: &[u8]) -> Option<Error> {
    let has_lines = |end: u8| {
        // A layout that counts characters has no binary field that could hold a line feed.
        let has_text_lines =
            is_ascii_lines(head) || (matches!(framing, Framing::Characters(_)) && head.contains(&b'\n'));
        !lines_fit(framing, head, end) && (has_even_lines(head, end) || (end == b'\n' && has_text_lines))
    };
    let evidence = if descriptors(None, head).is_some() {
        "length prefixes"
    } else if has_lines(b'\n') || (ebcdic && (has_lines(0x15) || has_lines(0x25))) {
        "line ends"
    } else {
        return None;
    };
    let message = format!("it has {evidence}, so it is read as fixed records only if you set `record_format: fixed`");
    Some(Error::data(message).with_hint("set `record_format: lines`"))
}

/// Whether `end` cuts `head` into lines of one length, and too many of them for chance.
fn has_even_lines(head: &[u8], end: u8) -> bool {
    let Some(last) = head.iter().position(|&byte| byte == end) else { return false };
    let mut lines = head.chunks_exact(last + 1);
    lines.len() >= 3 && lines.all(|line| line[last] == end)
}

/// Whether `head` is lines of ASCII text, with no binary field that could hold a line feed.
fn is_ascii_lines(head: &[u8]) -> bool {
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    head.iter().all(is_text) && head.split(|&byte| byte == b'\n').count() > 2
}

/// Whether line ends are a part of fixed records, as a `record_length` that counts them makes them.
fn lines_fit(framing: &Framing, head: &[u8], end: u8) -> bool {
    match *framing {
        Framing::Fixed(length) => head.chunks_exact(length).all(|record| record.ends_with(&[end])),
        Framing::Characters(count) => length_of(head, count).is_some_and(|length| head[length - 1] == end),
        _ => false,
    }
}

/// The descriptor words that `head` is a chain of, and whether they come in blocks. Those that are `set` are tried first.
fn descriptors(set: Option<LengthHeader>, head: &[u8]) -> Option<(LengthHeader, bool)> {
    let variants =
        [(ByteOrder::Big, true), (ByteOrder::Big, false), (ByteOrder::Little, false), (ByteOrder::Little, true)];
    let is_whole_file = head.len() < HEAD_BYTES;
    let usual = variants.map(|(byte_order, counts_itself)| LengthHeader { byte_order, counts_itself, add: 0 });
    set.into_iter().chain(usual).find_map(|header| {
        let (links, end) = chain(header, head)?;
        let (first, _) = record_length(header, *head.first_chunk()?)?;
        let block = &head[DESCRIPTOR..head.len().min(DESCRIPTOR + first)];
        let is_block =
            chain(header, block).is_some_and(|(links, end)| end == first || (block.len() < first && links > 1));
        (if is_whole_file { end == head.len() } else { links > 1 || is_block }).then_some((header, is_block))
    })
}

/// How many descriptors follow one another through `bytes`, and where the last one's record ends.
fn chain(header: LengthHeader, bytes: &[u8]) -> Option<(usize, usize)> {
    let (mut links, mut at) = (0, 0);
    while let Some(&word) = bytes.get(at..).and_then(|rest| rest.first_chunk()) {
        at += DESCRIPTOR + record_length(header, word).filter(|(length, _)| *length > 0)?.0;
        links += 1;
    }
    Some((links, at))
}

/// Whether a record that is too long for its layout is really a block of records.
pub(super) fn is_block(header: LengthHeader, record: &[u8]) -> bool {
    chain(header, record).is_some_and(|(_, end)| end == record.len())
}

/// The error for fixed records that leave `spare` over, the last of the file's `size` bytes of records.
pub(crate) fn spare_bytes(size: u64, length: usize, spare: &[u8]) -> Error {
    let (records, count) = (size / length as u64, spare.len());
    let (record_s, byte_s) = (if records == 1 { "" } else { "s" }, if count == 1 { "" } else { "s" });
    let error = Error::data(format!(
        "its {size} bytes are not a multiple of the record length {length}: they make {records} record{record_s} and \
         {count} spare byte{byte_s}"
    ));
    with_newline_hint(error, spare)
}

/// Adds a hint if `spare`, which follows the last whole record, is a line end or an end-of-file mark.
pub(super) fn with_newline_hint(error: Error, spare: &[u8]) -> Error {
    let count = spare.len();
    if count <= 3 && spare.iter().all(|byte| [0x0A, 0x0D, 0x15, 0x1A, 0x25].contains(byte)) {
        let hex = hex(spare);
        return error
            .with_hint(format!("hex {hex} looks like a trailing newline: set `trailer_bytes: {count}` to skip it"));
    }
    error
}

/// What to try when nothing points to one cause.
pub(super) fn general_hint(framing: &Framing) -> &'static str {
    match framing {
        Framing::Fixed(_) | Framing::Characters(_) => {
            "the file may be cut short, or have a header, a trailer or length prefixes. If its records are longer than \
             the copybook, set `record_length`; `highwater layout` shows the copybook's length"
        }
        Framing::Described { .. } => {
            "check `length_header`, and that the file is whole. A binary FTP transfer drops the length prefixes unless \
             it is told `quote site rdw`; a file without them may be `record_format: fixed`"
        }
        _ => "check `record_format` and the copybook, and that the file is whole",
    }
}
