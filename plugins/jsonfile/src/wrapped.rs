//! Telling that the only object of a file is a whole table rather than one row.

use highwater_core::arrow::datatypes::{DataType, FieldRef, Fields};

/// How an object holds many rows.
pub(crate) enum Wrapped {
    /// In a list of objects, at this path.
    List(String),
    /// In a layout of pandas' `to_json` that has no such list.
    Frame,
}

impl Wrapped {
    pub fn of(fields: &Fields) -> Option<Self> {
        let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
        // In pandas' `orient="table"`, the first list describes the columns.
        let searched = if names == ["schema", "data"] { &fields[1..] } else { &fields[..] };
        if let Some(path) = list_of_objects(searched) {
            return Some(Self::List(path));
        }
        let is_column = |field: &FieldRef| matches!(field.data_type(), DataType::Struct(cells) if are_numbered(cells));
        let is_by_column = !fields.is_empty() && fields.iter().all(is_column);
        let is_split = matches!(names[..], ["columns", "index", "data"] | ["columns", "data"]);
        (is_by_column || are_numbered(fields) || is_split).then_some(Self::Frame)
    }
}

/// The path of the first list of objects.
fn list_of_objects(fields: &[FieldRef]) -> Option<String> {
    fields.iter().find_map(|field| match field.data_type() {
        DataType::List(item) if matches!(item.data_type(), DataType::Struct(_)) => Some(field.name().clone()),
        DataType::Struct(inner) => Some(format!("{}.{}", field.name(), list_of_objects(inner)?)),
        _ => None,
    })
}

/// Whether the keys could be row numbers.
fn are_numbered(fields: &Fields) -> bool {
    !fields.is_empty() && fields.iter().all(|field| field.name().parse::<i64>().is_ok())
}
