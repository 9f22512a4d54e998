//! What is said, not guessed, about how a file is written.

use std::sync::Arc;

use highwater_core::Result;
use highwater_core::arrow::array::{ArrayRef, StringArray};
use highwater_core::config::PluginConfig;
use highwater_core::files::{self, FileOptions};
use schemars::JsonSchema;
use serde::Deserialize;

/// The lines above the header and the rows of a footer are held in memory.
const MOST_SKIP_ROWS: usize = 100_000;
const MOST_FOOTER_ROWS: usize = 1_000;

/// Delimited text files.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes the keys")]
pub(super) struct Keys {
    #[serde(flatten)]
    files: FileOptions,
    #[serde(flatten)]
    text: Options,
}

/// The keys that describe delimited text.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Options {
    /// The character between fields, or `tab`. By default a comma, semicolon, tab or pipe, told from the content.
    delimiter: Option<String>,
    /// The character around fields, or `none`. By default `"`.
    quote: Option<String>,
    /// The character that escapes a quote inside quotes, such as `\`. A doubled quote always works.
    escape: Option<String>,
    /// An encoding such as `windows-1250`. By default UTF-8, UTF-16 or Windows-1252, told from the content.
    encoding: Option<String>,
    /// Whether the first row names the columns. Without a header they are `column_1`, `column_2` and so on.
    header: Option<bool>,
    /// The number of lines above the header. By default a title is told from the content.
    skip_rows: Option<usize>,
    /// The number of rows at the end, such as totals, that are not data.
    footer_rows: usize,
    /// `.` or `,`. The other one then separates thousands. By default it is told from the content.
    decimal_separator: Option<String>,
    /// Texts that mean NULL, such as `N/A`, besides the empty field.
    null_values: Vec<String>,
    /// Whether to remove the spaces around text that is not quoted. By default they go if the header has them too.
    trim: Option<bool>,
    /// Take the fields that are missing at the end of a row as NULL. By default such a row is malformed.
    allow_short_rows: bool,
    /// Whether to find numbers and booleans. With `false`, every column that `columns` does not name is text.
    infer_types: Option<bool>,
}

/// Gives a column a type that the files' own schema declares.
pub trait ColumnParser: std::fmt::Debug + Send + Sync {
    /// The values, and the ascending indices of those that are not of the type.
    fn parse(&self, text: &StringArray) -> Result<(ArrayRef, Vec<usize>)>;

    /// Completes "column `a` holds `x`, but ...".
    fn expectation(&self) -> String;
}

/// How to read a file. What is `None` is told from its content.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The byte between fields.
    pub delimiter: Option<u8>,
    /// The byte around fields, if there is one.
    pub quote: Option<u8>,
    /// The byte that escapes a quote, if there is one. Where there is no quote, it escapes the delimiter.
    pub escape: Option<u8>,
    /// The label of the encoding.
    pub encoding: Option<String>,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    /// The lines above the header.
    pub skip_rows: Option<usize>,
    /// The rows at the end that are not data.
    pub footer_rows: usize,
    /// The decimal separator.
    pub decimal_separator: Option<u8>,
    /// Texts that mean NULL.
    pub null_values: Vec<String>,
    /// In a text column, only an empty field without quotes is NULL, and not `""` or spaces.
    pub keeps_blank_text: bool,
    /// Whether the spaces around unquoted text are removed.
    pub trim: Option<bool>,
    /// Whether missing fields at the end of a row are NULL.
    pub allow_short_rows: bool,
    /// Whether to find numbers and booleans. Otherwise a column without a known type is text.
    pub infer_types: bool,
    /// If this is the last column, a file that ends right where its value would start is unfinished.
    pub closing_column: Option<&'static str>,
    /// Whether a column of this name is text, whatever its values look like.
    pub is_text_column: fn(&str) -> bool,
    /// Whether a value that looks like a number makes its column text.
    pub is_text_value: fn(&[u8]) -> bool,
    /// The parsers of some columns, by name. `source.columns` comes before them.
    pub parsers: Vec<(String, Arc<dyn ColumnParser>)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            encoding: None,
            header: None,
            skip_rows: None,
            footer_rows: 0,
            decimal_separator: None,
            null_values: Vec::new(),
            keeps_blank_text: false,
            trim: None,
            allow_short_rows: false,
            infer_types: true,
            closing_column: None,
            is_text_column: |_| false,
            is_text_value: |_| false,
            parsers: Vec::new(),
        }
    }
}

impl Settings {
    /// Reads and checks the keys of a source that describe its text.
    pub fn from_config(config: &PluginConfig) -> Result<Self> {
        let options: Options = config.parse()?;
        let character = |key: &str, text: &Option<String>| match text.as_deref().map(str::as_bytes) {
            None => Ok(None),
            Some(b"" | b"none") if matches!(key, "quote" | "escape") => Ok(None),
            Some(b"tab" | b"\\t") => Ok(Some(b'\t')),
            Some(&[byte]) if byte != b'\n' && byte != b'\r' => Ok(Some(byte)),
            Some(_) => Err(config.error(key, format!("`{key}` must be one ASCII character"))),
        };
        let delimiter = character("delimiter", &options.delimiter)?;
        let quote = if options.quote.is_some() { character("quote", &options.quote)? } else { Some(b'"') };
        if delimiter.is_some() && delimiter == quote {
            return Err(config.error("delimiter", "`delimiter` and `quote` must differ"));
        }
        let decimal_separator = character("decimal_separator", &options.decimal_separator)?;
        if !matches!(decimal_separator, None | Some(b'.' | b',')) {
            return Err(config.error("decimal_separator", "`decimal_separator` must be `.` or `,`"));
        }
        for (key, rows, most) in [
            ("skip_rows", options.skip_rows.unwrap_or(0), MOST_SKIP_ROWS),
            ("footer_rows", options.footer_rows, MOST_FOOTER_ROWS),
        ] {
            if rows > most {
                return Err(config.error(key, format!("`{key}` must be at most {most}")));
            }
        }
        if let Some(label) = &options.encoding {
            files::to_utf8(Box::new(std::io::empty()), Some(label))
                .map_err(|error| config.error("encoding", error.message()))?;
        }
        Ok(Self {
            delimiter,
            quote,
            escape: character("escape", &options.escape)?,
            encoding: options.encoding,
            header: options.header,
            skip_rows: options.skip_rows,
            footer_rows: options.footer_rows,
            decimal_separator,
            null_values: options.null_values,
            trim: options.trim,
            allow_short_rows: options.allow_short_rows,
            infer_types: options.infer_types.unwrap_or(true),
            ..Self::default()
        })
    }
}
