//! The ways in which a column high-water mark loses or doubles rows.

use serde_json::json;

use super::database::{Database, Product};

test_on!(all:
    only_new_rows_are_read,
    a_date_or_whole_decimal_is_a_watermark,
    a_declared_type_is_the_type_of_the_mark,
    a_row_equal_to_the_mark_loads_once_when_inclusive,
    a_run_killed_inside_a_tie_loses_none_of_it,
    the_mark_keeps_every_digit,
    text_is_ordered_by_the_time_that_it_means,
    offsets_are_ordered_by_instant,
    zoneless_values_do_not_depend_on_the_zone_of_the_host,
    a_lookback_covers_the_hour_that_the_clocks_go_back,
    a_late_commit_inside_the_lookback_loads_once,
    a_lookback_never_lowers_the_mark,
    a_lookback_over_calendar_digits_follows_the_calendar,
    null_and_unreadable_watermarks_count_the_same_on_every_run,
    a_future_row_loads_once_and_never_becomes_the_mark,
    a_table_of_only_future_rows_sets_no_mark,
    an_expression_runs_in_the_database,
    an_expression_may_end_in_an_alias,
    a_query_is_read_by_its_watermark,
    a_fractional_watermark_is_refused,
    another_table_does_not_inherit_the_mark,
    an_updated_row_replaces_its_old_version_in_a_merge,
);

fn only_new_rows_are_read(db: &Database) {
    db.table_by("bigint", &[]);
    assert!(db.run().ok().mark().is_none());
    db.insert("(1, -5), (2, 5000000000)");
    assert_eq!(db.run().ok().mark(), Some("5000000000"));
    db.insert("(3, 5000000001)");

    let second = db.run().ok();
    let third = db.run().ok();

    assert_eq!((second.rows("read"), second.mark()), (1, Some("5000000001")));
    assert_eq!((third.rows("read"), third.committed()), (0, false));
    assert_eq!(db.loaded()[1], json!({"id": 2, "c": 5_000_000_000_i64}));
    assert_eq!(db.ids(), [1, 2, 3]);
}

fn a_date_or_whole_decimal_is_a_watermark(db: &Database) {
    let big = db.pick("123456789012345678901234567", "123456789012345678901234567", "12345678901234567");
    for (kind, first, second) in [("date", "2020-01-31", "2020-02-01"), ("decimal(30, 0)", "9", big)] {
        db.table_by(kind, &[]);
        db.insert(&format!("(1, '{first}')"));
        assert_eq!(db.run().ok().mark(), Some(first));
        db.insert(&format!("(2, '{second}')"));

        assert_eq!(db.run().ok().mark(), Some(second));

        assert_eq!(db.ids(), [1, 2]);
        db.sql("DROP TABLE t");
        db.remove("lake");
    }
}

fn a_declared_type_is_the_type_of_the_mark(db: &Database) {
    db.table_by("date", &[("source.columns", json!({"c": "timestamp"}))]);
    db.insert("(1, '2020-01-31')");
    assert_eq!(db.run().ok().mark(), Some("2020-01-31 00:00:00"));
    db.insert("(2, '2020-02-01')");

    assert_eq!(db.run().ok().mark(), Some("2020-02-01 00:00:00"));

    assert_eq!(db.ids(), [1, 2]);
}

fn a_row_equal_to_the_mark_loads_once_when_inclusive(db: &Database) {
    db.table_by("integer", &[("load.watermark_inclusive", json!(true))]);
    db.insert("(1, 5)");
    db.run().ok();
    db.insert("(2, 5)");

    let second = db.run().ok();

    assert_eq!((second.rows("loaded"), second.rows("already_loaded")), (1, 1));
    assert!(!db.run().ok().committed());
    assert_eq!(db.ids(), [1, 2]);
}

fn a_run_killed_inside_a_tie_loses_none_of_it(db: &Database) {
    db.table_by("integer", &[("runtime.memory", json!("32MiB"))]);
    db.fill(10_000, "n, 5");

    assert!(db.run_with_fault("abort:2:writes").struck());
    db.run().ok();

    assert_eq!(db.ids(), Vec::from_iter(1..=10_000));
}

fn the_mark_keeps_every_digit(db: &Database) {
    let time = |last| format!("2020-01-02 10:00:00.{}{last}", db.pick("12345", "12345", "123456"));
    db.table_by("TS", &[]);
    db.insert(&format!("(1, '{}')", time(1)));
    assert_eq!(db.run().ok().mark(), Some(&*time(1)));
    db.insert(&format!("(2, '{}')", time(9)));

    assert_eq!(db.run().ok().mark(), Some(&*time(9)));

    assert!(!db.run().ok().committed());
    assert_eq!(db.ids(), [1, 2]);
    assert_eq!(db.table("lake").columns()[1], "c timestamp_ntz");
}

fn text_is_ordered_by_the_time_that_it_means(db: &Database) {
    for (format, first, second, mark) in [
        (json!(null), "2020-01-02T10:00:00Z", "2020-01-02T10:00:00.5Z", "2020-01-02 10:00:00.5"),
        (json!(null), "2020-01-02T09:00:00", "2020-01-02 10:00", "2020-01-02 10:00:00"),
        (json!("dd.MM.yyyy"), "31.01.2020", "01.02.2020", "2020-02-01 00:00:00"),
    ] {
        db.table_by("varchar(40)", &[("load.watermark_type", json!("timestamp")), ("load.watermark_format", format)]);
        db.insert(&format!("(1, '{first}')"));
        db.run().ok();
        db.insert(&format!("(2, '{second}')"));

        assert_eq!(db.run().ok().mark(), Some(mark));

        assert_eq!(db.loaded(), [json!({"id": 1, "c": first}), json!({"id": 2, "c": second})]);
        db.sql("DROP TABLE t");
        db.remove("lake");
    }
}

fn offsets_are_ordered_by_instant(db: &Database) {
    let zoned = |id: u8, time: &str, offset: &str| match db.product {
        Product::MariaDb | Product::MySql => {
            db.sql(&format!("SET time_zone = '{offset}'; INSERT INTO t VALUES ({id}, '{time}')"))
        }
        _ => db.sql(&format!("INSERT INTO t VALUES ({id}, '{time}{offset}')")),
    };
    db.table_by(db.pick("timestamptz", "timestamp NULL", "timestamptz"), &[]);
    zoned(1, "2020-01-02 12:00:00", "+02:00");
    assert_eq!(db.run().ok().mark(), Some("2020-01-02 10:00:00"));
    zoned(2, "2020-01-02 10:30:00", "+00:00");

    assert_eq!(db.run().ok().mark(), Some("2020-01-02 10:30:00"));

    assert_eq!(db.table("lake").column("c"), ["2020-01-02T10:00:00Z", "2020-01-02T10:30:00Z"]);
}

fn zoneless_values_do_not_depend_on_the_zone_of_the_host(db: &Database) {
    db.table_by("TS", &[]);
    let run_in = |zone: &str| {
        let mut command = db.command(&["run", "pipeline.yaml", "--json"]);
        crate::support::Outcome::of(command.env("TZ", zone).env("PGTZ", zone)).ok()
    };
    db.insert("(1, '2020-03-08 02:30:00')");
    assert_eq!(run_in("America/Los_Angeles").mark(), Some("2020-03-08 02:30:00"));
    db.insert("(2, '2020-03-08 02:31:00')");

    assert_eq!(run_in("UTC").mark(), Some("2020-03-08 02:31:00"));

    assert!(!run_in("America/Los_Angeles").committed());
    assert_eq!(db.table("lake").column("c"), ["2020-03-08T02:30:00", "2020-03-08T02:31:00"]);
}

fn a_lookback_covers_the_hour_that_the_clocks_go_back(db: &Database) {
    db.table_by("TS", &[("load.watermark_timezone", json!("Europe/Berlin")), ("load.watermark_lookback", json!("1h"))]);
    db.insert("(1, '2020-10-25 02:50:00')");
    assert_eq!(db.run().ok().mark(), Some("2020-10-25 00:50:00"));
    db.insert("(2, '2020-10-25 02:10:00')");

    db.run().ok();

    assert_eq!(db.ids(), [1, 2]);
}

fn a_late_commit_inside_the_lookback_loads_once(db: &Database) {
    db.table_by("integer", &[("load.watermark_lookback", json!(3))]);
    db.insert("(1, 1), (8, 8)");
    db.run().ok();
    db.insert("(7, 7), (2, 2)");

    db.run().ok();

    assert!(!db.run().ok().committed());
    assert_eq!(db.ids(), [1, 7, 8]);
}

fn a_lookback_never_lowers_the_mark(db: &Database) {
    db.table_by("integer", &[("load.watermark_lookback", json!(10))]);
    db.insert("(1, 95), (2, 100)");
    db.run().ok();
    db.sql("DELETE FROM t WHERE id = 2");

    assert_eq!(db.run().ok().mark(), Some("100"));

    assert_eq!(db.ids(), [1, 2]);
}

fn a_lookback_over_calendar_digits_follows_the_calendar(db: &Database) {
    let format = ("load.watermark_format", json!("yyyyMMddHHmmss"));
    db.table_by(
        "bigint",
        &[("load.watermark_type", json!("timestamp")), format, ("load.watermark_lookback", json!("60s"))],
    );
    db.insert("(1, 20210301000000)");
    db.run().ok();
    db.insert("(2, 20210228235930), (3, 20210228235859)");

    assert_eq!(db.run().ok().mark(), Some("2021-03-01 00:00:00"));

    assert_eq!(db.ids(), [1, 2]);
}

fn null_and_unreadable_watermarks_count_the_same_on_every_run(db: &Database) {
    // The third value is the worst that the product lets into such a column.
    let (odd, nulls, unparseable) = db.pick(("NULL", 2, 0), ("'0000-00-00'", 2, 0), ("'n/a'", 1, 1));
    db.table_by("TS", &[("source.partitions", json!(3))]);
    db.insert(&format!("(1, '2020-01-01'), (2, NULL), (3, {odd}), (4, '2020-01-09')"));
    let first = db.run().ok();
    db.insert("(5, '2020-01-10'), (6, '2020-01-20')");

    for run in [first, db.run().ok(), db.run().ok()] {
        assert_eq!((run.rows("null_watermark"), run.rows("unparseable")), (nulls, unparseable));
    }

    assert_eq!(db.ids(), [1, 4, 5, 6]);
    db.incremental(&[("load.on_bad_watermark", json!("fail"))]);
    db.run().fails(1, &["watermark"]);
}

fn a_future_row_loads_once_and_never_becomes_the_mark(db: &Database) {
    db.table_by("TS", &[]);
    db.insert("(1, '2020-01-01 10:00:00'), (2, '9999-12-31 23:59:59.999999')");
    assert_eq!(db.run().ok().says(&["future"]).mark(), Some("2020-01-01 10:00:00"));
    assert!(!db.run().ok().committed());
    db.insert("(3, '2020-01-02 10:00:00')");

    assert_eq!(db.run().ok().mark(), Some("2020-01-02 10:00:00"));

    assert_eq!(db.ids(), [1, 2, 3]);
    assert_eq!(db.loaded()[1]["c"], "9999-12-31T23:59:59.999999");
}

fn a_table_of_only_future_rows_sets_no_mark(db: &Database) {
    db.table_by("date", &[]);
    db.insert("(1, '9999-12-31')");
    assert_eq!(db.run().ok().mark(), None);
    db.insert("(2, '0001-01-01')");

    assert_eq!(db.run().ok().mark(), Some("0001-01-01"));

    assert_eq!(db.ids(), [1, 2]);
}

fn an_expression_runs_in_the_database(db: &Database) {
    let length = db.pick("octet_length(c)", "bit_length(c) DIV 8", "length(hex(c)) / 2");
    let expression = format!("{length} -- bytes");
    db.table_by(
        "varchar(9)",
        &[("load.watermark_column", json!(null)), ("load.watermark_expression", json!(expression))],
    );
    db.insert("(1, 'b'), (2, 'ab')");
    assert_eq!(db.run().ok().mark(), Some("2"));
    db.insert("(3, 'aaa')");

    let second = db.run().ok();

    assert_eq!((second.rows("read"), second.mark()), (1, Some("3")));
    assert_eq!(db.loaded()[2], json!({"id": 3, "c": "aaa"}));
}

fn an_expression_may_end_in_an_alias(db: &Database) {
    let expression = ("load.watermark_expression", json!("abs(c) as hwm"));
    db.table_by("integer", &[("load.watermark_column", json!(null)), expression]);
    db.insert("(1, -7)");

    assert_eq!(db.run().ok().mark(), Some("7"));

    assert_eq!(db.loaded(), [json!({"id": 1, "c": -7})]);
}

fn a_query_is_read_by_its_watermark(db: &Database) {
    let query =
        "WITH odd AS (SELECT * FROM t WHERE id % 2 = 1)\nSELECT id, c + 1 AS c, 'a?' AS text FROM odd -- last\n;";
    db.table_by("integer", &[("source.table", json!(null)), ("source.query", json!(query))]);
    db.insert("(1, 10), (2, 20)");
    assert_eq!(db.run().ok().mark(), Some("11"));
    db.insert("(3, 11)");

    assert_eq!(db.run().ok().rows("read"), 1);

    assert_eq!(db.loaded(), [json!({"id": 1, "c": 11, "text": "a?"}), json!({"id": 3, "c": 12, "text": "a?"})]);
}

fn a_fractional_watermark_is_refused(db: &Database) {
    for kind in ["double precision", "decimal(10, 2)", db.pick("numeric", "decimal(60, 2)", "numeric")] {
        db.table_by(kind, &[]);
        db.insert("(1, 1.5), (2, 2)");

        let run = db.run().says(&["watermark_expression"]);

        assert!(run.code != 0 && !db.table("lake").exists(), "{kind}");
        db.sql("DROP TABLE t");
    }
}

fn another_table_does_not_inherit_the_mark(db: &Database) {
    db.table_by("integer", &[]);
    db.insert("(1, 1)");
    db.run().ok();
    db.sql("CREATE TABLE u AS SELECT * FROM t");

    db.incremental(&[("source.connection", json!(db.connection() + ";Description=moved"))]);
    db.run().ok();
    db.incremental(&[("source.table", json!("u"))]);

    db.run().fails(1, &["state rebind", "--full-refresh"]);
}

fn an_updated_row_replaces_its_old_version_in_a_merge(db: &Database) {
    db.table_by("integer", &[("write.mode", json!("merge")), ("write.match_keys", json!(["id"]))]);
    db.insert("(1, 1), (2, 2)");
    db.run().ok();
    db.sql("UPDATE t SET c = 3 WHERE id = 1");

    db.run().ok();

    assert_eq!(db.loaded(), [json!({"id": 1, "c": 3}), json!({"id": 2, "c": 2})]);
}
