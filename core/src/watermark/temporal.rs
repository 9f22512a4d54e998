//! The `timestamp` and `date` codecs.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use arrow::array::{Array, Decimal128Array};

use super::calendar::{self, Moment, NANOS_PER_DAY, NANOS_PER_SECOND};
use super::column::{self, Kind};
use super::number::whole_value;
use super::pattern::{CalendarDigits, Pattern};
use super::zone::Zone;
use super::{CodecOptions, Mark, WatermarkCodec, cast, guess};
use crate::config::parse_duration;
use crate::registry::Plugin;
use crate::{Error, Result};

inventory::submit! { Plugin::codec("timestamp", "Instants, to the nanosecond", |options| build(Grain::Instant, options)) }
inventory::submit! { Plugin::codec("date", "Calendar days", |options| build(Grain::Day, options)) }

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Grain {
    Instant,
    Day,
}

struct Temporal {
    grain: Grain,
    /// The `watermark_format` that `pattern` was compiled from.
    format: Option<String>,
    pattern: Option<Pattern>,
    zone: Zone,
}

fn build(grain: Grain, options: &CodecOptions) -> Result<Arc<dyn WatermarkCodec>> {
    let pattern = options.format.as_deref().map(Pattern::compile).transpose()?;
    Ok(Arc::new(Temporal {
        grain,
        format: options.format.clone(),
        pattern,
        zone: Zone::configured(options.timezone.as_deref())?,
    }))
}

impl Temporal {
    #[inline]
    fn mark(&self, instant: Moment) -> Option<Mark> {
        let mark = instant.mark()?;
        Some(if self.grain == Grain::Day { self.zone.local(instant).day().into() } else { mark })
    }

    fn decode_text(&self, column: &dyn Array) -> Result<Decimal128Array> {
        match (&self.pattern, self.grain) {
            (Some(pattern), _) => column::map_text(column, |text| self.mark(pattern.parse(text, self.zone)?)),
            (None, Grain::Instant) => column::map_text(column, |text| cast::timestamp(text, self.zone)?.mark()),
            (None, Grain::Day) => column::map_text(column, |text| cast::date(text).map(Mark::from)),
        }
    }

    fn decode_digits(&self, column: &dyn Array, scale: i8) -> Result<Decimal128Array> {
        let Some(pattern) = &self.pattern else {
            let message = format!("the watermark is {}, which is not a date or timestamp", column.data_type());
            return Err(Error::data(message).with_hint(
                "if it holds calendar digits, add a `watermark_format` like `yyyyMMdd` or `yyyyMMddHHmmss`; \
                 if it counts, as epoch seconds do, set `watermark_type: long`",
            ));
        };
        let digits = CalendarDigits::of(pattern);
        column::map_stored(column, |stored| {
            let unscaled = whole_value(stored, scale.min(0))?;
            self.mark(digits.parse(unscaled, scale.max(0).unsigned_abs().into(), self.zone)?)
        })
    }

    fn decode_native(&self, column: &dyn Array, unit: i128, zoned: bool) -> Result<Decimal128Array> {
        const MOST: u128 = (Moment::MOST_SECONDS as u128 + 1) * NANOS_PER_SECOND as u128;
        let nanos = |stored: i128| Some(stored * unit).filter(|nanos| nanos.unsigned_abs() < MOST);
        match (self.grain, zoned) {
            (Grain::Instant, _) if zoned || self.zone == Zone::UTC => column::map_stored(column, nanos),
            (Grain::Instant, _) => column::map_stored(column, |it| self.zone.instant(Moment::of(nanos(it)?)).mark()),
            (Grain::Day, true) => column::map_stored(column, |stored| self.mark(Moment::of(nanos(stored)?))),
            (Grain::Day, false) if unit == NANOS_PER_DAY => column::map_stored(column, Some),
            (Grain::Day, false) => column::map_stored(column, |stored| Some(nanos(stored)?.div_euclid(NANOS_PER_DAY))),
        }
    }

    /// Reads text by the cast rules, in UTC. A date may have no time of day but midnight.
    fn canonical(&self, text: &str) -> Option<Mark> {
        let instant = cast::timestamp(text, Zone::UTC).and_then(Moment::mark);
        match self.grain {
            Grain::Instant => instant,
            Grain::Day => {
                let day = Mark::from(cast::date(text)?);
                (!text.trim().contains([' ', 'T']) || instant == Some(day * NANOS_PER_DAY)).then_some(day)
            }
        }
    }
}

impl WatermarkCodec for Temporal {
    fn decode(&self, column: &dyn Array) -> Result<Decimal128Array> {
        match Kind::of(column.data_type()) {
            Kind::Null => column::all_null(column),
            Kind::Text => self.decode_text(column),
            Kind::Number { scale } => self.decode_digits(column, scale),
            Kind::Time { unit, zoned } => self.decode_native(column, unit, zoned),
            Kind::Other => Err(column::unusable(column.data_type())),
        }
    }

    fn format(&self, mark: Mark) -> String {
        match self.grain {
            Grain::Instant => calendar::timestamp_text(Moment::of(mark)),
            Grain::Day => calendar::date_text(mark.clamp(i32::MIN.into(), i32::MAX.into()) as i64),
        }
    }

    /// Canonical text comes first, so that a stored mark means the same under every format.
    fn parse(&self, text: &str) -> Result<Mark> {
        let canonical = self.canonical(text).filter(|_| cast::has_whole_date(text));
        let formatted = || self.mark(self.pattern.as_ref()?.parse(text, self.zone)?);
        canonical.or_else(formatted).ok_or_else(|| {
            let (name, example) = match self.grain {
                Grain::Instant => ("timestamp", "`2026-01-02 10:00:00` (UTC) or `2026-01-02T10:00:00+01:00`"),
                Grain::Day => ("date", "`2026-01-02`"),
            };
            Error::config(format!("`{text}` is not a {name}")).with_hint(format!("write it like {example}"))
        })
    }

    fn distance(&self, text: &str) -> Result<Mark> {
        let nanos = Mark::try_from(parse_duration(text)?.as_nanos()).unwrap_or(Mark::MAX);
        match self.grain {
            Grain::Instant => Ok(nanos),
            Grain::Day if nanos % NANOS_PER_DAY == 0 => Ok(nanos / NANOS_PER_DAY),
            Grain::Day => {
                Err(Error::config(format!("`{text}` is not a whole number of days, and the watermark is a date"))
                    .with_hint(format!("write days, like `{}d`", nanos / NANOS_PER_DAY + 1)))
            }
        }
    }

    fn clock(&self, now: SystemTime) -> Option<Mark> {
        let nanos = match now.duration_since(UNIX_EPOCH) {
            Ok(after) => Mark::try_from(after.as_nanos()).ok()?,
            Err(before) => -Mark::try_from(before.duration().as_nanos()).ok()?,
        };
        self.mark(Moment::of(nanos))
    }

    fn suggest_format(&self, samples: &[String]) -> Option<String> {
        guess::suggestion(self.format.as_deref(), samples)
    }
}
