//! The types in which columns are stored.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};

use super::{MAX_COLUMNS, MAX_DEPTH};
use crate::{Error, Result};

/// The type in which a column is stored: `Boolean`, `Int8` to `Int64`, `Float32`, `Float64`, `Decimal128`, `Utf8`,
/// `Binary`, `Date32`, microsecond `Timestamp` (in `UTC` or without a zone), and `List`, `Struct` and `Map` of those,
/// with nullable children. `Null` stays `Null`. Times of day, durations and longer decimals become text.
pub fn storable(data_type: &DataType) -> Result<DataType> {
    storable_at(data_type, 0, &mut 0)
}

/// [`storable`] for each field, which becomes nullable and loses its metadata.
pub(crate) fn storable_fields(fields: &Fields) -> Result<Fields> {
    fields_at(fields, 0, &mut 0)
}

fn fields_at(fields: &Fields, depth: usize, leaves: &mut usize) -> Result<Fields> {
    let stored = fields.iter().map(|field| {
        let data_type = storable_at(field.data_type(), depth, leaves);
        let data_type =
            data_type.map_err(|error| if depth == 0 { error.at(format!("`{}`", field.name())) } else { error });
        Ok(Field::new(field.name(), data_type?, true))
    });
    stored.collect()
}

fn storable_at(data_type: &DataType, depth: usize, leaves: &mut usize) -> Result<DataType> {
    use DataType::*;
    if depth > MAX_DEPTH {
        return Err(Error::data(format!("it is nested more than {MAX_DEPTH} levels deep"))
            .with_hint("keep it as text, with the type `json` under `source.columns`"));
    }
    *leaves += usize::from(!data_type.is_nested() && !matches!(data_type, Dictionary(..)));
    if *leaves > MAX_COLUMNS {
        return Err(Error::data(format!("there are more than {MAX_COLUMNS} columns"))
            .with_hint("keep objects whose keys vary as text, with the type `json` under `source.columns`"));
    }
    Ok(match data_type {
        Null | Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 => data_type.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            let (precision, scale) = (i16::from(*precision), i16::from(*scale));
            match u8::try_from((precision - scale.min(0)).max(scale)) {
                Ok(precision @ ..=DECIMAL128_MAX_PRECISION) => Decimal128(precision, scale.max(0) as i8),
                _ => Utf8,
            }
        }
        Utf8 | LargeUtf8 | Utf8View | Time32(_) | Time64(_) | Duration(_) | Interval(_) => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        Dictionary(_, values) => storable_at(values, depth, leaves)?,
        RunEndEncoded(_, values) => storable_at(values.data_type(), depth, leaves)?,
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            list_of(storable_at(item.data_type(), depth + 1, leaves)?)
        }
        Struct(fields) => Struct(fields_at(fields, depth + 1, leaves)?),
        Map(..) | Union(..) => match map_types(data_type) {
            Some((keys, values)) => {
                map_of(storable_at(keys, depth + 1, leaves)?, storable_at(values, depth + 1, leaves)?)
            }
            None => return Err(Error::data(format!("the type {data_type} cannot be stored"))),
        },
    })
}

pub(super) fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, true)))
}

pub(super) fn map_of(keys: DataType, values: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", keys, false), Field::new("value", values, true)]);
    DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(entry), false)), false)
}

/// The types of a map's keys and values.
pub(super) fn map_types(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(entry) = entries.data_type() else { return None };
    Some((entry.first()?.data_type(), entry.get(1)?.data_type()))
}

/// A storable type without the parts that have had no value yet. `None` if nothing is left.
pub(crate) fn settled(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Null => None,
        DataType::List(item) => settled(item.data_type()).map(list_of),
        DataType::Struct(fields) => {
            Some(settled_fields(fields)).filter(|fields| !fields.is_empty()).map(DataType::Struct)
        }
        _ => match map_types(data_type) {
            Some((keys, values)) => Some(map_of(settled(keys)?, settled(values)?)),
            None => Some(data_type.clone()),
        },
    }
}

/// The fields that are [`settled`].
pub(crate) fn settled_fields(fields: &Fields) -> Fields {
    fields.iter().filter_map(|field| Some(Field::new(field.name(), settled(field.data_type())?, true))).collect()
}

/// Refuses names that a table cannot tell apart.
pub(crate) fn check_names(fields: &Fields) -> Result<()> {
    let mut seen = HashMap::new();
    for field in fields {
        if let Some(other) = seen.insert(field.name().to_lowercase(), field.name()) {
            return Err(Error::data(format!(
                "the columns `{other}` and `{}` have the same name, since letter case does not count in a table",
                field.name()
            ))
            .with_hint("rename or drop one under `transform`; if they are nested, give their parent the type `json` under `source.columns`"));
        }
        check_names_in(field.data_type())?;
    }
    Ok(())
}

fn check_names_in(data_type: &DataType) -> Result<()> {
    match data_type {
        DataType::Struct(children) => check_names(children),
        DataType::List(inner) | DataType::Map(inner, _) => check_names_in(inner.data_type()),
        _ => Ok(()),
    }
}

/// The name of a [`storable`] type for a message, as `source.columns` spells it. Structs and maps are named without
/// their parts.
pub fn sql_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Int8 => "tinyint".into(),
        DataType::Int16 => "smallint".into(),
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Utf8 => "string".into(),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(_, Some(_)) => "timestamp".into(),
        DataType::Timestamp(_, None) => "timestamp_ntz".into(),
        DataType::List(item) => format!("array<{}>", sql_name(item.data_type())),
        DataType::Struct(_) => "struct".into(),
        DataType::Map(..) => "map".into(),
        other => other.to_string().to_lowercase(),
    }
}
