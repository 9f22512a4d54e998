//! Warning of the columns of a Parquet file that cannot be loaded as their writer meant them.

use highwater_core::Context;
use highwater_core::arrow::array::{AsArray, RecordBatch};
use highwater_core::arrow::datatypes::{DataType, FieldRef, Fields};
use highwater_formats::Reader;
use serde_json::Value;

highwater_core::warning_codes! {
    /// A Parquet file has a VARIANT, a pandas period, a pandas index that is in no column, or a value over 1 GiB.
    UNSUPPORTED = "parquet_column_unsupported";
}

/// The longest value that the Parquet writer could take.
const LONGEST_VALUE: i32 = 1 << 30;

/// Warns of what the footer shows. The files of a `source` tend to be alike, so they share each warning.
pub fn warn_of_columns(ctx: &Context, source: &str, reader: &Reader) {
    let warn = |doubt: String| ctx.warn_as(UNSUPPORTED, format!("in a file of {source}, {doubt}"));
    for column in reader.schema().fields().iter().filter(|column| holds_variant(column)) {
        warn(format!(
            "column `{}` holds a VARIANT, which is loaded as its encoded bytes and parts, even if declared `json`; \
             cast it to JSON or text when you write the file, or read it from a Delta table with `type: delta`",
            column.name()
        ));
    }

    let pandas = pandas_metadata(reader).unwrap_or_default();
    let stored_type = |name: &str| reader.schema().field_with_name(name).ok().map(|field| field.data_type());
    // An index of evenly spaced numbers is stored as its start, stop and step. Without a name it only counts the rows.
    for index in pandas["index_columns"].as_array().into_iter().flatten() {
        if let Some(name) = index["name"].as_str()
            && stored_type(name).is_none()
        {
            warn(format!(
                "the pandas index `{name}` is not stored as a column, and is not loaded; \
                 save the file with `to_parquet(index=True)`"
            ));
        }
    }
    for column in pandas["columns"].as_array().into_iter().flatten() {
        if let Some(name) = column["field_name"].as_str()
            && column["numpy_type"].as_str().is_some_and(|kind| kind.starts_with("period["))
            && stored_type(name) == Some(&DataType::Int64)
        {
            warn(format!(
                "column `{name}` is a pandas period, which is loaded as a count of periods since 1970; \
                 convert it with `astype(str)` or `to_timestamp()` before you save the file"
            ));
        }
    }
}

/// Names the `file` of a value that no target takes, which the target's error cannot. It is no error here, since a
/// transform may leave the value out.
pub fn warn_of_long_values(ctx: &Context, file: &str, batch: &RecordBatch) {
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let offsets = match column.data_type() {
            DataType::Utf8 => column.as_string::<i32>().value_offsets(),
            DataType::Binary => column.as_binary::<i32>().value_offsets(),
            _ => continue,
        };
        if offsets.last() > Some(&LONGEST_VALUE) && offsets.windows(2).any(|ends| ends[1] - ends[0] > LONGEST_VALUE) {
            let name = field.name();
            ctx.warn_as(
                UNSUPPORTED,
                format!("{file}: column `{name}` has a value over 1 GiB, which cannot be written"),
            );
        }
    }
}

fn holds_variant(field: &FieldRef) -> bool {
    match field.data_type() {
        DataType::Struct(parts) => is_variant(parts) || parts.iter().any(holds_variant),
        DataType::List(item) | DataType::Map(item, _) => holds_variant(item),
        _ => false,
    }
}

/// Told by its parts, since not every writer marks a variant as one.
fn is_variant(parts: &Fields) -> bool {
    let is_part = |part: &FieldRef| {
        matches!(
            (part.name().as_str(), part.data_type()),
            ("metadata" | "value", DataType::Binary) | ("typed_value", _)
        )
    };
    parts.len() > 1 && parts.find("metadata").is_some() && parts.iter().all(is_part)
}

fn pandas_metadata(reader: &Reader) -> Option<Value> {
    let entries = reader.metadata().file_metadata().key_value_metadata()?;
    serde_json::from_str(entries.iter().find(|entry| entry.key == "pandas")?.value.as_deref()?).ok()
}
