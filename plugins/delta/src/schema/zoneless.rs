//! Timestamps without a zone that a table stores as `timestamp`, for readers that lack `timestamp_ntz`.
//!
//! A value is stored as if its clock were UTC's. The column has a mark in its metadata, by which the sink shows it to the
//! engine as it was delivered. So a later run sees no change of type, and a watermark keeps its time zone.

use std::sync::Arc;

use highwater_core::Result;
use highwater_core::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};

use super::{Column, Kind, Layout, same_name, to_schema};

pub(crate) const TIMESTAMP_NTZ: &str = "timestamp_ntz";
const TIMESTAMP: &str = "timestamp";

/// In a column's metadata. It covers the items of the column's arrays and maps, and a struct's fields have their own.
const MARK: &str = "highwater.timestampNtz";

/// Says whether a column that is being defined stores its `timestamp_ntz` as `timestamp`.
pub(crate) fn set_mark(column: &mut Column, as_timestamp: bool) {
    column.metadata.shift_remove(MARK);
    if as_timestamp && retype(&mut column.kind.clone(), TIMESTAMP_NTZ, TIMESTAMP) {
        column.metadata.insert(MARK.to_owned(), true.into());
    }
}

/// Gives the marked columns the type that the table has.
pub(crate) fn to_stored(columns: &mut [Column]) {
    columns.iter_mut().for_each(|column| retype_marked(column, TIMESTAMP_NTZ, TIMESTAMP));
}

fn retype_marked(column: &mut Column, from: &str, to: &str) {
    if column.metadata.contains_key(MARK) {
        retype(&mut column.kind, from, to);
    }
    column.kind.for_each_field(&mut |field| retype_marked(field, from, to));
}

/// Replaces a primitive type outside structs, and tells whether it was there.
fn retype(kind: &mut Kind, from: &str, to: &str) -> bool {
    match kind {
        Kind::Primitive(name) if name == from => {
            *name = to.to_owned();
            true
        }
        Kind::Array { element_type, .. } => retype(element_type, from, to),
        Kind::Map { key_type, value_type, .. } => retype(key_type, from, to) | retype(value_type, from, to),
        Kind::Primitive(_) | Kind::Struct { .. } => false,
    }
}

impl Layout {
    /// The columns with the types that rows are delivered in.
    pub(crate) fn delivered_columns(&self) -> Vec<Column> {
        let mut columns = self.columns().to_vec();
        columns.iter_mut().for_each(|column| retype_marked(column, TIMESTAMP, TIMESTAMP_NTZ));
        columns
    }

    /// Like [`schema`](Self::schema), with the types that rows are delivered in.
    pub(crate) fn delivered_schema(&self) -> Result<SchemaRef> {
        to_schema(&self.delivered_columns())
    }

    /// `delivered`, with the table's types for the marked columns.
    pub(crate) fn stored_schema(&self, delivered: &SchemaRef) -> SchemaRef {
        if self.columns_with(MARK).is_empty() {
            return delivered.clone();
        }
        let stored =
            |field: &FieldRef| match self.schema.fields().iter().find(|own| same_name(own.name(), field.name())) {
                Some(own) => Arc::new(field.as_ref().clone().with_data_type(own.data_type().clone())),
                None => field.clone(),
            };
        Arc::new(Schema::new(delivered.fields().iter().map(stored).collect::<Fields>()))
    }
}
