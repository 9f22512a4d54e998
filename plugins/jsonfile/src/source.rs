//! The `jsonfile` source: planning splits, and naming the places in them.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use futures::StreamExt;
use highwater_core::arrow::array::RecordBatch;
use highwater_core::arrow::datatypes::Fields;
use highwater_core::config::PluginConfig;
use highwater_core::files::{self, FileInfo, FileOptions, FileSet, FirstColumns, FolderColumns};
use highwater_core::source::{Chunk, ChunkStream, Malformed, Plan, PlanRequest, ReadRequest, Source, Split, Tracking};
use highwater_core::types::Binding;
use highwater_core::{Context, Error, Result, async_trait};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::codes;
use crate::decoder::{Decoder, Item, PassedOver};
use crate::fault::{FROM_PANDAS, Place};
use crate::range::Segment;
use crate::wrapped::Wrapped;

const EXTENSIONS: &[&str] = &["json", "jsonl", "ndjson", "jsonlines", "ldjson", "geojson"];
/// The size of a range. It is fixed, so that a file has the same splits on every machine.
const RANGE_BYTES: u64 = 32 << 20;
/// The text of one batch: small enough to stay in the processor's cache while it is parsed.
pub(crate) const BUFFER_BYTES: u64 = 1 << 20;
/// The text whose records settle a pipeline's columns, and the files that are tried for one that has any.
const SETTLING_BYTES: u64 = 64 << 10;
const SETTLING_FILES: usize = 4;

/// JSON Lines, JSON arrays and concatenated objects.
#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Options {
    #[serde(flatten)]
    _files: FileOptions,
    /// Where the array of records sits in a wrapping object, such as `data.items`.
    #[serde(default)]
    records_path: Option<String>,
    /// What `NaN`, `Infinity` and `-Infinity` are, which JSON does not have but Python writes.
    #[serde(default)]
    non_finite: NonFinite,
    /// Whether folders below `path` that are named `column=value` become text columns. Unset, they give a warning.
    #[serde(default)]
    folder_columns: Option<bool>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum NonFinite {
    /// A syntax error.
    #[default]
    Malformed,
    /// Values of a `double`.
    Allow,
}

/// What the first file of a pipeline has shown. It is stored with the state, and shared with every read.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Settled {
    columns: Option<FirstColumns>,
}

impl Settled {
    fn read(value: &serde_json::Value) -> Result<Self> {
        Ok(Option::<Self>::deserialize(value).map_err(Error::internal)?.unwrap_or_default())
    }
}

pub(crate) fn build(config: &PluginConfig) -> Result<Arc<dyn Source>> {
    let Options { records_path, non_finite, folder_columns, .. } = config.parse()?;
    let written = records_path.unwrap_or_default();
    let path = if written == "$" { "" } else { written.strip_prefix("$.").unwrap_or(&written) };
    let path = path.strip_suffix("[*]").or(path.strip_suffix("[]")).unwrap_or(path);
    let files = FileSet::from_config(config, EXTENSIONS)?;
    Ok(Arc::new(JsonFiles { files, records_path: path.to_owned(), non_finite, folder_columns }))
}

struct JsonFiles {
    files: FileSet,
    records_path: String,
    non_finite: NonFinite,
    folder_columns: Option<bool>,
}

impl JsonFiles {
    /// Whether the file is worth cutting. An array, an archive, or text in UTF-16, has no seams.
    async fn has_seams(&self, ctx: &Context, file: &FileInfo) -> Result<bool> {
        let mut head = Vec::new();
        self.files.open_range(ctx, file, 0..4096).await?.read_to_end(&mut head)?;
        let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
        Ok(files::is_byte_text(&head) && text.trim_ascii_start().starts_with(b"{"))
    }

    async fn decoder(
        &self,
        ctx: &Context,
        split: &Split,
        file: &FileInfo,
        known: &Fields,
        most_bytes: u64,
    ) -> Result<Decoder> {
        let range: Option<Range<u64>> = split.parse()?;
        let (reader, range) = match range {
            Some(range) => (self.files.open_range(ctx, file, range.start..file.size).await?, range),
            None => {
                let text = files::to_utf8(self.files.open(ctx, file).await?, None);
                (text.map_err(|error| named(error, file))?, 0..u64::MAX)
            }
        };
        // A small file gets a small buffer.
        let text_bytes = if file.is_compressed() { file.size.saturating_mul(16) } else { file.size + 1 };
        let buffer_bytes = text_bytes.clamp(1 << 10, most_bytes) as usize;
        let mut decoder = Decoder::new(ctx, Segment::new(reader, range)?, known, &self.records_path, buffer_bytes);
        decoder.allows_non_finite = self.non_finite == NonFinite::Allow;
        Ok(decoder)
    }

    async fn open(&self, ctx: &Context, request: &ReadRequest) -> Result<Reading> {
        let (file, known) = (request.file()?.clone(), request.types.fields());
        let in_target = known.iter().filter(|field| Binding::of(field) == Binding::Fixed).map(|field| field.name());
        Ok(Reading {
            decoder: self.decoder(ctx, &request.split, &file, known, BUFFER_BYTES).await?.tolerating(request.tolerance),
            ctx: ctx.clone(),
            files: self.files.clone(),
            folders: FolderColumns::of(&file.name),
            folder_columns: self.folder_columns,
            first_columns: Settled::read(&request.shared)?.columns,
            target_columns: FirstColumns::new("the target", in_target),
            kinship: Kinship::NoColumns,
            lines_before: None,
            file,
        })
    }

    /// The columns of the first records of `unread`. What is wrong with a file is reported when it is read.
    async fn first_columns(&self, ctx: &Context, unread: &[FileInfo]) -> Option<FirstColumns> {
        let quiet = Context::default().with_cancellation(ctx.cancellation().clone());
        for file in unread.iter().filter(|file| file.size > 0).take(SETTLING_FILES) {
            let decoder = self.decoder(&quiet, &Split::of_file(file, 0), file, &Fields::empty(), SETTLING_BYTES).await;
            if let Ok(Some(Item::Rows(batch))) = decoder.and_then(|mut decoder| decoder.next())
                && batch.num_columns() > 0
            {
                return Some(FirstColumns::new(&file.name, names(&batch)));
            }
        }
        None
    }
}

fn names(batch: &RecordBatch) -> impl Iterator<Item = &String> {
    batch.schema_ref().fields().iter().map(|field| field.name())
}

#[async_trait]
impl Source for JsonFiles {
    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let (mut plan, unread) = self.files.plan(ctx, request).await?;
        let is_incremental = request.tracking != Tracking::None;
        let mut settled = if is_incremental { Settled::read(&request.settled)? } else { Settled::default() };
        if settled.columns.is_none() && (is_incremental || unread.len() > 1) {
            settled.columns = self.first_columns(ctx, &unread).await;
            if is_incremental && settled.columns.is_some() {
                plan.settled = serde_json::to_value(&settled)?;
            }
        }
        plan.shared = serde_json::to_value(&settled)?;
        for file in unread {
            let count = (file.size + RANGE_BYTES / 2) / RANGE_BYTES;
            if count < 2 || request.whole_files || !self.has_seams(ctx, &file).await? {
                plan.splits.push(Split::of_file(&file, 0));
                continue;
            }
            for index in 0..count {
                let range = index * RANGE_BYTES..if index + 1 < count { (index + 1) * RANGE_BYTES } else { file.size };
                plan.splits
                    .push(Split::of_file(&file, range.start).with_bytes(range.end - range.start).with_data(&range)?);
            }
        }
        Ok(plan)
    }

    async fn read(&self, ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let reading = self.open(ctx, request).await?;
        let next = |mut reading: Reading| async { Ok(reading.next().await?.map(|chunk| (chunk, reading))) };
        Ok(futures::stream::try_unfold(reading, next).boxed())
    }

    fn supports(&self, tracking: Tracking) -> bool {
        matches!(tracking, Tracking::None | Tracking::Watermark | Tracking::Files)
    }

    async fn locate(&self, ctx: &Context, request: &ReadRequest, row: u64) -> Option<String> {
        let mut reading = self.open(ctx, request).await.ok()?;
        let place = reading.decoder.place_of(usize::try_from(row).ok()?)?;
        reading.describe(place).await.ok()
    }
}

/// One split that is being read.
struct Reading {
    ctx: Context,
    files: FileSet,
    file: FileInfo,
    decoder: Decoder,
    lines_before: Option<u64>,
    folders: FolderColumns,
    folder_columns: Option<bool>,
    first_columns: Option<FirstColumns>,
    target_columns: FirstColumns,
    kinship: Kinship,
}

/// Whether the records so far have a column that the first file or the target has.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kinship {
    NoColumns,
    Unrelated,
    Related,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(item) = self.decoder.next().map_err(|error| named(error, &self.file))? else {
            self.warn_at_end();
            return Ok(self.advise_records_path());
        };
        Ok(Some(match item {
            Item::Rows(batch) => {
                self.compare_columns(&batch);
                Chunk::Rows(self.folders.apply(&self.ctx, self.folder_columns, batch)?)
            }
            Item::Malformed { place, complaint, raw, unfinished } => {
                let origin = self.describe(place).await?;
                let malformed = Malformed::new(origin, complaint.reason, raw).with_hint(complaint.hint);
                Chunk::Malformed(if unfinished { malformed.unfinished() } else { malformed })
            }
            Item::Fatal(place, complaint) => return Err(complaint.into_error().at(self.describe(place).await?)),
        }))
    }

    fn compare_columns(&mut self, batch: &RecordBatch) {
        if self.kinship != Kinship::Related && batch.num_columns() > 0 {
            let mut others = self.first_columns.iter().chain([&self.target_columns]);
            let shares = others.any(|columns| columns.count_shared(names(batch)) > 0);
            self.kinship = if shares { Kinship::Related } else { Kinship::Unrelated };
        }
    }

    fn warn_at_end(&self) {
        let Self { ctx, file: FileInfo { name, .. }, .. } = self;
        if let Some(first) = &self.first_columns
            && self.kinship == Kinship::Unrelated
            && first.file() != name
        {
            first.warn_of(ctx, name);
        }
        let place = match self.decoder.start() {
            0 => name.clone(),
            start => format!("{name}, from byte {start}"),
        };
        let PassedOver { null_records, nul_bytes } = self.decoder.passed_over;
        if null_records > 0 {
            let records = if null_records == 1 { "record" } else { "records" };
            ctx.warn_as(codes::NULL_RECORD, format!("{place}: passed over {null_records} `null` {records}"));
        }
        if nul_bytes > 0 {
            let cause = "a writer that crashed may have lost records there";
            ctx.warn_as(
                codes::NUL_PADDING,
                format!("{place}: passed over {nul_bytes} NUL bytes between records; {cause}"),
            );
        }
    }

    /// Once a file has turned out to be one object around many rows: warns, and gives any `records_path` that would
    /// read them as a note, which `highwater init` takes up.
    fn advise_records_path(&mut self) -> Option<Chunk> {
        let wrapped = self.decoder.wrapped.take().filter(|_| self.decoder.start() == 0)?;
        let (advice, note) = match wrapped {
            Wrapped::List(path) => (
                format!("if the rows are the items of `{path}`, set `source.records_path: {path}`"),
                Some(Chunk::Note(serde_json::json!({"records_path": path}))),
            ),
            Wrapped::Frame => (FROM_PANDAS.to_owned(), None),
        };
        let source = self.files.identity();
        let message = format!("a file of {source} holds a single object, which is loaded as one row; {advice}");
        self.ctx.warn_as(codes::WRAPPED_RECORDS, message);
        note
    }

    async fn describe(&mut self, place: Place) -> Result<String> {
        let lines_before = self.lines_before().await?;
        Ok(place.describe(&self.file.name, lines_before))
    }

    /// Counts the lines before the split, which only a message needs.
    async fn lines_before(&mut self) -> Result<u64> {
        let start = self.decoder.start();
        if self.lines_before.is_none() && start > 0 {
            let prefix = self.files.open_range(&self.ctx, &self.file, 0..start).await?;
            let (mut prefix, mut lines) = (BufReader::with_capacity(BUFFER_BYTES as usize, prefix), 0);
            while let bytes @ [_, ..] = prefix.fill_buf()? {
                self.ctx.check_cancelled()?;
                let len = bytes.len();
                lines += memchr::memchr_iter(b'\n', bytes).count() as u64;
                prefix.consume(len);
            }
            self.lines_before = Some(lines);
        }
        Ok(self.lines_before.unwrap_or(0))
    }
}

/// Names the file in an error that does not yet.
fn named(error: Error, file: &FileInfo) -> Error {
    if error.message().contains(&file.name) { error } else { error.at(&file.name) }
}
