//! The pattern that is suggested for real layouts.

use super::codec;
use crate::watermark::guess_formats;

fn samples(joined: &str) -> Vec<String> {
    joined.split('|').map(Into::into).collect()
}

fn guesses(joined: &str) -> Vec<String> {
    let guesses = guess_formats(&samples(joined)).into_iter();
    guesses.map(|guess| format!("{} {}", guess.watermark_type, guess.format.as_deref().unwrap_or("cast"))).collect()
}

#[test]
fn common_layouts_have_one_reading() {
    for (samples, expected) in [
        ("2026-01-02", "date cast"),
        ("2026-01-02T10:00:00Z|2026-01-02 10:00:00.5+01", "timestamp cast"),
        ("2026-01-02-10.00.00.000000", "timestamp yyyy-MM-dd-HH.mm.ss.SSSSSS"),
        ("2026-01-02 10:00:00,123", "timestamp yyyy-MM-dd HH:mm:ss,SSS"),
        ("2026-01-02 10:00:00 PM", "timestamp yyyy-MM-dd hh:mm:ss a"),
        ("2026-07-02 10:00:00 CEST", "timestamp yyyy-MM-dd HH:mm:ss z"),
        ("2026/01/02 10:00:00.12|2026/01/02 10:00:01", "timestamp yyyy/MM/dd HH:mm:ss[.SS]"),
        ("01.02.2026", "date dd.MM.yyyy"),
        ("31/01/2026 10:00", "timestamp dd/MM/yyyy HH:mm"),
        ("1/31/2026 9:05 PM", "timestamp M/d/yyyy h:mm a"),
        ("31-JAN-26 10.00.00.123456 AM", "timestamp dd-MMM-yy hh.mm.ss.SSSSSS a"),
        ("02/Jan/2026:10:00:00 +0100", "timestamp dd/MMM/yyyy:HH:mm:ss X"),
        ("January 2, 2026|May 3, 2026", "date MMMM d, yyyy"),
        ("20260102|99991231", "date yyyyMMdd"),
        ("2024060", "date yyyyDDD"),
        ("20260102100000", "timestamp yyyyMMddHHmmss"),
        ("20260102100000123", "timestamp yyyyMMddHHmmssSSS"),
        ("20260102100000.1234567", "timestamp yyyyMMddHHmmss.SSSSSSS"),
        ("20260102T100000Z", "timestamp yyyyMMdd'T'HHmmssXXX"),
    ] {
        assert_eq!(guesses(samples), [expected], "{samples}");
    }
}

#[test]
fn day_and_month_that_could_swap_give_both_readings() {
    assert_eq!(guesses("01/02/2026|03/04/2026"), ["date MM/dd/yyyy", "date dd/MM/yyyy"]);
}

#[test]
fn a_weekday_is_stepped_over() {
    assert_eq!(guesses("Fri, 2 Jan 2026 10:00:00 GMT").len(), 1);
    assert_eq!(guesses("Fri Jan  2 10:00:00 CET 2026").len(), 1);
}

#[test]
fn other_text_and_plain_numbers_have_none() {
    for samples in ["", "n/a", "1234", "1767348000", "1767348000000", "10000101", "2026-01-02|soon"] {
        assert_eq!(guesses(samples), [""; 0], "{samples}");
    }
    assert_eq!(guess_formats(&[]), []);
}

#[test]
fn a_suggestion_is_a_pattern_and_overlooks_stand_ins() {
    let suggest = |joined| codec("timestamp", None, "UTC").suggest_format(&samples(joined));
    assert_eq!(suggest("2026-01-02 10:00:00.12345+01").unwrap(), "yyyy-MM-dd HH:mm:ss.SSSSSX");
    assert_eq!(suggest("00000000||20260102").unwrap(), "yyyyMMdd");
    assert_eq!(suggest("n/a|01/02/2026|13/02/2026").unwrap(), "dd/MM/yyyy");
    assert_eq!(suggest("n/a"), None);
}

#[test]
fn a_suggestion_reads_the_samples_and_what_the_format_read_before() {
    for (format, read_before, failed) in [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2026-03-01T10:00:00.123Z", "2026-03-01T10:00:01Z"),
        ("yyyy-MM-dd'T'HH:mm:ssXXX", "2026-03-01T10:00:00Z", "2026-03-01T10:00:01.5Z"),
        ("yyyy-MM-dd HH:mm:ss[.SSS]", "2026-03-01 10:00:00", "2026-03-01 10:00:01.123456"),
        ("yyyy-MM-dd HH:mm:ss.SSSX", "2026-03-01 10:00:00.1+01", "2026-03-01 10:00:01+05:30|2026-03-01 10:00:01"),
        ("dd.MM.yyyy HH:mm:ss", "01.03.2026 10:00:00", "01.03.2026 10:00:01.25|n/a"),
        ("dd.MM.yyyy", "01.03.2026", "2026-03-02|01.03.2026|2026/03/04 10:00"),
    ] {
        let suggested = codec("timestamp", Some(format), "UTC").suggest_format(&samples(failed)).unwrap();

        let followed = codec("timestamp", Some(&suggested), "UTC");
        for text in failed.split('|').filter(|text| *text != "n/a").chain([read_before]) {
            assert_ne!(super::mark(&followed, text), "null", "{suggested} on {text}");
        }
    }
}
