//! Reading in parallel and in pages, from a table that changes meanwhile, and through its index.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use super::database::{Database, Product};
use super::relay::{Relay, Verdict};
use super::servers::postgres;

test_on!(all:
    any_number_of_partitions_gives_each_row_once,
    a_full_load_is_divided_by_its_key_or_partition_column,
    a_table_under_constant_updates_gives_each_version_at_most_once,
    the_window_is_served_by_the_index,
    check_warns_of_a_nullable_or_unindexed_watermark,
    memory_does_not_grow_with_the_table,
);
test_on!(servers:
    a_row_updated_between_partitions_is_neither_lost_nor_doubled,
    a_large_indexed_window_is_divided_unasked,
    a_hash_index_does_not_count_as_serving_a_range,
    a_connection_lost_in_mid_read_keeps_the_mark,
);

/// The SQL that a run at TRACE level logged, with each `?` replaced by its value.
fn statements(db: &Database, containing: &str) -> Vec<String> {
    let mut command = db.command(&["run", "pipeline.yaml", "--log-format", "json"]);
    let run = crate::support::Outcome::of(command.env("RUST_LOG", "highwater_odbc=trace")).ok();
    let events = run.stderr.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let statement = |event: Value| {
        let fields = event.get("fields").unwrap_or(&event);
        let parameters: Vec<String> = serde_json::from_str(fields["parameters"].as_str()?).unwrap();
        let sql = fields["sql"].as_str()?.to_owned();
        Some(parameters.iter().fold(sql, |sql, value| sql.replacen('?', &format!("'{value}'"), 1)))
    };
    events.filter_map(statement).filter(|sql| sql.contains(containing)).collect()
}

fn any_number_of_partitions_gives_each_row_once(db: &Database) {
    db.table_by("bigint", &[]);
    db.fill(500, "n, CASE WHEN n % 50 = 0 THEN NULL ELSE n * 7 % 40 - 20 END");
    db.insert("(501, -9223372036854775808), (502, 9223372036854775807)");
    let wanted = Vec::from_iter((1..=502).filter(|id| id % 50 != 0));
    for partitions in [1, 2, 7] {
        db.incremental(&[("source.partitions", json!(partitions))]);

        let run = db.run_with(&["--full-refresh"]).ok();

        assert_eq!((run.rows("read"), run.rows("null_watermark")), (502, 10));
        assert_eq!(db.ids(), wanted);
        assert!(!db.run().ok().committed());
    }
}

fn a_full_load_is_divided_by_its_key_or_partition_column(db: &Database) {
    db.table_by("integer", &[]);
    db.fill(100, "n, NULLIF(n % 9, 0)");
    for (column, name) in [(json!(null), "id"), (json!("C"), "c")] {
        db.full(&[("source.partitions", json!(3)), ("source.partition_column", column)]);

        let quoted = db.pick(format!("\"{name}\" >="), format!("`{name}` >="), format!("`{name}` >="));
        assert_eq!(statements(db, &quoted).len(), 2);

        assert_eq!(db.ids(), Vec::from_iter(1..=100));
    }
}

/// Each loaded `id` and `c`, sorted.
fn versions(db: &Database) -> Vec<(i64, i64)> {
    db.loaded().iter().map(|row| (row["id"].as_i64().unwrap(), row["c"].as_i64().unwrap())).collect()
}

fn a_row_updated_between_partitions_is_neither_lost_nor_doubled(db: &Database) {
    // Connection 0 plans, and 1 reads the first partition. Row 1 then leaves a range that is read, and 15 one that is not.
    let writer = db.clone();
    let relay = Relay::to(db.port(), move |number, message| {
        if (number, message) == (2, "") {
            writer.sql("UPDATE t SET c = 101 WHERE id = 1; UPDATE t SET c = 102 WHERE id = 15");
        }
        Verdict::Pass
    });
    let connection = ("source.connection", json!(db.connection_at(relay.port)));
    db.table_by("integer", &[connection, ("source.partitions", json!(3)), ("runtime.threads", json!(1))]);
    db.fill(30, "n, n");

    assert_eq!(db.run().ok().mark(), Some("30"));
    db.sql("UPDATE t SET c = 100 WHERE id = 16");
    assert_eq!(db.run().ok().mark(), Some("102"));

    let old = (1..=30).filter(|id| *id != 15).map(|id| (id, id));
    let mut wanted: Vec<_> = old.chain([(1, 101), (15, 102), (16, 100)]).collect();
    wanted.sort_unstable();
    assert_eq!(versions(db), wanted);
}

fn a_table_under_constant_updates_gives_each_version_at_most_once(db: &Database) {
    db.sql(db.pick("", "", "PRAGMA journal_mode = WAL"));
    db.table_by("integer", &[("source.partitions", json!(6))]);
    db.fill(300, "n, n");
    let mut random = fastrand::Rng::with_seed(6);

    std::thread::scope(|scope| {
        let runs = scope.spawn(|| (0..3).for_each(|_| drop(db.run().ok())));
        for first in (1000..).step_by(20).take_while(|_| !runs.is_finished()) {
            let update = |c| format!("UPDATE t SET c = {c} WHERE id = {}", random.u32(1..=300));
            db.sql(&(first..first + 20).map(update).collect::<Vec<_>>().join(";"));
        }
    });
    db.run().ok();

    let loaded = versions(db);
    assert!(loaded.is_sorted_by(|a, b| a < b), "a version is doubled: {loaded:?}");
    let latest = loaded.chunk_by(|a, b| a.0 == b.0).map(|versions| versions.last().unwrap().1.to_string());
    assert_eq!(latest.collect::<Vec<_>>().join("\n"), db.sql("SELECT c FROM t ORDER BY id"));
}

fn the_window_is_served_by_the_index(db: &Database) {
    let times = db.pick("timestamp '2020-01-01' + n * interval '1 s'", "'2020-01-01' + INTERVAL n SECOND", "n");
    db.sql(&format!("CREATE TABLE t (id integer PRIMARY KEY, c {}, note text)", db.pick("TS", "TS", "integer")));
    db.sql("CREATE INDEX t_c ON t (c)");
    db.incremental(&[]);
    db.fill(20_000, &format!("n, {times}, 'a note'"));
    db.sql(db.pick("ANALYZE t", "ANALYZE TABLE t", ""));
    db.run().ok();
    db.insert(&format!("(0, {}, '')", db.pick("'2020-02-01'", "'2020-02-01'", "50000")));

    let selects = statements(db, "highwater_0");

    assert_eq!(selects.len(), 2, "one for the range and one for NULLs: {selects:?}");
    for select in selects {
        let select = &select[select.find("SELECT").unwrap()..];
        let plan =
            db.sql(&format!("{} {select}", db.pick("EXPLAIN", "EXPLAIN FORMAT=TRADITIONAL", "EXPLAIN QUERY PLAN")));
        assert!(plan.contains(db.pick(" t_c ", "\tt_c\tt_c\t", "USING INDEX t_c")), "{select}\n{plan}");
    }
    if db.product == Product::Postgres {
        let log = std::fs::read_to_string(format!("{}/log", postgres().folder)).unwrap();
        assert!(
            log.lines().any(|line| line.starts_with(&format!("{}:", db.name)) && line.contains(r#""c" >= CAST($1"#))
        );
    }
}

fn check_warns_of_a_nullable_or_unindexed_watermark(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c integer, d integer NOT NULL); CREATE INDEX t_d ON t (d, c)");
    db.incremental(&[]);
    db.cli(&["check", "pipeline.yaml"]).ok().says(&["`c` allows NULLs", "no index"]);

    for sound in ["id", "d"] {
        db.incremental(&[("load.watermark_column", json!(sound))]);

        let check = db.cli(&["check", "pipeline.yaml"]).ok();

        assert!(!check.stderr.contains("NULLs") && !check.stderr.contains("index"), "{}", check.stderr);
    }
}

fn a_hash_index_does_not_count_as_serving_a_range(db: &Database) {
    db.sql(db.pick(
        "CREATE TABLE t (c integer NOT NULL); CREATE INDEX t_c ON t USING hash (c)",
        "CREATE TABLE t (c integer NOT NULL, INDEX USING HASH (c)) ENGINE = MEMORY",
        "",
    ));
    db.incremental(&[]);

    db.cli(&["check", "pipeline.yaml"]).ok().says(&["no index"]);
}

fn memory_does_not_grow_with_the_table(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c text)");
    db.fill(3000, &format!("n, {} || n", db.pick("repeat('x', 50000)", "repeat('x', 50000)", "hex(zeroblob(25000))")));
    let peak_mib = |source: (&str, Value)| {
        db.full(&[
            ("source.table", json!(null)),
            source,
            ("runtime.memory", json!("64MiB")),
            ("runtime.threads", json!(1)),
        ]);
        let peak = db.python(&format!(
            "import resource, subprocess\n\
             subprocess.run([{:?}, 'run', 'pipeline.yaml'], check=True, capture_output=True)\n\
             print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)",
            env!("CARGO_BIN_EXE_highwater")
        ));
        peak.parse::<u32>().unwrap()
    };
    let small = peak_mib(("source.query", json!("SELECT * FROM t WHERE id <= 300")));

    for source in [("source.table", json!("t")), ("source.query", json!("SELECT * FROM t"))] {
        let large = peak_mib(source);

        assert!(large < small + 70, "{small} MiB for 15 MB of rows, {large} MiB for 150 MB");
    }
}

fn a_large_indexed_window_is_divided_unasked(db: &Database) {
    let relay = Relay::to(db.port(), |_, _| Verdict::Pass);
    db.table_by(
        "integer",
        &[("source.connection", json!(db.connection_at(relay.port))), ("runtime.threads", json!(3))],
    );
    db.fill(60_000, "n, n / 7");

    assert_eq!(db.run().ok().rows("loaded"), 60_000);
    let divided = relay.connections();
    db.insert("(0, 99999)");
    db.run().ok();

    assert_eq!(divided - (relay.connections() - divided), 2);
    assert_eq!(db.ids(), Vec::from_iter(0..=60_000));
}

fn a_connection_lost_in_mid_read_keeps_the_mark(db: &Database) {
    let (pages, page) = (Arc::new(AtomicUsize::new(0)), db.pick("FETCH FORWARD", "ORDER BY `c`", ""));
    let relay = Relay::to(db.port(), move |_, message| {
        if message.contains(page) && pages.fetch_add(1, Ordering::SeqCst) == 2 { Verdict::Cut } else { Verdict::Pass }
    });
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, c integer, note text); CREATE INDEX t_c ON t (c)");
    db.incremental(&[]);
    db.insert("(0, 0, '')");
    db.run().ok();
    db.fill(1000, "n, n, ''");
    db.incremental(&[("source.connection", json!(db.connection_at(relay.port) + ";SSLmode=disable"))]);

    let lost = db.run().fails(1, &["table `t`"]);

    assert_eq!((lost.mark(), db.ids()), (Some("0"), vec![0]));
    db.run().ok();
    assert_eq!(db.ids(), Vec::from_iter(0..=1000));
}
