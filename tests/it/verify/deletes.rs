//! `load.detect_deletes` and `source.files: latest`.

use super::*;

fn daily_dumps(detect: &str) -> Project {
    let load =
        format!("mode: incremental_watermark, watermark_column: c, current_rows: true, detect_deletes: {detect}");
    let project = pipeline("files: latest", &format!("load: {{{load}}}\nwrite: {{match_keys: k}}"));
    deliver(&project, "day_9", &["a 1 x", "b 2 x", "c 3 x"]);
    project.run().ok();
    project
}

#[test]
fn a_folder_of_dumps_is_followed_with_its_deletes_in_one_commit() {
    for (detect, expected) in [("true", "b=y c=x"), ("{action: soft_delete}", "a=x! b=y c=x"), ("false", "a=x b=y c=x")]
    {
        let project = daily_dumps(detect);
        deliver(&project, "day_10", &["b 4 y", "c 3 x"]);

        project.run().ok();

        assert_eq!((table(&project).as_str(), project.table("lake/t").version()), (expected, 1), "{detect}");
        assert!(!project.run().ok().committed(), "{detect}");
    }
}

#[test]
fn a_full_load_takes_only_the_latest_dump_that_is_old_enough() {
    let project = pipeline("files: latest", "");
    deliver(&project, "day_9", &["a 1 old"]);
    deliver(&project, "day_10", &["a 1 new"]);

    project.run().ok();

    assert_eq!(table(&project), "a=new");
}

#[test]
fn every_puts_off_the_next_look_unless_its_record_is_lost() {
    let project = daily_dumps("{every: 1h}");
    project.run().ok();
    deliver(&project, "day_10", &["b 2 x", "c 3 x"]);
    assert_eq!(project.run().ok().target("deleted"), 0);
    assert_eq!(project.verify(&[]).verdict(), "equal: 2 equal, 1 pending");

    project.remove("lake/t/_highwater/runs");

    assert_eq!(project.run_with(&["--dry-run"]).ok().target("deleted"), 1);
    assert_eq!(project.run().ok().target("deleted"), 1);
}

#[test]
fn a_source_that_was_not_read_whole_deletes_nothing() {
    let project = daily_dumps("true");
    project.write("in/day_10.jsonl", "");
    project.run().fails(1, &["the source has no rows", "--allow-deletes"]);
    project.write("in/day_10.jsonl", "{\"k\": \"c\", \"c\": 3}\n{broken\n");
    project.run_with(&["--set", "source.on_malformed=skip"]).ok().says(&["deleted nothing"]);
    project.write_rows("in/day_10.jsonl", [json!({"key": "c", "c": 3})]);
    project.run().fails(1, &["`k`"]);

    assert_eq!(table(&project), "a=x b=x c=x");
}

#[test]
fn settings_under_which_deletes_cannot_be_detected_are_refused() {
    let project = daily_dumps("true");
    let cases: [(&[&str], &str); 6] = [
        (&["load.current_rows=null"], "current_rows: true"),
        (&["load.mode=full"], "on_no_match_source"),
        (&["write.mode=append"], "needs a merge"),
        (&["load.detect_deletes={max_share: 25}"], "between 0 and 1"),
        (&["load.detect_deletes={every: often}"], "load.detect_deletes.every"),
        (&["load.detect_deletes={action: drop}"], "soft_delete"),
    ];
    for (settings, words) in cases {
        let options: Vec<_> = settings.iter().flat_map(|setting| ["--set", setting]).collect();

        project.run_with(&options).fails(2, &[words]);
    }
}

#[test]
fn an_old_dump_in_a_folder_of_its_own_is_not_taken_for_the_latest() {
    let project = daily_dumps("true");
    deliver(&project, "done/day_8", &["a 0 old"]);
    deliver(&project, "day_10", &["b 4 y", "c 3 x"]);

    project.run().fails(1, &["done/day_8.jsonl or day_10.jsonl", "pattern"]);

    assert_eq!(table(&project), "a=x b=x c=x");
}

#[test]
fn dated_folders_order_dumps_of_one_name() {
    let project = pipeline("files: latest", "");
    deliver(&project, "2026-01-09/dump", &["a 1 old"]);
    deliver(&project, "2026-01-10/dump", &["a 1 new"]);

    project.run().ok();

    assert_eq!(table(&project), "a=new");
}

#[test]
fn deletes_that_a_run_would_refuse_are_not_pending() {
    let project = daily_dumps("true");
    let rows = |count: i64| (0..count).map(|k| json!({"k": k.to_string(), "c": 9, "v": "x"}));
    project.write_rows("in/day_10.jsonl", rows(3000));
    project.run().ok();

    project.write_rows("in/day_11.jsonl", rows(2900));
    assert_eq!(project.verify(&[]).verdict(), "equal: 2900 equal, 100 pending");
    project.write_rows("in/day_11.jsonl", rows(1000));
    assert_eq!(project.verify(&[]).verdict(), "different: 1000 equal, 2000 extra");
    project.write("in/day_11.jsonl", "");
    assert_eq!(project.verify(&[]).verdict(), "different: 3000 extra");
}

#[test]
fn rows_that_a_short_dump_deleted_are_missed_when_they_come_back() {
    let project = daily_dumps("true");
    deliver(&project, "day_10", &["c 3 x"]);
    assert_eq!(project.run().ok().codes(), [""; 0]);
    deliver(&project, "day_11", &["a 1 x", "b 2 x", "c 3 x", "d 4 x"]);

    assert_eq!(project.run().ok().says(&["lacks 2 of the source's keys"]).codes(), ["keys_missing"]);

    project.verify(&["--repair"]).ok();
    assert_eq!((table(&project).as_str(), project.run().ok().codes().len()), ("a=x b=x c=x d=x", 0));
}

#[test]
fn a_row_that_the_pipeline_leaves_out_is_not_missed() {
    for setting in ["transform.where=v = 'x'", "write.on_no_match_target=ignore"] {
        let project = daily_dumps("true");
        deliver(&project, "day_10", &["a 1 x", "b 2 x", "c 3 x", "d 4 y"]);
        project.run_with(&["--set", setting]).ok();

        assert!(!project.run_with(&["--set", setting]).ok().codes().contains(&"keys_missing"), "{setting}");
    }
}

#[test]
fn a_row_without_a_watermark_is_not_missed() {
    let project = daily_dumps("true");
    project.write_rows("in/day_10.jsonl", [json!({"k": "c", "c": 3, "v": "x"}), json!({"k": "d", "v": "x"})]);

    assert_eq!(project.run().ok().codes(), ["bad_watermark"]);
    assert!(project.run().ok().codes().is_empty());
}

#[test]
fn a_dump_that_is_taken_back_after_its_load_is_named() {
    for load in ["mode: incremental_files", "mode: incremental_watermark, watermark_column: c"] {
        let project =
            pipeline("files: latest", &format!("load: {{{load}, current_rows: true}}\nwrite: {{match_keys: k}}"));
        deliver(&project, "day_1", &["a 1 good"]);
        project.run().ok();
        deliver(&project, "day_2", &["a 2 bad"]);
        assert_eq!(project.run().ok().codes(), [""; 0], "{load}");
        project.remove("in/day_2.jsonl");

        project.run().ok().says(&["day_2.jsonl was loaded and is gone", "latest_file_unclear"]);

        project.verify(&["--repair"]).ok();
        assert_eq!(table(&project), "a=good", "{load}");
        project.run_with(&["--full-refresh"]).ok();
        assert!(project.run().ok().codes().is_empty(), "{load}");
    }
}

#[test]
fn a_newer_dump_whose_name_sorts_earlier_is_named() {
    let project = pipeline("files: latest", "");
    deliver(&project, "31-12-2025", &["a 1 old"]);
    let yesterday = std::time::SystemTime::now() - std::time::Duration::from_secs(86_400);
    std::fs::File::open(project.path("in/31-12-2025.jsonl")).unwrap().set_modified(yesterday).unwrap();
    deliver(&project, "01-01-2026", &["a 1 new"]);

    let run = project.run().ok().says(&["takes 31-12-2025.jsonl", "01-01-2026.jsonl is newer"]);

    assert_eq!(run.codes(), ["latest_file_unclear"]);
}
