//! The values of a page, without its NULLs, in the types that Parquet stores.

use highwater_core::arrow::array::{Array, ArrayRef, AsArray};
use highwater_core::arrow::buffer::{BooleanBuffer, Buffer, OffsetBuffer, ScalarBuffer};
use highwater_core::arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type, Int8Type, Int16Type};
use highwater_core::{Error, Result};
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

use crate::format::extremes::Extremes;

/// Text up to this length is copied, hashed and compared at a fixed size, which needs no branch on its length.
pub(super) const SHORT_TEXT: usize = 32;

pub(super) enum Values {
    Booleans(BooleanBuffer),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    /// Stored in this many bytes each.
    WideDecimals(ScalarBuffer<i128>, usize),
    Text(OffsetBuffer<i32>, Buffer),
}

pub(super) fn is_supported(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Boolean
            | Int8
            | Int16
            | Int32
            | Int64
            | Float32
            | Float64
            | Date32
            | Timestamp(..)
            | Decimal128(..)
            | Utf8
            | Binary
    )
}

fn text(array: &ArrayRef) -> Option<(&OffsetBuffer<i32>, &Buffer)> {
    let binary = || array.as_binary_opt().map(|binary| (binary.offsets(), binary.values()));
    array.as_string_opt().map(|text| (text.offsets(), text.values())).or_else(binary)
}

/// The bytes of all values, if they are text or binary.
pub(super) fn text_bytes(array: &ArrayRef) -> Option<usize> {
    text(array).map(|(offsets, _)| (offsets[offsets.len() - 1] - offsets[0]) as usize)
}

fn native<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

impl Values {
    /// `array` has a [supported](is_supported) type, and no NULL.
    pub(super) fn of(array: &ArrayRef, column: &ColumnDescriptor) -> Result<Self> {
        if let Some((offsets, bytes)) = text(array) {
            return Ok(Self::Text(offsets.clone(), bytes.clone()));
        }
        Ok(match (array.data_type(), column.physical_type()) {
            (DataType::Boolean, _) => Self::Booleans(array.as_boolean().values().clone()),
            (DataType::Int8, _) => {
                Self::Int32(array.as_primitive::<Int8Type>().values().iter().map(|&it| it.into()).collect())
            }
            (DataType::Int16, _) => {
                Self::Int32(array.as_primitive::<Int16Type>().values().iter().map(|&it| it.into()).collect())
            }
            (DataType::Decimal128(..), _) => Self::decimals(array.as_primitive::<Decimal128Type>().values(), column)?,
            (_, Type::INT32) => Self::Int32(native(array)),
            (_, Type::INT64) => Self::Int64(native(array)),
            (_, Type::FLOAT) => Self::Float(native(array)),
            (_, Type::DOUBLE) => Self::Double(native(array)),
            (other, _) => return Err(Error::internal(format!("{other} cannot be encoded"))),
        })
    }

    fn decimals(values: &ScalarBuffer<i128>, column: &ColumnDescriptor) -> Result<Self> {
        let (narrowed, width) = match column.physical_type() {
            Type::INT32 => (Self::Int32(values.iter().map(|&value| value as i32).collect()), 4),
            Type::INT64 => (Self::Int64(values.iter().map(|&value| value as i64).collect()), 8),
            _ => (Self::WideDecimals(values.clone(), column.type_length() as usize), column.type_length()),
        };
        let magnitudes = values.iter().fold(0, |all, value| all | (value ^ (value >> 127)));
        if magnitudes >> (8 * width - 1) != 0 {
            return Err(Error::data(format!("a value of column {} has too many digits", column.path())));
        }
        Ok(narrowed)
    }

    pub(super) fn put_plain(&self, page: &mut Vec<u8>, extremes: &mut Extremes) {
        match self {
            Self::Booleans(bits) => {
                page.extend_from_slice(&bits.sliced()[..bits.len().div_ceil(8)]);
                let set = bits.count_set_bits();
                let seen = [(0, set < bits.len()), (1, set > 0)].into_iter().filter(|(_, seen)| *seen);
                seen.for_each(|(value, _)| extremes.add(&[value]));
            }
            Self::Int32(values) => put_numbers(values, i32::to_le_bytes, page, extremes),
            Self::Int64(values) => put_numbers(values, i64::to_le_bytes, page, extremes),
            Self::Float(values) => put_numbers(values, f32::to_le_bytes, page, extremes),
            Self::Double(values) => put_numbers(values, f64::to_le_bytes, page, extremes),
            Self::WideDecimals(values, width) => {
                values.iter().for_each(|value| page.extend_from_slice(&value.to_be_bytes()[16 - width..]));
                extreme_candidates(values).for_each(|value| extremes.add(&value.to_be_bytes()[16 - width..]));
            }
            Self::Text(offsets, bytes) => {
                put_text(offsets, bytes, page);
                text_range(offsets, bytes).into_iter().flatten().for_each(|value| extremes.add(value));
            }
        }
    }
}

fn put_numbers<T: Copy + PartialOrd, const N: usize>(
    values: &[T],
    to_bytes: impl Fn(T) -> [u8; N],
    page: &mut Vec<u8>,
    extremes: &mut Extremes,
) {
    page.extend(values.iter().flat_map(|&value| to_bytes(value)));
    extreme_candidates(values).for_each(|value| extremes.add(&to_bytes(value)));
}

/// A few of the values, among them the lowest, the highest and any NaN.
fn extreme_candidates<T: Copy + PartialOrd>(values: &[T]) -> impl Iterator<Item = T> {
    let (groups, rest) = values.as_chunks::<4>();
    let lanes = groups.first().map(|first| {
        groups.iter().fold([*first; 2], |[low, high], group| {
            let low = std::array::from_fn(|lane| if group[lane] < low[lane] { group[lane] } else { low[lane] });
            [low, std::array::from_fn(|lane| if group[lane] > high[lane] { group[lane] } else { high[lane] })]
        })
    });
    let nan = values.iter().find(|value| value.partial_cmp(value).is_none());
    lanes.into_iter().flatten().flatten().chain(rest.iter().chain(nan).copied())
}

fn put_text(offsets: &[i32], bytes: &[u8], page: &mut Vec<u8>) {
    let mut at = page.len();
    let end = at + 4 * (offsets.len() - 1) + (offsets[offsets.len() - 1] - offsets[0]) as usize;
    page.resize(end + SHORT_TEXT, 0);
    let out = page.as_mut_slice();
    for pair in offsets.windows(2) {
        let (value, length) = (&bytes[pair[0] as usize..], (pair[1] - pair[0]) as usize);
        let place = &mut out[at..][..4 + SHORT_TEXT];
        place[..4].copy_from_slice(&(length as u32).to_le_bytes());
        match value.first_chunk::<SHORT_TEXT>() {
            Some(short) if length <= SHORT_TEXT => place[4..].copy_from_slice(short),
            _ => out[at + 4..][..length].copy_from_slice(&value[..length]),
        }
        at += 4 + length;
    }
    page.truncate(end);
}

/// The first bytes as little-endian words.
#[inline(always)]
pub(super) fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    let (words, _) = bytes[..8 * N].as_chunks();
    std::array::from_fn(|word| u64::from_le_bytes(words[word]))
}

/// What keeps the first `length` bytes of [`words`].
#[inline(always)]
pub(super) fn masks<const N: usize>(length: usize) -> [u64; N] {
    static MASKS: [[u8; SHORT_TEXT]; 2] = [[0xff; SHORT_TEXT], [0; SHORT_TEXT]];
    words(&MASKS.as_flattened()[SHORT_TEXT - length.min(SHORT_TEXT)..])
}

/// The first [`SHORT_TEXT`] bytes of the value with which `rest` starts, with zeros after its end.
#[inline(always)]
pub(super) fn head(rest: &[u8], length: usize) -> [u64; 4] {
    let unmasked: [u64; 4] = if rest.len() >= SHORT_TEXT { words(rest) } else { words(&padded(rest)) };
    let masks: [u64; 4] = masks(length);
    std::array::from_fn(|word| unmasked[word] & masks[word])
}

#[cold]
fn padded(rest: &[u8]) -> [u8; SHORT_TEXT] {
    std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))
}

/// The lowest and the highest value.
fn text_range<'a>(offsets: &[i32], bytes: &'a [u8]) -> Option<[&'a [u8]; 2]> {
    let value = |row: usize| &bytes[offsets[row] as usize..offsets[row + 1] as usize];
    // Starting from both ends settles sorted text at once, so that hardly a value needs a full comparison.
    let last = offsets.len().checked_sub(2)?;
    let mut range = [value(0).min(value(last)), value(0).max(value(last))];
    // All values between two others share their common start, so the bytes after it tell the most.
    let summarise = |[low, high]: [&[u8]; 2]| {
        let shared = low.iter().zip(high).take(SHORT_TEXT - 8).take_while(|(a, b)| a == b).count();
        let key = |value: &[u8]| head(&value[shared..], value.len() - shared)[0].swap_bytes();
        (shared, masks::<3>(shared), head(low, shared), key(low), key(high))
    };
    let (mut shared, mut shared_masks, mut start, mut low, mut high) = summarise(range);
    for pair in offsets.windows(2) {
        let (at, length) = (pair[0] as u32 as usize, (pair[1] - pair[0]) as u32 as usize);
        if length >= shared
            && let Some(window) = bytes.get(at..at + SHORT_TEXT)
        {
            let first: [u64; 3] = words(window);
            let different = (0..3).fold(0, |all, word| all | (first[word] & shared_masks[word] ^ start[word]));
            let key = (words::<1>(&window[shared..])[0] & masks::<1>(length - shared)[0]).swap_bytes();
            if (different == 0) & (low < key) & (key < high) {
                continue;
            }
        }
        let value = &bytes[at..at + length];
        if value < range[0] || value > range[1] {
            range = [range[0].min(value), range[1].max(value)];
            (shared, shared_masks, start, low, high) = summarise(range);
        }
    }
    Some(range)
}
