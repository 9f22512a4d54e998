//! An empty database of one's own, and a project that reads it.

use std::io::{BufRead, BufReader, Write};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::servers::{mariadb, mysql, postgres};
use crate::support::{Project, installed};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Postgres,
    MariaDb,
    /// With its own driver, Connector/ODBC.
    MySql,
    Sqlite,
}

#[derive(Clone)]
pub struct Database {
    pub product: Product,
    pub name: String,
    project: Arc<Project>,
}

/// An open session of a database's client.
pub struct Held(Child);

impl Drop for Held {
    fn drop(&mut self) {
        // Waiting closes the client's input, which ends it.
        let _ = self.0.wait();
    }
}

impl Deref for Database {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Database {
    pub fn new(product: Product) -> Self {
        Self::with_options(product, if product == Product::MariaDb { "CHARACTER SET utf8mb4" } else { "" })
    }

    /// `options` end the `CREATE DATABASE`.
    pub fn with_options(product: Product, options: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let home = if product == Product::Postgres { "postgres" } else { "mysql" };
        // The C library then overwrites memory that is freed, so that a driver which still reads it shows.
        let project = Project::new().with_env("LC_ALL", "C").with_env("MALLOC_PERTURB_", "65");
        let mut database = Self { product, name: home.to_owned(), project: Arc::new(project) };
        if product != Product::Sqlite {
            database.sql(&format!("CREATE DATABASE {name} {options}"));
        }
        database.name = name;
        database
    }

    /// The one of three spellings that is this product's. MySQL's is that of MariaDB.
    pub fn pick<T>(&self, postgres: T, mariadb: T, sqlite: T) -> T {
        match self.product {
            Product::Postgres => postgres,
            Product::MariaDb | Product::MySql => mariadb,
            Product::Sqlite => sqlite,
        }
    }

    pub fn port(&self) -> u16 {
        match self.product {
            Product::Postgres => postgres().port,
            Product::MySql => mysql().port,
            _ => mariadb().port,
        }
    }

    pub fn connection(&self) -> String {
        if self.product == Product::Sqlite {
            return "Driver=SQLite3;Database=source.db".to_owned();
        }
        self.connection_at(self.port())
    }

    pub fn connection_at(&self, port: u16) -> String {
        let driver = match self.product {
            // The server has no TLS, so a password is sent under its public key.
            Product::MySql => format!("{};GET_SERVER_PUBLIC_KEY=1", installed("mysql/lib/libmyodbc9w.so").display()),
            _ => self.pick("{PostgreSQL Unicode}", "{MariaDB Unicode}", "").to_owned(),
        };
        let user = self.pick("postgres", "root", "");
        format!("Driver={driver};Server=127.0.0.1;Port={port};Database={};Uid={user}", self.name)
    }

    /// Runs SQL with the product's own client, in UTC, and gives what it printed. `TS` is a timestamp without a zone,
    /// and names are quoted with `"`.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let output = self.client(sql).wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Runs SQL that prints nothing, and keeps its session, with its locks, until the result is dropped.
    pub fn hold(&self, sql: &str) -> Held {
        let mut client = self.client(&format!("{sql}; SELECT 'held'"));
        let mut line = String::new();
        BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line.trim(), "held");
        Held(client)
    }

    /// The product's own client, which has been sent `sql` and waits for more.
    fn client(&self, sql: &str) -> Child {
        let sql = sql.replace(" TS", self.pick(" timestamp", " datetime(6)", " datetime"));
        let mut command = Command::new(self.pick("psql", "mariadb", "sqlite3"));
        let setup = match self.product {
            Product::Postgres => {
                command.args(["-XqAt", "-vON_ERROR_STOP=1", "-h127.0.0.1", "-Upostgres"]);
                command.args(["-p", &self.port().to_string(), &self.name]).env("PGCLIENTENCODING", "UTF8");
                "SET TIME ZONE 'UTC'; SET DateStyle = 'ISO';"
            }
            Product::MariaDb | Product::MySql => {
                command.args(["--no-defaults", "-Nrn", "-h127.0.0.1", "-uroot", "--default-character-set=utf8mb4"]);
                command.args(["-P", &self.port().to_string(), &self.name]);
                "SET time_zone = '+00:00', sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT';"
            }
            Product::Sqlite => {
                command.args(["-bail", "-cmd", ".timeout 60000"]).arg(self.path("source.db"));
                ""
            }
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut client = command.spawn().expect("the database's client is missing: run scripts/setup");
        writeln!(client.stdin.as_mut().unwrap(), "{setup}\n{sql};").unwrap();
        client
    }

    /// Inserts into `t` the `values`, which may use `n`, for each `n` from 1 to `count`.
    #[track_caller]
    pub fn fill(&self, count: usize, values: &str) {
        self.sql(&format!(
            "INSERT INTO t WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}) \
             SELECT {values} FROM s"
        ));
    }

    /// Makes the table `t` of a key `id` and an indexed column `c`, and a pipeline that appends by `c`.
    #[track_caller]
    pub fn table_by(&self, c: &str, settings: &[(&str, Value)]) {
        self.sql(&format!("CREATE TABLE t (id integer PRIMARY KEY, c {c}); CREATE INDEX t_c ON t (c)"));
        self.incremental(settings);
    }

    #[track_caller]
    pub fn insert(&self, rows: &str) {
        self.sql(&format!("INSERT INTO t VALUES {rows}"));
    }

    /// Writes a pipeline that loads all of `t`, changed by `settings`, whose keys are like `source.table`.
    pub fn full(&self, settings: &[(&str, Value)]) {
        let mut pipeline = json!({
            "source": {"type": "odbc", "connection": self.connection(), "table": "t"},
            "target": {"type": "delta", "path": "lake"},
        });
        for (path, value) in settings {
            let (block, key) = path.split_once('.').unwrap();
            pipeline[block][key] = value.clone();
            pipeline[block].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        self.write("pipeline.yaml", serde_json::to_string_pretty(&pipeline).unwrap());
    }

    /// Like [`full`](Self::full), but it appends by `c`.
    pub fn incremental(&self, settings: &[(&str, Value)]) {
        let load = [("load.mode", json!("incremental_watermark")), ("load.watermark_column", json!("c"))];
        self.full(&[&load, settings].concat());
    }

    #[track_caller]
    pub fn loaded(&self) -> Vec<Value> {
        self.table("lake").rows()
    }

    /// The `id` of each row of the target, sorted.
    #[track_caller]
    pub fn ids(&self) -> Vec<i64> {
        self.table("lake").column("id").iter().map(|id| id.as_i64().unwrap()).collect()
    }
}
