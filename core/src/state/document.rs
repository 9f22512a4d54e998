//! The state document. Every later release must read what this writes.

use std::collections::BTreeMap;

use arrow::datatypes::Fields;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use super::WaitingFile;
use crate::source::Tracking;
use crate::store::StoredState;
use crate::{Error, Result};

pub(super) const FORMAT: u32 = 2;

#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub(crate) struct Document {
    pub format: u32,
    pub pipeline: String,
    /// The same for all states that follow from one first run.
    pub lineage: String,
    pub sequence: u64,
    pub written_at: String,
    pub written_by: String,
    pub rows_loaded: u64,
    /// `None` if the pipeline has no position: after a reset, and in mode `incremental_parameter`.
    pub tracking: Tracking,
    /// The source's identity.
    pub source: Option<String>,
    /// A digest of the config whose column names the source was found to have.
    pub column_uses: Option<String>,
    /// A digest of the `transform` of the last run that committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transform: Option<String>,
    /// The types of source columns that the target does not fix.
    #[serde(with = "super::fields")]
    pub unwritten: Fields,
    pub watermark: Option<Definition>,
    /// In canonical text.
    pub mark: Option<String>,
    /// The digits of the mark above which `remembered` is complete. `None` is below all marks.
    pub floor: Option<String>,
    pub cursor: Option<StoredCursor>,
    /// The head of the remembered rows, and their segments that are not in it.
    pub remembered: Option<Attachment>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remembered_segments: Vec<Attachment>,
    pub remembered_rows: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<WaitingFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged_columns: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub match_keys: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub settled: Value,
    /// Of the JSON of this document with an empty checksum.
    pub checksum: String,
}

/// What the mark is a value of.
#[derive(Debug, Clone, PartialEq, Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub column: Option<String>,
    pub expression: Option<String>,
    #[serde(rename = "type")]
    pub watermark_type: Option<String>,
    pub timezone: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredCursor {
    pub position: Option<String>,
    pub data: Value,
    pub segments: Vec<Attachment>,
}

/// Bytes that the sink keeps under a name, or else that stand here in base64.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub name: String,
    pub digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

pub(super) fn digest(bytes: &[u8]) -> String {
    format!("{:032x}", xxh3_128(bytes))
}

impl Attachment {
    pub(super) fn inline(&self) -> Option<Bytes> {
        BASE64_STANDARD.decode(self.content.as_ref()?).ok().map(Bytes::from)
    }
}

/// Gives names to the attachments of a new state, and reuses those of the last.
pub(super) struct Attacher<'a> {
    pub last: Option<&'a Document>,
    pub sequence: u64,
    pub inline: bool,
    pub attached: BTreeMap<String, Option<Bytes>>,
}

impl Attacher<'_> {
    pub fn attach(&mut self, kind: &str, content: &Bytes) -> Attachment {
        let digest = digest(content);
        if self.inline {
            return Attachment { name: kind.to_owned(), digest, content: Some(BASE64_STANDARD.encode(content)) };
        }
        if let Some(same) = self.share(&digest) {
            return same;
        }
        let name = format!("{}-{:016x}.{kind}", self.sequence, uuid::Uuid::new_v4().as_u64_pair().1);
        self.attached.insert(name.clone(), Some(content.clone()));
        Attachment { name, digest, content: None }
    }

    /// The last state's attachment with this digest, if the new one can share it.
    pub fn share(&mut self, digest: &str) -> Option<Attachment> {
        if self.inline {
            return None;
        }
        let same = self.last?.attachments().find(|other| other.digest == digest && other.content.is_none())?;
        self.attached.insert(same.name.clone(), None);
        Some(same.clone())
    }
}

impl Document {
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let damaged = |error: serde_json::Error| Error::state(format!("the state is damaged: {error}"));
        let Versioned { format } = serde_json::from_slice(json).map_err(damaged)?;
        if format > FORMAT {
            return Err(Error::state(format!(
                "the state has format {format}, from a newer version of highwater, which you can upgrade to"
            )));
        }
        let document: Self = serde_json::from_slice(json).map_err(damaged)?;
        // The checksum is compared on the stored text, which a later version might not write the same way again.
        let blanked = String::from_utf8_lossy(json).replacen(&format!("\"{}\"}}", document.checksum), "\"\"}", 1);
        if digest(blanked.as_bytes()) != document.checksum {
            return Err(Error::state("the state is damaged: its checksum does not match"));
        }
        Ok(document)
    }

    /// Sets the checksum, and returns the text to store.
    pub(super) fn seal(&mut self) -> Result<String> {
        self.checksum.clear();
        self.checksum = digest(&serde_json::to_vec(self)?);
        Ok(serde_json::to_string(self)?)
    }

    fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.cursor.iter().flat_map(|cursor| &cursor.segments).chain(&self.remembered).chain(&self.remembered_segments)
    }

    /// The mark, or the position of a source that owns one.
    pub fn position(&self) -> Option<String> {
        match (self.tracking, &self.cursor) {
            (Tracking::Cursor, Some(cursor)) => cursor.position.clone(),
            _ => self.mark.clone(),
        }
    }

    pub fn watermark_name(&self) -> Option<String> {
        self.watermark.as_ref().and_then(|definition| definition.column.clone().or(definition.expression.clone()))
    }

    pub fn watermark_type(&self) -> Option<String> {
        self.watermark.as_ref().and_then(|definition| definition.watermark_type.clone())
    }

    pub(super) fn for_store(&self, text: String) -> StoredState {
        StoredState {
            sequence: self.sequence,
            watermark: self.position(),
            watermark_column: self.watermark_name(),
            watermark_type: self.watermark_type(),
            document: text,
        }
    }
}
