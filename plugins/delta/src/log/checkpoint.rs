//! Reading checkpoints: classic, multi-part, and v2 with sidecars.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use bytes::Bytes;
use futures::TryStreamExt;
use highwater_core::storage::Location;
use highwater_core::{Error, ErrorKind, Result};
use highwater_formats::{Leaf, Reader, Scan, read_in_memory};
use object_store::ObjectMeta;
use serde::Deserialize;
use serde::de::value::MapDeserializer;

use super::actions::Line;
use super::cell::Cell;
use super::{Actions, Keep, LogSize, damaged, locate};

/// The field of an `add` that holds its statistics as a struct, beside their JSON text or in place of it.
const PARSED_STATS: &str = "stats_parsed";

/// The folder of the log in which v2 checkpoints keep their files.
pub(super) const SIDECARS: &str = "_sidecars";

/// The name of the classic checkpoint of `version`.
pub(super) fn name(version: u64) -> String {
    format!("{version:020}.checkpoint.parquet")
}

/// A file of a checkpoint, after the first request for it.
pub(super) struct Fetched {
    file: Location,
    size: u64,
    content: Content,
}

enum Content {
    Whole(Bytes),
    /// Of a large file, where only the few columns of the head are wanted.
    Footer(Reader),
}

/// `None` if the file is gone.
pub(super) async fn fetch(file: Location, size: u64, keep: Keep) -> Result<Option<Fetched>> {
    if keep > Keep::Head || is_json(&file) || LogSize::of_checkpoint(size).is_small() {
        let Some(bytes) = super::read(&file).await? else { return Ok(None) };
        return Ok(Some(Fetched { file, size: bytes.len() as u64, content: Content::Whole(bytes) }));
    }
    match Reader::open(&file, size).await {
        Ok(reader) => Ok(Some(Fetched { file, size, content: Content::Footer(reader) })),
        Err(error) => unless_gone(&file, error).await,
    }
}

fn is_json(file: &Location) -> bool {
    file.path().extension() == Some("json")
}

/// The failure of a [`Reader`], or `None` if its file no longer exists.
async fn unless_gone<T>(file: &Location, error: Error) -> Result<Option<T>> {
    match super::size_of(file).await? {
        None => Ok(None),
        Some(_) if error.kind() == ErrorKind::Data => Err(damaged(file, error.message())),
        Some(_) => Err(error),
    }
}

/// The actions of the checkpoint that consists of `files`, or `None` if one of them is gone. `early` may be one of them.
///
/// `drain` is shown them as they come, and takes out the files that need not pile up.
pub(super) async fn read(
    log: &Location,
    files: &[ObjectMeta],
    mut early: Option<Fetched>,
    keep: Keep,
    mut drain: impl FnMut(&mut Actions) -> Result<()> + Send,
) -> Result<Option<Actions>> {
    let mut actions = Actions::default();
    let locate_listed = |meta: &ObjectMeta| (log.join(meta.location.filename().unwrap_or_default()), meta.size);
    let mut files: Vec<_> = files.iter().map(locate_listed).collect();
    while let Some((file, size)) = files.pop() {
        let fetched = match early.take_if(|early| early.file.path() == file.path() && early.size == size) {
            Some(early) => Some(early),
            None => fetch(file, size, keep).await?,
        };
        let Some(Fetched { file, content, .. }) = fetched else { return Ok(None) };
        match content {
            Content::Whole(bytes) if is_json(&file) => {
                actions = Actions::parse(&bytes).map_err(|error| damaged(&file, error))?;
                drain(&mut actions)?;
            }
            Content::Whole(bytes) => {
                let take = |batch| decode(&batch, &mut actions).and_then(|()| drain(&mut actions));
                let decoded = read_in_memory(bytes, |leaf| is_wanted(leaf, keep), take);
                decoded.map_err(|error| damaged(&file, error.message()))?;
            }
            Content::Footer(reader) => {
                if let Err(error) = read_columns(&reader, keep, &mut actions).await {
                    return unless_gone(&file, error).await;
                }
            }
        }
        let sidecars = std::mem::take(&mut actions.sidecars);
        // Sidecars hold only files, so they are read whole or not at all, and their size is of no use.
        if keep > Keep::Head {
            for sidecar in sidecars {
                files.push((locate(&log.join(SIDECARS), &sidecar.path)?, 0));
            }
        }
    }
    Ok(Some(actions))
}

async fn read_columns(reader: &Reader, keep: Keep, actions: &mut Actions) -> Result<()> {
    let leaves: Vec<_> = (0..reader.leaves().len()).filter(|&leaf| is_wanted(&reader.leaves()[leaf], keep)).collect();
    let mut batches = reader.read(Scan { leaves: Some(&leaves), ..Scan::default() })?;
    while let Some(batch) = batches.try_next().await? {
        decode(&batch, actions)?;
    }
    Ok(())
}

fn is_wanted(leaf: &Leaf, keep: Keep) -> bool {
    match &leaf.path[..] {
        [_, field, ..] if field == "partitionValues_parsed" => false,
        [action, field, ..] if action == "remove" && (field == "path" || field == "deletionVector") => {
            keep >= Keep::Files
        }
        [action, ..] => match action.as_str() {
            "metaData" | "protocol" | "txn" | "domainMetadata" | "sidecar" => true,
            "add" => keep >= Keep::Files,
            "remove" => keep >= Keep::Tombstones,
            _ => false,
        },
        [] => false,
    }
}

/// Adds the actions of `batch`, which has a column for each kind.
fn decode(batch: &RecordBatch, actions: &mut Actions) -> Result<()> {
    let options = EncoderOptions::default();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if column.null_count() == column.len() {
            continue;
        }
        let mut parsed_stats = parsed_stats_of(column, &options);
        for row in (0..column.len()).filter(|&row| column.is_valid(row)) {
            let action = (field.name().as_str(), Cell { array: column, row });
            let mut line = Line::deserialize(MapDeserializer::new(std::iter::once(action))).map_err(Error::data)?;
            if let (Some(file), Some(stats)) = (&mut line.add, &mut parsed_stats)
                && file.stats.is_none()
                && !stats.is_null(row)
            {
                let mut json = Vec::new();
                stats.encode(row, &mut json);
                file.stats = String::from_utf8(json).ok();
            }
            actions.push(line);
        }
    }
    Ok(())
}

/// What spells the parsed statistics of these actions as JSON, if they have any that JSON can hold.
fn parsed_stats_of<'a>(actions: &'a dyn Array, options: &'a EncoderOptions) -> Option<NullableEncoder<'a>> {
    let actions = actions.as_struct_opt()?;
    let (index, field) = actions.fields().find(PARSED_STATS)?;
    make_encoder(field, actions.column(index), options).ok()
}
