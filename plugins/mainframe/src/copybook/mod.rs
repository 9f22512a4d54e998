//! Reading a copybook: from files, over tokens, to a flat list of entries.

mod copy;
mod entry;
mod keywords;
mod lexer;
mod library;
mod margins;
mod parser;
mod picture;

use std::fmt;
use std::sync::Arc;

use highwater_core::{Error, Result};

pub(crate) use entry::{Entry, Occurs, Sign, Usage};
pub(crate) use library::Library;
pub(crate) use picture::{Digits, MAX_DIGITS, Picture};

use crate::options::CopybookFormat;
use lexer::Token;
use margins::Margins;
use parser::AT_END;

/// Where something is written.
#[derive(Debug, Clone, Default)]
pub(crate) struct Place {
    file: Arc<str>,
    line: usize,
    column: usize,
}

impl Place {
    /// A fault of the copybook here.
    pub fn error(&self, message: impl fmt::Display) -> Error {
        Error::config(format!("{}, line {}, column {}: {message}", self.file, self.line, self.column))
    }
}

/// The entries of the library's copybook that describe storage, with every COPY carried out.
pub(crate) fn parse(library: &Library, format: CopybookFormat) -> Result<Vec<Entry>> {
    let entries = parser::parse(&copy::expand(library, format)?, false).map_err(|(_, error)| error)?;
    if entries.is_empty() {
        let start = Place { file: library.main.name.as_str().into(), line: 1, column: 1 };
        return Err(start
            .error("the copybook describes no record")
            .with_hint("expected entries like `05 NAME PIC X(10).`"));
    }
    Ok(entries)
}

/// The tokens of one file, under the first margins that make whole entries of it.
///
/// Cutting a line at the wrong margin loses a period or leaves a stray word, so a wrong choice does not parse. If none
/// parses, the one that came furthest is taken, and its fault is the one reported.
fn tokens(file: &library::File, format: CopybookFormat) -> Result<Vec<Token>> {
    let candidates = Margins::candidates(&file.text, format);
    let likeliest = candidates.first().copied();
    let unless_doubtful = |margins: Margins, tokens| match margins.doubtful_star(&file.text) {
        Some((line, column)) if format == CopybookFormat::Auto => {
            let place = Place { file: file.name.as_str().into(), line, column };
            Err(place
                .error("this `*` is not in column 7, so the entry after it may or may not be a comment")
                .with_hint(
                    "for a comment, move it to column 7 or set `copybook_format: free`; for a field, set \
                 `copybook_format: fixed`",
                ))
        }
        _ => Ok(tokens),
    };
    let mut furthest: Option<(usize, Result<Vec<Token>>)> = None;
    for margins in candidates {
        let (reached, outcome) = match lexer::tokens(&file.name, &file.text, margins) {
            Err((line, error)) => (line, Err(error)),
            Ok(tokens) => match parser::parse(&copy::without_statements(&tokens), true) {
                Ok(entries) if !entries.is_empty() || likeliest == Some(margins) => {
                    return unless_doubtful(margins, tokens);
                }
                Ok(_) => (0, Ok(tokens)),
                // An open last entry may have been cut at column 72, so reading past that column ranks higher.
                Err((AT_END, _)) => (AT_END - usize::from(margins == Margins::Both), unless_doubtful(margins, tokens)),
                Err(_) if likeliest == Some(Margins::Free) && margins != Margins::Free => continue,
                Err((line, _)) => (line, Ok(tokens)),
            },
        };
        if furthest.as_ref().is_none_or(|(best, _)| reached > *best) {
            furthest = Some((reached, outcome));
        }
    }
    furthest.map_or(Ok(Vec::new()), |(_, outcome)| outcome)
}
