//! Bringing a run of actions down to those that are in force after it.

use std::collections::{BTreeMap, HashMap};

use xxhash_rust::xxh3::xxh3_64;

use super::{Actions, DataFile, Domain, Keep, Metadata, Protocol, Table, Txn};

/// What identifies a logical file: its full name and its deletion vector.
type Key = (String, String);

/// Hashes of a file's [`Key`], and of its path as the log spells it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Spelling {
    pub key: u64,
    path: u64,
}

/// The net effect of some commits.
#[derive(Default)]
pub(super) struct Replay {
    /// What a path that starts with a slash lacks of a full address: the scheme and bucket, or nothing on a local disk.
    origin: String,
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    pub txns: BTreeMap<String, Txn>,
    /// The removed ones too.
    pub domains: BTreeMap<String, Domain>,
    pub files: HashMap<Key, DataFile>,
    pub tombstones: HashMap<Key, DataFile>,
}

impl Replay {
    pub fn new(table: &Table) -> Self {
        Self { origin: super::origin(&table.root), ..Self::default() }
    }

    fn key(&self, file: &DataFile) -> Key {
        let (mut name, vector) = file.key();
        if name.starts_with('/') {
            name.insert_str(0, &self.origin);
        }
        (name, vector)
    }

    /// Drops those of the earlier `files` that these commits have added or removed.
    pub fn drop_superseded(&self, files: &mut Vec<DataFile>) {
        if self.files.is_empty() && self.tombstones.is_empty() {
            return;
        }
        files.retain(|file| {
            let key = self.key(file);
            !self.files.contains_key(&key) && !self.tombstones.contains_key(&key)
        });
    }

    pub fn spelling(&self, file: &DataFile) -> Spelling {
        let (name, vector) = self.key(file);
        Spelling { key: xxh3_64((name + &vector).as_bytes()), path: xxh3_64(file.path.as_bytes()) }
    }

    /// Whether a checkpoint holds a file and, under another spelling, its tombstone, as highwater 0.1 could write them.
    /// Only the commits tell which came last.
    pub fn is_ambiguous(&self, files: &[DataFile], mut tombstones: Vec<Spelling>) -> bool {
        tombstones.sort_unstable();
        let is_removed = |file: &DataFile| {
            let ours = self.spelling(file);
            let from = tombstones.partition_point(|other| other.key < ours.key);
            tombstones[from..].iter().take_while(|other| other.key == ours.key).any(|other| other.path != ours.path)
        };
        !tombstones.is_empty() && files.iter().any(is_removed)
    }

    /// Unless `keep` is [`Keep::Head`] it notes removals too, since they may concern files from before its start.
    pub fn apply(&mut self, actions: Actions, keep: Keep) {
        self.protocol = actions.protocol.or(self.protocol.take());
        self.metadata = actions.metadata.or(self.metadata.take());
        self.txns.extend(actions.txns.into_iter().map(|txn| (txn.app_id.clone(), txn)));
        self.domains.extend(actions.domains.into_iter().map(|domain| (domain.domain.clone(), domain)));
        if keep == Keep::Head {
            return;
        }
        for file in actions.removes {
            let key = self.key(&file);
            self.files.remove(&key);
            self.tombstones.insert(key, file);
        }
        self.files.reserve(actions.adds.len());
        for file in actions.adds {
            let key = self.key(&file);
            self.tombstones.remove(&key);
            self.files.insert(key, file);
        }
    }
}
