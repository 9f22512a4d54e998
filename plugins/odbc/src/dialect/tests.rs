//! The SQL for the databases that no test has a server for.

use highwater_core::watermark::Window;

use super::Dialect::{self, *};
use super::TableName;
use crate::column::{Column, Kind};
use crate::decode::Form;
use crate::driver::{Described, Sql, Wire};
use crate::plan::Axis;

/// 2026-01-02 10:00:00 UTC.
const TEN: i128 = 1_767_348_000_000_000_000;

const LOCAL: Kind = Kind::Timestamp { zoned: false };
const ZONED: Kind = Kind::Timestamp { zoned: true };

fn column(dialect: Dialect, sql_type: i16, type_name: &str, size: usize, scale: i16) -> Column {
    let (name, type_name) = ("C".to_owned(), type_name.to_owned());
    dialect.column(&Described { name, sql_type, type_name, size, scale, unsigned: false, nullable: true })
}

/// The condition for the marks above `after` and up to `through`, with each parameter in its place.
fn condition(dialect: Dialect, column: &Column, after: i128, through: Option<i128>) -> String {
    let mut window = Window::default();
    (window.after, window.through) = (Some(after), through);
    let axis = Axis::of(dialect, column).unwrap();
    let Sql { text, parameters } = axis.within(axis.span(&window).unwrap());
    assert_eq!(text.matches('?').count(), parameters.len());
    parameters.iter().fold(text, |text, value| text.replacen('?', &format!("<{value}>"), 1))
}

#[test]
fn a_dialect_is_told_from_the_name_of_its_product() {
    for (product, dialect) in [
        ("PostgreSQL", Postgres),
        ("MySQL", MySql),
        ("MariaDB", MySql),
        ("Microsoft SQL Server", SqlServer),
        ("Oracle", Oracle),
        ("DB2/LINUXX8664", Db2),
        ("DB2/400 SQL", Db2),
        ("HDB", Hana),
        ("Teradata", Other(Some('"'))),
    ] {
        assert_eq!(Dialect::of_product(product, Some('"')), dialect, "{product}");
    }
    assert_eq!(Dialect::of_driver("Sales", "libmyodbc9w.so"), MySql);
}

#[test]
fn names_stay_names_in_every_dialect() {
    let name = TableName::parse(r#" dbo.[/BIC/a.b]]"`] "#).unwrap();

    assert_eq!(name.sql(SqlServer), r#"[dbo].[/BIC/a.b]]"`]"#);
    assert_eq!(name.sql(MySql), r#"`dbo`.`/BIC/a.b]"```"#);
    for dialect in [Oracle, Db2, Hana, Other(None)] {
        assert_eq!(name.sql(dialect), r#""dbo"."/BIC/a.b]""`""#);
        assert_eq!(name.folded(dialect).unwrap().sql(dialect), r#""DBO"."/BIC/a.b]""`""#);
    }
    for text in ["", "a.", ".a", "\"a", "\"a\"b", "[]"] {
        assert_eq!(TableName::parse(text), None, "{text}");
    }
}

#[test]
fn types_that_drivers_describe_loosely_are_read_whole() {
    for (dialect, (sql_type, name, size, scale), wanted) in [
        (SqlServer, (-9, "nvarchar", 0, 0), (Kind::Text, Wire::Wide, None)),
        (SqlServer, (12, "varchar", 2_147_483_647, 0), (Kind::Text, Wire::Wide, None)),
        (SqlServer, (-9, "nvarchar", 10, 0), (Kind::Text, Wire::Wide, Some(40))),
        (SqlServer, (-3, "varbinary", 0, 0), (Kind::Binary, Wire::Bytes, None)),
        (SqlServer, (-155, "datetimeoffset", 34, 7), (ZONED, Wire::Timestamp, Some(46))),
        (SqlServer, (-7, "bit", 1, 0), (Kind::Boolean, Wire::Text, Some(46))),
        (Oracle, (6, "number", 38, 0), (Kind::Digits, Wire::Text, Some(180))),
        (Oracle, (3, "number", 19, 0), (Kind::Decimal(19, 0), Wire::Text, Some(46))),
        (Oracle, (3, "number", 38, -127), (Kind::Digits, Wire::Text, None)),
        (Oracle, (8, "binary_double", 15, 0), (Kind::Float64, Wire::Double, Some(46))),
        (Oracle, (93, "date", 19, 0), (LOCAL, Wire::Timestamp, Some(46))),
        (Oracle, (93, "timestamp with time zone", 33, 6), (ZONED, Wire::Timestamp, Some(46))),
        (Db2, (-360, "decfloat", 34, 0), (Kind::Digits, Wire::Text, None)),
        (Db2, (-99, "clob", 1_048_576, 0), (Kind::Text, Wire::Wide, None)),
        (Hana, (3, "decimal", 34, 0), (Kind::Digits, Wire::Text, None)),
        (Hana, (3, "decimal", 13, 2), (Kind::Decimal(13, 2), Wire::Text, Some(46))),
    ] {
        let column = column(dialect, sql_type, name, size, scale);

        assert_eq!((column.kind, column.wire, column.width), wanted, "{dialect:?} {name}");
    }
}

#[test]
fn zoned_timestamps_are_selected_in_utc() {
    let select = |column: Column| column.select(&column.sql);

    assert_eq!(
        select(column(SqlServer, -155, "datetimeoffset", 34, 7)),
        "CAST(SWITCHOFFSET([C], '+00:00') AS datetime2(7))"
    );
    assert_eq!(select(column(Oracle, 93, "timestamp with local time zone", 26, 6)), r#"SYS_EXTRACT_UTC("C")"#);
}

#[test]
fn time_bounds_are_outward_and_leave_the_column_bare() {
    for (dialect, (sql_type, name, scale), wanted) in [
        (SqlServer, (93, "datetime2", 7), "[C] >= CAST(<2026-01-02 09:59:59.9959999> AS datetime2(7))"),
        (SqlServer, (93, "datetime", 3), "[C] >= CAST(<2026-01-02 09:59:59.995> AS datetime2(6))"),
        (SqlServer, (-155, "datetimeoffset", 0), "[C] >= CAST(<2026-01-02 09:59:58> AS datetimeoffset(7))"),
        (Oracle, (93, "date", 0), r#""C" >= TO_DATE(<2026-01-02 09:59:58>, 'YYYY-MM-DD HH24:MI:SS')"#),
        (
            Oracle,
            (93, "timestamp", 6),
            r#""C" >= TO_TIMESTAMP(<2026-01-02 09:59:59.996000>, 'YYYY-MM-DD HH24:MI:SS.FF')"#,
        ),
        (
            Db2,
            (93, "timestamp", 12),
            r#""C" >= CAST(CAST(<2026-01-02 09:59:59.996000000> AS VARCHAR(32)) AS TIMESTAMP(9))"#,
        ),
        (Hana, (93, "timestamp", 7), r#""C" >= CAST(CAST(<2026-01-02 09:59:59.9959999> AS VARCHAR(40)) AS TIMESTAMP)"#),
    ] {
        assert_eq!(condition(dialect, &column(dialect, sql_type, name, 27, scale), TEN, None), wanted);
    }
}

#[test]
fn an_upper_bound_that_is_cut_to_whole_seconds_still_holds_its_value() {
    let condition = condition(Oracle, &column(Oracle, 93, "date", 19, 0), 0, Some(TEN));

    assert!(condition.contains(r#""C" < TO_DATE(<2026-01-02 10:00:01>"#), "{condition}");
}

#[test]
fn number_and_date_bounds_are_exact_and_never_overflow_their_type() {
    let big = 10_i128.pow(20);
    assert_eq!(
        condition(Oracle, &column(Oracle, 3, "number", 38, 0), big, None),
        r#""C" >= TO_NUMBER(<100000000000000000001>)"#
    );
    assert_eq!(
        condition(SqlServer, &column(SqlServer, -5, "bigint", 19, 0), big, None),
        "[C] >= CAST(CAST(<9223372036854775807> AS VARCHAR(40)) AS BIGINT)"
    );
    assert_eq!(
        condition(Db2, &column(Db2, 91, "date", 10, 0), 0, Some(big)),
        r#""C" >= CAST(CAST(<1970-01-02> AS VARCHAR(40)) AS DATE)"#
    );
}

#[test]
fn text_and_inexact_columns_have_no_ranges() {
    for (sql_type, name, scale) in [(12, "varchar", 0), (8, "double", 0), (3, "decimal", 2)] {
        assert!(Axis::of(Hana, &column(Hana, sql_type, name, 8, scale)).is_none(), "{name}");
    }
}

#[test]
fn counting_stops_early_in_each_dialect() {
    let count = |dialect: Dialect| dialect.count_up_to(Sql::new("FROM t"), 9).map(|sql| sql.text);

    assert_eq!(count(SqlServer).unwrap(), "SELECT COUNT(*) FROM (SELECT TOP 9 1 AS one FROM t) counted");
    assert_eq!(count(Db2).unwrap(), "SELECT COUNT(*) FROM (SELECT 1 AS one FROM t FETCH FIRST 9 ROWS ONLY) counted");
    assert_eq!(count(Hana).unwrap(), "SELECT COUNT(*) FROM (SELECT 1 AS one FROM t LIMIT 9) counted");
    assert_eq!(count(Other(None)), None);
}

#[test]
fn wide_text_and_timestamp_structs_keep_every_character_and_digit() {
    let units = |units: &[u16]| units.iter().flat_map(|unit| unit.to_ne_bytes()).collect::<Vec<_>>();
    let text = units(&"é😀".encode_utf16().collect::<Vec<_>>());
    let time = [units(&[9999, 12, 31, 23, 59, 59]), 999_999_900_u32.to_ne_bytes().into()].concat();

    assert_eq!(Form::of(&column(SqlServer, -9, "nvarchar", 3, 0)).show(&text), "é😀");
    assert_eq!(
        Form::of(&column(SqlServer, -155, "datetimeoffset", 34, 7)).show(&time),
        "9999-12-31 23:59:59.999999900Z"
    );
    assert_eq!(Form::of(&column(SqlServer, 91, "date", 10, 0)).show(&time), "9999-12-31");
}

#[test]
fn a_rowversion_is_bounded_as_bytes_and_never_by_a_negative_number() {
    let mut column = column(SqlServer, -2, "timestamp", 8, 0);
    column.make_rowversion_number();

    assert_eq!(
        condition(SqlServer, &column, 2000, None),
        "[C] >= CAST(CAST(CAST(<2001> AS VARCHAR(40)) AS bigint) AS binary(8))"
    );
    assert_eq!(condition(SqlServer, &column, -5, None), "[C] IS NOT NULL");
}

#[test]
fn oracle_keeps_every_character_only_with_a_unicode_nls_lang() {
    for (nls_lang, loses) in
        [("", true), ("GERMAN_GERMANY.WE8ISO8859P1", true), (".AL32UTF8", false), ("_.utf8", false)]
    {
        assert_eq!(Oracle.loses_characters(nls_lang), loses, "{nls_lang}");
    }
    assert!(!Db2.loses_characters(""));
}
