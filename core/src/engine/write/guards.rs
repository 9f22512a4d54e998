//! The rules that hold for every write, whatever its kind.

use super::Write;
use crate::engine::pass::{Pass, Read};
use crate::{Error, Result, codes};

pub(super) fn would_empty() -> Error {
    Error::data("the run has no rows to write, and would leave the target empty")
        .with_hint("check the source; if it is meant to be empty, set `write.allow_empty: true`")
}

impl Pass<'_> {
    pub(in crate::engine) fn check_before_writing(&self, read: &Read) -> Result<()> {
        if self.kind.is_refresh && read.scanned.nothing_parses() {
            return Err(Error::state("`--full-refresh` is refused, since no watermark could be parsed")
                .with_hint("correct `load.watermark_format`; the warning shows the values"));
        }
        if !self.target.has_rows {
            return Ok(());
        }
        let removes_unmatched = matches!(&self.kind.write, Write::Merge(merge) if merge.removes_unmatched());
        let empties = (self.replaces_all() || removes_unmatched) && read.scanned.counts.loaded == 0;
        if empties && !self.engine.config.write.allow_empty {
            return Err(would_empty());
        }
        if !self.replaces_all() {
            return Ok(());
        }
        if let Some(file) = read.step.plan.waiting.first() {
            let name = &file.name;
            self.ctx.warn_as(
                codes::FILE_WAITS,
                format!("{name} is younger than `source.min_age`, so the target is replaced without its rows"),
            );
        }
        if let Some(other) = self.target.other_pipelines.first() {
            self.ctx.warn_as(
                codes::SHARED_TARGET,
                format!("the pipeline `{other}` keeps state in this target, and loses its rows to this overwrite"),
            );
        }
        Ok(())
    }
}
