//! Reading a target's rows as entries. Where rows are to be mended, the order of each says where its row is.

use std::sync::Arc;

use arrow::array::BinaryArray;
use arrow::datatypes::Fields;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::checksum::Checksum;
use super::entries::Entries;
use super::unfolded;
use crate::engine::batches;
use crate::engine::merge::history::ByState;
use crate::engine::merge::{ChangeKind, Flag, SortedRun, SortedRunWriter};
use crate::engine::pass::Pass;
use crate::engine::runner::{Job, Worker};
use crate::sink::Part;
use crate::{Context, Result, types};

/// Where a row of the target is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    /// The index of its part.
    pub part: usize,
    pub position: u64,
}

impl Address {
    fn to_order(self) -> [u8; 16] {
        ((self.part as u128) << 64 | u128::from(self.position)).to_be_bytes()
    }

    pub fn of(order: &[u8]) -> Self {
        let packed = order.first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes));
        Self { part: (packed >> 64) as usize, position: packed as u64 }
    }
}

/// A target's entries. Those of soft-deleted rows are deletes.
#[derive(Default)]
pub(super) struct Listed {
    pub parts: Vec<Part>,
    pub runs: Vec<SortedRun>,
    pub live: Checksum,
}

/// Makes an entry of each row of a target. A task does one part.
#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct ListJob {
    snapshot: Value,
    /// What to read: the keys, the columns to compare, and the flag.
    #[serde(with = "crate::state::fields")]
    columns: Fields,
    keys: Vec<String>,
    entries: Entries,
    kept: Kept,
    flag: Option<Flag>,
}

#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct ListOutput {
    runs: Vec<SortedRun>,
    live: Checksum,
}

/// What a listing keeps of each row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Kept {
    /// It only counts towards the checksum.
    Nothing,
    /// Its key and its digest.
    Entry,
    /// Also where it is.
    Address,
    AddressAndValues,
}

/// Lists the target of `pass` by `keys`, reading only `columns`.
pub(super) async fn list(
    pass: &Pass<'_>,
    keys: &[String],
    columns: &Fields,
    entries: &Entries,
    kept: Kept,
    flag: Option<&Flag>,
) -> Result<Listed> {
    let Pass { ctx, runner, target, .. } = *pass;
    if !target.has_rows {
        return Ok(Listed::default());
    }
    let history = pass.engine.history_columns();
    let parts = ByState::of(ctx, runner.worker.plugins.editor()?, target, history.as_ref()).await?.open;
    let job = ListJob {
        snapshot: target.snapshot.clone(),
        columns: Flag::added_to(flag, columns),
        keys: keys.to_vec(),
        entries: Entries { keeps_values: kept == Kept::AddressAndValues, ..entries.clone() },
        kept,
        flag: flag.cloned(),
    };
    let tasks: Vec<_> = parts.iter().cloned().enumerate().collect();
    let mut listed = Listed { parts, ..Listed::default() };
    for output in runner.run(ctx, &Arc::new(job), &tasks).await? {
        listed.runs.extend(output.runs);
        listed.live += output.live;
    }
    Ok(listed)
}

impl Job for ListJob {
    const NAME: &'static str = "list";
    /// A part, and its index.
    type Task = (usize, Part);
    type Output = ListOutput;

    async fn run(&self, worker: &Worker, ctx: &Context, (index, part): Self::Task) -> Result<ListOutput> {
        let fold = unfolded(&self.keys);
        let mut runs = SortedRunWriter::in_pieces(ctx, &worker.scratch, fold.clone(), self.entries.pieces());
        let editor = worker.plugins.editor()?;
        let mut stream = editor.read(ctx, &self.snapshot, &part, batches::schema(&self.columns), None).await?;
        let (mut before, mut live) = (0, Checksum::default());
        while let Some(batch) = ctx.until_cancelled(stream.try_next()).await?? {
            let rows = batch.num_rows();
            let mut kinds = vec![ChangeKind::Upsert; rows];
            if let Some(flag) = &self.flag
                && let Some(column) = types::column(&batch, flag.field().name())
            {
                flag.is_set(&column)?.values().set_indices().for_each(|row| kinds[row] = ChangeKind::Delete);
            }
            let address = |row: usize| Address { part: index, position: before + row as u64 }.to_order();
            let orders = match self.kept {
                Kept::Address | Kept::AddressAndValues => BinaryArray::from_iter_values((0..rows).map(address)),
                Kept::Nothing | Kept::Entry => BinaryArray::new_null(rows),
            };
            let entries = self.entries.of(&fold, &batch, kinds, orders, BinaryArray::new_null(rows))?;
            live += Checksum::of(&entries);
            if self.kept != Kept::Nothing {
                runs.push(entries).await?;
            }
            before += rows as u64;
        }
        Ok(ListOutput { runs: runs.finish().await?, live })
    }
}
