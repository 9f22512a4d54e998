//! Reading the orders that stored format 1 holds. It had the same parts, but encoded values and names otherwise.

use arrow::datatypes::DataType;

use super::{BY_ROW, Collation, ROW_AND_RANK, value};
use crate::files::names;
use crate::watermark::Mark;

// The first byte of a value.
const NULL: u8 = 0;
const NEGATIVE: u8 = 1;
const NUMERAL: u8 = 2;
const TEXT: u8 = 3;

/// A remembered order in today's layout. Of one that cannot be read only the watermark is kept, so that a change with the
/// same watermark is applied rather than taken for older.
pub(in crate::state) fn migrate(old: &[u8], sequence_columns: &[String]) -> Vec<u8> {
    let Some((mark, rest)) = old.split_at_checked(size_of::<Mark>()) else { return old.to_vec() };
    [mark, &after_mark(rest, sequence_columns).unwrap_or_default()].concat()
}

fn after_mark(old: &[u8], sequence_columns: &[String]) -> Option<Vec<u8>> {
    // An order with a watermark has a row whenever it has a name.
    let has_name = old.last()? & BY_ROW != 0;
    let (mut rest, end) = old.split_at(old.len().checked_sub(if has_name { ROW_AND_RANK } else { 1 })?);
    if has_name {
        rest = rest.strip_suffix(&[0])?;
    }
    let mut new = Vec::new();
    // A preset's own sequence columns are not stored, so the values are told from the name by their first byte.
    let mut columns = sequence_columns.iter();
    while rest.first().is_some_and(|first| *first <= TEXT) {
        let column = columns.next().map_or("", String::as_str);
        match take_value(&mut rest)? {
            None => new.push(value::NULL),
            Some(value) => Collation::of(column, &likely_type(&value)).ok()?.put(&mut new, &value),
        }
    }
    if has_name {
        new.extend(names::sort_key(str::from_utf8(rest).ok()?));
    }
    new.extend(end);
    Some(new)
}

/// Format 1 does not say which columns are binary. One that is taken for text comes before all binary values, so that a
/// change with the same watermark is applied.
fn likely_type(value: &[u8]) -> DataType {
    match str::from_utf8(value) {
        Ok(text) if !text.contains(char::is_control) => DataType::Utf8,
        _ => DataType::Binary,
    }
}

/// The text of the next value, or `Some(None)` for NULL.
fn take_value(rest: &mut &[u8]) -> Option<Option<Vec<u8>>> {
    let kind = *rest.split_off_first()?;
    if kind == NULL {
        return Some(None);
    }
    // A negative number has all its bits inverted. A number starts with the count of its whole digits.
    let mask = if kind == NEGATIVE { 0xff } else { 0 };
    let whole = match kind {
        NEGATIVE | NUMERAL => u16::from_be_bytes([rest.split_off_first()? ^ mask, rest.split_off_first()? ^ mask]),
        _ => 0,
    };
    let length = rest.iter().position(|byte| *byte == mask)?;
    let bytes: Vec<u8> = rest.split_off(..=length)?[..length].iter().map(|byte| byte ^ mask).collect();
    if kind == TEXT {
        return Some(Some(bytes.iter().map(|byte| byte - 1).collect()));
    }
    let (whole, fraction) = bytes.split_at_checked(whole.into())?;
    let sign: &[u8] = if kind == NEGATIVE { b"-" } else { b"" };
    let dot: &[u8] = if fraction.is_empty() { b"" } else { b"." };
    Some(Some([sign, b"0", whole, dot, fraction].concat()))
}
