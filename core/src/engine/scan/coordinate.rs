//! Dividing splits among tasks, and running tasks again until their results agree.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::{Goal, ScanJob, ScanOutput, ScanTask, SplitReport, Tally, repeats};
use crate::engine::merge::Run;
use crate::engine::remembered::Row;
use crate::engine::runner::Runner;
use crate::engine::shape::Shape;
use crate::engine::transform::Transformer;
use crate::engine::typed_watermark::{common_type, type_changed};
use crate::sink::Receipt;
use crate::source::Split;
use crate::types::{join, settled};
use crate::{Context, Error, Event, Result, RowCounts};

/// A task reads splits of about this many bytes together, unless that would leave slots idle.
const MOST_TASK_BYTES: u64 = 512 << 20;
/// Less than this is not worth a task, and so a target file, of its own.
const LEAST_TASK_BYTES: u64 = 2 << 20;
/// What opening a split costs, in bytes read.
const SPLIT_OVERHEAD: u64 = 16 << 10;
/// Types only widen and allowances are exact, so only a source that keeps changing gets this far.
const MOST_ROUNDS: usize = 12;

/// What all the splits of a plan came to.
#[derive(Default)]
pub(crate) struct Scanned {
    /// One for each split that was given.
    pub splits: Vec<SplitReport>,
    pub shape: Shape,
    pub counts: RowCounts,
    pub tally: Tally,
    pub malformed: Vec<String>,
    pub receipts: Vec<Receipt>,
    pub runs: Vec<Run>,
    pub rejects: Vec<Run>,
    pub fresh: Vec<Row>,
    /// A remembered row was not met, while another with a remembered watermark was loaded.
    pub may_repeat: bool,
    pub preview: Vec<RecordBatch>,
}

/// The indices of the splits of each task. Neighbours stay together, so that a target file covers a narrow range.
fn divide(splits: &[Split], wanted: impl Iterator<Item = usize> + Clone, slots: usize) -> Vec<Vec<usize>> {
    let weight = |index: usize| splits[index].bytes.map(|bytes| bytes + SPLIT_OVERHEAD);
    let total: u64 = wanted.clone().filter_map(weight).sum();
    let count = total.div_ceil(MOST_TASK_BYTES).next_multiple_of(slots as u64).min(total / LEAST_TASK_BYTES).max(1);
    let (mut tasks, mut before, mut last) = (Vec::<Vec<usize>>::new(), 0, None);
    for index in wanted {
        let share = weight(index).map(|weight| (before + weight / 2) / total.div_ceil(count));
        before += weight(index).unwrap_or(0);
        match tasks.last_mut() {
            Some(task) if share.is_some() && share == last => task.push(index),
            _ => tasks.push(vec![index]),
        }
        last = share;
    }
    tasks
}

/// Reads the splits that are `wanted`.
pub(crate) async fn scan(
    ctx: &Context,
    runner: &Runner,
    mut job: ScanJob,
    splits: &[Split],
    wanted: &[bool],
) -> Result<Scanned> {
    let wanted = (0..splits.len()).filter(|index| wanted[*index]);
    let mut members = match job.goal {
        Goal::Preview(_) => vec![wanted.collect()],
        _ => divide(splits, wanted, runner.slots(ctx)),
    };
    job.idle_cores = members.len() < ctx.threads();
    let mut outputs: Vec<ScanOutput> = members.iter().map(|_| ScanOutput::default()).collect();
    let mut due: BTreeMap<usize, Vec<_>> = (0..members.len()).map(|task| (task, Vec::new())).collect();
    let mut allowances = BTreeMap::new();
    for _ in 0..MOST_ROUNDS {
        allowances.extend(due.clone());
        let task = |task: &usize| ScanTask {
            splits: members[*task].iter().map(|index| splits[*index].clone()).collect(),
            allowances: allowances[task].clone(),
        };
        let tasks: Vec<_> = due.keys().map(task).collect();
        ctx.emit(Event::SplitsPlanned(tasks.iter().map(|task| task.splits.len() as u64).sum()));
        for (task, output) in due.keys().zip(runner.run(ctx, &Arc::new(job.clone()), &tasks).await?) {
            outputs[*task] = output;
        }

        let seen = outputs.iter().fold(job.seen.clone(), |seen, output| join(&seen, &output.shape.seen));
        let shape = job.rules.shape(seen, &mut Transformer::new(&job.rules.transform, &job.rules.hidden)?)?;
        let staged = shape.staged();
        let is_wrong = |output: &ScanOutput| {
            let uneven =
                job.uniform_files && !output.receipts.is_empty() && (output.ragged || output.shape.staged() != staged);
            output.stale || uneven || (output.counts.read > 0 && !output.shape.stands_under(&shape))
        };
        if staged.is_empty() && outputs.iter().any(|output| output.counts.loaded > 0) {
            return Err(Error::data("there are rows, but no column has a value, so there is no table to write")
                .with_hint("name the columns and their types under `source.columns`"));
        }
        let mut again: HashSet<_> = (0..outputs.len()).filter(|task| is_wrong(&outputs[*task])).collect();
        if job.holds_unfinished_files {
            again.extend(hold_unfinished(ctx, splits, &mut members, &outputs));
        }
        due = again.into_iter().map(|task| (task, allowances[&task].clone())).collect();
        if due.is_empty() {
            let matches: Vec<_> = outputs.iter().map(|output| &output.matches[..]).collect();
            due = repeats::reconcile(&job.remembered, &matches);
        }
        if due.is_empty() {
            let skipped = outputs.iter().flat_map(|output| &output.matches).map(|(.., skipped)| u64::from(*skipped));
            let may_repeat =
                skipped.sum::<u64>() < job.remembered.count() && outputs.iter().any(|output| output.loaded_a_tie);
            return Ok(Scanned { may_repeat, ..gather(ctx, splits.len(), shape, members, outputs)? });
        }
        tracing::debug!(tasks = due.len(), "reading some splits again");
        job.seen = shape.seen;
    }
    Err(Error::data("the source gave other rows or types each time that it was read")
        .with_hint("run again when it is quieter"))
}

/// Takes the files that end inside a record out of their tasks, and returns those tasks.
fn hold_unfinished(ctx: &Context, splits: &[Split], members: &mut [Vec<usize>], outputs: &[ScanOutput]) -> Vec<usize> {
    let file = |index: usize| splits[index].file.as_ref().map(|file| &file.name);
    let reports = members.iter().zip(outputs).flat_map(|(members, output)| members.iter().zip(&output.splits));
    let held: HashSet<_> =
        reports.filter(|(_, report)| report.unfinished).filter_map(|(index, _)| file(*index)).collect();
    held.iter().for_each(|name| ctx.warn(format!("{name} ends inside a record, so it waits for a later run")));
    let shrunk = members.iter_mut().enumerate().filter_map(|(task, members)| {
        let before = members.len();
        members.retain(|index| file(*index).is_none_or(|name| !held.contains(name)));
        (members.len() < before).then_some(task)
    });
    shrunk.collect()
}

fn gather(
    ctx: &Context,
    splits: usize,
    shape: Shape,
    members: Vec<Vec<usize>>,
    outputs: Vec<ScanOutput>,
) -> Result<Scanned> {
    let mut all = Scanned { splits: vec![SplitReport::default(); splits], ..Scanned::default() };
    for (members, output) in members.into_iter().zip(outputs) {
        members.into_iter().zip(output.splits).for_each(|(index, report)| all.splits[index] = report);
        all.counts += output.counts;
        all.malformed.extend(output.malformed);
        all.receipts.extend(output.receipts);
        all.runs.extend(output.runs);
        all.rejects.extend(output.rejects);
        all.fresh.extend(output.fresh.rows);
        all.preview.extend(output.preview.into_iter().map(|rows| rows.0));
        let (sum, tally) = (&mut all.tally, output.tally);
        sum.watermark_type = match (sum.watermark_type.take(), tally.watermark_type) {
            (Some(a), Some(b)) => Some(common_type(&a, &b).ok_or_else(|| type_changed(&a, &b))?),
            (a, b) => a.or(b),
        };
        sum.highest = sum.highest.max(tally.highest);
        sum.future += tally.future;
        sum.furthest = sum.furthest.max(tally.furthest);
        tally.samples.into_iter().for_each(|sample| sum.sample(sample));
    }
    let hollow =
        shape.joined.iter().filter(|field| !field.data_type().is_null() && settled(field.data_type()).is_none());
    for field in hollow.filter(|_| all.counts.loaded > 0) {
        let name = field.name();
        ctx.warn(format!("`{name}` holds only NULLs or empty lists and objects so far, so it is not written; `source.columns` can give it a type"));
    }
    Ok(Scanned { shape, ..all })
}
