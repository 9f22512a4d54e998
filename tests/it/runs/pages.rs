//! A source that gives its rows page by page, and asks to be planned again.

use std::sync::{Arc, Mutex};

use arrow::datatypes::DataType::{Int32, Int64, Utf8};
use highwater::config::{LoadMode, PluginConfig};
use highwater::source::{
    self, ChunkStream, Cursor, Finish, Next, Plan, PlanRequest, ReadRequest, Source, Split, Tracking,
};
use highwater::{Context, Error, Pipeline, PipelineBuilder, Report, Result, RunOptions, async_trait};

use super::*;

/// Each page is a list of rows. A page with none fails.
struct Pages(Mutex<Vec<Vec<Value>>>);

#[async_trait]
impl Source for Pages {
    async fn plan(&self, _ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let page: usize =
            request.cursor.as_ref().map_or(0, |cursor| cursor.position.as_ref().unwrap().parse().unwrap());
        let plan = Plan::new("pages");
        if page == self.0.lock().unwrap().len() {
            return Ok(plan);
        }
        Ok(plan.with_splits([Split::new("page").with_data(&page)?]).with_cursor(Cursor::at(page + 1)))
    }

    async fn read(&self, _ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let page: usize = request.split.parse()?;
        let rows = self.0.lock().unwrap()[page].clone();
        if rows.is_empty() {
            return Err(Error::io("the page is gone"));
        }
        // Later pages need a wider type.
        Ok(source::batches([batch(&[("k", Utf8), ("v", if page == 0 { Int32 } else { Int64 })], &rows)]))
    }

    async fn finish(&self, _ctx: &Context, finish: &Finish<'_>) -> Result<Next> {
        Ok(finish.as_planned()?.again(true))
    }

    fn supports(&self, _tracking: Tracking) -> bool {
        true
    }
}

fn page(rows: &[(&str, i64)]) -> Vec<Value> {
    rows.iter().map(|(k, v)| json!({"k": k, "v": v})).collect()
}

fn builder(project: &Project, pages: &Arc<Pages>) -> PipelineBuilder {
    Pipeline::builder("pages")
        .source_instance(pages.clone())
        .load(|load| load.mode = LoadMode::IncrementalCursor)
        .target(PluginConfig::new("delta").with("path", project.path("t").to_str()))
}

async fn refresh(pipeline: &Pipeline) -> Report {
    let mut options = RunOptions::default();
    options.full_refresh = true;
    pipeline.run_with(options).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_takes_every_page_in_one_commit() {
    type Setup = fn(PipelineBuilder) -> PipelineBuilder;
    let kinds: [(Setup, &str); 3] = [
        (|builder| builder, "a=1 a=5000000000 b=2 b=3 b=3"),
        (|builder| builder.write(|write| write.match_keys = vec!["k".to_owned()]), "a=5000000000 b=3"),
        // The row that the next page repeats is in the window, and remembered.
        (
            |builder| {
                builder.watermark("v").load(|load| {
                    load.mode = LoadMode::IncrementalWatermark;
                    load.watermark_inclusive = true;
                })
            },
            "a=1 a=5000000000 b=2 b=3",
        ),
    ];
    for (setup, expected) in kinds {
        let project = Project::new();
        let pages = Arc::new(Pages(Mutex::new(vec![page(&[("old", 0)])])));
        let pipeline = setup(builder(&project, &pages)).build().unwrap();
        pipeline.run().await.unwrap();
        *pages.0.lock().unwrap() =
            vec![page(&[("a", 1), ("b", 2)]), page(&[("b", 3)]), page(&[("b", 3), ("a", 5_000_000_000)])];

        let report = refresh(&pipeline).await;

        assert_eq!((report.error, report.commits, report.rows.read), (None, 1, 5), "{expected}");
        assert_eq!((values(&project).as_str(), project.table("t").version()), (expected, 1));
        assert!(!pipeline.run().await.unwrap().committed, "{expected}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refresh_that_fails_on_a_later_page_leaves_the_target_as_it_was() {
    let project = Project::new();
    let pages = Arc::new(Pages(Mutex::new(vec![page(&[("a", 1)]), page(&[("b", 2)])])));
    let pipeline = builder(&project, &pages).build().unwrap();
    assert_eq!(pipeline.run().await.unwrap().commits, 2);
    let files = project.files("t");
    pages.0.lock().unwrap()[1].clear();

    let report = refresh(&pipeline).await;

    assert_eq!((report.error.unwrap().message(), report.committed), ("the page is gone", false));
    assert_eq!((values(&project).as_str(), project.files("t")), ("a=1 b=2", files));
}
