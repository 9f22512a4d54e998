//! Which of a landing zone's files are due, and in what order.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, UNIX_EPOCH};

use highwater_core::files::FileInfo;
use highwater_core::storage::if_found;
use highwater_core::{Context, Error, Result};

use super::metadata::Metadata;
use super::progress::{Landmark, Progress};
use super::{Zone, some_of};

/// Where Fabric moves the files that it has applied. It purges them a week later.
const ARCHIVES: [&str; 2] = ["_ProcessedFiles", "_FilesReadyToDelete"];
/// What a numbered file's name may have besides its extension.
const CODECS: [&str; 6] = ["gz", "gzip", "zst", "zstd", "snappy", "lz4"];
/// Besides the first file, this many of the latest are remembered.
const RECENT_LANDMARKS: usize = 8;

type Numbered = BTreeMap<u64, FileInfo>;

/// The name under which a file landed.
fn landed_name(file: &FileInfo) -> &str {
    ARCHIVES.iter().find_map(|archive| file.name.strip_prefix(archive)?.strip_prefix('/')).unwrap_or(&file.name)
}

fn is_archived(file: &FileInfo) -> bool {
    landed_name(file).len() < file.name.len()
}

fn number_of(file: &FileInfo) -> Option<u64> {
    let (stem, suffixes) = landed_name(file).split_once('.')?;
    let extension = file.extension();
    // A name such as `2.tmp.csv` is that of a file on its way.
    let is_final = suffixes.to_lowercase().split('.').all(|suffix| suffix == extension || CODECS.contains(&suffix));
    stem.parse().ok().filter(|&number| number > 0 && is_final && stem.bytes().all(|byte| byte.is_ascii_digit()))
}

impl Zone {
    pub(super) fn recreated(&self, evidence: &str) -> Error {
        Error::state(format!("the landing zone {} was recreated: {evidence}", self.path)).with_hint(
            "`highwater run --full-refresh` rebuilds the table from the new files; if the zone is the same after all, \
             `highwater state set FILE NUMBER` names its last applied file",
        )
    }

    /// Whether `min_age` holds back an archived file. The listing has left out the others already.
    fn waits(&self, file: &FileInfo) -> bool {
        let modified = Duration::from_micros(file.modified.try_into().unwrap_or(0));
        let age = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(modified);
        is_archived(file) && self.min_age.is_some_and(|min_age| age < min_age)
    }

    async fn archived(&self, metadata: &Metadata) -> Result<Vec<FileInfo>> {
        let mut files = Vec::new();
        for archive in ARCHIVES {
            let folder = self.path.join(archive);
            let listing = if_found(folder.store()?.list_with_delimiter(Some(folder.path())).await);
            let Some(listing) = listing.map_err(|error| error.at(&folder))? else { continue };
            for object in listing.objects {
                let Some(name) = object.location.filename().filter(|name| !name.starts_with(['_', '.'])) else {
                    continue;
                };
                let modified = object.last_modified.timestamp_micros();
                files.push(FileInfo::new(
                    format!("{archive}/{name}"),
                    object.size,
                    modified,
                    format!("archived {modified}"),
                ));
            }
        }
        files.retain(|file| metadata.takes(&file.extension()));
        Ok(files)
    }

    /// The files that follow the position without a gap.
    pub(super) async fn by_number(
        &self,
        ctx: &Context,
        metadata: &Metadata,
        listed: Vec<FileInfo>,
        progress: &mut Progress,
    ) -> Result<Vec<FileInfo>> {
        let position = progress.position;
        let mut numbered = self.numbered(ctx, listed)?;
        let from = position.max(1);
        let highest = numbered.keys().next_back().map_or(from, |&highest| highest.max(from));
        if !(from..=highest).all(|number| numbered.contains_key(&number)) {
            for file in self.archived(metadata).await? {
                if let Some(number) = number_of(&file) {
                    numbered.entry(number).or_insert(file);
                }
            }
        }
        let landmarks = &mut progress.memory.get_or_insert_default().landmarks;
        self.check_landmarks(ctx, &numbered, position, landmarks).await?;

        let waiting = numbered.range(position + 1..).find(|(_, file)| self.waits(file)).map(|(&number, _)| number);
        numbered.retain(|&number, _| waiting.is_none_or(|waiting| number < waiting));
        let due: Vec<_> = (position + 1..).map_while(|number| numbered.remove(&number)).collect();
        let last = position + due.len() as u64;
        self.report_gap(ctx, last + 1, numbered.split_off(&(last + 1)), due.is_empty())?;

        for (number, file) in (position + 1..).zip(&due) {
            if landmarks.is_empty() || last - number < RECENT_LANDMARKS as u64 {
                landmarks.push(Landmark::of(ctx, &self.files, number, file).await?);
            }
        }
        if landmarks.len() > RECENT_LANDMARKS {
            landmarks.drain(1..landmarks.len() - RECENT_LANDMARKS);
        }
        progress.position = last;
        Ok(due)
    }

    /// The listed files by their numbers. Those that have none are skipped, with a warning.
    fn numbered(&self, ctx: &Context, listed: Vec<FileInfo>) -> Result<Numbered> {
        let (mut numbered, mut unnumbered) = (Numbered::new(), Vec::new());
        for file in listed {
            let name = file.name.clone();
            match number_of(&file).map(|number| numbered.insert(number, file)) {
                None => unnumbered.push(name),
                Some(None) => {}
                Some(Some(twin)) => {
                    return Err(Error::data(format!("{} and {name} have the same number", twin.name))
                        .with_hint("remove the one that is wrong"));
                }
            }
        }
        if !unnumbered.is_empty() {
            ctx.warn_as(
                crate::codes::FILES_SKIPPED,
                format!(
                    "{}: skipped {}, not named like 00000000000000000001.parquet; a zone with other names needs \
                 `fileDetectionStrategy: LastUpdateTimeFileDetection`, and `path` must be the folder of one table",
                    self.path,
                    some_of(&unnumbered)
                ),
            );
        }
        Ok(numbered)
    }

    /// Fails if the zone's files are not the ones that were applied up to `position`.
    async fn check_landmarks(
        &self,
        ctx: &Context,
        numbered: &Numbered,
        position: u64,
        landmarks: &[Landmark],
    ) -> Result<()> {
        // The newest file is never moved away.
        if let Some(highest) =
            numbered.keys().next_back().filter(|&&highest| highest < position && !landmarks.is_empty())
        {
            return Err(self.recreated(&format!("its files end at number {highest}, but {position} was applied")));
        }
        for landmark in landmarks {
            if let Some(file) = numbered.get(&landmark.number)
                && !landmark.is(ctx, &self.files, file).await?
            {
                return Err(self.recreated(&format!("{} is not the file that was applied", file.name)));
            }
        }
        Ok(())
    }

    /// Warns of the files that are `held` behind a `missing` one. If Fabric has applied one of them, the missing file
    /// was purged, which fails the first run that has nothing else to do.
    fn report_gap(&self, ctx: &Context, missing: u64, held: Numbered, nothing_is_due: bool) -> Result<()> {
        if nothing_is_due && held.values().any(is_archived) {
            return Err(Error::state(format!("file number {missing} of {} was purged before it was read", self.path))
                .with_hint(format!(
                    "restore it, or have the publisher recreate the zone and run with `--full-refresh`; \
                     `highwater state set FILE {missing}` goes on without its changes"
                )));
        }
        if !held.is_empty() {
            let names: Vec<_> = held.into_values().map(|file| file.name).collect();
            ctx.warn_as(crate::codes::FILE_MISSING, format!(
                "{}: file number {missing} ({missing:020}) is missing, which holds back {}; if it is gone for good, \
                 `highwater state set FILE {missing}` goes on without its changes",
                self.path,
                some_of(&names)
            ));
        }
        Ok(())
    }

    /// The files whose names were never applied, oldest first.
    pub(super) async fn by_time(
        &self,
        metadata: &Metadata,
        mut files: Vec<FileInfo>,
        metadata_is_new: bool,
        progress: &mut Progress,
    ) -> Result<Vec<FileInfo>> {
        files.extend(self.archived(metadata).await?);
        let mut names = HashSet::new();
        files.retain(|file| names.insert(landed_name(file).to_owned()));
        files.sort_by(|a, b| (a.modified, landed_name(a)).cmp(&(b.modified, landed_name(b))));
        if progress.memory.is_none() {
            // After `state set`, the position counts the oldest files.
            files.iter().take(progress.position as usize).for_each(|file| progress.add_name(landed_name(file)));
        }
        let applied = progress.applied();
        let has_history = files.iter().any(|file| is_archived(file) || applied(landed_name(file)));
        if metadata_is_new && !has_history && !files.is_empty() {
            return Err(self.recreated("its `_metadata.json` is new, and no applied file is left"));
        }
        files.retain(|file| !applied(landed_name(file)) && !self.waits(file));
        files.iter().for_each(|file| progress.add_name(landed_name(file)));
        progress.position += files.len() as u64;
        Ok(files)
    }
}
