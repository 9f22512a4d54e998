//! Tables whose log is too large to be read whole by every run.

use super::*;

/// Adds a commit that changes nothing, but has `bytes` bytes.
fn pad_log(project: &Project, bytes: usize) {
    let version = project.table("lake/t").version() + 1;
    let info = json!({"commitInfo": {"operation": "COMMENT", "userMetadata": "x".repeat(bytes)}});
    project.write_rows(&format!("lake/t/_delta_log/{version:020}.json"), [info]);
}

/// More than is loaded whole, and less than calls for a checkpoint.
const LARGE: usize = 2 << 20;

#[test]
fn merges_and_maintenance_find_the_files_that_an_idle_run_does_without() {
    let project = merging(VECTORS);
    insert(&project, "abcdef", 1);
    pad_log(&project, LARGE);
    assert!(!project.run().ok().committed());

    apply(&project, &["U b 2 y", "D c 2"]);
    assert_eq!(maintain(&project, &["--retention", "0s"])["files_compacted"], 2);

    assert_eq!(table(&project), "a=x b=y d=x e=x f=x");
    assert!(!project.run().ok().committed());
}

#[test]
fn rows_that_were_taken_away_as_a_whole_are_still_noticed() {
    let cases = [
        ("DeltaTable('lake/t').restore(0)", "restored"),
        ("write_deltalake('lake/t', pa.table({'k': ['z']}), mode='overwrite', schema_mode='merge')", "overwritten"),
        ("DeltaTable('lake/t').delete()", "emptied"),
    ];
    for (script, word) in cases {
        let project = merging("");
        insert(&project, "ab", 1);
        insert(&project, "c", 2);
        python(&project, script);
        pad_log(&project, LARGE);

        project.run().fails(1, &[word]);

        assert!(project.run_with(&["--full-refresh"]).ok().committed());
        assert_eq!(table(&project), "a=x b=x c=x");
    }
}

#[test]
fn rows_are_still_counted_for_the_report_and_for_the_guard_against_an_empty_table() {
    let project = Project::with_pipeline(
        "source: {type: jsonfile, path: in.jsonl}\nload: {mode: incremental_watermark, watermark_column: c}\ntarget: {path: lake/t}",
    );
    project.write_rows("in.jsonl", [json!({"c": 1}), json!({"c": 2})]);
    project.run().ok();
    pad_log(&project, LARGE);
    project.write_rows("in.jsonl", [json!({"c": 0})]);

    project.run_with(&["--from", "1", "--to", "3"]).fails(1, &["allow_empty"]);

    assert_eq!(project.run_with(&["--full-refresh"]).ok().target("deleted"), 2);
    assert_eq!(project.table("lake/t").column("c"), [0]);
}

fn checkpoints(project: &Project) -> Vec<u64> {
    let names = project.files("lake/t/_delta_log");
    names.iter().filter_map(|name| name.strip_suffix(".checkpoint.parquet")?.parse().ok()).collect()
}

#[test]
fn a_table_of_many_files_gets_fewer_checkpoints_and_they_are_compressed() {
    let project = merging("");
    insert(&project, "a", 1);
    let mut random = fastrand::Rng::with_seed(1);
    let add = |_| {
        let path = format!("{}{:x}.parquet", "folder/".repeat(100), random.u128(..));
        let stats = json!({"numRecords": 1, "minValues": {"k": "0"}, "maxValues": {"k": "0"}}).to_string();
        json!({"add": {"path": path, "size": 1, "modificationTime": 1, "dataChange": true, "stats": stats}})
    };
    project.write_rows(&format!("lake/t/_delta_log/{:020}.json", 1), (0..6000).map(add));

    for (key, commits_between) in [("b", 17), ("c", 9), ("d", 0)] {
        insert(&project, key, project.table("lake/t").version() as u32 + 1);
        (0..commits_between).for_each(|_| pad_log(&project, 0));
    }

    assert_eq!((checkpoints(&project), project.table("lake/t").version()), (vec![2, 30], 30));
    let size = project.path(&format!("lake/t/_delta_log/{:020}.checkpoint.parquet", 30)).metadata().unwrap().len();
    assert!(size < 1 << 20, "{size}");
    assert_eq!(project.read("lake/t/_delta_log/_last_checkpoint").parse::<Value>().unwrap()["sizeInBytes"], size);
    assert_eq!(python(&project, "print(len(DeltaTable('lake/t').file_uris()))"), "6004");
}

#[test]
fn checkpoints_hand_on_the_tombstones_until_they_expire() {
    let tombstones = "
        import glob, json, pyarrow.parquet as pq
        rows = pq.read_table(sorted(glob.glob('lake/t/_delta_log/*.checkpoint.parquet'))[-1]).to_pylist()
        assert json.load(open('lake/t/_delta_log/_last_checkpoint'))['size'] == len(rows)
        print(*sorted(row['remove']['path'] for row in rows if row['remove']))";
    let project = merging("properties: {delta.checkpointInterval: 1}");
    insert(&project, "ab", 1);
    let removal =
        |path: &str, time: i64| json!({"remove": {"path": path, "deletionTimestamp": time, "dataChange": false}});
    let now = chrono::Utc::now().timestamp_millis();
    let foreign = [removal("recent.parquet", now), removal("expired.parquet", now - 8 * 86_400_000)];
    project.write_rows(&format!("lake/t/_delta_log/{:020}.json", 1), foreign);

    for turn in 2..5 {
        pad_log(&project, LARGE);
        apply(&project, &[&format!("U a {turn} v{turn}")]);

        let table = project.table("lake/t");
        let actions = (0..=table.version()).flat_map(|version| table.commit(version));
        let mut removed = Vec::from_iter(actions.filter_map(|it| Some(it["remove"]["path"].as_str()?.to_owned())));
        removed.retain(|path| path != "expired.parquet");
        removed.sort();
        assert_eq!((removed.len(), checkpoints(&project).last()), (turn, Some(&table.version())));
        assert_eq!(python(&project, tombstones).trim(), removed.join(" "));
    }
    assert_eq!(table(&project), "a=v4 b=x");
}
