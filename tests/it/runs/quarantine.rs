//! A bad row is counted and set aside once, however often it is read.

use arrow::datatypes::DataType::Int64;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::*;

/// A file of ten row groups in watermark order, and one more with two equal rows that have no watermark.
fn row_groups(load: &str) -> Project {
    let project = Project::with_pipeline(&format!(
        "source: {{type: parquet, path: in}}\ntarget: {{path: t}}\nquarantine: {{path: q}}\n\
         load: {{mode: incremental_watermark, watermark_column: w, {load}}}"
    ));
    let rows = (0..100).map(|n| json!({"id": n, "w": n})).chain([json!({"id": -1}), json!({"id": -1})]);
    let rows = batch(&[("id", Int64), ("w", Int64)], &Vec::from_iter(rows));
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(10)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(&rows).unwrap();
    project.write("in/a.parquet", writer.into_inner().unwrap());
    project
}

#[test]
fn steps_that_cut_a_file_differently_meet_the_same_bad_rows() {
    let project = row_groups("step: 10");

    let run = project.run().ok();

    assert_eq!((run.rows("loaded"), run.rows("null_watermark")), (100, 2));
    assert_eq!(project.table("q").column("origin"), ["a.parquet, row 101", "a.parquet, row 102"]);
}

#[test]
fn a_lookback_and_a_backfill_meet_the_same_bad_rows() {
    let project = row_groups("watermark_lookback: 25");
    project.run().ok();

    project.run().ok();
    project.run_with(&["--from", "40", "--to", "50"]).ok();

    assert_eq!(project.table("q").rows().len(), 2);
}

#[test]
fn a_bad_row_is_the_same_when_another_column_widens_but_not_when_it_changes() {
    let load = "load: {mode: incremental_watermark, watermark_column: w}";
    let project = json_pipeline("", &format!("{load}\ntransform: {{drop: [x]}}\nquarantine: {{path: q}}"));
    project.write("in/a.jsonl", "{\"id\":1,\"w\":1,\"x\":1}\n{\"id\":2,\"w\":null,\"x\":3}\n");
    project.run().ok();

    for wider in ["0.5", "\"text\""] {
        project.append("in/a.jsonl", format!("{{\"id\":3,\"w\":{},\"x\":{wider}}}\n", wider.len()));
        project.run().ok();
        assert_eq!(project.table("q").rows().len(), 1, "{wider}");
    }

    project.write("in/a.jsonl", project.read("in/a.jsonl").replace("\"id\":2", "\"id\":20"));
    project.run().ok();
    assert_eq!(project.table("q").rows().len(), 2);
}
