//! Reading checkpoints: classic, multi-part, and v2 with sidecars.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::json::writer::{EncoderOptions, NullableEncoder, make_encoder};
use highwater_core::storage::Location;
use highwater_core::{Error, Result};
use highwater_formats::{Leaf, read_in_memory};
use serde::Deserialize;
use serde::de::value::MapDeserializer;

use super::actions::Line;
use super::cell::Cell;
use super::{Actions, Keep, damaged, locate};

/// The field of an `add` that holds its statistics as a struct, beside their JSON text or in place of it.
const PARSED_STATS: &str = "stats_parsed";

/// The actions of the checkpoint that consists of `names`, or `None` if one of its files is gone.
pub(super) async fn read(log: &Location, names: &[String], keep: Keep) -> Result<Option<Actions>> {
    let mut actions = Actions::default();
    let mut files: Vec<_> = names.iter().map(|name| (log.join(name), name.ends_with(".json"))).collect();
    while let Some((file, is_json)) = files.pop() {
        let Some(bytes) = super::read(&file).await? else { return Ok(None) };
        if is_json {
            actions = Actions::parse(&bytes).map_err(|error| damaged(&file, error))?;
        } else {
            let decoded = read_in_memory(bytes, |leaf| is_wanted(leaf, keep), |batch| decode(&batch, &mut actions));
            decoded.map_err(|error| damaged(&file, error.message()))?;
        }
        let sidecars = std::mem::take(&mut actions.sidecars);
        // Sidecars hold only files.
        if keep > Keep::Head {
            for sidecar in sidecars {
                files.push((locate(&log.join("_sidecars"), &sidecar.path)?, false));
            }
        }
    }
    Ok(Some(actions))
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
