//! Which commits and checkpoints a log has.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use futures::TryStreamExt;
use highwater_core::Result;
use object_store::ObjectMeta;
use serde::Deserialize;

use super::checkpoint::{self, Fetched};
use super::{Keep, Table, read};

/// So much of a log is read in about the time that one more request takes.
const SMALL_LOG_BYTES: u64 = 1 << 20;

/// The bytes of the log that a snapshot is built from.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct LogSize {
    pub checkpoint: u64,
    pub commits: u64,
    /// The checkpoint may keep its files in sidecars, of any size.
    has_sidecars: bool,
}

impl LogSize {
    pub(super) fn of_checkpoint(bytes: u64) -> Self {
        Self { checkpoint: bytes, ..Self::default() }
    }

    pub fn is_small(self) -> bool {
        !self.has_sidecars && self.checkpoint + self.commits <= SMALL_LOG_BYTES
    }
}

/// `_last_checkpoint`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hint {
    version: u64,
    size_in_bytes: Option<u64>,
}

/// What a listing of the log shows.
#[derive(Default)]
pub(super) struct Listing {
    /// The newest version with a commit or a checkpoint.
    pub latest: Option<u64>,
    /// The files of each checkpoint that has all its parts.
    pub checkpoints: BTreeMap<u64, Vec<ObjectMeta>>,
    /// Every file that is named after a version, in no order.
    pub files: Vec<LogFile>,
    /// The parts that were found so far, by the checkpoint's version and how many it should have.
    parts: HashMap<(u64, usize), Vec<ObjectMeta>>,
    has_sidecars: bool,
}

pub(super) struct LogFile {
    pub version: u64,
    pub is_commit: bool,
    pub meta: ObjectMeta,
}

impl Listing {
    /// Takes in a file that is named after a version up to `last_version`.
    fn add(&mut self, meta: ObjectMeta, last_version: u64) -> Option<&LogFile> {
        let name = meta.location.filename().unwrap_or_default();
        let pieces: Vec<_> = name.split('.').collect();
        let version = parse_version(pieces[0]).filter(|version| *version <= last_version)?;
        let is_commit = pieces[1..] == ["json"];
        let is_checkpoint = match pieces[1..] {
            // A killed writer can leave an empty file.
            _ if meta.size == 0 => false,
            ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] => {
                self.checkpoints.insert(version, vec![meta.clone()]);
                true
            }
            ["checkpoint", _, count, "parquet"] => {
                let count = count.parse().unwrap_or(0);
                let found = self.parts.entry((version, count)).or_default();
                found.push(meta.clone());
                if found.len() == count {
                    self.checkpoints.insert(version, found.clone());
                }
                true
            }
            _ => false,
        };
        if is_commit || is_checkpoint {
            self.latest = self.latest.max(Some(version));
        }
        self.files.push(LogFile { version, is_commit, meta });
        self.files.last()
    }

    /// The newest checkpoint up to `version`, with its own version.
    pub fn checkpoint_at(&self, version: u64) -> Option<(u64, &[ObjectMeta])> {
        self.checkpoints.range(..=version).next_back().map(|(at, files)| (*at, &files[..]))
    }

    pub fn commit(&self, version: u64) -> Option<&ObjectMeta> {
        self.files.iter().find(|file| file.is_commit && file.version == version).map(|file| &file.meta)
    }

    pub fn commit_bytes(&self, versions: RangeInclusive<u64>) -> u64 {
        let commits = self.files.iter().filter(|file| file.is_commit && versions.contains(&file.version));
        commits.map(|file| file.meta.size).sum()
    }

    pub fn size_at(&self, version: u64) -> LogSize {
        let (first, files) = self.checkpoint_at(version).map_or((0, &[][..]), |(at, files)| (at + 1, files));
        LogSize {
            checkpoint: files.iter().map(|file| file.size).sum(),
            commits: self.commit_bytes(first..=version),
            has_sidecars: self.has_sidecars,
        }
    }
}

fn parse_version(digits: &str) -> Option<u64> {
    if digits.len() == 20 { digits.parse::<i64>().ok()?.try_into().ok() } else { None }
}

impl Table {
    /// Lists enough of the log to build `version`. `_last_checkpoint` is only a hint, and may be stale or damaged.
    ///
    /// The checkpoint that it names is fetched during the listing, as far as `keep` will need it.
    pub(super) async fn list_recent(
        &self,
        version: u64,
        keep: &(impl Fn(LogSize) -> Keep + Sync),
    ) -> Result<(Listing, Option<Fetched>)> {
        let hint = read(&self.log().join("_last_checkpoint")).await?;
        if let Some(hint) = hint.and_then(|json| serde_json::from_slice::<Hint>(&json).ok())
            && hint.version <= version
        {
            let fetch = async {
                let (file, size) = (self.log().join(&checkpoint::name(hint.version)), hint.size_in_bytes?);
                checkpoint::fetch(file, size, keep(LogSize::of_checkpoint(size))).await.ok()?
            };
            let (listing, fetched) = futures::join!(self.list_from(hint.version), fetch);
            let listing = listing?;
            if listing.checkpoint_at(version).is_some() {
                return Ok((listing, fetched));
            }
        }
        Ok((self.list_from(0).await?, None))
    }

    /// Lists the log from the version `from` on.
    pub(super) async fn list_from(&self, from: u64) -> Result<Listing> {
        self.list_until(from, |_| false).await
    }

    /// Like [`list_from`](Self::list_from), but it may leave out what comes after a file that `is_last` accepts. A cloud
    /// store lists by version, and takes a request for every thousand files. A disk lists in any order.
    pub(super) async fn list_until(&self, from: u64, is_last: impl Fn(&LogFile) -> bool) -> Result<Listing> {
        let log = self.log();
        let store = log.store()?;
        let mut entries = match from {
            0 => store.list(Some(log.path())),
            _ => store.list_with_offset(Some(log.path()), log.join(&format!("{from:020}")).path()),
        };
        let (depth, sidecars) = (log.path().parts().count() + 1, log.join(checkpoint::SIDECARS));
        let is_in_order = log.local_path().is_none();
        let mut listing = Listing::default();
        let mut last_version = u64::MAX;
        while let Some(entry) = entries.try_next().await? {
            if entry.location.parts().count() != depth {
                listing.has_sidecars |= entry.location.prefix_matches(sidecars.path());
                continue;
            }
            let Some(file) = listing.add(entry, last_version) else { continue };
            if is_last(file) {
                last_version = file.version;
                if is_in_order {
                    break;
                }
            }
        }
        Ok(listing)
    }
}
