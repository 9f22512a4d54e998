//! The leaves of a schema, in the order of a Parquet file's columns.

use std::sync::Arc;

use highwater_core::arrow::datatypes::{DataType, FieldRef, Fields};

/// One stored column.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Leaf {
    /// The names of the Arrow fields that lead to it.
    pub path: Vec<String>,
    /// Its Arrow field.
    pub field: FieldRef,
    /// It lies inside a list or a map.
    pub repeated: bool,
}

pub(super) fn leaves(fields: &Fields) -> Vec<Leaf> {
    let mut found = Vec::new();
    for field in fields {
        collect(field, &mut Vec::new(), false, &mut found);
    }
    found
}

fn collect(field: &FieldRef, path: &mut Vec<String>, repeated: bool, found: &mut Vec<Leaf>) {
    path.push(field.name().clone());
    match field.data_type() {
        DataType::Struct(children) => children.iter().for_each(|child| collect(child, path, repeated, found)),
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => collect(item, path, true, found),
        _ => found.push(Leaf { path: path.clone(), field: field.clone(), repeated }),
    }
    path.pop();
}

/// Gives each leaf, in order, the type that `retype` returns for it.
pub(super) fn with_leaf_types(field: &FieldRef, retype: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(children) => {
            DataType::Struct(children.iter().map(|child| with_leaf_types(child, retype)).collect())
        }
        DataType::List(item) => DataType::List(with_leaf_types(item, retype)),
        DataType::Map(entries, sorted) => DataType::Map(with_leaf_types(entries, retype), *sorted),
        leaf => retype(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}
