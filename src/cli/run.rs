//! `highwater run`.

use std::cell::{Cell, RefCell};

use super::progress::Bar;
use super::telemetry::Telemetry;
use super::{Exit, args, console, pipelines, summary, text};
use crate::config::WriteMode;
use crate::{Context, ErrorKind, Report, Result, RunOptions, SetEntry};

pub(super) async fn run(ctx: &Context, args: args::Run) -> Result<Exit> {
    let telemetry = Telemetry::start(&args).await;
    let outcome = run_all(ctx, &args, &telemetry).await;
    telemetry.finish().await;
    if let (Err(error), true) = (&outcome, args.json) {
        console::print_json(&Report::failed("", error.clone()))?;
    }
    outcome
}

async fn run_all(ctx: &Context, args: &args::Run, telemetry: &Telemetry) -> Result<Exit> {
    let mut set = pipelines::set(ctx, &args.files)?;
    if let Some(jobs) = args.jobs {
        set = set.with_jobs(jobs.get());
    }
    let output = if args.json {
        Output::Json
    } else if set.has_tables() && !args.follow {
        Output::Table
    } else {
        Output::Lines
    };
    let runs = Runs { ctx, args, telemetry, output, exit: Cell::new(Exit::Success), reports: RefCell::default() };
    if args.follow {
        set.follow(args.interval, |entry| runs.run(entry)).await?;
        return Ok(Exit::Success);
    }
    set.run_each(|entry| runs.run(entry)).await?;
    let reports = runs.reports.take();
    if output == Output::Table {
        console::print(summary::table(&reports));
    }
    if output != Output::Json && reports.len() > 1 {
        console::print(summary::total(&reports));
    }
    Ok(runs.exit.get())
}

/// Gives freed memory back to the system. The allocator would keep it for a while, and so collect more and more of it
/// from passes that follow each other closely.
fn release_memory() {
    // SAFETY: any thread may call it, at any time.
    unsafe { libmimalloc_sys::mi_collect(true) }
}

/// How reports reach stdout.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Json,
    /// A few lines for each, as it ends.
    Lines,
    /// One table at the end.
    Table,
}

/// The runs of one command.
struct Runs<'a> {
    ctx: &'a Context,
    args: &'a args::Run,
    telemetry: &'a Telemetry,
    output: Output,
    exit: Cell<Exit>,
    /// None are kept under `--follow`.
    reports: RefCell<Vec<Report>>,
}

impl Runs<'_> {
    fn options(&self) -> RunOptions {
        let mut options = RunOptions::default();
        options.dry_run = self.args.dry_run;
        options.full_refresh = self.args.full_refresh;
        options.allow_existing = self.args.allow_existing;
        options.allow_deletes = self.args.allow_deletes;
        options.from.clone_from(&self.args.from);
        options.to.clone_from(&self.args.to);
        options
    }

    async fn run(&self, mut entry: SetEntry) -> Report {
        let pipeline = entry.pipeline.clone().ok();
        if self.args.follow && pipeline.as_ref().is_some_and(|it| it.config().write_mode() == WriteMode::Overwrite) {
            // The log shows a pipeline's warning once.
            tracing::warn!(pipeline = entry.name, "it overwrites its target in every pass; consider a schedule for it");
        }
        let bar = Bar::start(&entry.name);
        if let Some(bar) = &bar {
            entry.pipeline = entry.pipeline.map(|pipeline| pipeline.with_observer(bar.observer()));
        }
        let mut options = self.options();
        self.telemetry.begin(&entry.name, pipeline.as_ref(), &mut options);
        let report = entry.run(options).await;
        drop(bar);
        if self.args.follow && report.committed {
            release_memory();
        }
        let is_reported = !self.args.follow || report.committed || self.has_failed(&report);
        if is_reported {
            self.show(&report);
        }
        if !self.args.follow {
            self.reports.borrow_mut().push(report.clone());
        }
        self.telemetry.end(&report, pipeline.as_ref(), is_reported).await;
        report
    }

    /// A signal is the ordinary end of `--follow`.
    fn has_failed(&self, report: &Report) -> bool {
        let is_stopping = self.ctx.cancellation().is_cancelled();
        report.error.as_ref().is_some_and(|error| !is_stopping || error.kind() != ErrorKind::Cancelled)
    }

    fn show(&self, report: &Report) {
        match self.output {
            Output::Json => {
                if let Err(error) = console::print_json(report) {
                    self.exit.set(self.exit.get().max(Exit::failed(Some(&report.pipeline), &error)));
                }
            }
            Output::Lines if report.error.is_none() || report.committed => {
                console::print(text::printable(&summary::of_run(report)));
            }
            Output::Lines | Output::Table => {}
        }
        if let Some(error) = &report.error {
            self.exit.set(self.exit.get().max(Exit::failed(Some(&report.pipeline), error)));
        }
    }
}
