use serde_json::json;

use super::*;

fn mainframe(keys: &str, fields: &[&str], content: impl AsRef<[u8]>) -> Project {
    let project = project("mainframe", &format!("copybook: rec.cpy, {keys}"), "a.dat", content);
    let lines: String = fields.iter().map(|field| format!("           {field}.\n")).collect();
    project.write("rec.cpy", format!("       01  R.\n{lines}"));
    project
}

#[test]
fn utf8_that_is_padded_by_characters_keeps_its_columns() {
    let fields = ["05 NAME PIC X(8)", "05 QTY PIC 9(2)", "05 CITY PIC X(6)"];
    let lines = "Jörg    01Köln\nAnn     02Oslo\nÅsa Öst 03Umeå\n";
    let fixed = "Jörg    01Köln  Ann     02Oslo  Åsa Öst 03Umeå  ";
    let unsaid = mainframe("encoding: utf-8, record_format: lines", &[fields[0], "05 REST PIC X(12)"], lines);
    unsaid.run().ok().says(&["`lengths_count: characters`"]);
    mainframe("encoding: utf-8", &fields, fixed).run().fails(1, &["`lengths_count: characters`"]);

    for (format, content) in [("lines", lines), ("fixed", fixed)] {
        let keys = format!("encoding: utf-8, record_format: {format}, lengths_count: characters");
        let project = mainframe(&keys, &fields, content);
        project.run().ok();
        let rows = json!([
            {"NAME": "Jörg", "QTY": 1, "CITY": "Köln"},
            {"NAME": "Ann", "QTY": 2, "CITY": "Oslo"},
            {"NAME": "Åsa Öst", "QTY": 3, "CITY": "Umeå"},
        ]);
        assert_rows(&project, rows);
    }
    let packed = mainframe("encoding: utf-8, lengths_count: characters", &["05 AMT PIC S9(3) COMP-3"], "");
    packed.run().fails(2, &["lengths_count", "`AMT`"]);
}

#[test]
fn a_record_that_ends_before_its_counter_has_no_entries() {
    let fields = ["05 ACCT PIC X(2)", "05 N PIC 9", "05 LOAN PIC X(2) OCCURS 0 TO 3 DEPENDING ON N"];
    let content = b"\0\x06\0\0\xC1\xC1\0\x0B\0\0\xC2\xC2\xF2\xA7\xA7\xA8\xA8";
    let project = mainframe("record_format: variable", &fields, content);
    project.run().fails(1, &["record 1", "`short_records: pad`"]);
    project.pipeline(&pipeline("mainframe", "copybook: rec.cpy, record_format: variable, short_records: pad"));
    project.run().ok();

    assert_rows(&project, json!([{"ACCT": "AA", "N": null, "LOAN": []}, {"ACCT": "BB", "N": 2, "LOAN": ["xx", "yy"]}]));
}

#[test]
fn several_fields_together_choose_a_segment() {
    let fields = [
        "05 KIND PIC X",
        "05 ACCT PIC X(2)",
        "05 SUB PIC X",
        "05 NAME PIC X(4)",
        "05 AMT REDEFINES NAME PIC S9(7) COMP-3",
        "05 QTY REDEFINES NAME PIC 9(4)",
    ];
    let content = b"\xC1\xF7\xF7\xF0\xC1\x95\x95\x40\xC2\xF7\xF7\xF0\0\x01\x23\x4C\xC1\xF7\xF7\xF1\xF0\xF0\xF4\xF2";
    let keys = |groups: &str| format!("segments: {{field: [KIND, SUB], groups: {groups}}}");
    mainframe(&keys("{NAME: [A0]}"), &fields, content).run().fails(2, &["one value for each of KIND, SUB"]);
    let project = mainframe(&keys("{NAME: [[A, 0]], AMT: [[B, 0], [B, 1]], QTY: [A, 1]}"), &fields, content);

    project.run().ok();

    let rows = json!([
        {"KIND": "A", "ACCT": "77", "SUB": "0", "NAME": "Ann", "AMT": null, "QTY": null},
        {"KIND": "B", "ACCT": "77", "SUB": "0", "NAME": null, "AMT": 1234, "QTY": null},
        {"KIND": "A", "ACCT": "77", "SUB": "1", "NAME": null, "AMT": null, "QTY": 42},
    ]);
    assert_rows(&project, rows);
}

#[test]
fn compressed_records_are_told_by_content_unless_a_key_says_that_they_are_not() {
    let packed = mainframe("encoding: ascii, split_bytes: 4", &["05 NAME PIC X(4)"], gzip("Ann Bo  "));
    packed.run().ok();
    assert_eq!(packed.table("out").column("NAME"), ["Ann", "Bo"]);

    let lookalike = mainframe("", &["05 ID PIC 9(9) COMP"], b"\x1f\x8b\x08\x00");
    lookalike.run().fails(1, &["`source.compression: none`"]);
    lookalike.pipeline(&pipeline("mainframe", "copybook: rec.cpy, compression: none"));
    lookalike.run().ok();
    assert_eq!(lookalike.table("out").column("ID"), [0x1f8b_0800]);
}
