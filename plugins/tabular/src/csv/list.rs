//! Printed lists, as SAP saves them "unconverted", and as database shells and Markdown draw tables:
//!
//! ```text
//! 01.03.2026      Stock overview      1
//! -------------------------------------
//! |Material  |Description |  Quantity |
//! -------------------------------------
//! |100-200   |Pump housing| 1.250,000 |
//! ```

use super::delimiter::{self, Head};
use super::fields::{Row, Table, line_end, next_line};
use super::header::{MOST_TITLE_ROWS, SAMPLE_ROWS};
use super::syntax::{Mark, Syntax};

pub(super) const BAR: Mark = Mark::byte(b'|');
/// What heads the box in which SAP counts the rows of a list.
const STATISTICS: [&str; 2] = ["Data statistics", "Datenstatistik"];

fn has_dashes(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"---").is_some()
}

/// Whether a line has only what rules are drawn with. Right below a header, that makes it one.
pub(super) fn may_be_rule(line: &[u8]) -> bool {
    line.trim_ascii().iter().all(|byte| b"-+|: ".contains(byte)) && has_dashes(line)
}

/// Whether a line is a rule wherever it stands, such as `-----` or `|---+---|`, but not `| --- | - |`.
pub(super) fn is_rule(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    let is_drawn = |cell: &[u8]| has_dashes(cell) || !cell.contains(&b' ');
    may_be_rule(line) && line.split(|byte| *byte == b'|').all(is_drawn)
}

pub(super) fn is_between_bars(line: &[u8]) -> bool {
    matches!(line.trim_ascii(), [b'|', .., b'|'])
}

/// Whether a row has two or more cells between bars.
pub(super) fn has_columns(table: &Table, row: &Row) -> bool {
    row.len() > 3 && is_between_bars(table.raw(row))
}

fn line_below<'a>(table: &Table<'a>, row: &Row) -> &'a [u8] {
    let start = next_line(table.text, row.bytes.end);
    &table.text[start..line_end(table.text, start)]
}

pub(super) fn has_rule_below(table: &Table, row: &Row) -> bool {
    is_rule(line_below(table, row))
}

/// Whether the last line above a row that is not empty is a rule.
fn has_rule_above(table: &Table, row: &Row) -> bool {
    table.text[..row.bytes.start]
        .trim_ascii_end()
        .rsplit(|byte| matches!(byte, b'\n' | b'\r'))
        .next()
        .is_some_and(is_rule)
}

fn is_statistics(table: &Table, row: &Row) -> bool {
    STATISTICS.iter().any(|words| words.as_bytes().eq_ignore_ascii_case(table.field(row, 1).0.trim_ascii()))
}

/// Whether the `rows` above a list hold no table, but for SAP's statistics.
pub(super) fn is_plain_title(table: &Table, rows: &[Row]) -> bool {
    rows.iter().any(|row| is_statistics(table, row)) || !rows.iter().any(|row| has_columns(table, row))
}

/// Whether `row`, which is `distance` lines below the last row of a list, is the header of another.
pub(super) fn starts_another(table: &Table, row: &Row, distance: u64) -> bool {
    // The rule above may have gone with the batch before.
    let is_apart = distance > 2 || (distance == 2 && row.bytes.start > 0 && !has_rule_above(table, row));
    is_apart && may_be_rule(line_below(table, row))
}

/// If `head` starts a list: its syntax, and the index of its header. That is the first row of a box, with a rule below
/// it. Where there are several boxes, it is the first that has columns and rows.
pub(super) fn detect(head: Head) -> Option<(Syntax, usize)> {
    let syntax = Syntax { delimiter: BAR, quote: None, ruled: true, ..head.syntax };
    let table = Table::new(head.text, syntax, head.complete, SAMPLE_ROWS);
    let rows = &table.rows;
    let is_boxed = |row: &Row| is_between_bars(table.raw(row));
    let starts_box = |index: &usize| {
        let (row, above) = (&rows[*index], rows[..*index].last());
        // A box of one cell is a title, and may share its rule with the box below.
        let is_apart = |above: &Row| above.line + if above.len() == 3 { 1 } else { 2 } < row.line;
        is_boxed(row) && !is_statistics(&table, row) && above.is_none_or(|above| !is_boxed(above) || is_apart(above))
    };
    let is_underlined = |index: usize| may_be_rule(line_below(&table, &rows[index]));
    let has_rows =
        |index: usize| rows.get(index + 1).is_some_and(|next| is_boxed(next) && next.line <= rows[index].line + 2);
    let starts: Vec<_> = (0..rows.len().min(MOST_TITLE_ROWS)).filter(starts_box).collect();
    let wide = || starts.iter().copied().filter(|index| has_columns(&table, &rows[*index]));
    let first_table = wide().find(|index| is_underlined(*index) && has_rows(*index));
    let top = first_table.or(wide().next_back()).or(starts.first().copied())?;
    // Without a header, a single row above a rule may be what `skip_rows` has left of a list.
    let is_drawn = head.settings.header != Some(false) || has_rows(top) || has_rule_above(&table, &rows[top]);
    let is_list = is_underlined(top) && is_drawn && !delimiter::is_in_quotes(head, rows[top].bytes.start);
    is_list.then_some((syntax, top))
}

/// Whether two lines differ at most in their padding.
pub(super) fn is_repeat(line: &[u8], header: &[u8]) -> bool {
    let is_printed = |byte: &&u8| !byte.is_ascii_whitespace();
    line.iter().filter(is_printed).eq(header.iter().filter(is_printed))
}

/// A line of a title without its page number and spacing, by which it is known again on later pages.
pub(super) fn title_words(line: &[u8]) -> Vec<u8> {
    line.iter().copied().filter(|byte| !byte.is_ascii_digit() && !byte.is_ascii_whitespace()).collect()
}
