//! A table at one version, from its last checkpoint and the commits after it, or from an earlier snapshot.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::TryStreamExt;
use highwater_core::{Error, Result};
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::checkpoint::{self, Fetched};
use super::listing::{Listing, LogSize};
use super::replay::Replay;
use super::{Actions, DataFile, Domain, Metadata, Outline, Protocol, Table, Txn};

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
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// All but its files.
    pub head: Head,
    /// Its live files, oldest first, if they were asked for.
    pub files: Vec<DataFile>,
    pub(crate) tombstones: Vec<DataFile>,
    /// Which of those two it has.
    pub(crate) kept: Keep,
    /// By `appId`.
    pub(crate) txns: BTreeMap<String, Txn>,
    /// By name.
    pub(crate) domains: BTreeMap<String, Domain>,
    /// The version of the newest checkpoint up to it.
    pub(crate) checkpoint: Option<u64>,
    pub(crate) log_size: LogSize,
    /// Of the commits that were read last, by version.
    pub(crate) outlines: BTreeMap<u64, Outline>,
    /// How the store lists its commit. A table that is made again in the same folder has another.
    last_commit: Option<ObjectMeta>,
}

/// Some commits that follow each other.
struct Tail {
    replay: Replay,
    outlines: BTreeMap<u64, Outline>,
}

/// The version whose commit or checkpoint the log lacks.
struct Missing(u64);

impl Snapshot {
    fn empty(kept: Keep) -> Self {
        Self {
            head: Head::default(),
            files: Vec::new(),
            tombstones: Vec::new(),
            kept,
            txns: BTreeMap::new(),
            domains: BTreeMap::new(),
            checkpoint: None,
            log_size: LogSize::default(),
            outlines: BTreeMap::new(),
            last_commit: None,
        }
    }

    /// Its files, for code that must not take a snapshot without them for an empty table.
    pub(crate) fn live_files(&self) -> Result<&[DataFile]> {
        match self.kept {
            Keep::Head => Err(Error::internal("the table's files were not read")),
            Keep::Files | Keep::Tombstones => Ok(&self.files),
        }
    }

    pub(crate) fn has_rows(&self) -> Result<bool> {
        Ok(self.live_files()?.iter().any(DataFile::may_have_rows))
    }

    /// How many rows it has, if its files were read and all have statistics.
    pub(crate) fn rows(&self) -> Option<u64> {
        self.live_files().ok()?.iter().map(DataFile::live_rows).sum()
    }

    /// The version of an application's `txn`.
    pub(crate) fn txn_version(&self, app_id: &str) -> Option<i64> {
        self.txns.get(app_id).map(|txn| txn.version)
    }

    /// Frees whatever it has beyond `keep`.
    fn forget_beyond(&mut self, keep: Keep) {
        self.kept = self.kept.min(keep);
        if self.kept < Keep::Tombstones {
            self.tombstones = Vec::new();
        }
        if self.kept < Keep::Files {
            self.files = Vec::new();
        }
    }

    /// Takes in the commits that lead from it to `version`.
    fn advance(&mut self, replay: Replay, version: u64) {
        replay.drop_superseded(&mut self.files);
        replay.drop_superseded(&mut self.tombstones);
        if self.kept >= Keep::Files {
            let mut added: Vec<_> = replay.files.into_values().collect();
            added.sort_unstable_by(|a, b| age(a).cmp(&age(b)));
            if self.files.is_empty() {
                self.files = added;
            } else {
                self.files.extend(added);
                // This only joins two sorted runs.
                self.files.sort_by(|a, b| age(a).cmp(&age(b)));
            }
        }
        if self.kept == Keep::Tombstones {
            self.tombstones.extend(replay.tombstones.into_values());
        }
        self.txns.extend(replay.txns);
        self.domains.extend(replay.domains);
        self.domains.retain(|_, domain| !domain.removed);
        if let Some(protocol) = replay.protocol {
            self.head.protocol = protocol;
        }
        if let Some(metadata) = replay.metadata {
            self.head.metadata = metadata;
        }
        self.head.clustering_columns = self.clustering_columns();
        self.head.version = version;
    }

    /// The snapshot that follows this one of `table` by `commit`.
    pub(super) fn after(&self, table: &Table, commit: Actions) -> Self {
        let mut replay = Replay::new(table);
        replay.apply(commit, self.kept);
        let mut next = Self { last_commit: None, ..self.clone() };
        next.advance(replay, self.head.version + 1);
        next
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

fn age(file: &DataFile) -> (Option<i64>, &str) {
    (file.modification_time, &file.path)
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
        self.latest_by_size(|_| keep).await
    }

    /// Like [`latest`](Self::latest), where the size of the log decides how much is loaded.
    pub(crate) async fn latest_by_size(&self, keep: impl Fn(LogSize) -> Keep + Sync) -> Result<Option<Snapshot>> {
        if self.root.local_path().is_some_and(std::path::Path::is_file) {
            return Err(Error::data(format!("{} is a file, and a Delta table is a folder", self.root))
                .with_hint("name the folder that holds `_delta_log`, or that is to hold it"));
        }
        let mut missing = 0;
        // Someone's log cleanup may remove a file between the listing and the read.
        for _ in 0..3 {
            let (listing, fetched) = self.list_recent(u64::MAX, &keep).await?;
            let Some(version) = listing.latest else { return Ok(None) };
            match self.replay(&listing, fetched, version, keep(listing.size_at(version))).await? {
                Ok(snapshot) => return Ok(Some(snapshot)),
                Err(Missing(version)) => missing = version,
            }
        }
        Err(super::damaged(&self.commit_file(missing), "it is missing, and no checkpoint covers it"))
    }

    /// The table at `version`, or `None` if the log no longer reaches back to it.
    pub async fn at_version(&self, version: u64, keep: Keep) -> Result<Option<Snapshot>> {
        let (listing, fetched) = self.list_recent(version, &|_| keep).await?;
        Ok(self.replay(&listing, fetched, version, keep).await?.ok())
    }

    /// Brings `known` up to date from only the commits after it. If there are any, it keeps no more than `keep` allows
    /// for the size of the log. `None` if the log does not lead on from it.
    pub(crate) async fn catch_up(
        &self,
        known: Arc<Snapshot>,
        keep: impl Fn(LogSize) -> Keep + Sync,
    ) -> Result<Option<Arc<Snapshot>>> {
        let from = known.head.version;
        let listing = self.list_from(from).await?;
        if known.last_commit.is_none() || listing.commit(from) != known.last_commit.as_ref() {
            return Ok(None);
        }
        let version = listing.latest.unwrap_or(from);
        if version == from {
            return Ok(Some(known));
        }
        let mut now = Arc::unwrap_or_clone(known);
        match listing.checkpoint_at(version) {
            Some((at, _)) => (now.checkpoint, now.log_size) = (Some(at), listing.size_at(version)),
            None => now.log_size.commits += listing.commit_bytes(from + 1..=version),
        }
        now.forget_beyond(keep(now.log_size));
        let Ok(Tail { replay, outlines }) = self.tail(from + 1..=version, now.kept).await? else { return Ok(None) };
        now.advance(replay, version);
        now.outlines = outlines;
        now.last_commit = listing.commit(version).cloned();
        now.head.protocol.check_readable().map_err(|error| error.at(&self.root))?;
        Ok(Some(Arc::new(now)))
    }

    /// Hands the tombstones of `snapshot`, which has its files, to `visit` a few at a time. A table that is merged all day
    /// has far more of them than files, so they are read from the log unless the snapshot has them already.
    pub(super) async fn visit_tombstones(
        &self,
        snapshot: &Snapshot,
        mut visit: impl FnMut(&[DataFile]) -> Result<()> + Send,
    ) -> Result<()> {
        if snapshot.kept == Keep::Tombstones {
            return visit(&snapshot.tombstones);
        }
        let version = snapshot.head.version;
        let missing = |version| Error::io(format!("the log no longer has version {version}"));
        let (listing, fetched) = self.list_recent(version, &|_| Keep::Tombstones).await?;
        let start = listing.checkpoint_at(version);
        let tail = self.tail(start.map_or(0, |(at, _)| at + 1)..=version, Keep::Tombstones).await?;
        let recent = tail.map_err(|Missing(version)| missing(version))?.replay;
        if let Some((at, files)) = start {
            let live: HashSet<_> = snapshot.live_files()?.iter().map(|file| recent.spelling(file).key).collect();
            let drain = |actions: &mut Actions| {
                actions.adds.clear();
                recent.drop_superseded(&mut actions.removes);
                actions.removes.retain(|file| !live.contains(&recent.spelling(file).key));
                visit(&std::mem::take(&mut actions.removes))
            };
            checkpoint::read(&self.log(), files, fetched, Keep::Tombstones, drain).await?.ok_or_else(|| missing(at))?;
        }
        visit(&Vec::from_iter(recent.tombstones.into_values()))
    }

    async fn tail(&self, versions: RangeInclusive<u64>, keep: Keep) -> Result<Result<Tail, Missing>> {
        let mut tail = Tail { replay: Replay::new(self), outlines: BTreeMap::new() };
        let mut commits = if keep == Keep::Head { self.skimmed_commits(versions) } else { self.commits(versions) };
        while let Some((version, commit)) = commits.try_next().await? {
            let Some(commit) = commit else { return Ok(Err(Missing(version))) };
            tail.outlines.insert(version, Outline::of(&commit));
            tail.replay.apply(commit, keep);
        }
        Ok(Ok(tail))
    }

    async fn replay(
        &self,
        listing: &Listing,
        fetched: Option<Fetched>,
        version: u64,
        keep: Keep,
    ) -> Result<Result<Snapshot, Missing>> {
        let start = listing.checkpoint_at(version);
        let mut base = Replay::new(self);
        let (mut spellings, mut tombstones) = (Vec::new(), Vec::new());
        let read_checkpoint = async {
            let Some((at, files)) = start else { return Ok(Ok(Actions::default())) };
            let drain = |actions: &mut Actions| {
                spellings.extend(actions.removes.iter().map(|file| base.spelling(file)));
                tombstones.extend(actions.removes.drain(..).filter(|_| keep == Keep::Tombstones));
                Ok(())
            };
            Ok(checkpoint::read(&self.log(), files, fetched, keep, drain).await?.ok_or(Missing(at)))
        };
        let checkpoint = start.map(|(at, _)| at);
        let read_tail = self.tail(checkpoint.map_or(0, |at| at + 1)..=version, keep);
        let (mut actions, tail) = match futures::try_join!(read_checkpoint, read_tail)? {
            (Ok(actions), Ok(tail)) => (actions, tail),
            (Err(missing), _) | (_, Err(missing)) => return Ok(Err(missing)),
        };
        if base.is_ambiguous(&actions.adds, spellings) {
            let mut earlier = self.list_from(0).await?;
            earlier.checkpoints.retain(|&other, _| Some(other) < checkpoint);
            if let Ok(snapshot) = Box::pin(self.replay(&earlier, None, version, keep)).await? {
                return Ok(Ok(snapshot));
            }
        }
        actions.removes = tombstones;
        base.apply(actions, keep);
        let has_protocol = base.protocol.is_some() || tail.replay.protocol.is_some();
        if !has_protocol || (base.metadata.is_none() && tail.replay.metadata.is_none()) {
            return Err(Error::data(format!("the Delta log of {} has no protocol or no metadata", self.root)));
        }
        let mut snapshot = Snapshot {
            checkpoint,
            log_size: listing.size_at(version),
            outlines: tail.outlines,
            last_commit: listing.commit(version).cloned(),
            ..Snapshot::empty(keep)
        };
        snapshot.advance(base, checkpoint.unwrap_or(0));
        snapshot.advance(tail.replay, version);
        snapshot.head.protocol.check_readable().map_err(|error| error.at(&self.root))?;
        Ok(Ok(snapshot))
    }
}
