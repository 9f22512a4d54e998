//! The order of changes as bytes that compare as the changes do. Remembered keys store them, so the layout is part of the
//! stored format: the watermark, each sequence column, the position, and last the rank of the operation.

use arrow::array::{ArrayRef, BinaryArray, BinaryBuilder};

use crate::Result;
use crate::cdc::Operation;
use crate::source::Position;
use crate::types::text::each_canonical;
use crate::watermark::{Mark, cast_timestamp};

const NULL: u8 = 0;
const NEGATIVE: u8 = 1;
const NUMERAL: u8 = 2;
const TEXT: u8 = 3;

/// Set in the rank of an order that has an offset and a row.
const BY_ROW: u8 = 0x80;

pub(crate) struct OrderWriter<'a> {
    rows: usize,
    marks: Option<&'a [Mark]>,
    /// For each sequence column, its encoded values and where each row's ends.
    sequences: Vec<(Vec<u8>, Vec<usize>)>,
}

/// The watermark at the start of an order.
pub(crate) fn mark_of(order: &[u8]) -> Option<Mark> {
    order.first_chunk().map(|bytes| Mark::from_be_bytes(*bytes) ^ Mark::MIN)
}

/// Whether a change that is read now is older than one that an earlier run applied.
///
/// Row numbers do not carry over between runs, since a file may have been written again. If only they differ, the file was
/// just read whole, so what it holds now is the truth.
pub(crate) fn is_older(read: &[u8], applied: &[u8]) -> bool {
    let up_to_file =
        |order: &[u8]| order.last().filter(|rank| *rank & BY_ROW != 0).and_then(|_| order.len().checked_sub(17));
    read < applied
        && !up_to_file(read).is_some_and(|end| up_to_file(applied) == Some(end) && read[..end] == applied[..end])
}

/// Whether only their operations order two changes.
pub(crate) fn differ_only_in_rank(a: &[u8], b: &[u8]) -> bool {
    a.split_last().map(|(_, rest)| rest) == b.split_last().map(|(_, rest)| rest)
}

/// Numbers compare by value even as text, so that `9` comes before `10`. So do words of letters and digits, such as
/// hexadecimal log positions. An ISO date or timestamp compares as its instant, and any other text by its bytes.
fn put_value(out: &mut Vec<u8>, text: &[u8]) {
    let is_dated = matches!(text, [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, ..]);
    if let Some(nanos) = is_dated.then(|| str::from_utf8(text).ok().and_then(cast_timestamp)).flatten() {
        return put_value(out, nanos.to_string().as_bytes());
    }
    let (negative, size) = text.strip_prefix(b"-").map_or((false, text), |size| (true, size));
    let (whole, fraction) =
        size.iter().position(|byte| *byte == b'.').map_or((size, &[][..]), |dot| (&size[..dot], &size[dot + 1..]));
    let is_digits = |part: &[u8]| part.iter().all(u8::is_ascii_digit);
    let is_word = whole.len() == text.len() && whole.iter().all(u8::is_ascii_alphanumeric);
    if whole.is_empty() || !(is_word || (is_digits(whole) && is_digits(fraction))) {
        out.push(TEXT);
        out.extend(text.iter().map(|byte| byte.saturating_add(1)));
        out.push(0);
        return;
    }
    let whole = &whole[whole.iter().take_while(|byte| **byte == b'0').count()..];
    let fraction = &fraction[..fraction.iter().rposition(|byte| *byte != b'0').map_or(0, |last| last + 1)];
    out.push(if negative { NEGATIVE } else { NUMERAL });
    let start = out.len();
    out.extend(u16::try_from(whole.len()).unwrap_or(u16::MAX).to_be_bytes());
    out.extend(whole.iter().chain(fraction).chain(&[0]));
    out[start..].iter_mut().filter(|_| negative).for_each(|byte| *byte = !*byte);
}

impl<'a> OrderWriter<'a> {
    pub fn new(rows: usize, marks: Option<&'a [Mark]>) -> Self {
        Self { rows, marks, sequences: Vec::new() }
    }

    /// Adds a sequence column. One that is missing is NULL, which comes first.
    pub fn sequence(&mut self, column: Option<&ArrayRef>) -> Result<()> {
        let (mut bytes, mut ends) = (Vec::new(), vec![0]);
        let nulls_until = |bytes: &mut Vec<u8>, ends: &mut Vec<usize>, row: usize| {
            while ends.len() <= row {
                bytes.push(NULL);
                ends.push(bytes.len());
            }
        };
        if let Some(column) = column {
            each_canonical(column, &mut |row, text| {
                nulls_until(&mut bytes, &mut ends, row);
                put_value(&mut bytes, text.trim_ascii());
                ends.push(bytes.len());
            })?;
        }
        nulls_until(&mut bytes, &mut ends, self.rows);
        self.sequences.push((bytes, ends));
        Ok(())
    }

    /// `rows` are the rows' indices in their split. Without `by_row`, only the name of the position counts.
    pub fn finish(
        self,
        position: Option<&Position>,
        by_row: bool,
        rows: impl Iterator<Item = u64>,
        operations: &[Operation],
        upsert_wins: bool,
    ) -> BinaryArray {
        let (mut orders, mut order) = (BinaryBuilder::with_capacity(self.rows, self.rows * 17), Vec::new());
        for (row, (in_split, operation)) in rows.zip(operations).enumerate() {
            order.clear();
            if let Some(marks) = self.marks {
                order.extend((marks[row] ^ Mark::MIN).to_be_bytes());
            }
            self.sequences.iter().for_each(|(bytes, ends)| order.extend_from_slice(&bytes[ends[row]..ends[row + 1]]));
            if let Some(position) = position {
                order.extend_from_slice(position.name.as_bytes());
                order.push(0);
                if by_row {
                    order.extend(position.offset.to_be_bytes());
                    order.extend(in_split.to_be_bytes());
                }
            }
            let rank = match (operation, upsert_wins) {
                (Operation::Delete, true) | (Operation::Insert, false) => 0,
                (Operation::Delete, false) => 2,
                _ => 1,
            };
            order.push(if by_row && position.is_some() { rank | BY_ROW } else { rank });
            orders.append_value(&order);
        }
        orders.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_values_sort_by_value() {
        let ascending = [
            "-100",
            "-9.5",
            "-9.25",
            "-9",
            "0",
            "0.5",
            "9",
            "009.10",
            "000A",
            "10",
            "1F",
            "100",
            "2026-01-02",
            "2026-01-02T12:00:00+02:00",
            "2026-01-02 10:00:00.5Z",
            "a b",
        ];
        let encoded = ascending.map(|text| {
            let mut out = Vec::new();
            put_value(&mut out, text.as_bytes());
            out
        });
        assert!(encoded.is_sorted_by(|a, b| a < b), "{encoded:?}");
    }
}
