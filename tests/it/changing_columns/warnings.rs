//! Lost and renamed columns, a changed transform, and what `check` shows of them.

use super::*;

#[test]
fn a_source_that_is_read_whole_warns_of_a_lost_column_until_a_cure_is_taken() {
    let project = loaded("", "", "", &[r#"{"id": 1, "fax": "x"}"#]);
    deliver(&project, 1, &[r#"{"id": 1}"#]);

    let run = project.run().ok().says(&["no longer has `fax`", "--full-refresh", "column_lost: ignore"]);

    assert_eq!(run.codes(), ["column_lost"]);
    assert_eq!(project.run_with(&["--set", "on_warning.column_lost=ignore"]).ok().codes(), [""; 0]);
    assert_eq!(project.run_with(&["--full-refresh"]).ok().codes(), [""; 0]);
    assert_eq!(project.run().ok().codes(), [""; 0]);
}

#[test]
fn files_may_lack_and_gain_optional_fields_without_a_warning() {
    let project = loaded("", "", FILES, &[r#"{"id": 1, "note": "x"}"#]);
    deliver(&project, 2, &[r#"{"id": 2, "count": 1}"#]);

    assert_eq!(project.run().ok().codes(), [""; 0]);
}

#[test]
fn a_renamed_column_can_stop_the_run_and_the_cure_keeps_it_in_one_piece() {
    let rest = format!("{FILES}\non_warning: {{column_renamed: fail}}");
    let project = Project::with_pipeline(&yaml("csv", "", "", &rest));
    project.write("in/1.csv", "id,town,n\n1,Oslo,1\n");
    project.run().ok();
    project.write("in/2.csv", "id,city,n\n2,Rome,2\n");

    project.run().fails(1, &["lost `town` and gained `city`", "`city: town` under `transform.rename`"]);
    project.run_with(&["--set", "transform.rename.city=town"]).ok();

    assert_eq!(lines(&project), ["1 Oslo 1", "2 Rome 2"]);
}

#[test]
fn a_changed_transform_warns_until_a_commit_and_another_spelling_is_no_change() {
    let first = "transform: {derive: {a: id + 1, b: upper(s)}, where: id > 0 and s <> 'X', drop: [x, y]}";
    let row = |id: u32| format!(r#"{{"id": {id}, "s": "v", "x": 1, "y": 1}}"#);
    let project = loaded("", "", &format!("{FILES}\n{first}"), &[&row(1)]);
    let respelled = "transform:\n  drop: [y, x]\n  select: []\n  where: >\n    id>0\n    AND s <> 'X'\n  derive:\n    \
                     b: UPPER( s )\n    a: id+1\n";
    project.pipeline(&yaml("jsonfile", "", "", &format!("{FILES}\n{respelled}")));
    assert_eq!(project.run().ok().codes(), [""; 0]);

    project.pipeline(&yaml("jsonfile", "", "", &format!("{FILES}\n{}", first.replace("'X'", "'x'"))));

    project.cli(&["check", "pipeline.yaml"]).ok().says(&["`transform` has changed", "--repair", "--full-refresh"]);
    assert_eq!(
        project.cli(&["check", "pipeline.yaml", "--json"]).ok().json()["notices"][0]["code"],
        "transform_changed"
    );
    assert_eq!(project.run().ok().codes(), ["transform_changed"]);
    deliver(&project, 2, &[&row(2)]);
    assert_eq!(project.run().ok().codes(), ["transform_changed"]);
    assert_eq!(project.run().ok().codes(), [""; 0]);
    assert_eq!(project.run_with(&["--set", "transform.where=true", "--full-refresh"]).ok().codes(), [""; 0]);
}

#[test]
fn a_repair_ends_the_warning_for_a_changed_transform_whether_or_not_rows_differed() {
    for (sql, verdict) in [("v + 2", "repaired: 1 different"), ("1 + v", "equal: 1 equal")] {
        let rest = |sql: &str| {
            format!("{FILES}\ntransform: {{derive: {{d: {sql}}}}}\non_warning: {{transform_changed: fail}}")
        };
        let project = loaded("", "match_keys: v", &rest("v + 1"), &[r#"{"v": 1}"#]);
        project.pipeline(&yaml("jsonfile", "", "match_keys: v", &rest(sql)));
        project.run().fails(1, &["`transform` has changed"]);

        assert_eq!(project.verify(&["--repair"]).verdict(), verdict);

        assert!(!project.run().ok().committed());
    }
}

#[test]
fn a_state_that_does_not_know_its_transform_gives_no_warning() {
    let project = Project::new();
    project.copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/1/files"), ".");

    assert_eq!(project.run_with(&["--set", "transform.where=true"]).ok().codes(), [""; 0]);
}

#[test]
fn check_shows_how_the_sources_columns_differ_from_the_targets() {
    let project = Project::with_pipeline(&yaml("parquet", "", "", FILES));
    let old = [("id", DataType::Int32), ("fax", DataType::Utf8), ("n", DataType::Int64)];
    project.write_parquet("in/1.parquet", &batch(&old, &[json!({"id": 1})]));
    project.run().ok();
    assert_eq!(project.cli(&["check", "pipeline.yaml", "--json"]).ok().json()["column_differences"], json!([]));
    let new = [("id", DataType::Int64), ("n", DataType::Int64), ("vip", DataType::Boolean)];
    project.write_parquet("in/2.parquet", &batch(&new, &[json!({"id": 2})]));

    let text = project.cli(&["check", "pipeline.yaml"]).ok();
    let report = project.cli(&["check", "pipeline.yaml", "--json"]).ok().json();

    text.prints(&[
        "bigint in the source, int in the target",
        "boolean, only in the source",
        "string, only in the target",
    ]);
    assert_eq!(
        report["column_differences"],
        json!([
            {"column": "id", "source": "bigint", "target": "int"},
            {"column": "vip", "source": "boolean", "target": null},
            {"column": "fax", "source": null, "target": "string"},
        ])
    );
}

#[test]
fn check_shows_of_inferred_columns_only_what_the_target_does_not_hold() {
    let project = loaded("", "on_type_change: rescue", FILES, &[r#"{"a": 1, "b": 0.5, "c": "x", "d": [1]}"#]);
    deliver(&project, 2, &[r#"{"a": 0.5, "b": 1, "c": null, "d": [], "e": null}"#]);

    let report = project.cli(&["check", "pipeline.yaml", "--json"]).ok().json();
    let refused = project.cli(&["check", "pipeline.yaml", "--json", "--set", "write.on_type_change=fail"]);

    assert_eq!(report["column_differences"], json!([{"column": "a", "source": "double", "target": "bigint"}]));
    assert_eq!(refused.fails(1, &["`a` is double in the source", "on_type_change"]).json()["status"], "failed");
    assert_eq!(project.table("t").version(), 0);
}
