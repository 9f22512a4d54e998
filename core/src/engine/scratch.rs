//! Where sorted runs and spooled rows wait between tasks.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use crate::storage::Location;
use crate::{Error, Result};

pub(crate) enum Scratch {
    /// Memory up to a budget, and then a temporary file that vanishes with the process.
    Local(Mutex<Local>),
    /// A folder that all machines of a cluster reach.
    Shared(Location),
}

/// What is [put aside](Scratch::put_aside) fills no more than one in so many bytes of the budget.
const ASIDE_SHARE: usize = 16;

pub(crate) struct Local {
    budget: usize,
    in_memory: usize,
    on_disk: usize,
    blobs: Vec<Held>,
    file: Option<File>,
}

enum Held {
    InMemory(Bytes),
    Batch(RecordBatch),
    OnDiskAt(u64),
}

fn spill_error(error: std::io::Error) -> Error {
    Error::io(format!("cannot spill to {}: {error}", std::env::temp_dir().display()))
        .with_hint("free some space there, point TMPDIR elsewhere, or raise `runtime.memory`")
}

impl Local {
    fn put(&mut self, mut content: Vec<u8>, most_in_memory: usize) -> std::io::Result<usize> {
        let held = if self.in_memory + content.len() <= most_in_memory {
            self.in_memory += content.len();
            content.shrink_to_fit();
            Held::InMemory(content.into())
        } else {
            let file = match &mut self.file {
                Some(file) => file,
                none => {
                    tracing::debug!("spilling changes to disk");
                    none.insert(tempfile::tempfile()?)
                }
            };
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&content)?;
            self.on_disk += content.len();
            Held::OnDiskAt(offset)
        };
        self.blobs.push(held);
        Ok(self.blobs.len() - 1)
    }

    fn get(&mut self, name: &str, range: Range<u64>) -> std::io::Result<Bytes> {
        match (name.parse().ok().and_then(|index: usize| self.blobs.get(index)), &mut self.file) {
            (Some(Held::InMemory(content)), _) => Ok(content.slice(range.start as usize..range.end as usize)),
            (Some(Held::OnDiskAt(offset)), Some(file)) => {
                let mut content = vec![0; (range.end - range.start) as usize];
                file.seek(SeekFrom::Start(offset + range.start))?;
                file.read_exact(&mut content)?;
                Ok(content.into())
            }
            _ => Err(std::io::ErrorKind::NotFound.into()),
        }
    }
}

impl Scratch {
    pub fn local(memory: usize) -> Self {
        Self::Local(Mutex::new(Local { budget: memory, in_memory: 0, on_disk: 0, blobs: Vec::new(), file: None }))
    }

    fn lock_local(&self) -> Option<MutexGuard<'_, Local>> {
        let Self::Local(local) = self else { return None };
        Some(local.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// How much it holds, unless it is shared.
    pub fn local_bytes(&self) -> Option<usize> {
        self.lock_local().map(|local| local.in_memory + local.on_disk)
    }

    /// Keeps a `batch` of so many `bytes` as it is, and returns its name. `None` if it has no room in memory.
    pub fn put_batch(&self, batch: &RecordBatch, bytes: usize) -> Option<String> {
        let mut local = self.lock_local().filter(|local| local.in_memory + bytes <= local.budget)?;
        local.in_memory += bytes;
        local.blobs.push(Held::Batch(batch.clone()));
        Some((local.blobs.len() - 1).to_string())
    }

    /// What [`put_batch`](Self::put_batch) has given this name, if it did.
    pub fn get_batch(&self, name: &str) -> Option<RecordBatch> {
        match self.lock_local()?.blobs.get(name.parse::<usize>().ok()?)? {
            Held::Batch(batch) => Some(batch.clone()),
            _ => None,
        }
    }

    /// Keeps `content`, and returns its name.
    pub async fn put(&self, content: Vec<u8>) -> Result<String> {
        self.put_within(content, |budget| budget).await
    }

    /// The same for what is read once, in order. It soon goes to disk.
    pub async fn put_aside(&self, content: Vec<u8>) -> Result<String> {
        self.put_within(content, |budget| budget / ASIDE_SHARE).await
    }

    async fn put_within(&self, content: Vec<u8>, share_of: fn(usize) -> usize) -> Result<String> {
        match self {
            Self::Local(local) => {
                let mut local = local.lock().unwrap_or_else(PoisonError::into_inner);
                let most_in_memory = share_of(local.budget);
                Ok(local.put(content, most_in_memory).map_err(spill_error)?.to_string())
            }
            Self::Shared(folder) => {
                let name = uuid::Uuid::new_v4().simple().to_string();
                folder.store()?.put(folder.join(&name).path(), content.into()).await?;
                Ok(name)
            }
        }
    }

    pub async fn get(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        match self {
            Self::Local(local) => {
                local.lock().unwrap_or_else(PoisonError::into_inner).get(name, range).map_err(spill_error)
            }
            Self::Shared(folder) => Ok(folder.store()?.get_range(folder.join(name).path(), range).await?),
        }
    }

    pub async fn clear(&self) -> Result<()> {
        let Self::Shared(folder) = self else { return Ok(()) };
        let store = folder.store()?;
        for file in store.list(Some(folder.path())).try_collect::<Vec<_>>().await? {
            store.delete(&file.location).await?;
        }
        if let Some(path) = folder.local_path() {
            // It may never have been made.
            let _ = std::fs::remove_dir(path);
        }
        Ok(())
    }
}
