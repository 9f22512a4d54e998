//! Targets with liquid clustering or row tracking.

use serde_json::json;

use super::*;

/// A table that is clustered by its last column, which is not among those that get statistics anyway.
fn clustered() -> Project {
    let project = loading("", "match_keys: [id]");
    python(
        &project,
        "
        properties = {'delta.dataSkippingNumIndexedCols': '1', 'delta.checkpointInterval': '1'}
        start = head({'id': 'long', 'a': 'long', 'b': 'long'}, features=['clustering', 'domainMetadata'], properties=properties)
        files = [
            add('out', f'{id}.parquet', pa.table({'id': [id, id + 10], 'a': [0, 0], 'b': [id, id]}), clusteringProvider='liquid')
            for id in [1, 2, 3]
        ]
        commit('out', 0, *start, domain('delta.clustering', {'clusteringColumns': [['b']]}), *files)
        ",
    );
    project
}

#[test]
fn a_clustered_table_gets_statistics_for_its_clustering_columns_and_keeps_its_clustered_files() {
    let project = clustered();

    for (version, id) in [(1, 1), (2, 2)] {
        assert_eq!(load(&project, [json!({"id": id, "a": 5, "b": 6})]).ok().report()["warnings"], json!([]));
        for add in actions(&project, version, "add") {
            let stats: Value = serde_json::from_str(add["stats"].as_str().unwrap()).unwrap();
            assert_eq!(Vec::from_iter(stats["maxValues"].as_object().unwrap().keys()), ["id", "b"]);
        }
    }
    maintain(&project);

    assert_eq!(ids(&project, "out"), "[1, 2, 3, 11, 12, 13]");
    let providers = "print(sorted(str(file['clusteringProvider']) for file in checkpoint_of('out', 3, 'add')))";
    assert_eq!(python(&project, providers), "['None', 'liquid']");
}

#[test]
fn a_refresh_can_neither_partition_a_clustered_table_nor_drop_its_clustering_column() {
    let project = clustered();
    project.write_rows("in/1.jsonl", [json!({"id": 1, "a": 5})]);

    project.run_with(&["--full-refresh"]).fails(1, &["clustered by `b`"]);
    project.run_with(&["--full-refresh", "--set", "target.partition_by=[a]"]).fails(1, &["cannot be partitioned"]);

    assert_eq!(project.table("out").version(), 0);
}

#[test]
fn every_row_of_a_table_with_row_tracking_gets_an_id_that_none_has_had() {
    let project = loading("", "match_keys: [id]");
    python(
        &project,
        "
        properties = {
            'delta.enableRowTracking': 'true',
            'delta.rowTracking.materializedRowIdColumnName': '_row-id',
            'delta.rowTracking.materializedRowCommitVersionColumnName': '_row-version',
            'delta.checkpointInterval': '1',
        }
        start = head({'id': 'long', 'v': 'long'}, features=['rowTracking', 'domainMetadata'], properties=properties)
        rows = pa.table({'id': [1, 2], 'v': [0, 0], '_row-id': [3, 4]})
        file = add('out', 'a.parquet', rows, baseRowId=8, defaultRowCommitVersion=0)
        commit('out', 0, *start, domain('delta.rowTracking', {'rowIdHighWaterMark': 9}), file)
        ",
    );

    load(&project, [json!({"id": 3, "v": 1}), json!({"id": 4, "v": 1})]).ok();
    load(&project, [json!({"id": 1, "v": 2})]).ok();

    let numbers = |version, kind| -> Vec<_> {
        let files = actions(&project, version, kind);
        files.iter().map(|file| json!([file["baseRowId"], file["defaultRowCommitVersion"]])).collect()
    };
    assert_eq!(numbers(1, "add"), [json!([10, 1])]);
    assert_eq!(numbers(2, "add"), [json!([12, 2]), json!([13, 2])]);
    assert_eq!(numbers(2, "remove"), [json!([8, 0])]);
    let preserved =
        |version| actions(&project, version, "commitInfo")[0]["tags"]["delta.rowTracking.preserved"].clone();
    assert_eq!([preserved(1), preserved(2)], ["true", "false"]);
    python(
        &project,
        "
        assert sorted(file['baseRowId'] for file in checkpoint_of('out', 2, 'add')) == [10, 12, 13]
        [tracking] = checkpoint_of('out', 2, 'domainMetadata')
        assert json.loads(tracking['configuration']) == {'rowIdHighWaterMark': 13}
        assert sorted((row['id'], row['v']) for row in query('out')) == [(1, 2), (2, 0), (3, 1), (4, 1)]
        ",
    );
}
