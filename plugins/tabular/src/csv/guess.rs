//! The one rule for guesses, and what earlier files add to it.
//!
//! A guess lists the readings that make sense of the bytes. The run goes on if there is one, or if the pipeline's first
//! files settled which it is. Otherwise it stops, and names the key that says it.

use highwater_core::files::FirstColumns;
use highwater_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::numbers::Style;
use super::syntax::Mark;

/// The only one of `readings`, or else the one that is `settled`, or else the error that `doubt` makes.
pub(super) fn decide<T: Copy + PartialEq>(
    readings: &[T],
    settled: Option<T>,
    doubt: impl FnOnce() -> Error,
) -> Result<T> {
    match (readings, settled) {
        ([only], _) => Ok(*only),
        (_, Some(settled)) if readings.contains(&settled) => Ok(settled),
        _ => Err(doubt()),
    }
}

/// Stops at something that can be read in several ways. `cure` names the key for each.
pub(super) fn ambiguous(what: &str, why: impl std::fmt::Display, cure: impl Into<String>) -> Error {
    Error::data(format!("{what} is ambiguous: {why}")).with_hint(cure.into())
}

/// What the first files of a pipeline have shown. It is stored with the state.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Settled {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<FirstColumns>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delimiter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decimal_separator: Option<char>,
    /// The fields that a row must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    width: Option<usize>,
    /// How many more fields than the header every row has.
    #[serde(skip_serializing_if = "Option::is_none")]
    trailing_delimiters: Option<usize>,
}

impl Settled {
    pub fn delimiter(&self) -> Option<Mark> {
        Mark::new(self.delimiter.as_deref()?)
    }

    /// The style of the first files, whatever their delimiter.
    pub fn style(&self) -> Style {
        match self.decimal_separator {
            Some(',') => Style::Comma,
            Some(_) => Style::Point,
            None => Style::Unknown,
        }
    }

    /// A file with another delimiter comes from another program, so it is not bound.
    pub fn style_with(&self, delimiter: Mark) -> Style {
        if self.delimiter() == Some(delimiter) { self.style() } else { Style::Unknown }
    }

    pub fn width(&self) -> Option<usize> {
        self.width
    }

    /// As the style, they bind only files with the same delimiter.
    pub fn trailing_delimiters_with(&self, delimiter: Mark) -> Option<usize> {
        if self.delimiter() == Some(delimiter) { self.trailing_delimiters } else { None }
    }

    /// Takes from a file what is not settled yet.
    pub fn learn(&mut self, file: &str, layout: &Layout) {
        let delimiter = layout.syntax.delimiter;
        if self.columns.is_none() {
            self.columns = Some(FirstColumns::new(file, layout.written_names()));
            self.delimiter = Some(String::from_utf8_lossy(delimiter.as_bytes()).into_owned());
            self.width = Some(layout.required - (layout.names.len() - layout.columns.len()));
        }
        if self.delimiter() != Some(delimiter) {
            return;
        }
        self.decimal_separator = self.decimal_separator.or(layout.numbers.proven.separator());
        self.trailing_delimiters = self.trailing_delimiters.or(layout.trailing_delimiters);
    }
}
