//! Taking apart a variant's keys, objects and arrays.
//!
//! The library's checks refuse sound ones, such as those with an empty key or with
//! keys in Spark's order, and without its checks it panics on damaged ones.

use highwater_core::Result;

use super::damaged;

/// The number at `index` among little-endian ones of `width` bytes.
fn number_at(bytes: &[u8], width: usize, index: usize) -> Option<usize> {
    let bytes = bytes.chunks_exact(width).nth(index)?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

/// The width in bytes that a header gives in two of its bits.
fn width_at(header: u8, bit: u8) -> usize {
    usize::from(header >> bit & 3) + 1
}

/// The keys in a variant's metadata.
pub(super) struct Names<'a> {
    width: usize,
    offsets: &'a [u8],
    text: &'a [u8],
}

impl<'a> Names<'a> {
    pub fn of(metadata: &'a [u8]) -> Option<Self> {
        const VERSION: u8 = 1;
        let (&header, rest) = metadata.split_first()?;
        if header & 0x0f != VERSION {
            return None;
        }
        let width = width_at(header, 6);
        let count = number_at(rest, width, 0)?;
        let (offsets, text) = rest[width..].split_at_checked((count + 1) * width)?;
        Some(Self { width, offsets, text })
    }

    pub fn get(&self, id: usize) -> Option<&'a str> {
        let offset = |index| number_at(self.offsets, self.width, index);
        str::from_utf8(self.text.get(offset(id)?..offset(id + 1)?)?).ok()
    }
}

/// The outermost level of a value.
pub(super) enum Node<'a> {
    Scalar,
    Array(Vec<Part<'a>>),
    Object(Vec<Part<'a>>),
}

/// An item of an array, or a member of an object.
pub(super) struct Part<'a> {
    /// The id of a member's key.
    pub name: Option<usize>,
    /// Other bytes may follow it.
    pub value: &'a [u8],
}

impl<'a> Node<'a> {
    pub fn of(value: &'a [u8]) -> Result<Self> {
        Self::parse(value).ok_or_else(|| damaged("a part of it lies outside its bytes"))
    }

    fn parse(value: &'a [u8]) -> Option<Self> {
        const OBJECT: u8 = 2;
        const ARRAY: u8 = 3;
        let Some((&header, rest)) = value.split_first() else { return Some(Self::Scalar) };
        let (id_width, is_large) = match header & 3 {
            OBJECT => (width_at(header, 4), header & 1 << 6 != 0),
            ARRAY => (0, header & 1 << 4 != 0),
            _ => return Some(Self::Scalar),
        };
        let (count_width, offset_width) = (if is_large { 4 } else { 1 }, width_at(header, 2));
        let count = number_at(rest, count_width, 0)?;
        let (ids, rest) = rest[count_width..].split_at_checked(count * id_width)?;
        let (offsets, data) = rest.split_at_checked((count + 1) * offset_width)?;
        let offset = |index| number_at(offsets, offset_width, index);
        let data = data.get(..offset(count)?)?;
        if header & 3 == ARRAY {
            let item = |index| Some(Part { name: None, value: data.get(offset(index)?..offset(index + 1)?)? });
            return (0..count).map(item).collect::<Option<_>>().map(Self::Array);
        }
        // The values of an object may be stored in any order.
        let member =
            |index| Some(Part { name: Some(number_at(ids, id_width, index)?), value: data.get(offset(index)?..)? });
        (0..count).map(member).collect::<Option<_>>().map(Self::Object)
    }
}
