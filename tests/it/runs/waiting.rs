//! Files that `min_age` holds back, or that are not finished.

use super::*;

const BY_WATERMARK: &str = "load: {mode: incremental_watermark, watermark_column: w}";

fn with_min_age(rest: &str) -> Project {
    json_pipeline("min_age: 5m", rest)
}

/// Delivers a file that is old enough.
fn deliver_old(project: &Project, file: &str, rows: &[&str]) {
    deliver(project, file, rows);
    age(project, &format!("in/{file}.jsonl"));
}

#[test]
fn the_rows_of_a_file_that_waited_load_once_though_the_mark_passed_them() {
    let project = with_min_age(BY_WATERMARK);
    deliver(&project, "host_a", &["a 1", "d 4"]);
    deliver_old(&project, "host_b", &["b 2", "c 3"]);
    assert_eq!(project.run().ok().mark(), Some("3"));
    deliver_old(&project, "host_c", &["e 5"]);
    project.run().ok();
    age(&project, "in/host_a.jsonl");

    let run = project.run().ok();

    assert_eq!((values(&project).as_str(), run.codes()), ("a=x b=x c=x d=x e=x", vec![]));
    assert!(!project.run().ok().committed());
}

#[test]
fn what_is_remembered_for_a_waiting_file_is_forgotten_once_it_has_loaded() {
    let project = with_min_age(BY_WATERMARK);
    let remembered = || project.cli(&["state", "show", "pipeline.yaml", "--json"]).json()["remembered_rows"].clone();
    // A producer that always has one young file.
    deliver(&project, "0", &["a 0"]);
    for n in 1..6 {
        age(&project, &format!("in/{}.jsonl", n - 1));
        deliver(&project, &n.to_string(), &[&format!("a {n}")]);
        project.run().ok();
        assert_eq!(remembered(), 1);
    }
    age(&project, "in/5.jsonl");

    project.run().ok();

    assert_eq!((project.table("t").column("w").len(), remembered()), (6, json!(0)));
}

#[test]
fn a_dump_that_repeats_the_one_before_it_adds_only_its_new_rows() {
    let project = with_min_age(BY_WATERMARK);
    deliver_old(&project, "dump_1", &["a 1", "b 2"]);
    deliver(&project, "dump_2", &["a 1", "b 2", "c 3"]);
    project.run().ok();
    age(&project, "in/dump_2.jsonl");

    project.run().ok();

    assert_eq!(values(&project), "a=x b=x c=x");
}

#[test]
fn a_log_that_is_rotated_while_it_waits_loses_no_row() {
    let project = with_min_age(BY_WATERMARK);
    deliver(&project, "app", &["a 1", "b 2"]);
    deliver_old(&project, "other_1", &["c 3"]);
    project.run().ok();
    std::fs::rename(project.path("in/app.jsonl"), project.path("in/app.1.jsonl")).unwrap();
    deliver(&project, "app", &["e 5"]);
    deliver_old(&project, "other_2", &["d 4"]);
    project.run().ok();
    age(&project, "in/app.1.jsonl");

    project.run().ok();

    assert_eq!(values(&project), "a=x b=x c=x d=x");
}

#[test]
fn a_file_that_is_written_anew_under_another_name_while_it_waits_loses_no_row() {
    let project = with_min_age(BY_WATERMARK);
    deliver(&project, "draft", &["a 1", "d 4"]);
    deliver_old(&project, "other_1", &["b 2", "c 3"]);
    project.run().ok();
    project.copy("in/draft.jsonl", "in/final.jsonl");
    deliver_old(&project, "other_2", &["e 5"]);
    project.remove("in/draft.jsonl");
    project.run().ok();
    age(&project, "in/final.jsonl");

    project.run().ok();

    assert_eq!(values(&project), "a=x b=x c=x d=x e=x");
}

#[test]
fn a_change_that_waited_does_not_undo_a_later_one() {
    let cdc = "cdc: {operation_column: v, update_value: U, delete_value: D}";
    let project = with_min_age(&format!("load: {{mode: cdc, watermark_column: w, {cdc}}}\nwrite: {{match_keys: k}}"));
    deliver(&project, "late", &["deleted 1 U", "updated 2 U", "only 3 U"]);
    deliver_old(&project, "early", &["deleted 8 D", "updated 9 U"]);
    project.run().ok();
    project.remove("in/early.jsonl");
    age(&project, "in/late.jsonl");

    project.run().ok();

    assert_eq!(project.table("t").rows(), [json!({"k": "only", "w": 3}), json!({"k": "updated", "w": 9})]);
}

#[test]
fn a_backfill_of_a_merge_undoes_nothing_that_came_from_a_file_which_now_waits() {
    let cdc = "cdc: {operation_column: v, update_value: U, delete_value: D}";
    for (change, code) in [("a 2 U", 0), ("a 2 D", 1)] {
        let load = format!("load: {{mode: cdc, watermark_column: w, {cdc}}}");
        let project = with_min_age(&format!("{load}\nwrite: {{match_keys: k}}"));
        deliver_old(&project, "1", &["a 1 U", "z 1 U"]);
        deliver_old(&project, "2", &[change]);
        project.run().ok();
        let loaded = project.table("t").rows();
        deliver(&project, "2", &[change, "b 3 U"]);

        project.run_with(&["--from", "1"]).fails(code, &["2.jsonl", "min_age"]);

        assert_eq!(project.table("t").rows(), loaded, "{change}");
        project.run_with(&["--from", "1", "--set", "source.min_age=null"]).ok();
        assert_eq!(project.table("t").rows(), loaded, "{change}");
    }
}

#[test]
fn a_full_merge_keeps_the_newer_row_of_a_file_that_waits_or_says_that_it_cannot() {
    for (load, value, codes) in [("watermark_column: w", "a=new", vec![]), ("", "a=old", vec!["file_waits"])] {
        let project = with_min_age(&format!("load: {{{load}}}\nwrite: {{match_keys: k}}"));
        deliver_old(&project, "1", &["a 1 old"]);
        deliver_old(&project, "2", &["a 2 new"]);
        project.run().ok();
        deliver(&project, "2", &["a 2 new", "b 3"]);

        let run = project.run().ok();

        assert_eq!((values(&project).as_str(), run.codes()), (value, codes));
    }
}

#[test]
fn a_merge_by_files_applies_none_ahead_of_one_that_waits() {
    let project = with_min_age("load: {mode: incremental_files}\nwrite: {match_keys: k}");
    deliver_old(&project, "export_8", &["a 1 first"]);
    deliver(&project, "export_9", &["a 1 second"]);
    deliver_old(&project, "export_10", &["a 1 third"]);
    deliver_old(&project, "other_1", &["b 1 theirs"]);
    project.run().ok().says(&["export_9", "holds back", "export_10"]);
    assert_eq!(values(&project), "a=first b=theirs");

    project.append("in/export_9.jsonl", "{\"k\":");
    age(&project, "in/export_9.jsonl");
    project.run_with(&["--set", "source.on_malformed=skip"]).ok().says(&["ends inside a record"]);
    assert_eq!(values(&project), "a=first b=theirs");

    deliver_old(&project, "export_9", &["a 1 second"]);
    project.run().ok();
    assert_eq!(values(&project), "a=third b=theirs");
}

#[test]
fn after_a_load_too_large_to_remember_the_missed_rows_are_named_and_can_be_backfilled() {
    let project = with_min_age(&format!("{BY_WATERMARK}\nruntime: {{memory: 64MiB}}"));
    deliver(&project, "young", &["a 1", "c 3"]);
    project.write("in/large.jsonl", format!("{{\"k\":\"b\",\"w\":2,\"v\":\"x\"}}{}\n", " ".repeat(17 << 20)));
    age(&project, "in/large.jsonl");
    project.run().ok();
    age(&project, "in/young.jsonl");

    let run = project.run().ok().says(&["young.jsonl", "--from"]);

    assert_eq!(run.codes(), ["rows_missed"]);
    project.run_with(&["--from", "0"]).ok();
    assert_eq!(values(&project), "a=x b=x c=x");
}
