//! Finding the header among the first rows, making sure that it is one, and naming the columns.
//!
//! A header is told from data by its cells: numbers, dates and the like are not names. A file that has only words gives
//! no such sign, so its first row is its header unless the pipeline's first file had other columns.

use std::collections::{HashMap, HashSet};

use highwater_core::types::MAX_COLUMNS;
use highwater_core::{Error, Result};

use super::fields::{Row, Table, excerpt};
use super::guess::{Settled, ambiguous};
use super::list;
use super::numbers::{is_data, is_value};
use super::settings::Settings;

/// The rows that decide the delimiter and the header.
pub(super) const SAMPLE_ROWS: usize = 200;
pub(super) const MOST_TITLE_ROWS: usize = 30;
/// What comments above a header start with.
const COMMENT_MARKS: [&[u8]; 4] = [b"#", b"//", b"-- ", b"% "];

/// The index of the header. It is 0 unless the rows above can only be a title, notes or comments.
pub(super) fn below_title(table: &Table, settings: &Settings, settled: &Settled) -> usize {
    if settings.skip_rows.is_some() || settings.header == Some(false) {
        return 0;
    }
    let rows = &table.rows;
    let width = table.commonest_width(rows);
    let full_rows = || rows.iter().filter(|row| row.len() == width);
    let used = full_rows().map(|row| table.used(row)).max().unwrap_or(0);
    let is_filled = |cell: &&[u8]| !cell.trim_ascii().is_empty();
    let filled = |row: &Row| table.cells(row).filter(is_filled).count();
    let most_filled = full_rows().map(filled).max().unwrap_or(0);

    let marked = rows.iter().take_while(|row| is_marked(table, row)).count();
    let marks_are_comments = marked > 0
        && starts_numbers(table, marked, settled)
        && (is_settled_header(table, marked, settled) || !is_settled_header(table, marked - 1, settled));
    let is_slight = |index: &usize| {
        let row = &rows[*index];
        let is_comment = *index < marked && (marks_are_comments || (row.len() != width && table.used(row) != used));
        // A row that reaches the last column is a header, however many of its names are blank.
        let is_short = match row.flaw {
            None => filled(row) * 2 <= used && table.used(row) < used,
            Some(_) => {
                table.syntax.delimiter.split(table.first_line(row)).into_iter().filter(is_filled).count() * 2 <= used
            }
        };
        is_comment || is_short
    };
    let candidates = 0..rows.len().min(MOST_TITLE_ROWS);
    let Some(first_full) = candidates.clone().find(|index| !is_slight(index)) else { return 0 };

    // Notes that have delimiters in them are told from a header by their length and the empty line below them.
    let is_whole = |index: &usize| rows[*index].len() == width && table.used(&rows[*index]) == used;
    let below_notes = candidates.skip(first_full).find(is_whole).filter(|&index| {
        table.has_gap_above(index)
            && filled(&rows[index]) == most_filled
            && !is_data_row(table, index, settled)
            && (heads_numbers(table, index) || rows[..index].iter().all(|row| row.len() != width))
    });
    let header = below_notes.unwrap_or(first_full);
    if header == 0 {
        return 0;
    }
    let is_set_apart = table.has_gap_above(header) || (filled(&rows[0]) == 1 && used > 2);
    let is_believable = if is_data_row(table, header, settled) {
        table.has_gap_above(header) || (is_set_apart && !table.cells(&rows[header]).next().is_some_and(is_data))
    } else {
        // One word above two columns of words may as well name a single column, such as that of `Berg, Ann`.
        is_set_apart || used > 2 || rows[0].len() > 1 || heads_numbers(table, header)
    };
    if is_believable || header == marked { header } else { 0 }
}

fn is_marked(table: &Table, row: &Row) -> bool {
    COMMENT_MARKS.iter().any(|mark| table.raw(row).starts_with(mark))
}

/// Whether a row that starts as a comment does could name `width` columns, as `#id,name` and `# id,name` could. One that
/// starts with several words is prose.
fn may_be_marked_header(table: &Table, row: &Row, width: usize) -> bool {
    let words = table.field(row, 0).0.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    is_marked(table, row) && row.len() == width && words.count() <= 2
}

/// Whether most cells of a row are names of the pipeline's first file.
fn is_settled_header(table: &Table, index: usize, settled: &Settled) -> bool {
    let Some(columns) = &settled.columns else { return false };
    let cells = table.cells(&table.rows[index]).map(<[u8]>::trim_ascii).filter(|cell| !cell.is_empty());
    let names: Vec<_> = cells.map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
    columns.count_shared(&names) * 2 > names.len()
}

/// The rows below a row that show what its columns hold. Repeats of the row show nothing.
fn sample_below<'a>(table: &'a Table, index: usize) -> Vec<&'a Row> {
    let own = table.raw(&table.rows[index]);
    table.rows[index + 1..].iter().take(SAMPLE_ROWS).filter(|row| !list::is_repeat(table.raw(row), own)).collect()
}

/// Whether a column has numbers, and besides them only blanks.
fn holds_numbers(table: &Table, rows: &[&Row], column: usize) -> bool {
    let mut cells = rows.iter().map(|row| table.field(row, column).0.trim_ascii()).filter(|cell| !cell.is_empty());
    cells.next().is_some_and(is_data) && cells.all(is_data)
}

/// Whether a row has a word above a column of numbers.
pub(super) fn heads_numbers(table: &Table, index: usize) -> bool {
    let below = sample_below(table, index);
    let mut cells = table.cells(&table.rows[index]).enumerate();
    cells.any(|(column, cell)| !cell.trim_ascii().is_empty() && !is_data(cell) && holds_numbers(table, &below, column))
}

fn starts_numbers(table: &Table, index: usize, settled: &Settled) -> bool {
    index < table.rows.len() && !is_data_row(table, index, settled) && heads_numbers(table, index)
}

/// Whether a row holds what names do not: a value, or what the rows below it hold.
pub(super) fn is_data_row(table: &Table, index: usize, settled: &Settled) -> bool {
    if is_settled_header(table, index, settled) {
        return false;
    }
    let cells: Vec<_> = table.cells(&table.rows[index]).map(<[u8]>::trim_ascii).collect();
    let below = sample_below(table, index);
    let counts_years = counts_years(&cells);
    let (mut named, mut recurring) = (0, 0);
    for (column, cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
        // Years, dates and ranges name the columns of a cross table.
        let is_label =
            if is_data(cell) { counts_years } else { !is_value(cell) || holds_numbers(table, &below, column) };
        // `A-1` above `A-2` and `A-3` is one of them.
        let is_alike = |row: &&Row| without_digits(table.field(row, column).0.trim_ascii()).eq(without_digits(cell));
        let is_code = !is_value(cell) && below.len() > 1 && below.iter().all(is_alike);
        if !is_label || is_code {
            return true;
        }
        named += 1;
        recurring += usize::from(below.iter().any(|row| table.field(row, column).0.trim_ascii() == *cell));
    }
    recurring * 2 > named && named > 1
}

/// Whether a row has a NULL above a column of values, and a name above none. Blanks at its start show nothing, since
/// data frames leave their index unnamed.
fn has_null_for_name(table: &Table, index: usize, settings: &Settings) -> bool {
    let is_null = |cell: &[u8]| cell.is_empty() || settings.null_values.iter().any(|null| null.as_bytes() == cell);
    let below = sample_below(table, index);
    let holds_values = |column: usize| {
        let mut cells = below.iter().map(|row| table.field(row, column).0.trim_ascii()).filter(|cell| !is_null(cell));
        cells.next().is_some_and(is_value) && cells.all(is_value)
    };
    let cells = table.cells(&table.rows[index]).map(<[u8]>::trim_ascii).enumerate();
    let mut above_values = cells.skip_while(|(_, cell)| cell.is_empty()).filter(|(column, _)| holds_values(*column));
    above_values.next().is_some_and(|(_, cell)| is_null(cell)) && above_values.all(|(_, cell)| is_null(cell))
}

/// The name of the first file that a stray delimiter has cut in two, or stands beside. The rows then fit the header only
/// by the delimiter at their ends, which leaves the last column empty.
fn split_name(table: &Table, top: usize, settled: &Settled) -> Option<String> {
    let (header, below) = (&table.rows[top], sample_below(table, top));
    let used = table.used(header);
    if used <= settled.width()? || below.is_empty() || below.iter().any(|row| table.used(row) >= used) {
        return None;
    }
    let columns = settled.columns.as_ref()?;
    let cells: Vec<_> = table.cells(header).take(used).collect();
    let mut joined = cells.windows(2).map(|pair| String::from_utf8_lossy(pair.concat().trim_ascii()).into_owned());
    joined.find(|name| columns.count_shared([name]) > 0)
}

fn without_digits(text: &[u8]) -> impl Iterator<Item = &u8> {
    text.iter().filter(|byte| !byte.is_ascii_digit())
}

/// Whether the numbers of a row are two or more years in sequence, after a name.
fn counts_years(cells: &[&[u8]]) -> bool {
    let year =
        |cell: &&[u8]| std::str::from_utf8(cell).ok()?.parse::<i32>().ok().filter(|it| (1900..2200).contains(it));
    let years: Option<Vec<_>> = cells.iter().filter(|cell| is_data(cell)).map(year).collect();
    let in_sequence = |years: Vec<i32>| years.len() > 1 && years.windows(2).all(|pair| (pair[0] - pair[1]).abs() == 1);
    !cells.first().is_some_and(|cell| is_data(cell)) && years.is_some_and(in_sequence)
}

/// Refuses the row at `top` as the first of a file, unless that is the one sensible reading. `skipped` lines lie above
/// the table.
pub(super) fn check(table: &Table, top: usize, skipped: u64, settings: &Settings, settled: &Settled) -> Result<()> {
    let header = &table.rows[top];
    let (shown, above) = (excerpt(table.raw(header)), skipped + header.line);
    let refuse =
        |message: String, hint: &str| Err(Error::data(message).with_hint(hint).at(format!("line {}", above + 1)));
    if header.len() > MAX_COLUMNS {
        let message = format!("the file has more than the limit of {MAX_COLUMNS} columns");
        return refuse(message, "check `source.delimiter`, or split the file");
    }
    if settings.header == Some(false) {
        return Ok(());
    }
    if header.flaw.is_some() {
        return refuse(
            format!("the quotes in the header do not match, as one is unclosed or stray: {shown}"),
            "correct the header; or set `source.quote: none` if no field is quoted, or `source.skip_rows` if this is a title",
        );
    }
    if table.cells(header).any(|cell| cell.contains(&0) || std::str::from_utf8(cell).is_err()) {
        return refuse("the header is not text in the file's encoding".to_owned(), "set `source.encoding`");
    }
    let is_new = !is_settled_header(table, top, settled);
    let either = |upper: &Row, lower: &Row| {
        let (upper, lower) = (skipped + upper.line, skipped + lower.line);
        Err(ambiguous(
            "the header",
            format!("it may be line {} or line {}", upper + 1, lower + 1),
            format!("set `source.skip_rows` to {upper} or {lower}"),
        ))
    };
    if is_new && let Some(marked) = table.rows[..top].iter().rfind(|row| may_be_marked_header(table, row, header.len()))
    {
        return either(marked, header);
    }
    let looks_like_data = || is_data_row(table, top, settled) || has_null_for_name(table, top, settings);
    // A list shows its header by the rule below it, unless the next row has one too.
    let is_underlined =
        table.syntax.ruled && table.rows.get(top + 1).is_some_and(|row| !list::has_rule_below(table, row));
    if settings.header.is_none() && is_new && !is_underlined && looks_like_data() {
        let cure = match &settled.columns {
            Some(columns) => format!("give the file a header line, as {} has", columns.file()),
            None if top > 0 && !table.syntax.ruled => {
                format!("set `source.header: false`, with `source.skip_rows: {above}` for the title above it")
            }
            None => "set `source.header: false`".to_owned(),
        };
        return refuse(
            format!("the first row looks like data, not like a header: {shown}"),
            &format!("{cure}; or set `source.header: true` if these are the names of the columns"),
        );
    }
    if table.syntax.ruled {
        return Ok(());
    }
    if settings.header.is_none()
        && let Some(name) = split_name(table, top, settled)
    {
        return refuse(
            format!("the header seems to have a stray delimiter at `{name}`, which shifts the values: {shown}"),
            "correct the header; or set `source.header: true` if these are the names of the columns",
        );
    }
    match table.rows.get(top + 1) {
        Some(next) if settings.skip_rows.is_none() && header.len() > 1 && may_be_header_too(table, top, settled) => {
            either(header, next)
        }
        _ => Ok(()),
    }
}

/// Whether the row below the header has only names, and is set off from it by an empty line or a comment's `# `.
fn may_be_header_too(table: &Table, top: usize, settled: &Settled) -> bool {
    let is_comment = table.raw(&table.rows[top]).starts_with(b"# ");
    (is_comment && !is_data_row(table, top + 1, settled))
        || (table.has_gap_above(top + 1) && starts_numbers(table, top + 1, settled))
}

/// A blank name becomes `column_3`, and a repeated one `name_2`. Names that were written keep their spelling.
pub(super) fn names<'a>(cells: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let tidy = |cell| String::from_utf8_lossy(cell).replace("\r\n", " ").replace(['\r', '\n'], " ").trim().to_owned();
    let written: Vec<String> = cells.map(tidy).collect();
    let mut taken: HashSet<String> = written.iter().map(|name| name.to_lowercase()).collect();
    let mut repeats = HashMap::new();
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
