//! Rows that are left out for a fault of their own: failing the run, or setting them aside.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use chrono::{DateTime, Utc};
use xxhash_rust::xxh3::xxh3_128;

use super::task::{OpenSplit, Scanner};
use super::window::Bad;
use crate::config::{OnBadWatermark, OnMalformed};
use crate::engine::batches::{self, BATCH_ROWS};
use crate::engine::merge::{Fold, SortedRun, SortedRunWriter, as_changes};
use crate::engine::scratch::Scratch;
use crate::source::{Malformed, Split};
use crate::types::text::json_row;
use crate::{Context, Error, Result};

/// How many malformed rows a task describes for the warning.
const MOST_SAMPLES: usize = 3;

/// The column that tells whether a row is in the quarantine already.
pub(crate) const QUARANTINE_KEY: &str = "id";

/// The columns of a quarantine table.
pub(crate) fn quarantine_fields() -> Fields {
    let text =
        [QUARANTINE_KEY, "pipeline", "origin", "reason", "raw"].map(|name| Field::new(name, DataType::Utf8, true));
    let time = Field::new("quarantined_at", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), true);
    text.into_iter().chain([time]).collect()
}

impl Scanner<'_> {
    /// Applies `on_malformed`.
    pub async fn malformed(&mut self, split: &OpenSplit, row: Malformed) -> Result<()> {
        let message = format!("{}: {}", row.origin, row.reason);
        if self.job.on_malformed == OnMalformed::Fail {
            let hint = row.hint.as_deref().unwrap_or("correct the record, or set `source.on_malformed: skip`");
            return Err(Error::data(message).with_hint(hint));
        }
        self.output.counts.malformed += 1;
        if self.output.malformed.len() < MOST_SAMPLES {
            self.output.malformed.push(message);
        }
        match &mut self.quarantine {
            Some(quarantine) => quarantine.add(&split.request.split, row).await,
            None => Ok(()),
        }
    }

    /// Applies `on_bad_watermark`.
    pub async fn bad_watermark(
        &mut self,
        raw: &RecordBatch,
        split: &OpenSplit,
        name: &str,
        Bad { row, text }: Bad,
    ) -> Result<()> {
        let reason = || match &text {
            Some(text) => format!(
                "the watermark `{name}` is {:?}, which does not parse",
                text.chars().take(80).collect::<String>()
            ),
            None => format!("the watermark `{name}` is NULL or missing"),
        };
        if self.job.load.on_bad_watermark == OnBadWatermark::Fail {
            let codec = self.watermark.as_ref().and_then(|watermark| watermark.typed.as_ref());
            let format = codec.and_then(|typed| typed.codec.suggest_format(text.as_slice()));
            let format = format
                .map(|format| format!("`watermark_format: \"{format}\"` would parse it; or "))
                .unwrap_or_default();
            return Err(Error::data(format!("{}: {}", split.locate(row).await, reason()))
                .with_hint(format!("{format}correct the row, or set `load.on_bad_watermark: skip`")));
        }
        if let Some(quarantine) = &mut self.quarantine {
            let origin = split.place_in_split(row);
            quarantine.add(&split.request.split, Malformed::new(origin, reason(), json_row(raw, row))).await?;
        }
        text.into_iter().for_each(|text| self.output.tally.sample(text.chars().take(80).collect()));
        Ok(())
    }
}

/// Collects rows for the quarantine, as changes to merge into it.
pub(super) struct Quarantine<'a> {
    pipeline: &'a str,
    pending: Vec<(String, Malformed)>,
    runs: SortedRunWriter<'a>,
}

impl<'a> Quarantine<'a> {
    pub fn new(pipeline: &'a str, ctx: &Context, scratch: &'a Scratch) -> Self {
        Self {
            pipeline,
            pending: Vec::new(),
            runs: SortedRunWriter::new(ctx, scratch, Fold::any_one_of(QUARANTINE_KEY)),
        }
    }

    async fn add(&mut self, split: &Split, row: Malformed) -> Result<()> {
        // Without a stable position, the same row may have another origin on the next run.
        let origin = if split.position.is_some() { row.origin.as_str() } else { "" };
        let id = xxh3_128(&serde_json::to_vec(&[self.pipeline, origin, &row.raw])?);
        self.pending.push((format!("{id:032x}"), row));
        if self.pending.len() >= BATCH_ROWS / 8 { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.pending);
        let text = |value: &dyn Fn(&(String, Malformed)) -> &str| -> ArrayRef {
            Arc::new(StringArray::from_iter_values(rows.iter().map(value)))
        };
        let now = DateTime::<Utc>::from(SystemTime::now()).timestamp_micros();
        let columns = vec![
            text(&|(id, _)| id),
            Arc::new(StringArray::from(vec![self.pipeline; rows.len()])),
            text(&|(_, row)| &row.origin),
            text(&|(_, row)| &row.reason),
            text(&|(_, row)| &row.raw),
            Arc::new(TimestampMicrosecondArray::from_value(now, rows.len()).with_timezone("UTC")),
        ];
        let batch = RecordBatch::try_new(batches::schema(&quarantine_fields()), columns)?;
        let unordered = BinaryArray::from_iter_values(rows.iter().map(|_| b""));
        self.runs.push(as_changes(&batch, vec![false; rows.len()], unordered, BinaryArray::new_null(rows.len()))?).await
    }

    pub async fn finish(mut self) -> Result<Vec<SortedRun>> {
        self.flush().await?;
        self.runs.finish().await
    }
}
