//! An empty database of one's own, and a project that reads it.

use std::io::{BufRead, BufReader, Write};
use std::ops::Deref;
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::*;
use crate::support::{Outcome, Project, sorted};

pub struct Database {
    pub server: Arc<Server>,
    /// It is the pipeline's name too, since slots are named for the whole server.
    pub name: String,
    project: Project,
}

/// An open session.
pub struct Session(Child);

impl Session {
    /// Runs `sql`, and leaves.
    pub fn end_with(mut self, sql: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{sql};").unwrap();
        assert!(self.0.wait().unwrap().success());
    }
}

impl Deref for Database {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Database {
    /// On the shared server, with what `sql` makes.
    #[track_caller]
    pub fn with(sql: &str) -> Self {
        Self::on(Server::shared(), sql)
    }

    #[track_caller]
    pub fn on(server: Arc<Server>, sql: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let mut database = Self { server, name: "postgres".to_owned(), project: Project::new() };
        database.sql(&format!("CREATE DATABASE {name}"));
        database.name = name;
        database.sql(sql);
        database
    }

    /// With the table `t` of `sql` copied by a first run.
    #[track_caller]
    pub fn following(sql: &str) -> Self {
        let database = Self::with(sql);
        database.follow(&[]);
        database.sync();
        database
    }

    /// Its slots go with it.
    pub fn drop_from_server(&self) {
        self.try_sql(&format!("\\connect postgres\nDROP DATABASE {} WITH (FORCE)", self.name));
    }

    pub fn url(&self, login: &str) -> String {
        format!("postgres://{login}@127.0.0.1:{}/{}", self.server.port, self.name)
    }

    /// The default name of the slot and of the publication.
    pub fn slot(&self) -> String {
        format!("highwater_{}", self.name)
    }

    /// A column of `pg_replication_slots`, or an expression over them.
    #[track_caller]
    pub fn of_slot(&self, what: &str) -> String {
        self.sql(&format!("SELECT {what} FROM pg_replication_slots WHERE slot_name = '{}'", self.slot()))
    }

    /// Runs SQL, and gives what it printed.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        let output = self.try_sql(sql);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn try_sql(&self, sql: &str) -> Output {
        self.client(sql).wait_with_output().unwrap()
    }

    /// Runs SQL that prints nothing, and keeps its session.
    pub fn hold(&self, sql: &str) -> Session {
        let mut client = self.client(&format!("{sql}; SELECT 'held'"));
        let mut line = String::new();
        BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line.trim(), "held");
        Session(client)
    }

    /// Waits until `condition` holds.
    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        for _ in 0..3000 {
            if self.sql(&format!("SELECT {condition}")) == "t" {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        panic!("never held: {condition}");
    }

    fn client(&self, sql: &str) -> Child {
        let mut command = Command::new("psql");
        command.args(["-XqAt", "-vON_ERROR_STOP=1", "-Upostgres", "-h"]).arg(&self.server.folder);
        command.args(["-p", &self.server.port.to_string(), &self.name]).env("PGCLIENTENCODING", "UTF8");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut client = command.spawn().expect("psql is missing: run scripts/setup");
        // It has gone already if the server is down, and its status says so.
        let _ = writeln!(client.stdin.as_mut().unwrap(), "SET TIME ZONE 'UTC'; SET DateStyle = 'ISO';\n{sql};");
        client
    }

    /// Writes a pipeline that loads all of `t`, changed by `settings`, whose keys are like `source.table`.
    pub fn full(&self, settings: &[(&str, Value)]) {
        let mut pipeline = json!({
            "name": self.name,
            "source": {"type": "postgres", "connection": self.url("postgres"), "table": "t"},
            "target": {"type": "delta", "path": "lake"},
        });
        for (path, value) in settings {
            let (block, key) = path.split_once('.').unwrap();
            pipeline[block][key] = value.clone();
            pipeline[block].as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        self.write("pipeline.yaml", serde_json::to_string_pretty(&pipeline).unwrap());
    }

    /// Like [`full`](Self::full), but by the watermark `c`.
    pub fn incremental(&self, settings: &[(&str, Value)]) {
        let load = [("load.mode", json!("incremental_watermark")), ("load.watermark_column", json!("c"))];
        self.full(&[&load, settings].concat());
    }

    /// Like [`full`](Self::full), but by the log.
    pub fn follow(&self, settings: &[(&str, Value)]) {
        let load = [("load.mode", json!("cdc")), ("load.cdc", json!({"preset": "postgres_log"}))];
        self.full(&[&load, settings].concat());
    }

    /// Like [`follow`](Self::follow), for every table, each into `lake/NAME`.
    pub fn follow_all(&self, settings: &[(&str, Value)]) {
        let set = [
            ("source.table", Value::Null),
            ("source.tables", json!(["public.*"])),
            ("target.path", json!("lake/${table}")),
        ];
        self.follow(&[&set, settings].concat());
    }

    /// Runs, and checks that the target then equals `t`.
    #[track_caller]
    pub fn sync(&self) -> Outcome {
        let outcome = self.run().ok();
        self.assert_equal("t", "lake");
        outcome
    }

    /// For columns whose JSON is the same on both sides. One that has only NULLs need not be in the target.
    #[track_caller]
    pub fn assert_equal(&self, from: &str, target: &str) {
        let tidy = |rows: Vec<Value>| {
            let without_nulls = |mut row: Value| {
                row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
                row.sort_all_objects();
                row.to_string().into()
            };
            sorted(rows.into_iter().map(without_nulls))
        };
        let source = self.sql(&format!("SELECT coalesce(json_agg(r), '[]') FROM (SELECT * FROM {from}) r"));
        let (source, loaded) = (tidy(serde_json::from_str(&source).unwrap()), tidy(self.table(target).rows()));
        let only_in = |ours: &[Value], theirs: &[Value]| -> Vec<String> {
            let rows = ours.iter().filter(|row| !theirs.contains(row)).take(5);
            rows.map(|row| row.as_str().unwrap().chars().take(200).collect()).collect()
        };
        assert!(
            source == loaded,
            "{from} has {} rows, and its target {}. Missing: {:?}. Extra: {:?}",
            source.len(),
            loaded.len(),
            only_in(&source, &loaded),
            only_in(&loaded, &source)
        );
    }
}
