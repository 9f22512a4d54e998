//! The generic engine: it knows the traits, and no plugin.
//!
//! A [run](run) is one or more [passes](pass), each of which plans, [scans](scan), perhaps [merges](merge), and commits.

mod backfill;
mod batches;
mod compact;
mod findings;
mod fingerprint;
mod merge;
mod outputs;
mod pass;
mod planning;
mod plugins;
mod quarantine;
mod remembered;
mod remote;
mod run;
mod runner;
mod scan;
mod scratch;
mod shape;
mod stager;
mod start;
mod steps;
mod stored_watermark;
mod survey;
mod threads;
mod transform;
mod typed_watermark;
pub(crate) mod wire;

use std::sync::Arc;

use arrow::datatypes::Fields;

pub(crate) use compact::compact;
pub(crate) use plugins::Plugins;
pub(crate) use remembered::Remembered;
pub(crate) use remote::serve;
pub(crate) use run::run;
pub(crate) use survey::{preview, survey};
pub(crate) use threads::spawn;
pub(crate) use typed_watermark::{REDEFINE_HINT, type_unknown};

use self::transform::{Sql, Transformer};
use crate::Result;
use crate::cdc::CdcPreset;
use crate::cluster::Cluster;
use crate::config::{LoadMode, OnDelete, OnMalformed, OnNoMatchSource, PipelineConfig, WriteMode};
use crate::sink::Sink;
use crate::source::Tracking;
use crate::state::Progress;
use crate::storage::Location;
use crate::store::HwmStore;
use crate::{Error, registry};

/// A checked pipeline with its plugins.
pub(crate) struct Engine {
    pub config: PipelineConfig,
    pub plugins: Plugins,
    pub store: Option<Arc<dyn HwmStore>>,
    /// How its state knows what is new. `None` if it keeps no position.
    pub tracking: Tracking,
    /// The folders that it writes.
    pub outputs: Vec<Location>,
    quarantine: Option<Arc<dyn Sink>>,
    cluster: Option<Arc<dyn Cluster>>,
    preset: Option<Arc<dyn CdcPreset>>,
    /// `source.columns`.
    declared: Fields,
    on_malformed: OnMalformed,
    /// An expression reads `_row`.
    numbers_rows: bool,
}

impl Engine {
    /// Checks what only the plugins together can tell. It does no I/O but to resolve local links.
    pub fn new(config: PipelineConfig, plugins: Plugins, store: Option<Arc<dyn HwmStore>>) -> Result<Self> {
        let load = &config.load;
        let preset = load.cdc.as_ref().map(plugins::preset).transpose()?;
        let has_watermark = load.watermark_column.is_some() || load.watermark_expression.is_some();
        let tracking = match load.mode {
            LoadMode::Full | LoadMode::IncrementalParameter => Tracking::None,
            LoadMode::IncrementalCursor => Tracking::Cursor,
            LoadMode::Cdc if preset.as_ref().is_some_and(|preset| preset.owns_position()) => Tracking::Cursor,
            LoadMode::IncrementalFiles => Tracking::Files,
            LoadMode::Cdc if !has_watermark => Tracking::Files,
            LoadMode::IncrementalWatermark | LoadMode::Cdc => Tracking::Watermark,
        };
        if !plugins.source.supports(tracking) {
            let (cannot, hint) = match tracking {
                Tracking::Files => {
                    ("load each file once", "set `load.watermark_column`, in mode `incremental_watermark` or `cdc`")
                }
                Tracking::Cursor => ("keep a position of its own", "use a watermark, or a source such as `delta-cdf`"),
                _ => (
                    "be read without its own position",
                    "use mode `incremental_cursor`, or mode `cdc` with the source's preset",
                ),
            };
            let error =
                Error::config(format!("`load.mode` does not fit the source, which cannot {cannot}")).with_hint(hint);
            return Err(config.origins.blame(&["load.mode"], error));
        }
        if config.write_mode() == WriteMode::Merge || load.mode == LoadMode::IncrementalParameter {
            plugins.editor().map_err(|error| config.origins.blame(&["target.type"], error))?;
        }
        let own_sql = load.watermark_expression.as_ref().filter(|_| !plugins.source.evaluates_expression());
        let expression = own_sql.map(|sql| Sql::new("load.watermark_expression", sql)).transpose();
        let expression = expression.map_err(|error| config.origins.blame(&["load.watermark_expression"], error))?;
        let sequence = load.cdc.iter().flat_map(|cdc| &cdc.sequence_columns);
        let numbers_rows = Transformer::new(&config.transform, &[])?.reads("_row")
            || expression.is_some_and(|sql| sql.reads("_row"))
            || sequence.chain(&load.watermark_column).any(|name| name.eq_ignore_ascii_case("_row"));
        let quarantine = config.quarantine.as_ref().map(registry::sink).transpose()?;
        if let Some(sink) = &quarantine {
            Plugins { sink: sink.clone(), ..plugins.clone() }.editor().map_err(|error| error.at("`quarantine`"))?;
        }
        Ok(Self {
            cluster: config.runtime.cluster.as_deref().map(registry::cluster).transpose()?,
            declared: config.source.declared()?.fields().clone(),
            on_malformed: config.source.on_malformed()?,
            outputs: outputs::of(&config)?,
            config,
            plugins,
            store,
            tracking,
            quarantine,
            preset,
            numbers_rows,
        })
    }

    /// Whether the target has a column that marks deleted rows.
    fn flags_deletes(&self) -> bool {
        let by_cdc = self.config.load.cdc.as_ref().is_some_and(|cdc| cdc.on_delete == OnDelete::SoftDelete);
        by_cdc || self.config.write.on_no_match_source == OnNoMatchSource::SoftDelete
    }

    /// The mark in canonical text.
    pub fn mark_text(&self, progress: &Progress) -> Result<Option<String>> {
        let (Some(mark), Some(name)) = (progress.mark, &progress.watermark_type) else { return Ok(None) };
        Ok(Some(self.plugins.codec(name, &self.config.load)?.format(mark)))
    }

    /// The mark, or the position of a source that owns one.
    pub fn position(&self, progress: &Progress) -> Result<Option<String>> {
        match self.tracking {
            Tracking::Cursor => Ok(progress.cursor.as_ref().and_then(|cursor| cursor.position.clone())),
            _ => self.mark_text(progress),
        }
    }
}
