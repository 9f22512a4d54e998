//! The kind of an error says whether running again can help.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::database::{Database, Product};
use super::relay::{Relay, Verdict};

test_on!(all: a_wrong_name_or_statement_is_not_worth_retrying, a_value_that_cannot_be_computed_is_a_data_error);
test_on!(servers:
    a_refused_login_or_permission_is_not_worth_retrying,
    a_refused_or_lost_connection_is_worth_retrying,
    a_lock_that_times_out_is_worth_retrying,
);

/// The `error.kind` of a full load with these settings.
#[track_caller]
fn kind_of_failure(db: &Database, settings: &[(&str, Value)]) -> String {
    db.full(&[&[("source.retries", json!(0))], settings].concat());
    let run = db.run();
    let kind = run.report()["error"]["kind"].as_str().unwrap_or_else(|| panic!("{run:?}"));
    assert_eq!(run.code, if kind == "config" { 2 } else { 1 });
    kind.to_owned()
}

fn query(sql: &str) -> [(&'static str, Value); 2] {
    [("source.table", Value::Null), ("source.query", json!(sql))]
}

fn connection(string: String) -> [(&'static str, Value); 1] {
    [("source.connection", json!(string))]
}

fn a_wrong_name_or_statement_is_not_worth_retrying(db: &Database) {
    db.sql("CREATE TABLE t (id integer)");
    db.write("libbroken.so", "not a library");

    for sql in
        ["SELECT nope FROM t", "SELECT * FROM nope", "SELEC 1", "SELECT nope(id) AS n FROM t", "SELECT * FROM no.t"]
    {
        assert_eq!(kind_of_failure(db, &query(sql)), "config", "{sql}");
    }
    assert_eq!(kind_of_failure(db, &[("source.table", json!("nope"))]), "config");
    for string in [
        db.connection().replace("Database=", "Database=nope"),
        "Driver=nope".to_owned(),
        "DSN=nope".to_owned(),
        format!("Driver={}", db.path("libbroken.so").display()),
    ] {
        assert_eq!(kind_of_failure(db, &connection(string.clone())), "config", "{string}");
    }
}

fn a_value_that_cannot_be_computed_is_a_data_error(db: &Database) {
    db.sql("CREATE TABLE t (c bigint); INSERT INTO t VALUES (-9223372036854775807 - 1)");

    assert_eq!(kind_of_failure(db, &query("SELECT c FROM t WHERE abs(c) = 0")), "data");
}

fn a_refused_login_or_permission_is_not_worth_retrying(db: &Database) {
    db.sql("CREATE TABLE t (id integer); CREATE TABLE allowed (id integer)");
    db.sql("CREATE USER stranger; GRANT SELECT ON allowed TO stranger");
    let login = |user: &str| connection(db.connection().replace(db.pick("=postgres", "=root", ""), user));

    for user in ["=stranger", "=nobody", "=guarded;Pwd=wrong"] {
        assert_eq!(kind_of_failure(db, &login(user)), "config", "{user}");
    }
}

fn a_refused_or_lost_connection_is_worth_retrying(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
    // Its port is taken, and nothing listens on it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    assert_eq!(kind_of_failure(db, &connection(db.connection_at(closed.local_addr().unwrap().port()))), "io");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let [unanswered] = connection(db.connection_at(silent.local_addr().unwrap().port()));
    assert_eq!(kind_of_failure(db, &[unanswered, ("source.connect_timeout", json!("200ms"))]), "io");

    for statement in ["WHERE 1 = 0", "highwater_0"] {
        let judge = move |_, message: &str| if message.contains(statement) { Verdict::Cut } else { Verdict::Pass };
        let relay = Relay::to(db.port(), judge);

        assert_eq!(kind_of_failure(db, &connection(db.connection_at(relay.port))), "io", "{statement}");
    }
}

fn a_lock_that_times_out_is_worth_retrying(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY)");
    let impatient = db.pick(";ConnSettings=SET lock_timeout = 50", ";INITSTMT=SET lock_wait_timeout = 1", "");
    let _lock = db.hold(db.pick("BEGIN; LOCK TABLE t", "LOCK TABLES t WRITE", ""));

    assert_eq!(kind_of_failure(db, &connection(db.connection() + impatient)), "io");
}

#[test]
fn a_locked_sqlite_file_is_worth_retrying() {
    let db = Database::new(Product::Sqlite);
    db.sql("CREATE TABLE t (id integer PRIMARY KEY)");
    let _lock = db.hold("BEGIN EXCLUSIVE");

    assert_eq!(kind_of_failure(&db, &connection(db.connection() + ";Timeout=50")), "io");
}
