//! The files of a target, and their names.
//!
//! ```text
//! [column=value/]part-<commit>-<id>.parquet
//! _highwater/commits/<commit>.json      the record; writing it is the commit
//! _highwater/commits/<commit>.done      its files are published
//! _highwater/commits/<commit>.lost      they cannot be, since some are gone
//! _highwater/staged/<id>
//! _highwater/attachments/<pipeline>/<name>
//! _highwater/scratch/
//! ```

use std::collections::BTreeSet;
use std::io::ErrorKind;

use bytes::Bytes;
use futures::TryStreamExt;
use highwater_core::storage::{Location, delete_all, if_found};
use highwater_core::{Error, Result};
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};

use super::record::StagedFile;
use crate::hive;

pub(super) const COMMITS: &str = "_highwater/commits";
pub(super) const STAGED: &str = "_highwater/staged";
pub(super) const ATTACHMENTS: &str = "_highwater/attachments";
pub(super) const SCRATCH: &str = "_highwater/scratch";
pub(super) const REQUESTS_AT_ONCE: usize = 16;
/// The longest name that common file systems allow.
pub(super) const FOLDER_NAME_BYTES: usize = 255;

pub(super) fn commit_path(number: u64, extension: &str) -> String {
    format!("{COMMITS}/{number:020}.{extension}")
}

/// The number and extension in a [`commit_path`].
pub(super) fn parse_commit_path(path: &str) -> Option<(u64, &str)> {
    let (number, extension) = path.strip_prefix(COMMITS)?.strip_prefix('/')?.split_once('.')?;
    if number.len() == 20 { Some((number.parse().ok()?, extension)) } else { None }
}

pub(super) fn staged_path(id: &str) -> String {
    format!("{STAGED}/{id}")
}

pub(super) fn attachment_path(pipeline: &str, name: &str) -> String {
    let mut folder = hive::escape(pipeline);
    if folder.len() > FOLDER_NAME_BYTES {
        folder = format!("{}-{:016x}", &folder[..40], xxhash_rust::xxh3::xxh3_64(pipeline.as_bytes()));
    }
    format!("{ATTACHMENTS}/{folder}/{name}")
}

pub(super) fn data_path(commit: u64, file: &StagedFile) -> String {
    format!("{}part-{commit:010}-{}.parquet", file.folder, file.id)
}

/// The commit in a [`data_path`]. `None` for any other path.
pub(super) fn commit_of(path: &str) -> Option<u64> {
    let mut names = path.rsplit('/');
    let (commit, id) = names.next()?.strip_prefix("part-")?.strip_suffix(".parquet")?.split_once('-')?;
    let is_id = id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_in_partition = names.all(|folder| folder.contains('='));
    if commit.len() == 10 && is_id && is_in_partition { commit.parse().ok() } else { None }
}

/// Whether a reader of the folder takes this file.
fn is_data(path: &str) -> bool {
    path.to_lowercase().ends_with(".parquet") && !path.split('/').any(|name| name.starts_with(['_', '.']))
}

/// The folders that lead to a file, outermost first.
fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// The files that a reader of the folder takes.
pub(super) struct DataFiles {
    /// Those that this target wrote. No others are ever deleted.
    pub own: Vec<String>,
    pub foreign: Vec<String>,
}

/// A target's folder. Paths are relative to it.
#[derive(Debug, Clone)]
pub(super) struct Folder(pub Location);

impl Folder {
    /// The files below `folder`, at any depth.
    pub(super) async fn list(&self, folder: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let below = if folder.is_empty() { self.0.clone() } else { self.0.join(folder) };
        let root = self.0.path().as_ref();
        let listed = self.0.store()?.list(Some(below.path())).try_filter_map(|file| {
            let path = file.location.as_ref().strip_prefix(root).map(|path| path.trim_start_matches('/').to_owned());
            futures::future::ok(path.map(|path| (path, file)))
        });
        listed.try_collect().await.map_err(|error| Error::from(error).at(below))
    }

    /// Lists the data files. One with a name that the sink gives is still foreign if it lies in another target, or
    /// behind a link.
    pub(super) async fn data_files(&self) -> Result<DataFiles> {
        let paths: BTreeSet<_> = self.list("").await?.into_iter().map(|(path, _)| path).collect();
        if paths.iter().any(|path| path.starts_with("_delta_log/")) {
            return Err(Error::config(format!("{} is a Delta table, but the target's type is `parquet`", self.0))
                .with_hint("set `target.type: delta`, or choose another folder"));
        }
        let data = || paths.iter().filter(|path| is_data(path));
        let mut others: BTreeSet<_> = data().flat_map(|path| folders_of(path)).collect();
        others.retain(|folder| self.0.local_path().is_some_and(|root| root.join(folder).is_symlink()));
        others.extend(paths.iter().filter_map(|path| Some(path.split_once("/_highwater/")?.0)));

        let is_own = |path: &String| commit_of(path).is_some() && !folders_of(path).any(|it| others.contains(it));
        let (own, foreign) = data().cloned().partition(is_own);
        Ok(DataFiles { own, foreign })
    }

    /// The error for an overwrite of a folder that has the foreign file `path`. Deleting the file could destroy
    /// someone's data, and leaving it would mix its rows with the new ones.
    pub(super) fn refuse_overwrite(&self, path: &str) -> Error {
        Error::config(format!("{} cannot be overwritten: it holds {path}, which highwater did not write there", self.0))
            .with_hint("give the target a folder of its own, or move or delete such files first")
    }

    pub(super) async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let (store, file) = (self.0.store()?, self.0.join(path));
        if_found(async { store.get(file.path()).await?.bytes().await }.await)
    }

    pub(super) async fn exists(&self, path: &str) -> Result<bool> {
        Ok(if_found(self.0.store()?.head(self.0.join(path).path()).await)?.is_some())
    }

    pub(super) async fn put(&self, path: &str, content: Bytes) -> Result<()> {
        self.0.store()?.put(self.0.join(path).path(), content.into()).await?;
        Ok(())
    }

    /// False if there is such a file already.
    pub(super) async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        match self.0.store()?.put_opts(self.0.join(path).path(), content.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// False if there is no file `from`.
    pub(super) async fn rename(&self, from: &str, to: &str) -> Result<bool> {
        Ok(if_found(self.0.store()?.rename(self.0.join(from).path(), self.0.join(to).path()).await)?.is_some())
    }

    /// Files that are gone already are no error.
    pub(super) async fn delete(&self, paths: Vec<String>) -> Result<()> {
        delete_all(&self.0, paths.iter().map(|path| self.0.join(path).path().clone()).collect()).await
    }

    /// Makes the removal of `paths` durable on a local disk, where it also drops the partition folders left empty.
    pub(super) fn settle_removal(&self, paths: &[String]) -> Result<()> {
        let Some(root) = self.0.local_path() else { return Ok(()) };
        let folders: BTreeSet<_> =
            paths.iter().flat_map(|path| std::path::Path::new(path).ancestors().skip(1)).collect();
        for folder in folders.into_iter().rev() {
            let removed = !folder.as_os_str().is_empty() && std::fs::remove_dir(root.join(folder)).is_ok();
            if removed {
                continue;
            }
            match std::fs::File::open(root.join(folder)) {
                Ok(folder) => folder.sync_all()?,
                // Another run may have removed it, and not every system lets a folder be opened.
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
                Err(error) => return Err(Error::from(error).at(&self.0)),
            }
        }
        Ok(())
    }
}
