//! Reading `variant` columns as JSON text.
//!
//! A file stores a variant as a struct of two binary fields, `metadata` and `value`. If it is shredded, parts of the value
//! are in typed columns under `typed_value`.

mod encoding;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use highwater_core::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StringBuilder, StructArray,
};
use highwater_core::arrow::compute::cast;
use highwater_core::arrow::datatypes::{DataType, FieldRef, Fields};
use highwater_core::types::MAX_DEPTH;
use highwater_core::{Error, Result};
use parquet_variant::{EMPTY_VARIANT_METADATA, Variant};
use parquet_variant_compute::{VariantArray, unshred_variant};
use parquet_variant_json::VariantToJson;

use self::encoding::{Names, Node, Part};
use crate::schema::same_name;

/// The most text that the variants of one column may give in a batch.
const MOST_TEXT_BYTES: usize = 1 << 30;

// The first byte of a scalar.
const NULL: u8 = 0;
const DATE: u8 = 11 << 2;
const UUID: u8 = 20 << 2;

/// `batch`, with JSON text in place of each variant. Those are the structs where `wanted` has text.
pub(crate) fn to_json(batch: RecordBatch, wanted: &Fields) -> Result<RecordBatch> {
    Ok(convert_struct(&batch.into(), wanted)?.into())
}

fn convert_struct(array: &StructArray, wanted: &Fields) -> Result<StructArray> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, column) in array.fields().iter().zip(array.columns()) {
        let column = match wanted.iter().find(|wanted| same_name(wanted.name(), field.name())) {
            Some(wanted) => {
                convert(column, wanted.data_type()).map_err(|error| error.at(format!("`{}`", field.name())))?
            }
            None => column.clone(),
        };
        fields.push(with_type_of(field, &column));
        columns.push(column);
    }
    Ok(StructArray::try_new_with_length(fields.into(), columns, array.nulls().cloned(), array.len())?)
}

fn convert(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    Ok(match (array.data_type(), wanted) {
        (DataType::Struct(_), DataType::Utf8) => {
            // The decoder has assertions that a damaged value can reach.
            let decoded = catch_unwind(AssertUnwindSafe(|| decode(array)));
            decoded.unwrap_or_else(|_| Err(damaged("it cannot be decoded")))?
        }
        (DataType::Struct(_), DataType::Struct(wanted)) => Arc::new(convert_struct(array.as_struct(), wanted)?),
        (DataType::List(_), DataType::List(wanted)) => {
            let (item, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            let items = convert(&items, wanted.data_type())?;
            Arc::new(ListArray::try_new(with_type_of(&item, &items), offsets, items, nulls)?)
        }
        (DataType::Map(..), DataType::Map(wanted, _)) => {
            let (entry, offsets, entries, nulls, sorted) = array.as_map().clone().into_parts();
            let DataType::Struct(wanted) = wanted.data_type() else { return Ok(array.clone()) };
            // Writers differ in what they call a map's key and value.
            let pair = entries.fields().iter().zip(wanted);
            let wanted = pair.map(|(stored, wanted)| wanted.as_ref().clone().with_name(stored.name())).collect();
            let entries = convert_struct(&entries, &wanted)?;
            Arc::new(MapArray::try_new(with_type_of(&entry, &entries), offsets, entries, nulls, sorted)?)
        }
        _ => array.clone(),
    })
}

fn with_type_of(field: &FieldRef, array: &dyn Array) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(array.data_type().clone()))
}

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::data(format!("a variant is damaged: {reason}"))
}

fn decode(stored: &ArrayRef) -> Result<ArrayRef> {
    check_stored_values(stored)?;
    let variants = VariantArray::try_new(stored).and_then(|variants| unshred_variant(&variants)).map_err(damaged)?;
    let metadata = cast(variants.metadata_column(), &DataType::Binary)?;
    let values = cast(variants.value_column(), &DataType::Binary)?;
    let (metadata, values) = (metadata.as_binary::<i32>(), values.as_binary::<i32>());
    let mut texts = StringBuilder::new();
    for row in 0..stored.len() {
        if stored.is_null(row) {
            texts.append_null();
            continue;
        }
        let value = if values.is_valid(row) { values.value(row) } else { &[NULL] };
        let names = Names::of(metadata.value(row)).ok_or_else(|| damaged("its metadata cannot be read"))?;
        let mut json = Json { names, text: Vec::new(), room: MOST_TEXT_BYTES - texts.values_slice().len() };
        json.write(value)?;
        texts.append_value(String::from_utf8(json.text).map_err(damaged)?);
    }
    Ok(Arc::new(texts.finish()))
}

/// The text of one variant, as it is written.
struct Json<'a> {
    names: Names<'a>,
    text: Vec<u8>,
    /// How long the text may get.
    room: usize,
}

impl Json<'_> {
    fn write(&mut self, value: &[u8]) -> Result<()> {
        match Node::of(value)? {
            Node::Scalar => {
                let scalar = Variant::try_new_with_metadata(EMPTY_VARIANT_METADATA, value).map_err(damaged)?;
                scalar.to_json(&mut self.text).map_err(damaged)?;
            }
            Node::Array(items) => self.write_parts(b'[', &items, b']')?,
            Node::Object(members) => self.write_parts(b'{', &members, b'}')?,
        }
        if self.text.len() > self.room {
            return Err(Error::data("the variants of one batch come to more than 1 GiB of JSON"));
        }
        Ok(())
    }

    fn write_parts(&mut self, open: u8, parts: &[Part], close: u8) -> Result<()> {
        self.text.push(open);
        for (index, part) in parts.iter().enumerate() {
            if index > 0 {
                self.text.push(b',');
            }
            if let Some(id) = part.name {
                let name = self.names.get(id).ok_or_else(|| damaged("a key is not in its metadata"))?;
                serde_json::to_writer(&mut self.text, name)?;
                self.text.push(b':');
            }
            self.write(part.value)?;
        }
        self.text.push(close);
        Ok(())
    }
}

/// Checks each field called `value`, of which a shredded variant has one at every level.
fn check_stored_values(array: &ArrayRef) -> Result<()> {
    if let Some(list) = array.as_list_opt::<i32>() {
        return check_stored_values(list.values());
    }
    let Some(group) = array.as_struct_opt() else { return Ok(()) };
    if let Some(values) = group.column_by_name("value").and_then(|values| values.as_binary_opt::<i32>()) {
        values.iter().flatten().try_for_each(|value| check_value(value, 0, &mut value.len()))?;
    }
    group.columns().iter().try_for_each(check_stored_values)
}

/// The decoder recurses without a limit, so this refuses a value that nests too deeply. Each part of a sound value has a
/// byte of its own, so one with more than `parts_left` has parts that overlap, and could expand without bound.
fn check_value(value: &[u8], depth: usize, parts_left: &mut usize) -> Result<()> {
    let (Node::Array(parts) | Node::Object(parts)) = Node::of(value)? else { return check_scalar(value) };
    if depth == MAX_DEPTH {
        return Err(Error::data(format!("a variant nests deeper than {MAX_DEPTH} levels"))
            .with_hint("flatten that value in the source table, or store it there as a string of JSON"));
    }
    for part in parts {
        *parts_left = parts_left.checked_sub(1).ok_or_else(|| damaged("its parts overlap"))?;
        check_value(part.value, depth + 1, parts_left)?;
    }
    Ok(())
}

/// Refuses the scalars on which the decoder panics.
fn check_scalar(value: &[u8]) -> Result<()> {
    match *value {
        [DATE, a, b, c, d, ..] => {
            let days = i32::from_le_bytes([a, b, c, d]);
            match chrono::DateTime::from_timestamp(i64::from(days) * 86_400, 0) {
                Some(_) => Ok(()),
                None => Err(Error::data(format!("a variant holds a date that is out of range: day {days} from 1970"))),
            }
        }
        [UUID, ref bytes @ ..] if bytes.len() < 16 => Err(damaged("a UUID is cut short")),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use highwater_core::arrow::array::BinaryArray;

    use super::*;

    /// A dictionary with the one name `a`.
    const METADATA: &[u8] = b"\x01\x01\x00\x01a";

    fn json(value: &[u8]) -> Result<String> {
        let column = |bytes: &[u8]| Arc::new(BinaryArray::from_vec(vec![bytes])) as ArrayRef;
        let stored = StructArray::try_from(vec![("value", column(value)), ("metadata", column(METADATA))]).unwrap();
        Ok(convert(&(Arc::new(stored) as ArrayRef), &DataType::Utf8)?.as_string::<i32>().value(0).to_owned())
    }

    /// NULL inside so many arrays.
    fn nested(depth: usize) -> Vec<u8> {
        let wrap =
            |inner: Vec<u8>, _| [&[0x0f, 1, 0, 0, 0, 0], &(inner.len() as u32).to_le_bytes()[..], &inner].concat();
        (0..depth).fold(vec![0], wrap)
    }

    #[test]
    fn a_value_may_nest_up_to_the_limit() {
        assert_eq!(json(&nested(MAX_DEPTH)).unwrap(), format!("{}null{}", "[".repeat(128), "]".repeat(128)));
        for depth in [MAX_DEPTH + 1, 10_000] {
            assert!(json(&nested(depth)).unwrap_err().message().contains("128 levels"));
        }
    }

    #[test]
    fn members_that_share_their_bytes_are_refused() {
        let twice = |inner: Vec<u8>, _| [&[0x02, 2, 0, 0, 0, 0, inner.len() as u8], &inner[..]].concat();
        assert!(json(&(0..30).fold(vec![0], twice)).unwrap_err().message().contains("overlap"));
    }

    #[test]
    fn a_damaged_value_is_an_error_or_still_json() {
        let whole = b"\x02\x01\x00\x00\x0a\x03\x02\x00\x02\x05\x0c\x07\x09hi";
        assert_eq!(json(whole).unwrap(), r#"{"a":[7,"hi"]}"#);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let mut value = whole[..random.usize(1..=whole.len())].to_vec();
            let at = random.usize(..value.len());
            value[at] = random.u8(..);
            if let Ok(text) = json(&value) {
                assert!(serde_json::from_str::<serde_json::Value>(&text).is_ok(), "{value:?} gave {text}");
            }
        }
    }
}
