//! The kit passes a sound plugin, and catches each of these faults.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use arrow::array::{Array, AsArray, Decimal128Array, Int64Array, RecordBatch, StringArray};
use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;

use super::*;
use crate::Context;
use crate::sink::{BatchStream, Commit, Receipt, Sink, StageRequest, Target, WriteKind};
use crate::source::{self, ChunkStream, Cursor, Plan, PlanRequest, ReadRequest, Source, Split, Tracking};
use crate::store::{Expected, HwmStore, StoredState};
use crate::watermark::{Mark, WatermarkCodec};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    DropsNulls,
    DropsTheUpperBound,
    RepeatsTheLastRow,
    KeepsNoLedger,
    NeverCompares,
    PublishesEarly,
    OverwriteAppends,
}

#[track_caller]
fn assert_verdict(outcome: Result<()>, broken: Option<&str>) {
    match (outcome, broken) {
        (Ok(()), None) => {}
        (Err(error), Some(promise)) if error.message().contains(promise) => {}
        (outcome, _) => panic!("expected {broken:?}, found {outcome:?}"),
    }
}

struct Numbers(Fault);

#[async_trait]
impl Source for Numbers {
    async fn plan(&self, _: &Context, request: &PlanRequest) -> Result<Plan> {
        let done = match (&request.cursor, request.tracking) {
            (Some(_), Tracking::Cursor) if self.0 == Fault::RepeatsTheLastRow => 3,
            (Some(_), Tracking::Cursor) => 4,
            _ => 0,
        };
        let through = request.window.as_ref().and_then(|window| window.through);
        let is_kept = |value: &Option<i64>| match (value, self.0) {
            (None, Fault::DropsNulls) => through.is_none(),
            (Some(value), Fault::DropsTheUpperBound) => through != Some(Mark::from(*value)),
            _ => true,
        };
        let values: Vec<_> = [Some(1), None, Some(2), Some(2)].into_iter().skip(done).filter(is_kept).collect();
        Ok(Plan::new("numbers").with_splits([Split::new("all").with_data(&values)?]).with_cursor(Cursor::at(4)))
    }

    async fn read(&self, _: &Context, request: &ReadRequest) -> Result<ChunkStream> {
        let values = Int64Array::from(request.split.parse::<Vec<Option<i64>>>()?);
        Ok(source::batches([RecordBatch::try_from_iter([("n", Arc::new(values) as _)])?]))
    }

    fn supports(&self, tracking: Tracking) -> bool {
        tracking != Tracking::Files || self.0 == Fault::KeepsNoLedger
    }
}

#[tokio::test]
async fn a_source_that_loses_or_repeats_rows_is_caught() {
    for (fault, broken) in [
        (Fault::None, None),
        (Fault::DropsNulls, Some("has all its rows")),
        (Fault::DropsTheUpperBound, Some("has all its rows")),
        (Fault::RepeatsTheLastRow, Some("no row again")),
        (Fault::KeepsNoLedger, Some("tracks its files")),
    ] {
        let case = SourceCase::new(4).with_watermark("n", "long");
        assert_verdict(check_source(|| Ok(Arc::new(Numbers(fault))), case).await, broken);
    }
}

#[derive(Default)]
struct Table {
    staged: Vec<Vec<RecordBatch>>,
    rows: Vec<RecordBatch>,
    states: BTreeMap<String, Bytes>,
}

struct Memory(Fault, Mutex<Table>);

#[async_trait]
impl Sink for Memory {
    async fn inspect(&self, _: &Context, pipeline: &str) -> Result<Target> {
        let table = self.1.lock().unwrap();
        let other_pipelines = table.states.keys().filter(|name| *name != pipeline).cloned().collect();
        let state = table.states.get(pipeline).cloned();
        Ok(Target { has_rows: !table.rows.is_empty(), state, other_pipelines, ..Target::default() })
    }

    async fn stage(&self, _: &Context, _: &StageRequest, batches: BatchStream) -> Result<Receipt> {
        let batches: Vec<_> = batches.try_collect().await?;
        let mut table = self.1.lock().unwrap();
        if self.0 == Fault::PublishesEarly {
            table.rows.extend(batches.clone());
        }
        table.staged.push(batches);
        Receipt::new(&(table.staged.len() - 1))
    }

    async fn commit(&self, _: &Context, commit: &Commit) -> Result<()> {
        let table = &mut *self.1.lock().unwrap();
        if self.0 != Fault::NeverCompares && table.states.get(&commit.pipeline) != commit.target.state.as_ref() {
            return Err(Error::conflict("stale"));
        }
        if self.0 != Fault::OverwriteAppends && commit.kind != WriteKind::Append {
            table.rows.clear();
        }
        for receipt in &commit.receipts {
            table.rows.append(&mut table.staged[receipt.parse::<usize>()?]);
        }
        table.states.extend(commit.state.as_ref().map(|state| (commit.pipeline.clone(), state.document.clone())));
        Ok(())
    }
}

#[tokio::test]
async fn a_sink_that_is_not_atomic_is_caught() {
    for (fault, broken) in [
        (Fault::None, None),
        (Fault::PublishesEarly, Some("staged rows are invisible")),
        (Fault::OverwriteAppends, Some("replaces all rows")),
        (Fault::NeverCompares, Some("is a conflict")),
    ] {
        let targets = Mutex::new(HashMap::new());
        let new = || Arc::new(Memory(fault, Mutex::default()));
        let target = |name: &str| Arc::clone(targets.lock().unwrap().entry(name.to_owned()).or_insert_with(new));
        let read = async |name: &str| Ok(target(name).1.lock().unwrap().rows.clone());
        assert_verdict(check_sink(|name| Ok(target(name)), read).await, broken);
    }
}

/// Compares, lets others run, and only then sets.
#[derive(Default)]
struct Gapped(Mutex<HashMap<String, StoredState>>);

#[async_trait]
impl HwmStore for Gapped {
    async fn load(&self, _: &Context, pipeline: &str) -> Result<Option<StoredState>> {
        Ok(self.0.lock().unwrap().get(pipeline).cloned())
    }

    async fn save(&self, ctx: &Context, pipeline: &str, expected: Expected, state: &StoredState) -> Result<()> {
        expected.check(self.load(ctx, pipeline).await?.map(|state| state.sequence))?;
        tokio::task::yield_now().await;
        self.0.lock().unwrap().insert(pipeline.to_owned(), state.clone());
        Ok(())
    }
}

#[tokio::test]
async fn a_store_with_a_gap_between_compare_and_set_is_caught() {
    let store = Arc::new(Gapped::default());
    assert_verdict(check_store(|| Ok(store.clone())).await, Some("exactly one writer wins"));
}

struct FirstByte;

impl WatermarkCodec for FirstByte {
    fn decode(&self, column: &dyn Array) -> Result<Decimal128Array> {
        Ok(column.as_string::<i32>().iter().map(|text| text?.bytes().next().map(Mark::from)).collect())
    }

    fn format(&self, mark: Mark) -> String {
        mark.to_string()
    }

    fn parse(&self, text: &str) -> Result<Mark> {
        text.parse().map_err(Error::config)
    }
}

#[test]
fn a_codec_that_sorts_numbers_as_text_is_caught() {
    assert_verdict(check_codec(&FirstByte, &StringArray::from(vec!["1", "9"])), None);
    assert_verdict(check_codec(&FirstByte, &StringArray::from(vec!["9", "10"])), Some("sort as their values do"));
}
