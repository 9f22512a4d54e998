//! Keys that `transform.derive` makes of columns that look like numbers.

use super::*;

fn merged(transform: &str, first: &str, second: &str) -> Project {
    let merge = format!("write: {{mode: merge, match_keys: [k]}}\ntransform: {{{transform}}}\n");
    let project = Project::with_pipeline(&(pipeline("csv", "") + &merge));
    for (file, row) in [("in/a.csv", first), ("in/b.csv", second)] {
        project.write(file, format!("p,ver,n\n{row}\n"));
        project.run().ok();
    }
    project
}

#[test]
fn two_spellings_of_a_number_stay_two_derived_keys() {
    for transform in [
        "derive: {k: ver}",
        "derive: {k: \"concat_ws('-', p, VER)\"}",
        "derive: {k: \"md5(p || ver)\"}, drop: [ver]",
        "derive: {a: ver, b: \"p || a\"}, rename: {b: k}",
        "derive: {ver: \"coalesce(ver, p)\"}, rename: {ver: k}",
    ] {
        let project = merged(transform, "x,4.1,a", "x,4.10,b");

        assert_eq!(project.table("out").rows().len(), 2, "{transform}");
    }
}

#[test]
fn a_column_that_a_key_calculates_with_stays_a_number() {
    for key in ["ver * 100", "floor(ver)", "CAST(ver AS BIGINT)"] {
        let project = merged(&format!("derive: {{k: \"{key}\"}}"), "x,4.1,a", "x,4.10,b");

        assert_eq!(project.table("out").column("n"), ["b"], "{key}");
        assert_eq!(project.table("out").column("ver"), [4.1], "{key}");
    }
}

#[test]
fn keys_that_were_derived_from_a_number_still_match() {
    let project = Project::with_pipeline(
        "source: {type: csv, path: in}\nload: {mode: incremental_files}\ntarget: {path: out}\n\
         write: {match_keys: k}\ntransform: {derive: {k: \"concat(p, ver)\"}, drop: [ver]}",
    );
    project.write("in/a.csv", "p,ver,n\nx,4.10,a\n");
    project.run_with(&["--set", "source.columns.ver=double"]).ok();
    project.write("in/b.csv", "p,ver,n\nx,4.10,b\n");

    project.run().ok();

    assert_eq!(project.table("out").column("k"), ["x4.1"]);
    assert_eq!(project.table("out").column("n"), ["b"]);
}
