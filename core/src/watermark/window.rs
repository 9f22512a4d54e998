//! The range of watermarks that a run wants, and how a source may use it to read less.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::Array;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::calendar::{Moment, NANOS_PER_DAY, NANOS_PER_SECOND};
use super::column::{self, Kind};
use super::zone::Zone;
use super::{CodecOptions, Mark, WatermarkCodec, infer_type};
use crate::{Result, registry};

/// The watermark of a pipeline, and the range of it that a run wants.
///
/// Leaving out rows is only an optimisation: the engine filters again. Rows whose watermark is NULL must still be
/// delivered, so that they are counted the same on every run.
#[derive(Debug, Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// `watermark_column`: a name, or a dotted path into a struct.
    pub column: Option<String>,
    /// `watermark_expression`.
    pub expression: Option<String>,
    /// `watermark_type`. It is known whenever there is a bound.
    pub watermark_type: Option<String>,
    /// `watermark_format`.
    pub format: Option<String>,
    /// `watermark_timezone`. `None` is UTC.
    pub timezone: Option<String>,
    /// Rows at or below this are not wanted.
    pub after: Option<Mark>,
    /// Rows above this are not wanted.
    pub through: Option<Mark>,
    /// When the run began, unless values in the future may move the mark.
    pub now: Option<SystemTime>,
}

impl Window {
    /// The codec for a watermark that arrives as `data_type`: the configured one, or else the inferred one.
    pub fn codec(&self, data_type: &DataType) -> Result<Arc<dyn WatermarkCodec>> {
        let options = CodecOptions { format: self.format.clone(), timezone: self.timezone.clone() };
        registry::codec(self.type_name(data_type)?, &options)
    }

    /// The highest value that may become the mark, for a watermark that arrives as `data_type`.
    pub fn ceiling(&self, data_type: &DataType) -> Result<Option<Mark>> {
        let codec = self.codec(data_type)?;
        Ok(self.now.and_then(|now| codec.clock(now)))
    }

    /// The stored values of a column of `data_type` that can be inside the window, rounded outward: days for `Date32`,
    /// the type's own unit for a timestamp (local time if it has no zone), the unscaled number for a decimal.
    ///
    /// An open end is `i128::MIN` or `i128::MAX`. `None` if the column's own order is not the watermark's, as for text.
    pub fn stored_range(&self, data_type: &DataType) -> Option<RangeInclusive<i128>> {
        let zone = Zone::configured(self.timezone.as_deref()).ok()?;
        // Bounds are compared in steps: nanoseconds for times, and ones for numbers. A mark is `grain` steps, and a
        // stored value `unit` steps. The zone's offset is added `ahead` times, to get from the mark's clock to the column's.
        let (grain, unit, ahead) = match (self.type_name(data_type).ok()?, Kind::of(data_type)) {
            ("timestamp", Kind::Time { unit, zoned }) => (1, unit, if zoned { 0 } else { 1 }),
            ("date", Kind::Time { unit, zoned }) => (NANOS_PER_DAY, unit, if zoned { -1 } else { 0 }),
            ("int" | "long" | "decimal", Kind::Number { scale: scale @ ..=0 }) => {
                (1, 10_i128.checked_pow(scale.unsigned_abs().into())?, 0)
            }
            _ => return None,
        };
        let shifted = |step: i128| {
            let offsets = zone.offsets_around(Moment::of(step).seconds).into_inner();
            [offsets.0, offsets.1].map(|offset| step.saturating_add(ahead * i128::from(offset) * NANOS_PER_SECOND))
        };
        let first_above = |mark: Mark| mark.saturating_add(1).saturating_mul(grain);
        let start = self.after.map_or(i128::MIN, |after| {
            let [a, b] = shifted(first_above(after));
            // The first stored value that is not below the first wanted step.
            a.min(b).saturating_sub(1).div_euclid(unit) + 1
        });
        let end = self.through.map_or(i128::MAX, |through| {
            let [a, b] = shifted(first_above(through).saturating_sub(1));
            a.max(b).div_euclid(unit)
        });
        Some(start..=end)
    }

    /// For each pair of bounds of the watermark column, whether values between them can be inside the window. A NULL
    /// bound is unknown. The caller must also keep whatever may hold NULLs.
    pub fn may_overlap(&self, min: &dyn Array, max: &dyn Array) -> Vec<bool> {
        let stored =
            |bounds: &dyn Array| Some((self.stored_range(bounds.data_type())?, column::map_stored(bounds, Some).ok()?));
        let mut overlaps = vec![true; min.len()];
        if let Some((wanted, lowest)) = stored(min) {
            overlaps.iter_mut().zip(&lowest).for_each(|(keep, min)| *keep &= min.is_none_or(|it| it <= *wanted.end()));
        }
        if let Some((wanted, highest)) = stored(max) {
            overlaps
                .iter_mut()
                .zip(&highest)
                .for_each(|(keep, max)| *keep &= max.is_none_or(|it| it >= *wanted.start()));
        }
        overlaps
    }

    fn type_name(&self, data_type: &DataType) -> Result<&str> {
        match &self.watermark_type {
            Some(name) => Ok(name),
            // Every codec makes the same of a column without values.
            None if data_type.is_null() => Ok("long"),
            None => infer_type(data_type),
        }
    }
}
