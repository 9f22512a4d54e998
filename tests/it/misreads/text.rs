use serde_json::json;

use super::*;

#[test]
fn a_pipeline_file_that_mixes_encodings_is_refused_with_its_line() {
    let project = project("csv", "", "a.csv", "id\n1\n");
    let with = |comment: &[u8], city: &[u8]| {
        let parts =
            [pipeline("csv", "").as_bytes(), b"transform: {derive: {city: \"'", city, b"'\"}}\n# ", comment].concat();
        project.write("pipeline.yaml", parts);
    };

    with(b"caf\xe9\n", "Zürich".as_bytes());
    project.run().fails(2, &["pipeline.yaml", "mixes encodings", "line 5"]);
    with(b"caf\xe9\n", b"Z\xfcrich");
    project.run().ok();

    assert_eq!(project.table("out").column("city"), ["Zürich"]);
}

#[test]
fn a_csv_file_that_mixes_encodings_is_refused_wherever_its_odd_byte_lies() {
    let (utf8, other) = ("Zürich,1\n".as_bytes(), &b"caf\xe9,2\n"[..]);
    for (rows, line) in [([utf8, other, other], "line 3 has a byte"), ([other, other, utf8], "line 2 has a byte")] {
        let project = project("csv", "", "a.csv", [b"city,n\n", &rows.concat()[..]].concat());
        project.run().fails(1, &["a.csv", "mixes encodings", line, "source.encoding"]);
        project.pipeline(&pipeline("csv", "encoding: utf-8, on_malformed: skip"));

        assert_eq!(project.run().ok().rows("malformed"), 2);
        assert_rows(&project, json!([{"city": "Zürich", "n": 1}]));
    }
}

#[test]
fn an_empty_value_under_derive_or_rename_is_an_error_unless_it_unsets_one() {
    let project = project("csv", "", "a.csv", "id\n1\n");
    for (transform, key) in [
        ("derive: {total: }", "transform.derive.total"),
        ("derive: {total: NULL}", "transform.derive.total"),
        ("derive: [{total: }]", "transform.derive.total"),
        ("rename: {id: ''}", "transform.rename.id"),
        ("rename: {id: ~}", "transform.rename.id"),
    ] {
        project.pipeline(&format!("{}transform: {{{transform}}}\n", pipeline("csv", "")));
        project.run().fails(2, &[key, "has no value"]);
    }

    project.write("base.yaml", format!("{}transform: {{derive: {{total: id + 1}}}}\n", pipeline("csv", "")));
    project.pipeline("extends: base.yaml\ntransform: {derive: {total: null, none: CAST(NULL AS STRING)}}\n");
    project.run().ok();
    assert_rows(&project, json!([{"id": 1, "none": null}]));
}

#[test]
fn init_takes_up_folder_columns_and_leaves_a_doubt_to_the_pipeline_file() {
    let project = Project::new();
    project.write("in/day=1/a.csv", "Ann,4\nBo,5\n");

    project.cli(&["init", "in", "-o", "pipeline.yaml"]).ok().says(&["needs another key", "`source.header: false`"]);
    project.run_with(&["--set", "source.header=false", "--set", "target.path=out"]).ok();

    let rows = json!([{"column_1": "Ann", "column_2": 4, "day": "1"}, {"column_1": "Bo", "column_2": 5, "day": "1"}]);
    assert_rows(&project, rows);
}
