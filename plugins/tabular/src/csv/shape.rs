//! Whether a row has the shape of its file's rows: the right quotes, and the right number of fields.

use highwater_core::types::MAX_COLUMNS;

use super::fields::{Flaw, Row, Table};
use super::layout::Layout;
use super::list;
use super::numbers::is_value;
use super::settings::Settings;

pub(super) const SKIP: &str = "set `source.on_malformed: skip` to leave such rows out";
const YOUNG: &str = "if the file is still being written, run again later, or set `source.min_age`";

/// What is wrong with a row.
pub(super) struct Fault {
    pub reason: String,
    pub hint: String,
    /// The file ends inside it.
    pub unfinished: bool,
}

impl Fault {
    pub fn skippable(reason: impl Into<String>, cure: &str) -> Self {
        Self { reason: reason.into(), hint: format!("{cure}, or {SKIP}"), unfinished: false }
    }

    fn unfinished(reason: impl Into<String>, otherwise: &str) -> Self {
        Self { reason: reason.into(), hint: format!("{YOUNG}; {otherwise}"), unfinished: true }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shape<'a> {
    pub table: &'a Table<'a>,
    pub layout: &'a Layout,
    pub settings: &'a Settings,
    /// The table's text is known to be UTF-8.
    pub is_utf8: bool,
}

impl Shape<'_> {
    #[inline]
    pub fn fault(&self, row: &Row) -> Option<Fault> {
        let Self { table, layout, settings, .. } = self;
        let is_short = row.len() < layout.required && !settings.allow_short_rows;
        let is_long = row.len() > layout.longest && !settings.allow_long_rows;
        let overflows = row.len() > layout.columns.end && table.used(row) > layout.columns.end;
        let has_comments = layout.title.as_ref().is_some_and(|title| title.is_comment);
        if (has_comments || is_short || is_long || overflows) && table.raw(row).starts_with(b"#") {
            return Some(self.comment_fault(row, has_comments));
        }
        Some(match row.flaw {
            Some(Flaw::OpenQuote) => Fault::unfinished(
                "a quote is still open at the end of the file",
                "if quotes are ordinary characters in it, set `source.quote: none`",
            ),
            Some(Flaw::StrayQuote) => Fault::skippable(
                "a quote inside a quoted field is not doubled, or a closing quote is missing",
                "set `source.escape` if the file escapes its quotes, or `source.quote: none` if it has no quoted fields",
            ),
            None if layout.syntax.ruled && !list::is_between_bars(table.raw(row)) => self.unboxed_fault(row),
            None if is_short => self.short_fault(row),
            None if self.is_cut_before_closing_column(row) => Fault::unfinished(
                format!("the file ends before the row's `{}`", layout.names[row.len() - 1]),
                "otherwise complete the row",
            ),
            None if overflows && layout.header.is_none() && !layout.syntax.ruled => Fault::skippable(
                self.counted(row),
                "quote the values that hold the delimiter, set `source.delimiter: none` if there is one column, set \
                 `source.allow_long_rows: true` if this file has more columns at its end than the first one",
            ),
            None if overflows => Fault::skippable(
                self.counted(row),
                "quote the values that hold the delimiter, set `source.delimiter` or `source.skip_rows` if the header \
                 was misread",
            ),
            None if is_long => Fault::skippable(
                format!(
                    "the row has {} fields where {} are due, so its values may have shifted",
                    row.len(),
                    layout.longest
                ),
                "quote the values that hold the delimiter, set `source.allow_long_rows: true` only if no value has \
                 shifted and some rows just end in spare delimiters",
            ),
            None if !self.is_text(row) => Fault::skippable("the row is not valid UTF-8", "set `source.encoding`"),
            None => return None,
        })
    }

    fn counted(&self, row: &Row) -> String {
        let outside = self.layout.names.len() - self.layout.columns.len();
        let fields = match row.len().saturating_sub(outside) {
            1 => "1 field".to_owned(),
            count @ ..=MAX_COLUMNS => format!("{count} fields"),
            _ => format!("more than {MAX_COLUMNS} fields"),
        };
        format!("the row has {fields}, but the file has {} columns", self.layout.columns.len())
    }

    fn ends_file(&self, row: &Row) -> bool {
        row.bytes.end == self.table.text.len()
    }

    fn short_fault(&self, row: &Row) -> Fault {
        if self.table.raw(row).starts_with(b"---") && list::is_rule(self.table.raw(row)) {
            return Fault::skippable(
                "the line is a rule, and not a row",
                "set `source.comment: \"---\"`, with `source.footer_rows: 1` if the last line counts the rows",
            );
        }
        let cure = "set `source.allow_short_rows: true` if the missing fields are the last ones and mean NULL, or \
                    `source.footer_rows` if it is a note at the end";
        if self.ends_file(row) {
            Fault::unfinished(self.counted(row), &format!("otherwise {cure}"))
        } else {
            Fault::skippable(self.counted(row), cure)
        }
    }

    fn unboxed_fault(&self, row: &Row) -> Fault {
        let (reason, cure) =
            ("the line is not between the list's bars", "set `source.footer_rows` if it is a note at the end");
        if self.ends_file(row) { Fault::unfinished(reason, cure) } else { Fault::skippable(reason, cure) }
    }

    fn comment_fault(&self, row: &Row, has_comments: bool) -> Fault {
        let cure = "set `source.comment: \"#\"` if such lines are comments";
        match &self.layout.title {
            Some(title) if has_comments => Fault::skippable(
                "the row starts with `#`, as the comment above the header does",
                &format!("{cure}, or `source.skip_rows: {}` if they are data", title.header_line - 1),
            ),
            _ if self.ends_file(row) => Fault::unfinished(self.counted(row), cure),
            _ => Fault::skippable(self.counted(row), cure),
        }
    }

    fn is_cut_before_closing_column(&self, row: &Row) -> bool {
        let closing = self.settings.closing_column.zip(self.layout.names.last());
        closing.is_some_and(|(name, last)| name.eq_ignore_ascii_case(last))
            && row.len() == self.layout.names.len()
            && self.ends_file(row)
            && self.table.text.ends_with(self.layout.syntax.delimiter.as_bytes())
    }

    fn is_text(&self, row: &Row) -> bool {
        // An escape may spell any byte.
        if self.layout.syntax.is_postgres() {
            return self.table.cells(row).all(|cell| simdutf8::basic::from_utf8(cell).is_ok());
        }
        self.is_utf8 || std::str::from_utf8(self.table.raw(row)).is_ok()
    }

    /// Whether the row is as good a reading without the quotes of one field: each of its lines is then a whole row, with
    /// numbers and dates where this one has them. That is what two stray quotes in one column look like.
    pub fn may_be_several_rows(&self, row: &Row) -> bool {
        let cells: Vec<_> = self.table.cells(row).collect();
        let width = cells.len();
        let is_swallowing = |column: usize| {
            let lines = cells[column].split(|byte| matches!(byte, b'\n' | b'\r'));
            let mut lines: Vec<_> = lines.map(|line| self.layout.syntax.delimiter.split(line)).collect();
            let (Some(last), Some(first)) = (lines.pop(), lines.first()) else { return false };
            let fits = |index: usize, cell: &[u8]| {
                index == column || !is_value(cells[index]) || is_value(cell) || cell.trim_ascii().is_empty()
            };
            let is_part = |pieces: &[&[u8]], columns: std::ops::Range<usize>| {
                pieces.len() == columns.len() && columns.zip(pieces).all(|(index, cell)| fits(index, cell))
            };
            let is_empty = |pieces: &[&[u8]]| matches!(pieces, [[]]);
            is_part(first, column..width)
                && is_part(&last, 0..column + 1)
                && lines[1..].iter().all(|pieces| is_empty(pieces) || is_part(pieces, 0..width))
        };
        width > 1 && (0..width).any(is_swallowing)
    }
}
