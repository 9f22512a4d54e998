//! Random tables in random dialects give their own rows or a refusal, and never other rows.

use fastrand::Rng;

use super::super::fields::Table;
use super::super::syntax::Syntax;
use super::*;

const NAMES: [&str; 8] = ["id", "city", "Net amount", "note", "day", "qty", "größe", "kind (a/b)"];
const WORDS: [&str; 8] = ["Ann", "Oslo", "Köln", "dry", "north", "Low Tide", "x", "Bern"];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Whole,
    Fraction,
    Day,
    Word,
    Prose,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Slip {
    StrayDelimiter,
    StrayQuote,
    NoHeader,
}

struct Dialect {
    delimiter: &'static str,
    line_end: &'static str,
    quotes_all: bool,
    decimal_comma: bool,
    title: &'static str,
    /// Each row but the header ends in a delimiter.
    trailing: bool,
}

fn value(rng: &mut Rng, kind: Kind) -> String {
    let word = |rng: &mut Rng| rng.choice(WORDS).unwrap();
    match kind {
        Kind::Whole => rng.i32(-50..5000).to_string(),
        Kind::Fraction => format!("{}.{}{}", rng.u32(..300), rng.u32(..10), rng.u32(1..10)),
        Kind::Day => format!("2026-0{}-1{}", rng.u32(1..10), rng.u32(..10)),
        Kind::Word => word(rng).to_owned(),
        Kind::Prose => {
            let joint = rng.choice([", ", ",", ";", "|", "\t", "\" ", "\n", " "]).unwrap();
            format!("{}{joint}{}", word(rng), word(rng))
        }
    }
}

/// The kinds of the columns, and the header and rows. One column always has numbers or dates: without one, nothing tells
/// a header from a row.
fn random_table(rng: &mut Rng) -> (Vec<Kind>, Vec<Vec<String>>) {
    let all = [Kind::Whole, Kind::Fraction, Kind::Day, Kind::Word, Kind::Prose];
    let mut kinds: Vec<_> = (0..rng.usize(2..6)).map(|_| rng.choice(all).unwrap()).collect();
    let typed = rng.usize(..kinds.len());
    kinds[typed] = rng.choice(all[..3].iter().copied()).unwrap();
    let mut names = NAMES.map(str::to_owned).to_vec();
    rng.shuffle(&mut names);
    names.truncate(kinds.len());
    let mut rows = vec![names];
    for row in 0..rng.usize(2..9) {
        let cell = |(column, kind): (usize, &Kind)| {
            let is_blank = column != typed && row > 0 && rng.u32(..4) == 0;
            if is_blank { String::new() } else { value(rng, *kind) }
        };
        rows.push(kinds.iter().enumerate().map(cell).collect());
    }
    (kinds, rows)
}

impl Dialect {
    fn random(rng: &mut Rng) -> Self {
        Self {
            delimiter: rng.choice([",", ";", "\t", "|"]).unwrap(),
            line_end: rng.choice(["\n", "\r\n"]).unwrap(),
            quotes_all: rng.u32(..4) == 0,
            decimal_comma: rng.u32(..3) == 0,
            title: rng.choice(["", "", "", "Sales report\n\n", "# written by a script\n"]).unwrap(),
            trailing: rng.u32(..6) == 0,
        }
    }

    fn line(&self, kinds: &[Kind], cells: &[String], is_header: bool) -> String {
        let field = |(kind, cell): (&Kind, &String)| {
            let cell =
                if *kind == Kind::Fraction && self.decimal_comma { cell.replace('.', ",") } else { cell.clone() };
            let needs_quotes = self.quotes_all || cell.contains(self.delimiter) || cell.contains(['"', '\n']);
            if needs_quotes { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
        };
        let line = kinds.iter().zip(cells).map(field).collect::<Vec<_>>().join(self.delimiter);
        if self.trailing && !is_header { line + self.delimiter } else { line }
    }

    fn write(&self, rng: &mut Rng, kinds: &[Kind], rows: &[Vec<String>], slip: Option<Slip>) -> String {
        let mut lines: Vec<_> = rows.iter().enumerate().map(|(row, cells)| self.line(kinds, cells, row == 0)).collect();
        // A longer header above rows that end in a delimiter is a sound file of its own.
        let line = rng.usize(usize::from(self.trailing)..lines.len());
        let places: Vec<_> = (0..=lines[line].len()).filter(|at| lines[line].is_char_boundary(*at)).collect();
        let at = rng.choice(places).unwrap();
        match slip {
            Some(Slip::StrayDelimiter) => lines[line].insert_str(at, self.delimiter),
            Some(Slip::StrayQuote) => lines[line].insert(at, '"'),
            Some(Slip::NoHeader) => drop(lines.remove(0)),
            None => {}
        }
        format!("{}{}{}", self.title, lines.join(self.line_end), if rng.bool() { self.line_end } else { "" })
    }
}

/// The header and the rows, or `None` for a refusal. An unnamed column without values is not written, so it is left out.
fn load(text: &str) -> Option<Vec<Vec<String>>> {
    let loaded = read_in_batches(text.as_bytes(), &Settings::default(), Fields::empty(), 1000).ok()?;
    if !loaded.malformed.is_empty() {
        return None;
    }
    let is_written = |field: &Field| !(field.data_type().is_null() && field.name().starts_with("column_"));
    let written = |cells: &Vec<String>| {
        let kept = cells.iter().zip(&loaded.fields).filter(|(_, field)| is_written(field));
        kept.map(|(cell, _)| if cell == "~" { String::new() } else { cell.clone() }).collect()
    };
    let names = loaded.fields.iter().map(|field| field.name().clone()).collect();
    Some(std::iter::once(&names).chain(&loaded.cells).map(written).collect())
}

#[test]
fn a_sound_file_gives_its_rows_in_any_dialect() {
    let mut rng = Rng::with_seed(14);
    let mut refused = 0;
    for _ in 0..1000 {
        let ((kinds, rows), dialect) = (random_table(&mut rng), Dialect::random(&mut rng));
        let text = dialect.write(&mut rng, &kinds, &rows, None);
        match load(&text) {
            Some(loaded) => assert_eq!(loaded, rows, "{text}"),
            None => refused += 1,
        }
    }
    assert!(refused < 10, "{refused} of 1000 sound files were refused");
}

#[test]
fn a_file_with_one_slip_gives_its_rows_or_a_refusal() {
    // A stray character that lands inside a value is a part of it, and may be a decimal separator. So only letters and
    // digits are compared, without the zeros that a number gains.
    let bare_cell = |cell: &String| cell.replace(|c: char| !c.is_alphanumeric(), "").trim_matches('0').to_owned();
    let bare =
        |rows: &[Vec<String>]| -> Vec<Vec<_>> { rows.iter().map(|row| row.iter().map(bare_cell).collect()).collect() };
    let mut rng = Rng::with_seed(15);
    let mut misread = Vec::new();
    for slip in [Slip::StrayDelimiter, Slip::StrayQuote, Slip::NoHeader] {
        for _ in 0..1000 {
            let ((kinds, rows), dialect) = (random_table(&mut rng), Dialect::random(&mut rng));
            let text = dialect.write(&mut rng, &kinds, &rows, Some(slip));
            if load(&text).is_some_and(|loaded| bare(&loaded) != bare(&rows)) {
                misread.push(format!("{slip:?}: {text:?}"));
            }
        }
    }
    assert!(misread.is_empty(), "{} misread:\n{}", misread.len(), misread[..misread.len().min(25)].join("\n"));
}

#[test]
fn the_tokenizer_agrees_with_the_csv_crate() {
    let mut rng = Rng::with_seed(16);
    let mut compared = 0;
    for _ in 0..10_000 {
        // Spaces before a quote are left out: here they are padding, and to the crate they start a field.
        let piece = |_| rng.choice(["a", "b c", "é", ",", ",", ";", "\"", "\"\"", "\n", "\r\n", "\r"]).unwrap();
        let text: String = (0..14).map(piece).collect();
        let delimiter = rng.choice(*b",;").unwrap();
        let syntax = Syntax { delimiter: Mark::byte(delimiter), quote: Some(b'"'), ..Syntax::default() };
        let table = Table::new(text.as_bytes(), syntax, true, usize::MAX);
        // The crate mends broken quotes in silence, where we refuse the row.
        if table.rows.iter().any(|row| row.flaw.is_some()) {
            continue;
        }
        let ours: Vec<Vec<_>> = table.rows.iter().map(|row| table.cells(row).map(<[u8]>::to_vec).collect()).collect();

        let mut builder = ::csv::ReaderBuilder::new();
        let reader = builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
        let mut theirs: Vec<Vec<_>> =
            reader.into_byte_records().map(|row| row.unwrap().iter().map(<[u8]>::to_vec).collect()).collect();
        theirs.retain(|row| row.iter().any(|cell| !cell.trim_ascii().is_empty()));

        assert_eq!(ours, theirs, "{text:?}");
        compared += 1;
    }
    assert!(compared > 2500, "{compared}");
}

#[test]
fn a_long_delimiter_cuts_as_a_short_one_does_wherever_the_text_ends() {
    let mut rng = Rng::with_seed(17);
    for _ in 0..500 {
        let short: String = (0..16).map(|_| rng.choice(["a", "~a", ",", "\"", "\n"]).unwrap()).collect();
        let long = short.replace(',', "~§~");
        let rows = |text: &[u8], delimiter: &str, complete: bool| -> Vec<Vec<String>> {
            let syntax = Syntax { delimiter: Mark::new(delimiter).unwrap(), quote: Some(b'"'), ..Syntax::default() };
            let table = Table::new(text, syntax, complete, usize::MAX);
            let cell = |cell| String::from_utf8_lossy(cell).replace("~§~", ",");
            table.rows.iter().map(|row| table.cells(row).map(cell).collect()).collect()
        };
        let whole = rows(short.as_bytes(), ",", true);
        assert_eq!(rows(long.as_bytes(), "~§~", true), whole, "{long:?}");
        for end in 0..long.len() {
            assert!(whole.starts_with(&rows(&long.as_bytes()[..end], "~§~", false)), "{end} of {long:?}");
        }
    }
}
