//! Rows in files: partitions, columns and statistics.

use arrow::datatypes::{DataType, DataType::*, Field, TimeUnit};
use highwater_core::config::PluginConfig;
use highwater_core::sink::WriteKind::*;
use highwater_core::source::PlanRequest;
use highwater_core::watermark::Window;
use highwater_core::{Context, ErrorKind, registry};
use serde_json::{Value, json};

use crate::fixture::*;

fn utc() -> DataType {
    Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

#[tokio::test]
async fn partition_values_of_every_type_come_back_as_they_were() {
    let cases = [
        (Utf8, json!(["a/b", "..", "50% = ü?#", " ", "a\nb", "__HIVE_DEFAULT_PARTITION__", "x".repeat(900)])),
        (Int8, json!([-128, 127])),
        (Int64, json!([i64::MIN, i64::MAX])),
        (Boolean, json!([true, false])),
        (Float32, json!([0.1, -1e30])),
        (Float64, json!([0.1, 1e-300, 5.0])),
        (Decimal128(38, 4), json!(["-0.0001", "1234567890123456789012345678901234.5678"])),
        (Date32, json!(["0001-01-01", "9999-12-31"])),
        (utc(), json!(["1969-12-31T23:59:59.999999Z", "9999-12-31T00:00:00Z"])),
        (Timestamp(TimeUnit::Microsecond, None), json!(["2026-01-02T10:00:00.000001"])),
        (Binary, json!(["6162", "c3bc"])),
    ];
    for (data_type, values) in cases {
        let table = Fixture::with(json!({"partition_by": "PART"}));
        let values = values.as_array().unwrap().iter().chain([&Value::Null]);
        let rows: Vec<_> = values.enumerate().map(|(id, value)| json!({"part": value, "id": id})).collect();
        let written = batch(&schema(&[("part", data_type.clone()), ("id", Int64)]), &rows);

        table.append(written.clone(), 1).await;

        assert_eq!(table.rows().await, to_rows(&[written]), "{data_type}");
        assert_eq!(table.actions(0, "metaData")[0]["partitionColumns"], json!(["part"]));
    }
}

#[tokio::test]
async fn an_empty_partition_value_is_warned_of_and_still_matches_as_a_key() {
    let table = Fixture::with(json!({"partition_by": ["part"]}));
    let columns = schema(&[("id", Int64), ("part", Utf8)]);
    table.append(batch(&columns, &[json!({"id": 1, "part": ""})]), 1).await;

    let parts = table.sink.editor().unwrap().parts(&table.ctx, &table.inspect().await, columns).await.unwrap();

    assert!(table.ctx.warnings()[0].contains("NULL"));
    assert_eq!(to_rows(&[parts.min]), [json!({"id": 1, "part": ""})]);
    assert_eq!(table.rows().await, id_rows([1]));
}

#[tokio::test]
async fn more_partitions_than_fit_in_memory_lose_no_row() {
    let mut table = Fixture::with(json!({"partition_by": ["part"]}));
    table.ctx = Context::default().with_budget(1, 100_000);
    let mut random = fastrand::Rng::with_seed(1);
    let rows: Vec<_> = (0..2000).map(|id| json!({"id": id, "part": random.u8(..40)})).collect();
    let batches: Vec<_> =
        rows.chunks(250).map(|rows| batch(&schema(&[("id", Int64), ("part", Int32)]), rows)).collect();

    table.commit(&table.prepare("p", Append, &batches, None).await.unwrap()).await.unwrap();

    assert!((41..100).contains(&table.actions(0, "add").len()));
    assert_eq!(table.rows().await, rows);
}

#[tokio::test]
async fn many_small_files_for_each_partition_are_warned_of() {
    let mut table = Fixture::with(json!({"partition_by": ["part"]}));
    table.ctx = Context::default().with_budget(1, 1_000);
    let rows: Vec<_> = (0..64).map(|id| json!({"id": id, "part": id})).collect();
    let batches = vec![batch(&schema(&[("id", Int64), ("part", Int32)]), &rows); 10];

    table.prepare("p", Append, &batches, None).await.unwrap();

    assert!(table.ctx.warnings()[0].contains("many small files"));
}

#[tokio::test]
async fn partitioning_by_a_missing_or_a_nested_or_the_only_column_is_refused() {
    let nested = batch(&schema(&[("id", Int64), ("tags", DataType::new_list(Utf8, true))]), &[json!({"id": 1})]);
    for (column, rows, words) in
        [("idd", ids([1]), "`idd`"), ("tags", nested, "nested"), ("id", ids([1]), "not a partition")]
    {
        let table = Fixture::with(json!({"partition_by": [column]}));
        assert!(table.write("p", Append, rows, None).await.unwrap_err().message().contains(words));
        assert!(!table.log_file(0).exists());
    }
}

#[tokio::test]
async fn added_columns_and_a_refresh_keep_the_table_id_and_upgrade_the_protocol() {
    let table = Fixture::with(json!({"properties": {"delta.enableChangeDataFeed": true}}));
    let address = |names: &[&str]| Struct(names.iter().map(|name| Field::new(*name, Utf8, true)).collect());
    let first = json!({"id": 1, "address": {"city": "Oslo"}});
    let second = json!({"id": 2, "address": {"zip": "1"}, "at": "2026-01-02T10:00:00"});
    table
        .append(batch(&schema(&[("id", Int64), ("address", address(&["city"]))]), std::slice::from_ref(&first)), 1)
        .await;
    let wider = schema(&[
        ("id", Int64),
        ("address", address(&["city", "zip"])),
        ("at", Timestamp(TimeUnit::Microsecond, None)),
    ]);
    table.append(batch(&wider, std::slice::from_ref(&second)), 2).await;
    assert_eq!(table.rows().await, [first, second]);

    table.write("p", Refresh, batch(&schema(&[("ID", Utf8)]), &[json!({"ID": "a"})]), Some(3)).await.unwrap();

    assert_eq!(table.rows().await, [json!({"ID": "a"})]);
    assert_eq!(table.inspect().await.fault, None);
    assert_eq!(table.actions(0, "metaData")[0]["id"], table.actions(2, "metaData")[0]["id"]);
    assert_eq!(table.actions(0, "protocol"), [json!({"minReaderVersion": 1, "minWriterVersion": 4})]);
    let upgraded = &table.actions(1, "protocol")[0];
    assert_eq!(upgraded["readerFeatures"], json!(["timestampNtz"]));
    assert!(upgraded["writerFeatures"].as_array().unwrap().contains(&json!("changeDataFeed")));
}

#[tokio::test]
async fn nesting_is_taken_as_deep_as_readers_can_follow_and_refused_past_that() {
    for (depth, fits) in [(40, true), (41, false)] {
        let table = Fixture::with(json!({"properties": {"delta.checkpointInterval": 1}}));
        let nested = (0..depth).fold(Int64, |inner, _| Struct(vec![Field::new("a", inner, true)].into()));
        let rows = batch(&schema(&[("id", Int64), ("a", nested)]), &id_rows([1]));

        let outcome = table.write("p", Append, rows, None).await;

        match fits {
            true => assert_eq!((outcome, table.rows().await), (Ok(()), id_rows([1]))),
            false => assert!(outcome.unwrap_err().message().contains("40 levels")),
        }
    }
}

#[tokio::test]
async fn statistics_are_exact_or_rounded_outward() {
    let table = Fixture::new();
    let columns =
        schema(&[("at", utc()), ("amount", Decimal128(38, 2)), ("text", Utf8), ("ratio", Float64), ("none", Int32)]);
    let rows = [
        json!({"at": "1969-12-31T23:59:59.9995Z", "amount": "-0.05", "text": "a".repeat(200), "ratio": "NaN"}),
        json!({"at": "2026-01-02T10:00:00.000001Z", "amount": "123456789012345678901234567890.01", "text": "b".repeat(200), "ratio": 1}),
    ];
    table.append(batch(&columns, &rows), 1).await;

    let text = table.actions(0, "add")[0]["stats"].as_str().unwrap().to_owned();
    let stats: Value = serde_json::from_str(&text).unwrap();
    assert!(text.contains(":-0.05,") && text.contains(":123456789012345678901234567890.01,"), "{text}");
    assert_eq!(stats["minValues"]["at"], "1969-12-31T23:59:59.999Z");
    assert_eq!(stats["maxValues"]["at"], "2026-01-02T10:00:00.001Z");
    assert!(stats["minValues"]["text"].as_str() <= rows[0]["text"].as_str() && text.len() < 600);
    assert!(stats["maxValues"]["text"].as_str() >= rows[1]["text"].as_str());
    assert_eq!((&stats["maxValues"]["ratio"], &stats["nullCount"]["none"]), (&Value::Null, &json!(2)));
}

#[tokio::test]
async fn the_source_skips_files_below_the_window_but_not_those_with_nulls() {
    let table = Fixture::new();
    table.append(ids(1..=3), 1).await;
    table.append(batch(&schema(&[("id", Int64)]), &[json!({"id": 2}), json!({})]), 2).await;
    table.append(ids(4..=5), 3).await;
    let (mut request, mut window) = (PlanRequest::default(), Window::default());
    (window.column, window.watermark_type, window.after) = (Some("ID".into()), Some("long".into()), Some(3));
    request.window = Some(window);

    let (rows, splits) = table.read(&request).await.unwrap();

    assert_eq!((rows, splits), ([vec![json!({})], id_rows([2, 4, 5])].concat(), 2));
}

#[tokio::test]
async fn an_append_only_table_takes_appends_and_compaction_and_nothing_else() {
    let table = Fixture::with(json!({"properties": {"delta": {"appendonly": "True"}}}));
    table.append(ids(1..=3), 1).await;

    let overwrite = table.write("p", Overwrite, ids([4]), None).await.unwrap_err();
    let edit = table.commit(&table.prepare_removal("p", Edit, Some(&[1])).await).await.unwrap_err();
    let mut compaction = table.prepare_removal("p", Compact, None).await;
    compaction.receipts.extend(table.prepare("p", Compact, &[ids(1..=3)], None).await.unwrap().receipts);
    table.commit(&compaction).await.unwrap();

    assert!(overwrite.message().contains("delta.appendOnly") && edit.message().contains("delta.appendOnly"));
    assert_eq!(table.rows().await, id_rows(1..=3));
}

#[test]
fn a_property_that_cannot_be_honoured_is_a_config_error() {
    for (key, value) in [
        ("delta.enableRowTracking", "true"),
        ("delta.columnMapping.mode", "position"),
        ("delta.checkpointInterval", "0"),
    ] {
        let config = PluginConfig::new("delta").with("path", "table").with("properties", json!({key: value}));
        let error = registry::sink(&config).err().unwrap();
        assert!(error.kind() == ErrorKind::Config && error.message().contains(key), "{error}");
    }
}
