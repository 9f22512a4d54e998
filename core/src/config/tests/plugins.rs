use arrow::datatypes::{DataType, TimeUnit};
use serde_json::json;

use super::*;
use crate::config::{PluginConfig, columns, json_schema};
use crate::types::{Binding, storable};

fn with_source(keys: &str) -> String {
    format!("target: {{type: table, path: out}}\nsource:\n  type: rich-files\n  path: in\n  {keys}")
}

#[test]
fn a_plugins_keys_are_read_leniently_at_any_depth() {
    let keys = "Partitions: '1_000'\n  header: {BYTE_ORDER: Little, counts_itself: off}\n  groups: {A: 01, b: [2, no]}";
    let options: Options = Project::new().load(&with_source(keys)).source.parse().unwrap();
    assert_eq!(options.partitions, Some(1000));
    assert_eq!(options.header, Some(Header { byte_order: ByteOrder::Little, counts_itself: false }));
    assert_eq!(json!(options.groups), json!({"A": ["01"], "b": ["2", "no"]}));
}

#[test]
fn null_in_a_list_of_text_is_text() {
    let source = Project::new().load(&with_source("groups: {a: [NULL, null, ~]}")).source;
    assert_eq!(source.get("groups.a"), Some(&json!(["NULL", "null", "~"])));
}

#[test]
fn an_unknown_plugin_or_plugin_key_names_its_line_and_the_nearest_one() {
    let project = Project::new();
    project
        .refuses(&with_source("header:\n    byte_ordr: big"), &["line 6", "source.header.byte_ordr", "`byte_order`?"]);
    project.refuses(&with_source("colums: {}"), &["line 5", "did you mean `columns`"]);
    project.refuses(&with_source("on_malformed: ignore"), &["line 5", "fail, skip"]);
    project.refuses(&with_source("").replace("rich-", "rch-"), &["line 3", "did you mean `rich-files`"]);
    project.refuses(&with_source("").replace("  type", "  tpye"), &["line 3", "did you mean `type`"]);
    project.refuses(&ENDS.replace("out", "out, columns: {}"), &["line 2", "unknown key `target.columns`"]);
}

#[test]
fn a_missing_or_mistyped_plugin_key_is_named() {
    let message = |keys| Project::new().load(&with_source(keys)).source.parse::<Options>().unwrap_err().to_string();
    assert!(
        message("header: {byte_order: big}").contains("line 5: `source.header.counts_itself`: this key is required")
    );
    assert!(message("partitions: 1.5").contains("line 5: `source.partitions`: expected a whole number"));
}

#[test]
fn a_store_is_chosen_by_type_and_the_target_is_none() {
    let project = Project::new();
    let store = |block: &str| project.load(&format!("{ENDS}load: {{watermark_store: {block}}}")).store;
    assert!(store("{type: TARGET}").is_none() && store("target").is_none());
    assert_eq!(store("{type: File, path: state}").unwrap().plugin(), "file");
    project.refuses(&format!("{ENDS}load: {{watermark_store: {{path: state}}}}"), &["line 3", "watermark_store.type"]);
}

#[test]
fn a_block_for_another_plugin_keeps_only_that_plugins_keys() {
    let block = PluginConfig::new("rich-files").with("path", "in").with("partitions", 2).with("columns.a.b", "int");
    let plain = block.for_source("plain-files");
    assert_eq!((plain.plugin(), plain.get("path"), plain.get("partitions")), ("plain-files", Some(&json!("in")), None));
    assert_eq!(plain.declared().unwrap().field(0).name(), "a.b");
    assert_eq!(block.with("path", json!(null)).get("path"), None);
}

#[test]
fn the_reading_digest_ignores_place_order_and_credentials() {
    let digest = |keys| Project::new().load(&with_source(keys)).source.reading_digest();
    let first = digest("partitions: 2\n  columns: {a: int}");
    assert_eq!(first, digest("columns: {a: int}\n  partitions: '2'\n  min_age: 1m\n  api_token: t0ken"));
    assert_ne!(first, digest("partitions: 2\n  columns: {a: bigint}"));
}

#[test]
fn declared_types_are_storable() {
    for (name, expected) in [
        ("BIGINT", DataType::Int64),
        ("integer", DataType::Int32),
        ("Decimal( 18 , 2 )", DataType::Decimal128(18, 2)),
        ("numeric(5)", DataType::Decimal128(5, 0)),
        ("varchar(20)", DataType::Utf8),
        ("double  precision", DataType::Float64),
        ("timestamp(3) without time zone", DataType::Timestamp(TimeUnit::Microsecond, None)),
    ] {
        assert_eq!(columns::field("a", name).unwrap().data_type(), &expected, "{name}");
    }
    for name in ["timestamp", "date[]", "array<struct<a: decimal(9,2), b array<json>>>"] {
        let field = columns::field("a", name).unwrap();
        assert_eq!(Binding::of(&field), Binding::Declared);
        assert!(storable(field.data_type()).unwrap().equals_datatype(field.data_type()), "{name}");
    }
    assert_eq!(Binding::of(&columns::field("a", "JSON").unwrap()), Binding::Json);
}

#[test]
fn a_wrong_declared_type_is_refused() {
    let project = Project::new();
    project.refuses(&with_source("columns:\n    a.b: bigitn"), &["line 6", "source.columns.a.b", "`bigint`?"]);
    project.refuses(&with_source("columns:\n    a: decimal(39,2)"), &["1 to 38"]);
    project.refuses(&with_source("columns: {a: decimal(9,2)}"), &["put quotes"]);
    project.refuses(&with_source("columns: [a, b]"), &["transform.select"]);
    project.refuses(&with_source(&format!("columns:\n    a: int{}", "[]".repeat(50_000))), &["32 levels"]);
    project.refuses(&with_source(&format!("columns:\n    a{}: int", ".a".repeat(128))), &["128 levels"]);
    let many: String = (0..10_001).map(|n| format!("\n    c{n}: int")).collect();
    project.refuses(&with_source(&format!("columns:{many}")), &["10000 columns"]);
}

#[test]
fn every_reference_of_the_json_schema_resolves() {
    fn references(value: &serde_json::Value) -> Vec<&str> {
        let below = value.as_object().into_iter().flat_map(|map| map.values());
        let below = below.chain(value.as_array().into_iter().flatten());
        value["$ref"].as_str().into_iter().chain(below.flat_map(references)).collect()
    }
    let schema = json_schema();
    let found = references(&schema);
    assert!(found.contains(&"#/$defs/source.rich-files/$defs/Header"));
    assert!(found.iter().all(|to| schema.pointer(&to[1..]).is_some()), "{found:?}");
    assert_eq!(schema["properties"]["write"]["properties"]["soft_delete_column"]["default"], "is_deleted");
}
