//! What only MariaDB and MySQL have, and where their two drivers differ.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::database::{Database, Product};
use super::plans::unique_keys;
use super::relay::{Relay, Verdict};

test_on!(mariadb_and_mysql:
    pages_follow_any_kind_of_key_or_none,
    pages_come_from_one_snapshot,
    a_user_who_may_only_select_can_read_a_table_without_a_key,
    invisible_columns_are_loaded,
    a_timestamp_that_is_never_null_gives_no_warning,
);
test_on!(mysql:
    a_result_that_the_server_ends_early_replaces_nothing,
    every_driver_reads_vectors_json_and_text,
);

fn pages_follow_any_kind_of_key_or_none(db: &Database) {
    let uuid = if db.product == Product::MariaDb { "uuid" } else { "char(36)" };
    for (columns, values) in [
        ("a varchar(9), b int, PRIMARY KEY (a, b)", "ELT(n % 4 + 1, '', 'É', 'b''?', 'a'), n"),
        ("a binary(16), b int, PRIMARY KEY (a)", "UNHEX(LEFT(SHA2(n, 256), 32)), 0"),
        (&format!("a {uuid}, b int, PRIMARY KEY (a)"), "UUID(), 0"),
        (
            "a datetime(3), b decimal(30, 2), PRIMARY KEY (a, b)",
            "IF(n % 2, 0, '2020-01-01 10:00:00.5'), 100000000000000000000 + n / 100",
        ),
        ("a bigint unsigned, b int, PRIMARY KEY (a)", "18446744073709551615 - n, 0"),
        ("a bigint, b int, PRIMARY KEY (a)", "IF(n % 2, 9223372036854775807 - n, -9223372036854775807 + n), 0"),
        ("a enum('z', 'a'), b int, PRIMARY KEY (a, b)", "n % 2 + 1, n"),
        ("a int, b int", "0, 0"),
    ] {
        db.sql(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int, note text, {columns})"));
        db.fill(300, &format!("n, '', {values}"));
        db.full(&[]);

        db.run_with(&["--full-refresh"]).ok();

        assert_eq!(db.ids(), Vec::from_iter(1..=300), "{columns}");
    }
}

fn pages_come_from_one_snapshot(db: &Database) {
    db.sql("CREATE TABLE t (id int PRIMARY KEY, note text)");
    db.fill(100, "n, ''");
    let writer = Mutex::new(Some(db.clone()));
    let relay = Relay::to(db.port(), move |_, message| {
        if let Some(db) = writer.lock().unwrap().take_if(|_| message.contains("`id` >")) {
            db.sql("UPDATE t SET id = 1000 WHERE id = 1; UPDATE t SET id = 0 WHERE id = 100");
        }
        Verdict::Pass
    });
    db.full(&[("source.connection", json!(db.connection_at(relay.port)))]);

    db.run().ok();

    assert_eq!(db.sql("SELECT MAX(id) FROM t"), "1000");
    assert_eq!(db.ids(), Vec::from_iter(1..=100));
}

fn a_user_who_may_only_select_can_read_a_table_without_a_key(db: &Database) {
    db.sql("CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)");
    db.sql("CREATE USER reader; GRANT SELECT ON t TO reader");
    db.full(&[("source.connection", json!(db.connection().replace("Uid=root", "Uid=reader")))]);

    db.run().ok();

    assert_eq!(db.ids(), [1, 2]);
}

fn invisible_columns_are_loaded(db: &Database) {
    db.sql("CREATE TABLE t (id int INVISIBLE AUTO_INCREMENT PRIMARY KEY, name text, tenant int INVISIBLE)");
    db.sql("INSERT INTO t (id, name, tenant) VALUES (1, 'Ann', 7)");
    db.full(&[]);

    db.run().ok();

    assert_eq!(db.loaded(), [json!({"id": 1, "name": "Ann", "tenant": 7})]);
    assert_eq!(unique_keys(&db.connection(), ("table", "t")), ["id"]);
}

fn a_timestamp_that_is_never_null_gives_no_warning(db: &Database) {
    db.table_by("timestamp NOT NULL", &[]);

    let check = db.cli(&["check", "pipeline.yaml"]).ok();

    assert!(!check.stderr.contains("NULLs"), "{}", check.stderr);
}

fn a_result_that_the_server_ends_early_replaces_nothing(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, note varchar(99))");
    db.fill(3000, "n, repeat('x', 99)");
    // Without the right to a temporary table, a query is read by one statement, which the driver streams.
    db.sql("CREATE USER streamer; GRANT SELECT ON t TO streamer");
    let run = |condition: &str, options: &str| {
        let connection = json!(db.connection().replace("Uid=root", "Uid=streamer") + options);
        let query = json!(format!("SELECT * FROM t WHERE {condition}"));
        db.full(&[("source.connection", connection), ("source.table", Value::Null), ("source.query", query)]);
        db.run_with(&["--full-refresh"])
    };
    let stalls = "id < 2500 OR SLEEP(60) = 0";
    run("true", "").ok();

    run("id < 2500 OR exp(id) > 0", "").fails(1, &["out of range"]);
    run(stalls, ";INITSTMT=SET max_execution_time = 1000").fails(1, &["maximum statement execution time exceeded"]);
    std::thread::scope(|scope| {
        let killed = scope.spawn(|| run(stalls, ""));
        let sleeper = "SELECT id FROM information_schema.PROCESSLIST WHERE db = DATABASE() AND state = 'User sleep'";
        let id = (0..2000).find_map(|_| db.sql(sleeper).parse::<u64>().ok()).unwrap();
        db.sql(&format!("KILL CONNECTION {id}"));
        assert_eq!(killed.join().unwrap().report()["error"]["kind"], "io");
    });

    assert_eq!(db.ids(), Vec::from_iter(1..=3000));
}

fn every_driver_reads_vectors_json_and_text(db: &Database) {
    db.sql(r#"CREATE TABLE t (id int PRIMARY KEY, v vector(2), j json, b bit(8), "Größe" varchar(9))"#);
    db.insert(r#"(1, string_to_vector('[1, 2]'), '{"é": 1}', 170, 'München'), (2, NULL, NULL, NULL, 'MÃ¼nchen')"#);
    let unicode = db.connection();
    let ansi = unicode.replace("9w.so", "9a.so");
    let mariadb = format!("Driver={{MariaDB Unicode}};{}", unicode.split_once(';').unwrap().1);
    for connection in [unicode, ansi, mariadb] {
        let query = json!("SELECT * FROM t WHERE `Größe` = 'München'");
        for source in [("source.table", json!("t")), ("source.query", query)] {
            db.full(&[("source.connection", json!(connection)), ("source.table", Value::Null), source]);

            db.run_with(&["--full-refresh"]).ok();

            let row = json!({"id": 1, "v": "0000803f00000040", "j": r#"{"é": 1}"#, "b": "170", "Größe": "München"});
            assert_eq!(db.loaded()[0], row, "{connection}");
        }
    }
}
