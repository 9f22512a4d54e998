//! Warning codes, `on_warning`, and what the report says of a run.

use super::*;

fn with_a_null_watermark(rest: &str) -> Project {
    let project = json_pipeline("", &format!("load: {{mode: incremental_watermark, watermark_column: w}}\n{rest}"));
    project.write_rows("in/1.jsonl", [json!({"k": "a", "w": 1}), json!({"k": "b"})]);
    project
}

#[test]
fn each_warning_comes_with_its_code() {
    let run = with_a_null_watermark("").run().ok().says(&["code=\"bad_watermark\""]);

    let message = &run.report()["warnings"][0];
    assert_eq!(run.report()["notices"], json!([{"code": "bad_watermark", "message": message}]));
    assert_eq!(run.stderr.lines().count(), 1);
}

#[test]
fn an_ignored_warning_is_neither_reported_nor_logged() {
    let run = with_a_null_watermark("on_warning: {Bad-Watermark: ignore}").run().ok();

    assert_eq!((&run.report()["warnings"], run.codes(), run.stderr.as_str()), (&json!([]), vec![], ""));
}

#[test]
fn a_warning_that_fails_the_run_commits_nothing_anywhere() {
    let project = with_a_null_watermark("on_warning: {bad_watermark: fail}\nquarantine: {path: q}");

    let run = project.run().fails(1, &["1 NULL", "`on_warning.bad_watermark` is `fail`"]);

    assert_eq!((run.committed(), run.codes()), (false, vec!["bad_watermark"]));
    assert_eq!((project.files("t"), project.files("q")), (vec![], vec![]));
    project.run_with(&["--dry-run"]).fails(1, &["on_warning"]);
    project.run_with(&["--set", "on_warning.bad_watermark=warn"]).ok();
}

#[test]
fn a_code_or_an_action_that_does_not_exist_is_refused() {
    with_a_null_watermark("on_warning: {bad_watermarks: fail}")
        .run()
        .fails(2, &["line 4", "did you mean `bad_watermark`"]);
    with_a_null_watermark("on_warning: {bad_watermark: stop}").run().fails(2, &["line 4", "`stop`"]);
}

#[test]
fn the_report_names_the_run_and_the_version_that_it_left() {
    let project = json_pipeline("", "load: {mode: incremental_files, step: 1}");
    deliver(&project, "1", &["a 1"]);
    deliver(&project, "2", &["b 2"]);
    assert_eq!(project.run_with(&["--dry-run"]).ok().report()["target"]["version"], Value::Null);

    let [first, idle, failed] = [project.run(), project.run(), project.run_with(&["--set", "load.mode=wrong"])];

    assert_eq!((first.target("version"), idle.target("version")), (1, 1));
    let texts = |field: &str| [&first, &idle, &failed].map(|run| run.report()[field].as_str().unwrap().to_owned());
    let [a, b, c] = texts("run_id");
    assert!(a.len() == 36 && a != b && b != c, "{a} {b} {c}");
    assert!(texts("started_at").is_sorted() && texts("started_at").iter().all(|time| time.ends_with('Z')));
}
