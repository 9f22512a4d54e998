//! `write.on_type_change: rescue`.

use super::*;

const RESCUE: &str = "on_type_change: rescue";

#[test]
fn a_value_that_no_type_holds_is_kept_beside_its_row_with_its_place() {
    let first = r#"{"id": 1, "qty": 1, "to": {"zip": 1}, "items": [{"n": [1]}], "ok": true}"#;
    let project = loaded("", RESCUE, FILES, &[first]);
    deliver(
        &project,
        2,
        &[
            r#"{"id": 2, "QTY": "n/a", "to": "home", "items": [{"n": [2]}, {"n": [3, {"a": 1}]}], "ok": 1}"#,
            r#"{"id": 3, "qty": 0.5, "to": {"zip": "0150"}, "items": [7]}"#,
            r#"{"id": 4, "qty": 1e400}"#,
        ],
    );

    let run = project.run().ok().says(&["`qty` cannot hold 2 values", "`items.n` cannot hold 1 value;"]);

    assert_eq!(
        lines(&project),
        [
            r#"1 1.0 {"zip":1} [{"n":[1]}] true null"#,
            r#"2 null null [{"n":[2]},{"n":[3,null]}] null {"items[1].n[1]":{"a": 1},"ok":1,"qty":"n/a","to":"home"}"#,
            r#"3 0.5 {"zip":null} [null] null {"items[0]":7,"to.zip":"0150"}"#,
            r#"4 null null null null {"qty":1e400}"#,
        ]
    );
    assert_eq!((run.rows("loaded"), run.rows("malformed"), run.codes()[0]), (3, 0, "values_rescued"));
    assert_eq!(query(&project, "select _rescued from t where id = 3"), r#"{"items[0]":7,"to.zip":"0150"}"#);
    assert_eq!(project.verify(&[]).verdict(), "equal: 4 equal");
}

#[test]
fn values_are_rescued_from_csv_from_typed_files_and_from_declared_columns() {
    let csv = Project::with_pipeline(&yaml("csv, columns: {day: date}", "", RESCUE, FILES));
    csv.write("in/1.csv", "id,v,day\n1,1,2026-01-02\n");
    csv.run().ok();
    csv.write("in/2.csv", "id,v,day\n2,\"a \"\"b\"\"\",soon\n3,3,\n");
    let typed = Project::with_pipeline(&yaml("parquet", "", RESCUE, FILES));
    let list = |item| DataType::new_list(item, true);
    deliver_typed(&typed, 1, list(DataType::Int32), &[(1, json!([1]))]);
    typed.run().ok();
    deliver_typed(&typed, 2, list(DataType::Utf8), &[(2, json!([null, "x"])), (3, json!(["y"]))]);

    csv.run().ok();
    typed.run().ok();

    assert_eq!(lines(&csv), ["1 1 2026-01-02 null", r#"2 null null {"day":"soon","v":"a \"b\""}"#, "3 3 null null"]);
    assert_eq!(lines(&typed), ["1 [1] null", r#"2 [null,null] {"v[1]":"x"}"#, r#"3 [null] {"v[0]":"y"}"#]);
}

#[test]
fn keys_watermarks_and_what_a_filter_reads_are_never_rescued() {
    let rest = format!("{LOOKBACK}\ntransform: {{where: f > 0}}\nquarantine: {{path: q}}");
    let first = r#"{"k": {"id": 1}, "w": 1, "f": 1, "v": 1}"#;
    let project = loaded("", "on_type_change: rescue, match_keys: k.id", &rest, &[first]);
    let bad = [
        ("`k.id`", r#"{"k": {"id": "x"}, "w": 2, "f": 1}"#),
        ("`k`", r#"{"k": "x", "w": 2, "f": 1}"#),
        ("`w`", r#"{"k": {"id": 2}, "w": "x", "f": 1}"#),
        ("`f`", r#"{"k": {"id": 2}, "w": 2, "f": "x"}"#),
    ];
    let good = r#"{"k": {"id": 3}, "w": 3, "f": 1, "v": "y"}"#;
    for (column, line) in bad {
        deliver(&project, 2, &[good, line]);
        project.run().fails(1, &["2.jsonl, line 2", column, "never rescued"]);
    }
    deliver(&project, 2, &[bad[0].1, bad[1].1, good, bad[2].1, bad[3].1]);

    let run = project.run_with(&["--set", "source.on_malformed=skip"]).ok();

    assert_eq!((run.rows("malformed"), run.rows("null_watermark")), (4, 0));
    assert_eq!(lines(&project), [r#"{"id":1} 1 1 1 null"#, r#"{"id":3} 3 1 null {"v":"y"}"#]);
    let raw = project.table("q").column("raw");
    assert!(raw.len() == 4 && raw.iter().all(|raw| raw.as_str().unwrap().contains(":\"x\"")), "{raw:?}");
}

#[test]
fn what_a_key_is_derived_from_is_never_rescued_but_what_another_expression_reads_is() {
    let rest = format!("{FILES}\ntransform: {{derive: {{id: a + 1, twice: v * 2}}, where: a > 0}}");
    let project = loaded("", "on_type_change: rescue, match_keys: id", &rest, &[r#"{"a": 1, "v": 1}"#]);
    deliver(&project, 2, &[r#"{"a": 2, "v": "x"}"#]);
    project.run().ok();
    deliver(&project, 3, &[r#"{"a": "x", "v": 3}"#]);

    project.run_with(&["--set", "transform.where=null"]).fails(1, &["`a`", "never rescued"]);

    assert_eq!(lines(&project), ["1 1 2 2 null", r#"2 null 3 null {"v":"x"}"#]);
}

#[test]
fn nothing_is_rescued_that_would_then_stand_for_an_unchanged_value() {
    let cdc = "load: {mode: cdc, watermark_column: w, \
               cdc: {operation_column: op, update_value: U, delete_value: D, unchanged_value: same}}";
    let project =
        loaded("", "on_type_change: rescue, match_keys: id", cdc, &[r#"{"id": 1, "w": 1, "v": 1, "op": "U"}"#]);
    deliver(&project, 2, &[r#"{"id": 1, "w": 2, "v": "same", "op": "U"}"#]);

    project.run().fails(1, &["`v`", "never rescued"]);
    project.run_with(&["--set", "load.cdc.partial_updates=true"]).fails(2, &["rescue", "partial_updates"]);
}

#[test]
fn a_column_that_is_dropped_does_not_reach_the_target_as_a_rescued_value() {
    let rest = format!("{FILES}\ntransform: {{drop: pin, rename: {{v: amount}}}}");
    let project = Project::with_pipeline(&yaml("jsonfile, columns: {pin: int, v: int}", "", RESCUE, &rest));
    deliver(&project, 1, &[r#"{"id": 1, "pin": "secret", "v": "x"}"#]);

    project.run().ok();

    assert_eq!(lines(&project), [r#"1 null {"amount":"x"}"#]);
}

#[test]
fn rows_that_differ_only_in_a_rescued_value_each_load_once() {
    let project = loaded("", RESCUE, LOOKBACK, &[r#"{"w": 1, "v": 1}"#]);
    deliver(&project, 2, &[r#"{"w": 2, "v": "a"}"#, r#"{"w": 2}"#]);
    project.run().ok();
    deliver(&project, 2, &[r#"{"w": 2, "v": "b"}"#, r#"{"w": 2, "v": "a"}"#, r#"{"w": 3, "v": 0.5}"#]);

    let run = project.run().ok();

    assert_eq!(run.rows("loaded"), 2);
    assert_eq!(
        lines(&project),
        ["1 1.0 null", "2 null null", r#"2 null {"v":"a"}"#, r#"2 null {"v":"b"}"#, "3 0.5 null"]
    );
}

#[test]
fn an_update_clears_what_was_rescued_and_a_repair_sees_a_changed_one() {
    let load = "load: {mode: incremental_watermark, watermark_column: w, current_rows: true}";
    let project = loaded("", "on_type_change: rescue, match_keys: id", load, &[r#"{"id": 1, "w": 1, "v": 1}"#]);
    deliver(&project, 1, &[r#"{"id": 1, "w": 2, "v": "a"}"#, r#"{"id": 2, "w": 2, "v": "a"}"#]);
    project.run().ok();
    deliver(&project, 1, &[r#"{"id": 1, "w": 3, "v": 5}"#, r#"{"id": 2, "w": 2, "v": "bb"}"#]);
    project.run().ok();

    let repair = project.verify(&["--repair"]);

    assert_eq!(repair.json()["samples"], json!([{"kind": "different", "key": {"id": 2}, "columns": ["_rescued"]}]));
    assert_eq!(lines(&project), ["1 3 5 null", r#"2 2 null {"v":"bb"}"#]);
}

#[test]
fn a_merge_that_only_reads_its_lookback_again_does_not_warn_again() {
    let load = "load: {mode: incremental_watermark, watermark_column: w, watermark_lookback: 5}";
    let project = loaded("", "on_type_change: rescue, match_keys: id", load, &[r#"{"id": 1, "w": 1, "v": 1}"#]);
    deliver(&project, 2, &[r#"{"id": 2, "w": 2, "v": "a"}"#]);
    assert!(project.run().ok().codes().contains(&"values_rescued"));
    project.append("in/2.jsonl", "\n");

    let idle = project.run().ok();

    assert!(idle.rows("read") > 0 && idle.codes().is_empty(), "{idle:?}");
}

#[test]
fn a_number_is_rescued_where_the_column_cannot_widen() {
    let first = [r#"{"id": 1, "v": 9007199254740993}"#];
    let (table, folder) = (loaded("", RESCUE, FILES, &first), loaded("type: parquet", RESCUE, FILES, &first));
    for project in [&table, &folder] {
        deliver(project, 2, &[r#"{"id": 2, "v": 1e300}"#]);

        let run = project.run().ok();

        assert_eq!((run.codes(), &run.report()["schema_changes"]), (vec!["values_rescued"], &json!([])));
    }
    assert_eq!(lines(&table), ["1 9007199254740993 null", r#"2 null {"v":1e300}"#]);
    assert_eq!(table.verify(&[]).verdict(), "equal: 2 equal");
}

#[test]
fn a_hopeless_value_does_not_cost_the_others_their_wider_type_nor_load_one_twice() {
    let project = loaded("", RESCUE, LOOKBACK, &[r#"{"w": 1, "v": 9007199254740993}"#]);
    deliver(&project, 2, &[r#"{"w": 2, "v": 1e300}"#]);
    deliver(&project, 3, &[r#"{"w": 3, "v": 1.5}"#]);
    project.run().ok();
    project.remove("in/2.jsonl");
    deliver(&project, 4, &[r#"{"w": 4, "v": 1}"#]);

    project.run().ok();

    assert_eq!(lines(&project), ["1 9007199254740993.0 null", r#"2 null {"v":1e300}"#, "3 1.5 null", "4 1.0 null"]);
}

#[test]
fn rescuing_can_be_turned_on_for_a_fixed_schema_but_overwrites_no_column_of_the_source() {
    let project = loaded("", "on_schema_change: fail", FILES, &[r#"{"id": 1, "v": 1}"#]);
    deliver(&project, 2, &[r#"{"id": 2, "v": "x"}"#]);
    let rescuing = ["--set", "write.on_type_change=rescue"];

    project.run_with(&rescuing).ok();
    deliver(&project, 3, &[r#"{"id": 3, "v": 3, "_rescued": "mine"}"#]);

    project.run_with(&rescuing).fails(1, &["`_rescued`", "rename or drop"]);
    assert_eq!(lines(&project), ["1 1 null", r#"2 null {"v":"x"}"#]);
}
