//! Hints to the kernel about a file that is being written. None of them can change what the file holds.

use std::fs::File;

/// The disk is asked to start on each stretch of this size, so that little is left for the final sync.
const WRITEBACK_BYTES: u64 = 1 << 20;
/// A file stays in the cache until it has this size.
const SMALL_FILE: u64 = 8 << 20;

/// Whether a new file's pages stay in the page cache once they are on disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    /// For a file that a merge has edited, since the next merge is likely to read it.
    Keep,
    /// The same few pages then serve a whole load. Taking new ones costs the kernel more than copying into them does,
    /// above all in a virtual machine, and would push the input out of the cache.
    Release,
}

/// Follows the writing of one file.
pub(super) struct Hints {
    caching: Caching,
    /// How far writeback was started.
    started: u64,
}

impl Hints {
    pub(super) fn new(caching: Caching) -> Self {
        Self { caching, started: 0 }
    }

    /// Starts the disk on what was added to `file`, which now has `size` bytes.
    pub(super) fn start_writeback(&mut self, file: &File, size: u64) {
        let whole = size - size % WRITEBACK_BYTES;
        if whole > self.started {
            system::start_writeback(file, self.started, whole - self.started);
            self.started = whole;
        }
    }

    /// Gives back the pages that have reached the disk.
    pub(super) fn release(&self, file: &File) {
        if self.caching == Caching::Release && self.started >= SMALL_FILE {
            system::release(file, self.started);
        }
    }
}

/// Results are ignored: a failure to write shows in the final sync.
#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::os::fd::AsRawFd;

    pub(super) fn start_writeback(file: &File, start: u64, length: u64) {
        // SAFETY: the call takes no pointer, and `file` keeps the descriptor open.
        unsafe { libc::sync_file_range(file.as_raw_fd(), start as _, length as _, libc::SYNC_FILE_RANGE_WRITE) };
    }

    pub(super) fn release(file: &File, length: u64) {
        // SAFETY: as above. Pages that are not on disk yet stay.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, length as _, libc::POSIX_FADV_DONTNEED) };
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;

    pub(super) fn start_writeback(_file: &File, _start: u64, _length: u64) {}

    pub(super) fn release(_file: &File, _length: u64) {}
}
