use serde_json::json;

use super::*;

fn csv(keys: &str, content: impl AsRef<[u8]>) -> Project {
    project("csv", keys, "a.csv", content)
}

/// Asserts that `content` stops a run with `words`, and that with `keys` it gives the `expected` rows.
#[track_caller]
fn stops_until(content: &str, words: &[&str], keys: &str, expected: Value) {
    let project = csv("", content);
    project.run().fails(1, words);
    assert!(!project.table("out").exists());
    project.pipeline(&pipeline("csv", keys));
    project.run().ok();
    assert_rows(&project, expected);
}

#[test]
fn a_stray_comma_never_shifts_a_row() {
    let text = "id,name,city,note\n1,Ann,Oslo,\n2,Lind, Bo,Rome,\n";
    let ann = json!({"id": 1, "name": "Ann", "city": "Oslo"});
    stops_until(text, &["line 3", "5 fields", "on_malformed: skip"], "on_malformed: skip", json!([ann]));
    let spare = json!([{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}]);
    stops_until("id,name\n1,Ann\n2,Bo,,\n", &["allow_long_rows: true"], "allow_long_rows: true", spare);
}

#[test]
fn a_file_without_a_header_loses_no_row() {
    let rows = json!([{"column_1": "I", "column_2": 101}, {"column_1": "U", "column_2": 102}]);
    stops_until("I,101\nU,102\n", &["line 1", "`source.header: false`"], "header: false", rows);
    let named = json!([{"city": "Oslo", "2024": 5}]);
    stops_until("city,2024\nOslo,5\n", &["`source.header: true`"], "header: true", named);
}

#[test]
fn a_log_whose_fields_are_named_in_a_comment_loses_no_row() {
    let text = "#Version: 1.0\n#Fields: date bytes\n2026-03-01\t512\n2026-03-02\t77\n";
    let rows = json!([{"column_1": "2026-03-01", "column_2": 512}, {"column_1": "2026-03-02", "column_2": 77}]);
    let words = ["line 3", "looks like data", "`source.header: false`", "`source.skip_rows: 2`"];
    stops_until(text, &words, "header: false, skip_rows: 2", rows);
}

#[test]
fn comments_are_neither_header_nor_rows() {
    let rows = json!([{"site": "north", "count": 4, "ratio": 0.5}, {"site": "south", "count": 7, "ratio": 0.25}]);
    let above = csv("", "# types s,i,d\nsite,count,ratio\nnorth,4,0.5\nsouth,7,0.25\n");
    above.run().ok();
    assert_rows(&above, rows.clone());

    let among = "site,count,ratio\nnorth,4,0.5\n# it's \"late\nsouth,7,0.25\n";
    stops_until(among, &["line 3", "`source.comment: \"#\"`"], "comment: \"#\"", rows);
}

#[test]
fn a_long_delimiter_is_named_and_then_read() {
    let text = "id~|~name~|~amount\n1~|~Ann~|~4.50\n2~|~B|o~|~6.00\n";
    let rows = json!([{"id": 1, "name": "Ann", "amount": 4.5}, {"id": 2, "name": "B|o", "amount": 6.0}]);
    stops_until(text, &["`source.delimiter: \"~|~\"`"], "delimiter: \"~|~\"", rows);
}

#[test]
fn an_unclosed_quote_in_the_header_is_named() {
    csv("", "day,\"site,kg,note\n1,North,5,\"dry, windy\"\n2,South,6,\"wet, calm\"\n")
        .run()
        .fails(1, &["line 1", "unclosed"]);
}

#[test]
fn two_stray_quotes_swallow_no_rows() {
    let text = "id\ttitle\tyear\n1\t\"Night\t1977\n2\tTide\t1977\n3\tRemix 12\"\t1980\n";
    let rows = json!([
        {"id": 1, "title": "\"Night", "year": 1977},
        {"id": 2, "title": "Tide", "year": 1977},
        {"id": 3, "title": "Remix 12\"", "year": 1980},
    ]);
    stops_until(text, &["line 2", "`source.quote: none`"], "quote: none", rows);
    let one = json!([{"id": 1, "title": "Night\t1977\n2\tTide\t1977\n3\tRemix 12", "year": 1980}]);
    stops_until(text, &["`source.quote: '\"'`"], "quote: '\"'", one);
}

#[test]
fn postgres_copy_text_is_unescaped() {
    let text = "id\tnote\n1\tone\\ntwo\n2\tC:\\\\new\n3\ttab\\there\n4\t\\N\n";
    for keys in ["escape_style: postgres", "escape: '\\', quote: none, null_values: ['\\N']"] {
        let project = csv(keys, text);
        project.run().ok();
        let rows = json!([
            {"id": 1, "note": "one\ntwo"}, {"id": 2, "note": "C:\\new"}, {"id": 3, "note": "tab\there"}, {"id": 4, "note": null},
        ]);
        assert_rows(&project, rows);
    }
}

#[test]
fn a_backslash_that_has_two_readings_asks_for_its_style() {
    for (keys, note) in [("escape_style: literal", "C:\\new"), ("escape_style: postgres, delimiter: ','", "C:\new")] {
        let project = csv("escape: '\\', quote: none", "id,note\n1,C:\\new\n");
        project.run().fails(1, &["line 2", "`source.escape_style: postgres` with `source.delimiter: \",\"`"]);
        project.pipeline(&pipeline("csv", &format!("escape: '\\', quote: none, {keys}")));
        project.run().ok();
        assert_rows(&project, json!([{"id": 1, "note": note}]));
    }
}

#[test]
fn quoted_text_is_not_null_unless_a_key_says_so() {
    let text = "id,name\n1,\"\"\n2,\n3,\"NA\"\n4,NA\n";
    for (keys, names) in [
        ("", json!([null, null, "NA", null])),
        ("quoted_empty: text", json!(["", null, "NA", null])),
        (
            "quoted_empty: \"null\", null_values_in_quotes: true, columns: {name: string}",
            json!([null, null, null, null]),
        ),
    ] {
        let project = csv(&format!("null_values: [NA], {keys}"), text);
        project.run().ok();
        let rows = (1..).zip(names.as_array().unwrap()).map(|(id, name)| json!({"id": id, "name": name}));
        assert_rows(&project, rows.collect());
    }
}

#[test]
fn codes_that_become_one_number_are_warned_of() {
    let project = csv("", "patient,icd9\np1,250.0\np2,250.00\np3,401.9\np4,250\n");
    assert_eq!(codes(&project.run().ok().says(&["`250.0`", "`250.00`", "`string`"])), ["csv_spellings_merged"]);
    project.pipeline(&pipeline("csv", "columns: {icd9: string}"));
    project.run_with(&["--full-refresh"]).ok();
    assert_eq!(project.table("out").column("icd9"), ["250", "250.0", "250.00", "401.9"]);

    assert_eq!(codes(&csv("", "item,price\na,2.50\nb,2.50\nc,25.00\nd,250.00\n").run().ok()), [""; 0]);
}

fn merging(keys: &str) -> String {
    pipeline("csv", keys) + "write: {mode: merge, match_keys: [version]}\n"
}

#[test]
fn two_texts_of_a_key_stay_two_rows() {
    let project = Project::with_pipeline(&merging(""));
    project.write("in/a.csv", "version,name\n4.1,old\n");
    project.run().ok();
    project.write("in/b.csv", "version,name\n4.10,new\n");
    project.run().ok();

    assert_rows(&project, json!([{"version": "4.1", "name": "old"}, {"version": "4.10", "name": "new"}]));
}

#[test]
fn a_key_that_the_target_holds_as_a_number_refuses_a_second_spelling() {
    let project = Project::with_pipeline(&merging("columns: {version: double}"));
    project.write("in/a.csv", "version,name\n4.1,old\n");
    project.run().ok();
    project.write("in/b.csv", "version,name\n4.10,new\n");
    project.pipeline(&merging(""));
    project.run().fails(1, &["b.csv, line 2", "`4.10`", "`string`", "`double`"]);

    project.pipeline(&merging("columns: {version: double}"));
    project.run().ok();
    assert_rows(&project, json!([{"version": 4.1, "name": "new"}]));
    project.pipeline(&merging("columns: {version: string}"));
    project.run_with(&["--full-refresh"]).ok();
    assert_eq!(project.table("out").column("version"), ["4.1", "4.10"]);
}

/// Loads `first` and `later` in one run and in two, and gives each project with its last run.
fn in_one_run_and_in_two(first: &str, later: &str) -> [(Project, Outcome); 2] {
    [false, true].map(|runs_between| {
        let project = csv("", first);
        if runs_between {
            project.run().ok();
        }
        project.write("in/b.csv", later);
        let outcome = project.run();
        (project, outcome)
    })
}

#[test]
fn the_first_files_decimal_separator_binds_later_files() {
    for (project, outcome) in in_one_run_and_in_two("id\tqty\n1\t12,5\n", "id\tqty\n3\t1.200\n") {
        outcome.ok();
        assert_rows(&project, json!([{"id": 1, "qty": 12.5}, {"id": 3, "qty": 1200.0}]));
    }
    for (_, outcome) in in_one_run_and_in_two("id;qty\n1;12,5\n", "id,qty\n3,1.200\n") {
        outcome.fails(1, &["b.csv, line 2", "decimal_separator"]);
    }
}

#[test]
fn the_first_files_delimiter_and_trailing_delimiters_bind_later_files() {
    for (project, outcome) in in_one_run_and_in_two("id;a,b\n1;x\n2;y\n", "id;a,b\n3;x,y\n") {
        outcome.ok();
        assert_eq!(project.table("out").column("a,b"), ["x", "x,y", "y"]);
    }
    for (project, outcome) in in_one_run_and_in_two("id,name\n1,x,\n2,y,\n", "id,name\n3,z,\n") {
        outcome.ok();
        assert_eq!(project.table("out").column("id"), [1, 2, 3]);
    }
}

#[test]
fn a_later_file_without_a_header_is_refused_until_it_has_one() {
    for (first, later) in [("sku,qty\nA-1,4\n", "A-3,6\nA-4,7\n"), ("sku,qty\nA-1,few\n", "A-3,many\nA-4,none\n")] {
        for (project, outcome) in in_one_run_and_in_two(first, later) {
            outcome.fails(1, &["b.csv", "a.csv", "header line"]);
            project.write("in/b.csv", format!("sku,qty\n{later}"));
            project.run().ok();
            assert_eq!(project.table("out").column("sku"), ["A-1", "A-3", "A-4"]);
        }
    }
}

#[test]
fn a_file_of_new_columns_loads_with_a_warning_once_the_header_is_stated() {
    let project = csv("", "sku,qty\nA-1,4\n");
    project.write("in/b.csv", "city,size\nOslo,7\n");
    project.run().fails(1, &["b.csv shares no column with a.csv", "`source.header: true`"]);
    project.pipeline(&pipeline("csv", "header: true"));

    assert_eq!(codes(&project.run().ok()), ["unrelated_file"]);
    assert_eq!(project.table("out").rows().len(), 2);
}

#[test]
fn a_sap_list_loads_with_no_key() {
    let ruled = "01.03.2026                 Stock overview                       1\n\
                 --------------------------------------------------\n\
                 |Material  |Plant|Description     |     Quantity |\n\
                 --------------------------------------------------\n\
                 |100-200   |1000 |Pump housing    |    1.250,000 |\n\
                 |100-300   |1000 |Shaft           |       12,500-|\n\
                 --------------------------------------------------\n";
    let tabbed = "\u{feff}01.03.2026\t\t\tStock overview\t\t1\r\n\r\n\r\n\tMaterial\tPlant\tDescription\tQuantity\r\n\r\n\
                  \t100-200\t1000\tPump housing\t  1.250,000\r\n\t100-300\t1000\tShaft\t     12,500-\r\n";
    let tabbed: Vec<u8> = tabbed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for plugin in ["csv", "sap-odm"] {
        for content in [ruled.as_bytes(), &tabbed] {
            let project = project(plugin, "", "a.txt", content);
            project.run().ok();
            let table = project.table("out");
            assert_eq!(table.columns().len(), 4);
            assert_eq!(table.column("Material"), ["100-200", "100-300"]);
            assert_eq!(table.column("Description"), ["Pump housing", "Shaft"]);
            assert_eq!(table.column("Quantity"), [-12.5, 1250.0]);
        }
    }
}
