//! Drives the decoder as the engine does.

mod guesses;
mod properties;

use std::io::Cursor;
use std::sync::Arc;

use highwater_core::arrow::datatypes::{DataType, Field, Fields, Schema};
use highwater_core::arrow::util::display::{ArrayFormatter, FormatOptions};
use highwater_core::config::PluginConfig;
use highwater_core::source::{Chunk, Malformed};
use highwater_core::types::{Binding, MAX_COLUMNS, conform, unify};
use highwater_core::{Context, Result};

use super::decoder::{Decoder, Knowledge};
use super::source::Shared;
use super::{Mark, Settings};

#[derive(Debug, Default, PartialEq)]
struct Loaded {
    fields: Fields,
    /// Each row's values, between bars. NULL is `~`.
    rows: Vec<String>,
    cells: Vec<Vec<String>>,
    malformed: Vec<Malformed>,
}

impl Loaded {
    fn columns(&self) -> String {
        self.fields.iter().map(|field| format!("{}:{}", field.name(), field.data_type())).collect::<Vec<_>>().join(" ")
    }

    fn origins(&self) -> Vec<&str> {
        self.malformed.iter().map(|row| row.origin.as_str()).collect()
    }
}

/// Reads as the engine does: again, until the types stand.
fn read_in_batches(text: &[u8], settings: &Settings, mut known: Fields, batch_rows: usize) -> Result<Loaded> {
    loop {
        let reader = Box::new(Cursor::new(text.to_vec()));
        let knowledge = Knowledge { types: &known, shared: &Shared::default() };
        let Some(mut decoder) = Decoder::open(&Context::default(), "f", reader, knowledge, Arc::new(settings.clone()))?
        else {
            return Ok(Loaded::default());
        };
        decoder.batch_rows = batch_rows;
        let (mut loaded, mut batches) = (Loaded { fields: known.clone(), ..Loaded::default() }, Vec::new());
        while let Some(chunk) = decoder.next()? {
            match chunk {
                Chunk::Rows(batch) => {
                    let seen = DataType::Struct(batch.schema().fields().clone());
                    let DataType::Struct(fields) = unify(&DataType::Struct(loaded.fields), &seen) else { panic!() };
                    loaded.fields = fields;
                    batches.push(batch);
                }
                Chunk::Malformed(row) => loaded.malformed.push(row),
                _ => {}
            }
        }
        if loaded.fields != known {
            known = loaded.fields;
            continue;
        }
        let options = FormatOptions::new().with_null("~");
        for batch in batches {
            let batch = conform(&batch, &Arc::new(Schema::new(known.clone())))?;
            let columns: Vec<_> =
                batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
            let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>();
            loaded.cells.extend((0..batch.num_rows()).map(row));
        }
        loaded.rows = loaded.cells.iter().map(|cells| cells.join("|")).collect();
        return Ok(loaded);
    }
}

/// Also checks that the size of the batches changes nothing.
fn read_with(text: impl AsRef<[u8]>, settings: &Settings, known: &[Field]) -> Result<Loaded> {
    let read = |batch_rows| read_in_batches(text.as_ref(), settings, known.to_vec().into(), batch_rows);
    assert_eq!(read(1), read(1000));
    read(2)
}

fn read(text: impl AsRef<[u8]>) -> Result<Loaded> {
    read_with(text, &Settings::default(), &[])
}

#[test]
fn every_spelling_of_a_table_gives_the_same_rows() {
    let plain = "id,city,amount\n007,Köln,1234.5\n008,,-2\n";
    let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let spellings: [&[u8]; 15] = [
        "```csv\nid,city,amount\n007,Köln,1234.5\n008,,-2\n```\n".as_bytes(),
        plain.as_bytes(),
        &utf16,
        b"id,city,amount\r\n007,K\xf6ln,1234.5\r\n008,,-2\r\n\x1a",
        "\u{feff}id,city,amount\r007,Köln,1234.5\r008,,-2".as_bytes(),
        "id;city;amount\n007;Köln;1.234,50\n008;;2-\n".as_bytes(),
        "id\tcity\tamount\n007\tKöln\t1\u{a0}234,5\n008\t\t\u{2212}2\n".as_bytes(),
        "id|city|amount\n007|Köln|1'234.5\n008||-2\n".as_bytes(),
        "\"id\",\"city\",\"amount\"\n\"007\",\"Köln\",\"1,234.5\"\n\"008\",\"\",\"-2\"\n".as_bytes(),
        "id, city, amount\n007, Köln, 1234.5\n008, , -2\n".as_bytes(),
        "sep=;\nid;city;amount\n007;Köln;1234,5\n008;;-2\n".as_bytes(),
        "Sales, by city\n\nid;city;amount\n007;Köln;1234,5\n;;\n\n008;;-2\n\n".as_bytes(),
        "Sales,,\nAs of today,,\nid,city,amount\n007,Köln,1234.5\n008,,-2\n".as_bytes(),
        "Sales, by city, today, net\n\nid,city,amount\n007,Köln,1234.5\n008,,-2\n".as_bytes(),
        "id,city,amount\n007,Köln,1234.5,\nid,city,amount\n008,,-2,\n".as_bytes(),
    ];
    for text in spellings {
        let loaded = read(text).unwrap();
        assert_eq!(loaded.columns(), "id:Utf8 city:Utf8 amount:Float64", "{}", text.escape_ascii());
        assert_eq!(loaded.rows, ["007|Köln|1234.5", "008|~|-2.0"], "{}", text.escape_ascii());
    }
}

#[test]
fn codes_that_look_like_numbers_stay_text() {
    for code in ["007", "+4930123", "12E3", "192.168.100.200", "555 123 456", "1.2.3", "1-2", "-", "1_000", "NaN"] {
        assert_eq!(read(format!("a,b\n1,1\n{code},2\n")).unwrap().rows, ["1|1".to_owned(), format!("{code}|2")]);
    }
}

#[test]
fn numbers_widen_without_losing_a_digit() {
    let loaded = read("a,b,c,d\n9007199254740993,1,TRUE,\n1.5,1e-05,false,\n").unwrap();
    assert_eq!(loaded.columns(), "a:Decimal128(38, 1) b:Float64 c:Boolean d:Null");
    assert_eq!(loaded.rows[0], "9007199254740993.0|1.0|true|~");
}

#[test]
fn an_ambiguous_number_names_the_option_unless_something_settles_it() {
    for text in ["a;b\n1;2\n1;1.234\n", "a\tb\n1\t2\n1\t1.234\n", "a,b\n1,2\n1,\"1,234\"\n"] {
        let error = read(text).unwrap_err();
        assert!(error.message().starts_with("f, line 3: `1") && error.hint().unwrap().contains("decimal_separator"));
    }
    assert_eq!(read("a;b\n0,5;1.234\n").unwrap().rows, ["0.5|1234"]);
    assert_eq!(read("a;b\n0.5;1.234\n").unwrap().rows, ["0.5|1.234"]);
    assert_eq!(read("a;b\n1;1.234\n2;x\n").unwrap().rows, ["1|1.234", "2|x"]);
    assert_eq!(read("a,b\n1,1.234\n").unwrap().rows, ["1|1.234"]);
    let comma = Settings { decimal_separator: Some(b','), ..Settings::default() };
    assert_eq!(read_with("a;b\n1,234;1.234\n", &comma, &[]).unwrap().rows, ["1.234|1234"]);
}

#[test]
fn an_ambiguous_delimiter_or_a_missing_header_names_the_option() {
    assert_eq!(read("a,b;c\nd,e;f\n").unwrap_err().hint(), Some("set `source.delimiter` to \",\" or \";\""));
    assert!(read("1,x\n2,y\n").unwrap_err().hint().unwrap().contains("source.header"));
    let loaded = read_with("1,x\n2,y\n", &Settings { header: Some(false), ..Settings::default() }, &[]).unwrap();
    assert_eq!((loaded.columns().as_str(), loaded.rows.len()), ("column_1:Int64 column_2:Utf8", 2));
}

#[test]
fn a_row_of_data_is_never_taken_for_the_header() {
    for text in
        ["a,b\n1,\"x\ny\"\nn/a,x\n3,x\n", "a,b\n1,x\n\nn/a,x\n3,x\n", ",b\nu,v\nw,x\ny,z\n", "a,b\n\nu,v\nw,x\ny,z\n"]
    {
        assert_eq!(read(text).unwrap().rows.len(), 3, "{text}");
    }
    let either = read("Sales, today\n\nid,city\n1,Oslo\n").unwrap_err();
    assert_eq!(either.hint(), Some("set `source.skip_rows` to 0 or 2"));
}

#[test]
fn a_single_column_keeps_its_commas() {
    assert_eq!(read("amount\n1,5\n2,25\n").unwrap().rows, ["1.5", "2.25"]);
    assert_eq!(read("note\nhello\nwell, well\nbye\n").unwrap().rows, ["hello", "well, well", "bye"]);
}

#[test]
fn blank_and_repeated_names_become_unique() {
    assert_eq!(read(",a,A,a_2\n0,1,2,3\n").unwrap().columns(), "column_1:Int64 a:Int64 A_3:Int64 a_2:Int64");
}

#[test]
fn ragged_rows_and_stray_quotes_are_malformed_on_their_own_lines() {
    let text = "a,b,c\n1,\"x\ny\",3\n2,x\n3,x,3,4\n4,\"x\"y,3\n5,5\" nail,3\n6,x";
    let loaded = read(text).unwrap();
    assert_eq!(loaded.rows, ["1|x\ny|3", "5|5\" nail|3"]);
    assert_eq!(loaded.origins(), ["f, line 4", "f, line 5", "f, line 6", "f, line 8"]);
    assert_eq!(loaded.malformed.iter().map(|row| row.unfinished).collect::<Vec<_>>(), [false, false, false, true]);

    let lenient = Settings { allow_short_rows: true, footer_rows: 1, ..Settings::default() };
    assert_eq!(read_with("a,b\n1,2\n3\n4,5\nTotal,7\n\n", &lenient, &[]).unwrap().rows, ["1|2", "3|~", "4|5"]);
}

#[test]
fn a_row_with_more_fields_than_the_limit_is_malformed_unless_the_surplus_is_blank_and_allowed() {
    let blanks = ",".repeat(3 * MAX_COLUMNS);
    let settings =
        Settings { delimiter: Some(Mark::COMMA), skip_rows: Some(0), allow_long_rows: true, ..Settings::default() };

    let loaded = read_with(format!("a,b\n1,2{blanks}\n3,4{blanks}x{blanks}\n5,6\n"), &settings, &[]).unwrap();

    assert_eq!(loaded.rows, ["1|2", "5|6"]);
    assert!(loaded.malformed[0].reason.contains("more than 10000 fields"));
}

#[test]
fn skipping_more_rows_than_can_be_held_is_a_config_error() {
    for key in ["skip_rows", "footer_rows"] {
        let error = Settings::from_config(&PluginConfig::new("csv").with(key, 1_000_000)).unwrap_err();
        assert!(error.message().contains(&format!("`{key}` must be at most")), "{error}");
    }
}

#[test]
fn a_row_that_does_not_fit_a_fixed_column_widens_no_other() {
    let fixed = Binding::Fixed.bind(Field::new("B", DataType::Int64, true));
    let loaded = read_with("a,b\n1,1.0\nx,007\ny,1.5\n2,2\n", &Settings::default(), &[fixed]).unwrap();
    assert_eq!((loaded.columns().as_str(), loaded.origins()), ("B:Int64 a:Int64", vec!["f, line 3", "f, line 4"]));
}

#[test]
fn any_text_survives_quoting_and_escaping() {
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..300 {
        let piece = |rng: &mut fastrand::Rng| rng.choice(["\"", "\\", ",", "\n", "\r\n", "é", " ", "x"]).unwrap();
        let values: Vec<String> =
            (0..6).map(|_| (0..rng.usize(..6)).map(|_| piece(&mut rng)).chain(["z"]).collect()).collect();
        let escape = rng.bool().then_some(b'\\');
        let quoted = |value: &String| match escape {
            Some(_) => format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")),
            None => format!("\"{}\"", value.replace('"', "\"\"")),
        };
        let rows: String =
            values.chunks(2).map(|pair| format!("{},{}\r\n", quoted(&pair[0]), quoted(&pair[1]))).collect();
        let loaded = read_with(
            format!("a,b\n{rows}"),
            &Settings { escape, is_quote_stated: true, header: Some(true), ..Settings::default() },
            &[],
        )
        .unwrap();
        assert_eq!(loaded.rows, values.chunks(2).map(|pair| pair.join("|")).collect::<Vec<_>>());
    }
}

#[test]
fn random_bytes_never_panic_and_never_depend_on_the_batches() {
    let mut rng = fastrand::Rng::with_seed(4);
    let mut loaded = 0;
    for _ in 0..2000 {
        let text: Vec<u8> = (0..rng.usize(..40)).map(|_| *rng.choice(b"a1120.,,;\"\\\n\n\r -e\xc3").unwrap()).collect();
        let settings =
            Settings { escape: rng.bool().then_some(b'\\'), quote: rng.bool().then_some(b'"'), ..Settings::default() };
        loaded += usize::from(read_with(text, &settings, &[]).is_ok());
    }
    assert!(loaded > 500);
}

#[test]
fn rows_and_their_lines_survive_the_edges_of_the_pieces() {
    let row = format!("1,\"{}\r\n\"\r\n", "x".repeat(1021));
    let text = [b"a,b\r\n", row.repeat(2100).as_bytes(), b"2,\xe9\r\n3\r\n"].concat();
    let loaded = read_in_batches(&text, &Settings::default(), Fields::empty(), 500).unwrap();
    assert_eq!((loaded.rows.len(), loaded.rows[2100].as_str(), loaded.origins()), (2101, "2|é", vec!["f, line 4203"]));
}
