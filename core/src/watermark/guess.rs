//! Finding the pattern of some text: a date, then a time, a fraction and a zone, keeping at each step what still fits.

use std::collections::HashSet;

use super::calendar::date_of;
use super::pattern::Pattern;
use super::zone::Zone;
use super::{FormatGuess, cast};

/// Samples that shape a pattern. Any others only have to parse.
const MOST_SAMPLES: usize = 32;

/// Spark has no letter that parses a weekday.
const WEEKDAY: &str = "['Mon']['Tue']['Wed']['Thu']['Fri']['Sat']['Sun']";

/// Dates with separators or words, likeliest first.
const DATES: &str = "yyyy-MM-dd|yyyy/MM/dd|yyyy.MM.dd|yyyy-M-d|yyyy/M/d|yyyy.M.d|yyyy_MM_dd|yyyy:MM:dd|yyyy年M月d日|\
    dd.MM.yyyy|d.M.yyyy|MM/dd/yyyy|M/d/yyyy|dd/MM/yyyy|d/M/yyyy|dd-MM-yyyy|d-M-yyyy|MM-dd-yyyy|M-d-yyyy|\
    dd-MMM-yyyy|d-MMM-yyyy|dd/MMM/yyyy|dd MMM yyyy|d MMM yyyy|d MMMM yyyy|ddMMMyyyy|yyyy-MMM-dd|\
    MMM d, yyyy|MMMM d, yyyy|MMM d yyyy|MMM [ ]d yyyy|MMMM d yyyy|\
    dd-MMM-yy|d-MMM-yy|ddMMMyy|dd.MM.yy|d.M.yy|MM/dd/yy|M/d/yy|dd/MM/yy|d/M/yy|dd-MM-yy|yy-MM-dd|yyyy-DDD|yyyy.DDD";

/// Digits without separators, likeliest first. A time may follow a date, and a fraction or a zone may follow a time.
const DIGITS: &str = "yyyyMMdd|yyyyMMddHHmmss|yyyyMMddHHmm|yyyyMMddHH|yyyyDDD|yyyyDDDHHmmss|yyyyMM|ddMMyyyy|MMddyyyy|\
    yyMMddHHmmss|yyMMdd";

const BEFORE_TIME: &str = " |'T'|-|:|_|, |  | 'at' |['T'][ ]";
const TIMES: &str = "HH:mm:ss|H:mm:ss|H:m:s|HH.mm.ss|HH-mm-ss|HHmmss|HH:mm|H:mm|HH:mm[:ss]|HHmm|HH";
const HALF_DAY_TIMES: &str = "hh:mm:ss|h:mm:ss|hh.mm.ss|hh:mm|h:mm";
const ZONES: &str = "|XXX|X| XXX| X|[XXX][X]|XXX'['VV']'| VV| z| O| zzzz";

pub(super) fn formats(samples: &[String]) -> Vec<FormatGuess> {
    let samples: Vec<_> = samples.iter().map(String::as_str).collect();
    let casts = |text: &&str| cast::has_whole_date(text) && cast::timestamp(text, Zone::UTC).is_some();
    if !samples.is_empty() && samples.iter().all(casts) {
        let has_time = samples.iter().any(|text| text.trim().contains([' ', 'T']));
        return vec![FormatGuess { watermark_type: if has_time { "timestamp" } else { "date" }, format: None }];
    }
    let guess = |format: String| {
        let watermark_type = if format.contains(['H', 'm']) { "timestamp" } else { "date" };
        FormatGuess { watermark_type, format: Some(format) }
    };
    patterns(&samples).into_iter().map(guess).collect()
}

/// A pattern to use in place of `current`. It reads every sample that is a date at all: some may be blanks or `00000000`.
pub(super) fn suggestion(current: Option<&str>, samples: &[String]) -> Option<String> {
    let samples: Vec<_> = samples.iter().take(MOST_SAMPLES).map(String::as_str).collect();
    let for_all = |samples: &[&str]| patterns(samples).into_iter().next();
    let own_pattern = |text: &str| match current {
        Some(current) if parses(current, &[text]) => Some(current.to_owned()),
        _ => for_all(&[text]),
    };
    let (dates, own_patterns): (Vec<_>, Vec<_>) =
        samples.iter().filter_map(|text| Some((*text, own_pattern(text)?))).unzip();
    if dates.is_empty() {
        return None;
    }
    // The rows that parse today are not all among the samples, so a pattern that still reads them comes first.
    let looser = current.and_then(|current| loosened(current, &dates));
    looser.or_else(|| for_all(&dates)).or_else(|| any_of(own_patterns, &dates))
}

/// `pattern` with a fraction and an offset that take more, if it then parses the samples. It reads all that it did.
fn loosened(pattern: &str, samples: &[&str]) -> Option<String> {
    let (start, rest) = pattern.split_at(pattern.rfind("ss")? + 2);
    let zone_at = rest.find(|letter| !"[].,S".contains(letter)).unwrap_or(rest.len());
    let (fraction, zone) = rest.split_at(rest[..zone_at].trim_end_matches('[').len());
    let point = if fraction.contains(',') { ',' } else { '.' };
    let digits = |text: &&str| Some(text.rsplit_once(point)?.1.bytes().take_while(u8::is_ascii_digit).count());
    let longest = samples.iter().filter_map(digits).max().unwrap_or(0).max(fraction.matches('S').count());
    let longer = format!("{point}{}", "S".repeat(longest.clamp(1, 9)));
    let mut fractions = vec![fraction.to_owned(), format!("[{longer}]")];
    if fraction.starts_with(point) {
        fractions.insert(1, longer);
    }
    let mut zones = vec![zone.to_owned()];
    if zone.chars().all(|letter| "[]X".contains(letter)) {
        zones.push("[XXX][X]".to_owned());
    }
    let mut candidates = zones.iter().flat_map(|zone| fractions.iter().map(move |it| format!("{start}{it}{zone}")));
    candidates.find(|candidate| parses(candidate, samples))
}

/// One pattern with each of `patterns` as an optional part. The longest comes first, as a shorter one may be its start.
fn any_of(mut patterns: Vec<String>, samples: &[&str]) -> Option<String> {
    patterns.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
    patterns.dedup();
    let joined: String = patterns.iter().map(|pattern| format!("[{pattern}]")).collect();
    parses(&joined, samples).then_some(joined)
}

/// The likeliest pattern for each order of year, month and day that parses every sample.
fn patterns(samples: &[&str]) -> Vec<String> {
    if samples.is_empty() {
        return Vec::new();
    }
    let dates = DATES.split('|').map(str::to_owned).chain([format!("{WEEKDAY}, d MMM yyyy")]);
    let mut found: Vec<_> = dates.filter_map(|date| from_date(&date, samples)).collect();
    if found.is_empty() {
        found = from_digits(samples);
    }
    let year_last = ["", " z"].map(|zone| format!("{WEEKDAY} MMM [ ]d HH:mm:ss{zone} yyyy"));
    found.extend(year_last.into_iter().filter(|pattern| parses(pattern, samples)));

    let mut orders = HashSet::new();
    found.retain(|pattern| orders.insert((pattern.starts_with('y'), pattern.find('d') < pattern.find('M'))));
    found
}

/// Any number has digits, so these must also give years that data is likely to have.
fn from_digits(samples: &[&str]) -> Vec<String> {
    let complete = |digits: &str| match digits {
        _ if digits.ends_with("ss") => {
            let widest = samples.iter().map(|text| text.bytes().take_while(u8::is_ascii_digit).count()).max()?;
            let joined = "S".repeat(widest.saturating_sub(digits.len()));
            let mut starts = fractions(samples).into_iter().chain([joined]).map(|it| format!("{digits}{it}"));
            starts.find_map(|start| with_zone(&start, samples))
        }
        _ if digits.contains('H') => with_zone(digits, samples),
        _ => from_date(digits, samples),
    };
    let likely = |pattern: &String| {
        let Ok(pattern) = Pattern::compile(pattern) else { return false };
        let mut years = samples.iter().filter_map(|text| pattern.parse(text, Zone::UTC)).map(|it| date_of(it.day()).0);
        years.all(|year| matches!(year, 1 | 1900..=2100 | 9999))
    };
    let mut found: Vec<_> = DIGITS.split('|').filter_map(complete).filter(likely).collect();
    if found.first().is_some_and(|pattern| pattern.starts_with('y')) {
        found.truncate(1);
    }
    found
}

/// `date`, or the likeliest pattern that starts with it, if it parses every sample.
fn from_date(date: &str, samples: &[&str]) -> Option<String> {
    if parses(date, samples) {
        return Some(date.to_owned());
    }
    if !starts(date, samples) {
        return None;
    }
    let fractions = fractions(samples);
    let times = TIMES.split('|').map(|time| (time, &[""][..]));
    let times = times.chain(HALF_DAY_TIMES.split('|').map(|time| (time, &[" a", "a"][..])));
    let separators = BEFORE_TIME.split('|').filter(|separator| starts(&format!("{date}{separator}"), samples));
    for separator in separators {
        for (time, half_days) in times.clone() {
            let start = format!("{date}{separator}{time}");
            let fractions = if time.ends_with('s') { &fractions[..] } else { &fractions[..1] };
            let ends = fractions.iter().flat_map(|it| half_days.iter().map(move |half_day| format!("{it}{half_day}")));
            if starts(&start, samples)
                && let Some(found) = ends.into_iter().find_map(|end| with_zone(&format!("{start}{end}"), samples))
            {
                return Some(found);
            }
        }
    }
    let sometimes = [" HH:mm:ss", "'T'HH:mm:ss", " H:mm[:ss]"].map(|time| format!("{date}[{time}]"));
    sometimes.into_iter().find(|pattern| parses(pattern, samples))
}

/// No fraction, and then the ones that the samples may have. Where their length varies, there is room for more digits.
fn fractions(samples: &[&str]) -> Vec<String> {
    let mut found = vec![String::new()];
    for point in ['.', ',', ':'] {
        let length = |text: &&str| Some(text.rsplit_once(point)?.1.bytes().take_while(u8::is_ascii_digit).count());
        let lengths = || samples.iter().filter_map(length);
        let Some(longest @ 1..=9) = lengths().max() else { continue };
        let letters = "S".repeat(if lengths().all(|it| it == longest) { longest } else { longest.next_multiple_of(3) });
        found.extend([format!("{point}{letters}"), format!("[{point}{letters}]")]);
    }
    found
}

fn with_zone(start: &str, samples: &[&str]) -> Option<String> {
    starts(start, samples).then_some(())?;
    ZONES.split('|').map(|zone| format!("{start}{zone}")).find(|pattern| parses(pattern, samples))
}

fn starts(pattern: &str, samples: &[&str]) -> bool {
    Pattern::compile(pattern).is_ok_and(|pattern| samples.iter().take(MOST_SAMPLES).all(|text| pattern.starts(text)))
}

fn parses(pattern: &str, samples: &[&str]) -> bool {
    Pattern::compile(pattern).is_ok_and(|pattern| samples.iter().all(|text| pattern.parse(text, Zone::UTC).is_some()))
}
