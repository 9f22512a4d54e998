//! One progress bar for each running pipeline, on a terminal.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};

use super::{logging, text};
use crate::{Event, Observer, Phase};

const TICK: Duration = Duration::from_millis(120);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Hides the bars while `write` writes.
pub(super) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

/// Dropping it removes the bar.
pub(super) struct Bar(ProgressBar);

impl Bar {
    /// `None` unless a person is watching.
    pub(super) fn start(pipeline: &str) -> Option<Self> {
        if !std::io::stderr().is_terminal() || logging::is_json() {
            return None;
        }
        let style = ProgressStyle::with_template("{spinner} {prefix} [{bar:24}] {elapsed} {wide_msg}").ok()?;
        let bar = ProgressBar::no_length().with_style(style.progress_chars("=> ")).with_prefix(text::cell(pipeline));
        let bar = BARS.add(bar);
        // The bar's own ticker would panic if its thread could not start.
        let ticking = bar.clone();
        tokio::spawn(async move {
            while !ticking.is_finished() {
                ticking.tick();
                tokio::time::sleep(TICK).await;
            }
        });
        Some(Self(bar))
    }

    pub(super) fn observer(&self) -> impl Observer + use<> {
        let (bar, rows, doing) = (self.0.clone(), AtomicU64::new(0), Mutex::new("planning"));
        move |event: &Event| {
            let mut doing = doing.lock().unwrap_or_else(PoisonError::into_inner);
            match event {
                Event::SplitsPlanned(count) => bar.set_length(bar.length().unwrap_or(0) + count),
                Event::SplitsRead(count) => bar.inc(*count),
                Event::RowsRead(count) => drop(rows.fetch_add(*count, Ordering::Relaxed)),
                Event::Phase(Phase::Planning) => *doing = "planning",
                Event::Phase(Phase::Reading) => *doing = "reading",
                Event::Phase(Phase::Merging) => *doing = "merging",
                Event::Phase(Phase::Committing) => *doing = "committing",
                _ => {}
            }
            bar.set_message(format!("{doing}, {} rows read", HumanCount(rows.load(Ordering::Relaxed))));
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        BARS.remove(&self.0);
    }
}
