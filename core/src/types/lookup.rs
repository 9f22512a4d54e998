//! Finding a column by the name that a user wrote.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema};

use crate::Error;
use crate::config::{did_you_mean, nearest};

/// Whether two names differ at most in letter case.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

/// The field with this spelling, or else the first that differs only in letter case.
pub(crate) fn position(fields: &Fields, name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name() == name);
    exact.or_else(|| fields.iter().position(|field| same_name(field.name(), name)))
}

/// For each of `wanted`, its place in `among`. Equal spellings pair first, then what is left pairs across letter case.
pub(crate) fn counterparts(wanted: &Fields, among: &Fields) -> Vec<Option<usize>> {
    if wanted.len() <= among.len() && wanted.iter().zip(among).all(|(a, b)| a.name() == b.name()) {
        return (0..wanted.len()).map(Some).collect();
    }
    let mut free: HashMap<_, _> = among.iter().enumerate().rev().map(|(index, field)| (field.name(), index)).collect();
    let exact: Vec<_> = wanted.iter().map(|field| free.remove(field.name())).collect();
    let mut free: Vec<_> = free.into_iter().collect();
    free.sort_by_key(|(_, index)| std::cmp::Reverse(*index));
    let mut free: HashMap<_, _> = free.into_iter().map(|(name, index)| (name.to_lowercase(), index)).collect();
    exact
        .into_iter()
        .zip(wanted)
        .map(|(exact, field)| exact.or_else(|| free.remove(&field.name().to_lowercase())))
        .collect()
}

/// The indices that lead to `path`. A name that contains a dot comes before a step into a struct.
fn route(fields: &Fields, path: &str) -> Option<Vec<usize>> {
    if let Some(index) = position(fields, path) {
        return Some(vec![index]);
    }
    path.match_indices('.').find_map(|(dot, _)| {
        let index = position(fields, &path[..dot])?;
        let DataType::Struct(children) = fields[index].data_type() else { return None };
        Some([vec![index], route(children, &path[dot + 1..])?].concat())
    })
}

/// The field at a name or a dotted path. The same spelling wins over one that differs in letter case.
pub fn field(schema: &Schema, path: &str) -> Option<FieldRef> {
    let route = route(schema.fields(), path)?;
    route[1..].iter().try_fold(schema.fields()[route[0]].clone(), |parent, &index| match parent.data_type() {
        DataType::Struct(children) => Some(children[index].clone()),
        _ => None,
    })
}

/// The values of [`field`]. They are NULL wherever a struct on the way is.
pub fn column(batch: &RecordBatch, path: &str) -> Option<ArrayRef> {
    let route = route(batch.schema_ref().fields(), path)?;
    route[1..].iter().try_fold(batch.column(route[0]).clone(), |parent, &index| {
        Some(masked(parent.as_struct_opt()?.column(index), parent.nulls()))
    })
}

/// `array`, with NULL wherever `nulls` has it.
pub(super) fn masked(array: &ArrayRef, nulls: Option<&NullBuffer>) -> ArrayRef {
    if nulls.is_none_or(|nulls| nulls.null_count() == 0) || array.data_type().is_null() {
        return array.clone();
    }
    let data = array.to_data().into_builder().nulls(NullBuffer::union(nulls, array.nulls())).build();
    data.map_or_else(|_| array.clone(), make_array)
}

/// The error for a column that `schema` lacks. `role` says what it was wanted as, such as `watermark column`.
pub fn missing(role: &str, name: &str, schema: &Schema) -> Error {
    const MOST_LISTED: usize = 30;
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let sibling = name.rsplit_once('.').and_then(|(parent, child)| match field(schema, parent)?.data_type() {
        DataType::Struct(fields) => Some(format!("{parent}.{}", nearest(child, fields.iter().map(|it| &**it.name()))?)),
        _ => None,
    });
    let guess = did_you_mean(sibling.as_deref().or_else(|| nearest(name, names())));
    let more = if schema.fields().len() > MOST_LISTED { ", ..." } else { "" };
    let listed = names().take(MOST_LISTED).collect::<Vec<_>>().join(", ");
    Error::data(format!("the {role} `{name}` does not exist"))
        .with_hint(format!("{guess}The columns are: {listed}{more}"))
}
