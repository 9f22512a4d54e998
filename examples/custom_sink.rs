//! A sink of one's own: Arrow IPC files, and numbered manifests that say which of them make the table.
//!
//! A manifest also holds each pipeline's state, so creating it commits rows and state at once.
//! Run it with `cargo run --example custom_sink`.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater::arrow::array::RecordBatch;
use highwater::arrow::ipc::reader::StreamReader;
use highwater::arrow::ipc::writer::StreamWriter;
use highwater::bytes::Bytes;
use highwater::config::PluginConfig;
use highwater::futures::TryStreamExt;
use highwater::object_store::{self, ObjectStoreExt, PutMode};
use highwater::sink::{BatchStream, Commit, Receipt, Sink, StageRequest, Target, WriteKind};
use highwater::storage::Location;
use highwater::{Context, Error, Pipeline, Result, async_trait, testing};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    number: u64,
    files: Vec<String>,
    states: BTreeMap<String, String>,
}

struct ArrowFolder(Location);

impl ArrowFolder {
    async fn get(&self, name: &str) -> Result<Bytes> {
        Ok(self.0.store()?.get(self.0.join(name).path()).await?.bytes().await?)
    }

    async fn create(&self, name: &str, content: Bytes) -> Result<()> {
        match self.0.store()?.put_opts(self.0.join(name).path(), content.clone().into(), PutMode::Create.into()).await {
            // A request that the client repeated may meet its own first try, and that is no conflict.
            Err(object_store::Error::AlreadyExists { .. }) if self.get(name).await? == content => Ok(()),
            Err(object_store::Error::AlreadyExists { .. }) => Err(Error::conflict("another run committed first")),
            other => Ok(other.map(drop)?),
        }
    }

    async fn latest(&self) -> Result<Manifest> {
        let all: Vec<_> = self.0.store()?.list(Some(self.0.join("manifests").path())).try_collect().await?;
        match all.iter().filter_map(|manifest| manifest.location.filename()?.parse::<u64>().ok()).max() {
            Some(number) => Ok(serde_json::from_slice(&self.get(&format!("manifests/{number}")).await?)?),
            None => Ok(Manifest::default()),
        }
    }

    /// What a reader of the table does.
    async fn rows(&self) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for file in self.latest().await?.files {
            batches.extend(StreamReader::try_new(&*self.get(&file).await?, None)?.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(batches)
    }
}

#[async_trait]
impl Sink for ArrowFolder {
    async fn inspect(&self, _ctx: &Context, pipeline: &str) -> Result<Target> {
        let mut manifest = self.latest().await?;
        let mut target = Target::default();
        target.snapshot = serde_json::to_value(&manifest)?;
        target.has_rows = !manifest.files.is_empty();
        target.state = manifest.states.remove(pipeline).map(Bytes::from);
        target.other_pipelines = manifest.states.into_keys().collect();
        Ok(target)
    }

    /// Writes a file for each batch. No reader sees a file that no manifest names.
    async fn stage(&self, _ctx: &Context, request: &StageRequest, mut batches: BatchStream) -> Result<Receipt> {
        let mut files = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 {
                let mut writer = StreamWriter::try_new(Vec::new(), &request.schema)?;
                writer.write(&batch)?;
                let name = format!("data/{:032x}.arrows", fastrand::u128(..));
                self.create(&name, writer.into_inner()?.into()).await?;
                files.push(name);
            }
        }
        Receipt::new(&files)
    }

    /// Builds on the manifest that was inspected, so any commit since then has taken the next number.
    async fn commit(&self, _ctx: &Context, commit: &Commit) -> Result<()> {
        let mut manifest = Manifest::deserialize(&commit.target.snapshot)?;
        manifest.number += 1;
        match commit.kind {
            WriteKind::Append => {}
            WriteKind::Overwrite | WriteKind::Refresh => manifest.files.clear(),
            other => return Err(Error::config(format!("this sink cannot commit {other:?}"))),
        }
        for receipt in &commit.receipts {
            manifest.files.extend(receipt.parse::<Vec<String>>()?);
        }
        if let Some(state) = &commit.state {
            let document = String::from_utf8(state.document.to_vec()).map_err(Error::internal)?;
            manifest.states.insert(commit.pipeline.clone(), document);
        }
        self.create(&format!("manifests/{}", manifest.number), serde_json::to_vec(&manifest)?.into()).await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let open = |name: &str| Location::parse(name, folder.path(), BTreeMap::new()).map(ArrowFolder);
    testing::check_sink(|name| Ok(Arc::new(open(name)?)), async |name| open(name)?.rows().await).await?;

    let orders = folder.path().join("orders.jsonl");
    let pipeline = Pipeline::builder("orders")
        .source(PluginConfig::new("jsonfile").with("path", orders.to_string_lossy()))
        .watermark("id")
        .sink_instance(Arc::new(open("orders")?))
        .build()?;
    for count in [2, 5, 5] {
        std::fs::write(&orders, (1..=count).map(|id| format!("{{\"id\": {id}}}\n")).collect::<String>())?;
        let report = pipeline.run().await?;
        let rows: usize = open("orders")?.rows().await?.iter().map(RecordBatch::num_rows).sum();
        println!("loaded {} rows, and the table has {rows}", report.rows.loaded);
        assert!(rows == count && report.exactly_once);
    }
    Ok(())
}
