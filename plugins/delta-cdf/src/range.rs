//! Planning a range of versions from the log, and refusing one that has a gap.

use std::collections::HashMap;

use futures::TryStreamExt;
use highwater_core::source::{PlanRequest, Split};
use highwater_core::{Context, Error, Result};
use highwater_delta::internal::{Actions, Head, Keep, Layout, Metadata, Piece};

use crate::changes::{self, Change, Changes};
use crate::{DeltaFeedSource, preset};

highwater_core::warning_codes! {
    /// A column of a Delta change feed was renamed, dropped or given another type between two of its versions.
    COLUMNS_CHANGED = "delta_feed_columns_changed";
}

/// The splits of a plan, and each metadata that they were written under.
#[derive(Default)]
pub(crate) struct Planned {
    pub splits: Vec<Split>,
    pub metadata: Vec<Metadata>,
}

impl Planned {
    fn add(&mut self, version: u64, timestamp: i64, metadata: &Metadata, pieces: Vec<(Change, Piece)>) -> Result<()> {
        if !pieces.is_empty() && self.metadata.last().is_none_or(|last| !last.reads_like(metadata)) {
            self.metadata.push(metadata.clone());
        }
        for (change, piece) in pieces {
            let split = Split::new(format!("version {version}, {}", piece.label())).with_bytes(piece.bytes());
            let changes = Changes { piece, change, version, timestamp, metadata: self.metadata.len() - 1 };
            self.splits.push(split.with_data(&changes)?);
        }
        Ok(())
    }
}

impl DeltaFeedSource {
    /// The error for changes that can no longer be known.
    pub(crate) fn gap(&self, what: impl std::fmt::Display) -> Error {
        Error::state(format!("the change feed of {} has a gap: {what}", self.table.root()))
            .with_hint(self.reload_hint())
    }

    fn reload_hint(&self) -> String {
        let first = if self.starting_version.is_some() { "remove `source.starting_version`, then " } else { "" };
        format!(
            "{first}run with `--full-refresh` to reload the target from a snapshot, which drops any history in it; or go \
             on without the lost changes, by `highwater state set` with a later version"
        )
    }

    fn cleaned(&self, version: u64) -> Error {
        self.gap(format!("version {version} was cleaned from its log"))
    }

    /// Every row of the table at `head`, as inserts.
    pub(crate) async fn plan_snapshot(&self, request: &PlanRequest, head: &Head) -> Result<Planned> {
        let snapshot =
            self.table.at_version(head.version, Keep::Files).await?.filter(|snapshot| snapshot.head == *head);
        let moved =
            || Error::io(format!("the log of {} changed while it was read", self.table.root())).with_hint("run again");
        let files = snapshot.ok_or_else(moved)?.files;
        let pieces = files.iter().flat_map(|file| Piece::divide(file, request.whole_files));
        let inserts = pieces.map(|piece| (Change::Insert, piece)).collect();
        let timestamp = self.table.commit(head.version).await?.map_or(0, |commit| commit.timestamp());
        let mut planned = Planned::default();
        planned.add(head.version, timestamp, &head.metadata, inserts)?;
        Ok(planned)
    }

    /// The changes of the versions from `first` to `head`.
    pub(crate) async fn plan_range(
        &self,
        ctx: &Context,
        request: &PlanRequest,
        first: u64,
        head: &Head,
    ) -> Result<Planned> {
        let mut planned = Planned::default();
        if first > head.version {
            return Ok(planned);
        }
        let mut before = match first.checked_sub(1) {
            Some(version) => self.table.at_version(version, Keep::Head).await?.map(|snapshot| snapshot.head.metadata),
            None => None,
        };
        // Whether the target has rows from the versions so far.
        let mut has_rows = request.cursor.is_some();
        let mut commits = self.table.commits(first..=head.version);
        while let Some((version, commit)) = commits.try_next().await? {
            ctx.check_cancelled()?;
            let mut commit = commit.ok_or_else(|| self.cleaned(version))?;
            commit
                .protocol
                .iter()
                .try_for_each(|protocol| protocol.check_readable())
                .map_err(|error| error.at(self.table.root()))?;
            let (old, new) = match (before.take(), commit.metadata.take()) {
                (Some(old), new) => (old, new),
                (None, Some(new)) if !has_rows && commit.removes.is_empty() => (new, None),
                (None, Some(_)) => return Err(self.cleaned(version.saturating_sub(1))),
                (None, None) => {
                    let snapshot = self.table.at_version(version, Keep::Head).await?;
                    (snapshot.ok_or_else(|| self.cleaned(version.saturating_sub(1)))?.head.metadata, None)
                }
            };
            let now = new.as_ref().unwrap_or(&old);
            if !now.has_change_feed() {
                return Err(self.gap(format!("it was off in version {version}")));
            }
            if has_rows && !old.reads_like(now) {
                self.check_columns(ctx, request, version, &old, now)?;
            }
            self.complete_removes(version, &old, &mut commit).await?;
            // A commit that replaces the columns still removes files that have the old ones.
            let pieces = changes::of_commit(&commit, request.whole_files);
            has_rows |= !pieces.is_empty();
            let (removed, rest) = pieces.into_iter().partition(|(change, _)| *change == Change::Delete);
            planned.add(version, commit.timestamp(), &old, removed)?;
            planned.add(version, commit.timestamp(), now, rest)?;
            before = Some(new.unwrap_or(old));
        }
        Ok(planned)
    }

    /// The feed says nothing of the rows that a rename, a drop or a new type changes, so a copy cannot follow those.
    fn check_columns(
        &self,
        ctx: &Context,
        request: &PlanRequest,
        version: u64,
        old: &Metadata,
        new: &Metadata,
    ) -> Result<()> {
        let changes = Layout::of(old)?.changes_in(&Layout::of(new)?);
        if changes.is_empty() {
            return Ok(());
        }
        let message = format!("in version {version} of {}, column {}", self.table.root(), changes.join(", "));
        if request.preset.as_deref() == Some(preset::NAME) {
            return Err(Error::state(message).with_hint(self.reload_hint()));
        }
        ctx.warn_as(COLUMNS_CHANGED, format!("{message}; each change has the columns of its own version"));
        Ok(())
    }

    /// A `remove` may leave out the partition values, which the file's `add` then has.
    async fn complete_removes(&self, version: u64, before: &Metadata, commit: &mut Actions) -> Result<()> {
        let mut bare: Vec<_> =
            commit.removes.iter_mut().filter(|file| file.data_change && file.partition_values.is_none()).collect();
        if bare.is_empty() || !commit.changes.is_empty() || !Layout::of(before)?.is_partitioned() {
            return Ok(());
        }
        let earlier = version.saturating_sub(1);
        let files = self.table.at_version(earlier, Keep::Files).await?.ok_or_else(|| self.cleaned(earlier))?.files;
        let values: HashMap<_, _> = files.into_iter().map(|file| (file.name(), file.partition_values)).collect();
        for file in &mut bare {
            let unknown = || self.gap(format!("version {version} removes {}, which it never added", file.name()));
            file.partition_values = values.get(&file.name()).ok_or_else(unknown)?.clone();
        }
        Ok(())
    }
}
