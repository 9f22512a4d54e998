//! Keeping the rows of splits that can be read only once, or only in this process.
//!
//! A task may run twice, and on another machine. So before any task starts, such splits are read in their order into the
//! scratch space, and the tasks are given splits that point there.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::Mutex;

use super::batches;
use super::runner::Worker;
use super::scan::{Goal, ScanJob};
use super::scratch::Scratch;
use crate::source::{Chunk, ChunkStream, Malformed, Reach, ReadRequest, Split, Spooled};
use crate::{Context, Error, Result, wire};

/// A preview stops spooling after so many rows more than it shows, since a filter may drop some.
const PREVIEW_MARGIN: usize = 10_000;

// The last byte of a spooled chunk. As the first, it would push a batch's values out of alignment.
const ROWS: u8 = 0;
const MALFORMED: u8 = 1;
const NOTE: u8 = 2;

pub(crate) struct Spool {
    tasks_run_elsewhere: bool,
    /// The chunks of each split that was read, or its failure, by its number. A plan may be scanned more than once.
    splits: Mutex<HashMap<u64, Result<Vec<Spooled>>>>,
}

impl Spool {
    pub fn new(tasks_run_elsewhere: bool) -> Self {
        Self { tasks_run_elsewhere, splits: Mutex::default() }
    }

    /// `splits`, of which those at the indices `wanted` can be read by any task.
    pub async fn fill<'a>(
        &self,
        ctx: &Context,
        worker: &Worker,
        job: &ScanJob,
        splits: &'a [Split],
        wanted: &[usize],
    ) -> Result<Cow<'a, [Split]>> {
        let mut rows_left = match job.goal {
            Goal::Preview(0) => 1,
            Goal::Preview(rows) => rows.saturating_add(PREVIEW_MARGIN),
            _ => usize::MAX,
        };
        let mut splits = Cow::Borrowed(splits);
        let mut known = self.splits.lock().await;
        for &index in wanted {
            let number = match splits[index].reach {
                Reach::Once(number) => number,
                Reach::Here(number) if self.tasks_run_elsewhere => number,
                _ => continue,
            };
            let chunks = match known.get(&number) {
                Some(chunks) => chunks.clone(),
                None => {
                    let types = batches::schema(&job.rules.hints(&job.seen));
                    let request =
                        ReadRequest { shared: job.shared.clone(), types, ..ReadRequest::new(splits[index].clone()) };
                    ctx.until_cancelled(record(ctx, worker, &request, &mut rows_left)).await?
                }
            };
            known.insert(number, chunks.clone());
            let chunks = chunks?;
            let split = &mut splits.to_mut()[index];
            split.bytes = Some(chunks.iter().map(|chunk| chunk.bytes).sum());
            split.reach = Reach::Spooled(chunks);
        }
        Ok(splits)
    }
}

async fn record(ctx: &Context, worker: &Worker, request: &ReadRequest, rows_left: &mut usize) -> Result<Vec<Spooled>> {
    let mut spooled = Vec::new();
    if *rows_left == 0 {
        return Ok(spooled);
    }
    let mut chunks = worker.plugins.source.read(ctx, request).await?;
    while *rows_left > 0
        && let Some(chunk) = chunks.next().await
    {
        ctx.check_cancelled()?;
        let chunk = chunk?;
        if let Chunk::Rows(batch) = &chunk {
            *rows_left = rows_left.saturating_sub(batch.num_rows());
        }
        spooled.push(put(&worker.scratch, &chunk).await?);
    }
    Ok(spooled)
}

async fn put(scratch: &Scratch, chunk: &Chunk) -> Result<Spooled> {
    let mut encoded = Vec::new();
    if let Chunk::Rows(batch) = chunk {
        let bytes = wire::expected_bytes(batch)?;
        if let Some(name) = scratch.put_batch(batch, bytes) {
            return Ok(Spooled { name, bytes: bytes as u64 });
        }
        encoded.reserve(bytes);
    }
    encode(chunk, &mut encoded)?;
    Ok(Spooled { bytes: encoded.len() as u64, name: scratch.put(encoded).await? })
}

async fn get(scratch: Arc<Scratch>, spooled: Spooled) -> Result<Chunk> {
    match scratch.get_batch(&spooled.name) {
        Some(batch) => Ok(Chunk::Rows(batch)),
        None => decode(scratch.get(&spooled.name, 0..spooled.bytes).await?),
    }
}

/// The chunks of a split, from the spool if they are there, and else from the source.
pub(super) async fn read(ctx: &Context, worker: &Worker, request: &ReadRequest) -> Result<ChunkStream> {
    let Reach::Spooled(chunks) = &request.split.reach else { return worker.plugins.source.read(ctx, request).await };
    let scratch = worker.scratch.clone();
    let spooled = futures::stream::iter(chunks.clone()).then(move |chunk| get(scratch.clone(), chunk)).boxed();
    Ok(worker.plugins.source.parse_spooled(ctx, request, spooled))
}

fn encode(chunk: &Chunk, encoded: &mut Vec<u8>) -> Result<()> {
    let kind = match chunk {
        Chunk::Rows(batch) => {
            wire::encode(batch, encoded)?;
            ROWS
        }
        Chunk::Malformed(record) => {
            serde_json::to_writer(&mut *encoded, record)?;
            MALFORMED
        }
        Chunk::Note(note) => {
            serde_json::to_writer(&mut *encoded, note)?;
            NOTE
        }
    };
    encoded.push(kind);
    Ok(())
}

fn decode(encoded: Bytes) -> Result<Chunk> {
    match encoded.split_last() {
        Some((&ROWS, batch)) => Ok(Chunk::Rows(wire::decode(encoded.slice_ref(batch))?)),
        Some((&MALFORMED, record)) => Ok(Chunk::Malformed(serde_json::from_slice::<Malformed>(record)?)),
        Some((&NOTE, note)) => Ok(Chunk::Note(serde_json::from_slice(note)?)),
        _ => Err(Error::internal("a spooled chunk is damaged")),
    }
}
