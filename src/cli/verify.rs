//! `highwater verify`.

use indicatif::HumanCount;

use super::{Exit, args, console, pipelines, text};
use crate::{Context, Difference, DifferenceKind, Result, VerifyOptions, VerifyReport, VerifyStatus};

pub(super) async fn verify(ctx: &Context, args: args::Verify) -> Result<Exit> {
    let mut options = VerifyOptions::default();
    options.keys = args.keys;
    options.repair = args.repair;
    options.allow_deletes = args.allow_deletes;

    let mut exit = Exit::Success;
    for entry in pipelines::all(ctx, &args.files).await? {
        let report = match entry.pipeline {
            Ok(pipeline) => pipeline.verify(options.clone()).await,
            Err(error) => VerifyReport::failed(entry.name, error),
        };
        console::notify(&report.pipeline, &report.notices);
        if args.json {
            console::print_json(&report)?;
        } else if report.error.is_none() {
            console::print(text::printable(&summary(&report)));
        }
        if let Some(error) = &report.error {
            exit = exit.max(Exit::failed(Some(&report.pipeline), error));
        } else if report.status == VerifyStatus::Different {
            exit = exit.max(Exit::Different);
        }
    }
    Ok(exit)
}

fn summary(report: &VerifyReport) -> String {
    let rows = &report.rows;
    let verdict = match report.status {
        VerifyStatus::Equal => "equal to its source",
        VerifyStatus::Repaired => "repaired",
        _ if report.committed => "repaired in part, and still different from its source",
        _ => "different from its source",
    };
    let others =
        [(rows.missing, "missing"), (rows.extra, "extra"), (rows.different, "different"), (rows.pending, "pending")];
    let mut counts = vec![format!("{} equal", HumanCount(rows.equal))];
    counts.extend(
        others.iter().filter(|(count, _)| *count > 0).map(|(count, kind)| format!("{} {kind}", HumanCount(*count))),
    );
    let mut lines = vec![
        format!("{}: {verdict}, in {:.2}s", report.pipeline, report.seconds),
        format!("  rows       {}", counts.join(", ")),
    ];
    lines.extend(report.samples.iter().filter(|sample| !sample.key.is_empty()).map(describe));
    lines.join("\n")
}

fn describe(sample: &Difference) -> String {
    let kind = match sample.kind {
        DifferenceKind::Missing => "missing",
        DifferenceKind::Extra => "extra",
        _ => "different",
    };
    let key: Vec<_> = sample.key.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    let columns = if sample.columns.is_empty() { String::new() } else { format!(": {}", sample.columns.join(", ")) };
    format!("  {kind:<10} {}{columns}", key.join(", "))
}
