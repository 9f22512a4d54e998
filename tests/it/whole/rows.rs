//! The rows of the model, as a source is given them and as the target gives them back.

use std::process::Command;

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDateTime};
use fastrand::Rng;
use serde_json::{Value, json};

use super::setup::{Format, Setup};
use crate::postgres::Database;
use crate::support::*;

/// The start of 2026, from which watermarks count their seconds.
const EPOCH: i64 = 1_767_225_600;

/// A number, in halves, so that a fraction compares exactly.
pub type Halves = i64;

/// The key that is never deleted or filtered out, so that no source is ever empty.
pub const LASTING_KEY: Halves = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub k: Halves,
    /// The watermark, in seconds.
    pub w: i64,
    pub v: Option<Halves>,
    pub t: Option<&'static str>,
    /// Whether it has a value in `x`, the column that a source may gain.
    pub x: bool,
}

const TEXTS: [Option<&str>; 5] = [Some("a"), Some("a"), Some("b"), Some("skip"), None];

/// The type that the numbers of a column need.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
enum Width {
    #[default]
    Int,
    Long,
    Double,
}

impl Width {
    fn wider(self) -> Self {
        if self == Self::Int { Self::Long } else { Self::Double }
    }

    fn draw(self, random: &mut Rng, small: Halves) -> Halves {
        match (self, random.u8(..4)) {
            (Self::Long | Self::Double, 0) => 10_000_000_000,
            (Self::Double, 1) => 5,
            _ => 2 * random.i64(0..small),
        }
    }

    fn arrow(self) -> DataType {
        [DataType::Int32, DataType::Int64, DataType::Float64][self as usize].clone()
    }

    fn sql(self) -> &'static str {
        ["integer", "bigint", "double precision"][self as usize]
    }
}

/// The source's columns at one time.
#[derive(Debug, Clone, Copy, Default)]
pub struct Columns {
    k: Width,
    v: Width,
    pub has_x: bool,
}

impl Columns {
    pub fn widen_one(&mut self, random: &mut Rng) {
        let width = if random.bool() { &mut self.k } else { &mut self.v };
        *width = width.wider();
    }

    pub fn draw_row(&self, random: &mut Rng, w: i64) -> Row {
        let k = self.k.draw(random, 5);
        let v = (random.u8(..4) > 0).then(|| self.v.draw(random, 2));
        let t = if k == LASTING_KEY { Some("a") } else { TEXTS[random.usize(..TEXTS.len())] };
        Row { k, w, v, t, x: self.has_x }
    }

    /// Writes `in/NAME.*`. Each object is a [`Row::to_json`], and either all have an `op` or none.
    pub fn write_file(&self, project: &Project, format: Format, name: &str, objects: &[Value]) {
        let mut columns = vec![
            ("k", self.k.arrow()),
            ("w", DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))),
            ("v", self.v.arrow()),
            ("t", DataType::Utf8),
        ];
        columns.extend(
            ["x", "op"].into_iter().filter(|name| objects[0].get(name).is_some()).map(|name| (name, DataType::Utf8)),
        );
        match format {
            Format::Json => project.write_rows(&format!("in/{name}.jsonl"), objects.to_vec()),
            Format::Parquet => project.write_parquet(&format!("in/{name}.parquet"), &batch(&columns, objects)),
            Format::Csv => {
                let names = Vec::from_iter(columns.iter().map(|(name, _)| *name));
                let line =
                    |object: &Value| Vec::from_iter(names.iter().map(|name| plain(&object[name]))).join(",") + "\n";
                let lines: String = objects.iter().map(line).collect();
                project.write(&format!("in/{name}.csv"), format!("{}\n{lines}", names.join(",")));
            }
        }
    }

    /// Brings the table `s` to these columns, and then to these rows in one transaction.
    pub fn write_to_postgres(&self, database: &Database, rows: &[Row]) {
        let (k, v) = (self.k.sql(), self.v.sql());
        let (add_x, x, new_x) =
            if self.has_x { (", ADD IF NOT EXISTS x text", ", x", ", excluded.x") } else { ("", "", "") };
        // It makes the key anew, after which a follower of the log starts over.
        let is_as_at_first = (self.k, self.v, self.has_x) == (Width::Int, Width::Int, false);
        let alter = if is_as_at_first {
            String::new()
        } else {
            format!("ALTER TABLE s ALTER k TYPE {k}, ALTER v TYPE {v}{add_x};")
        };
        let keys = Vec::from_iter(rows.iter().map(|row| number(row.k).to_string())).join(", ");
        database.sql(&format!(
            "CREATE TABLE IF NOT EXISTS s (k {k} PRIMARY KEY, w timestamp, v {v}, t text);
             {alter}
             BEGIN;
             DELETE FROM s WHERE k NOT IN ({keys});
             INSERT INTO s VALUES {} ON CONFLICT (k)
             DO UPDATE SET (k, w, v, t{x}) = (s.k, excluded.w, excluded.v, excluded.t{new_x}) WHERE s IS DISTINCT FROM excluded;
             COMMIT",
            tuples(rows),
        ));
    }

    /// Makes the table `s` of `source.db` anew.
    pub fn write_to_sqlite(&self, project: &Project, rows: &[Row]) {
        let sql = format!(
            "PRAGMA synchronous = OFF; DROP TABLE IF EXISTS s; \
             CREATE TABLE s (k {} PRIMARY KEY NOT NULL, w datetime, v {}, t text{}); INSERT INTO s VALUES {}",
            self.k.sql(),
            self.v.sql(),
            if self.has_x { ", x text" } else { "" },
            tuples(rows),
        );
        let status = Command::new("sqlite3").arg(project.path("source.db")).arg(sql).status();
        assert!(status.expect("sqlite3 is missing: run scripts/setup").success());
    }
}

/// What follows `VALUES`.
fn tuples(rows: &[Row]) -> String {
    let literal = |value: &Value| if value.is_null() { "NULL".to_owned() } else { format!("'{}'", plain(value)) };
    let tuple = |row: &Row| {
        let mut object = row.to_json();
        object["w"] = json!(time(row.w));
        format!("({})", Vec::from_iter(object.as_object().unwrap().values().map(literal)).join(", "))
    };
    Vec::from_iter(rows.iter().map(tuple)).join(", ")
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A watermark, as `--from` takes it.
pub fn time(seconds: i64) -> String {
    DateTime::from_timestamp(EPOCH + seconds, 0).unwrap().format("%Y-%m-%d %H:%M:%S").to_string()
}

/// A stored timestamp, with or without its zone.
pub fn instant(value: &Value) -> NaiveDateTime {
    value.as_str().unwrap().trim_end_matches('Z').replace(' ', "T").parse().unwrap()
}

fn number(halves: Halves) -> Value {
    if halves % 2 == 0 { json!(halves / 2) } else { json!(halves as f64 / 2.0) }
}

fn halves(value: &Value) -> Option<Halves> {
    let doubled = plain(value).parse::<f64>().ok()? * 2.0;
    assert_eq!(doubled.fract(), 0.0, "{value}");
    Some(doubled as Halves)
}

impl Row {
    pub fn first(w: i64) -> Self {
        Self { k: LASTING_KEY, w, v: Some(2), t: Some("a"), x: false }
    }

    /// Whether `transform` lets it through.
    pub fn passes(&self, setup: &Setup) -> bool {
        !setup.transform_steps || if setup.partial_updates { self.k != 0 } else { self.t != Some("skip") }
    }

    /// What tells one version of a key from the next: all but the watermark.
    pub fn values(&self) -> Self {
        Self { w: 0, ..*self }
    }

    pub fn to_json(self) -> Value {
        let w = time(self.w).replace(' ', "T") + "Z";
        let mut object = json!({"k": number(self.k), "w": w, "v": self.v.map(number), "t": self.t});
        if self.x {
            object["x"] = json!("new");
        }
        object
    }

    pub fn of_target(setup: &Setup, stored: &Value) -> Self {
        let v = halves(&stored["v"]);
        if setup.transform_steps {
            assert_eq!(halves(&stored["twice"]), v.map(|v| 2 * v), "{stored}");
        }
        let t = TEXTS.into_iter().find(|text| *text == stored[setup.text_column()].as_str()).unwrap();
        let w = instant(&stored["w"]).and_utc().timestamp() - EPOCH;
        Self { k: halves(&stored["k"]).unwrap(), w, v, t, x: stored["x"] == "new" }
    }
}
