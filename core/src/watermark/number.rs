//! The `int`, `long` and `decimal` codecs.

use std::sync::Arc;

use arrow::array::{Array, Decimal128Array};

use super::cast::{self, MOST_DECIMAL};
use super::column::{self, Kind};
use super::zone::Zone;
use super::{CodecOptions, Mark, WatermarkCodec};
use crate::registry::Plugin;
use crate::{Error, Result};

inventory::submit! { Plugin::codec("int", "Whole numbers of 32 bits", |options| Whole::Int.build(options)) }
inventory::submit! { Plugin::codec("long", "Whole numbers of 64 bits", |options| Whole::Long.build(options)) }
inventory::submit! { Plugin::codec("decimal", "Whole numbers of up to 38 digits", |options| Whole::Decimal.build(options)) }

/// The three differ only in how they cast text. A native number is used as it is.
#[derive(Debug, Clone, Copy)]
enum Whole {
    Int,
    Long,
    Decimal,
}

impl Whole {
    fn name(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::Long => "long",
            Self::Decimal => "decimal",
        }
    }

    fn build(self, options: &CodecOptions) -> Result<Arc<dyn WatermarkCodec>> {
        if let Some(format) = &options.format {
            let name = self.name();
            return Err(Error::config(format!(
                "`watermark_format` `{format}` does not go with `watermark_type: {name}`"
            ))
            .with_hint("set `watermark_type` to `timestamp` or `date`, or remove the format"));
        }
        Zone::configured(options.timezone.as_deref())?;
        Ok(Arc::new(self))
    }

    fn cast(self, text: &str) -> Option<Mark> {
        match self {
            Self::Int => i32::try_from(cast::long(text)?).ok().map(Mark::from),
            Self::Long => cast::long(text).map(Mark::from),
            Self::Decimal => cast::decimal(text),
        }
    }
}

impl WatermarkCodec for Whole {
    fn decode(&self, column: &dyn Array) -> Result<Decimal128Array> {
        let data_type = column.data_type();
        match Kind::of(data_type) {
            Kind::Null => column::all_null(column),
            Kind::Text => column::map_text(column, |text| self.cast(text)),
            Kind::Number { scale: scale @ ..=0 } => {
                column::map_stored(column, |stored| whole_value(stored, scale).filter(in_range))
            }
            Kind::Time { .. } => {
                Err(Error::data(format!("the watermark is {data_type}, but `watermark_type` is `{}`", self.name()))
                    .with_hint("set `watermark_type` to `timestamp` or `date`, or remove it"))
            }
            Kind::Number { .. } | Kind::Other => Err(column::unusable(data_type)),
        }
    }

    fn format(&self, mark: Mark) -> String {
        mark.to_string()
    }

    fn parse(&self, text: &str) -> Result<Mark> {
        text.trim().replace('_', "").parse().ok().filter(in_range).ok_or_else(|| {
            Error::config(format!("`{text}` is not a watermark of type `{}`", self.name()))
                .with_hint("write a whole number of at most 38 digits, like 1000")
        })
    }
}

fn in_range(value: &i128) -> bool {
    (-MOST_DECIMAL..=MOST_DECIMAL).contains(value)
}

/// The value of a decimal whose scale is not positive.
#[inline]
pub(super) fn whole_value(stored: i128, scale: i8) -> Option<i128> {
    if scale == 0 { Some(stored) } else { stored.checked_mul(10_i128.checked_pow(scale.unsigned_abs().into())?) }
}
