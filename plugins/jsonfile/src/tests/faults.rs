use super::*;

#[test]
fn a_broken_line_costs_only_itself_however_the_file_is_cut() {
    let broken: [&[u8]; 17] = [
        b"{\"a\":",
        b"{\"a\":[1,",
        b"{\"a\":\"x",
        b"{\"a\":1,}",
        b"{\"a\":01}",
        b"{\"a\":1.}",
        b"{\"a\":NaN}",
        b"{'a':1}",
        b"{\"a\":\"\\x\"}",
        b"{\"a\":\"\t\"}",
        b"{\"a\":\"\xff\"}",
        b"{\"a\":9}, \"b\":2}",
        b"not json",
        b"[INFO] done",
        b"[1, 2]",
        b"17",
        b"null x",
    ];
    for line in broken {
        for tail in ["{\"a\":2}", "{\"a\":2}\n{\"a\":3}\n"] {
            let text = [b"{\"a\":1}\n", line, b"\n", tail.as_bytes()].concat();
            for size in 1..=text.len() {
                for read in [Read { buffer: size, ..Read::default() }, Read { range: size, ..Read::default() }] {
                    let (loaded, shown) = (read.load(&text), line.escape_ascii().to_string());
                    assert_eq!(loaded.text(), format!("{{\"a\":1}}\n{}", tail.trim_end()), "{shown} in {size}");
                    assert_eq!((loaded.places(), loaded.unfinished), (vec!["f, line 2"], false), "{shown} in {size}");
                }
            }
        }
    }
}

#[test]
fn a_syntax_error_says_what_was_due() {
    let loaded = load("{\"id\":1 \"b\":2}\n");
    assert_eq!(loaded.malformed[0].1, "invalid JSON: expected `,` or `}` after `{\"id\":1 `, but found `\"b\":2}`");
}

#[test]
fn the_objects_inside_a_broken_record_never_become_rows() {
    let pretty = "{\n  \"a\": oops,\n  \"l\": [\n    {\"a\": 7},\n    {\"a\": 8}\n  ]\n}\n{\n  \"a\": 2\n}\n";
    let loaded = load(pretty);
    assert_eq!((loaded.text().as_str(), loaded.places()), ("{\"a\":2}", vec!["f, line 1"]));

    let flat = load("{\"a\": oops, \"l\": [\n{\"a\": 7},\n{\"a\": 8}\n]}\n");
    assert!(flat.batches.is_empty() && flat.fatal.unwrap().contains("cannot be skipped"));
}

#[test]
fn a_syntax_error_with_no_line_to_resume_at_is_fatal() {
    for text in ["[{\"a\":1},\n{\"a\":},{\"a\":3}]", "[{\"a\":1},\n]", "[{\"a\":1}\n{\"a\":2}]", "\n{\"a\":x}{\"a\":2}"]
    {
        assert!(load(text).fatal.unwrap().starts_with("f, line 2"), "{text}");
    }
}

#[test]
fn a_misfit_in_an_array_is_named_by_its_byte() {
    let loaded = Read::knowing(Binding::Fixed, "a", DataType::Int64).load("[{\"a\":\"x\"},5,{\"a\":2}]");
    assert_eq!(
        (loaded.text().as_str(), loaded.places()),
        ("{\"a\":2}", vec!["f, line 1, byte 2", "f, line 1, byte 12"])
    );
}

#[test]
fn a_file_cut_anywhere_inside_its_json_is_unfinished() {
    let record = r#"{"a":[1.5e3,true,null,{"b":"é\u00e9\ud83d\ude00"}]}"#;
    let files = [
        ("", record.to_owned()),
        ("", format!("[{record},\n{record}]")),
        ("d", format!("{{\"d\":[{record}],\"n\":1}}")),
    ];
    for (records_path, text) in files {
        for end in 1..text.len() {
            let loaded = Read { records_path, ..Read::default() }.load(&text.as_bytes()[..end]);
            assert!(loaded.unfinished && loaded.malformed.len() == 1, "{end} of {text}: {loaded:?}");
        }
    }
}

#[test]
fn a_row_is_located_across_batches_and_malformed_records() {
    let text = "{\"a\":1}\nbroken\n\n{\"a\":2}\n{\"a\":3} {\"a\":4}\n";
    for buffer in 1..=text.len() {
        let place = |row| {
            let input = Segment::new(Box::new(Cursor::new(text)) as _, 0..u64::MAX).unwrap();
            let mut decoder = Decoder::new(&Context::default(), input, &Fields::empty(), "", buffer);
            decoder.place_of(row).map(|place| place.describe("f", 0)).unwrap_or_default()
        };
        assert_eq!([0, 1, 2, 3, 4].map(place), ["f, line 1", "f, line 4", "f, line 5", "f, line 5, byte 9", ""]);
    }
}

#[test]
fn null_records_and_nul_padding_cost_no_row_however_the_file_is_cut() {
    for text in ["{\"a\":1}\nnull\n\0\0\0{\"a\":2}\0\0\nnull", "[null,{\"a\":1},null,{\"a\":2}]\n\0"] {
        for size in 1..=text.len() {
            for read in [Read { buffer: size, ..Read::default() }, Read { range: size, ..Read::default() }] {
                let loaded = read.load(text);
                assert!(loaded.is_clean() && loaded.text() == "{\"a\":1}\n{\"a\":2}", "{size}: {loaded:?}");
            }
        }
    }
}
