//! `highwater run`.

use futures::{StreamExt, stream};
use indicatif::HumanCount;

use super::pipelines::{self, Entry};
use super::progress::Bar;
use super::{Exit, args, console, text};
use crate::{Context, Error, Report, Result, RunOptions};

pub(super) async fn run(ctx: &Context, args: args::Run) -> Result<Exit> {
    let mut options = RunOptions::default();
    options.dry_run = args.dry_run;
    options.full_refresh = args.full_refresh;
    options.allow_existing = args.allow_existing;
    options.allow_deletes = args.allow_deletes;
    options.from = args.from;
    options.to = args.to;

    let entries = match pipelines::all(ctx, &args.files) {
        Err(error) if args.json => return console::print_json(&Report::failed("", error.clone())).and(Err(error)),
        entries => entries?,
    };
    let total = entries.len();
    let jobs = args.jobs.get().min(entries.iter().filter(|entry| entry.pipeline.is_ok()).count()).max(1);
    let mut reports = stream::iter(entries).map(|entry| run_one(ctx, entry, &options, jobs)).buffer_unordered(jobs);

    let (mut exit, mut failed) = (Exit::Success, Vec::new());
    while let Some(report) = reports.next().await {
        for notice in &report.notices {
            tracing::warn!(pipeline = report.pipeline, code = notice.code, "{}", notice.message);
        }
        if args.json {
            console::print_json(&report)?;
        } else if report.error.is_none() || report.committed {
            console::print(text::printable(&summary(&report)));
        }
        if let Some(error) = &report.error {
            exit = exit.max(Exit::failed(Some(&report.pipeline), error));
            failed.push(text::cell(&report.pipeline));
        }
    }
    if total > 1 && !args.json {
        let failures = if failed.is_empty() { String::new() } else { format!("; failed: {}", failed.join(", ")) };
        console::print(format_args!("{} of {total} pipelines succeeded{failures}", total - failed.len()));
    }
    Ok(exit)
}

async fn run_one(ctx: &Context, entry: Entry, options: &RunOptions, jobs: usize) -> Report {
    let mut pipeline = match entry.pipeline {
        Ok(_) if ctx.cancellation().is_cancelled() => return Report::failed(entry.name, Error::cancelled()),
        Ok(pipeline) => pipeline.with_share(jobs),
        Err(error) => return Report::failed(entry.name, crate::os_limits::explain(error)),
    };
    let bar = Bar::start(&entry.name);
    if let Some(bar) = &bar {
        pipeline = pipeline.with_observer(bar.observer());
    }
    pipeline.run_with(options.clone()).await
}

fn summary(report: &Report) -> String {
    let Report { rows, target, watermark, .. } = report;
    let loaded = text::count(rows.loaded, "row");
    let outcome = match report.commits {
        _ if report.dry_run => format!("would load {loaded} (dry run)"),
        commits if report.error.is_some() => format!("failed after {}", text::count(commits, "commit")),
        _ if !report.committed && rows.loaded == 0 => "nothing new".to_owned(),
        0 | 1 => format!("loaded {loaded}"),
        commits => format!("loaded {loaded} in {commits} commits"),
    };
    let mut lines = vec![format!("{}: {outcome} in {:.2}s", report.pipeline, report.seconds)];

    let left_out = nonzero(&[
        (rows.behind_watermark, "behind the watermark"),
        (rows.already_loaded, "already loaded"),
        (rows.beyond_window, "beyond the window"),
        (rows.superseded, "superseded"),
        (rows.ignored, "ignored"),
        (rows.filtered, "filtered"),
        (rows.unparseable, "with an unparseable watermark"),
        (rows.null_watermark, "with no watermark"),
        (rows.malformed, "malformed"),
    ]);
    lines.extend(left_out.map(|counts| format!("  left out   {counts}")));
    let changes = nonzero(&[
        (target.inserted, "inserted"),
        (target.updated, "updated"),
        (target.deleted, "deleted"),
        (target.unchanged, "unchanged"),
    ]);
    lines.extend(changes.map(|counts| format!("  target     {counts}")));
    for change in &report.schema_changes {
        let what = match (&change.from, &change.to) {
            (Some(from), Some(to)) => format!("{from} -> {to}"),
            (None, Some(to)) => format!("added as {to}"),
            (_, None) => "removed".to_owned(),
        };
        lines.push(format!("  column     {}: {what}", change.column));
    }
    lines.extend(watermark.new.as_ref().map(|new| match &watermark.prior {
        Some(prior) if prior != new => format!("  watermark  {prior} -> {new}"),
        _ => format!("  watermark  {new}"),
    }));
    if report.committed && !report.exactly_once {
        lines.push("  delivery   at least once, because the target cannot carry state".to_owned());
    }
    lines.join("\n")
}

fn nonzero(counts: &[(u64, &str)]) -> Option<String> {
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = counts.map(|(count, label)| format!("{} {label}", HumanCount(*count))).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}
