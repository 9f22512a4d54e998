//! The marks by which text is cut into rows and fields.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

/// A short text that separates or introduces something. The empty one is found nowhere.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Mark {
    bytes: [u8; Self::MOST_BYTES],
    len: u8,
}

impl Mark {
    pub(super) const MOST_BYTES: usize = 15;
    pub(super) const NONE: Self = Self { bytes: [0; Self::MOST_BYTES], len: 0 };
    pub(super) const TAB: Self = Self::byte(b'\t');
    pub(super) const COMMA: Self = Self::byte(b',');

    /// One ASCII character.
    pub const fn byte(byte: u8) -> Self {
        Self::repeated(byte, 1)
    }

    pub(super) const fn repeated(byte: u8, len: u8) -> Self {
        let (mut bytes, mut at) = ([0; Self::MOST_BYTES], 0);
        while at < len as usize {
            bytes[at] = byte;
            at += 1;
        }
        Self { bytes, len }
    }

    /// `None` if `text` is too long, or holds a line end.
    pub(super) fn new(text: &str) -> Option<Self> {
        if text.contains(['\n', '\r']) {
            return None;
        }
        let mut bytes = [0; Self::MOST_BYTES];
        bytes.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(Self { bytes, len: text.len() as u8 })
    }

    #[inline]
    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }

    /// Whether `text` starts with it.
    #[inline]
    pub(super) fn starts(&self, text: &[u8]) -> bool {
        match self.len {
            0 => false,
            1 => text.first() == Some(&self.bytes[0]),
            _ => text.starts_with(self.as_bytes()),
        }
    }

    /// The pieces of `text` between its occurrences, whatever quotes it has.
    pub(super) fn split<'a>(&self, text: &'a [u8]) -> Vec<&'a [u8]> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        if self.len > 0 {
            for at in memchr::memmem::find_iter(text, self.as_bytes()) {
                pieces.push(&text[start..at]);
                start = at + self.as_bytes().len();
            }
        }
        pieces.push(&text[start..]);
        pieces
    }
}

/// As a pipeline file spells it.
impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_bytes() {
            b"" => f.write_str("none"),
            b"\t" => f.write_str("tab"),
            text => serde_json::Value::from(String::from_utf8_lossy(text)).fmt(f),
        }
    }
}

/// What the escape means in a file without quotes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum EscapeStyle {
    /// It protects a delimiter, a line end or itself. Before anything else it is an ordinary character.
    Literal,
    /// The text format of PostgreSQL's COPY: `\n` is a line end, `\t` a tab and `\N` NULL.
    Postgres,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Syntax {
    pub delimiter: Mark,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// `None` is read as literal, until an escape turns up that could be either.
    pub escape_style: Option<EscapeStyle>,
    /// What a line that is no row starts with.
    pub comment: Mark,
    /// A quoted blank is a value, so a row that has one is not empty.
    pub keeps_quoted_blanks: bool,
    /// An empty line is a row, as in a COPY of one column.
    pub keeps_empty_lines: bool,
    /// It is a printed list, whose ruled lines are no rows.
    pub ruled: bool,
}

impl Syntax {
    pub fn with_delimiter(self, delimiter: Mark) -> Self {
        Self { delimiter, ..self }
    }

    pub fn is_postgres(&self) -> bool {
        self.escape_style == Some(EscapeStyle::Postgres)
    }
}
