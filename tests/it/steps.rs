//! Steps, backfills, windows given as parameters, and dry runs.

use serde_json::json;

use crate::append::{appending, configure, deliver, ids};
use crate::merge::{change, changing, table};
use crate::support::*;

fn by_parameter(load: &str) -> Project {
    let project = appending(load);
    project.pipeline(&project.read("pipeline.yaml").replace("incremental_watermark", "incremental_parameter"));
    project
}

#[test]
fn steps_commit_one_by_one_and_jump_empty_ranges() {
    let project = appending("step: 10");
    deliver(&project, "1", &[("a", 1), ("b", 10), ("d", 11)]);
    deliver(&project, "2", &[("e", 1_000_000_000), ("f", 1_000_000_009), ("g", 5)]);

    let run = project.run().ok();

    assert_eq!((run.mark(), run.rows("loaded"), &run.report()["commits"]), (Some("1000000009"), 6, &json!(3)));
    assert_eq!(ids(&project), "a b d e f g");
    assert_eq!(project.run().ok().rows("read"), 0);
}

#[test]
fn a_run_that_dies_between_steps_resumes_without_losing_a_tie() {
    let mut marks = std::collections::BTreeSet::new();
    for nth in 1.. {
        let project = appending("watermark_type: date, step: 1d, watermark_lookback: 1d");
        let days =
            [("a", "2026-01-01"), ("b", "2026-01-02"), ("d", "2026-01-02"), ("e", "2026-03-01"), ("far", "9999-12-31")];
        deliver(&project, "1", &days);
        if !project.run_with_fault(&format!("abort:{nth}:writes")).struck() {
            break;
        }

        marks.insert(project.run().ok().report()["watermark"]["prior"].to_string());

        assert_eq!(ids(&project), "a b d e far", "{nth}");
    }
    assert!(marks.contains("\"2026-01-01\"") && marks.contains("\"2026-01-02\""), "{marks:?}");
}

#[test]
fn a_bad_row_is_counted_once_however_many_steps_read_it() {
    let project = appending("step: 1");
    deliver(&project, "1", &[("a", json!(1)), ("null", json!(null)), ("b", json!(2)), ("d", json!(3))]);

    assert_eq!(project.run().ok().rows("null_watermark"), 1);
}

#[test]
fn steps_of_a_merge_end_like_one_run() {
    let project = changing("step: 2", "on_delete: soft_delete");
    change(&project, "1", &["I k 1 a", "U k 3 b", "D k 5", "I j 2 a", "D j 4", "I j 6 c"]);

    assert_eq!(project.run().ok().report()["commits"], 3);

    assert_eq!(table(&project), "j=c k=b!");
}

#[test]
fn a_step_counts_files_when_each_file_loads_once() {
    let project = Project::with_pipeline(
        "source: {type: jsonfile, path: in}\ntarget: {path: lake/t}\nload: {mode: incremental_files, step: 2}",
    );
    ["a", "b", "d", "e", "f"].into_iter().for_each(|id| deliver(&project, id, &[(id, 1)]));

    assert_eq!(project.run().ok().report()["commits"], 3);

    assert_eq!(ids(&project), "a b d e f");
}

#[test]
fn a_backfill_replaces_a_range_up_to_the_mark_and_leaves_the_mark() {
    let project = appending("");
    deliver(&project, "1", &[("a", 1), ("wrong", 2), ("gone", 3), ("e", 4)]);
    project.run().ok();
    deliver(&project, "1", &[("changed", 1), ("right", 2), ("changed", 4), ("f", 5)]);

    let run = project.run_with(&["--from", "2", "--to", "4"]).ok();

    assert_eq!((run.mark(), ["inserted", "updated", "deleted"].map(|count| run.target(count))), (Some("4"), [1, 0, 2]));
    assert_eq!((ids(&project).as_str(), project.table("lake/t").version()), ("a e right", 1));
    project.run_with(&["--from", "4"]).ok();
    assert_eq!(ids(&project), "a changed right");
    project.run().ok();
    assert_eq!(ids(&project), "a changed f right");
}

#[test]
fn a_backfilled_row_inside_the_lookback_is_not_loaded_again() {
    let project = appending("watermark_lookback: 5");
    deliver(&project, "1", &[("a", 10)]);
    project.run().ok();
    deliver(&project, "2", &[("late", 9)]);

    project.run_with(&["--from", "0"]).ok();
    project.run().ok();

    assert_eq!(ids(&project), "a late");
}

#[test]
fn a_backfill_refuses_what_it_cannot_replace() {
    let project = Project::new();
    configure(&project, "", "transform: {drop: [c]}");
    deliver(&project, "1", &[("a", 1)]);
    project.run().ok();
    project.run_with(&["--from", "1"]).fails(1, &["watermark column `c`"]);

    let project = appending("");
    deliver(&project, "1", &[("a", 1)]);
    project.run().ok();
    project.run_with(&["--set", "name=other", "--allow-existing"]).ok();
    project.run_with(&["--from", "1"]).fails(1, &["`other`"]);
    project.run_with(&["--set", "target.path=lake/u", "--from", "2", "--to", "2"]).fails(2, &["--to"]);
}

#[test]
fn a_backfill_refuses_to_lose_or_double_rows() {
    let loaded = |load: &str, options: &[&str]| {
        let project = appending(load);
        deliver(&project, "1", &[("a", "2026-01-01 23:30:00"), ("b", "2026-01-02 00:30:00")]);
        project.run_with(options).ok();
        project
    };
    let refuses = |project: &Project, options: &[&str], why: &str| {
        project.run_with(&[&["--from", "2026-01-01"], options].concat()).fails(1, &[why]);
        assert_eq!(ids(project), "a b");
    };
    let declared = ["--set", "source.columns.c=timestamp"];
    refuses(&loaded("watermark_type: timestamp, watermark_timezone: Europe/Berlin", &declared), &declared, "zone");

    let project = loaded("watermark_type: timestamp", &[]);
    refuses(&project, &["--set", "source.min_age=1h"], "min_age");
    refuses(&project, &["--set", "load.mode=incremental_parameter"], "keeps a mark");
    deliver(&project, "1", &[("a", "01.01.2026 23:30")]);
    refuses(&project, &["--set", "load.watermark_format=dd.MM.yyyy HH:mm"], "does not parse");
    project.write("in/1.jsonl", "");
    refuses(&project, &[], "allow_empty");
}

#[test]
fn a_refresh_with_a_window_keeps_only_that_window() {
    let project = by_parameter("");
    deliver(&project, "1", &[("a", 0), ("b", 1), ("d", 2)]);
    project.run_with(&["--from", "0"]).ok();

    project.run_with(&["--from", "2", "--full-refresh"]).ok();

    assert_eq!(ids(&project), "d");
}

#[test]
fn the_first_step_does_not_fix_a_type_that_a_later_one_outgrows() {
    let project = appending("step: 10");
    project.write_rows("in/1.jsonl", [json!({"c": 1, "v": 1})]);
    project.write_rows("in/2.jsonl", [json!({"c": 50, "v": 1.5})]);

    project.run().ok();

    assert_eq!(project.table("lake/t").column("v"), [1.0, 1.5]);
}

#[test]
fn a_merge_replays_up_to_the_mark_and_refuses_an_end() {
    let project = changing("watermark_inclusive: true", "");
    change(&project, "1", &["I k 1 a", "U k 3 b", "I j 2 a"]);
    project.run().ok();
    project.python("import deltalake; deltalake.DeltaTable('lake/t').update({'v': \"'damaged'\"})");
    change(&project, "2", &["U k 4 later"]);

    project.run_with(&["--from", "1", "--to", "3"]).fails(2, &["--to"]);
    assert_eq!(project.run_with(&["--from", "1"]).ok().mark(), Some("3"));

    assert_eq!(table(&project), "j=a k=b");
}

#[test]
fn a_window_given_as_parameters_can_be_run_twice() {
    for step in ["", "step: 1"] {
        let project = by_parameter(step);
        deliver(&project, "1", &[("a", 1), ("b", 2), ("d", 3), ("e", 4)]);
        project.run().fails(2, &["--from"]);

        for window in [["2", "4"], ["2", "4"], ["1", "3"]] {
            assert_eq!(project.run_with(&["--from", window[0], "--to", window[1]]).ok().mark(), None);
        }

        assert_eq!(ids(&project), "a b d");
    }
}

#[test]
fn a_second_pipeline_may_not_replace_the_windows_of_the_first() {
    let project = by_parameter("");
    deliver(&project, "1", &[("a", 1), ("b", 2)]);
    project.run_with(&["--from", "1"]).ok();
    deliver(&project, "1", &[("theirs", 1)]);

    for options in [&[][..], &["--full-refresh"]] {
        project.run_with(&[&["--set", "name=other", "--from", "1"], options].concat()).fails(1, &["`pipeline`"]);
    }
    project.cli(&["check", "pipeline.yaml", "--set", "name=other"]).fails(1, &["`name: pipeline`"]);

    assert_eq!(ids(&project), "a b");
}

#[test]
fn a_pipeline_without_a_position_can_hand_its_target_over() {
    let daily = ["--set", "name=daily", "--set", "load.mode=incremental_watermark"];
    let project = by_parameter("");
    deliver(&project, "1", &[("a", 1), ("b", 2)]);
    project.run_with(&["--from", "1"]).ok();
    project.run_with(&["--set", "name=other", "--from", "2", "--allow-existing"]).ok();
    project.cli(&[&["state", "set", "pipeline.yaml", "2"][..], &daily].concat()).ok();

    project.run_with(&[&daily[..], &["--from", "1"]].concat()).ok();
    project.run_with(&[&daily[..], &["--full-refresh"]].concat()).ok();

    project.run_with(&["--from", "1", "--allow-existing"]).fails(1, &["`daily`", "state reset"]);
    project.cli(&[&["state", "reset", "pipeline.yaml"][..], &daily].concat()).ok();
    project.run_with(&["--from", "1", "--allow-existing"]).ok();
    assert_eq!(ids(&project), "a b");
}

#[test]
fn windows_of_one_pipeline_may_overlap_in_time_and_those_of_two_may_not() {
    for (name, code, expected) in [("name=pipeline", 0, "a b"), ("name=other", 1, "b")] {
        let project = by_parameter("");
        deliver(&project, "1", &[("a", 1), ("b", 2)]);
        let slow = project.run_until_with("hold:1:writes", &["--from", "1", "--to", "2"]);
        project.run_with(&["--set", name, "--from", "2"]).ok();

        let slow = slow.release();

        assert_eq!((slow.code, ids(&project).as_str()), (code, expected), "{}", slow.stderr);
    }
}

#[test]
fn a_window_given_as_parameters_leaves_no_position_to_lose() {
    let project = by_parameter("watermark_store: {type: file, path: marks}");
    deliver(&project, "1", &[("a", 1), ("b", 2)]);
    project.run_with(&["--from", "2"]).ok();
    assert!(project.files("marks").is_empty());
    project.python("import deltalake; deltalake.DeltaTable('lake/t').delete()");

    let state = project.cli(&["state", "show", "pipeline.yaml", "--json"]).ok().json();
    project.run_with(&["--set", "load.mode=incremental_watermark"]).ok();

    assert_eq!((&state["watermark"], &state["warnings"]), (&json!(null), &json!([])));
    assert_eq!(ids(&project), "a b");
}

#[test]
fn a_dry_run_reports_the_counts_of_the_real_one_and_creates_nothing() {
    let project = changing("", "on_delete: soft_delete");
    for (file, changes) in [("1", ["I k 1 a", "I j 1 a", "U j 2 b"]), ("2", ["D k 3", "U j 3 c", "I i 1 old"])] {
        change(&project, file, &changes);
        let before = project.files(".");

        let dry = project.run_with(&["--dry-run"]).ok();

        assert_eq!((project.files("."), dry.committed()), (before, false));
        let real = project.run().ok();
        for part in ["rows", "schema_changes", "watermark"] {
            assert_eq!(dry.report()[part], real.report()[part]);
        }
        for count in ["inserted", "updated", "deleted", "unchanged"] {
            assert_eq!(dry.target(count), real.target(count));
        }
    }
}
