//! The `int`, `long` and `decimal` codecs.

use std::cell::OnceCell;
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
        Ok(Arc::new(Numbers { whole: self, rereads_ties: options.rereads_ties }))
    }

    fn cast(self, text: &str) -> Option<Mark> {
        match self {
            Self::Int => i32::try_from(cast::long(text)?).ok().map(Mark::from),
            Self::Long => cast::long(text).map(Mark::from),
            Self::Decimal => cast::decimal(text),
        }
    }
}

struct Numbers {
    whole: Whole,
    rereads_ties: bool,
}

impl Numbers {
    /// A cast drops a fraction. A later row could then tie with the mark, and be taken for one that is loaded.
    fn decode_text(&self, column: &dyn Array) -> Result<Decimal128Array> {
        let inexact = OnceCell::new();
        let marks = column::map_text(column, |text| {
            let mark = self.whole.cast(text)?;
            if !self.rereads_ties && cast::has_fraction(text) {
                inexact.get_or_init(|| text.trim().chars().take(80).collect::<String>());
            }
            Some(mark)
        })?;
        let Some(text) = inexact.get() else { return Ok(marks) };
        let name = self.whole.name();
        Err(Error::data(format!(
            "{text:?} has a fraction, which `watermark_type: {name}` drops, so later rows could be lost"
        ))
        .with_hint(
            "make it whole with `watermark_expression`, like `CAST(CAST(ts AS DECIMAL(28,6)) * 1000000 AS BIGINT)`; \
             or, if the fraction need not order the changes to a key, set `load.watermark_inclusive: true`",
        ))
    }
}

impl WatermarkCodec for Numbers {
    fn decode(&self, column: &dyn Array) -> Result<Decimal128Array> {
        let data_type = column.data_type();
        match Kind::of(data_type) {
            Kind::Null => column::all_null(column),
            Kind::Text => self.decode_text(column),
            Kind::Number { scale: scale @ ..=0 } => {
                column::map_stored(column, |stored| whole_value(stored, scale).filter(in_range))
            }
            Kind::Time { .. } => Err(Error::data(format!(
                "the watermark is {data_type}, but `watermark_type` is `{}`",
                self.whole.name()
            ))
            .with_hint("set `watermark_type` to `timestamp` or `date`, or remove it")),
            Kind::Number { .. } | Kind::Other => Err(column::unusable(data_type)),
        }
    }

    fn format(&self, mark: Mark) -> String {
        mark.to_string()
    }

    fn parse(&self, text: &str) -> Result<Mark> {
        text.trim().replace('_', "").parse().ok().filter(in_range).ok_or_else(|| {
            Error::config(format!("`{text}` is not a watermark of type `{}`", self.whole.name()))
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
