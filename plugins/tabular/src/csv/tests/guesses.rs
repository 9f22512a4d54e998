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
