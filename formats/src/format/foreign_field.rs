//! A field that Dremio added to a column chunk's metadata, under an id that Parquet later gave to `bloom_filter_length`.
//!
//! Thrift passes over a field of the wrong type, but the parquet crate misreads it. So it is given an id that means nothing.

use super::thrift::{self, I32, LIST, STRUCT};
use super::varint;

/// The ids that lead to it: `row_groups`, `columns`, `meta_data`, and its own.
const PATH: [i64; 4] = [4, 1, 3, 15];

/// No footer nests deeper.
const MOST_DEPTH: usize = 16;

/// `footer` with that field hidden. `None` if it has none, or cannot be followed to its end.
pub fn hide_foreign_field(footer: &[u8]) -> Option<Vec<u8>> {
    let mut walk = Walk { rest: footer, path: Vec::new(), found: Vec::new() };
    walk.take_value(STRUCT, 0)?;
    if walk.found.is_empty() {
        return None;
    }
    let mut mended = footer.to_vec();
    for from_end in walk.found {
        // The high half of a tag is the step from the last field's id, and the longest leads past all that Parquet has.
        mended[footer.len() - from_end] |= 0xf0;
    }
    Some(mended)
}

struct Walk<'a> {
    rest: &'a [u8],
    /// The ids of the fields that lead to the value that is being read.
    path: Vec<i64>,
    /// Where the field's tags are, counted from the end.
    found: Vec<usize>,
}

impl Walk<'_> {
    fn take_value(&mut self, kind: u8, depth: usize) -> Option<()> {
        if depth > MOST_DEPTH {
            return None;
        }
        let length = match kind {
            1..=3 => 1,
            4..=6 => return varint::take(&mut self.rest).map(drop),
            7 => 8,
            8 => usize::try_from(varint::take(&mut self.rest)?).ok()?,
            LIST => return self.take_list(depth + 1),
            STRUCT => return self.take_struct(depth + 1),
            _ => return None,
        };
        self.rest.split_off(..length).map(drop)
    }

    fn take_list(&mut self, depth: usize) -> Option<()> {
        let header = *self.rest.split_off_first()?;
        let count = if header >> 4 == 15 { varint::take(&mut self.rest)? } else { (header >> 4).into() };
        (0..count).try_for_each(|_| self.take_value(header & 15, depth))
    }

    fn take_struct(&mut self, depth: usize) -> Option<()> {
        let mut id = 0_i64;
        loop {
            let from_end = self.rest.len();
            let tag = *self.rest.split_off_first()?;
            let (step, kind) = (tag >> 4, tag & 15);
            if tag == 0 {
                return Some(());
            }
            id = if step == 0 { thrift::take_number(&mut self.rest)? } else { id.checked_add(step.into())? };
            self.path.push(id);
            if self.path == PATH && kind != I32 && step != 0 {
                self.found.push(from_end);
            }
            // A boolean lies in its tag.
            if kind > 2 {
                self.take_value(kind, depth)?;
            }
            self.path.pop();
        }
    }
}
