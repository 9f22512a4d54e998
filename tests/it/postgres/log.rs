//! Rows through the log: their order, their keys, and values that are not sent.

use super::*;

const PLAIN: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, 'old' FROM generate_series(1, 5) n";

/// Runs after `sql`, and checks that the log alone brought the target up to date.
#[track_caller]
pub fn applies(db: &Database, sql: &str) -> crate::support::Outcome {
    db.sql(sql);
    let outcome = db.sync();
    assert!(!outcome.codes().contains(&"table_copied_again"), "{sql}: {}", outcome.stderr);
    outcome
}

#[test]
fn changes_are_applied_once_and_then_confirmed_to_the_server() {
    let db = Database::following(PLAIN);

    let outcome = applies(
        &db,
        "INSERT INTO t VALUES (6, 'new'); UPDATE t SET v = NULL WHERE id = 1; DELETE FROM t WHERE id = 2;
         BEGIN; DELETE FROM t; ROLLBACK;
         BEGIN; INSERT INTO t VALUES (7, 'a'); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; DELETE FROM t WHERE id = 7; COMMIT",
    );

    assert_eq!(["inserted", "updated", "deleted"].map(|count| outcome.target(count)), [1, 1, 1]);
    assert_eq!(outcome.rows("read"), 5);
    assert_eq!(db.of_slot(&format!("confirmed_flush_lsn = '{}'", outcome.mark().unwrap())), "t");
    assert_eq!(db.sync().rows("read"), 0);
}

#[test]
fn a_transaction_counts_from_its_commit_however_early_it_began() {
    let db = Database::on(Server::start(), PLAIN);
    db.follow(&[]);
    db.sync();
    let early = db.hold("BEGIN; UPDATE t SET v = 'early' WHERE id = 1");
    assert_eq!(applies(&db, "UPDATE t SET v = 'between' WHERE id = 2").rows("read"), 1);
    db.sql("UPDATE t SET v = 'between' WHERE id = 3");

    early.end_with("UPDATE t SET v = 'last' WHERE id = 3; COMMIT");

    assert_eq!(applies(&db, "SET synchronous_commit = off; DELETE FROM t WHERE id = 4").rows("read"), 4);
}

#[test]
fn the_rows_of_one_copy_keep_their_order_and_a_key_may_change() {
    let db = Database::following(PLAIN);

    applies(
        &db,
        "BEGIN; COPY t FROM STDIN;\n10\ta\n11\tb\n\\.\nUPDATE t SET id = 12 WHERE id = 11; UPDATE t SET id = 11 WHERE id = 10;
         UPDATE t SET id = id - 1 WHERE id <= 5; INSERT INTO t VALUES (5, 'again'); COMMIT",
    );
}

#[test]
fn large_values_that_an_update_leaves_out_are_kept() {
    for identity in ["DEFAULT", "FULL"] {
        let db = Database::following(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, n int, a text, b text); ALTER TABLE t REPLICA IDENTITY {identity};
             INSERT INTO t SELECT n, 0, {}, {} FROM generate_series(1, 4) n",
            large("n"),
            large("-n")
        ));

        applies(
            &db,
            "UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET a = NULL WHERE id = 2; UPDATE t SET n = 2 WHERE id = 2",
        );
        applies(&db, &format!("INSERT INTO t VALUES (5, 0, {}, 'x'); UPDATE t SET n = 1 WHERE id = 5", large("5")));
        applies(
            &db,
            "UPDATE t SET id = 30 WHERE id = 3; UPDATE t SET id = 3 WHERE id = 4; UPDATE t SET id = 4 WHERE id = 30",
        );
    }
}

#[test]
fn a_large_key_that_an_update_leaves_out_still_finds_its_row() {
    let db = Database::following(&format!(
        "CREATE TABLE t (id text PRIMARY KEY, n int); ALTER TABLE t ALTER id SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (left({}, 2200), 0)",
        large("1")
    ));

    assert_eq!(applies(&db, "UPDATE t SET n = 1").target("updated"), 1);
}

#[test]
fn keys_are_the_replica_identity_or_else_the_catalogs_or_the_pipelines() {
    let db = Database::following(
        "CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL UNIQUE); ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key;
         INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    applies(&db, "UPDATE t SET id = 3 WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET code = 'c'");

    db.follow(&[("write.match_keys", json!(["id"]))]);
    db.run().fails(2, &["lacks some of `write.match_keys`", "ALTER TABLE t REPLICA IDENTITY FULL;"]);

    db.sql("ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey, DROP CONSTRAINT t_code_key");
    db.sync();
    assert_eq!(applies(&db, "UPDATE t SET code = 'd'; UPDATE t SET id = 4").rows("read"), 3);
}

#[test]
fn a_table_without_a_key_keeps_its_duplicates() {
    let db = Database::following(
        "CREATE TABLE t (n int, v text); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'a'), (1, 'a')",
    );
    assert_eq!(applies(&db, "INSERT INTO t VALUES (1, 'a'), (NULL, NULL)").rows("read"), 2);
    assert_eq!(db.verify(&[]).verdict(), "equal: 4 equal");

    db.sql("DELETE FROM t WHERE ctid = (SELECT min(ctid) FROM t)");

    assert_eq!(db.verify(&[]).verdict(), "equal: 3 equal, 1 pending");
    db.sync().says(&["is copied again, since it has no key"]);
    db.cli(&["state", "reset", "pipeline.yaml"]).ok();
    db.run().fails(1, &["could be loaded twice", "--full-refresh"]);
}

#[test]
fn rows_that_share_a_deferrable_key_for_a_while_are_not_lost() {
    let db = Database::following(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    applies(&db, "BEGIN; INSERT INTO t VALUES (9, 'x'); UPDATE t SET v = v || '!'; COMMIT; DELETE FROM t WHERE id = 9");

    for sql in
        ["UPDATE t SET id = id + 1", "BEGIN; INSERT INTO t VALUES (2, 'new'); DELETE FROM t WHERE v = 'a!'; COMMIT"]
    {
        db.sql(sql);
        db.sync().says(&["its key is deferrable"]);
    }
}

#[test]
fn truncate_voids_the_target_and_the_changes_before_it() {
    let db = Database::following(PLAIN);

    applies(&db, "INSERT INTO t VALUES (6, 'lost'); TRUNCATE t; INSERT INTO t VALUES (1, 'kept')");
    applies(&db, "TRUNCATE t");
    applies(&db, "INSERT INTO t VALUES (2, 'after')");
}

#[test]
fn truncate_flags_the_rows_of_a_target_with_soft_deletes() {
    let db = Database::with(PLAIN);
    db.follow(&[
        ("load.cdc", json!({"preset": "postgres_log", "on_delete": "soft_delete"})),
        ("write.soft_delete_column", json!("gone")),
    ]);
    db.run().ok();
    db.sql("TRUNCATE t; INSERT INTO t VALUES (1, 'kept')");

    db.run().ok();

    assert_eq!(db.table("lake").column("gone"), [false, true, true, true, true]);
}

#[test]
fn a_transaction_may_be_larger_than_memory() {
    let db = Database::with(PLAIN);
    db.follow(&[("runtime.memory", json!("16MiB"))]);
    db.sync();
    db.sql(
        "BEGIN; INSERT INTO t SELECT n, repeat(md5(n::text), 30) FROM generate_series(6, 40000) n;
        DELETE FROM t WHERE id % 100 <> 0; COMMIT",
    );

    assert_eq!(db.sync().rows("read"), 39_995 + 39_600);
}

#[test]
fn large_values_follow_their_keys_through_a_merge_that_is_larger_than_memory() {
    let db = Database::with(
        "CREATE TABLE t (id int PRIMARY KEY, wide text, body text);
         ALTER TABLE t ALTER wide SET STORAGE PLAIN, ALTER body SET STORAGE EXTERNAL;
         INSERT INTO t SELECT n, repeat(md5(n::text), 55), repeat(md5(n::text), 10) FROM generate_series(1, 3000) n",
    );
    db.follow(&[("runtime.memory", json!("16MiB"))]);
    db.sync();

    applies(&db, "UPDATE t SET id = -id; UPDATE t SET id = id + 3001; UPDATE t SET id = id + 5000 WHERE id % 2 = 0");
}

#[test]
fn a_prepared_transaction_counts_once_it_is_committed() {
    let db = Database::on(Server::start(), &format!("{PLAIN}; ALTER SYSTEM SET max_prepared_transactions = 2"));
    db.server.restart("fast");
    db.follow(&[]);
    db.sync();
    db.sql("BEGIN; DELETE FROM t WHERE id = 1; PREPARE TRANSACTION 'kept'");
    db.sql("BEGIN; DELETE FROM t WHERE id = 2; PREPARE TRANSACTION 'undone'");
    assert_eq!(applies(&db, "DELETE FROM t WHERE id = 3").rows("read"), 1);

    assert_eq!(applies(&db, "COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'undone'").rows("read"), 1);
}

#[test]
fn a_run_that_dies_or_fails_at_any_write_loses_and_repeats_nothing() {
    let db = Database::following("CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL");
    let mut n = 0;
    for kind in ["abort", "before", "after"] {
        for write in 1.. {
            n += 1;
            db.sql(&format!("INSERT INTO t VALUES ({n})"));

            let outcome = db.run_with_fault(&format!("{kind}:{write}:writes"));

            let mark = db.sync().mark().unwrap().to_owned();
            assert_eq!(db.of_slot(&format!("confirmed_flush_lsn = '{mark}'")), "t");
            if !outcome.struck() {
                assert!(write > 2);
                break;
            }
        }
    }
}

#[test]
fn a_run_that_is_overtaken_with_its_changes_spooled_puts_none_of_them_back() {
    let db = Database::following(PLAIN);
    db.sql("UPDATE t SET v = 'older' WHERE id = 1");
    let held = db.run_until_write(1);
    db.wait_until(&format!("(SELECT NOT active FROM pg_replication_slots WHERE slot_name = '{}')", db.slot()));
    db.sql("DELETE FROM t WHERE id = 1");
    db.sync();

    held.release().fails(3, &[]);

    db.sync();
}

#[test]
fn verify_takes_what_the_log_still_has_for_pending() {
    let db = Database::following(PLAIN);
    db.sql("INSERT INTO t VALUES (6, 'new'); DELETE FROM t WHERE id = 1; UPDATE t SET v = 'new' WHERE id = 2");
    assert_eq!(db.verify(&[]).verdict(), "equal: 3 equal, 3 pending");
    db.sync();

    db.python("from deltalake import DeltaTable; DeltaTable('lake').delete('id = 3')");

    assert_eq!(db.verify(&[]).verdict(), "different: 4 equal, 1 missing");
    db.verify(&["--repair"]).ok();
    applies(&db, "DELETE FROM t WHERE id = 4");
}

#[test]
fn a_quiet_table_commits_seldom_and_lets_the_server_free_its_log() {
    let db = Database::on(Server::start(), &format!("{PLAIN}; CREATE TABLE busy (v text)"));
    let neighbour = Database::on(db.server.clone(), "CREATE TABLE busy (v text)");
    db.follow(&[]);
    db.sync();
    db.sql("INSERT INTO busy VALUES ('a')");
    assert!(!db.sync().committed());

    neighbour.sql("INSERT INTO busy SELECT repeat('x', 1000) FROM generate_series(1, 40000); CHECKPOINT");

    assert!(db.sync().committed());
    assert_eq!(db.of_slot("pg_current_wal_lsn() - restart_lsn < 1e6"), "t");
}

#[test]
fn a_merge_may_take_longer_than_the_server_waits_for_a_reader() {
    let db = Database::following(PLAIN);
    db.sql(&format!("ALTER DATABASE {} SET wal_sender_timeout = '1s'; DELETE FROM t WHERE id = 1", db.name));

    let held = db.run_until_write(1);
    db.wait_until(&format!("(SELECT NOT active FROM pg_replication_slots WHERE slot_name = '{}')", db.slot()));

    assert!(held.release().ok().codes().is_empty());
    db.assert_equal("t", "lake");
}

#[test]
fn a_history_has_a_version_for_each_transaction_and_keeps_them_through_a_truncate() {
    let db = Database::with(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t VALUES (1, 0, {})",
        large("1")
    ));
    db.follow(&[("write.mode", json!("history"))]);
    db.run().ok();
    db.sql("BEGIN; UPDATE t SET n = 1; UPDATE t SET n = 2; COMMIT; UPDATE t SET n = 3; UPDATE t SET id = 2");
    db.run().ok();
    let body = db.sql("SELECT body FROM t");
    let versions = || {
        let rows = db.table("lake").rows();
        assert!(rows.iter().all(|row| row["body"] == body));
        Vec::from_iter(rows.iter().map(|row| format!("{}:{}:{}", row["id"], row["n"], row["is_current"]))).join(" ")
    };
    assert_eq!(versions(), "1:0:false 1:2:false 1:3:false 2:3:true");

    db.sql("TRUNCATE t");
    db.run().ok();

    assert_eq!(versions(), "1:0:false 1:2:false 1:3:false 2:3:false");
}

#[test]
fn the_first_copy_waits_for_a_transaction_that_began_before_the_table_was_published() {
    let db = Database::on(Server::start(), "CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL");
    db.follow(&[]);
    let open = db.hold("BEGIN; INSERT INTO t VALUES (1)");

    std::thread::scope(|scope| {
        scope.spawn(|| db.run().ok());
        db.wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'transactionid')");
        open.end_with("INSERT INTO t VALUES (2); COMMIT");
    });

    assert_eq!(applies(&db, "INSERT INTO t VALUES (3)").rows("read"), 1);
}

#[test]
fn a_first_run_into_a_target_with_rows_says_that_deleted_ones_stay() {
    let db = Database::with(PLAIN);
    db.full(&[]);
    db.sync();
    db.sql("DELETE FROM t WHERE id = 1");
    db.follow(&[]);

    assert_eq!(db.run().ok().codes(), ["earlier_rows_kept"]);

    db.verify(&["--repair"]).ok();
    db.sync();
}

#[test]
fn a_table_that_moves_to_another_schema_says_so_too_and_how_to_retire_its_old_pipeline() {
    let db = Database::with(PLAIN);
    let any_schema = [("source.tables", json!(["*"]))];
    db.follow_all(&any_schema);
    db.run().ok();
    db.sql("DELETE FROM t WHERE id = 1; CREATE SCHEMA other; ALTER TABLE t SET SCHEMA other");

    db.run().ok().says(&["earlier_rows_kept", "keeps state there", "state reset"]);

    db.follow(&[("source.table", json!("other.t")), ("target.path", json!("lake/t"))]);
    db.cli(&["state", "reset", "pipeline.yaml", "--set", &format!("name={}.public.t", db.name)]).ok();
    db.follow_all(&any_schema);
    db.verify(&["--repair"]).ok();
    db.assert_equal("other.t", "lake/t");
}
