//! Merges of change rows.

mod upserts;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

const FLAGS: &str = "operation_column: op, insert_value: I, update_value: U, delete_value: D";

/// JSON changes under `in/` merged into `lake/t` by `k`. `load` and `cdc` have further keys in flow style.
pub fn changing(load: &str, cdc: &str) -> Project {
    Project::with_pipeline(&format!(
        "source: {{type: jsonfile, path: in}}\ntarget: {{path: lake/t}}\nwrite: {{match_keys: [k]}}\n\
         load: {{mode: cdc, watermark_column: c, cdc: {{{FLAGS}, {cdc}}}, {load}}}\n"
    ))
}

/// Writes changes such as `U k 3 Oslo`: operation, key, watermark and, except for a delete, the value.
pub fn change(project: &Project, file: &str, changes: &[&str]) {
    let row = |text: &&str| {
        let words: Vec<_> = text.split(' ').collect();
        json!({"op": words[0], "k": words[1], "c": words[2].parse::<i64>().unwrap(), "v": words.get(3)})
    };
    project.write_rows(&format!("in/{file}.jsonl"), changes.iter().map(row));
}

/// The rows as `k=v`, with `!` after a soft-deleted one.
#[track_caller]
pub fn table(project: &Project) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row = |row: &Value| {
        format!("{}={}{}", text(&row["k"]), text(&row["v"]), if row["is_deleted"] == true { "!" } else { "" })
    };
    let mut rows: Vec<_> = project.table("lake/t").rows().iter().map(row).collect();
    rows.sort();
    rows.join(" ")
}

/// Turns deletion vectors on in the pipeline of [`changing`].
pub fn mask_rows(project: &Project) {
    let target = "path: lake/t, properties: {delta.enableDeletionVectors: true}";
    project.pipeline(&project.read("pipeline.yaml").replace("path: lake/t", target));
}

#[test]
fn the_latest_of_many_changes_to_a_key_wins() {
    let project = changing("", "");
    change(&project, "1", &["U k 3 c", "I k 1 a", "U k 2 b", "I gone 1 x", "I stays 1 s"]);
    let first = project.run().ok();
    assert_eq!((first.rows("loaded"), first.rows("superseded")), (3, 2));
    change(&project, "2", &["I new 4 a", "U new 5 b", "D k 4", "I k 5 d", "D gone 6", "D never 6"]);

    let second = project.run().ok();

    assert_eq!(
        second.report()["target"],
        json!({"inserted": 1, "updated": 1, "deleted": 1, "unchanged": 0, "version": 1})
    );
    assert_eq!(table(&project), "k=d new=b stays=s");
    assert_eq!(project.table("lake/t").columns(), ["k string", "c long", "v string"]);
    assert!(!project.run().ok().committed());
}

#[test]
fn ties_go_by_sequence_then_file_then_row() {
    let project = changing("", "");
    change(&project, "1", &["D k 1", "I k 1 two", "I j 1 one", "D j 1", "U f 1 first"]);
    change(&project, "2", &["U f 1 second"]);
    project.run().ok();
    assert_eq!(table(&project), "f=second k=two");

    let project = changing("", "sequence_columns: [v]");
    change(&project, "1", &["U k 1 10", "U k 1 9"]);
    project.run().ok();
    assert_eq!(table(&project), "k=10");
}

#[test]
fn a_tie_with_no_order_is_reported() {
    let project = changing("", "");
    project.pipeline(&project.read("pipeline.yaml").replace("jsonfile", "delta"));
    let land = |rows: &str| {
        project.python(&format!(
            "import deltalake, pyarrow\ndeltalake.write_deltalake('in', pyarrow.table(dict(zip(['op', 'k', 'c', 'v'], zip(*{rows})))), mode='append')"
        ))
    };
    land("[('D', 'k', 1, ''), ('I', 'k', 1, 'a'), ('U', 'j', 1, 'b'), ('I', 'j', 1, 'a'), ('U', 'j', 1, 'b')]");
    project.run().ok().says(&["tie", "k = \"k\"", "sequence_columns"]);
    assert_eq!(table(&project), "j=b");

    land("[('U', 'j', 2, 'x'), ('U', 'j', 2, 'y')]");
    project.run().fails(1, &["k = \"j\"", "sequence_columns"]);
    assert_eq!(table(&project), "j=b");
}

#[test]
fn a_stale_change_does_not_undo_a_newer_one() {
    let project = changing("watermark_lookback: 5", "");
    change(&project, "1", &["U k 9 new", "D j 9"]);
    project.run().ok();
    change(&project, "2", &["U k 7 old", "U j 7 back", "I late 7 in"]);

    project.run().ok();

    assert_eq!(table(&project), "k=new late=in");
    assert!(!project.run().ok().committed());
}

#[test]
fn remembered_keys_and_values_are_compared_as_they_are_written() {
    let project = changing("watermark_lookback: 5", "");
    change(&project, "1", &["U 1.1 9 2.5"]);
    project.run().ok();
    change(&project, "2", &["U 1.10 8 other", "U 1.1 9 2.50"]);

    project.run().ok();

    assert_eq!(table(&project), "1.10=other 1.1=2.50");
}

#[test]
fn a_file_that_is_written_again_wins_even_if_the_row_moved_up() {
    let project = changing("watermark_inclusive: true", "");
    change(&project, "1", &["U j 1 x", "U k 1 old"]);
    project.run().ok();
    change(&project, "1", &["U k 1 new"]);

    project.run().ok();

    assert_eq!(table(&project), "j=x k=new");
}

#[test]
fn adding_a_sequence_column_does_not_let_remembered_changes_win() {
    let project = changing("watermark_inclusive: true", "");
    change(&project, "1", &["I k 1 1"]);
    project.run().ok();
    change(&project, "2", &["U k 1 2"]);

    project.run_with(&["--set", "load.cdc.sequence_columns=v"]).ok();

    assert_eq!(table(&project), "k=2");
}

#[test]
fn a_soft_delete_keeps_the_last_values_until_an_upsert_clears_it() {
    let project = changing("", "on_delete: soft_delete");
    change(&project, "1", &["I k 1 Oslo", "I j 1 Bern", "D j 2", "D never 2"]);
    project.run().ok();
    change(&project, "2", &["D k 3", "D j 3"]);
    assert_eq!(project.run().ok().report()["target"]["deleted"], 1);
    assert_eq!(table(&project), "j=Bern! k=Oslo!");
    change(&project, "3", &["I k 4 Rome"]);

    project.run().ok();

    assert_eq!(table(&project), "j=Bern! k=Rome");
    assert_eq!(project.table("lake/t").column("is_deleted"), [false, true]);
}

#[test]
fn an_unmapped_flag_fails_by_name_and_changes_nothing() {
    let project = changing("", "ignore_value: [B]");
    change(&project, "1", &["B k 1 before", "U k 1 after", "B k 1 before"]);
    assert_eq!(project.run().ok().rows("ignored"), 2);
    for flag in ["", "L", "X", "?"] {
        change(&project, "2", &["U k 2 lost", &format!("{flag} k 3 lost")]);
        project.run().fails(1, &[&format!("{flag:?}"), "2.jsonl", "line 2"]);
    }
    assert_eq!(table(&project), "k=after");
}

#[test]
fn null_keys_match_and_clients_stay_apart() {
    let project = changing("", "");
    project.pipeline(&project.read("pipeline.yaml").replace("[k]", "[client, k]"));
    let row = |client: Value, k: Value, c: i64| json!({"op": "U", "client": client, "k": k, "c": c});
    project.write_rows("in/1.jsonl", [row(json!("100"), json!(null), 1)]);
    project.run().ok();
    project.write_rows(
        "in/2.jsonl",
        [row(json!("100"), json!(1), 2), row(json!("200"), json!(1), 3), row(json!("100"), json!(null), 4)],
    );
    project.run().ok();
    project.write_rows("in/3.jsonl", [row(json!("100"), json!(null), 5)]);
    project.run().ok();

    assert_eq!(project.table("lake/t").column("c"), [2, 3, 5]);
}

#[test]
fn a_missing_key_column_fails_by_name() {
    let project = changing("", "");
    change(&project, "1", &["I k 1 a"]);
    project.write_rows("in/2.jsonl", [json!({"op": "U", "key": "k", "c": 2})]);

    project.run().fails(1, &["key column `k`", "2.jsonl"]);

    assert!(!project.table("lake/t").exists());
}

#[test]
fn a_misspelt_operation_column_is_not_taken_for_blank() {
    let project = changing("", "");
    project.pipeline(&project.read("pipeline.yaml").replace("insert_value: I", "insert_value: [I, '']"));
    for (file, row) in [("1", "I k 1 a"), ("2", "D k 2")] {
        change(&project, file, &[row]);

        project.run_with(&["--set", "load.cdc.operation_column=opp"]).fails(1, &["operation column `opp`"]);
        project.run().ok();
    }
    project.write_rows("in/3.jsonl", [json!({"k": "j", "c": 3, "v": "blank"})]);

    project.run().ok().says(&["operation column `op`"]);

    assert_eq!(table(&project), "j=blank");
}

#[test]
fn an_upsert_that_fails_the_filter_becomes_a_delete() {
    let project = changing("", "");
    project.append("pipeline.yaml", "transform: {where: \"v <> 'out'\"}");
    change(&project, "1", &["I k 1 in", "I j 1 in", "I i 1 in", "I h 1 out"]);
    project.run().ok();
    change(&project, "2", &["U k 2 out", "D j 2"]);

    project.run().ok();

    assert_eq!(table(&project), "i=in");
}

#[test]
fn a_delete_with_a_value_that_does_not_fit_is_malformed() {
    let project = changing("", "");
    project.write_rows("in/1.jsonl", [json!({"op": "I", "k": "k", "c": 1, "v": 1})]);
    project.run().ok();
    change(&project, "2", &["D k 2 n/a"]);

    project.run().fails(1, &["2.jsonl", "`v`"]);
    project.run_with(&["--set", "source.on_malformed=skip"]).ok().says(&["even if it is a delete"]);

    assert_eq!(table(&project), "k=1");
}

#[test]
fn only_the_files_that_hold_a_changed_key_are_rewritten() {
    let project = changing("", "");
    for (file, changes) in [("1", ["I a 1 x", "I z 1 x"]), ("2", ["I m 2 x", "I n 2 x"]), ("3", ["I x 3 x", "I y 3 x"])]
    {
        change(&project, file, &changes);
        project.run().ok();
    }
    change(&project, "4", &["U m 4 y"]);

    project.run().ok();

    assert_eq!(project.table("lake/t").commit(3).iter().filter(|action| action.get("remove").is_some()).count(), 1);
    assert_eq!(table(&project), "a=x m=y n=x x=x y=x z=x");
}

#[test]
fn an_update_moves_a_row_between_partitions_and_the_feed_has_only_what_changed() {
    let project = changing("", "");
    let target = "path: lake/t, partition_by: [v], properties: {delta.enableChangeDataFeed: true}";
    project.pipeline(&project.read("pipeline.yaml").replace("path: lake/t", target));
    project.append("pipeline.yaml", "transform: {drop: [c]}");
    change(&project, "1", &["I moves 1 a", "I same 1 a", "I goes 1 a", "I stays 1 a"]);
    project.run().ok();
    change(&project, "2", &["U moves 2 b", "U same 2 a", "D goes 2", "I comes 2 b"]);

    project.run().ok();

    assert_eq!(table(&project), "comes=b moves=b same=a stays=a");
    let feed = project.python(
        "import deltalake, pyarrow
rows = pyarrow.table(deltalake.DeltaTable('lake/t').load_cdf(starting_version=1).read_all()).to_pylist()
print(*sorted(f\"{row['k']}={row['v']}:{row['_change_type']}\" for row in rows))",
    );
    assert_eq!(feed, "comes=b:insert goes=a:delete moves=a:update_preimage moves=b:update_postimage");
}

#[test]
fn more_changes_than_fit_in_memory_are_merged() {
    let project = changing("", "");
    project.append("pipeline.yaml", "runtime: {memory: 16MiB, threads: 2}");
    let (keys, padding) = (12_000_i64, "x".repeat(1500));
    let write = |file: &str, op: &str, every: usize, base: i64| {
        let line =
            |n: i64| format!("{{\"op\":\"{op}\",\"k\":{},\"c\":{},\"v\":\"{padding}\"}}\n", n * 7919 % keys, base + n);
        project.write(&format!("in/{file}.jsonl"), (0..keys).step_by(every).map(line).collect::<String>());
    };
    write("1", "I", 1, 0);
    project.run().ok();
    write("2", "U", 1, keys);
    write("3", "D", 3, 2 * keys);

    let run = project.run_with(&["-v"]).ok().says(&["spilling"]);

    assert_eq!(
        run.report()["target"],
        json!({"inserted": 0, "updated": 8000, "deleted": 4000, "unchanged": 0, "version": 1})
    );
    assert_eq!(project.table("lake/t").column("c"), sorted((0..keys).filter(|n| n % 3 != 0).map(|n| json!(keys + n))));
}

/// Changes in the order that they arrive. A watermark lags by at most `lag`, and ties are common.
fn history(random: &mut fastrand::Rng, lag: i64) -> Vec<Value> {
    let mut time = 0;
    let changes = (0..random.usize(20..60)).map(|n| {
        time += random.i64(0..2);
        let (a, b) =
            (random.choice([json!(null), json!("x"), json!("y")]), random.choice([json!(null), json!(1), json!(2)]));
        let op = random.choice(["I", "U", "D"]).unwrap();
        json!({"op": op, "a": a, "b": b, "c": time - random.i64(0..=lag), "v": (op != "D").then_some(n)})
    });
    [json!({"op": "I", "a": "x", "b": 1, "c": 0, "v": -1})].into_iter().chain(changes).collect()
}

/// Delivers a history in random files and runs.
fn deliver_cut(project: &Project, random: &mut fastrand::Rng, changes: &[Value]) {
    let (mut rest, mut file) = (changes, 0);
    while !rest.is_empty() {
        let part = rest.split_off(..random.usize(1..=rest.len().min(12))).unwrap();
        project.write_rows(&format!("in/{file:03}.jsonl"), part.iter().cloned());
        file += 1;
        if rest.is_empty() || random.bool() {
            project.run().ok();
        }
    }
}

#[test]
fn however_a_history_is_cut_the_target_equals_its_replay() {
    for seed in 0..24 {
        let (mut random, soft, lag) = (fastrand::Rng::with_seed(seed), seed % 2 == 1, if seed % 4 < 2 { 0 } else { 3 });
        let project = changing(
            if lag == 0 { "watermark_inclusive: true" } else { "watermark_lookback: 3" },
            if soft { "on_delete: soft_delete" } else { "" },
        );
        project.pipeline(&project.read("pipeline.yaml").replace("[k]", "[a, b]"));
        if seed >= 12 {
            mask_rows(&project);
        }
        let mut changes = history(&mut random, lag);

        deliver_cut(&project, &mut random, &changes);

        changes.sort_by_key(|change| change["c"].as_i64());
        let mut replay = BTreeMap::<_, Value>::new();
        for mut change in changes {
            let key = format!("{} {}", change["a"], change["b"]);
            match (change.as_object_mut().unwrap().shift_remove("op").unwrap() == "D", soft) {
                (true, true) => replay.get_mut(&key).into_iter().for_each(|row| row["is_deleted"] = json!(true)),
                (true, false) => drop(replay.remove(&key)),
                (false, _) => {
                    change.as_object_mut().unwrap().extend(soft.then(|| ("is_deleted".to_owned(), json!(false))));
                    replay.insert(key, change);
                }
            }
        }
        assert_eq!(project.table("lake/t").rows(), sorted(replay.into_values()), "seed {seed}");
        assert!(!project.run().ok().committed(), "seed {seed}");
    }
}

#[test]
fn the_merge_agrees_with_that_of_delta_rs() {
    let all = Project::new();
    let ours: Vec<_> = (0..5)
        .map(|seed| {
            let (mut random, project) =
                (fastrand::Rng::with_seed(100 + seed), changing("watermark_inclusive: true", ""));
            project.pipeline(&project.read("pipeline.yaml").replace("[k]", "[a, b]"));
            if seed % 2 == 0 {
                mask_rows(&project);
            }
            let changes = history(&mut random, 0);
            deliver_cut(&project, &mut random, &changes);
            all.copy(project.path("in"), &format!("{seed}/in"));
            project.table("lake/t").rows()
        })
        .collect();

    all.python(
        r#"
        import glob, json, deltalake, pyarrow as pa
        kept = [("a", pa.string()), ("b", pa.int64()), ("c", pa.int64()), ("v", pa.int64())]
        values = {name: f"s.{name}" for name, _ in kept}
        for seed in range(5):
            table = deltalake.DeltaTable.create(f"{seed}/t", pa.schema(kept))
            for file in sorted(glob.glob(f"{seed}/in/*")):
                latest = {(row["a"], row["b"]): row for row in map(json.loads, open(file))}
                source = pa.Table.from_pylist(list(latest.values()), pa.schema(kept + [("op", pa.string())]))
                on = "(t.a IS NOT DISTINCT FROM s.a) AND (t.b IS NOT DISTINCT FROM s.b)"
                merge = table.merge(source, on, source_alias="s", target_alias="t")
                merge.when_matched_delete("s.op = 'D'").when_matched_update(values).when_not_matched_insert(values, "s.op != 'D'").execute()
        "#,
    );

    for (seed, ours) in ours.into_iter().enumerate() {
        assert_eq!(ours, all.table(&format!("{seed}/t")).rows(), "seed {seed}");
    }
}

#[test]
fn maintain_compacts_in_key_order_and_the_pipeline_goes_on() {
    let project = changing("", "");
    for (file, changes) in [("1", ["I z 1 x", "I b 1 x"]), ("2", ["I m 2 x", "I a 2 x"])] {
        change(&project, file, &changes);
        project.run().ok();
    }

    project.cli(&["maintain", "pipeline.yaml"]).ok();

    let [file] = &project.table("lake/t").files()[..] else { panic!("not one file") };
    let rows = parquet_rows(&project.path(&format!("lake/t/{}", file["path"].as_str().unwrap())));
    assert_eq!(rows.iter().map(|row| row["k"].clone()).collect::<Vec<_>>(), ["a", "b", "m", "z"]);
    change(&project, "3", &["D m 3"]);
    project.run().ok();
    assert_eq!(table(&project), "a=x b=x z=x");
}

#[test]
fn rows_that_were_appended_or_merged_by_other_keys_are_doubted_until_a_run_commits() {
    for (before, how) in [("[]", "appended"), ("[k, v]", "merged by (k, v)")] {
        let project = Project::with_pipeline(
            "source: {type: jsonfile, path: in}\ntarget: {path: lake/t}\nwrite: {match_keys: [k]}\n\
             load: {mode: incremental_watermark, watermark_column: c}",
        );
        change(&project, "1", &["I a 1 x", "U a 2 y"]);
        project.run_with(&["--set", &format!("write.match_keys={before}")]).ok();

        assert_eq!(project.run().ok().says(&[how, "--full-refresh"]).codes(), ["keys_changed"]);

        assert!(project.run_with(&["--full-refresh"]).ok().codes().is_empty());
        assert!(project.run_with(&["--set", "write.match_keys=K"]).ok().codes().is_empty());
        assert_eq!(table(&project), "a=y");
    }
}
