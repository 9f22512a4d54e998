//! Every value arrives whole, or its row is reported.

use serde_json::{Value, json};

use super::database::{Database, Product};

test_on!(all:
    long_text_and_binary_arrive_whole,
    a_wide_table_keeps_nulls_and_odd_text_in_their_columns,
    doubles_keep_every_bit,
    names_are_quoted_and_found_in_any_case,
    a_failure_in_the_middle_of_a_result_fails_the_run,
    a_literal_outside_ascii_picks_the_rows_that_it_names,
);
test_on!(mariadb_and_mysql: mysql_types_arrive_whole);

/// Loads one row of these columns and one of NULLs. Each is its SQL type and value, and its type and value in Delta.
#[track_caller]
fn assert_arrive(db: &Database, cases: &[(&str, &str, &str, Value)]) {
    let columns: String = cases.iter().enumerate().map(|(at, (kind, ..))| format!(", c{at} {kind}")).collect();
    let values: String = cases.iter().map(|(_, value, ..)| format!(", {value}")).collect();
    db.sql(&format!("CREATE TABLE t (id integer PRIMARY KEY{columns})"));
    db.sql(&format!("INSERT INTO t VALUES (1{values}); INSERT INTO t (id) VALUES (2)"));
    for source in [("source.table", json!("t")), ("source.query", json!("SELECT * FROM t"))] {
        db.full(&[("source.table", json!(null)), source]);

        db.run().ok();

        let (rows, types) = (db.loaded(), db.table("lake").columns());
        for (at, (kind, _, delta, value)) in cases.iter().enumerate() {
            let name = format!("c{at}");
            assert_eq!((&types[at + 1], &rows[0][&name]), (&format!("{name} {delta}"), value), "{kind}");
            assert_eq!(rows[1][&name], Value::Null, "{kind}");
        }
        db.remove("lake");
    }
}

#[test]
fn postgres_types_arrive_whole() {
    let (wide, bare) =
        ("1234567890123456789012345678.0123456789", "123456789012345678901234567890123456789012.000000000001");
    let uuid = "0a1b2c3d-0000-4000-8000-000000000001";
    let cases = [
        ("boolean", "true", "boolean", json!(true)),
        ("smallint", "-32768", "short", json!(-32768)),
        ("bigint", "-9223372036854775808", "long", json!(i64::MIN)),
        ("real", "1.2345678", "float", json!(1.2345678)),
        ("numeric(38, 10)", wide, "decimal(38,10)", json!(wide)),
        ("numeric(28, 6)", "-0.5", "decimal(28,6)", json!("-0.500000")),
        ("numeric", bare, "string", json!(bare)),
        ("numeric(54, 12)", bare, "string", json!(bare)),
        ("money", "12.34", "decimal(23,4)", json!("12.3400")),
        ("char(3)", "'é'", "string", json!("é  ")),
        ("varchar(2)", "'😀😀'", "string", json!("😀😀")),
        ("text", "E'a\\r\\nb\\n'", "string", json!("a\r\nb\n")),
        ("text", "''", "string", json!("")),
        ("bytea", "'\\x00ff'", "binary", json!("00ff")),
        ("date", "'0001-01-01'", "date", json!("0001-01-01")),
        ("date", "'infinity'", "date", json!("9999-12-31")),
        ("timestamp", "'9999-12-31 23:59:59.999999'", "timestamp_ntz", json!("9999-12-31T23:59:59.999999")),
        ("timestamp(0)", "'-infinity'", "timestamp_ntz", json!("0001-01-01T00:00:00")),
        ("timestamptz", "'1800-06-01 12:00:00.5+02'", "timestamp", json!("1800-06-01T10:00:00.500Z")),
        ("time", "'10:00:00.123456'", "string", json!("10:00:00.123456")),
        ("interval", "'1 day 2 s'", "string", json!("1 day 00:00:02")),
        ("uuid", &format!("'{uuid}'"), "string", json!(uuid)),
        ("jsonb", r#"'{"a": [1]}'"#, "string", json!(r#"{"a": [1]}"#)),
        ("int[]", "'{1,2}'", "string", json!("{1,2}")),
        ("bit(3)", "B'101'", "string", json!("101")),
    ];
    assert_arrive(&Database::new(Product::Postgres), &cases);
}

fn mysql_types_arrive_whole(db: &Database) {
    let wide = "12345678901234567890123456789012345.123456789012345678901234567890";
    let cases = [
        ("boolean", "true", "byte", json!(1)),
        ("bit(1)", "1", "boolean", json!(true)),
        ("bit(8)", "170", "decimal(20,0)", json!("170")),
        ("bit(64)", "0xffffffffffffffff", "decimal(20,0)", json!("18446744073709551615")),
        ("tinyint unsigned", "255", "short", json!(255)),
        ("int unsigned zerofill", "4294967295", "long", json!(u32::MAX)),
        ("bigint", "-9223372036854775808", "long", json!(i64::MIN)),
        ("bigint unsigned", "18446744073709551615", "decimal(20,0)", json!("18446744073709551615")),
        ("float", "1.2345678", "float", json!(1.2345678)),
        ("decimal(30, 30)", "-0.5", "decimal(30,30)", json!(format!("-0.{:0<30}", 5))),
        ("decimal(12, 2) unsigned", "9999999999.99", "decimal(12,2)", json!("9999999999.99")),
        ("varchar(2)", "'😀😀'", "string", json!("😀😀")),
        ("varchar(3) CHARACTER SET latin1", "'€é€'", "string", json!("€é€")),
        ("varchar(3) COLLATE utf8mb4_bin", "'a\\0b'", "string", json!("a\0b")),
        ("varchar(3)", "''", "string", json!("")),
        ("enum('a', 'bc')", "'bc'", "string", json!("bc")),
        ("varbinary(2)", "0x00ff", "binary", json!("00ff")),
        ("date", "'0001-01-01'", "date", json!("0001-01-01")),
        ("date", "'0000-00-00'", "date", json!(null)),
        ("datetime(6)", "'9999-12-31 23:59:59.999999'", "timestamp_ntz", json!("9999-12-31T23:59:59.999999")),
        ("timestamp(3) NULL", "'2020-06-01 10:00:00.5'", "timestamp", json!("2020-06-01T10:00:00.500Z")),
        ("time(1)", "'-100:00:00.5'", "string", json!("-100:00:00.5")),
    ];
    assert_arrive(db, &cases);
    db.sql("DROP TABLE t");
    // A column without a limit has every column fetched in another way.
    let unbounded = [("decimal(65, 30)", wide, "string", json!(wide)), ("json", "'[1]'", "string", json!("[1]"))];
    assert_arrive(db, &[&cases[..], &unbounded].concat());
}

#[test]
fn sqlite_types_arrive_whole() {
    let cases = [
        ("boolean", "1", "boolean", json!(true)),
        ("int", "-9223372036854775808", "long", json!(i64::MIN)),
        ("decimal(10, 2)", "1.5", "decimal(10,2)", json!("1.50")),
        ("numeric", "0.1 + 0.2", "string", json!("0.30000000000000004")),
        ("varchar(2)", "'longer than declared 😀'", "string", json!("longer than declared 😀")),
        ("text", "'a' || char(0) || 'b'", "string", json!("a\0b")),
        ("text", "char(1) || '\"'", "string", json!("\u{1}\"")),
        ("text", "'X''00'''", "string", json!("X'00'")),
        ("text", "''", "string", json!("")),
        ("blob", "x'00ff'", "binary", json!("00ff")),
        ("blob", "x''", "binary", json!("")),
        ("date", "'0001-01-01'", "date", json!("0001-01-01")),
        ("datetime", "'9999-12-31T23:59:59.999999'", "timestamp_ntz", json!("9999-12-31T23:59:59.999999")),
        ("timestamp", "'2020-06-01 12:00+02:00'", "timestamp_ntz", json!("2020-06-01T10:00:00")),
        ("", "5000000000", "long", json!(5_000_000_000_i64)),
        ("", "0.5", "double", json!(0.5)),
        ("", "'007'", "string", json!("007")),
    ];
    assert_arrive(&Database::new(Product::Sqlite), &cases);
}

#[test]
fn an_untyped_sqlite_column_takes_a_type_that_holds_all_of_its_values() {
    let db = Database::new(Product::Sqlite);
    db.sql("CREATE TABLE t (id, a, b, c); INSERT INTO t VALUES (1, 1, 9007199254740993, NULL), (2, 1.5, 1.5, NULL)");
    db.full(&[]);

    db.run().ok();

    assert_eq!(
        db.loaded(),
        [json!({"id": 1, "a": 1.0, "b": "9007199254740993"}), json!({"id": 2, "a": 1.5, "b": "1.5"})]
    );
}

#[test]
fn postgres_text_is_converted_from_the_encoding_of_the_database() {
    let db = Database::with_options(Product::Postgres, "ENCODING 'WIN1252' TEMPLATE template0");
    let cases = [
        ("varchar(3)", "'€é€'", "string", json!("€é€")),
        ("text", "repeat('€', 9000)", "string", json!("€".repeat(9000))),
        ("boolean", "false", "boolean", json!(false)),
        ("timestamptz", "'2020-06-01 12:00+02'", "timestamp", json!("2020-06-01T10:00:00Z")),
    ];
    assert_arrive(&db, &cases);
}

#[test]
fn text_that_is_not_utf8_in_a_database_without_an_encoding_is_a_malformed_row() {
    let db = Database::with_options(Product::Postgres, "ENCODING 'SQL_ASCII' TEMPLATE template0");
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c text)");
    db.insert(r"(1, 'é😀'), (2, E'M\374ller')");

    db.full(&[]);
    db.run().fails(1, &["table `t`, id 2", "`c`", "convert it"]);

    db.full(&[("source.on_malformed", json!("skip"))]);
    assert_eq!((db.run().ok().rows("malformed"), db.loaded()), (1, vec![json!({"id": 1, "c": "é😀"})]));

    let query =
        "SELECT convert_from(convert(convert_to(c, 'SQL_ASCII'), 'LATIN1', 'UTF8'), 'UTF8') AS c FROM t WHERE id = 2";
    db.full(&[("source.table", json!(null)), ("source.query", json!(query))]);
    db.run_with(&["--full-refresh"]).ok();
    assert_eq!(db.loaded(), [json!({"c": "Müller"})]);
}

fn a_literal_outside_ascii_picks_the_rows_that_it_names(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c varchar(9))");
    db.insert("(1, 'München'), (2, 'MÃ¼nchen'), (3, '東京😀')");
    let query = json!("SELECT * FROM t WHERE c IN ('München', '東京😀')");
    db.full(&[("source.table", json!(null)), ("source.query", query)]);

    db.run().ok();

    assert_eq!(db.ids(), [1, 3]);
}

fn long_text_and_binary_arrive_whole(db: &Database) {
    let lengths = [20_000, 0, 1, 63, 64, 65, 127, 128, 129, 130, 300_000];
    let (text, binary) = db.pick(("varchar", "bytea"), ("longtext", "longblob"), ("text", "blob"));
    db.sql(&format!("CREATE TABLE t (id integer PRIMARY KEY, a {text}, b {binary})"));
    let row =
        |(id, length): (usize, &usize)| json!({"id": id, "a": "😀".repeat(*length) + "é", "b": "00f1".repeat(*length)});
    let rows: Vec<_> = lengths.iter().enumerate().map(row).collect();
    let literal = |row: &Value| {
        let (text, hex) = (row["a"].as_str().unwrap(), row["b"].as_str().unwrap());
        format!("({}, '{text}', {}{hex}')", row["id"], db.pick("'\\x", "x'", "x'"))
    };
    db.insert(&rows.iter().map(literal).collect::<Vec<_>>().join(", "));
    db.full(&[]);

    db.run().ok();

    assert!(db.loaded() == rows);
}

fn a_wide_table_keeps_nulls_and_odd_text_in_their_columns(db: &Database) {
    let mut random = fastrand::Rng::with_seed(6);
    let columns: String = (0..95).map(|at| format!(", c{at} {}", ["integer", "text", "varchar(5)"][at % 3])).collect();
    db.sql(&format!("CREATE TABLE t (id integer PRIMARY KEY{columns})"));
    let mut rows = Vec::from_iter((0..60).map(|id| json!({"id": id})));
    for (row, at) in (0..60).flat_map(|row| (0..95).map(move |at| (row, at))) {
        rows[row][format!("c{at}")] = match at % 3 {
            _ if random.usize(..59) < row => json!(null),
            0 => json!(random.i32(..)),
            _ => json!(random.choice(["", "|", "1|é", " ", "NULL", "0||"])),
        };
    }
    let literal = |row: &Value| {
        let values: Vec<_> =
            row.as_object().unwrap().values().map(|value| value.to_string().replace('"', "'")).collect();
        format!("({})", values.join(", "))
    };
    db.insert(&rows.iter().map(literal).collect::<Vec<_>>().join(", "));
    db.full(&[]);

    db.run().ok();

    assert_eq!(db.loaded(), rows);
}

fn doubles_keep_every_bit(db: &Database) {
    let mut random = fastrand::Rng::with_seed(6);
    let parts: Vec<_> = (0..300).map(|_| (random.i64(-(1 << 53)..1 << 53), random.u32(0..62))).collect();
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c double precision)");
    // Built by exact arithmetic, so that the database's own parsing of fractions plays no part.
    let double = db.pick("double precision", "double", "real");
    let row = |(id, (digits, shift)): (usize, &(i64, u32))| {
        format!("({id}, CAST({digits} AS {double}) / {})", 1_i64 << shift)
    };
    db.insert(&parts.iter().enumerate().map(row).collect::<Vec<_>>().join(", "));
    db.full(&[]);

    db.run().ok();

    let loaded: Vec<_> = db.loaded().iter().map(|row| row["c"].as_f64().unwrap()).collect();
    assert_eq!(loaded, Vec::from_iter(parts.iter().map(|(digits, shift)| *digits as f64 / (1_i64 << shift) as f64)));
}

fn names_are_quoted_and_found_in_any_case(db: &Database) {
    db.sql(r#"CREATE TABLE "my.table'; --" ("id" integer PRIMARY KEY, "/BIC/Größe" integer, "order" text, "a""b`.c" text)"#);
    db.sql(r#"INSERT INTO "my.table'; --" VALUES (1, 5, 'x', 'y')"#);
    let table = format!(r#"{}."my.table'; --""#, db.pick("PUBLIC", &db.name, "main"));
    db.incremental(&[("source.table", json!(table)), ("load.watermark_column", json!("/bic/größe"))]);
    db.run().ok();
    db.sql(r#"INSERT INTO "my.table'; --" VALUES (2, 6, 'x', 'y')"#);

    assert_eq!(db.run().ok().rows("read"), 1);

    assert_eq!(db.loaded()[1], json!({"id": 2, "/BIC/Größe": 6, "order": "x", "a\"b`.c": "y"}));
}

fn a_failure_in_the_middle_of_a_result_fails_the_run(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c bigint)");
    db.fill(3000, "n, CASE WHEN n = 2500 THEN -9223372036854775807 - 1 ELSE 0 END");
    db.full(&[("source.table", json!(null)), ("source.query", json!("SELECT id FROM t WHERE abs(c) = 0"))]);

    db.run().fails(1, &[db.pick("out of range", "out of range", "overflow")]);

    assert!(!db.table("lake").exists());
}

#[test]
fn a_value_that_its_type_cannot_hold_is_a_malformed_row() {
    for (product, kind, good, bad) in [
        (Product::Postgres, "numeric(5, 2)", "1.25", "NaN"),
        (Product::Postgres, "date", "2020-01-01", "0044-03-15 BC"),
        (Product::MariaDb, "date", "2020-01-01", "2020-00-00"),
        (Product::Sqlite, "integer", "1", "1.5"),
        (Product::Sqlite, "integer", "1", "3.0000000000000004"),
        (Product::Sqlite, "decimal(5, 2)", "1.25", "1.005"),
        (Product::Sqlite, "datetime", "2020-01-01", "soon"),
    ] {
        let db = Database::new(product);
        db.sql(&format!("CREATE TABLE t (id integer PRIMARY KEY, c {kind})"));
        db.insert(&format!("(1, '{good}'), (2, '{bad}')"));

        db.full(&[]);
        db.run().fails(1, &["table `t`, id 2", "`c`", bad, "source.columns"]);

        db.full(&[("source.on_malformed", json!("skip"))]);
        assert_eq!((db.run().ok().rows("malformed"), db.ids()), (1, vec![1]));

        db.full(&[("source.columns", json!({"c": "string"}))]);
        db.run_with(&["--full-refresh"]).ok();
        assert_eq!(db.loaded(), [json!({"id": 1, "c": good}), json!({"id": 2, "c": bad})]);
    }
}

#[test]
fn a_bare_numeric_can_be_a_watermark_or_be_given_a_type() {
    let db = Database::new(Product::Postgres);
    db.sql("CREATE TABLE t (id integer, c numeric, price numeric); INSERT INTO t VALUES (1, 9, 1.5)");
    db.incremental(&[("source.columns", json!({"price": "decimal(9, 3)"}))]);
    db.run().ok();
    db.insert("(2, 100000000000000000000000000000.0, 2)");

    assert_eq!(db.run().ok().rows("read"), 1);

    assert_eq!(db.loaded()[1], json!({"id": 2, "c": "100000000000000000000000000000", "price": "2.000"}));
}
