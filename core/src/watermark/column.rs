//! Walking the many Arrow layouts of text, numbers and times.

use arrow::array::{Array, ArrowPrimitiveType, AsArray, BooleanBufferBuilder, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{self as types, DataType, TimeUnit};

use super::{Mark, fraction};
use crate::types::unit_nanos;
use crate::{Error, Result};

/// What the values of a column mean, whatever their layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Text,
    /// An integer or a decimal: the stored value, divided by ten to the power of `scale`.
    Number {
        scale: i8,
    },
    /// A date or timestamp: the stored value counts from 1970 in units of so many nanoseconds.
    Time {
        unit: i128,
        /// Whether it is an instant, rather than what some clock or calendar showed.
        zoned: bool,
    },
    Other,
}

impl Kind {
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Null => Self::Null,
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Self::Text,
            DataType::Decimal32(_, scale)
            | DataType::Decimal64(_, scale)
            | DataType::Decimal128(_, scale)
            | DataType::Decimal256(_, scale) => Self::Number { scale: *scale },
            DataType::Dictionary(_, values) => Self::of(values),
            integer if integer.is_integer() => Self::Number { scale: 0 },
            other => match unit_nanos(other) {
                Some(unit) => Self::Time { unit, zoned: matches!(other, DataType::Timestamp(_, Some(_))) },
                None => Self::Other,
            },
        }
    }
}

/// Whether values of this type can have a fraction.
pub(super) fn is_inexact(data_type: &DataType) -> bool {
    data_type.is_floating() || matches!(Kind::of(data_type), Kind::Number { scale: 1.. })
}

/// The error for a column that no built-in codec reads.
pub(super) fn unusable(data_type: &DataType) -> Error {
    if is_inexact(data_type) {
        let whole = fraction::multiplied("amount", fraction::digits_to_keep(data_type, 0));
        Error::data(format!("the watermark is {data_type}, and a number with a fraction cannot be one")).with_hint(
            format!("make it whole with `watermark_expression` in place of `watermark_column`, like `{whole}`"),
        )
    } else {
        Error::data(format!("the watermark is {data_type}, which is not a timestamp, date, whole number or text"))
            .with_hint("choose another `watermark_column`, or compute a value with `watermark_expression`")
    }
}

/// Applies `parse` to each value of a [`Kind::Text`] column.
pub(super) fn map_text(column: &dyn Array, parse: impl Fn(&str) -> Option<Mark>) -> Result<Decimal128Array> {
    through_dictionary(column, |column| match column.data_type() {
        DataType::Utf8 => collect(column.as_string::<i32>().iter().map(|text| parse(text?))),
        DataType::LargeUtf8 => collect(column.as_string::<i64>().iter().map(|text| parse(text?))),
        DataType::Utf8View => collect(column.as_string_view().iter().map(|text| parse(text?))),
        other => Err(unusable(other)),
    })
}

/// Applies `convert` to each stored value of a [`Kind::Number`] or [`Kind::Time`] column.
pub(super) fn map_stored(column: &dyn Array, convert: impl Fn(i128) -> Option<Mark>) -> Result<Decimal128Array> {
    fn each<T>(column: &dyn Array, convert: impl Fn(i128) -> Option<Mark>) -> Result<Decimal128Array>
    where
        T: ArrowPrimitiveType<Native: Into<i128>>,
    {
        as_marks(column.as_primitive::<T>().unary_opt(|value| convert(value.into())))
    }
    through_dictionary(column, |column| match column.data_type() {
        DataType::Int8 => each::<types::Int8Type>(column, convert),
        DataType::Int16 => each::<types::Int16Type>(column, convert),
        DataType::Int32 => each::<types::Int32Type>(column, convert),
        DataType::Int64 => each::<types::Int64Type>(column, convert),
        DataType::UInt8 => each::<types::UInt8Type>(column, convert),
        DataType::UInt16 => each::<types::UInt16Type>(column, convert),
        DataType::UInt32 => each::<types::UInt32Type>(column, convert),
        DataType::UInt64 => each::<types::UInt64Type>(column, convert),
        DataType::Decimal32(..) => each::<types::Decimal32Type>(column, convert),
        DataType::Decimal64(..) => each::<types::Decimal64Type>(column, convert),
        DataType::Decimal128(..) => each::<types::Decimal128Type>(column, convert),
        DataType::Decimal256(..) => {
            let values = column.as_primitive::<types::Decimal256Type>();
            collect(values.iter().map(|value| convert(value?.to_i128()?)))
        }
        DataType::Date32 => each::<types::Date32Type>(column, convert),
        DataType::Date64 => each::<types::Date64Type>(column, convert),
        DataType::Timestamp(TimeUnit::Second, _) => each::<types::TimestampSecondType>(column, convert),
        DataType::Timestamp(TimeUnit::Millisecond, _) => each::<types::TimestampMillisecondType>(column, convert),
        DataType::Timestamp(TimeUnit::Microsecond, _) => each::<types::TimestampMicrosecondType>(column, convert),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => each::<types::TimestampNanosecondType>(column, convert),
        other => Err(unusable(other)),
    })
}

/// The marks of a [`Kind::Null`] column.
pub(super) fn all_null(column: &dyn Array) -> Result<Decimal128Array> {
    as_marks(Decimal128Array::new_null(column.len()))
}

/// Decodes each entry of a dictionary once.
fn through_dictionary(
    column: &dyn Array,
    decode: impl FnOnce(&dyn Array) -> Result<Decimal128Array>,
) -> Result<Decimal128Array> {
    let Some(dictionary) = column.as_any_dictionary_opt() else { return decode(column) };
    Ok(take(&decode(dictionary.values())?, dictionary.keys(), None)?.as_primitive().clone())
}

#[inline]
fn collect(marks: impl ExactSizeIterator<Item = Option<Mark>>) -> Result<Decimal128Array> {
    let mut valid = BooleanBufferBuilder::new(marks.len());
    valid.append_n(marks.len(), true);
    let mut values = Vec::with_capacity(marks.len());
    for (index, mark) in marks.enumerate() {
        values.push(mark.unwrap_or_else(|| {
            valid.set_bit(index, false);
            0
        }));
    }
    let nulls = Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0);
    as_marks(Decimal128Array::new(values.into(), nulls))
}

fn as_marks(values: Decimal128Array) -> Result<Decimal128Array> {
    Ok(values.with_precision_and_scale(38, 0)?)
}
