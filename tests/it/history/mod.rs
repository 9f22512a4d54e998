//! `write.mode: history`.

mod inputs;
mod model;

use serde_json::{Value, json};

use crate::merge::change;
use crate::support::*;

/// Changes under `in/`, as [`change`] writes them, kept as the history of `k` in `lake/t`.
fn keeping(load: &str, write: &str) -> Project {
    Project::with_pipeline(&format!(
        "source: {{type: jsonfile, path: in}}\ntarget: {{path: lake/t}}\n\
         write: {{mode: history, match_keys: [k], {write}}}\n\
         load: {{mode: cdc, watermark_column: c, {load}\n  \
         cdc: {{operation_column: op, insert_value: I, update_value: U, delete_value: D}}}}"
    ))
}

/// Snapshots under `in/`, kept as the history of `k`.
fn snapshots(write: &str) -> Project {
    Project::with_pipeline(&format!(
        "source: {{type: jsonfile, path: in}}\ntarget: {{path: lake/t}}\n\
         write: {{mode: history, match_keys: [k], on_no_match_source: delete, {write}}}"
    ))
}

fn snapshot(project: &Project, rows: &str) {
    let row = |text: &str| json!({"k": text[..1], "v": text[2..]});
    project.write_rows("in/all.jsonl", rows.split(' ').map(row));
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The rows by key and beginning. It checks that no two of a key overlap, and that `is_current` is right.
#[track_caller]
pub fn checked_versions(table: &Table, key: &str) -> Vec<Value> {
    let stamp = |value: &Value| match value.as_i64() {
        Some(number) => number,
        None if text(value).len() == 10 => text(value).replace('-', "").parse().unwrap(),
        None => text(value).parse::<chrono::DateTime<chrono::Utc>>().unwrap().timestamp_micros(),
    };
    let mut rows = table.rows();
    rows.sort_by_key(|row| (text(&row[key]), stamp(&row["valid_from"])));
    for row in &rows {
        assert_eq!(row["is_current"], row["valid_to"].is_null(), "{row}");
        assert!(row["valid_to"].is_null() || stamp(&row["valid_from"]) < stamp(&row["valid_to"]), "{row}");
    }
    for pair in rows.windows(2).filter(|pair| pair[0][key] == pair[1][key]) {
        let ends_in_time =
            !pair[0]["valid_to"].is_null() && stamp(&pair[0]["valid_to"]) <= stamp(&pair[1]["valid_from"]);
        assert!(ends_in_time, "{pair:?}");
    }
    rows
}

/// The versions as `k=v@1..3`.
#[track_caller]
fn versions(project: &Project) -> String {
    let version = |row: &Value| {
        let to = if row["valid_to"].is_null() { String::new() } else { text(&row["valid_to"]) };
        format!("{}={}@{}..{to}", text(&row["k"]), text(&row["v"]), text(&row["valid_from"]))
    };
    Vec::from_iter(checked_versions(&project.table("lake/t"), "k").iter().map(version)).join(" ")
}

/// The versions without their stamps, as `k=v`, in brackets if they are closed.
#[track_caller]
fn unstamped(project: &Project) -> String {
    let version = |row: &Value| match row["is_current"] == true {
        true => format!("{}={}", text(&row["k"]), text(&row["v"])),
        false => format!("({}={})", text(&row["k"]), text(&row["v"])),
    };
    Vec::from_iter(checked_versions(&project.table("lake/t"), "k").iter().map(version)).join(" ")
}

#[test]
fn every_change_of_a_run_makes_its_version() {
    let project = keeping("", "");
    change(&project, "1", &["U a 3 Bern", "I a 1 Oslo", "I b 2 Rome"]);
    project.run().ok();
    change(&project, "2", &["U a 5 Riga", "D b 6", "D never 6"]);

    let second = project.run().ok();

    assert_eq!(versions(&project), "a=Oslo@1..3 a=Bern@3..5 a=Riga@5.. b=Rome@2..6");
    assert_eq!(["inserted", "updated", "deleted"].map(|count| second.target(count)), [1, 1, 1]);
    let columns = ["k string", "c long", "v string", "valid_from long", "valid_to long", "is_current boolean"];
    assert_eq!(project.table("lake/t").columns(), columns);
    assert!(!project.run().ok().committed());
    assert_eq!(project.verify(&[]).verdict(), "equal: 1 equal");
}

#[test]
fn a_late_change_splits_its_version_and_a_dropped_repeat_takes_over_again() {
    let project = keeping("watermark_lookback: 9,", "");
    change(&project, "1", &["I a 1 x", "U a 3 x", "D b 4"]);
    project.run().ok();
    assert_eq!(versions(&project), "a=x@1..");
    project.remove("in/1.jsonl");
    change(&project, "2", &["U a 2 y", "I b 2 z"]);

    project.run().ok();

    assert_eq!(versions(&project), "a=x@1..2 a=y@2..3 a=x@3.. b=z@2..4");
    assert_eq!(project.table("lake/t").column("c"), [1, 2, 2, 3]);
}

#[test]
fn a_deleted_key_that_returns_unchanged_is_opened_again_and_no_delete_is_recorded_twice() {
    let project = snapshots("");
    snapshot(&project, "a=1 b=1");
    project.run().ok();
    snapshot(&project, "a=1");
    assert_eq!(project.run().ok().target("deleted"), 1);

    let again = project.run().ok();
    snapshot(&project, "a=2 b=1");
    let returned = project.run().ok();

    assert_eq!((again.committed(), again.target("unchanged")), (false, 1));
    assert_eq!(unstamped(&project), "(a=1) a=2 (b=1) b=1");
    let instant = |value: &Value| text(value).parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    let opened = instant(&checked_versions(&project.table("lake/t"), "k")[3]["valid_from"]);
    assert_eq!(opened, instant(&returned.report()["started_at"]));
}

#[test]
fn a_snapshot_that_was_read_in_part_closes_nothing() {
    let project = snapshots("");
    snapshot(&project, "a=1 b=1");
    project.run().ok();
    project.write("in/all.jsonl", "{\"k\": \"a\", \"v\": \"1\"}\n{\"k\": \"b\", \"v\": }\n");

    let partial = project.run_with(&["--set", "source.on_malformed=skip"]).ok();
    project.write("in/all.jsonl", "");
    project.run().fails(1, &["would leave the target empty"]);

    assert!(partial.codes().contains(&"deletes_skipped"));
    assert_eq!(unstamped(&project), "a=1 b=1");
}

#[test]
fn two_rows_of_a_key_that_nothing_orders_fail_by_key_and_wedge_no_later_run() {
    let project = snapshots("");
    snapshot(&project, "a=1 a=1");
    project.run().ok();
    snapshot(&project, "a=2 a=3");

    project.run().fails(1, &["k = \"a\"", "nothing says which is the latest"]);

    snapshot(&project, "a=3");
    project.run().ok();
    assert_eq!(unstamped(&project), "(a=1) a=3");
}

#[test]
fn an_added_or_ignored_column_updates_the_open_row_and_opens_no_version() {
    let project = snapshots("history: {ignore: [seen]}, audit_columns: [loaded_at, run_id]");
    project.write_rows("in/all.jsonl", [json!({"k": "a", "v": "1", "seen": 1, "s": {"x": 1}})]);
    project.run().ok();
    project.write_rows("in/all.jsonl", [json!({"k": "a", "v": "1", "seen": 2, "s": {"x": 1, "y": 2}, "new": true})]);

    let second = project.run().ok();

    let rows = project.table("lake/t").rows();
    assert_eq!((rows.len(), second.target("updated")), (1, 1));
    assert_eq!(json!([rows[0]["seen"], rows[0]["s"], rows[0]["new"]]), json!([2, {"x": 1, "y": 2}, true]));
    assert!(!project.run().ok().committed());
}

#[test]
fn a_full_refresh_compares_with_the_open_rows_and_keeps_the_closed_ones() {
    let project = keeping("", "");
    change(&project, "1", &["I a 1 x", "U a 2 y", "I b 2 x", "I c 2 x"]);
    project.run().ok();
    change(&project, "1", &["I a 2 y", "I b 3 z"]);

    project.run_with(&["--full-refresh"]).ok();

    assert_eq!(versions(&project), "a=x@1..2 a=y@2.. b=x@2..3 b=z@3.. c=x@2..3");
    change(&project, "2", &["I c 4 x"]);
    project.run().ok();
    assert_eq!(project.verify(&[]).verdict(), "equal: 3 equal");
}

#[test]
fn a_full_refresh_gives_unread_changes_their_versions_and_leaves_room_for_late_ones() {
    let project = keeping("watermark_lookback: 4,", "");
    change(&project, "1", &["I a 1 x", "I b 1 x"]);
    project.run().ok();
    change(&project, "1", &["I a 1 x", "U a 5 y", "U a 9 z"]);
    project.run_with(&["--full-refresh"]).ok();
    change(&project, "2", &["I b 7 y"]);

    project.run().ok();

    assert_eq!(versions(&project), "a=x@1..5 a=y@5..9 a=z@9.. b=x@1..4 b=y@7..");
}

#[test]
fn a_refresh_from_a_source_that_has_begun_anew_is_refused_by_key() {
    let project = keeping("", "");
    change(&project, "1", &["I a 100 x"]);
    project.run().ok();
    change(&project, "1", &["I a 1 y"]);

    project.run_with(&["--full-refresh"]).fails(1, &["k = \"a\"", "goes on after the last change"]);

    assert_eq!(versions(&project), "a=x@100..");
}

#[test]
fn no_other_write_touches_a_history() {
    let project = keeping("", "");
    change(&project, "1", &["I a 1 x", "U a 2 y"]);
    project.run().ok();
    change(&project, "2", &["U a 3 z"]);

    project.run_with(&["--set", "write.mode=merge"]).fails(1, &["is a history table"]);
    project.run_with(&["--set", "write.mode=merge", "--full-refresh"]).fails(1, &["is a history table"]);
    project.verify(&["--set", "write.mode=merge", "--repair"]).fails(1, &["is a history table"]);

    assert_eq!(versions(&project), "a=x@1..2 a=y@2..");
}

#[test]
fn a_snapshots_column_that_has_no_type_yet_gives_a_warning() {
    let project = snapshots("");
    project.write_rows("in/all.jsonl", [json!({"k": "a", "cancelled": null})]);

    project.run().ok().says(&["`cancelled` has had no value", "source.columns"]);
}

#[test]
fn a_history_widens_and_takes_deletion_vectors() {
    let project = keeping("", "on_type_change: widen");
    let vectors = ["--set", "target.properties={delta.enableDeletionVectors: 'true'}"];
    let upsert = |k: &str, c: i32, v: Value| json!({"op": "U", "k": k, "c": c, "v": v});
    for (file, rows) in [
        vec![upsert("a", 1, json!(1)), upsert("b", 1, json!(1)), upsert("c", 1, json!(1))],
        vec![upsert("a", 2, json!(2))],
        vec![upsert("a", 3, json!(2.5)), upsert("b", 3, json!(1))],
    ]
    .into_iter()
    .enumerate()
    {
        project.write_rows(&format!("in/{file}.jsonl"), rows);
        project.run_with(&vectors).ok();
    }

    assert_eq!(versions(&project), "a=1.0@1..2 a=2.0@2..3 a=2.5@3.. b=1.0@1.. c=1.0@1..");
    assert_eq!(project.verify(&[]).verdict(), "equal: 3 equal");
}

#[test]
fn a_backfill_adds_the_versions_that_came_too_late() {
    let project = keeping("", "");
    change(&project, "1", &["I a 1 x", "U a 5 x", "U a 7 z"]);
    project.run().ok();
    change(&project, "2", &["U a 3 y"]);
    assert_eq!(project.run().ok().rows("loaded"), 0);

    project.run_with(&["--from", "2"]).ok();

    assert_eq!(versions(&project), "a=x@1..3 a=y@3..5 a=x@5..7 a=z@7..");
    assert!(!project.run_with(&["--from", "2"]).ok().committed());
}

#[test]
fn a_backfill_gives_partial_updates_the_values_of_a_change_that_came_too_late() {
    let project = keeping("", "");
    project
        .pipeline(&project.read("pipeline.yaml").replace("delete_value: D", "delete_value: D, partial_updates: true"));
    let update = |c: i64, v: Option<&str>, n: Option<i64>| json!({"op": "U", "k": "a", "c": c, "v": v, "n": n});
    let first = json!({"op": "I", "k": "a", "c": 1, "v": "x", "n": 0});
    project.write_rows("in/1.jsonl", [first, update(5, None, Some(1)), update(7, None, Some(2))]);
    project.run().ok();
    project.write_rows("in/2.jsonl", [update(3, Some("y"), None)]);
    assert_eq!(project.run().ok().rows("loaded"), 0);

    project.run_with(&["--from", "2"]).ok();

    assert_eq!(versions(&project), "a=x@1..3 a=y@3..5 a=y@5..7 a=y@7..");
    assert_eq!(project.verify(&[]).verdict(), "equal: 1 equal");
    assert!(!project.run_with(&["--from", "2"]).ok().committed());
}

#[test]
fn a_repair_closes_and_opens_versions_and_removes_none() {
    let project = snapshots("");
    snapshot(&project, "a=1 b=1 c=1");
    project.run().ok();
    snapshot(&project, "a=2 b=1 c=1");
    project.run().ok();
    snapshot(&project, "a=3 b=1 d=1");
    assert_eq!(project.verify(&[]).verdict(), "different: 1 equal, 1 missing, 1 extra, 1 different");

    assert_eq!(project.verify(&["--repair"]).json()["status"], "repaired");

    assert_eq!(unstamped(&project), "(a=1) (a=2) a=3 b=1 (c=1) d=1");
    assert_eq!(project.verify(&[]).verdict(), "equal: 3 equal");
}

#[test]
fn a_later_run_opens_no_file_of_closed_versions_however_many_columns_come_first() {
    let project = keeping("", "");
    let wide = |c: i64| {
        let mut row = json!({"op": "U", "k": "a", "c": c, "v": c.to_string()});
        (0..40).for_each(|column| row[format!("c{column}")] = json!(0));
        row
    };
    project.write_rows("in/1.jsonl", [wide(1), wide(2)]);
    project.run().ok();
    project.write_rows("in/2.jsonl", [wide(3)]);
    project.run().ok();
    project.cli(&["maintain", "pipeline.yaml"]).ok();
    let files = project.table("lake/t").files();
    let closed = files.iter().filter(|file| text(&file["stats"]).contains("\"is_current\":false"));
    let closed: Vec<_> = closed.map(|file| format!("lake/t/{}", text(&file["path"]))).collect();
    assert_eq!((closed.len(), files.len()), (1, 2));
    closed.iter().for_each(|file| project.remove(file));

    project.write_rows("in/3.jsonl", [wide(4)]);

    assert_eq!(project.run().ok().target("inserted"), 1);
    assert_eq!(project.verify(&[]).verdict(), "equal: 1 equal");
}

#[test]
fn the_columns_take_other_names_and_say_when_a_delete_closed_a_version() {
    let project =
        keeping("", "history: {from_column: f, to_column: t, current_column: now}, audit_columns: deleted_at");
    change(&project, "1", &["I a 1 x", "U a 2 y", "D a 3"]);

    project.run().ok();

    let describe = |row: &Value| json!([row["f"], row["t"], row["now"], row["_deleted_at"].is_string()]);
    let rows: Vec<_> = project.table("lake/t").rows().iter().map(describe).collect();
    assert_eq!(rows, [json!([1, 2, false, false]), json!([2, 3, false, true])]);
}

#[test]
fn what_cannot_be_a_history_is_refused() {
    let project = snapshots("");
    project.write_rows("in/all.jsonl", [json!({"k": "a", "Valid_To": 1})]);
    project.run().fails(1, &["`valid_to`", "write.history.to_column"]);
    project.cli(&["check", "pipeline.yaml"]).fails(1, &["`valid_to`"]);

    snapshot(&project, "a=1");
    project.run_with(&["--set", "write.history.ignore=typo"]).fails(1, &["`typo`", "write.history.ignore"]);
    project.run_with(&["--set", "write.on_no_match_source=soft_delete"]).fails(2, &["closes the open version"]);
    project.run_with(&["--set", "write.history.to_column=k"]).fails(2, &["`k`", "a name of its own"]);

    project.run_with(&["--set", "write.mode=merge"]).ok();
    project.run().fails(1, &["not a history table", "new `target.path`"]);
    project.run_with(&["--full-refresh"]).fails(1, &["not a history table"]);
}
