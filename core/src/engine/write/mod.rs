//! What a pass does with the rows that it has read. Each kind of write has a file, and [`guards`] holds for them all.

mod append;
mod deletes;
mod guards;
mod history;
mod merge;
mod replace_all;
mod replace_range;
mod shared_target;

use arrow::datatypes::Fields;

pub(super) use append::remember;
pub(crate) use merge::Merge;
pub(super) use merge::are_unique;
pub(super) use replace_range::{RemoveRangeJob, cannot_replace, watermark_in_target};

use super::RunOptions;
use super::pass::{Pass, Read};
use super::position::Position;
use super::scan::{Goal, Scanned, Staging};
use super::stager::Destination;
use crate::cdc::CdcPreset;
use crate::config::{PipelineConfig, WriteMode};
use crate::sink::Receipt;
use crate::source::Plan;
use crate::state::remembered::Remembered;
use crate::types::storable_fields;
use crate::{Result, RowCounts, TargetCounts};

#[derive(Debug, Clone)]
pub(crate) enum Write {
    /// Adds the rows.
    Append,
    /// Puts the rows in the place of all that the target has.
    ReplaceAll,
    /// Puts the rows in the place of those that the target has in the run's range.
    ReplaceRange,
    /// Inserts, updates and deletes by key.
    Merge(Merge),
}

/// A write that is staged.
pub(super) struct Written {
    /// The target's columns afterwards.
    pub fields: Fields,
    pub receipts: Vec<Receipt>,
    /// What became of the rows that were read.
    pub rows: RowCounts,
    pub counts: TargetCounts,
    /// What was remembered before, and what this write adds.
    pub remembered: Remembered,
    /// It has looked for deleted rows.
    pub swept: bool,
}

impl Write {
    pub(super) fn of(config: &PipelineConfig, position: Position, preset: Option<&dyn CdcPreset>) -> Self {
        match config.write_mode() {
            WriteMode::Append if position == Position::Marker => Self::ReplaceRange,
            WriteMode::Append => Self::Append,
            WriteMode::Overwrite => Self::ReplaceAll,
            WriteMode::Merge | WriteMode::History => Self::Merge(Merge::of(config, position, preset)),
        }
    }

    /// The write of a run with these options. A merge stays one: in a refresh it merges into nothing.
    pub(super) fn with_options(&self, options: &RunOptions) -> Self {
        match self {
            Self::Append | Self::ReplaceRange if options.full_refresh => Self::ReplaceAll,
            Self::Append if options.has_range() => Self::ReplaceRange,
            other => other.clone(),
        }
    }

    /// Whether it needs the sink's [`Editor`](crate::sink::Editor).
    pub(super) fn edits(&self) -> bool {
        matches!(self, Self::ReplaceRange | Self::Merge(_))
    }
}

impl Pass<'_> {
    /// Where the scan puts its rows.
    pub(super) async fn goal(&self, plan: &Plan) -> Result<Goal> {
        if let Some(comparing) = self.comparing {
            return Ok(Goal::Compare(comparing.clone()));
        }
        if let Write::Merge(merge) = &self.kind.write {
            return Ok(Goal::Merge(merge.fold(self, plan).await?));
        }
        let replaces_rows = matches!(self.kind.write, Write::ReplaceRange) && self.target.has_rows;
        Ok(Goal::Stage(Staging {
            destination: self.destination(),
            uniform_files: self.target.uniform_files,
            checks_stored_watermark: replaces_rows,
            records_changes: replaces_rows && self.target.records_changes,
        }))
    }

    fn destination(&self) -> Destination {
        Destination { snapshot: self.target.snapshot.clone(), kind: self.write_kind() }
    }

    pub(super) async fn write(&self, read: &Read) -> Result<Written> {
        let mut written = match &self.kind.write {
            Write::Append => append::write(self, read)?,
            Write::ReplaceAll => replace_all::write(self, read).await?,
            Write::ReplaceRange => replace_range::write(self, read).await?,
            Write::Merge(merge) => merge.write(self, read).await?,
        };
        if self.kind.is_refresh {
            written.counts.deleted = self.target_rows().await?.unwrap_or(0);
        }
        self.check_written(read, &written).await?;
        self.widen_old_rows(&written.fields, &mut written.receipts).await?;
        Ok(written)
    }

    /// How many rows the target has, if the sink can tell.
    async fn target_rows(&self) -> Result<Option<u64>> {
        self.engine.plugins.sink.count_rows(self.ctx, self.target).await
    }

    /// Whether none of the target's rows stay.
    pub(super) fn replaces_all(&self) -> bool {
        self.kind.is_refresh || matches!(self.kind.write, Write::ReplaceAll)
    }

    /// The target's columns with those of the rows. Rows that are not loaded add none to a table that exists.
    pub(super) fn fields(&self, scanned: &Scanned) -> Result<Fields> {
        let staged = scanned.shape.staged();
        let Some(existing) = self.target.schema.as_deref() else { return Ok(staged) };
        let takes_new_columns = self.kind.is_refresh && !staged.is_empty();
        if scanned.counts.loaded == 0 && !takes_new_columns {
            let existing = storable_fields(existing.fields())?;
            // The keys of rows that a filter removes have the types of the scan.
            return Ok(if scanned.runs.is_empty() { existing } else { scanned.widening.applied_to(&existing) });
        }
        if !self.kind.is_refresh {
            self.engine.check_schema(scanned, existing)?;
        }
        Ok(staged)
    }
}
