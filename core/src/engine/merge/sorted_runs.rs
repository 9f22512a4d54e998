//! Changes sorted by key in runs that fit in memory, and cut into ranges of keys that do too.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{Fields, SchemaRef};
use arrow::row::Rows;
use serde::{Deserialize, Serialize};

use super::fold::{Changes, Fold, change_fields, key_converter};
use super::sparse::Packing;
use crate::engine::batches::{self, partition_point};
use crate::engine::scratch::Scratch;
use crate::types::conform;
use crate::{Context, Result, wire};

/// Smaller runs and ranges would multiply the reading, however little memory is allowed. Larger ones could overflow the
/// offsets of a text column.
const PIECE_BYTES: std::ops::RangeInclusive<usize> = 8 << 20..=512 << 20;
/// A range reads whole blocks, so it wastes about one for each run. This is the size of the largest.
const BLOCK_BYTES: usize = 128 << 10;
const LEAST_BLOCKS_PER_PIECE: usize = 256;
/// A block of packed rows gains at most about this much when it is unpacked.
const UNPACKED_BLOCK_BYTES: usize = 1 << 20;
/// Small pieces grow once the scratch holds more than this many. So there are never many more of them than of large ones.
const SMALL_PIECES: usize = 128;

/// How much of the changes one task holds at a time, as a run or as a range. Sorting them takes as much again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pieces {
    /// As much as memory allows, since each range probes the target or writes files of its own.
    Large,
    /// For keys and digests, which are only compared. They gain nothing from more, nor from staying in memory.
    Small,
}

impl Pieces {
    pub fn bytes(self, ctx: &Context, scratch: &Scratch) -> usize {
        let large = (ctx.memory_per_call() / 2).clamp(*PIECE_BYTES.start(), *PIECE_BYTES.end());
        match (self, scratch.local_bytes()) {
            (Self::Small, Some(held)) => (held / SMALL_PIECES).clamp(*PIECE_BYTES.start(), large),
            // On a cluster, each piece costs requests.
            _ => large,
        }
    }
}

/// How many of these changes, which take `bytes` together, make a block in a run of about `piece_bytes`.
///
/// Each block repeats the schema, so a table of many columns gets larger blocks. Rows that are merely long do not, or
/// every range would load most of every run.
fn block_rows(changes: &RecordBatch, bytes: usize, piece_bytes: usize) -> usize {
    let rows_in = |block_bytes: usize| block_bytes * changes.num_rows() / bytes.max(1);
    let worth_the_schema = rows_in(changes.schema_ref().flattened_fields().len() << 10).clamp(1, 64);
    rows_in(BLOCK_BYTES.min(piece_bytes / LEAST_BLOCKS_PER_PIECE)).max(worth_the_schema)
}

/// Changes in key order, kept in the scratch as blocks that can be read alone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SortedRun {
    name: String,
    /// Where each block starts, and where the last ends. Before the first lies the [`Packing`], if there is one.
    offsets: Vec<u64>,
    /// What a block gains when it is unpacked.
    bytes_saved_per_block: usize,
    /// The first and the last key of each block.
    #[serde(with = "crate::wire::batch")]
    bounds: RecordBatch,
    /// Changes that lost already, and are not in it.
    pub dropped: u64,
}

impl SortedRun {
    pub fn name(&self) -> &str {
        &self.name
    }
}

pub(crate) struct SortedRunWriter<'a> {
    ctx: Context,
    scratch: &'a Scratch,
    fold: Fold,
    pieces: Pieces,
    /// The bytes at which the pending changes become a run.
    limit: usize,
    /// The schema in which the pending changes came, and how they are packed.
    schema: Option<SchemaRef>,
    packing: Option<Packing>,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
    runs: Vec<SortedRun>,
}

impl<'a> SortedRunWriter<'a> {
    pub fn new(ctx: &Context, scratch: &'a Scratch, fold: Fold) -> Self {
        Self::in_pieces(ctx, scratch, fold, Pieces::Large)
    }

    pub fn in_pieces(ctx: &Context, scratch: &'a Scratch, fold: Fold, pieces: Pieces) -> Self {
        Self {
            ctx: ctx.clone(),
            scratch,
            fold,
            pieces,
            limit: 0,
            schema: None,
            packing: None,
            pending: Vec::new(),
            pending_bytes: 0,
            runs: Vec::new(),
        }
    }

    /// Takes a batch made by [`as_changes`](super::as_changes).
    pub async fn push(&mut self, changes: RecordBatch) -> Result<()> {
        if changes.num_rows() == 0 {
            return Ok(());
        }
        if self.pending_bytes >= self.limit || self.schema.as_ref() != Some(changes.schema_ref()) {
            self.flush().await?;
            self.limit = self.pieces.bytes(&self.ctx, self.scratch);
            self.schema = Some(changes.schema());
            self.packing = self.packing_for(&changes);
        }
        let changes = match &self.packing {
            Some(packing) => packing.pack(&changes)?,
            None => changes,
        };
        self.pending_bytes += changes.get_array_memory_size();
        self.pending.push(changes);
        Ok(())
    }

    /// Sorting and folding need the keys, and the columns that follow the values, as they are.
    fn packing_for(&self, changes: &RecordBatch) -> Option<Packing> {
        let keys = self.fold.key_holders(changes.schema_ref().fields());
        let values = changes.num_columns() - change_fields(&Fields::empty()).len();
        Packing::suited_to(changes, |column| column < values && !keys.contains(&column))
    }

    async fn flush(&mut self) -> Result<()> {
        let Some(schema) = self.pending.first().map(RecordBatch::schema) else { return Ok(()) };
        let all = concat_batches(&schema, &std::mem::take(&mut self.pending))?;
        self.pending_bytes = 0;
        let changes = Changes::new(&all, &self.fold)?;
        let kept = changes.worth_keeping(&self.fold)?;
        let size = all.get_array_memory_size();
        let mut content = Vec::with_capacity(size + size / 8);
        let mut saved_per_row = 0;
        if let Some(packing) = &self.packing {
            packing.encode(&mut content)?;
            saved_per_row = packing.bytes_saved_per_row();
        }
        let block_rows = block_rows(&all, size, self.limit).min((UNPACKED_BLOCK_BYTES / saved_per_row.max(1)).max(1));
        let (mut offsets, mut ends) = (vec![content.len() as u64], Vec::new());
        for block in kept.chunks(block_rows) {
            // Keys often come in order.
            let rows = match block.is_sorted_by(|row, next| *row + 1 == *next) {
                true => all.slice(block[0] as usize, block.len()),
                false => batches::take(&all, block.iter().copied())?,
            };
            wire::encode(&rows, &mut content)?;
            offsets.push(content.len() as u64);
            ends.extend([block[0], block[block.len() - 1]]);
        }
        let bounds = batches::take(&changes.keys, ends)?;
        let dropped = match kept.len() == all.num_rows() {
            true => 0,
            false => changes.count(0..all.num_rows() as u32) - changes.count(kept),
        };
        drop((all, changes));
        let name = match self.pieces {
            Pieces::Large => self.scratch.put(content).await?,
            Pieces::Small => self.scratch.put_aside(content).await?,
        };
        self.runs.push(SortedRun { name, offsets, bytes_saved_per_block: saved_per_row * block_rows, bounds, dropped });
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<SortedRun>> {
        self.flush().await?;
        Ok(self.runs)
    }
}

/// The changes whose keys lie in one range. The ranges of a merge cover all keys between them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct KeyRange {
    /// The lowest key, and the lowest of the next range, encoded. `None` is an open end.
    from: Option<Vec<u8>>,
    until: Option<Vec<u8>>,
    slices: Vec<Slice>,
}

/// The blocks of one run that reach into a range.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Slice {
    run: String,
    /// The size of the [`Packing`] at the start of the run, or 0.
    packing_bytes: u64,
    /// Where each block starts, and where the last ends.
    offsets: Vec<u64>,
}

impl Slice {
    async fn load(&self, scratch: &Scratch) -> Result<Vec<RecordBatch>> {
        let Self { run, offsets, .. } = self;
        let content = scratch.get(run, offsets[0]..offsets[offsets.len() - 1]).await?;
        let mut blocks = Vec::new();
        for ends in offsets.windows(2) {
            blocks.push(wire::decode(content.slice((ends[0] - offsets[0]) as usize..(ends[1] - offsets[0]) as usize))?);
        }
        if self.packing_bytes == 0 {
            return Ok(blocks);
        }
        let packing = Packing::decode(&scratch.get(run, 0..self.packing_bytes).await?)?;
        Ok(vec![packing.unpack(&concat_batches(blocks[0].schema_ref(), &blocks)?)?])
    }
}

impl KeyRange {
    /// The same keys, in only some of the runs.
    pub fn only(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let slices = self.slices.iter().filter(|slice| is_wanted(&slice.run)).cloned().collect();
        Self { from: self.from.clone(), until: self.until.clone(), slices }
    }

    async fn load_blocks(&self, scratch: &Scratch, values: &Fields, fold: &Fold) -> Result<Changes> {
        let (schema, mut blocks) = (batches::schema(&change_fields(values)), Vec::new());
        for slice in &self.slices {
            for block in slice.load(scratch).await? {
                blocks.push(conform(&block, &schema)?);
            }
        }
        Changes::new(&concat_batches(&schema, &{ blocks })?, fold)
    }

    /// Reads the blocks, and returns them with the rows that are in the range, in key order.
    pub async fn load(&self, scratch: &Scratch, values: &Fields, fold: &Fold) -> Result<(Changes, Vec<u32>)> {
        let changes = self.load_blocks(scratch, values, fold).await?;
        let sorted = changes.sorted((0..changes.values.num_rows() as u32).collect());
        let first_from = |bound: &Vec<u8>| sorted.partition_point(|row| changes.key(*row) < &bound[..]);
        let inside = self.from.as_ref().map_or(0, first_from)..self.until.as_ref().map_or(sorted.len(), first_from);
        Ok((changes, sorted[inside].to_vec()))
    }
}

/// A run, with the first and the last key of each block encoded.
struct Indexed<'a> {
    run: &'a SortedRun,
    bounds: Rows,
}

impl Indexed<'_> {
    fn blocks(&self) -> Range<usize> {
        0..self.run.offsets.len() - 1
    }

    fn first_key(&self, block: usize) -> &[u8] {
        self.bounds.row(2 * block).data()
    }

    fn last_key(&self, block: usize) -> &[u8] {
        self.bounds.row(2 * block + 1).data()
    }

    fn bytes(&self, block: usize) -> usize {
        (self.run.offsets[block + 1] - self.run.offsets[block]) as usize + self.run.bytes_saved_per_block
    }

    fn slice(&self, from: Option<&[u8]>, until: Option<&[u8]>) -> Option<Slice> {
        let first = partition_point(self.blocks(), |block| from.is_some_and(|from| self.last_key(block) < from));
        let end = partition_point(self.blocks(), |block| until.is_none_or(|until| self.first_key(block) < until));
        (first < end).then(|| Slice {
            run: self.run.name.clone(),
            packing_bytes: self.run.offsets[0],
            offsets: self.run.offsets[first..=end].to_vec(),
        })
    }
}

/// Cuts the keys into ranges of up to `piece_bytes`, and into enough of them to keep `slots` busy.
pub(super) fn ranges(piece_bytes: usize, runs: &[SortedRun], keys: &SchemaRef, slots: usize) -> Result<Vec<KeyRange>> {
    let converter = key_converter(keys.fields())?;
    let mut indexed = Vec::new();
    for run in runs {
        indexed.push(Indexed { run, bounds: converter.convert_columns(conform(&run.bounds, keys)?.columns())? });
    }
    let mut blocks = Vec::new();
    for run in &indexed {
        blocks.extend(run.blocks().map(|block| (run.first_key(block), run.bytes(block))));
    }
    blocks.sort_unstable();
    let total: usize = blocks.iter().map(|(_, bytes)| bytes).sum();
    let worth_a_task = total.div_ceil(*PIECE_BYTES.start());
    let count = total.div_ceil(piece_bytes).next_multiple_of(slots).min(worth_a_task).max(1);

    let mut cuts = vec![None];
    let mut bytes_before = 0;
    for (first_key, bytes) in blocks {
        if bytes_before >= cuts.len() * total.div_ceil(count) && cuts.last() != Some(&Some(first_key)) {
            cuts.push(Some(first_key));
        }
        bytes_before += bytes;
    }
    cuts.push(None);
    let range = |cut: &[Option<&[u8]>]| KeyRange {
        from: cut[0].map(<[u8]>::to_vec),
        until: cut[1].map(<[u8]>::to_vec),
        slices: indexed.iter().filter_map(|run| run.slice(cut[0], cut[1])).collect(),
    };
    Ok(cuts.windows(2).map(range).collect())
}
