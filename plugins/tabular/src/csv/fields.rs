//! Cutting text into rows and fields.

use std::ops::Range;

use highwater_core::types::MAX_COLUMNS;

#[derive(Debug, Clone, Copy)]
pub(super) struct Syntax {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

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
}

impl Row {
    pub fn len(&self) -> usize {
        self.fields.len()
    }
}

/// The rows of a text. Those in which every field is blank are left out.
pub(super) struct Table<'a> {
    pub text: &'a [u8],
    pub rows: Vec<Row>,
    /// Where the text that was not taken starts.
    pub end: usize,
    /// The lines before that.
    pub lines: u64,
    spans: Vec<Span>,
    unescaped: Vec<u8>,
    syntax: Syntax,
}

impl<'a> Table<'a> {
    /// Takes up to `most` whole rows. Unless the text is `complete`, its last line may be only a part of one.
    pub fn new(text: &'a [u8], syntax: Syntax, complete: bool, most: usize) -> Self {
        let mut table =
            Self { text, rows: Vec::new(), end: 0, lines: 0, spans: Vec::new(), unescaped: Vec::new(), syntax };
        while table.end < text.len() && table.rows.len() < most {
            let (start, first) = (table.end, table.spans.len());
            let (end, flaw) = table.row(start);
            let (end, reached) = if flaw == Some(Flaw::StrayQuote) { (line_end(text, start), end) } else { (end, end) };
            // A carriage return at the very end may be the first half of a line's end.
            if !complete && matches!(text[end.max(reached)..], [] | [b'\r']) {
                break;
            }
            let row = Row { bytes: start..end, line: table.lines, fields: first..table.spans.len(), flaw };
            let quoted = table.spans[first..].iter().any(|span| span.quoted);
            table.lines += 1 + if quoted || syntax.escape.is_some() { count_lines(&text[start..end]) } else { 0 };
            table.end = next_line(text, end);
            // The last byte of a file from DOS is Ctrl-Z.
            if flaw.is_none() && table.cells(&row).all(|cell| matches!(cell.trim_ascii(), [] | [0x1A])) {
                table.spans.truncate(first);
            } else {
                table.rows.push(row);
            }
        }
        table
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
        let (text, Syntax { delimiter, quote, escape }) = (self.text, self.syntax);
        let spaces = |at: usize| at + text[at..].iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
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
                None if escape.is_some() => at = self.escaped(at),
                _ => {
                    let len = memchr::memchr3(delimiter, b'\n', b'\r', &text[at..]).unwrap_or(text.len() - at);
                    self.spans.push(Span { start: at as u32, end: (at + len) as u32, quoted: false });
                    at += len;
                }
            }
            match text.get(at) {
                Some(&byte) if byte == delimiter => at += 1,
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

    /// Adds a field of a file that has an escape in place of quotes, and returns where it ends.
    fn escaped(&mut self, start: usize) -> usize {
        let (text, Syntax { delimiter, escape, .. }) = (self.text, self.syntax);
        let ends = |byte: u8| byte == delimiter || byte == b'\n' || byte == b'\r';
        let (mut at, mut copied, mark) = (start, start, self.unescaped.len());
        while let Some(&byte) = text.get(at).filter(|&&byte| !ends(byte)) {
            if Some(byte) == escape && text.get(at + 1).is_some_and(|&next| ends(next) || next == byte) {
                self.unescaped.extend_from_slice(&text[copied..at]);
                (copied, at) = (at + 1, at + 1);
            }
            at += 1;
        }
        self.push(start, copied..at, mark, false);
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
