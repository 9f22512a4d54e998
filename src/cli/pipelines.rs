//! From the paths on the command line to pipelines.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::args::{File, Files, Layers};
use crate::config::{LoadOptions, PipelineConfig};
use crate::{Context, Error, Pipeline, Result};

const EXTENSIONS: [&str; 4] = ["yaml", "yml", "toml", "json"];

/// One of several pipelines. One that is wrong does not stop the others.
pub(super) struct Entry {
    /// The file's stem, if the config could not be read.
    pub name: String,
    pub pipeline: Result<Pipeline>,
    file: PathBuf,
}

pub(super) fn one(ctx: &Context, args: &File) -> Result<Pipeline> {
    if args.file.is_dir() {
        return Err(Error::config(format!("{} is a folder", args.file.display())).with_hint("name one pipeline file"));
    }
    load(ctx, args.file.clone(), &args.layers).pipeline
}

pub(super) fn all(ctx: &Context, args: &Files) -> Result<Vec<Entry>> {
    let mut files = Vec::new();
    for path in &args.paths {
        files.extend(if path.is_dir() { files_in(path)? } else { vec![path.clone()] });
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    let mut entries: Vec<_> = files.into_iter().map(|file| load(ctx, file, &args.layers)).collect();
    refuse_shared_state(&mut entries);
    Ok(entries)
}

fn load(ctx: &Context, file: PathBuf, layers: &Layers) -> Entry {
    let mut options = LoadOptions::default();
    options.profile = layers.profile.clone();
    options.overrides = layers.set.clone();
    options.environment = true;
    let config = PipelineConfig::load(&file, &options);
    let name = match &config {
        Ok(config) => config.name.clone(),
        Err(_) => file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
    };
    let pipeline =
        config.and_then(Pipeline::new).map(|pipeline| pipeline.with_cancellation(ctx.cancellation().clone()));
    Entry { name, pipeline, file }
}

/// Subfolders are left out: they usually hold data, which may be JSON too.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| Error::config(format!("cannot list {}: {error}", folder.display())))?;
    let is_pipeline = |file: &PathBuf| {
        let extension = file.extension().unwrap_or_default();
        !file.file_name().unwrap_or_default().to_string_lossy().starts_with(['_', '.'])
            && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
            && !file.is_dir()
    };
    let mut files: Vec<_> = entries.iter().map(std::fs::DirEntry::path).filter(is_pipeline).collect();
    if files.is_empty() {
        return Err(Error::config(format!("{} holds no pipeline file", folder.display()))
            .with_hint("a pipeline is a .yaml, .yml, .toml or .json file; subfolders are not searched"));
    }
    files.sort();
    Ok(files)
}

/// Two pipelines of one name and target would take each other's mark for their own.
fn refuse_shared_state(entries: &mut [Entry]) {
    let owner = |entry: &Entry| {
        let target = entry.pipeline.as_ref().ok()?.config().target.location("path").ok()?;
        let place = target.local_path().map_or_else(|| target.written().into(), real_path);
        Some((entry.name.clone(), place))
    };
    let owners: Vec<_> = entries.iter().map(owner).collect();
    for (index, own) in owners.iter().enumerate().filter(|(_, own)| own.is_some()) {
        if let Some(other) = (0..owners.len()).find(|other| *other != index && owners[*other] == *own) {
            let (this, other) = (entries[index].file.display(), entries[other].file.display());
            let error = Error::config(format!("{this} and {other} have the same name and the same target"));
            entries[index].pipeline = Err(error.with_hint("state is kept by name: give each its own `name`"));
        }
    }
}

/// Resolves the links in as much of an absolute path as exists.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let resolve = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}
