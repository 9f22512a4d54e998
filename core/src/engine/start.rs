//! Where a run starts, and what is refused before anything is read.

use super::{Engine, backfill};
use crate::config::{LoadMode, WriteMode};
use crate::pipeline::RunOptions;
use crate::sink::StateSupport;
use crate::source::Tracking;
use crate::state::{Document, Progress, Stored, check_definition, store_needed};
use crate::{Context, Error, Result};

impl RunOptions {
    pub(super) fn has_range(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }
}

impl Engine {
    fn is_by_parameter(&self) -> bool {
        self.config.load.mode == LoadMode::IncrementalParameter
    }

    /// Refuses options that do not go with the pipeline, or with each other.
    pub(super) fn check_options(&self, options: &RunOptions) -> Result<()> {
        let (message, hint) = if self.is_by_parameter() && !options.has_range() {
            ("mode `incremental_parameter` needs a window", "give `--from`, `--to` or both")
        } else if self.is_by_parameter() || !options.has_range() {
            return Ok(());
        } else if self.tracking != Tracking::Watermark {
            (
                "`--from` and `--to` need a pipeline that keeps a watermark",
                "use mode `incremental_watermark`, `incremental_parameter` or `cdc` with a watermark",
            )
        } else if options.full_refresh {
            (
                "`--from` and `--to` do not go with `--full-refresh`",
                "a backfill leaves the mark alone; use one or the other",
            )
        } else if options.to.is_some() && self.config.write_mode() == WriteMode::Merge {
            (
                "a merge refuses `--to`, since stopping early would put old changes over newer ones",
                "give only `--from`; it replays up to the mark",
            )
        } else {
            return Ok(());
        };
        Err(Error::config(message).with_hint(hint))
    }

    /// The progress that the state records, if it belongs to this pipeline as it is configured now.
    pub(crate) async fn resume(&self, ctx: &Context, stored: &Stored) -> Result<Progress> {
        if self.tracking == Tracking::None {
            return Ok(Progress::default());
        }
        if let Some(document) = stored.trusted()? {
            check_definition(document, &self.config, self.tracking)?;
        }
        stored.progress(ctx, self).await
    }

    /// Where a run starts, unless it has to be refused.
    pub(super) async fn starting_point(
        &self,
        ctx: &Context,
        stored: &Stored,
        options: &RunOptions,
    ) -> Result<Progress> {
        let target = &stored.target;
        if self.tracking != Tracking::None && target.state_support == StateSupport::None {
            if self.store.is_none() {
                return Err(store_needed());
            }
            ctx.warn("the target cannot carry state, so delivery is at least once: a crash may repeat rows");
        }
        if options.full_refresh {
            let Some(other) = self.rival(ctx, stored, options).await? else { return Ok(Progress::default()) };
            return Err(Error::state(format!(
                "`--full-refresh` would delete the rows of the pipeline `{other}`, which keeps state in the same target"
            ))
            .with_hint(self.sharing_hint(other)));
        }
        let progress = self.resume(ctx, stored).await?;
        if self.config.write_mode() != WriteMode::Append {
            return Ok(progress);
        }
        if options.has_range() || self.is_by_parameter() {
            if self.tracking == Tracking::None && stored.trusted().is_ok_and(|state| state.is_some()) {
                return Err(Error::state(
                    "the pipeline keeps a mark in this target, and a later run would load the rows of this window again",
                )
                .with_hint("backfill in the mode that keeps the mark, or give it up with `highwater state reset FILE`"));
            }
            self.plugins.editor()?;
            if let Some(other) = self.rival(ctx, stored, options).await? {
                let why = format!("the pipeline `{other}` loads the same target");
                return Err(backfill::cannot_replace(&why).with_hint(self.sharing_hint(other)));
            }
            backfill::watermark_in_target(&self.config, target)?;
        } else if self.tracking != Tracking::None
            && progress.identity.is_none()
            && target.has_rows
            && !options.allow_existing
        {
            return Err(Error::state(format!(
                "the target has rows, but no state of the pipeline `{}`, so an append could load them twice",
                self.config.name
            ))
            .with_hint(
                "say how far it has come with `highwater state set FILE VALUE` or `highwater state import`; replace \
                 the rows with `--full-refresh`; or keep them and add all with `--allow-existing`",
            ));
        }
        Ok(progress)
    }

    /// Another pipeline whose rows this run must not replace. One without a position has none to lose track of, so it
    /// counts only against an append by parameter, which replaces rows in every run.
    async fn rival<'a>(&self, ctx: &Context, stored: &'a Stored, options: &RunOptions) -> Result<Option<&'a String>> {
        let others = &stored.target.other_pipelines;
        if self.appends_by_parameter() && !options.allow_existing {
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
        let flag = if self.appends_by_parameter() { ", and pass `--allow-existing` here" } else { "" };
        format!(
            "give each pipeline a target of its own. If this one was renamed, set `name: {other}`. If the other is \
             retired, run `highwater state reset` on it{flag}"
        )
    }

    fn appends_by_parameter(&self) -> bool {
        self.is_by_parameter() && self.config.write_mode() == WriteMode::Append
    }

    /// Whether a commit leaves a state without a position, only so that other pipelines see this one in the target.
    ///
    /// An append by parameter replaces every row in its window, whoever loaded it. It never writes over a state that has,
    /// or may have, a position.
    pub(super) fn leaves_marker(&self, stored: &Stored) -> bool {
        let target = &stored.target;
        let has_no_position = match &stored.document {
            Some(document) => document.tracking == Tracking::None,
            None => target.state.is_none() && target.fault.is_none(),
        };
        self.appends_by_parameter() && target.state_support != StateSupport::None && has_no_position
    }
}
