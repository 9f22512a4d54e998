//! The `mainframe` source.

use std::sync::{Arc, Mutex, PoisonError};

use futures::{StreamExt, TryStreamExt, stream};
use highwater_core::config::PluginConfig;
use highwater_core::files::FileSet;
use highwater_core::source::{ChunkStream, Plan, PlanRequest, ReadRequest, Source, Tracking};
use highwater_core::{Context, Error, Result, async_trait};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::copybook::{self, Library};
use crate::decode::{Decoder, Program, Settings};
use crate::layout::Layout;
use crate::options::Options;
use crate::records::{FileFormat, Records, Span};
use crate::scan::{self, Scan};
use crate::splits;

pub(crate) fn build(config: &PluginConfig) -> Result<Arc<dyn Source>> {
    let (options, files) = (Options::from_config(config)?, FileSet::from_config(config, &[])?);
    Ok(Arc::new(Mainframe { config: config.clone(), options, files, compiled: Mutex::default() }))
}

struct Mainframe {
    config: PluginConfig,
    options: Options,
    files: FileSet,
    /// The reader of the plan that was seen last.
    compiled: Mutex<Option<(Arc<Value>, Reader)>>,
}

/// What a plan tells its splits.
#[derive(Serialize, Deserialize)]
struct Shared {
    copybook: Library,
    /// The pipeline numbers rows, so malformed records must keep their place.
    in_order: bool,
}

#[derive(Clone)]
struct Reader {
    program: Arc<Program>,
    format: Arc<FileFormat>,
    in_order: bool,
}

impl Mainframe {
    fn layout_of(&self, library: &Library) -> Result<Layout> {
        Layout::new(copybook::parse(library, self.options.copybook_format)?, &self.options)
    }

    fn compile(&self, layout: &Layout, in_order: bool) -> Result<Reader> {
        let settings = Settings::new(layout, &self.options)?;
        let program = Arc::new(Program::compile(&settings)?);
        Ok(Reader { format: Arc::new(FileFormat::new(&settings, &program)?), program, in_order })
    }

    fn reader(&self, shared: &Arc<Value>) -> Result<Reader> {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, reader)) = compiled.as_ref().filter(|(seen, _)| seen == shared) {
            return Ok(reader.clone());
        }
        let Shared { copybook, in_order } = Shared::deserialize(&**shared).map_err(Error::internal)?;
        let reader = self.compile(&self.layout_of(&copybook)?, in_order)?;
        *compiled = Some((shared.clone(), reader.clone()));
        Ok(reader)
    }

    async fn scan(&self, ctx: &Context, request: &ReadRequest, reader: Reader) -> Result<Scan> {
        let file = request.file()?;
        let span: Span = request.split.parse()?;
        let input = match span {
            Span { start: 0, end: None, .. } => self.files.open(ctx, file).await?,
            Span { start, end, .. } => self.files.open_range(ctx, file, start..end.unwrap_or(file.size)).await?,
        };
        let records = Records::new(reader.format, &file.name, input, span, file.size);
        Ok(Scan::new(ctx, &file.name, records, Decoder::new(reader.program)))
    }
}

#[async_trait]
impl Source for Mainframe {
    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let copybook = Library::load(ctx, &self.config, &self.options).await?;
        let layout = self.layout_of(&copybook)?;
        layout.doubts().for_each(|doubt| ctx.warn_as(crate::codes::COPYBOOK, doubt));
        let reader = self.compile(&layout, request.whole_files)?;

        let mut plan = Plan::new(self.files.identity()).with_schema(reader.program.schema.clone());
        let mut listed = self.files.list_for(ctx, &mut plan).await?;
        listed.retain(|file| !copybook.paths.contains(self.files.file(file).path()));
        plan.waiting.retain(|file| !copybook.paths.contains(self.files.file(file).path()));
        // The ledger outlives an edit to the copybook: files of an old layout would be garbage under a new one.
        let unread = plan.track_files(ctx, request, Some(self.files.root()), listed).await?;
        let divide = |file| splits::of_file(ctx, &self.files, &reader.format, file, request.whole_files);
        plan.splits = stream::iter(unread).map(divide).buffered(ctx.threads()).try_concat().await?;

        plan.shared = serde_json::to_value(Shared { copybook, in_order: reader.in_order }).map_err(Error::internal)?;
        *self.compiled.lock().unwrap_or_else(PoisonError::into_inner) = Some((Arc::new(plan.shared.clone()), reader));
        Ok(plan)
    }

    async fn read(&self, ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let reader = self.reader(&request.shared)?;
        let in_order = reader.in_order;
        let batches = stream::iter(self.scan(ctx, request, reader).await?);
        let chunks = batches.map(move |batch| Ok::<_, Error>(stream::iter(batch?.into_chunks(in_order)?).map(Ok)));
        Ok(chunks.try_flatten().boxed())
    }

    fn supports(&self, tracking: Tracking) -> bool {
        matches!(tracking, Tracking::None | Tracking::Watermark | Tracking::Files)
    }

    /// Zeros, nines, spaces, low-values or high-values, with any of a date's punctuation between.
    fn means_null(&self, watermark: &str) -> bool {
        let mut marks = watermark.chars().filter(|character| !" \0-./:".contains(*character));
        // Hex FF is U+009F in EBCDIC.
        marks.next().is_none_or(|first| "09\u{9f}\u{ff}".contains(first) && marks.all(|other| other == first))
    }

    async fn locate(&self, ctx: &Context, request: &ReadRequest, row: u64) -> Option<String> {
        let mut rows_before = usize::try_from(row).ok()?;
        for batch in self.scan(ctx, request, self.reader(&request.shared).ok()?).await.ok()? {
            let records: Vec<_> = batch.ok()?.record_numbers().collect();
            match records.get(rows_before) {
                Some(&record) => return Some(scan::origin(&request.split.file.as_ref()?.name, record)),
                None => rows_before -= records.len(),
            }
        }
        None
    }

    async fn check(&self, ctx: &Context, _: &PlanRequest) -> Result<()> {
        let levels = self.layout_of(&Library::load(ctx, &self.config, &self.options).await?)?.top_levels().count();
        if levels > 1 && self.options.record.is_none() && self.options.segments.is_none() {
            ctx.warn_as(crate::codes::REDEFINED, format!(
                "the copybook has {levels} 01 levels, and each record is read as all of them; in `source`, tell them \
                 apart with `segments`, or choose one with `record` and skip others with `header_records` and \
                 `trailer_records`"
            ));
        }
        Ok(())
    }

    async fn layout(&self, ctx: &Context) -> Result<Option<String>> {
        let layout = self.layout_of(&Library::load(ctx, &self.config, &self.options).await?)?;
        let settings = Settings::new(&layout, &self.options)?;
        Ok(Some(Program::compile(&settings)?.describe(&settings)))
    }
}
