//! Where a target that differs from its source may be right all the same, since the source has forgotten what it once gave.

use crate::config::LoadMode;
use crate::engine::merge::Fold;
use crate::engine::pass::{Pass, Read};
use crate::engine::write::Write;
use crate::engine::{Engine, Position};
use crate::source::{Plan, Split};
use crate::types::position;
use crate::{Error, Result, VerifyCounts};

/// Why no read of the source can show what the target should hold, if that is so.
pub(super) fn unverifiable_history(engine: &Engine) -> Option<&'static str> {
    match (&engine.write, engine.position) {
        (Write::Append, Position::Cursor) => {
            Some("an append keeps all that a source with its own position has ever given, and a first run may get less")
        }
        (Write::Append, Position::None) => Some("each run appends the whole source again"),
        _ => None,
    }
}

/// Why a repair must not delete the rows that the source seems to lack.
pub(super) async fn obstacle_to_deletes(pass: &Pass<'_>, read: &Read) -> Result<Option<String>> {
    let counts = &read.scanned.counts;
    Ok(if counts.malformed + counts.unparseable + counts.null_watermark > 0 {
        Some("some rows of the source were skipped".to_owned())
    } else if may_be_archived(pass.engine, &read.step.plan) {
        Some("the files that they came from may have been archived".to_owned())
    } else {
        pass.other_pipeline().await?.map(|other| format!("they may be those of the pipeline `{other}`"))
    })
}

/// Refuses to mend the rows in `mended` where only the user can know that nothing right is lost by it.
pub(super) fn require_consent(pass: &Pass<'_>, read: &Read, fold: &Fold, mended: &VerifyCounts) -> Result<()> {
    let engine = pass.engine;
    let has_deletes = engine.config.load.mode == LoadMode::Cdc;
    let folds_a_log =
        matches!(engine.write, Write::Merge(_)) && !fold.current_rows && engine.position != Position::Cursor;
    let undoes_changes = mended.different > 0 || (has_deletes && mended.missing > 0);

    let (harm, condition) = if matches!(engine.write, Write::Append) && mended.extra + mended.different > 0 {
        ("remove appended rows that the source has since changed or lost".to_owned(), "that history is not needed")
    } else if folds_a_log && undoes_changes && may_be_archived(engine, &read.step.plan) {
        (
            "undo the changes of any file that was loaded and then taken away".to_owned(),
            "no file is gone but the oldest",
        )
    } else if folds_a_log && has_deletes && mended.extra > 0 {
        ("delete rows whose changes were only purged from the source".to_owned(), "none was ever purged")
    } else if let Some(column) = lost_column(pass, read)
        && mended.different > 0
    {
        (format!("set `{column}` to NULL, which the source does not have"), "its values are not needed")
    } else {
        return Ok(());
    };
    Err(Error::data(format!("a repair would {harm}")).with_hint(format!("if {condition}, add `--allow-deletes`")))
}

/// A column that the target has and the source does not.
fn lost_column(pass: &Pass<'_>, read: &Read) -> Option<String> {
    let is_lost = |name: &&String| position(&read.scanned.shape.output, name).is_none() && !pass.engine.is_flag(name);
    pass.schema()?.fields().iter().map(|field| field.name()).find(is_lost).cloned()
}

/// Whether the source is a set of files, of which old ones may be taken away once they are loaded. A table's files have
/// no order.
fn may_be_archived(engine: &Engine, plan: &Plan) -> bool {
    let is_full_load = !engine.position.is_incremental() && !engine.needs_range;
    let is_in_order = |split: &Split| split.file.is_some() && split.position.is_some();
    let reads_files = plan.splits.iter().any(is_in_order) || (plan.splits.is_empty() && !plan.is_one_table());
    reads_files && !is_full_load
}
