//! What sources that read files share: listing, opening, decompressing, decoding text, and the ledger.
//!
//! A source keeps a [`FileSet`]. In `plan` it calls [`FileSet::plan`], and makes
//! [splits](crate::source::Split::of_file) of the files that come back. In `read` it [opens](FileSet::open) the
//! [split's file](crate::source::ReadRequest::file). It may then [support](crate::source::Source::supports)
//! [`Tracking::Files`](crate::source::Tracking::Files) too.

mod ahead;
mod columns;
mod compression;
mod growth;
pub(crate) mod ledger;
mod listing;
pub(crate) mod names;
mod pattern;
mod reader;
mod segment;
#[cfg(test)]
mod tests;
mod text;
mod version;

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use ahead::fetch_ahead;
#[doc(hidden)]
pub use columns::FirstColumns;
pub use columns::FolderColumns;
pub use text::{TextReader, is_byte_text, to_utf8};

use self::compression::{Compression, Decompress, MAGIC_BYTES};
use self::pattern::{Filter, Glob};
use crate::config::{PluginConfig, parse_duration};
use crate::source::{Plan, PlanRequest};
use crate::storage::Location;
use crate::{Context, Result};

/// The keys that every file source has. Put it in the source's config with `#[serde(flatten)]`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FileOptions {
    /// A file, a folder or a glob. Inside a folder, names that start with `_` or `.` are skipped.
    pub path: String,
    /// Files changed more recently than this, such as `5m`, wait for a later run.
    #[serde(default)]
    pub min_age: Option<String>,
    /// Which of the files are read.
    #[serde(default)]
    files: Selection,
    /// Whether files that start as gzip or zstd are decompressed.
    #[serde(default)]
    compression: Decompress,
}

/// Which of the files are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Selection {
    /// Every one.
    #[default]
    All,
    /// Only the last by name, as in a folder of daily snapshots.
    Latest,
}

/// One file, as it was listed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileInfo {
    /// Its path from the source's folder, with `/` between names.
    pub name: String,
    /// Its stored size.
    pub size: u64,
    /// When it was last changed, in microseconds since 1970 UTC.
    pub modified: i64,
    /// Differs whenever its content does.
    pub version: String,
    /// Only for a local file that may be growing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checksums: Option<growth::Checksums>,
    #[serde(skip)]
    turn: ahead::Turn,
}

impl FileInfo {
    /// A file from a listing of one's own.
    pub fn new(name: impl Into<String>, size: u64, modified: i64, version: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            size,
            modified,
            version: version.into(),
            checksums: None,
            turn: ahead::Turn::default(),
        }
    }

    /// Whether its name ends in `.gz` or `.zst`. [`FileSet::is_compressed`] tells what it really is.
    pub fn is_compressed(&self) -> bool {
        Compression::split(&self.name).1.is_some()
    }

    /// Its extension in lower case, without the dot or that of its compression.
    pub fn extension(&self) -> String {
        pattern::extension(&self.name)
    }
}

/// The files that a source's `path` names.
#[derive(Debug, Clone)]
pub struct FileSet {
    path: Location,
    parent: Location,
    globs: Vec<Glob>,
    extensions: Vec<String>,
    min_age: Option<Duration>,
    selection: Selection,
    decompress: Decompress,
    /// Whether the last listing found `path` to be a file.
    is_file: Arc<AtomicBool>,
}

impl FileSet {
    /// Reads [`FileOptions`] and `storage_options` from a source's config, without any I/O.
    ///
    /// In a folder, at any depth, only files with one of `extensions` (lower case, no dot) are taken, and a warning names
    /// the others. With none, all are taken. A file or a glob is taken as it is.
    pub fn from_config(config: &PluginConfig, extensions: &[&str]) -> Result<Self> {
        let options: FileOptions = config.parse()?;
        let min_age = options.min_age.as_deref().map(parse_duration).transpose().map_err(|error| {
            config.error("min_age", error.message()).with_hint("write a length of time, such as `5m`")
        })?;
        Ok(Self {
            min_age,
            selection: options.files,
            decompress: options.compression,
            ..Self::new(config.location("path")?, extensions)
        })
    }

    fn new(path: Location, extensions: &[&str]) -> Self {
        Self {
            parent: path.parent(),
            globs: Glob::readings_of(&path),
            extensions: extensions.iter().map(|extension| (*extension).to_owned()).collect(),
            min_age: None,
            selection: Selection::All,
            decompress: Decompress::Detect,
            is_file: Arc::default(),
            path,
        }
    }

    fn glob(&self) -> Option<&Glob> {
        self.globs.iter().find(|glob| !glob.is_literal())
    }

    /// The path as written, which is the source's identity.
    pub fn identity(&self) -> &str {
        self.path.written()
    }

    /// The folder that the names of the files start from. Ask after [listing](Self::list), which finds out whether
    /// the path is a file.
    pub fn root(&self) -> &Location {
        match self.glob() {
            Some(glob) => &glob.root,
            None if self.is_file.load(Ordering::Relaxed) => &self.parent,
            None => &self.path,
        }
    }

    /// The address of a listed file.
    pub fn file(&self, file: &FileInfo) -> Location {
        if version::is_alone(&file.version) { self.path.clone() } else { self.root().join(&file.name) }
    }

    /// The files that are old enough, by name, in which runs of digits compare by value. A file or folder that does not exist is an error. The folders that the
    /// pipeline itself writes are left out.
    ///
    /// It warns of files that are too young. In a source's `plan`, use [`list_for`](Self::list_for).
    pub async fn list(&self, ctx: &Context) -> Result<Vec<FileInfo>> {
        let mut unused = Plan::new("");
        let files = self.list_for(ctx, &mut unused).await?;
        if !unused.waiting.is_empty() {
            let names: Vec<_> = unused.waiting.into_iter().map(|file| file.name).collect();
            ctx.warn_as(crate::codes::FILE_LEFT_OUT, format!("`min_age` holds back {}", listing::some_of(&names)));
        }
        Ok(files)
    }

    /// Like [`list`](Self::list), but the files that are too young become the plan's [`waiting`](Plan::waiting) ones.
    pub async fn list_for(&self, ctx: &Context, plan: &mut Plan) -> Result<Vec<FileInfo>> {
        let glob = self.glob();
        let mut files = match glob {
            Some(glob) => listing::folder(ctx, &glob.root, Filter::new(Some(glob), &self.extensions)?).await?,
            None => self.file_or_folder(ctx).await?,
        };
        if files.is_empty() && glob.is_some() {
            ctx.warn_as(crate::codes::NO_FILE_MATCHES, format!("no file matches {}", self.path));
        }
        files.sort_by_cached_key(|file| names::sort_key(&file.name));
        files = growth::allow_appends(ctx, self, files).await?;
        if let Some(min_age) = self.min_age {
            plan.waiting = listing::take_young(ctx, &mut files, min_age);
        }
        if self.selection == Selection::Latest {
            listing::keep_latest(ctx, &mut files)?;
            plan.latest_file = files.last().map(|file| file.name.clone());
            let latest = files.last().map(|file| names::sort_key(&file.name));
            plan.waiting.retain(|file| Some(names::sort_key(&file.name)) > latest);
        }
        Ok(files)
    }

    /// The file that `path` is, or else the files in that folder.
    async fn file_or_folder(&self, ctx: &Context) -> Result<Vec<FileInfo>> {
        let alone = listing::alone(ctx, &self.path);
        let folder = async { listing::folder(ctx, &self.path, Filter::new(None, &self.extensions)?).await };
        // A name without an extension is most likely a folder, so a cloud is asked both questions at once.
        let is_likely_folder = self.path.name().is_some_and(|name| !name.contains('.'));
        let (alone, in_folder) = if self.path.local_path().is_none() && is_likely_folder {
            tokio::join!(alone, folder)
        } else {
            match alone.await {
                Ok(None) => (Ok(None), folder.await),
                found => (found, Ok(Vec::new())),
            }
        };
        let alone = alone?;
        self.is_file.store(alone.is_some(), Ordering::Relaxed);
        alone.map_or(in_folder, |file| Ok(vec![file]))
    }

    /// [Lists](Self::list) the files and [tracks](Plan::track_files) them. Returns a plan without splits, and the files
    /// that need reading.
    pub async fn plan(&self, ctx: &Context, request: &PlanRequest) -> Result<(Plan, Vec<FileInfo>)> {
        let mut plan = Plan::new(self.identity());
        let listed = self.list_for(ctx, &mut plan).await?;
        let unread = plan.track_files(ctx, request, Some(self.root()), listed).await?;
        Ok((plan, unread))
    }

    /// Reads a file's content, decompressed. It gives only the bytes that were listed, and fails if the file was
    /// replaced, or changed and is not known to have only grown. Its errors convert to an [`Error`](crate::Error) that
    /// names the file.
    ///
    /// The reader blocks, which is allowed inside a source's stream. It is not buffered.
    pub async fn open(&self, ctx: &Context, file: &FileInfo) -> Result<FileReader> {
        let stored = self.open_range(ctx, file, 0..file.size).await?;
        match self.decompress {
            Decompress::Detect => compression::decompress(stored, self.file(file).to_string()),
            Decompress::None => Ok(stored),
        }
    }

    /// Whether [`open`](Self::open) decompresses the file, so that it can only be read from its start.
    pub async fn is_compressed(&self, ctx: &Context, file: &FileInfo) -> Result<bool> {
        if self.decompress == Decompress::None {
            return Ok(false);
        }
        let mut head = Vec::new();
        self.open_range(ctx, file, 0..MAGIC_BYTES).await?.read_to_end(&mut head)?;
        Ok(Compression::of(&file.name, &head).is_some())
    }

    /// Like [`open`](Self::open), for a range of the stored bytes. Dropping the reader early wastes little.
    pub async fn open_range(&self, ctx: &Context, file: &FileInfo, range: Range<u64>) -> Result<FileReader> {
        reader::open(ctx, self.file(file), file, range)
    }
}

/// The bytes of a file.
pub type FileReader = Box<dyn Read + Send>;
