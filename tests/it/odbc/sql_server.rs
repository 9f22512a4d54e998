//! FreeTDS and Microsoft's driver against a stand-in for SQL Server, `tds_server.py`, which answers from a SQLite file.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::database::{Database, Product};
use crate::support::{Outcome, installed, python};

/// Makes a test of each function for each driver, such as `name::freetds`.
macro_rules! test_drivers {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn freetds() {
                super::$name(super::Driver::FreeTds);
            }

            #[test]
            #[ignore = "needs Microsoft's driver: scripts/setup --all"]
            fn microsoft() {
                super::$name(super::Driver::Microsoft);
            }
        }
    )+};
}

test_drivers!(
    a_result_that_ends_early_fails_the_run_and_keeps_the_mark,
    types_arrive_whole,
    text_outside_ascii_reaches_the_server_as_written,
    a_character_between_two_parts_of_a_value_is_kept,
    a_rowversion_is_a_watermark,
    a_rowversion_of_an_open_transaction_is_not_passed,
    a_rowversion_of_another_database_is_refused,
    a_database_that_is_away_is_waited_for_but_a_wrong_password_is_not,
);

#[derive(Clone, Copy)]
enum Driver {
    FreeTds,
    Microsoft,
}

/// It ends when its stdin closes.
struct StandIn {
    child: Child,
    /// A connection string without a login.
    address: String,
}

impl StandIn {
    /// Serves the tables of `db`. `settings` are those of `tds_server.py`.
    fn start(driver: Driver, db: &Database, settings: Value) -> Self {
        let mut command = python();
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/odbc/tds_server.py"));
        command.arg(db.path("source.db")).arg(settings.to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let address = match driver {
            Driver::FreeTds => format!("Driver=FreeTDS;Server=127.0.0.1;Port={port}"),
            Driver::Microsoft => {
                // It looks for its messages beside the path that it was loaded by.
                let library = installed("msodbcsql/driver.so").canonicalize().unwrap();
                format!("Driver={};Server=127.0.0.1,{port};Encrypt=no", library.display())
            }
        };
        Self { child, address }
    }

    /// The setting that logs in to it, with a password outside ASCII.
    fn login(&self) -> (&'static str, Value) {
        ("source.connection", json!(format!("{};Uid=etl;Pwd=pässwort", self.address)))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

fn tables(sql: &str) -> Database {
    let db = Database::new(Product::Sqlite);
    db.sql(sql);
    db
}

fn a_result_that_ends_early_fails_the_run_and_keeps_the_mark(driver: Driver) {
    // Rows of bounded columns are fetched in blocks of 1,024, and others one by one.
    for note in ["nvarchar(20)", "nvarchar(-1)"] {
        let db = tables(&format!("CREATE TABLE t (id int, c int, note {note}); INSERT INTO t VALUES (0, 0, '')"));
        let run = |settings| {
            let server = StandIn::start(driver, &db, settings);
            db.incremental(&[server.login()]);
            db.run()
        };
        run(json!({})).ok();
        // The highest watermark comes first, so a run that took a part for the whole would never see the rest.
        db.fill(2000, "n, 3000 - n, 'a note'");

        for (fault, kind) in [("deadlock", "io"), ("conversion", "data"), ("cut", "io")] {
            for rows in [0, 1024, 1500] {
                let failed = run(json!({"fault": fault, "fault_after": rows})).fails(1, &["reading table `t`"]);

                assert_eq!(failed.report()["error"]["kind"], kind, "{note}: {fault} after {rows}: {failed:?}");
                assert_eq!((failed.mark(), db.ids()), (Some("0"), vec![0]));
            }
        }

        run(json!({})).ok();
        assert_eq!(db.ids(), Vec::from_iter(0..=2000));
    }
}

fn types_arrive_whole(driver: Driver) {
    let bounded = [
        ("bigint", "-9223372036854775808", json!(i64::MIN)),
        ("bit", "1", json!(true)),
        ("float", "0.1 + 0.2", json!(0.1 + 0.2)),
        ("decimal(19, 4)", "-12.5", json!("-12.5000")),
        ("date", "'0001-01-01'", json!("0001-01-01")),
        ("datetime2", "'9999-12-31 23:59:59.999999'", json!("9999-12-31T23:59:59.999999")),
        ("nvarchar(4)", "'😀😀'", json!("😀😀")),
        ("varchar(9)", "'é😀中'", json!("é😀中")),
        ("varbinary(4)", "x'00ff0000'", json!("00ff0000")),
        ("rowversion", "2001", json!("00000000000007d1")),
    ];
    let unbounded = [("nvarchar(-1)", "''", json!("")), ("varbinary(-1)", "zeroblob(9000)", json!("00".repeat(9000)))];
    for cases in [bounded.to_vec(), [&bounded[..], &unbounded].concat()] {
        let columns: String = cases.iter().enumerate().map(|(at, (kind, ..))| format!(", c{at} {kind}")).collect();
        let values: String = cases.iter().map(|(_, value, _)| format!(", {value}")).collect();
        let db = tables(&format!("CREATE TABLE t (id int{columns}); INSERT INTO t VALUES (1{values})"));
        db.sql("INSERT INTO t (id) VALUES (2)");
        let server = StandIn::start(driver, &db, json!({}));
        db.full(&[server.login()]);

        db.run().ok();

        let rows = db.loaded();
        for (at, (kind, _, value)) in cases.iter().enumerate() {
            let name = format!("c{at}");
            assert_eq!((&rows[0][&name], &rows[1][&name]), (value, &Value::Null), "{kind}");
        }
    }
}

fn text_outside_ascii_reaches_the_server_as_written(driver: Driver) {
    let db = tables("CREATE TABLE Städte (id int, city nvarchar(20), Größe int)");
    db.sql("INSERT INTO Städte VALUES (1, 'München', 5), (2, 'MÃ¼nchen', 6), (3, '東京😀', 7)");
    let server = StandIn::start(driver, &db, json!({}));
    let query = "SELECT * FROM Städte WHERE city IN (N'München', N'東京😀')";
    db.full(&[server.login(), ("source.table", Value::Null), ("source.query", json!(query))]);

    db.run().ok();

    assert_eq!(
        db.loaded(),
        [json!({"id": 1, "city": "München", "Größe": 5}), json!({"id": 3, "city": "東京😀", "Größe": 7})]
    );
    db.full(&[server.login(), ("source.table", json!("Dörfer"))]);
    db.run().fails(2, &["no such table: Dörfer"]);
}

fn a_character_between_two_parts_of_a_value_is_kept(driver: Driver) {
    for (kind, lengths) in [("varchar(8000)", [127, 128, 4095, 7990]), ("varchar(-1)", [127, 8191, 8192, 16_383])] {
        let texts = lengths.map(|length| "a".repeat(length) + "😀bbbb");
        let db = tables(&format!("CREATE TABLE t (id int, c {kind})"));
        for (id, text) in texts.iter().enumerate() {
            db.insert(&format!("({id}, '{text}')"));
        }
        let server = StandIn::start(driver, &db, json!({}));
        db.full(&[server.login()]);

        db.run().ok();

        assert!(db.loaded().iter().map(|row| row["c"].as_str().unwrap()).eq(&texts), "{kind}");
    }
}

fn a_rowversion_is_a_watermark(driver: Driver) {
    let db = tables("CREATE TABLE t (id int, c rowversion); INSERT INTO t VALUES (1, 255), (2, 256)");
    let server = StandIn::start(driver, &db, json!({}));
    db.incremental(&[server.login(), ("write.mode", json!("merge")), ("write.match_keys", json!(["id"]))]);
    assert_eq!(db.run().ok().mark(), Some("256"));
    db.sql("UPDATE t SET c = 5000000000 WHERE id = 1");

    let second = db.run().ok();

    assert_eq!((second.rows("read"), second.mark()), (1, Some("5000000000")));
    assert_eq!(db.loaded(), [json!({"id": 1, "c": 5_000_000_000_i64}), json!({"id": 2, "c": 256})]);
    assert!(!db.run().ok().committed());
}

fn a_rowversion_of_an_open_transaction_is_not_passed(driver: Driver) {
    let db = tables("CREATE TABLE t (id int, c rowversion); INSERT INTO t VALUES (1, 10), (3, 12)");
    let during = StandIn::start(driver, &db, json!({"min_active_rowversion": 11}));
    db.incremental(&[during.login()]);
    assert_eq!(db.run().ok().mark(), Some("10"));
    db.insert("(2, 11)");
    let after = StandIn::start(driver, &db, json!({"min_active_rowversion": 13}));
    db.incremental(&[after.login()]);

    assert_eq!(db.run().ok().mark(), Some("12"));

    assert_eq!(db.ids(), [1, 2, 3]);
}

fn a_rowversion_of_another_database_is_refused(driver: Driver) {
    let db = tables("CREATE TABLE t (id int, c rowversion)");
    let server = StandIn::start(driver, &db, json!({}));

    db.incremental(&[server.login(), ("source.table", json!("archive.dbo.t"))]);
    db.run().fails(2, &["Database=archive"]);

    db.incremental(&[server.login(), ("source.table", json!("SHOP.dbo.t"))]);
    db.run().ok();
}

fn a_database_that_is_away_is_waited_for_but_a_wrong_password_is_not(driver: Driver) {
    let db = tables("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    // One more than the retries of other databases.
    let server = StandIn::start(driver, &db, json!({"unavailable_logins": 4}));
    db.full(&[server.login()]);

    db.run().ok();

    assert_eq!(db.ids(), [1]);
    db.full(&[("source.connection", json!(format!("{};Uid=etl;Pwd=wrong", server.address)))]);
    assert!(!db.run().fails(2, &["Login failed"]).stderr.contains("attempts"));
}

mod an_access_token_logs_in_and_appears_nowhere {
    use super::*;

    #[test]
    #[ignore = "needs Microsoft's driver: scripts/setup --all"]
    fn microsoft() {
        let db = tables("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
        let server = StandIn::start(Driver::Microsoft, &db, json!({"password": "eyJ.hunter2"}));
        for (token, code) in [("eyJ.hunter3", 2), ("eyJ.hunter2", 0)] {
            db.full(&[("source.connection", json!(server.address)), ("source.access_token", json!(token))]);

            let run = Outcome::of(db.command(&["run", "pipeline.yaml", "--json"]).env("RUST_LOG", "trace"));

            assert!(!format!("{:?}", run.fails(code, &[])).contains("hunter"));
        }
        assert_eq!(db.ids(), [1]);
    }
}

#[test]
fn an_access_token_is_refused_for_a_driver_that_would_ignore_it() {
    let db = tables("CREATE TABLE t (id int)");
    for connection in [db.connection(), "Driver=FreeTDS".to_owned()] {
        db.full(&[("source.connection", json!(connection)), ("source.access_token", json!("eyJ.token"))]);

        db.run().fails(2, &["`access_token`", "Microsoft's"]);
    }
}
