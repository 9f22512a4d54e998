//! Deleting the keys that a source no longer has, though no change row says so.

use std::time::SystemTime;

use arrow::datatypes::Fields;

use crate::config::{DetectDeletes, parse_duration};
use crate::engine::Engine;
use crate::engine::compare::{DeleteLimit, Gone, find_gone, sweep};
use crate::engine::merge::{Flag, Fold};
use crate::engine::pass::{Pass, Read};
use crate::state::RunRecord;
use crate::{Context, Error, Result, codes};

impl Pass<'_> {
    /// `write.on_no_match_source`: the keys that the target has, and a full load has not read.
    pub(super) async fn unmatched(
        &self,
        read: &Read,
        fold: &Fold,
        fields: &Fields,
        flag: Option<&Flag>,
    ) -> Result<Gone> {
        let counts = &read.scanned.counts;
        if self.schema().is_none() {
            return Ok(Gone::default());
        }
        if counts.malformed + counts.null_watermark + counts.unparseable > 0 || !read.step.plan.waiting.is_empty() {
            self.ctx.warn_as(
                codes::DELETES_SKIPPED,
                "`write.on_no_match_source` deleted nothing, since some rows or files were left out, and their keys \
                 are not known",
            );
            return Ok(Gone::default());
        }
        find_gone(self, fold, fields, flag, &read.scanned.runs).await
    }

    /// `load.detect_deletes`: the keys that the target has and the source lacks, if this pass has to look for them.
    pub(super) async fn deleted(
        &self,
        read: &Read,
        fold: &Fold,
        fields: &Fields,
        flag: Option<&Flag>,
    ) -> Result<Option<Gone>> {
        let config = &self.engine.config;
        let Some(detect) = &config.load.detect_deletes else { return Ok(None) };
        if !fold.current_rows {
            let hint = match read.step.plan.unique_keys.first() {
                Some(key) => format!(
                    "its key is ({}): set `write.match_keys` to that, and if the key has changed, run with `--full-refresh`",
                    key.join(", ")
                ),
                None => "if it holds all current rows, set `load.current_rows: true`".to_owned(),
            };
            return Err(Error::config(
                "`load.detect_deletes` needs a source that has each key once, and this one does not report \
                 `write.match_keys` to be unique",
            )
            .with_hint(hint));
        }
        let is_last_pass = read.step.demand.step_end.is_none() && !read.next.again;
        if !is_last_pass || self.kind.is_refresh || !self.target.has_rows || !self.is_due(detect).await? {
            return Ok(None);
        }
        let limit = DeleteLimit::of(config, self.kind.allow_deletes);
        sweep(self, fold, fields, flag, &read.scanned.runs, limit).await
    }

    async fn is_due(&self, detect: &DetectDeletes) -> Result<bool> {
        let Some(every) = &detect.every else { return Ok(true) };
        let last = RunRecord::load(self.ctx, self.engine.owner()).await?.deletes_detected_at;
        // A time in the future is a wrong clock's, and must not put off the next look.
        let age = last.and_then(|last| self.kind.now.duration_since(last.into()).ok());
        let every = parse_duration(every)?;
        Ok(age.is_none_or(|age| age >= every))
    }
}

impl Engine {
    /// Notes that the run which began at `started` has looked for deleted rows.
    pub(in crate::engine) async fn record_sweep(&self, ctx: &Context, started: SystemTime) {
        if self.config.load.detect_deletes.as_ref().is_some_and(|detect| detect.every.is_some()) {
            RunRecord { deletes_detected_at: Some(started.into()) }.save(ctx, self.owner()).await;
        }
    }
}
