//! The watermark column as the target holds it.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::batches;
use crate::Result;
use crate::config::PipelineConfig;
use crate::types::{self, storable_fields};

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredWatermark {
    /// The target's top-level column that is, or holds, the watermark.
    #[serde(with = "crate::state::fields")]
    column: Fields,
    /// The watermark's dotted path in the target.
    pub path: String,
}

impl StoredWatermark {
    /// Finds it in a target with this schema, if `load.watermark_column` is written with its values unchanged.
    pub fn find(config: &PipelineConfig, schema: &Schema) -> Result<Option<Self>> {
        let Some(source) = &config.load.watermark_column else { return Ok(None) };
        let splits = source.match_indices('.').map(|(dot, _)| source.split_at(dot));
        let found = [(source.as_str(), "")].into_iter().chain(splits).find_map(|(head, rest)| {
            let field = schema.fields()[types::position(schema.fields(), config.transform.output_of(head)?)?].clone();
            let path = format!("{}{rest}", field.name());
            types::field(schema, &path).map(|_| (field, path))
        });
        found.map(|(field, path)| Ok(Self { column: storable_fields(&vec![field].into())?, path })).transpose()
    }

    /// What to read of the target to get it.
    pub fn schema(&self) -> SchemaRef {
        batches::schema(&self.column)
    }

    /// Its values in `rows`, which have the target's columns or only those of [`schema`](Self::schema).
    pub fn values(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        types::column(rows, &self.path).ok_or_else(|| types::missing("watermark column", &self.path, rows.schema_ref()))
    }
}
