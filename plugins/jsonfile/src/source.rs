//! The `jsonfile` source: planning splits, and naming the places in them.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use futures::StreamExt;
use highwater_core::config::PluginConfig;
use highwater_core::files::{self, FileInfo, FileOptions, FileSet};
use highwater_core::source::{Chunk, ChunkStream, Malformed, Plan, PlanRequest, ReadRequest, Source, Split, Tracking};
use highwater_core::{Context, Error, Result, async_trait};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decoder::{Decoder, Item};
use crate::fault::Place;
use crate::range::Segment;

const EXTENSIONS: &[&str] = &["json", "jsonl", "ndjson", "jsonlines", "ldjson", "geojson"];
/// The size of a range. It is fixed, so that a file has the same splits on every machine.
const RANGE_BYTES: u64 = 32 << 20;
/// The text of one batch: small enough to stay in the processor's cache while it is parsed.
const BUFFER_BYTES: u64 = 1 << 20;

/// JSON Lines, JSON arrays and concatenated objects.
#[derive(Debug, Deserialize, JsonSchema)]
pub(crate) struct Options {
    #[serde(flatten)]
    _files: FileOptions,
    /// Where the array of records sits in a wrapping object, such as `data.items`.
    #[serde(default)]
    records_path: Option<String>,
}

pub(crate) fn build(config: &PluginConfig) -> Result<Arc<dyn Source>> {
    let written = config.parse::<Options>()?.records_path.unwrap_or_default();
    let path = if written == "$" { "" } else { written.strip_prefix("$.").unwrap_or(&written) };
    let path = path.strip_suffix("[*]").or(path.strip_suffix("[]")).unwrap_or(path);
    let files = FileSet::from_config(config, EXTENSIONS)?;
    Ok(Arc::new(JsonFiles { files, records_path: path.to_owned() }))
}

struct JsonFiles {
    files: FileSet,
    records_path: String,
}

impl JsonFiles {
    /// Whether the file is worth cutting. An array, or text in UTF-16, has no seams.
    async fn has_seams(&self, ctx: &Context, file: &FileInfo) -> Result<bool> {
        let mut head = Vec::new();
        self.files.open_range(ctx, file, 0..4096).await?.read_to_end(&mut head)?;
        let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head);
        Ok(files::is_byte_text(&head) && text.trim_ascii_start().starts_with(b"{"))
    }

    async fn open(&self, ctx: &Context, request: &ReadRequest) -> Result<Reading> {
        let file = request.file()?.clone();
        let range: Option<Range<u64>> = request.split.parse()?;
        let (reader, range) = match range {
            Some(range) => (self.files.open_range(ctx, &file, range.start..file.size).await?, range),
            None => {
                let text = files::to_utf8(self.files.open(ctx, &file).await?, None);
                (text.map_err(|error| named(error, &file))?, 0..u64::MAX)
            }
        };
        // A small file gets a small buffer.
        let text_bytes = if file.is_compressed() { file.size.saturating_mul(16) } else { file.size + 1 };
        let buffer_bytes = text_bytes.clamp(1 << 10, BUFFER_BYTES) as usize;
        let input = Segment::new(reader, range)?;
        let decoder = Decoder::new(ctx, input, request.types.fields(), &self.records_path, buffer_bytes);
        Ok(Reading { ctx: ctx.clone(), files: self.files.clone(), file, decoder, lines_before: None })
    }
}

#[async_trait]
impl Source for JsonFiles {
    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let (mut plan, unread) = self.files.plan(ctx, request).await?;
        for file in unread {
            let count = (file.size + RANGE_BYTES / 2) / RANGE_BYTES;
            if count < 2 || request.whole_files || file.is_compressed() || !self.has_seams(ctx, &file).await? {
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
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        let Some(item) = self.decoder.next().map_err(|error| named(error, &self.file))? else {
            return Ok(self.advise_records_path());
        };
        Ok(Some(match item {
            Item::Rows(batch) => Chunk::Rows(batch),
            Item::Malformed { place, complaint, raw, unfinished } => {
                let origin = self.describe(place).await?;
                let malformed = Malformed::new(origin, complaint.reason, raw).with_hint(complaint.hint);
                Chunk::Malformed(if unfinished { malformed.unfinished() } else { malformed })
            }
            Item::Fatal(place, complaint) => return Err(complaint.into_error().at(self.describe(place).await?)),
        }))
    }

    /// Once a file has turned out to be one object around a list of objects: warns, and gives the `records_path` that
    /// would read them as a note, which `highwater init` takes up.
    fn advise_records_path(&mut self) -> Option<Chunk> {
        let path = self.decoder.wrapped.take().filter(|_| self.decoder.start() == 0)?;
        self.ctx.warn(format!(
            "a file of {} holds a single object, which is loaded as one row; if the rows are the items of `{path}`, \
             set `source.records_path: {path}`",
            self.files.identity()
        ));
        Some(Chunk::Note(serde_json::json!({"records_path": path})))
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
