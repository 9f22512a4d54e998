//! DDL, of which the log says nothing.

use super::log::applies;
use super::*;

const TABLE: &str =
    "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, m mood, a varchar(9), b varchar(9));
    INSERT INTO t VALUES (1, 'sad', '10', 'x'), (2, NULL, '20', 'y')";

#[track_caller]
fn copies_again(db: &Database, sql: &str, why: &str) {
    db.sql(sql);
    assert!(db.sync().says(&[why]).codes().contains(&"table_copied_again"), "{sql}");
}

#[test]
fn ddl_that_leaves_the_rows_alone_needs_no_copy() {
    let db = Database::following(TABLE);

    applies(&db, "UPDATE t SET b = 'z'; ALTER TABLE t ADD c int; INSERT INTO t (id, c) VALUES (3, 7)");
    applies(&db, "UPDATE t SET b = 'w'; ALTER TABLE t ALTER a TYPE text, ALTER c SET DEFAULT 1; CREATE INDEX ON t (a)");
    applies(&db, "ALTER TYPE mood ADD VALUE 'glad'; UPDATE t SET m = 'glad'; VACUUM ANALYZE t");
    applies(
        &db,
        "REINDEX TABLE CONCURRENTLY t; VACUUM (FULL, FREEZE) pg_enum, pg_publication; DELETE FROM t WHERE id = 1",
    );
}

#[test]
fn ddl_that_changes_rows_copies_the_table_again() {
    let db = Database::following(TABLE);
    let swap = "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b;";
    let cases = [
        (&*format!("{swap} UPDATE t SET a = 'odd' WHERE id = 1; {swap}"), "other columns"),
        ("ALTER TABLE t ADD c int DEFAULT 7", "gained the column `c` with a value"),
        ("ALTER TABLE t DROP c; ALTER TABLE t ADD c int", "`c` was dropped"),
        ("ALTER TABLE t ADD d int; UPDATE t SET d = 1; ALTER TABLE t DROP d; ALTER TABLE t ADD d int", "was dropped"),
        ("ALTER TABLE t ALTER a TYPE int USING a::int + 1", "`a` changed its type"),
        ("ALTER TABLE t ALTER a TYPE int USING a * 2", "rewritten"),
        ("ALTER TABLE t RENAME b TO e", "`b` was renamed"),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "label renamed"),
        (
            "ALTER TYPE mood ADD VALUE 'gald'; UPDATE t SET m = 'gald'; ALTER TYPE mood RENAME VALUE 'gald' TO 'glad'",
            "label renamed",
        ),
        (
            "ALTER TYPE mood RENAME VALUE 'glad' TO 'gald'; UPDATE t SET e = 'z'; ALTER TYPE mood RENAME VALUE 'gald' TO 'glad'",
            "label renamed",
        ),
        (
            "ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey; INSERT INTO t (id, e) VALUES (1, 'twin');
             DELETE FROM t WHERE e = 'twin'; ALTER TABLE t ADD PRIMARY KEY (id)",
            "key was dropped and added again",
        ),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a)", "key changed"),
        ("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (9)", "created again"),
    ];
    for (sql, why) in cases {
        copies_again(&db, sql, why);
    }

    assert_eq!(applies(&db, "INSERT INTO t VALUES (10)").rows("read"), 1);
    db.sql("DROP TABLE t");
    db.run().fails(2, &["table `t`", "does not exist"]);
}

#[test]
fn a_renamed_label_is_noticed_under_domains_and_arrays() {
    for (column, value) in [("moods", "{sad}"), ("feeling[]", "{sad}"), ("deep_feeling", "sad")] {
        let db = Database::following(&format!(
            "CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN moods AS mood[]; CREATE DOMAIN feeling AS mood;
            CREATE DOMAIN deep_feeling AS feeling; CREATE TABLE t (id int PRIMARY KEY, m {column});
            INSERT INTO t VALUES (1, '{value}')"
        ));

        copies_again(&db, "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "label renamed");
    }
}

#[test]
fn a_new_copy_obeys_on_warning_and_on_schema_change() {
    let db = Database::following(TABLE);
    db.sql("ALTER TABLE t ADD c int DEFAULT 7");

    db.follow(&[("on_warning.table_copied_again", json!("fail"))]);
    db.run().fails(1, &["on_warning.table_copied_again"]);
    db.follow(&[("write.on_schema_change", json!("fail"))]);
    db.run().fails(1, &["`write.on_schema_change` is `fail`"]);

    assert_eq!(db.table("lake").version(), 0);
}

#[test]
fn partitions_are_followed_as_their_table() {
    let db = Database::following(
        "CREATE TABLE t (id int PRIMARY KEY, v text, w text) PARTITION BY RANGE (id);
         CREATE TABLE p0 PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE p1 (w text, v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION p1 FOR VALUES FROM (10) TO (20);
         INSERT INTO t VALUES (1, 'v', 'w'), (2, 'v', 'w'), (11, 'v', 'w')",
    );
    applies(
        &db,
        "UPDATE t SET id = 12 WHERE id = 1; UPDATE t SET id = 1, v = 'back' WHERE id = 11; INSERT INTO p1 VALUES ('w', 'v', 13)",
    );
    applies(&db, "CREATE TABLE p2 PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 'v', 'w')");
    applies(&db, "TRUNCATE p0");
    applies(
        &db,
        "CREATE TABLE p5 PARTITION OF t FOR VALUES FROM (50) TO (60); INSERT INTO t VALUES (51); DROP TABLE p5",
    );

    let attach = "ALTER TABLE t ATTACH PARTITION p3 FOR VALUES FROM (30) TO (40)";
    copies_again(
        &db,
        &format!("BEGIN; CREATE TABLE p3 (LIKE t); INSERT INTO p3 VALUES (31); {attach}; COMMIT"),
        "was attached",
    );
    copies_again(&db, &format!("ALTER TABLE t DETACH PARTITION p3; UPDATE p3 SET v = 'away'; {attach}"), "detached");
    copies_again(&db, "DROP TABLE p1", "detached or dropped");
    copies_again(&db, "ALTER TABLE t ADD n int DEFAULT 1", "gained the column");
}

#[test]
fn partitions_that_each_have_their_own_key_are_not_merged_by_it() {
    let db = Database::following(
        "CREATE TABLE t (id int, region int) PARTITION BY LIST (region);
         CREATE TABLE a PARTITION OF t (PRIMARY KEY (id)) FOR VALUES IN (1);
         CREATE TABLE b PARTITION OF t (PRIMARY KEY (id)) FOR VALUES IN (2); INSERT INTO t VALUES (1, 1)",
    );

    applies(&db, "INSERT INTO t VALUES (1, 2)");
}

#[test]
fn a_generated_column_is_loaded_only_if_the_log_has_it() {
    let db = Database::with(
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO t VALUES (1)",
    );
    let is_logged = db.sql("SELECT current_setting('server_version_num')::int >= 180000") == "t";
    db.follow(&[]);

    assert_eq!(db.run().ok().codes().contains(&"generated_column"), !is_logged);
    db.sql("INSERT INTO t VALUES (2)");
    db.run().ok();

    db.assert_equal(if is_logged { "t" } else { "(SELECT id FROM t) s" }, "lake");
    db.sql("ALTER TABLE t ALTER twice DROP EXPRESSION");
    assert_eq!(db.sync().codes().contains(&"table_copied_again"), !is_logged);
}
