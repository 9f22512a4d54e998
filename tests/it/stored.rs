//! Tables and state that earlier releases stored, which must open and go on.
//!
//! Each folder under `tests/stored/FORMAT/` is a project after some runs. `next/` holds what then arrives in its source,
//! and `expected.json` the outcome of the following run.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

fn target_rows(project: &Project) -> Vec<Value> {
    if project.table("target").exists() {
        return project.table("target").rows();
    }
    let files = project.files("target").into_iter().filter(|name| name.ends_with(".parquet") && !name.starts_with('_'));
    sorted(files.flat_map(|name| parquet_rows(&project.path(&format!("target/{name}")))))
}

#[test]
fn every_stored_project_opens_and_goes_on() {
    let list =
        |folder: &Path| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let folders: Vec<_> = list(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored"))
        .iter()
        .flat_map(|format| list(format))
        .collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let project = Project::new();
        project.copy(&folder, ".");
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
    }
}
