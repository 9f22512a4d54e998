//! The record of which files were read, kept in a source's cursor.
//!
//! [`Cursor::data`] is a [`Header`], and [`Cursor::segments`] hold the entries, oldest first. A commit adds one segment,
//! and merges it into those before it while they are less than twice as large. So there are few segments, and an entry
//! is rewritten only a logarithmic number of times.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::segment::{self, Entries, Entry};
use super::{FileInfo, listing, names, reader};
use crate::config::OnFileChange;
use crate::source::{Cursor, Finish, Next, PlanRequest, Tracking};
use crate::storage::Location;
use crate::{Context, Error, Result, codes};

const FORMAT: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
struct Header {
    /// The version of the format.
    ledger: u64,
    tracking: Tracking,
    reading: String,
}

/// The segments of a cursor, each with its entries.
#[derive(Debug, Default)]
struct Ledger(Vec<(Bytes, Entries)>);

impl Ledger {
    async fn load(request: &PlanRequest) -> Result<Self> {
        let is_bare = |cursor: &&Cursor| cursor.data.is_null() && cursor.segments.is_empty();
        let Some(cursor) = request.cursor.as_ref().filter(|cursor| !is_bare(cursor)) else {
            return Ok(Self::default());
        };
        if cursor.data["ledger"].as_u64().is_some_and(|format| format > FORMAT) {
            return Err(Error::state("the ledger of loaded files was written by a newer highwater")
                .with_hint("upgrade highwater, or use `highwater state set` or `highwater run --full-refresh`"));
        }
        let header = Header::deserialize(&cursor.data).map_err(segment::damaged)?;
        match (request.tracking, header.tracking) {
            (Tracking::Files, Tracking::Files) => {}
            (Tracking::Files, _) => {
                return Err(Error::state(
                    "the pipeline was loaded by watermark, so it is not known which files are new",
                )
                .with_hint("`highwater run --full-refresh` loads everything again"));
            }
            (_, Tracking::Watermark) if header.reading == request.reading => {}
            _ => return Ok(Self::default()),
        }
        let segments = cursor.segments.clone();
        let decode = |bytes: Bytes| segment::decode(&bytes).map(|entries| (bytes, entries));
        tokio::task::spawn_blocking(move || segments.into_iter().map(decode).collect::<Result<_>>().map(Self)).await?
    }

    fn get(&self, name: &str) -> Option<&Entry> {
        self.0.iter().rev().find_map(|(_, entries)| entries.get(name))
    }

    /// The segments with `new` added. With `listed`, other files are left out of whatever is merged.
    fn with(&self, mut new: Entries, listed: Option<&HashSet<String>>) -> Result<Vec<Bytes>> {
        let mut kept = self.0.as_slice();
        while let Some(((_, last), earlier)) = kept.split_last().filter(|((_, last), _)| last.len() < 2 * new.len()) {
            for (name, entry) in last.iter().filter(|(name, _)| listed.is_none_or(|listed| listed.contains(*name))) {
                new.entry(name.clone()).or_insert(*entry);
            }
            kept = earlier;
        }
        kept.iter().map(|(bytes, _)| Ok(bytes.clone())).chain([segment::encode(&new)]).collect()
    }
}

/// A ledger between `plan` and `finish`.
#[derive(Debug, Clone)]
pub(crate) struct Draft(Arc<Pending>);

#[derive(Debug, Default)]
struct Pending {
    ledger: Ledger,
    /// The entries of the files to be read, without their watermarks.
    unread: Entries,
    /// Files whose version changed but not their content. That is worth recording, but not worth a commit.
    touched: Entries,
    /// Every file that the source has, if others may be forgotten.
    listed: Option<HashSet<String>>,
    /// Some files are not read, since they have no row in the window.
    skips_files: bool,
    /// New files were left for another pass.
    more: bool,
}

pub(crate) async fn select(
    ctx: &Context,
    request: &PlanRequest,
    location: Option<&Location>,
    files: Vec<FileInfo>,
    waiting: &[FileInfo],
) -> Result<(Option<Draft>, Vec<FileInfo>)> {
    let (pending, unread) = match request.tracking {
        Tracking::None | Tracking::Cursor => return Ok((None, files)),
        Tracking::Watermark => by_watermark(request, Ledger::load(request).await?, files),
        Tracking::Files => by_name(ctx, request, Ledger::load(request).await?, location, files, waiting).await?,
    };
    Ok((Some(Draft(Arc::new(pending))), unread))
}

/// Keeps the files that may have rows in the window.
fn by_watermark(request: &PlanRequest, ledger: Ledger, mut files: Vec<FileInfo>) -> (Pending, Vec<FileInfo>) {
    let after = request.window.as_ref().and_then(|window| window.after).max(request.read_through);
    let count = files.len();
    let listed = Some(files.iter().map(|file| file.name.clone()).collect());
    let mut unread = Entries::new();
    files.retain(|file| match ledger.get(&file.name).filter(|entry| entry.is_for(file)) {
        Some(entry) => entry.highest > after,
        None => {
            if file.size > 0 {
                unread.insert(file.name.clone(), Entry::of(file));
            }
            true
        }
    });
    (Pending { ledger, unread, listed, skips_files: files.len() < count, ..Pending::default() }, files)
}

/// Keeps the files that were never loaded.
async fn by_name(
    ctx: &Context,
    request: &PlanRequest,
    ledger: Ledger,
    location: Option<&Location>,
    mut files: Vec<FileInfo>,
    waiting: &[FileInfo],
) -> Result<(Pending, Vec<FileInfo>)> {
    files.retain(|file| !ledger.get(&file.name).is_some_and(|entry| entry.is_for(file)));

    let may_be_same =
        |file: &&FileInfo| ledger.get(&file.name).is_some_and(|e| e.size == file.size && e.content.is_some());
    let mut touched = entries_of(ctx, location, files.iter().filter(may_be_same).cloned().collect()).await?;
    touched.retain(|name, now| ledger.get(name).is_some_and(|entry| entry.content == now.content));
    files.retain(|file| !touched.contains_key(&file.name));

    let changed: Vec<_> =
        files.iter().map(|file| file.name.clone()).filter(|name| ledger.get(name).is_some()).collect();
    match request.on_file_change {
        _ if changed.is_empty() => {}
        OnFileChange::Fail => {
            return Err(Error::data(format!("{} changed after being loaded", listing::some_of(&changed))).with_hint(
                "set `load.on_file_change` to `ignore` or `reload`, or load everything again with `--full-refresh`",
            ));
        }
        OnFileChange::Ignore => {
            ctx.warn_as(
                codes::FILE_CHANGED,
                format!("ignored {} that changed after being loaded", listing::some_of(&changed)),
            );
            files.retain(|file| ledger.get(&file.name).is_none());
        }
        OnFileChange::Reload => {}
    }

    if request.files_in_order {
        for file in waiting.iter().filter(|file| ledger.get(&file.name).is_none()) {
            hold_back_after(ctx, file, &mut files);
        }
    }

    // An empty file may be one that is about to be written, so it is never recorded, and takes no place in a step.
    let with_content = || files.iter().enumerate().filter(|(_, file)| file.size > 0);
    let cut = request.most_files.and_then(|most| with_content().nth(most.max(1))).map(|(index, _)| index);
    files.truncate(cut.unwrap_or(files.len()));
    let unread = entries_of(ctx, location, files.iter().filter(|file| file.size > 0).cloned().collect()).await?;
    Ok((Pending { ledger, unread, touched, more: cut.is_some(), ..Pending::default() }, files))
}

/// Leaves the files that follow `first` in its series for a later run, since it would undo them. Another producer's files
/// do not wait, or they might never be loaded.
fn hold_back_after(ctx: &Context, first: &FileInfo, files: &mut Vec<FileInfo>) {
    let limit = names::sort_key(&first.name);
    let follows =
        |file: &mut FileInfo| names::are_one_series(&first.name, &file.name) && names::sort_key(&file.name) > limit;
    let later: Vec<_> = files.extract_if(.., follows).map(|file| file.name).collect();
    if !later.is_empty() {
        let (first, later) = (&first.name, listing::some_of(&later));
        ctx.warn_as(codes::FILE_WAITS, format!("{first} is younger than `source.min_age`, and holds back {later}"));
    }
}

/// The entries of `files`, with the hash of their content if they are local.
async fn entries_of(ctx: &Context, root: Option<&Location>, files: Vec<FileInfo>) -> Result<Entries> {
    let Some(root) = root.filter(|root| root.local_path().is_some()) else {
        return Ok(files.iter().map(|file| (file.name.clone(), Entry::of(file))).collect());
    };
    let threads = ctx.threads().min(files.len());
    let queue = Arc::new(Mutex::new(files.into_iter()));
    let workers = (0..threads).map(|_| {
        let (ctx, root, queue) = (ctx.clone(), root.clone(), queue.clone());
        let hash = move |file: FileInfo| {
            let content = Some(content_hash(&ctx, root.join(&file.name), &file)?);
            Ok((file.name.clone(), Entry { content, ..Entry::of(&file) }))
        };
        let next = move || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        tokio::task::spawn_blocking(move || std::iter::from_fn(next).map(hash).collect::<Result<Vec<_>>>())
    });
    let hashed: Result<Vec<_>> = futures::future::try_join_all(workers).await?.into_iter().collect();
    Ok(hashed?.into_iter().flatten().collect())
}

fn content_hash(ctx: &Context, location: Location, file: &FileInfo) -> Result<u128> {
    let mut reader = reader::open(ctx, location, file, 0..file.size)?;
    let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; file.size.min(256 << 10) as usize]);
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hasher.digest128()),
            length => hasher.update(&buffer[..length]),
        }
    }
}

/// The `reading` under which the ledger in `cursor` was written, if it has one.
pub(crate) fn reading_of(cursor: &Cursor) -> Option<String> {
    Header::deserialize(&cursor.data).ok().map(|header| header.reading)
}

impl Draft {
    /// Whether an earlier run read a file of this name.
    pub(crate) fn knows(&self, name: &str) -> bool {
        self.0.ledger.get(name).is_some()
    }

    /// Warns if a dump after the `latest` one was loaded, and has been taken away.
    pub(crate) fn warn_if_withdrawn(&self, ctx: &Context, latest: &str, waiting: &[FileInfo]) {
        let limit = names::sort_key(latest);
        let mut loaded = self.0.ledger.0.iter().flat_map(|(_, entries)| entries.keys());
        let is_withdrawn =
            |name: &&String| names::sort_key(name) > limit && waiting.iter().all(|file| file.name != **name);
        if let Some(withdrawn) = loaded.find(is_withdrawn) {
            let message = format!(
                "{withdrawn} was loaded and is gone, so the target may still have its values in place of those of {latest}. \
                 `highwater verify --repair` brings those back, and `--full-refresh` also ends this warning"
            );
            ctx.warn_as(codes::LATEST_FILE_UNCLEAR, message);
        }
    }

    pub(crate) fn skips_files(&self) -> bool {
        self.0.skips_files
    }

    pub(crate) fn advance(&self, finish: &Finish<'_>) -> Result<Next> {
        // Its file would be recorded as having no row in the window, and the rows of later steps would be lost.
        if let Some(split) = finish.plan.splits.iter().find(|split| split.file.is_none()) {
            return Err(Error::internal(format!("the source tracks files, but its split {} names none", split.label))
                .with_hint("the plugin must make its splits with `Split::of_file` or `Split::with_file`"));
        }
        let (pending, request) = (&self.0, finish.request);
        let mut new = pending.read_entries(finish);
        if new.is_empty() {
            return Ok(Next::new(request.cursor.clone()));
        }
        new.extend(pending.touched.clone());
        let header = Header { ledger: FORMAT, tracking: request.tracking, reading: request.reading.clone() };
        let segments = pending.ledger.with(new, pending.listed.as_ref())?;
        let cursor = Cursor { position: None, data: serde_json::to_value(header)?, segments };
        Ok(Next::new(Some(cursor)).again(pending.more))
    }
}

impl Pending {
    /// The entries of the new files whose every split was read.
    fn read_entries(&self, finish: &Finish<'_>) -> Entries {
        let window = match finish.request.tracking {
            Tracking::Watermark => finish.request.window.as_ref(),
            _ => None,
        };
        // Pushdown may have hidden rows on either side of the window. Below it, its bound stands in for them.
        if window.is_some_and(|window| window.through.is_some()) {
            return Entries::new();
        }
        let mut outcomes = HashMap::new();
        for (index, split) in finish.plan.splits.iter().enumerate() {
            if let Some(file) = &split.file {
                let (read, highest) = outcomes.entry(file.name.as_str()).or_insert((true, None));
                let outcome = finish.outcomes.get(index);
                *read &= outcome.is_some_and(|outcome| outcome.read);
                *highest = outcome.and_then(|outcome| outcome.highest).max(*highest);
            }
        }
        let entry = |(name, entry): (&String, &Entry)| {
            let (read, highest) = outcomes.get(name.as_str()).copied().unwrap_or((true, None));
            let highest = window.map_or(highest, |window| highest.max(window.after));
            read.then(|| (name.clone(), Entry { highest, ..*entry }))
        };
        self.unread.iter().filter_map(entry).collect()
    }
}
