//! `verify` and `load.detect_deletes` on live tables.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::database::Database;

test_on!(all:
    verify_finds_and_repairs_what_a_watermark_cannot_see,
    a_deleted_key_leaves_and_may_return_as_it_was,
    a_mass_delete_needs_consent,
    keys_that_a_declared_type_makes_the_same_are_one_key,
    a_history_follows_updates_deletes_and_returns,
    a_null_watermark_and_a_filter_hide_no_delete,
    a_repair_says_when_it_removes_the_earlier_rows_of_an_append,
);
test_on!(servers: under_constant_traffic_no_check_raises_an_alarm_and_the_runs_end_equal);

fn merged(db: &Database, key: &str, settings: &[(&str, Value)]) {
    db.sql(&format!("CREATE TABLE t (id {key} PRIMARY KEY, c bigint, v integer); CREATE INDEX t_c ON t (c)"));
    db.incremental(&[&[("write.mode", json!("merge"))], settings].concat());
}

fn verify_finds_and_repairs_what_a_watermark_cannot_see(db: &Database) {
    merged(db, "integer", &[("load.watermark_lookback", json!(2))]);
    db.fill(10, "n, n, n");
    db.run().ok();
    db.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = NULL WHERE id = 2; UPDATE t SET c = 11 WHERE id = 3");
    db.insert("(20, 1, 0)");

    assert_eq!(db.verify(&[]).verdict(), "different: 7 equal, 1 missing, 1 extra, 1 different, 1 pending");
    assert_eq!(db.verify(&["--repair"]).json()["status"], "repaired");

    assert_eq!(db.verify(&[]).verdict(), "equal: 9 equal, 1 pending");
    assert_eq!(db.run().ok().rows("loaded"), 1);
    assert_eq!(db.verify(&[]).verdict(), "equal: 10 equal");
}

fn keys_that_a_declared_type_makes_the_same_are_one_key(db: &Database) {
    merged(db, "varchar(9)", &[("source.columns", json!({"id": "bigint"}))]);
    db.insert("('01', 1, 1), ('1', 2, 1)");
    db.run_with(&["--set", "write.mode=append"]).ok();

    assert_eq!(db.verify(&[]).verdict(), "different: 1 equal, 1 extra");
}

fn a_deleted_key_leaves_and_may_return_as_it_was(db: &Database) {
    let settings = [
        ("load.detect_deletes", json!(true)),
        ("load.watermark_lookback", json!(5)),
        ("transform.rename", json!({"id": "key", "v": "id"})),
        ("transform.where", json!("v > 0")),
    ];
    merged(db, "integer", &settings);
    db.fill(3, "n, n, n");
    db.run().ok();
    db.sql("DELETE FROM t WHERE id = 2");

    assert_eq!((db.run().ok().target("deleted"), db.ids()), (1, vec![1, 3]));

    assert!(!db.run().ok().committed());
    db.insert("(2, 2, 2)");
    assert_eq!((db.run().ok().target("inserted"), db.ids()), (1, vec![1, 2, 3]));
}

fn a_null_watermark_and_a_filter_hide_no_delete(db: &Database) {
    merged(db, "integer", &[("load.detect_deletes", json!(true)), ("transform.where", json!("v > 0"))]);
    db.fill(3, "n, n, n");
    db.insert("(9, NULL, 9)");
    db.run().ok();
    db.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 0 WHERE id = 2");

    assert_eq!((db.run().ok().target("deleted"), db.ids()), (2, vec![3]));

    assert!(!db.run().ok().committed());
}

fn a_repair_says_when_it_removes_the_earlier_rows_of_an_append(db: &Database) {
    merged(db, "integer", &[("write.mode", json!("append"))]);
    db.fill(2, "n, n, n");
    db.run().ok();
    db.sql("UPDATE t SET c = 3, v = 0 WHERE id = 1");
    db.run().ok();

    db.verify(&["--repair"]).ok().says(&["removes any appended row"]);

    assert_eq!(db.ids(), [1, 2]);
}

fn a_history_follows_updates_deletes_and_returns(db: &Database) {
    merged(db, "integer", &[("write.mode", json!("history")), ("load.detect_deletes", json!(true))]);
    db.fill(2, "n, n, n");
    db.run().ok();
    db.sql("UPDATE t SET c = 3, v = 0 WHERE id = 1; DELETE FROM t WHERE id = 2");
    db.run().ok();
    assert!(!db.run().ok().committed());

    db.insert("(2, 4, 2)");
    db.run().ok();

    assert_eq!(db.ids(), [1, 1, 2, 2]);
    assert_eq!(db.verify(&[]).verdict(), "equal: 2 equal");
}

fn a_mass_delete_needs_consent(db: &Database) {
    merged(db, "integer", &[("load.detect_deletes", json!(true))]);
    db.fill(3000, "n, n, n");
    db.run().ok();
    db.sql("DELETE FROM t WHERE id <= 1500");

    db.run().fails(1, &["1500 of the target's 3000 rows", "--allow-deletes"]);

    assert_eq!(
        db.run_with(&["--dry-run", "--set", "load.detect_deletes={max_share: 0.5}"]).ok().target("deleted"),
        1500
    );
    assert_eq!(db.run_with(&["--allow-deletes"]).ok().target("deleted"), 1500);
}

/// One writer inserts, updates, deletes, and changes the letter case of keys. `HW_TEST_CHECKS` sets how many checks run.
fn under_constant_traffic_no_check_raises_an_alarm_and_the_runs_end_equal(db: &Database) {
    merged(db, "varchar(20)", &[("load.detect_deletes", json!(true)), ("load.watermark_lookback", json!(10))]);
    db.fill(300, "'key' || n, n, 0");
    db.run().ok();
    let checks = std::env::var("HW_TEST_CHECKS").map_or(10, |count| count.parse().unwrap());
    let is_done = AtomicBool::new(false);
    let write = || {
        let mut random = fastrand::Rng::with_seed(1);
        for batch in (1..100_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let statement = |step: i64| {
                let (stamp, row) = (1000 + batch * 20 + step, format!("lower(id) = 'key{}'", random.u32(..400)));
                match random.u8(..4) {
                    0 => format!("DELETE FROM t WHERE {row}"),
                    1 => format!("UPDATE t SET id = upper(id), c = {stamp} WHERE {row}"),
                    2 => format!("UPDATE t SET v = v + 1, c = {stamp} WHERE {row}"),
                    _ => format!("DELETE FROM t WHERE {row}; INSERT INTO t VALUES ({}, {stamp}, 0)", &row[12..]),
                }
            };
            db.sql(&Vec::from_iter((0..20).map(statement)).join(";"));
        }
    };

    let outcomes: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(write);
        let outcomes = (0..checks).map(|_| (db.verify(&[]), db.run())).collect();
        is_done.store(true, Ordering::Relaxed);
        outcomes
    });
    db.run().ok();

    let pending: u64 = outcomes.iter().map(|(check, _)| check.json()["rows"]["pending"].as_u64().unwrap()).sum();
    assert!(pending > 0);
    for (check, run) in outcomes {
        check.ok();
        run.ok();
    }
    let mut expected: Vec<_> = db.sql("SELECT id || ' ' || v FROM t").lines().map(str::to_owned).collect();
    let mut loaded: Vec<_> =
        db.loaded().iter().map(|row| format!("{} {}", row["id"].as_str().unwrap(), row["v"])).collect();
    expected.sort();
    loaded.sort();
    assert_eq!(loaded, expected);
    assert_eq!(db.verify(&[]).verdict(), format!("equal: {} equal", expected.len()));
}
