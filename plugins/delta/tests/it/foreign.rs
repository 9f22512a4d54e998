//! Tables with what other engines write: deletion vectors, column mapping, NOT NULL, loose statistics.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, DataType::*, Field, Schema, TimeUnit};
use futures::TryStreamExt;
use highwater_core::config::PluginConfig;
use highwater_core::sink::WriteKind::*;
use highwater_core::sink::{StageRequest, Target};
use highwater_core::source::PlanRequest;
use highwater_core::watermark::Window;
use highwater_core::{Context, registry};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use roaring::RoaringTreemap;
use serde_json::{Value, json};

use crate::fixture::*;

fn column(name: &str, kind: Value) -> Value {
    json!({"name": name, "type": kind, "nullable": true, "metadata": {}})
}

fn create(columns: &[Value], features: &[&str], properties: Value) -> Fixture {
    let table = Fixture::new();
    let schema = json!({"type": "struct", "fields": columns}).to_string();
    let protocol =
        json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [], "writerFeatures": features});
    let metadata = json!({
        "id": "1", "format": {"provider": "parquet", "options": {}}, "schemaString": schema,
        "partitionColumns": [], "configuration": properties,
    });
    table.foreign_commit(0, &[json!({"protocol": protocol}), json!({"metaData": metadata})]);
    table
}

/// Writes a data file with small row groups, and gives its `add`.
fn data_file(table: &Fixture, name: &str, rows: &RecordBatch) -> Value {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(7)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties)).unwrap();
    writer.write(rows).unwrap();
    let bytes = writer.into_inner().unwrap();
    fs::write(table.root.join(name), &bytes).unwrap();
    json!({"add": {"path": name, "size": bytes.len(), "partitionValues": {}, "modificationTime": 0, "dataChange": true}})
}

fn inline_vector(rows: &[i64]) -> Value {
    let mut bytes = 1_681_511_377_u32.to_le_bytes().to_vec();
    rows.iter().map(|row| *row as u64).collect::<RoaringTreemap>().serialize_into(&mut bytes).unwrap();
    let size = bytes.len();
    bytes.resize(size.next_multiple_of(4), 0);
    json!({"storageType": "i", "pathOrInlineDv": z85::encode(bytes), "sizeInBytes": size, "cardinality": rows.len()})
}

#[tokio::test]
async fn positions_count_the_live_rows_of_a_file_with_a_deletion_vector() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (deleted, live): (Vec<i64>, Vec<i64>) = (0..40).partition(|_| random.u64(..12) < seed);
        let positions: Vec<u64> = (0..live.len() as u64).filter(|_| random.bool()).collect();
        let table = create(&[column("id", json!("long"))], &["deletionVectors"], json!({}));
        let mut add = data_file(&table, "a.parquet", &ids(0..40));
        add["add"]["deletionVector"] = inline_vector(&deleted);
        table.foreign_commit(1, &[add]);
        assert_eq!(table.rows().await, id_rows(live.clone()));

        let (target, editor) = (table.inspect().await, table.sink.editor().unwrap());
        let part = editor.parts(&table.ctx, &target, schema(&[])).await.unwrap().parts.remove(0);
        let picked =
            editor.read(&table.ctx, &target.snapshot, &part, ids([]).schema(), Some(&positions)).await.unwrap();
        let picked = to_rows(&picked.try_collect::<Vec<_>>().await.unwrap());
        table.commit(&table.prepare_removal("p", Edit, Some(&positions)).await).await.unwrap();

        assert_eq!(picked, id_rows(positions.iter().map(|at| live[*at as usize])));
        assert_eq!(table.rows().await, Vec::from_iter(id_rows(live).into_iter().filter(|row| !picked.contains(row))));
    }
}

#[tokio::test]
async fn the_pieces_of_a_large_file_hold_each_live_row_once() {
    let table =
        create(&[column("id", json!("long")), column("text", json!("string"))], &["deletionVectors"], json!({}));
    let rows: Vec<_> = (0..35).map(|id| json!({"id": id, "text": format!("{id}{}", "x".repeat(1 << 20))})).collect();
    let mut add = data_file(&table, "a.parquet", &batch(&schema(&[("id", Int64), ("text", Utf8)]), &rows));
    add["add"]["deletionVector"] = inline_vector(&[0, 20, 34]);
    let mut metadata = table.actions(0, "metaData").remove(0);
    metadata["schemaString"] = json!({"type": "struct", "fields": [column("id", json!("long"))]}).to_string().into();
    table.foreign_commit(1, &[add, json!({"metaData": metadata})]);

    assert_eq!(table.read(&PlanRequest::default()).await.unwrap(), (id_rows((1..34).filter(|id| *id != 20)), 2));
}

#[tokio::test]
async fn nested_columns_are_mapped_by_name_or_id_for_reading_and_writing() {
    for mode in ["name", "id"] {
        let mapped = |name: &str, id: u32, physical: &str, kind: Value| {
            let metadata = json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": physical});
            json!({"name": name, "type": kind, "nullable": true, "metadata": metadata})
        };
        // Two fields have swapped names, and `note` was dropped and added again.
        let item = json!({"type": "struct", "fields": [mapped("a", 4, "b", json!("long")), mapped("b", 3, "a", json!("long"))]});
        let items = json!({"type": "array", "elementType": item, "containsNull": true});
        let columns = [
            mapped("id", 1, "c1", json!("long")),
            mapped("items", 2, "c2", items),
            mapped("note", 6, "c6", json!("long")),
        ];
        let table = create(&columns, &["columnMapping"], json!({"delta.columnMapping.mode": mode}));
        let stored = |name: &str, id: u32, kind: DataType| {
            Field::new(name, kind, true).with_metadata(HashMap::from([("PARQUET:field_id".to_owned(), id.to_string())]))
        };
        let first = if mode == "id" { "any name" } else { "c1" };
        let item = Struct(vec![stored("a", 3, Int64), stored("b", 4, Int64)].into());
        let file = Schema::new(vec![
            stored(first, 1, Int64),
            stored("c2", 2, DataType::new_list(item, true)),
            stored("note", 5, Int64),
        ]);
        let rows = [json!({first: 1, "c2": [{"a": 3, "b": 4}], "note": 5}), json!({first: 2})];
        table.foreign_commit(1, &[data_file(&table, "a.parquet", &batch(&Arc::new(file), &rows))]);
        let logical = table.inspect().await.schema.unwrap();
        let new = json!({"id": 3, "items": [{"a": 1, "b": 2}], "note": 7});

        table.commit(&table.prepare_removal("p", Edit, Some(&[1])).await).await.unwrap();
        table.append(batch(&logical, std::slice::from_ref(&new)), 1).await;

        assert_eq!(table.rows().await, [json!({"id": 1, "items": [{"a": 4, "b": 3}]}), new]);
        assert!(table.actions(3, "add")[0]["stats"].as_str().unwrap().contains("\"c6\":7"));
        let wider = Schema::new([logical.fields().to_vec(), vec![Arc::new(Field::new("more", Utf8, true))]].concat());
        let more = json!({"id": 4, "more": "x"});
        table.append(batch(&Arc::new(wider), std::slice::from_ref(&more)), 2).await;
        assert_eq!(table.rows().await[2], more);
        assert_eq!(table.actions(4, "metaData")[0]["configuration"]["delta.columnMapping.maxColumnId"], "7");
    }
}

#[tokio::test]
async fn files_that_number_new_columns_otherwise_than_the_commit_are_refused() {
    let table = Fixture::with(json!({"properties": {"delta.columnMapping.mode": "id"}}));
    let (narrow, wide) = (schema(&[("b", Int64)]), schema(&[("a", Int64), ("b", Int64)]));
    let mut commit = table.prepare("p", Append, &[batch(&narrow, &[json!({"b": 1})])], None).await.unwrap();
    assert!(commit.target.uniform_files);
    commit.schema = wide;

    assert!(table.commit(&commit).await.unwrap_err().message().contains("staged files"));
}

#[tokio::test]
async fn a_target_in_onelake_warns_of_timestamps_without_a_zone_unless_they_are_stored_with_one() {
    let onelake = "abfss://workspace@onelake.dfs.fabric.microsoft.com/sales.Lakehouse/Tables/orders";
    let azure = "abfss://lake@account.dfs.core.windows.net/orders";
    let https = "https://onelake.dfs.fabric.microsoft.com/workspace/sales.Lakehouse/Tables/orders";
    let cases = [(onelake, "keep", true), (https, "keep", true), (onelake, "timestamp", false), (azure, "keep", false)];
    for (path, setting, warns) in cases {
        let options = json!({"azure_storage_endpoint": "http://127.0.0.1:9", "azure_storage_token": "token"});
        let config = PluginConfig::new("delta").with("path", path).with("storage_options", options);
        let sink = registry::sink(&config.with("timestamp_ntz", setting)).unwrap();
        let columns = schema(&[("at", Timestamp(TimeUnit::Microsecond, None))]);
        let ctx = Context::default();

        // Staging no rows sends no request.
        let request = StageRequest::new(&Target::default(), Append, columns);
        sink.stage(&ctx, &request, Box::pin(futures::stream::empty())).await.unwrap();

        let codes: Vec<_> = ctx.notices().into_iter().map(|notice| notice.code).collect();
        assert_eq!(codes, if warns { vec!["delta_timestamp_ntz_in_onelake"] } else { vec![] }, "{path} {setting}");
    }
}

#[tokio::test]
async fn files_from_before_a_type_was_widened_are_read_as_the_wider_type() {
    let kinds = [
        ("a", "long"),
        ("b", "double"),
        ("c", "decimal(20,3)"),
        ("d", "timestamp_ntz"),
        ("e", "decimal(12,2)"),
        ("f", "double"),
    ];
    let table = create(&kinds.map(|(name, kind)| column(name, json!(kind))), &["typeWidening"], json!({}));
    let narrow =
        schema(&[("a", Int8), ("b", Float32), ("c", Decimal128(5, 1)), ("d", Date32), ("e", Int32), ("f", Int32)]);
    let row = json!({"a": -5, "b": 0.1, "c": "1.5", "d": "2026-01-02", "e": 7, "f": 8});
    table.foreign_commit(1, &[data_file(&table, "a.parquet", &batch(&narrow, &[row]))]);

    let wide = json!({"a": -5, "b": f64::from(0.1_f32), "c": 1.5, "d": "2026-01-02T00:00:00", "e": 7.0, "f": 8.0});
    assert_eq!(table.rows().await, [wide]);
}

#[tokio::test]
async fn a_file_can_be_named_by_an_absolute_address() {
    let table = create(&[column("id", json!("long"))], &[], json!({}));
    let mut adds = Vec::new();
    for (id, scheme) in [(1, "file://"), (2, "file:"), (3, "")] {
        let mut add = data_file(&table, &format!("../{id} x.parquet"), &ids([id]));
        add["add"]["path"] = format!("{scheme}{}/{id}%20x.parquet", table.root.parent().unwrap().display()).into();
        adds.push(add);
    }
    table.foreign_commit(1, &adds);

    assert_eq!(table.rows().await, id_rows(1..=3));
}

#[tokio::test]
async fn bounds_cover_what_other_writers_lose() {
    let kinds = [
        ("text", "string"),
        ("at", "timestamp"),
        ("long", "decimal(38,0)"),
        ("short", "decimal(9,0)"),
        ("ratio", "double"),
    ];
    let table = create(&kinds.map(|(name, kind)| column(name, json!(kind))), &[], json!({}));
    let bounds = json!({"text": "abc\u{7f}", "at": "2026-01-02T11:00:00.123+01:00", "long": 1.2345678901234568e22, "short": 5, "ratio": 1.0});
    let stats = json!({"minValues": bounds, "maxValues": bounds, "numRecords": 1}).to_string();
    table.foreign_commit(1, &[json!({"add": {"path": "a.parquet", "size": 1, "dataChange": true, "stats": stats}})]);
    let target = table.inspect().await;

    let parts = table.sink.editor().unwrap().parts(&table.ctx, &target, target.schema.clone().unwrap()).await.unwrap();

    assert!(parts.max.column(0).as_string::<i32>().value(0) > "abc\u{1f600}");
    let max = to_rows(&[parts.max.project(&[1, 2, 3, 4]).unwrap()]);
    assert_eq!(max, [json!({"at": "2026-01-02T10:00:00.123999Z", "short": 5})]);
    assert_eq!(*parts.min.column(1).data_type(), Timestamp(TimeUnit::Microsecond, Some("UTC".into())));
    assert_eq!(target.rows, Some(1));
}

#[tokio::test]
async fn the_highest_watermark_is_only_given_if_every_file_has_a_bound() {
    let noon = 1_767_355_200_000_000_000;
    let cases = [
        ("long", None, json!([7, 9]), Some(9)),
        ("long", None, json!([7, null]), None),
        ("long", None, json!([]), None),
        ("decimal(38,0)", None, json!([7, 9]), None),
        ("string", None, json!(["7", "9"]), None),
        ("timestamp", None, json!(["2026-01-02T12:00:00.000Z"]), Some(noon + 999_000)),
        ("timestamp_ntz", Some("Europe/Berlin"), json!(["2026-01-02T13:00:00.000"]), Some(noon + 999_000)),
        // The clock skipped 02:30, which counts as 03:30.
        ("timestamp_ntz", Some("Europe/Berlin"), json!(["2026-03-29T03:10:00.000"]), None),
    ];
    for (kind, zone, maxima, expected) in cases {
        let table = create(&[column("w", json!(kind))], &[], json!({}));
        for (index, max) in maxima.as_array().unwrap().iter().enumerate() {
            let stats = json!({"numRecords": 1, "maxValues": {"w": max}}).to_string();
            let add = json!({"path": format!("{index}.parquet"), "size": 1, "dataChange": true, "stats": stats});
            table.foreign_commit(index as u64 + 1, &[json!({"add": add})]);
        }
        let mut window = Window::default();
        (window.column, window.timezone, window.after) = (Some("w".into()), zone.map(Into::into), Some(100));
        let mut request = PlanRequest::default();
        request.window = Some(window);

        let plan = registry::source(&table.config).unwrap().plan(&table.ctx, &request).await.unwrap();

        assert_eq!(plan.highest, expected, "{kind} {maxima}");
    }
}

#[tokio::test]
async fn not_null_holds_for_columns_fields_and_items_but_not_under_a_null() {
    let required = |name: &str| json!({"name": name, "type": "long", "nullable": false, "metadata": {}});
    let list = json!({"type": "array", "elementType": "long", "containsNull": false});
    let columns =
        [required("id"), column("s", json!({"type": "struct", "fields": [required("x")]})), column("l", list)];
    let table = create(&columns, &[], json!({}));
    let columns = table.inspect().await.schema.unwrap();

    for (row, path) in
        [(json!({}), "`id`"), (json!({"id": 1, "s": {}}), "`s.x`"), (json!({"id": 1, "l": [1, null]}), "`l[]`")]
    {
        let error = table.write("p", Append, batch(&columns, &[row]), None).await.unwrap_err();
        assert!(error.message().contains(path) && error.message().contains("NOT NULL"), "{error}");
    }
    assert_eq!(table.files("").len(), 1);
    table.append(batch(&columns, &[json!({"id": 1, "l": [null]}), json!({"id": 2})]).slice(1, 1), 1).await;
    assert_eq!(table.rows().await, id_rows([2]));
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name() {
    let with = |key: &str| json!({"name": "id", "type": "long", "nullable": true, "metadata": {key: "1"}});
    let cases = [
        (column("id", json!("long")), "icebergCompatV2", "`icebergCompatV2`"),
        (with("delta.generationExpression"), "generatedColumns", "`generatedColumns`"),
        (with("delta.identity.start"), "identityColumns", "`identityColumns`"),
        (column("id", json!("variant")), "variantType", "`variant`"),
    ];
    for (column, feature, words) in cases {
        let table = create(&[column], &[feature], json!({}));
        assert!(table.sink.inspect(&table.ctx, "p").await.unwrap_err().message().contains(words));
    }

    let table = create(&[column("id", json!("long"))], &[], json!({}));
    table.foreign_commit(
        1,
        &[json!({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["catalogManaged"]}})],
    );
    assert!(table.read(&PlanRequest::default()).await.unwrap_err().message().contains("`catalogManaged`"));
}

#[tokio::test]
async fn in_commit_timestamps_always_rise() {
    let table = create(
        &[column("id", json!("long"))],
        &["inCommitTimestamp"],
        json!({"delta.enableInCommitTimestamps": "true"}),
    );
    table.foreign_commit(1, &[json!({"commitInfo": {"inCommitTimestamp": 9_000_000_000_000_i64}})]);

    table.append(ids([1]), 1).await;

    assert_eq!(table.actions(2, "commitInfo")[0]["inCommitTimestamp"], 9_000_000_000_001_i64);
}

#[tokio::test]
async fn state_outlives_a_v2_checkpoint_and_the_retention_of_transactions() {
    let properties = json!({
        "delta.checkpointPolicy": "v2",
        "delta.checkpointInterval": "2",
        "delta.setTransactionRetentionDuration": "interval 0 seconds",
    });
    let table = create(&[column("id", json!("long"))], &[], properties);
    let features = ["v2Checkpoint"];
    let protocol =
        json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
    table.foreign_commit(1, &[json!({"protocol": protocol})]);

    table.append(ids([1]), 1).await;
    (0..=2).for_each(|version| fs::remove_file(table.log_file(version)).unwrap());

    let target = table.inspect().await;
    assert_eq!((target.state.is_some(), target.fault, table.rows().await), (true, None, id_rows([1])));
}
