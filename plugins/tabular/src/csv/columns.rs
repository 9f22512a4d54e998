//! Turning the fields of one column into an array of the narrowest type that holds them exactly.

use std::sync::Arc;

use highwater_core::Result;
use highwater_core::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, NullArray, StringBuilder,
};
use highwater_core::arrow::datatypes::{DataType, FieldRef};
use highwater_core::types::{Binding, Number};

use super::fields::{Row, Table};
use super::layout::excerpt;
use super::numbers::{Reading, Style, is_data};
use super::settings::{ColumnParser, Settings};

pub(super) struct Column {
    pub name: String,
    index: usize,
    /// The type in which it is read.
    pub data_type: DataType,
    pub binding: Binding,
    pub style: Style,
    pub parser: Option<Arc<dyn ColumnParser>>,
    /// `source.columns` makes it a number, which is delivered as plain text for the engine to parse.
    declared_number: bool,
    trim: bool,
    /// The line and the text of the first ambiguous value with a point, and of the first with a comma.
    pub ambiguous: [Option<(u64, String)>; 2],
    /// The value that made a column of numbers text.
    pub first_text: Option<String>,
    scratch: Vec<u8>,
}

/// The rows of one batch.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a> {
    pub table: &'a Table<'a>,
    pub rows: &'a [&'a Row],
    /// The line of the file on which the table starts.
    pub first_line: u64,
    pub settings: &'a Settings,
}

impl Column {
    pub fn new(
        name: String,
        index: usize,
        known: Option<&FieldRef>,
        style: Style,
        trim: bool,
        settings: &Settings,
    ) -> Self {
        let known = known.filter(|field| !field.data_type().is_null() && !Binding::is_path(field));
        let binding = known.map_or(Binding::Open, |field| Binding::of(field));
        let parser = settings.parsers.iter().find(|(parsed, _)| parsed.to_lowercase() == name.to_lowercase());
        let parser =
            parser.filter(|_| matches!(binding, Binding::Open | Binding::Fixed)).map(|(_, parser)| parser.clone());
        let binding = if parser.is_some() { Binding::Fixed } else { binding };
        let data_type = match (binding, known.map_or(&DataType::Null, |field| field.data_type())) {
            (Binding::Declared | Binding::Json, _) => DataType::Utf8,
            _ if parser.is_some() => DataType::Utf8,
            (Binding::Open, _) if !settings.infer_types || (settings.is_text_column)(&name) => DataType::Utf8,
            (_, integer) if integer.is_integer() => DataType::Int64,
            (_, float) if float.is_floating() => DataType::Float64,
            (_, same @ (DataType::Null | DataType::Boolean | DataType::Decimal128(..))) => same.clone(),
            _ => DataType::Utf8,
        };
        let declared_number = binding == Binding::Declared && known.is_some_and(|field| field.data_type().is_numeric());
        let (ambiguous, first_text, scratch) = Default::default();
        Self { name, index, data_type, binding, style, parser, declared_number, trim, ambiguous, first_text, scratch }
    }

    pub fn is_numeric(&self) -> bool {
        self.declared_number || self.data_type.is_numeric()
    }

    /// The field, or `None` if it is NULL.
    #[inline]
    pub fn value<'a>(&self, cells: Cells<'a>, row: &Row) -> Option<&'a [u8]> {
        let (content, quoted) = cells.table.field(row, self.index);
        let trimmed = content.trim_ascii();
        let is_text = self.data_type == DataType::Utf8 && !self.declared_number;
        let is_null = cells.settings.null_values.iter().any(|null| null.as_bytes() == trimmed);
        if is_text && cells.settings.keeps_blank_text {
            return (quoted || !(is_null || content.is_empty())).then_some(content);
        }
        (!is_null && !trimmed.is_empty()).then_some(if is_text && (quoted || !self.trim) { content } else { trimmed })
    }

    /// The array, and the indices of the rows that do not fit. An open column widens until all do.
    pub fn build(&mut self, cells: Cells) -> Result<(ArrayRef, Vec<usize>)> {
        if let Some(parser) = self.parser.clone() {
            return parser.parse(self.text(cells).as_string());
        }
        loop {
            let mut misfits = Vec::new();
            let array = self.convert(cells, &mut misfits)?;
            if misfits.is_empty() || self.binding != Binding::Open {
                return Ok((array, misfits));
            }
            let values: Vec<_> = misfits.iter().filter_map(|&row| self.value(cells, cells.rows[row])).collect();
            let had_numbers = self.data_type.is_numeric();
            for value in &values {
                self.data_type = self.widened(value, cells.settings);
            }
            if self.data_type == DataType::Utf8 {
                let sample = &values[..values.len().min(100)];
                let mostly_numbers =
                    had_numbers || sample.iter().filter(|value| is_data(value)).count() * 2 > sample.len();
                self.first_text =
                    values.iter().find(|value| mostly_numbers && !is_data(value)).map(|value| excerpt(value));
            }
        }
    }

    fn widened(&mut self, value: &[u8], settings: &Settings) -> DataType {
        if matches!(self.data_type, DataType::Null | DataType::Boolean) && boolean(value).is_some() {
            return DataType::Boolean;
        }
        let is_number =
            !(settings.is_text_value)(value) && self.style.read(value, false, &mut self.scratch) != Reading::Text;
        Number::parse(&self.scratch)
            .filter(|_| is_number)
            .map_or(DataType::Utf8, |number| number.widen(&self.data_type))
    }

    fn convert(&mut self, cells: Cells, misfits: &mut Vec<usize>) -> Result<ArrayRef> {
        let open = self.binding == Binding::Open;
        Ok(match self.data_type {
            DataType::Null => {
                self.values(cells, misfits, |_, _, _| None::<()>).for_each(drop);
                Arc::new(NullArray::new(cells.rows.len()))
            }
            DataType::Boolean => {
                Arc::new(BooleanArray::from_iter(self.values(cells, misfits, |_, _, value| boolean(value))))
            }
            DataType::Int64 => {
                let whole = |number: Number| number.to_i64().filter(|_| number.is_integer() || !open);
                Arc::new(Int64Array::from_iter(self.numbers(cells, misfits, whole)))
            }
            DataType::Float64 => {
                Arc::new(Float64Array::from_iter(self.numbers(cells, misfits, |number| number.to_f64())))
            }
            DataType::Decimal128(precision, scale) => {
                let values = self.numbers(cells, misfits, |number| number.to_decimal(precision, scale));
                Arc::new(Decimal128Array::from_iter(values).with_precision_and_scale(precision, scale)?)
            }
            _ => self.text(cells),
        })
    }

    fn values<T>(
        &mut self,
        cells: Cells,
        misfits: &mut Vec<usize>,
        parse: impl Fn(&mut Self, &Row, &[u8]) -> Option<T>,
    ) -> impl Iterator<Item = Option<T>> {
        cells.rows.iter().enumerate().map(move |(index, row)| {
            let parsed = parse(self, row, self.value(cells, row)?);
            if parsed.is_none() {
                misfits.push(index);
            }
            parsed
        })
    }

    fn numbers<T>(
        &mut self,
        cells: Cells,
        misfits: &mut Vec<usize>,
        convert: impl Fn(Number) -> Option<T>,
    ) -> impl Iterator<Item = Option<T>> {
        self.values(cells, misfits, move |column, row, value| {
            if column.binding == Binding::Open && (cells.settings.is_text_value)(value) {
                return None;
            }
            let plain = |number: &Number| {
                number.is_integer() || (column.style == Style::Point && !value.iter().any(u8::is_ascii_alphabetic))
            };
            match Number::parse(value).filter(plain) {
                Some(number) => convert(number),
                None => convert(Number::parse(column.respell(value, cells.first_line + row.line)?)?),
            }
        })
    }

    /// The number in JSON's grammar.
    fn respell(&mut self, value: &[u8], line: u64) -> Option<&[u8]> {
        match self.style.read(value, self.declared_number, &mut self.scratch) {
            Reading::Text => return None,
            Reading::Number => {}
            Reading::Ambiguous => {
                let first = &mut self.ambiguous[usize::from(value.contains(&b','))];
                first.get_or_insert_with(|| (line, String::from_utf8_lossy(value).into_owned()));
            }
        }
        Some(&self.scratch)
    }

    fn text(&mut self, cells: Cells) -> ArrayRef {
        let mut builder = StringBuilder::with_capacity(cells.rows.len(), cells.rows.len() * 8);
        for row in cells.rows {
            let value = match self.value(cells, row) {
                Some(value) if self.declared_number => self.respell(value, cells.first_line + row.line).or(Some(value)),
                value => value,
            };
            // The row is valid UTF-8, and its fields were cut at ASCII bytes, so nothing is replaced.
            builder.append_option(value.map(|value| match simdutf8::basic::from_utf8(value) {
                Ok(text) => text.into(),
                Err(_) => String::from_utf8_lossy(value),
            }));
        }
        Arc::new(builder.finish())
    }
}

fn boolean(value: &[u8]) -> Option<bool> {
    if value.eq_ignore_ascii_case(b"true") { Some(true) } else { value.eq_ignore_ascii_case(b"false").then_some(false) }
}
