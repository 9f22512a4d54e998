//! Rows that are left out for a fault of their own: failing the run, or setting them aside.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use chrono::{DateTime, Utc};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use super::task::{OpenSplit, Scanner};
use super::window::Bad;
use super::{Goal, ScanJob};
use crate::config::{OnBadWatermark, OnMalformed};
use crate::engine::batches::{self, BATCH_ROWS};
use crate::engine::compare::Wanted;
use crate::engine::merge::{Fold, SortedRun, SortedRunWriter, as_unordered};
use crate::engine::scratch::Scratch;
use crate::source::{Malformed, Split};
use crate::{Context, Error, ErrorKind, Result};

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

impl ScanJob {
    /// An `error` in the data of the split with this `label` may quote values. For a report that must show none, only its
    /// place is kept.
    pub(super) fn censor(&self, error: Error, label: &str) -> Error {
        let is_for_report = matches!(&self.goal, Goal::Compare(comparing) if comparing.wanted == Wanted::Report);
        if !is_for_report || error.kind() != ErrorKind::Data {
            return error;
        }
        let place = error.message().split_once(": ").map(|(place, _)| place).filter(|place| place.starts_with(label));
        Error::data(format!("{}: this would fail a run, so it cannot be compared", place.unwrap_or(label))).with_hint(
            "`highwater run --dry-run` says why, and may quote the row. If runs have passed it by, add `--full-refresh` to \
             that dry run",
        )
    }
}

impl Scanner<'_> {
    /// Applies `on_malformed` to a record that the source could not read.
    pub async fn unreadable(&mut self, split: &OpenSplit, row: Malformed) -> Result<()> {
        let content = row.raw.clone();
        self.malformed(split, row, content).await
    }

    /// Applies `on_malformed` to a row of `raw` with a value that does not fit its column.
    pub async fn misfit(&mut self, split: &OpenSplit, raw: &RecordBatch, row: usize, reason: String) -> Result<()> {
        let origin = match self.job.on_malformed {
            OnMalformed::Fail => split.locate(row).await,
            OnMalformed::Skip => split.place_in_split(row),
        };
        let reject =
            Malformed::new(origin, reason, self.rescued.whole_row(raw, row, split)).with_hint(self.misfit_hint());
        let content = content_of(&split.request.split, &reject.raw);
        self.malformed(split, reject, content).await
    }

    async fn malformed(&mut self, split: &OpenSplit, row: Malformed, content: String) -> Result<()> {
        if self.job.on_malformed == OnMalformed::Fail {
            let hint = row.hint.as_deref().unwrap_or("correct the record, or set `source.on_malformed: skip`");
            return Err(Error::data(format!("{}: {}", row.origin, row.reason)).with_hint(hint));
        }
        self.skip(split, row, content).await
    }

    /// Leaves out a row of `raw`, whatever `on_malformed` says.
    pub async fn set_aside(&mut self, split: &OpenSplit, raw: &RecordBatch, row: usize, reason: String) -> Result<()> {
        let reject = Malformed::new(split.place_in_split(row), reason, self.rescued.whole_row(raw, row, split));
        let content = content_of(&split.request.split, &reject.raw);
        self.skip(split, reject, content).await
    }

    async fn skip(&mut self, split: &OpenSplit, row: Malformed, content: String) -> Result<()> {
        self.output.counts.malformed += 1;
        if self.output.malformed.len() < MOST_SAMPLES {
            self.output.malformed.push(format!("{}: {}", row.origin, row.reason));
        }
        match &mut self.quarantine {
            Some(quarantine) => quarantine.add(&split.request.split, row, &content).await,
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
            let samples =
                text.as_ref().map(|text| [std::slice::from_ref(text), &self.output.tally.parsed_samples].concat());
            let format = codec.zip(samples).and_then(|(typed, samples)| typed.codec.suggest_format(&samples));
            let format = format
                .map(|format| format!("`watermark_format: \"{format}\"` would parse it; or "))
                .unwrap_or_default();
            return Err(Error::data(format!("{}: {}", split.locate(row).await, reason()))
                .with_hint(format!("{format}correct the row, or set `load.on_bad_watermark: skip`")));
        }
        if let Some(quarantine) = &mut self.quarantine {
            let reject = Malformed::new(split.place_in_split(row), reason(), self.rescued.whole_row(raw, row, split));
            let content = content_of(&split.request.split, &reject.raw);
            quarantine.add(&split.request.split, reject, &content).await?;
        }
        text.into_iter().for_each(|text| self.output.tally.sample(text.chars().take(80).collect()));
        Ok(())
    }
}

/// Stands for a rejected row, which is given as JSON, on every run that meets it. The types of a file's columns depend on
/// the rows that are read with it, so its `3` may be `3.0` or `"3"` the next time. A table's do not.
fn content_of(split: &Split, json: &str) -> String {
    match serde_json::from_str(json) {
        Ok(mut row) if split.position.is_some() => {
            respell_numbers(&mut row);
            row.to_string()
        }
        _ => json.to_owned(),
    }
}

fn respell_numbers(value: &mut Value) {
    match value {
        Value::Object(members) => members.values_mut().for_each(respell_numbers),
        Value::Array(items) => items.iter_mut().for_each(respell_numbers),
        Value::String(text) => {
            if let Ok(number) = text.parse() {
                *value = Value::Number(number);
                respell_numbers(value);
            }
        }
        Value::Number(number) if number.is_f64() => {
            // Rust prints a whole float without a fraction.
            if let Some(whole) = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok()) {
                *number = whole.into();
            }
        }
        _ => {}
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

    async fn add(&mut self, split: &Split, row: Malformed, content: &str) -> Result<()> {
        // Without a stable position, the same row may have another origin on the next run.
        let origin = if split.position.is_some() && !split.is_spooled() { row.origin.as_str() } else { "" };
        let id = xxh3_128(&serde_json::to_vec(&[self.pipeline, origin, content])?);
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
        self.runs.push(as_unordered(&batch)?).await
    }

    pub async fn finish(mut self) -> Result<Vec<SortedRun>> {
        self.flush().await?;
        self.runs.finish().await
    }
}
