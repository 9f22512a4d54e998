//! Reading checkpoints: classic, multi-part, and v2 with sidecars.

use std::panic::{AssertUnwindSafe, catch_unwind};

use highwater_core::Result;
use highwater_core::arrow::array::{Array, AsArray};
use highwater_core::arrow::datatypes::{DataType, Int8Type, Int16Type, Int32Type, Int64Type};
use highwater_core::arrow::util::display::array_value_to_string;
use highwater_core::storage::Location;
use highwater_formats::check_nesting;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::actions::Line;
use super::{Actions, Keep, damaged, locate};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The actions of the checkpoint that consists of `names`, or `None` if one of its files is gone.
pub(super) async fn read(log: &Location, names: &[String], keep: Keep) -> Result<Option<Actions>> {
    let mut actions = Actions::default();
    let mut files: Vec<_> = names.iter().map(|name| (log.join(name), name.ends_with(".json"))).collect();
    while let Some((file, is_json)) = files.pop() {
        let Some(bytes) = super::read(&file).await? else { return Ok(None) };
        if is_json {
            actions = Actions::parse(&bytes).map_err(|error| damaged(&file, error))?;
        } else {
            // The Parquet decoder has assertions that a damaged file can reach.
            let decoded = catch_unwind(AssertUnwindSafe(|| decode(bytes, keep, &mut actions)));
            decoded.unwrap_or_else(|_| Err("it cannot be decoded".into())).map_err(|error| damaged(&file, error))?;
        }
        for sidecar in actions.sidecars.drain(..).filter(|_| keep > Keep::Head) {
            files.push((locate(&log.join("_sidecars"), &sidecar.path)?, false));
        }
    }
    Ok(Some(actions))
}

fn decode(parquet: bytes::Bytes, keep: Keep, actions: &mut Actions) -> Result<(), Failure> {
    check_nesting(&parquet)?;
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(parquet, options)?;
    let schema = builder.parquet_schema();
    let wanted = (0..schema.num_columns()).filter(|&leaf| match schema.column(leaf).path().parts() {
        [_, field, ..] if field == "partitionValues_parsed" => false,
        [action, ..] => match action.as_str() {
            "metaData" | "protocol" | "txn" | "sidecar" => true,
            "add" => keep >= Keep::Files,
            "remove" => keep >= Keep::Tombstones,
            _ => false,
        },
        [] => false,
    });
    let mask = ProjectionMask::leaves(schema, wanted);
    let (expected_rows, mut rows) = (builder.metadata().file_metadata().num_rows(), 0);
    for batch in builder.with_projection(mask).build()? {
        let batch = batch?;
        rows += batch.num_rows() as i64;
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            for row in (0..column.len()).filter(|&row| column.is_valid(row)) {
                let line = Map::from_iter([(field.name().clone(), to_json(column, row))]);
                actions.push(Line::deserialize(Value::Object(line))?);
            }
        }
    }
    // The decoder stops in silence if the pages end early, and the table would then lack files.
    if rows == expected_rows { Ok(()) } else { Err("its pages do not hold the rows that its footer counts".into()) }
}

/// A value as a commit file would spell it. Statistics that are only stored as a struct become their JSON text.
fn to_json(array: &dyn Array, row: usize) -> Value {
    if array.is_null(row) {
        return Value::Null;
    }
    match array.data_type() {
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int8 => array.as_primitive::<Int8Type>().value(row).into(),
        DataType::Int16 => array.as_primitive::<Int16Type>().value(row).into(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| to_json(&items, item)).collect()
        }
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let key = |entry| array_value_to_string(entries.column(0), entry).unwrap_or_default();
            (0..entries.len()).map(|entry| (key(entry), to_json(entries.column(1), entry))).collect()
        }
        DataType::Struct(fields) => {
            let array = array.as_struct();
            let has_text = array.column_by_name("stats").is_some_and(|stats| stats.is_valid(row));
            let present = fields.iter().zip(array.columns()).filter(|(_, column)| column.is_valid(row));
            let members = present.filter_map(|(field, column)| match field.name().as_str() {
                "stats_parsed" if has_text => None,
                "stats_parsed" => Some(("stats".to_owned(), to_json(column, row).to_string().into())),
                name => Some((name.to_owned(), to_json(column, row))),
            });
            Value::Object(members.collect())
        }
        DataType::Date32 | DataType::Timestamp(..) | DataType::Decimal128(..) => {
            array_value_to_string(array, row).map_or(Value::Null, Value::from)
        }
        _ => Value::Null,
    }
}
