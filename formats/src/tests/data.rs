//! Random tables of every storable type.

use std::sync::Arc;

use fastrand::Rng;
use highwater_core::arrow::array::*;
use highwater_core::arrow::buffer::{NullBuffer, OffsetBuffer};
use highwater_core::arrow::compute::{cast, nullif};
use highwater_core::arrow::datatypes::{DataType, Field, Fields, TimeUnit};

pub fn flat_types() -> Vec<DataType> {
    use DataType::*;
    let times = [None, Some("UTC".into())].map(|zone| Timestamp(TimeUnit::Microsecond, zone));
    let decimals = [(1, 0), (9, 2), (18, 4), (20, 0), (38, 10)].map(|(digits, scale)| Decimal128(digits, scale));
    [Boolean, Int8, Int16, Int32, Int64, Float32, Float64, Date32, Utf8, Utf8, Binary]
        .into_iter()
        .chain(times)
        .chain(decimals)
        .collect()
}

fn any_type(random: &mut Rng, depth: usize) -> DataType {
    let child = |name: &str, random: &mut Rng| Field::new(name, any_type(random, depth + 1), true);
    match random.usize(..8 + depth * 8) {
        0 | 1 => DataType::Struct(["a", "b.c"].map(|name| child(name, random)).into_iter().collect()),
        2 => DataType::List(Arc::new(child("element", random))),
        3 => {
            let entry = Fields::from(vec![Field::new("key", DataType::Int64, false), child("value", random)]);
            DataType::Map(Arc::new(Field::new("key_value", DataType::Struct(entry), false)), false)
        }
        _ => random.choice(flat_types()).unwrap(),
    }
}

/// A slice of a larger batch, with a column of each of `types` and two of any type.
pub fn table(random: &mut Rng, mut types: Vec<DataType>, rows: usize) -> RecordBatch {
    types.extend([any_type(random, 0), any_type(random, 0)]);
    let skipped = random.usize(..10);
    let columns = types.iter().enumerate().map(|(index, data_type)| {
        let array = column(random, data_type, rows + skipped);
        let nullable = array.null_count() > 0 || random.bool();
        (format!("c{index}"), array, nullable)
    });
    RecordBatch::try_from_iter_with_nullable(columns).unwrap().slice(skipped, rows)
}

/// Few, many, sorted, in runs, or first few and then many.
fn numbers(random: &mut Rng, rows: usize) -> Vec<i64> {
    let (shape, spread) = (random.u8(..6), 1_i64 << random.u32(..62));
    let number = |row: i64| match shape {
        0 => random.i64(..),
        1 => random.i64(-spread..spread),
        2 => random.i64(-3..3),
        3 => spread + row / 3,
        4 => row / 100,
        _ => random.i64(0..=(row - rows as i64 / 2).max(2)),
    };
    (0..rows as i64).map(number).collect()
}

fn column(random: &mut Rng, data_type: &DataType, rows: usize) -> ArrayRef {
    let share = [0.0, 0.0, 0.01, 0.5, 0.99, 1.0][random.usize(..6)];
    let present = NullBuffer::from_iter((0..rows).map(|_| random.f64() >= share));
    let numbers = numbers(random, rows).into_iter();
    let offsets =
        OffsetBuffer::<i32>::from_lengths(present.iter().map(|present| if present { random.usize(..3) } else { 0 }));
    let items = offsets[rows] as usize;
    let nan = if random.bool() { f64::NAN } else { f64::INFINITY };
    let float = |number| [-0.0, 0.0, nan].get(number as usize).copied().unwrap_or(number as f64 / 100.0);
    let values: ArrayRef = match data_type {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(numbers.map(|number| Some(number & 1 == 1)))),
        DataType::Int8 => Arc::new(Int8Array::from_iter_values(numbers.map(|number| number as i8))),
        DataType::Int16 => Arc::new(Int16Array::from_iter_values(numbers.map(|number| number as i16))),
        DataType::Int32 | DataType::Date32 => {
            Arc::new(Int32Array::from_iter_values(numbers.map(|number| number as i32)))
        }
        DataType::Float32 | DataType::Float64 => Arc::new(Float64Array::from_iter_values(numbers.map(float))),
        &DataType::Decimal128(digits, scale) => {
            let values =
                numbers.map(|number| i128::from(number).pow(3 - u32::from(number.unsigned_abs() > 1 << 40) * 2));
            let values = Decimal128Array::from_iter_values(values.map(|value| value % 10_i128.pow(digits.into())));
            Arc::new(values.with_precision_and_scale(digits, scale).unwrap())
        }
        DataType::Utf8 | DataType::Binary => {
            let prefix =
                ["", "a", "é", "\u{10ffff}", "\0"][random.usize(..5)].repeat([0, 1, 12, 31, 70][random.usize(..5)]);
            let text = |number: i64| {
                if number == 1 {
                    String::new()
                } else {
                    format!("{prefix}{number}{}", "\0".repeat(number as usize % 3))
                }
            };
            Arc::new(StringArray::from_iter_values(numbers.map(text)))
        }
        DataType::Struct(fields) => {
            let children = fields.iter().map(|field| column(random, field.data_type(), rows)).collect();
            return Arc::new(StructArray::new(fields.clone(), children, Some(present)));
        }
        DataType::List(item) => {
            return Arc::new(ListArray::new(
                item.clone(),
                offsets,
                column(random, item.data_type(), items),
                Some(present),
            ));
        }
        DataType::Map(entry, _) => {
            let DataType::Struct(fields) = entry.data_type() else { unreachable!() };
            let keys = Arc::new(Int64Array::from_iter_values(0..items as i64));
            let entries =
                StructArray::new(fields.clone(), vec![keys, column(random, fields[1].data_type(), items)], None);
            return Arc::new(MapArray::new(entry.clone(), offsets, entries, Some(present), false));
        }
        _ => Arc::new(Int64Array::from_iter_values(numbers)),
    };
    let values = match data_type {
        DataType::Timestamp(..) => {
            make_array(values.to_data().into_builder().data_type(data_type.clone()).build().unwrap())
        }
        _ => cast(&values, data_type).unwrap(),
    };
    nullif(&values, &BooleanArray::from(!present.inner())).unwrap()
}
