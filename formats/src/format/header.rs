//! Page headers. The parquet crate keeps its own private.

use super::thrift::{self, I32, STRUCT};
use super::varint;

const PLAIN: i64 = 0;
const PLAIN_DICTIONARY: i64 = 2;
const RLE: i64 = 3;
const RLE_DICTIONARY: i64 = 8;

/// What a page holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Dictionary,
    /// Levels, then indices into the dictionary.
    Indices,
    /// Levels, then plain values.
    Plain,
}

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub kind: Kind,
    /// Its rows, or the entries of a dictionary.
    pub count: usize,
    pub raw_size: usize,
    pub stored_size: usize,
}

impl Header {
    pub fn put(&self, out: &mut Vec<u8>) {
        let put_next_fields = |numbers: &[i64], out: &mut Vec<u8>| {
            for number in numbers {
                out.push(1 << 4 | I32);
                varint::put((number << 1) as u64, out);
            }
        };
        let (sizes, count) = ([self.raw_size as i64, self.stored_size as i64], self.count as i64);
        let (page_type, field, details): (_, u8, &[i64]) = match self.kind {
            Kind::Dictionary => (2, 7, &[count, PLAIN]),
            Kind::Indices => (0, 5, &[count, RLE_DICTIONARY, RLE, RLE]),
            Kind::Plain => (0, 5, &[count, PLAIN, RLE, RLE]),
        };
        put_next_fields(&[page_type, sizes[0], sizes[1]], out);
        out.push((field - 3) << 4 | STRUCT);
        put_next_fields(details, out);
        out.extend_from_slice(&[0, 0]);
    }

    /// `None` if the header is damaged, or the page is of no known [`Kind`].
    pub fn take(bytes: &mut &[u8], has_levels: bool) -> Option<Self> {
        // Fields 1 to 3 of the header, and of the struct inside it that is special to the page's type.
        let (mut common, mut special) = ([-1; 3], [-1; 3]);
        thrift::take_struct(bytes, &mut |path, number| match *path {
            [field @ 1..=3] => common[field as usize - 1] = number,
            [_, field @ 1..=3] => special[field as usize - 1] = number,
            _ => {}
        })?;
        let ([page_type, raw_size, stored_size], [count, encoding, level_encoding]) = (common, special);
        let kind = match (page_type, encoding) {
            (2, PLAIN | PLAIN_DICTIONARY) => Kind::Dictionary,
            _ if has_levels && level_encoding != RLE => return None,
            (0, PLAIN_DICTIONARY | RLE_DICTIONARY) => Kind::Indices,
            (0, PLAIN) => Kind::Plain,
            _ => return None,
        };
        let size = |number: i64| usize::try_from(i32::try_from(number).ok()?).ok();
        Some(Self { kind, count: size(count)?, raw_size: size(raw_size)?, stored_size: size(stored_size)? })
    }
}
