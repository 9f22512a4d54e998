//! The bytes of a new file on their way to a disk or a store.

use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::path::PathBuf;

use bytes::Bytes;
use highwater_core::Result;
use highwater_core::storage::Location;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use super::page_cache::{Caching, Hints};

/// The size of one part of an upload. Stores allow 10,000 parts of at least 5 MiB.
const PART_BYTES: usize = 8 << 20;

pub(super) enum Output {
    Local(LocalOutput),
    Remote(Box<BufWriter>),
}

impl Output {
    pub(super) fn create(location: &Location, caching: Caching) -> Result<Self> {
        Ok(match location.local_path() {
            Some(path) => Self::Local(LocalOutput::create(path.to_owned(), caching)?),
            None => {
                let upload = BufWriter::with_capacity(location.store()?, location.path().clone(), PART_BYTES);
                Self::Remote(Box::new(upload.with_max_concurrency(2)))
            }
        })
    }

    pub(super) async fn write(&mut self, parts: Vec<Bytes>) -> Result<()> {
        match self {
            Self::Local(local) => local.write(&parts)?,
            Self::Remote(upload) => {
                for part in parts {
                    upload.put(part).await?;
                }
            }
        }
        Ok(())
    }

    /// Called between bursts of writes, when the disk has had time for the last one.
    pub(super) fn release_cache(&self) {
        if let Self::Local(local) = self {
            local.hints.release(&local.file);
        }
    }

    /// Once this returns, the file survives a power cut.
    pub(super) async fn finish(self) -> Result<()> {
        match self {
            Self::Local(local) => tokio::task::spawn_blocking(|| local.finish()).await??,
            Self::Remote(mut upload) => upload.shutdown().await?,
        }
        Ok(())
    }

    pub(super) async fn abort(self) {
        if let Self::Remote(mut upload) = self
            && let Err(error) = upload.abort().await
        {
            tracing::debug!(%error, "an upload could not be aborted");
        }
    }
}

/// A file that removes itself unless it is finished.
pub(super) struct LocalOutput {
    file: File,
    path: PathBuf,
    size: u64,
    hints: Hints,
    finished: bool,
}

impl LocalOutput {
    fn create(path: PathBuf, caching: Caching) -> io::Result<Self> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        Ok(Self { file: File::create_new(&path)?, path, size: 0, hints: Hints::new(caching), finished: false })
    }

    fn write(&mut self, parts: &[Bytes]) -> io::Result<()> {
        let mut slices: Vec<_> = parts.iter().filter(|part| !part.is_empty()).map(|part| IoSlice::new(part)).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            let written = match self.file.write_vectored(rest) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                outcome => outcome?,
            };
            self.size += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        self.hints.start_writeback(&self.file, self.size);
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.file.sync_all()?;
        self.hints.release(&self.file);
        if cfg!(unix) {
            sync_folders(&self.path)?;
        }
        self.finished = true;
        Ok(())
    }
}

/// Syncs the folders that lead to `file`. Another writer may have made any of them and not synced it yet, and syncing a
/// clean folder is cheap.
fn sync_folders(file: &std::path::Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    for (depth, folder) in file.ancestors().skip(1).enumerate() {
        let Err(error) = File::open(folder).and_then(|folder| folder.sync_all()) else { continue };
        return match error.kind() {
            // The file system does not sync folders.
            InvalidInput => Ok(()),
            // A folder that we may only pass through is none that we made.
            PermissionDenied | ReadOnlyFilesystem | Unsupported if depth > 0 => Ok(()),
            _ => Err(error),
        };
    }
    Ok(())
}

impl Drop for LocalOutput {
    fn drop(&mut self) {
        if !self.finished {
            let _ = fs::remove_file(&self.path);
        }
    }
}
