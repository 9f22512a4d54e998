//! Reading splits: watermark, filter, remembered rows, transform, and on to the sink or into sorted runs.

mod batch;
mod changes;
mod coordinate;
mod rejects;
mod repeats;
mod task;
mod window;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use coordinate::{Scanned, scan};
pub(crate) use rejects::{QUARANTINE_KEY, quarantine_fields};
pub(crate) use window::{Bounds, Remember, Tally};

use super::merge::{Reduction, Run};
use super::remembered::Remembered;
use super::runner::{Job, Workplace};
use super::shape::{Rules, Shape};
use super::stager::Destination;
use super::typed_watermark::Reading;
use super::wire;
use crate::config::{Load, OnMalformed};
use crate::sink::Receipt;
use crate::source::{Split, SplitOutcome};
use crate::watermark::Mark;
use crate::{Context, Event, Result, RowCounts};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScanJob {
    pub pipeline: String,
    pub load: Load,
    pub on_malformed: OnMalformed,
    pub quarantine: bool,
    /// The plan's shared data.
    pub shared: Arc<Value>,
    pub rules: Rules,
    /// The source's columns as far as they are known.
    #[serde(with = "wire::fields")]
    pub seen: Fields,
    pub watermark: Option<(Reading, Bounds)>,
    /// The rows that an append must not load again.
    pub remembered: Arc<Remembered>,
    pub goal: Goal,
    /// There are fewer tasks than cores.
    pub idle_cores: bool,
    /// The rows replace a range that is found by the watermark as it is stored, which must then read the same.
    pub checks_stored_watermark: bool,
    /// All staged files must end with the same columns.
    pub uniform_files: bool,
    /// A file that ends inside a record is left whole for a later run.
    pub holds_unfinished_files: bool,
}

/// Where the rows in the window go.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Goal {
    /// Nowhere: only the watermarks and the columns are wanted.
    Survey,
    /// Back to the caller, until there are this many.
    Preview(usize),
    Stage(Destination),
    /// Into sorted runs for a merge.
    Runs(Reduction),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScanTask {
    splits: Vec<Split>,
    /// How many matches of a remembered row this task may skip, where that is not all of them.
    allowances: Vec<(repeats::Slot, u32)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ScanOutput {
    splits: Vec<SplitReport>,
    shape: Shape,
    /// A type widened after rows were staged, so the task staged nothing and only looked for the final types.
    stale: bool,
    /// Rows were staged before the last column appeared.
    ragged: bool,
    counts: RowCounts,
    tally: Tally,
    /// The first few rows that `on_malformed` skipped.
    malformed: Vec<String>,
    receipts: Vec<Receipt>,
    runs: Vec<Run>,
    rejects: Vec<Run>,
    matches: Vec<repeats::Matches>,
    loaded_a_tie: bool,
    /// The loaded rows that may have to be remembered.
    fresh: Remembered,
    preview: Vec<Rows>,
}

#[derive(Serialize, Deserialize)]
struct Rows(#[serde(with = "wire::batch")] RecordBatch);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SplitReport {
    pub outcome: SplitOutcome,
    /// The lowest watermark above the window.
    pub beyond: Option<Mark>,
    /// Its rows that have no place in any window: bad watermarks, and records that could not be read.
    pub bad: RowCounts,
    /// The file ends inside a record.
    unfinished: bool,
}

impl Job for ScanJob {
    const NAME: &'static str = "scan";
    type Task = ScanTask;
    type Output = ScanOutput;

    async fn run(&self, place: &Workplace, ctx: &Context, task: ScanTask) -> Result<ScanOutput> {
        task::Scanner::new(self, place, ctx, &task.allowances)?.run(task.splits).await
    }

    fn receipts(output: &ScanOutput) -> &[Receipt] {
        &output.receipts
    }

    fn progress(output: &ScanOutput) -> Vec<Event> {
        vec![Event::RowsRead(output.counts.read), Event::SplitsRead(output.splits.len() as u64)]
    }
}
