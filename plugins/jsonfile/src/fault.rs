//! What is said about input that is odd or wrong, and where in the file it is.

use highwater_core::types::{Binding, MAX_COLUMNS, MAX_DEPTH, sql_name};
use highwater_core::{Error, WarningCode};

use crate::codes;
use crate::column::Column;
use crate::record::TYPED_DEPTH;
use crate::scan::{Scanner, Stop, is_blank};

const SKIP: &str = "set `source.on_malformed: skip` to leave such records out";
const AS_JSON: &str = "give the column that holds them the type `json` under `source.columns`";
pub(crate) const FROM_PANDAS: &str =
    "if the file is a table from pandas, save it with `to_json(orient='records', lines=True)`";

/// A place in the text of a split.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// The line feeds before it.
    pub lines: u64,
    /// The bytes before it in its line.
    offset: u64,
    /// Not all of those are white space.
    inside_line: bool,
}

impl Place {
    /// Moves to the end of `bytes`.
    pub fn advance(&mut self, mut bytes: &[u8]) {
        if let Some(last) = memchr::memrchr(b'\n', bytes) {
            *self = Self { lines: self.lines + memchr::memchr_iter(b'\n', bytes).count() as u64, ..Self::default() };
            bytes = &bytes[last + 1..];
        }
        self.offset += bytes.len() as u64;
        self.inside_line = self.inside_line || !bytes.iter().all(|&byte| is_blank(byte));
    }

    /// Names it in a file that has `lines_before` the split. Records that share a line get different names.
    pub fn describe(&self, file: &str, lines_before: u64) -> String {
        let line = lines_before + self.lines + 1;
        if self.inside_line {
            format!("{file}, line {line}, byte {}", self.offset + 1)
        } else {
            format!("{file}, line {line}")
        }
    }
}

/// What is wrong, and the cure.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Complaint {
    pub reason: String,
    pub hint: String,
}

impl Complaint {
    pub fn new(reason: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { reason: reason.into(), hint: hint.into() }
    }

    pub fn into_error(self) -> Error {
        Error::data(self.reason).with_hint(self.hint)
    }
}

/// Something about a column that loads, but deserves a warning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Oddity {
    KeptAsText,
    RepeatedKey,
    Deep,
}

impl Oddity {
    pub fn code(self) -> WarningCode {
        match self {
            Self::KeptAsText | Self::Deep => codes::KEPT_AS_TEXT,
            Self::RepeatedKey => codes::REPEATED_KEY,
        }
    }

    pub fn describe(self, column: &str) -> String {
        match self {
            Self::KeptAsText => format!(
                "column `{column}` has values that share no type but text, so those that are not strings are kept as \
                 their JSON text; name its type under `source.columns` to choose otherwise"
            ),
            Self::Deep => format!(
                "column `{}` is nested deeper than {TYPED_DEPTH} levels; what lies below them is kept as JSON text",
                column.split('.').next().unwrap_or(column)
            ),
            Self::RepeatedKey => format!("an object repeats the key `{column}`; its last value is loaded"),
        }
    }
}

pub(crate) const LONE_SURROGATE: &str =
    "a string holds half of a surrogate pair, such as \\ud83d, which is no character; it is kept as that escape";

/// The start of `bytes`, on one line.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const MOST: usize = 40;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST * 4 + 1)]);
    let shown: String = text.chars().take(MOST).take_while(|character| !character.is_control()).collect();
    let cut = shown.chars().count() == MOST && shown.len() < text.len();
    if cut { shown + "..." } else { shown }
}

pub(crate) fn misfit(column: &Column, value: &[u8]) -> Complaint {
    let path = &column.path;
    let type_name = column.known.as_ref().map_or_else(String::new, |field| sql_name(field.data_type()));
    let declared = column.known.as_ref().is_some_and(|field| Binding::of(field) == Binding::Declared);
    let owner = if declared { "`source.columns`" } else { "the target" };
    Complaint::new(
        format!("column `{path}` holds {}, which does not fit its type in {owner}, {type_name}", excerpt(value)),
        format!(
            "set `write.on_type_change` to `widen` for a number, or to `rescue` for any value; or give `{path}` a wider \
             type under `source.columns` and run with --full-refresh; or {SKIP}"
        ),
    )
}

pub(crate) fn not_an_object(value: &[u8]) -> Complaint {
    Complaint::new(
        format!("a record must be a JSON object, but this is {}", excerpt(value)),
        format!("wrap it in one, or {SKIP}"),
    )
}

pub(crate) fn not_utf8() -> Complaint {
    Complaint::new("the record is not valid UTF-8", format!("save the file as UTF-8 or UTF-16, or {SKIP}"))
}

pub(crate) fn cut_short() -> Complaint {
    Complaint::new("invalid JSON: the record is cut short", format!("correct the record, or {SKIP}"))
}

pub(crate) fn unfinished() -> Complaint {
    Complaint::new(
        "the file ends before its JSON is complete",
        "if it is still being written, run again later, or set `source.min_age` so that young files wait",
    )
}

pub(crate) fn too_large(most: usize) -> Complaint {
    Complaint::new(
        format!("a record is larger than the limit of {} MiB", most >> 20),
        "if it wraps an array of records, name that array in `source.records_path`",
    )
}

pub(crate) fn too_sparse() -> Complaint {
    Complaint::new(
        "a record has lists of so many objects with different keys that its columns would not fit in memory",
        AS_JSON,
    )
}

/// Why `scanner` stopped. Unless the record can be `skipped`, that is not offered as a cure.
pub(crate) fn stopped(stop: Stop, scanner: &Scanner, skipped: bool) -> Complaint {
    let cure = if skipped {
        format!("correct the record, or {SKIP}")
    } else {
        "correct the file; nothing shows where its next record starts, so this one cannot be skipped".to_owned()
    };
    match stop {
        Stop::TooDeep => Complaint::new(
            format!("values are nested deeper than the limit of {MAX_DEPTH} levels"),
            "flatten the record, or move the file out of the source",
        ),
        Stop::TooWide => Complaint::new(
            format!("the records have more than the limit of {MAX_COLUMNS} columns"),
            format!("if some keys are data, such as ids, {AS_JSON}; {FROM_PANDAS}"),
        ),
        Stop::TooSparse => too_sparse(),
        Stop::End | Stop::Misfit => Complaint::new(cut_short().reason, cure),
        Stop::Syntax => {
            let (before, rest) = scanner.bytes.split_at(scanner.at);
            let found = match rest.first() {
                Some(b'\n' | b'\r') | None => "the end of the line".to_owned(),
                Some(byte) if byte.is_ascii_control() => format!("the control character {byte:#04x}"),
                Some(_) => format!("`{}`", excerpt(rest)),
            };
            let line = before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii_start();
            let context = excerpt(&line[line.len().saturating_sub(24)..]);
            let context = context.trim_start_matches(char::REPLACEMENT_CHARACTER);
            let after = if context.is_empty() { String::new() } else { format!(" after `{context}`") };
            let is_non_finite = rest.starts_with(b"NaN") || rest.starts_with(b"Infinity");
            let cure = if is_non_finite && !scanner.allows_non_finite {
                "set `source.non_finite: allow` to read NaN and Infinity as numbers".to_owned()
            } else {
                cure
            };
            Complaint::new(format!("invalid JSON: expected {}{after}, but found {found}", scanner.expected), cure)
        }
    }
}
