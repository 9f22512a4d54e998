//! The rules that hold for every write, whatever its kind.

use super::{Write, Written};
use crate::config::LoadMode;
use crate::engine::batches;
use crate::engine::merge::{Filtered, Fold};
use crate::engine::pass::{Pass, Read};
use crate::engine::scan::Goal;
use crate::types::position;
use crate::{Error, Result, TargetCounts, codes};

fn would_empty() -> Error {
    Error::data("the run has no rows to write, and would leave the target empty")
        .with_hint("check the source; if it is meant to be empty, set `write.allow_empty: true`")
}

impl Pass<'_> {
    pub(in crate::engine) fn check_before_writing(&self, read: &Read) -> Result<()> {
        if self.kind.starts_over && read.scanned.nothing_parses() {
            return Err(Error::state("`--full-refresh` is refused, since no watermark could be parsed")
                .with_hint("correct `load.watermark_format`; the warning shows the values"));
        }
        self.check_is_no_history(read)?;
        let empties = (self.replaces_all() || self.removes_unmatched()) && read.scanned.counts.loaded == 0;
        // A source that starts over vouches for its rows, even if it has none.
        let may_be_empty = self.engine.config.write.allow_empty || read.step.plan.starts_over;
        if empties && self.target.has_rows && !may_be_empty {
            return Err(would_empty());
        }
        Ok(())
    }

    /// Checks what a write would do, before any of it is visible.
    pub(super) async fn check_written(&self, read: &Read, written: &Written) -> Result<()> {
        self.check_waiting_files(read, &written.counts)?;
        self.check_empty_range(&written.counts).await?;
        self.check_filtered_keys(read, &written.counts).await?;
        self.check_defaults(read, &written.counts)?;
        if let Goal::Merge(fold) = &read.job.goal {
            self.warn_of_changed_keys(fold);
            self.warn_of_undone_changes(read, fold, &written.counts);
        }
        self.warn_of_others_rows(written).await
    }

    pub(super) fn removes_unmatched(&self) -> bool {
        let compares_history = self.kind.starts_over && !self.kind.is_refresh;
        compares_history || matches!(&self.kind.write, Write::Merge(merge) if merge.removes_unmatched())
    }

    /// A position loads the rows of a waiting file later. Any other write takes what it has read for the whole.
    fn check_waiting_files(&self, read: &Read, counts: &TargetCounts) -> Result<()> {
        let Some(file) = read.step.plan.waiting.first() else { return Ok(()) };
        let young = format!("{} is younger than `source.min_age`", file.name);
        let refuse = |harm: &str| {
            Err(Error::data(format!("{young}, so {harm}")).with_hint("wait, or run with `--set source.min_age=null`"))
        };
        let changes_rows = counts.inserted + counts.updated + counts.deleted > 0;
        let harm = match self.kind.write {
            _ if self.replaces_all() && self.target.has_rows => "the target is replaced without its rows",
            Write::ReplaceRange if counts.deleted > 0 => return refuse("the range would be replaced without its rows"),
            Write::Merge(_) if self.kind.is_backfill(self.engine) && self.target.has_rows && changes_rows => {
                return refuse("the backfill could put older changes over the ones in it");
            }
            _ if self.kind.range.is_some() => "the range is loaded without its rows",
            Write::Merge(_) if !self.engine.position.is_incremental() && counts.updated > 0 => {
                "rows were updated without it, and it may have newer ones"
            }
            _ => return Ok(()),
        };
        self.ctx.warn_as(codes::FILE_WAITS, format!("{young}, so {harm}"));
        Ok(())
    }

    /// The warning lasts until a run commits, and so notes the new keys.
    fn warn_of_changed_keys(&self, fold: &Fold) {
        let Some(before) = &self.progress.match_keys else { return };
        if *before == batches::folded_names(&fold.keys) || !self.target.has_rows || self.kind.starts_over {
            return;
        }
        let how = if before.is_empty() { "appended".to_owned() } else { format!("merged by ({})", before.join(", ")) };
        let message = format!(
            "the rows that are loaded were {how}, so a key of ({}) may be missing, or there twice. `highwater verify` \
             shows whether one is, and `--full-refresh` loads them again",
            fold.keys.join(", ")
        );
        self.ctx.warn_as(codes::KEYS_CHANGED, message);
    }

    /// A backfill applies old changes again, and counts on the later ones to follow. A history places each by its stamp.
    fn warn_of_undone_changes(&self, read: &Read, fold: &Fold, counts: &TargetCounts) {
        let replays_log = self.kind.is_backfill(self.engine) && !fold.current_rows && !fold.keeps_history;
        let may_bring_back = self.engine.config.load.mode == LoadMode::Cdc && counts.inserted + counts.deleted > 0;
        if replays_log && read.scanned.tally.highest < self.progress.mark && (counts.updated > 0 || may_bring_back) {
            self.ctx.warn_as(
                codes::REPAIR_MAY_UNDO,
                "the source has no change at the mark, so the backfill may undo some that were loaded and then taken away. \
                 The table's version before it is as it was",
            );
        }
    }

    async fn check_empty_range(&self, counts: &TargetCounts) -> Result<()> {
        if !matches!(self.kind.write, Write::ReplaceRange) || counts.deleted == 0 || counts.inserted > 0 {
            return Ok(());
        }
        if self.target_rows().await? == Some(counts.deleted) && !self.engine.config.write.allow_empty {
            return Err(would_empty());
        }
        self.ctx.warn_as(codes::EMPTY_RANGE, "the source has no rows in the range, so the target now has none there");
        Ok(())
    }

    /// A pipeline without a position may be given another `where` for each run, or be one of several that divide a table
    /// among them. Nothing shows that, so the keys that its filter removes may be meant to stay.
    async fn check_filtered_keys(&self, read: &Read, counts: &TargetCounts) -> Result<()> {
        let removes_keys = matches!(&read.job.goal, Goal::Merge(fold) if fold.filtered == Filtered::RemovesKey);
        if !removes_keys || counts.deleted == 0 || self.engine.position.is_incremental() {
            return Ok(());
        }
        let config = &self.engine.config;
        if self.target_rows().await? == Some(counts.deleted) && counts.inserted == 0 && !config.write.allow_empty {
            return Err(Error::data("no row of the target passes `transform.where`, so the run would leave it empty")
                .with_hint(
                    "to keep the rows that fail it, set `load.current_rows: false`; to remove them all, set \
                     `write.allow_empty: true`",
                ));
        }
        if config.load.current_rows.is_none() {
            self.ctx.warn_as(
                codes::FILTERED_KEYS_REMOVED,
                "rows that fail `transform.where` were removed from the target. Set `load.current_rows` to true if that \
                 is meant, or to false if another filter or pipeline has loaded them",
            );
        }
        Ok(())
    }

    /// A column that the rows still lack has a default that is not constant, or not understood. We would write NULL.
    fn check_defaults(&self, read: &Read, counts: &TargetCounts) -> Result<()> {
        if self.kind.is_refresh || counts.inserted + counts.updated == 0 {
            return Ok(());
        }
        let is_lacking =
            |name: &str| position(&read.scanned.shape.output, name).is_none() && !self.engine.is_added_column(name);
        let Some((name, sql)) = self.target.defaults.iter().find(|(name, _)| is_lacking(name)) else { return Ok(()) };
        Err(Error::data(format!("the rows have no column `{name}`, and the target gives it the default {sql}"))
            .with_hint(format!("write it under `transform.derive`: `{name}: {sql:?}`")))
    }
}
