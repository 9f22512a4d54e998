//! Columns that grow a block at a time, straight in the buffers that Arrow takes over.

use std::mem;
use std::sync::Arc;

use highwater_core::Result;
use highwater_core::arrow::array::{ArrayRef, BinaryArray, ListArray, PrimitiveArray, StringArray, StructArray};
use highwater_core::arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use highwater_core::arrow::datatypes::{
    self as arrow, ArrowPrimitiveType, DataType, Decimal128Type, Fields, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type,
};

use super::field::{Block, Field, Findings};
use super::placement::{ABSENT, RECORD_FRAME, Slot};
use super::vector;
use crate::value::swar::Shortcut;
use crate::value::{FloatReader, NumberReader, TextReader};

/// An empty one is the template that each split clones.
#[derive(Debug, Clone)]
pub(super) struct Column {
    pub name: String,
    pub data_type: DataType,
    values: Values,
    nulls: Nulls,
    rows: usize,
}

#[derive(Debug, Clone)]
enum Values {
    Number(Arc<Field>, Arc<NumberReader>, Integers),
    Float(Arc<Field>, FloatReader, Vec<f64>),
    /// Without a reader, the bytes as they are.
    Text(Arc<Field>, Option<TextReader>, Strings),
    Struct {
        frame: usize,
        fields: Fields,
        children: Vec<Column>,
    },
    List {
        list: usize,
        offsets: Vec<i32>,
        item: Box<Column>,
    },
}

#[derive(Debug, Clone)]
enum Integers {
    Short(Vec<i16>),
    Int(Vec<i32>),
    Long(Vec<i64>),
    Decimal(Vec<i128>),
}

#[derive(Debug, Clone)]
pub(super) struct Strings {
    pub bytes: Vec<u8>,
    pub offsets: Vec<i32>,
}

/// Costs nothing for a row that is not NULL.
#[derive(Debug, Clone, Default)]
struct Nulls(Vec<u8>);

impl Nulls {
    fn set(&mut self, row: usize) {
        if self.0.len() <= row / 8 {
            self.0.resize(row / 8 + 64, 0xFF);
        }
        self.0[row / 8] &= !(1 << (row % 8));
    }

    fn finish(&mut self, rows: usize) -> Option<NullBuffer> {
        let mut bits = Some(mem::take(&mut self.0)).filter(|bits| !bits.is_empty())?;
        bits.resize(rows.div_ceil(8), 0xFF);
        Some(NullBuffer::new(BooleanBuffer::new(bits.into(), 0, rows)))
    }
}

impl Column {
    fn new(name: &str, data_type: DataType, values: Values) -> Self {
        Self { name: name.to_owned(), data_type, values, nulls: Nulls::default(), rows: 0 }
    }

    pub fn number(name: &str, data_type: DataType, field: Field, reader: NumberReader) -> Self {
        let integers = match data_type {
            DataType::Int16 => Integers::Short(Vec::new()),
            DataType::Int32 => Integers::Int(Vec::new()),
            DataType::Int64 => Integers::Long(Vec::new()),
            _ => Integers::Decimal(Vec::new()),
        };
        Self::new(name, data_type, Values::Number(field.into(), reader.into(), integers))
    }

    pub fn float(name: &str, data_type: DataType, field: Field, reader: FloatReader) -> Self {
        Self::new(name, data_type, Values::Float(field.into(), reader, Vec::new()))
    }

    pub fn text(name: &str, field: Field, reader: Option<TextReader>) -> Self {
        let data_type = if reader.is_some() { DataType::Utf8 } else { DataType::Binary };
        Self::new(name, data_type, Values::Text(field.into(), reader, Strings { bytes: Vec::new(), offsets: vec![0] }))
    }

    /// NULL wherever `frame` is absent.
    pub fn group(name: &str, frame: usize, children: Vec<Self>) -> Self {
        let fields: Fields = children.iter().map(Self::field).collect();
        Self::new(name, DataType::Struct(fields.clone()), Values::Struct { frame, fields, children })
    }

    pub fn list(list: usize, item: Self) -> Self {
        let (name, data_type) = (item.name.clone(), DataType::new_list(item.data_type.clone(), true));
        Self::new(&name, data_type, Values::List { list, offsets: vec![0], item: Box::new(item) })
    }

    pub fn field(&self) -> arrow::Field {
        arrow::Field::new(&self.name, self.data_type.clone(), true)
    }

    /// Adds a value for each of its slots in the block.
    pub fn append(&mut self, block: &Block<'_>, findings: &mut Findings) {
        let (first_row, nulls) = (self.rows, &mut self.nulls);
        self.rows += match &mut self.values {
            Values::Number(field, reader, integers) => {
                let run = Run { field, block, findings, nulls, first_row };
                match integers {
                    Integers::Short(out) => run.numbers(reader, out, |value| value as i16),
                    Integers::Int(out) => run.numbers(reader, out, |value| value as i32),
                    Integers::Long(out) => run.numbers(reader, out, |value| value as i64),
                    Integers::Decimal(out) => run.numbers(reader, out, |value| value),
                }
            }
            Values::Float(field, reader, out) => Run { field, block, findings, nulls, first_row }.floats(reader, out),
            Values::Text(field, reader, out) => {
                Run { field, block, findings, nulls, first_row }.text(reader.as_ref(), out)
            }
            Values::Struct { frame, children, .. } => {
                children.iter_mut().for_each(|child| child.append(block, findings));
                let slots = &block.placement.slots[*frame];
                if *frame != RECORD_FRAME {
                    let absent = slots.iter().enumerate().filter(|(_, slot)| slot.record == ABSENT);
                    absent.for_each(|(index, _)| nulls.set(first_row + index));
                }
                slots.len()
            }
            Values::List { list, offsets, item } => {
                let (lengths, mut end) = (&block.placement.lengths[*list], item.rows as i32);
                for (index, length) in lengths.iter().enumerate() {
                    match length {
                        Some(length) => end += *length as i32,
                        None => nulls.set(first_row + index),
                    }
                    offsets.push(end);
                }
                item.append(block, findings);
                lengths.len()
            }
        };
    }

    /// Hands over the values so far, and starts afresh.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let nulls = self.nulls.finish(mem::take(&mut self.rows));
        let data_type = &self.data_type;
        Ok(match &mut self.values {
            Values::Number(_, _, Integers::Short(values)) => primitive::<Int16Type>(take(values), nulls, data_type),
            Values::Number(_, _, Integers::Int(values)) => primitive::<Int32Type>(take(values), nulls, data_type),
            Values::Number(_, _, Integers::Long(values)) => primitive::<Int64Type>(take(values), nulls, data_type),
            Values::Number(_, _, Integers::Decimal(values)) => {
                primitive::<Decimal128Type>(take(values), nulls, data_type)
            }
            Values::Float(_, _, values) if *data_type == DataType::Float32 => {
                primitive::<Float32Type>(values.drain(..).map(|value| value as f32).collect(), nulls, data_type)
            }
            Values::Float(_, _, values) => primitive::<Float64Type>(take(values), nulls, data_type),
            Values::Text(_, None, Strings { bytes, offsets }) => {
                Arc::new(BinaryArray::try_new(take_offsets(offsets), take(bytes).into(), nulls)?)
            }
            Values::Text(_, Some(_), Strings { bytes, offsets }) => {
                // SAFETY: `Run::text` adds one offset for each row, after a whole value. A value is ASCII from
                // `vector::append`, or UTF-8 from `TextReader::read`.
                Arc::new(unsafe { StringArray::new_unchecked(take_offsets(offsets), take(bytes).into(), nulls) })
            }
            Values::Struct { fields, children, .. } => {
                let children = children.iter_mut().map(Self::finish).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(fields.clone(), children, nulls)?)
            }
            Values::List { offsets, item, .. } => {
                let field = arrow::Field::new_list_field(item.data_type.clone(), true);
                Arc::new(ListArray::try_new(field.into(), take_offsets(offsets), item.finish()?, nulls)?)
            }
        })
    }
}

/// Leaves room for a next batch of about the same size, so that the buffer seldom has to move.
fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    mem::replace(values, Vec::with_capacity(values.capacity().min(4 * values.len())))
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}

fn primitive<T: ArrowPrimitiveType>(
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(data_type.clone()))
}

/// The decoding of one field in one block. Each method returns the rows that it added.
struct Run<'a> {
    field: &'a Field,
    block: &'a Block<'a>,
    findings: &'a mut Findings,
    nulls: &'a mut Nulls,
    first_row: usize,
}

impl<'a> Run<'a> {
    fn slots(&self) -> &'a [Slot] {
        &self.block.placement.slots[self.field.frame]
    }

    fn or_null<T: Default>(&mut self, index: usize, value: Option<T>) -> T {
        value.unwrap_or_else(|| {
            self.nulls.set(self.first_row + index);
            T::default()
        })
    }

    fn numbers<T>(self, reader: &NumberReader, out: &mut Vec<T>, narrow: impl Fn(i128) -> T) -> usize {
        match reader.shortcut(self.field.length).filter(|_| self.field.is_plain()) {
            Some(Shortcut::Zoned(zoned)) => self.numbers_by(reader, out, narrow, |data, at| zoned.read(data, at)),
            Some(Shortcut::Packed(packed)) => self.numbers_by(reader, out, narrow, |data, at| packed.read(data, at)),
            Some(Shortcut::Binary(binary)) => self.numbers_by(reader, out, narrow, |data, at| binary.read(data, at)),
            None => self.numbers_by(reader, out, narrow, |_, _| None),
        }
    }

    #[inline(never)]
    fn numbers_by<T>(
        mut self,
        reader: &NumberReader,
        out: &mut Vec<T>,
        narrow: impl Fn(i128) -> T,
        shortcut: impl Fn(&[u8], usize) -> Option<i64>,
    ) -> usize {
        let (field, data, slots) = (self.field, self.block.data, self.slots());
        out.extend(slots.iter().enumerate().map(|(index, slot)| {
            narrow(match field.whole_at(slot).and_then(|at| shortcut(data, at)) {
                Some(value) => value.into(),
                None => {
                    let value = field.value(self.block, slot, self.findings, |bytes| reader.read(bytes));
                    self.or_null(index, value)
                }
            })
        }));
        slots.len()
    }

    fn floats(mut self, reader: &FloatReader, out: &mut Vec<f64>) -> usize {
        let slots = self.slots();
        out.extend(slots.iter().enumerate().map(|(index, slot)| {
            let value = self.field.value(self.block, slot, self.findings, |bytes| reader.read(bytes));
            self.or_null(index, value)
        }));
        slots.len()
    }

    fn text(mut self, reader: Option<&TextReader>, out: &mut Strings) -> usize {
        let slots = self.slots();
        let is_plain = self.field.is_plain() && self.block.characters.is_none();
        let vectorised = reader.filter(|reader| is_plain && vector::handles(reader));
        let mut index = 0;
        loop {
            if let Some(reader) = vectorised {
                index += vector::append(self.field, reader, self.block.data, &slots[index..], out);
            }
            let Some(slot) = slots.get(index) else { return slots.len() };
            let value = self.field.value(self.block, slot, self.findings, |bytes| match reader {
                Some(reader) => reader.read(bytes, &mut out.bytes),
                None => {
                    out.bytes.extend_from_slice(bytes);
                    Ok(Some(()))
                }
            });
            self.or_null(index, value);
            out.offsets.push(out.bytes.len() as i32);
            index += 1;
        }
    }
}
