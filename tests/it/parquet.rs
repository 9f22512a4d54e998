//! The Parquet source and target.

use arrow::datatypes::DataType::{Int32, Int64, Utf8};
use serde_json::{Value, json};

use crate::support::*;

fn project(load: &str, target: &str) -> Project {
    Project::with_pipeline(&format!(
        "source: {{type: parquet, path: in}}\nload: {{{load}}}\ntarget: {{type: parquet, path: out, {target}}}\n"
    ))
}

fn incremental() -> Project {
    project("mode: incremental_watermark, watermark_column: id", "partition_by: [kind]")
}

fn add(project: &Project, name: &str, ids: std::ops::RangeInclusive<i64>) {
    let rows: Vec<_> = ids.map(|id| json!({"id": id, "kind": if id % 2 == 0 { "even" } else { "odd" }})).collect();
    project.write_parquet(&format!("in/{name}.parquet"), &batch(&[("id", Int64), ("kind", Utf8)], &rows));
}

/// What a reader that takes every `*.parquet` at any depth finds.
fn rows(project: &Project, folder: &str) -> Vec<Value> {
    let files = project.files(folder).into_iter().filter(|name| name.ends_with(".parquet"));
    sorted(files.flat_map(|name| parquet_rows(&project.path(&format!("{folder}/{name}")))))
}

fn ids(project: &Project) -> Vec<i64> {
    rows(project, "out").iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

#[test]
fn new_rows_are_appended_once() {
    let project = incremental();
    add(&project, "a", 1..=3);
    project.run().ok();
    add(&project, "b", 3..=5);

    assert_eq!(project.run().ok().rows("loaded"), 2);
    assert!(!project.run().ok().committed());
    assert_eq!(ids(&project), [1, 2, 3, 4, 5]);
}

#[test]
fn a_fault_at_any_write_never_shows_a_row_twice_and_loses_none() {
    for (load, kind) in
        [("mode: incremental_files", "abort"), ("mode: incremental_files", "after"), ("mode: full", "abort")]
    {
        for nth in 1.. {
            let project = project(load, "partition_by: [kind]");
            add(&project, "a", 1..=2);
            project.run().ok();
            add(&project, "b", 3..=4);

            let struck = project.run_with_fault(&format!("{kind}:{nth}:writes")).struck();

            assert!(ids(&project).is_sorted_by(|a, b| a < b), "{load}, {kind}:{nth}");
            project.run().ok();
            assert_eq!(ids(&project), [1, 2, 3, 4], "{load}, {kind}:{nth}");
            if !struck {
                assert!(nth > 3);
                break;
            }
        }
    }
}

#[cfg(unix)]
#[test]
fn a_data_file_that_the_disk_refuses_fails_the_run_and_leaves_nothing() {
    let project = incremental();
    add(&project, "a", 1..=5000);
    let run = project.command(&[]);
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 8; exec "$0" run pipeline.yaml"#]).arg(run.get_program());

    Outcome::of(limited.env_clear().current_dir(project.root())).fails(1, &["staged", "too large"]);

    assert_eq!(project.files("out"), [""; 0]);
    assert_eq!(project.run().ok().rows("loaded"), 5000);
}

#[test]
fn of_two_racing_runs_one_commits() {
    let project = incremental();
    add(&project, "a", 1..=3);
    let held = project.run_until_write(1);

    project.run().ok();

    held.release().fails(3, &["committed first"]);
    assert_eq!(ids(&project), [1, 2, 3]);
    assert_eq!(project.files("out/_highwater/staged"), [""; 0]);
}

#[test]
fn an_emptied_folder_is_refused_until_a_full_refresh() {
    let project = incremental();
    add(&project, "a", 1..=1);
    project.run().ok();
    project.remove("out/kind=odd");
    add(&project, "b", 2..=2);

    project.run().fails(1, &["emptied", "--full-refresh"]);

    project.run_with(&["--full-refresh"]).ok();
    assert_eq!(ids(&project), [1, 2]);
}

#[test]
fn an_overwrite_refuses_to_delete_files_that_the_target_did_not_write() {
    fn load_into(project: &Project, target: &str) {
        project.write("other.yaml", format!("source: {{type: parquet, path: in}}\ntarget: {{{target}}}"));
        project.cli(&["run", "other.yaml"]).ok();
    }
    type Intrusion = fn(&Project);
    let intrusions: &[(&str, Intrusion)] = &[
        ("mine.parquet", |project| project.copy(project.path("in/a.parquet"), "out/mine.parquet")),
        ("kind=odd/b.parquet", |project| project.copy(project.path("in/a.parquet"), "out/kind=odd/b.parquet")),
        ("backup/part-", |project| project.copy(project.path("out/kind=odd"), "out/backup")),
        ("kind=x/part-", |project| load_into(project, "type: parquet, path: out/kind=x")),
        ("kind=x/part-", |project| load_into(project, "type: delta, path: out/kind=x")),
        #[cfg(unix)]
        ("kind=x/part-", |project| {
            project.copy(project.path("out/kind=odd"), "elsewhere");
            std::os::unix::fs::symlink(project.path("elsewhere"), project.path("out/kind=x")).unwrap();
        }),
    ];
    for (name, intrude) in intrusions {
        let project = project("mode: full", "partition_by: [kind]");
        add(&project, "a", 1..=2);
        project.run().ok();
        intrude(&project);
        let before = project.files("out");

        project.run().fails(2, &[name, "did not write"]);
        project.run_with(&["--full-refresh"]).fails(2, &[name, "did not write"]);

        assert_eq!(project.files("out"), before);
    }
}

#[test]
fn appends_go_on_beside_compacted_files_and_an_overwrite_leaves_what_readers_ignore() {
    let project = incremental();
    add(&project, "a", 1..=1);
    project.run().ok();
    project.remove("out/kind=odd");
    project.copy(project.path("in/a.parquet"), "out/compacted.parquet");
    add(&project, "b", 2..=2);

    project.run().ok();
    assert_eq!(ids(&project), [1, 2]);

    project.remove("out/compacted.parquet");
    let ignored = ["out/kind=even/notes.txt", "out/_old/a.parquet"];
    ignored.iter().for_each(|name| project.write(name, "kept"));
    project.run_with(&["--full-refresh"]).ok();
    assert_eq!(ignored.map(|name| project.read(name)), ["kept"; 2]);
}

#[test]
fn a_merge_or_a_delta_table_is_refused() {
    let project = incremental();
    add(&project, "a", 1..=1);

    project.run_with(&["--set", "write.match_keys=[id]"]).fails(2, &["merge"]);
    project.write("out/_delta_log/00000000000000000000.json", "{}");
    project.run().fails(2, &["is a Delta table"]);
}

#[test]
fn a_zero_byte_or_cut_file_fails_by_name_and_loads_once_it_is_whole() {
    let project = incremental();
    add(&project, "a", 1..=2);
    let whole = std::fs::read(project.path("in/a.parquet")).unwrap();

    for content in [&[], &whole[..whole.len() - 3]] {
        project.write("in/b.parquet", content);
        project.run().fails(1, &["b.parquet", "not a readable Parquet file"]);
        assert_eq!(project.files("out"), [""; 0]);
    }

    add(&project, "b", 3..=3);
    project.run().ok();
    assert_eq!(ids(&project), [1, 2, 3]);
}

#[test]
fn files_with_other_columns_are_unified_and_every_written_file_has_them_all() {
    let project = project("mode: full", "");
    project.write_parquet("in/a.parquet", &batch(&[("id", Int32)], &[json!({"id": 1})]));
    project.write_parquet(
        "in/b.parquet",
        &batch(&[("note", Utf8), ("id", Int64)], &[json!({"id": 1_i64 << 40, "note": "x"})]),
    );

    project.run().ok();

    assert_eq!(rows(&project, "out"), [json!({"id": 1, "note": null}), json!({"id": 1_i64 << 40, "note": "x"})]);
}

#[test]
fn row_groups_behind_the_mark_are_skipped_unless_they_hold_a_null() {
    let project = incremental();
    add(&project, "a", 1..=4);
    project.run().ok();
    project.python(
        "import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({'id': [1, 2, 3, None, 4, 5], 'kind': ['x'] * 6}), 'in/b.parquet', row_group_size=2)",
    );

    let outcome = project.run().ok();

    assert_eq!(["read", "null_watermark", "loaded"].map(|count| outcome.rows(count)), [4, 1, 1]);
}

#[test]
fn partition_values_of_any_text_are_read_back_by_the_source_and_by_pyarrow() {
    let project = project("mode: full", "partition_by: [kind]");
    let kinds = [json!(null), json!(""), json!("a/b=c%20 ü"), json!(".."), json!("_x")];
    let written: Vec<_> = kinds.iter().enumerate().map(|(id, kind)| json!({"id": id, "kind": kind})).collect();
    project.write_parquet("in/a.parquet", &batch(&[("id", Int64), ("kind", Utf8)], &written));
    project.run().ok();

    project.pipeline("source: {type: parquet, path: out}\ntarget: {type: parquet, path: again}");
    project.run().ok();
    let seen = project.python(
        "import json, pyarrow.dataset as ds
print(json.dumps(ds.dataset('out', partitioning='hive').to_table().sort_by('id').to_pylist()))",
    );

    assert_eq!(rows(&project, "again"), written);
    assert_eq!(serde_json::from_str::<Vec<Value>>(&seen).unwrap(), written);
}

#[test]
fn what_pyarrow_writes_in_any_codec_comes_back_to_it_unchanged() {
    let project = project("mode: full", "");
    project.python(
        "import datetime as dt, decimal, gzip, os, pyarrow as pa, pyarrow.parquet as pq
os.mkdir('in')
def table(first):
    n = range(first, first + 5000)
    gaps = lambda values: [None if i % 7 == 0 else v for i, v in enumerate(values)]
    return pa.table({
        'id': n, 'few': pa.array(gaps(str(i % 5) for i in n)).dictionary_encode(), 'flag': gaps(i % 3 == 0 for i in n),
        'text': pa.array(gaps(f'order {i * 7919}' for i in n), pa.large_string()), 'ratio': gaps(i / 100 for i in n),
        'wide': pa.array([decimal.Decimal(-i) ** 5 for i in n], pa.decimal128(30, 2)),
        'at': pa.array([dt.datetime(2026, 1, 1) + dt.timedelta(seconds=i) for i in n], pa.timestamp('ms', 'Europe/Oslo')),
        'geo': gaps({'x': i, 'tags': ['a'] * (i % 3)} for i in n)})
for i, codec in enumerate(['none', 'snappy', 'gzip', 'brotli', 'lz4', 'zstd']):
    pq.write_table(table(i * 5000), f'in/{codec}.parquet', compression=codec, data_page_version=['1.0', '2.0'][i % 2])
pq.write_table(pq.read_table('in'), 'all.parquet')
os.rename('in/gzip.parquet', 'in/gzip.parquet.gz')
open('in/none.parquet.gz', 'wb').write(gzip.compress(open('in/none.parquet', 'rb').read()))
os.remove('in/none.parquet')",
    );

    project.run().ok();

    let equal = project.python(
        "import pyarrow.parquet as pq
found = pq.read_table('out').sort_by('id')
print(found.num_rows, found.equals(pq.read_table('all.parquet').cast(found.schema).sort_by('id')))",
    );
    assert_eq!(equal.trim(), "30000 True");
}

#[cfg(feature = "cloud")]
#[test]
fn a_folder_in_a_store_is_appended_to_overwritten_and_read() {
    for server in [Server::moto(), Server::azurite()] {
        let stored = format!("type: parquet, path: '{}/a b', storage_options: {}", server.url, server.options);
        let project = Project::with_pipeline(&format!(
            "source: {{type: parquet, path: in}}\nload: {{mode: incremental_files}}\ntarget: {{{stored}, partition_by: [kind]}}"
        ));
        project.write("back.yaml", format!("source: {{{stored}}}\ntarget: {{type: parquet, path: out}}"));
        for (name, new) in [("a", 1..=2), ("b", 3..=4)] {
            add(&project, name, new);
            project.run().ok();
        }
        project.cli(&["run", "back.yaml"]).ok();
        assert_eq!(ids(&project), [1, 2, 3, 4]);

        project.remove("in/a.parquet");
        project.run_with(&["--full-refresh"]).ok();

        project.cli(&["run", "back.yaml"]).ok();
        assert_eq!(rows(&project, "out"), [json!({"id": 3, "kind": "odd"}), json!({"id": 4, "kind": "even"})]);
    }
}
