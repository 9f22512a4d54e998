//! A program's own plugins.

use std::sync::Arc;

use highwater_core::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use highwater_core::config::PluginConfig;
use highwater_core::registry::Plugin;
use highwater_core::source::{self, ChunkStream, Plan, PlanRequest, ReadRequest, Source, Split};
use highwater_core::{Context, Pipeline, Report, Result, async_trait, inventory};
use highwater_delta as _;

use super::Fixture;
use crate::{Executor, executor};

inventory::submit! { Plugin::source::<()>("three-splits", "One row in each of three splits", |_| Ok(Arc::new(ThreeSplits))) }

struct ThreeSplits;

#[async_trait]
impl Source for ThreeSplits {
    async fn plan(&self, _: &Context, _: &PlanRequest) -> Result<Plan> {
        Ok(Plan::new("three").with_splits(["a", "b", "c"].map(Split::new)))
    }

    async fn read(&self, _: &Context, _: &ReadRequest) -> Result<ChunkStream> {
        Ok(source::batches([RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1])) as ArrayRef)])?]))
    }
}

async fn run(fixture: &Fixture) -> Result<Report> {
    let folder = tempfile::tempdir()?;
    let pipeline = Pipeline::builder("own")
        .source(PluginConfig::new("three-splits"))
        .target(PluginConfig::new("delta").with("path", folder.path().to_str()))
        .runtime(|runtime| runtime.cluster = Some(fixture.url.clone()));
    pipeline.build()?.run().await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_programs_own_source_runs_on_its_executors() {
    let fixture = Fixture::new().await;
    tokio::spawn(Executor::new(&fixture.url).unwrap().serve(fixture.stop.clone()));

    assert_eq!(run(&fixture).await.unwrap().target.inserted, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_without_the_plugin_refuses_it_by_name() {
    let fixture = Fixture::new().await;
    // The run and the executor share this program's plugins, so the job is made to ask for another.
    fixture.executor(1, |job, task| async move {
        let job = String::from_utf8_lossy(&job).replace("three-splits", "not-linked");
        executor::work("here".into(), job.into(), task).await
    });

    let error = run(&fixture).await.unwrap_err();

    assert!(error.message().contains("executor here: ") && error.message().contains("`not-linked`"), "{error}");
    assert_eq!(error.message().matches("executor").count(), 1, "{error}");
}
