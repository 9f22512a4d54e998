//! `highwater verify`, and deleting the keys that a source has lost. The databases are in `odbc::verify`.

mod damage;
mod deletes;
mod forgetting;

use serde_json::{Value, json};

use crate::merge::{change, changing, table};
use crate::support::*;

/// JSON files under `in/`, loaded into `lake/t`. `source` has further keys in flow style, and `rest` further lines.
fn pipeline(source: &str, rest: &str) -> Project {
    Project::with_pipeline(&format!("source: {{type: jsonfile, path: in, {source}}}\ntarget: {{path: lake/t}}\n{rest}"))
}

/// Writes rows such as `a 3 Oslo`: key `k`, watermark `c` and value `v`.
fn deliver(project: &Project, file: &str, rows: &[&str]) {
    let row = |text: &&str| {
        let words: Vec<_> = text.split(' ').collect();
        json!({"k": words[0], "c": words[1].parse::<i64>().unwrap(), "v": words[2]})
    };
    project.write_rows(&format!("in/{file}.jsonl"), rows.iter().map(row));
}

#[test]
fn the_report_names_keys_and_columns_but_no_value_and_nothing_is_written() {
    let project = pipeline("", "write: {match_keys: k}");
    deliver(&project, "1", &["same 1 x", "changed 1 secret", "gone 1 secret"]);
    project.run().ok();
    deliver(&project, "1", &["same 1 x", "changed 1 private", "new 1 private"]);
    let files = project.files("");

    let json = project.verify(&[]);
    let text = project.cli(&["verify", "pipeline.yaml"]).fails(4, &[]);

    assert_eq!(json.verdict(), "different: 1 equal, 1 missing, 1 extra, 1 different");
    let sample = |kind: &str, k: &str, columns: &[&str]| json!({"kind": kind, "key": {"k": k}, "columns": columns});
    let samples = [sample("different", "changed", &["v"]), sample("extra", "gone", &[]), sample("missing", "new", &[])];
    assert_eq!(json.json()["samples"], json!(samples));
    assert!(!format!("{json:?} {text:?}").contains("secret") && !format!("{json:?} {text:?}").contains("private"));
    text.prints(&["different from its source", "different  k = \"changed\": v"]);
    assert_eq!(project.verify(&["--keys"]).verdict(), "different: 2 equal, 1 missing, 1 extra");
    assert_eq!(project.files(""), files);
}

#[test]
fn rows_that_are_left_out_are_counted_in_the_report_and_not_quoted() {
    let load = "load: {mode: incremental_watermark, watermark_column: c, watermark_type: timestamp}";
    let project = pipeline("on_malformed: skip, columns: {v: int}", load);
    let row = |c: &str, v: Value| json!({"c": c, "v": v});
    let (past, future) = ("2020-01-01 00:00:00", "2987-01-01 00:00:00");
    let rows = [row(past, json!(1)), row("secret", json!(2)), row(past, json!("private")), row(future, json!(3))];
    project.write_rows("in/1.jsonl", rows);
    let values = ["secret", "private", "2987-"];
    project.run().ok().says(&values);

    let check = project.verify(&[]).ok().says(&["1 row is malformed", "1 row is without a usable watermark"]);

    assert_eq!(check.verdict(), "equal: 2 equal");
    assert_eq!(values.into_iter().find(|value| format!("{check:?}").contains(value)), None);
}

#[test]
fn a_row_that_would_fail_a_run_is_named_by_its_place_and_not_quoted() {
    let watermark =
        "load: {mode: incremental_watermark, watermark_column: v, watermark_type: long, on_bad_watermark: fail}";
    let cases = [("columns: {v: int}", ""), ("", watermark), ("", "transform: {derive: {n: cast(v as int)}}")];
    for (source, rest) in cases {
        let project = pipeline(source, rest);
        deliver(&project, "1", &["a 1 7"]);
        project.run().ok();
        deliver(&project, "2", &["b 2 8", "c 3 secret"]);

        let check = project.verify(&[]).fails(1, &["2.jsonl", "cannot be compared", "run --dry-run"]);

        assert!(!format!("{check:?}").contains("secret"), "{check:?}");
        project.run_with(&["--dry-run"]).fails(1, &["secret"]);
    }

    let project = pipeline("", "");
    project.write("in/1.json", r#"[{"k": 1} secret {"k": 2}]"#);
    assert!(!format!("{:?}", project.verify(&[]).fails(1, &["1.json", "cannot be compared"])).contains("secret"));
}

#[test]
fn what_the_next_run_would_load_is_pending_in_every_incremental_mode() {
    let loads = [
        "mode: incremental_watermark, watermark_column: c",
        "mode: incremental_watermark, watermark_column: c, watermark_lookback: 5",
        "mode: incremental_files",
    ];
    for (load, write) in loads.into_iter().flat_map(|load| [(load, ""), (load, "match_keys: k")]) {
        let project = pipeline("", &format!("load: {{{load}}}\nwrite: {{{write}}}"));
        deliver(&project, "1", &["a 1 x", "b 2 x"]);
        assert_eq!(project.verify(&[]).verdict(), "equal: 2 pending", "{load} {write}");
        project.run().ok();
        deliver(&project, "2", &["b 3 y", "c 4 y"]);

        let equal = if write.is_empty() { 2 } else { 1 };
        assert_eq!(
            project.verify(&["--repair"]).verdict(),
            format!("equal: {equal} equal, 2 pending"),
            "{load} {write}"
        );

        assert_eq!(project.run().ok().rows("loaded"), 2, "{load} {write}");
        assert_eq!(project.verify(&[]).verdict(), format!("equal: {} equal", equal + 2), "{load} {write}");
    }
}

#[test]
fn a_repair_loads_a_late_row_and_leaves_the_mark_and_the_rows_of_archived_files() {
    for write in ["", "match_keys: k"] {
        let load = "mode: incremental_watermark, watermark_column: c, watermark_lookback: 2";
        let project = pipeline("", &format!("load: {{{load}}}\nwrite: {{{write}}}"));
        deliver(&project, "1", &["archived 1 x"]);
        deliver(&project, "2", &["a 10 x"]);
        project.run().ok();
        project.remove("in/1.jsonl");
        deliver(&project, "3", &["late 2 x", "next 11 x"]);

        let repair = project.verify(&["--repair"]).says(&["may have been archived"]);

        assert_eq!(repair.verdict(), "different: 1 equal, 1 missing, 1 extra, 1 pending", "{write}");
        assert_eq!(table(&project), "a=x archived=x late=x");
        assert_eq!(project.run().ok().report()["watermark"], json!({"prior": "10", "new": "11"}));
        assert_eq!(table(&project), "a=x archived=x late=x next=x");
    }
}

#[test]
fn change_rows_are_folded_and_a_soft_deleted_row_is_absent() {
    for (cdc, repaired) in [("", "b=y c=z"), ("on_delete: soft_delete", "a=x! b=y c=z")] {
        let project = changing("", cdc);
        change(&project, "1", &["I a 1 x", "I b 2 x", "U b 3 y", "I c 4 x"]);
        project.run().ok();
        change(&project, "2", &["D a 5", "D c 9"]);
        assert_eq!(project.verify(&[]).verdict(), "equal: 1 equal, 2 pending");
        project.run().ok();
        assert_eq!(project.verify(&[]).verdict(), "equal: 1 equal");
        change(&project, "2", &["D a 5", "D c 7", "I c 8 z"]);

        assert_eq!(project.verify(&["--repair", "--allow-deletes"]).verdict(), "repaired: 1 equal, 1 missing");

        assert_eq!(table(&project), repaired);
    }
}

#[test]
fn the_rows_of_a_change_feed_are_compared_with_its_table() {
    let project = pipeline("", "write: {match_keys: k, on_no_match_source: delete}");
    project.pipeline(
        &project.read("pipeline.yaml").replace("lake/t", "upstream, properties: {delta.enableChangeDataFeed: true}"),
    );
    project.copy("pipeline.yaml", "upstream.yaml");
    project.pipeline(
        "source: {type: delta-cdf, path: upstream}\ntarget: {path: lake/t}\n\
         load: {mode: cdc, cdc: {preset: delta_cdf}}\nwrite: {match_keys: k}",
    );
    deliver(&project, "1", &["a 1 x", "b 1 x", "c 1 x"]);
    project.cli(&["run", "upstream.yaml"]).ok();
    project.run().ok();
    deliver(&project, "1", &["a 1 x", "b 1 y", "d 1 x"]);
    project.cli(&["verify", "upstream.yaml", "--repair"]).ok();
    assert_eq!(project.verify(&[]).verdict(), "equal: 1 equal, 3 pending");

    project.run().ok();

    assert_eq!((project.verify(&[]).verdict(), table(&project)), ("equal: 3 equal".into(), "a=x b=y d=x".into()));
    assert_eq!(project.verify(&["--repair", "--set", "source.starting_version=1"]).verdict(), "equal: 3 equal");
    project
        .pipeline("source: {type: delta-cdf, path: upstream}\ntarget: {path: log}\nload: {mode: incremental_cursor}");
    project.verify(&["--repair"]).fails(2, &["`--repair` is refused"]);
}

#[test]
fn the_transform_is_applied_but_the_clock_is_not_compared() {
    let derive = "derive: {at: now(), day: CAST(at AS date), loud: upper(v)}, where: c > 1, rename: {at: loaded}";
    let project = pipeline("", &format!("transform: {{{derive}}}"));
    deliver(&project, "1", &["a 1 x", "b 2 x"]);
    project.run().ok();

    assert_eq!(project.verify(&[]).verdict(), "equal: 1 equal");
    assert_eq!(project.verify(&["--set", "transform.derive.loud=v"]).verdict(), "different: 1 missing, 1 extra");
    project.verify(&["--keys"]).fails(2, &["needs keys"]);
}

#[test]
fn a_repair_neither_empties_a_target_nor_deletes_much_of_it_without_consent() {
    let project = pipeline("columns: {k: long}", "");
    let rows = |count: i64| project.write_rows("in/1.jsonl", (0..count).map(|k| json!({"k": k})));
    rows(3000);
    project.run().ok();

    rows(0);
    project.verify(&["--repair"]).fails(1, &["the source has no rows", "--allow-deletes"]);
    rows(1500);
    project.verify(&["--repair"]).fails(1, &["1500 of the target's 3000 rows"]);
    project.append("in/1.jsonl", "{broken\n");
    project.verify(&["--repair", "--allow-deletes", "--set", "source.on_malformed=skip"]).fails(4, &["were skipped"]);
    assert_eq!(project.table("lake/t").version(), 0);

    rows(1500);
    assert_eq!(project.verify(&["--repair", "--allow-deletes"]).verdict(), "repaired: 1500 equal, 1500 extra");
}

#[test]
fn more_rows_than_fit_in_memory_are_compared_a_range_at_a_time() {
    let project =
        pipeline("", "write: {match_keys: k, on_no_match_source: delete}\nruntime: {memory: 16MiB, threads: 2}");
    let (keys, padding) = (12_000, "x".repeat(1000));
    let write = |keep: &dyn Fn(i64) -> bool| {
        let rows = (0..keys).filter(|n| keep(*n)).map(|n| format!("{{\"k\":\"{}{padding}\"}}\n", n * 7919 % keys));
        project.write("in/1.jsonl", rows.collect::<String>());
    };
    write(&|n| n % 100 != 0);
    project.run().ok();
    write(&|n| n % 100 != 1);

    assert_eq!(project.verify(&["-v"]).says(&["spilling"]).verdict(), "different: 11760 equal, 120 missing, 120 extra");

    let run = project.run().ok();
    assert_eq!(["inserted", "deleted", "unchanged"].map(|count| run.target(count)), [120, 120, 11760]);
}

#[test]
fn a_target_that_cannot_be_read_back_is_refused() {
    let project = pipeline("", "");

    assert_eq!(
        project.verify(&["--set", "target.type=parquet"]).fails(2, &["cannot be verified"]).json()["status"],
        "failed"
    );
}
