//! What all the entries of one side come to. Two sides with the same checksum need not be compared key by key.

use std::ops::AddAssign;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::engine::merge::upserted_digests;

/// It does not depend on the order of the entries, and leaves out deletes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checksum {
    pub rows: u64,
    sum: u64,
}

impl Checksum {
    pub fn of(entries: &RecordBatch) -> Self {
        let mut checksum = Self::default();
        for digest in upserted_digests(entries) {
            // A digest is itself a sum. Without a further hash, two rows could swap a value unseen.
            checksum += Self { rows: 1, sum: xxh3_64(digest) };
        }
        checksum
    }
}

impl AddAssign for Checksum {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.sum = self.sum.wrapping_add(other.sum);
    }
}
