//! Tables and state that earlier releases stored, which must open and go on.
//!
//! Each folder under `tests/stored/FORMAT/` is a project after some runs. `next/` holds what then arrives in its source,
//! and `expected.json` the outcome of the following run.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::postgres::Database;
use crate::support::*;

/// Their values differ from run to run, so `expected.json` says only whether they have one.
const AUDIT_COLUMNS: [&str; 3] = ["_loaded_at", "_run_id", "_deleted_at"];
/// Of more rows than this, `expected.json` has only the count.
const MOST_LISTED: usize = 100;

/// Its server is not stored, so it cannot simply go on.
const POSTGRES_LOG: &str = "2/postgres-log";

fn stored(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(relative)
}

fn copy_of(folder: &Path) -> Project {
    let project = Project::new();
    project.copy(folder, ".");
    project
}

fn target_rows(project: &Project) -> Value {
    if !project.table("target").exists() {
        let is_data = |name: &String| name.ends_with(".parquet") && !name.starts_with('_');
        let files = project.files("target").into_iter().filter(is_data);
        return sorted(files.flat_map(|name| parquet_rows(&project.path(&format!("target/{name}"))))).into();
    }
    let mut rows = project.table("target").rows();
    for (name, value) in rows.iter_mut().flat_map(|row| row.as_object_mut().unwrap()) {
        if AUDIT_COLUMNS.contains(&name.as_str()) {
            *value = json!(!value.is_null());
        }
    }
    if rows.len() > MOST_LISTED { rows.len().into() } else { rows.into() }
}

#[test]
fn every_stored_project_opens_and_goes_on() {
    let list =
        |folder: &Path| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let mut folders: Vec<_> = list(&stored("")).iter().flat_map(|format| list(format)).collect();
    folders.retain(|folder| *folder != stored(POSTGRES_LOG));
    assert!(!folders.is_empty());
    for folder in folders {
        let project = copy_of(&folder);
        let expected: Value = serde_json::from_str(&project.read("expected.json")).unwrap();
        let state = project.cli(&["state", "show", "pipeline.yaml", "--json"]).ok().json();
        let idle = project.run().ok();
        project.copy("next", ".");

        let run = project.run().ok();

        let mut warnings = idle.report()["warnings"].as_array().unwrap().clone();
        warnings.retain(|warning| !warning.to_string().contains("in the future"));
        assert_eq!((idle.rows("loaded"), warnings), (0, Vec::new()), "{}", folder.display());
        let found = json!({"prior": state["watermark"], "new": run.mark(), "loaded": run.rows("loaded"), "rows": target_rows(&project)});
        assert_eq!(found, expected, "{}", folder.display());
        // What that run carried over into the present format is as good.
        assert_eq!(project.run().ok().rows("loaded"), 0, "{}", folder.display());
    }
}

#[test]
fn the_changes_that_format_1_remembers_are_known_after_their_column_widens() {
    let project = copy_of(&stored("1/cdc"));
    project.pipeline(&project.read("pipeline.yaml").replace("[k]", "[k], on_type_change: widen"));
    project.append("in/1.jsonl", "\n");
    project.append("in/2.jsonl", "\n");
    let older = json!({"op": "U", "k": "a", "c": 9, "n": 9.5, "v": "older"});
    project.write_rows("in/3.jsonl", [older, json!({"op": "U", "k": "z", "c": 9, "n": 0.5, "v": "new"})]);

    let run = project.run().ok();

    assert_eq!(run.rows("loaded"), 1);
    assert_eq!(
        project.table("target").rows()[0],
        json!({"k": "a", "c": 9, "n": 10.0, "v": "new", "is_deleted": false})
    );
}

#[test]
fn a_stored_transform_is_told_from_another() {
    let project = copy_of(&stored("2/transform-steps"));
    project.pipeline(&project.read("pipeline.yaml").replace("n * 2", "n * 3"));

    assert_eq!(project.run().ok().codes(), ["transform_changed"]);
}

#[test]
fn a_stored_run_record_gives_the_last_success() {
    let project = copy_of(&stored("2/detect-deletes"));
    let name = project.all_files("target").into_iter().find(|name| name.ends_with(".last.json")).unwrap();
    let record: Value = serde_json::from_str(&project.read(&format!("target/{name}"))).unwrap();

    let status = project.cli(&["status", "pipeline.yaml", "--json"]).ok().json();

    let second = |time: &Value| time.as_str().unwrap()[..19].to_owned();
    assert_eq!(second(&status["last_success"]), second(&record["last_success"]));
}

#[test]
fn a_stored_position_in_postgresqls_log_is_read_and_names_its_server() {
    let database = Database::with("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (4, 'e')");
    let project = copy_of(&stored(POSTGRES_LOG)).with_env("DATABASE", &database.url("postgres"));
    let state = project.cli(&["state", "show", "pipeline.yaml", "--json"]).ok().json();
    assert_eq!(state["watermark"], "0/158A9578");

    project.run().fails(1, &["another server", "--full-refresh"]);

    assert_eq!(project.table("target").column("v"), ["a", "c", "d"]);
    project.run_with(&["--full-refresh"]).ok();
    assert_eq!(project.table("target").column("v"), ["e"]);
}
