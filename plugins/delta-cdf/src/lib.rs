//! The `delta-cdf` source and the `delta_cdf` preset: following a Delta table by commit version.
//!
//! Linking this crate registers the plugins. It has no API of its own.

mod changes;
mod preset;
mod range;

use std::sync::Arc;

use highwater_core::config::PluginConfig;
use highwater_core::registry::Plugin;
use highwater_core::source::{ChunkStream, Cursor, Plan, PlanRequest, Purpose, ReadRequest, Source, Tracking};
use highwater_core::{Context, Error, ErrorKind, Result, async_trait, inventory};
use highwater_delta::internal::{FEED_COLUMNS, Head, Keep, Layout, Metadata, Table};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use changes::Changes;

const VERSION_COLUMN: &str = FEED_COLUMNS[1];
const TIMESTAMP_COLUMN: &str = FEED_COLUMNS[2];
/// The key in a cursor's data for the digest of the mark's commit. It may be absent.
const DIGEST: &str = "commit_digest";

inventory::submit! {
    Plugin::source::<Options>("delta-cdf", "The change feed of a Delta Lake table, by commit version", build)
        .with_catalog(|config| highwater_core::tables::folder_catalog(config, &["_delta_log"]))
        .with_example("type: delta-cdf\npath: lake/orders\n")
}

/// A Delta table that has `delta.enableChangeDataFeed` set.
#[derive(Deserialize, JsonSchema)]
struct Options {
    /// The table's folder.
    #[expect(dead_code, reason = "read as a location")]
    path: String,
    /// The first version whose changes a first run reads. Without it, the first run takes a snapshot.
    #[serde(default)]
    starting_version: Option<u64>,
}

fn build(config: &PluginConfig) -> Result<Arc<dyn Source>> {
    let Options { starting_version, .. } = config.parse()?;
    Ok(Arc::new(DeltaFeedSource { table: Table::new(config.location("path")?), starting_version }))
}

struct DeltaFeedSource {
    table: Table,
    starting_version: Option<u64>,
}

impl DeltaFeedSource {
    /// The first version to read, or `None` for a snapshot.
    async fn first_version(&self, request: &PlanRequest, head: &Head) -> Result<Option<u64>> {
        let (root, latest) = (self.table.root(), head.version);
        let Some(cursor) = &request.cursor else {
            // `verify` reads a copy's source afresh. The copy may have rows from before `starting_version`.
            let is_compared =
                request.purpose == Purpose::Look && request.identity.is_some() && request.preset.is_some();
            return match self.starting_version.filter(|_| !is_compared) {
                Some(first) if first > latest + 1 => {
                    Err(Error::data(format!("`starting_version` is {first}, and {root} is only at version {latest}"))
                        .with_hint("lower `source.starting_version`, or remove it to start from a snapshot"))
                }
                first => Ok(first),
            };
        };
        let position = cursor.position.as_deref().unwrap_or_default();
        let refuse = |why: String| {
            Error::state(why)
                .with_hint("set a version with `highwater state set`, or reload the target with `--full-refresh`")
        };
        match position.trim().parse::<u64>() {
            Ok(mark) if mark <= latest => {
                if let Some(applied) = cursor.data[DIGEST].as_str()
                    && self.table.commit_digest(mark).await?.is_some_and(|found| found != applied)
                {
                    return Err(refuse(format!(
                        "version {mark} of {root} is not the commit that was applied, so the table was rolled back"
                    )));
                }
                Ok(Some(mark + 1))
            }
            Ok(mark) => Err(refuse(format!("the mark is version {mark}, and {root} is only at version {latest}"))),
            Err(_) => Err(refuse(format!("the mark `{position}` is not a commit version of {root}"))),
        }
    }
}

#[async_trait]
impl Source for DeltaFeedSource {
    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let head = self.table.open_source(Keep::Head).await?.head;
        let mut plan = Plan::new(head.identity());
        if request.identity.as_ref().is_some_and(|identity| *identity != plan.identity) {
            return Ok(plan);
        }
        let root = self.table.root();
        if !head.metadata.has_change_feed() {
            return Err(Error::state(format!("the change feed of {root} is off")).with_hint(
                "set the table's property `delta.enableChangeDataFeed` to true, then run with `--full-refresh`; \
                 or read it as `type: delta` with a watermark",
            ));
        }
        plan.schema =
            Layout::of(&head.metadata).and_then(|layout| changes::schema(&layout)).map_err(|error| error.at(root))?;
        let first = self.first_version(request, &head).await?;
        let cursor = match &request.cursor {
            Some(cursor) if first > Some(head.version) => cursor.clone(),
            _ => Cursor::at(head.version).with_data(json!({ DIGEST: self.table.commit_digest(head.version).await? })),
        };
        let planned = match first {
            Some(first) => self.plan_range(ctx, request, first, &head).await?,
            None => self.plan_snapshot(request, &head).await?,
        };
        plan.shared = serde_json::to_value(planned.metadata)?;
        Ok(plan.with_splits(planned.splits).with_cursor(cursor))
    }

    async fn read(&self, _ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let changes: Changes = request.split.parse()?;
        let metadata = Metadata::deserialize(&request.shared[changes.metadata]).map_err(Error::internal)?;
        match changes.read(&self.table, &Layout::of(&metadata)?).await {
            Err(error) if error.kind() == ErrorKind::Io => match changes.piece.missing_file(&self.table).await {
                Ok(Some(file)) => {
                    Err(self.gap(format!("{file}, which version {} needs, was vacuumed", changes.version)))
                }
                _ => Err(error),
            },
            read => read,
        }
    }

    fn supports(&self, tracking: Tracking) -> bool {
        tracking == Tracking::Cursor
    }
}
