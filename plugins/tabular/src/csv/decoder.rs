//! Turning one file into batches and malformed rows.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use highwater_core::arrow::array::{ArrayRef, RecordBatch};
use highwater_core::arrow::datatypes::{DataType, Field, Fields, Schema};
use highwater_core::files::FileReader;
use highwater_core::source::{Chunk, Malformed};
use highwater_core::types::{Binding, MAX_COLUMNS};
use highwater_core::{Context, Error, Result};

use super::columns::{Cells, Column};
use super::fields::{Flaw, Row, Table};
use super::input::{Encoding, Input};
use super::layout::{Layout, excerpt};
use super::numbers::Style;
use super::settings::Settings;

/// How much text is read at a time. The first piece decides the layout.
const PIECE_BYTES: usize = 1 << 20;
const MOST_ROW_BYTES: usize = 64 << 20;
/// The most rows times columns in a batch.
const BATCH_CELLS: usize = 1 << 20;
const TOTALS: [&str; 7] = ["total", "total:", "totals", "grand total", "sum", "summe", "gesamt"];
const SKIP: &str = "set `source.on_malformed: skip` to leave such rows out";

pub(super) struct Decoder {
    ctx: Context,
    file: String,
    settings: Arc<Settings>,
    input: Input,
    layout: Layout,
    columns: Vec<Column>,
    /// The line on which the unread text starts.
    line: u64,
    /// The line of the last row so far, if it starts with a word such as `Total`.
    total: Option<u64>,
    done: bool,
    ready: VecDeque<Chunk>,
    /// The most rows in a batch.
    pub batch_rows: usize,
    /// If set, the line of each row is added to it.
    pub lines: Option<Vec<u64>>,
}

impl Decoder {
    /// `None` if the file has neither a header nor rows.
    pub fn open(
        ctx: &Context,
        file: &str,
        reader: FileReader,
        known: &Fields,
        settings: Arc<Settings>,
    ) -> Result<Option<Self>> {
        let named = |error: Error| if error.message().contains(file) { error } else { error.at(file) };
        let mut input = Input::new(reader, settings.encoding.as_deref()).map_err(named)?;
        let layout = loop {
            read_more(&mut input, 1).map_err(named)?;
            match Layout::detect(&input.text, input.complete, &settings).map_err(named)? {
                Some(layout) => break layout,
                None if input.complete => return Ok(None),
                None => {}
            }
        };
        if let Some((title, line)) = &layout.title {
            ctx.warn(format!(
                "{file}: line {line} is taken as the header, and what is above it, from {title}, as a title; \
                 set `source.skip_rows` to say where the header is"
            ));
        }
        let known: HashMap<_, _> = known.iter().map(|field| (field.name().to_lowercase(), field)).collect();
        let column = |(index, name): (usize, &String)| {
            let field = known.get(&name.to_lowercase()).copied();
            Column::new(name.clone(), index, field, layout.styles[index], layout.trim, &settings)
        };
        let columns: Vec<_> = layout.names.iter().enumerate().map(column).collect();
        input.text.drain(..layout.start.0);
        Ok(Some(Self {
            ctx: ctx.clone(),
            file: file.to_owned(),
            batch_rows: BATCH_CELLS / columns.len(),
            line: layout.start.1 + 1,
            settings,
            input,
            layout,
            columns,
            total: None,
            done: false,
            ready: VecDeque::new(),
            lines: None,
        }))
    }

    pub fn next(&mut self) -> Result<Option<Chunk>> {
        while self.ready.is_empty() && !self.done {
            self.ctx.check_cancelled()?;
            let text = std::mem::take(&mut self.input.text);
            let (taken, exhausted) = self.decode(&text)?;
            self.input.text = text;
            self.input.text.drain(..taken);
            if exhausted && self.input.complete {
                self.done = true;
                self.report_guesses()?;
            } else if exhausted {
                read_more(&mut self.input, self.line).map_err(|error| error.at(&self.file))?;
            }
        }
        Ok(self.ready.pop_front())
    }

    /// Queues one batch. Returns the bytes that it took, and whether the rest of `text` has no row.
    fn decode(&mut self, text: &[u8]) -> Result<(usize, bool)> {
        let most = self.batch_rows.saturating_add(self.settings.footer_rows);
        let table = Table::new(text, self.layout.syntax, self.input.complete, most);
        // The last rows so far may be the footer, so they wait for the next batch.
        let (taken, waiting) = table.rows.split_at(table.rows.len().saturating_sub(self.settings.footer_rows));
        let (end, lines) = waiting.first().map_or((table.end, table.lines), |row| (row.bytes.start, row.line));
        let all_utf8 = simdutf8::basic::from_utf8(&text[..end]).is_ok();

        let (mut rows, mut faults) = (Vec::with_capacity(taken.len()), Vec::new());
        for row in taken {
            if self.columns.len() > 1 && self.layout.header.as_deref() == Some(&text[row.bytes.clone()]) {
                self.ctx.warn(format!("{}: the header is repeated among the rows; it is not loaded", self.file));
            } else if let Some(fault) = self.check(&table, row, all_utf8) {
                faults.push((row.line, fault));
            } else {
                rows.push(row);
            }
        }
        let batch = self.batch(&table, &mut rows, &mut faults)?;
        if let Some(last) = rows.last() {
            let label = table.cells(last).map(<[u8]>::trim_ascii).find(|cell| !cell.is_empty()).unwrap_or_default();
            let is_total = TOTALS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(label));
            self.total = is_total.then_some(self.line + last.line);
        }
        faults.sort_by_key(|(line, _)| *line);
        let mut delivered = 0;
        for (line, fault) in faults.into_iter().map(|(line, fault)| (line, Some(fault))).chain([(u64::MAX, None)]) {
            let before = rows.partition_point(|row| row.line < line);
            self.ready.extend((before > delivered).then(|| Chunk::Rows(batch.slice(delivered, before - delivered))));
            self.ready.extend(fault.map(Chunk::Malformed));
            delivered = before;
        }
        if let Some(lines) = &mut self.lines {
            lines.extend(rows.iter().map(|row| self.line + row.line));
        }
        self.line += lines;
        Ok((end, table.rows.len() < most))
    }

    /// What is wrong with the shape of a row.
    fn check(&self, table: &Table, row: &Row, all_utf8: bool) -> Option<Malformed> {
        const YOUNG: &str = "if the file is still being written, run again later, or set `source.min_age`";
        let (count, width) = (row.len(), self.columns.len());
        let counted = || {
            let fields = match count {
                1 => "1 field".to_owned(),
                ..=MAX_COLUMNS => format!("{count} fields"),
                _ => format!("more than {MAX_COLUMNS} fields"),
            };
            format!("the row has {fields}, but the file has {width} columns")
        };
        let fault =
            |reason: String, cure: &str| self.malformed(table, row, reason).with_hint(format!("{cure}, or {SKIP}"));
        Some(match row.flaw {
            Some(Flaw::OpenQuote) => {
                let reason = "a quote is still open at the end of the file".to_owned();
                let hint = format!("{YOUNG}; if quotes are ordinary characters in it, set `source.quote: none`");
                self.malformed(table, row, reason).with_hint(hint).unfinished()
            }
            Some(Flaw::StrayQuote) => fault(
                "a quote inside a quoted field is not doubled, or a closing quote is missing".to_owned(),
                "set `source.escape` if the file escapes its quotes, or `source.quote: none` if it has no quoted fields",
            ),
            None if count < self.layout.required && !self.settings.allow_short_rows => {
                let cure = "set `source.allow_short_rows: true` to take missing fields as NULL, or `source.footer_rows` \
                            if it is a note at the end";
                if row.bytes.end == table.text.len() {
                    self.malformed(table, row, counted()).with_hint(format!("{YOUNG}; otherwise {cure}")).unfinished()
                } else {
                    fault(counted(), cure)
                }
            }
            None if self.is_cut_before_closing_column(table, row) => {
                let reason = format!("the file ends before the row's `{}`", self.columns[width - 1].name);
                self.malformed(table, row, reason).with_hint(YOUNG).unfinished()
            }
            None if count > width && table.used(row) > width => fault(
                counted(),
                "quote the values that hold the delimiter, set `source.delimiter` or `source.skip_rows` if the header \
                 was misread",
            ),
            None if !all_utf8 && std::str::from_utf8(&table.text[row.bytes.clone()]).is_err() => {
                fault("the row is not valid UTF-8".to_owned(), "set `source.encoding`")
            }
            None => return None,
        })
    }

    fn is_cut_before_closing_column(&self, table: &Table, row: &Row) -> bool {
        let closing = self.settings.closing_column.zip(self.columns.last());
        closing.is_some_and(|(name, last)| name.eq_ignore_ascii_case(&last.name))
            && row.len() == self.columns.len()
            && row.bytes.end == table.text.len()
            && table.text.last() == Some(&self.layout.syntax.delimiter)
    }

    fn malformed(&self, table: &Table, row: &Row, reason: String) -> Malformed {
        let chunks = table.text[row.bytes.clone()].utf8_chunks();
        let raw: String = chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect();
        Malformed::new(format!("{}, line {}", self.file, self.line + row.line), reason, raw)
    }

    /// Converts `rows`. Those that do not fit a fixed column move to `faults` first, so that they widen no other.
    fn batch(
        &mut self,
        table: &Table,
        rows: &mut Vec<&Row>,
        faults: &mut Vec<(u64, Malformed)>,
    ) -> Result<RecordBatch> {
        let (settings, first_line) = (self.settings.clone(), self.line);
        let mut arrays: Vec<Option<ArrayRef>> = vec![None; self.columns.len()];
        for (index, array) in arrays.iter_mut().enumerate() {
            if self.columns[index].binding != Binding::Fixed {
                continue;
            }
            let cells = Cells { table, rows, first_line, settings: &settings };
            let (built, misfits) = self.columns[index].build(cells)?;
            faults.extend(
                misfits.iter().map(|&row| (rows[row].line, self.misfit(&self.columns[index], cells, rows[row]))),
            );
            let kept = rows.iter().enumerate().filter(|(row, _)| misfits.binary_search(row).is_err());
            if !misfits.is_empty() {
                *rows = kept.map(|(_, row)| *row).collect();
            }
            *array = Some(built);
        }
        let cells = Cells { table, rows, first_line, settings: &settings };
        let complete = |(column, array): (&mut Column, Option<ArrayRef>)| match array {
            Some(array) if array.len() == rows.len() => Ok(array),
            _ => Ok(column.build(cells)?.0),
        };
        let arrays: Vec<_> = self.columns.iter_mut().zip(arrays).map(complete).collect::<Result<_>>()?;
        let fields = self
            .columns
            .iter()
            .zip(&arrays)
            .map(|(column, array)| Field::new(&column.name, array.data_type().clone(), true));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Fields>())), arrays)?)
    }

    fn misfit(&self, column: &Column, cells: Cells, row: &Row) -> Malformed {
        let (name, value) = (&column.name, excerpt(column.value(cells, row).unwrap_or_default()));
        if let Some(parser) = &column.parser {
            let reason = format!("column `{name}` holds {value}, but {}", parser.expectation());
            return self.malformed(cells.table, row, reason).with_hint(format!("correct the file, or {SKIP}"));
        }
        let type_name = match column.data_type {
            DataType::Int64 => "whole numbers".to_owned(),
            DataType::Float64 => "doubles".to_owned(),
            DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
            _ => "booleans".to_owned(),
        };
        self.malformed(
            cells.table,
            row,
            format!("column `{name}` holds {value}, but in the target it holds {type_name}"),
        )
        .with_hint(format!(
            "give `{name}` a wider type under `source.columns` and run with --full-refresh, list the value under \
                 `source.null_values` if it means NULL, or {SKIP}"
        ))
    }

    /// Warns of what was guessed, and fails where a guess would be unsafe. This waits for the end of the file, because a
    /// later row may make a column text.
    fn report_guesses(&self) -> Result<()> {
        if self.input.encoding == Encoding::Windows1252 {
            self.ctx.warn("a file is not UTF-8, and is read as Windows-1252; set `source.encoding` to say what it is");
        }
        if let Some(line) = self.total {
            self.ctx.warn(format!(
                "{}, line {line}: the last row looks like a total, and is loaded; `source.footer_rows: 1` leaves it out",
                self.file
            ));
        }
        for (name, value) in self.columns.iter().filter_map(|column| Some((&column.name, column.first_text.as_ref()?)))
        {
            self.ctx.warn(format!(
                "column `{name}` has numbers, but is loaded as text because of {value}; list that under \
                 `source.null_values` if it means NULL, or name the type under `source.columns`"
            ));
        }
        let delimiter = self.layout.syntax.delimiter;
        for column in self.columns.iter().filter(|column| column.is_numeric()) {
            let (name, [point, comma]) = (&column.name, &column.ambiguous);
            // Semicolons are what programs write where the comma is the decimal separator.
            if let Some((line, value)) = comma.as_ref().or(point.as_ref().filter(|_| delimiter == b';')) {
                return Err(Error::data(format!(
                    "{}, line {line}: `{value}` in column `{name}` is ambiguous: its separator may mark decimals or \
                     thousands, and no other value shows which",
                    self.file
                ))
                .with_hint(format!(
                    "set `source.decimal_separator` to \".\" or \",\", or make `{name}` a `string` under `source.columns`"
                )));
            }
            let guessed = self.settings.decimal_separator.is_none();
            let doubtful = if delimiter == b',' { column.style == Style::Comma } else { point.is_some() };
            if guessed && doubtful {
                let mark = if delimiter == b',' { "comma" } else { "point" };
                self.ctx.warn(format!(
                    "column `{name}` is read as numbers with a decimal {mark}; set `source.decimal_separator` to say \
                     what the file has"
                ));
            }
        }
        Ok(())
    }
}

/// Reads on, the more so the longer the unfinished row on `line` is.
fn read_more(input: &mut Input, line: u64) -> Result<()> {
    if input.text.len() > MOST_ROW_BYTES {
        return Err(Error::data(format!(
            "the row on line {line} is larger than the limit of {} MiB",
            MOST_ROW_BYTES >> 20
        ))
        .with_hint("look for a quote that is never closed, or set `source.quote: none`"));
    }
    input.fill(PIECE_BYTES.max(input.text.len()).min(MOST_ROW_BYTES + 2 - input.text.len()))
}
