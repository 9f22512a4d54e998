//! What a comparison keeps of each row: its key, and a digest of its values.
//!
//! A digest is the sum of a hash for each column that is not NULL, so it is the same whichever columns a batch lacks.
//! Unlike a fingerprint it is never stored, and both sides have the target's types, so it hashes the values' own bytes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, downcast_primitive_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Float32Type, Float64Type, ToByteSlice};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::WHOLE_ROW;
use crate::Result;
use crate::engine::batches;
use crate::engine::merge::{ChangeKind, Fold, Pieces, as_changes};
use crate::state::fingerprint::ColumnHashes;
use crate::types::same_name;

/// The bytes of a digest. A short hash of each detailed column follows it.
const DIGEST_BYTES: usize = 8;
const DETAIL_BYTES: usize = 2;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entries {
    pub digest: Digest,
    /// The columns that each get a hash of their own, by which a difference is traced to them.
    pub detailed: Vec<String>,
    /// Keep whole rows, for a repair.
    pub keeps_values: bool,
}

/// What stands in an entry's fingerprint.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) enum Digest {
    /// The fingerprint that the scan gave it, if any.
    #[default]
    AsScanned,
    /// The same for every row, so that only keys are compared.
    Constant,
    /// A digest of all columns but these.
    Without(Vec<String>),
}

impl Entries {
    pub fn pieces(&self) -> Pieces {
        if self.keeps_values { Pieces::Large } else { Pieces::Small }
    }

    /// The entries of rows, in the form that sorted runs take.
    pub fn of(
        &self,
        fold: &Fold,
        values: &RecordBatch,
        kinds: Vec<ChangeKind>,
        orders: BinaryArray,
        fingerprints: BinaryArray,
    ) -> Result<RecordBatch> {
        // A row's digest is known only once its partial updates are complete.
        if fold.partial_updates {
            return as_changes(values, kinds, orders, fingerprints);
        }
        let digests = match &self.digest {
            Digest::AsScanned => fingerprints,
            Digest::Constant => BinaryArray::from_iter_values(vec![[0; DIGEST_BYTES]; values.num_rows()]),
            Digest::Without(skipped) => self.digests(values, skipped)?,
        };
        let mut kept = match self.keeps_values {
            true => values.clone(),
            false => values.project(&fold.key_holders(values.schema_ref().fields()))?,
        };
        if fold.keys == [WHOLE_ROW] {
            let keys: BinaryArray = digests.iter().map(|digest| digest.map(whole)).collect();
            kept = batches::with_column(&kept, None, WHOLE_ROW, Arc::new(keys))?;
        }
        as_changes(&kept, kinds, orders, digests)
    }

    fn digests(&self, values: &RecordBatch, skipped: &[String]) -> Result<BinaryArray> {
        let (rows, width) = (values.num_rows(), DIGEST_BYTES + DETAIL_BYTES * self.detailed.len());
        let mut sums = vec![0_u64; rows];
        let mut digests = vec![0; rows * width];
        for (field, column) in values.schema_ref().fields().iter().zip(values.columns()) {
            if skipped.iter().any(|name| same_name(name, field.name())) {
                continue;
            }
            let hashes = hashes(&field.name().to_lowercase(), column)?;
            sums.iter_mut().zip(&hashes).for_each(|(sum, hash)| *sum = sum.wrapping_add(*hash));
            if let Some(index) = self.detailed.iter().position(|name| same_name(name, field.name())) {
                let place = DIGEST_BYTES + DETAIL_BYTES * index;
                for (digest, hash) in digests.chunks_exact_mut(width).zip(hashes) {
                    digest[place..][..DETAIL_BYTES].copy_from_slice(&(hash as u16).to_be_bytes());
                }
            }
        }
        for (digest, sum) in digests.chunks_exact_mut(width).zip(sums) {
            digest[..DIGEST_BYTES].copy_from_slice(&sum.to_be_bytes());
        }
        Ok(BinaryArray::try_new(OffsetBuffer::from_repeated_length(width, rows), digests.into(), None)?)
    }

    /// The detailed columns in which the rows with these two digests differ.
    pub(super) fn differing(&self, a: &[u8], b: &[u8]) -> Vec<String> {
        let pairs = a[DIGEST_BYTES..].chunks(DETAIL_BYTES).zip(b[DIGEST_BYTES..].chunks(DETAIL_BYTES));
        self.detailed.iter().zip(pairs).filter(|(_, (a, b))| a != b).map(|(name, _)| name.clone()).collect()
    }
}

/// The part of a digest that stands for the whole row.
pub(super) fn whole(digest: &[u8]) -> &[u8] {
    &digest[..DIGEST_BYTES]
}

/// The hash of each value, and 0 for NULL. Every NaN is the same value.
fn hashes(name: &str, column: &ArrayRef) -> Result<Vec<u64>> {
    let seed = xxh3_64(name.as_bytes());
    let hash = |bytes: &[u8]| xxh3_64_with_seed(bytes, seed);
    let float = |value: f64| hash(&if value.is_nan() { f64::NAN } else { value }.to_le_bytes());
    let array = column.as_ref();
    Ok(match array.data_type() {
        DataType::Float32 => each(array.as_primitive::<Float32Type>(), |value| float(value.into())),
        DataType::Float64 => each(array.as_primitive::<Float64Type>(), float),
        DataType::Utf8 => each(array.as_string::<i32>(), |text| hash(text.as_bytes())),
        DataType::Binary => each(array.as_binary::<i32>(), hash),
        _ => downcast_primitive_array! {
            array => each(array, |value| hash(value.to_byte_slice())),
            _ => {
                let wide = ColumnHashes::of(&RecordBatch::try_from_iter([(name, column.clone())])?)?.sum();
                wide.into_iter().map(|hash| hash as u64).collect()
            }
        },
    })
}

fn each<T>(values: impl IntoIterator<Item = Option<T>>, hash: impl Fn(T) -> u64) -> Vec<u64> {
    values.into_iter().map(|value| value.map_or(0, &hash)).collect()
}
