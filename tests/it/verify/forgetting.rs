//! Targets that are right to differ from their source.

use super::*;

const CAUTIOUS: [&str; 3] = ["--repair", "--set", "on_warning.repair_may_undo=fail"];

#[test]
fn a_repair_does_not_undo_the_changes_of_a_file_that_is_gone() {
    for changes in [["U a 3 y"], ["D a 3"]] {
        let project = changing("", "");
        change(&project, "1", &["I a 1 x", "I b 2 x"]);
        change(&project, "later/2", &changes);
        project.run().ok();
        let loaded = table(&project);
        project.remove("in/later");

        project.verify(&["--repair"]).fails(1, &["no longer has the latest change", "--allow-deletes"]);

        assert_eq!(table(&project), loaded);
    }
}

#[test]
fn a_repair_can_be_stopped_from_deleting_the_rows_whose_changes_were_purged_from_a_table() {
    let project = pipeline("", "transform: {derive: {op: \"'I'\"}}");
    project.pipeline(&project.read("pipeline.yaml").replace("lake/t", "log"));
    project.copy("pipeline.yaml", "log.yaml");
    project.pipeline(
        "source: {type: delta, path: log}\ntarget: {path: lake/t}\nwrite: {match_keys: k}\n\
         load: {mode: cdc, watermark_column: c, cdc: {operation_column: op, insert_value: I}}",
    );
    deliver(&project, "1", &["a 1 x", "b 2 x"]);
    project.cli(&["run", "log.yaml"]).ok();
    project.run().ok();
    deliver(&project, "1", &["b 2 x"]);
    project.cli(&["run", "log.yaml"]).ok();

    project.verify(&CAUTIOUS).fails(1, &["purged"]);

    assert_eq!(table(&project), "a=x b=x");
}

#[test]
fn snapshots_that_were_appended_are_not_repaired() {
    let project = pipeline("", "write: {mode: append}");
    deliver(&project, "1", &["a 1 x"]);
    project.run().ok();
    project.run().ok();

    project.verify(&[]).fails(4, &["may be none"]);
    project.verify(&["--repair"]).fails(2, &["appends the whole source again"]);
}

#[test]
fn a_repair_says_when_it_blanks_a_column_that_the_source_has_lost() {
    let project = pipeline("", "write: {match_keys: k}");
    deliver(&project, "1", &["a 1 x"]);
    project.run().ok();
    project.write_rows("in/1.jsonl", [json!({"k": "a", "c": 2})]);

    project.verify(&CAUTIOUS).fails(1, &["sets `v` to NULL"]);
    assert_eq!(table(&project), "a=x");

    project.verify(&["--repair"]).ok().says(&["sets `v` to NULL"]);
    assert_eq!(table(&project), "a=null");
}

#[test]
fn a_row_that_is_never_updated_is_no_difference() {
    let project = pipeline("", "write: {match_keys: k, on_match: ignore}");
    deliver(&project, "1", &["a 1 first"]);
    project.run().ok();
    deliver(&project, "1", &["a 2 second", "b 2 x"]);

    assert_eq!(project.verify(&["--repair"]).verdict(), "repaired: 1 equal, 1 missing");

    assert_eq!(table(&project), "a=first b=x");
}

#[test]
fn a_young_file_that_was_never_loaded_excuses_nothing() {
    let project = pipeline("", "load: {mode: incremental_watermark, watermark_column: c}\nwrite: {match_keys: k}");
    deliver(&project, "1", &["a 1 x"]);
    project.run().ok();
    deliver(&project, "1", &["a 1 y"]);
    let young = ["--set", "source.min_age=1h"];
    assert_eq!(project.verify(&young).says(&["younger than"]).verdict(), "equal: 1 pending");

    let file = std::fs::File::open(project.path("in/1.jsonl")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    deliver(&project, "2", &["b 2 x"]);

    assert_eq!(project.verify(&young).verdict(), "different: 1 different");
}

#[test]
fn a_repair_does_not_double_the_appended_rows_of_a_changed_transform() {
    let project = pipeline("", "load: {mode: incremental_files}");
    deliver(&project, "1", &["a 1 x"]);
    project.run().ok();
    let changed = ["--repair", "--set", "transform.derive.twice=c * 2"];

    project.verify(&changed).fails(1, &["a second time", "--full-refresh"]);
    assert_eq!(table(&project), "a=x");

    deliver(&project, "2", &["b 2 x"]);
    project.run_with(&changed[1..]).ok().says(&["unless they come from files and have no key"]);
    project
        .verify(&[&changed[..], &["--set", "on_warning.rows_may_repeat=fail"]].concat())
        .fails(1, &["is there twice"]);
    assert_eq!(table(&project), "a=x b=x");
}

#[test]
fn a_repair_of_keys_does_not_hide_a_new_column_from_the_next_run() {
    let load = "load: {mode: incremental_watermark, watermark_column: c, current_rows: true}";
    let project = pipeline("files: latest", &format!("{load}\nwrite: {{match_keys: k}}"));
    deliver(&project, "1", &["a 5 x"]);
    project.run().ok();
    let rows = [json!({"k": "a", "c": 5, "v": "x", "tier": 1}), json!({"k": "late", "c": 1, "v": "x", "tier": 2})];
    project.write_rows("in/2.jsonl", rows);

    project
        .verify(&["--keys", "--repair", "--set", "write.on_new_column=backfill"])
        .fails(1, &["`tier`", "run the pipeline"]);
    let repair = project.verify(&["--keys", "--repair"]).ok().says(&["`tier`, with NULL in its old rows"]);

    assert!(!repair.stderr.contains("deletes_skipped"), "{repair:?}");
    assert_eq!(table(&project), "a=x late=x");
}

#[test]
fn a_column_that_is_not_compared_is_named() {
    let project = pipeline("", "write: {match_keys: k}");
    deliver(&project, "1", &["a 1 x"]);
    project.run().ok();
    project.write_rows("in/1.jsonl", [json!({"k": "a", "c": 1})]);

    assert_eq!(project.verify(&[]).says(&["no `v`", "column_lost"]).verdict(), "equal: 1 equal");
}

#[test]
fn a_repair_says_when_it_removes_rows_that_were_deleted_softly() {
    let project = pipeline("", "write: {match_keys: k}");
    let softly = ["--set", "write.on_no_match_source=soft_delete"];
    deliver(&project, "1", &["a 1 x", "b 1 x"]);
    project.run_with(&softly).ok();
    deliver(&project, "1", &["a 1 x"]);
    project.run_with(&softly).ok();

    project.verify(&CAUTIOUS).fails(1, &["no longer deletes softly"]);

    assert_eq!(table(&project), "a=x b=x!");
}

#[test]
fn a_backfill_says_when_it_may_undo_the_changes_of_a_file_that_is_gone() {
    for changes in [["U a 3 y"], ["D a 3"]] {
        let project = changing("", "");
        change(&project, "1", &["I a 1 x", "I b 2 x"]);
        change(&project, "later/2", &changes);
        project.run().ok();
        let (loaded, backfill) = (table(&project), ["--from", "1", "--set", "on_warning.repair_may_undo=fail"]);
        project.run_with(&backfill).ok();
        project.remove("in/later");

        project.run_with(&backfill).fails(1, &["the backfill may undo"]);

        assert_eq!(table(&project), loaded);
    }
}
