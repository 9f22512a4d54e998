//! A table has each key once, so a merge takes what it has just read, whatever its watermark.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::database::{Database, Product};

test_on!(all:
    an_update_with_an_earlier_stamp_is_applied,
    a_stamp_that_was_in_the_future_does_not_pin_its_row,
    a_backfill_repairs_a_row_whose_stamp_fell_out_of_the_window,
    a_row_that_stops_matching_leaves_and_may_return,
    a_view_holds_current_rows_only_if_the_pipeline_says_so,
    a_table_that_is_filled_again_below_the_mark_gives_a_warning,
    an_empty_table_makes_an_empty_target_in_every_mode,
    a_full_merge_leaves_equal_rows_alone,
    a_merge_of_a_table_without_a_key_asks_for_one,
    pipelines_that_divide_a_table_by_where_keep_each_others_rows,
);

/// The table `t (id, c, v)`, merged by its primary key with an hour of lookback.
fn live_table(db: &Database, settings: &[(&str, Value)]) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c TS, v integer); CREATE INDEX t_c ON t (c)");
    db.insert("(1, '2020-10-25 02:50:00', 10), (2, '2020-10-25 02:55:00', 20)");
    let merge = [("write.mode", json!("merge")), ("load.watermark_lookback", json!("1h"))];
    db.incremental(&[&merge, settings].concat());
}

#[track_caller]
fn values(db: &Database) -> Vec<i64> {
    db.loaded().iter().map(|row| row["v"].as_i64().unwrap()).collect()
}

fn an_update_with_an_earlier_stamp_is_applied(db: &Database) {
    live_table(db, &[]);
    db.run().ok();
    db.sql("UPDATE t SET c = '2020-10-25 02:10:00', v = 11 WHERE id = 1");

    let run = db.run().ok();

    assert_eq!((run.rows("loaded"), run.rows("superseded"), values(db)), (1, 0, vec![11, 20]));
    assert!(!db.run().ok().committed());
}

fn a_stamp_that_was_in_the_future_does_not_pin_its_row(db: &Database) {
    live_table(db, &[("load.watermark_lookback", Value::Null)]);
    let stamps = ["2037-01-01 00:00:00", "2020-10-25 03:00:00", "2037-01-01 00:00:00"];
    for (stamp, v) in stamps.into_iter().zip([11, 12, 11]) {
        db.sql(&format!("UPDATE t SET c = '{stamp}', v = {v} WHERE id = 1"));

        db.run().ok();

        assert_eq!(values(db), [v, 20]);
    }
}

fn a_backfill_repairs_a_row_whose_stamp_fell_out_of_the_window(db: &Database) {
    live_table(db, &[]);
    db.run().ok();
    db.sql("UPDATE t SET c = '2020-01-01 00:00:00', v = 11 WHERE id = 1");

    let run = db.run_with(&["--from", "2019-01-01"]).ok();

    assert_eq!((values(db), run.target("updated"), run.target("unchanged")), (vec![11, 20], 1, 1));
    assert!(!db.run().ok().committed());
}

fn a_row_that_stops_matching_leaves_and_may_return(db: &Database) {
    live_table(db, &[("transform.where", json!("v > 0"))]);
    db.run().ok();
    db.sql("UPDATE t SET c = '2020-10-25 02:56:00', v = 0 WHERE id = 1");

    let run = db.run().ok();

    assert_eq!((db.ids(), run.rows("filtered"), run.target("deleted")), (vec![2], 1, 1));
    assert!(!db.run().ok().committed());
    db.sql("UPDATE t SET c = '2020-10-25 02:51:00', v = 11 WHERE id = 1");
    db.run().ok();
    assert_eq!(values(db), [11, 20]);
}

fn a_view_holds_current_rows_only_if_the_pipeline_says_so(db: &Database) {
    live_table(db, &[("source.table", json!("seen")), ("write.match_keys", json!("id"))]);
    db.sql("CREATE VIEW seen AS SELECT * FROM t");
    db.run().ok();
    db.sql("UPDATE t SET c = '2020-10-25 02:10:00', v = 11 WHERE id = 1");
    assert_eq!(db.run().ok().rows("superseded"), 1);

    db.run_with(&["--set", "load.current_rows=true"]).ok();

    assert_eq!(values(db), [11, 20]);
}

fn a_table_that_is_filled_again_below_the_mark_gives_a_warning(db: &Database) {
    db.table_by("bigint", &[]);
    db.insert("(1, 100), (2, 101)");
    db.run().ok();
    assert_eq!(db.run().ok().codes(), [""; 0]);
    db.sql("DELETE FROM t");
    db.insert("(1, 1), (2, 2)");

    let run = db.run().ok().says(&["at most 2", "the mark 101"]);

    assert_eq!(run.codes(), ["source_below_mark"]);
    db.run_with(&["--set", "on_warning.source_below_mark=fail"]).fails(1, &["on_warning"]);
}

fn an_empty_table_makes_an_empty_target_in_every_mode(db: &Database) {
    db.table_by("bigint", &[]);
    let modes: [&[&str]; 4] = [
        &[],
        &["--set", "write.mode=merge"],
        &["--set", "load.step=10"],
        &["--set", "load.mode=incremental_parameter", "--from", "0"],
    ];
    for options in modes {
        db.sql("DELETE FROM t");

        assert!(db.run_with(options).ok().committed(), "{options:?}");

        assert_eq!((db.table("lake").columns().len(), db.ids()), (2, vec![]), "{options:?}");
        assert!(!db.run_with(options).ok().committed(), "{options:?}");
        db.insert("(1, 5)");
        db.run_with(options).ok();
        assert_eq!(db.ids(), [1], "{options:?}");
        db.remove("lake");
    }
}

fn a_full_merge_leaves_equal_rows_alone(db: &Database) {
    live_table(db, &[]);
    db.full(&[("write.mode", json!("merge")), ("transform.where", json!("v > 0"))]);
    db.run().ok();
    let idle = db.run().ok();
    assert_eq!((idle.committed(), idle.target("updated"), idle.target("unchanged")), (false, 0, 2));
    db.sql("UPDATE t SET v = 0 WHERE id = 1");

    let run = db.run().ok();

    assert_eq!((db.ids(), run.target("deleted"), run.target("unchanged")), (vec![2], 1, 1));
    assert_eq!(run.codes(), ["filtered_keys_removed"]);
    db.run_with(&["--set", "transform.where=id = 1"]).ok();
    db.run_with(&["--set", "transform.where=id = 9"]).fails(1, &["leave it empty", "current_rows: false"]);
    db.run_with(&["--set", "transform.where=id = 2", "--set", "load.current_rows=false"]).ok();
    assert_eq!(db.ids(), [1, 2]);
}

fn a_merge_of_a_table_without_a_key_asks_for_one(db: &Database) {
    db.sql("CREATE TABLE t (id integer)");
    db.full(&[("write.mode", json!("merge"))]);

    db.run().fails(2, &["write.match_keys", "no key of its own"]);
}

fn pipelines_that_divide_a_table_by_where_keep_each_others_rows(db: &Database) {
    live_table(db, &[]);
    let odd = ["--set", "name=odd", "--set", "transform.where=id = 1"];
    let even = ["--set", "name=even", "--set", "transform.where=id = 2"];
    db.run_with(&odd).ok();

    assert_eq!(db.run_with(&even).ok().codes(), ["shared_target"]);

    db.sql("UPDATE t SET c = '2020-10-25 03:00:00', v = v + 1");
    db.run_with(&[&odd[..], &["--set", "load.current_rows=false"]].concat()).ok();
    db.run_with(&even).ok();
    assert_eq!(values(db), [11, 21]);
}

/// PostgreSQL's `now()` is the start of the transaction, so one that takes long stamps its rows earlier than those that
/// others have committed meanwhile.
#[test]
fn overlapping_long_transactions_inside_the_lookback_end_equal_to_the_table() {
    let db = Database::new(Product::Postgres);
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, c timestamptz, v integer, went_back integer); CREATE INDEX ON t (c)",
    );
    db.fill(2000, "n, now(), 0, 0");
    let settings = [
        ("write.match_keys", json!("id")),
        ("load.watermark_lookback", json!("1h")),
        ("transform.where", json!("v % 5 <> 4")),
        ("source.partitions", json!(2)),
    ];
    db.incremental(&settings);
    let is_done = AtomicBool::new(false);
    let write = |seed: u64, longest_ms: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in (0..2000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let (pause, first) = (random.u64(longest_ms / 2..=longest_ms), random.u32(..1500));
            // The lock keeps writers from a deadlock, and lets readers in.
            db.sql(&format!(
                "BEGIN; SELECT pg_sleep({pause} / 1000.0); LOCK t IN EXCLUSIVE MODE; \
                 UPDATE t SET went_back = went_back + (c > now())::int, c = now(), v = v + 1 \
                 WHERE id BETWEEN {first} AND {first} + 500; COMMIT"
            ));
        }
    };

    let runs: Vec<_> = std::thread::scope(|scope| {
        for (seed, longest_ms) in [(1, 100), (2, 1500), (3, 3000)] {
            scope.spawn(move || write(seed, longest_ms));
        }
        let runs = (0..15).map(|_| db.run()).collect();
        is_done.store(true, Ordering::Relaxed);
        runs
    });
    db.run().ok();

    runs.into_iter().for_each(|run| drop(run.ok()));
    assert_ne!(db.sql("SELECT sum(went_back) FROM t"), "0");
    let loaded: Vec<_> = db.loaded().iter().map(|row| format!("{}|{}", row["id"], row["v"])).collect();
    assert_eq!(loaded.join("\n"), db.sql("SELECT id, v FROM t WHERE v % 5 <> 4 ORDER BY id"));
    assert!(!db.run().ok().committed());
}
