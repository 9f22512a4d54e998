//! Checkpoints, the removal of old commits, and what the actions of a log mean.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::*;

/// Makes every file of the log of `out` older than its retention.
fn age_log(project: &Project) {
    for name in project.files("out/_delta_log") {
        let file = File::options().write(true).open(project.path(&format!("out/_delta_log/{name}"))).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(40 * 86_400)).unwrap();
    }
}

fn has_commit(project: &Project, version: u64) -> bool {
    project.path(&format!("out/_delta_log/{version:020}.json")).exists()
}

/// Defines `start`, and `late`: a file of `table` that reaches to 9999, which nanoseconds cannot count.
fn with_late_file(table: &str, rest: &str) -> String {
    format!(
        "
        properties = {{'delta.checkpoint.writeStatsAsJson': 'false', 'delta.checkpoint.writeStatsAsStruct': 'true'}}
        start = head({{'id': 'long', 'at': 'timestamp'}}, properties=properties | {{'delta.checkpointInterval': '1'}})
        rows = pa.table({{'id': [2, 3], 'at': pa.array([utc(2025, 6, 1), utc(9999, 12, 31)], TIMESTAMP)}})
        late = add('{table}', 'late.parquet', rows)
        {}",
        rest.trim_start()
    )
}

#[test]
fn a_source_file_whose_int96_bound_is_in_9999_is_read() {
    let project = copying("mode: incremental_watermark, watermark_column: at, on_future_watermark: load");
    let early =
        "early = add('in', 'early.parquet', pa.table({'id': [1], 'at': pa.array([utc(2025, 1, 1)], TIMESTAMP)}))";
    python(&project, &with_late_file("in", &format!("{early}; commit('in', 0, *start, early)")));
    project.run().ok();
    let later = format!("{early}; commit('in', 1, late); int96_checkpoint('in', 1, start, [early, late])");
    python(&project, &with_late_file("in", &later));

    project.run().ok();

    assert_eq!(project.table("out").column("id"), [1, 2, 3]);
}

#[test]
fn a_merge_finds_the_keys_under_an_int96_bound_in_9999_and_the_next_checkpoint_keeps_it() {
    let project = loading("", "match_keys: [id, at]");
    python(
        &project,
        &with_late_file("out", "commit('out', 0, *start, late); int96_checkpoint('out', 0, start, [late])"),
    );

    let inserted = load(&project, [json!({"id": 4, "at": "2026-01-01T00:00:00Z"})]).ok();
    assert_eq!(inserted.report()["warnings"], json!([]));
    python(
        &project,
        "
        [late] = [file for file in checkpoint_of('out', 1, 'add') if file['path'] == 'late.parquet']
        assert late['stats_parsed']['maxValues'] == {'id': 3, 'at': utc(9999, 12, 31)}, late
        assert len(query('out', \"select id from t where at >= '2025-01-01T00:00:00Z'\")) == 3
        log_file('out', 1, 'checkpoint.parquet').unlink()
        ",
    );
    load(&project, [json!({"id": 2, "at": "2025-06-01T00:00:00Z"})]).ok();

    assert_eq!(project.table("out").column("id"), [2, 3, 4]);
}

#[test]
fn old_commits_stay_unless_the_checkpoint_after_them_is_whole() {
    let damages = [
        "checkpoint.rename(log_file('out', 3, 'checkpoint.0000000001.0000000002.parquet'))",
        "checkpoint.write_bytes(b'')",
        "checkpoint.unlink(); log_file('out', 3, f'checkpoint.{uuid.uuid4()}.json').write_text(lost_sidecar)",
        "",
    ];
    for damage in damages {
        let project = loading("", "");
        let script = format!(
            "
        import uuid
        for id in range(5):
            write_deltalake('out', pa.table({{'id': [id]}}), mode='append')
            if id == 3:
                DeltaTable('out').create_checkpoint()
        checkpoint = log_file('out', 3, 'checkpoint.parquet')
        lost_sidecar = json.dumps({{'sidecar': {{'path': 'lost.parquet'}}}})
        {damage}
        Path('out/_delta_log/_last_checkpoint').unlink()
        "
        );
        python(&project, &script);
        age_log(&project);

        project.cli(&["maintain", "pipeline.yaml"]);

        assert_eq!(
            [0, 2, 3].map(|version| has_commit(&project, version)),
            [!damage.is_empty(), !damage.is_empty(), true]
        );
    }
}

#[test]
fn a_protected_log_takes_appends_and_is_only_removed_all_at_once() {
    let project = loading("", "");
    python(
        &project,
        "
        properties = {'delta.requireCheckpointProtectionBeforeVersion': '4', 'delta.checkpointInterval': '2'}
        commit('out', 0, *head({'id': 'long'}, features=['checkpointProtection'], properties=properties))
        ",
    );
    for id in 1..=5 {
        assert_eq!(load(&project, [json!({"id": id})]).ok().report()["warnings"], json!([]));
        if id == 2 {
            age_log(&project);
        }
    }
    maintain(&project);
    assert!(has_commit(&project, 0));

    age_log(&project);
    maintain(&project);

    assert!(!has_commit(&project, 0) && !has_commit(&project, 3));
    assert_eq!(ids(&project, "out"), "[1, 2, 3, 4, 5]");
}

#[test]
fn a_pipelines_txn_has_a_date_that_no_retention_reaches() {
    let project =
        loading("properties: {delta.setTransactionRetentionDuration: 0 seconds, delta.checkpointInterval: 1}", "");
    load(&project, [json!({"id": 1})]).ok();
    load(&project, [json!({"id": 2})]).ok();

    // Spark keeps a `txn` only if it has a date, and that is inside the retention.
    let year = "print(*[dt.datetime.fromtimestamp(txn['lastUpdated'] / 1000, dt.timezone.utc).year for txn in checkpoint_of('out', 1, 'txn')])";
    assert_eq!(python(&project, year), "9999");
}

#[test]
fn state_whose_txn_spark_dropped_is_found_again_or_refused_and_never_taken_for_none() {
    for log_reaches_back in [true, false] {
        let properties = "delta.setTransactionRetentionDuration: 365 days, delta.checkpointInterval: 2";
        let project = loading(&format!("properties: {{{properties}}}"), "");
        load(&project, [json!({"id": 1})]).ok();
        load(&project, [json!({"id": 2})]).ok();
        python(
            &project,
            "
        write_deltalake('out', pa.table({'id': [100]}), mode='append')
        DeltaTable('out').create_checkpoint()
        checkpoint = log_file('out', 2, 'checkpoint.parquet')
        actions = pq.read_table(checkpoint)
        pq.write_table(actions.filter(actions['txn'].is_null()), checkpoint)
        ",
        );
        if !log_reaches_back {
            (0..=1).for_each(|version| project.remove(&format!("out/_delta_log/{version:020}.json")));
        }

        let outcome = load(&project, [json!({"id": 3})]);

        if log_reaches_back {
            outcome.ok();
            assert_eq!(ids(&project, "out"), "[1, 2, 3, 100]");
        } else {
            outcome.fails(1, &["delta.setTransactionRetentionDuration", "--full-refresh"]);
            project.run_with(&["--full-refresh"]).ok();
            assert_eq!(ids(&project, "out"), "[1, 2, 3]");
        }
        assert!(!project.run().ok().committed());
    }
}

#[test]
fn a_file_that_is_removed_under_another_spelling_is_gone_from_the_next_checkpoint_too() {
    for (added, removed) in [("", "file://"), ("file:", ""), ("file://", "file:")] {
        let project = loading("", "");
        let script = format!(
            "
        gone = add('elsewhere', 'a.parquet', pa.table({{'id': [1]}}), path=f'{added}{{Path.cwd()}}/elsewhere/a.parquet')
        commit('out', 0, *head({{'id': 'long'}}, properties={{'delta.checkpointInterval': '2'}}), gone)
        commit('out', 1, {{'remove': {{'path': f'{removed}{{Path.cwd()}}/elsewhere/a.parquet', 'dataChange': True}}}})
        "
        );
        python(&project, &script);
        let copy = ["--set", "source.type=delta", "--set", "source.path=out", "--set", "load.mode=full"];
        let copied = || project.run_with(&[&copy[..], &["--set", "target.path=copy"]].concat()).ok().rows("loaded");
        assert_eq!(copied(), 0);

        load(&project, [json!({"id": 2})]).ok();

        assert_eq!(python(&project, "print(len(checkpoint_of('out', 2, 'add')))"), "1");
        assert_eq!(copied(), 1);
    }
}

#[test]
fn a_table_whose_first_commit_has_no_schema_is_read_followed_and_written() {
    let project = copying("");
    python(
        &project,
        "
        properties = {'delta.enableChangeDataFeed': 'true', 'delta.checkpointInterval': '2'}
        for table in ['in', 'out']:
            protocol, metadata = head({'id': 'long'}, properties=properties, features=['changeDataFeed'])
            bare = {name: value for name, value in metadata['metaData'].items() if name != 'schemaString'}
            commit(table, 0, protocol, {'metaData': bare})
            commit(table, 1, metadata, add(table, 'a.parquet', pa.table({'id': [1]})))
        ",
    );

    assert_eq!(project.run_with(&["--allow-existing"]).ok().report()["warnings"], json!([]));
    assert_eq!(python(&project, "print(len(checkpoint_of('out', 2, 'add')))"), "1");

    project.pipeline(&audit(0));
    assert_eq!(project.run().ok().rows("loaded"), 1);
}

fn audit(first: u64) -> String {
    format!(
        "
        source: {{type: delta-cdf, path: in, starting_version: {first}}}
        load: {{mode: incremental_cursor}}
        target: {{path: audit}}"
    )
}

#[test]
fn a_merge_that_rewrote_a_file_gives_the_feed_nothing_if_it_counts_no_changed_row() {
    for (deleted, changes) in [("0", 0), ("1", 4)] {
        let project = Project::with_pipeline(&audit(1));
        let script = format!(
            "
        rows = pa.table({{'id': [1, 2]}})
        start = head({{'id': 'long'}}, properties={{'delta.enableChangeDataFeed': 'true'}}, features=['changeDataFeed'])
        commit('in', 0, *start, old := add('in', 'a.parquet', rows))
        counts = {{'numTargetRowsInserted': '0', 'numTargetRowsUpdated': '0', 'numTargetRowsDeleted': '{deleted}'}}
        info = {{'timestamp': 1, 'operation': 'MERGE', 'operationMetrics': counts}}
        commit('in', 1, {{'commitInfo': info}}, {{'remove': old['add']}}, add('in', 'b.parquet', rows))
        "
        );
        python(&project, &script);

        let outcome = project.run().ok();

        assert_eq!((outcome.rows("loaded"), outcome.mark()), (changes, Some("1")));
    }
}
