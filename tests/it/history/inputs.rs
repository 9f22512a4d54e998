//! A history from each kind of input. Those from databases are in `odbc::verify`, and the cluster's in `cluster`.

use serde_json::{Value, json};

use super::{checked_versions, snapshot, snapshots, unstamped, versions};
use crate::delta::python;
use crate::support::*;

fn loading(source: &str, load: &str) -> Project {
    Project::with_pipeline(&format!(
        "source: {{path: in, {source}}}\ntarget: {{path: lake/t}}\nload: {{{load}}}\nwrite: {{mode: history, match_keys: k}}"
    ))
}

fn row(k: &str, at: &str, v: &str) -> Value {
    json!({"k": k, "at": at, "v": v})
}

#[test]
fn a_watermark_that_is_text_stamps_versions_with_its_type() {
    for (kind, format, first, second, expected) in [
        ("date", "dd.MM.yyyy", "02.03.2026", "01.04.2026", "a=x@2026-03-02..2026-04-01 a=y@2026-04-01.."),
        (
            "timestamp",
            "yyyyMMddHHXXX",
            "2026030210+02:00",
            "2026030209Z",
            "a=x@2026-03-02T08:00:00Z..2026-03-02T09:00:00Z a=y@2026-03-02T09:00:00Z..",
        ),
    ] {
        let load = format!(
            "mode: incremental_watermark, watermark_column: at, watermark_type: {kind}, watermark_format: {format}"
        );
        let project = loading("type: jsonfile", &load);
        project.write_rows("in/1.jsonl", [row("a", first, "x")]);
        project.run().ok();
        project.write_rows("in/2.jsonl", [row("a", second, "y")]);

        project.run().ok();

        assert_eq!(versions(&project), expected);
    }
}

#[test]
fn files_in_any_order_give_the_same_history() {
    let project = loading("type: jsonfile", "mode: incremental_files, watermark_column: at, watermark_type: long");
    for (file, at, v) in [("1", "5", "x"), ("2", "9", "x"), ("3", "7", "y"), ("4", "1", "z")] {
        project.write_rows(&format!("in/{file}.jsonl"), [row("a", at, v)]);
        project.run().ok();
    }

    assert_eq!(versions(&project), "a=z@1..5 a=x@5..7 a=y@7..9 a=x@9..");
}

#[test]
fn changes_without_a_time_follow_each_other_from_the_start_of_the_run() {
    let project = loading("type: jsonfile", "mode: incremental_files");
    for (file, v) in [("1", "x"), ("2", "y"), ("3", "y"), ("4", "x")] {
        project.write_rows(&format!("in/{file}.jsonl"), [json!({"k": "a", "v": v})]);
    }

    project.run().ok();

    assert_eq!(unstamped(&project), "(a=x) (a=y) a=x");
}

#[test]
fn current_rows_follow_the_open_version_even_if_their_stamp_goes_back_and_a_sweep_closes_the_gone() {
    let load = "mode: incremental_watermark, watermark_column: at, watermark_type: timestamp, watermark_lookback: 1h, \
                current_rows: true, detect_deletes: true";
    let project = loading("type: jsonfile", load);
    project.write_rows("in/all.jsonl", [row("a", "2026-01-01 10:05:00", "paid"), row("b", "2026-01-01 10:00:00", "x")]);
    project.run().ok();
    project.write_rows("in/all.jsonl", [row("a", "2026-01-01 10:00:00", "shipped")]);
    project.run().ok();
    assert_eq!(unstamped(&project), "(a=paid) a=shipped (b=x)");
    assert!(versions(&project).contains("a=shipped@2026-01-01T10:05:00.000001Z.."));
    assert!(!project.run().ok().committed());

    project
        .write_rows("in/all.jsonl", [row("a", "2026-01-01 10:00:00", "shipped"), row("b", "2026-01-01 10:00:00", "x")]);
    project.run().ok();

    assert_eq!(unstamped(&project), "(a=paid) a=shipped (b=x) b=x");
}

#[test]
fn a_repair_of_a_row_that_changed_without_its_watermark_leaves_the_past_alone() {
    let load = "mode: incremental_watermark, watermark_column: at, watermark_type: long, current_rows: true";
    let project = loading("type: jsonfile", load);
    project.write_rows("in/all.jsonl", [row("a", "1", "x"), row("b", "9", "x")]);
    project.run().ok();
    project.write_rows("in/all.jsonl", [row("a", "1", "y"), row("b", "9", "x")]);

    project.verify(&["--repair"]).ok();

    assert_eq!(versions(&project), "a=x@1..9 a=y@9.. b=x@9..");
}

#[test]
fn a_delta_feed_stamps_each_commits_version_with_its_time_and_the_historys_own_feed_adds_up() {
    let project = loading("type: delta, starting_version: 0", "mode: cdc, cdc: {preset: delta_cdf}");
    let feed = ["--set", "target.properties={delta.enableChangeDataFeed: 'true'}"];
    python(
        &project,
        "write_deltalake('in', pa.table({'k': ['a', 'b'], 'v': ['1', '1']}), configuration={'delta.enableChangeDataFeed': 'true'})",
    );
    project.run_with(&feed).ok();
    python(
        &project,
        "
        DeltaTable('in').update(predicate=\"k = 'a'\", new_values={'v': '2'})
        DeltaTable('in').update(predicate=\"k = 'a'\", new_values={'v': '3'})
        DeltaTable('in').update(predicate=\"k = 'b'\", new_values={'k': 'c'})",
    );

    project.run_with(&feed).ok();

    assert_eq!(unstamped(&project), "(a=1) (a=2) a=3 (b=1) c=1");
    let rows = checked_versions(&project.table("lake/t"), "k");
    assert_eq!((&rows[0]["valid_to"], &rows[3]["valid_to"]), (&rows[1]["valid_from"], &rows[4]["valid_from"]));
    let balance = python(
        &project,
        "
        from collections import Counter
        rows = Counter()
        for row in pa.table(DeltaTable('lake/t').load_cdf(starting_version=0).read_all()).to_pylist():
            rows[row['k'], row['v'], row['is_current']] += 1 if row['_change_type'] in ('insert', 'update_postimage') else -1
        print(*(f'{k}{v}{current}{count}' for (k, v, current), count in sorted(rows.items()) if count))",
    );
    assert_eq!(balance, "a1False1 a2False1 a3True1 b1False1 c1True1");
}

#[test]
fn a_history_that_the_clock_has_stamped_takes_no_change_under_its_open_version() {
    let project = snapshots("");
    project.write_rows("in/1.jsonl", [json!({"k": "a", "v": "old", "at": "2020-01-01 00:00:00"})]);
    project.run().ok();
    project.write_rows("in/2.jsonl", [json!({"k": "a", "v": "new", "at": "2020-02-01 00:00:00"})]);
    let by_watermark = "load={mode: incremental_watermark, watermark_column: at, watermark_type: timestamp}";

    project.run_with(&["--set", by_watermark, "--set", "write.on_no_match_source=ignore"]).fails(1, &["mode `full`"]);

    assert_eq!(project.table("lake/t").version(), 0);
}

#[test]
fn a_version_whose_flag_contradicts_its_end_is_refused() {
    let project = snapshots("");
    snapshot(&project, "a=x");
    project.run().ok();
    project.python(
        "
        import deltalake
        deltalake.DeltaTable('lake/t').update({'is_current': 'false'})
        ",
    );

    project.verify(&["--repair"]).fails(1, &["`is_current` and `valid_to` contradict"]);
    project.run().fails(1, &["`is_current` and `valid_to` contradict"]);
}
