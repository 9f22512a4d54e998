//! weevr keeps a thread's mark in the target's properties, or in one row of a metadata table.

use std::collections::BTreeMap;

use super::Foreign;
use crate::cli::sample;
use crate::config::PluginConfig;
use crate::{Context, Error, Pipeline, Result};

/// For each thread, its fields.
type Threads = BTreeMap<String, BTreeMap<String, String>>;

pub(super) async fn find(ctx: &Context, pipeline: &Pipeline, thread: &str, table: Option<&str>) -> Result<Foreign> {
    let config = pipeline.config();
    let store = config.store.as_ref().filter(|store| store.plugin() == "metadata_table");
    let (mut threads, place) = match (table, store) {
        (Some(path), _) => (in_table(ctx, path, store.unwrap_or(&config.target)).await?, path.to_owned()),
        (None, Some(store)) => {
            let table = store.location("table_path")?;
            let path = table.local_path().map_or_else(|| table.written().into(), |path| path.to_string_lossy());
            (in_table(ctx, &path, store).await?, table.to_string())
        }
        (None, None) => (in_properties(pipeline.target_properties().await?), "the target's properties".to_owned()),
    };
    threads.retain(|_, fields| fields.contains_key("last_value"));
    let Some(mut fields) = threads.remove(thread) else {
        let others: Vec<_> = threads.into_keys().collect();
        let hint = match others.is_empty() {
            true => "if weevr used a metadata table, give its path after `--from weevr`".to_owned(),
            false => format!("choose one with `--name`: {}", others.join(", ")),
        };
        return Err(Error::state(format!("weevr has no mark for the thread `{thread}` in {place}")).with_hint(hint));
    };
    Ok(Foreign {
        value: fields.remove("last_value").unwrap_or_default(),
        column: fields.remove("watermark_column"),
        watermark_type: fields.remove("watermark_type"),
    })
}

fn in_properties(properties: BTreeMap<String, String>) -> Threads {
    let mut threads = Threads::new();
    for (key, value) in properties.into_iter().filter(|(_, value)| !value.is_empty()) {
        if let Some((thread, field)) = key.strip_prefix("weevr.watermark.").and_then(|key| key.rsplit_once('.')) {
            threads.entry(thread.to_owned()).or_default().insert(field.to_owned(), value);
        }
    }
    threads
}

/// The table is reached with the `storage_options` of `beside`.
async fn in_table(ctx: &Context, path: &str, beside: &PluginConfig) -> Result<Threads> {
    let options = beside.get("storage_options").cloned().unwrap_or_default();
    let table = PluginConfig::new("delta").with("path", path).with("storage_options", options);
    let mut threads = Threads::new();
    for batch in sample::read(ctx, &table, usize::MAX, usize::MAX).await?.batches {
        for row in 0..batch.num_rows() {
            let columns = batch.schema_ref().fields().iter().zip(batch.columns());
            let fields = columns.filter_map(|(field, column)| Some((field.name().clone(), sample::text(column, row)?)));
            let mut fields: BTreeMap<_, _> = fields.filter(|(_, value)| !value.is_empty()).collect();
            let thread = fields.remove("thread_name").ok_or_else(|| {
                Error::state(format!("{path} is not weevr's metadata table: a row has no `thread_name`"))
            })?;
            if threads.get(&thread).is_none_or(|other| other.get("last_updated") <= fields.get("last_updated")) {
                threads.insert(thread, fields);
            }
        }
    }
    Ok(threads)
}
