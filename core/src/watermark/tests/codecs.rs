//! Column types, options, and the text of marks.

use std::time::{Duration, UNIX_EPOCH};

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};

use super::{codec, marks, try_codec};
use crate::watermark::infer_type;

fn dictionary(values: DataType) -> DataType {
    DataType::Dictionary(Box::new(DataType::Int8), Box::new(values))
}

fn decimals(values: Vec<i128>, scale: i8) -> Decimal128Array {
    Decimal128Array::from(values).with_precision_and_scale(38, scale).unwrap()
}

#[test]
fn every_layout_of_text_gives_the_same_marks() {
    let text = StringArray::from(vec![Some("sliced off"), Some("31.01.2026"), None, Some("n/a"), Some("31.01.2026")]);
    let codec = codec("date", Some("dd.MM.yyyy"), "UTC");
    for layout in [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, dictionary(DataType::Utf8)] {
        let column = cast(&text, &layout).unwrap().slice(1, 4);
        assert_eq!(marks(&codec, &column), ["2026-01-31", "null", "null", "2026-01-31"], "{layout}");
    }
    assert_eq!(marks(&codec, &NullArray::new(2)), ["null", "null"]);
}

#[test]
fn every_whole_number_type_is_inferred_and_read() {
    use DataType::*;
    let decimal = [Decimal32(5, 0), Decimal64(12, 0), Decimal128(38, -1), Decimal256(50, 0), dictionary(Int64)];
    for data_type in [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64].into_iter().chain(decimal) {
        let column = cast(&Int64Array::from(vec![Some(120), None]), &data_type).unwrap();
        assert_eq!(marks(&codec(infer_type(&data_type).unwrap(), None, "UTC"), &column), ["120", "null"]);
    }
}

#[test]
fn a_native_time_is_read_in_the_zone_only_if_it_has_none() {
    let naive = TimestampSecondArray::from(vec![1_767_396_600]);
    let (timestamp, date) = (codec("timestamp", Some("yyyy"), "Europe/Berlin"), codec("date", None, "Europe/Berlin"));
    for unit in [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond] {
        let local = cast(&naive, &DataType::Timestamp(unit, None)).unwrap();
        let zoned =
            cast(&naive.clone().with_timezone("UTC"), &DataType::Timestamp(unit, Some("+09:00".into()))).unwrap();
        assert_eq!(marks(&timestamp, &local), ["2026-01-02 22:30:00"]);
        assert_eq!(marks(&timestamp, &zoned), ["2026-01-02 23:30:00"]);
        assert_eq!(marks(&date, &local), ["2026-01-02"]);
        assert_eq!(marks(&date, &zoned), ["2026-01-03"]);
    }
    assert_eq!(marks(&timestamp, &Date32Array::from(vec![20_455])), ["2026-01-01 23:00:00"]);
    assert_eq!(marks(&date, &Date64Array::from(vec![-86_400_000])), ["1969-12-31"]);
}

#[test]
fn calendar_digits_get_their_leading_zeros_back() {
    let days = Int32Array::from(vec![50_102, 0, -260_102, 2_601_020]);
    assert_eq!(marks(&codec("date", Some("yyMMdd"), "UTC"), &days), ["2005-01-02", "null", "null", "null"]);
    let with_millis = Int64Array::from(vec![102_100_000_120]);
    assert_eq!(marks(&codec("timestamp", Some("yyMMddHHmmssSSS"), "UTC"), &with_millis), ["2000-01-02 10:00:00.12"]);
    let scaled = decimals(vec![2_026_010_200, 2_026_010_250], 2);
    assert_eq!(marks(&codec("date", Some("yyyyMMdd"), "UTC"), &scaled), ["2026-01-02", "null"]);
}

#[test]
fn a_long_sap_timestamp_keeps_every_digit_whatever_the_pattern_says_of_the_fraction() {
    let column = decimals(vec![202_601_021_000_001_234_567, 202_601_021_000_000_000_000, 0], 7);
    for fraction in ["", ".SSSSSSS", ".SSS", "[.SSSSSSS]", "SSSSSSS"] {
        let codec = codec("timestamp", Some(&format!("yyyyMMddHHmmss{fraction}")), "UTC");
        assert_eq!(marks(&codec, &column), ["2026-01-02 10:00:00.1234567", "2026-01-02 10:00:00", "null"]);
    }
}

#[test]
fn a_lookback_on_calendar_digits_is_in_time() {
    let codec = codec("timestamp", Some("yyyyMMddHHmmss"), "UTC");
    let floor = codec.parse("20260301000000").unwrap() - codec.distance("60s").unwrap();
    assert_eq!(codec.format(floor), "2026-02-28 23:59:00");
}

#[test]
fn a_distance_in_time_needs_a_unit_and_for_dates_whole_days() {
    assert!(codec("timestamp", None, "UTC").distance("10").is_err());
    assert_eq!(codec("date", None, "UTC").distance("48h").unwrap(), 2);
    assert!(codec("date", None, "UTC").distance("36h").unwrap_err().to_string().contains("`2d`"));
    assert!(codec("long", None, "UTC").distance("1d").is_err());
}

#[test]
fn the_clock_of_a_date_is_today_in_the_zone() {
    let now = UNIX_EPOCH + Duration::from_secs(1_767_396_600);
    for (zone, today) in [("utc", "2026-01-02"), ("asia/tokyo", "2026-01-03")] {
        let codec = codec("date", None, zone);
        assert_eq!(codec.format(codec.clock(now).unwrap()), today);
    }
    assert_eq!(codec("long", None, "UTC").clock(now), None);
}

#[test]
fn canonical_text_means_the_same_under_every_format_and_zone() {
    let timestamp = codec("timestamp", Some("yyyy-dd-MM HH:mm:ss"), "America/New_York");
    let date = codec("date", Some("yyMMdd"), "America/New_York");
    for text in ["0000-01-01 00:00:00", "2026-01-02 10:00:00.12345", "+10000-01-01 04:59:59.000000001"] {
        assert_eq!(timestamp.format(timestamp.parse(text).unwrap()), text);
    }
    assert_eq!(date.format(date.parse("260102").unwrap()), "2026-01-02");
    for text in ["2026", "2026-01-02 junk", "2026-01-02 10:00:00", "2026-02-30", ""] {
        assert!(date.parse(text).is_err(), "{text}");
    }
}

#[test]
fn what_cannot_be_a_watermark_is_refused_with_the_cure() {
    let refusal = |name, column: &dyn Array| codec(name, None, "UTC").decode(column).unwrap_err().to_string();
    assert!(refusal("long", &Float64Array::from(vec![1.0])).contains("watermark_expression"));
    assert!(refusal("decimal", &decimals(vec![100], 2)).contains("watermark_expression"));
    assert!(refusal("timestamp", &Int64Array::from(vec![1])).contains("watermark_format"));
    assert!(refusal("long", &Date32Array::from(vec![1])).contains("`date`"));
    assert!(infer_type(&DataType::Utf8).unwrap_err().to_string().contains("watermark_type"));
    assert!(infer_type(&DataType::Float32).unwrap_err().to_string().contains("watermark_expression"));
}

#[test]
fn bad_options_are_refused_with_the_cure() {
    let refusal = |name, format, zone| try_codec(name, format, zone).err().unwrap().to_string();
    assert!(refusal("long", Some("yyyyMMdd"), "UTC").contains("`yyyyMMdd` does not go with `watermark_type: long`"));
    assert!(refusal("date", None, "Berlin").contains("did you mean `Europe/Berlin`"));
    assert!(refusal("date", Some("YYYY-MM-DD"), "UTC").contains("`yyyy-MM-dd`"));
    assert!(refusal("date", Some("yyyy-MM-ddTHH"), "UTC").contains("`'T'`"));
    assert!(refusal("date", Some("%Y"), "UTC").contains("strftime"));
    assert!(refusal("date", Some(""), "UTC").contains("empty"));
    assert!(refusal("date", Some(&"[".repeat(100_000)), "UTC").contains("longer than"));
}

#[test]
fn only_digits_that_a_cast_would_drop_are_a_fraction() {
    let texts = ["1.5", "-0.001", "15e-1", "1.25e1", "1e-9", " 1.000000100 ", "12.00", "-1.5e3", "150e-1", "0e-9"];
    assert_eq!(texts.map(crate::watermark::cast::fraction_digits), [1, 3, 1, 1, 9, 7, 0, 0, 0, 0]);
    let whole = StringArray::from(vec!["12.00", "-1.5e3", "150e-1", "n.a"]);
    assert_eq!(marks(&codec("decimal", None, "UTC"), &whole), ["12", "-1500", "15", "null"]);
}
