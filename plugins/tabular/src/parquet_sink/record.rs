//! The stored record of one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use highwater_core::arrow::datatypes::{Schema, SchemaRef};
use highwater_core::arrow::ipc::convert::try_schema_from_ipc_buffer;
use highwater_core::{Error, Result};
use parquet::arrow::encode_arrow_schema;
use serde::{Deserialize, Serialize};

pub(super) const FORMAT: u32 = 1;

/// A commit, with everything that is true of the target after it, so that no earlier record is needed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub format: u32,
    /// Tells a writer whether the record at its number is its own.
    pub id: String,
    /// The id of the last commit that removed all rows.
    pub generation: String,
    /// An Arrow IPC schema, in Base64.
    pub schema: String,
    pub partition_by: Vec<String>,
    pub has_rows: bool,
    pub pipelines: BTreeMap<String, PipelineState>,
    /// Data files to delete, before any is added.
    pub remove: Vec<String>,
    pub add: Vec<StagedFile>,
    /// Attachments that earlier records needed and this one does not. They are deleted with this record.
    pub retired: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct PipelineState {
    /// The id of the commit that carried it.
    pub commit: String,
    pub document: String,
    /// Paths from the target's folder.
    pub attachments: Vec<String>,
    pub fault: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StagedFile {
    pub id: String,
    /// Its partition's folders, each with a final `/`.
    pub folder: String,
}

impl Record {
    /// The error says what is wrong with the record.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let damaged = |error| format!("is damaged ({error})");
        let Versioned { format } = serde_json::from_slice(bytes).map_err(damaged)?;
        if format > FORMAT {
            return Err(format!("was written by a newer version of highwater (format {format})"));
        }
        let record: Self = serde_json::from_slice(bytes).map_err(damaged)?;
        if record.schema().is_none() { Err("is damaged (its columns cannot be read)".into()) } else { Ok(record) }
    }

    pub(super) fn schema(&self) -> Option<SchemaRef> {
        decode_schema(&self.schema)
    }

    pub(super) fn changes_files(&self) -> bool {
        !self.add.is_empty() || !self.remove.is_empty()
    }
}

fn decode_schema(text: &str) -> Option<SchemaRef> {
    try_schema_from_ipc_buffer(&BASE64_STANDARD.decode(text).ok()?).ok().map(Arc::new)
}

/// [`Record::schema`] as it is stored. Arrow writes schemas of any depth but reads only about 60 levels, so one that
/// would not come back is refused.
pub(super) fn encode_schema(schema: &Schema) -> Result<String> {
    let encode = |schema: &Schema| Some(encode_arrow_schema(schema)).filter(|text| decode_schema(text).is_some());
    encode(schema).ok_or_else(|| {
        let deep = schema.fields().iter().find(|&field| encode(&Schema::new([field.clone()])).is_none());
        let what = deep.map_or_else(|| "the schema".to_owned(), |field| format!("`{}`", field.name()));
        Error::data(format!("{what} nests deeper than the 60 or so levels that a Parquet target takes"))
            .with_hint("keep it as text, by giving it the type `json` in `source.columns`")
    })
}
