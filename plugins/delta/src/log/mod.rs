//! A table's `_delta_log`: reading commits and snapshots, and adding a commit.

mod actions;
mod cell;
mod checkpoint;
mod features;
mod listing;
mod new_checkpoint;
mod outline;
mod replay;
mod snapshot;
mod upkeep;

use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use highwater_core::storage::{Location, if_found};
use highwater_core::{Error, Result};
use object_store::{ObjectStoreExt, PutMode};
use serde_json::{Value, json};

pub use actions::{Actions, DataFile, Metadata, Protocol};
pub(crate) use actions::{Domain, Txn, parse_interval};
pub(crate) use listing::LogSize;
pub(crate) use outline::Outline;
pub use snapshot::{Head, Keep, Snapshot};

/// How many small files are asked for at once.
pub(crate) const CONCURRENT_REQUESTS: usize = 16;

/// How many versions a writer may lose to others before it gives up.
pub(crate) const ATTEMPTS: u64 = 200;

/// The tag by which a commit says whether every row kept its id.
pub(crate) const ROW_IDS_PRESERVED: &str = "delta.rowTracking.preserved";

/// How often a commit is sent, and how often its outcome is asked for, before giving up.
const PUT_ATTEMPTS: u32 = 4;

/// The address of a Delta table, which need not exist.
#[derive(Debug, Clone)]
pub struct Table {
    root: Location,
}

impl Table {
    /// The table in the folder `root`.
    pub fn new(root: Location) -> Self {
        Self { root }
    }

    /// Its folder.
    pub fn root(&self) -> &Location {
        &self.root
    }

    fn log(&self) -> Location {
        self.root.join("_delta_log")
    }

    fn commit_file(&self, version: u64) -> Location {
        self.log().join(&format!("{version:020}.json"))
    }

    /// Where a path in the log points.
    pub(crate) fn locate(&self, uri: &str) -> Result<Location> {
        locate(&self.root, uri)
    }

    /// The commit of a version, or `None` if the log does not have it.
    pub async fn commit(&self, version: u64) -> Result<Option<Actions>> {
        let file = self.commit_file(version);
        let Some((json, written)) = read_with_time(&file).await? else { return Ok(None) };
        Ok(Some(Actions { written, ..parse_commit(&file, &json)? }))
    }

    /// A digest of the commit of a version, or `None` if the log does not have it. Cursors store it.
    pub async fn commit_digest(&self, version: u64) -> Result<Option<String>> {
        let json = read(&self.commit_file(version)).await?;
        Ok(json.map(|json| format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&json))))
    }

    /// Each of `versions` with its [commit](Self::commit), in the order given.
    pub fn commits<I>(&self, versions: I) -> BoxStream<'static, Result<(u64, Option<Actions>)>>
    where
        I: Iterator<Item = u64> + Send + 'static,
    {
        let table = self.clone();
        let fetch = move |version| {
            let table = table.clone();
            async move { Ok((version, table.commit(version).await?)) }
        };
        stream::iter(versions).map(fetch).buffered(self.commits_at_once()).boxed()
    }

    /// A cloud store is asked for all commits between two checkpoints at once.
    fn commits_at_once(&self) -> usize {
        if self.root.local_path().is_some() { CONCURRENT_REQUESTS } else { upkeep::LARGE_TABLE_INTERVAL as usize }
    }

    /// Makes `actions` the commit of `version`. False means that someone else has that version, and that these
    /// actions certainly did not land. After an error they may have.
    pub(crate) async fn publish(&self, version: u64, actions: &Actions) -> Result<bool> {
        let file = self.commit_file(version);
        let json = Bytes::from(actions.to_json()?);
        let store = file.store()?;
        let mut attempt = 1;
        loop {
            let Err(failure) = store.put_opts(file.path(), json.clone().into(), PutMode::Create.into()).await else {
                return Ok(true);
            };
            // Even "already exists" can be the answer to a client's own retry. Each commit holds a unique id.
            let found = read(&file).await;
            if let Ok(Some(found)) = &found {
                return Ok(*found == json);
            }
            if attempt == PUT_ATTEMPTS {
                let error = Error::from(failure).at(format!("cannot commit version {version} of {}", self.root));
                return Err(error.with_hint("run again: if this commit did land, the next run continues from it"));
            }
            tokio::time::sleep(Duration::from_millis(20 << attempt)).await;
            attempt += 1;
        }
    }

    /// The `commitInfo` of a commit that follows `head` and leaves the table with `metadata`.
    pub(crate) async fn commit_info(
        &self,
        head: Option<&Head>,
        metadata: &Metadata,
        operation: &str,
        parameters: Value,
    ) -> Result<Value> {
        let now = now_millis();
        let mut info = json!({
            "timestamp": now,
            "operation": operation,
            "operationParameters": parameters,
            "engineInfo": concat!("highwater/", env!("CARGO_PKG_VERSION")),
            "txnId": uuid::Uuid::new_v4().to_string(),
        });
        if let Some(head) = head {
            info["readVersion"] = head.version.into();
        }
        if metadata.is_on("delta.enableRowTracking") {
            // A commit that copies or updates rows takes this back.
            info["tags"] = json!({ ROW_IDS_PRESERVED: "true" });
        }
        if metadata.is_on("delta.enableInCommitTimestamps") {
            let last = match head {
                Some(head) => self.commit(head.version).await?.map_or(0, |commit| commit.timestamp()),
                None => 0,
            };
            info["inCommitTimestamp"] = now.max(last.saturating_add(1)).into();
        }
        Ok(info)
    }
}

fn parse_commit(file: &Location, json: &[u8]) -> Result<Actions> {
    if json.trim_ascii().is_empty() {
        return Err(damaged(file, "it is empty"));
    }
    Actions::parse(json).map_err(|error| damaged(file, error))
}

fn locate(folder: &Location, uri: &str) -> Result<Location> {
    // A relative name may hold a colon too, but never right before a slash.
    let is_url = uri.split_once(":/").is_some_and(|(scheme, _)| scheme.chars().all(|c| c.is_ascii_alphanumeric()));
    if is_url {
        let url =
            url::Url::parse(uri).map_err(|error| Error::data(format!("a path in {folder} is no URL: {error}")))?;
        return folder.resolve(url.as_str());
    }
    if uri.starts_with('/') {
        return folder.resolve(&format!("{}{uri}", origin(folder)));
    }
    Ok(folder.join(&percent_encoding::percent_decode_str(uri).decode_utf8_lossy()))
}

/// The scheme and bucket of `folder`, or nothing if it is on a local disk.
fn origin(folder: &Location) -> String {
    match folder.local_path() {
        Some(_) => String::new(),
        None => folder.written().split('/').take(3).collect::<Vec<_>>().join("/"),
    }
}

fn damaged(file: &Location, reason: impl std::fmt::Display) -> Error {
    Error::data(format!("the Delta log is damaged: {file}: {reason}")).with_hint("restore that file from a backup")
}

/// Waits a random time that grows with the attempts, so that writers who collided do not collide again.
pub(crate) async fn back_off(attempt: u64) {
    let longest = 5 * (attempt + 1).min(40);
    tokio::time::sleep(Duration::from_millis(u64::from(uuid::Uuid::new_v4().as_fields().0) % longest)).await;
}

pub(crate) fn now_millis() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

/// The moment that lies `age` back, in milliseconds.
pub(crate) fn millis_ago(age: Duration) -> i64 {
    now_millis().saturating_sub(i64::try_from(age.as_millis()).unwrap_or(i64::MAX))
}

/// A whole file, or `None` if it does not exist.
pub(crate) async fn read(file: &Location) -> Result<Option<Bytes>> {
    Ok(read_with_time(file).await?.map(|(bytes, _)| bytes))
}

async fn read_with_time(file: &Location) -> Result<Option<(Bytes, i64)>> {
    let Some(found) = if_found(file.store()?.get(file.path()).await)? else { return Ok(None) };
    let written = found.meta.last_modified.timestamp_millis();
    Ok(Some((found.bytes().await?, written)))
}

/// The size of a file, or `None` if it does not exist.
pub(crate) async fn size_of(file: &Location) -> Result<Option<u64>> {
    Ok(if_found(file.store()?.head(file.path()).await)?.map(|meta| meta.size))
}
