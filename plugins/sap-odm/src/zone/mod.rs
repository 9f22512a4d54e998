//! One table's folder in a Fabric Open Mirroring landing zone. It is only read: moving its files is Fabric's job.

mod declared;
mod metadata;
mod order;
mod progress;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use highwater_core::arrow::array::RecordBatch;
use highwater_core::cdc::{CdcPreset, Operation};
use highwater_core::config::{PluginConfig, parse_duration};
use highwater_core::files::{FileOptions, FileSet};
use highwater_core::object_store::{GetResult, ObjectStoreExt};
use highwater_core::source::{Chunk, ChunkStream, Plan, PlanRequest, ReadRequest, Source, Split};
use highwater_core::storage::{Location, if_found};
use highwater_core::{Context, Error, Result, async_trait, registry, types};
use highwater_tabular::internal::{CsvSettings, csv_source, settle_csv};
use serde::{Deserialize, Serialize};

use self::metadata::{Metadata, Strategy};
use self::progress::Progress;
use crate::formats::Format;
use crate::presets::OpenMirroring;

pub(crate) const METADATA: &str = "_metadata.json";
const MOST_METADATA_BYTES: u64 = 16 << 20;

/// The source of one zone.
pub(crate) struct Zone {
    path: Location,
    files: FileSet,
    min_age: Option<Duration>,
    parquet: Arc<dyn Source>,
}

pub(crate) async fn read_if_present(file: &Location) -> Result<Option<GetResult>> {
    if_found(file.store()?.get(file.path()).await).map_err(|error| error.at(file))
}

/// Such as `a, b, c and 2 more`.
fn some_of(names: &[String]) -> String {
    let (shown, others) = names.split_at(names.len().min(3));
    shown.join(", ") + &if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) }
}

impl Zone {
    pub fn new(config: &PluginConfig) -> Result<Self> {
        let files = FileSet::from_config(config, &[])?;
        let min_age = config.parse::<FileOptions>()?.min_age.as_deref().map(parse_duration).transpose()?;
        let parquet = registry::source(&config.for_source("parquet").with("hive_partitions", false))?;
        Ok(Self { path: config.location("path")?, files, min_age, parquet })
    }

    /// `_metadata.json` and when it was written. A zone without one has the defaults.
    async fn metadata(&self, ctx: &Context) -> Result<(Metadata, Option<i64>)> {
        let location = self.path.join(METADATA);
        let Some(found) = read_if_present(&location).await? else { return Ok((Metadata::default(), None)) };
        if found.meta.size > MOST_METADATA_BYTES {
            return Err(Error::data(format!(
                "{location} is larger than the limit of {} MiB",
                MOST_METADATA_BYTES >> 20
            )));
        }
        let written = found.meta.last_modified.timestamp_micros();
        let metadata = Metadata::parse(ctx, found.bytes().await?.into()).map_err(|error| error.at(&location))?;
        Ok((metadata, Some(written)))
    }

    /// How to read a split. A schema is declared only for text.
    fn reader(&self, ctx: &Context, request: &ReadRequest) -> Result<Reader> {
        let Shared { metadata, text } = Shared::deserialize(&*request.shared).map_err(Error::internal)?;
        let mut request = request.clone();
        request.shared = Arc::new(text);
        if Format::of(request.file()?) == Format::Parquet {
            return Ok(Reader { source: self.parquet.clone(), request, required: Vec::new() });
        }
        let source = csv_source(self.files.clone(), metadata.settings(ctx)?);
        Ok(Reader { source, request, required: metadata.required() })
    }
}

/// What a plan tells its reads.
#[derive(Serialize, Deserialize)]
struct Shared {
    metadata: Metadata,
    /// What the source of delimited text shares.
    text: serde_json::Value,
}

struct Reader {
    source: Arc<dyn Source>,
    /// The request as `source` expects it.
    request: ReadRequest,
    /// The columns to check for NULLs.
    required: Vec<String>,
}

#[async_trait]
impl Source for Zone {
    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let mut plan = Plan::new(self.files.identity());
        if request.identity.as_ref().is_some_and(|identity| *identity != plan.identity) {
            return Ok(plan);
        }
        let listed = self.files.list_for(ctx, &mut plan).await?;
        let (metadata, described) = self.metadata(ctx).await?;
        let (listed, others): (Vec<_>, Vec<_>) = listed.into_iter().partition(|file| metadata.takes(&file.extension()));
        if !others.is_empty() {
            let names: Vec<_> = others.into_iter().map(|file| file.name).collect();
            ctx.warn_as(
                crate::codes::FILES_SKIPPED,
                format!("{}: skipped {}, not of the `FileExtension` in {METADATA}", self.path, some_of(&names)),
            );
        }

        let (strategy, mut progress) = (metadata.strategy()?, Progress::from_cursor(request.cursor.as_ref())?);
        let sorted =
            |keys: &[String]| keys.iter().map(|key| key.to_lowercase()).collect::<std::collections::BTreeSet<_>>();
        match &progress.memory {
            Some(memory) if memory.strategy != strategy => {
                return Err(self.recreated("its `fileDetectionStrategy` changed"));
            }
            Some(memory) if !memory.keys.is_empty() && sorted(&memory.keys) != sorted(&metadata.keys) => {
                return Err(self.recreated(&format!("its `keyColumns` are no longer {}", memory.keys.join(", "))));
            }
            _ => {}
        }
        let (start, metadata_is_new) =
            (progress.position, progress.memory.as_ref().is_some_and(|memory| memory.described != described));
        let due = match strategy {
            Strategy::Sequential => self.by_number(ctx, &metadata, listed, &mut progress).await?,
            Strategy::LastUpdate => self.by_time(&metadata, listed, metadata_is_new, &mut progress).await?,
        };
        if let Some(empty) = due.iter().find(|file| file.size == 0) {
            return Err(Error::data(format!("{} is empty (zero bytes)", self.files.file(empty)))
                .with_hint("replace it under the same name; until then it holds back the files after it"));
        }

        let split = |(number, file)| Split::of_file(file, 0).with_position(format!("{number:020}"), 0);
        plan.splits = (start + 1..).zip(&due).map(split).collect();
        if !due.is_empty() {
            let memory = progress.memory.get_or_insert_default();
            (memory.strategy, memory.keys, memory.described) = (strategy, metadata.keys.clone(), described);
            plan.cursor = Some(progress.into_cursor()?);
        }
        // The metadata leaves nothing for the files to settle, so only the keys are passed on.
        let mut keyed = request.clone();
        keyed.keys.extend(metadata.keys.iter().cloned());
        settle_csv(ctx, &self.files, &CsvSettings::default(), &keyed, &[], &mut plan).await?;
        plan.shared = serde_json::to_value(Shared { metadata: metadata.clone(), text: plan.shared.take() })?;
        if request.preset.is_some() {
            plan.keys = metadata.keys;
        }
        Ok(plan)
    }

    async fn read(&self, ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let Reader { source, request, required } = self.reader(ctx, request)?;
        let (chunks, ctx) = (source.read(ctx, &request).await?, ctx.clone());
        let check = move |chunk| match chunk? {
            // Leaving the file for a later run would apply the files after it first.
            Chunk::Malformed(row) if row.unfinished => Err(Error::data(row.reason)
                .at(row.origin)
                .with_hint("replace the file with a whole one under the same name")),
            Chunk::Rows(batch) => {
                warn_of_nulls(&ctx, &batch, &required);
                Ok(Chunk::Rows(batch))
            }
            other => Ok(other),
        };
        Ok(chunks.map(check).boxed())
    }

    async fn locate(&self, ctx: &Context, request: &ReadRequest, row: u64) -> Option<String> {
        let Reader { source, request, .. } = self.reader(ctx, request).ok()?;
        source.locate(ctx, &request, row).await
    }
}

/// A delete needs only its keys. Any other row breaks the zone's own schema, but loses nothing by being loaded.
fn warn_of_nulls(ctx: &Context, batch: &RecordBatch, required: &[String]) {
    for name in required {
        let nulls = types::column(batch, name).map(|column| column.logical_nulls());
        if nulls.as_ref().is_some_and(Option::is_none) {
            continue;
        }
        let is_null = |row| nulls.iter().flatten().all(|nulls| nulls.is_null(row));
        let operations = OpenMirroring.operations(batch).unwrap_or_default();
        if operations.iter().enumerate().any(|(row, operation)| *operation != Operation::Delete && is_null(row)) {
            ctx.warn_as(
                crate::codes::UNDECLARED_NULL,
                format!("column `{name}` has NULL values, though {METADATA} declares that it has none"),
            );
        }
    }
}
