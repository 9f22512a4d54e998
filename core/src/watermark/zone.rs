//! Time zones: their names, and converting between their clocks and UTC as java.time does.

use std::ops::RangeInclusive;

use chrono::{DateTime, MappedLocalTime, NaiveDateTime, Offset, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use super::calendar::{self, Moment, SECONDS_PER_DAY};
use crate::config::{did_you_mean, nearest};
use crate::{Error, Result};

/// The abbreviations that Spark's casts and session zone take. Each is one region or offset all year.
const SHORT_IDS: [(&str, &str); 28] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    /// Seconds ahead of UTC.
    Fixed(i32),
    Region(Tz),
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    #[inline]
    pub fn fixed(seconds: i32) -> Option<Self> {
        (seconds.abs() <= 18 * 3600).then_some(Self::Fixed(seconds))
    }

    /// The zone that `watermark_timezone` names, in any letter case.
    pub fn configured(name: Option<&str>) -> Result<Self> {
        let Some(name) = name.map(str::trim) else { return Ok(Self::UTC) };
        let any_case = || TZ_VARIANTS.into_iter().find(|region| region.name().eq_ignore_ascii_case(name));
        Self::named(&name.to_ascii_uppercase()).or_else(|| any_case().map(Self::Region)).ok_or_else(|| {
            let city = |region: &&Tz| region.name().rsplit('/').next().is_some_and(|it| it.eq_ignore_ascii_case(name));
            let guess = TZ_VARIANTS.iter().find(city).map(|region| region.name());
            let guess = did_you_mean(guess.or_else(|| nearest(name, TZ_VARIANTS.iter().map(|region| region.name()))));
            Error::config(format!("`watermark_timezone` `{name}` is not a known time zone"))
                .with_hint(format!("{guess}Write a region like `Europe/Berlin`, an offset like `+01:00`, or `UTC`"))
        })
    }

    /// The zone at the end of text that Spark casts. Letter case matters.
    #[inline]
    pub fn named(name: &str) -> Option<Self> {
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        match offset.as_bytes() {
            [b'+', digits @ ..] => Self::fixed(offset_seconds(digits)?),
            [b'-', digits @ ..] => Self::fixed(-offset_seconds(digits)?),
            _ if matches!(name, "Z" | "UTC" | "GMT" | "UT") => Some(Self::UTC),
            _ => Self::of_region_or_short_id(name),
        }
    }

    fn of_region_or_short_id(name: &str) -> Option<Self> {
        match SHORT_IDS.iter().find(|(short, _)| *short == name) {
            Some((_, long)) => Self::named(long),
            None => name.parse().ok().map(Self::Region),
        }
    }

    /// The instant at which this zone's clocks show `local`. In an overlap it is the earlier one, and a time in a gap
    /// moves forward by the gap's length.
    #[inline]
    pub fn instant(self, local: Moment) -> Moment {
        let offset = match self {
            Self::Fixed(offset) => offset,
            Self::Region(region) => offset_of_local(region, local.seconds),
        };
        Moment { seconds: local.seconds.saturating_sub(offset.into()), ..local }
    }

    /// What this zone's clocks show at `instant`.
    pub fn local(self, instant: Moment) -> Moment {
        Moment { seconds: instant.seconds.saturating_add(self.offset_at(instant.seconds).into()), ..instant }
    }

    /// The lowest and highest offset within some days of an instant. Near a clock change, later local times are not
    /// always later instants, so a bound must hold for both.
    pub fn offsets_around(self, seconds: i64) -> RangeInclusive<i32> {
        let offsets = (-16..=16).map(|step| self.offset_at(seconds.saturating_add(step * SECONDS_PER_DAY / 4)));
        let (lowest, highest) = offsets.fold((i32::MAX, i32::MIN), |(low, high), it| (low.min(it), high.max(it)));
        lowest..=highest
    }

    fn offset_at(self, seconds: i64) -> i32 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Region(region) => region.offset_from_utc_datetime(&in_tables(seconds)).fix().local_minus_utc(),
        }
    }
}

fn offset_of_local(region: Tz, local: i64) -> i32 {
    match region.offset_from_local_datetime(&in_tables(local)) {
        MappedLocalTime::Single(offset) | MappedLocalTime::Ambiguous(offset, _) => offset.fix().local_minus_utc(),
        MappedLocalTime::None => Zone::Region(region).offset_at(local - SECONDS_PER_DAY),
    }
}

/// A time with the same offsets as `seconds` that chrono-tz has tables for. They end in 2099, while the rules go on, so a
/// later time becomes the same date in a late year where it falls on the same weekday.
fn in_tables(seconds: i64) -> NaiveDateTime {
    const YEAR_1000: i64 = -30_610_224_000;
    const YEAR_2099: i64 = 4_070_908_800;
    let mut seconds = seconds.max(YEAR_1000);
    if seconds >= YEAR_2099 {
        let late = seconds / SECONDS_PER_DAY;
        let (_, month, day) = calendar::date_of(late);
        let mut same_dates = (2088..=2098).map(|year| calendar::rolling_day_number(year, month, day));
        let twin = same_dates.find(|twin| (late - twin) % 7 == 0).unwrap_or(YEAR_2099 / SECONDS_PER_DAY);
        seconds -= (late - twin) * SECONDS_PER_DAY;
    }
    DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc()
}

/// Reads `h`, `hh`, `hhmm`, `hhmmss`, `h[h]:m[m]` or `h[h]:mm:ss`.
#[inline]
fn offset_seconds(text: &[u8]) -> Option<i32> {
    const ZERO: u8 = b'0';
    let pairs = match *text {
        [h] => [[ZERO, h], [ZERO; 2], [ZERO; 2]],
        [h, i] => [[h, i], [ZERO; 2], [ZERO; 2]],
        [h, b':', m] => [[ZERO, h], [ZERO, m], [ZERO; 2]],
        [h, b':', m, n] => [[ZERO, h], [m, n], [ZERO; 2]],
        [h, i, b':', m] => [[h, i], [ZERO, m], [ZERO; 2]],
        [h, i, m, n] | [h, i, b':', m, n] => [[h, i], [m, n], [ZERO; 2]],
        [h, b':', m, n, b':', s, t] => [[ZERO, h], [m, n], [s, t]],
        [h, i, m, n, s, t] | [h, i, b':', m, n, b':', s, t] => [[h, i], [m, n], [s, t]],
        _ => return None,
    };
    pairs.iter().try_fold(0, |total, pair| Some(total * 60 + below_sixty(pair)?))
}

/// The two digits that `text` starts with, if they are 00 to 59.
#[inline]
pub(super) fn below_sixty(text: &[u8]) -> Option<i32> {
    match *text {
        [tens @ b'0'..=b'5', ones @ b'0'..=b'9', ..] => Some(i32::from(tens - b'0') * 10 + i32::from(ones - b'0')),
        _ => None,
    }
}
