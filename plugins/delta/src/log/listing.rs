//! Which commits and checkpoints a log has.

use std::collections::{BTreeMap, HashMap};

use futures::TryStreamExt;
use highwater_core::Result;
use object_store::ObjectMeta;

use super::{Table, read};

/// What a listing of the log shows.
#[derive(Default)]
pub(super) struct Listing {
    /// The newest version with a commit or a checkpoint.
    pub latest: Option<u64>,
    /// The names of the files of each checkpoint that has all its parts.
    pub checkpoints: BTreeMap<u64, Vec<String>>,
    /// Every file that is named after a version, in no order.
    pub files: Vec<LogFile>,
    /// The parts that were found so far, by the checkpoint's version and how many it should have.
    parts: HashMap<(u64, usize), Vec<String>>,
}

pub(super) struct LogFile {
    pub version: u64,
    pub is_commit: bool,
    pub meta: ObjectMeta,
}

impl Listing {
    fn add(&mut self, meta: ObjectMeta) {
        let name = meta.location.filename().unwrap_or_default();
        let pieces: Vec<_> = name.split('.').collect();
        let Some(version) = parse_version(pieces[0]) else { return };
        let is_commit = pieces[1..] == ["json"];
        let is_checkpoint = match pieces[1..] {
            // A killed writer can leave an empty file.
            _ if meta.size == 0 => false,
            ["checkpoint", "parquet"] | ["checkpoint", _, "json" | "parquet"] => {
                self.checkpoints.insert(version, vec![name.to_owned()]);
                true
            }
            ["checkpoint", _, count, "parquet"] => {
                let count = count.parse().unwrap_or(0);
                let found = self.parts.entry((version, count)).or_default();
                found.push(name.to_owned());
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
    }
}

fn parse_version(digits: &str) -> Option<u64> {
    if digits.len() == 20 { digits.parse::<i64>().ok()?.try_into().ok() } else { None }
}

impl Table {
    /// Lists enough of the log to build `version`. `_last_checkpoint` is only a hint, and may be stale or damaged.
    pub(super) async fn list_recent(&self, version: u64) -> Result<Listing> {
        let hint = read(&self.log().join("_last_checkpoint")).await?;
        let hint = hint.and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok()?["version"].as_u64());
        if let Some(from) = hint
            && from <= version
        {
            let listing = self.list_from(from).await?;
            if listing.checkpoints.range(..=version).next().is_some() {
                return Ok(listing);
            }
        }
        self.list_from(0).await
    }

    /// Lists the log from the version `from` on.
    pub(super) async fn list_from(&self, from: u64) -> Result<Listing> {
        let log = self.log();
        let store = log.store()?;
        let mut entries = match from {
            0 => store.list(Some(log.path())),
            _ => store.list_with_offset(Some(log.path()), log.join(&format!("{from:020}")).path()),
        };
        let depth = log.path().parts().count() + 1;
        let mut listing = Listing::default();
        while let Some(entry) = entries.try_next().await? {
            if entry.location.parts().count() == depth {
                listing.add(entry);
            }
        }
        Ok(listing)
    }
}
