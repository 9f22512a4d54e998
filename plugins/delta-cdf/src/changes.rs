//! The changes of one commit, and how they are read.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use highwater_core::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use highwater_core::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use highwater_core::sink::CHANGE_TYPE_COLUMN;
use highwater_core::source::{Chunk, ChunkStream};
use highwater_core::{Error, Result, types};
use highwater_delta::internal::{Actions, DataFile, FEED_COLUMNS, Layout, Piece, Table};
use serde::{Deserialize, Serialize};

use crate::{TIMESTAMP_COLUMN, VERSION_COLUMN};

/// What the rows of a piece stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Change {
    Insert,
    Delete,
    /// It is a change file, in which each row has its own `_change_type`.
    Recorded,
}

/// One split.
#[derive(Serialize, Deserialize)]
pub(crate) struct Changes {
    pub piece: Piece,
    pub change: Change,
    pub version: u64,
    /// The time of the commit, in milliseconds.
    pub timestamp: i64,
    /// The index of the version's metadata in the plan's shared data.
    pub metadata: usize,
}

/// The pieces that hold a commit's changes.
///
/// These are its change files, if it has any. Otherwise they are the files that it adds and removes, and of a file that
/// only got another deletion vector, the rows in which the two vectors differ.
pub(crate) fn of_commit(commit: &Actions, whole_files: bool) -> Vec<(Change, Piece)> {
    let divide = |file: &DataFile| Piece::divide(file, whole_files);
    if !commit.changes.is_empty() {
        return commit.changes.iter().flat_map(divide).map(|piece| (Change::Recorded, piece)).collect();
    }
    if commit.is_merge_without_changes() {
        return Vec::new();
    }
    let mut pieces = Vec::new();
    for (change, files, others) in
        [(Change::Delete, &commit.removes, &commit.adds), (Change::Insert, &commit.adds, &commit.removes)]
    {
        let others: HashMap<_, _> =
            others.iter().filter(|file| file.data_change).map(|file| (file.name(), file)).collect();
        for file in files.iter().filter(|file| file.data_change) {
            let found = match others.get(&file.name()) {
                Some(other) => Piece::difference(file, other).into_iter().collect(),
                None => divide(file),
            };
            pieces.extend(found.into_iter().map(|piece| (change, piece)));
        }
    }
    pieces
}

/// The columns of the feed of a table.
pub(crate) fn schema(layout: &Layout) -> Result<SchemaRef> {
    if let Some(name) = FEED_COLUMNS.iter().find(|name| types::field(layout.schema(), name).is_some()) {
        return Err(Error::data(format!(
            "the table has a column called `{name}`, which its change feed needs for itself"
        )));
    }
    let added = [
        Field::new(CHANGE_TYPE_COLUMN, DataType::Utf8, true),
        Field::new(VERSION_COLUMN, DataType::Int64, true),
        Field::new(TIMESTAMP_COLUMN, DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), true),
    ];
    Ok(Arc::new(Schema::new(layout.schema().fields().iter().cloned().chain(added.map(Arc::new)).collect::<Fields>())))
}

impl Changes {
    pub async fn read(&self, table: &Table, layout: &Layout) -> Result<ChunkStream> {
        let schema = schema(layout)?;
        // Spark leaves a `_change_type` of NULLs in data files too, so it is only taken from change files.
        let constant = match self.change {
            Change::Insert => Some("insert"),
            Change::Delete => Some("delete"),
            Change::Recorded => None,
        };
        let stored = layout.schema().fields().len() + usize::from(constant.is_none());
        let stored = Arc::new(Schema::new(&schema.fields()[..stored]));
        let (version, micros) = (self.version.cast_signed(), self.timestamp.saturating_mul(1_000));
        let batches = self.piece.read(table, layout, &stored, None).await?;
        let complete = move |batch: RecordBatch| {
            let (_, mut columns, rows) = batch.into_parts();
            columns.extend(constant.map(|change| Arc::new(StringArray::new_repeated(change, rows)) as ArrayRef));
            columns.push(Arc::new(Int64Array::from_value(version, rows)));
            columns.push(Arc::new(TimestampMicrosecondArray::from_value(micros, rows).with_timezone("UTC")));
            Ok(Chunk::Rows(RecordBatch::try_new(schema.clone(), columns)?))
        };
        Ok(batches.map(move |batch| complete(batch?)).boxed())
    }
}
