//! Logs with the faults that release 0.1 wrote into them.

use serde_json::json;

use super::*;

#[test]
fn a_timestamp_bound_that_wrapped_hides_no_row_from_a_merge_or_a_source() {
    let cases = [
        (["2025-06-01", "9999-12-31"], ["2025-06-01", "1816-03-29"]),
        (["2025-06-01", "2500-01-01"], ["2025-06-01", "1915-06-14"]),
        (["9999-12-31", "9999-12-31"], ["1816-03-29", "1816-03-29"]),
        (["0001-01-01", "2025-06-01"], ["1754-08-30", "2025-06-01"]),
    ];
    for (days, bounds) in cases {
        let project = loading("", "match_keys: [id, at]");
        let script = format!(
            "
        times = [dt.datetime.fromisoformat(day + 'T00:00:00Z') for day in {days:?}]
        low, high = [{{'at': day + 'T00:00:00Z'}} for day in {bounds:?}]
        stats = json.dumps({{'numRecords': 2, 'minValues': low, 'maxValues': high, 'nullCount': {{'at': 0}}}})
        file = add('out', 'a.parquet', pa.table({{'id': [1, 2], 'at': pa.array(times, TIMESTAMP)}}), stats=stats)
        commit('out', 0, *head({{'id': 'long', 'at': 'timestamp'}}), file)
        "
        );
        python(&project, &script);
        project.write(
            "copy.yaml",
            "source: {type: delta, path: out}\ntarget: {path: copy}\nload: {mode: incremental_parameter, watermark_column: at}",
        );

        project.cli(&["run", "copy.yaml", "--from", "2025-01-01", "--to", "9999-12-31 12:00:00"]).ok();
        load(&project, [json!({"id": 1, "at": format!("{}T00:00:00Z", days[0])})]).ok();

        assert!(project.table("copy").column("id").contains(&json!(2)), "{days:?}");
        assert_eq!(project.table("out").column("id"), [1, 2], "{days:?}");
    }
}

#[test]
fn the_commits_decide_where_a_checkpoint_has_a_file_and_its_tombstone_under_two_spellings() {
    for (commits, rows) in [("[added], [removed]", 0), ("[{'add': removed['remove']}], [removed, added]", 1)] {
        let project = copying("");
        let script = format!(
            "
        import time
        added = add('in', 'a.parquet', pa.table({{'id': [1]}}), path=f'{{Path.cwd()}}/in/a.parquet')
        removed = {{'remove': added['add'] | {{'path': 'file://' + added['add']['path'], 'deletionTimestamp': int(time.time() * 1000)}}}}
        first, second = {commits}
        commit('in', 0, *head({{'id': 'long'}}), *first)
        commit('in', 1, *second)
        DeltaTable('in').create_checkpoint()
        assert len(checkpoint_of('in', 1, 'add')) == len(checkpoint_of('in', 1, 'remove')) == 1
        "
        );
        python(&project, &script);

        assert_eq!(project.run().ok().rows("loaded"), rows);
    }
}

/// The pipelines `a` and `b`, which have each loaded a row into `out` and left an undated `txn`.
fn shared_table() -> Project {
    let project = Project::new();
    for (name, id) in [("a", 1), ("b", 2)] {
        let pipeline = format!(
            "name: {name}\nsource: {{type: jsonfile, path: {name}}}\nload: {{mode: incremental_files}}\n\
             target: {{path: out, properties: {{delta.setTransactionRetentionDuration: 365 days}}}}"
        );
        project.write(&format!("{name}.yaml"), pipeline);
        project.write_rows(&format!("{name}/1.jsonl"), [json!({"id": id})]);
        project.cli(&["run", &format!("{name}.yaml"), "--allow-existing"]).ok();
    }
    for version in 0..=1 {
        let mut commit = project.table("out").commit(version);
        for txn in commit.iter_mut().filter_map(|action| action.get_mut("txn")) {
            txn.as_object_mut().unwrap().remove("lastUpdated");
        }
        project.write_rows(&format!("out/_delta_log/{version:020}.json"), commit);
    }
    project
}

#[test]
fn a_pipeline_whose_txn_was_dropped_keeps_its_rows_and_its_state_even_once_the_retention_is_unset() {
    let project = shared_table();
    python(
        &project,
        "
        DeltaTable('out').create_checkpoint()
        checkpoint = log_file('out', 1, 'checkpoint.parquet')
        actions = pq.read_table(checkpoint)
        pq.write_table(actions.filter(actions['txn'].is_null()), checkpoint)
        ",
    );
    let check = || {
        project.cli(&["run", "b.yaml", "--full-refresh"]).fails(1, &["`a`"]);
        project.cli(&["run", "a.yaml", "--allow-existing"]).ok();
        assert_eq!(project.table("out").column("id"), [1, 2]);
    };
    check();

    let mut metadata = project.table("out").metadata();
    metadata["configuration"] = json!({});
    project.write_rows(&format!("out/_delta_log/{:020}.json", 2), [json!({"metaData": metadata})]);

    check();
}

#[test]
fn one_pipelines_commit_makes_the_txn_of_another_last() {
    let project = shared_table();
    for id in [3, 4] {
        project.write_rows(&format!("b/{id}.jsonl"), [json!({"id": id})]);
        project.cli(&["run", "b.yaml"]).ok();
    }

    let mut lasting = actions(&project, 0, "txn").remove(0);
    lasting["lastUpdated"] = json!(253_402_214_400_000_i64);
    assert_eq!(actions(&project, 2, "txn")[1..], [lasting]);
    assert_eq!(actions(&project, 3, "txn").len(), 1);
    project.cli(&["run", "a.yaml"]).ok();
    assert_eq!(project.table("out").column("id"), [1, 2, 3, 4]);
}
