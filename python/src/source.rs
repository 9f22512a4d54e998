//! The `python` source: a function that the calling thread drives, a piece at a time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use futures::channel::oneshot;
use futures::{StreamExt, TryStreamExt, stream};
use highwater::config::{PipelineConfig, PluginConfig};
use highwater::registry::Plugin;
use highwater::schemars::JsonSchema;
use highwater::source::{
    Chunk, ChunkStream, Cursor, Finish, Next, Plan, PlanRequest, Purpose, ReadRequest, Source, Split, Tracking,
};
use highwater::{Context, Error, Pipeline, Result, async_trait, inventory};
use pyo3::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::borrowed;
use crate::call::Message;
use crate::from_json;
use crate::import::{ArrowStream, bytes_of};
use crate::records::{Parser, Records};

pub(crate) const TYPE: &str = "python";

/// How much a function will give is not known when it is planned. So a pass has this many splits, each of which takes
/// over where the last ended, and tasks share them. The last takes all that is left.
const PARTS: usize = 64;
const LEAST_PART_BYTES: usize = 2 << 20;
/// A part has at least one in so many of the bytes before it.
const PART_GROWTH: usize = 8;

inventory::submit! {
    Plugin::source::<Options>(TYPE, "A Python function, given to `highwater_etl.Pipeline`", build)
}

/// A Python function, given to `highwater_etl.Pipeline`.
#[derive(Deserialize, JsonSchema)]
#[schemars(crate = "highwater::schemars")]
struct Options {
    /// What the function reads, such as an account. A run refuses the state that was kept under another.
    #[serde(default)]
    identity: Option<String>,
}

/// The Python thread that has the function.
#[derive(Clone)]
pub(crate) struct Caller {
    pub function: String,
    pub outbox: Sender<Message>,
}

thread_local! {
    /// The registry gives a constructor nothing but its keys.
    static CALLER: RefCell<Option<Caller>> = const { RefCell::new(None) };
}

pub(crate) fn build_pipeline(config: PipelineConfig, caller: Option<Caller>) -> Result<Pipeline> {
    CALLER.set(caller);
    let pipeline = Pipeline::new(config);
    CALLER.set(None);
    pipeline
}

fn build(config: &PluginConfig) -> Result<Arc<dyn Source>> {
    let Some(caller) = CALLER.with_borrow(Clone::clone) else {
        let error = config.error("type", "a source of this type needs its function");
        return Err(error.with_hint("run it from Python: `highwater_etl.Pipeline.from_file(path, source=function)`"));
    };
    let identity = match config.parse::<Options>()?.identity {
        Some(identity) => format!("{TYPE}:{identity}"),
        None => TYPE.to_owned(),
    };
    Ok(Arc::new(PythonSource { caller, identity, passes: Mutex::default() }))
}

/// What the calling thread answers.
enum Answer {
    Records(Records),
    Batch(RecordBatch),
    /// The function has returned. `again` says that it has more to give after a commit.
    End {
        cursor: Option<Position>,
        again: bool,
    },
    Failed(Error),
}

/// The `position` and `data` of a [`Cursor`].
#[derive(Serialize, Deserialize)]
struct Position {
    position: Option<String>,
    data: Value,
}

impl Position {
    fn of(cursor: &Cursor) -> Self {
        Self { position: cursor.position.clone(), data: cursor.data.clone() }
    }

    fn into_cursor(self) -> Cursor {
        let mut cursor = Cursor::default().with_data(self.data);
        cursor.position = self.position;
        cursor
    }
}

/// The way to answer one message. If it is dropped unanswered, the run fails.
#[pyclass]
pub(crate) struct Reply(Option<oneshot::Sender<Answer>>);

impl Reply {
    fn send(&mut self, answer: Answer) {
        if let Some(sender) = self.0.take() {
            let _cancelled_meanwhile = sender.send(answer);
        }
    }
}

#[pymethods]
impl Reply {
    fn records(&mut self, text: &str, count: usize, origins: &str) -> PyResult<()> {
        self.send(Answer::Records(Records { text: text.into(), count, origins: from_json(origins)? }));
        Ok(())
    }

    /// Answers with the stream's next piece and counts its rows, or does neither if the stream has ended.
    fn piece_of(&mut self, py: Python<'_>, stream: &ArrowStream) -> PyResult<Option<usize>> {
        let Some(batch) = stream.next(py)? else { return Ok(None) };
        let rows = batch.num_rows();
        self.send(Answer::Batch(batch));
        Ok(Some(rows))
    }

    fn end(&mut self, cursor: &str, again: bool) -> PyResult<()> {
        self.send(Answer::End { cursor: from_json(cursor)?, again });
        Ok(())
    }

    fn fail(&mut self, error: &str) -> PyResult<()> {
        self.send(Answer::Failed(from_json(error)?));
        Ok(())
    }
}

impl Caller {
    async fn ask(&self, message: impl FnOnce(Reply) -> Message) -> Result<Answer> {
        let (sender, answer) = oneshot::channel();
        self.outbox.send(message(Reply(Some(sender)))).map_err(|_| Error::cancelled())?;
        match answer.await {
            Ok(Answer::Failed(error)) => Err(error),
            Ok(answer) => Ok(answer),
            Err(oneshot::Canceled) => Err(Error::cancelled()),
        }
    }

    fn name_row(&self, rows_before: u64) -> String {
        format!("{}, row {}", self.function, rows_before + 1)
    }
}

struct PythonSource {
    caller: Caller,
    identity: String,
    passes: Mutex<Vec<Arc<Pass>>>,
}

/// One call of the function.
struct Pass {
    caller: Caller,
    /// What the function is asked for, with the number of the pass.
    request: Value,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    rows: u64,
    bytes: usize,
    /// The rows before each part that has been begun.
    starts: BTreeMap<usize, u64>,
    /// The rows before each record that was malformed.
    malformed: BTreeSet<u64>,
    end: Option<Next>,
}

#[derive(Serialize, Deserialize)]
struct Part {
    pass: usize,
    index: usize,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pass {
    /// The bytes of the pass at which the part that begins now is full.
    fn begin(&self, part: usize) -> Result<usize> {
        let mut progress = lock(&self.progress);
        let (rows, bytes) = (progress.rows, progress.bytes);
        if progress.starts.insert(part, rows).is_some() {
            return Err(Error::internal("a part of a Python source was read twice"));
        }
        Ok(if part + 1 == PARTS { usize::MAX } else { bytes + LEAST_PART_BYTES.max(bytes / PART_GROWTH) })
    }

    fn has_more(&self, full_at: usize) -> bool {
        let progress = lock(&self.progress);
        progress.end.is_none() && progress.bytes < full_at
    }

    async fn pull(&self, full_at: usize) -> Result<Option<RecordBatch>> {
        if !self.has_more(full_at) {
            return Ok(None);
        }
        let answer = self.caller.ask(|reply| Message::Pull(self.request.clone(), reply)).await?;
        let mut progress = lock(&self.progress);
        let batch = match answer {
            Answer::Records(records) => records.into_batch(progress.rows)?,
            Answer::Batch(batch) => borrowed::borrow(&batch)?,
            Answer::End { cursor, again } => {
                progress.end = Some(Next::new(cursor.map(Position::into_cursor)).again(again));
                return Ok(None);
            }
            Answer::Failed(error) => return Err(error),
        };
        progress.rows += batch.num_rows() as u64;
        progress.bytes += bytes_of(&batch)?;
        Ok(Some(batch))
    }

    fn parse(&self, parser: &mut Parser, chunk: Chunk) -> Result<Vec<Chunk>> {
        let Chunk::Rows(batch) = chunk else { return Ok(vec![chunk]) };
        parser.parse(borrowed::take_over(batch).map_err(|error| error.at(&self.caller.function))?, |rows_before| {
            lock(&self.progress).malformed.insert(rows_before);
            self.caller.name_row(rows_before)
        })
    }
}

impl PythonSource {
    fn pass(&self, part: &Part) -> Result<Arc<Pass>> {
        lock(&self.passes).get(part.pass).cloned().ok_or_else(|| Error::internal("a split of another source was given"))
    }
}

#[async_trait]
impl Source for PythonSource {
    async fn plan(&self, _ctx: &Context, request: &PlanRequest) -> Result<Plan> {
        let mut passes = lock(&self.passes);
        let (pass, window) = (passes.len(), request.window.clone().unwrap_or_default());
        let asked = json!({
            "pass": pass,
            "watermark_type": window.watermark_type,
            "after": window.after.map(|mark| mark.to_string()),
            "through": window.through.map(|mark| mark.to_string()),
            "cursor": request.cursor.as_ref().map(Position::of),
            "columns": request.columns,
            "keeps_cursor": request.tracking == Tracking::Cursor,
            "commits": request.purpose == Purpose::Load,
        });
        passes.push(Arc::new(Pass { caller: self.caller.clone(), request: asked, progress: Mutex::default() }));
        // Of two changes to a key that are otherwise tied, the later wins. A snapshot must not have a key twice.
        let is_snapshot = request.tracking == Tracking::None && request.window.is_none();
        let split = |index| {
            let mut split = Split::new(&self.caller.function);
            if !is_snapshot {
                split = split.with_position(TYPE, index as u64);
            }
            split.read_once().with_data(&Part { pass, index })
        };
        Ok(Plan::new(&self.identity).with_splits((0..PARTS).map(split).collect::<Result<Vec<_>>>()?))
    }

    async fn read(&self, _ctx: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let part: Part = request.split.parse()?;
        let pass = self.pass(&part)?;
        let full_at = pass.begin(part.index)?;
        let next = move |pass: Arc<Pass>| async move {
            let batch = pass.pull(full_at).await?;
            Ok(batch.map(|batch| (Chunk::Rows(batch), pass)))
        };
        Ok(stream::try_unfold(pass, next).boxed())
    }

    fn parse_spooled(&self, ctx: &Context, request: &ReadRequest, chunks: ChunkStream) -> ChunkStream {
        let pass = request.split.parse().and_then(|part| self.pass(&part));
        let mut parser = Parser::new(ctx, request);
        let parse = move |chunk: Result<Chunk>| {
            let parsed = pass.clone()?.parse(&mut parser, chunk?)?;
            Ok::<_, Error>(stream::iter(parsed).map(Ok))
        };
        chunks.map(parse).try_flatten().boxed()
    }

    async fn finish(&self, _ctx: &Context, finish: &Finish<'_>) -> Result<Next> {
        let first = finish.plan.splits.first().ok_or_else(|| Error::internal("a plan has lost its splits"))?;
        let pass = self.pass(&first.parse()?)?;
        let end = lock(&pass.progress).end.clone();
        match finish.request.tracking {
            Tracking::Cursor => end.ok_or_else(|| Error::internal("a Python source was not read to its end")),
            _ => Ok(Next::default()),
        }
    }

    async fn committed(&self, _ctx: &Context, cursor: Option<&Cursor>) -> Result<()> {
        let Some(cursor) = cursor else { return Ok(()) };
        self.caller.ask(|reply| Message::Committed(json!(Position::of(cursor)), reply)).await.map(drop)
    }

    fn supports(&self, tracking: Tracking) -> bool {
        matches!(tracking, Tracking::None | Tracking::Watermark | Tracking::Cursor)
    }

    async fn locate(&self, _ctx: &Context, request: &ReadRequest, row: u64) -> Option<String> {
        let part: Part = request.split.parse().ok()?;
        let pass = self.pass(&part).ok()?;
        let progress = lock(&pass.progress);
        let start = *progress.starts.get(&part.index)?;
        let mut rows_before = start + row;
        for &malformed in progress.malformed.range(start..) {
            if malformed <= rows_before {
                rows_before += 1;
            }
        }
        Some(self.caller.name_row(rows_before))
    }
}
