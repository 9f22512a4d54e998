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

// The first byte of each piece of a text.
const END: u8 = 0;
const FRACTION: u8 = 1;
const WORD: u8 = 2;
const PUNCTUATION: u8 = 3;

/// How the values of a column compare. It follows from the column, never from one of its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Collation {
    /// Numbers, times and text, word by word and each word by value. So `9` comes before `10`, whether it is a number or
    /// text, and the log position `0/FFFFF8` before `0/1000028`.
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
    match text.strip_prefix(b"-") {
        Some(size) => {
            out.push(NEGATIVE);
            let start = out.len();
            put_words(out, size);
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        None => {
            out.push(WORDS);
            put_words(out, text);
        }
    }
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
