use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, Int64Builder, MapBuilder, StringArray};
use arrow::datatypes::{DataType, Field, Fields};

use super::storable::{list_of, map_of};
use super::text::plain;
use super::{Converter, check_names};

/// Each value as `to`, or `!` where it does not fit.
fn converted(mut converter: Converter, values: ArrayRef, to: &DataType) -> Vec<String> {
    let (values, misfits) = converter.column(&values, to, "a").unwrap();
    let fits = |row| misfits.as_ref().is_none_or(|misfits| !misfits.value(row));
    (0..values.len()).map(|row| if fits(row) { plain(&values, row) } else { "!".to_owned() }).collect()
}

fn parsed(texts: &[&str], to: DataType) -> Vec<String> {
    let declared = Fields::from(vec![Field::new("a", to.clone(), true)]);
    converted(Converter::new(&declared), Arc::new(StringArray::from(texts.to_vec())), &to)
}

#[test]
fn declared_numbers_take_the_spellings_of_exports() {
    let texts = ["12.5", " +12.5 ", "12.5-", "0012.500", ".5", "-.5", "5.", "125E-1", "+1e2", "000", "999.99"];
    let values = ["12.50", "12.50", "-12.50", "12.50", "0.50", "-0.50", "5.00", "12.50", "100.00", "0.00", "999.99"];
    assert_eq!(parsed(&texts, DataType::Decimal128(5, 2)), values);
    assert_eq!(parsed(&["007", "1.0", "1.5", "128"], DataType::Int8), ["7", "1", "!", "!"]);
}

#[test]
fn text_that_is_no_exact_number_does_not_fit() {
    for text in ["1000", "0.001", ".", "-", "e5", "1e", "+-5", "-5-", "0-5", "1.2.3", "1,5", "NaN", "1e99999999999"] {
        assert_eq!(parsed(&[text], DataType::Decimal128(5, 2)), ["!"], "{text}");
    }
}

#[test]
fn only_a_declared_float_rounds() {
    let texts = ["0.1234567890123456789", "NaN", "1e999"];
    assert_eq!(parsed(&texts, DataType::Float64), ["0.12345678901234568", "NaN", "!"]);

    let whole = Arc::new(Int64Array::from(vec![-3, 10_i64.pow(18), (1 << 53) + 1]));
    assert_eq!(converted(Converter::default(), whole, &DataType::Float64), ["-3.0", "1e18", "!"]);
    let doubles = Arc::new(Float64Array::from(vec![0.1, 0.123_456_789_012, 1e300]));
    assert_eq!(converted(Converter::default(), doubles, &DataType::Float32), ["0.1", "!", "!"]);
}

#[test]
fn a_bare_year_is_no_date() {
    let texts = ["2026-01-02", "20260102", "2026", "10:00:00-05:00"];
    assert_eq!(parsed(&texts, DataType::Date32), ["2026-01-02", "2026-01-02", "!", "!"]);
}

#[test]
fn a_map_key_that_does_not_fit_spoils_only_its_own_row() {
    let mut maps = MapBuilder::new(None, Int64Builder::new(), Int64Builder::new());
    for keys in [&[0][..], &[1], &[2, 300], &[], &[3]] {
        maps.keys().append_slice(keys);
        maps.values().append_slice(keys);
        maps.append(true).unwrap();
    }
    let maps = Arc::new(maps.finish().slice(1, 4));

    let rows = converted(Converter::default(), maps, &map_of(DataType::Int8, DataType::Int64));

    assert_eq!(rows, ["{1: 1}", "!", "{}", "{3: 3}"]);
}

#[test]
fn names_that_differ_only_in_case_are_refused_at_any_depth() {
    let twins = DataType::Struct(["id", "ID"].map(|name| Field::new(name, DataType::Int64, true)).to_vec().into());
    for data_type in [twins.clone(), list_of(twins.clone()), map_of(DataType::Utf8, list_of(twins))] {
        let error = check_names(&vec![Field::new("a", data_type, true)].into()).unwrap_err();
        assert!(error.message().contains("`id` and `ID`"), "{error}");
    }
}
