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
