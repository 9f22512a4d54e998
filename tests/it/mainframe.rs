//! Copybooks and EBCDIC files, from the file to the table.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// Digits and the punctuation of dates, in EBCDIC.
fn ebcdic(text: &str) -> Vec<u8> {
    let byte = |byte| match byte {
        b' ' => 0x40,
        b'.' => 0x4B,
        b'-' => 0x60,
        digit => 0xF0 + (digit - b'0'),
    };
    text.bytes().map(byte).collect()
}

/// Reads `in/` with this copybook into `lake/t`.
fn project(copybook: &str, load: Value) -> Project {
    let source = json!({"type": "mainframe", "path": "in", "copybook": "record.cpy"});
    let project = Project::new();
    project
        .pipeline(&json!({"source": source, "load": load, "target": {"type": "delta", "path": "lake/t"}}).to_string());
    project.write("record.cpy", copybook);
    project
}

#[test]
fn the_example_keeps_the_latest_state_of_each_order() {
    let project = Project::new();
    for name in ["pipeline.yaml", "orders.cpy", "extracts"] {
        project.copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/mainframe").join(name), name);
    }

    assert_eq!(project.run().ok().mark(), Some("2024-02-29 13:05:09.123456"));

    let rows = project.table("lake/orders").rows();
    let first = json!({
        "ORDER_NO": 1001, "UPDATED_TS": "2024-02-29-08.02.33.500000", "ORDER_STATUS": "S",
        "SHIP_TO": {"CITY": "Zürich", "COUNTRY": "CH"}, "BALANCE": "0.00", "LINE_COUNT": 2,
        "ORDER_LINES": [{"SKU": "BOLT", "QUANTITY": 40}, {"SKU": "NUT", "QUANTITY": 40}],
    });
    assert_eq!((rows.len(), &rows[0]), (3, &first));
    assert_eq!((&rows[2]["BALANCE"], &rows[2]["ORDER_LINES"]), (&json!("-25.00"), &json!([])));
    assert!(!project.run().ok().committed());
    project.cli(&["layout", "pipeline.yaml"]).ok().prints(&["BALANCE", "packed decimal", "decimal(9,2)", "219 bytes"]);
}

#[test]
fn each_spelling_of_a_date_in_the_manual_is_a_watermark() {
    let manual = include_str!("../../docs/sources/mainframe.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| Spelling")).skip(2);
    let spellings: Vec<_> = table.take_while(|line| line.starts_with('|')).collect();
    assert!(spellings.len() > 10);
    for line in spellings {
        let cells: Vec<_> = line.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        let [_, _, example, kind, format, expression, _] = cells[..] else { panic!("{line}") };
        let (picture, data) = match example.parse::<u64>() {
            Ok(clock) if example.len() > 18 => ("9(18) COMP-5".to_owned(), clock.to_be_bytes().to_vec()),
            Ok(_) if example.len() % 2 == 1 => (format!("S9({}) COMP-3", example.len()), hex(&format!("{example}C"))),
            Ok(_) => (format!("9({})", example.len()), ebcdic(example)),
            Err(_) => (format!("X({})", example.len()), ebcdic(example)),
        };
        let mut load = json!({"mode": "incremental_watermark", "watermark_type": kind});
        load["watermark_format"] = json!(Some(format).filter(|format| !format.is_empty()));
        match expression {
            "" => load["watermark_column"] = json!("F"),
            _ => load["watermark_expression"] = json!(expression),
        }
        let project = project(&format!("01 R. 05 F PIC {picture}."), load);
        project.write("in/a", data);

        let run = project.run().ok();

        assert!(run.mark().is_some_and(|mark| mark.starts_with("2024-02-29")), "{line}: {}", run.report());
    }
}

#[test]
fn a_packed_date_moves_the_mark_and_its_stand_ins_are_null() {
    let load = json!({
        "mode": "incremental_watermark", "watermark_column": "DAY", "watermark_type": "date", "watermark_format": "yyyyMMdd",
    });
    let project = project("01 R. 05 DAY PIC 9(8) COMP-3.", load);
    project.write("in/a", hex("020240229F 000000000F 099999999F 4040404040 099991231F"));
    let first = project.run().ok();
    assert_eq!((first.mark(), first.rows("null_watermark"), first.rows("unparseable")), (Some("2024-02-29"), 3, 0));

    project.write("in/b", hex("020240228F 020240301F"));

    assert_eq!(project.run().ok().mark(), Some("2024-03-01"));
    assert_eq!(project.table("lake/t").column("DAY"), [20240229, 20240301, 99991231]);
}

#[test]
fn loaded_files_are_not_decoded_again_under_a_new_layout() {
    let by_watermark = json!({"mode": "incremental_watermark", "watermark_column": "ID"});
    for load in [by_watermark, json!({"mode": "incremental_files"})] {
        let project = project("01 R. COPY FIELDS.", load);
        project.write("fields.cpy", "05 ID PIC 9. 05 AMOUNT PIC 9.");
        project.write("in/a", ebcdic("19"));
        project.run().ok();
        project.write("fields.cpy", "05 AMOUNT PIC 9. 05 ID PIC 9.");
        project.write("in/b", ebcdic("82"));

        project.run().ok();

        assert_eq!(project.table("lake/t").column("ID"), [1, 2]);
    }
}

#[test]
fn a_declared_binary_column_holds_the_stored_bytes_in_any_spelling() {
    let project = project("01 R. 05 A PIC X. 05 B PIC X.", json!({"mode": "full"}));
    project.write("in/a", hex("C1 C1"));

    project.run_with(&["--set", "source.columns.A=binary", "--set", "source.columns.B=varbinary(1)"]).ok();

    assert_eq!(project.table("lake/t").column("B"), project.table("lake/t").column("A"));
}

#[test]
fn a_bad_value_fails_the_run_or_is_skipped() {
    let project = project("01 R. 05 ID PIC 9. 05 AMOUNT PIC S9(3) COMP-3.", json!({"mode": "incremental_files"}));
    project.write("in/a.dat", hex("F1 123C F2 1C3C F3 456D"));

    project.run().fails(1, &["a.dat, record 2", "AMOUNT", "offset 1", "1C3C"]);
    assert!(!project.table("lake/t").exists());

    let flags = ["--set", "source.on_malformed=skip", "--set", "transform.derive.N=_row"];
    assert_eq!(project.run_with(&flags).ok().rows("malformed"), 1);
    assert_eq!(project.table("lake/t").column("AMOUNT"), [-456, 123]);
}

#[test]
fn a_file_that_does_not_fit_is_never_skipped() {
    let project = project("01 R. 05 ID PIC 99.", json!({"mode": "incremental_files"}));
    project.write("in/a.dat", hex("F1F2 0A"));
    project.run_with(&["--set", "source.on_malformed=skip"]).fails(1, &["a.dat", "1 spare byte", "trailing newline"]);
}

#[test]
fn a_copybook_error_is_a_config_error() {
    let project = project("01 R.\n  05 ID PIC 9(.\n", json!({"mode": "full"}));
    project.write("in/a.dat", hex("F1"));
    project.run().fails(2, &["record.cpy, line 2, column 13"]);
}

#[test]
fn a_large_file_is_loaded_once_by_several_splits() {
    let project = project("01 R. 05 ID PIC 9(5).", json!({"mode": "incremental_files"}));
    let record = |id: u32| [hex("00090000"), ebcdic(&format!("{id:05}"))].concat();
    project.write("in/a.dat", (0..5000).flat_map(record).collect::<Vec<_>>());
    let flags = ["--set", "source.record_format=variable", "--set", "source.split_bytes=4000"];

    project.run_with(&flags).ok();

    assert!(!project.run_with(&flags).ok().committed());
    assert_eq!(project.table("lake/t").column("ID"), Vec::from_iter(0..5000));
}

#[test]
fn a_split_size_that_makes_too_many_pieces_is_refused() {
    let project = project("01 R. 05 ID PIC 9.", json!({"mode": "full"}));
    project.write("in/a.dat", vec![0xF1; 200_000]);
    project.run_with(&["--set", "source.split_bytes=1"]).fails(2, &["`split_bytes: 1`", "a.dat", "100000 pieces"]);
}
