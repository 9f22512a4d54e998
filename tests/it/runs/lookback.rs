//! The rows in a lookback load once, or the run is refused, however their reading has changed.

use arrow::datatypes::DataType::{self, Float32, Float64, Int64, Utf8};

use super::*;

const LOAD: &str =
    "target: {path: t}\nload: {mode: incremental_watermark, watermark_column: w, watermark_lookback: 10}";

fn loaded_csv() -> Project {
    let project = Project::with_pipeline(&format!("source: {{type: csv, path: in}}\n{LOAD}"));
    project.write("in/a.csv", "id,w,at,note,price\n1,1,2026-01-01 10:00:00,a,abc\n");
    project.write("in/b.csv", "id,w,at,note,price\n2,100,2026-01-01 11:00:00,n/a,1.50\n");
    project.run().ok();
    project
}

#[test]
fn a_setting_that_changes_the_values_is_refused_until_the_mark_is_confirmed() {
    for setting in ["source.null_values=[n/a]", "source.columns.at=timestamp"] {
        let project = loaded_csv();
        let options = ["--set", setting];

        project.run_with(&options).fails(1, &["cannot be told from new ones", "state set FILE '100'"]);

        project.cli(&["state", "set", "pipeline.yaml", "100", "--set", setting]).ok();
        project.run_with(&options).ok();
        assert_eq!(project.table("t").column("id"), [1, 2], "{setting}");
    }
}

#[test]
fn a_setting_that_changes_no_remembered_row_needs_nothing() {
    for setting in ["transform.drop=[price]", "source.null_values=[none]", "transform.rename.price=cost"] {
        let project = loaded_csv();
        project.write("in/c.csv", "id,w,at,note,price\n3,100,2026-01-01 12:00:00,c,2.50\n");

        project.run_with(&["--set", setting]).ok();

        assert_eq!(project.table("t").column("id"), [1, 2, 3], "{setting}");
    }
}

fn after_a_dropped_column_goes(from: DataType, to: DataType, value: Value) -> (Project, Outcome) {
    let project =
        Project::with_pipeline(&format!("source: {{type: parquet, path: in}}\ntransform: {{drop: [x]}}\n{LOAD}"));
    let file =
        |id: i64, kind, x| batch(&[("id", Int64), ("w", Int64), ("x", kind)], &[json!({"id": id, "w": id, "x": x})]);
    project.write_parquet("in/1.parquet", &file(1, from, json!(0.1)));
    project.run().ok();
    project.write_parquet("in/2.parquet", &file(2, to, value));
    let run = project.run();
    (project, run)
}

#[test]
fn a_float_that_becomes_a_double_is_the_same_row() {
    let (project, run) = after_a_dropped_column_goes(Float32, Float64, json!(0.1));

    assert_eq!(run.ok().rows("already_loaded"), 1);
    assert_eq!(project.table("t").column("id"), [1, 2]);
    assert!(!project.run().ok().committed());
}

#[test]
fn any_other_change_of_type_loads_each_row_once_or_is_refused() {
    for (to, value) in [(Utf8, json!("text")), (DataType::Decimal128(20, 10), json!("1.5")), (Int64, json!(7))] {
        let (project, run) = after_a_dropped_column_goes(Float32, to.clone(), value);

        let expected: &[i64] = if run.code == 0 { &[1, 2] } else { &[1] };
        assert_eq!(project.table("t").column("id"), expected, "{to}: {run:?}");
        assert!(run.code == 0 || run.stderr.contains("`x`"), "{to}: {run:?}");
    }
}

#[test]
fn a_file_that_is_written_again_without_a_column_is_refused() {
    let project = loaded_csv();
    project.write("in/b.csv", "id,w,at,note,cost\n2,100,2026-01-01 11:00:00,n/a,1.50\n");

    project.run().fails(1, &["lost the column `price`"]);
}

#[test]
fn a_format_that_moves_the_watermarks_of_remembered_rows_is_refused() {
    let project = json_pipeline(
        "",
        "load: {mode: incremental_watermark, watermark_column: w, watermark_type: timestamp, watermark_lookback: 2h}",
    );
    project.write_rows("in/1.jsonl", [json!({"w": "2020-01-01 10:00:00-01"})]);
    project.run_with(&["--set", "load.watermark_format=yyyy-MM-dd HH:mm:ss'-01'"]).ok();

    project.run_with(&["--set", "load.watermark_format=yyyy-MM-dd HH:mm:ssX"]).fails(1, &["another watermark"]);
}

#[test]
fn a_tie_loads_after_its_neighbours_were_archived_whatever_becomes_of_bad_rows() {
    let project = loaded_csv();
    project.remove("in");
    project.write("in/c.csv", "id,w,at,note\n3,100,2026-01-01 12:00:00,c\nbad,100,2026-01-01 12:00:00,c\n");

    project.run_with(&["--set", "source.on_malformed=skip", "--set", "quarantine.path=q"]).ok();

    assert_eq!(project.table("t").column("id"), [1, 2, 3]);
}
