//! A table at one version, from its last checkpoint and the commits after it.

use std::collections::{BTreeMap, HashMap};

use futures::TryStreamExt;
use highwater_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Actions, DataFile, Metadata, Protocol, Table, checkpoint, read};

/// How much of a snapshot is loaded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Keep {
    /// No files, so the cost does not grow with the table.
    Head,
    /// The live files.
    Files,
    /// The live files and the removed ones.
    Tombstones,
}

/// What a table is at one version, apart from its files.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// The version.
    pub version: u64,
    /// What readers and writers must know.
    pub(crate) protocol: Protocol,
    /// Its id, columns and properties.
    pub metadata: Metadata,
}

impl Head {
    /// What the state of a pipeline that reads the table belongs to.
    pub fn identity(&self) -> String {
        format!("Delta table {}", self.metadata.id)
    }
}

/// A table at one version.
#[derive(Debug)]
pub struct Snapshot {
    /// All but its files.
    pub head: Head,
    /// Its live files, oldest first.
    pub files: Vec<DataFile>,
    pub(crate) tombstones: Vec<DataFile>,
    pub(crate) txns: BTreeMap<String, i64>,
    /// The version of the checkpoint that it was built on.
    pub(crate) checkpoint: Option<u64>,
}

impl Snapshot {
    pub(crate) fn has_rows(&self) -> bool {
        self.files.iter().any(DataFile::may_have_rows)
    }
}

/// What a listing of the log shows.
#[derive(Default)]
struct Listing {
    latest: Option<u64>,
    /// The names of the files of each complete checkpoint.
    checkpoints: BTreeMap<u64, Vec<String>>,
}

#[derive(Default)]
struct Replay {
    protocol: Option<Protocol>,
    metadata: Option<Metadata>,
    txns: BTreeMap<String, i64>,
    files: HashMap<(String, String), DataFile>,
    tombstones: HashMap<(String, String), DataFile>,
}

impl Replay {
    fn apply(&mut self, actions: Actions, keep: Keep) {
        self.protocol = actions.protocol.or(self.protocol.take());
        self.metadata = actions.metadata.or(self.metadata.take());
        self.txns.extend(actions.txns.into_iter().map(|txn| (txn.app_id, txn.version)));
        if keep == Keep::Head {
            return;
        }
        for file in actions.removes {
            self.files.remove(&file.key());
            if keep == Keep::Tombstones {
                self.tombstones.insert(file.key(), file);
            }
        }
        self.files.extend(actions.adds.into_iter().map(|file| (file.key(), file)));
    }
}

impl Table {
    /// The table as it is now, for a source, to which a missing table is an error.
    pub async fn open_source(&self, keep: Keep) -> Result<Snapshot> {
        self.latest(keep).await?.ok_or_else(|| {
            Error::data(format!("there is no Delta table at {}", self.root))
                .with_hint("`source.path` must name the folder that holds `_delta_log`")
        })
    }

    /// The table as it is now, or `None` if there is none.
    pub(crate) async fn latest(&self, keep: Keep) -> Result<Option<Snapshot>> {
        if self.root.local_path().is_some_and(std::path::Path::is_file) {
            return Err(Error::data(format!("{} is a file, and a Delta table is a folder", self.root))
                .with_hint("name the folder that holds `_delta_log`, or that is to hold it"));
        }
        let mut missing = 0;
        // Someone's log cleanup may remove a file between the listing and the read.
        for _ in 0..3 {
            let listing = self.list_recent(u64::MAX).await?;
            let Some(version) = listing.latest else { return Ok(None) };
            match self.replay(&listing, version, keep).await? {
                Ok(snapshot) => return Ok(Some(snapshot)),
                Err(version) => missing = version,
            }
        }
        Err(super::damaged(&self.commit_file(missing), "it is missing, and no checkpoint covers it"))
    }

    /// The table at `version`, or `None` if the log no longer reaches back to it.
    pub async fn at_version(&self, version: u64, keep: Keep) -> Result<Option<Snapshot>> {
        Ok(self.replay(&self.list_recent(version).await?, version, keep).await?.ok())
    }

    /// The snapshot, or else the version that is missing.
    async fn replay(&self, listing: &Listing, version: u64, keep: Keep) -> Result<Result<Snapshot, u64>> {
        let mut replay = Replay::default();
        let start = listing.checkpoints.range(..=version).next_back();
        if let Some((&at, files)) = start {
            match checkpoint::read(&self.log(), files, keep).await? {
                Some(actions) => replay.apply(actions, keep),
                None => return Ok(Err(at)),
            }
        }
        let checkpoint = start.map(|(at, _)| *at);
        let mut commits = self.commits(checkpoint.map_or(0, |at| at + 1)..=version);
        while let Some((at, commit)) = commits.try_next().await? {
            let Some(commit) = commit else { return Ok(Err(at)) };
            replay.apply(commit, keep);
        }
        let (Some(protocol), Some(metadata)) = (replay.protocol, replay.metadata) else {
            return Err(Error::data(format!("the Delta log of {} has no protocol or no metadata", self.root)));
        };
        protocol.check_readable().map_err(|error| error.at(&self.root))?;
        let mut files: Vec<_> = replay.files.into_values().collect();
        files.sort_unstable_by(|a, b| (a.modification_time, &a.path).cmp(&(b.modification_time, &b.path)));
        let head = Head { version, protocol, metadata };
        let tombstones = replay.tombstones.into_values().collect();
        Ok(Ok(Snapshot { head, files, tombstones, txns: replay.txns, checkpoint }))
    }

    /// Lists enough of the log to build `version`. `_last_checkpoint` is only a hint, and may be stale or damaged.
    async fn list_recent(&self, version: u64) -> Result<Listing> {
        let hint = read(&self.log().join("_last_checkpoint")).await?;
        let hint = hint.and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok()?["version"].as_u64());
        if let Some(from) = hint.filter(|from| *from <= version) {
            let listing = self.list_from(from).await?;
            if listing.checkpoints.range(..=version).next().is_some() {
                return Ok(listing);
            }
        }
        self.list_from(0).await
    }

    async fn list_from(&self, from: u64) -> Result<Listing> {
        let log = self.log();
        let store = log.store()?;
        let mut entries = match from {
            0 => store.list(Some(log.path())),
            _ => store.list_with_offset(Some(log.path()), log.join(&format!("{from:020}")).path()),
        };
        let depth = log.path().parts().count() + 1;
        let mut listing = Listing::default();
        let mut parts: HashMap<(u64, usize), Vec<String>> = HashMap::new();
        while let Some(entry) = entries.try_next().await? {
            let name =
                entry.location.filename().filter(|_| entry.location.parts().count() == depth).unwrap_or_default();
            let pieces: Vec<_> = name.split('.').collect();
            let Some(version) = pieces.first().filter(|digits| digits.len() == 20).and_then(|v| v.parse::<i64>().ok())
            else {
                continue;
            };
            let (version, file) = (version.unsigned_abs(), name.to_owned());
            let checkpoint = match pieces[1..] {
                ["json"] => None,
                _ if entry.size == 0 => continue,
                ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] => Some(vec![file]),
                ["checkpoint", _, count, "parquet"] => {
                    let count = count.parse().unwrap_or(0);
                    let found = parts.entry((version, count)).or_default();
                    found.push(file);
                    (found.len() == count).then(|| found.clone())
                }
                _ => continue,
            };
            listing.checkpoints.extend(checkpoint.map(|files| (version, files)));
            listing.latest = listing.latest.max(Some(version));
        }
        Ok(listing)
    }
}
