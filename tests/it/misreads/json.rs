use serde_json::json;

use super::*;

#[test]
fn a_tombstone_is_counted_and_passed_over() {
    let project = Project::with_pipeline(
        "
        source: {type: jsonfile, path: in}
        load:
          mode: cdc
          cdc: {operation_column: op, insert_value: [c, r], update_value: [u], delete_value: [d]}
          watermark_column: source.lsn
        transform:
          derive: {id: 'coalesce(after.id, before.id)', name: after.name}
          select: [id, name]
        write: {match_keys: [id]}
        target: {path: out}
        ",
    );
    let (ann, bo) = (json!({"id": 1, "name": "Ann"}), json!({"id": 2, "name": "Bo"}));
    let change = |lsn, op, before: &Value, after: &Value| json!({"before": before, "after": after, "source": {"lsn": lsn}, "op": op});
    let none = Value::Null;
    project.write_rows(
        "in/a.jsonl",
        [change(1, "c", &none, &ann), change(2, "c", &none, &bo), change(3, "d", &bo, &none), none],
    );

    project.run().ok().says(&["a.jsonl: passed over 1 `null` record"]);

    assert_rows(&project, json!([ann]));
}

#[test]
fn nul_padding_costs_no_record() {
    let project = project("jsonfile", "", "a.jsonl", "{\"id\": 1}\n\0\0\0\0\0{\"id\": 2}\n{\"id\": 3}\n");

    assert_eq!(codes(&project.run().ok()), ["json_nul_padding"]);
    assert_eq!(project.table("out").column("id"), [1, 2, 3]);
}

#[test]
fn nan_and_infinity_load_under_their_key() {
    let text =
        "{\"id\": 1, \"x\": 1}\n{\"id\": 2, \"x\": NaN}\n{\"id\": 3, \"x\": -Infinity}\n{\"id\": 4, \"x\": Infinity}\n";
    let project = project("jsonfile", "", "a.jsonl", text);
    project.run().fails(1, &["line 2", "`source.non_finite: allow`"]);
    project.pipeline(&pipeline("jsonfile", "non_finite: allow"));
    project.run().ok();

    let read = "import deltalake; print(deltalake.DeltaTable('out').to_pyarrow_table().sort_by('id')['x'].to_pylist())";
    assert_eq!(project.python(read), "[1.0, nan, -inf, inf]");
    project.write("in/b.jsonl", "{\"id\": NaN}\n");
    project.run().fails(1, &["b.jsonl, line 1", "`id` holds NaN"]);
}

#[test]
fn manifests_among_the_data_are_warned_of() {
    let project = project("jsonfile", "", "export/data/x1.json.gz", gzip("{\"Item\": 1}\n{\"Item\": 2}\n"));
    project.write("in/export/manifest-summary.json", "{\"itemCount\": 2}");

    let outcome = project.run().ok().says(&["manifest-summary.json shares no column with export/data/x1.json.gz"]);

    assert_eq!(codes(&outcome), ["unrelated_file"]);
}

#[test]
fn gzip_is_told_by_its_content() {
    for (plugin, first, second) in [("jsonfile", "{\"id\":1}\n", "{\"id\":2}\n"), ("csv", "id\n1\n", "2\n")] {
        let project =
            Project::with_pipeline(&format!("source: {{type: {plugin}, path: in/**/*}}\ntarget: {{path: out}}"));
        project.write("in/2026/03/logs-1-aaaa", [gzip(first), gzip(second)].concat());

        project.run().ok();

        assert_eq!(project.table("out").column("id"), [1, 2]);
    }
}

#[test]
fn folders_become_columns_or_a_warning_says_that_they_do_not() {
    for (plugin, file, content) in [("jsonfile", "p.json", "{\"id\": 1}"), ("csv", "p.csv", "id\n1\n")] {
        let project = project(plugin, "", &format!("tenant=acme/day=2026-03-01/{file}"), content);
        project.run().ok().says(&["`tenant=...`", "source.folder_columns"]);
        project.pipeline(&pipeline(plugin, "folder_columns: false"));
        assert_eq!(codes(&project.run_with(&["--full-refresh"]).ok()), [""; 0]);

        project.pipeline(&pipeline(plugin, "folder_columns: true"));
        project.run_with(&["--full-refresh"]).ok();
        project.write(&format!("in/tenant=z%2Fa/day=2026-03-02/{file}"), content);
        project.run().ok();

        let rows =
            json!([{"id": 1, "tenant": "acme", "day": "2026-03-01"}, {"id": 1, "tenant": "z/a", "day": "2026-03-02"}]);
        assert_rows(&project, rows);
    }
}

#[test]
fn a_folder_fills_the_gaps_in_a_column_of_numbers() {
    let project = project("csv", "folder_columns: true", "d=1/p.csv", "d,x\n1,1\n,2\n");
    project.run().ok();
    assert_rows(&project, json!([{"d": 1, "x": 1}, {"d": 1, "x": 2}]));

    project.write("in/d=other/p.csv", "d,x\n1,3\n,4\n");

    project.run().fails(1, &["its folder's value is not", "`source.columns`"]);
}

fn by_watermark(keys: &str) -> String {
    format!(
        "source: {{type: jsonfile, path: in}}\nload: {{mode: incremental_watermark, {keys}}}\ntarget: {{path: out}}\n"
    )
}

#[test]
fn a_text_watermark_with_a_fraction_loses_no_row() {
    for cure in [
        "watermark_column: ts, watermark_inclusive: true",
        "watermark_expression: 'CAST(CAST(ts AS DECIMAL(28,6)) * 1000000 AS BIGINT)'",
    ] {
        let project = Project::with_pipeline(&by_watermark("watermark_column: ts, watermark_type: decimal"));
        project.write_rows("in/a.jsonl", [json!({"ts": "1772359200.000100", "n": 1})]);
        project.run().fails(1, &["1772359200.000100", "watermark_inclusive: true", "watermark_expression"]);

        project.pipeline(&by_watermark(&format!("watermark_type: decimal, {cure}")));
        project.run().ok();
        project.write_rows(
            "in/b.jsonl",
            [json!({"ts": "1772359200.000200", "n": 2}), json!({"ts": "1772359201.000100", "n": 3})],
        );
        project.run().ok();

        assert_eq!(project.table("out").column("n"), [1, 2, 3]);
    }
}

#[test]
fn the_suggested_format_reads_every_row() {
    let with_format = |format: &str| {
        by_watermark(&format!("watermark_column: u, watermark_type: timestamp, watermark_format: \"{format}\""))
    };
    let project = Project::with_pipeline(&with_format("yyyy-MM-dd'T'HH:mm:ss.SSSXXX"));
    let times = ["2026-03-01T10:00:00.123Z", "2026-03-01T10:00:01Z", "2026-03-01T10:00:02.500Z"];
    project.write_rows("in/a.jsonl", times.map(|time| json!({"u": time})));

    let said = project.run().ok().stderr;
    let suggested = said.split_once("watermark_format: \"").unwrap().1.split('"').next().unwrap();
    project.pipeline(&with_format(suggested));
    project.run_with(&["--full-refresh"]).ok();

    assert_eq!(project.table("out").column("u"), times);
}

#[test]
fn a_pandas_table_in_one_object_is_warned_of() {
    let advice = "to_json(orient='records', lines=True)";
    for (text, words) in [
        (r#"{"id":{"0":1,"1":2},"v":{"0":null,"1":null}}"#, advice),
        (r#"{"0":{"id":1},"1":{"id":2}}"#, advice),
        (r#"{"columns":["id"],"index":[0,1],"data":[[1],[2]]}"#, advice),
        (r#"{"schema":{"fields":[{"name":"id"}]},"data":[{"id":1},{"id":2}]}"#, "`source.records_path: data`"),
    ] {
        let outcome = project("jsonfile", "", "a.json", text).run().ok().says(&[words]);

        assert!(codes(&outcome).contains(&"json_wrapped_records"), "{text}");
    }

    let cells: Vec<_> = (0..10_001).map(|row| format!("\"{row}\":1")).collect();
    project("jsonfile", "", "a.json", format!("{{\"id\":{{{}}}}}", cells.join(","))).run().fails(1, &[advice]);
}

#[test]
fn a_record_with_numbered_keys_among_others_is_no_pandas_table() {
    for text in [r#"{"id":1,"sales":{"2026":2}}"#, "{\"sales\":{\"2026\":1}}\n{\"sales\":{\"2026\":2}}"] {
        assert_eq!(codes(&project("jsonfile", "", "a.json", text).run().ok()), [""; 0]);
    }
}

#[test]
fn a_nested_list_that_has_only_been_empty_is_named() {
    let project = Project::with_pipeline("source: {type: jsonfile, path: in}\ntarget: {path: t}");
    project.write_rows("in/1.jsonl", [json!({"item": {"id": 1, "tags": []}})]);

    assert_eq!(project.run().ok().says(&["`item.tags` holds only"]).codes(), ["untyped_column"]);
}
