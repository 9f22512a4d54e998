//! Keys that are nested or NULL, and operations that have to be computed.

use super::*;

#[test]
fn a_key_may_be_a_path_into_a_struct() {
    let project = json_pipeline("", "load: {mode: incremental_files}\nwrite: {match_keys: [_id.$oid, _id.shard]}");
    let row = |id: &str, v: i64| json!({"_id": {"$oid": id, "shard": 1, "seen": v}, "v": v});
    for (file, rows) in
        [(1, [row("a", 1), row("b", 1)]), (2, [row("x", 2), row("y", 2)]), (3, [row("b", 3), row("c", 3)])]
    {
        project.write_rows(&format!("in/{file}.jsonl"), rows);
        project.run().ok();
    }

    assert_eq!(project.table("t").rows(), [row("a", 1), row("b", 3), row("c", 3), row("x", 2), row("y", 2)]);
    project.cli(&["maintain", "pipeline.yaml"]).ok();
    assert_eq!(project.table("t").column("v"), [1, 2, 2, 3, 3]);
    project.run_with(&["--full-refresh", "--set", "write.match_keys=_id.oid"]).fails(1, &["did you mean `_id.$oid`"]);
}

#[test]
fn a_delete_or_a_row_without_any_key_gives_a_warning() {
    let project = json_pipeline(
        "",
        "load: {mode: cdc, watermark_column: lsn, cdc: {operation_column: op, insert_value: c, delete_value: d}}\n\
         transform: {derive: {id: after.id, part: after.part}, select: [id, part]}\nwrite: {match_keys: [id, part]}",
    );
    let insert = |lsn: i64, id: Option<i64>| json!({"op": "c", "lsn": lsn, "after": {"id": id, "part": null}});
    project.write_rows("in/1.jsonl", [insert(1, Some(2)), json!({"op": "c", "lsn": 1, "after": {"id": 3, "part": 1}})]);
    assert_eq!(project.run().ok().codes(), [""; 0]);

    project.write_rows("in/2.jsonl", [json!({"op": "d", "lsn": 2, "before": {"id": 2}, "after": null})]);
    assert_eq!(project.run().ok().says(&["a delete has NULL in every key column"]).codes(), ["null_key"]);
    project.write_rows("in/3.jsonl", [insert(3, None)]);
    assert_eq!(project.run().ok().says(&["count as one row"]).codes(), ["null_key"]);
}

/// An export that marks a delete only by lacking the new image.
fn images(cdc: &str, derive: &str) -> Project {
    let project = json_pipeline(
        "",
        &format!(
            "load: {{mode: cdc, watermark_column: w, cdc: {{{cdc}, update_value: U, delete_value: D}}}}\n\
             transform: {{derive: {{{derive} v: NewImage.qty}}, select: [k, v]}}\nwrite: {{match_keys: k}}"
        ),
    );
    let upsert = |k: &str, w: i64| json!({"k": k, "w": w, "NewImage": {"qty": w}});
    project.write_rows("in/1.jsonl", [upsert("a", 1), upsert("b", 2), upsert("c", 3), json!({"k": "a", "w": 4})]);
    project
}

const OPERATION: &str = "\"CASE WHEN NewImage IS NULL THEN 'D' ELSE 'U' END\"";

#[test]
fn an_expression_may_give_the_operation() {
    let project = images(&format!("operation_expression: {OPERATION}"), "");
    project.run().ok();
    assert_eq!(values(&project), "b=2 c=3");
    project.write_rows("in/2.jsonl", [json!({"k": "c", "w": 5})]);

    project.run().ok();

    assert_eq!(values(&project), "b=2");
}

#[test]
fn an_operation_that_cannot_be_had_is_refused_with_the_way_to_give_it() {
    images("operation_column: op", &format!("op: {OPERATION},")).run().fails(1, &["load.cdc.operation_expression"]);
    images("operation_expression: upper(k)", "").run().fails(1, &["1.jsonl, line 1", "unmapped operation \"A\""]);
    images("operation_expression: upper(kind)", "").run().fails(1, &["operation_expression", "`kind`"]);
    images("operation_expression: 'CASE WHEN'", "").run().fails(2, &["operation_expression", "line 3"]);
    images("operation_expression: k, operation_column: k", "").run().fails(2, &["keep one of the two"]);
}
