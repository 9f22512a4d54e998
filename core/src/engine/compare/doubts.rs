//! Where a check cannot tell what is right, or a repair may do harm: mostly since the source has forgotten what it once gave.

use arrow::datatypes::Fields;

use crate::config::{LoadMode, OnNewColumn};
use crate::engine::column_changes::listed;
use crate::engine::merge::Fold;
use crate::engine::pass::{Pass, Read};
use crate::engine::write::Write;
use crate::engine::{Engine, Position};
use crate::source::{Plan, Split};
use crate::types::{position, storable_fields};
use crate::{Error, Result, VerifyCounts, codes};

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

/// Warns where mending the rows in `mended` may lose something that is right. It refuses where that is certain, unless
/// `allow_deletes`.
pub(super) fn check_repair(
    pass: &Pass<'_>,
    read: &Read,
    fold: &Fold,
    mended: &VerifyCounts,
    allow_deletes: bool,
) -> Result<()> {
    let engine = pass.engine;
    let has_deletes = engine.config.load.mode == LoadMode::Cdc;
    let folds_a_log =
        matches!(engine.write, Write::Merge(_)) && !fold.current_rows && engine.position != Position::Cursor;
    let undoes_changes = folds_a_log && (mended.different > 0 || (has_deletes && mended.missing > 0));
    let lacks_latest = read.scanned.tally.highest < pass.progress.mark;
    if undoes_changes && lacks_latest && !allow_deletes {
        return Err(Error::data(
            "the source no longer has the latest change that was loaded, so a repair would undo changes",
        )
        .with_hint("put back what was taken away; or, if the target should lose it too, add `--allow-deletes`"));
    }

    let mut harms = Vec::new();
    if matches!(engine.write, Write::Append) && mended.extra + mended.different > 0 {
        harms.push("removes any appended row that the source has since changed or lost".to_owned());
    }
    if undoes_changes && may_be_archived(engine, &read.step.plan) {
        harms.push(
            "undoes the changes of any file that was loaded and then taken away, or that came after one with a later name"
                .to_owned(),
        );
    }
    if folds_a_log && has_deletes && mended.extra > 0 {
        harms.push("deletes any row whose changes were only purged from the source".to_owned());
    }
    if engine.position == Position::Cursor && !engine.follows_table(&read.step.plan) && mended.extra > 0 {
        harms.push("deletes any row that the source has given and then let go of, as a queue does".to_owned());
    }
    if let (Some(column), 1..) = (lost_column(pass, read), mended.different) {
        harms
            .push(format!("sets `{column}` to NULL in the rows that it replaces, since the source has no such column"));
    }
    let flag = &engine.config.write.soft_delete_column;
    let has_old_flag =
        pass.schema().is_some_and(|schema| position(schema.fields(), flag).is_some()) && is_lost(pass, read, flag);
    if has_old_flag && mended.extra > 0 {
        harms.push(format!("removes the rows that have `{flag}` set, since the pipeline no longer deletes softly"));
    }
    for harm in harms {
        pass.ctx
            .warn_as(codes::REPAIR_MAY_UNDO, format!("the repair {harm}. The table's version before it is as it was"));
    }
    Ok(())
}

/// For a repair that has no keys, and deletes nothing. It cannot tell a changed row from one that is missing and another
/// that is extra, and would leave both.
pub(super) fn check_doubling(pass: &Pass<'_>, counts: &VerifyCounts) -> Result<()> {
    if counts.missing == 0 || counts.extra == 0 {
        return Ok(());
    }
    if pass.engine.has_new_transform(pass.progress)? {
        return Err(Error::data(
            "`transform` has changed, and without a key a repair would add each changed row a second time",
        )
        .with_hint("`highwater run --full-refresh` loads the source's rows again, and drops all others"));
    }
    pass.ctx.warn_as(
        codes::ROWS_MAY_REPEAT,
        "the repair adds the missing rows and leaves the extra ones, so a row that has only changed is there twice. The \
         table's version before it is as it was",
    );
    Ok(())
}

/// For a repair that has compared only keys. If it gives the target a column, no later run finds that new.
pub(super) fn check_new_columns(pass: &Pass<'_>, fields: &Fields) -> Result<()> {
    let Some(schema) = pass.schema().filter(|_| pass.target.has_rows) else { return Ok(()) };
    let new = pass.engine.new_columns(&storable_fields(schema.fields())?, fields);
    if new.is_empty() {
        return Ok(());
    }
    let message = format!("a repair of keys alone gives the target {}, with NULL in its old rows", listed(&new));
    if pass.engine.config.write.on_new_column == OnNewColumn::Backfill {
        return Err(Error::data(message).with_hint("run the pipeline first, which fills them"));
    }
    pass.ctx.warn_as(codes::NEW_COLUMN, message);
    Ok(())
}

/// The target's other columns may be another pipeline's.
pub(super) fn warn_of_lost_column(pass: &Pass<'_>, read: &Read) {
    if let (Some(column), 1..) = (lost_column(pass, read), read.scanned.counts.loaded)
        && pass.target.other_pipelines.is_empty()
    {
        let message = format!("the source has no `{column}`, so the target's values there were not compared");
        pass.ctx.warn_as(codes::COLUMN_LOST, message);
    }
}

/// A column that the target has and the source does not.
fn lost_column(pass: &Pass<'_>, read: &Read) -> Option<String> {
    pass.schema()?.fields().iter().map(|field| field.name()).find(|name| is_lost(pass, read, name)).cloned()
}

fn is_lost(pass: &Pass<'_>, read: &Read, column: &str) -> bool {
    position(&read.scanned.shape.output, column).is_none() && !pass.engine.is_engine_column(column)
}

/// Whether the source is a set of files, of which old ones may be taken away once they are loaded. A table's files have
/// no order.
fn may_be_archived(engine: &Engine, plan: &Plan) -> bool {
    let is_full_load = !engine.position.is_incremental() && !engine.needs_range;
    let is_in_order = |split: &Split| split.file.is_some() && split.position.is_some();
    let reads_files = plan.splits.iter().any(is_in_order) || (plan.splits.is_empty() && !plan.is_one_table());
    reads_files && !is_full_load
}
