//! Where a run starts, and what is refused before anything is read.

use super::position::Position;
use super::write::{self, Write};
use super::{Engine, RunOptions};
use crate::source::Tracking;
use crate::state::{Document, Progress, Stored, check_definition, store_needed};
use crate::{Context, Error, Result, codes};

/// The cure for another pipeline's state in the target. That pipeline may have been one of a set's, and be in no file now.
pub(super) const RESET_OTHER: &str = "run `highwater state reset` on a file that has its `name` and this target";

impl Engine {
    /// Refuses options that do not go with the pipeline, or with each other.
    pub(super) fn check_options(&self, options: &RunOptions) -> Result<()> {
        let refuse = |message: &str, hint: &str| Err(Error::config(message).with_hint(hint));
        if self.needs_range && !options.has_range() {
            return refuse("mode `incremental_parameter` needs a window", "give `--from`, `--to` or both");
        }
        let is_backfill = options.has_range() && !self.needs_range;
        if !is_backfill {
            return Ok(());
        }
        if self.position != Position::Watermark {
            return refuse(
                "`--from` and `--to` need a pipeline that keeps a watermark",
                "use mode `incremental_watermark`, `incremental_parameter` or `cdc` with a watermark",
            );
        }
        if options.full_refresh {
            return refuse(
                "`--from` and `--to` do not go with `--full-refresh`",
                "a backfill leaves the mark alone; use one or the other",
            );
        }
        if options.to.is_some() && matches!(self.write, Write::Merge(_)) {
            return refuse(
                "a merge refuses `--to`, since stopping early would put old changes over newer ones",
                "give only `--from`; it replays up to the mark",
            );
        }
        Ok(())
    }

    /// The progress that the state records, if it belongs to this pipeline as it is configured now.
    pub(crate) async fn resume(&self, ctx: &Context, stored: &Stored) -> Result<Progress> {
        if !self.position.is_incremental() {
            return Ok(Progress::default());
        }
        if let Some(document) = stored.trusted()? {
            check_definition(document, &self.config, self.position.tracking())?;
        }
        stored.progress(ctx, self.owner()).await
    }

    /// Where a run starts, unless it has to be refused.
    pub(super) async fn starting_point(
        &self,
        ctx: &Context,
        stored: &Stored,
        options: &RunOptions,
    ) -> Result<Progress> {
        if self.position.is_incremental() && !stored.target_carries_state() {
            if self.store.is_none() {
                return Err(store_needed());
            }
            ctx.warn_as(
                codes::AT_LEAST_ONCE,
                "the target cannot carry state, so delivery is at least once: a crash may repeat rows",
            );
        }
        self.check_history_table(&stored.target)?;
        if options.full_refresh {
            self.check_refresh(ctx, stored, options).await?;
            return Ok(Progress::default());
        }
        let progress = self.resume(ctx, stored).await?;
        self.warn_of_changed_transform(ctx, &progress, &stored.target)?;
        match self.write.with_options(options) {
            Write::Append => self.check_first_append(stored, &progress, options)?,
            Write::ReplaceRange => self.check_range(ctx, stored, options).await?,
            Write::ReplaceAll | Write::Merge(_) => {}
        }
        Ok(progress)
    }

    async fn check_refresh(&self, ctx: &Context, stored: &Stored, options: &RunOptions) -> Result<()> {
        let Some(other) = self.rival(ctx, stored, options).await? else { return Ok(()) };
        Err(Error::state(format!(
            "`--full-refresh` would delete the rows of the pipeline `{other}`, which keeps state in the same target"
        ))
        .with_hint(self.sharing_hint(other)))
    }

    fn check_first_append(&self, stored: &Stored, progress: &Progress, options: &RunOptions) -> Result<()> {
        let lacks_state = self.position.is_incremental() && progress.identity.is_none();
        if !lacks_state || !stored.target.has_rows || options.allow_existing {
            return Ok(());
        }
        Err(Error::state(format!(
            "the target has rows, but no state of the pipeline `{}`, so an append could load them twice",
            self.config.name
        ))
        .with_hint(
            "say how far it has come with `highwater state set FILE VALUE` or `highwater state import`; replace \
             the rows with `--full-refresh`; or keep them and add all with `--allow-existing`",
        ))
    }

    async fn check_range(&self, ctx: &Context, stored: &Stored, options: &RunOptions) -> Result<()> {
        if self.position == Position::Marker && stored.trusted().is_ok_and(|state| state.is_some()) {
            return Err(Error::state(
                "the pipeline keeps a mark in this target, and a later run would load the rows of this window again",
            )
            .with_hint("backfill in the mode that keeps the mark, or give it up with `highwater state reset FILE`"));
        }
        self.plugins.editor()?;
        if let Some(other) = self.rival(ctx, stored, options).await? {
            let why = format!("the pipeline `{other}` loads the same target");
            return Err(write::cannot_replace(&why).with_hint(self.sharing_hint(other)));
        }
        write::watermark_in_target(&self.config, &stored.target).map(drop)
    }

    /// Another pipeline whose rows this run must not replace. One without a position has none to lose track of, so it
    /// counts only against a pipeline with a marker, which replaces rows in every run.
    async fn rival<'a>(&self, ctx: &Context, stored: &'a Stored, options: &RunOptions) -> Result<Option<&'a String>> {
        let others = &stored.target.other_pipelines;
        if self.position == Position::Marker && !options.allow_existing {
            return Ok(others.first());
        }
        for other in others {
            let theirs = ctx.until_cancelled(self.plugins.sink.inspect(ctx, other)).await??;
            let document = theirs.state.as_deref().and_then(|state| Document::parse(state).ok());
            if document.is_none_or(|document| document.tracking != Tracking::None) {
                return Ok(Some(other));
            }
        }
        Ok(None)
    }

    fn sharing_hint(&self, other: &str) -> String {
        let flag = if self.position == Position::Marker { ", and pass `--allow-existing` here" } else { "" };
        format!(
            "give each pipeline a target of its own. If this one was renamed and has no `tables`, set `name: {other}`. If \
             the other is retired, {RESET_OTHER}{flag}"
        )
    }

    /// Whether a commit leaves a [marker](Position::Marker). It is never written over a state that has, or may have, a
    /// position.
    pub(super) fn leaves_marker(&self, stored: &Stored) -> bool {
        let has_no_position = match &stored.document {
            Some(document) => document.tracking == Tracking::None,
            None => stored.target.state.is_none() && stored.target.fault.is_none(),
        };
        self.position == Position::Marker && stored.target_carries_state() && has_no_position
    }
}
