//! Finding the files under a folder.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use super::pattern::{Filter, Verdict};
use super::{FileInfo, version};
use crate::storage::Location;
use crate::{Context, Error, Result, codes};

/// How many names a warning shows.
const SAMPLES: usize = 3;

/// How far the clock of a file server may be ahead without remark.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

/// The file at `path`, unless it is a folder or missing.
pub(super) async fn alone(ctx: &Context, path: &Location) -> Result<Option<FileInfo>> {
    let Some(name) = path.name().map(str::to_owned) else { return Ok(None) };
    let file = if let Some(local) = path.local_path() {
        match tokio::fs::metadata(local).await.map_err(|error| unreadable(local, &error))? {
            metadata if metadata.is_dir() => None,
            metadata if metadata.is_file() => Some(version::local_file(name, &metadata)),
            _ => return Err(Error::io(format!("{path} is a pipe or a device, and only files can be read"))),
        }
    } else {
        let store = path.store()?;
        let head = async {
            match store.head(path.path()).await {
                // Some tools stand for a folder by an empty object of its name.
                Ok(object) if object.size == 0 && store.list(Some(path.path())).try_next().await?.is_some() => Ok(None),
                Ok(object) => Ok(Some(version::cloud_file(name, &object))),
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(error) => Err(Error::from(error)),
            }
        };
        ctx.until_cancelled(head).await?.map_err(|error| error.at(path))?
    };
    Ok(file.map(version::mark_alone))
}

/// The files under `root` that `filter` takes, in any order.
pub(super) async fn folder(ctx: &Context, root: &Location, filter: Filter) -> Result<Vec<FileInfo>> {
    let outputs = outputs_beside(ctx, root)?;
    let mut found =
        Found { ctx: ctx.clone(), filter, outputs, files: Vec::new(), linked: Vec::new(), others: Vec::new() };
    match root.local_path().map(Path::to_owned) {
        Some(local) => found = tokio::task::spawn_blocking(move || found.on_disk(&local).map(|()| found)).await??,
        None => ctx.until_cancelled(found.in_cloud(root)).await??,
    }
    if !found.others.is_empty() {
        found.others.sort_unstable();
        ctx.warn_as(codes::FILES_SKIPPED, format!(
            "{root}: skipped {} whose extension is not one of {}; a glob such as `*.txt` in `path` reads any extension",
            some_of(&found.others),
            found.filter.extensions.join(", "),
        ));
    }
    Ok(found.files)
}

/// The real paths of the pipeline's own folders that a listing of `root` could run into.
fn outputs_beside(ctx: &Context, root: &Location) -> Result<Vec<PathBuf>> {
    if ctx.outputs().iter().any(|output| output.is_same(root)) {
        return Err(Error::config(format!("the pipeline writes to {root}, the folder of its source's files"))
            .with_hint("give the target, the quarantine and the store folders of their own"));
    }
    let real_root = root.real_path();
    let outputs = ctx.outputs().iter().filter(|output| output.shares_volume(root)).map(Location::real_path);
    Ok(outputs.filter(|output| !real_root.starts_with(output)).collect())
}

/// Takes the files that changed within `min_age` out of `files`.
pub(super) fn take_young(ctx: &Context, files: &mut Vec<FileInfo>, min_age: Duration) -> Vec<FileInfo> {
    let now = i128::from(chrono::Utc::now().timestamp_micros());
    let age = |file: &FileInfo| now - i128::from(file.modified);
    let is_ahead = |file: &&FileInfo| -age(file) > CLOCK_SKEW.as_micros() as i128;
    let ahead: Vec<_> = files.iter().filter(is_ahead).map(|file| file.name.clone()).collect();
    if !ahead.is_empty() {
        ctx.warn_as(codes::FILE_WAITS, format!("`min_age` holds back {} dated in the future", some_of(&ahead)));
    }
    files.extract_if(.., |file| age(file) < min_age.as_micros() as i128).collect()
}

/// Keeps the last of the sorted `files`. Folders may be dated, or hold old files, so its own name must be the last too.
pub(super) fn keep_latest(ctx: &Context, files: &mut Vec<FileInfo>) -> Result<()> {
    let own_name = |file: &&FileInfo| super::names::sort_key(file.name.rsplit('/').next().unwrap_or_default());
    if let Some((by_path, by_name)) = files.last().zip(files.iter().max_by_key(own_name))
        && by_path.name != by_name.name
    {
        let message = format!("`source.files: latest` could mean {} or {}", by_path.name, by_name.name);
        return Err(Error::data(message)
            .with_hint("give `source.path` a pattern that matches only the dumps, such as `in/*.csv`"));
    }
    if let Some((last, newest)) = files.last().zip(files.iter().max_by_key(|file| file.modified))
        && newest.modified.abs_diff(last.modified) > CLOCK_SKEW.as_micros() as u64
    {
        let message = format!(
            "`source.files: latest` takes {}, the last by name, though {} is newer. Name the dumps so that they sort by \
             date, such as `dump_2026-01-31`",
            last.name, newest.name
        );
        ctx.warn_as(codes::LATEST_FILE_UNCLEAR, message);
    }
    files.drain(..files.len().saturating_sub(1));
    Ok(())
}

/// Such as `5 files (a, b, c, ...)`.
pub(super) fn some_of(names: &[String]) -> String {
    let (plural, more) = (if names.len() == 1 { "" } else { "s" }, if names.len() > SAMPLES { ", ..." } else { "" });
    format!("{} file{plural} ({}{more})", names.len(), names[..names.len().min(SAMPLES)].join(", "))
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::io(format!("{} does not exist", path.display()))
            .with_hint("a relative `path` is taken from the folder of the pipeline file"),
        _ => Error::io(format!("cannot list {}: {error}", path.display())),
    }
}

/// A listing under way.
struct Found {
    ctx: Context,
    filter: Filter,
    /// The real paths of the folders that the pipeline writes.
    outputs: Vec<PathBuf>,
    files: Vec<FileInfo>,
    /// Files that were reached through a link, with their real paths.
    linked: Vec<(FileInfo, PathBuf)>,
    /// The names that were skipped for their extension.
    others: Vec<String>,
}

impl Found {
    fn is_output(&self, real: &Path) -> bool {
        self.outputs.iter().any(|output| real.starts_with(output))
    }

    fn wants(&mut self, name: &str) -> bool {
        let verdict = self.filter.judge(name);
        if verdict == Verdict::OtherExtension {
            self.others.push(name.to_owned());
        }
        verdict == Verdict::Take
    }

    async fn in_cloud(&mut self, root: &Location) -> Result<()> {
        let mut objects = root.store()?.list(Some(root.path()));
        let (mut exists, mut folders) = (root.path().is_root(), HashSet::new());
        while let Some(object) = objects.try_next().await.map_err(|error| Error::from(error).at(root))? {
            exists = true;
            let name = object.location.as_ref().strip_prefix(root.path().as_ref()).unwrap_or_default();
            let name = name.trim_start_matches('/');
            folders.extend(name.match_indices('/').map(|(end, _)| name[..end].to_owned()));
            let admitted = name.split('/').enumerate().all(|(depth, part)| self.filter.admits(depth, part));
            if !name.is_empty() && admitted && !self.is_output(Path::new(object.location.as_ref())) && self.wants(name)
            {
                self.files.push(version::cloud_file(name.to_owned(), &object));
            }
        }
        self.files.retain(|file| file.size > 0 || !folders.contains(&file.name));
        self.others.retain(|name| !folders.contains(name));
        if exists { Ok(()) } else { Err(Error::io(format!("{root} does not exist, or is empty"))) }
    }

    fn on_disk(&mut self, root: &Path) -> Result<()> {
        let root = root.canonicalize().map_err(|error| unreadable(root, &error))?;
        self.walk(&mut vec![root.clone()], "", false)?;
        if !self.linked.is_empty() {
            // A file with several names, as under a `latest` link, is read under one: its own, or else the first.
            let mut seen: HashSet<_> = self.files.iter().map(|file| root.join(&file.name)).collect();
            self.linked.sort_unstable_by(|a, b| a.0.name.cmp(&b.0.name));
            self.files.extend(self.linked.drain(..).filter_map(|(file, real)| seen.insert(real).then_some(file)));
        }
        Ok(())
    }

    /// `trail` has the real path of each folder from the root to this one.
    fn walk(&mut self, trail: &mut Vec<PathBuf>, prefix: &str, linked: bool) -> Result<()> {
        self.ctx.check_cancelled()?;
        let Some(folder) = trail.last().cloned() else { return Ok(()) };
        let entries = match fs::read_dir(&folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !prefix.is_empty() => return Ok(()),
            entries => entries.map_err(|error| unreadable(&folder, &error))?,
        };
        for entry in entries {
            let own_name = entry.file_name();
            let own_name = own_name.to_string_lossy();
            if self.filter.admits(trail.len() - 1, &own_name) {
                self.visit(&entry, trail, format!("{prefix}{own_name}"), linked)?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, entry: &DirEntry, trail: &mut Vec<PathBuf>, name: String, linked: bool) -> Result<()> {
        let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
        let metadata = match if is_link { fs::metadata(entry.path()) } else { entry.metadata() } {
            Ok(metadata) => metadata,
            Err(error) if is_link && error.kind() != io::ErrorKind::PermissionDenied => {
                self.ctx.warn_as(codes::FILES_SKIPPED, format!("skipped {name}, a link that leads nowhere"));
                return Ok(());
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(unreadable(&entry.path(), &error)),
        };
        if !metadata.is_dir() && !self.wants(&name) {
            return Ok(());
        }
        if entry.file_name().to_str().is_none() {
            return Err(Error::data(format!("the name of {:?} is not UTF-8", entry.path())).with_hint("rename it"));
        }
        let real = || match is_link {
            true => entry.path().canonicalize().map_err(|error| unreadable(&entry.path(), &error)),
            false => Ok(entry.path()),
        };
        if (is_link || metadata.is_dir()) && self.is_output(&real()?) {
            return Ok(());
        }
        if metadata.is_dir() {
            let real = real()?;
            if !trail.iter().any(|folder| folder.starts_with(&real)) {
                trail.push(real);
                self.walk(trail, &format!("{name}/"), linked || is_link)?;
                trail.pop();
            }
        } else if !metadata.is_file() {
            self.ctx.warn_as(codes::FILES_SKIPPED, format!("skipped {name}, which is a pipe, a socket or a device"));
        } else if linked || is_link {
            self.linked.push((version::local_file(name, &metadata), real()?));
        } else {
            self.files.push(version::local_file(name, &metadata));
        }
        Ok(())
    }
}
