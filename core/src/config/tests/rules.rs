use super::*;
use crate::config::PluginConfig;

const MARKED: &str = "mode: incremental_watermark, watermark_column: at";
const CHANGES: &str = "mode: cdc, watermark_column: at, cdc: {operation_column: op, delete_value: D}";

fn pipeline(load: &str, write: &str) -> String {
    format!("{ENDS}load: {{{load}}}\nwrite: {{{write}}}\n")
}

#[test]
fn watermark_settings_that_cannot_work_are_refused_by_name() {
    let project = Project::new();
    let marked = |more: &str| format!("{MARKED}, {more}");
    for (load, words) in [
        ("watermark_format: yyyy".to_owned(), ["watermark_format", "watermark_column"]),
        ("mode: incremental_watermark".to_owned(), ["incremental_watermark", "watermark_expression"]),
        ("mode: incremental_parameter".to_owned(), ["incremental_parameter", "watermark_column"]),
        ("step: 1d".to_owned(), ["load.step", "full"]),
        ("mode: incremental_cursor, step: 5".to_owned(), ["load.step", "own position"]),
        ("mode: incremental_files, step: 1d".to_owned(), ["load.step", "counts files"]),
        (marked("watermark_expression: a + 1"), ["watermark_column", "watermark_expression"]),
        (marked("watermark_type: Long, watermark_format: yyyy"), ["watermark_format", "watermark_type: long"]),
        (marked("watermark_format: yyyy"), ["watermark_format", "needs `load.watermark_type`"]),
        (marked("watermark_type: date, watermark_format: yyyy-bb"), ["watermark_format", "yyyy-bb"]),
        (marked("watermark_type: timestmp"), ["watermark_type", "did you mean `timestamp`"]),
        (marked("watermark_timezone: Mars/Base"), ["watermark_timezone", "Mars/Base"]),
        (marked("watermark_lookback: soon"), ["watermark_lookback", "soon"]),
        (marked("watermark_type: long, watermark_lookback: 2d"), ["watermark_lookback", "2d"]),
        (marked("step: 0"), ["load.step", "zero"]),
    ] {
        project.refuses(&pipeline(&load, ""), &["orders.yaml, line 3", words[0], words[1]]);
    }
}

#[test]
fn change_settings_that_cannot_work_are_refused_by_name() {
    let project = Project::new();
    for (load, words) in [
        ("mode: cdc", ["load.mode: cdc", "`load.cdc` block"]),
        ("cdc: {preset: flags}", ["`load.cdc` block", "load.mode: full"]),
        ("mode: cdc, cdc: {}", ["preset", "operation_column"]),
        ("mode: cdc, cdc: {preset: flag}", ["load.cdc.preset", "did you mean `flags`"]),
        ("mode: cdc, cdc: {preset: flags, operation_column: op}", ["preset", "operation_column"]),
        ("mode: cdc, cdc: {preset: flags, delete_value: X}", ["preset", "delete_value"]),
        ("mode: cdc, cdc: {operation_column: op, delete_value: D}", ["operation_column", "watermark_column"]),
        ("mode: cdc, watermark_column: at, cdc: {operation_column: op}", ["operation_column", "insert_value"]),
        ("mode: cdc, cdc: {preset: feed}, step: 1", ["load.step", "feed"]),
        (&CHANGES.replace("D}", "D, update_value: [U, D]}"), ["update_value", "delete_value"]),
    ] {
        project.refuses(&pipeline(load, "match_keys: id"), &["line 3", words[0], words[1]]);
    }
}

#[test]
fn writes_that_would_lose_rows_or_do_nothing_are_refused_by_name() {
    let project = Project::new();
    let soft = "match_keys: id, on_no_match_source: soft_delete";
    for (load, write, words) in [
        (MARKED, "mode: overwrite", ["incremental_watermark", "write.mode: overwrite"]),
        ("mode: incremental_files", "mode: overwrite", ["incremental_files", "overwrite"]),
        (MARKED, soft, ["incremental_watermark", "on_no_match_source"]),
        (CHANGES, "mode: append", ["cdc", "write.mode: merge"]),
        (CHANGES, "match_keys: id, on_match: ignore", ["cdc", "write.on_match"]),
        (CHANGES, "match_keys: id, on_no_match_target: ignore", ["cdc", "on_no_match_target"]),
        ("", "on_match: ignore", ["on_match", "overwrite"]),
        ("", "match_keys: [id, id]", ["match_keys", "twice"]),
        ("", &format!("{soft}, soft_delete_column: id"), ["soft_delete_column", "match_keys"]),
        ("", &format!("{soft}, soft_delete_value: false"), ["soft_delete_value", "soft_delete_active_value"]),
    ] {
        project.refuses(&pipeline(load, write), &["line 4", words[0], words[1]]);
    }
}

#[test]
fn other_settings_that_cannot_work_are_refused_by_name() {
    let project = Project::new();
    for (setting, key) in [
        ("name: ' '", "`name`"),
        ("runtime: {threads: 0}", "runtime.threads"),
        ("runtime: {memory: 512}", "runtime.memory"),
        ("transform: {select: a, drop: b}", "transform.drop"),
        ("transform: {rename: {a: c, b: c}}", "`c` twice"),
        ("quarantine: {type: table, path: ./out}", "quarantine.path"),
    ] {
        project.refuses(&format!("{ENDS}{setting}"), &["line 3", key]);
    }
}

#[test]
fn sound_pipelines_pass_without_warnings() {
    for (load, write) in [
        (format!("{MARKED}, watermark_lookback: 15m, step: 1d").as_str(), ""),
        (&format!("{MARKED}, watermark_lookback: 100, step: 100000"), "match_keys: id, on_match: ignore"),
        (&format!("{MARKED}, watermark_type: date, watermark_format: dd.MM.yyyy, watermark_timezone: Asia/Tokyo"), ""),
        (&CHANGES.replace("D}", "D, insert_value: U, update_value: U}"), "match_keys: id, on_schema_change: fail"),
        ("mode: cdc, cdc: {preset: flags}", "match_keys: id"),
        ("watermark_column: at", "match_keys: id, on_no_match_source: delete"),
    ] {
        let (_, warnings) = Project::new().load_as("p.yaml", pipeline(load, write)).unwrap();
        assert!(warnings.is_empty(), "{warnings:?}");
    }
}

#[test]
fn a_preset_that_owns_its_position_picks_the_source_and_clears_the_watermark() {
    let yaml =
        pipeline("mode: cdc, cdc: {preset: FEED}, watermark_column: at, watermark_format: bad", "match_keys: id");
    let (config, warnings) =
        Project::new().load_as("p.yaml", yaml.replace("rich-files", "plain-files, partitions: 2")).unwrap();
    assert_eq!((config.source.plugin(), config.load.watermark_column), ("rich-files", None));
    assert_eq!(config.load.cdc.unwrap().preset.unwrap(), "feed");
    assert!(matches!(&warnings[..], [only] if only.contains("watermark_column") && only.contains("ignored")));
}

#[test]
fn instances_stand_in_for_plugins() {
    let mut config = PipelineConfig { name: "embedded".into(), custom_codec: true, ..PipelineConfig::default() };
    config.store = Some(PluginConfig::new("target"));
    config.load = serde_json::from_str(
        r#"{"mode": "incremental_watermark", "watermark_column": "v", "watermark_type": "semver"}"#,
    )
    .unwrap();
    assert!(config.validate().unwrap().is_empty());
    assert!(config.store.is_none());
}
