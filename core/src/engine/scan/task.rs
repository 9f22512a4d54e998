//! One task of a scan: reading its splits in turn, and keeping up with their columns.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use futures::StreamExt;

use super::changes::ChangeReader;
use super::misfits::Rescued;
use super::rejects::Quarantine;
use super::repeats::Repeats;
use super::{Goal, ScanJob, ScanOutput, ScanTask, SplitReport};
use crate::engine::audit::Auditor;
use crate::engine::batches;
use crate::engine::merge::SortedRunWriter;
use crate::engine::runner::Worker;
use crate::engine::spool;
use crate::engine::stager::{Feed, Stager};
use crate::engine::transform::Transformer;
use crate::engine::typed_watermark::TypedWatermark;
use crate::source::{Chunk, ReadRequest, Source, Split};
use crate::types::{self, Converter, Misfit};
use crate::{Context, Error, ErrorKind, Event, Result, codes};

pub(super) struct Scanner<'a> {
    pub job: &'a ScanJob,
    pub worker: &'a Worker,
    pub ctx: &'a Context,
    pub watermark: Option<TypedWatermark<'a>>,
    pub transformer: Transformer<'a>,
    pub auditor: Auditor<'a>,
    /// Gives the delivered rows the source's types.
    pub to_source: Conversion,
    /// Gives the transformed rows the target's types.
    pub to_target: Conversion,
    pub repeats: Repeats<'a>,
    pub changes: ChangeReader,
    pub stager: Option<Stager>,
    pub feed: Option<Feed>,
    pub runs: Option<SortedRunWriter<'a>>,
    pub quarantine: Option<Quarantine<'a>>,
    /// What was rescued from the batch at hand.
    pub rescued: Rescued,
    pub output: ScanOutput,
    /// Whether rows have passed that a wider type could make wrong.
    pub committed_to_shape: bool,
    /// The schema of the last batch.
    delivered: Option<SchemaRef>,
}

/// A converter, and the schema that it converts to.
pub(super) struct Conversion {
    pub converter: Converter,
    pub schema: SchemaRef,
}

/// The split that is being read.
pub(super) struct OpenSplit {
    source: Arc<dyn Source>,
    ctx: Context,
    pub request: ReadRequest,
    pub report: SplitReport,
    /// The rows of its earlier batches.
    pub before: u64,
    /// The source columns of the key that it has not shown yet.
    keys_absent: Vec<String>,
}

impl OpenSplit {
    /// Names the place of a row of the current batch as well as the source can. That may take a second read, so it is
    /// only for an error that fails the run.
    pub async fn locate(&self, row: usize) -> String {
        let located = self.source.locate(&self.ctx, &self.request, self.before + row as u64).await;
        located.unwrap_or_else(|| self.place_in_split(row))
    }

    /// Names the place of a row of the current batch by its split.
    pub fn place_in_split(&self, row: usize) -> String {
        let (split, number) = (&self.request.split, self.before + row as u64 + 1);
        match (split.first_row, &split.position) {
            (Some(first_row), _) => format!("{}, row {}", split.label, first_row + number),
            (None, Some(position)) if position.offset > 0 => {
                format!("{}, row {number} after offset {}", split.label, position.offset)
            }
            _ => format!("{}, row {number}", split.label),
        }
    }

    /// Names the split in an error that its data caused.
    pub fn blame(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::Data { error.at(&self.request.split.label) } else { error }
    }
}

impl<'a> Scanner<'a> {
    pub fn new(job: &'a ScanJob, worker: &'a Worker, ctx: &'a Context, task: &ScanTask) -> Result<Self> {
        let watermark = job.watermark.as_ref().map(|spec| TypedWatermark::new(spec, &job.load, &worker.plugins));
        let mut scanner = Self {
            job,
            worker,
            ctx,
            watermark: watermark.transpose()?,
            transformer: Transformer::new(&job.rules.transform, &job.rules.hidden)?,
            auditor: Auditor::new(&job.rules.audit),
            to_source: Conversion { converter: Converter::new(&job.rules.parsed), schema: Schema::empty().into() },
            to_target: Conversion { converter: Converter::default(), schema: Schema::empty().into() },
            delivered: None,
            repeats: Repeats::new(&job.remembered, &task.allowances),
            changes: ChangeReader::new(&job.load, &job.rules.transform, job.page)?,
            stager: None,
            feed: None,
            runs: None,
            quarantine: job.quarantine.then(|| Quarantine::new(&job.pipeline, ctx, &worker.scratch)),
            rescued: Rescued::default(),
            output: ScanOutput::default(),
            committed_to_shape: false,
        };
        match &job.goal {
            Goal::Stage(staging) => {
                let rows = Stager::new(worker, ctx, &staging.destination).on_own_thread(task.has_idle_core);
                scanner.stager = Some(rows);
                scanner.feed = staging.records_changes.then(|| Feed::new(worker, ctx, &staging.destination));
            }
            Goal::Merge(fold) => scanner.runs = Some(SortedRunWriter::new(ctx, &worker.scratch, fold.for_sorting())),
            Goal::Compare(comparing) => {
                let (fold, pieces) = (comparing.fold.for_sorting(), comparing.entries.pieces());
                scanner.runs = Some(SortedRunWriter::in_pieces(ctx, &worker.scratch, fold, pieces));
            }
            Goal::Survey | Goal::Preview(_) => {}
        }
        scanner.reshape(job.seen.clone())?;
        Ok(scanner)
    }

    pub async fn run(mut self, splits: Vec<Split>) -> Result<ScanOutput> {
        let mut outcome = Ok(());
        for split in splits {
            if outcome.is_ok() && !self.has_enough() {
                outcome = self.split(split).await;
            }
        }
        self.output.stale |= !self.output.outgrown.is_empty();
        match self.stager.take() {
            Some(stager) if self.output.stale => stager.abandon_with(self.feed.take()).await,
            Some(stager) => self.output.receipts = stager.finish_with(self.feed.take(), outcome.clone()).await?,
            None => {}
        }
        outcome?;
        let mut output = self.output;
        if let Some(runs) = self.runs
            && !output.stale
        {
            output.runs = runs.finish().await?;
        }
        if let Some(quarantine) = self.quarantine {
            output.rejects = quarantine.finish().await?;
        }
        output.tally.watermark_type = self.watermark.and_then(|watermark| watermark.typed).map(|typed| typed.name);
        output.tied_marks = std::mem::take(&mut self.repeats.tied_marks);
        output.matches = self.repeats.matches();
        output.fresh = self.repeats.into_fresh();
        let warnings = self.to_source.converter.warnings.into_iter().chain(self.to_target.converter.warnings);
        warnings.for_each(|warning| self.ctx.warn_as(codes::VALUES_CHANGED, warning));
        Ok(output)
    }

    fn has_enough(&self) -> bool {
        let Goal::Preview(rows) = self.job.goal else { return false };
        let must_run_again = !self.output.outgrown.is_empty();
        self.delivered.is_some() && (self.output.counts.loaded >= rows as u64 || must_run_again)
    }

    async fn split(&mut self, split: Split) -> Result<()> {
        // The types of the rows say nothing of the events that hold them.
        let hints =
            if self.changes.has_envelope() { Fields::empty() } else { self.job.rules.hints(&self.output.shape.seen) };
        let types = batches::schema(&hints);
        let keys = if let Goal::Merge(fold) = &self.job.goal { &fold.keys[..] } else { &[] };
        let mut split = OpenSplit {
            source: self.worker.plugins.source.clone(),
            ctx: self.ctx.clone(),
            request: ReadRequest {
                split,
                shared: self.job.shared.clone(),
                types,
                tolerance: self.job.rules.types.tolerance(),
            },
            report: SplitReport::default(),
            before: 0,
            keys_absent: keys
                .iter()
                .filter_map(|key| self.job.rules.transform.source_of(key))
                .map(str::to_owned)
                .collect(),
        };
        let (ctx, loaded_before) = (self.ctx, self.output.counts.loaded);
        let ties_before = self.repeats.ties;
        let (job, label) = (self.job, split.request.split.label.clone());
        let censor = |error| job.censor(error, &label);
        let mut chunks = ctx.until_cancelled(spool::read(ctx, self.worker, &split.request)).await?.map_err(censor)?;
        while let Some(chunk) = ctx.until_cancelled(chunks.next()).await? {
            match chunk.map_err(censor)? {
                Chunk::Rows(mut batch) => {
                    let misfits = Misfit::detach(&mut batch).map_err(|error| split.blame(error))?;
                    let batch = self.changes.open(batch).map_err(|error| censor(split.blame(error)))?;
                    self.observe(&batch, &mut split).map_err(|error| split.blame(error))?;
                    self.output.counts.read += batch.num_rows() as u64;
                    if !self.output.stale {
                        self.deliver(&batch, &misfits, &mut split).await.map_err(censor)?;
                    }
                    split.before += batch.num_rows() as u64;
                    split.report.outcome.rows += batch.num_rows() as u64;
                    ctx.emit(Event::RowsRead(batch.num_rows() as u64));
                }
                Chunk::Malformed(row) => {
                    self.output.counts.read += 1;
                    split.report.outcome.rows += 1;
                    split.report.bad.malformed += 1;
                    split.report.unfinished |= row.unfinished;
                    self.unreadable(&split, row).await.map_err(censor)?;
                }
                Chunk::Note(note) => split.report.outcome.note = Some(note),
            }
            if self.has_enough() {
                break;
            }
        }
        // A key with a dot that no split has as a column is a path, which a row may well lack.
        let is_column = |key: &&String| !key.contains('.') || types::position(&self.output.shape.seen, key).is_some();
        if let (Some(key), Some(schema)) = (split.keys_absent.iter().find(is_column), &self.delivered)
            && self.output.counts.loaded > loaded_before
        {
            return Err(types::missing("key column", key, schema).at(&split.request.split.label));
        }
        split.report.loaded_a_tie = self.repeats.ties > ties_before;
        split.report.outcome.read = true;
        self.output.splits.push(split.report);
        ctx.emit(Event::SplitsRead(1));
        Ok(())
    }

    /// Notes the columns of a batch.
    fn observe(&mut self, batch: &RecordBatch, split: &mut OpenSplit) -> Result<()> {
        let fields = batch.schema_ref().fields();
        if self.delivered.as_ref() != Some(batch.schema_ref()) {
            let seen = self.job.rules.observe(&self.output.shape.seen, fields)?;
            if seen != self.output.shape.seen {
                self.reshape(seen)?;
            }
            for (path, needs) in self.job.rules.outgrown_by(fields)? {
                self.output.outgrown.note(&path, needs);
            }
            self.delivered = Some(batch.schema());
        }
        split.keys_absent.retain(|key| types::position(fields, key).is_none());
        Ok(())
    }

    /// Takes up columns that are new or wider.
    fn reshape(&mut self, seen: Fields) -> Result<()> {
        let shape = self.job.rules.shape(seen, &mut self.transformer)?;
        let staged = batches::schema(&shape.staged());
        if self.committed_to_shape {
            self.output.stale |= !self.output.shape.stands_under(&shape);
            self.output.ragged |= staged != self.to_target.schema;
        }
        self.to_source.schema = batches::schema(&types::storable_fields(&shape.seen)?);
        self.to_target.schema = staged;
        self.output.shape = shape;
        Ok(())
    }
}
