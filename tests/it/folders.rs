//! Which files a pipeline takes for its input, and which for its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, DurationMillisecondArray, DurationSecondArray, IntervalDayTimeArray, RecordBatch};
use arrow::datatypes::DataType::Int64;
use arrow::datatypes::IntervalDayTime;
use serde_json::json;

use crate::support::*;

fn pipeline(source: &str, target: &str) -> String {
    format!("source: {{{source}}}\nload: {{mode: incremental_files}}\ntarget: {{{target}}}\n")
}

fn add(project: &Project, name: &str, id: i64) {
    project.write_parquet(name, &batch(&[("id", Int64)], &[json!({"id": id})]));
}

fn maintain(project: &Project) {
    project.cli(&["maintain", "pipeline.yaml", "--retention", "0s"]).ok();
}

#[test]
fn maintain_leaves_files_that_are_not_the_tables() {
    let project = Project::with_pipeline(&pipeline("type: parquet, path: in", "type: delta, path: out"));
    add(&project, "in/a.parquet", 1);
    let foreign = ["out/old.parquet", "out/landing/part-67e55044-10b1-426f-9247-bb680e5fe0c8.parquet"];
    foreign.iter().for_each(|name| add(&project, name, 1));
    project.run().ok().says(&["already held Parquet files"]);
    let orphan = "out/part-67e55044-10b1-426f-9247-bb680e5fe0c9.parquet";
    add(&project, orphan, 9);

    maintain(&project);

    assert!(foreign.iter().all(|name| project.path(name).exists()) && !project.path(orphan).exists());
    add(&project, "in/b.parquet", 2);
    project.run().ok();
    assert_eq!(project.table("out").column("id"), [1, 2]);
}

#[test]
#[cfg(unix)]
fn maintain_keeps_a_live_file_that_the_log_names_through_a_link() {
    let project = Project::with_pipeline(&pipeline("type: parquet, path: in", "type: delta, path: out"));
    add(&project, "in/a.parquet", 1);
    project.run().ok();
    std::os::unix::fs::symlink("out", project.path("link")).unwrap();
    let (log, file) = ("out/_delta_log/00000000000000000000.json", project.table("out").files().remove(0));
    let absolute = format!("\"path\":\"file://{}/", project.path("link").display());
    project.write(log, project.read(log).replace("\"path\":\"", &absolute));

    maintain(&project);

    assert!(project.path("out").join(file["path"].as_str().unwrap()).exists());
}

#[test]
fn an_output_at_the_sources_path_is_refused() {
    for (rest, key) in [
        ("target: {type: delta, path: ./in/}", "target.path"),
        ("target: {type: delta, path: out}\nquarantine: {type: delta, path: in}", "quarantine.path"),
    ] {
        let project = Project::with_pipeline(&format!("source: {{type: delta, path: in}}\n{rest}"));
        project.run().fails(2, &[key, "its own output"]);
    }
    let project = Project::with_pipeline(&pipeline("type: parquet, path: 'in/*.parquet'", "type: delta, path: in"));
    add(&project, "in/a.parquet", 1);
    project.run().fails(2, &["`target.path` holds `source.path`"]);
}

#[test]
fn a_source_or_a_table_inside_an_output_is_refused() {
    let file = "out/day=1/part-67e55044-10b1-426f-9247-bb680e5fe0c8.parquet";
    let store = "load: {watermark_store: {type: metadata_table, table_path: out/marks}}";
    for (source, rest, words) in [
        ("out/day=1", "target: {type: parquet, path: out}", "`target.path` holds `source.path`"),
        ("out/day=1", "target: {type: delta, path: out}", "`target.path` holds `source.path`"),
        ("'out/*/*.parquet'", "target: {type: parquet, path: ./out/}", "`target.path` holds `source.path`"),
        ("out/day=1", "target: {path: t}\nquarantine: {path: out}", "`quarantine.path` holds `source.path`"),
        ("in", "target: {type: parquet, path: out}\nquarantine: {path: out/bad}", "holds `quarantine.path`"),
        ("in", &format!("target: {{type: parquet, path: out}}\n{store}"), "holds `load.watermark_store.table_path`"),
    ] {
        let project = Project::with_pipeline(&format!("source: {{type: parquet, path: {source}}}\n{rest}"));
        add(&project, file, 1);

        project.run().fails(2, &[words]);
        project.cli(&["maintain", "pipeline.yaml", "--retention", "0s"]).fails(2, &[words]);

        assert_eq!(project.files("."), [file, "pipeline.yaml"]);
    }
}

#[test]
fn a_source_under_a_hidden_name_in_the_target_is_left_alone() {
    for target in ["parquet", "delta"] {
        let project = Project::with_pipeline(&format!(
            "source: {{type: parquet, path: out/_landing}}\ntarget: {{type: {target}, path: out}}"
        ));
        add(&project, "out/_landing/a.parquet", 1);
        project.run().ok();

        maintain(&project);

        assert_eq!(project.run().ok().rows("loaded"), 1);
    }
}

#[test]
fn an_overwrite_under_the_source_refuses_a_folder_that_has_the_sources_files() {
    for path in ["in", "'in/*/*.parquet'"] {
        let project = Project::with_pipeline(&format!(
            "source: {{type: parquet, path: {path}}}\ntarget: {{type: parquet, path: in/2026}}"
        ));
        add(&project, "in/2025/a.parquet", 1);
        add(&project, "in/2026/a.parquet", 2);

        project.run().fails(2, &["did not write there"]);

        assert_eq!(project.files("in"), ["2025/a.parquet", "2026/a.parquet"]);
        for _ in 0..2 {
            assert_eq!(project.run_with(&["--set", "target.path=in/copy"]).ok().rows("loaded"), 2);
        }
    }
}

#[test]
fn a_target_under_the_source_is_not_read() {
    for (path, target) in [("in", "delta"), ("in", "parquet"), (".", "delta"), ("'in/**/*.parquet'", "parquet")] {
        let (source, target) = (format!("type: parquet, path: {path}"), format!("type: {target}, path: in/lake/x"));
        let project = Project::with_pipeline(&pipeline(&source, &target));
        add(&project, "in/a.parquet", 1);

        assert_eq!(project.run().ok().rows("read"), 1);
        assert_eq!(project.run().ok().rows("read"), 0);
    }
}

#[test]
fn a_store_under_the_source_is_not_read() {
    let project = Project::with_pipeline(
        "
        source: {type: jsonfile, path: .}
        load: {mode: incremental_watermark, watermark_column: id, watermark_store: {type: file, path: state}}
        target: {type: delta, path: lake/x}",
    );
    project.write_rows("a.jsonl", [json!({"id": 1})]);
    project.run().ok();

    assert!(!project.files("state").is_empty());
    assert_eq!(project.run().ok().rows("null_watermark"), 0);
}

#[test]
fn the_files_of_a_delta_table_are_only_read_by_name() {
    let project = Project::new();
    add(&project, "in/t/p=1/a.parquet", 1);
    project.write("in/t/_delta_log/00000000000000000000.json", "{}");
    project.write("in/other.csv", "id\n2\n");
    let run = |kind: &str, path: &str| {
        project.pipeline(&pipeline(&format!("type: {kind}, path: '{path}'"), "type: delta, path: out"));
        project.run()
    };

    for (kind, path) in
        [("parquet", "in/t"), ("parquet", "in/t/p=1"), ("parquet", "in/**/*.parquet"), ("sap-odm", "in")]
    {
        run(kind, path).fails(2, &["is a Delta table", "type: delta"]);
    }
    assert_eq!(run("parquet", "in/t/p=1/a.parquet").ok().rows("loaded"), 1);
}

#[test]
fn another_spelling_of_a_path_is_the_same_source() {
    let project = Project::new();
    add(&project, "in/events/a.parquet", 1);

    for (path, rows) in [("in/events", 1), ("./in/events", 0), ("in//./events/", 0)] {
        project.pipeline(&pipeline(&format!("type: parquet, path: {path}"), "type: delta, path: out"));
        assert_eq!(project.run().ok().rows("read"), rows);
    }
}

#[test]
fn durations_keep_their_unit_and_intervals_are_refused() {
    let project = Project::with_pipeline(&pipeline("type: parquet, path: in", "type: delta, path: out"));
    let write =
        |name, values: ArrayRef| project.write_parquet(name, &RecordBatch::try_from_iter([("v", values)]).unwrap());
    write("in/a.parquet", Arc::new(DurationSecondArray::from(vec![5])));
    write("in/b.parquet", Arc::new(DurationMillisecondArray::from(vec![5000])));
    project.run().ok();
    assert_eq!(project.table("out").column("v"), ["PT5S", "PT5S"]);

    write("in/c.parquet", Arc::new(IntervalDayTimeArray::from(vec![IntervalDayTime::new(1, 0)])));
    project.run().fails(1, &["c.parquet", "`v`", "INTERVAL"]);
}
