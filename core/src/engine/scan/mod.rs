//! Reading splits: watermark, filter, remembered rows, transform, and on to the sink or into sorted runs.

mod batch;
mod changes;
mod checks;
mod coordinate;
mod fold;
mod lineage;
mod misfits;
mod noting;
mod previewed;
mod rejects;
mod repeats;
mod task;
mod unsent;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) use changes::{absent_operation, has_partial_updates, operation_expression};
pub(crate) use coordinate::{Scanned, scan};
pub(super) use lineage::Lineage;
pub(crate) use rejects::{QUARANTINE_KEY, quarantine_fields};
pub(crate) use window::{Remember, Thresholds, WatermarkTally};

use super::compare::{Checksum, Comparing};
use super::merge::{Fold, MovedKeys, SortedRun};
use super::runner::{Job, Worker};
use super::shape::{ColumnRules, Shape};
use super::stager::Destination;
use super::type_change::Outgrown;
use super::typed_watermark::WatermarkSpec;
use crate::config::{Load, OnMalformed};
use crate::sink::Receipt;
use crate::source::{Split, SplitOutcome};
use crate::state::remembered::{NewRows, Remembered};
use crate::watermark::Mark;
use crate::{Context, Event, Result, RowCounts};
pub use previewed::RowEffect;
pub(super) use previewed::effects;

/// Reads splits. A task takes some neighbouring ones in turn.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScanJob {
    pub pipeline: String,
    pub load: Load,
    pub on_malformed: OnMalformed,
    pub quarantine: bool,
    /// The plan's shared data.
    pub shared: Arc<Value>,
    pub rules: ColumnRules,
    /// The source's columns as far as they are known.
    #[serde(with = "crate::state::fields")]
    pub seen: Fields,
    pub watermark: Option<WatermarkSpec>,
    pub thresholds: Thresholds,
    /// The rows that an append must not load again.
    pub remembered: Arc<Remembered>,
    pub goal: Goal,
    pub unfinished: Unfinished,
    /// How many plans came before this one in the same commit.
    pub page: u32,
}

/// What becomes of a file that ends inside a record.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Unfinished {
    /// That record is malformed, and the others load.
    Malformed,
    /// It is left whole for a later run.
    Hold,
    /// So are the files after it, whose rows it would otherwise undo.
    HoldWithLaterFiles,
}

/// Where the rows in the window go.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Goal {
    /// Nowhere: only the watermarks and the columns are wanted.
    Survey,
    /// Back to the caller, until there are this many.
    Preview(usize),
    /// To the sink.
    Stage(Staging),
    /// Into sorted runs.
    Merge(Fold),
    /// Into sorted runs, as the entries of a comparison.
    Compare(Comparing),
}

impl Goal {
    /// How the rows fold, if they are the changes of a merge.
    pub fn fold(&self) -> Option<&Fold> {
        match self {
            Self::Merge(fold) => Some(fold),
            Self::Compare(comparing) if comparing.folds() => Some(&comparing.fold),
            _ => None,
        }
    }
}

/// How rows go to the sink.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Staging {
    pub destination: Destination,
    /// All staged files must end with the same columns.
    pub uniform_files: bool,
    /// The rows replace a range that is found by the watermark as it is stored, which must then read the same.
    pub checks_stored_watermark: bool,
    /// The commit edits a target with a change feed, so the rows are staged as its inserts too.
    pub records_changes: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScanTask {
    splits: Vec<Split>,
    allowances: Vec<repeats::Allowance>,
    /// There are fewer tasks than cores.
    has_idle_core: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ScanOutput {
    splits: Vec<SplitReport>,
    shape: Shape,
    /// A type widened after rows were staged, so the task staged nothing and only looked for the final types.
    stale: bool,
    /// What values need of the target's columns that cannot hold them. If there are any, the task is stale.
    outgrown: Outgrown,
    /// How many values were rescued from each column.
    rescued: BTreeMap<String, u64>,
    /// Rows were staged before the last column appeared.
    ragged: bool,
    counts: RowCounts,
    tally: WatermarkTally,
    /// The first few rows that `on_malformed` skipped.
    malformed: Vec<String>,
    receipts: Vec<Receipt>,
    runs: Vec<SortedRun>,
    checksum: Checksum,
    moved: MovedKeys,
    rejects: Vec<SortedRun>,
    matches: Vec<repeats::Matches>,
    /// The watermarks of loaded rows that remembered ones have too.
    tied_marks: BTreeSet<Mark>,
    /// The loaded rows that may have to be remembered.
    fresh: NewRows,
    preview: Vec<Rows>,
}

#[derive(Serialize, Deserialize)]
struct Rows(#[serde(with = "crate::wire::batch")] RecordBatch);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SplitReport {
    pub outcome: SplitOutcome,
    /// The highest watermark below the window.
    pub highest_below: Option<Mark>,
    /// The highest watermark that is not above the window.
    pub highest_reached: Option<Mark>,
    /// The lowest watermark above the window.
    pub beyond: Option<Mark>,
    /// Its rows that have no place in any window: bad watermarks, and records that could not be read.
    pub bad: RowCounts,
    /// A row was loaded though it has the watermark of a remembered one.
    pub loaded_a_tie: bool,
    /// The file ends inside a record.
    unfinished: bool,
}

impl Job for ScanJob {
    const NAME: &'static str = "scan";
    type Task = ScanTask;
    type Output = ScanOutput;

    async fn run(&self, worker: &Worker, ctx: &Context, mut task: ScanTask) -> Result<ScanOutput> {
        // A preview stops after a few rows.
        if !matches!(self.goal, Goal::Preview(_)) {
            crate::files::fetch_ahead(ctx, &mut task.splits);
        }
        task::Scanner::new(self, worker, ctx, &task)?.run(task.splits).await
    }

    fn receipts(output: &ScanOutput) -> &[Receipt] {
        &output.receipts
    }

    fn progress(output: &ScanOutput) -> Vec<Event> {
        vec![Event::RowsRead(output.counts.read), Event::SplitsRead(output.splits.len() as u64)]
    }
}
