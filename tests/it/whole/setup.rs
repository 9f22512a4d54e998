//! The features of one pipeline, drawn at random, and its config.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::postgres::Database;

/// In seconds. It is odd and every watermark is even, so that none lies on a window's edge.
pub const LOOKBACK: i64 = 9;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    /// A table of SQLite.
    Sqlite,
    /// A table of PostgreSQL.
    Postgres,
    /// The log of that table.
    PostgresLog,
    /// Files of which the last has all current rows.
    Dumps,
    /// A Delta table that another pipeline keeps equal to the dumps.
    Mirror,
    /// The change feed of that table.
    Feed,
    /// Files of inserts, updates and deletes.
    Changes,
    /// Files of rows without an operation.
    Events,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Csv,
    Parquet,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Position {
    None,
    Watermark,
    Files,
    /// `incremental_parameter`.
    Range,
    Cursor,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Write {
    Append,
    Overwrite,
    Merge,
    History,
}

/// What becomes of a key that the source has deleted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Deletes {
    Unseen,
    Hard,
    Soft,
}

#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub source: Source,
    pub format: Format,
    pub position: Position,
    pub write: Write,
    pub deletes: Deletes,
    pub lookback: bool,
    pub load_steps: bool,
    pub partial_updates: bool,
    pub transform_steps: bool,
    pub widens: bool,
    pub backfills_columns: bool,
    pub type_widening: bool,
    pub deletion_vectors: bool,
    pub change_feed: bool,
    pub partitioned: bool,
    pub audited: bool,
    pub on_cluster: bool,
    /// One `Pipeline` of the library does the runs, as under `--follow`, and so keeps what it knows of the target.
    pub stays_open: bool,
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Setup {
    pub fn draw(random: &mut Rng) -> Self {
        use Source::*;
        let sources = [Sqlite, Postgres, PostgresLog, Dumps, Mirror, Feed, Changes, Changes, Changes, Events, Events];
        let source = one_of(random, &sources);
        let position = match source {
            Sqlite | Postgres | Dumps | Mirror => {
                one_of(random, &[Position::None, Position::Watermark, Position::Watermark])
            }
            Feed | PostgresLog => Position::Cursor,
            Changes => Position::Watermark,
            Events => one_of(random, &[Position::Watermark, Position::Watermark, Position::Files, Position::Range]),
        };
        let write = match (source, position) {
            (Events, _) => one_of(random, &[Write::Append, Write::Merge, Write::History]),
            (_, Position::None) if random.u8(..5) == 0 => Write::Overwrite,
            _ => one_of(random, &[Write::Merge, Write::History]),
        };
        let deletes = match (source, write) {
            (Events, _) => Deletes::Unseen,
            (_, Write::Overwrite) => Deletes::Hard,
            (Sqlite | Postgres | Dumps | Mirror, _) if random.u8(..4) == 0 => Deletes::Unseen,
            (_, Write::Merge) if random.bool() => Deletes::Soft,
            _ => Deletes::Hard,
        };
        Self {
            source,
            format: one_of(random, &[Format::Json, Format::Csv, Format::Parquet]),
            position,
            write,
            deletes,
            lookback: position == Position::Watermark && random.u8(..3) > 0,
            load_steps: position == Position::Watermark && random.u8(..5) == 0,
            partial_updates: source == Changes && random.bool(),
            transform_steps: random.bool(),
            // A copy of a feed refuses new types, and one of the log starts over.
            widens: position != Position::Cursor && random.bool(),
            backfills_columns: random.bool(),
            type_widening: random.u8(..3) == 0,
            deletion_vectors: random.bool(),
            change_feed: random.u8(..3) == 0,
            partitioned: random.u8(..5) == 0,
            audited: random.u8(..4) == 0,
            // The one executor has no variable for each database's address, which counts as a secret.
            on_cluster: random.u8(..16) == 0 && !matches!(source, Postgres | PostgresLog),
            stays_open: random.u8(..3) == 0,
        }
    }

    pub fn has_current_rows(&self) -> bool {
        self.has_primary_key() || matches!(self.source, Source::Dumps | Source::Mirror)
    }

    pub fn has_primary_key(&self) -> bool {
        matches!(self.source, Source::Sqlite | Source::Postgres)
    }

    pub fn needs_postgres(&self) -> bool {
        matches!(self.source, Source::Postgres | Source::PostgresLog)
    }

    pub fn reads_files(&self) -> bool {
        matches!(self.source, Source::Dumps | Source::Changes | Source::Events)
    }

    /// The target's name for the source's column `t`.
    pub fn text_column(&self) -> &'static str {
        if self.transform_steps { "note" } else { "t" }
    }

    fn files(&self) -> Value {
        let mut files = match self.format {
            Format::Json => json!({"type": "jsonfile"}),
            Format::Csv => json!({"type": "csv", "decimal_separator": "."}),
            Format::Parquet => json!({"type": "parquet"}),
        };
        files["path"] = json!("in");
        if !matches!(self.source, Source::Changes | Source::Events) {
            files["files"] = json!("latest");
        }
        files
    }

    fn source_config(&self, database: Option<&Database>) -> Value {
        match self.source {
            Source::Sqlite => {
                json!({"type": "odbc", "connection": "Driver=SQLite3;Database=source.db", "table": "s"})
            }
            Source::Postgres | Source::PostgresLog => {
                json!({"type": "postgres", "connection": database.unwrap().url("postgres"), "table": "s"})
            }
            Source::Mirror => json!({"type": "delta", "path": "mirror"}),
            Source::Feed => json!({"type": "delta-cdf", "path": "mirror"}),
            Source::Dumps | Source::Changes | Source::Events => self.files(),
        }
    }

    fn delete_action(&self) -> &'static str {
        if self.deletes == Deletes::Soft { "soft_delete" } else { "delete" }
    }

    fn load_config(&self) -> Value {
        let on_delete = if self.deletes == Deletes::Soft { "soft_delete" } else { "hard_delete" };
        let mut load = match self.position {
            Position::None => json!({"mode": "full"}),
            Position::Files => json!({"mode": "incremental_files"}),
            Position::Range => json!({"mode": "incremental_parameter"}),
            Position::Cursor => {
                let preset = if self.source == Source::Feed { "delta_cdf" } else { "postgres_log" };
                json!({"mode": "cdc", "cdc": {"preset": preset, "on_delete": on_delete}})
            }
            Position::Watermark if self.source == Source::Changes => json!({"mode": "cdc", "cdc": {
                "operation_column": "op", "insert_value": "I", "update_value": "U", "delete_value": "D",
                "on_delete": on_delete, "partial_updates": self.partial_updates,
            }}),
            Position::Watermark => json!({"mode": "incremental_watermark"}),
        };
        if !matches!(self.position, Position::None | Position::Cursor) {
            load["watermark_column"] = json!("w");
            load["watermark_type"] = json!("timestamp");
            load["watermark_lookback"] = json!(self.lookback.then(|| format!("{LOOKBACK}s")));
            load["step"] = json!(self.load_steps.then_some("7s"));
        }
        if matches!(self.source, Source::Dumps | Source::Mirror) && self.write != Write::Overwrite {
            load["current_rows"] = json!(true);
        }
        if self.has_current_rows() && self.position == Position::Watermark && self.deletes != Deletes::Unseen {
            load["detect_deletes"] = json!({"action": self.delete_action()});
        }
        load
    }

    fn write_config(&self) -> Value {
        let mut write = json!({"mode": format!("{:?}", self.write).to_lowercase(), "allow_empty": true});
        if matches!(self.write, Write::Merge | Write::History) {
            write["match_keys"] = json!(["k"]);
            if self.position == Position::None && self.deletes != Deletes::Unseen {
                write["on_no_match_source"] = json!(self.delete_action());
            }
        }
        if self.write == Write::History && matches!(self.position, Position::None | Position::Cursor) {
            write["history"] = json!({"ignore": ["w"]});
        }
        if self.widens {
            write["on_type_change"] = json!("widen");
        }
        if self.backfills_columns {
            write["on_new_column"] = json!("backfill");
        }
        if self.audited {
            write["audit_columns"] = json!(["loaded_at", "run_id"]);
        }
        write
    }

    /// See [`Row::passes`](super::rows::Row::passes).
    fn transform_config(&self) -> Value {
        if !self.transform_steps {
            return json!({});
        }
        let filter = if self.partial_updates { "k <> 0" } else { "coalesce(note, '') <> 'skip'" };
        json!({"steps": [{"derive": {"twice": "v * 2"}}, {"rename": {"t": "note"}}, {"where": filter}]})
    }

    pub fn pipeline(&self, cluster: &str, database: Option<&Database>) -> Value {
        json!({
            "name": database.map_or("pipeline", |database| &database.name),
            "source": self.source_config(database),
            "load": self.load_config(),
            "transform": self.transform_config(),
            "write": self.write_config(),
            "target": {"path": "t", "partition_by": self.partitioned.then(|| [self.text_column()]), "properties": {
                "delta.enableDeletionVectors": self.deletion_vectors,
                "delta.enableTypeWidening": self.type_widening,
                "delta.enableChangeDataFeed": self.change_feed,
            }},
            "runtime": {"cluster": self.on_cluster.then_some(cluster)},
        })
    }

    /// The pipeline that keeps the mirror.
    pub fn upstream(&self) -> Value {
        json!({
            "source": self.files(),
            "write": {"match_keys": ["k"], "on_no_match_source": "delete", "on_type_change": "widen"},
            "target": {"path": "mirror", "properties": {
                "delta.enableChangeDataFeed": self.source == Source::Feed,
                "delta.enableDeletionVectors": !self.deletion_vectors,
                "delta.enableTypeWidening": !self.type_widening,
            }},
        })
    }
}
