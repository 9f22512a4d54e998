//! What the log says about the values in each file, made safe to skip files by.
//!
//! Other writers cut text to a prefix, cut timestamps to the millisecond, pass decimals through a float, and leave NaN
//! out of a float's bounds. Each bound is widened to cover that, or else is unknown. So are bounds that cannot be right.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use highwater_core::Result;
use highwater_core::arrow::array::{ArrayRef, AsArray, StringArray, new_null_array};
use highwater_core::arrow::compute::kernels::cmp::gt;
use highwater_core::arrow::compute::{cast, nullif};
use highwater_core::arrow::datatypes::{DataType, Decimal128Type, TimestampMicrosecondType};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::log::DataFile;
use crate::partition;
use crate::schema::Layout;

/// The tag of a file whose statistics highwater wrote.
pub(crate) const OWN_STATS_TAG: &str = "highwater.stats";

/// A 64-bit float keeps this many decimal digits.
const FLOAT_DIGITS: u8 = 15;

/// From 1677 to 1900, in microseconds. A reader that counts INT96 in nanoseconds, as highwater 0.1 did when it wrote a
/// checkpoint, wraps the usual stand-ins for "always" and "never" to here: 0001-01-01 to 1754, and 9999-12-31 to 1816.
const WRAPPED_MICROS: Range<i64> = i64::MIN / 1000..-2_208_988_800_000_000;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stats<'a> {
    #[serde(borrow)]
    min_values: Option<&'a RawValue>,
    #[serde(borrow)]
    max_values: Option<&'a RawValue>,
    #[serde(borrow)]
    null_count: Option<&'a RawValue>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// The text of the scalar at `path`. A number keeps all its digits.
fn text_at(values: Option<&RawValue>, path: &[String]) -> Option<String> {
    let value = path.iter().try_fold(values?, |object, name| {
        let members: HashMap<Name, &RawValue> = serde_json::from_str(object.get()).ok()?;
        members.get(&Name(name.into())).copied()
    })?;
    match value.get() {
        "null" => None,
        text if text.starts_with(['"', '{', '[']) => serde_json::from_str(text).ok(),
        text => Some(text.to_owned()),
    }
}

/// One end of a range of values.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Min,
    Max,
}

/// For each file, values that none of its own lie beyond. NULL is unknown.
pub(crate) struct Extremes {
    pub min: ArrayRef,
    pub max: ArrayRef,
}

/// What the log says of one column in each of some files.
pub(crate) struct Bounds<'a> {
    files: &'a [&'a DataFile],
    name: &'a str,
    data_type: &'a DataType,
    known: Known<'a>,
}

/// Where the log has a column's bounds.
enum Known<'a> {
    Nowhere,
    /// The text of each file's one value.
    Partition(Vec<Option<&'a str>>),
    /// In each file's statistics, under these physical names.
    Statistics {
        path: Vec<String>,
        stats: Vec<Stats<'a>>,
    },
}

impl<'a> Bounds<'a> {
    /// The bounds of the column or dotted path `name`, which has `data_type`.
    pub fn of(layout: &Layout, files: &'a [&'a DataFile], name: &'a str, data_type: &'a DataType) -> Self {
        let known = match layout.physical_path(name) {
            None => Known::Nowhere,
            Some(_) if data_type.is_nested() => Known::Nowhere,
            Some(path) if layout.is_partition(name) => {
                Known::Partition(files.iter().map(|file| partition::value_of(file, &path[0])).collect())
            }
            Some(_) if data_type.is_floating() || matches!(data_type, DataType::Binary | DataType::Null) => {
                Known::Nowhere
            }
            Some(path) => {
                let parse = |file: &&'a DataFile| serde_json::from_str(file.stats.as_deref()?).ok();
                Known::Statistics { path, stats: files.iter().map(|file| parse(file).unwrap_or_default()).collect() }
            }
        };
        Self { files, name, data_type, known }
    }

    pub fn extremes(&self) -> Result<Extremes> {
        let (min, max) = (self.at(End::Min)?, self.at(End::Max)?);
        if !matches!(self.known, Known::Statistics { .. }) {
            return Ok(Extremes { min, max });
        }
        // Nothing shows which of the two is wrong.
        let crossed = gt(&min, &max)?;
        Ok(Extremes { min: unless_wrapped(nullif(&min, &crossed)?), max: unless_wrapped(nullif(&max, &crossed)?) })
    }

    pub fn may_hold_nulls(&self) -> Vec<bool> {
        match &self.known {
            Known::Nowhere => vec![true; self.files.len()],
            Known::Partition(texts) => texts.iter().map(|text| text.is_none_or(str::is_empty)).collect(),
            Known::Statistics { path, stats } => {
                stats.iter().map(|stats| text_at(stats.null_count, path).is_none_or(|count| count != "0")).collect()
            }
        }
    }

    fn at(&self, end: End) -> Result<ArrayRef> {
        let (path, stats) = match &self.known {
            Known::Nowhere => return Ok(new_null_array(self.data_type, self.files.len())),
            Known::Partition(texts) => {
                let values = partition::parse(texts.iter().copied(), self.data_type);
                return values.map_err(|error| error.at(format!("partition column `{}`", self.name)));
            }
            Known::Statistics { path, stats } => (path, stats),
        };
        let texts = self.files.iter().zip(stats).map(|(file, stats)| {
            let text = text_at(if end == End::Min { stats.min_values } else { stats.max_values }, path)?;
            let is_own = file.tags.as_ref().is_some_and(|tags| tags.contains_key(OWN_STATS_TAG));
            match self.data_type {
                DataType::Decimal128(precision, _) if *precision > FLOAT_DIGITS && !is_own => None,
                DataType::Utf8 if end == End::Max && !is_own => Some(above_prefix(text)),
                _ => Some(text),
            }
        });
        widen(texts.collect(), self.data_type, if end == End::Min { -1 } else { 1 })
    }
}

fn unless_wrapped(bounds: ArrayRef) -> ArrayRef {
    let Some(times) = bounds.as_primitive_opt::<TimestampMicrosecondType>() else { return bounds };
    let kept =
        times.unary_opt::<_, TimestampMicrosecondType>(|micros| (!WRAPPED_MICROS.contains(&micros)).then_some(micros));
    Arc::new(kept.with_data_type(bounds.data_type().clone()))
}

/// Text above all that starts with `prefix`. Spark ends a cut maximum with a character that is not always high enough.
fn above_prefix(prefix: String) -> String {
    format!("{}{}{}", prefix.trim_end_matches(['\u{7f}', '\u{fffd}', char::MAX]), char::MAX, char::MAX)
}

/// Parses bounds, and moves them in `direction` by what a writer may have lost.
fn widen(texts: Vec<Option<String>>, data_type: &DataType, direction: i8) -> Result<ArrayRef> {
    let values = cast(&StringArray::from(texts), data_type)?;
    Ok(match data_type {
        DataType::Timestamp(..) => {
            let moved = values.as_primitive::<TimestampMicrosecondType>();
            let moved =
                moved.unary::<_, TimestampMicrosecondType>(|micros| micros.saturating_add(999 * i64::from(direction)));
            Arc::new(moved.with_data_type(data_type.clone()))
        }
        DataType::Decimal128(precision, scale) if *scale > 0 => {
            let moved = values.as_primitive::<Decimal128Type>();
            let moved = moved.unary::<_, Decimal128Type>(|units| units.saturating_add(i128::from(direction)));
            Arc::new(moved.null_if_overflow_precision(*precision).with_data_type(data_type.clone()))
        }
        _ => values,
    })
}
