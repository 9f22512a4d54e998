//! The `csv` source.

use serde_json::json;

use crate::support::*;

fn pipeline(source: &str) -> String {
    format!(
        "source: {{type: csv, path: in, {source}}}\nload: {{mode: incremental_files}}\ntarget: {{type: delta, path: lake/t}}\n"
    )
}

#[test]
fn the_example_loads_a_german_export() {
    let project = Project::new();
    for part in ["pipeline.yaml", "exports"] {
        project.copy(format!("{}/examples/csv/{part}", env!("CARGO_MANIFEST_DIR")), part);
    }

    project.run().ok();

    let expected = [
        json!({"invoice": "000417", "city": "Köln", "amount": "1250.00", "paid": true}),
        json!({"invoice": "000418", "city": "Frankfurt; Oder", "amount": "89.90", "paid": false}),
        json!({"invoice": "000419", "city": "Zürich", "amount": "-12.50", "paid": true}),
    ];
    assert_eq!(project.table("lake/invoices").rows(), expected);
}

#[test]
fn files_in_different_dialects_make_one_table() {
    let project = Project::with_pipeline(&pipeline(""));
    project.write("in/a.csv", "id,amount\n1,2\n");
    project.write("in/b.csv", b"Sales in K\xf6ln\r\n\r\nAmount;ID\r\n1.234,5;02\r\n");
    project.write(
        "in/c.tsv",
        "\u{feff}id\tamount\n3\t0.25-\n".encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>(),
    );
    project.write("in/d.csv", "id,amount\n");

    project.run().ok().says(&["b.csv: line 3 is taken as the header", "Windows-1252"]);

    let expected =
        [json!({"id": "02", "amount": 1234.5}), json!({"id": "1", "amount": 2.0}), json!({"id": "3", "amount": -0.25})];
    assert_eq!(project.table("lake/t").rows(), expected);
}

#[test]
fn an_ambiguous_number_fails_until_the_separator_is_set() {
    let project = Project::with_pipeline(&pipeline(""));
    project.write("in/a.csv", "id;amount\n1;1.234\n");

    project.run().fails(1, &["a.csv, line 2", "`1.234`", "decimal_separator"]);
    project.pipeline(&pipeline("decimal_separator: ','"));
    project.run().ok();

    assert_eq!(project.table("lake/t").column("amount"), [1234]);
}

#[test]
fn ragged_rows_and_misfits_fail_by_line_or_are_counted() {
    let project = Project::with_pipeline(&pipeline(""));
    project.write("in/a.csv", "id,note\n1,x\n");
    project.run().ok();
    project.write("in/b.csv", "id,note\n2,\"two\nlines\"\n007,x\n4\n5,x,y\n6,x\n");

    project.run().fails(1, &["b.csv, line 4", "`id`", "`007`", "source.columns"]);
    project.pipeline(&pipeline("on_malformed: skip"));

    assert_eq!(project.run().ok().rows("malformed"), 3);
    assert_eq!(project.table("lake/t").column("id"), [1, 2, 6]);
}

#[test]
fn a_row_that_the_engine_refuses_is_named_by_its_line() {
    let project = Project::with_pipeline(&pipeline("columns: {day: date}"));
    project.write("in/a.csv", "note,day\n\"two\nlines\",2026-01-01\n\nx,2026-01-02\ny,soon\n");

    project.run().fails(1, &["a.csv, line 6", "`day`"]);
}

#[test]
fn a_total_row_and_a_note_among_numbers_are_warned_of_with_cures_that_work() {
    let project = Project::with_pipeline(&pipeline(""));
    project.write("in/a.csv", "city,amount\nOslo,1\nRome,n/a\nLyon,2\nTotal,3\n");

    project.run().ok().says(&["line 5", "footer_rows", "`n/a`", "null_values"]);
    project.pipeline(&pipeline("footer_rows: 1, null_values: [n/a]"));
    project.run_with(&["--full-refresh"]).ok();

    assert_eq!(project.table("lake/t").column("amount"), [json!(null), json!(1), json!(2)]);
}

#[test]
fn bad_options_are_refused_before_any_file_is_read() {
    for (option, key) in [
        ("delimiter: ''", "delimiter"),
        ("escape_style: postgres, quote: \"'\"", "escape_style"),
        ("encoding: klingon", "encoding"),
        ("decimal_separator: x", "decimal_separator"),
    ] {
        Project::with_pipeline(&pipeline(option)).run().fails(2, &[key]);
    }
}
