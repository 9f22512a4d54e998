//! Telling the delimiter: each usual one cuts the first rows, and must leave a table where no other does.

use highwater_core::{Error, Result};

use super::fields::{Flaw, Row, Table, line_end};
use super::guess::{Settled, ambiguous, decide};
use super::header::{self, SAMPLE_ROWS};
use super::numbers::is_data;
use super::settings::Settings;
use super::syntax::{Mark, Syntax};

const USUAL: [Mark; 4] = [Mark::COMMA, Mark::byte(b';'), Mark::TAB, Mark::byte(b'|')];
/// The punctuation of ordinary names, which is never suspected of being a delimiter.
const IN_NAMES: &str = " _-./\\()[]{}<>'\"%&+?=$€£°";

/// The delimiter of Excel's first line `sep=;`.
pub(super) fn announced(text: &[u8]) -> Option<Mark> {
    let line = &text[..line_end(text, 0)];
    let line = line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(line);
    let (word, rest) = line.split_at_checked(4)?;
    let delimiter = *rest.first()?;
    (word.eq_ignore_ascii_case(b"sep=") && rest.iter().all(|&byte| byte == delimiter)).then_some(Mark::byte(delimiter))
}

/// The start of a file, below the lines that `skip_rows` skips.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub text: &'a [u8],
    /// The file has nothing more.
    pub complete: bool,
    /// The lines of the file above `text`.
    pub skipped: usize,
    pub syntax: Syntax,
    pub settings: &'a Settings,
    pub settled: &'a Settled,
}

impl<'a> Head<'a> {
    pub fn cut_at(&self, delimiter: Mark) -> Reading<'a> {
        let table = Table::new(self.text, self.syntax.with_delimiter(delimiter), self.complete, SAMPLE_ROWS);
        let top = header::below_title(&table, self.settings, self.settled);
        let agrees = |header: &Row, row: &Row| {
            let is_long_enough = row.len() >= table.used(header) || (self.settings.allow_short_rows && row.len() > 1);
            row.flaw.is_none() && is_long_enough && table.used(row) <= header.len()
        };
        let agreeing = match table.rows.get(top..) {
            Some([header, rows @ ..]) => rows.iter().filter(|row| agrees(header, row)).count(),
            _ => 0,
        };
        Reading { table, delimiter, top, agreeing }
    }
}

/// Whether the text before `at` ends inside a quoted field, as any of the usual delimiters cuts it.
pub(super) fn is_in_quotes(head: Head, at: usize) -> bool {
    USUAL.iter().any(|delimiter| {
        let table = Table::new(&head.text[..at], head.syntax.with_delimiter(*delimiter), true, usize::MAX);
        table.rows.last().is_some_and(|row| row.flaw == Some(Flaw::OpenQuote))
    })
}

/// The first rows, as one delimiter cuts them.
pub(super) struct Reading<'a> {
    table: Table<'a>,
    delimiter: Mark,
    /// The index of the header, or of the first row if there is no header.
    pub top: usize,
    /// The rows below it that have its fields.
    agreeing: usize,
}

impl Reading<'_> {
    fn header(&self) -> Option<&Row> {
        self.table.rows.get(self.top)
    }

    fn header_line(&self) -> &[u8] {
        self.header().map_or(&[], |header| self.table.first_line(header))
    }

    pub fn width(&self) -> usize {
        self.header().map_or(0, Row::len)
    }

    /// Whether it has several columns, and at least half of its rows have them too.
    fn is_table(&self) -> bool {
        let below = self.table.rows.len().saturating_sub(self.top + 1);
        let is_believable = self.top == 0 || self.agreeing > 0 || self.width() > 2;
        self.header().is_some_and(|header| header.len() > 1 && header.flaw.is_none())
            && self.agreeing * 2 >= below
            && is_believable
    }

    /// Whether it would have several columns, but for rows or quotes that do not fit the header.
    fn is_broken_table(&self) -> bool {
        let is_flawed = self.header().is_some_and(|header| header.flaw.is_some());
        let cuts_header = self.width() > 1 || (is_flawed && self.delimiter.split(self.header_line()).len() > 1);
        let has_rows = self.agreeing > 0 || self.even_rows() * 2 >= self.table.rows.len().max(3);
        let hides_rows = self.table.rows.last().is_some_and(|row| row.flaw == Some(Flaw::OpenQuote) && row.len() > 0);
        (cuts_header && (self.top == 0 || has_rows)) || hides_rows
    }

    /// Whether it cuts the header inside quotes, or only at commas of prose or of decimals.
    fn is_strained(&self) -> bool {
        let Some(header) = self.header() else { return true };
        let fields: Vec<_> = (0..header.len()).map(|index| self.table.field(header, index)).collect();
        let is_in_text = |pair: &[(&[u8], bool)]| {
            matches!((pair[0].0, pair[1].0), (_, [b' ', ..]) | ([.., b'0'..=b'9'], [b'0'..=b'9', ..]))
        };
        fields.iter().any(|(content, quoted)| !quoted && content.contains(&b'"'))
            || (self.delimiter == Mark::COMMA && fields.windows(2).all(is_in_text))
    }

    /// The rows that have the commonest number of fields, if that is more than one.
    fn even_rows(&self) -> usize {
        let width = self.table.commonest_width(&self.table.rows);
        self.table.rows.iter().filter(|row| width > 1 && row.len() == width).count()
    }

    /// Whether `other` starts from another header, and cuts more rows alike.
    fn is_outdone_by(&self, other: &Self) -> bool {
        let line = |reading: &Self| reading.header().map(|header| header.line);
        let is_rival = other.width() > 1 && (self.agreeing == 0 || !other.is_strained());
        is_rival && line(other) != line(self) && other.even_rows() > self.agreeing + 1
    }
}

pub(super) fn detect(head: Head) -> Result<Mark> {
    let mut readings = Vec::from(USUAL.map(|delimiter| head.cut_at(delimiter)));
    readings.retain(|reading| reading.header().is_none_or(|header| !is_in_quotes(head, header.bytes.start)));
    refuse_unusual(head, &readings)?;
    let mut tables: Vec<_> = readings.iter().filter(|reading| reading.is_table()).collect();
    tables.retain(|reading| !readings.iter().any(|other| reading.is_outdone_by(other)));
    if tables.iter().any(|reading| !reading.is_strained()) {
        tables.retain(|reading| !reading.is_strained());
    }
    if !tables.is_empty() {
        let delimiters: Vec<_> = tables.iter().map(|reading| reading.delimiter).collect();
        return decide(&delimiters, head.settled.delimiter(), || rivals(&tables));
    }
    // Reading the rows will report what is broken.
    let broken = readings.iter().rev().filter(|reading| reading.is_broken_table());
    match broken.max_by_key(|reading| (reading.even_rows(), reading.width())) {
        Some(reading) => Ok(reading.delimiter),
        None => single_column(head, &readings),
    }
}

/// COPY writes tabs unless it is told otherwise, so a file without them has one column or needs the key.
pub(super) fn of_copy(head: Head) -> Result<Mark> {
    if head.cut_at(Mark::TAB).width() > 1 {
        return Ok(Mark::TAB);
    }
    match detect(head)? {
        Mark::NONE | Mark::TAB => Ok(Mark::TAB),
        other => Err(either(other, head.cut_at(other).width(), Mark::NONE)),
    }
}

fn rivals(tables: &[&Reading]) -> Error {
    let gives = |reading: &&Reading| format!("{} gives {} columns", reading.delimiter, reading.width());
    let names: Vec<_> = tables.iter().map(|reading| reading.delimiter.to_string()).collect();
    ambiguous(
        "the delimiter",
        tables.iter().map(gives).collect::<Vec<_>>().join(", and "),
        format!("set `source.delimiter` to {}", names.join(" or ")),
    )
}

/// Stops if other punctuation of the header, such as `§` or `~|~`, cuts half of the rows alike and no usual delimiter does
/// better. A delimiter of that kind is too rare to be taken without a word.
fn refuse_unusual(head: Head, readings: &[Reading]) -> Result<()> {
    let first_row_table = readings.iter().find(|reading| reading.top == 0 && reading.is_table());
    for reading in readings {
        let line = String::from_utf8_lossy(reading.header_line());
        let mut runs = line.split(|c: char| c.is_alphanumeric() || IN_NAMES.contains(c)).filter(|run| !run.is_empty());
        let is_usual = |run: &str| USUAL.iter().any(|usual| run.bytes().all(|byte| usual.as_bytes() == [byte]));
        let Some(unusual) = runs.find(|run| !is_usual(run)).and_then(Mark::new) else { continue };
        let header_start = reading.header().map_or(0, |header| header.bytes.start);
        let syntax = head.syntax.with_delimiter(unusual);
        let table = Table::new(&head.text[header_start..], syntax, head.complete, SAMPLE_ROWS);
        let [header, rows @ ..] = &table.rows[..] else { continue };
        let footer_rows = if head.complete && table.end == table.text.len() { head.settings.footer_rows } else { 0 };
        let even = rows.iter().filter(|row| row.len() == header.len() && row.flaw.is_none()).count();
        let is_even = even > 0 && even * 2 >= rows.len().saturating_sub(footer_rows);
        let has_names = header.len() > 1 && table.cells(header).all(|name| !name.trim_ascii().is_empty());
        let rival = first_row_table.or(reading.is_table().then_some(reading)).map(|rival| rival.delimiter);
        let holds_rival = |name| rival.is_some_and(|rival| rival.split(name).len() > 1);
        if is_even && has_names && !table.cells(header).any(holds_rival) {
            return Err(either(unusual, header.len(), rival.unwrap_or(Mark::NONE)));
        }
    }
    Ok(())
}

fn either(likely: Mark, columns: usize, other: Mark) -> Error {
    let otherwise =
        if other == Mark::NONE { "if the file has one column" } else { "if the rest belongs to the values" };
    ambiguous(
        "the delimiter",
        format!("{likely} gives {columns} columns"),
        format!("set `source.delimiter: {likely}`, or `source.delimiter: {other}` {otherwise}"),
    )
}

/// No usual delimiter is in the first row. The file has one column, unless its rows make a table without that row, or
/// at their spaces.
fn single_column(head: Head, readings: &[Reading]) -> Result<Mark> {
    for reading @ Reading { table, delimiter, .. } in readings {
        let Some(first) = table.rows.iter().position(|row| row.len() > 1) else { continue };
        let rows = &table.rows[first..];
        let is_even = reading.even_rows() * 2 > rows.len();
        let are_numbers = rows.iter().all(|row| is_data(table.raw(row)));
        if is_even && reading.even_rows() >= first.max(2) && !are_numbers {
            let above = head.skipped as u64 + rows[0].line;
            let no_header =
                if header::is_data_row(table, first, head.settled) { " and `source.header: false`" } else { "" };
            return Err(ambiguous(
                "the first line",
                format!(
                    "it may name a single column, or be a title above the {} columns of line {}",
                    rows[0].len(),
                    above + 1
                ),
                format!(
                    "set `source.delimiter: none` for a single column; or `source.delimiter: {delimiter}` with \
                     `source.skip_rows: {above}`{no_header}"
                ),
            ));
        }
    }
    let space = Mark::byte(b' ');
    let table = Table::new(head.text, head.syntax.with_delimiter(space), head.complete, SAMPLE_ROWS);
    if let [header, rows @ ..] = &table.rows[..]
        && header.len() > 1
        && rows.iter().all(|row| row.len() == header.len())
        && header::heads_numbers(&table, 0)
    {
        return Err(either(space, header.len(), Mark::NONE));
    }
    let has_gap = |row: &Row| memchr::memmem::find(table.raw(row).trim_ascii(), b"  ").is_some();
    if table.rows.len() > 1 && table.rows.iter().all(has_gap) {
        return Err(ambiguous(
            "the delimiter",
            "there is none, but spaces seem to line up columns",
            "read fixed widths with `source.type: mainframe` and `record_format: lines`, or set `source.delimiter: none` \
             if the file has one column",
        ));
    }
    Ok(Mark::NONE)
}
