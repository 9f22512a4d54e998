//! How deep a footer's schema is. The parquet crate recurses over it, so this is measured before the crate sees it.

use super::thrift::{self, I32, LIST};
use super::varint;

/// The field of a schema element that counts its children.
const CHILDREN: i64 = 5;

/// Whether the schema has more than `most` groups inside one another. False if the footer cannot be followed that far.
pub fn is_deeper_than(footer: &[u8], most: usize) -> bool {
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
