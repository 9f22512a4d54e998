mod codecs;
mod fuzz;
mod guesses;
mod spark;
mod window;

use std::sync::Arc;

use arrow::array::{Array, StringArray};

use super::{CodecOptions, WatermarkCodec};
use crate::{Result, registry};

fn try_codec(name: &str, format: Option<&str>, zone: &str) -> Result<Arc<dyn WatermarkCodec>> {
    registry::codec(name, &CodecOptions { format: format.map(Into::into), timezone: Some(zone.into()) })
}

fn codec(name: &str, format: Option<&str>, zone: &str) -> Arc<dyn WatermarkCodec> {
    try_codec(name, format, zone).unwrap()
}

/// The canonical text of each value, or `null`.
fn marks(codec: &Arc<dyn WatermarkCodec>, column: &dyn Array) -> Vec<String> {
    codec.decode(column).unwrap().iter().map(|mark| mark.map_or("null".into(), |mark| codec.format(mark))).collect()
}

fn mark(codec: &Arc<dyn WatermarkCodec>, text: &str) -> String {
    marks(codec, &StringArray::from(vec![text])).remove(0)
}
