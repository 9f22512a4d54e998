//! Finding the rows of the target that have the keys of some changes.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, downcast_primitive_array};
use arrow::datatypes::{DataType, Fields, SchemaRef, ToByteSlice};
use arrow::row::{RowConverter, Rows};
use foldhash::fast::FixedState;
use futures::TryStreamExt;
use hashbrown::HashTable;
use serde_json::Value;

use super::MergeRules;
use super::flag::Flag;
use super::fold::{Fold, key_converter};
use crate::engine::batches;
use crate::sink::{Editor, Part};
use crate::{Context, Result};

/// A row of the target that a merge has to look at.
#[derive(Debug, Clone, Copy)]
pub(super) struct Hit {
    pub position: u64,
    /// The index of its key.
    pub key: u32,
    /// It is soft-deleted.
    pub flagged: bool,
}

/// Distinct keys, ready to be looked up.
pub(super) struct Probe {
    /// The columns that hold the keys, and then the flag if there is one.
    columns: SchemaRef,
    fold: Fold,
    flag: Option<Flag>,
    converter: RowConverter,
    encoded: Rows,
    table: HashTable<u32>,
    /// A bit for the [quick hash](quick_hashes) of each key. It spares most rows of the target the encoding.
    filter: Vec<u64>,
}

fn hash(bytes: &[u8], seed: u64) -> u64 {
    FixedState::with_seed(seed).hash_one(bytes)
}

/// Equal keys have equal hashes. Types that are rare in keys are left out.
fn quick_hashes(columns: &[ArrayRef], rows: usize) -> Vec<u64> {
    fn mix<'a>(hashes: &mut [u64], column: &dyn Array, value: impl Fn(usize) -> &'a [u8]) {
        match column.nulls() {
            None => hashes.iter_mut().enumerate().for_each(|(row, sum)| *sum = hash(value(row), *sum)),
            Some(nulls) => nulls.valid_indices().for_each(|row| hashes[row] = hash(value(row), hashes[row])),
        }
    }
    let mut hashes = vec![0; rows];
    for column in columns {
        let column = column.as_ref();
        downcast_primitive_array! {
            column => mix(&mut hashes, column, |row| column.values()[row].to_byte_slice()),
            DataType::Utf8 => {
                let text = column.as_string::<i32>();
                mix(&mut hashes, column, |row| text.value(row).as_bytes());
            }
            DataType::Binary => {
                let bytes = column.as_binary::<i32>();
                mix(&mut hashes, column, |row| bytes.value(row));
            }
            _ => {}
        }
    }
    hashes
}

fn bit(filter: &[u64], hash: u64) -> (usize, u64) {
    ((hash >> 6) as usize & (filter.len() - 1), 1 << (hash & 63))
}

impl Probe {
    /// `fields` are the target's.
    pub fn new(keys: &RecordBatch, rules: &MergeRules, fields: &Fields) -> Result<Self> {
        let converter = key_converter(keys.schema_ref().fields())?;
        let encoded = converter.convert_columns(keys.columns())?;
        let hash_of = |key: &u32| hash(encoded.row(*key as usize).data(), 0);
        let mut table = HashTable::with_capacity(keys.num_rows());
        for key in 0..keys.num_rows() as u32 {
            table.insert_unique(hash_of(&key), key, hash_of);
        }
        let mut filter = vec![0; (keys.num_rows() / 2).next_power_of_two()];
        for hash in quick_hashes(keys.columns(), keys.num_rows()) {
            let (word, mask) = bit(&filter, hash);
            filter[word] |= mask;
        }
        let holders = rules.fold.key_holders(fields).into_iter().map(|index| fields[index].clone());
        let columns = batches::schema(&holders.chain(rules.flag.iter().map(|flag| Arc::new(flag.field()))).collect());
        let (fold, flag) = (rules.fold.clone(), rules.flag.clone());
        Ok(Self { columns, fold, flag, converter, encoded, table, filter })
    }

    /// The hits in one part, in its order.
    pub async fn scan(&self, ctx: &Context, editor: &dyn Editor, snapshot: &Value, part: &Part) -> Result<Vec<Hit>> {
        let mut stream = editor.read(ctx, snapshot, part, self.columns.clone(), None).await?;
        let (mut hits, mut before) = (Vec::new(), 0);
        while let Some(batch) = ctx.until_cancelled(stream.try_next()).await?? {
            let keys = self.fold.key_columns(&batch)?;
            let hashes = quick_hashes(keys.columns(), batch.num_rows());
            let may_match = |row: &u32| {
                let (word, mask) = bit(&self.filter, hashes[*row as usize]);
                self.filter[word] & mask != 0
            };
            let rows: Vec<u32> = (0..batch.num_rows() as u32).filter(may_match).collect();
            let flags = self.flag.as_ref().zip(batch.columns().last());
            let flagged = flags.map(|(flag, column)| flag.is_set(column)).transpose()?;
            let encoded = self.converter.convert_columns(batches::take(&keys, rows.iter().copied())?.columns())?;
            for (row, encoded) in rows.iter().zip(&encoded) {
                let key =
                    self.table.find(hash(encoded.data(), 0), |key| self.encoded.row(*key as usize) == encoded).copied();
                if let Some(key) = key {
                    let flagged = flagged.as_ref().is_some_and(|flagged| flagged.value(*row as usize));
                    hits.push(Hit { position: before + u64::from(*row), key, flagged });
                }
            }
            before += batch.num_rows() as u64;
        }
        Ok(hits)
    }
}
