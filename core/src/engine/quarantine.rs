//! Writing skipped rows to the quarantine, before the target and only where they are absent.

use super::merge::{Actions, Fold, MergeJob, MergeRules, SortedRun};
use super::runner::{Runner, Worker};
use super::scan::{QUARANTINE_KEY, quarantine_fields};
use super::{Engine, batches};
use crate::config::OnMatch;
use crate::plugins::Plugins;
use crate::sink::{Commit, WriteKind};
use crate::types::{join, storable_fields};
use crate::{Context, ErrorKind, Result};

/// Other pipelines may share the table, and win the race for a commit this often.
const MOST_ATTEMPTS: usize = 20;

impl Engine {
    /// `scanned_by` is the worker whose scratch holds `rejects`.
    pub(super) async fn set_aside(&self, ctx: &Context, scanned_by: &Worker, rejects: &[SortedRun]) -> Result<()> {
        let Some(sink) = &self.quarantine else { return Ok(()) };
        if rejects.is_empty() || scanned_by.dry_run {
            return Ok(());
        }
        let plugins = Plugins { sink: sink.clone(), ..self.plugins.clone() };
        let runner = Runner::new(Worker { plugins, scratch: scanned_by.scratch.clone(), dry_run: false }, None);
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.merge_rejects(ctx, &runner, rejects).await {
                Err(error) if error.kind() == ErrorKind::Conflict && attempts < MOST_ATTEMPTS => {
                    runner.discard(ctx, &[]).await
                }
                outcome => return outcome.map_err(|error| error.at("the quarantine")),
            }
        }
    }

    async fn merge_rejects(&self, ctx: &Context, runner: &Runner, rejects: &[SortedRun]) -> Result<()> {
        let sink = &runner.worker.plugins.sink;
        let target = sink.inspect(ctx, &self.config.name).await?;
        let existing = target.schema.as_ref().map(|schema| storable_fields(schema.fields())).transpose()?;
        let fields = join(&existing.unwrap_or_default(), &quarantine_fields());
        let rules = MergeRules {
            fold: Fold::any_one_of(QUARANTINE_KEY),
            actions: Actions { on_match: OnMatch::Ignore, ..Actions::default() },
            ..MergeRules::default()
        };
        let job = MergeJob::new(ctx, runner, &target, WriteKind::Edit, fields.clone(), rules).await?;
        let mut commit = Commit::new(&self.config.name, target.clone(), WriteKind::Edit, batches::schema(&fields));
        commit.receipts = job.stage(ctx, runner, rejects).await?.receipts;
        if commit.receipts.is_empty() { Ok(()) } else { sink.commit(ctx, &commit).await }
    }
}
