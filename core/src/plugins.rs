//! The plugin instances that a pipeline runs with.

use std::sync::Arc;

use crate::cdc::{CdcPreset, Operation, OperationColumn};
use crate::config::{Cdc, Load};
use crate::sink::{Editor, Sink};
use crate::source::Source;
use crate::watermark::{CodecOptions, WatermarkCodec};
use crate::{Error, Result, registry};

/// The key of the SQL that gives each row's operation, and the name of the column in which the preset finds its values.
pub(crate) const OPERATION_EXPRESSION: &str = "load.cdc.operation_expression";

/// What tasks need. On an executor it is built again from the pipeline's config.
#[derive(Clone)]
pub(crate) struct Plugins {
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    /// An embedder's instance, which stands for `watermark_type`.
    pub codec: Option<Arc<dyn WatermarkCodec>>,
}

impl Plugins {
    pub fn codec(&self, watermark_type: &str, load: &Load) -> Result<Arc<dyn WatermarkCodec>> {
        let options = CodecOptions::of(load);
        self.codec.clone().map_or_else(|| registry::codec(watermark_type, &options), Ok)
    }

    pub fn editor(&self) -> Result<&dyn Editor> {
        self.sink.editor().ok_or_else(|| {
            Error::config("this `target.type` can only append and overwrite, but a merge, a backfill or a quarantine has to replace rows")
                .with_hint("use a Delta table")
        })
    }
}

/// The convention that `cdc` names or spells out.
pub(crate) fn preset(cdc: &Cdc) -> Result<Arc<dyn CdcPreset>> {
    if let Some(name) = &cdc.preset {
        return registry::preset(name);
    }
    let column = OperationColumn::new(cdc.operation_column.as_deref().unwrap_or(OPERATION_EXPRESSION))
        .map(Operation::Insert, &cdc.insert_value)
        .map(Operation::Update, &cdc.update_value)
        .map(Operation::Delete, &cdc.delete_value)
        .map(Operation::Ignore, &cdc.ignore_value);
    Ok(Arc::new(column))
}
