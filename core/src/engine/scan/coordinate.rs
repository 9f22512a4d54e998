//! Dividing splits among tasks, and running tasks again until their results agree.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields};

use super::repeats::{self, Allowance};
use super::{Goal, ScanJob, ScanOutput, ScanTask, SplitReport, Unfinished, WatermarkTally};
use crate::engine::compare::Checksum;
use crate::engine::merge::{MovedKeys, SortedRun};
use crate::engine::runner::Runner;
use crate::engine::shape::Shape;
use crate::engine::transform::Transformer;
use crate::engine::type_change::{Outgrown, RESCUED_COLUMN, Widening, widen_for};
use crate::sink::Receipt;
use crate::source::Split;
use crate::state::remembered::RememberedRow;
use crate::types::{join, settled};
use crate::{Context, Error, Event, Result, RowCounts, codes};

/// A task reads splits of about this many bytes together, unless that would leave slots idle.
const MOST_TASK_BYTES: u64 = 512 << 20;
/// Less than this is not worth a task, and so a target file, of its own.
const LEAST_TASK_BYTES: u64 = 2 << 20;
/// What opening a split costs, in bytes read.
const SPLIT_OVERHEAD: u64 = 16 << 10;
/// Types only widen and allowances are exact, so only a source that keeps changing gets this far.
const MOST_ROUNDS: usize = 20;

/// What all the splits of a plan came to.
#[derive(Default)]
pub(crate) struct Scanned {
    /// One for each split that was given.
    pub splits: Vec<SplitReport>,
    pub shape: Shape,
    /// How the shape's types are wider than the target's.
    pub widening: Widening,
    pub counts: RowCounts,
    pub tally: WatermarkTally,
    pub malformed: Vec<String>,
    /// How many values were rescued from each column.
    rescued: BTreeMap<String, u64>,
    pub receipts: Vec<Receipt>,
    pub runs: Vec<SortedRun>,
    /// Of the entries in them, if they are for a comparison.
    pub checksum: Checksum,
    pub moved: MovedKeys,
    pub rejects: Vec<SortedRun>,
    pub fresh: Vec<RememberedRow>,
    /// The bases of the remembered rows that were not met, while another row with the same watermark was loaded. That
    /// row may be the remembered one, read in another way.
    pub doubtful_bases: BTreeSet<u32>,
    pub preview: Vec<RecordBatch>,
}

impl Scanned {
    /// Takes in the rows of an earlier page, which stand under this one's shape.
    pub fn add_earlier(&mut self, earlier: Self) -> Result<()> {
        self.counts += earlier.counts;
        self.receipts.extend(earlier.receipts);
        self.runs.extend(earlier.runs);
        self.checksum += earlier.checksum;
        self.moved.append(earlier.moved);
        self.rejects.extend(earlier.rejects);
        self.fresh.extend(earlier.fresh);
        self.add_rescued(earlier.rescued);
        self.tally.add(earlier.tally)
    }

    fn add_rescued(&mut self, counts: BTreeMap<String, u64>) {
        for (column, count) in counts {
            *self.rescued.entry(column).or_default() += count;
        }
    }

    pub fn warn_of_rescued_values(&self, ctx: &Context) {
        for (column, count) in &self.rescued {
            let values = if *count == 1 { "1 value".to_owned() } else { format!("{count} values") };
            let message = format!(
                "`{column}` cannot hold {values}; it has NULL instead, and `{RESCUED_COLUMN}` has what was read"
            );
            ctx.warn_as(codes::VALUES_RESCUED, message);
        }
    }
}

/// One task, through the rounds.
#[derive(Default)]
struct Assignment {
    /// The indices of its splits.
    splits: Vec<usize>,
    allowances: Vec<Allowance>,
    /// What its last round came to.
    output: ScanOutput,
}

/// The indices of the splits of each task. Neighbours stay together, so that a target file covers a narrow range.
fn divide(splits: &[Split], wanted: &[usize], slots: usize) -> Vec<Vec<usize>> {
    let weight = |index: usize| splits[index].bytes.map(|bytes| bytes + SPLIT_OVERHEAD);
    let total: u64 = wanted.iter().filter_map(|index| weight(*index)).sum();
    let count = total.div_ceil(MOST_TASK_BYTES).next_multiple_of(slots as u64).min(total / LEAST_TASK_BYTES).max(1);
    let task_bytes = total.div_ceil(count);

    let mut tasks: Vec<Vec<usize>> = Vec::new();
    let mut bytes_before = 0;
    let mut last_share = None;
    for &index in wanted {
        // A split goes to the share that its middle lies in. One of unknown size gets a task of its own.
        let share = weight(index).map(|weight| (bytes_before + weight / 2) / task_bytes);
        bytes_before += weight(index).unwrap_or(0);
        match tasks.last_mut() {
            Some(task) if share.is_some() && share == last_share => task.push(index),
            _ => tasks.push(vec![index]),
        }
        last_share = share;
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
    let wanted: Vec<_> = (0..splits.len()).filter(|index| wanted[*index]).collect();
    let splits = &*runner.spool.fill(ctx, &runner.worker, &job, splits, &wanted).await?;
    let groups = match job.goal {
        Goal::Preview(_) => vec![wanted],
        _ => divide(splits, &wanted, runner.slots(ctx)),
    };
    let mut tasks: Vec<_> = groups.into_iter().map(|splits| Assignment { splits, ..Assignment::default() }).collect();
    let mut due: BTreeSet<usize> = (0..tasks.len()).collect();
    for _ in 0..MOST_ROUNDS {
        run_round(ctx, runner, &job, splits, &mut tasks, &due).await?;

        let mut outgrown = Outgrown::default();
        tasks.iter().for_each(|task| outgrown.add(&task.output.outgrown));
        if !outgrown.is_empty() {
            widen_for(ctx, runner, &mut job, outgrown).await?;
        }
        let seen = tasks.iter().fold(job.seen.clone(), |seen, task| join(&seen, &task.output.shape.seen));
        let seen = job.rules.widened_source(&seen);
        let shape = job.rules.shape(seen, &mut Transformer::new(&job.rules.transform, &job.rules.hidden)?)?;
        if shape.staged().is_empty() && tasks.iter().any(|task| task.output.counts.loaded > 0) {
            return Err(Error::data("there are rows, but no column has a value, so there is no table to write")
                .with_hint("name the columns and their types under `source.columns`"));
        }
        due = (0..tasks.len()).filter(|task| !stands(&tasks[*task].output, &shape, &job.goal)).collect();
        if job.unfinished != Unfinished::Malformed {
            due.extend(hold_unfinished(ctx, job.unfinished, splits, &mut tasks));
        }
        if due.is_empty() {
            let matches: Vec<_> = tasks.iter().map(|task| &task.output.matches[..]).collect();
            for (task, allowances) in repeats::reconcile(&job.remembered, &matches) {
                tasks[task].allowances = allowances;
                due.insert(task);
            }
        }
        if due.is_empty() {
            return gather(ctx, &job, splits.len(), shape, tasks);
        }
        tracing::debug!(tasks = due.len(), "reading some splits again");
        job.seen = shape.seen;
    }
    Err(Error::data("the source gave other rows or types each time that it was read")
        .with_hint("run again when it is quieter"))
}

async fn run_round(
    ctx: &Context,
    runner: &Runner,
    job: &ScanJob,
    splits: &[Split],
    tasks: &mut [Assignment],
    due: &BTreeSet<usize>,
) -> Result<()> {
    let has_idle_core = tasks.len() < ctx.threads();
    let to_task = |task: &usize| ScanTask {
        splits: tasks[*task].splits.iter().map(|index| splits[*index].clone()).collect(),
        allowances: tasks[*task].allowances.clone(),
        has_idle_core,
    };
    let round: Vec<_> = due.iter().map(to_task).collect();
    ctx.emit(Event::SplitsPlanned(round.iter().map(|task| task.splits.len() as u64).sum()));
    for (task, output) in due.iter().zip(runner.run(ctx, &Arc::new(job.clone()), &round).await?) {
        tasks[*task].output = output;
    }
    Ok(())
}

/// Whether what a task staged is right for `shape`, which all the tasks together have found.
fn stands(output: &ScanOutput, shape: &Shape, goal: &Goal) -> bool {
    let needs_uniform_files = matches!(goal, Goal::Stage(staging) if staging.uniform_files);
    if needs_uniform_files && !output.receipts.is_empty() && (output.ragged || output.shape.staged() != shape.staged())
    {
        return false;
    }
    !output.stale && (output.counts.read == 0 || output.shape.stands_under(shape))
}

/// Takes the files that end inside a record out of their tasks, and returns those tasks.
fn hold_unfinished(ctx: &Context, unfinished: Unfinished, splits: &[Split], tasks: &mut [Assignment]) -> Vec<usize> {
    let file = |index: usize| splits[index].file.as_ref().map(|file| &file.name);
    let reports = tasks.iter().flat_map(|task| task.splits.iter().zip(&task.output.splits));
    let held: HashSet<_> =
        reports.filter(|(_, report)| report.unfinished).filter_map(|(index, _)| file(*index)).collect();
    for name in &held {
        ctx.warn_as(codes::FILE_WAITS, format!("{name} ends inside a record, so it waits for a later run"));
    }
    let is_held = |split: usize| file(split).is_some_and(|name| held.contains(name));
    let end = match unfinished {
        Unfinished::HoldWithLaterFiles => (0..splits.len()).find(|split| is_held(*split)).unwrap_or(splits.len()),
        _ => splits.len(),
    };
    let mut shrunk = Vec::new();
    for (index, task) in tasks.iter_mut().enumerate() {
        let before = task.splits.len();
        task.splits.retain(|split| *split < end && !is_held(*split));
        if task.splits.len() < before {
            shrunk.push(index);
        }
    }
    shrunk
}

fn gather(ctx: &Context, job: &ScanJob, splits: usize, shape: Shape, tasks: Vec<Assignment>) -> Result<Scanned> {
    let tied_marks = tasks.iter().flat_map(|task| &task.output.tied_marks).copied().collect();
    let matches = tasks.iter().flat_map(|task| &task.output.matches);
    let doubtful_bases = repeats::doubtful_bases(&job.remembered, matches, &tied_marks);
    let mut all = Scanned { splits: vec![SplitReport::default(); splits], shape, doubtful_bases, ..Scanned::default() };
    all.widening = job.rules.types.widening.clone();
    for Assignment { splits, output, .. } in tasks {
        for (index, report) in splits.into_iter().zip(output.splits) {
            all.splits[index] = report;
        }
        all.counts += output.counts;
        all.malformed.extend(output.malformed);
        all.add_rescued(output.rescued);
        all.receipts.extend(output.receipts);
        all.runs.extend(output.runs);
        all.checksum += output.checksum;
        all.moved.append(output.moved);
        all.rejects.extend(output.rejects);
        all.fresh.extend(output.fresh.rows);
        all.preview.extend(output.preview.into_iter().map(|rows| rows.0));
        all.tally.add(output.tally)?;
    }
    if all.counts.loaded > 0 {
        warn_of_hollow_columns(ctx, &all.shape.joined, "");
    }
    Ok(all)
}

fn warn_of_hollow_columns(ctx: &Context, fields: &Fields, parent: &str) {
    for field in fields.iter().filter(|field| !field.data_type().is_null()) {
        let path = format!("{parent}{}", field.name());
        if settled(field.data_type()).is_none() {
            let message = format!(
                "`{path}` holds only NULLs or empty lists and objects so far, so it is not written; `source.columns` can \
                 give it a type"
            );
            ctx.warn_as(codes::UNTYPED_COLUMN, message);
        } else if let DataType::Struct(children) = field.data_type() {
            warn_of_hollow_columns(ctx, children, &format!("{path}."));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn divided(sizes: &[Option<u64>], slots: usize) -> Vec<Vec<usize>> {
        let split = |bytes: &Option<u64>| Split { bytes: *bytes, ..Split::new("") };
        divide(&Vec::from_iter(sizes.iter().map(split)), &Vec::from_iter(0..sizes.len()), slots)
    }

    #[test]
    fn neighbours_share_a_task_and_every_slot_gets_one() {
        assert_eq!(divided(&[Some(10 * MIB); 4], 2), [[0, 1], [2, 3]]);
    }

    #[test]
    fn little_input_is_one_task() {
        assert_eq!(divided(&[Some(1000); 3], 8), [[0, 1, 2]]);
    }

    #[test]
    fn a_split_of_unknown_size_has_a_task_of_its_own() {
        assert_eq!(divided(&[None, None, Some(1), Some(1)], 2), [vec![0], vec![1], vec![2, 3]]);
    }
}
