//! Runs under the system's limits on open files and threads. Each succeeds, or fails with a hint that works.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Outcome, Project, Server, parquet_rows};

/// Runs the binary after the shell commands in `setup`. A run that hangs is killed.
#[track_caller]
fn under(project: &Project, setup: &str, arguments: &[&str]) -> Outcome {
    let plain = project.command(arguments);
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", "120", "sh", "-c", &format!("{setup} && exec \"$@\""), "sh"]);
    command.arg(plain.get_program()).args(plain.get_args()).current_dir(project.root());
    for (name, value) in plain.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Outcome::of(&mut command)
}

const RUN: [&str; 3] = ["run", "pipeline.yaml", "--json"];

const FILES: usize = 4;
const PARTITIONS: usize = 40;
const ROWS: usize = 4000;

/// Four threads write to each of 40 partitions, in so little memory that their files stay open and a merge spills.
fn partitioned(target: &str, write: Value) -> Project {
    let project = Project::with_pipeline(&format!(
        "
        source: {{type: jsonfile, path: in}}
        target: {{type: {target}, path: t, partition_by: [p]}}
        write: {write}
        runtime: {{threads: {FILES}, memory: 4MiB}}
        "
    ));
    for file in 0..FILES {
        let row = |id: usize| json!({"id": id, "p": id % PARTITIONS, "s": "x".repeat(1500)});
        project.write_rows(&format!("in/{file}.jsonl"), (0..ROWS / FILES).map(|index| row(file * ROWS + index)));
    }
    project
}

fn stored_rows(project: &Project) -> usize {
    if project.table("t").exists() {
        return project.table("t").rows().len();
    }
    let data = project.files("t").into_iter().filter(|name| name.ends_with(".parquet"));
    data.map(|name| parquet_rows(&project.path(&format!("t/{name}"))).len()).sum()
}

#[test]
fn writers_of_many_partitions_stay_within_a_hard_limit_on_open_files() {
    for (target, write) in [("delta", json!({})), ("parquet", json!({})), ("delta", json!({"match_keys": ["id"]}))] {
        let project = partitioned(target, write);

        under(&project, "ulimit -n 48", &RUN).ok();

        assert_eq!(stored_rows(&project), ROWS, "{target}");
    }
}

#[test]
fn a_soft_limit_on_open_files_is_raised() {
    let project = partitioned("delta", json!({}));

    under(&project, "ulimit -S -n 8", &RUN).ok();

    assert_eq!(stored_rows(&project), ROWS);
}

#[test]
fn too_few_open_files_name_the_limit_wherever_they_run_out_and_nothing_is_lost() {
    for (target, write) in [("delta", json!({})), ("parquet", json!({})), ("delta", json!({"match_keys": ["id"]}))] {
        let project = partitioned(target, write);
        let mut limit = 9;
        loop {
            let outcome = under(&project, &format!("ulimit -n {limit}"), &RUN);
            if outcome.code == 0 {
                break;
            }
            let outcome =
                outcome.fails(1, &["Too many open files", &format!("may have {limit} open files"), "ulimit -n"]);
            for report in &outcome.reports {
                assert!(report["error"]["hint"].as_str().is_some_and(|hint| hint.contains("ulimit -n")), "{report}");
            }
            limit += 1;
        }

        assert!(limit > 9, "no run failed");
        assert_eq!(stored_rows(&project), ROWS, "{target}");
    }
}

/// Builds the library that refuses threads, and gives the setup that allows so many.
fn thread_limit(project: &Project) -> impl Fn(usize) -> String + use<> {
    project.write("few_threads.c", include_str!("support/few_threads.c"));
    let arguments = ["-shared", "-fPIC", "-o", "few_threads.so", "few_threads.c", "-ldl"];
    Outcome::of(Command::new("cc").args(arguments).current_dir(project.root())).ok();
    |threads| format!("export LD_PRELOAD=./few_threads.so THREADS_ALLOWED={threads}")
}

/// Allows one thread more each time, until the command succeeds. Gives the number that was enough.
#[track_caller]
fn threads_needed(project: &Project, arguments: &[&str]) -> usize {
    let allow = thread_limit(project);
    for threads in 0..1000 {
        let outcome = under(project, &allow(threads), arguments);
        if outcome.code == 0 {
            assert_ne!(threads, 0, "the limit had no effect");
            return threads;
        }
        outcome.fails(1, &["cannot start a thread", "`runtime.threads`", "ulimit -u"]);
    }
    panic!("no number of threads was enough");
}

#[test]
fn whichever_thread_is_refused_a_merge_with_sql_and_a_checkpoint_says_so_and_loses_nothing() {
    let project = Project::with_pipeline(
        "
        source: {type: jsonfile, path: in}
        load: {mode: incremental_watermark, watermark_column: v}
        transform: {derive: {twice: id * 2}}
        target: {path: t, properties: {delta.checkpointInterval: 1}}
        write: {match_keys: [id]}
        runtime: {threads: 3}
        ",
    );
    for v in 1..=3 {
        for id in 1..=3 {
            project.write_rows(&format!("in/{v}-{id}.jsonl"), [json!({"id": id, "v": v})]);
        }

        threads_needed(&project, &RUN);

        assert_eq!(project.table("t").column("v"), [v; 3]);
    }
    assert!(project.path("t/_delta_log/00000000000000000002.checkpoint.parquet").exists());
    threads_needed(&project, &["maintain", "pipeline.yaml"]);
    threads_needed(&project, &["init", "in", "--output", "-"]);
}

#[test]
fn whichever_thread_is_refused_a_load_into_a_cloud_says_so() {
    let server = Server::moto();
    let Server { url, options, .. } = &server;
    let project = Project::with_pipeline(&format!(
        "
        source: {{type: jsonfile, path: in}}
        load: {{mode: incremental_files}}
        target: {{type: parquet, path: '{url}/t', storage_options: {options}}}
        "
    ));
    project.write_rows("in/a.jsonl", [json!({"id": 1})]);

    threads_needed(&project, &RUN);

    assert!(!project.run().ok().committed());
}

#[test]
fn fewer_threads_in_the_pipeline_get_a_run_under_the_limit() {
    let project = Project::with_pipeline("source: {type: jsonfile, path: in}\ntarget: {path: t}");
    // Smaller files would share a task.
    for id in 0..16 {
        project.write_rows(&format!("in/{id}.jsonl"), [json!({"id": id, "s": "x".repeat(2 << 20)})]);
    }
    let with_threads = |setting| [&RUN[..], &["--set", setting]].concat();
    // The spare ones make up for helpers that start or not as timing has it.
    let allowed = thread_limit(&project)(threads_needed(&project, &with_threads("runtime.threads=1")) + 2);

    under(&project, &allowed, &with_threads("runtime.threads=16")).fails(1, &["lower `runtime.threads`"]);

    under(&project, &allowed, &with_threads("runtime.threads=1")).ok();
    assert_eq!(project.table("t").rows().len(), 16);
}
