//! The lowest and highest value of a column chunk, as plain bytes.

use std::cmp::Ordering;

use parquet::basic::{ConvertedType, LogicalType, SortOrder, Type};
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::schema::types::ColumnDescriptor;

/// Longer text is cut in statistics.
const LONGEST_BOUND: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Order {
    Bytes,
    Unsigned,
    Signed,
    Float,
    /// Signed, with the highest byte first.
    Decimal,
}

impl Order {
    fn of(column: &ColumnDescriptor) -> Option<Self> {
        let is_half_float = column.logical_type_ref() == Some(&LogicalType::Float16);
        Some(match (column.physical_type(), column.sort_order()) {
            (Type::INT96, _) | (_, SortOrder::UNDEFINED) => return None,
            (Type::FLOAT | Type::DOUBLE, _) => Self::Float,
            (Type::INT32 | Type::INT64, SortOrder::SIGNED) => Self::Signed,
            (Type::INT32 | Type::INT64 | Type::BOOLEAN, _) => Self::Unsigned,
            (Type::FIXED_LEN_BYTE_ARRAY, SortOrder::SIGNED) if !is_half_float => Self::Decimal,
            (_, SortOrder::SIGNED) => return None,
            _ => Self::Bytes,
        })
    }

    /// `None` for a NaN, or a value of the wrong size.
    fn compare(self, a: &[u8], b: &[u8]) -> Option<Ordering> {
        let signed = |a: &u8, b: &u8| a.cast_signed().cmp(&b.cast_signed());
        match self {
            Self::Bytes => Some(a.cmp(b)),
            _ if a.len() != b.len() => None,
            Self::Signed if let (Ok(a), Ok(b)) = (a.try_into(), b.try_into()) => {
                Some(i64::from_le_bytes(a).cmp(&i64::from_le_bytes(b)))
            }
            Self::Unsigned => Some(a.iter().rev().cmp(b.iter().rev())),
            Self::Signed => Some(signed(a.last()?, b.last()?).then_with(|| a.iter().rev().cmp(b.iter().rev()))),
            Self::Decimal => Some(signed(a.first()?, b.first()?).then_with(|| a.cmp(b))),
            Self::Float => float(a)?.partial_cmp(&float(b)?),
        }
    }
}

fn float(bytes: &[u8]) -> Option<f64> {
    let single = || bytes.try_into().ok().map(|bytes| f32::from_le_bytes(bytes).into());
    bytes.try_into().ok().map(f64::from_le_bytes).or_else(single)
}

#[derive(Debug, Clone, PartialEq)]
struct Bound {
    bytes: Vec<u8>,
    exact: bool,
}

/// Bounds of the values seen so far. A NaN makes them unknown, so in files of ours a float's bounds rule one out.
#[derive(Debug, Clone)]
pub struct Extremes {
    /// `None` once the bounds cannot be known.
    order: Option<Order>,
    range: Option<[Bound; 2]>,
}

impl Extremes {
    pub fn new(column: &ColumnDescriptor) -> Self {
        Self { order: Order::of(column), range: None }
    }

    /// The bounds in stored statistics, as far as they can be trusted. Only ours say anything about NaN.
    pub fn stored(column: &ColumnDescriptor, statistics: Option<&Statistics>, ours: bool) -> Self {
        let trusted = || {
            let (order, statistics) = (Order::of(column)?, statistics?);
            let misordered = statistics.is_min_max_deprecated() && order != Order::Signed;
            let min = Bound { bytes: statistics.min_bytes_opt()?.to_vec(), exact: statistics.min_is_exact() };
            let max = Bound { bytes: statistics.max_bytes_opt()?.to_vec(), exact: statistics.max_is_exact() };
            let usable = !misordered && (ours || order != Order::Float);
            usable.then_some(Self { order: Some(order), range: Some([min, max]) })
        };
        trusted().unwrap_or(Self { order: None, range: None })
    }

    pub fn add(&mut self, value: &[u8]) {
        let Some(order) = self.order else { return };
        let bound = || Bound { bytes: value.to_vec(), exact: true };
        let [min, max] = self.range.get_or_insert_with(|| [bound(), bound()]);
        let replaced = match order.compare(value, &max.bytes) {
            None => return *self = Self { order: None, range: None },
            Some(Ordering::Greater) => max,
            _ if order.compare(value, &min.bytes) == Some(Ordering::Less) => min,
            _ => return,
        };
        value.clone_into(&mut replaced.bytes);
    }

    pub fn is_as_wide_as(&self, other: &Self) -> bool {
        self.range.is_some() && self.range == other.range
    }

    /// Whether the bounds might be tighter without this value.
    pub fn rests_on(&self, value: &[u8]) -> bool {
        let (Some(order), Some([min, max])) = (self.order, &self.range) else { return false };
        // A bound that was cut is the start of a value, but for the last character of a raised one.
        let is_cut_from = |bound: &Bound| {
            order == Order::Bytes
                && !bound.exact
                && value.starts_with(&bound.bytes[..bound.bytes.len().saturating_sub(4)])
        };
        let is_equal = |bound: &Bound| order.compare(value, &bound.bytes) == Some(Ordering::Equal);
        [min, max].into_iter().any(|bound| is_equal(bound) || is_cut_from(bound))
    }

    pub fn statistics(self, column: &ColumnDescriptor, nulls: Option<u64>) -> Statistics {
        let [mut min, mut max] = self.range.map_or([None, None], |range| range.map(Some));
        if self.order == Some(Order::Bytes) && column.physical_type() == Type::BYTE_ARRAY {
            let is_text = column.converted_type() == ConvertedType::UTF8;
            (min, max) = min.map(|min| cut(min, is_text)).zip(max.and_then(|max| raise(max, is_text))).unzip();
        }
        // The format asks for both zeros to lie inside the bounds.
        for (bound, sign) in [(&mut min, 0x80), (&mut max, 0)] {
            if let Some(Bound { bytes, .. }) = bound
                && self.order == Some(Order::Float)
                && float(bytes) == Some(0.0)
                && let Some(last) = bytes.last_mut()
            {
                *last = sign;
            }
        }
        let parts = Parts { min, max, nulls, signed: matches!(self.order, Some(Order::Signed | Order::Float)) };
        match column.physical_type() {
            Type::BOOLEAN => Statistics::Boolean(parts.typed(|bytes| Some(bytes.first()? != &0))),
            Type::INT32 => Statistics::Int32(parts.typed(|bytes| bytes.try_into().ok().map(i32::from_le_bytes))),
            Type::INT64 => Statistics::Int64(parts.typed(|bytes| bytes.try_into().ok().map(i64::from_le_bytes))),
            Type::INT96 => Statistics::Int96(parts.typed(|_| None)),
            Type::FLOAT => Statistics::Float(parts.typed(|bytes| bytes.try_into().ok().map(f32::from_le_bytes))),
            Type::DOUBLE => Statistics::Double(parts.typed(|bytes| bytes.try_into().ok().map(f64::from_le_bytes))),
            Type::BYTE_ARRAY => Statistics::ByteArray(parts.typed(|bytes| Some(ByteArray::from(bytes)))),
            Type::FIXED_LEN_BYTE_ARRAY => {
                Statistics::FixedLenByteArray(parts.typed(|bytes| Some(FixedLenByteArray::from(bytes))))
            }
        }
    }
}

struct Parts {
    min: Option<Bound>,
    max: Option<Bound>,
    nulls: Option<u64>,
    /// The fields that old readers know can hold the bounds too.
    signed: bool,
}

impl Parts {
    fn typed<T>(self, convert: impl Fn(Vec<u8>) -> Option<T>) -> ValueStatistics<T> {
        let [min_is_exact, max_is_exact] =
            [&self.min, &self.max].map(|bound| bound.as_ref().is_some_and(|it| it.exact));
        let [min, max] = [self.min, self.max].map(|bound| convert(bound?.bytes));
        ValueStatistics::new(min, max, None, self.nulls, false)
            .with_min_is_exact(min_is_exact)
            .with_max_is_exact(max_is_exact)
            .with_backwards_compatible_min_max(self.signed)
    }
}

fn cut(mut bound: Bound, is_text: bool) -> Bound {
    if bound.bytes.len() > LONGEST_BOUND {
        let inside_character = |at: &usize| is_text && bound.bytes[*at] & 0xc0 == 0x80;
        bound.bytes.truncate((0..=LONGEST_BOUND).rfind(|at| !inside_character(at)).unwrap_or(0));
        bound.exact = false;
    }
    bound
}

/// A short value that is not below `bound`, if there is one.
fn raise(bound: Bound, is_text: bool) -> Option<Bound> {
    // One that was raised before may have grown by a byte.
    if bound.bytes.len() <= LONGEST_BOUND + usize::from(!bound.exact) {
        return Some(bound);
    }
    let mut bytes = cut(bound, is_text).bytes;
    if is_text {
        let mut text = String::from_utf8(bytes).ok()?;
        let next = std::iter::from_fn(|| text.pop()).find_map(|last| char::from_u32(last as u32 + 1))?;
        text.push(next);
        bytes = text.into_bytes();
    } else {
        let next = std::iter::from_fn(|| bytes.pop()).find_map(|last| last.checked_add(1))?;
        bytes.push(next);
    }
    Some(Bound { bytes, exact: false })
}
