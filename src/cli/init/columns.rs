//! What a sample shows of each column, and which would serve as a watermark.

use std::collections::BTreeSet;

use crate::arrow::array::{Array, AsArray, new_empty_array};
use crate::arrow::datatypes::DataType;
use crate::cli::sample::{self, Sample};
use crate::watermark::{FormatGuess, guess_formats};

/// Parts of a name that say that a row is stamped when it changes, when it is made, or with some time.
const CHANGED: &[&str] =
    &["updat", "upd_", "modif", "chang", "aedat", "recordstamp", "commit", "ingest", "load", "edited", "__timestamp"];
const CREATED: &[&str] = &["creat", "insert", "event", "timestamp", "logged", "received", "erdat", "occurred"];
const TIME: &[&str] = &["time", "date", "_at", "_ts", "_dt", "-dt", "stamp", "day"];
/// Words for times that do not rise as rows arrive.
const UNRELATED: &[&str] = &["birth", "dob", "due", "expir", "valid", "deliver", "ship", "delet", "closed", "hire"];
/// A longer value is no key and no time, and would take long to print.
const LONGEST_VALUE: i32 = 1 << 20;

pub(super) struct Column {
    /// A dotted path, for a field of a struct.
    pub name: String,
    data_type: DataType,
    /// Its distinct values that are not blank.
    pub values: BTreeSet<String>,
    /// How many rows have one of them.
    pub filled: usize,
    /// How many rows were sampled.
    pub rows: usize,
}

pub(super) fn profile(sample: &Sample) -> Vec<Column> {
    let mut columns = Vec::new();
    for field in sample.schema.fields() {
        add(&mut columns, field.name(), &new_empty_array(field.data_type()));
    }
    for batch in &sample.batches {
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            add(&mut columns, field.name(), array);
        }
    }
    let rows = sample.rows();
    columns.iter_mut().for_each(|column| column.rows = rows);
    columns
}

fn add(columns: &mut Vec<Column>, name: &str, array: &dyn Array) {
    if let Some(array) = array.as_struct_opt() {
        let (fields, children) = array.flatten();
        fields
            .iter()
            .zip(children)
            .for_each(|(field, child)| add(columns, &format!("{name}.{}", field.name()), &child));
    } else if !array.data_type().is_nested() {
        let index = columns.iter().position(|column| column.name == name).unwrap_or_else(|| {
            columns.push(Column {
                name: name.into(),
                data_type: DataType::Null,
                values: [].into(),
                filled: 0,
                rows: 0,
            });
            columns.len() - 1
        });
        let column = &mut columns[index];
        if column.data_type.is_null() {
            column.data_type = array.data_type().clone();
        }
        let rows = (0..array.len()).filter(|&row| !is_long(array, row));
        for value in rows.filter_map(|row| sample::text(array, row)).filter(|text| !text.trim().is_empty()) {
            column.filled += 1;
            column.values.insert(value);
        }
    }
}

fn is_long(array: &dyn Array, row: usize) -> bool {
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value_length(row) > LONGEST_VALUE,
        DataType::Binary => array.as_binary::<i32>().value_length(row) > LONGEST_VALUE,
        _ => false,
    }
}

/// A column that could be the watermark.
pub(super) struct Candidate<'a> {
    pub column: &'a Column,
    /// The ways to read it, likeliest first. None if its own type says all.
    pub guesses: Vec<FormatGuess>,
    /// Values that no guess reads.
    pub strays: usize,
    evidence: Evidence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    OnlyValues,
    Time,
    Created,
    Changed,
}

impl Candidate<'_> {
    /// Whether it is likely to move when a row is updated.
    pub(super) fn tracks_changes(&self) -> bool {
        self.evidence == Evidence::Changed
    }
}

/// The columns that hold times, best first.
pub(super) fn candidates(columns: &[Column]) -> Vec<Candidate<'_>> {
    let mut candidates: Vec<_> = columns.iter().filter_map(candidate).collect();
    candidates.sort_by_key(|candidate| {
        let Candidate { column, evidence, .. } = candidate;
        std::cmp::Reverse((column.filled * 10 >= column.rows * 9, *evidence, column.values.len()))
    });
    candidates
}

fn candidate(column: &Column) -> Option<Candidate<'_>> {
    let name = column.name.to_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let evidence = match () {
        () if has(UNRELATED) => return None,
        () if has(CHANGED) => Evidence::Changed,
        () if has(CREATED) => Evidence::Created,
        () if has(TIME) || name == "ts" => Evidence::Time,
        () => Evidence::OnlyValues,
    };
    if column.filled * 2 < column.rows {
        return None;
    }
    if matches!(column.data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64) {
        return Some(Candidate { column, guesses: Vec::new(), strays: 0, evidence });
    }
    let mut values: Vec<_> = column.values.iter().cloned().collect();
    let is_digits = |value: &String| value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if values.is_empty()
        || column.data_type.is_floating()
        || evidence == Evidence::OnlyValues && values.iter().all(is_digits)
    {
        return None;
    }
    // Placeholders such as `n/a` and `00000000` have no digit but zero.
    values.retain(|value| value.contains(|c| matches!(c, '1'..='9')));
    let strays = column.values.len() - values.len();
    let guesses = if values.len() > strays { guess_formats(&values) } else { Vec::new() };
    (!guesses.is_empty()).then_some(Candidate { column, guesses, strays, evidence })
}
