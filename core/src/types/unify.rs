//! Finding one type for the values of several splits.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields};

use super::Binding;
use super::lookup::counterparts;
use super::storable::{list_of, map_of, map_types, settled};

/// The narrowest type for the values of two [storable](super::storable) types. Numbers go from integers over `Float64`
/// to `Decimal128`, structs join their fields, and what has nothing else in common becomes `Utf8`.
pub fn unify(a: &DataType, b: &DataType) -> DataType {
    use DataType::*;
    match (a, b) {
        (Null, other) | (other, Null) => other.clone(),
        (Struct(a), Struct(b)) => Struct(join(a, b)),
        (List(a), List(b)) => List(widen(a, b.data_type())),
        (Map(..), Map(..)) => match (map_types(a), map_types(b)) {
            (Some(a), Some(b)) => map_of(unify(a.0, b.0), unify(a.1, b.1)),
            _ => Utf8,
        },
        _ if a == b => a.clone(),
        _ if a.is_integer() && b.is_integer() => if a.primitive_width() > b.primitive_width() { a } else { b }.clone(),
        (Decimal128(_, scale), other) | (other, Decimal128(_, scale)) if other.is_floating() => {
            Decimal128(DECIMAL128_MAX_PRECISION, *scale)
        }
        (Timestamp(..), Timestamp(unit, _)) => Timestamp(*unit, Some("UTC".into())),
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        (Binary, Utf8) | (Utf8, Binary) => Binary,
        _ => match (digits(a), digits(b)) {
            (Some((whole_a, scale_a)), Some((whole_b, scale_b))) => {
                let scale = scale_a.max(scale_b);
                Decimal128((whole_a.max(whole_b) + scale as u8).min(DECIMAL128_MAX_PRECISION), scale)
            }
            _ if a.is_numeric() && b.is_numeric() => Float64,
            _ => Utf8,
        },
    }
}

/// The digits before and after the point of an exact number.
fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    match data_type {
        DataType::Int8 => Some((3, 0)),
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((precision.saturating_sub(scale.unsigned_abs()), *scale)),
        _ => None,
    }
}

/// `known`, widened for values of `seen` as far as its [`Binding`] lets it.
pub(crate) fn widen(known: &FieldRef, seen: &DataType) -> FieldRef {
    let data_type = match (known.data_type(), seen) {
        (DataType::Struct(_), DataType::Struct(_)) | (DataType::List(_), DataType::List(_)) => {
            unify(known.data_type(), seen)
        }
        // A dotted path does not say where it crosses a list.
        (DataType::Struct(_), DataType::List(item)) if Binding::is_path(known) => {
            let item = widen(known, item.data_type());
            return Arc::new(Field::new(known.name(), list_of(item.data_type().clone()), true));
        }
        _ if Binding::of(known) != Binding::Open => return known.clone(),
        _ => unify(known.data_type(), seen),
    };
    if &data_type == known.data_type() {
        return known.clone();
    }
    Arc::new(known.as_ref().clone().with_data_type(data_type))
}

/// The fields of `known`, widened for `seen`, and then those that only `seen` has.
pub(crate) fn join(known: &Fields, seen: &Fields) -> Fields {
    let mut joined = known.to_vec();
    for (field, counterpart) in seen.iter().zip(counterparts(seen, known)) {
        match counterpart {
            Some(index) => joined[index] = widen(&joined[index], field.data_type()),
            None => joined.push(field.clone()),
        }
    }
    joined.into()
}

/// Whether rows that were written as `old` read right under `new`, which only adds to it.
fn only_adds(old: &DataType, new: &DataType) -> bool {
    match (old, new) {
        (DataType::Null, _) => true,
        _ if old == new => true,
        // An empty list or object was left out, and would read as NULL.
        _ if settled(old).is_none() => settled(new).is_none(),
        (DataType::Struct(old), DataType::Struct(new)) => only_adds_fields(old, new),
        (DataType::List(old), DataType::List(new)) => only_adds(old.data_type(), new.data_type()),
        _ => false,
    }
}

/// [`only_adds`] for each field.
pub(crate) fn only_adds_fields(old: &Fields, new: &Fields) -> bool {
    old.iter().zip(counterparts(old, new)).all(|(old, counterpart)| match counterpart.map(|index| &new[index]) {
        Some(new) => old.name() == new.name() && only_adds(old.data_type(), new.data_type()),
        None => settled(old.data_type()).is_none(),
    })
}
