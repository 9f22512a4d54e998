//! Files that look doubtful but have one reading, and files that have two.

use super::*;

fn with(keys: &[(&str, &str)]) -> Settings {
    let config = keys.iter().fold(PluginConfig::new("csv"), |config, (key, value)| config.with(key, *value));
    Settings::from_config(&config).unwrap()
}

#[test]
fn a_header_with_labels_of_digits_or_a_hash_is_still_a_header() {
    for text in [
        "country,2023,2024,2025\nNO,5,6,7\n",
        "city,2026-01,2026-02\nOslo,5,6\n",
        "age,0-14,15-64\nNO,5,6\n",
        "#id,name\n1,Ann\n",
        "#name,city\nAnn,Oslo\n",
        "# of items,name\n1,Ann\n",
        "name,value\nname,Ann\n",
        "Name, first;city;qty\nBerg, Ann;Oslo;4\n",
        "id,\"a;b\"\n1,\"x;y\"\n",
        "Sales, net\nAs of today, noon\nid;qty\n1;2,5\n",
        "// export\n// by x, y\nid,name\n1,Ann\n",
        ",name\n0,Ann\n",
        "id,,name\n1,2,Ann\n",
        "% done,name\n1,Ann\n",
        "id,rate %,a:b\n1,5%,1:2\n",
    ] {
        let loaded = read(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!((loaded.rows.len(), loaded.malformed.len()), (1, 0), "{text}");
    }
}

#[test]
fn a_first_row_with_a_value_or_with_what_its_columns_hold_is_not_taken_for_a_header() {
    for text in [
        "Ann,12.50\nBo,7.25\n",
        "Ann,2026-03-01\nBo,2026-03-02\n",
        "Ann,10:00:01\nBo,10:00:02\n",
        "Ann,2026-03-01T10:00:00Z\n",
        "Ann,true\nBo,false\n",
        "Ann,ann@example.com\nBo,bo@example.com\n",
        "Ann,NO\nBo,NO\nCy,NO\n",
        "ABC-1,Ann\nABC-2,Bo\nABC-13,Cy\n",
        "Ann,1990\nBo,1991\n",
        "Report\n\nAnn,4\nBo,5\n",
        "Report\n\n1,Ann\n2,Bo\n",
    ] {
        assert!(read(text).unwrap_err().hint().unwrap().contains("source.header: false"), "{text}");
    }
}

#[test]
fn an_unusual_or_rival_delimiter_is_named_and_then_cuts_rightly() {
    for delimiter in ["~|~", "|~|", "§", "^", "\u{1}", "::", "¦", ";|", " "] {
        let text = "id,name,qty\n1,Ann,4\n2,Bo,5\n".replace(',', delimiter);
        let spelled = serde_json::to_string(delimiter).unwrap();
        let error = read(&text).unwrap_err();
        assert!(error.hint().unwrap().contains(&format!("`source.delimiter: {spelled}`")), "{error:?}");
        assert_eq!(read_with(&text, &with(&[("delimiter", delimiter)]), &[]).unwrap().rows, ["1|Ann|4", "2|Bo|5"]);
    }
    assert!(read("name;size (w,h,d)\nbox;1,2,3\n").unwrap_err().hint().unwrap().contains("source.delimiter"));
    assert!(read("id  name\n1   Ann\n").unwrap_err().hint().unwrap().contains("fixed widths"));
    let names = "name\nBerg, Ann\nDahl, Cy\n";
    assert!(read(names).unwrap_err().hint().unwrap().contains("`source.delimiter: none`"));
    assert_eq!(read_with(names, &with(&[("delimiter", "none")]), &[]).unwrap().rows, ["Berg, Ann", "Dahl, Cy"]);
}

#[test]
fn a_row_longer_than_its_neighbours_is_malformed_though_its_last_field_is_empty() {
    assert_eq!(read("a,b,c\nx,y,\nu,,v,\n").unwrap().origins(), ["f, line 3"]);
    assert_eq!(read("a,b,c\nu,,v,\n").unwrap().origins(), ["f, line 2"]);
    assert_eq!(read("a,b,\nx,y\nu,,v\n").unwrap().origins(), ["f, line 3"]);
    assert_eq!(read("a,b\nx,y,\nu,v,\nu,w,,\n").unwrap().origins(), ["f, line 4"]);
    let totalled = read_with("a,b\nx,1,\ny,2,\nTotal,3\n", &with(&[("footer_rows", "1")]), &[]).unwrap();
    assert_eq!(totalled.rows, ["x|1", "y|2"]);
}

#[test]
fn text_of_several_lines_is_not_suspected_unless_each_line_is_a_row() {
    assert_eq!(read("id,address\n1,\"Main St\nOslo, NO\"\n").unwrap().rows, ["1|Main St\nOslo, NO"]);
    let error = read("id,address\n1,\"Main St\n2,Oslo\"\n").unwrap_err();
    assert!(error.message().starts_with("f, line 2") && error.hint().unwrap().contains("quote: none"));
}

#[test]
fn copy_text_keeps_null_empty_text_and_every_escape_apart() {
    let text = "a\tb\n\\N\t\\N\n\\\\N\t\n\\101\\x42\\q\tx\\\ty\\r\n\\377\tz\n\\.\n";
    let loaded = read_with(text, &with(&[("escape_style", "postgres")]), &[]).unwrap();
    assert_eq!(loaded.rows, ["~|~", "\\N|", "ABq|x\ty\r"]);
    assert_eq!(loaded.origins(), ["f, line 5"]);
}

#[test]
fn a_list_is_read_across_its_pages_and_in_the_frames_of_other_programs() {
    let page = |number: u32, row: &str| {
        format!("\u{c}01.03.2026  Stock  {number}\r\n--------\r\n|Id |Text  |\r\n|----------|\r\n{row}\r\n--------\r\n")
    };
    for text in [
        page(9, "|  1|\"a   |") + &page(10, "|  2| b   |"),
        "+----+------+\n| Id | Text |\n+----+------+\n|  1 | \"a   |\n|  2 | b    |\n+----+------+\n".to_owned(),
        "---------\n|Rows: 2|\n---------\n\n".to_owned() + &page(1, "|1|\"a|\n|2|b|"),
        "-------\n|Stock  |\n|-------|\n|Id|Text|\n|-------|\n|1 |\"a  |\n|2 |b   |\n-------\n".to_owned(),
        "| Id | Text |\n|---|:---|\n| 1 | \"a |\n| 2 | b |".to_owned(),
    ] {
        let loaded = read(&text).unwrap();
        assert_eq!((loaded.columns().as_str(), &loaded.malformed[..]), ("Id:Int64 Text:Utf8", &[][..]), "{text}");
        assert_eq!(loaded.rows, ["1|\"a", "2|b"]);
    }
    assert_eq!(read(page(1, "|  1|a|b  |")).unwrap().origins(), ["f, line 5"]);
}

#[test]
fn a_marked_line_of_the_tables_width_may_be_its_header() {
    for text in [
        "#id,name,score\nab,Ann,NA\ncd,Bo,3\nef,Cy,4\n",
        "#,name,qty\nA,foo,n/a\nB,bar,3\nC,baz,4\n",
        "# id,name,qty\nA,foo,n/a\nB,bar,3\nC,baz,4\n",
        "#CHROM\tID\tQUAL\nX\trs\t.\nY\tab\t3\nM\tcd\t4\n",
    ] {
        assert_eq!(read(text).unwrap_err().hint(), Some("set `source.skip_rows` to 0 or 1"), "{text}");
        assert_eq!(read_with(text, &with(&[("skip_rows", "0")]), &[]).unwrap().rows.len(), 3, "{text}");
    }
}

#[test]
fn a_table_drawn_inside_a_quoted_field_is_text() {
    let drawn = "see\n| a | b |\n|---|---|\n| x | y |\nend";
    for delimiter in [",", ";", "\t", "|"] {
        let text = format!("id{delimiter}text\n1{delimiter}x\n2{delimiter}\"{drawn}\"\n");
        assert_eq!(read(text).unwrap().rows, ["1|x".to_owned(), format!("2|{drawn}")]);
    }
}

#[test]
fn an_unusual_delimiter_is_named_though_some_rows_differ() {
    for (text, delimiter) in [
        ("id~|~name\n1~|~Ann\n2~|~Bo\nTRAILER 2\n", "~|~"),
        ("id§name\n1§Ann\n2§Bo\nTRAILER 2\n", "§"),
        ("id~name\n1~Ann\n2~Bo~x\n3~Cy\n", "~"),
    ] {
        for settings in [Settings::default(), with(&[("footer_rows", "1")])] {
            let error = read_with(text, &settings, &[]).unwrap_err();
            assert!(error.hint().unwrap().contains(&format!("`source.delimiter: \"{delimiter}\"`")), "{error:?}");
        }
    }
}

#[test]
fn a_first_row_with_a_null_above_values_is_not_taken_for_a_header() {
    let settings = Settings { null_values: vec!["NA".to_owned()], ..Settings::default() };
    for text in ["Ann,,x\nBo,5,y\nCy,6,z\n", "Ann,NA\nBo,5\nCy,NA\n", "Ann,x,\nBo,y,2026-03-01\n"] {
        let error = read_with(text, &settings, &[]).unwrap_err();
        assert!(error.hint().unwrap().contains("source.header: false"), "{text}");
    }
    assert_eq!(read_with("year,NA\n2026,5\n", &settings, &[]).unwrap().rows, ["2026|5"]);
}

#[test]
fn an_empty_line_in_a_copy_of_one_column_is_empty_text() {
    let settings = Settings { header: Some(false), ..with(&[("escape_style", "postgres")]) };
    assert_eq!(read_with("\na\n\n\\N\nb\n\\.\n\n", &settings, &[]).unwrap().rows, ["", "a", "", "~", "b"]);
    assert_eq!(read_with("a\tb\n\nc\td\n", &settings, &[]).unwrap().rows, ["a|b", "c|d"]);
}

fn boxed(header: &str, rows: &str) -> String {
    format!("-------\n{header}\n|-----|\n{rows}\n-------\n")
}

#[test]
fn of_two_lists_in_a_file_the_keys_choose_one() {
    let first = boxed("|Mat|Qty|", "|a|1|");
    for second in [boxed("|Plant|Name|", "|p|x|\n|q|y|"), boxed("|Plant|Name|City|", "|p|x|u|\n|q|y|v|")] {
        let text = format!("{first}{second}");
        assert!(read(&text).unwrap_err().hint().unwrap().contains("`source.skip_rows: 6`"), "{text}");
        assert_eq!(read_with(&text, &with(&[("skip_rows", "6")]), &[]).unwrap().rows.len(), 2);
        assert_eq!(read_with(&text, &with(&[("footer_rows", "3")]), &[]).unwrap().rows, ["a|1"]);
    }
    assert!(read("|a|b|\n|---|---|\n|1|2|\n\n|c|d|\n|---|---|\n|3|4|\n").unwrap_err().message().contains("line 5"));
}

#[test]
fn statistics_and_repeated_headers_are_no_part_of_a_list() {
    let statistics = boxed("|Data statistics|Number of|", "|Records passed|2|");
    let text = statistics + &boxed("|Mat|Qty|", "|a|1|") + &boxed("|Mat  |  Qty|", "|b|2|");
    let loaded = read(text).unwrap();
    assert_eq!(loaded.columns(), "Mat:Utf8 Qty:Int64");
    assert_eq!(loaded.rows, ["a|1", "b|2"]);
}

#[test]
fn a_grid_without_a_header_loses_no_row() {
    let text = "+---+---+\n| 1 | Ann |\n+---+---+\n| 2 | Bo |\n+---+---+\n";
    assert!(read(text).unwrap_err().hint().unwrap().contains("source.header: false"));
    let loaded = read_with(text, &Settings { header: Some(false), ..Settings::default() }, &[]).unwrap();
    assert_eq!(loaded.columns(), "column_1:Int64 column_2:Utf8");
    assert_eq!(loaded.rows, ["1|Ann", "2|Bo"]);
}

#[test]
fn dashes_in_the_cells_of_a_markdown_table_are_values() {
    assert_eq!(read("| abc | d |\n| --- | - |\n| x | y |\n| --- | - |\n").unwrap().rows, ["x|y", "---|-"]);
}
