//! The tokens of JSON, read from a buffer that may end anywhere.

use highwater_core::types::{MAX_DEPTH, Number};

/// Why a value was not read. It is one byte, so that the parser's results travel in a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The buffer ends first.
    End,
    /// It is not JSON. [`Scanner::expected`] says what was due at [`Scanner::at`].
    Syntax,
    /// It is JSON, but does not fit its column.
    Misfit,
    TooDeep,
    TooWide,
    /// Its NULLs do not fit in the batch.
    TooSparse,
}

pub(crate) type Step<T = ()> = Result<T, Stop>;

/// A place in a buffer of JSON. It does not check UTF-8.
pub(crate) struct Scanner<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    pub expected: &'static str,
    /// A string held half of a surrogate pair.
    pub lone_surrogate: bool,
    /// `NaN`, `Infinity` and `-Infinity` are values.
    pub allows_non_finite: bool,
}

pub(crate) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, expected: "", lone_surrogate: false, allows_non_finite: false }
    }

    #[cold]
    pub fn unexpected(&mut self, expected: &'static str) -> Stop {
        self.expected = expected;
        if self.at < self.bytes.len() { Stop::Syntax } else { Stop::End }
    }

    /// Moves to the next byte that is not white space, and returns it.
    #[inline(always)]
    pub fn peek(&mut self) -> Step<u8> {
        loop {
            let byte = *self.bytes.get(self.at).ok_or(Stop::End)?;
            if byte > b' ' || !is_blank(byte) {
                return Ok(byte);
            }
            self.at += 1;
        }
    }

    /// Steps over an opening bracket, and tells whether anything comes before `close`.
    #[inline(always)]
    pub fn open(&mut self, close: u8) -> Step<bool> {
        self.at += 1;
        let empty = self.peek()? == close;
        self.at += usize::from(empty);
        Ok(!empty)
    }

    /// Steps over a comma or `close`, and tells whether it was a comma.
    #[inline(always)]
    pub fn more(&mut self, close: u8) -> Step<bool> {
        let byte = self.peek()?;
        if byte != b',' && byte != close {
            return Err(self.unexpected(if close == b'}' { "`,` or `}`" } else { "`,` or `]`" }));
        }
        self.at += 1;
        Ok(byte == b',')
    }

    #[inline(always)]
    pub fn word<const N: usize>(&mut self, word: &[u8; N]) -> Step {
        let rest = &self.bytes[self.at..];
        if rest.first_chunk() == Some(word) {
            self.at += N;
            return Ok(());
        }
        Err(if word.starts_with(rest) { Stop::End } else { self.unexpected("a value") })
    }

    /// Whether what starts here can only be one of the words that [`non_finite`](Self::non_finite) reads.
    #[inline(always)]
    pub fn at_non_finite(&self) -> bool {
        self.allows_non_finite && matches!(self.bytes[self.at..], [b'N' | b'I', ..] | [b'-', b'I', ..])
    }

    /// Reads `NaN`, `Infinity` or `-Infinity`, as Python and Java write them.
    pub fn non_finite(&mut self) -> Step<f64> {
        match self.peek()? {
            b'N' => self.word(b"NaN").map(|()| f64::NAN),
            b'I' => self.word(b"Infinity").map(|()| f64::INFINITY),
            _ => self.word(b"-Infinity").map(|()| f64::NEG_INFINITY),
        }
    }

    /// A number that touches the end of the buffer may go on, so it is not read.
    #[inline(always)]
    pub fn number(&mut self) -> Step<Number<'a>> {
        match Number::scan(&self.bytes[self.at..]) {
            Ok(number) => {
                self.at += number.text().len();
                if self.at < self.bytes.len() { Ok(number) } else { Err(Stop::End) }
            }
            Err(offset) => {
                self.at += offset;
                Err(self.unexpected(if offset == 0 { "a value" } else { "a well-formed number" }))
            }
        }
    }

    /// Appends the content of the string that starts here.
    #[inline(always)]
    pub fn string(&mut self, out: &mut Vec<u8>) -> Step {
        self.at += 1;
        loop {
            // Whole blocks are copied and the excess is cut, which is faster than a copy of the exact length.
            let byte = loop {
                let Some(block) = self.bytes[self.at..].first_chunk::<BLOCK>() else { break self.string_tail(out)? };
                let plain = plain_prefix(block);
                let length = out.len() + plain;
                out.extend_from_slice(block);
                self.at += plain;
                if plain < BLOCK {
                    out.truncate(length);
                    break block[plain];
                }
            };
            if byte == b'"' {
                self.at += 1;
                return Ok(());
            }
            self.escape(out)?;
        }
    }

    #[cold]
    fn string_tail(&mut self, out: &mut Vec<u8>) -> Step<u8> {
        let rest = &self.bytes[self.at..];
        let plain = rest.iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..b' ')).ok_or(Stop::End)?;
        out.extend_from_slice(&rest[..plain]);
        self.at += plain;
        Ok(rest[plain])
    }

    fn escape(&mut self, out: &mut Vec<u8>) -> Step {
        if self.bytes[self.at] != b'\\' {
            return Err(self.unexpected("the closing `\"` of a string"));
        }
        self.at += 1;
        out.push(match self.bytes.get(self.at) {
            Some(&byte @ (b'"' | b'\\' | b'/')) => byte,
            Some(b'b') => 8,
            Some(b'f') => 12,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'u') => return self.unicode_escape(out),
            _ => return Err(self.unexpected("an escape such as `\\\\` or `\\n`")),
        });
        self.at += 1;
        Ok(())
    }

    /// Half of a surrogate pair is no character, so its escape is kept as it is written.
    fn unicode_escape(&mut self, out: &mut Vec<u8>) -> Step {
        let start = self.at - 1;
        let mut code = self.hex()?;
        if (0xD800..0xDC00).contains(&code) && self.bytes[self.at..].starts_with(b"\\u") {
            self.at += 1;
            match self.hex()? {
                low @ 0xDC00..0xE000 => code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00),
                _ => self.at = start + 6,
            }
        }
        match char::from_u32(code) {
            Some(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
            None => {
                self.lone_surrogate = true;
                out.extend_from_slice(&self.bytes[start..self.at]);
            }
        }
        Ok(())
    }

    /// Steps over a `u` and four hex digits.
    fn hex(&mut self) -> Step<u32> {
        let mut code = 0;
        for _ in 0..4 {
            self.at += 1;
            let digit = self.bytes.get(self.at).and_then(|&byte| char::from(byte).to_digit(16));
            code = code * 16 + digit.ok_or_else(|| self.unexpected("four hex digits"))?;
        }
        self.at += 1;
        Ok(code)
    }

    /// Appends the next key, and steps over its colon.
    pub fn key(&mut self, out: &mut Vec<u8>) -> Step {
        if self.peek()? != b'"' {
            return Err(self.unexpected("a key in double quotes"));
        }
        self.string(out)?;
        if self.peek()? != b':' {
            return Err(self.unexpected("`:`"));
        }
        self.at += 1;
        Ok(())
    }

    /// Checks the next value, which lies inside `depth` others, and returns it as it is written.
    pub fn raw(&mut self, depth: usize, scratch: &mut Vec<u8>) -> Step<&'a [u8]> {
        let first = self.peek()?;
        let (start, lone_surrogate) = (self.at, self.lone_surrogate);
        scratch.clear();
        match first {
            b'"' => self.string(scratch)?,
            b'{' | b'[' if depth >= MAX_DEPTH => return Err(Stop::TooDeep),
            b'{' | b'[' => {
                let close = if first == b'{' { b'}' } else { b']' };
                let mut more = self.open(close)?;
                while more {
                    if first == b'{' {
                        self.key(scratch)?;
                    }
                    self.raw(depth + 1, scratch)?;
                    more = self.more(close)?;
                }
            }
            b't' => self.word(b"true")?,
            b'f' => self.word(b"false")?,
            b'n' => self.word(b"null")?,
            _ if self.at_non_finite() => drop(self.non_finite()?),
            _ => drop(self.number()?),
        }
        self.lone_surrogate = lone_surrogate;
        Ok(&self.bytes[start..self.at])
    }
}

const BLOCK: usize = 16;

/// How many bytes come before the first quote, backslash or control character.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn plain_prefix(block: &[u8; BLOCK]) -> usize {
    use std::arch::x86_64::*;
    // SAFETY: every x86-64 processor has SSE2, and the unaligned load reads exactly `block`.
    let found = unsafe {
        let bytes = _mm_loadu_si128(block.as_ptr().cast());
        let quote = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
        let backslash = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
        let control = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1F)), bytes);
        _mm_movemask_epi8(_mm_or_si128(_mm_or_si128(quote, backslash), control))
    };
    (found | 1 << BLOCK).trailing_zeros() as usize
}

#[cfg(not(target_arch = "x86_64"))]
use portable_plain_prefix as plain_prefix;

/// A borrow may mark bytes after the first match, but never one before it.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn portable_plain_prefix(block: &[u8; BLOCK]) -> usize {
    const ONES: u128 = u128::MAX / 255;
    let below = |word: u128, limit: u8| word.wrapping_sub(ONES * u128::from(limit)) & !word;
    let word = u128::from_le_bytes(*block);
    let equal = |byte: u8| below(word ^ (ONES * u128::from(byte)), 1);
    ((equal(b'"') | equal(b'\\') | below(word, b' ')) & (ONES << 7)).trailing_zeros() as usize / 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_string_scanners_stop_at_the_first_special_byte() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let block: [u8; BLOCK] = std::array::from_fn(|_| rng.u8(..));
            let first = block.iter().position(|&byte| byte == b'"' || byte == b'\\' || byte < b' ').unwrap_or(BLOCK);
            assert_eq!((plain_prefix(&block), portable_plain_prefix(&block)), (first, first));
        }
    }
}
