//! The way of one batch: through the window and the transform, to the sink or into sorted runs.

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

use super::changes::{ChangeRows, fingerprints};
use super::task::{Conversion, OpenSplit, Scanner};
use super::window::{self, Remember};
use super::{Goal, Rows};
use crate::cdc::Operation;
use crate::config::{OnFutureWatermark, OnMalformed};
use crate::engine::batches;
use crate::engine::merge::as_changes;
use crate::engine::transform::Origin;
use crate::engine::typed_watermark::{Marks, WatermarkType, overlap};
use crate::source::Malformed;
use crate::types::text::{excerpt, json_row};
use crate::watermark::Mark;
use crate::{Error, Result};

const MISFIT_HINT: &str = "give the column a type that fits under `source.columns`, and run with `--full-refresh` if the target has it already; or set `source.on_malformed: skip`";

/// Whose types rows are converted to.
#[derive(Clone, Copy)]
enum Types {
    Source,
    Target,
}

/// The rows of one batch that are still on their way.
struct Passing<'a> {
    /// The whole batch, as it was delivered.
    raw: &'a RecordBatch,
    rows: Vec<u32>,
    batch: RecordBatch,
}

impl Passing<'_> {
    /// Keeps some rows, and returns how many it dropped.
    fn keep(&mut self, keep: &BooleanBuffer) -> Result<u64> {
        let dropped = self.rows.len() - keep.count_set_bits();
        if dropped > 0 {
            self.batch = batches::filter(&self.batch, keep)?;
            self.rows = keep.set_indices().map(|row| self.rows[row]).collect();
        }
        Ok(dropped as u64)
    }

    fn origin<'a>(&'a self, split: &'a OpenSplit) -> Origin<'a> {
        Origin { file: split.request.split.file.as_ref(), before: split.before, rows: &self.rows }
    }

    fn raw_rows(&self) -> Result<RecordBatch> {
        if self.rows.len() == self.raw.num_rows() {
            Ok(self.raw.clone())
        } else {
            batches::take(self.raw, self.rows.iter().copied())
        }
    }
}

impl Scanner<'_> {
    pub async fn batch(&mut self, raw: &RecordBatch, split: &mut OpenSplit) -> Result<()> {
        let mut passing = Passing { raw, rows: (0..raw.num_rows() as u32).collect(), batch: raw.clone() };
        let marks = self.watermark.as_mut().map(|watermark| watermark.evaluate(self.ctx, raw, &passing.origin(split)));
        let marks = marks.transpose().map_err(|error| split.blame(error))?;
        if let (Some(marks), Some(spec)) = (&marks, &self.job.watermark) {
            let source = self.worker.plugins.source.as_ref();
            let counts = &mut self.output.counts;
            let sifted = window::sift(marks, &spec.window, &self.job.thresholds, source, counts, &mut split.report);
            for row in sifted.bad {
                self.bad_watermark(raw, split, spec.name(), row).await?;
            }
            passing.keep(&sifted.inside)?;
        }
        if passing.rows.is_empty() || matches!(self.job.goal, Goal::Survey) {
            return Ok(());
        }
        self.committed_to_shape = true;
        self.convert(Types::Source, &mut passing, split).await?;
        let floor = match &marks {
            Some(marks) => self.advance(marks, &passing, split).await?,
            None => Some(Mark::MAX),
        };
        if let (Goal::Stage(staging), Some(watermark), Some(marks)) = (&self.job.goal, &self.watermark, &marks)
            && staging.checks_stored_watermark
        {
            watermark.check_stored(&passing.batch, marks, &passing.rows)?;
        }
        let marks = marks.as_ref().map(|marks| &marks.parsed.values()[..]);
        match self.runs {
            Some(_) => self.merge(passing, split, marks, floor).await,
            None => self.append(passing, split, marks, floor).await,
        }
    }

    fn conversion(&mut self, types: Types) -> &mut Conversion {
        match types {
            Types::Source => &mut self.to_source,
            Types::Target => &mut self.to_target,
        }
    }

    /// Converts the rows, and rejects those that do not fit.
    async fn convert(&mut self, types: Types, passing: &mut Passing<'_>, split: &OpenSplit) -> Result<()> {
        let Conversion { converter, schema } = self.conversion(types);
        let (converted, misfits) = converter.batch(&passing.batch, schema)?;
        let before = std::mem::replace(&mut passing.batch, converted);
        let Some(misfits) = misfits else { return Ok(()) };
        for row in misfits.set_indices() {
            let Conversion { converter, schema } = self.conversion(types);
            let (reason, row) = (converter.explain(&before, row, schema)?, passing.rows[row] as usize);
            let origin = match self.job.on_malformed {
                OnMalformed::Fail => split.locate(row).await,
                OnMalformed::Skip => split.place_in_split(row),
            };
            self.malformed(split, Malformed::new(origin, reason, json_row(passing.raw, row)).with_hint(MISFIT_HINT))
                .await?;
        }
        passing.keep(&!&misfits).map(drop)
    }

    /// Lets the rows move the mark. Returns the floor above which a loaded row may have to be remembered.
    async fn advance(&mut self, marks: &Marks, passing: &Passing<'_>, split: &OpenSplit) -> Result<Option<Mark>> {
        let typed = self.watermark.as_ref().and_then(|watermark| watermark.typed.clone());
        let (Some(spec), Some(WatermarkType { codec, .. })) = (&self.job.watermark, typed) else {
            return Ok(Some(Mark::MAX));
        };
        let thresholds = &self.job.thresholds;
        let clock = spec.window.now.and_then(|now| codec.clock(now));
        let future = self.output.tally.advance(marks, &passing.rows, clock, thresholds.ceiling);
        if let Some(row) = future
            && self.job.load.on_future_watermark == OnFutureWatermark::Fail
        {
            let (place, value) = (split.locate(row as usize).await, excerpt(marks.raw.as_ref(), row as usize));
            return Err(Error::data(format!(
                "{place}: the watermark `{}` is {value}, which is in the future",
                spec.name()
            ))
            .with_hint("check `load.watermark_timezone`, or set `load.on_future_watermark` to `load` or `advance`"));
        }
        Ok(match thresholds.remember {
            Remember::Nothing => Some(Mark::MAX),
            Remember::Above(floor) => floor,
            Remember::NextWindow => {
                let overlap = overlap(&self.job.load, codec.as_ref())?;
                thresholds.mark.max(self.output.tally.highest).map(|mark| mark.saturating_sub(overlap))
            }
        })
    }

    async fn append(
        &mut self,
        mut passing: Passing<'_>,
        split: &OpenSplit,
        marks: Option<&[Mark]>,
        floor: Option<Mark>,
    ) -> Result<()> {
        if let Some(marks) = marks {
            let new = self.repeats.sift(&passing.batch, |row| marks[passing.rows[row] as usize], floor)?;
            self.output.counts.already_loaded += passing.keep(&new)?;
        }
        if let Some(passes) = self.transform(&mut passing, split)? {
            self.output.counts.filtered += passing.keep(&passes)?;
        }
        self.convert(Types::Target, &mut passing, split).await?;
        self.output.counts.loaded += passing.rows.len() as u64;
        match &mut self.stager {
            // Rows without any column can only be staged once another split has brought some.
            _ if passing.batch.num_columns() == 0 => self.output.stale |= !passing.rows.is_empty(),
            Some(stager) => stager.push(passing.batch).await?,
            None => self.output.preview.push(Rows(passing.batch)),
        }
        Ok(())
    }

    async fn merge(
        &mut self,
        mut passing: Passing<'_>,
        split: &OpenSplit,
        marks: Option<&[Mark]>,
        floor: Option<Mark>,
    ) -> Result<()> {
        let delivered = passing.raw_rows()?;
        let operations = match self.changes.operations(&delivered) {
            Ok(operations) => operations,
            Err(error) => {
                let row = self.changes.first_refused(&delivered).map_or(0, |row| passing.rows[row] as usize);
                return Err(error.at(split.locate(row).await));
            }
        };
        let marks: Option<Vec<_>> = marks.map(|marks| passing.rows.iter().map(|row| marks[*row as usize]).collect());
        let rows = ChangeRows {
            delivered: &delivered,
            typed: &passing.batch,
            marks: marks.as_deref(),
            operations: &operations,
            split: &split.request.split,
            origin: passing.origin(split),
        };
        let orders = self.changes.orders(&rows, &self.to_source.converter)?;
        // Below the prior mark, and in the future, lie the changes that may be remembered already.
        let prior = self.job.thresholds.mark;
        let wanted =
            |row: usize| marks.as_ref().is_some_and(|marks| Some(marks[row]) > floor || Some(marks[row]) <= prior);
        let fingerprints = fingerprints(&passing.batch, wanted)?;
        let all_rows = passing.rows.clone();

        let passes = self.transform(&mut passing, split)?;
        let fails = |row: usize| passes.as_ref().is_some_and(|passes| !passes.value(row));
        let counts = &mut self.output.counts;
        let keep = BooleanBuffer::collect_bool(operations.len(), |row| {
            let (ignored, filtered) = (operations[row] == Operation::Ignore, self.job.load.cdc.is_none() && fails(row));
            counts.ignored += u64::from(ignored);
            counts.filtered += u64::from(filtered);
            !ignored && !filtered
        });
        passing.keep(&keep)?;
        self.convert(Types::Target, &mut passing, split).await?;

        let mut left = passing.rows.iter().peekable();
        let kept = BooleanBuffer::collect_bool(all_rows.len(), |row| left.next_if_eq(&&all_rows[row]).is_some());
        let deletes = kept.set_indices().map(|row| operations[row] == Operation::Delete || fails(row)).collect();
        let changes = as_changes(
            &passing.batch,
            deletes,
            batches::filter_bytes(orders, &kept),
            batches::filter_bytes(fingerprints, &kept),
        )?;
        self.output.counts.loaded += changes.num_rows() as u64;
        match &mut self.runs {
            Some(runs) => runs.push(changes).await,
            None => Ok(()),
        }
    }

    fn transform(&mut self, passing: &mut Passing<'_>, split: &OpenSplit) -> Result<Option<BooleanBuffer>> {
        let transformed = self.transformer.apply(&passing.batch, &passing.origin(split));
        let (batch, passes) = transformed.map_err(|error| error.at(&split.request.split.label))?;
        passing.batch = batch;
        Ok(passes)
    }
}
