//! The Delta sink, source and stores, beside Python's deltalake.

use serde_json::{Value, json};

use crate::support::*;

/// What every script here starts with.
const PYTHON: &str = "
import datetime as dt, json, pyarrow as pa
from decimal import Decimal
from deltalake import DeltaTable, Field, QueryBuilder, Schema, write_deltalake
def query(path, sql='select * from t'):
    return pa.table(QueryBuilder().register('t', DeltaTable(path)).execute(sql).read_all()).to_pylist()
def same(a, b):
    a, b = (sorted(rows, key=lambda row: row['id']) for rows in (a, b))
    assert a == b, (a, b)
";

/// Runs a script with the usual imports.
#[track_caller]
pub fn python(project: &Project, script: &str) -> String {
    let indent =
        script.lines().find(|line| !line.trim().is_empty()).map_or(0, |line| line.len() - line.trim_start().len());
    project.python(&(PYTHON.lines().map(|line| format!("{:indent$}{line}\n", "")).collect::<String>() + script))
}

/// Appends the JSON files under `in` to `out` by their `id`.
fn appending(target: &str, load: &str) -> Project {
    let project = Project::with_pipeline(&format!(
        "
        name: orders
        source: {{type: jsonfile, path: in}}
        load: {{mode: incremental_watermark, watermark_column: id, {load}}}
        target: {{type: delta, path: out, {target}}}"
    ));
    deliver(&project, 1..=3);
    project
}

fn deliver(project: &Project, ids: std::ops::RangeInclusive<i64>) {
    project.write_rows(&format!("in/{}.jsonl", ids.start()), ids.map(|id| json!({"id": id, "text": "a"})));
}

fn copying(load: &str, target: &str) -> Project {
    Project::with_pipeline(&format!(
        "source: {{type: delta, path: in}}\nload: {{{load}}}\ntarget: {{type: delta, path: out, {target}}}"
    ))
}

fn ids(project: &Project) -> String {
    python(project, "print(sorted(row['id'] for row in query('out')))")
}

#[test]
fn python_reads_every_type_and_partition_value_and_skips_no_file_wrongly() {
    let project =
        copying("", "partition_by: [region, day, at, local, price], properties: {delta.checkpointInterval: 1}");
    python(
        &project,
        "
        utc = dt.timezone.utc
        times = [dt.datetime(1969, 12, 31, 23, 59, 59, 999999), dt.datetime(2026, 1, 2, 10, 0, 0, 1), None]
        write_deltalake('in', pa.table({
            'id': [1, 2, 3],
            'region': ['a/b = 50% ü', ' :*?+#', None],
            'day': [dt.date(1, 1, 1), dt.date(9999, 12, 31), None],
            'at': pa.array(times, pa.timestamp('us', 'UTC')),
            'local': pa.array(times, pa.timestamp('us')),
            'price': pa.array([Decimal('1.50'), Decimal('0.05'), None], pa.decimal128(5, 2)),
            'seen': pa.array(times, pa.timestamp('us', 'UTC')),
            'wall': pa.array(times, pa.timestamp('us')),
            'big': pa.array([Decimal('1234567890123456789012345678.01'), Decimal('-0.01'), None], pa.decimal128(38, 2)),
            'text': ['z' * 300, '\\U0010ffff' * 70, None],
            'tiny': pa.array([-128, 127, None], pa.int8()),
            'ratio': pa.array([0.1, float('inf'), None], pa.float32()),
            'flag': [True, False, None],
            'bytes': [b'\\xff\\x00', b'', None],
            'nested': [{'list': [{'a': 1}, None]}, {'list': None}, None],
            'point': [{'x': 1, 'in': {'y': 'a'}}, {'x': None, 'in': None}, None],
            'never': pa.array([None] * 3, pa.int32()),
            'map': pa.array([[('k', 1)], [], None], pa.map_(pa.string(), pa.int64())),
        }))
        ",
    );

    for _ in 0..2 {
        assert_eq!(project.run().ok().report()["warnings"], json!([]));
        python(
            &project,
            "
            expected = query('in')
            same(query('out'), expected)
            same(DeltaTable('out').to_pyarrow_table().to_pylist(), expected)
            for row in expected[:2]:
                for name in ['region', 'day', 'seen', 'wall', 'big', 'text', 'tiny', 'flag']:
                    same(DeltaTable('out').to_pyarrow_table(filters=[(name, '=', row[name])]).to_pylist(), [row])
            assert query('out', \"select id from t where big > '1234567890123456789012345678'::decimal(38, 2)\") == [{'id': 1}]
            assert query('out', \"select id from t where seen > '2026-01-02T10:00:00Z'\") == [{'id': 2}]
            ",
        );
    }
    assert!(project.path("out/_delta_log/00000000000000000001.checkpoint.parquet").exists());
}

#[test]
fn others_may_append_delete_some_rows_compact_checkpoint_and_vacuum() {
    let project = appending("properties: {delta.logRetentionDuration: 0 seconds}", "");
    project.run().ok();
    python(
        &project,
        "
        DeltaTable('out').delete('id = 2')
        write_deltalake('out', pa.table({'id': [100], 'text': ['b']}), mode='append')
        write_deltalake('out', pa.table({'id': [101], 'text': ['b']}), mode='overwrite', predicate='id > 99')
        DeltaTable('out').update(updates={'text': \"'c'\"})
        DeltaTable('out').optimize.compact()
        DeltaTable('out').vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False, full=True)
        ",
    );
    assert!(!project.run().ok().committed());
    python(&project, "table = DeltaTable('out'); table.create_checkpoint(); table.cleanup_metadata()");
    assert!(!project.table("out").exists());
    deliver(&project, 4..=4);

    assert_eq!(project.run().ok().rows("loaded"), 1);

    assert_eq!(ids(&project), "[1, 3, 4, 101]");
}

#[test]
fn a_target_that_was_restored_replaced_overwritten_or_emptied_is_refused_until_a_full_refresh() {
    let cases = [
        ("DeltaTable('out').restore(0)", "restored"),
        ("DeltaTable.create('out', DeltaTable('out').schema(), mode='overwrite')", "replaced"),
        ("write_deltalake('out', pa.table({'id': [9], 'text': ['b']}), mode='overwrite')", "overwritten"),
        ("DeltaTable('out').delete()", "emptied"),
    ];
    for (script, word) in cases {
        let project = appending("", "");
        project.run().ok();
        deliver(&project, 4..=4);
        project.run().ok();
        python(&project, script);
        deliver(&project, 5..=5);

        project.run().fails(1, &[word, "--full-refresh"]);
        assert_eq!(project.table("out").version(), 2);

        project.run_with(&["--full-refresh"]).ok();
        assert_eq!(project.table("out").column("id"), [1, 2, 3, 4, 5]);
        assert!(!project.run().ok().committed());
    }
}

#[test]
fn a_merge_by_delta_rs_that_adds_a_column_and_changes_the_tables_id_has_no_effect() {
    for load in ["{mode: incremental_files}", "{mode: incremental_watermark, watermark_column: id}"] {
        let project = Project::with_pipeline(&format!(
            "source: {{type: jsonfile, path: in}}\nload: {load}\ntarget: {{path: out}}"
        ));
        deliver(&project, 1..=1);
        project.run().ok();
        let id = project.table("out").metadata()["id"].clone();
        python(
            &project,
            "
            rows = pa.table({'id': [1], 'text': ['b'], 'z': [7]})
            merge = DeltaTable('out').merge(rows, 't.id = s.id', source_alias='s', target_alias='t', merge_schema=True)
            merge.when_matched_update_all().execute()
            ",
        );
        assert_ne!(project.table("out").metadata()["id"], id);
        assert!(!project.run().ok().committed());
        deliver(&project, 2..=2);

        assert_eq!(project.run().ok().rows("loaded"), 1);

        let expected = [json!({"id": 1, "text": "b", "z": 7}), json!({"id": 2, "text": "a", "z": null})];
        assert_eq!(project.table("out").rows(), expected);
        assert!(!project.run().ok().committed());
    }
}

#[test]
fn a_failure_at_any_store_operation_leaves_each_row_once_after_the_next_run() {
    let base = appending("properties: {delta.checkpointInterval: 1}", "");
    base.run().ok();
    deliver(&base, 4..=5);
    for kind in ["before", "after", "abort-after"] {
        for nth in 1.. {
            let project = Project::new();
            project.copy(base.root(), ".");
            let fault = if kind == "before" { format!("{kind}:{nth}") } else { format!("{kind}:{nth}:writes") };
            let outcome = project.run_with_fault(&fault);
            if !outcome.reports.is_empty() {
                assert_eq!(outcome.committed(), project.table("out").version() == 1, "{fault}");
            }
            project.run().ok();
            assert_eq!(project.table("out").column("id"), [1, 2, 3, 4, 5], "{fault}");
            if !outcome.struck() {
                assert!(nth > 3);
                break;
            }
        }
    }
}

#[test]
fn a_run_that_loses_its_version_to_a_foreign_append_takes_the_next() {
    let project = appending("", "");
    project.run().ok();
    deliver(&project, 4..=4);
    let held = project.run_until_write(1);
    python(&project, "write_deltalake('out', pa.table({'id': [100], 'text': ['b']}), mode='append')");

    held.release().ok();

    assert_eq!(project.table("out").column("id"), [1, 2, 3, 4, 100]);
    assert!(!project.run().ok().committed());
}

#[test]
fn check_constraints_and_invariants_fail_the_run_and_change_nothing() {
    let invariant = "{'delta.invariants': json.dumps({'expression': {'expression': 'id < 5'}})}";
    for (setup, words) in [
        (
            "DeltaTable.create('out', pa.schema([('id', pa.int64())])).alter.add_constraint({'small': 'id < 5'})"
                .to_owned(),
            "`small`",
        ),
        (format!("DeltaTable.create('out', Schema([Field('id', 'long', metadata={invariant})]))"), "invariant"),
    ] {
        let project = appending("", "");
        python(&project, &setup);
        project.run().ok();
        deliver(&project, 4..=5);

        project.run().fails(1, &[words, "id = 5"]);

        assert_eq!(project.table("out").column("id"), [1, 2, 3]);
        assert_eq!(project.files("out").iter().filter(|name| name.ends_with(".parquet")).count(), 1);
    }
}

#[test]
fn a_merge_records_only_the_rows_that_changed_in_the_targets_feed() {
    let project = Project::with_pipeline(
        "
        source: {type: jsonfile, path: in.jsonl}
        target: {type: delta, path: out, partition_by: [text], properties: {delta.enableChangeDataFeed: true}}
        write: {match_keys: [id], on_no_match_source: delete}",
    );
    let rows = |rows: &[(i64, &str)]| rows.iter().map(|(id, text)| json!({"id": id, "text": text})).collect::<Vec<_>>();
    project.write_rows("in.jsonl", rows(&[(1, "a"), (2, "a"), (3, "a")]));
    project.run().ok();
    project.write_rows("in.jsonl", rows(&[(1, "a"), (2, "b c"), (4, "a")]));

    project.run().ok();

    let feed = python(
        &project,
        "
        feed = pa.table(DeltaTable('out').load_cdf(starting_version=1).read_all()).to_pylist()
        print(*sorted('{id} {text} {_change_type}'.format(**row) for row in feed), sep=', ')
        ",
    );
    assert_eq!(feed, "2 a update_preimage, 2 b c update_postimage, 3 a delete, 4 a insert");
}

#[test]
fn the_source_reads_only_new_files_and_a_compaction_repeats_no_row() {
    let native = "mode: incremental_watermark, watermark_column: at";
    let text = "mode: incremental_watermark, watermark_column: day, watermark_type: date, watermark_format: dd.MM.yyyy";
    for load in [native, text] {
        let project = copying(load, "");
        let append = |id: u32, day: &str| {
            let row = format!("{{'id': [{id}], 'day': ['{day}'], 'at': [dt.datetime(2026, 1, 2, 10, 0, 0, {id})]}}");
            python(&project, &format!("write_deltalake('in', pa.table({row}), mode='append')"));
        };
        append(1, "31.01.2026");
        project.run().ok();
        append(2, "01.02.2026");

        assert_eq!(project.run().ok().rows("read"), 1);
        assert!(!project.run().ok().committed());
        python(&project, "DeltaTable('in').optimize.compact()");
        assert_eq!(project.run().ok().rows("loaded"), 0);
        assert_eq!(project.table("out").column("id"), [1, 2]);
    }
}

#[test]
fn a_source_that_is_missing_or_was_made_again_is_refused() {
    let project = copying("mode: incremental_watermark, watermark_column: id", "");
    let missing = project.run().fails(1, &["no Delta table", "_delta_log"]);
    assert_eq!(missing.report()["error"]["kind"], "data");
    project.run_with(&["--set", "source.path=pipeline.yaml"]).fails(1, &["is a file"]);
    python(&project, "write_deltalake('in', pa.table({'id': [1]}))");
    project.run().ok();
    project.remove("in");
    python(&project, "write_deltalake('in', pa.table({'id': [2]}))");

    project.run().fails(1, &["state rebind", "--full-refresh"]);

    copying("mode: incremental_files", "").run().fails(2, &["load.mode"]);
}

#[test]
fn the_stores_keep_a_copy_that_python_reads() {
    let cases = [
        (
            "{type: table_properties}",
            "print(DeltaTable('out').metadata().configuration['highwater.watermark.orders.last_value'])",
        ),
        (
            "{type: metadata_table, table_path: marks}",
            "print(*[r['last_value'] for r in query('marks') if r['thread_name'] == 'orders'])",
        ),
    ];
    for (store, script) in cases {
        let project = appending("", &format!("watermark_store: {store}"));
        project.run().ok();
        deliver(&project, 4..=5);
        project.run().ok();

        assert_eq!(python(&project, script), "5");
        assert!(!project.run().ok().committed());
        assert_eq!(ids(&project), "[1, 2, 3, 4, 5]");
    }
}

#[test]
fn a_checkpoint_in_parts_is_used_only_if_it_has_them_all() {
    let project = copying("", "");
    python(
        &project,
        "
        import os, pyarrow.parquet as pq
        for version in range(4):
            write_deltalake('in', pa.table({'id': [version]}), mode='append')
            if version > 1:
                DeltaTable('in').create_checkpoint()
                name = f'in/_delta_log/{version:020}.checkpoint'
                actions = pq.read_table(f'{name}.parquet')
                os.remove(f'{name}.parquet')
                pq.write_table(actions[:3], f'{name}.0000000001.0000000002.parquet')
                if version == 2:
                    pq.write_table(actions[3:], f'{name}.0000000002.0000000002.parquet')
        os.remove(f'in/_delta_log/{0:020}.json')
        ",
    );

    project.run().ok();

    assert_eq!(project.table("out").column("id"), [0, 1, 2, 3]);
}

#[test]
fn a_checkpoint_with_statistics_only_as_a_struct_still_skips_files() {
    let project = copying("mode: incremental_watermark, watermark_column: at", "");
    python(
        &project,
        "
        properties = {'delta.checkpoint.writeStatsAsJson': 'false', 'delta.checkpoint.writeStatsAsStruct': 'true'}
        for day in [1, 2, 3]:
            at = pa.array([dt.datetime(2026, 1, day, 0, 0, 0, 1)], pa.timestamp('us', 'UTC'))
            write_deltalake('in', pa.table({'id': [day], 'at': at}), mode='append', configuration=properties)
            if day == 1:
                import glob, os; first = glob.glob('in/*.parquet')[0]
        DeltaTable('in').create_checkpoint()
        os.remove(first)
        ",
    );

    project.run_with(&["--from", "2026-01-02 00:00:00.000001", "--set", "load.mode=incremental_parameter"]).ok();

    assert_eq!(project.table("out").column("id"), [2, 3]);
}

#[test]
#[ignore = "needs the conformance data"]
fn tables_of_spark_and_databricks_load_with_the_rows_that_python_sees() {
    let tables = [
        ("cdf-table", 9),
        ("cdf-table-with-cdc-and-dvs", 5),
        ("cdc_ict_table", 2),
        ("table-with-dv-small", 8),
        ("table_with_column_mapping", 5),
        ("checkpoint-v2-table", 44),
    ];
    for (name, rows) in tables {
        let project = copying("", "");
        project.copy(conformance(&format!("delta/{name}")), "in");

        assert_eq!(project.run().ok().rows("loaded"), rows, "{name}");

        python(&project, "a, b = (sorted(map(str, query(path))) for path in ['in', 'out']); assert a == b, (a, b)");
    }
}

#[test]
#[ignore = "needs the conformance data"]
fn tables_of_spark_and_databricks_take_a_merge_and_a_checkpoint() {
    let cases: [(&str, &str, Value, usize); 4] = [
        ("table-with-dv-small", "value", json!([{"value": 3}, {"value": 9}]), 9),
        ("cdf-table-with-cdc-and-dvs", "id", json!([{"id": 10, "comment": "x"}, {"id": 3, "comment": "y"}]), 6),
        ("cdc_ict_table", "name", json!([{"name": "Kate", "birthyear": 2000, "age": 1}]), 2),
        (
            "table_with_column_mapping",
            "Super Name",
            json!([{"Super Name": "Nathan Bennett", "Company Very Short": "X"}]),
            5,
        ),
    ];
    for (name, key, rows, count) in cases {
        let project = Project::with_pipeline(&format!(
            "source: {{type: jsonfile, path: in.json}}\ntarget: {{type: delta, path: out}}\nwrite: {{match_keys: [{key}]}}"
        ));
        project.copy(conformance(&format!("delta/{name}")), "out");
        project.write("in.json", rows.to_string());
        let table = project.table("out");
        let (version, mut metadata) = (table.version(), table.metadata());
        metadata["configuration"]["delta.checkpointInterval"] = "1".into();
        let info = json!({"commitInfo": {"inCommitTimestamp": 1_790_000_000_000_i64}});
        project.write_rows(&format!("out/_delta_log/{:020}.json", version + 1), [info, json!({"metaData": metadata})]);

        assert_eq!(project.run().ok().report()["warnings"], json!([]), "{name}");

        assert!(project.path(&format!("out/_delta_log/{:020}.checkpoint.parquet", version + 2)).exists());
        let script = "rows = query('out'); assert all(row in rows for row in json.load(open('in.json'))), rows; print(len(rows))";
        assert_eq!(python(&project, script), count.to_string(), "{name}");
    }
}
