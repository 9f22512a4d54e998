//! Telling from the start of a file what its delimiter is, where its header is, and how it writes numbers.

use std::cmp::Reverse;
use std::collections::HashSet;

use highwater_core::types::MAX_COLUMNS;
use highwater_core::{Error, Result};

use super::fields::{Row, Syntax, Table, line_end, next_line};
use super::numbers::{Style, is_data};
use super::settings::Settings;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The rows that decide the delimiter and the header.
const SAMPLE_ROWS: usize = 200;
const MOST_TITLE_ROWS: usize = 30;

pub(super) struct Layout {
    pub syntax: Syntax,
    pub names: Vec<String>,
    /// The header as it is written, if there is one.
    pub header: Option<Vec<u8>>,
    /// The fields that a row must have. Columns without a name at the end do not count.
    pub required: usize,
    pub styles: Vec<Style>,
    pub trim: bool,
    /// The bytes and the lines before the first row.
    pub start: (usize, u64),
    /// The first line that was taken for a title, and the line of the header.
    pub title: Option<(String, u64)>,
}

impl Layout {
    /// `None` if `text`, the start of a file, has no whole row.
    pub fn detect(text: &[u8], complete: bool, settings: &Settings) -> Result<Option<Self>> {
        // The last is how gzip starts, once it has been read as Windows-1252.
        if text.starts_with(b"PK\x03\x04") || text.starts_with(b"PAR1") || text.starts_with(b"\x1f\xe2\x80\xb9") {
            return Err(Error::data("this is not text, but a workbook, an archive or Parquet")
                .with_hint("save it as CSV, or give it the extension of what it is"));
        }
        let announced = announced_delimiter(text);
        let skipped = settings.skip_rows.unwrap_or(0).max(announced.is_some().into());
        let start = (0..skipped.min(text.len())).fold(0, |at, _| next_line(text, line_end(text, at)));
        let body = &text[start..];
        let syntax = |delimiter| Syntax { delimiter, quote: settings.quote, escape: settings.escape };
        let sample = |delimiter| Sample::new(Table::new(body, syntax(delimiter), complete, SAMPLE_ROWS), settings);
        let delimiter = match settings.delimiter.or(announced) {
            Some(delimiter) => delimiter,
            None => likeliest(DELIMITERS.map(|delimiter| (delimiter, sample(delimiter))))?,
        };
        let top = sample(delimiter).top;
        let table = Table::new(body, syntax(delimiter), complete, usize::MAX);
        let Some(first) = table.rows.get(top) else { return Ok(None) };
        let line = skipped as u64 + first.line + 1;
        let has_header = settings.header != Some(false);
        check_header(&table, first, settings).map_err(|error| error.at(format!("line {line}")))?;
        if has_header
            && settings.skip_rows.is_none()
            && first.len() > 1
            && table.rows.len() > top + 1
            && starts_table(&table, top + 1)
        {
            let other = skipped as u64 + table.rows[top + 1].line + 1;
            return Err(Error::data(format!("the header is ambiguous: it may be line {line} or line {other}"))
                .with_hint(format!("set `source.skip_rows` to {} or {}", line - 1, other - 1)));
        }

        let rows = &table.rows[top + usize::from(has_header)..];
        let (data, lines) = rows.first().map_or((table.end, table.lines), |row| (row.bytes.start, row.line));
        let padded = |index| matches!(table.field(first, index), ([b' ', ..] | [.., b' '], false));
        Ok(Some(Self {
            syntax: syntax(delimiter),
            names: names(table.cells(first).map(|cell| if has_header { cell } else { &[] })),
            header: has_header.then(|| body[first.bytes.clone()].to_vec()),
            required: if has_header { table.used(first) } else { first.len() },
            styles: styles(&table, rows, first.len(), delimiter, settings),
            trim: settings.trim.unwrap_or(first.len() > 1 && (1..first.len()).all(padded)),
            start: (start + data, skipped as u64 + lines),
            title: (top > 0).then(|| (excerpt(&body[table.rows[0].bytes.clone()]), line)),
        }))
    }
}

/// The delimiter of Excel's first line `sep=;`.
fn announced_delimiter(text: &[u8]) -> Option<u8> {
    let line = &text[..line_end(text, 0)];
    let line = line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(line);
    let (word, rest) = line.split_at_checked(4)?;
    let delimiter = *rest.first()?;
    (word.eq_ignore_ascii_case(b"sep=") && rest.iter().all(|&byte| byte == delimiter)).then_some(delimiter)
}

/// The first rows, as one delimiter cuts them.
struct Sample<'a> {
    table: Table<'a>,
    /// The index of the header, or of the first row if there is no header.
    top: usize,
}

impl<'a> Sample<'a> {
    fn new(table: Table<'a>, settings: &Settings) -> Self {
        let guess = settings.skip_rows.is_none() && settings.header != Some(false);
        let top = if guess { header_below_title(&table).unwrap_or(0) } else { 0 };
        Self { table, top }
    }

    /// How well the rows agree with the header, and then how many columns that makes. `None` for a single column.
    fn score(&self) -> Option<(isize, usize)> {
        let rows = self.table.rows.get(self.top..)?;
        let header = rows.first().filter(|header| header.len() > 1 && header.flaw.is_none())?;
        let agrees = |row: &&Row| {
            row.flaw.is_none() && row.len() >= self.table.used(header) && self.table.used(row) <= header.len()
        };
        let agreeing = rows.iter().filter(agrees).count() as isize;
        // A title is believed only if the rows below it make a table.
        let believable = self.top == 0 || (agreeing * 2 > rows.len() as isize && (agreeing > 1 || header.len() > 2));
        believable.then_some((agreeing, header.len()))
    }
}

fn likeliest(samples: [(u8, Sample); 4]) -> Result<u8> {
    let mut ranked: Vec<_> =
        samples.iter().filter_map(|(delimiter, sample)| Some((sample.score()?, sample.top, *delimiter))).collect();
    ranked.sort_by_key(|&(score, top, _)| Reverse((score, top)));
    match ranked[..] {
        [(score, top, a), (other_score, other_top, b), ..] if (score, top) == (other_score, other_top) => {
            let (a, b) = (a.escape_ascii(), b.escape_ascii());
            Err(Error::data(format!("the delimiter is ambiguous: `{a}` and `{b}` both give {} columns", score.1))
                .with_hint("set `source.delimiter`"))
        }
        [(.., delimiter), ..] => Ok(delimiter),
        // A single column. Its commas may be decimal ones, so it is cut at a delimiter that it does not have.
        [] => {
            let unused = samples.iter().find(|(_, sample)| sample.table.rows.iter().all(|row| row.len() == 1));
            Ok(unused.map_or(b',', |(delimiter, _)| *delimiter))
        }
    }
}

/// Whether a row comes after an empty one, has only names, and heads a column of numbers.
fn starts_table(table: &Table, index: usize) -> bool {
    let (row, below) = (&table.rows[index], &table.rows[index + 1..]);
    let numeric = |column| below.iter().all(|row| is_data(table.field(row, column).0));
    table.has_gap_above(index) && !table.cells(row).any(is_data) && !below.is_empty() && (0..row.len()).any(numeric)
}

/// The index of the header, if the rows above it can only be a title or notes.
fn header_below_title(table: &Table) -> Option<usize> {
    let rows = &table.rows;
    let frequency = |len: usize| rows.iter().filter(|row| row.len() == len).count();
    let width = rows.iter().map(Row::len).max_by_key(|&len| (len > 1, frequency(len), len))?;
    let used = rows.iter().filter(|row| row.len() == width).map(|row| table.used(row)).max()?;
    let filled = |row: &Row| table.cells(row).filter(|cell| !cell.trim_ascii().is_empty()).count();
    let is_comment = |row: &Row| row.len() != width && table.text[row.bytes.start] == b'#';
    // A row that reaches the last column is a header, however many of its names are blank.
    let is_short = |row: &Row| filled(row) * 2 <= used && table.used(row) < used;
    let is_slight = |row: &Row| is_short(row) || row.flaw.is_some() || is_comment(row);
    let is_names = |row: &Row| !table.cells(row).any(is_data);

    let first_full = rows.iter().take(MOST_TITLE_ROWS).position(|row| !is_slight(row))?;
    // Notes that have delimiters in them are told from a header by their length and the empty line below them.
    let notes = rows
        .iter()
        .take(MOST_TITLE_ROWS)
        .skip(first_full)
        .take_while(|row| row.len() != width || table.used(row) < used);
    let below_notes = Some(first_full + notes.count()).filter(|&index| {
        rows.get(index).is_some_and(|row| row.len() == width && filled(row) == used && is_names(row))
            && table.has_gap_above(index)
            && (starts_table(table, index) || rows[..index].iter().all(|row| row.len() != width))
    });
    let header = below_notes.unwrap_or(first_full);
    let set_apart = (filled(&rows[0]) == 1 && used > 2) || table.has_gap_above(header);
    let starts_with_name = !table.cells(&rows[header]).next().is_some_and(is_data);
    (is_names(&rows[header]) || (starts_with_name && set_apart)).then_some(header)
}

fn check_header(table: &Table, header: &Row, settings: &Settings) -> Result<()> {
    let shown = || excerpt(&table.text[header.bytes.clone()]);
    if header.len() > MAX_COLUMNS {
        Err(Error::data(format!("the file has more than the limit of {MAX_COLUMNS} columns"))
            .with_hint("check `source.delimiter`, or split the file"))
    } else if settings.header == Some(false) {
        Ok(())
    } else if header.flaw.is_some() {
        Err(Error::data(format!("the quotes in the header do not match: {}", shown()))
            .with_hint("correct it, or set `source.delimiter`, `source.quote` or `source.skip_rows`"))
    } else if table.cells(header).any(|cell| cell.contains(&0) || std::str::from_utf8(cell).is_err()) {
        Err(Error::data("the header is not text in the file's encoding").with_hint("set `source.encoding`"))
    } else if settings.header.is_none() && table.cells(header).next().is_some_and(is_data) {
        Err(Error::data(format!("the first row looks like data, not like a header: {}", shown()))
            .with_hint("set `source.header` to `false`, or to `true` if these are the names of the columns"))
    } else {
        Ok(())
    }
}

/// A blank name becomes `column_3`, and a repeated one `name_2`. Names that were written keep their spelling.
fn names<'a>(cells: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let tidy = |cell| String::from_utf8_lossy(cell).replace("\r\n", " ").replace(['\r', '\n'], " ").trim().to_owned();
    let written: Vec<String> = cells.map(tidy).collect();
    let mut taken: HashSet<String> = written.iter().map(|name| name.to_lowercase()).collect();
    let mut repeats = std::collections::HashMap::new();
    let unique = |(index, name): (usize, String)| {
        let count = repeats.entry(name.to_lowercase()).and_modify(|count| *count += 1).or_insert(1);
        let (stem, mut number) = match (name.is_empty(), *count) {
            (false, 1) => return name,
            (false, count) => (name.as_str(), count),
            (true, _) => ("column", index + 1),
        };
        while !taken.insert(format!("{stem}_{number}").to_lowercase()) {
            number += 1;
        }
        format!("{stem}_{number}")
    };
    written.into_iter().enumerate().map(unique).collect()
}

/// A column that does not prove its own style follows the others, if they agree.
fn styles(table: &Table, rows: &[Row], width: usize, delimiter: u8, settings: &Settings) -> Vec<Style> {
    if let Some(separator) = settings.decimal_separator {
        return vec![if separator == b',' { Style::Comma } else { Style::Point }; width];
    }
    let rows: Vec<_> = rows.iter().filter(|row| row.len() + 1 >= width).collect();
    let proven = |column| Style::proven_by(rows.iter().map(|row| table.field(row, column).0.trim_ascii()));
    let proven: Vec<_> = (0..width).map(proven).collect();
    let shared = match (proven.contains(&Style::Point), proven.contains(&Style::Comma)) {
        (true, false) => Style::Point,
        // Between commas, a column of `"1,5"` may be lists in a file of decimal points.
        (false, true) if delimiter != b',' => Style::Comma,
        _ => Style::Unknown,
    };
    proven.into_iter().map(|style| if style == Style::Unknown { shared } else { style }).collect()
}

/// The start of a row or a value, for a message.
pub(super) fn excerpt(text: &[u8]) -> String {
    const MOST: usize = 60;
    let line = &text[..line_end(text, 0).min(MOST)];
    format!("`{}{}`", String::from_utf8_lossy(line), if line.len() < text.len() { "..." } else { "" })
}
