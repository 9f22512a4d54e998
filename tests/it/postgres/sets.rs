//! The tables of one file, through one slot.

use std::process::Stdio;

use super::*;
use crate::support::Outcome;

const TABLES: &str = "CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE b (id serial PRIMARY KEY)";
const CHANGE: &str = "INSERT INTO a DEFAULT VALUES; INSERT INTO b DEFAULT VALUES";

#[track_caller]
fn following_both() -> Database {
    let db = Database::with(TABLES);
    db.follow_all(&[]);
    db.run().ok();
    db
}

#[track_caller]
fn sync(db: &Database, tables: &[&str]) -> Outcome {
    let outcome = db.run().ok();
    tables.iter().for_each(|table| db.assert_equal(table, &format!("lake/{table}")));
    outcome
}

fn rows_read(outcome: &Outcome) -> Vec<u64> {
    let mut reports = outcome.reports.clone();
    reports.sort_by_key(|report| report["pipeline"].to_string());
    reports.iter().map(|report| report["rows"]["read"].as_u64().unwrap()).collect()
}

#[test]
fn the_slot_is_read_once_for_all_tables_and_a_later_table_joins_it() {
    let db = following_both();
    db.sql(&format!("{CHANGE}; {CHANGE}"));

    let outcome = db.run_with(&["-v"]).ok();

    let mark = &outcome.reports[0]["watermark"]["new"];
    assert_eq!((rows_read(&outcome), outcome.stderr.matches("read the log").count()), (vec![2, 2], 1));
    assert_eq!((&outcome.reports[1]["watermark"]["new"], &json!(db.of_slot("confirmed_flush_lsn"))), (mark, mark));

    db.sql(&format!("CREATE TABLE c (id int PRIMARY KEY); INSERT INTO c VALUES (1), (2), (3); {CHANGE}"));
    assert_eq!(rows_read(&sync(&db, &["a", "b", "c"])), [1, 1, 3]);
    db.sql("DELETE FROM c WHERE id = 2");
    assert_eq!(rows_read(&sync(&db, &["a", "b", "c"])), [0, 0, 1]);
    db.wait_until("(SELECT count(*) = 1 FROM pg_replication_slots WHERE database = current_database())");
}

/// Releases from before May 2025 would leave out the last insert.
#[test]
fn a_table_that_joins_while_a_transaction_writes_to_it_misses_nothing() {
    let db = Database::on(Server::start(), TABLES);
    db.follow_all(&[]);
    db.run().ok();
    db.sql("CREATE TABLE c (id int PRIMARY KEY)");
    let open = db.hold("BEGIN; INSERT INTO c VALUES (1)");
    std::thread::scope(|scope| {
        scope.spawn(|| db.run().ok());
        db.wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid')");
        open.end_with("COMMIT");
    });

    db.sql("INSERT INTO c VALUES (2)");

    assert_eq!(rows_read(&sync(&db, &["c"])), [0, 0, 1]);
}

#[test]
fn more_tables_may_wait_at_once_than_the_server_has_slots_or_senders() {
    let tables = Vec::from_iter((0..8).map(|number| format!("t{number}")));
    let for_each = |sql: &str| Vec::from_iter(tables.iter().map(|table| sql.replace("{t}", table))).join("; ");
    let db = Database::on(Server::start(), &for_each("CREATE TABLE {t} (id int PRIMARY KEY)"));
    db.sql("ALTER SYSTEM SET max_wal_senders = 6; ALTER SYSTEM SET max_replication_slots = 6");
    db.server.restart("fast");
    db.follow_all(&[]);
    let run_behind = |blocker: &str, all_wait: &str| {
        let open = db.hold(&format!("BEGIN; {blocker}"));
        std::thread::scope(|scope| {
            let run = scope.spawn(|| db.run_with(&["--jobs", "8"]));
            while !run.is_finished() && db.sql(&format!("SELECT count(*) = 8 FROM {all_wait}")) != "t" {}
            open.end_with("COMMIT");
            run.join().unwrap().ok()
        })
    };

    run_behind("INSERT INTO t0 VALUES (0)", "pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock'");
    let change = for_each("LOCK {t}; INSERT INTO {t} VALUES (1)");
    let outcome = run_behind(&change, "pg_locks WHERE NOT granted");

    assert_eq!(rows_read(&outcome), [1; 8]);
}

#[test]
fn what_a_follower_read_before_a_failover_is_not_applied_after_it() {
    let db = Database::on(Server::start(), TABLES);
    db.follow_all(&[]);
    db.run().ok();
    db.server.shell("pg_ctl -D data stop; cp -a data backup; pg_ctl -D data start -l log");
    // The slot is then read for `a`, and `b` fails before it has had its share.
    db.sql(&format!("{CHANGE}; ALTER TABLE b REPLICA IDENTITY NOTHING"));
    let has_rows = |table: &str| {
        (0..3000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            !db.table(table).rows().is_empty()
        })
    };
    let mut follow = db.command(&["run", "pipeline.yaml", "--follow", "--interval", "1s"]);
    let mut follower = follow.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let has_read = has_rows("lake/a");

    db.server.shell(
        "pg_ctl -D data stop -m immediate; rm -r data; mv backup data; touch data/standby.signal
         pg_ctl -D data start -l log; pg_ctl -D data promote",
    );
    db.sql("INSERT INTO b SELECT generate_series(100, 200)");

    let has_gone_on = has_rows("lake/b");
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert!(has_read && has_gone_on);
    db.assert_equal("b", "lake/b");
}

#[test]
fn the_server_is_told_only_what_every_table_has_committed_even_if_they_run_apart() {
    let db = following_both();
    db.sql(CHANGE);

    let first = db.run_with(&["--select", "public.a"]).ok();

    let mark = first.mark().unwrap();
    assert_eq!(db.of_slot(&format!("confirmed_flush_lsn < '{mark}'")), "t");
    assert_eq!(db.run_with(&["--select", "public.b"]).ok().rows("read"), 1);
    assert_eq!(db.of_slot("confirmed_flush_lsn"), mark);
    assert_eq!(rows_read(&sync(&db, &["a", "b"])), [0, 0]);
}

#[test]
fn a_table_that_fails_loses_nothing_and_one_that_never_loaded_holds_nothing() {
    let db = following_both();
    db.sql(&format!("{CHANGE}; CREATE TABLE unfit (id int); ALTER TABLE b REPLICA IDENTITY NOTHING"));
    db.run().fails(2, &["unfit has no replica identity", "b has no replica identity"]);
    db.sql(&format!("ALTER TABLE b REPLICA IDENTITY DEFAULT; {CHANGE}"));

    let outcome = db.run().fails(2, &["unfit"]);

    assert_eq!(rows_read(&outcome), [1, 2, 0]);
    let marks: Vec<_> = outcome.reports.iter().map(|report| report["watermark"]["new"].clone()).collect();
    assert!(marks.contains(&json!(db.of_slot("confirmed_flush_lsn"))));
}

#[test]
fn a_table_that_was_left_out_while_the_slot_moved_on_is_refused() {
    let db = following_both();
    db.sql(CHANGE);
    db.follow_all(&[("source.tables", json!(["public.a"]))]);
    db.run().ok();
    db.follow_all(&[]);

    db.run().fails(1, &["was moved", "--full-refresh"]);

    db.run_with(&["--select", "public.b", "--full-refresh"]).ok();
    sync(&db, &["a", "b"]);
}

#[test]
fn status_and_the_metrics_show_the_lag_and_the_log_that_is_kept() {
    let db = following_both();
    db.sql("INSERT INTO a SELECT generate_series(1, 2000)");

    let status = db.cli(&["status", "pipeline.yaml", "--json", "--select", "public.a"]).ok().json();

    for (index, name) in ["replication_lag_bytes", "slot_retained_bytes"].into_iter().enumerate() {
        let gauge = &status["gauges"][index];
        assert!(gauge["name"] == name && gauge["value"].as_f64() > Some(100_000.0), "{status}");
    }
    db.run_with(&["--metrics-file", "metrics"]).ok();
    assert!(db.read("metrics").contains("highwater_source_slot_retained_bytes{"));
    db.cli(&["detach", "pipeline.yaml", "--select", "public.a"]).fails(2, &["not selected"]);
    db.cli(&["detach", "pipeline.yaml"]).ok().prints(&["dropped the slot"]);
}

#[test]
fn a_follower_keeps_up_and_verify_beside_it_gives_no_false_alarm() {
    let db = following_both();
    let mut follow = db.command(&["run", "pipeline.yaml", "--follow", "--interval", "1s"]);
    let follower = follow.stdout(Stdio::null()).spawn().unwrap();
    for _ in 0..3 {
        db.sql(CHANGE);
        let end = db.sql("SELECT pg_current_wal_lsn()");

        let verified = db.verify(&[]);

        assert!(verified.code == 0, "{verified:?}");
        db.sql(CHANGE);
        db.wait_until(&format!(
            "(SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE slot_name = '{}')",
            db.slot()
        ));
    }
    assert!(
        std::process::Command::new("sh").args(["-c", &format!("kill {}", follower.id())]).status().unwrap().success()
    );
    Outcome::from(follower.wait_with_output().unwrap()).ok();
    sync(&db, &["a", "b"]);
}

#[test]
fn init_writes_a_file_that_runs_with_the_log_or_without() {
    let db = Database::with(&format!("{TABLES}; {CHANGE}; CREATE TABLE c (id int); CREATE VIEW v AS TABLE a"));
    let (url, file) = (db.url("postgres"), format!("{}.yaml", db.name));
    let run = |file: &str| db.cli(&["run", file]).ok();
    db.cli(&["init", &url, "--table", "a", "-o", "one.yaml"]).ok();
    run("one.yaml");
    db.assert_equal("a", "lake/one");
    db.cli(&["init", &url.replace('@', ":hunter2@"), "--table", "a", "-o", "two.yaml"])
        .ok()
        .says(&["POSTGRES_CONNECTION"]);
    assert!(!db.read("two.yaml").contains("hunter2"));

    db.cli(&["init", &url, "--tables", "public.*", "--log"]).ok().says(&["ALTER TABLE c REPLICA IDENTITY FULL"]);

    assert_eq!(db.read(&file).matches("preset: postgres_log").count(), 2);
    run(&file);
    db.sql("DELETE FROM a; INSERT INTO c VALUES (1)");
    run(&file);
    ["a", "b", "c", "v"].iter().for_each(|table| db.assert_equal(table, &format!("lake/public/{table}")));
}
