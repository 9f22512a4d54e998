//! Telling a local file that was appended to from one that was written again in place.
//!
//! Both keep their inode and get longer, so only the bytes can tell. Checksums of every file would cost a second read of
//! all input. A listing therefore takes them only for files that were written so lately that they may be growing still.
//! A reader uses them once it finds its file changed. Without them, any change fails the run.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{FileInfo, FileSet, version};
use crate::{Context, Result};

/// A file that changed within this time gets checksums, whatever they cost.
const BEING_WRITTEN: Duration = Duration::from_secs(5);

/// Files that changed within this time get them, newest first, while they fit in [`CHEAP_BYTES`] together.
const RECENT: Duration = Duration::from_secs(600);
const CHEAP_BYTES: u64 = 8 << 20;
/// Opening a file costs about as much as reading so many bytes.
const OPENING_BYTES: u64 = 64 << 10;

/// Every split of a file carries its checksums, and a reader holds one block.
const MOST_BLOCKS: u64 = 1024;
const SMALLEST_BLOCK: u64 = 1 << 20;
const LARGEST_BLOCK: u64 = 16 << 20;

/// The XXH3-64 of each block of a file, as it was listed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Checksums(Arc<[u64]>);

impl Checksums {
    /// Whether `bytes` are those that a file of `size` had in `block`, which is from [`block_at`].
    pub(super) fn confirm(&self, size: u64, block: &Range<u64>, bytes: &[u8]) -> bool {
        self.0.get((block.start / block_bytes(size)) as usize) == Some(&xxh3_64(bytes))
    }
}

/// The block that holds the byte at `position` in a file of `size`.
pub(super) fn block_at(size: u64, position: u64) -> Range<u64> {
    let start = position - position % block_bytes(size);
    start..size.min(start + block_bytes(size))
}

fn block_bytes(size: u64) -> u64 {
    size.div_ceil(MOST_BLOCKS).max(SMALLEST_BLOCK)
}

/// Gives checksums to those of a set's listed files that may be growing.
pub(super) async fn allow_appends(ctx: &Context, set: &FileSet, mut files: Vec<FileInfo>) -> Result<Vec<FileInfo>> {
    if set.path.local_path().is_none() {
        return Ok(files);
    }
    let chosen = may_be_growing(&files, chrono::Utc::now().timestamp_micros(), set.min_age.unwrap_or_default());
    let (ctx, set) = (ctx.clone(), set.clone());
    let add_checksums = move || {
        for index in chosen {
            let location = set.file(&files[index]);
            // If it cannot be read now, its reader will say why.
            if let Some(path) = location.local_path()
                && let Ok(file) = with_checksums(&ctx, path, &files[index])
            {
                files[index] = file;
            }
            ctx.check_cancelled()?;
        }
        Ok(files)
    };
    tokio::task::spawn_blocking(add_checksums).await?
}

/// The indices of the files that are worth checksums at the time `now`.
fn may_be_growing(files: &[FileInfo], now: i64, min_age: Duration) -> Vec<usize> {
    // A file server's clock may be ahead.
    let age = |index: usize| Duration::from_micros(now.abs_diff(files[index].modified));
    let mut recent: Vec<usize> = (0..files.len()).filter(|&index| (min_age..RECENT).contains(&age(index))).collect();
    recent.sort_by_key(|&index| age(index));

    let mut chosen = Vec::new();
    let mut budget = CHEAP_BYTES;
    for index in recent {
        let file = &files[index];
        // A Parquet file ends in its footer, so nothing can be appended to it.
        if file.extension() == "parquet" || block_bytes(file.size) > LARGEST_BLOCK {
            continue;
        }
        let cost = file.size.max(OPENING_BYTES);
        if cost <= budget {
            budget -= cost;
            chosen.push(index);
        } else if age(index) < BEING_WRITTEN {
            chosen.push(index);
        }
    }
    chosen
}

/// Lists the file afresh, so that its version and its checksums are of one moment.
fn with_checksums(ctx: &Context, path: &Path, listed: &FileInfo) -> Result<FileInfo> {
    let mut opened = File::open(path)?;
    let mut file = version::local_file(listed.name.clone(), &opened.metadata()?);
    if version::is_alone(&listed.version) {
        file = version::mark_alone(file);
    }
    let mut buffer = vec![0; block_bytes(file.size).min(file.size) as usize];
    let mut checksums = Vec::new();
    let mut position = 0;
    while position < file.size {
        ctx.check_cancelled()?;
        let block = block_at(file.size, position);
        let bytes = &mut buffer[..(block.end - block.start) as usize];
        opened.read_exact(bytes)?;
        checksums.push(xxh3_64(bytes));
        position = block.end;
    }
    file.checksums = Some(Checksums(checksums.into()));
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_file_is_read_for_checksums_only_while_it_is_being_written() {
        let file = |name: &str, size: u64, seconds_ago: i64| FileInfo::new(name, size, -seconds_ago * 1_000_000, "");
        let files = [
            file("old.csv", 10, 601),
            file("future.csv", 10, -601),
            file("large.csv", 9 << 20, 6),
            file("second.csv", 5 << 20, 60),
            file("first.csv", 5 << 20, 30),
            file("small.csv", 10, 500),
            file("live.csv", 16 << 30, 4),
            file("huge.csv", (16 << 30) + 1, 0),
            file("fresh.parquet", 10, 0),
        ];
        let chosen = |min_age| -> Vec<&str> {
            let indices = may_be_growing(&files, 0, Duration::from_secs(min_age));
            indices.into_iter().map(|index| files[index].name.as_str()).collect()
        };

        assert_eq!(chosen(0), ["live.csv", "first.csv", "small.csv"]);
        assert_eq!(chosen(45), ["second.csv", "small.csv"]);
    }
}
