//! The values of one column, gathered into an Arrow array.

use std::collections::BTreeSet;
use std::io::Write;

use highwater_core::arrow::array::{
    ArrayBuilder, ArrayRef, ArrowPrimitiveType, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder,
    Float32Builder, Float64Builder, Int8Builder, Int16Builder, Int32Builder, Int64Builder, PrimitiveBuilder,
    StringBuilder, TimestampMicrosecondBuilder, new_null_array,
};
use highwater_core::arrow::datatypes::DataType;

use super::text::{self, FIRST_SECOND, LAST_SECOND};
use crate::column::{Column, Kind};
use crate::driver::{Cells, Wire};

/// A change to some value of a column, of which a user is told.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    Infinity,
    ZeroDate,
    FineDigits,
}

enum Builder {
    Boolean(BooleanBuilder),
    Int8(Int8Builder),
    Int16(Int16Builder),
    Int32(Int32Builder),
    Int64(Int64Builder),
    Float32(Float32Builder),
    Float64(Float64Builder),
    Decimal(Decimal128Builder, u8, i8),
    Text(StringBuilder),
    Binary(BinaryBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
}

pub(super) struct Values {
    builder: Builder,
    form: Form,
    pub(super) changes: BTreeSet<Change>,
}

impl Values {
    pub(super) fn new(column: &Column, rows: usize) -> Self {
        fn sized<T: ArrowPrimitiveType>(rows: usize) -> PrimitiveBuilder<T> {
            PrimitiveBuilder::with_capacity(rows)
        }
        let data_type = column.kind.data_type();
        let builder = match if column.as_written { Kind::Text } else { column.kind } {
            Kind::Boolean => Builder::Boolean(BooleanBuilder::with_capacity(rows)),
            Kind::Int8 => Builder::Int8(sized(rows)),
            Kind::Int16 => Builder::Int16(sized(rows)),
            Kind::Int32 => Builder::Int32(sized(rows)),
            Kind::Int64 => Builder::Int64(sized(rows)),
            Kind::Float32 => Builder::Float32(sized(rows)),
            Kind::Float64 => Builder::Float64(sized(rows)),
            Kind::Decimal(precision, scale) => {
                Builder::Decimal(sized(rows).with_data_type(data_type), precision, scale)
            }
            Kind::Digits | Kind::Text | Kind::Untyped => Builder::Text(StringBuilder::with_capacity(rows, rows * 8)),
            Kind::Binary => Builder::Binary(BinaryBuilder::with_capacity(rows, rows * 8)),
            Kind::Date => Builder::Date(sized(rows)),
            Kind::Timestamp { .. } => Builder::Timestamp(sized(rows).with_data_type(data_type)),
        };
        Self { builder, form: Form::of(column), changes: BTreeSet::new() }
    }

    /// Appends a block, and returns the bytes of its values. A value that does not fit is appended as NULL, and its
    /// row in the block is given to `misfit`.
    pub(super) fn extend(&mut self, cells: &Cells, misfit: impl FnMut(usize)) -> usize {
        let (is_double, changes) = (self.form.wire == Wire::Double, &mut self.changes);
        let mut feed = Feed { cells, form: &mut self.form, misfit };
        match &mut self.builder {
            Builder::Int8(values) => feed.primitives(values, |bytes| text::integer(bytes)?.try_into().ok()),
            Builder::Int16(values) => feed.primitives(values, |bytes| text::integer(bytes)?.try_into().ok()),
            Builder::Int32(values) => feed.primitives(values, |bytes| text::integer(bytes)?.try_into().ok()),
            Builder::Int64(values) => feed.primitives(values, text::integer),
            Builder::Float32(values) if is_double => feed.primitives(values, |bytes| Some(double(bytes)? as f32)),
            Builder::Float64(values) if is_double => feed.primitives(values, double),
            Builder::Float32(values) => feed.primitives(values, |bytes| str::from_utf8(bytes).ok()?.parse().ok()),
            Builder::Float64(values) => feed.primitives(values, |bytes| str::from_utf8(bytes).ok()?.parse().ok()),
            Builder::Decimal(values, precision, scale) => {
                feed.primitives(values, |bytes| text::decimal(bytes, *precision, *scale))
            }
            Builder::Boolean(values) => feed.each(|bytes| {
                let value = bytes.and_then(text::boolean);
                values.append_option(value);
                value.is_some()
            }),
            Builder::Text(values) => feed.each(|bytes| {
                let value = bytes.and_then(|bytes| str::from_utf8(bytes).ok());
                values.append_option(value);
                value.is_some()
            }),
            Builder::Binary(values) => feed.each(|bytes| {
                values.append_option(bytes);
                true
            }),
            Builder::Date(values) => feed.each(|bytes| {
                let day = |(seconds, nanos): (i64, u32)| match (seconds % 86_400, nanos) {
                    (0, 0) => i32::try_from(seconds / 86_400).ok(),
                    _ => None,
                };
                let ends = [(FIRST_SECOND, 0), (LAST_SECOND - 86_399, 0)];
                append_time(values, bytes, ends, changes, |time, _| day(time))
            }),
            Builder::Timestamp(values) => feed.each(|bytes| {
                let ends = [(FIRST_SECOND, 0), (LAST_SECOND, 999_999_000)];
                append_time(values, bytes, ends, changes, |(seconds, nanos), changes| {
                    if nanos % 1000 != 0 {
                        changes.insert(Change::FineDigits);
                    }
                    Some(seconds * 1_000_000 + i64::from(nanos / 1000))
                })
            }),
        }
    }

    pub(super) fn finish(mut self, kind: Kind) -> ArrayRef {
        let builder: &mut dyn ArrayBuilder = match &mut self.builder {
            Builder::Boolean(values) => values,
            Builder::Int8(values) => values,
            Builder::Int16(values) => values,
            Builder::Int32(values) => values,
            Builder::Int64(values) => values,
            Builder::Float32(values) => values,
            Builder::Float64(values) => values,
            Builder::Decimal(values, ..) => values,
            Builder::Text(values) => values,
            Builder::Binary(values) => values,
            Builder::Date(values) => values,
            Builder::Timestamp(values) => values,
        };
        let array = builder.finish();
        let has_no_type = kind == Kind::Untyped && array.null_count() == array.len();
        if has_no_type { new_null_array(&DataType::Null, array.len()) } else { array }
    }
}

fn double(bytes: &[u8]) -> Option<f64> {
    Some(f64::from_ne_bytes(bytes.try_into().ok()?))
}

/// PostgreSQL's infinities become `ends`, and MySQL's zero date NULL. False if the value does not fit.
#[inline]
fn append_time<T: ArrowPrimitiveType>(
    values: &mut PrimitiveBuilder<T>,
    bytes: Option<&[u8]>,
    ends: [(i64, u32); 2],
    changes: &mut BTreeSet<Change>,
    convert: impl Fn((i64, u32), &mut BTreeSet<Change>) -> Option<T::Native>,
) -> bool {
    let mut is_zero = false;
    let time = bytes.and_then(|bytes| {
        text::timestamp(bytes).or_else(|| {
            let end = [&b"-infinity"[..], b"infinity"].iter().position(|word| *word == bytes);
            is_zero = bytes.starts_with(b"0000-00-00");
            changes.extend(end.map(|_| Change::Infinity).or(is_zero.then_some(Change::ZeroDate)));
            Some(ends[end?])
        })
    });
    let value = time.and_then(|time| convert(time, changes));
    values.append_option(value);
    value.is_some() || is_zero
}

/// Turns what is on the wire into UTF-8, or into the bytes of a binary value or a double.
pub(crate) struct Form {
    wire: Wire,
    kind: Kind,
    scratch: Vec<u8>,
}

impl Form {
    pub(crate) fn of(column: &Column) -> Self {
        Self { wire: column.wire, kind: column.kind, scratch: Vec::new() }
    }

    #[inline]
    fn plain<'a>(&'a mut self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        match self.wire {
            Wire::Text | Wire::Bytes | Wire::Double => Some(bytes),
            Wire::Escaped if bytes.first() != Some(&1) => Some(bytes),
            _ => self.rewrite(bytes),
        }
    }

    fn rewrite(&mut self, bytes: &[u8]) -> Option<&[u8]> {
        let out = &mut self.scratch;
        out.clear();
        let units = || bytes.as_chunks::<2>().0.iter().map(|unit| u16::from_ne_bytes(*unit));
        match self.wire {
            Wire::Hex => text::hex(bytes, out)?,
            Wire::Escaped => *out = serde_json::from_slice::<String>(&bytes[1..]).ok()?.into_bytes(),
            Wire::Timestamp => {
                let mut units = units();
                let [year, month, day, hour, minute, second] = [(); 6].map(|()| units.next().unwrap_or_default());
                let nanos = u32::from_ne_bytes(*bytes.last_chunk()?);
                write!(out, "{year:04}-{month:02}-{day:02}").ok()?;
                if self.kind != Kind::Date {
                    let zone = if self.kind == (Kind::Timestamp { zoned: true }) { "Z" } else { "" };
                    write!(out, " {hour:02}:{minute:02}:{second:02}.{nanos:09}{zone}").ok()?;
                }
            }
            Wire::Wide32 => {
                for unit in bytes.as_chunks().0 {
                    let character = char::from_u32(u32::from_ne_bytes(*unit))?;
                    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
            _ => {
                for character in char::decode_utf16(units()) {
                    out.extend_from_slice(character.ok()?.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
        }
        Some(out)
    }

    /// A value for people, or to be bound: binary is hex.
    pub(crate) fn show(&mut self, bytes: &[u8]) -> String {
        let (wire, kind) = (self.wire, self.kind);
        let plain = self.plain(bytes).unwrap_or(bytes);
        match (wire, kind) {
            (Wire::Double, _) => double(plain).unwrap_or(f64::NAN).to_string(),
            (_, Kind::Binary) => text::to_hex(plain),
            _ => String::from_utf8_lossy(plain).into_owned(),
        }
    }
}

struct Feed<'a, M> {
    cells: &'a [Option<&'a [u8]>],
    form: &'a mut Form,
    misfit: M,
}

impl<M: FnMut(usize)> Feed<'_, M> {
    /// `append` appends one value or NULL, and says whether the value fitted.
    #[inline]
    fn each(&mut self, mut append: impl FnMut(Option<&[u8]>) -> bool) -> usize {
        let mut total = 0;
        for (row, cell) in self.cells.iter().enumerate() {
            let Some(bytes) = *cell else {
                append(None);
                continue;
            };
            total += bytes.len();
            let plain = self.form.plain(bytes);
            if !append(plain) || plain.is_none() {
                (self.misfit)(row);
            }
        }
        total
    }

    #[inline]
    fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        values: &mut PrimitiveBuilder<T>,
        parse: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> usize {
        self.each(|bytes| {
            let value = bytes.and_then(&parse);
            values.append_option(value);
            value.is_some()
        })
    }
}
