//! Numbers with a fraction, which a whole mark cannot tell apart, and the expression that makes them whole.

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType;

use super::cast;
use super::column::{self, Kind};
use crate::config::{Load, LoadMode};
use crate::{Error, Result};

/// A hint keeps at least so many digits, since later values may have more than the first.
const FEWEST_DIGITS: usize = 9;
const MOST_DIGITS: usize = 38;

/// How a pipeline uses its watermark, which decides whether a fraction may be dropped, and what the cure is.
pub(crate) struct Usage<'a> {
    pub load: &'a Load,
    /// Whether the watermark tells which change to a key is the latest.
    pub orders_changes: bool,
    /// Whether `watermark_expression` is in the source's own dialect.
    pub source_evaluates: bool,
    /// Whether the dots in `watermark_column` lead into a struct.
    pub is_path: bool,
}

impl Usage<'_> {
    /// Refuses `values` that a built-in codec would read as numbers, if their fractions could cost a row or a change.
    pub fn check_fractions(&self, values: &dyn Array) -> Result<()> {
        let data_type = values.data_type();
        let type_name = self.load.watermark_type.as_deref();
        let is_number = matches!(type_name, Some("int" | "long" | "decimal"));
        if column::is_inexact(data_type) && (is_number || type_name.is_none()) {
            return Err(column::unusable(data_type).with_hint(self.cure(values)?));
        }
        let rereads_ties = self.load.watermark_inclusive || self.load.watermark_lookback.is_some();
        if !is_number || Kind::of(data_type) != Kind::Text || (rereads_ties && !self.orders_changes) {
            return Ok(());
        }
        let texts = arrow::compute::cast(values, &DataType::Utf8)?;
        let mut texts = texts.as_string::<i32>().iter().flatten();
        let Some(text) = texts.find(|text| cast::fraction_digits(text) > 0 && cast::decimal(text).is_some()) else {
            return Ok(());
        };
        let text: String = text.trim().chars().take(80).collect();
        let harm = if self.orders_changes { "an older change could win" } else { "later rows could be lost" };
        let mut hint = self.cure(values)?;
        if !self.orders_changes && self.load.mode == LoadMode::IncrementalWatermark {
            hint += ". Or only set `load.watermark_inclusive: true`";
        }
        let name = type_name.unwrap_or_default();
        Err(Error::data(format!("{text:?} has a fraction, which `watermark_type: {name}` drops, so {harm}"))
            .with_hint(hint))
    }

    /// The keys to change so that `values` become whole.
    fn cure(&self, values: &dyn Array) -> Result<String> {
        let texts = arrow::compute::cast(values, &DataType::Utf8)?;
        let numbers: Vec<_> =
            texts.as_string::<i32>().iter().flatten().filter(|text| cast::decimal(text).is_some()).collect();
        let seen = numbers.iter().map(|text| cast::fraction_digits(text)).max().unwrap_or(0);
        let digits = digits_to_keep(values.data_type(), seen);
        let has_exponent = numbers.iter().any(|text| text.contains(['e', 'E']));
        let expression = self.whole(digits, has_exponent);

        let mut hint = "make it whole: ".to_owned();
        if self.load.watermark_column.is_some() {
            hint += "remove `watermark_column`, and ";
        }
        hint += &format!("set `watermark_expression: {expression}` and `watermark_type: decimal`");
        if self.load.watermark_lookback.is_some() {
            hint += &format!("; add {digits} zeros to `watermark_lookback`");
        }
        if self.load.step.is_some() {
            hint += &format!("; add {digits} zeros to `step`");
        }
        Ok(hint + "; if the pipeline has loaded rows, run it once with `--full-refresh`")
    }

    /// SQL for the watermark times ten to the power of `digits`.
    ///
    /// Where it can, it appends an exponent to the text. That rounds nothing, so a value with more digits is refused too.
    fn whole(&self, digits: usize, has_exponent: bool) -> String {
        let value = self.as_sql();
        if self.source_evaluates {
            return multiplied(&value, digits);
        }
        if let Some((text, exponent)) = appended_exponent(&value) {
            return format!("{text} || 'e{}'", exponent.saturating_add(digits));
        }
        if has_exponent {
            return format!("CAST(CAST({value} AS DOUBLE) * 1e{digits} AS DECIMAL(38,0))");
        }
        format!("trim(CAST({value} AS STRING)) || 'e{digits}'")
    }

    fn as_sql(&self) -> String {
        let Some(name) = &self.load.watermark_column else {
            return self.load.watermark_expression.as_deref().unwrap_or_default().trim().to_owned();
        };
        if self.source_evaluates {
            return name.clone();
        }
        let quoted = format!("\"{}\"", name.replace('"', "\"\""));
        if self.is_path { quoted.replace('.', "\".\"") } else { quoted }
    }
}

/// How many fraction digits a cure keeps of a column of `data_type`, whose values have shown `seen`.
pub(super) fn digits_to_keep(data_type: &DataType, seen: usize) -> usize {
    let declared = match Kind::of(data_type) {
        Kind::Number { scale } => usize::try_from(scale).unwrap_or(0),
        _ => 0,
    };
    seen.max(declared).clamp(FEWEST_DIGITS, MOST_DIGITS)
}

/// Standard SQL for `value` times ten to the power of `digits`, as a whole number.
pub(super) fn multiplied(value: &str, digits: usize) -> String {
    format!("CAST(CAST({value} AS DECIMAL(38,{digits})) * 1{} AS DECIMAL(38,0))", "0".repeat(digits))
}

/// The two parts of `text || 'e9'`.
fn appended_exponent(sql: &str) -> Option<(&str, usize)> {
    let (text, exponent) = sql.strip_suffix('\'')?.rsplit_once(" || 'e")?;
    Some((text, exponent.parse().ok()?))
}
