//! Passes whose plan asks for another write than the pipeline's: its source [starts over](Plan::starts_over), or has
//! [no key](Plan::keyless).

use super::pass::{Pass, RunKind};
use super::start::RESET_OTHER;
use super::write::{Merge, Write};
use super::{Engine, Position};
use crate::config::{OnSchemaChange, WriteMode};
use crate::source::Plan;
use crate::{Error, Result, codes};

impl Engine {
    /// The merge that applies the rows of `plan`, unless they are appended.
    pub(super) fn merge_of(&self, plan: &Plan) -> Option<&Merge> {
        match &self.write {
            Write::Merge(merge) if !self.lacks_key(plan) => Some(merge),
            _ => None,
        }
    }

    /// Whether the source is the changes of a table, of which a first run gets a copy.
    pub(super) fn follows_table(&self, plan: &Plan) -> bool {
        self.position == Position::Cursor && self.preset.is_some() && plan.is_one_table()
    }

    fn lacks_key(&self, plan: &Plan) -> bool {
        // Rows cannot be kept for their key without one, and such a merge says so itself.
        plan.keyless && self.config.write.match_keys.is_empty() && !self.keeps_removed_rows()
    }

    fn keeps_removed_rows(&self) -> bool {
        self.config.write_mode() == WriteMode::History || self.config.deletes_softly()
    }
}

impl Pass<'_> {
    /// The kind of run that the rows of `plan` make of this pass.
    pub(super) async fn kind_for(&self, plan: &Plan) -> Result<RunKind> {
        let mut kind = self.kind.clone();
        let lacks_key = self.engine.lacks_key(plan);
        if lacks_key {
            self.check_first_keyless_load()?;
            kind.write = if kind.starts_over { Write::ReplaceAll } else { Write::Append };
        }
        if !lacks_key {
            self.warn_of_earlier_rows(plan);
        }
        if !plan.starts_over || kind.starts_over {
            return Ok(kind);
        }
        if let Some(other) = self.other_pipeline().await? {
            return Err(Error::state(format!(
                "the source has to be copied again, which would delete the rows of the pipeline `{other}` in the same target"
            ))
            .with_hint(format!("give each pipeline a target of its own; or, if the other is retired, {RESET_OTHER}")));
        }
        if matches!(kind.write, Write::Append) {
            kind.write = Write::ReplaceAll;
        }
        // A refresh takes the source's new types, but would drop what the target keeps, and let any change of columns pass.
        let keeps_columns = self.engine.config.write.on_schema_change == OnSchemaChange::Fail;
        (kind.starts_over, kind.is_refresh) = (true, !keeps_columns && !self.engine.keeps_removed_rows());
        Ok(kind)
    }

    /// Whether it is the first pass of its pipeline, and leaves the rows that the target has from before.
    fn joins_earlier_rows(&self) -> bool {
        !self.kind.starts_over && self.progress.identity.is_none() && self.target.has_rows
    }

    /// A table's changes start from a copy, and so never tell of a row that was deleted before it.
    fn warn_of_earlier_rows(&self, plan: &Plan) {
        if !self.engine.follows_table(plan) || !self.joins_earlier_rows() {
            return;
        }
        let obstacle = self.target.other_pipelines.first().map(|other| {
            format!(", but not while the pipeline `{other}` keeps state there: if that is retired, {RESET_OTHER}")
        });
        let message = format!(
            "the target had rows before this first run, and those that the source no longer has stay in it. \
             `highwater verify --repair` removes them{}",
            obstacle.unwrap_or_default()
        );
        self.ctx.warn_as(codes::EARLIER_ROWS_KEPT, message);
    }

    fn check_first_keyless_load(&self) -> Result<()> {
        if !self.joins_earlier_rows() {
            return Ok(());
        }
        Err(Error::state("the target has rows but no state, and the source has no key, so they could be loaded twice")
            .with_hint("replace them with `--full-refresh`"))
    }
}
