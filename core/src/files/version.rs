//! The text of [`FileInfo::version`] for the files that we list. A ledger stores its hash, so it must not change.

use std::fs::Metadata;
use std::time::{SystemTime, UNIX_EPOCH};

use object_store::ObjectMeta;

use super::FileInfo;

/// Ends the version of a file that `path` names by itself. On another machine nothing else tells it from a file of the
/// same name inside a folder.
const ALONE: &str = " alone";

pub(super) fn mark_alone(mut file: FileInfo) -> FileInfo {
    file.version.push_str(ALONE);
    file
}

pub(super) fn is_alone(version: &str) -> bool {
    version.ends_with(ALONE)
}

/// What the file system knows of a file's history. Times are in nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    inode: u64,
    modified: i128,
    /// Unlike `modified`, this cannot be set back.
    changed: i128,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().map_or(0, nanoseconds);
        #[cfg(unix)]
        let (inode, changed) = {
            use std::os::unix::fs::MetadataExt;
            (metadata.ino(), i128::from(metadata.ctime()) * 1_000_000_000 + i128::from(metadata.ctime_nsec()))
        };
        #[cfg(not(unix))]
        let (inode, changed) = (0, modified);
        Self { inode, modified, changed }
    }

    /// `None` for a version from a source's own listing.
    pub(super) fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.strip_prefix("disk ")?.split(' ');
        let inode = numbers.next()?.parse().ok()?;
        Some(Self { inode, modified: numbers.next()?.parse().ok()?, changed: numbers.next()?.parse().ok()? })
    }

    /// What became of a file that had this stamp and `size`.
    pub(super) fn compare(self, size: u64, metadata: &Metadata) -> Change {
        let now = Self::of(metadata);
        // The inode is left out, since network file systems may number a file differently on each machine.
        if metadata.len() == size && now.modified == self.modified && now.changed == self.changed {
            Change::None
        } else if metadata.len() >= size && now.inode == self.inode && !is_unlinked(metadata) {
            Change::InPlace
        } else {
            Change::Replaced
        }
    }
}

/// What a file's metadata shows to have happened since it was listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    None,
    /// It may have been appended to, or written again. Only its bytes can tell.
    InPlace,
    /// It is shorter, or it is another file, or it is open but has lost its name.
    Replaced,
}

#[cfg(unix)]
fn is_unlinked(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::nlink(metadata) == 0
}

#[cfg(not(unix))]
fn is_unlinked(_: &Metadata) -> bool {
    false
}

fn nanoseconds(time: SystemTime) -> i128 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    }
}

pub(super) fn local_file(name: String, metadata: &Metadata) -> FileInfo {
    let Stamp { inode, modified, changed } = Stamp::of(metadata);
    FileInfo::new(name, metadata.len(), modified.div_euclid(1000) as i64, format!("disk {inode} {modified} {changed}"))
}

pub(super) fn cloud_file(name: String, object: &ObjectMeta) -> FileInfo {
    let modified = object.last_modified.timestamp_micros();
    // Azure quotes a tag in a header, but not in a listing.
    let version = match &object.e_tag {
        Some(tag) => format!("etag {}", tag.trim_matches('"')),
        None => format!("time {modified}"),
    };
    FileInfo::new(name, object.size, modified, version)
}

/// The `If-Match` header that pins a read to this version.
pub(super) fn etag(version: &str) -> Option<String> {
    Some(format!("\"{}\"", version.strip_prefix("etag ")?.trim_end_matches(ALONE)))
}

/// Whether a store's answer shows that `object` is no longer the listed `file`. It catches what `If-Match` does not, on a
/// store that has no tags or ignores the header.
pub(super) fn contradicts(object: &ObjectMeta, file: &FileInfo) -> bool {
    let is_resized = object.size != file.size;
    match file.version.split_once(' ') {
        Some(("etag", _)) => is_resized,
        // A header gives whole seconds.
        Some(("time", _)) => is_resized || object.last_modified.timestamp() != file.modified.div_euclid(1_000_000),
        _ => false,
    }
}
