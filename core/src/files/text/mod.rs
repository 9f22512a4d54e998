//! Turning bytes into text. Every file that is read as text comes through here.
//!
//! `encoding_rs_io` converts whatever a byte order mark, a label or the zero bytes of wide text name. Text that nothing
//! names is UTF-8 or Windows-1252 as a whole (`unlabelled`). No byte ever becomes a replacement character (`strict`).

mod strict;
mod unlabelled;

use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, REPLACEMENT, UTF_8, UTF_16BE, UTF_16LE};

use self::unlabelled::Unlabelled;
use super::FileReader;
use crate::{Error, Result};

/// The first bytes of files that are taken for text by mistake, and what they are.
const NOT_TEXT: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a workbook or a zip archive"),
    (b"\xD0\xCF\x11\xE0", "a workbook"),
    (b"PAR1", "Parquet"),
    (b"Obj\x01", "Avro"),
    (b"\x1F\x8B\x08", "compressed with gzip"),
    (b"BZh91AY&", "compressed with bzip2"),
    (b"\xFD7zXZ\0", "compressed with xz"),
    (b"\x04\x22\x4D\x18", "compressed with lz4"),
];
const HEAD_BYTES: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Charset {
    Known(&'static Encoding),
    Utf32 { big_endian: bool },
}

impl Charset {
    /// The encoding that a byte order mark gives, and the mark's length.
    fn by_mark(head: &[u8]) -> Option<(Self, usize)> {
        match head {
            [0xFF, 0xFE, 0, 0, ..] => Some((Self::Utf32 { big_endian: false }, 4)),
            [0, 0, 0xFE, 0xFF, ..] => Some((Self::Utf32 { big_endian: true }, 4)),
            _ => Encoding::for_bom(head).map(|(encoding, length)| (Self::Known(encoding), length)),
        }
    }

    fn by_zeros(head: &[u8]) -> Option<Self> {
        match head {
            [0, 0, _, 1..=255, ..] => Some(Self::Utf32 { big_endian: true }),
            [1..=255, _, 0, 0, ..] => Some(Self::Utf32 { big_endian: false }),
            [0, 1..=255, ..] => Some(Self::Known(UTF_16BE)),
            [1..=255, 0, ..] => Some(Self::Known(UTF_16LE)),
            _ => None,
        }
    }

    /// A label that leaves the byte order open takes it from `head`.
    fn by_label(label: &str, head: &[u8]) -> Result<Self> {
        let big_endian = head.first() == Some(&0);
        let spelled = label.trim().to_lowercase().replace(['_', ' '], "-");
        Ok(match spelled.replace('-', "").as_str() {
            "utf8sig" | "utf8bom" => Self::Known(UTF_8),
            "utf16" if big_endian => Self::Known(UTF_16BE),
            "utf16be" => Self::Known(UTF_16BE),
            "utf16" | "utf16le" => Self::Known(UTF_16LE),
            "utf32" => Self::Utf32 { big_endian },
            "utf32be" => Self::Utf32 { big_endian: true },
            "utf32le" => Self::Utf32 { big_endian: false },
            bare => {
                let known = [label, &spelled, bare].into_iter().find_map(|label| Encoding::for_label(label.as_bytes()));
                Self::Known(known.filter(|encoding| *encoding != REPLACEMENT).ok_or_else(|| {
                    Error::config(format!("`{label}` is not a known encoding"))
                        .with_hint("use a name such as utf-8, utf-16, windows-1252, iso-8859-15 or shift_jis")
                })?)
            }
        })
    }
}

/// Whether text that starts with `head` is UTF-8 or a single-byte encoding, so that it can be cut at line feeds.
pub fn is_byte_text(head: &[u8]) -> bool {
    let charset = Charset::by_mark(head).map(|(charset, _)| charset).or_else(|| Charset::by_zeros(head));
    charset.is_none_or(|charset| charset == Charset::Known(UTF_8))
}

/// Turns text into UTF-8 without a byte order mark.
///
/// A byte order mark decides. Then comes `encoding`, a label such as `windows-1252`. Otherwise UTF-16 and UTF-32 are told
/// by their zero bytes, and anything else passes through unchecked. Bytes that are invalid in an encoding that is
/// converted are an error, never a replacement character.
pub fn to_utf8(reader: FileReader, encoding: Option<&str>) -> Result<FileReader> {
    Ok(match TextReader::new(reader, encoding)?.0 {
        Decoding::Named(text) => text,
        Decoding::Unlabelled(text) => text.into_bytes(),
    })
}

/// Like [`to_utf8`], for files that people write: text whose encoding nothing names is UTF-8 or Windows-1252, and
/// reading fails at the line where it turns out to be both.
pub struct TextReader(Decoding);

enum Decoding {
    Named(FileReader),
    Unlabelled(Unlabelled),
}

impl TextReader {
    /// Reads the first few bytes, and refuses a workbook, an archive and the like.
    pub fn new(mut reader: FileReader, encoding: Option<&str>) -> Result<Self> {
        let mut head = Vec::new();
        reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(Error::data(format!("this is not text, but {what}"))
                .with_hint("save it as text, either plain or compressed once with gzip or zstd"));
        }
        let labelled = encoding.map(|label| Charset::by_label(label, &head)).transpose()?;
        let (charset, mark) = match Charset::by_mark(&head) {
            Some((charset, mark)) => (Some(charset), mark),
            None => (labelled.or_else(|| Charset::by_zeros(&head)), 0),
        };
        let bytes: FileReader = Box::new(Cursor::new(head.split_off(mark)).chain(reader));
        Ok(Self(match charset {
            None => Decoding::Unlabelled(Unlabelled::new(bytes)),
            Some(Charset::Known(encoding)) if encoding == UTF_8 => Decoding::Named(bytes),
            Some(Charset::Known(encoding)) => Decoding::Named(strict::decode(bytes, encoding)),
            Some(Charset::Utf32 { big_endian }) => Decoding::Named(strict::decode_utf32(bytes, big_endian)),
        }))
    }

    /// Whether what was read so far is not UTF-8, and was taken for Windows-1252.
    pub fn is_guessed(&self) -> bool {
        matches!(&self.0, Decoding::Unlabelled(text) if text.is_windows_1252())
    }

    /// All the text of a small file.
    pub fn decode(bytes: Vec<u8>) -> Result<String> {
        let mut text = Vec::new();
        let read = Self::new(Box::new(Cursor::new(bytes)), None)?.read_to_end(&mut text);
        let hint = "save the file as UTF-8, and correct that line";
        read.map_err(|error| Error::from(error).with_hint(hint))?;
        String::from_utf8(text).map_err(|error| {
            let line = Lines::default().after(&error.as_bytes()[..error.utf8_error().valid_up_to()]).current();
            Error::data(format!("line {line} is not valid UTF-8")).with_hint(hint)
        })
    }
}

impl Read for TextReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Decoding::Named(text) => text.read(buffer),
            Decoding::Unlabelled(text) => text.read(buffer),
        }
    }
}

/// Counts the lines of text that arrives in pieces, whether they end in LF, CRLF or CR.
#[derive(Debug, Clone, Copy, Default)]
struct Lines {
    feeds: usize,
    returns: usize,
}

impl Lines {
    fn after(self, text: &[u8]) -> Self {
        Self {
            feeds: self.feeds + memchr::memchr_iter(b'\n', text).count(),
            returns: self.returns + memchr::memchr_iter(b'\r', text).count(),
        }
    }

    fn current(self) -> usize {
        self.feeds.max(self.returns) + 1
    }
}
