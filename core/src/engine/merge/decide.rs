//! What the winning change of each key asks of the target, given what earlier runs applied.

use super::order::{self, mark_of};
use super::reduce::{Changes, Pick, Winner};
use super::{MergeJob, MergeOutput};
use crate::engine::batches;
use crate::engine::fingerprint::{Fingerprint, Shares};
use crate::engine::remembered::Key;
use crate::watermark::Mark;
use crate::{Context, Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Upsert,
    /// Under `on_match: ignore`, an upsert that is earlier than the row which an earlier run inserted.
    Displace,
    /// A soft delete whose last values arrived in this run.
    UpsertFlagged,
    Delete,
    /// A soft delete that keeps the target's values.
    Flag,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Decision {
    /// The row of the changes that has the key, and the values to write.
    pub row: u32,
    pub action: Action,
}

/// One decision for each key that needs any, in key order.
#[derive(Default)]
pub(super) struct Decided {
    pub decisions: Vec<Decision>,
    /// Under `on_match: ignore`, the indices of a decision and of a remembered key, whose `kept_order` must be set if
    /// the decision turns out to insert a row.
    pub may_insert: Vec<(usize, usize)>,
}

/// A winner, with what is remembered of its key.
struct Candidate<'a> {
    winner: &'a Winner,
    /// The fingerprint of its key, where that may be needed.
    key: Option<Fingerprint>,
    /// Its watermark, if that is high enough for it to be remembered.
    mark: Option<Mark>,
    known: Option<&'a Key>,
    /// It is older than the known change.
    is_older: bool,
    /// It is the known change, which need not be applied again.
    is_repeat: bool,
}

/// Counts and remembered keys go into `output`.
pub(super) fn decide(
    ctx: &Context,
    job: &MergeJob,
    changes: &Changes,
    winners: &[Winner],
    output: &mut MergeOutput,
) -> Result<Decided> {
    check_ties(ctx, changes, winners)?;
    let mark =
        |winner: &Winner| job.floor.and_then(|floor| mark_of(changes.order(winner.row)).filter(|mark| *mark > floor));
    let needs_key = |winner: &Winner| !job.remembered.keys.is_empty() || mark(winner).is_some();
    let hashed = winners.iter().filter(|winner| needs_key(winner)).map(|winner| winner.row);
    let mut hashes = Shares::of(&batches::take(&changes.keys, hashed)?)?.sum().into_iter();

    let mut decided = Decided { decisions: Vec::with_capacity(winners.len()), ..Decided::default() };
    for winner in winners {
        let key = needs_key(winner).then(|| hashes.next()).flatten();
        let known = key.and_then(|key| job.remembered.find_key(key));
        let is_older = known.is_some_and(|known| order::is_older(changes.order(winner.row), &known.order));
        let is_repeat =
            !job.replay && known.is_some_and(|known| Some(known.fingerprint) == changes.fingerprint(winner.row));
        output.already_loaded += u64::from(is_repeat);
        let candidate = Candidate { winner, key, mark: mark(winner), known, is_older, is_repeat };
        match job.reduction.pick {
            Pick::Earliest => keep_earliest(job, changes, candidate, &mut decided, output),
            _ => keep_latest(job, changes, candidate, &mut decided, output),
        }
    }
    Ok(decided)
}

fn check_ties(ctx: &Context, changes: &Changes, winners: &[Winner]) -> Result<()> {
    if let Some(winner) = winners.iter().find(|winner| winner.rival.is_some()) {
        return Err(Error::data(format!(
            "the key ({}) has several different rows, and nothing says which is the latest",
            changes.describe_key(winner.row)
        ))
        .with_hint("check `write.match_keys`; or order the rows with `load.watermark_column`, or in mode `cdc` with `load.cdc.sequence_columns`"));
    }
    if let Some(winner) = winners.iter().find(|winner| winner.tied.is_some()) {
        ctx.warn(format!(
            "a delete ties with another change to the key ({}), so the delete wins; `load.cdc.sequence_columns` can order such ties",
            changes.describe_key(winner.row)
        ));
    }
    Ok(())
}

fn keep_latest(
    job: &MergeJob,
    changes: &Changes,
    candidate: Candidate,
    decided: &mut Decided,
    output: &mut MergeOutput,
) {
    let Candidate { winner, key, mark, known, is_older, is_repeat } = candidate;
    let (order, is_delete) = (changes.order(winner.row), changes.is_delete(winner.row));
    output.superseded += u64::from(is_older && !is_repeat);

    // A soft-deleted row keeps the values of its latest upsert, even if that arrives after the delete.
    let applied = known.map_or(&[][..], |known| if known.is_delete { &known.kept_order } else { &known.order });
    let upsert = if is_delete { winner.upsert } else { Some(winner.row) };
    let upsert = upsert.filter(|row| changes.order(*row) > applied || (job.replay && changes.order(*row) == applied));
    let ends_deleted = known.filter(|_| is_older).map_or(is_delete, |known| known.is_delete);
    let soft = job.reduction.soft_deletes;
    decided.decisions.extend(match upsert {
        Some(row) if ends_deleted && soft => Some(Decision { row, action: Action::UpsertFlagged }),
        _ if is_older || is_repeat => None,
        _ if !is_delete => Some(Decision { row: winner.row, action: Action::Upsert }),
        _ => Some(Decision { row: winner.row, action: if soft { Action::Flag } else { Action::Delete } }),
    });

    let kept_order = || {
        if ends_deleted && soft { upsert.map_or(applied, |row| changes.order(row)).to_vec() } else { Vec::new() }
    };
    output.remembered.keys.extend(match (known.filter(|_| is_older), key, mark) {
        (Some(known), ..) => Some(Key { kept_order: kept_order(), ..known.clone() }),
        (None, Some(key), Some(mark)) => {
            let fingerprint = changes.fingerprint(winner.row).unwrap_or_default();
            Some(Key { key, mark, fingerprint, order: order.to_vec(), kept_order: kept_order(), is_delete })
        }
        _ => None,
    });
}

/// The earliest change to a key is remembered. A still earlier one takes its place in the target only if the row there
/// came from it, since any other row is older than the window, or not this pipeline's.
fn keep_earliest(
    job: &MergeJob,
    changes: &Changes,
    candidate: Candidate,
    decided: &mut Decided,
    output: &mut MergeOutput,
) {
    let Candidate { winner: &Winner { row, .. }, key, mark, known, is_older, is_repeat } = candidate;
    let order = changes.order(row);
    let is_ours = known.is_some_and(|known| !known.is_delete && !known.kept_order.is_empty());
    let displaces = is_older && is_ours && !job.append_only;
    // An earlier change ends the memory of the known one even if it is too old to be remembered itself.
    let mark = if known.is_some() { mark_of(order).filter(|_| is_older) } else { mark };
    if let (Some(key), Some(mark)) = (key, mark) {
        if !displaces && !is_repeat {
            decided.may_insert.push((decided.decisions.len(), output.remembered.keys.len()));
        }
        let fingerprint = changes.fingerprint(row).unwrap_or_default();
        let kept_order = if displaces { order.to_vec() } else { Vec::new() };
        output.remembered.keys.push(Key {
            key,
            mark,
            fingerprint,
            order: order.to_vec(),
            kept_order,
            is_delete: false,
        });
    }
    if !is_repeat {
        decided.decisions.push(Decision { row, action: if displaces { Action::Displace } else { Action::Upsert } });
    }
}
