//! Each usage: its size, its type and its values.

use highwater_core::arrow::datatypes::DataType::{
    self, Binary, Decimal128, Float32, Float64, Int16, Int32, Int64, Utf8,
};
use serde_json::json;

use crate::support::{Fixture, assert_says, ebcdic, field, hex, values};

#[test]
fn each_usage_has_its_size_and_type() {
    let cases: &[(&str, usize, DataType)] = &[
        ("PIC X(3)", 3, Utf8),
        ("PIC AAB9/X", 6, Utf8),
        ("PIC N(3)", 6, Utf8),
        ("PIC 9(9)", 9, Int32),
        ("PIC S9(10) SIGN LEADING SEPARATE", 11, Int64),
        ("PIC 9(19)", 19, Decimal128(19, 0)),
        ("PIC 9(40)", 40, Utf8),
        ("PIC 9(3) USAGE NATIONAL", 6, Int32),
        ("PIC S9(29)V99 PACKED-DECIMAL", 16, Decimal128(31, 2)),
        ("PIC 9(4) COMP-3", 3, Int32),
        ("PIC 9(5) COMP-6", 3, Int32),
        ("PIC S9(4) COMP", 2, Int16),
        ("PIC S9(5) COMP-4", 4, Int32),
        ("PIC S9(10) BINARY", 8, Int64),
        ("PIC 9 COMP-5", 2, Int32),
        ("PIC 9(9) COMPUTATIONAL", 4, Int64),
        ("PIC 9(18) COMP", 8, Decimal128(20, 0)),
        ("PIC S99V9 COMP", 2, Decimal128(5, 1)),
        ("PIC S9(7)V99 COMP", 4, Decimal128(10, 2)),
        ("PIC S9(9)V99 COMP", 8, Decimal128(20, 2)),
        ("PIC 9(7) COMP-X", 3, Int32),
        ("PIC XX COMP-X", 2, Int32),
        ("BINARY-LONG UNSIGNED", 4, Int64),
        ("PIC 9(8)PP", 8, Int64),
        ("PIC PP9(3)", 3, Decimal128(5, 5)),
        ("COMP-1", 4, Float64),
        ("USAGE IS COMP-2", 8, Float64),
        ("PIC +9.99E+99", 9, Float64),
        ("PIC $$$,$$9.99CR", 12, Decimal128(7, 2)),
        ("PIC ZZ9V99", 5, Decimal128(5, 2)),
        ("PIC 99/99/9999", 10, Decimal128(8, 0)),
        ("PIC 9999-99-99", 10, Utf8),
        ("USAGE INDEX", 4, Binary),
        ("POINTER", 4, Binary),
    ];
    for (clauses, size, data_type) in cases {
        assert_eq!(field(clauses).read([]).schema.field(0).data_type(), data_type, "{clauses}");
        assert_says(&field(clauses).layout().unwrap(), &[&format!("has {size} bytes")]);
    }
    assert_eq!(field("COMP-1").with(json!({"float_format": "ieee"})).read([]).schema.field(0).data_type(), &Float32);
    assert_says(&field("POINTER").with(json!({"pointer_bytes": 8})).layout().unwrap(), &["has 8 bytes"]);
}

#[test]
fn blanks_low_values_and_high_values_are_null_and_never_zero() {
    for clauses in ["PIC S99", "PIC 99", "PIC S9 SIGN TRAILING SEPARATE", "PIC S999 COMP-3", "PIC Z9"] {
        assert_eq!(values(&field(clauses), hex("4040 0000 FFFF")), json!([null, null, null]), "{clauses}");
    }
    assert_eq!(values(&field("PIC S9(4) COMP"), hex("0000 FFFF")), json!([0, -1]));
    assert_eq!(values(&field("PIC 99 BLANK WHEN ZERO"), hex("4040 0000")), json!([0, null]));
}

#[test]
fn every_sign_nibble_means_what_ibm_says() {
    let expected = json!([12, -12, 12, -12, 12, 12, "bad", 0]);
    assert_eq!(values(&field("PIC S99"), hex("F1A2 F1B2 F1C2 F1D2 F1E2 F1F2 F192 F0D0")), expected);
    assert_eq!(values(&field("PIC S99 SIGN LEADING"), hex("A1F2 B1F2 C1F2 D1F2 E1F2 F1F2 F1C2 D0F0")), expected);
    assert_eq!(values(&field("PIC S99 COMP-3"), hex("012A 012B 012C 012D 012E 012F 0129 000D")), expected);
    assert_eq!(values(&field("PIC 99 COMP-3"), hex("012F 012C 012D 112F")), json!([12, 12, "bad", "bad"]));
    assert_eq!(values(&field("PIC S9 SIGN LEADING SEPARATE"), ebcdic("+1-1 111")), json!([1, -1, "bad", "bad"]));
    assert_eq!(values(&field("PIC S99").with(json!({"encoding": "cp273"})), hex("F1C0 F1D0")), json!([10, -10]));
}

#[test]
fn a_blank_among_digits_is_not_a_digit() {
    let data = ebcdic("1 2 1212 12\0-121.0");
    assert_eq!(values(&field("PIC S999"), &data), json!(["bad", "bad", "bad", "bad", "bad", "bad"]));
    assert_eq!(
        values(&field("PIC S999").with(json!({"numbers": "lenient"})), &data),
        json!(["bad", 12, 12, 12, -12, 1])
    );
}

#[test]
fn invalid_numbers_become_null_on_request_with_a_warning() {
    let loaded = field("PIC 99").with(json!({"on_invalid_number": "set_null"})).read(ebcdic("AB12"));
    assert_eq!(loaded.rows, [json!({"F": null}), json!({"F": 12})]);
    assert_says(&loaded.warnings.concat(), &["field F", "NULL"]);
}

#[test]
fn binary_values_may_exceed_their_picture() {
    assert_eq!(values(&field("PIC 9(4) COMP"), hex("FFFF")), json!([65535]));
    assert_eq!(values(&field("PIC 9(18) COMP-5"), hex("FFFFFFFFFFFFFFFF")), json!(["18446744073709551615"]));
    assert_eq!(values(&field("PIC S9(16)V99 COMP"), hex("8000000000000000")), json!(["-92233720368547758.08"]));
    assert_eq!(values(&field("PIC S9(37) COMP"), hex(&"7F".repeat(16))), json!(["bad"]));
}

#[test]
fn files_from_x86_have_their_own_byte_order() {
    let fixture = Fixture::new("01 R. 05 A PIC S9(4) COMP-5. 05 B PIC S9(4) COMP. 05 C COMP-1.")
        .with(json!({"native_byte_order": "little", "float_format": "ieee"}));
    assert_eq!(fixture.rows(hex("0100 0100 0000C03F")), json!([{"A": 1, "B": 256, "C": 1.5}]));
}

#[test]
fn hex_floats_round_to_nearest_even_and_cover_their_range() {
    let data = hex("401999999999999A 4EFFFFFFFFFFFFFF 4E80000000000004 4E8000000000000C 8000000000000000");
    let two = |power| 2f64.powi(power);
    assert_eq!(values(&field("COMP-2"), data), json!([0.1, two(56), two(55), two(55) + 16.0, 0.0]));
    assert_eq!(
        values(&field("COMP-1"), hex("41100000 7FFFFFFF 00100000")),
        json!([1.0, two(252) - two(228), two(-260)])
    );
    assert_eq!(values(&field("COMP-1").with(json!({"float_format": "ieee"})), hex("41100000")), json!([9.0]));
    assert_eq!(values(&field("PIC -9.99E-99"), ebcdic("-1.25E 02 1.25E-02")), json!([-125.0, 0.0125]));
}

#[test]
fn edited_numbers_are_read_back() {
    let cases = [
        ("$$$,$$9.99CR", " $1,234.50CR", json!("-1234.50")),
        ("$$$,$$9.99DB", "     $0.05  ", json!("0.05")),
        ("**,**9.99", "****12.00", json!("12.00")),
        ("***.**", "***.**", json!("0.00")),
        ("ZZZ.ZZ", "      ", json!("0.00")),
        ("ZZZ.ZZ", "   .05", json!("0.05")),
        ("----9", "  -12", json!("-12")),
        ("+++.++", " +1.50", json!("1.50")),
        ("999B999", "123 456", json!("123456")),
        ("999000", "123000", json!("123")),
        ("99/99/99", "02/29/24", json!("22924")),
        ("ZZ9V99", "  150", json!("1.50")),
        ("ZZ9PP", " 12", json!("1200")),
        ("9(5).99", "12.5    ", json!("12.50")),
        ("Z,ZZZ,ZZ9", "1,234    ", json!("1234")),
        ("ZZ9V99", "150  ", json!("bad")),
        ("ZZZZ9", "12 34", json!("bad")),
        ("ZZZZ9", "12,50", json!("bad")),
        ("ZZ9.99", "1.2345", json!("bad")),
        ("ZZ9.99", "123456", json!("bad")),
        ("-ZZ9", "-12-", json!("bad")),
        ("-ZZ9", "-   ", json!("bad")),
    ];
    for (picture, text, expected) in cases {
        assert_eq!(values(&field(&format!("PIC {picture} ")), ebcdic(text)), json!([expected]), "{picture}: {text}");
    }
}

#[test]
fn a_decimal_comma_that_was_not_declared_is_noticed() {
    assert_says(&field("PIC +999,99").read([]).warnings.concat(), &["decimal_point"]);
    field("PIC ZZ.ZZ9,99").refuses([], &["decimal_point"]);
    assert_eq!(
        values(&field("PIC ZZ.ZZ9,99").with(json!({"decimal_point": "comma"})), ebcdic(" 1.234,50")),
        json!(["1234.50"])
    );
}

#[test]
fn text_is_trimmed_as_asked() {
    for (trim, expected) in [("right", " a"), ("left", "a \0"), ("both", "a"), ("none", " a \0")] {
        assert_eq!(values(&field("PIC X(4)").with(json!({"trim": trim})), ebcdic(" a \0")), json!([expected]));
    }
    let data = hex("4040 0000 FFFF");
    assert_eq!(values(&field("PIC XX"), &data), json!(["", "", "\u{9f}\u{9f}"]));
    let fixture = field("PIC XX").with(json!({"text_null_if": ["low_values", "high_values"]}));
    assert_eq!(values(&fixture, &data), json!(["", null, null]));
}

#[test]
fn a_column_that_is_declared_binary_keeps_its_bytes() {
    for columns in [
        json!({"G.RAW_KEY": "binary"}),
        json!({"G": {"RAW_KEY": "VARBINARY(3)"}}),
        json!({"G": "struct<RAW_KEY: blob>"}),
    ] {
        let fixture = Fixture::new("01 R. 05 G. 10 RAW-KEY PIC X(3).").with(json!({"columns": columns}));
        assert_eq!(fixture.rows(hex("C1 FF 40")), json!([{"G": {"RAW_KEY": "c1ff40"}}]), "{columns}");
    }
}

#[test]
fn db2_null_indicators_make_a_field_null() {
    let fixture = Fixture::new("01 R. 05 PIC X. 05 A PIC S9(4) COMP. 05 B PIC 9 COMP-3. 05 PIC X.")
        .with(json!({"fields": {"A": {"null_indicator": "before"}, "B": {"null_indicator": "after"}}}));
    assert_eq!(fixture.rows(hex("00 0001 2F 00  FF 0000 99 6F")), json!([{"A": 1, "B": 2}, {"A": null, "B": null}]));
}

#[test]
fn db2_varchar_is_cut_to_its_length_on_request() {
    let varchar = |mode| {
        Fixture::new("01 R. 10 PIC X. 10 V. 49 V-LEN PIC S9(4) COMP. 49 V-TEXT PIC X(3). 10 Z PIC X.")
            .with(json!({"varchar": mode}))
    };
    assert_eq!(
        varchar("group").rows(hex("00 0001 C1C2C3 E9")),
        json!([{"V": {"V_LEN": 1, "V_TEXT": "ABC"}, "Z": "Z"}])
    );
    assert_eq!(varchar("unpadded").rows(hex("00 0001 C1 E9 4040")), json!([{"V": "A", "Z": "Z"}]));
    let padded = varchar("padded").with(json!({"fields": {"V": {"null_indicator": "before"}}}));
    let loaded = padded.read(hex("00 0001 C1C2C3 E9  00 0000 C1C2C3 E9  FF 4040 404040 E9  00 0004 C1C2C3 E9"));
    assert_eq!(loaded.rows, [json!({"V": "A", "Z": "Z"}), json!({"V": "", "Z": "Z"}), json!({"V": null, "Z": "Z"})]);
    assert_says(&loaded.malformed[0].reason, &["V-LEN", "room for 3"]);
}

#[test]
fn stand_ins_for_no_date_mean_null() {
    let source = field("PIC X").source().unwrap();
    for stand_in in ["", "0", "00000000", "        ", "\0\0", "99999999", "0000-00-00-00.00.00.000000", "\u{9f}\u{9f}"]
    {
        assert!(source.means_null(stand_in), "{stand_in}");
    }
    for date in ["0001-01-01", "9999-12-31", "20240230", "n/a"] {
        assert!(!source.means_null(date), "{date}");
    }
}
