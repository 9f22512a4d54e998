//! A table's columns: their Delta types and their Arrow types.

mod changes;
mod mapping;
pub(crate) mod widening;
pub(crate) mod zoneless;

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_core::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use highwater_core::{Error, Result, types};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use mapping::{NewIds, relabel};

use crate::log::Metadata;

pub(crate) const VARIANT: &str = "variant";

/// The key of the SQL of a column's default in its metadata.
pub(crate) const CURRENT_DEFAULT: &str = "CURRENT_DEFAULT";

/// A column, or a field of a struct.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub nullable: bool,
    #[serde(default)]
    pub metadata: Map<String, Value>,
}

/// A Delta type.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub(crate) enum Kind {
    Struct {
        fields: Vec<Column>,
    },
    Array {
        element_type: Box<Kind>,
        contains_null: bool,
    },
    Map {
        key_type: Box<Kind>,
        value_type: Box<Kind>,
        value_contains_null: bool,
    },
    #[serde(untagged)]
    Primitive(String),
}

fn primitives() -> [(&'static str, DataType); 13] {
    [
        ("string", DataType::Utf8),
        ("long", DataType::Int64),
        ("integer", DataType::Int32),
        ("short", DataType::Int16),
        ("byte", DataType::Int8),
        ("double", DataType::Float64),
        ("float", DataType::Float32),
        ("boolean", DataType::Boolean),
        ("binary", DataType::Binary),
        ("date", DataType::Date32),
        ("timestamp", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        ("timestamp_ntz", DataType::Timestamp(TimeUnit::Microsecond, None)),
        ("void", DataType::Null),
    ]
}

impl Kind {
    /// The name of a storable Arrow type that is not nested.
    pub fn primitive(data_type: &DataType) -> Option<Self> {
        let name = match data_type {
            DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
            _ => primitives().into_iter().find(|(_, known)| known == data_type)?.0.to_owned(),
        };
        Some(Self::Primitive(name))
    }

    fn to_arrow(&self, column: &str) -> Result<DataType> {
        Ok(match self {
            Self::Struct { fields } => DataType::Struct(to_fields(fields)?),
            Self::Array { element_type, .. } => DataType::new_list(element_type.to_arrow(column)?, true),
            Self::Map { key_type, value_type, .. } => {
                let key = Field::new("key", key_type.to_arrow(column)?, false);
                let value = Field::new("value", value_type.to_arrow(column)?, true);
                Field::new_map("", "key_value", key, value, false, true).data_type().clone()
            }
            // It is read as JSON text.
            Self::Primitive(name) if name == VARIANT => DataType::Utf8,
            Self::Primitive(name) => {
                let decimal = || {
                    let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
                    Some(DataType::Decimal128(precision.trim().parse().ok()?, scale.trim().parse().ok()?))
                };
                let known = primitives().into_iter().find(|(known, _)| known == name).map(|(_, data_type)| data_type);
                let unknown = || {
                    Error::data(format!("column `{column}` has the type `{name}`, which highwater does not support"))
                };
                known.or_else(decimal).ok_or_else(unknown)?
            }
        })
    }

    /// Calls `visit` for this type and each one inside it, with the column that has it if there is one.
    fn walk<'a>(&'a self, column: Option<&'a Column>, visit: &mut impl FnMut(Option<&'a Column>, &'a Kind)) {
        visit(column, self);
        match self {
            Self::Struct { fields } => fields.iter().for_each(|field| field.kind.walk(Some(field), visit)),
            Self::Array { element_type, .. } => element_type.walk(None, visit),
            Self::Map { key_type, value_type, .. } => {
                [key_type, value_type].iter().for_each(|kind| kind.walk(None, visit))
            }
            Self::Primitive(_) => {}
        }
    }

    /// Whether this type, or one inside it, is the primitive type `name`.
    pub fn holds(&self, name: &str) -> bool {
        let mut found = false;
        self.walk(None, &mut |_, kind| found |= matches!(kind, Self::Primitive(primitive) if primitive == name));
        found
    }

    /// Calls `visit` for each field of the structs in this type, but not for the fields inside those fields.
    pub fn for_each_field(&mut self, visit: &mut dyn FnMut(&mut Column)) {
        match self {
            Self::Struct { fields } => fields.iter_mut().for_each(visit),
            Self::Array { element_type, .. } => element_type.for_each_field(visit),
            Self::Map { key_type, value_type, .. } => {
                key_type.for_each_field(visit);
                value_type.for_each_field(visit);
            }
            Self::Primitive(_) => {}
        }
    }

    pub fn fields(&self) -> &[Column] {
        match self {
            Self::Struct { fields } => fields,
            _ => &[],
        }
    }
}

fn to_fields(columns: &[Column]) -> Result<Fields> {
    columns.iter().map(|column| Ok(Field::new(&column.name, column.kind.to_arrow(&column.name)?, true))).collect()
}

fn to_schema(columns: &[Column]) -> Result<SchemaRef> {
    let storable = |field: &Arc<Field>| Ok(Field::new(field.name(), types::storable(field.data_type())?, true));
    Ok(Arc::new(Schema::new(to_fields(columns)?.iter().map(storable).collect::<Result<Fields>>()?)))
}

fn unreadable(error: serde_json::Error) -> Error {
    // serde_json reads 127 levels, of which a struct takes three, and only its words tell this error from others.
    if error.to_string().starts_with("recursion limit exceeded") {
        return Error::data("a column of the table nests deeper than the limit of 41 structs, or 124 arrays or maps")
            .with_hint("read a copy of the table in which that column is flattened, or is JSON text or a `variant`");
    }
    Error::data(format!("the table's schema cannot be read: {error}"))
}

/// Delta does not tell names apart by letter case.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

pub(crate) fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    let exact = columns.iter().find(|column| column.name == name);
    exact.or_else(|| columns.iter().find(|column| same_name(&column.name, name)))
}

/// How the columns of a table are found in its files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mapping {
    None,
    Name,
    Id,
}

/// A table's columns, and how they are stored.
#[derive(Debug, Clone)]
pub struct Layout {
    root: Kind,
    mapping: Mapping,
    pub(crate) partition_columns: Vec<String>,
    schema: SchemaRef,
}

impl Layout {
    /// Reads the schema of a table. A type that highwater lacks is refused by name.
    pub fn of(metadata: &Metadata) -> Result<Self> {
        let root = match metadata.schema_string.as_str() {
            "" => Kind::Struct { fields: Vec::new() },
            json => serde_json::from_str(json).map_err(unreadable)?,
        };
        let mapping = match metadata.property("delta.columnMapping.mode").map(str::to_lowercase).as_deref() {
            None | Some("none") => Mapping::None,
            Some("name") => Mapping::Name,
            Some("id") => Mapping::Id,
            Some(other) => return Err(Error::data(format!("the table has the unknown column mapping mode `{other}`"))),
        };
        let partition_columns = metadata.partition_columns.clone();
        Ok(Self { schema: to_schema(root.fields())?, root, mapping, partition_columns })
    }

    /// The columns by their logical names, all nullable.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(crate) fn columns(&self) -> &[Column] {
        self.root.fields()
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.mapping != Mapping::None
    }

    /// Whether a file may have its columns under any name.
    pub(crate) fn maps_by_id(&self) -> bool {
        self.mapping == Mapping::Id
    }

    /// Whether the log holds the values of some columns.
    pub fn is_partitioned(&self) -> bool {
        !self.partition_columns.is_empty()
    }

    pub(crate) fn is_partition(&self, name: &str) -> bool {
        self.partition_columns.iter().any(|column| same_name(column, name))
    }

    /// Every column and nested field.
    pub(crate) fn all_columns(&self) -> Vec<&Column> {
        let mut found = Vec::new();
        self.root.walk(None, &mut |column, _| found.extend(column));
        found
    }

    /// Every column and nested field that has a metadata key with this start.
    pub(crate) fn columns_with(&self, key_prefix: &str) -> Vec<&Column> {
        let mut found = self.all_columns();
        found.retain(|column| column.metadata.keys().any(|key| key.starts_with(key_prefix)));
        found
    }

    /// The SQL of each column's default, where that is not NULL.
    pub(crate) fn defaults(&self) -> BTreeMap<String, String> {
        let default = |column: &Column| {
            let sql = column.metadata.get(CURRENT_DEFAULT)?.as_str()?.trim();
            if sql.eq_ignore_ascii_case("null") { None } else { Some((column.name.clone(), sql.to_owned())) }
        };
        self.columns().iter().filter_map(default).collect()
    }

    /// The first column that is of the primitive type `name`, or has it inside.
    pub(crate) fn column_holding(&self, name: &str) -> Option<&Column> {
        self.columns().iter().find(|column| column.kind.holds(name))
    }
}
