//! The limits that the manual states: input at one loads, and input past it is refused and changes nothing.
//!
//! Every run has caps on memory and processor time that only a runaway would reach.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Runs its arguments under the caps, and leaves their peak memory in the file `peak`. The cap on memory also counts what
/// is only reserved, such as stacks.
const LAUNCHER: &str = "
import resource, subprocess, sys
for kind, most in (resource.RLIMIT_DATA, 4 << 30), (resource.RLIMIT_CPU, 120), (resource.RLIMIT_CORE, 0):
    resource.setrlimit(kind, (most, most))
status = subprocess.run(sys.argv[1:]).returncode
with open('peak', 'w') as file:
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024, end='', file=file)
sys.exit(status)
";

/// `highwater run pipeline.yaml --json` on two threads, under the caps.
#[track_caller]
fn run(project: &Project) -> Outcome {
    let arguments = ["run", "pipeline.yaml", "--json", "--set", "runtime.threads=2"];
    let mut command = python();
    command.args(["-c", LAUNCHER, env!("CARGO_BIN_EXE_highwater")]).args(arguments).current_dir(project.root());
    Outcome::of(&mut command)
}

/// The peak memory of the last [`run`], in MiB.
fn peak(project: &Project) -> usize {
    project.read("peak").parse().unwrap()
}

/// Reads `in/` into `lake/t`. `settings` are further top-level keys, or replace these.
fn configure(project: &Project, source: &str, settings: Value) {
    let mut pipeline = json!({"source": {"type": source, "path": "in"}, "target": {"path": "lake/t"}});
    pipeline.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    project.pipeline(&pipeline.to_string());
}

fn project(source: &str, settings: Value) -> Project {
    let project = Project::new();
    configure(&project, source, settings);
    project
}

/// A JSON source with the one row `{"a": 1}`.
fn one_row() -> Project {
    let project = project("jsonfile", json!({}));
    project.write_rows("in/a.jsonl", [json!({"a": 1})]);
    project
}

/// Asserts that a run fails with this status and these words, and commits nothing to `lake/t`.
#[track_caller]
fn refuses(project: &Project, status: i32, words: &[&str]) {
    let log = project.files("lake/t/_delta_log");
    run(project).fails(status, words);
    assert_eq!(project.files("lake/t/_delta_log"), log);
}

/// An archive of `start` and then 8 GiB of `byte`, which is more than a run may hold.
fn endless(compress: fn(&[u8]) -> Vec<u8>, start: &str, byte: u8) -> Vec<u8> {
    [compress(start.as_bytes()), compress(&vec![byte; MIB]).repeat(8 << 10)].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn nested(open: &str, inner: &str, close: &str, levels: usize) -> String {
    format!("{}{inner}{}", open.repeat(levels), close.repeat(levels))
}

/// Loads each file once, with the length of `s` in place of its text.
fn lengths_only() -> Value {
    let transform = json!({"derive": {"bytes": "octet_length(s)"}, "select": ["bytes"]});
    json!({"load": {"mode": "incremental_files"}, "transform": transform})
}

#[test]
fn a_json_record_loads_at_64_mib_and_an_endless_one_is_refused() {
    let project = project("jsonfile", lengths_only());
    let bytes = 64 * MIB - r#"{"s":""}"#.len();
    project.write("in/a.jsonl", format!("{{\"s\":\"{}\"}}\r\n{{\"s\":\"x\"}}", "x".repeat(bytes)));
    run(&project).ok();
    assert_eq!(project.table("lake/t").column("bytes"), [1, bytes]);

    project.write("in/b.jsonl.zst", endless(zstd, "{\"s\":\"x\"}\n{\"s\":\"", b'x'));
    refuses(&project, 1, &["b.jsonl.zst, line 2", "limit of 64 MiB"]);
}

#[test]
fn a_csv_row_loads_at_64_mib_and_a_quote_that_never_closes_is_refused() {
    let project = project("csv", lengths_only());
    let bytes = 64 * MIB - r#"2,"""#.len();
    project.write("in/a.csv", format!("id,s\r\n1,x\r\n2,\"{}\"\r\n3,xx\r\n", "x".repeat(bytes)));
    run(&project).ok();
    assert_eq!(project.table("lake/t").column("bytes"), [1, 2, bytes]);

    project.write("in/b.csv.zst", endless(zstd, "id,s\n4,x\n5,\"", b'x'));
    refuses(&project, 1, &["b.csv.zst", "line 3", "limit of 64 MiB", "never closed"]);
}

#[test]
fn a_mainframe_record_loads_at_16_mib_and_an_endless_line_is_refused() {
    let mut settings = lengths_only();
    settings["source"] =
        json!({"type": "mainframe", "path": "in", "copybook": "r.cpy", "encoding": "ascii", "record_format": "lines"});
    let project = project("mainframe", settings);
    let copybook = |bytes: usize| project.write("r.cpy", format!("       01 R. 05 S PIC X({bytes})."));
    copybook(16 * MIB);
    project.write("in/a", "x".repeat(16 * MIB) + "\r\n");
    run(&project).ok();
    assert_eq!(project.table("lake/t").column("bytes"), [16 * MIB]);

    project.write("in/b.gz", endless(gzip, "", b'x'));
    refuses(&project, 1, &["b.gz", "limit of 16777216 bytes"]);
    copybook(16 * MIB + 1);
    refuses(&project, 2, &["r.cpy, line 1", "16777216"]);
}

#[test]
fn a_table_takes_10000_columns_from_all_its_files_together() {
    let project = project("csv", json!({"load": {"mode": "incremental_files"}}));
    let file = |columns: usize| {
        let line = |prefix: &str| (0..columns).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(",");
        format!("{}\n{}\n", line("c"), line(""))
    };
    project.write("in/a.csv", file(10_001));
    refuses(&project, 1, &["a.csv", "10000 columns"]);

    project.write("in/a.csv", file(10_000));
    run(&project).ok();
    assert_eq!(project.table("lake/t").columns().len(), 10_000);

    project.write("in/b.csv", "c0,another\n1,2\n");
    refuses(&project, 1, &["b.csv", "10000 columns"]);
}

/// Writes one row: `id`, and a column `a` whose path has so many names.
fn write_nested_parquet(project: &Project, file: &str, id: u32, levels: usize) {
    project.python(&format!(
        "
        import os, pyarrow, pyarrow.parquet
        column = pyarrow.array([1])
        for _ in range({levels} - 1):
            column = pyarrow.StructArray.from_arrays([column], ['a'])
        os.makedirs('in', exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.table({{'id': [{id}], 'a': column}}), '{file}', store_schema=False)
        "
    ));
}

#[test]
fn parquet_too_deep_for_delta_loads_as_text_up_to_128_levels() {
    let project = project("parquet", json!({}));
    write_nested_parquet(&project, "in/a.parquet", 1, 128);
    refuses(&project, 1, &["`a`", "40 levels", "`json`"]);

    configure(&project, "parquet", json!({"source": {"type": "parquet", "path": "in", "columns": {"a": "json"}}}));
    run(&project).ok();
    assert_eq!(project.table("lake/t").column("a"), [nested("{\"a\":", "1", "}", 127)]);

    write_nested_parquet(&project, "in/b.parquet", 2, 129);
    refuses(&project, 1, &["b.parquet", "128 levels"]);
}

#[test]
fn a_parquet_target_refuses_columns_too_deep_for_its_next_run() {
    let settings = json!({"load": {"mode": "incremental_files"}, "target": {"type": "parquet", "path": "lake/t"}});
    let project = project("parquet", settings);
    write_nested_parquet(&project, "in/a.parquet", 1, 128);
    run(&project).fails(1, &["`a`", "levels that a Parquet target takes", "`json`"]);

    for (id, file) in [(1, "in/a.parquet"), (2, "in/b.parquet")] {
        write_nested_parquet(&project, file, id, 60);

        assert_eq!(run(&project).ok().rows("loaded"), 1);
    }
}

#[test]
fn a_merge_of_columns_too_deep_names_the_cure() {
    let project = project("parquet", json!({"write": {"match_keys": ["id"]}}));
    write_nested_parquet(&project, "in/a.parquet", 1, 128);

    refuses(&project, 1, &["nests", "`json`"]);
}

#[test]
fn a_parquet_footer_too_deep_for_the_stack_is_refused() {
    // In Thrift's compact protocol: the version, and a list of 200,002 schema elements.
    let start = b"\x15\x02\x19\xfc\xc2\x9a\x0c";
    let (root, group, leaf) = (b"\x48\x01r\x15\x02\0", b"\x35\x02\x18\x01a\x15\x02\0", b"\x15\x02\x25\x02\x18\x01a\0");
    let no_rows = b"\x16\0\x19\x0c\0";
    let footer = [&start[..], root, &group.repeat(200_000), leaf, no_rows].concat();
    let project = project("parquet", json!({}));
    project.write("in/a.parquet", [&b"PAR1"[..], &footer, &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat());

    refuses(&project, 1, &["a.parquet", "levels"]);
}

#[test]
fn a_number_keeps_38_digits_and_a_longer_one_is_text_and_no_watermark() {
    let (longest, longer) = ("9".repeat(38), "9".repeat(39));
    let load = json!({"mode": "incremental_watermark", "watermark_column": "b", "watermark_type": "decimal"});
    let project = project("csv", json!({"load": load}));
    project.write("in/a.csv", format!("a,b,c\n{longest},{longest},{longer}\n1,{longer},1\n"));

    let outcome = run(&project).ok();

    assert_eq!((outcome.mark(), outcome.rows("unparseable")), (Some(&*longest), 1));
    assert_eq!(project.table("lake/t").columns(), ["a decimal(38,0)", "b string", "c string"]);
    assert_eq!(project.table("lake/t").rows(), [json!({"a": longest, "b": longest, "c": longer})]);
}

#[test]
fn watermarks_at_the_ends_of_the_calendar_load_once() {
    let load = json!({"mode": "incremental_watermark", "watermark_column": "at", "watermark_type": "timestamp"});
    let project = project("jsonfile", json!({"load": load}));
    let times = ["0000-01-01 00:00:00.1234567891", "9999-12-31 23:59:59.999999999", "10000-01-01 00:00:00"];
    project.write_rows("in/a.jsonl", times.map(|at| json!({"at": at})));
    for loaded in [3, 0] {
        let outcome = run(&project).ok().says(&["in the future"]);

        assert_eq!((outcome.rows("loaded"), outcome.mark()), (loaded, Some("0000-01-01 00:00:00.123456789")));
    }
}

#[test]
fn extends_reads_64_files_however_they_branch() {
    let project = one_row();
    project.copy("pipeline.yaml", "_1.yaml");
    for n in 2..=65 {
        project.write(&format!("_{n}.yaml"), format!("extends: _{}.yaml", n - 1));
        project.write(&format!("_twice{n}.yaml"), format!("extends: [_twice{0}.yaml, _twice{0}.yaml]", n - 1));
    }
    project.write("_twice1.yaml", "");
    project.pipeline("extends: _64.yaml");
    run(&project).ok();

    for file in ["_65.yaml", "_twice50.yaml"] {
        project.pipeline(&format!("extends: {file}"));
        refuses(&project, 2, &["64 files"]);
    }
}

#[test]
fn an_expression_runs_at_its_limits_and_is_refused_past_them() {
    let project = one_row();
    let derive = |sql: String| configure(&project, "jsonfile", json!({"transform": {"derive": {"z": sql}}}));
    let of_bytes = |bytes: usize| format!("length('{}')", "x".repeat(bytes - 10));
    let of_levels = |levels: usize| nested("", "a", "+a", levels - 1);
    let coalesced = |levels: usize| nested("coalesce(", "a", ", a)", levels);
    for (at_limit, value, past, words) in [
        (of_bytes(100_000), 99_990, of_bytes(100_001), "100000 bytes"),
        (of_levels(128), 128, of_levels(129), "128 levels"),
        (coalesced(10), 1, coalesced(11), "10 levels"),
    ] {
        derive(at_limit);
        run(&project).ok();
        assert_eq!(project.table("lake/t").column("z"), [value]);

        derive(past);
        refuses(&project, 2, &["transform.derive.z", words]);
    }
}

#[test]
fn a_spark_function_that_would_give_more_than_a_gib_is_refused() {
    let project = one_row();
    let long = "repeat('x', 100000 * a)";
    for sql in [
        "repeat('x', 2000000000)".to_owned(),
        format!("replace({long}, 'x', {long})"),
        "regexp_replace(repeat('x', 1000000 * a), 'x+', repeat('$0', 100000))".to_owned(),
        format!("concat_ws({long}, split({long}, ''))"),
        format!("array_join(split({long}, ''), {long})"),
    ] {
        configure(&project, "jsonfile", json!({"transform": {"dialect": "spark", "derive": {"z": sql}}}));

        refuses(&project, 1, &["transform.derive.z", "more than 1 GiB"]);
    }
}

#[test]
fn steps_that_each_double_a_text_are_refused_before_memory_runs_out() {
    let project = one_row();
    for dialect in ["datafusion", "spark"] {
        let first = json!({"derive": {"s": "repeat('x', 1024)"}});
        let steps = |count| [vec![first.clone()], vec![json!({"derive": {"s": "concat(s, s)"}}); count]].concat();
        let transform = |count| json!({"transform": {"dialect": dialect, "steps": steps(count)}});

        configure(&project, "jsonfile", transform(40));
        refuses(&project, 1, &["`transform.steps` make `s` larger than 256 MiB"]);

        configure(&project, "jsonfile", transform(10));
        run(&project).ok();
        assert_eq!(project.table("lake/t").column("s")[0].as_str().unwrap().len(), MIB);
    }
}

#[test]
fn an_expression_that_would_overwhelm_the_parser_is_refused() {
    let project = one_row();
    for sql in [
        format!("CAST(a AS {})", nested("", "INT", "[]", 49_000)),
        format!("CAST(a AS {})", nested("ARRAY<", "INT", " >", 12_000)),
        nested("INTERVAL ", "'1 day'", "", 11_000),
        nested("CAST(", "a", " AS INT)", 7000),
        nested("CAST(", "a +", " AS INT)", 60),
    ] {
        configure(&project, "jsonfile", json!({"transform": {"derive": {"z": sql}}}));

        refuses(&project, 2, &["transform.derive.z"]);
    }
}

#[test]
fn memory_does_not_grow_with_an_input_of_wide_rows() {
    let text = "x".repeat(MIB / 4);
    let peak_with = |rows: usize, write: &Value| {
        let project = project("jsonfile", json!({"write": write, "runtime": {"memory": "16MiB"}}));
        let line = |n: usize| format!("{{\"k\":{},\"s\":\"{text}\"}}\n", n * 7919 % rows);
        project.write("in/a.jsonl", (0..rows).map(line).collect::<String>());
        assert_eq!(run(&project).ok().report()["target"]["inserted"], rows);
        peak(&project)
    };
    for write in [json!({"mode": "append"}), json!({"match_keys": ["k"]})] {
        let (small, large) = (peak_with(200, &write), peak_with(800, &write));

        assert!(large < small + 120, "{write}: {small} MiB for 50 MiB of rows, {large} MiB for 200 MiB");
    }
}
