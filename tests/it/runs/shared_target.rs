//! Two pipelines in one target, and what a backfill tells the target's own change feed.

use super::*;

/// A target that the pipeline `owner` has loaded from `in/`, and a second pipeline that merges `other/` into it.
fn shared(rest: &str) -> Project {
    let project =
        Project::with_pipeline(&format!("source: {{type: jsonfile, path: other}}\ntarget: {{path: t}}\n{rest}"));
    let owner = "source: {type: jsonfile, path: in}\ntarget: {path: t}\nload: {mode: incremental_files}";
    project.write("owner.yaml", owner);
    deliver(&project, "1", &["a 1 theirs", "b 2 theirs"]);
    project.cli(&["run", "owner.yaml"]).ok();
    project
}

#[test]
fn a_merge_does_not_blank_the_columns_of_another_pipeline() {
    let rows = [json!({"k": "a"}), json!({"k": "a", "score": 5})];
    for (row, load) in rows.iter().flat_map(|row| [(row, "full"), (row, "incremental_files")]) {
        let project = shared(&format!("write: {{match_keys: k}}\nload: {{mode: {load}}}"));
        project.write_rows("other/1.jsonl", [row.clone()]);

        project.run().fails(1, &["would set `w` to NULL", "on_match: ignore", "transform.derive"]);

        project.run_with(&["--set", "write.on_match=ignore"]).ok();
        assert_eq!(values(&project), "a=theirs b=theirs");
    }
}

#[test]
fn setting_a_mark_does_not_make_the_columns_of_another_pipeline_ones_own() {
    let project = shared("write: {match_keys: k}\nload: {mode: incremental_watermark, watermark_column: w}");
    project.write_rows("other/1.jsonl", [json!({"k": "a", "w": 5, "score": 1})]);
    project.cli(&["state", "set", "pipeline.yaml", "1"]).ok();

    project.run().fails(1, &["would set `v` to NULL"]);
}

#[test]
fn keys_alone_never_replace_a_row_unless_null_is_meant() {
    let project = json_pipeline("", "");
    deliver(&project, "1", &["a 1 theirs"]);
    project.run().ok();
    project.append("pipeline.yaml", "write: {match_keys: k}\ntransform: {select: [k]}");

    project.run().fails(1, &["would set `w` to NULL"]);

    project.pipeline(&project.read("pipeline.yaml").replace("select: [k]", "derive: {w: \"NULL\", v: \"NULL\"}"));
    project.run().ok();
    assert_eq!(values(&project), "a=null");
}

#[test]
fn pipelines_with_their_own_keys_and_columns_share_a_target() {
    let project = shared("write: {match_keys: k}\nload: {mode: incremental_files}");
    project.write_rows("other/1.jsonl", [json!({"k": "c", "score": 5, "note": "optional"})]);
    project.run().ok();
    project.write_rows("other/2.jsonl", [json!({"k": "c", "score": 6})]);

    let run = project.run().ok();

    assert_eq!((run.codes(), values(&project).as_str()), (vec![], "a=theirs b=theirs c=null"));
    assert_eq!(project.table("t").column("note"), [Value::Null, Value::Null, Value::Null]);
}

#[test]
fn deleting_what_the_source_lacks_warns_while_another_pipeline_is_there() {
    for action in ["delete", "soft_delete"] {
        let project = shared(&format!("write: {{match_keys: k, on_no_match_source: {action}}}"));
        project.write_rows("other/1.jsonl", [json!({"k": "a", "w": 1, "v": "ours"})]);
        let guarded = ["--set", "on_warning.shared_target=fail"];

        project.run_with(&guarded).fails(1, &["the pipeline `owner`", "on_no_match_source"]);

        assert_eq!(values(&project), "a=theirs b=theirs");
        project.cli(&["state", "reset", "owner.yaml"]).ok();
        assert_eq!(project.run_with(&guarded).ok().target("deleted"), 1);
    }
}

#[test]
fn a_backfill_gives_the_feed_only_the_rows_of_its_range() {
    for (partitions, mode) in [("[]", "incremental_watermark"), ("[half]", "incremental_parameter")] {
        let project = Project::with_pipeline(&format!(
            "source: {{type: jsonfile, path: in}}\nload: {{mode: {mode}, watermark_column: w}}\n\
             target: {{path: t, partition_by: {partitions}, properties: {{delta.enableChangeDataFeed: true}}}}"
        ));
        let rows = |v: &'static str| (0..1000).map(move |w| json!({"w": w, "half": w % 2, "v": v}));
        project.write_rows("in/1.jsonl", rows("old"));
        project.run_with(if mode == "incremental_parameter" { &["--from", "0"] } else { &[] }).ok();
        project.write_rows("in/1.jsonl", rows("new").filter(|row| row["w"] != 501));

        project.run_with(&["--from", "500", "--to", "502"]).ok();

        let feed = project.python(
            "import deltalake, pyarrow
rows = pyarrow.table(deltalake.DeltaTable('t').load_cdf(starting_version=1).read_all()).to_pylist()
print(*sorted(f\"{row['w']}={row['v']}:{row['_change_type']}\" for row in rows))",
        );
        assert_eq!(feed, "500=new:insert 500=old:delete 501=old:delete", "{mode}");
        assert_eq!(project.table("t").rows().len(), 999);
    }
}
