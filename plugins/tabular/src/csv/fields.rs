//! Cutting text into rows and fields.

use std::collections::BTreeMap;
use std::ops::Range;

use highwater_core::types::MAX_COLUMNS;

use super::list;
use super::syntax::Syntax;

/// Where a field's content is: in the text, or past its end if it had to be unescaped.
#[derive(Debug, Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
    quoted: bool,
}

/// What is wrong with the quotes of a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    /// Something other than a delimiter follows a closing quote. The row is then only its first line.
    StrayQuote,
    /// The file ends inside quotes.
    OpenQuote,
}

#[derive(Debug, Clone)]
pub(super) struct Row {
    /// Its text, without the end of the line.
    pub bytes: Range<usize>,
    /// The lines of the text that come before it.
    pub line: u64,
    fields: Range<usize>,
    pub flaw: Option<Flaw>,
    /// A field holds a line end.
    pub is_multiline: bool,
}

impl Row {
    pub fn len(&self) -> usize {
        self.fields.len()
    }
}

/// The rows of a text. Comments, and rows in which every field is blank, are left out.
pub(super) struct Table<'a> {
    pub text: &'a [u8],
    pub rows: Vec<Row>,
    /// Where the text that was not taken starts.
    pub end: usize,
    /// The lines before that.
    pub lines: u64,
    pub syntax: Syntax,
    /// Where the first escape is that the two styles of escape read differently, if the syntax has neither.
    pub doubtful_escape: Option<usize>,
    spans: Vec<Span>,
    unescaped: Vec<u8>,
}

impl<'a> Table<'a> {
    /// Takes up to `most` whole rows. Unless the text is `complete`, its last line may be only a part of one.
    pub fn new(text: &'a [u8], syntax: Syntax, complete: bool, most: usize) -> Self {
        let (rows, spans, unescaped) = Default::default();
        let mut table = Self { text, rows, end: 0, lines: 0, syntax, doubtful_escape: None, spans, unescaped };
        // A carriage return at the very end may be the first half of a line's end.
        let may_go_on = |end: usize| !complete && matches!(text[end..], [] | [b'\r']);
        while table.end < text.len() && table.rows.len() < most {
            let (start, first) = (table.end, table.spans.len());
            if let Some(end) = table.line_that_is_no_row(start) {
                if may_go_on(end) {
                    break;
                }
                (table.end, table.lines) = (next_line(text, end), table.lines + 1);
                continue;
            }
            let (mut end, flaw) = table.row(start);
            let mut reached = end;
            if flaw == Some(Flaw::StrayQuote) {
                (end, reached) = (line_end(text, start), line_end(text, end));
            }
            if may_go_on(reached) {
                break;
            }
            let quoted = table.spans[first..].iter().any(|span| span.quoted);
            let inner_lines = if quoted || syntax.escape.is_some() { count_lines(&text[start..end]) } else { 0 };
            let fields = first..table.spans.len();
            let row = Row { bytes: start..end, line: table.lines, fields, flaw, is_multiline: inner_lines > 0 };
            table.lines += 1 + inner_lines;
            table.end = next_line(text, end);
            // The last byte of a file from DOS is Ctrl-Z.
            let is_blank = flaw.is_none() && table.cells(&row).all(|cell| matches!(cell.trim_ascii(), [] | [0x1A]));
            let is_written = syntax.keeps_quoted_blanks && end > start && (quoted || syntax.is_postgres());
            if is_blank && !is_written && !syntax.keeps_empty_lines {
                table.spans.truncate(first);
            } else {
                table.rows.push(row);
            }
        }
        table
    }

    /// The end of the line that starts at `start`, if it is a comment, a rule, or the line that closes a COPY.
    #[inline]
    fn line_that_is_no_row(&self, start: usize) -> Option<usize> {
        let is_comment = self.syntax.comment.starts(&self.text[start..]);
        if !is_comment && !self.syntax.ruled && !self.syntax.is_postgres() {
            return None;
        }
        let end = line_end(self.text, start);
        let line = &self.text[start..end];
        if self.syntax.keeps_empty_lines && line == b"\\." && self.text[end..].trim_ascii_start().is_empty() {
            return Some(self.text.len());
        }
        let is_frame = if self.syntax.ruled { list::is_rule(line) } else { line == b"\\." };
        (is_comment || is_frame).then_some(end)
    }

    /// A row as it is written, without the byte order mark of a file that was joined to another.
    #[inline]
    pub fn raw(&self, row: &Row) -> &'a [u8] {
        let text = &self.text[row.bytes.clone()];
        text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
    }

    pub fn first_line(&self, row: &Row) -> &'a [u8] {
        &self.text[row.bytes.start..line_end(self.text, row.bytes.start)]
    }

    /// The number of fields, above one if possible, that most of `rows` have.
    pub fn commonest_width(&self, rows: &[Row]) -> usize {
        let mut counts = BTreeMap::new();
        rows.iter().for_each(|row| *counts.entry(row.len()).or_insert(0) += 1);
        counts.into_iter().max_by_key(|&(len, count)| (len > 1, count, len)).map_or(0, |(len, _)| len)
    }

    /// A field's content, and whether it was quoted. One that the row lacks is empty.
    #[inline]
    pub fn field(&self, row: &Row, index: usize) -> (&[u8], bool) {
        let Some(span) = self.spans[row.fields.clone()].get(index) else { return (&[], false) };
        (self.content(span), span.quoted)
    }

    #[inline]
    fn content(&self, span: &Span) -> &[u8] {
        let (start, end) = (span.start as usize, span.end as usize);
        match start.checked_sub(self.text.len()) {
            Some(start) => &self.unescaped[start..end - self.text.len()],
            None => &self.text[start..end],
        }
    }

    pub fn cells(&self, row: &Row) -> impl DoubleEndedIterator<Item = &[u8]> + ExactSizeIterator {
        (0..row.len()).map(move |index| self.field(row, index).0)
    }

    /// The fields up to the last that is not blank.
    pub fn used(&self, row: &Row) -> usize {
        self.cells(row).rposition(|cell| !cell.trim_ascii().is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether an empty line, or one of only delimiters, lies between a row and the row before it.
    pub fn has_gap_above(&self, index: usize) -> bool {
        index > 0 && next_line(self.text, self.rows[index - 1].bytes.end) < self.rows[index].bytes.start
    }

    /// Adds the fields of the row that starts at `at`, and returns where they end.
    fn row(&mut self, mut at: usize) -> (usize, Option<Flaw>) {
        let (text, Syntax { delimiter, quote, escape, .. }) = (self.text, self.syntax);
        let (lead, width) = (delimiter.as_bytes().first().copied().unwrap_or(b'\n'), delimiter.as_bytes().len());
        let spaces = |mut at: usize| {
            while text.get(at) == Some(&b' ') && !delimiter.starts(&text[at..]) {
                at += 1;
            }
            at
        };
        let unquoted_end = |mut at: usize| loop {
            at += memchr::memchr3(lead, b'\n', b'\r', &text[at..]).unwrap_or(text.len() - at);
            if width <= 1 || text.get(at) != Some(&lead) || delimiter.starts(&text[at..]) {
                break at;
            }
            at += 1;
        };
        let most_spans = self.spans.len() + MAX_COLUMNS + 1;
        loop {
            if self.spans.len() > most_spans {
                self.drop_surplus_field();
            }
            let opening = spaces(at);
            match quote {
                Some(quote) if text.get(opening) == Some(&quote) => {
                    let Some(closing) = self.quoted(opening + 1, quote) else {
                        return (text.len(), Some(Flaw::OpenQuote));
                    };
                    at = spaces(closing + 1);
                }
                None if self.syntax.is_postgres() => at = self.copied(at),
                None if escape.is_some() => at = self.escaped(at),
                _ => {
                    let end = unquoted_end(at);
                    self.spans.push(Span { start: at as u32, end: end as u32, quoted: false });
                    at = end;
                }
            }
            match text.get(at) {
                Some(_) if delimiter.starts(&text[at..]) => at += width,
                Some(b'\n' | b'\r') | None => return (at, None),
                Some(_) => return (at, Some(Flaw::StrayQuote)),
            }
        }
    }

    /// Bounds the memory of a row with more fields than any file may have. Of the last two fields it keeps one that is
    /// not blank, if there is one, so that the row is still seen to be too long.
    #[cold]
    fn drop_surplus_field(&mut self) {
        let last = self.spans.len() - 1;
        let is_blank = self.content(&self.spans[last]).trim_ascii().is_empty();
        self.spans.swap_remove(if is_blank { last } else { last - 1 });
    }

    /// Adds the quoted field whose content starts at `start`, and returns where its closing quote is.
    fn quoted(&mut self, start: usize, quote: u8) -> Option<usize> {
        let (text, escape) = (self.text, self.syntax.escape.unwrap_or(quote));
        let (mut at, mut copied, mark) = (start, start, self.unescaped.len());
        loop {
            at += memchr::memchr2(quote, escape, &text[at..])?;
            if text.get(at + 1).is_some_and(|&next| next == quote || next == text[at]) {
                self.unescaped.extend_from_slice(&text[copied..at]);
                (copied, at) = (at + 1, at + 2);
            } else if text[at] == quote {
                self.push(start, copied..at, mark, true);
                return Some(at);
            } else {
                at += 1;
            }
        }
    }

    /// Whether a field without quotes ends at `at`.
    fn ends_field(&self, at: usize) -> bool {
        matches!(self.text.get(at), None | Some(b'\n' | b'\r')) || self.syntax.delimiter.starts(&self.text[at..])
    }

    /// Adds a field of a file that has an escape in place of quotes, and returns where it ends.
    fn escaped(&mut self, start: usize) -> usize {
        let (text, Syntax { escape, escape_style, .. }) = (self.text, self.syntax);
        let (mut at, mut copied, mark) = (start, start, self.unescaped.len());
        while !self.ends_field(at) {
            match text[at..] {
                [byte, next, ..] if Some(byte) == escape && (next == byte || self.ends_field(at + 1)) => {
                    self.unescaped.extend_from_slice(&text[copied..at]);
                    (copied, at) = (at + 1, at + 1);
                }
                [b'\\', b'n' | b'r' | b't', ..] if escape == Some(b'\\') && escape_style.is_none() => {
                    self.doubtful_escape.get_or_insert(at);
                }
                _ => {}
            }
            at += 1;
        }
        self.push(start, copied..at, mark, false);
        at
    }

    /// Adds a field in the text format of PostgreSQL's COPY, and returns where it ends. NULL becomes an empty field
    /// without quotes. Text that could be taken for it, or that has escapes, counts as quoted.
    fn copied(&mut self, start: usize) -> usize {
        let text = self.text;
        if text[start..].starts_with(b"\\N") && self.ends_field(start + 2) {
            self.spans.push(Span { start: start as u32, end: start as u32, quoted: false });
            return start + 2;
        }
        let (mut at, mut copied, mark) = (start, start, self.unescaped.len());
        while !self.ends_field(at) {
            if text[at] == b'\\' && at + 1 < text.len() {
                let (byte, len) = copy_escape(&text[at + 1..]);
                self.unescaped.extend_from_slice(&text[copied..at]);
                self.unescaped.push(byte);
                at += 1 + len;
                copied = at;
            } else {
                at += 1;
            }
        }
        self.push(start, copied..at, mark, copied > start || text[start..at].trim_ascii().is_empty());
        at
    }

    /// Ends the field that began at `start`. What comes before `rest` was unescaped, from `mark` on.
    fn push(&mut self, start: usize, rest: Range<usize>, mark: usize, quoted: bool) {
        let content = if rest.start == start {
            rest
        } else {
            self.unescaped.extend_from_slice(&self.text[rest]);
            self.text.len() + mark..self.text.len() + self.unescaped.len()
        };
        self.spans.push(Span { start: content.start as u32, end: content.end as u32, quoted });
    }
}

/// The byte that COPY means by a backslash and the start of `rest`, and how much of `rest` that takes.
fn copy_escape(rest: &[u8]) -> (u8, usize) {
    let number = |digits: &[u8], radix: u32, most: usize| {
        let digits = digits.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
        let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
        (value as u8, count)
    };
    match rest {
        [b'0'..=b'7', ..] => number(rest, 8, 3),
        [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            let (byte, count) = number(&rest[1..], 16, 2);
            (byte, count + 1)
        }
        [b'b', ..] => (0x08, 1),
        [b'f', ..] => (0x0C, 1),
        [b'n', ..] => (b'\n', 1),
        [b'r', ..] => (b'\r', 1),
        [b't', ..] => (b'\t', 1),
        [b'v', ..] => (0x0B, 1),
        _ => (rest[0], 1),
    }
}

/// The start of a row or a value, for a message.
pub(super) fn excerpt(text: &[u8]) -> String {
    const MOST: usize = 60;
    let line = &text[..line_end(text, 0).min(MOST)];
    format!("`{}{}`", String::from_utf8_lossy(line), if line.len() < text.len() { "..." } else { "" })
}

/// Where the line that has `at` ends.
pub(super) fn line_end(text: &[u8], at: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text[at..]).map_or(text.len(), |len| at + len)
}

/// Where the line after the one that ends at `end` starts.
pub(super) fn next_line(text: &[u8], end: usize) -> usize {
    (end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 }).min(text.len())
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\n', b'\r', text).filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}
