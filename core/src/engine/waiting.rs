//! Keeping the mark from losing the rows of a file that `min_age` holds back.
//!
//! The mark moves on with the other files, but the floor stays where the window began when the file was first seen to
//! wait. All rows that load meanwhile are remembered, as in a lookback. When the file is read at last, the window reaches
//! down to that floor, so each of its rows loads once, and none undoes a later change.

use super::pass::Read;
use super::scan::Remember;
use super::steps::Step;
use crate::files::FileInfo;
use crate::source::Tracking;
use crate::state::{Progress, WaitingFile};
use crate::{Context, codes};

/// Remembering takes memory, so the floor stays only for a pass that reads at most this share of `runtime.memory`.
const MEMORY_PER_BYTE_READ: u64 = 16;
const MEMORY_PER_REMEMBERED_ROW: u64 = 256;
/// A smaller `runtime.memory` counts as this much.
const LEAST_MEMORY: u64 = 256 << 20;

/// The files that still wait after `step`, each with the lower bound of its rows that are not loaded.
pub(super) fn after(progress: &Progress, step: &Step) -> Vec<WaitingFile> {
    let request = &step.demand.request;
    if request.tracking != Tracking::Watermark {
        return progress.waiting.clone();
    }
    // A file that is gone unread may have been compressed or written anew, and be one of those that wait now.
    let listed = || step.plan.waiting.iter().chain(step.plan.splits.iter().filter_map(|split| split.file.as_ref()));
    let vanished = progress.waiting.iter().filter(|known| !listed().any(|file| known.may_be(file)));
    let for_new_files = vanished.map(|known| known.after).fold(request.read_through, Option::min);
    let note = |file: &FileInfo| {
        let known = progress.waiting.iter().filter(|known| known.may_be(file)).map(|known| known.after).min();
        WaitingFile::new(file, known.unwrap_or(for_new_files))
    };
    step.plan.waiting.iter().map(note).collect()
}

/// Makes `step` remember every row that a waiting file may have to be compared with, if that is affordable.
pub(super) fn keep_floor(ctx: &Context, progress: &Progress, step: &mut Step) {
    if step.demand.request.tracking != Tracking::Watermark {
        return;
    }
    let Some(lowest) = after(progress, step).iter().map(|file| file.after).min() else { return };
    let wanted = step.plan.splits.iter().zip(&step.wanted).filter(|(_, wanted)| **wanted);
    let bytes: u64 = wanted.filter_map(|(split, _)| split.bytes).sum();
    let memory = (ctx.memory() as u64).max(LEAST_MEMORY);
    if bytes <= memory / MEMORY_PER_BYTE_READ && progress.remembered.count() <= memory / MEMORY_PER_REMEMBERED_ROW {
        step.demand.thresholds.remember = Remember::Above(lowest.max(progress.floor));
    }
}

/// Warns of a file that waited while the floor had to move on, and turns out to have rows below it.
pub(super) fn warn_of_missed_rows(ctx: &Context, progress: &Progress, read: &Read) {
    if read.step.demand.request.tracking != Tracking::Watermark {
        return;
    }
    for (split, report) in read.step.plan.splits.iter().zip(&read.scanned.splits) {
        let Some(file) = &split.file else { continue };
        let mut waited = progress.waiting.iter().filter(|known| known.may_be(file) || known.has_name_of(file));
        if waited.any(|known| report.highest_below > known.after) {
            let message = format!(
                "{} waited for `source.min_age` during a large load, and has rows that the mark passed meanwhile; they \
                 are not loaded. Backfill them with `--from`",
                file.name
            );
            ctx.warn_as(codes::ROWS_MISSED, message);
        }
    }
}
