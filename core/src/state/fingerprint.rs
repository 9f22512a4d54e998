//! Fingerprints of rows. The algorithm is part of the stored format: changing it needs a new version of that.
//!
//! A row's fingerprint is the sum of a hash for each of its columns that is not NULL. So it depends neither on the order
//! of columns, nor on columns that the row lacks, nor on how wide their types are.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Fields};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use crate::Result;
use crate::types::text::each_canonical;

pub(crate) type Fingerprint = u128;

/// The hash of NULL.
const NOTHING: u128 = 0;

/// The hash of each value of a batch, by column. A fingerprint is the sum of a row's.
pub(crate) struct ColumnHashes {
    rows: usize,
    columns: Vec<(String, Vec<u128>)>,
}

impl ColumnHashes {
    pub fn of(batch: &RecordBatch) -> Result<Self> {
        Self::of_columns(batch.schema_ref().fields(), batch.columns(), batch.num_rows())
    }

    fn of_columns(fields: &Fields, columns: &[ArrayRef], rows: usize) -> Result<Self> {
        let columns = fields.iter().zip(columns).map(|(field, column)| {
            let name = field.name().to_lowercase();
            let seed = xxh3_64(name.as_bytes());
            let named = |hash: u128| if hash == NOTHING { hash } else { xxh3_128_with_seed(&hash.to_le_bytes(), seed) };
            Ok((name, hashes(column)?.into_iter().map(named).collect()))
        });
        Ok(Self { rows, columns: columns.collect::<Result<_>>()? })
    }

    /// The fingerprints over the columns whose lower-case name is wanted.
    pub fn sum_over(&self, wanted: impl Fn(&str) -> bool) -> Vec<Fingerprint> {
        let mut sums = vec![NOTHING; self.rows];
        for (_, hashes) in self.columns.iter().filter(|(name, _)| wanted(name)) {
            sums.iter_mut().zip(hashes).for_each(|(sum, hash)| *sum = sum.wrapping_add(*hash));
        }
        sums
    }

    pub fn sum(&self) -> Vec<Fingerprint> {
        self.sum_over(|_| true)
    }
}

fn hashes(array: &ArrayRef) -> Result<Vec<u128>> {
    let mut hashed = match array.data_type() {
        DataType::Struct(fields) => {
            let sums = ColumnHashes::of_columns(fields, array.as_struct().columns(), array.len())?.sum();
            sums.into_iter().map(|sum| xxh3_128_with_seed(&sum.to_le_bytes(), 1)).collect()
        }
        DataType::List(_) => sequences(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())?,
        DataType::Map(..) => {
            let entries: ArrayRef = std::sync::Arc::new(array.as_map().entries().clone());
            sequences(array.as_map().offsets(), &entries)?
        }
        _ => {
            let mut hashed = vec![NOTHING; array.len()];
            each_canonical(array, &mut |row, text| hashed[row] = xxh3_128(text))?;
            return Ok(hashed);
        }
    };
    (0..array.len()).filter(|row| array.is_null(*row)).for_each(|row| hashed[row] = NOTHING);
    Ok(hashed)
}

fn sequences(offsets: &OffsetBuffer<i32>, items: &ArrayRef) -> Result<Vec<u128>> {
    let items: Vec<u8> = hashes(items)?.into_iter().flat_map(u128::to_le_bytes).collect();
    Ok(offsets
        .windows(2)
        .map(|ends| xxh3_128_with_seed(&items[ends[0] as usize * 16..ends[1] as usize * 16], 2))
        .collect())
}
