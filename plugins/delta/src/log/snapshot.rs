//! A table at one version, from its last checkpoint and the commits after it.

use std::collections::{BTreeMap, HashMap};

use futures::TryStreamExt;
use highwater_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::listing::Listing;
use super::{Actions, DataFile, Domain, Metadata, Protocol, Table, Txn, checkpoint};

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
    /// If it is clustered, the physical names that lead to each column that it is clustered by.
    #[serde(default)]
    pub(crate) clustering_columns: Vec<Vec<String>>,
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
    /// By `appId`.
    pub(crate) txns: BTreeMap<String, Txn>,
    /// By name.
    pub(crate) domains: BTreeMap<String, Domain>,
    /// The version of the checkpoint that it was built on.
    pub(crate) checkpoint: Option<u64>,
}

impl Snapshot {
    pub(crate) fn has_rows(&self) -> bool {
        self.files.iter().any(DataFile::may_have_rows)
    }

    /// The version of an application's `txn`.
    pub(crate) fn txn_version(&self, app_id: &str) -> Option<i64> {
        self.txns.get(app_id).map(|txn| txn.version)
    }
}

/// The actions that are in force after some commits.
#[derive(Default)]
struct Replay {
    /// What a path that starts with a slash lacks of a full address: the scheme and bucket, or nothing on a local disk.
    origin: String,
    protocol: Option<Protocol>,
    metadata: Option<Metadata>,
    txns: BTreeMap<String, Txn>,
    domains: BTreeMap<String, Domain>,
    files: HashMap<(String, String), DataFile>,
    tombstones: HashMap<(String, String), DataFile>,
}

impl Replay {
    fn new(table: &Table) -> Self {
        Self { origin: super::origin(&table.root), ..Self::default() }
    }

    fn key(&self, file: &DataFile) -> (String, String) {
        let (mut name, vector) = file.key();
        if name.starts_with('/') {
            name.insert_str(0, &self.origin);
        }
        (name, vector)
    }

    /// Whether a checkpoint holds a file and, under another spelling, its tombstone, as highwater 0.1 could write them.
    /// Only the commits tell which came last.
    fn is_ambiguous(&self, checkpoint: &Actions) -> bool {
        let removed: HashMap<_, _> = checkpoint.removes.iter().map(|file| (self.key(file), &file.path)).collect();
        let is_removed = |file: &DataFile| removed.get(&self.key(file)).is_some_and(|path| **path != file.path);
        !removed.is_empty() && checkpoint.adds.iter().any(is_removed)
    }

    fn apply(&mut self, actions: Actions, keep: Keep) {
        self.protocol = actions.protocol.or(self.protocol.take());
        self.metadata = actions.metadata.or(self.metadata.take());
        self.txns.extend(actions.txns.into_iter().map(|txn| (txn.app_id.clone(), txn)));
        self.domains.extend(actions.domains.into_iter().map(|domain| (domain.domain.clone(), domain)));
        self.domains.retain(|_, domain| !domain.removed);
        if keep == Keep::Head {
            return;
        }
        for file in actions.removes {
            let key = self.key(&file);
            self.files.remove(&key);
            if keep == Keep::Tombstones {
                self.tombstones.insert(key, file);
            }
        }
        for file in actions.adds {
            let key = self.key(&file);
            if keep == Keep::Tombstones {
                self.tombstones.remove(&key);
            }
            self.files.insert(key, file);
        }
    }

    fn clustering_columns(&self) -> Vec<Vec<String>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Clustering {
            clustering_columns: Vec<Vec<String>>,
        }
        let Some(domain) = self.domains.get("delta.clustering") else { return Vec::new() };
        serde_json::from_str::<Clustering>(&domain.configuration).map(|it| it.clustering_columns).unwrap_or_default()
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
        let mut replay = Replay::new(self);
        let start = listing.checkpoints.range(..=version).next_back();
        if let Some((&at, files)) = start {
            let Some(actions) = checkpoint::read(&self.log(), files, keep).await? else { return Ok(Err(at)) };
            if replay.is_ambiguous(&actions) {
                let mut earlier = self.list_from(0).await?;
                earlier.checkpoints.retain(|&other, _| other < at);
                if let Ok(snapshot) = Box::pin(self.replay(&earlier, version, keep)).await? {
                    return Ok(Ok(snapshot));
                }
            }
            replay.apply(actions, keep);
        }
        let checkpoint = start.map(|(at, _)| *at);
        let mut commits = self.commits(checkpoint.map_or(0, |at| at + 1)..=version);
        while let Some((at, commit)) = commits.try_next().await? {
            let Some(commit) = commit else { return Ok(Err(at)) };
            replay.apply(commit, keep);
        }
        let clustering_columns = replay.clustering_columns();
        let (Some(protocol), Some(metadata)) = (replay.protocol, replay.metadata) else {
            return Err(Error::data(format!("the Delta log of {} has no protocol or no metadata", self.root)));
        };
        protocol.check_readable().map_err(|error| error.at(&self.root))?;
        let mut files: Vec<_> = replay.files.into_values().collect();
        files.sort_unstable_by(|a, b| (a.modification_time, &a.path).cmp(&(b.modification_time, &b.path)));
        let head = Head { version, protocol, metadata, clustering_columns };
        let tombstones = replay.tombstones.into_values().collect();
        Ok(Ok(Snapshot { head, files, tombstones, txns: replay.txns, domains: replay.domains, checkpoint }))
    }
}
