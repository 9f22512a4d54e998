//! The types that `_metadata.json` declares for delimited text.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use highwater_core::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringArray};
use highwater_core::arrow::compute::cast;
use highwater_core::arrow::datatypes::{DataType, Float64Type, TimeUnit};
use highwater_core::{Context, Error, Result};
use highwater_tabular::internal::ColumnParser;

use crate::abap;

pub(super) struct DeclaredType {
    ctx: Context,
    column: String,
    written: String,
    data_type: DataType,
    /// `NullValue`. Outside text columns it means NULL even in quotes.
    null: Option<String>,
}

impl fmt::Debug for DeclaredType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl DeclaredType {
    pub fn new(ctx: &Context, column: &str, written: &str, null: Option<String>) -> Result<Self> {
        let data_type = match written.to_lowercase().as_str() {
            "double" => DataType::Float64,
            "single" => DataType::Float32,
            "int16" => DataType::Int16,
            "int32" => DataType::Int32,
            "int64" => DataType::Int64,
            "datetime" => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            "idate" => DataType::Date32,
            // Delta has no type for a time of day.
            "string" | "itime" => DataType::Utf8,
            "boolean" => DataType::Boolean,
            "bytearray" => DataType::Binary,
            _ => {
                return Err(Error::data(format!("column `{column}` has the unknown `DataType` {written:?}")).with_hint(
                    "the types are Double, Single, Int16, Int32, Int64, DateTime, IDate, ITime, String, Boolean and ByteArray",
                ));
            }
        };
        Ok(Self { ctx: ctx.clone(), column: column.to_owned(), written: written.to_owned(), data_type, null })
    }

    /// The value as Arrow parses it, or `None` for NULL.
    fn respell<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        let text = Some(text.trim()).filter(|text| !text.is_empty() && Some(*text) != self.null.as_deref())?;
        Some(match self.data_type {
            DataType::Date32 | DataType::Timestamp(..) if abap::is_initial(text) => return None,
            // Arrow would drop the time of day.
            DataType::Date32 if text.bytes().skip(10).any(|byte| matches!(byte, b'1'..=b'9')) => "not a date".into(),
            DataType::Date32 | DataType::Timestamp(..) => {
                let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
                if fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0') {
                    let column = &self.column;
                    self.ctx.warn_as(
                        crate::codes::DIGITS_DROPPED,
                        format!("`{column}` has timestamps finer than a microsecond; the target keeps microseconds"),
                    );
                }
                abap::to_iso(text).into()
            }
            DataType::Boolean if text == "X" => "true".into(),
            _ => text.strip_suffix('-').map_or(text.into(), |number| format!("-{number}").into()),
        })
    }
}

/// Whether a number that is neither zero nor infinite was parsed as one of those.
fn is_out_of_range(text: &str, parsed: f64) -> bool {
    let mut digits = text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    (parsed == 0.0 || parsed.is_infinite()) && digits.any(|digit| matches!(digit, b'1'..=b'9'))
}

impl ColumnParser for DeclaredType {
    fn parse(&self, text: &StringArray) -> Result<(ArrayRef, Vec<usize>)> {
        if self.data_type == DataType::Utf8 {
            return Ok((Arc::new(text.clone()), Vec::new()));
        }
        let text: StringArray = text.iter().map(|value| self.respell(value?)).collect();
        let values: ArrayRef = match self.data_type {
            DataType::Binary => {
                Arc::new(text.iter().map(|value| STANDARD.decode(value?).ok()).collect::<BinaryArray>())
            }
            _ => cast(&text, &self.data_type)?,
        };
        let floats = self.data_type.is_floating().then(|| cast(&values, &DataType::Float64)).transpose()?;
        let floats = floats.as_ref().map(|floats| floats.as_primitive::<Float64Type>());
        let is_lost = |row| {
            values.is_null(row) || floats.is_some_and(|floats| is_out_of_range(text.value(row), floats.value(row)))
        };
        let misfits = (0..text.len()).filter(|&row| text.is_valid(row) && is_lost(row)).collect();
        Ok((values, misfits))
    }

    fn expectation(&self) -> String {
        format!("{} declares it {}", super::METADATA, self.written)
    }
}
