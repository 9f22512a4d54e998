//! What the start of a file shows: its syntax, its columns, how long its rows are, and how it writes numbers.

use std::ops::Range;

use highwater_core::Result;

use super::delimiter::{self, Head};
use super::fields::{Row, Table, excerpt, line_end, next_line};
use super::guess::Settled;
use super::input::Input;
use super::numbers::Style;
use super::settings::Settings;
use super::syntax::{Mark, Syntax};
use super::{header, list};

/// What stands above and below text that was copied out of Markdown.
const FENCE: Mark = Mark::repeated(b'`', 3);

pub(super) struct Layout {
    pub syntax: Syntax,
    /// One for each field of the header.
    pub names: Vec<String>,
    /// Which of them the header leaves blank.
    unnamed: Vec<bool>,
    /// The fields that are columns. A list has nothing outside its outer bars.
    pub columns: Range<usize>,
    /// The header as it is written, if there is one.
    pub header: Option<Vec<u8>>,
    /// The fields that a row must have. Columns without a name at the end do not count.
    pub required: usize,
    /// The fields that a row may have: as many as its neighbours.
    pub longest: usize,
    /// How many more fields than the header every row has, if the rows show it.
    pub trailing_delimiters: Option<usize>,
    pub numbers: Numbers,
    pub trim: bool,
    /// The line of the first row.
    pub first_line: u64,
    pub title: Option<Title>,
    /// The bytes before the first row.
    start: usize,
}

/// What was passed over above the header without being asked.
pub(super) struct Title {
    /// Its first line, for a message.
    pub excerpt: String,
    pub header_line: u64,
    /// Its last line starts with `#`.
    pub is_comment: bool,
    /// It is what a printed list always has, so it is not worth a warning.
    pub is_expected: bool,
    /// The [words](list::title_words) of each line.
    pub lines: Vec<Vec<u8>>,
}

/// How a file writes its fractions.
pub(super) struct Numbers {
    /// One for each field.
    pub styles: Vec<Style>,
    /// The style that the file's own values prove.
    pub proven: Style,
    /// Between commas `1.234` has a decimal point, unless a decimal comma was seen.
    pub assumes_point: bool,
}

impl Layout {
    /// Reads `input` up to its first row. `None` if the file has neither a header nor rows.
    pub fn read(input: &mut Input, settings: &Settings, settled: &Settled) -> Result<Option<Self>> {
        loop {
            input.read_more(1)?;
            if let Some(layout) = Self::detect(&input.text, input.complete, settings, settled)? {
                input.text.drain(..layout.start);
                return Ok(Some(layout));
            }
            if input.complete {
                return Ok(None);
            }
        }
    }

    /// The names that the file itself gives.
    pub fn written_names(&self) -> impl Iterator<Item = &String> {
        self.names.iter().zip(&self.unnamed).filter(|(_, unnamed)| !**unnamed).map(|(name, _)| name)
    }

    /// `None` if `text`, the start of a file, has no whole row.
    fn detect(text: &[u8], complete: bool, settings: &Settings, settled: &Settled) -> Result<Option<Self>> {
        let announced = delimiter::announced(text);
        let skipped = settings.skip_rows.unwrap_or(0).max(announced.is_some().into());
        let start = (0..skipped.min(text.len())).fold(0, |at, _| next_line(text, line_end(text, at)));
        let mut syntax = settings.syntax();
        if FENCE.starts(text) && syntax.comment == Mark::NONE {
            syntax.comment = FENCE;
        }
        let head = Head { text: &text[start..], complete, skipped, syntax, settings, settled };
        let (syntax, top) = syntax_and_top(head, settings.delimiter.or(announced))?;

        let (table, skipped) = (Table::new(head.text, syntax, complete, usize::MAX), skipped as u64);
        let Some(first) = table.rows.get(top) else { return Ok(None) };
        header::check(&table, top, skipped, settings, settled)?;
        let has_header = settings.header != Some(false);
        let mut rows = &table.rows[top + usize::from(has_header)..];
        if syntax.ruled
            && let [next, rest @ ..] = rows
            && next.line == first.line + 1
            && list::may_be_rule(table.raw(next))
        {
            rows = rest;
        }
        let (names, unnamed, required);
        if has_header {
            names = header::names(table.cells(first));
            unnamed = table.cells(first).map(|cell| cell.trim_ascii().is_empty()).collect();
            required = if syntax.ruled { first.len() } else { table.used(first) };
        } else if syntax.ruled {
            required = first.len();
            let numbered = header::names(std::iter::repeat_n(&[][..], required - 1));
            names = std::iter::once(String::new()).chain(numbered).collect();
            unnamed = (0..required).map(|index| index == 0 || index == required - 1).collect();
        } else {
            required = width_without_header(&table, rows, settings, settled);
            names = header::names(std::iter::repeat_n(&[][..], required));
            unnamed = vec![false; required];
        }
        let width = names.len();
        let header = has_header.then(|| table.raw(first).to_vec());
        let footer_rows = if complete { settings.footer_rows.min(rows.len()) } else { 0 };
        let own_rows = rows[..rows.len() - footer_rows].iter().filter(|row| header.as_deref() != Some(table.raw(row)));
        let lengths: Vec<_> = own_rows.map(Row::len).filter(|len| *len >= required).collect();
        let settled_trailing = settled.trailing_delimiters_with(syntax.delimiter);
        let longest = longest(&lengths, width, settings, settled_trailing);
        let shows_length = lengths.len() > 1 || lengths == [longest];
        let padded = |index| matches!(table.field(first, index), ([b' ', ..] | [.., b' '], false));
        let (data, lines) = rows.first().map_or((table.end, table.lines), |row| (row.bytes.start, row.line));
        Ok(Some(Self {
            syntax,
            columns: if syntax.ruled { 1..width - 1 } else { 0..width },
            longest,
            trailing_delimiters: shows_length.then_some(longest.saturating_sub(width)),
            numbers: Numbers::new(&table, rows, width, settings, settled),
            trim: settings.trim.unwrap_or(syntax.ruled || (first.len() > 1 && (1..first.len()).all(padded))),
            first_line: skipped + lines + 1,
            title: Title::of(&table, top, skipped),
            start: start + data,
            names,
            unnamed,
            header,
            required,
        }))
    }
}

/// How to cut the file, and the index of its header or first row.
fn syntax_and_top(head: Head, delimiter: Option<Mark>) -> Result<(Syntax, usize)> {
    let may_be_list = delimiter.is_none_or(|delimiter| delimiter == list::BAR);
    if may_be_list && let Some(list) = list::detect(head) {
        return Ok(list);
    }
    let delimiter = match delimiter {
        Some(delimiter) => delimiter,
        None if head.settings.expects_tabs => delimiter::of_copy(head)?,
        None => delimiter::detect(head)?,
    };
    let (mut syntax, reading) = (head.syntax.with_delimiter(delimiter), head.cut_at(delimiter));
    let starts_with_row = head.settings.header == Some(false) || (reading.top == 0 && line_end(head.text, 0) > 0);
    let is_one_column = reading.width() <= 1 && head.settled.width().is_none_or(|width| width == 1);
    syntax.keeps_empty_lines = syntax.is_postgres() && starts_with_row && is_one_column;
    Ok((syntax, reading.top))
}

/// That of the pipeline's first file. Failing that it is the first row's, unless a slip has made that differ from most
/// others.
fn width_without_header(table: &Table, rows: &[Row], settings: &Settings, settled: &Settled) -> usize {
    let commonest = table.commonest_width(rows);
    let is_majority = rows.iter().filter(|row| row.len() == commonest).count() * 2 > rows.len();
    let first = rows[0].len();
    let own = if is_majority && commonest < first && !settings.allow_short_rows { commonest } else { first };
    match settled.width() {
        Some(width) if settings.allow_long_rows => width.max(own),
        Some(width) => width,
        None => own,
    }
}

/// Some programs end each row with a delimiter. The first files say whether this one does. Failing that it shows only if
/// all rows do, and more than one: a single longer row has had its last fields pushed along by a stray delimiter.
fn longest(lengths: &[usize], width: usize, settings: &Settings, settled_trailing: Option<usize>) -> usize {
    let shortest = lengths.iter().copied().min().unwrap_or(width);
    match settled_trailing {
        _ if settings.allow_short_rows && shortest < width => width,
        Some(trailing) => shortest.min(width + trailing),
        None if lengths.len() == 1 => shortest.min(width),
        None => shortest,
    }
}

impl Title {
    fn of(table: &Table, top: usize, skipped: u64) -> Option<Self> {
        let rows = &table.rows[..top];
        Some(Self {
            excerpt: excerpt(table.raw(rows.first()?)),
            header_line: skipped + table.rows[top].line + 1,
            is_comment: table.raw(rows.last()?).starts_with(b"#"),
            is_expected: table.syntax.ruled && list::is_plain_title(table, rows),
            lines: rows.iter().map(|row| list::title_words(table.raw(row))).collect(),
        })
    }
}

impl Numbers {
    /// A column that does not prove its own style follows the others if they agree, and failing that the first files.
    fn new(table: &Table, rows: &[Row], width: usize, settings: &Settings, settled: &Settled) -> Self {
        if let Some(separator) = settings.decimal_separator {
            let style = if separator == b',' { Style::Comma } else { Style::Point };
            return Self { styles: vec![style; width], proven: Style::Unknown, assumes_point: false };
        }
        let delimiter = table.syntax.delimiter;
        let rows: Vec<_> = rows.iter().filter(|row| row.len() + 1 >= width).collect();
        let own = |column| Style::proven_by(rows.iter().map(|row| table.field(row, column).0.trim_ascii()));
        let own: Vec<_> = (0..width).map(own).collect();
        let (has_point, has_comma) = (own.contains(&Style::Point), own.contains(&Style::Comma));
        let proven = match (has_point, has_comma) {
            (true, false) => Style::Point,
            (false, true) => Style::Comma,
            _ => Style::Unknown,
        };
        let shared = match if has_point || has_comma { proven } else { settled.style_with(delimiter) } {
            // Between commas, a column of `"1,5"` may be lists in a file of decimal points. It only raises a doubt.
            Style::Comma if delimiter == Mark::COMMA => Style::Unknown,
            style => style,
        };
        Self {
            styles: own.into_iter().map(|style| if style == Style::Unknown { shared } else { style }).collect(),
            proven,
            assumes_point: delimiter == Mark::COMMA && (has_point || !(has_comma || settled.style() == Style::Comma)),
        }
    }
}
