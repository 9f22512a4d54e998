//! Values one after the other, as in a plain page or a dictionary.

use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

/// How plain values lie in a page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Each has this many bytes. A boolean is unpacked to one byte while it is worked on.
    Fixed(usize),
    /// Each follows its length, in four bytes.
    Prefixed,
}

impl Layout {
    pub fn of(column: &ColumnDescriptor) -> Self {
        match column.physical_type() {
            Type::BOOLEAN => Self::Fixed(1),
            Type::INT32 | Type::FLOAT => Self::Fixed(4),
            Type::INT64 | Type::DOUBLE => Self::Fixed(8),
            Type::INT96 => Self::Fixed(12),
            Type::FIXED_LEN_BYTE_ARRAY => Self::Fixed(column.type_length().max(1) as usize),
            Type::BYTE_ARRAY => Self::Prefixed,
        }
    }

    /// Splits `count` values, as they are stored, off the front of `bytes`.
    #[inline]
    pub fn take<'a>(self, bytes: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
        let end = match self {
            Self::Fixed(width) => count.checked_mul(width)?,
            Self::Prefixed => (0..count)
                .try_fold(0, |at, _| Some(at + 4 + u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize))?,
        };
        bytes.split_off(..end)
    }

    /// One stored value without its length.
    pub fn content(self, stored: &[u8]) -> &[u8] {
        if self == Self::Prefixed { &stored[4..] } else { stored }
    }

    /// The content of each whole value in `bytes`.
    pub fn values(self, mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || self.take(&mut bytes, 1).map(|stored| self.content(stored)))
    }
}
