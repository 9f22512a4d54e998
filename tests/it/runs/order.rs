//! Which of two changes with the same watermark is the later.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, StringArray};

use super::*;

const CDC: &str = "write: {match_keys: [k]}\nload: {mode: cdc, watermark_column: w, watermark_inclusive: true, \
                   cdc: {operation_column: op, update_value: U, sequence_columns: [seq]}}";

#[test]
fn a_binary_sequence_compares_as_bytes_whatever_it_ends_in() {
    let project = Project::with_pipeline(&format!("source: {{type: parquet, path: in}}\ntarget: {{path: t}}\n{CDC}"));
    // The key `n` has a change at the position `n + 1`, and then, in the file's order, an older one at `n`.
    let changes = |ahead: u16, value: &str| {
        let positions = (0..600_u16).map(|n| [&[0; 8][..], &(n + ahead).to_be_bytes()].concat());
        let columns: [(&str, ArrayRef); 5] = [
            ("op", Arc::new(StringArray::from(vec!["U"; 600]))),
            ("k", Arc::new(Int64Array::from_iter_values(0..600))),
            ("w", Arc::new(Int64Array::from(vec![1; 600]))),
            ("seq", Arc::new(BinaryArray::from_iter_values(positions))),
            ("v", Arc::new(StringArray::from(vec![value; 600]))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    };
    project.write_parquet("in/1.parquet", &changes(1, "new"));
    project.write_parquet("in/2.parquet", &changes(0, "old"));
    project.run().ok();
    assert_eq!(project.table("t").column("v"), ["new"; 600]);

    project.remove("in");
    project.write_parquet("in/3.parquet", &changes(0, "old"));
    assert_eq!(project.run().ok().rows("superseded"), 600);
}

#[test]
fn a_log_position_compares_by_value_within_a_run_and_between_runs() {
    let pairs = [("0/FFFFF8", "0/1000028"), ("9/FFFFFFFF", "A/0"), ("bin.000009:999", "bin.000009:1000")];
    let change = |seq: &str, v: &str| json!({"op": "U", "k": "a", "w": 1, "seq": seq, "v": v});
    for (older, newer) in pairs {
        let project = json_pipeline("", CDC);
        project.write_rows("in/1.jsonl", [change(newer, "new"), change(older, "old")]);
        project.run().ok();
        project.remove("in");
        project.write_rows("in/2.jsonl", [change(older, "old")]);

        project.run().ok();

        assert_eq!(values(&project), "a=new", "{older} {newer}");
    }
}

#[test]
fn numbered_files_apply_in_the_order_of_their_numbers() {
    let loads = [
        "mode: full",
        "mode: incremental_files",
        "mode: incremental_files, step: 1",
        "mode: incremental_watermark, watermark_column: w",
        "mode: cdc, watermark_column: w, cdc: {operation_column: op, update_value: [''], sequence_columns: [_file]}",
    ];
    for load in loads {
        let project = json_pipeline("columns: {op: string}", &format!("load: {{{load}}}\nwrite: {{match_keys: [k]}}"));
        deliver(&project, "day_2/export_9", &["a 1 first", "b 1 first"]);
        deliver(&project, "day_2/export_10", &["a 1 second", "b 1 second"]);
        deliver(&project, "day_10/export_1", &["b 1 third"]);

        project.run().ok();

        assert_eq!(values(&project), "a=second b=third", "{load}");
    }
}

#[test]
fn the_orders_that_the_first_release_stored_take_their_place_in_the_new_order() {
    let project = Project::new();
    project.copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/runs/format_1"), ".");
    let changes = |log_position: &str, number: &str, v: &str| {
        [("by_file", None), ("by_log_position", Some(log_position)), ("by_number", Some(number))]
            .map(|(k, seq)| json!({"op": "U", "k": k, "w": 1, "seq": seq, "v": v}))
    };
    project.remove("in");
    project.write_rows("in/export_9.jsonl", changes("0/FFFFF8", "10.25", "older"));
    assert_eq!(project.run().ok().rows("superseded"), 3);
    project.write_rows("in/export_11.jsonl", changes("0/1000030", "11", "newer"));

    project.run().ok();

    assert_eq!(project.table("t").column("v"), ["newer"; 3]);
}

#[test]
fn names_that_look_hexadecimal_give_a_warning_where_they_decide() {
    let project = json_pipeline("", "write: {match_keys: [k]}");
    deliver(&project, "part-0009", &["a 1"]);
    deliver(&project, "part-000A", &["b 1"]);
    assert_eq!(project.run().ok().codes(), [""; 0]);
    deliver(&project, "part-000A", &["a 2"]);

    assert_eq!(project.run().ok().says(&["part-0009.jsonl was applied after"]).codes(), ["hexadecimal_names"]);
}
