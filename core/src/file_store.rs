//! The `file` store: a folder with one JSON file for each pipeline.

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::{ObjectStoreExt, PutMode, UpdateVersion};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::PluginConfig;
use crate::registry::Plugin;
use crate::storage::Location;
use crate::store::{Expected, HwmStore, StoredState, saved_by_another};
use crate::{Context, Error, Result};

const FORMAT: u64 = 1;

/// The characters of a pipeline's name that its file's name spells with `%`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const LONGEST_STEM: usize = 200;

inventory::submit! {
    Plugin::store::<Options>("file", "A folder with one JSON file for each pipeline", build)
        .with_example("type: file\npath: state\n")
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// The folder. Several pipelines may share it.
    #[expect(dead_code, reason = "it is read as a location")]
    path: String,
}

fn build(config: &PluginConfig, _target: &PluginConfig) -> Result<Arc<dyn HwmStore>> {
    config.parse::<Options>()?;
    Ok(Arc::new(FileStore { folder: config.location("path")? }))
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u64,
    pipeline: String,
    sequence: u64,
    watermark: Option<String>,
    watermark_column: Option<String>,
    watermark_type: Option<String>,
    document: String,
}

struct FileStore {
    folder: Location,
}

impl FileStore {
    fn file(&self, pipeline: &str) -> Result<Location> {
        if self.folder.local_path().is_some_and(std::path::Path::is_file) {
            return Err(Error::config(format!("the `path` of the file store, {}, is a file", self.folder))
                .with_hint("name a folder: each pipeline gets a file in it"));
        }
        let mut stem = utf8_percent_encode(pipeline, ESCAPED).to_string();
        if stem.len() > LONGEST_STEM {
            stem = format!("{}.{:032x}", &stem[..LONGEST_STEM], xxhash_rust::xxh3::xxh3_128(pipeline.as_bytes()));
        }
        Ok(self.folder.join(&format!("{stem}.json")))
    }

    /// A disk has no conditional write, so writers take turns. The system frees the lock of a process that dies.
    async fn lock(&self) -> Result<Option<File>> {
        let Some(folder) = self.folder.local_path().map(std::path::Path::to_owned) else { return Ok(None) };
        let lock = move || {
            std::fs::create_dir_all(&folder)?;
            let file = File::options().create(true).append(true).open(folder.join(".lock"))?;
            file.lock().map(|()| Some(file))
        };
        tokio::task::spawn_blocking(lock).await?.map_err(|error| Error::io(error).at(&self.folder))
    }
}

async fn read(file: &Location, pipeline: &str) -> Result<Option<(StoredState, UpdateVersion)>> {
    let object = match file.store()?.get(file.path()).await {
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        object => object.map_err(|error| Error::from(error).at(file))?,
    };
    let version = UpdateVersion { e_tag: object.meta.e_tag.clone(), version: object.meta.version.clone() };
    let damaged = |cause: String| {
        Error::state(format!("the state in {file} is damaged: {cause}"))
            .with_hint("replace it with `highwater state set`, or load everything with `highwater run --full-refresh`")
    };
    let json: Value = serde_json::from_slice(&object.bytes().await?).map_err(|error| damaged(error.to_string()))?;
    if json["format"].as_u64().is_some_and(|format| format > FORMAT) {
        return Err(Error::state(format!("the state in {file} was written by a newer highwater"))
            .with_hint("upgrade highwater, or use `highwater state set` or `highwater run --full-refresh`"));
    }
    let record = Record::deserialize(json).map_err(|error| damaged(error.to_string()))?;
    if record.pipeline != pipeline {
        return Err(damaged(format!("it is that of the pipeline `{}`", record.pipeline)));
    }
    let Record { sequence, watermark, watermark_column, watermark_type, document, .. } = record;
    Ok(Some((StoredState { sequence, watermark, watermark_column, watermark_type, document }, version)))
}

#[async_trait]
impl HwmStore for FileStore {
    async fn load(&self, _ctx: &Context, pipeline: &str) -> Result<Option<StoredState>> {
        Ok(read(&self.file(pipeline)?, pipeline).await?.map(|(state, _)| state))
    }

    async fn save(&self, _ctx: &Context, pipeline: &str, expected: Expected, state: &StoredState) -> Result<()> {
        let file = self.file(pipeline)?;
        let lock = self.lock().await?;
        let mut mode = PutMode::Overwrite;
        if expected != Expected::Anything {
            let found = read(&file, pipeline).await?;
            expected.check(found.as_ref().map(|(state, _)| state.sequence))?;
            if lock.is_none() {
                mode = found.map_or(PutMode::Create, |(_, version)| PutMode::Update(version));
            }
        }
        let StoredState { sequence, watermark, watermark_column, watermark_type, document } = state.clone();
        let pipeline = pipeline.to_owned();
        let record =
            Record { format: FORMAT, pipeline, sequence, watermark, watermark_column, watermark_type, document };
        let text = serde_json::to_string_pretty(&record)? + "\n";
        match file.store()?.put_opts(file.path(), text.into(), mode.into()).await {
            Ok(_) => Ok(()),
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                Err(saved_by_another())
            }
            Err(error) => Err(Error::from(error).at(file)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn store_in(folder: &tempfile::TempDir) -> FileStore {
        FileStore { folder: Location::parse("state", folder.path(), Default::default()).unwrap() }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn one_of_several_racing_saves_wins_and_other_pipelines_keep_theirs() {
        let (folder, ctx) = (tempfile::tempdir().unwrap(), Context::default());
        let (store, other) = (store_in(&folder), format!("../{}", "é".repeat(200)));
        store.save(&ctx, &other, Expected::Nothing, &StoredState::new(7, "{}")).await.unwrap();

        for (sequence, expected) in [(1, Expected::Nothing), (2, Expected::Sequence(1))] {
            let states: Vec<_> = (0..6).map(|racer| StoredState::new(sequence, racer.to_string())).collect();
            let saves = states.iter().map(|state| store.save(&ctx, "orders", expected, state));
            let results = futures::future::join_all(saves).await;

            let conflicts = results.iter().filter(|result| matches!(result, Err(e) if e.kind() == ErrorKind::Conflict));
            assert_eq!(conflicts.count(), 5);
            let winner = &states[results.iter().position(Result::is_ok).unwrap()];
            assert_eq!(store.load(&ctx, "orders").await.unwrap().as_ref(), Some(winner));
        }
        assert_eq!(store.load(&ctx, &other).await.unwrap().unwrap().sequence, 7);
    }

    #[tokio::test]
    async fn damaged_state_is_an_error_until_it_is_replaced() {
        let (folder, ctx) = (tempfile::tempdir().unwrap(), Context::default());
        let (store, state) = (store_in(&folder), StoredState::new(1, "{}"));
        for damage in ["", "{\"format\": 1, \"pipe", "{}", "{\"format\": 2}"] {
            store.save(&ctx, "orders", Expected::Anything, &state).await.unwrap();
            assert_eq!(store.load(&ctx, "orders").await.unwrap(), Some(state.clone()));

            std::fs::write(folder.path().join("state/orders.json"), damage).unwrap();

            assert_eq!(store.load(&ctx, "orders").await.unwrap_err().kind(), ErrorKind::State);
            assert_eq!(
                store.save(&ctx, "orders", Expected::Nothing, &state).await.unwrap_err().kind(),
                ErrorKind::State
            );
        }
    }
}
