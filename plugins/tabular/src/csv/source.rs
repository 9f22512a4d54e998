//! Planning and reading delimited files. A field may hold line ends, so each file is one split.

use std::sync::Arc;

use futures::StreamExt;
use highwater_core::files::FileSet;
use highwater_core::source::{ChunkStream, Plan, PlanRequest, ReadRequest, Source, Split, Tracking};
use highwater_core::{Context, Result, async_trait};

use super::decoder::Decoder;
use super::settings::Settings;

/// A source of these files. It reads any split that [names](Split::with_file) one of them.
pub fn source(files: FileSet, settings: Settings) -> Arc<dyn Source> {
    Arc::new(CsvFiles { files, settings: Arc::new(settings) })
}

struct CsvFiles {
    files: FileSet,
    settings: Arc<Settings>,
}

impl CsvFiles {
    async fn open(&self, ctx: &Context, request: &ReadRequest) -> Result<Option<Decoder>> {
        let file = request.file()?;
        let reader = self.files.open(ctx, file).await?;
        Decoder::open(ctx, &file.name, reader, request.types.fields(), self.settings.clone())
    }
}

#[async_trait]
impl Source for CsvFiles {
    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let (plan, unread) = self.files.plan(ctx, request).await?;
        Ok(plan.with_splits(unread.iter().map(|file| Split::of_file(file, 0))))
    }

    async fn read(&self, ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let mut decoder = self.open(ctx, request).await?;
        let chunks = std::iter::from_fn(move || {
            let chunk = decoder.as_mut()?.next().transpose();
            decoder.take_if(|_| matches!(chunk, Some(Err(_))));
            chunk
        });
        Ok(futures::stream::iter(chunks).boxed())
    }

    fn supports(&self, tracking: Tracking) -> bool {
        matches!(tracking, Tracking::None | Tracking::Watermark | Tracking::Files)
    }

    async fn locate(&self, ctx: &Context, request: &ReadRequest, row: u64) -> Option<String> {
        let mut decoder = self.open(ctx, request).await.ok()??;
        let mut ahead = usize::try_from(row).ok()?;
        loop {
            decoder.lines = Some(Vec::new());
            decoder.next().ok()??;
            let lines = decoder.lines.take()?;
            match lines.get(ahead) {
                Some(line) => return Some(format!("{}, line {line}", request.split.label)),
                None => ahead -= lines.len(),
            }
        }
    }
}
