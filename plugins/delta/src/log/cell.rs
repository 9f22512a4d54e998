//! One value of an Arrow array as input for serde, so that a checkpoint's rows give the actions that a commit's lines do.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use serde::de::value::{Error, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, IntoDeserializer, Visitor};

/// It reads as a commit file would spell it. A type that no action has reads as NULL.
#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub array: &'a dyn Array,
    pub row: usize,
}

impl Cell<'_> {
    /// Where the items of this list or map are.
    fn items(&self, offsets: &[i32]) -> Range<usize> {
        offsets[self.row] as usize..offsets[self.row + 1] as usize
    }
}

impl<'a> Deserializer<'a> for Cell<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self { array, row } = self;
        if array.is_null(row) {
            return visitor.visit_unit();
        }
        match array.data_type() {
            DataType::Boolean => visitor.visit_bool(array.as_boolean().value(row)),
            DataType::Int32 => visitor.visit_i32(array.as_primitive::<Int32Type>().value(row)),
            DataType::Int64 => visitor.visit_i64(array.as_primitive::<Int64Type>().value(row)),
            DataType::Utf8 => visitor.visit_borrowed_str(array.as_string::<i32>().value(row)),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let items = self.items(list.offsets()).map(|row| Self { array: list.values(), row });
                visitor.visit_seq(SeqDeserializer::new(items))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let entry = |row| (Self { array: map.keys(), row }, Self { array: map.values(), row });
                visitor.visit_map(MapDeserializer::new(self.items(map.offsets()).map(entry)))
            }
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                let present = members.filter(|(_, array)| array.is_valid(row));
                visitor.visit_map(MapDeserializer::new(
                    present.map(|(field, array)| (field.name().as_str(), Self { array, row })),
                ))
            }
            _ => visitor.visit_unit(),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.array.is_null(self.row) || self.array.data_type().is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq
        tuple tuple_struct map struct enum identifier
    }
}

impl<'a> IntoDeserializer<'a, Error> for Cell<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
