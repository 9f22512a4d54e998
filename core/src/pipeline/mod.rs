//! The handle that a program runs a pipeline by.

mod builder;
mod options;
mod set;
mod state;
mod status;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use figment::Figment;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use builder::PipelineBuilder;
pub use options::{MaintainOptions, MaintainReport, SetStateOptions, StateSummary};
pub use set::{PipelineSet, SetEntry};
pub use status::{Health, StatusReport};

use crate::budget::Share;
use crate::config::{OnWarning, PipelineConfig};
use crate::context::DEFAULT_MEMORY;
use crate::engine::{self, Engine, Look, Preview, Purge, RunOptions};
use crate::sink::CleanRequest;
use crate::{Context, Notice, Observer, Report, Result, Status, VerifyOptions, VerifyReport, VerifyStatus, codes};

/// A checked pipeline, ready to run any number of times.
///
/// Its work is done on threads of highwater's own, so its futures never block, and run on any executor. Dropping one
/// cancels the work, though a commit that has begun finishes. It prints nothing, and logs through `tracing`.
///
/// ```no_run
/// # async fn load() -> highwater_core::Result<()> {
/// use highwater_core::{Pipeline, config::PluginConfig};
///
/// let pipeline = Pipeline::builder("orders")
///     .source(PluginConfig::new("jsonfile").with("path", "landing/orders"))
///     .watermark("order_id")
///     .target(PluginConfig::new("delta").with("path", "lake/orders"))
///     .build()?;
/// println!("{} new rows", pipeline.run().await?.rows.loaded);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Pipeline {
    engine: Arc<Engine>,
    /// What checking the config found.
    warnings: Vec<String>,
    cancellation: CancellationToken,
    observer: Option<Arc<dyn Observer>>,
    share: usize,
    /// Its place in the budget of the set that runs it.
    budget: Option<Arc<Share>>,
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pipeline").field("name", &self.engine.config.name).finish_non_exhaustive()
    }
}

impl Pipeline {
    /// Checks the config and builds the plugins. It does no I/O but to resolve local links.
    pub fn new(config: PipelineConfig) -> Result<Self> {
        PipelineBuilder::from(config).build()
    }

    /// The pipeline in a YAML, TOML or JSON file. `HIGHWATER_*` variables are not read; see [`PipelineConfig::load`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(PipelineConfig::from_file(path.as_ref())?)
    }

    /// The pipeline that a figment describes.
    pub fn from_figment(figment: &Figment) -> Result<Self> {
        Self::new(PipelineConfig::from_figment(figment)?)
    }

    /// Starts a pipeline in code. Its state is kept under `name`.
    pub fn builder(name: impl Into<String>) -> PipelineBuilder {
        PipelineConfig { name: name.into(), ..PipelineConfig::default() }.into()
    }

    fn of(engine: Engine, warnings: Vec<String>) -> Self {
        Self {
            engine: Arc::new(engine),
            warnings,
            cancellation: CancellationToken::new(),
            observer: None,
            share: 1,
            budget: None,
        }
    }

    /// Its settings, as they were checked.
    pub fn config(&self) -> &PipelineConfig {
        &self.engine.config
    }

    /// Lets `token` cancel its work. Cancelling before a commit changes nothing.
    #[must_use]
    pub fn with_cancellation(mut self, token: CancellationToken) -> Self {
        self.cancellation = token;
        self
    }

    /// Sends progress events to `observer`.
    #[must_use]
    pub fn with_observer(mut self, observer: impl Observer + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// Uses only its share of `runtime.threads` and `runtime.memory`, as one of `jobs` pipelines that run at once.
    #[must_use]
    pub fn with_share(mut self, jobs: usize) -> Self {
        self.share = jobs.max(1);
        self
    }

    /// Does `work` on the engine's threads. Returns the warnings that are not ignored too, and keeps secrets out of both.
    async fn perform<T, F>(&self, work: impl FnOnce(Context, Arc<Engine>) -> F) -> (Result<T>, Vec<Notice>)
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (config, token) = (self.config(), self.cancellation.child_token());
        let mut ctx = Context::default().with_cancellation(token.clone()).with_outputs(&self.engine.outputs);
        let (threads, memory) =
            (config.runtime.threads.unwrap_or(ctx.threads()), config.runtime.memory.unwrap_or(DEFAULT_MEMORY));
        ctx = ctx.with_budget(threads / self.share, memory / self.share);
        ctx = ctx.with_shared_budget(self.budget.clone()).for_pipeline(&config.name);
        if let Some(observer) = &self.observer {
            ctx = ctx.with_observer(observer.clone());
        }
        self.warnings.iter().for_each(|warning| ctx.warn_as(codes::UNUSED_SETTING, warning));
        let _cancel_if_dropped = token.drop_guard();
        let span = tracing::info_span!("pipeline", name = config.name);
        // The future is large, and each wrapper around it would put another copy on the caller's stack.
        let work = Box::pin(work(ctx.clone(), self.engine.clone()));
        let (timer, timeout) = (ctx.clone(), config.runtime.timeout);
        let result = engine::spawn(async move { timer.within(timeout, work).await }.instrument(span)).await;
        let mut notices = ctx.notices();
        notices.retain(|notice| config.on_warning.get(&notice.code) != Some(&OnWarning::Ignore));
        notices.iter_mut().for_each(|notice| notice.message = config.redact(&notice.message));
        (result.map_err(|error| error.map_text(|text| config.redact(text))), notices)
    }

    /// Loads what is new.
    pub async fn run(&self) -> Result<Report> {
        let mut report = self.run_with(RunOptions::default()).await;
        report.error.take().map_or(Ok(report), Err)
    }

    /// Like [`run`](Self::run), with options. A failure is in [`Report::error`], beside whatever was done before it.
    pub async fn run_with(&self, options: RunOptions) -> Report {
        let (name, started) = (&self.config().name, Instant::now());
        let mut begun = Report { dry_run: options.dry_run, exactly_once: true, ..Report::begin(name) };
        if let Some(run_id) = &options.run_id {
            begun.run_id.clone_from(run_id);
        }
        let mut report = begun.clone();
        let (outcome, notices) = self
            .perform(|ctx, engine| async move {
                let outcome = engine::run(&ctx, &engine, &options, &mut report).await;
                let error = outcome.err().map(|error| crate::os_limits::explain(ctx.explain_timeout(error)));
                Ok(Report { error: error.map(|error| error.map_text(|text| engine.config.redact(text))), ..report })
            })
            .await;
        let mut report = outcome.unwrap_or_else(|error| Report { error: Some(error), ..begun });
        for Notice { code, message } in &notices {
            tracing::warn!(pipeline = name, code, "{message}");
        }
        report.status = if report.error.is_some() { Status::Failed } else { Status::Succeeded };
        report.seconds = seconds_since(started);
        Report { warnings: messages(&notices), notices, ..report }
    }

    /// Compares the target with what the pipeline would write from the source now. Unless it is to repair the
    /// differences, it writes nothing. A failure is in [`VerifyReport::error`].
    pub async fn verify(&self, options: VerifyOptions) -> VerifyReport {
        let (name, started) = (&self.config().name, Instant::now());
        let mut report = VerifyReport { pipeline: name.clone(), ..VerifyReport::default() };
        let (outcome, notices) = self
            .perform(|ctx, engine| async move {
                if let Err(error) = engine::verify(&ctx, &engine, &options, &mut report).await {
                    report.status = VerifyStatus::Failed;
                    report.error = Some(ctx.explain_timeout(error).map_text(|text| engine.config.redact(text)));
                }
                Ok(report)
            })
            .await;
        let report = outcome.unwrap_or_else(|error| VerifyReport::failed(name, error));
        VerifyReport { seconds: seconds_since(started), warnings: messages(&notices), notices, ..report }
    }

    /// Reaches the source and the target, and fails where a run would be refused. It writes nothing, and returns no rows.
    pub async fn check(&self) -> Result<Preview> {
        self.look(Look::Check).await
    }

    /// The first rows that a run would load. It writes nothing.
    pub async fn preview(&self, rows: usize) -> Result<Preview> {
        self.look(Look::Rows(rows)).await
    }

    async fn look(&self, look: Look) -> Result<Preview> {
        let (preview, notices) =
            self.perform(|ctx, engine| async move { engine::preview(&ctx, &engine, look).await }).await;
        Ok(Preview { warnings: messages(&notices), notices, ..preview? })
    }

    /// A table of the source's record layout, if it has one.
    pub async fn layout(&self) -> Result<Option<String>> {
        self.perform(|ctx, engine| async move { engine.plugins.source.layout(&ctx).await }).await.0
    }

    /// Removes what runs have set up at the source, such as a replication slot, and names each thing that it removed.
    /// The target and its state stay as they are.
    pub async fn detach(&self) -> Result<Vec<String>> {
        self.perform(|ctx, engine| async move { engine.plugins.source.detach(&ctx).await }).await.0
    }

    /// The target's properties. There are none if it does not exist.
    pub async fn target_properties(&self) -> Result<BTreeMap<String, String>> {
        self.perform(|ctx, engine| async move {
            Ok(engine.plugins.sink.inspect(&ctx, &engine.config.name).await?.properties)
        })
        .await
        .0
    }

    /// Compacts the target between two runs. A failure is only logged, since the rows are right without it.
    async fn compact(&self) {
        let (compacted, _) = self.perform(|ctx, engine| async move { engine.compaction(&ctx).run(false).await }).await;
        let code = codes::COMPACTION_FAILED.name();
        if let Err(error) = compacted
            && !self.cancellation.is_cancelled()
            && self.config().on_warning.get(code) != Some(&OnWarning::Ignore)
        {
            tracing::warn!(pipeline = self.config().name, code, "the target was not compacted: {}", error.message());
        }
    }

    /// Compacts the target's small files in key order, and deletes the files that nothing needs any more. That covers
    /// the quarantine and the watermark store too.
    pub async fn maintain(&self, options: MaintainOptions) -> Result<MaintainReport> {
        let (report, notices) = self
            .perform(|ctx, engine| async move {
                let MaintainOptions { retention, dry_run, purge } = options;
                let purge = if purge { Purge::All } else { Purge::HeavilyMasked };
                let done = engine.maintain(&ctx, &CleanRequest { retention, dry_run }, purge).await?;
                Ok(MaintainReport {
                    pipeline: engine.config.name.clone(),
                    files_compacted: done.files_compacted,
                    files_deleted: done.cleaned.files,
                    bytes_deleted: done.cleaned.bytes,
                    warnings: Vec::new(),
                })
            })
            .await;
        Ok(MaintainReport { warnings: messages(&notices), ..report? })
    }
}

fn messages(notices: &[Notice]) -> Vec<String> {
    notices.iter().map(|notice| notice.message.clone()).collect()
}

fn seconds_since(started: Instant) -> f64 {
    (started.elapsed().as_secs_f64() * 1000.0).round() / 1000.0
}
