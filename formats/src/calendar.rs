//! Dates and timestamps that Spark stored in its legacy calendar.
//!
//! Spark 2, and later ones with `datetimeRebaseModeInWrite = LEGACY` (the default of older Databricks runtimes), count
//! days before 1582-10-15 in the Julian calendar, and give a time before 1900 the offset that the writer's zone has
//! today. The footer says so. Such a value is read as the one that shows the same date and time of day in the
//! proleptic Gregorian calendar, as Spark reads it.

use std::sync::Arc;

use chrono::{DateTime, Offset, TimeZone};
use highwater_core::arrow::array::timezone::Tz;
use highwater_core::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, make_array,
};
use highwater_core::arrow::compute::{cast, nullif};
use highwater_core::arrow::datatypes::{DataType, Date32Type, Int64Type, TimeUnit};
use highwater_core::{Error, Result};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::FileMetaData;

use crate::Leaf;

const DAY_SECONDS: i64 = 86_400;

/// 1582-10-15, the first day of the Gregorian calendar, in days from 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// 1900-01-01, from which on the calendars agree in every zone, in seconds from 1970.
const FIRST_COMMON_SECOND: i64 = -2_208_988_800;

/// 0000-03-01 of each calendar, in days from 1970.
const JULIAN_START: i64 = -719_470;
const GREGORIAN_START: i64 = -719_468;

/// Which leaves of a file are in the legacy calendar.
#[derive(Debug, Clone)]
pub(crate) struct LegacyCalendar {
    is_legacy: Vec<bool>,
    /// The writer's time zone.
    zone: String,
}

impl LegacyCalendar {
    /// `None` if no leaf is.
    pub fn of(file: &FileMetaData, leaves: &[Leaf]) -> Option<Self> {
        let entries = file.key_value_metadata()?;
        let note = |key: &str| {
            let entry = entries.iter().find(|entry| entry.key.strip_prefix("org.apache.spark.") == Some(key))?;
            Some(entry.value.as_deref().unwrap_or_default())
        };
        let version = note("version").and_then(major_and_minor);
        let is_before = |release| version.is_some_and(|version| version < release);
        let int96_is_legacy = is_before((3, 1)) || note("legacyINT96").is_some();
        let rest_is_legacy = is_before((3, 0)) || note("legacyDateTime").is_some();

        let columns = leaves.iter().zip(file.schema_descr().columns());
        let is_legacy = columns.map(|(leaf, column)| match leaf.field.data_type() {
            _ if column.physical_type() == PhysicalType::INT96 => int96_is_legacy,
            DataType::Date32 | DataType::Timestamp(TimeUnit::Millisecond | TimeUnit::Microsecond, Some(_)) => {
                rest_is_legacy
            }
            _ => false,
        });
        let is_legacy: Vec<bool> = is_legacy.collect();
        // Spark only records its zone from 3.2 on.
        let zone = note("timeZone").unwrap_or("UTC").to_owned();
        is_legacy.contains(&true).then_some(Self { is_legacy, zone })
    }

    /// The same for batches that hold only these leaves.
    pub fn project(&self, leaves: &[usize]) -> Self {
        let kept = (0..self.is_legacy.len()).filter(|leaf| leaves.contains(leaf));
        Self { is_legacy: kept.map(|leaf| self.is_legacy[leaf]).collect(), zone: self.zone.clone() }
    }

    /// `batch` in the Gregorian calendar.
    pub fn convert(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut is_legacy = self.is_legacy.iter().copied();
        let columns = batch.columns().iter().map(|column| self.convert_data(column.to_data(), &mut is_legacy));
        let columns = columns.map(|data| data.map(make_array)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
    }

    /// The stored bounds of a leaf, with NULL for those that converted values may pass.
    pub fn trusted_bounds(&self, leaf: usize, bounds: &ArrayRef) -> Result<ArrayRef> {
        if !self.is_legacy[leaf] {
            return Ok(bounds.clone());
        }
        // A zone's offset can carry a value from the last day of 1899 into 1900.
        let first_safe_second = FIRST_COMMON_SECOND + 2 * DAY_SECONDS;
        let first_safe = match bounds.data_type() {
            DataType::Timestamp(unit, _) => first_safe_second * per_second(*unit),
            _ => FIRST_GREGORIAN_DAY,
        };
        let stored = cast(bounds, &DataType::Int64)?;
        let is_old = BooleanArray::from_unary(stored.as_primitive::<Int64Type>(), |value| value < first_safe);
        Ok(nullif(bounds, &is_old)?)
    }

    /// Takes an entry of `is_legacy` for each leaf in `data`.
    fn convert_data(&self, data: ArrayData, is_legacy: &mut dyn Iterator<Item = bool>) -> Result<ArrayData> {
        if data.data_type().is_nested() {
            let children = data.child_data().iter().map(|child| self.convert_data(child.clone(), is_legacy));
            let children = children.collect::<Result<_>>()?;
            return Ok(data.into_builder().child_data(children).build()?);
        }
        if is_legacy.next() != Some(true) {
            return Ok(data);
        }
        let stored = make_array(data);
        let converted: ArrayRef = match stored.data_type() {
            DataType::Timestamp(unit, _) => {
                let counts = cast(&stored, &DataType::Int64)?;
                let convert = |count| self.gregorian_instant(count, per_second(*unit));
                Arc::new(counts.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(convert)?)
            }
            // An old day only moves towards 1582, or back by ten days at most, so it still fits.
            _ => Arc::new(
                stored.as_primitive::<Date32Type>().unary::<_, Date32Type>(|day| gregorian_day(day.into()) as i32),
            ),
        };
        Ok(converted.into_data().into_builder().data_type(stored.data_type().clone()).build()?)
    }

    /// `count` is in units of which a second has `per_second`.
    fn gregorian_instant(&self, count: i64, per_second: i64) -> Result<i64> {
        let second = count.div_euclid(per_second);
        if second >= FIRST_COMMON_SECOND {
            return Ok(count);
        }
        let zone = parse_zone(&self.zone).ok_or_else(|| {
            Error::data(format!(
                "it has a timestamp before 1900 in Spark's legacy calendar, for the unknown time zone `{}`",
                self.zone
            ))
            .with_hint("write it again with `spark.sql.parquet.datetimeRebaseModeInWrite` and `int96RebaseModeInWrite` set to CORRECTED")
        })?;
        let shown = second + standard_offset(zone);
        let local = gregorian_day(shown.div_euclid(DAY_SECONDS)) * DAY_SECONDS + shown.rem_euclid(DAY_SECONDS);
        let shift = local - offset_of_local(zone, local) - second;
        Ok(count.saturating_add(shift * per_second))
    }
}

fn major_and_minor(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn per_second(unit: TimeUnit) -> i64 {
    if unit == TimeUnit::Millisecond { 1_000 } else { 1_000_000 }
}

/// The Gregorian day with the date that `day` has in the legacy calendar. A leap day that it lacks becomes 1 March.
fn gregorian_day(day: i64) -> i64 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // Years start in March here, so that a leap day is the last of its year.
    let julian = day - JULIAN_START;
    let year = (4 * julian + 3).div_euclid(4 * 365 + 1);
    let day_of_year = julian - (365 * year + year.div_euclid(4));
    GREGORIAN_START + 365 * year + year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400) + day_of_year
}

/// A zone as Java names it: `Europe/Berlin`, `+08:00`, `GMT+08:00` or `Z`.
fn parse_zone(name: &str) -> Option<Tz> {
    let offset = name.strip_prefix("GMT").or(name.strip_prefix("UTC"));
    match name {
        "Z" => "UTC".parse().ok(),
        _ => name.parse().ok().or_else(|| offset?.parse().ok()),
    }
}

/// The seconds that the zone is ahead of UTC at an instant.
fn offset_at(zone: Tz, second: i64) -> i64 {
    let instant = DateTime::from_timestamp(second, 0).unwrap_or(DateTime::<chrono::Utc>::MIN_UTC);
    zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc().into()
}

/// The zone's offset today, without daylight saving.
fn standard_offset(zone: Tz) -> i64 {
    const JANUARY_2030: i64 = 1_893_456_000;
    offset_at(zone, JANUARY_2030).min(offset_at(zone, JANUARY_2030 + 182 * DAY_SECONDS))
}

/// The offset of a local time. Of two it is the later, and in a gap the one before it.
fn offset_of_local(zone: Tz, local: i64) -> i64 {
    let later = offset_at(zone, local + 2 * DAY_SECONDS);
    if offset_at(zone, local - later) == later { later } else { offset_at(zone, local - 2 * DAY_SECONDS) }
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;

    use super::*;

    fn day(year: i32, month: u32, day: u32) -> i64 {
        NaiveDate::from_ymd_opt(year, month, day).unwrap().to_epoch_days().into()
    }

    #[test]
    fn every_julian_day_keeps_its_date() {
        let mut stored = day(1, 1, 1) - 2;
        for year in 1..=1582 {
            let february = if year % 4 == 0 { 29 } else { 28 };
            for (month, days) in (1..).zip([31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]) {
                for index in 0..days {
                    if stored < FIRST_GREGORIAN_DAY {
                        assert_eq!(gregorian_day(stored), day(year, month, 1) + index);
                    }
                    stored += 1;
                }
            }
        }
        assert_eq!(gregorian_day(FIRST_GREGORIAN_DAY - 1), day(1582, 10, 4));
        assert_eq!(gregorian_day(FIRST_GREGORIAN_DAY), day(1582, 10, 15));
    }

    #[test]
    fn an_old_timestamp_keeps_its_time_of_day_in_the_writers_zone() {
        let convert = |zone: &str, micros| {
            LegacyCalendar { is_legacy: Vec::new(), zone: zone.to_owned() }.gregorian_instant(micros, 1_000_000)
        };
        let (stored, ten_days) = (-12_243_196_799_876_544, 10 * DAY_SECONDS * 1_000_000);

        assert_eq!(convert("America/Los_Angeles", stored), Ok(-12_244_061_221_876_544));
        for zone in ["UTC", "Etc/UTC", "GMT", "GMT0", "Z", "GMT+08:00", "-03:30"] {
            assert_eq!(convert(zone, stored), Ok(stored - ten_days), "{zone}");
        }
        assert!(convert("Atlantis", stored).unwrap_err().message().contains("`Atlantis`"));
        assert_eq!(convert("Atlantis", 5), Ok(5));
        assert!(convert("Asia/Tokyo", i64::MIN).is_ok());
    }
}
