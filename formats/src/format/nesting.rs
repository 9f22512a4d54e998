//! How deep a footer's schema is. The parquet crate recurses over it, so this is measured before the crate sees it.

use highwater_core::types::MAX_DEPTH;
use highwater_core::{Error, Result};

use super::thrift::{self, I32, LIST};
use super::varint;

/// The field of a schema element that counts its children.
const CHILDREN: i64 = 5;

/// Refuses a file that nests too deeply to be decoded. `tail` is its end, with all of its footer.
pub fn check_nesting(tail: &[u8]) -> Result<()> {
    let footer = tail.split_last_chunk().and_then(|(before, &[a, b, c, d, _, _, _, _])| {
        before.get(before.len().checked_sub(u32::from_le_bytes([a, b, c, d]) as usize)?..)
    });
    // A list or a map takes two groups, and the root is one.
    if footer.is_some_and(|footer| is_deeper_than(footer, 2 * MAX_DEPTH + 1)) {
        return Err(Error::data(format!("its columns nest deeper than {MAX_DEPTH} levels")));
    }
    Ok(())
}

/// Whether the schema has more than `most` groups inside one another. False if the footer cannot be followed that far.
fn is_deeper_than(footer: &[u8], most: usize) -> bool {
    let deeper = || {
        let mut bytes = footer.strip_prefix(&[1 << 4 | I32])?;
        let _version = thrift::take_number(&mut bytes)?;
        // A short list has its length in its header, and too few elements to matter.
        bytes = bytes.strip_prefix(&[1 << 4 | LIST, 0xf0 | thrift::STRUCT])?;
        // For each open group, the children that are still to come.
        let mut open: Vec<i64> = Vec::new();
        for _ in 0..varint::take(&mut bytes)? {
            let mut children = 0;
            thrift::take_struct(&mut bytes, &mut |path, number| {
                if path == [CHILDREN] {
                    children = number;
                }
            })?;
            while open.pop_if(|left| *left == 0).is_some() {}
            if let Some(left) = open.last_mut() {
                *left -= 1;
            }
            open.extend((children > 0).then_some(children));
            if open.len() > most {
                return Some(true);
            }
        }
        Some(false)
    };
    deeper().unwrap_or(false)
}
