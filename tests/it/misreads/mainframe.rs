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

const ID_AND_NAME: [&str; 2] = ["05 ID PIC X(3)", "05 NAME PIC X(7)"];

/// A project whose pipeline `init` wrote, and what `init` said.
fn initialised(fields: &[&str], content: impl AsRef<[u8]>) -> (Project, Outcome) {
    let project = mainframe("", fields, content);
    let arguments = ["init", "in", "--copybook", "rec.cpy", "--target", "out", "-o", "pipeline.yaml", "--force"];
    let outcome = project.cli(&arguments).ok();
    (project, outcome)
}

/// Digits, spaces, the capitals A to I and line ends, in EBCDIC.
fn ebcdic(text: &str) -> Vec<u8> {
    let byte = |byte| match byte {
        b' ' => 0x40,
        b'\n' => 0x15,
        b'\r' => 0x0D,
        b'A'..=b'I' => 0xC1 + (byte - b'A'),
        digit => 0xF0 + (digit - b'0'),
    };
    text.bytes().map(byte).collect()
}

#[track_caller]
fn assert_doubts(project: &Project, words: &[&str]) {
    assert!(codes(&project.run().ok().says(words)).contains(&"mainframe_format_doubt"));
}

#[test]
fn init_tells_utf8_from_latin1() {
    let late = format!("{}002JÖRG  \n", "001ANNA   \n".repeat(2000));
    let cases: [(&[u8], &str); 7] = [
        ("001JÖRG   \n".as_bytes(), "JÖRG"),
        ("\u{feff}001JÖRG\r\n".as_bytes(), "JÖRG"),
        ("001JÖRG  ".as_bytes(), "JÖRG"),
        ("1  ЯНА\n".as_bytes(), "ЯНА"),
        ("\0\x0E\0\x00001JÖRG  ".as_bytes(), "JÖRG"),
        (late.as_bytes(), "JÖRG"),
        (b"001J\xD6RG   \n", "JÖRG"),
    ];
    for (content, name) in cases {
        let (project, _) = initialised(&ID_AND_NAME, content);
        project.run().ok();
        assert!(project.table("out").column("NAME").contains(&json!(name)), "{}", project.read("pipeline.yaml"));
    }
    initialised(&ID_AND_NAME, "001JÖRG   ".repeat(10)).1.says(&["`lengths_count: characters`"]);
}

#[test]
fn latin1_that_follows_a_sample_of_ascii_is_refused() {
    let (project, _) = initialised(&ID_AND_NAME, "001ANNA   \n");
    project.write("in/b.dat", b"002J\xD6RG   \n");
    project.run().fails(1, &["b.dat", "`encoding`"]);
}

#[test]
fn unicode_that_is_read_as_single_bytes_is_named() {
    let text = "001ANNA   \r\n002ANNA   \r\n003ANNA   ";
    let marked: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let unmarked: Vec<_> = "001ANNA   ".encode_utf16().flat_map(u16::to_be_bytes).collect();
    for content in [&marked, &unmarked] {
        let (project, init) = initialised(&ID_AND_NAME, content);
        init.says(&["UTF-16"]);
        assert_doubts(&project, &["UTF-16"]);
    }
    assert_doubts(&mainframe("encoding: ascii", &ID_AND_NAME, "001JÖRG  "), &["`encoding: utf-8`"]);
    mainframe("encoding: utf-8", &ID_AND_NAME, "\u{feff}001ANNA   ").run().fails(1, &["`header_bytes: 3`"]);

    let national = mainframe("encoding: ascii", &["05 NAME PIC N(10)"], unmarked);
    assert_eq!(codes(&national.run().ok()), [""; 0]);
}

#[test]
fn lines_that_end_in_cr_are_named() {
    let full = "001ADA    \r".repeat(10);
    for content in [full.clone().into_bytes(), ebcdic(&full), "001ADA\r002ABE\r003ED\r".into()] {
        let (project, init) = initialised(&ID_AND_NAME, content);
        init.says(&["CR alone"]);
        assert_doubts(&project, &["CR alone", "`record_suffix_bytes: 1`"]);
    }
    mainframe("encoding: ascii, record_format: lines", &ID_AND_NAME, &full).run().fails(1, &["CR alone"]);

    let cured = mainframe("encoding: ascii, record_format: fixed, record_suffix_bytes: 1", &ID_AND_NAME, &full);
    assert_eq!(codes(&cured.run().ok()), [""; 0]);
    assert_eq!(cured.table("out").column("NAME"), ["ADA"; 10]);
}

#[test]
fn records_that_are_padded_past_the_copybook_are_warned_of() {
    for (length, count) in [(80, 10), (80, 1), (80, 500), (15, 4)] {
        let content = ebcdic(&format!("{:length$}", "001ADA").repeat(count));
        let key = format!("record_length: {length}");
        assert_doubts(&initialised(&ID_AND_NAME, &content).0, &[&format!("`{key}`")]);

        let cured = mainframe(&key, &ID_AND_NAME, content);
        assert_eq!(codes(&cured.run().ok()), [""; 0]);
        assert_eq!(cured.table("out").rows().len(), count);
    }
    let numbered = ebcdic(&format!("{:72}00000010", "001ADA").repeat(10));
    assert_doubts(&mainframe("", &ID_AND_NAME, numbered), &["blank", "`record_length`"]);

    let one_blank = mainframe("", &ID_AND_NAME, ebcdic("001ADA              002ABE    003ED     "));
    assert_eq!(codes(&one_blank.run().ok()), [""; 0]);
}

#[test]
fn ebcdic_lines_are_found_by_init_and_named_by_a_run() {
    for (line, end) in [("001ADA    ", &[0x15][..]), ("001ADA    ", &[0x0D, 0x25]), ("001ADA", &[0x25])] {
        let lines = |count| [&ebcdic(line), end].concat().repeat(count);
        for count in [1, 40, 41] {
            let (project, _) = initialised(&ID_AND_NAME, lines(count));
            project.run().ok();
            assert_eq!(project.table("out").column("NAME"), vec!["ADA"; count]);
        }
        mainframe("", &ID_AND_NAME, lines(41)).run().fails(1, &["`record_format: lines`"]);
    }
    assert_doubts(&mainframe("", &ID_AND_NAME, ebcdic("001ADA\n002ABE\n003ED\n")), &["`record_format: lines`"]);
}

#[test]
fn init_does_not_take_a_byte_of_a_field_for_a_line_end() {
    let packed = initialised(&["05 ID PIC X", "05 N PIC S9(3) COMP-3"], b"\xC1\x15\x0C\xC2\x25\x1C").0;
    let text = initialised(&ID_AND_NAME, ebcdic("001ADA\nABE")).0;
    for project in [packed, text] {
        assert!(project.read("pipeline.yaml").contains("record_format: fixed"));
        assert_eq!(codes(&project.run().ok()), [""; 0]);
    }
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
