//! `_metadata.json`, which describes the files of one table in a landing zone.

use std::sync::Arc;

use highwater_core::{Context, Error, Result, files};
use highwater_tabular::internal::{CsvSettings, EscapeStyle, Mark};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::declared::DeclaredType;
use crate::abap;
use crate::presets::ROW_MARKER;

/// How new files are told from applied ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Strategy {
    /// They are numbered from 1.
    #[default]
    Sequential,
    /// They have any names, and are applied in the order in which they landed.
    LastUpdate,
}

/// The file, with its keys in lower case, since publishers spell them in either.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    #[serde(rename = "keycolumns")]
    pub keys: Vec<String>,
    #[serde(rename = "filedetectionstrategy")]
    strategy: Option<String>,
    #[serde(rename = "fileformat")]
    format: Option<String>,
    #[serde(rename = "fileextension")]
    extension: Option<String>,
    #[serde(rename = "schemadefinition")]
    schema: SchemaDefinition,
    #[serde(rename = "fileformattypeproperties")]
    text: TextProperties,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct SchemaDefinition {
    columns: Vec<Column>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Column {
    name: String,
    #[serde(rename = "datatype")]
    data_type: String,
    #[serde(rename = "isnullable")]
    nullable: Option<bool>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct TextProperties {
    #[serde(rename = "firstrowasheader")]
    header: Option<bool>,
    #[serde(rename = "rowseparator")]
    row_separator: Option<String>,
    #[serde(rename = "columnseparator")]
    delimiter: Option<String>,
    #[serde(rename = "quotecharacter")]
    quote: Option<String>,
    #[serde(rename = "escapecharacter")]
    escape: Option<String>,
    #[serde(rename = "nullvalue")]
    null: Option<String>,
    encoding: Option<String>,
}

fn normalised(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            let present = members.into_iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key.to_lowercase(), normalised(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(normalised).collect(),
        other => other,
    }
}

fn unsupported(key: &str, value: &str, allowed: &str) -> Error {
    Error::data(format!("`{key}` is {value:?}")).with_hint(format!("it must be {allowed}"))
}

impl Metadata {
    pub fn parse(ctx: &Context, bytes: Vec<u8>) -> Result<Self> {
        let text = files::TextReader::decode(bytes)?;
        let metadata: Self =
            serde_path_to_error::deserialize(normalised(serde_json::from_str(&text)?)).map_err(Error::data)?;
        metadata.strategy()?;
        if metadata.is_text()? {
            metadata.settings(ctx)?;
        }
        Ok(metadata)
    }

    pub fn strategy(&self) -> Result<Strategy> {
        let written = self.strategy.as_deref().unwrap_or_default();
        match written.to_lowercase().as_str() {
            "" | "sequentialfilename" => Ok(Strategy::Sequential),
            "lastupdatetimefiledetection" => Ok(Strategy::LastUpdate),
            _ => {
                Err(unsupported("fileDetectionStrategy", written, "SequentialFileName or LastUpdateTimeFileDetection"))
            }
        }
    }

    fn is_text(&self) -> Result<bool> {
        let written = self.format.as_deref().unwrap_or_default();
        match written.to_lowercase().as_str() {
            "" | "parquet" => Ok(false),
            "csv" | "delimitedtext" => Ok(true),
            _ => Err(unsupported("FileFormat", written, "Parquet, CSV or DelimitedText")),
        }
    }

    /// Whether files with this extension, which is in lower case, are data.
    pub fn takes(&self, extension: &str) -> bool {
        let declared = self.extension.as_deref().map(|declared| declared.trim_start_matches('.'));
        matches!(extension, "parquet" | "csv")
            || declared.is_some_and(|declared| declared.eq_ignore_ascii_case(extension))
    }

    /// The columns that are declared not to be NULL.
    pub fn required(&self) -> Vec<String> {
        self.schema
            .columns
            .iter()
            .filter(|column| column.nullable == Some(false))
            .map(|column| column.name.clone())
            .collect()
    }

    /// How to read the zone's delimited text. Nothing is guessed, except the types where none are declared.
    pub fn settings(&self, ctx: &Context) -> Result<CsvSettings> {
        let text = &self.text;
        let character = |key: &str, written: &Option<String>, default: u8| match written.as_deref().map(str::as_bytes) {
            None => Ok(Some(default)),
            Some(b"") => Ok(None),
            Some(b"\\t") => Ok(Some(b'\t')),
            Some(&[byte]) if byte != b'\r' && byte != b'\n' => Ok(Some(byte)),
            Some(_) => Err(unsupported(key, written.as_deref().unwrap_or_default(), "one ASCII character, or empty")),
        };
        if text.header == Some(false) {
            return Err(unsupported("FirstRowAsHeader", "false", "true"));
        }
        // A row ends at any of the three, so the declared one needs only to be among them.
        let known = ["\r\n", "\n", "\r", "\\r\\n", "\\n", "\\r"];
        if let Some(other) = text.row_separator.as_deref().filter(|written| !known.contains(written)) {
            return Err(unsupported("RowSeparator", other, "CRLF, LF or CR"));
        }
        let mut settings = abap::keep_codes(CsvSettings::default());
        settings.delimiter = Some(Mark::byte(character("ColumnSeparator", &text.delimiter, b',')?.unwrap_or(b',')));
        settings.quote = character("QuoteCharacter", &text.quote, b'"')?;
        settings.escape = character("EscapeCharacter", &text.escape, b'\\')?;
        settings.encoding = Some(text.encoding.clone().unwrap_or_else(|| "utf-8".to_owned()));
        settings.null_values = text.null.iter().cloned().collect();
        (settings.header, settings.skip_rows, settings.trim) = (Some(true), Some(0), Some(false));
        (settings.decimal_separator, settings.keeps_blank_text) = (Some(b'.'), true);
        settings.infer_types = self.schema.columns.is_empty();
        // The zone has no keys with which to answer a doubt, and its metadata leaves none.
        settings.is_quote_stated = true;
        settings.escape_style = Some(EscapeStyle::Literal);
        settings.null_values_in_quotes = true;
        settings.folder_columns = Some(false);
        settings.closing_column = Some(ROW_MARKER);
        for column in &self.schema.columns {
            let parser = DeclaredType::new(ctx, &column.name, &column.data_type, text.null.clone())?;
            settings.parsers.push((column.name.clone(), Arc::new(parser)));
        }
        Ok(settings)
    }
}
