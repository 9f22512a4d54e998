//! What the first delimited file has shown binds the later ones.

use serde_json::json;

use super::*;

/// Loads `first`, and gives the project with `later` waiting.
fn after(keys: &str, first: &str, later: &str) -> Project {
    let project = project("csv", keys, "a.csv", first);
    project.run().ok();
    project.write("in/b.csv", later);
    project
}

#[test]
fn a_header_that_starts_with_a_hash_is_known_again() {
    let project = after("", "#id,name,score\nab,Ann,1\n", "#id,name,score\ncd,Bo,NA\nef,Cy,3\ngh,Di,4\n");
    project.pipeline(&pipeline("csv", "null_values: [NA]"));
    project.run().ok();
    assert_eq!(project.table("out").column("name"), ["Ann", "Bo", "Cy", "Di"]);
}

#[test]
fn after_a_decimal_comma_between_commas_a_point_is_not_assumed() {
    let project = after("", "id,qty\n1,\"12,5\"\n", "id,qty\n3,1.200\n");
    project.run().fails(1, &["b.csv, line 2", "decimal_separator"]);
    project.pipeline(&pipeline("csv", "decimal_separator: ','"));
    project.run().ok();
    assert_rows(&project, json!([{"id": 1, "qty": 12.5}, {"id": 3, "qty": 1200.0}]));
}

#[test]
fn files_without_a_header_keep_the_width_of_the_first() {
    for (first, later, key, last) in [
        ("1,Ann\n2,Bo\n", "3,Cy,Rome\n", "allow_long_rows: true", "3"),
        ("1,Ann,Oslo\n2,Bo,Rome\n", "3,Cy\n", "allow_short_rows: true", "3"),
        ("Ann\nBo\n", "Berg, Al\nLind, Cy\n", "delimiter: none", "\"Lind, Cy\""),
    ] {
        let project = after("header: false", first, later);
        project.run().fails(1, &["b.csv, line 1", &format!("`source.{key}`")]);
        project.pipeline(&pipeline("csv", &format!("header: false, {key}")));
        project.run().ok();
        assert_eq!(project.table("out").column("column_1").last().unwrap().to_string(), last);
    }
}

#[test]
fn rows_that_are_all_longer_than_those_of_the_first_file_are_malformed() {
    let first = "id,name,city,note\n1,Al,Rome,\n2,Bo,Oslo,x\n";
    let project = after("", first, "id,name,city,note\n3,Lind, Bo,Rome,\n4,Berg, Al,Oslo,\n");
    project.run().fails(1, &["b.csv, line 2", "shifted"]);
}

#[test]
fn a_stray_delimiter_in_a_later_header_shifts_no_values() {
    for header in ["id,na,me,city", "id,,name,city"] {
        let project = after("", "id,name,city\n0,a,b,\n1,a,b,\n", &format!("{header}\n2,c,d,\n3,e,f,\n"));
        project.run().fails(1, &["b.csv", "stray delimiter"]);
    }
    after("", "id,name\n1,a\n", "id,name,note\n2,b,\n").run().ok();
}

#[test]
fn the_table_that_psql_prints_loads_by_its_hint() {
    let project = project("csv", "", "a.txt", " id | name \n----+------\n  1 | Ann\n  2 | Bo\n(2 rows)\n\n");
    project.run().fails(1, &["line 2", "`source.comment: \"---\"`", "`source.footer_rows: 1`"]);
    project.pipeline(&pipeline("csv", "comment: \"---\", footer_rows: 1"));
    project.run().ok();
    assert_rows(&project, json!([{"id": 1, "name": "Ann"}, {"id": 2, "name": "Bo"}]));
}
