//! A source of files: each line of a log is a row.
//!
//! The file kit brings folders and globs, cloud stores, compression, `min_age`, and the ledger of loaded files.
//! Run it with `cargo run --example file_source`.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use highwater::arrow::array::{ArrayRef, RecordBatch, StringArray};
use highwater::config::PluginConfig;
use highwater::files::{FileOptions, FileSet};
use highwater::futures::{StreamExt, TryStreamExt, stream};
use highwater::registry::Plugin;
use highwater::source::{Chunk, ChunkStream, Plan, PlanRequest, ReadRequest, Source, Split, Tracking};
use highwater::testing::{SourceCase, check_source};
use highwater::{Context, Pipeline, Result, async_trait, inventory, registry};

const BATCH_ROWS: usize = 8192;

inventory::submit! { Plugin::source::<FileOptions>("logs", "The lines of log files", build) }

fn build(config: &PluginConfig) -> Result<Arc<dyn Source>> {
    let extensions = ["log"];
    Ok(Arc::new(Logs(FileSet::from_config(config, &extensions)?)))
}

struct Logs(FileSet);

#[async_trait]
impl Source for Logs {
    fn supports(&self, tracking: Tracking) -> bool {
        matches!(tracking, Tracking::None | Tracking::Watermark | Tracking::Files)
    }

    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let (plan, unread) = self.0.plan(ctx, request).await?;
        // Each file is one split, which starts at its first byte.
        Ok(plan.with_splits(unread.iter().map(|file| Split::of_file(file, 0))))
    }

    async fn read(&self, ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let lines = BufReader::new(self.0.open(ctx, request.file()?).await?).lines();
        let batches = stream::iter(lines).try_chunks(BATCH_ROWS).map(|lines| {
            let line: ArrayRef = Arc::new(StringArray::from(lines.map_err(|failure| failure.1)?));
            Ok(Chunk::Rows(RecordBatch::try_from_iter([("line", line)])?))
        });
        Ok(batches.boxed())
    }
}

const PIPELINE: &str = "
source: {type: logs, path: logs}
load: {mode: incremental_files}
target: {path: lake/logs}
";

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::create_dir(folder.path().join("logs"))?;
    std::fs::write(folder.path().join("logs.yaml"), PIPELINE)?;
    let pipeline = Pipeline::from_file(folder.path().join("logs.yaml"))?;
    for day in ["monday", "tuesday"] {
        std::fs::write(folder.path().join(format!("logs/{day}.log")), "started\nstopped\n")?;
        let report = pipeline.run().await?;
        println!("on {day}, read {} lines", report.rows.read);
        assert_eq!((report.rows.read, report.rows.loaded), (2, 2));
    }
    check_source(|| registry::source(&pipeline.config().source), SourceCase::new(4)).await
}
