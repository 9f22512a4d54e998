//! What the report says of columns and of rows that did not change.

use super::*;

#[test]
fn the_report_lists_the_columns_that_were_added_removed_or_retyped() {
    let project = json_pipeline("", "load: {mode: incremental_files}");
    project.write_rows("in/1.jsonl", [json!({"id": 1, "gone": true, "address": {"city": "Oslo"}})]);
    assert_eq!(project.run().ok().report()["schema_changes"], json!([]));
    project.write_rows("in/2.jsonl", [json!({"id": 2, "address": {"zip": 150}, "note": "x"})]);

    let added = project.run().ok();
    project.remove("in/1.jsonl");
    let refreshed = project.run_with(&["--full-refresh", "--set", "source.columns.id=string"]).ok();

    let change = |column: &str, from: Option<&str>, to: Option<&str>| json!({"column": column, "from": from, "to": to});
    assert_eq!(
        added.report()["schema_changes"],
        json!([change("address.zip", None, Some("bigint")), change("note", None, Some("string"))])
    );
    assert_eq!(
        refreshed.report()["schema_changes"],
        json!([
            change("id", Some("bigint"), Some("string")),
            change("address.city", Some("string"), None),
            change("gone", Some("boolean"), None)
        ])
    );
}

#[test]
fn a_full_merge_counts_equal_rows_as_unchanged_and_leaves_their_files_alone() {
    let project = json_pipeline("", "write: {match_keys: k, on_no_match_source: soft_delete}");
    let rows = |v: i64| [json!({"k": "a", "v": v}), json!({"k": "b", "v": null, "tags": [1, null], "at": {"x": 0.5}})];
    project.write_rows("in/1.jsonl", rows(1));
    project.run().ok();

    let idle = project.run().ok();
    project.write_rows("in/1.jsonl", rows(2));
    let changed = project.cli(&["run", "pipeline.yaml"]).ok();

    assert_eq!((idle.committed(), idle.target("updated"), idle.target("unchanged")), (false, 0, 2));
    changed.prints(&["1 updated, 1 unchanged"]);
    assert_eq!((values(&project).as_str(), project.table("t").version()), ("a=2 b=null", 1));
}
