//! `load.detect_deletes`, which is a switch or a map.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::DeleteAction;

/// How rows that were deleted from the source are found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct DetectDeletes {
    /// Look only if the last look was this long ago, such as `6h`. The default is to look in each run.
    pub every: Option<String>,
    /// What to do with a row whose key is gone.
    pub action: DeleteAction,
    /// Refuse to delete more than this share of the target at once, if that is more than 1,000 rows.
    pub max_share: f64,
}

impl Default for DetectDeletes {
    fn default() -> Self {
        Self { every: None, action: DeleteAction::default(), max_share: 0.25 }
    }
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes what may be written")]
pub(super) enum SwitchOrMap {
    Switch(bool),
    Map(DetectDeletes),
}

/// An untagged enum would lose the place of a mistake inside the map.
pub(super) fn switch_or_map<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<DetectDeletes>, D::Error> {
    struct Either;

    impl<'de> Visitor<'de> for Either {
        type Value = Option<DetectDeletes>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("true, false or a map")
        }

        fn visit_bool<E: Error>(self, is_on: bool) -> Result<Self::Value, E> {
            Ok(is_on.then(DetectDeletes::default))
        }

        fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            DetectDeletes::deserialize(MapAccessDeserializer::new(map)).map(Some)
        }
    }

    deserializer.deserialize_any(Either)
}
