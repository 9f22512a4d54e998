//! Printed lists, as SAP saves them "unconverted", and as database shells and Markdown draw tables:
//!
//! ```text
//! 01.03.2026      Stock overview      1
//! -------------------------------------
//! |Material  |Description |  Quantity |
//! -------------------------------------
//! |100-200   |Pump housing| 1.250,000 |
//! ```

use super::fields::{Row, Table, line_end, next_line};
use super::header::{MOST_TITLE_ROWS, SAMPLE_ROWS};
use super::syntax::{Mark, Syntax};

pub(super) const BAR: Mark = Mark::byte(b'|');

/// Whether a line is only a rule, such as `-----` or `|---+---|`.
pub(super) fn is_rule(line: &[u8]) -> bool {
    line.trim_ascii().iter().all(|byte| b"-+|: ".contains(byte)) && memchr::memmem::find(line, b"---").is_some()
}

pub(super) fn is_between_bars(line: &[u8]) -> bool {
    matches!(line.trim_ascii(), [b'|', .., b'|'])
}

/// If `text` starts a list: its syntax, and the index of its header. That is the first row of a box, with a rule below
/// it. Where there are several boxes, those above the one with the most rows belong to the title.
pub(super) fn detect(text: &[u8], complete: bool, syntax: Syntax) -> Option<(Syntax, usize)> {
    let syntax = Syntax { delimiter: BAR, quote: None, ruled: true, ..syntax };
    let table = Table::new(text, syntax, complete, SAMPLE_ROWS);
    let is_boxed = |row: &Row| is_between_bars(table.raw(row));
    let starts_box = |index: &usize| {
        let (row, above) = (&table.rows[*index], table.rows[..*index].last());
        // A box of one cell is a title, and may share its rule with the box below.
        let is_apart = |above: &Row| above.line + if above.len() == 3 { 1 } else { 2 } < row.line;
        is_boxed(row) && above.is_none_or(|above| !is_boxed(above) || is_apart(above))
    };
    let boxed: Vec<Row> = table.rows.iter().filter(|row| is_boxed(row)).cloned().collect();
    let width = table.commonest_width(&boxed);
    let starts: Vec<_> = (0..table.rows.len().min(MOST_TITLE_ROWS)).filter(starts_box).collect();
    let top = *starts.iter().find(|index| table.rows[**index].len() == width).or(starts.first())?;
    let below = next_line(text, table.rows[top].bytes.end);
    is_rule(&text[below..line_end(text, below)]).then_some((syntax, top))
}

/// A line of a title without its page number and spacing, by which it is known again on later pages.
pub(super) fn title_words(line: &[u8]) -> Vec<u8> {
    line.iter().copied().filter(|byte| !byte.is_ascii_digit() && !byte.is_ascii_whitespace()).collect()
}
