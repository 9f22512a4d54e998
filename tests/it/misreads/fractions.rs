//! Watermarks with a fraction.

use serde_json::json;

use super::*;

const BY_COLUMN: &str = "mode: incremental_watermark, watermark_column: ts, watermark_type: decimal";
const CDC: &str = "mode: cdc, cdc: {operation_column: op, update_value: U, delete_value: D}";

fn loading(plugin: &str, load: &str, write: &str) -> String {
    format!("source: {{type: {plugin}, path: in}}\nload: {{{load}}}\nwrite: {{{write}}}\ntarget: {{path: out}}\n")
}

/// The keys that the hint of a run that fails says to set.
#[track_caller]
fn hinted(project: &Project) -> String {
    let outcome = project.run().fails(1, &["fraction", "`watermark_type: decimal`"]);
    let (_, rest) = outcome.stderr.split_once("set `watermark_expression: ").unwrap();
    format!("watermark_type: decimal, watermark_expression: {}", json!(rest.split('`').next().unwrap()))
}

#[test]
fn the_hinted_expression_keeps_every_digit() {
    for (plugin, first, second) in [
        ("jsonfile", r#""1772359200.000000100""#, r#""1772359200.000000200""#),
        ("jsonfile", r#""1772359200.000000000001""#, r#""1772359200.000000000002""#),
        ("jsonfile", r#"" 12.3 ""#, r#""12.30001""#),
        ("jsonfile", r#""1.23e1""#, r#""1.24e1""#),
        ("jsonfile", "1772359200.0001", "1772359200.0002"),
        ("csv", "1772359200.000100", "1772359200.000200"),
        ("csv", "1772359200.000000100", "1772359200.000000200"),
        ("csv", "0.0000001", "0.0000002"),
    ] {
        let project = Project::with_pipeline(&loading(plugin, BY_COLUMN, ""));
        let deliver = |n: u8, ts: &str| match plugin {
            "csv" => project.write(&format!("in/{n}.csv"), format!("n,ts\n{n},{ts}\n")),
            _ => project.write(&format!("in/{n}.json"), format!("{{\"n\": {n}, \"ts\": {ts}}}\n")),
        };
        deliver(1, first);
        project.run().says(&["remove `watermark_column`"]);

        project.pipeline(&loading(plugin, &format!("mode: incremental_watermark, {}", hinted(&project)), ""));
        project.run().ok();
        deliver(2, second);
        project.run().ok();

        assert_eq!(project.table("out").column("n"), [1, 2], "{first}");
    }
}

#[test]
fn a_value_with_more_digits_than_the_hint_kept_stops_the_run_again() {
    let project =
        Project::with_pipeline(&loading("jsonfile", &BY_COLUMN.replace("column: ts", "column: at.order"), ""));
    let follow_hint = || {
        project.pipeline(&loading("jsonfile", &format!("mode: incremental_watermark, {}", hinted(&project)), ""));
        project.run_with(&["--full-refresh"]).ok();
    };

    project.write_rows("in/a.jsonl", [json!({"n": 1, "at": {"order": "12.3"}})]);
    follow_hint();
    project.write_rows("in/b.jsonl", [json!({"n": 2, "at": {"order": "12.300000000001"}})]);
    follow_hint();

    assert_eq!(project.table("out").rows().len(), 2);
}

#[test]
fn a_merge_never_lets_an_older_fraction_win() {
    for (mode, ties) in [
        ("mode: incremental_watermark", "watermark_inclusive: true"),
        ("mode: incremental_watermark", "watermark_lookback: 5"),
        (CDC, "watermark_inclusive: true"),
    ] {
        let merging = |watermark: &str| {
            loading("jsonfile", &format!("{mode}, {ties}, {watermark}"), "mode: merge, match_keys: [k]")
        };
        let project = Project::with_pipeline(&merging("watermark_column: ts, watermark_type: decimal"));
        let change = |ts, v| json!({"k": 1, "op": "U", "ts": ts, "v": v});
        project.write_rows("in/a.jsonl", [change("12.4", "new"), change("12.3", "old")]);
        assert!(!project.run().fails(1, &["an older change could win"]).stderr.contains("watermark_inclusive"));

        project.pipeline(&merging(&hinted(&project)));
        project.run().ok();
        project.write_rows("in/b.jsonl", [change("12.35", "old")]);
        project.run().ok();

        assert_eq!(project.table("out").column("v"), ["new"]);
    }
}

#[test]
fn change_data_can_go_on_dropping_the_fraction() {
    for (name, expression, mark) in
        [("decimal", "CAST(ts AS DECIMAL(38,0))", "14"), ("long", "split_part(ts, '.', 1)", "13")]
    {
        let with = |key: &str| loading("jsonfile", &format!("{CDC}, watermark_type: {name}, {key}"), "match_keys: [k]");
        let project = Project::with_pipeline(&with("watermark_column: ts"));
        project.write_rows("in/a.jsonl", [json!({"k": 1, "op": "U", "ts": "12", "v": "a"})]);
        project.run().ok();
        project.write_rows("in/b.jsonl", [json!({"k": 1, "op": "U", "ts": "13.6", "v": "b"})]);
        project.run().fails(1, &["has a fraction"]);

        project.pipeline(&with(&format!("watermark_expression: \"{expression}\"")));
        project.cli(&["state", "set", "pipeline.yaml", "12"]).ok();
        project.run().ok();

        assert_eq!(project.table("out").column("v"), ["b"]);
        project.cli(&["state", "show", "pipeline.yaml"]).ok().prints(&[mark]);
    }
}
