//! Putting rows in the place of all that a target has: an overwrite, or the full refresh of an append.

use super::{Written, append};
use crate::Result;
use crate::engine::pass::{Pass, Read};

/// The commit itself removes the old rows, so only their count is left to do.
pub(super) fn write(pass: &Pass, read: &Read) -> Result<Written> {
    let mut written = append::write(pass, read)?;
    written.counts.deleted = pass.target.rows.unwrap_or(0);
    Ok(written)
}
