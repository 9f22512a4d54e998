//! The folders that a pipeline writes, which it must not read, and in which nothing else of it may lie.

use crate::config::{PipelineConfig, PluginConfig};
use crate::storage::Location;
use crate::{Error, Result};

fn location(block: Option<&PluginConfig>, key: &str) -> Option<Location> {
    block?.location(key).ok()
}

/// Whether `inner` is `folder`, or lies in it under no name that listings, readers and vacuums pass over.
fn holds(folder: &Location, inner: &Location) -> bool {
    let is_hidden = |name: &str| name.starts_with(['_', '.']) && !name.contains('=');
    let path = inner.real_path();
    let below = path.strip_prefix(folder.real_path());
    folder.shares_volume(inner) && below.is_ok_and(|below| !below.iter().any(|name| is_hidden(&name.to_string_lossy())))
}

/// The folders of the target, the quarantine and the store. Fails if one of the first two holds the source or a table.
pub(super) fn of(config: &PipelineConfig) -> Result<Vec<Location>> {
    let source = ("source.path", location(Some(&config.source), "path"));
    let target = ("target.path", location(Some(&config.target), "path"));
    let quarantine = ("quarantine.path", location(config.quarantine.as_ref(), "path"));
    let state_table = ("load.watermark_store.table_path", location(config.store.as_ref(), "table_path"));
    for (key, folder) in [&target, &quarantine] {
        for (inner_key, inner) in [&source, &target, &quarantine, &state_table] {
            let (Some(folder), Some(inner)) = (folder, inner) else { continue };
            if inner_key == key || !holds(folder, inner) {
                continue;
            }
            let message = if *inner_key == source.0 && holds(inner, folder) {
                format!("`{key}` is the same as `source.path`, so a run would read its own output")
            } else {
                format!("the folder of `{key}` holds `{inner_key}`, whose files an overwrite or a vacuum could delete")
            };
            return Err(config.origins.blame(&[key], Error::config(message).with_hint("give it a folder of its own")));
        }
    }
    Ok([target.1, quarantine.1, state_table.1, location(config.store.as_ref(), "path")].into_iter().flatten().collect())
}
