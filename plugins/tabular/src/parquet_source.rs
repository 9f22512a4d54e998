//! The `parquet` source.

use std::ops::Range;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use highwater_core::arrow::array::{RecordBatch, RecordBatchOptions, StringArray};
use highwater_core::arrow::compute::max;
use highwater_core::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use highwater_core::config::PluginConfig;
use highwater_core::files::{FileInfo, FileOptions, FileSet};
use highwater_core::registry::Plugin;
use highwater_core::source::{Chunk, ChunkStream, Plan, PlanRequest, ReadRequest, Source, Split, Tracking};
use highwater_core::watermark::{Mark, Window};
use highwater_core::{Context, Error, ErrorKind, Result, async_trait, inventory, types};
use highwater_formats::{Reader, Scan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::delta_folder::refuse_delta_files;
use crate::hive;
use crate::parquet_doubts::{warn_of_columns, warn_of_long_values};

/// The extensions of the files that are taken from a folder.
pub const EXTENSIONS: &[&str] = &["parquet", "parq", "pq"];

/// Neighbouring row groups share a split until it has this many stored bytes.
const SPLIT_BYTES: u64 = 32 << 20;
const FOOTERS_AT_ONCE: usize = 64;

inventory::submit! {
    Plugin::source::<Options>("parquet", "Parquet files", build).with_example("type: parquet\npath: landing/orders\n")
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    #[serde(flatten)]
    _files: FileOptions,
    /// Whether folders below `path` that are named `column=value` become text columns.
    #[serde(default = "yes")]
    hive_partitions: bool,
}

fn yes() -> bool {
    true
}

fn build(config: &PluginConfig) -> Result<Arc<dyn Source>> {
    let Options { hive_partitions, .. } = config.parse()?;
    Ok(Arc::new(ParquetSource { files: FileSet::from_config(config, EXTENSIONS)?, hive_partitions }))
}

struct ParquetSource {
    files: FileSet,
    hive_partitions: bool,
}

/// What a file's footer gave.
struct PlannedFile {
    schema: SchemaRef,
    splits: Vec<Split>,
    /// No watermark in the file is above this. `None` if its statistics do not prove one.
    highest: Option<Mark>,
}

/// The data of a split. A split without any is a whole file.
#[derive(Serialize, Deserialize)]
struct Piece {
    row_groups: Range<usize>,
    /// The positions of their rows in the file.
    rows: Range<u64>,
}

#[async_trait]
impl Source for ParquetSource {
    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let (mut plan, unread) = self.files.plan(ctx, request).await?;
        refuse_delta_files(&self.files, &unread).await?;
        let planned = futures::stream::iter(unread.clone()).map(|file| self.plan_file(ctx, request, file));
        let mut planned = planned.buffered(FOOTERS_AT_ONCE);
        let mut highest = Some(Mark::MIN);
        while let Some(file) = planned.try_next().await? {
            if plan.schema.fields().is_empty() {
                plan.schema = file.schema;
            }
            plan.splits.extend(file.splits);
            highest = highest.zip(file.highest).map(|(so_far, here)| so_far.max(here));
        }
        // It tells the engine something only if it lies behind the window, which is rare enough to list the files again.
        let after = request.window.as_ref().and_then(|window| window.after);
        let is_behind = highest.is_some_and(|highest| highest > Mark::MIN && Some(highest) <= after);
        if is_behind && self.has_only(ctx, &unread).await? {
            plan.highest = highest;
        }
        Ok(plan)
    }

    async fn read(&self, ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let piece: Option<Piece> = request.split.parse()?;
        let file = request.file()?;
        let reader = self.open(ctx, file).await?;
        let piece =
            piece.unwrap_or_else(|| Piece { row_groups: 0..reader.row_group_rows().len(), rows: 0..reader.rows() });
        let rows = reader.row_group_rows().get(piece.row_groups.clone()).map(|sizes| sizes.iter().sum());
        if rows != Some(piece.rows.end - piece.rows.start) {
            return Err(Error::data(format!("{} changed during the run", file.name)).with_hint("run again"));
        }
        warn_of_columns(ctx, self.files.identity(), &reader);
        let (schema, constants) = self.columns(file, &reader);
        let row_groups: Vec<_> = piece.row_groups.collect();
        let batches = reader.read(Scan { row_groups: Some(&row_groups), ..Scan::default() })?;
        let (ctx, name) = (ctx.clone(), file.name.clone());
        let batches = batches.inspect_ok(move |batch| warn_of_long_values(&ctx, &name, batch));
        Ok(batches.map(move |batch| with_constants(&batch?, &schema, &constants).map(Chunk::Rows)).boxed())
    }

    fn supports(&self, tracking: Tracking) -> bool {
        matches!(tracking, Tracking::None | Tracking::Watermark | Tracking::Files)
    }

    async fn locate(&self, _ctx: &Context, request: &ReadRequest, row: u64) -> Option<String> {
        let first = request.split.parse::<Option<Piece>>().ok()?.map_or(0, |piece| piece.rows.start);
        Some(format!("{}, row {}", request.split.file.as_ref()?.name, first + row + 1))
    }
}

impl ParquetSource {
    /// Whether the source has no files but these: none that the ledger passed over, and none that waits for `min_age`.
    async fn has_only(&self, ctx: &Context, files: &[FileInfo]) -> Result<bool> {
        let mut plan = Plan::new(self.files.identity());
        let listed = self.files.list_for(ctx, &mut plan).await?;
        let is_same = listed.iter().map(|file| &file.version).eq(files.iter().map(|file| &file.version));
        Ok(is_same && plan.waiting.is_empty())
    }

    async fn open(&self, ctx: &Context, file: &FileInfo) -> Result<Reader> {
        ctx.check_cancelled()?;
        let location = self.files.file(file);
        match Reader::open_listed(&location, file).await {
            // `.parquet.gz` often names only the codec of the pages, so the file is first tried as it is.
            Err(error) if error.kind() == ErrorKind::Data && self.files.is_compressed(ctx, file).await? => {
                let mut plain = tempfile::tempfile()?;
                std::io::copy(&mut self.files.open(ctx, file).await?, &mut plain)?;
                Reader::from_file(plain, &location.to_string()).await
            }
            opened => opened,
        }
    }

    /// The schema of a file's batches, and the values of the last columns, which its folders give.
    fn columns(&self, file: &FileInfo, reader: &Reader) -> (SchemaRef, Vec<Option<String>>) {
        let mut fields = reader.schema().fields().to_vec();
        let mut constants = Vec::new();
        for (name, value) in hive::columns(&file.name) {
            if self.hive_partitions && types::field(reader.schema(), &name).is_none() {
                fields.push(Arc::new(Field::new(name, DataType::Utf8, true)));
                constants.push(value);
            }
        }
        (Arc::new(Schema::new(fields)), constants)
    }

    async fn plan_file(&self, ctx: &Context, request: &PlanRequest, file: FileInfo) -> Result<PlannedFile> {
        let reader = self.open(ctx, &file).await?;
        let leaves = reader.leaves();
        if leaves.len() > types::MAX_COLUMNS || leaves.iter().any(|leaf| leaf.path.len() > types::MAX_DEPTH) {
            let (columns, depth) = (types::MAX_COLUMNS, types::MAX_DEPTH);
            return Err(Error::data(format!("it has more than {columns} columns or {depth} levels")).at(&file.name));
        }
        let whole = request.whole_files || file.is_compressed();
        let wanted = match &request.window {
            Some(window) if !whole => in_window(&reader, window),
            _ => None,
        };

        let mut pieces: Vec<(Piece, u64)> = Vec::new();
        let mut end = 0;
        for (index, group) in reader.metadata().row_groups().iter().enumerate() {
            let (start, bytes) = (end, group.compressed_size() as u64);
            end += group.num_rows() as u64;
            if wanted.as_ref().is_some_and(|wanted| !wanted[index]) {
                continue;
            }
            match pieces.last_mut() {
                Some((piece, size)) if piece.row_groups.end == index && (whole || *size < SPLIT_BYTES) => {
                    (piece.row_groups.end, piece.rows.end) = (index + 1, end);
                    *size += bytes;
                }
                _ => pieces.push((Piece { row_groups: index..index + 1, rows: start..end }, bytes)),
            }
        }
        let splits = pieces.iter().filter(|(piece, _)| !piece.rows.is_empty());
        let splits = splits.map(|(piece, bytes)| {
            Split::of_file(&file, piece.rows.start).with_first_row(piece.rows.start).with_bytes(*bytes).with_data(piece)
        });
        Ok(PlannedFile {
            schema: self.columns(&file, &reader).0,
            splits: splits.collect::<Result<_>>()?,
            highest: request.window.as_ref().and_then(|window| highest_watermark(&reader, window)),
        })
    }
}

/// `None` if the file does not store the watermark's column.
fn watermark_leaf(reader: &Reader, window: &Window) -> Option<usize> {
    let field = types::field(reader.schema(), window.column.as_deref()?)?;
    reader.leaves().iter().position(|leaf| Arc::ptr_eq(&leaf.field, &field))
}

fn in_window(reader: &Reader, window: &Window) -> Option<Vec<bool>> {
    Some(reader.row_groups_in_window(watermark_leaf(reader, window)?, window))
}

/// A watermark that no row of the file is above, if its statistics prove one. It is `Mark::MIN` for a file without rows.
fn highest_watermark(reader: &Reader, window: &Window) -> Option<Mark> {
    if reader.rows() == 0 {
        return Some(Mark::MIN);
    }
    let maxima = reader.bounds(watermark_leaf(reader, window)?).max;
    let highest = max(&window.codec(maxima.data_type()).ok()?.decode(&maxima).ok()?)?;
    // A row group may reach above it if it has no bound, or if the column's order is not the watermark's.
    let mut above = window.clone();
    (above.after, above.through) = (Some(highest), None);
    if above.may_overlap(&maxima, &maxima).contains(&true) { None } else { Some(highest) }
}

fn with_constants(batch: &RecordBatch, schema: &SchemaRef, constants: &[Option<String>]) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    for value in constants {
        columns.push(Arc::new(std::iter::repeat_n(value.as_deref(), batch.num_rows()).collect::<StringArray>()));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows())).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use highwater_core::arrow::array::{ArrayRef, Int64Array};
    use highwater_core::registry;
    use highwater_core::testing::{SourceCase, check_source};
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::WriterProperties;

    use super::*;

    fn write(path: &Path, values: Vec<Option<i64>>) {
        let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(values)) as ArrayRef)]).unwrap();
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
        let file = std::fs::File::create(path).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }

    #[tokio::test]
    async fn the_plan_has_a_highest_watermark_only_if_every_row_is_known_to_be_behind_the_window() {
        let folder = tempfile::tempdir().unwrap();
        let config = PluginConfig::new("parquet").with("path", folder.path().to_str());
        let highest = async |config: &PluginConfig| {
            let mut window = Window::default();
            (window.column, window.watermark_type, window.after) = (Some("n".into()), Some("long".into()), Some(10));
            let mut request = PlanRequest::default();
            (request.tracking, request.window) = (Tracking::Watermark, Some(window));
            registry::source(config).unwrap().plan(&Context::default(), &request).await.unwrap().highest
        };
        write(&folder.path().join("a.parquet"), vec![Some(1), Some(7), Some(3)]);
        write(&folder.path().join("empty.parquet"), Vec::new());
        assert_eq!(highest(&config).await, Some(7));
        let old = std::fs::File::open(folder.path().join("a.parquet")).unwrap();
        old.set_modified(std::time::UNIX_EPOCH).unwrap();
        assert_eq!(highest(&config.clone().with("min_age", "1h")).await, None);

        for unknown_or_ahead in [None, Some(11)] {
            write(&folder.path().join("b.parquet"), vec![Some(2), Some(2), unknown_or_ahead]);
            assert_eq!(highest(&config).await, None);
        }
    }

    #[tokio::test]
    async fn the_source_passes_the_conformance_kit() {
        let folder = tempfile::tempdir().unwrap();
        write(&folder.path().join("a.parquet"), vec![Some(1), None, Some(5), Some(6), Some(2), Some(2), Some(6)]);
        write(&folder.path().join("b.PARQUET"), vec![Some(3), Some(4)]);
        let config = PluginConfig::new("parquet").with("path", folder.path().to_str());
        let case = SourceCase::new(9).with_watermark("n", "long");
        let case = case.with_addition(1, || write(&folder.path().join("c.parquet"), vec![Some(7)]));

        check_source(|| registry::source(&config), case).await.unwrap();
    }
}
