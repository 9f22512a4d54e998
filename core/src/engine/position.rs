//! How a pipeline knows what is new, and how a pass moves that knowledge on.

use super::Engine;
use super::pass::Read;
use super::scan::Remember;
use super::typed_watermark::overlap;
use crate::cdc::CdcPreset;
use crate::config::{LoadMode, PipelineConfig, WriteMode};
use crate::source::{Source, Tracking};
use crate::state::Progress;
use crate::watermark::Mark;
use crate::{Error, Result};

/// What a pipeline keeps between runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Position {
    /// Nothing. Each run reads all rows, or the range that it is given.
    None,
    /// Only its name, so that other pipelines see it in the target. It is kept by an append whose runs are given their
    /// ranges, since that replaces every row in the range, whoever loaded it.
    Marker,
    /// The highest watermark that it has loaded.
    Watermark,
    /// The files that it has loaded.
    Files,
    /// Whatever the source says.
    Cursor,
}

impl Position {
    pub(super) fn of(config: &PipelineConfig, preset: Option<&dyn CdcPreset>) -> Self {
        match config.load.mode {
            LoadMode::IncrementalParameter if config.write_mode() == WriteMode::Append => Self::Marker,
            LoadMode::Full | LoadMode::IncrementalParameter => Self::None,
            LoadMode::IncrementalWatermark => Self::Watermark,
            LoadMode::IncrementalFiles => Self::Files,
            LoadMode::IncrementalCursor => Self::Cursor,
            LoadMode::Cdc if preset.is_some_and(CdcPreset::owns_position) => Self::Cursor,
            LoadMode::Cdc if config.has_watermark() => Self::Watermark,
            LoadMode::Cdc => Self::Files,
        }
    }

    /// What the source is told, and the state records.
    pub fn tracking(self) -> Tracking {
        match self {
            Self::None | Self::Marker => Tracking::None,
            Self::Watermark => Tracking::Watermark,
            Self::Files => Tracking::Files,
            Self::Cursor => Tracking::Cursor,
        }
    }

    /// Whether a run starts where the last one ended.
    pub fn is_incremental(self) -> bool {
        self.tracking() != Tracking::None
    }

    /// Refuses a source that cannot be followed in this way.
    pub(super) fn check_source(self, source: &dyn Source) -> Result<()> {
        if source.supports(self.tracking()) {
            return Ok(());
        }
        let (cannot, hint) = match self {
            Self::Files => ("load each file once", NEEDS_WATERMARK),
            Self::Cursor => ("keep a position of its own", "use a watermark, or a source such as `delta-cdf`"),
            Self::None | Self::Marker | Self::Watermark => (
                "be read without its own position",
                "use mode `incremental_cursor`, or mode `cdc` with the source's preset",
            ),
        };
        Err(Error::config(format!("`load.mode` does not fit the source, which cannot {cannot}")).with_hint(hint))
    }
}

pub(super) const NEEDS_WATERMARK: &str = "set `load.watermark_column`, in mode `incremental_watermark` or `cdc`";

impl Engine {
    /// How far below the mark the windows of this pipeline start.
    pub(super) fn overlap(&self, watermark_type: &str) -> Result<Mark> {
        overlap(&self.config.load, self.plugins.codec(watermark_type, &self.config.load)?.as_ref())
    }

    /// The floor once `read` is committed.
    pub(super) fn floor_after(&self, progress: &Progress, read: &Read) -> Result<Option<Mark>> {
        if read.step.demand.request.tracking != Tracking::Watermark {
            return Ok(progress.floor);
        }
        let tally = &read.scanned.tally;
        let watermark_type = tally.watermark_type.as_ref().or(progress.watermark_type.as_ref());
        let (Some(mark), Some(watermark_type)) = (progress.mark.max(tally.highest), watermark_type) else {
            return Ok(progress.floor);
        };
        // A shorter lookback alone is no reason to commit.
        if read.scanned.counts.loaded == 0 && read.scanned.runs.is_empty() && Some(mark) == progress.mark {
            return Ok(progress.floor);
        }
        let floor = match read.step.demand.thresholds.remember {
            // A file waits.
            Remember::Above(floor) => floor,
            _ => Some(mark.saturating_sub(self.overlap(watermark_type)?)),
        };
        Ok(progress.floor.max(floor))
    }

    /// `progress`, with the mark, the floor and the cursor moved past `read`. A range moves none of them.
    pub(super) fn advance(&self, progress: &Progress, read: &Read) -> Result<Progress> {
        let mut next = Progress { floor: self.floor_after(progress, read)?, ..progress.clone() };
        if read.step.demand.request.tracking == Tracking::Watermark {
            let tally = &read.scanned.tally;
            next.mark = progress.mark.max(tally.highest);
            next.watermark_type = tally.watermark_type.clone().or(next.watermark_type);
        }
        if let Some(cursor) = &read.next.cursor {
            next.cursor = Some(cursor.clone());
        }
        Ok(next)
    }
}
