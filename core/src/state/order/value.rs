//! The values of a sequence column, as bytes that compare as the values do. No value's bytes start another's.

use arrow::datatypes::DataType;

use crate::Result;
use crate::files::names;
use crate::types::{same_name, storable};
use crate::watermark::cast_timestamp;

// The first byte of a value.
pub(super) const NULL: u8 = 0;
const NEGATIVE: u8 = 1;
const WORDS: u8 = 2;
const BYTES: u8 = 3;
const FILE_NAME: u8 = 4;
const FILE_AND_OFFSET: u8 = 5;

// The first byte of each piece of a text.
const END: u8 = 0;
const FRACTION: u8 = 1;
const WORD: u8 = 2;
const PUNCTUATION: u8 = 3;

/// How the values of a column compare. Binary is never taken for text, whatever its bytes happen to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Collation {
    /// Numbers, times and log positions by value, whatever their type: `9` comes before `10`, and `0/FFFFF8` before
    /// `0/1000028`. Text that is none of them compares by its bytes.
    ByValue,
    /// Binary, byte by byte.
    Bytes,
    /// `_file`, as the files themselves.
    FileName,
}

impl Collation {
    pub(super) fn of(column: &str, data_type: &DataType) -> Result<Self> {
        Ok(match storable(data_type)? {
            DataType::Binary => Self::Bytes,
            _ if same_name(column, "_file") => Self::FileName,
            _ => Self::ByValue,
        })
    }

    /// Appends a value, which is given as its canonical text.
    pub(super) fn put(self, out: &mut Vec<u8>, value: &[u8]) {
        match self {
            Self::ByValue => put_by_value(out, value.trim_ascii()),
            Self::Bytes => put_bytes(out, value),
            Self::FileName => {
                out.push(FILE_NAME);
                out.extend(names::sort_key(&String::from_utf8_lossy(value)));
            }
        }
    }
}

/// Two zeros end the value, so a zero inside it is followed by `0xff`.
fn put_bytes(out: &mut Vec<u8>, value: &[u8]) {
    out.push(BYTES);
    for byte in value {
        out.push(*byte);
        if *byte == 0 {
            out.push(0xff);
        }
    }
    out.extend([0, 0]);
}

fn put_by_value(out: &mut Vec<u8>, text: &[u8]) {
    // An ISO date or timestamp is the same as the native one, whose canonical text is a count of nanoseconds.
    if let [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..] = text
        && let Some(nanoseconds) = str::from_utf8(text).ok().and_then(cast_timestamp)
    {
        return put_by_value(out, nanoseconds.to_string().as_bytes());
    }
    if let Some(size) = text.strip_prefix(b"-").filter(|size| is_decimal(size)) {
        out.push(NEGATIVE);
        let start = out.len();
        put_words(out, size);
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    } else if text.iter().all(u8::is_ascii_alphanumeric) || is_numerals(text) {
        out.push(WORDS);
        put_words(out, text);
    } else if let Some(name) = file_and_offset(text) {
        out.push(FILE_AND_OFFSET);
        out.extend(names::sort_key(name));
    } else {
        put_bytes(out, text);
    }
}

fn is_decimal(text: &[u8]) -> bool {
    let mut parts = text.split(|byte| *byte == b'.');
    !text.is_empty() && parts.clone().count() <= 2 && parts.all(|part| part.iter().all(u8::is_ascii_digit))
}

/// Decimal or hexadecimal numbers with separators, as most log positions are.
fn is_numerals(text: &[u8]) -> bool {
    !text.starts_with(b"-") && text.iter().all(|byte| byte.is_ascii_hexdigit() || b"./:-".contains(byte))
}

/// A position such as `mysql-bin.000009:120`.
fn file_and_offset(text: &[u8]) -> Option<&str> {
    let text = str::from_utf8(text).ok()?;
    let (file, offset) = text.rsplit_once(':')?;
    let (name, number) = file.rsplit_once('.')?;
    let is_number = |digits: &str| digits.parse::<u64>().is_ok();
    (name.ends_with(|last: char| last.is_ascii_alphabetic()) && is_number(number) && is_number(offset)).then_some(text)
}

/// A word is a run of letters and digits. The longer one is the greater, leading zeros aside, which is right for numbers
/// in any base. A word after a dot is a fraction, and compares digit by digit.
fn put_words(out: &mut Vec<u8>, mut text: &[u8]) {
    if text.starts_with(b".") {
        put_word(out, b"0");
    }
    while let Some(&first) = text.first() {
        if first.is_ascii_alphanumeric() {
            put_word(out, take_word(&mut text));
            continue;
        }
        text = &text[1..];
        if first != b'.' {
            out.extend([PUNCTUATION, first]);
            continue;
        }
        let fraction = take_word(&mut text);
        let digits = &fraction[..fraction.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)];
        // `9.0` is `9`.
        if !digits.is_empty() || !text.is_empty() {
            out.push(FRACTION);
            out.extend(digits);
            out.push(END);
        }
    }
    out.push(END);
}

fn take_word<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let (word, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count());
    *text = rest;
    word
}

fn put_word(out: &mut Vec<u8>, word: &[u8]) {
    let digits = &word[word.iter().take_while(|digit| **digit == b'0').count()..];
    out.push(WORD);
    out.extend(u16::try_from(digits.len()).unwrap_or(u16::MAX).to_be_bytes());
    out.extend(digits);
}
