//! Reading the mark that another tool kept.

mod onetl;
mod weevr;

use super::args::{Import, Tool};
use super::console;
use crate::arrow::array::{Array, StringArray};
use crate::config::Load;
use crate::watermark::CodecOptions;
use crate::{Context, Error, Pipeline, Result, registry};

/// What weevr calls the watermark when it follows a Delta change feed.
const FEED_COLUMN: &str = "_commit_version";

/// A mark as the other tool stored it.
struct Foreign {
    value: String,
    /// A column or an expression.
    column: Option<String>,
    /// In our names.
    watermark_type: Option<String>,
}

/// The value for `state set`, and the tool's name.
pub(super) async fn find(ctx: &Context, pipeline: &Pipeline, args: &Import) -> Result<(String, &'static str)> {
    let config = pipeline.config();
    let name = args.name.as_deref().unwrap_or(&config.name);
    let (foreign, tool) = match args.from {
        Tool::Weevr => (weevr::find(ctx, pipeline, name, args.path.as_deref()).await?, "weevr"),
        Tool::Onetl => (onetl::find(args.path.as_deref().unwrap_or_default().as_ref(), name)?, "onETL"),
    };
    let value = convert(ctx, &foreign, &config.load, args.timezone.clone()).map_err(|error| error.at(tool))?;
    console::warn(&config.name, &ctx.warnings());
    Ok((value, tool))
}

fn convert(ctx: &Context, foreign: &Foreign, load: &Load, timezone: Option<String>) -> Result<String> {
    let follows_feed = load.cdc.as_ref().is_some_and(|cdc| cdc.preset.as_deref() == Some("delta_cdf"));
    match (foreign.column.as_deref() == Some(FEED_COLUMN), follows_feed) {
        (true, true) => return Ok(foreign.value.clone()),
        (false, false) => check_column(ctx, foreign, load)?,
        (true, false) => {
            return Err(Error::state("its mark is a version of a Delta change feed")
                .with_hint("set `load.mode: cdc` and `load.cdc.preset: delta_cdf`"));
        }
        (false, true) => {
            return Err(mismatch("its mark is not a version of a Delta change feed, as this pipeline's is"));
        }
    }

    let is_time = |kind: &str| matches!(kind, "timestamp" | "date");
    let kind = match (load.watermark_type.as_deref(), foreign.watermark_type.as_deref()) {
        // Calendar digits are a number to the other tool, and a time to us.
        (Some(ours), Some(theirs)) if is_time(ours) != is_time(theirs) && load.watermark_format.is_none() => {
            return Err(mismatch(format!("its mark is of type {theirs}, but `watermark_type` is {ours}")));
        }
        (ours, theirs) => ours.or(theirs),
    };
    let Some(kind) = kind.filter(|kind| is_time(kind)) else { return Ok(foreign.value.clone()) };

    let mut options = CodecOptions::default();
    options.timezone = timezone.or_else(|| load.watermark_timezone.clone());
    let is_digits = foreign.value.bytes().all(|byte| byte.is_ascii_digit());
    let mut mark = if is_digits { None } else { canonical(kind, &options, &foreign.value)? };
    if mark.is_none() && load.watermark_format.is_some() {
        options.format = load.watermark_format.clone();
        mark = canonical(kind, &options, &foreign.value)?;
        if mark.is_some() && !is_digits {
            ctx.warn(format!("`{}` was the highest value as text, which need not be the latest", foreign.value));
        }
    }
    mark.ok_or_else(|| mismatch(format!("its mark, `{}`, is not a {kind}", foreign.value)))
}

fn check_column(ctx: &Context, foreign: &Foreign, load: &Load) -> Result<()> {
    let ours = load.watermark_column.as_ref().or(load.watermark_expression.as_ref());
    let Some((theirs, ours)) = foreign.column.as_ref().zip(ours) else { return Ok(()) };
    let bare = |name: &str| name.trim().trim_matches(['"', '`', '[', ']']).to_lowercase();
    let is_column = load.watermark_column.is_some() && bare(theirs).chars().all(|c| c.is_alphanumeric() || c == '_');
    let difference = format!("its mark is of `{theirs}`, but this pipeline's watermark is `{ours}`");
    match bare(theirs) == bare(ours) {
        true => {}
        false if is_column => return Err(mismatch(difference)),
        false => ctx.warn(format!("{difference}; check that they mean the same")),
    }
    Ok(())
}

/// Reads `value` as a value of the watermark column would be read.
fn canonical(kind: &str, options: &CodecOptions, value: &str) -> Result<Option<String>> {
    let codec = registry::codec(kind, options)?;
    let marks = codec.decode(&StringArray::from(vec![value]))?;
    Ok(marks.is_valid(0).then(|| codec.format(marks.value(0))))
}

fn mismatch(message: impl std::fmt::Display) -> Error {
    Error::state(message).with_hint("correct the pipeline, or give the mark yourself with `highwater state set`")
}
