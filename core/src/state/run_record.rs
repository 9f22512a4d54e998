//! What a pipeline notes of its runs, beside its state. It is no part of any commit, and losing it is harmless.

use chrono::{DateTime, Utc};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};

use super::Owner;
use crate::storage::Location;
use crate::{Context, Error, Result, codes};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunRecord {
    /// When the last run began that looked for deleted rows.
    pub deletes_detected_at: Option<DateTime<Utc>>,
}

fn location(owner: Owner) -> Option<Location> {
    let name = format!("{:016x}.json", xxhash_rust::xxh3::xxh3_64(owner.config.name.as_bytes()));
    Some(owner.plugins.sink.run_records()?.join(&name))
}

impl RunRecord {
    /// One that is missing or cannot be read is empty.
    pub async fn load(ctx: &Context, owner: Owner<'_>) -> Result<Self> {
        let read = async {
            let file = location(owner)?;
            let found = file.store().ok()?.get(file.path()).await.ok()?;
            serde_json::from_slice(&found.bytes().await.ok()?).ok()
        };
        Ok(ctx.until_cancelled(read).await?.unwrap_or_default())
    }

    pub async fn save(&self, ctx: &Context, owner: Owner<'_>) {
        let Some(file) = location(owner) else { return };
        let saved = async { Ok::<_, Error>(file.store()?.put(file.path(), serde_json::to_vec(self)?.into()).await?) };
        if let Err(error) = saved.await {
            ctx.warn_as(codes::RUN_RECORD_FAILED, format!("{file} could not be written: {}", error.message()));
        }
    }
}
