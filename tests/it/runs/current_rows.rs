//! `load.current_rows` on files. The databases' own keys are tried in `odbc::current_rows`.

use super::*;

const MERGE: &str = "write: {match_keys: [k]}\nload: {watermark_column: w, current_rows: true, ";

#[test]
fn what_was_just_read_wins_in_every_mode() {
    let modes: [(&str, &[&str]); 3] = [
        ("mode: incremental_watermark, watermark_lookback: 10}", &[]),
        ("mode: incremental_files, on_file_change: reload}", &[]),
        ("mode: incremental_parameter}", &["--from", "0"]),
    ];
    for (mode, options) in modes {
        let project = json_pipeline("", &format!("{MERGE}{mode}"));
        deliver(&project, "mirror", &["a 20 old", "b 21 same"]);
        project.run_with(options).ok();
        deliver(&project, "mirror", &["a 15 newer", "b 21 same"]);

        let run = project.run_with(options).ok();

        assert_eq!((values(&project).as_str(), run.rows("superseded")), ("a=newer b=same", 0), "{mode}");
        assert!(!project.run_with(options).ok().committed(), "{mode}");
    }
}

#[test]
fn a_mirror_with_flags_takes_a_delete_and_a_return_whatever_their_stamps() {
    let cdc = "mode: cdc, watermark_lookback: 10, cdc: {operation_column: v, update_value: [U], delete_value: [D]}}";
    let project = json_pipeline("", &format!("{MERGE}{cdc}"));
    for (row, keys) in [("a 20 U", vec!["a", "b"]), ("a 18 D", vec!["b"]), ("a 16 U", vec!["a", "b"])] {
        deliver(&project, "mirror", &[row, "b 21 U"]);

        project.run().ok();

        assert_eq!(project.table("t").column("k"), keys, "{row}");
    }
}

#[test]
fn a_row_that_leaves_need_not_fit_the_target() {
    let transform = "transform: {derive: {n: \"CASE WHEN v = 'gone' THEN 1000 ELSE 1 END\"}, where: \"v <> 'gone'\"}";
    let project = json_pipeline("", &format!("{MERGE}mode: incremental_watermark}}\n{transform}"));
    deliver(&project, "mirror", &["a 1", "b 1"]);
    project.run_with(&["--set", "transform.derive.n=CAST(1 AS tinyint)"]).ok();
    deliver(&project, "mirror", &["a 2 gone", "b 1"]);

    let run = project.run().ok();

    assert_eq!((values(&project).as_str(), run.rows("filtered"), run.rows("loaded")), ("b=x", 1, 0));
}

#[test]
fn a_source_that_has_a_key_twice_is_not_taken_at_its_word() {
    let project = json_pipeline("", &format!("{MERGE}mode: incremental_watermark}}"));
    deliver(&project, "1", &["a 2 new", "a 1 old"]);

    assert_eq!(project.run().ok().codes(), ["key_not_unique"]);
    assert_eq!(values(&project), "a=new");
}

#[test]
fn a_folder_that_is_filled_again_below_the_mark_gives_a_warning() {
    let project = json_pipeline("", "load: {mode: incremental_watermark, watermark_column: w, watermark_lookback: 5}");
    deliver(&project, "export", &["a 99", "b 100"]);
    project.run().ok();
    deliver(&project, "export", &["a 99"]);
    assert_eq!(project.run().ok().codes(), [""; 0]);
    deliver(&project, "export", &["c 1", "d 2"]);

    let run = project.run().ok().says(&["at most 2", "the mark 100", "--full-refresh"]);

    assert_eq!(run.codes(), ["source_below_mark"]);
}
