use serde_json::json;

use super::*;

/// Writes `in/a.parquet` with a line of Python.
fn save(project: &Project, line: &str) {
    project.python(&format!(
        "import os, duckdb, pandas as pd; os.makedirs('in', exist_ok=True); to = 'in/a.parquet'; {line}"
    ));
}

/// The file that `doubtful` writes loads with a warning of these words. That of `mended` loads as `rows`, with none.
#[track_caller]
fn warns_until_mended(doubtful: &str, words: &[&str], mended: &str, rows: Value) {
    let project = Project::with_pipeline(&pipeline("parquet", ""));
    save(&project, doubtful);
    assert_eq!(codes(&project.run().ok().says(words)), ["parquet_column_unsupported"]);

    project.remove("out");
    save(&project, mended);
    assert_eq!(codes(&project.run().ok()), [""; 0]);
    assert_rows(&project, rows);
}

#[test]
fn a_variant_is_warned_of() {
    let copy = |cast| format!(r#"duckdb.sql("copy (select {{'a': 7}}::variant{cast} v) to 'in/a.parquet'")"#);

    warns_until_mended(
        &copy(""),
        &["`v`", "VARIANT", "cast it to JSON"],
        &copy("::json"),
        json!([{"v": r#"{"a":7}"#}]),
    );
}

#[test]
fn a_variant_is_warned_of_inside_a_list_and_without_its_mark() {
    let project = Project::with_pipeline(&pipeline("parquet", ""));
    save(
        &project,
        "pd.DataFrame({'v': [[{'value': bytes(1), 'metadata': bytes([1, 0, 0])}]], 'w': [{'metadata': 'a', 'value': 'b'}]}).to_parquet(to)",
    );

    assert_eq!(codes(&project.run().ok().says(&["`v` holds a VARIANT"])), ["parquet_column_unsupported"]);
}

#[test]
fn a_pandas_index_that_is_in_no_column_is_warned_of() {
    let frame = "pd.DataFrame({'id': [101, 102], 'v': ['a', 'b']}).set_index('id')";

    warns_until_mended(
        &format!("{frame}.to_parquet(to)"),
        &["index `id`", "index=True"],
        &format!("{frame}.to_parquet(to, index=True)"),
        json!([{"id": 101, "v": "a"}, {"id": 102, "v": "b"}]),
    );
}

#[test]
fn a_pandas_period_is_warned_of() {
    let frame = "pd.DataFrame({'m': pd.period_range('2026-01', periods=1, freq='M')})";

    warns_until_mended(
        &format!("{frame}.to_parquet(to)"),
        &["`m` is a pandas period", "astype(str)"],
        &format!("{frame}.astype(str).to_parquet(to)"),
        json!([{"m": "2026-01"}]),
    );
}
