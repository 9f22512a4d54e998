//! Column mapping: between a table's own names, and the names and ids in its data files.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use highwater_core::arrow::array::{ArrayData, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use highwater_core::arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use highwater_core::sink::CHANGE_TYPE_COLUMN;
use highwater_core::{Error, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde_json::Value;

use super::{Column, Kind, Layout, Mapping, find, same_name};
use crate::log::Metadata;

const ID: &str = "delta.columnMapping.id";
const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
/// The table property with the highest id that a column has ever had.
const MAX_ID: &str = "delta.columnMapping.maxColumnId";

/// The id and the physical name of each column that a write adds to a table.
pub(crate) type NewIds = BTreeSet<(u64, String)>;

impl Column {
    fn id(&self) -> Option<String> {
        self.metadata.get(ID).map(Value::to_string)
    }
}

/// Hands out ids and physical names. Splits are staged apart from one another and from the commit, so these follow from
/// the table and its new columns alone.
struct Numbering {
    /// The highest id before this write. It tells a column from a dropped one of the same name.
    before: u64,
    new: NewIds,
}

impl Numbering {
    fn number(&mut self, column: &mut Column, parent: &str) {
        let path = format!("{parent}\0{}", column.name.to_lowercase());
        if column.id().is_none() {
            let id = self.before + self.new.len() as u64 + 1;
            let hash = xxhash_rust::xxh3::xxh3_128_with_seed(path.as_bytes(), self.before);
            let name = format!("col-{}", uuid::Uuid::from_u128(hash));
            column.metadata.insert(ID.to_owned(), id.into());
            column.metadata.entry(PHYSICAL_NAME).or_insert(name.as_str().into());
            self.new.insert((id, name));
        }
        column.kind.for_each_field(&mut |field| self.number(field, &path));
    }
}

impl Layout {
    /// If the table maps its columns, gives an id and a physical name to each of `columns` and their fields that has
    /// none, and records the highest id in `metadata`.
    pub(crate) fn map_new_columns(&self, columns: &mut [Column], metadata: &mut Metadata) -> NewIds {
        if !self.is_mapped() {
            return NewIds::new();
        }
        let recorded = metadata.property(MAX_ID).and_then(|text| text.parse::<u32>().ok()).map_or(0, u64::from);
        let in_use = self.all_columns().into_iter().filter_map(|column| column.id()?.parse::<u32>().ok());
        let mut numbering = Numbering { before: in_use.map(u64::from).fold(recorded, u64::max), new: NewIds::new() };
        columns.iter_mut().for_each(|column| numbering.number(column, ""));
        if let Some((highest, _)) = numbering.new.last() {
            metadata.configuration.retain(|key, _| !key.eq_ignore_ascii_case(MAX_ID));
            metadata.configuration.insert(MAX_ID.to_owned(), highest.to_string());
        }
        numbering.new
    }

    /// The name under which files, statistics and partition values know a column.
    pub(crate) fn physical_name<'a>(&self, column: &'a Column) -> &'a str {
        match column.metadata.get(PHYSICAL_NAME) {
            Some(Value::String(name)) if self.is_mapped() => name,
            _ => &column.name,
        }
    }

    /// The physical names that lead to a column, or along a dotted path into structs.
    pub(crate) fn physical_path(&self, path: &str) -> Option<Vec<String>> {
        self.route(self.columns(), path)
    }

    /// The dotted path of the column, or the field inside structs, that these physical names lead to.
    pub(crate) fn logical_path(&self, physical: &[String]) -> Option<String> {
        let (mut columns, mut names) = (self.columns(), Vec::new());
        for name in physical {
            let column = columns.iter().find(|column| same_name(self.physical_name(column), name))?;
            names.push(column.name.as_str());
            columns = column.kind.fields();
        }
        Some(names.join("."))
    }

    fn route(&self, columns: &[Column], path: &str) -> Option<Vec<String>> {
        if let Some(column) = find(columns, path) {
            return Some(vec![self.physical_name(column).to_owned()]);
        }
        path.match_indices('.').find_map(|(dot, _)| {
            let parent = find(columns, &path[..dot])?;
            Some(
                [vec![self.physical_name(parent).to_owned()], self.route(parent.kind.fields(), &path[dot + 1..])?]
                    .concat(),
            )
        })
    }

    /// `logical` under the names that `file` has for them, or, without a file, the names and ids to write.
    pub(crate) fn to_physical(&self, logical: &Fields, file: Option<&Fields>) -> Result<Fields> {
        if !self.is_mapped() {
            return Ok(logical.clone());
        }
        if self.mapping == Mapping::Id && file.is_some_and(|file| file.iter().all(|field| field_id(field).is_none())) {
            return Err(Error::data("the table maps columns by id, and the file has no field ids"));
        }
        Ok(self.physical_fields(self.columns(), logical, file))
    }

    fn physical_fields(&self, columns: &[Column], logical: &Fields, file: Option<&Fields>) -> Fields {
        let rename = |field: &Arc<Field>| {
            // A name that the table does not map may be the physical name of another column, or of a dropped one.
            let absent = || field.as_ref().clone().with_name(format!("\0{}", field.name()));
            let Some(column) = find(columns, field.name()) else {
                return if field.name() == CHANGE_TYPE_COLUMN { field.as_ref().clone() } else { absent() };
            };
            let Some(file) = file else {
                let id: HashMap<_, _> =
                    column.id().map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id)).into_iter().collect();
                let data_type = self.physical_type(&column.kind, field.data_type(), None);
                return Field::new(self.physical_name(column), data_type, true).with_metadata(id);
            };
            let stored = file.iter().find(|stored| match self.mapping {
                Mapping::Id => field_id(stored).is_some() && field_id(stored) == column.id().as_ref(),
                _ => stored.name() == self.physical_name(column),
            });
            stored.map_or_else(absent, |stored| {
                Field::new(
                    stored.name(),
                    self.physical_type(&column.kind, field.data_type(), Some(stored.data_type())),
                    true,
                )
            })
        };
        logical.iter().map(rename).collect()
    }

    fn physical_type(&self, kind: &Kind, logical: &DataType, file: Option<&DataType>) -> DataType {
        let stored = file.map(children);
        let child = |field: &Field, kind: &Kind, stored: Option<&Fields>, index: usize| {
            let stored = stored.and_then(|fields| fields.get(index)).map(|field| field.data_type());
            field.clone().with_data_type(self.physical_type(kind, field.data_type(), stored))
        };
        match (kind, logical) {
            (Kind::Struct { fields }, DataType::Struct(wanted)) => {
                DataType::Struct(self.physical_fields(fields, wanted, stored.as_ref()))
            }
            (Kind::Array { element_type, .. }, DataType::List(item)) => {
                DataType::List(Arc::new(child(item, element_type, stored.as_ref(), 0)))
            }
            (Kind::Map { key_type, value_type, .. }, DataType::Map(entries, sorted)) => {
                let stored = stored.and_then(|stored| Some(children(stored.first()?.data_type())));
                let pair = children(entries.data_type());
                let pair = pair.iter().zip([key_type, value_type]).enumerate();
                let pair = pair.map(|(index, (field, kind))| child(field, kind, stored.as_ref(), index)).collect();
                DataType::Map(Arc::new(entries.as_ref().clone().with_data_type(DataType::Struct(pair))), *sorted)
            }
            _ => logical.clone(),
        }
    }
}

fn field_id(field: &Field) -> Option<&String> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)
}

fn children(data_type: &DataType) -> Fields {
    match data_type {
        DataType::Struct(fields) => fields.clone(),
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _) => Fields::from([child.clone()]),
        _ => Fields::empty(),
    }
}

/// A batch of `rows` rows from columns that differ from `schema` only in the names of their nested fields.
pub(crate) fn relabel(columns: &[ArrayRef], schema: &SchemaRef, rows: usize) -> Result<RecordBatch> {
    fn retype(data: ArrayData, to: &DataType) -> Result<ArrayData> {
        if data.data_type() == to {
            return Ok(data);
        }
        let fields = children(to);
        let renamed =
            data.child_data().iter().zip(&fields).map(|(child, field)| retype(child.clone(), field.data_type()));
        let renamed = renamed.collect::<Result<_>>()?;
        Ok(data.into_builder().data_type(to.clone()).child_data(renamed).build()?)
    }
    let columns = columns.iter().zip(schema.fields()).map(|(column, field)| {
        if column.data_type() == field.data_type() {
            return Ok(column.clone());
        }
        retype(column.to_data(), field.data_type()).map(make_array)
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?)
}
