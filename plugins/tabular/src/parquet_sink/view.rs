//! The target at one moment.

use highwater_core::sink::WriteKind;
use highwater_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::folder::{COMMITS, DataFiles, Folder, commit_of, commit_path, parse_commit_path};
use super::record::{PipelineState, Record};

/// How often a read or a commit is tried again because others commit meanwhile.
pub(super) const ATTEMPTS: usize = 50;

/// The numbers of the records that are kept, and how far the newest has come.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Log {
    /// Ascending.
    pub numbers: Vec<u64>,
    done: bool,
    lost: bool,
}

impl Log {
    pub(super) async fn read(folder: &Folder) -> Result<Self> {
        let files = folder.list(COMMITS).await?;
        let entries: Vec<_> = files.iter().filter_map(|(path, _)| parse_commit_path(path)).collect();
        let mut log = Self::default();
        log.numbers.extend(entries.iter().filter(|(_, extension)| *extension == "json").map(|(number, _)| number));
        log.numbers.sort_unstable();
        log.done = entries.contains(&(log.head(), "done"));
        log.lost = !log.done && entries.contains(&(log.head(), "lost"));
        Ok(log)
    }

    /// 0 if there is no record.
    pub(super) fn head(&self) -> u64 {
        self.numbers.last().copied().unwrap_or(0)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.numbers.is_empty() || self.done || self.lost
    }
}

/// The newest record together with the files that were there while it was the newest.
pub(super) struct View {
    pub log: Log,
    /// `None` if there is none, or it cannot be read.
    pub record: Option<Record>,
    pub data_files: DataFiles,
    /// Why no pipeline's state can be trusted.
    pub fault: Option<String>,
    /// The number of the next commit. It passes those of all data files, even if their records are gone.
    pub next: u64,
}

/// What a run saw, so that its commit can tell what changed since.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Snapshot {
    pub head: u64,
    pub generation: Option<String>,
    /// The commit that carried the pipeline's state.
    pub state: Option<String>,
    pub partition_by: Vec<String>,
    pub configured_partition_by: Vec<String>,
    /// One of the data files that the target did not write, if there are any.
    pub foreign_file: Option<String>,
}

impl Snapshot {
    /// The partition columns after a commit of this kind.
    pub(super) fn partitioning(&self, kind: WriteKind) -> &[String] {
        if kind == WriteKind::Refresh { &self.configured_partition_by } else { &self.partition_by }
    }
}

impl View {
    pub(super) async fn read(folder: &Folder) -> Result<Self> {
        let mut log = Log::read(folder).await?;
        for _ in 0..ATTEMPTS {
            let data_files = folder.data_files().await?;
            let stored = if log.head() == 0 { None } else { folder.get(&commit_path(log.head(), "json")).await? };
            let afterwards = Log::read(folder).await?;
            if afterwards == log {
                return Ok(Self::of(log, stored.as_deref(), data_files));
            }
            log = afterwards;
        }
        Err(Error::conflict(format!("other runs keep committing to {}", folder.0)))
    }

    fn of(log: Log, stored: Option<&[u8]>, data_files: DataFiles) -> Self {
        let newest_file = data_files.own.iter().filter_map(|path| commit_of(path)).max().unwrap_or(0);
        let next = log.head().max(newest_file).saturating_add(1);
        let mut view = Self { log, record: None, data_files, fault: None, next };
        match stored.map(Record::parse) {
            None => {}
            Some(Err(reason)) => view.fault = Some(format!("{} {reason}", commit_path(view.log.head(), "json"))),
            Some(Ok(record)) => {
                let had_rows = record.has_rows;
                view.record = Some(record);
                view.fault = if newest_file > view.log.head() {
                    Some(format!("the target has files of commit {newest_file}, whose record is gone"))
                } else if view.log.lost {
                    Some("staged files of the last commit were deleted before they were published".into())
                } else {
                    (had_rows && !view.has_rows()).then(|| "the target's folder was emptied".into())
                };
            }
        }
        view
    }

    /// The newest record, if its files may not all be in place.
    pub(super) fn unpublished(&self) -> Option<&Record> {
        self.record.as_ref().filter(|record| record.changes_files() && !self.log.is_settled())
    }

    pub(super) fn has_rows(&self) -> bool {
        let DataFiles { own, foreign } = &self.data_files;
        self.unpublished().map_or(!own.is_empty() || !foreign.is_empty(), |record| record.has_rows)
    }

    pub(super) fn state(&self, pipeline: &str) -> Option<&PipelineState> {
        self.record.as_ref()?.pipelines.get(pipeline)
    }
}
