//! A source that owns its position: an HTTP API that is paged by an opaque token.
//!
//! The token commits with the rows, so a run that fails resumes at the first page that did not land.
//! Run it with `cargo run --example paginated_api`.

mod mock;

use std::sync::Arc;

use highwater::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use highwater::config::PluginConfig;
use highwater::registry::Plugin;
use highwater::schemars::JsonSchema;
use highwater::source::{
    self, ChunkStream, Cursor, Finish, Next, Plan, PlanRequest, ReadRequest, Source, Split, Tracking,
};
use highwater::testing::{SourceCase, check_source};
use highwater::{Context, Error, Pipeline, Result, async_trait, inventory, registry};
use serde::{Deserialize, Serialize};

/// Each commit holds this many pages at most, which bounds what a failure has to fetch again.
const PAGES_PER_COMMIT: usize = 2;

inventory::submit! {
    Plugin::source::<Options>("orders-api", "Orders from a shop's HTTP API", build).with_secrets(&["api_key"])
}

#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "highwater::schemars")]
struct Options {
    /// The address of the list of orders.
    url: String,
    /// The key to sign in with.
    api_key: String,
}

fn build(config: &PluginConfig) -> Result<Arc<dyn Source>> {
    // The mock is on this machine, where no proxy can reach it.
    let client = reqwest::Client::builder().no_proxy().build().map_err(Error::internal)?;
    Ok(Arc::new(OrdersApi { options: config.parse()?, client }))
}

#[derive(Deserialize)]
struct Page {
    orders: Vec<Order>,
    /// Asks for the orders after these, now or later.
    next_token: String,
    has_more: bool,
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    item: String,
}

struct OrdersApi {
    options: Options,
    client: reqwest::Client,
}

impl OrdersApi {
    async fn fetch(&self, ctx: &Context, token: Option<&str>) -> Result<Page> {
        let request = self.client.get(&self.options.url).bearer_auth(&self.options.api_key).query(&[("after", token)]);
        let body = async { request.send().await?.error_for_status()?.bytes().await };
        let body = ctx.until_cancelled(body).await?;
        Ok(serde_json::from_slice(&body.map_err(Error::io)?)?)
    }
}

#[async_trait]
impl Source for OrdersApi {
    fn supports(&self, tracking: Tracking) -> bool {
        tracking == Tracking::Cursor
    }

    /// The last page may grow, so a token alone does not fix a split's rows. The split holds the page itself.
    async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let mut plan = Plan::new(&self.options.url);
        let mut token = request.cursor.as_ref().and_then(|cursor| cursor.position.clone());
        for number in 1..=PAGES_PER_COMMIT {
            let page = self.fetch(ctx, token.as_deref()).await?;
            if !page.orders.is_empty() {
                plan.splits.push(Split::new(format!("page {number}")).with_data(&page.orders)?);
            }
            token = Some(page.next_token);
            plan.shared = page.has_more.into();
            if !page.has_more {
                break;
            }
        }
        plan.cursor = token.map(Cursor::at);
        Ok(plan)
    }

    async fn read(&self, _ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let orders: Vec<Order> = request.split.parse()?;
        let id: ArrayRef = Arc::new(Int64Array::from_iter_values(orders.iter().map(|order| order.id)));
        let item: ArrayRef = Arc::new(StringArray::from_iter_values(orders.iter().map(|order| &order.item)));
        Ok(source::batches([RecordBatch::try_from_iter([("id", id), ("item", item)])?]))
    }

    async fn finish(&self, _ctx: &Context, finish: &Finish<'_>) -> Result<Next> {
        let has_more = finish.plan.shared == true;
        Ok(finish.as_planned()?.again(has_more))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let shop = mock::Shop::open(45)?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("orders.yaml");
    let source = format!("source: {{type: orders-api, url: '{}', api_key: {}}}", shop.url(), mock::API_KEY);
    std::fs::write(&file, source + "\nload: {mode: incremental_cursor}\ntarget: {path: lake/orders}")?;
    let pipeline = Pipeline::from_file(&file)?;

    shop.fail_from(Some(30));
    let failed = pipeline.run_with(Default::default()).await;
    println!("the shop went down after {} orders had landed", failed.target.inserted);
    assert!(failed.error.is_some() && failed.target.inserted == 20);

    shop.fail_from(None);
    for (added, expected) in [(0, 25), (3, 3), (0, 0)] {
        shop.add(added);
        let report = pipeline.run().await?;
        println!(
            "loaded {} orders in {} commits, up to {:?}",
            report.rows.loaded, report.commits, report.watermark.new
        );
        assert_eq!(report.rows.loaded, expected);
    }

    let case = SourceCase::new(48).with_addition(12, || shop.add(12));
    check_source(|| registry::source(&pipeline.config().source), case).await
}
