//! Writing to stdout and stderr around the progress bars. A closed pipe never stops a run.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use serde::Serialize;

use super::{logging, progress, text};
use crate::{Error, Notice, Result};

static STDOUT_FAILURE: OnceLock<Error> = OnceLock::new();

/// Prints a line of the command's result.
pub(super) fn print(line: impl Display) {
    let written = progress::suspend(|| writeln!(io::stdout().lock(), "{line}"));
    if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        STDOUT_FAILURE.get_or_init(|| Error::io(error).at("cannot write to stdout"));
    }
}

pub(super) fn print_json(value: &impl Serialize) -> Result<()> {
    print(serde_json::to_string(value)?);
    Ok(())
}

/// Fails if a result was lost, unless its reader had stopped listening.
pub(super) fn finish() -> Result<()> {
    STDOUT_FAILURE.get().cloned().map_or(Ok(()), Err)
}

/// Shows an error, whatever the log's filter is.
pub(super) fn error(pipeline: Option<&str>, error: &Error) {
    if logging::is_json() {
        let fields = serde_json::json!({
            "pipeline": pipeline, "kind": error.kind(), "message": error.message(), "hint": error.hint(),
        });
        return log(logging::json_line(tracing::Level::ERROR, "highwater", fields));
    }
    let place = pipeline.map(|name| format!("{name}: ")).unwrap_or_default();
    log(text::printable(&format!("error: {place}{error}")));
}

pub(super) fn warn(pipeline: &str, warnings: &[String]) {
    warnings.iter().for_each(|warning| tracing::warn!(pipeline, "{warning}"));
}

/// Logs warnings with their codes.
pub(super) fn notify(pipeline: &str, notices: &[Notice]) {
    for notice in notices {
        tracing::warn!(pipeline, code = notice.code, "{}", notice.message);
    }
}

/// Writes a line to stderr.
pub(super) fn log(line: impl Display) {
    let line = format!("{line}\n");
    let _nowhere_to_report = progress::suspend(|| io::stderr().write_all(line.as_bytes()));
}
