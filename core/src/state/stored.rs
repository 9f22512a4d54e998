//! Loading a pipeline's state from its target and its store, and committing the next one.

use std::sync::Arc;

use bytes::Bytes;
use chrono::{SecondsFormat, Utc};
use futures::{StreamExt, TryStreamExt};

use super::document::{Attacher, Attachment, Document, FORMAT, StoredCursor, digest};
use super::remembered::{Remembered, Segment};
use super::{Progress, refusals};
use crate::config::PipelineConfig;
use crate::files::ledger;
use crate::plugins::Plugins;
use crate::sink::{Commit, StateRecord, StateSupport, Target};
use crate::source::{Cursor, Tracking};
use crate::store::{Expected, HwmStore, StoredState};
use crate::{Context, Error, ErrorKind, Result, codes};

/// Each is held whole until it is decoded.
const SEGMENTS_AT_ONCE: usize = 4;

/// The pipeline whose state it is, with the plugins that keep it.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub config: &'a PipelineConfig,
    pub plugins: &'a Plugins,
    pub store: Option<&'a dyn HwmStore>,
    pub tracking: Tracking,
}

impl Owner<'_> {
    /// The mark in canonical text.
    pub fn mark_text(&self, progress: &Progress) -> Result<Option<String>> {
        let (Some(mark), Some(name)) = (progress.mark, &progress.watermark_type) else { return Ok(None) };
        Ok(Some(self.plugins.codec(name, &self.config.load)?.format(mark)))
    }

    async fn fetch(&self, ctx: &Context, attachment: &Attachment) -> Result<Bytes> {
        let content = match attachment.inline() {
            Some(content) => content,
            None => self.plugins.sink.attachment(ctx, &self.config.name, &attachment.name).await?,
        };
        if digest(&content) != attachment.digest {
            let name = &attachment.name;
            return Err(Error::state(format!("the state is damaged: its file {name} does not match its checksum")));
        }
        Ok(content)
    }

    async fn fetch_segment(&self, ctx: &Context, attachment: &Attachment) -> Result<Segment> {
        let mut segment = Segment::decode(&self.fetch(ctx, attachment).await?)?;
        segment.stored_as = Some(attachment.digest.clone());
        Ok(segment)
    }

    /// What `document` says, with its attachments.
    async fn read(&self, ctx: &Context, document: &Document) -> Result<Progress> {
        let mut progress = Progress {
            identity: document.source.clone(),
            column_uses: document.column_uses.clone(),
            transform: document.transform.clone(),
            unwritten: document.unwritten.clone(),
            watermark_type: document.watermark_type(),
            waiting: document.waiting.clone(),
            merged_columns: document.merged_columns.clone(),
            match_keys: document.match_keys.clone(),
            settled: document.settled.clone(),
            ..Progress::default()
        };
        if let (Some(text), Some(name)) = (&document.mark, &progress.watermark_type) {
            let damaged = |error: Error| Error::state(format!("the stored mark is damaged: {}", error.message()));
            progress.mark = Some(self.plugins.codec(name, &self.config.load)?.parse(text).map_err(damaged)?);
        }
        if let Some(digits) = &document.floor {
            progress.floor = Some(digits.parse().map_err(|_| Error::state("the stored floor is damaged"))?);
        }
        if let Some(StoredCursor { position, data, segments }) = &document.cursor {
            let segments = futures::future::try_join_all(segments.iter().map(|it| self.fetch(ctx, it))).await?;
            progress.cursor = Some(Cursor { position: position.clone(), data: data.clone(), segments });
        }
        if let Some(attachment) = &document.remembered {
            let segments: Vec<_> = document.remembered_segments.iter().map(|it| self.fetch_segment(ctx, it)).collect();
            let segments = futures::stream::iter(segments).buffered(SEGMENTS_AT_ONCE).try_collect();
            let (head, segments) = futures::try_join!(self.fetch(ctx, attachment), segments)?;
            let mut remembered = Remembered::decode(&head, segments)?;
            if document.format == 1 {
                // It kept the types that the target does not fix, and the ledger of a file source has the settings.
                for basis in &mut remembered.bases {
                    basis.types = document.unwritten.clone();
                    basis.reading = progress.cursor.as_ref().and_then(ledger::reading_of);
                }
            }
            progress.remembered = Arc::new(remembered);
        }
        Ok(progress)
    }
}

/// What writes a state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Author {
    /// A run that continues the last state, and so may share its attachments.
    Run,
    FullRefresh,
    Set,
    /// `state import`, from this tool.
    Import(String),
    Reset,
    Rebind,
}

impl Author {
    /// The document's `written_by`.
    pub fn name(&self) -> String {
        match self {
            Self::Run => "run".to_owned(),
            Self::FullRefresh => "full refresh".to_owned(),
            Self::Set => "set".to_owned(),
            Self::Import(tool) => format!("import from {tool}"),
            Self::Reset => "reset".to_owned(),
            Self::Rebind => "rebind".to_owned(),
        }
    }
}

/// The target and the store at one moment.
pub(crate) struct Stored {
    pub target: Target,
    /// The pipeline's last state, if it can be read.
    pub document: Option<Document>,
    /// Why that state cannot be trusted.
    problem: Option<Error>,
    copy: StoreCopy,
}

/// What `load.watermark_store` has.
enum StoreCopy {
    /// There is no store, or it did not answer.
    Unknown,
    Absent,
    Damaged(Error),
    Found(Box<Document>),
}

impl StoreCopy {
    fn document(&self) -> Option<&Document> {
        match self {
            Self::Found(document) => Some(document),
            _ => None,
        }
    }

    /// What a save must find in the store.
    fn expected(&self) -> Expected {
        match self {
            Self::Unknown | Self::Absent => Expected::Nothing,
            Self::Damaged(_) => Expected::Anything,
            Self::Found(document) => Expected::Sequence(document.sequence),
        }
    }

    /// Makes sense of the store's answer. Its failure stops the run only if the target has no state to go by.
    fn of(ctx: &Context, answer: Result<Option<StoredState>>, target: &Target) -> Result<Self> {
        let parse = |stored: StoredState| Document::parse(stored.document.as_bytes());
        match answer.and_then(|stored| stored.map(parse).transpose()) {
            Ok(Some(document)) => Ok(Self::Found(Box::new(document))),
            Ok(None) => Ok(Self::Absent),
            Err(error) if error.kind() == ErrorKind::State => Ok(Self::Damaged(error.at("`load.watermark_store`"))),
            Err(error) if !carries_state(target) || error.kind() == ErrorKind::Cancelled => Err(error),
            Err(error) => {
                let cause = error.message();
                ctx.warn_as(
                    codes::STATE_COPY_FAILED,
                    format!("the copy of the state in `load.watermark_store` cannot be read: {cause}"),
                );
                Ok(Self::Unknown)
            }
        }
    }
}

fn carries_state(target: &Target) -> bool {
    target.state_support != StateSupport::None
}

/// A state that is ready to commit.
pub(crate) struct Successor {
    pub document: Document,
    pub record: StateRecord,
}

impl Stored {
    pub async fn load(ctx: &Context, owner: Owner<'_>) -> Result<Self> {
        let name = &owner.config.name;
        // The copy is read first. A run that commits in between then makes it look old, not wrong.
        let answer = match owner.store {
            Some(store) => Some(ctx.until_cancelled(store.load(ctx, name)).await?),
            None => None,
        };
        let target = ctx.until_cancelled(owner.plugins.sink.inspect(ctx, name)).await??;
        let copy = match answer {
            Some(answer) => StoreCopy::of(ctx, answer, &target)?,
            None => StoreCopy::Unknown,
        };
        let in_target = target.state.as_deref().map(Document::parse);

        let mut problems = Vec::new();
        // Whatever has happened to the rows, a state without a position says nothing untrue of them.
        if !matches!(&in_target, Some(Ok(document)) if document.tracking == Tracking::None) {
            problems.extend(target.fault.as_ref().map(Error::state));
        }
        if let StoreCopy::Damaged(error) = &copy {
            problems.push(error.clone());
        }
        let document = match in_target {
            _ if !carries_state(&target) => copy.document().cloned(),
            Some(Ok(document)) => Some(document),
            Some(Err(error)) => {
                problems.push(error);
                None
            }
            None => None,
        };
        if let Some(copied) = copy.document() {
            problems.extend(refusals::disagreement(document.as_ref(), copied));
        }
        let problem = problems.into_iter().next().map(|error| error.with_hint(refusals::recovery_hint(owner.tracking)));
        Ok(Self { target, document, problem, copy })
    }

    /// The state, unless there is none or it was reset. State that cannot be trusted is an error.
    pub fn trusted(&self) -> Result<Option<&Document>> {
        match &self.problem {
            Some(problem) => Err(problem.clone()),
            None => Ok(self.document.as_ref().filter(|document| document.tracking != Tracking::None)),
        }
    }

    /// Whether the target commits the state with its rows. If not, the store has the only copy.
    pub fn target_carries_state(&self) -> bool {
        carries_state(&self.target)
    }

    /// A sink that keeps no schema shows by its rows or its state that it exists.
    pub fn target_exists(&self) -> bool {
        self.target.schema.is_some() || self.target.has_rows || self.target.state.is_some()
    }

    /// What the trusted state says, with its attachments.
    pub async fn progress(&self, ctx: &Context, owner: Owner<'_>) -> Result<Progress> {
        let Some(document) = self.trusted()? else { return Ok(Progress::default()) };
        match owner.read(ctx, document).await {
            Err(error) if error.kind() == ErrorKind::State => {
                Err(error.with_hint(refusals::recovery_hint(owner.tracking)))
            }
            outcome => outcome,
        }
    }

    /// The state that follows this one. Under [`Tracking::None`] it says that the pipeline has no position.
    pub fn successor(
        &self,
        owner: Owner<'_>,
        tracking: Tracking,
        progress: &Progress,
        author: &Author,
        rows_loaded: u64,
    ) -> Result<Successor> {
        // It carries on from the store's copy too, so that a copy which then fails is only behind.
        let earlier: Vec<&Document> = self.copy.document().into_iter().chain(&self.document).collect();
        let sequence = earlier.iter().map(|document| document.sequence).max().unwrap_or(0) + 1;
        let lineage = match earlier.first() {
            Some(document) => document.lineage.clone(),
            None => uuid::Uuid::new_v4().to_string(),
        };
        let continues = self.problem.is_none() && *author == Author::Run;
        let mut attacher = Attacher {
            last: if continues { self.document.as_ref() } else { None },
            sequence,
            inline: self.target.state_support != StateSupport::Attachments,
            attached: Default::default(),
        };
        let cursor = progress.cursor.as_ref().map(|cursor| StoredCursor {
            position: cursor.position.clone(),
            data: cursor.data.clone(),
            segments: cursor.segments.iter().map(|segment| attacher.attach("segment", segment)).collect(),
        });
        let (mut remembered, mut remembered_segments) = (None, Vec::new());
        if !progress.remembered.is_empty() {
            remembered = Some(attacher.attach("rows", &progress.remembered.encode_head()?));
            for segment in progress.remembered.segments_apart() {
                remembered_segments.push(match segment.stored_as.as_ref().and_then(|digest| attacher.share(digest)) {
                    Some(shared) => shared,
                    None => attacher.attach("rows", &segment.encode()?),
                });
            }
        }
        let mut document = Document {
            format: FORMAT,
            pipeline: owner.config.name.clone(),
            lineage,
            sequence,
            written_at: Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
            written_by: author.name(),
            rows_loaded,
            tracking,
            source: progress.identity.clone(),
            column_uses: progress.column_uses.clone(),
            transform: progress.transform.clone(),
            unwritten: progress.unwritten.clone(),
            watermark: (tracking == Tracking::Watermark)
                .then(|| refusals::definition(owner.config, progress.watermark_type.clone())),
            mark: owner.mark_text(progress)?,
            floor: progress.floor.map(|floor| floor.to_string()),
            cursor,
            remembered,
            remembered_segments,
            remembered_rows: progress.remembered.count(),
            waiting: progress.waiting.clone(),
            merged_columns: progress.merged_columns.clone(),
            match_keys: progress.match_keys.clone(),
            settled: progress.settled.clone(),
            checksum: String::new(),
        };
        let record = StateRecord { sequence, document: document.seal()?.into(), attachments: attacher.attached };
        Ok(Successor { document, record })
    }

    /// Commits to the target, with `state` if one is given, and then copies that to the store. Returns the
    /// target's version.
    pub async fn commit(
        &self,
        ctx: &Context,
        owner: Owner<'_>,
        mut commit: Commit,
        state: Option<&Successor>,
    ) -> Result<Option<u64>> {
        let ctx = ctx.clone().with_cancellation(Default::default());
        if let Some(state) = state
            && self.target_carries_state()
        {
            commit.state = Some(state.record.clone());
        }
        let version = owner.plugins.sink.commit_versioned(&ctx, &commit).await?;
        if let Some(state) = state {
            match self.copy_to_store(&ctx, owner, &state.document, &state.record.document).await {
                // The rows are in, so a lost race is no conflict that would let them be discarded.
                Err(error) if !self.target_carries_state() => {
                    return Err(Error::io(error.message())
                        .at("the rows were written, but the state was not, so the next run repeats them"));
                }
                copied => warn_if_failed(&ctx, copied),
            }
        }
        Ok(version)
    }

    /// Gives the store the trusted state, if it has an older one or none.
    pub async fn repair_copy(&self, ctx: &Context, owner: Owner<'_>) {
        let (None, Some(document), Some(text)) = (&self.problem, &self.document, &self.target.state) else { return };
        let is_behind = match &self.copy {
            StoreCopy::Absent => true,
            StoreCopy::Found(copy) => copy.sequence < document.sequence,
            StoreCopy::Unknown | StoreCopy::Damaged(_) => false,
        };
        if is_behind {
            warn_if_failed(ctx, self.copy_to_store(ctx, owner, document, text).await);
        }
    }

    /// Saves a state in the store alone. It needs no target.
    pub async fn copy_to_store(&self, ctx: &Context, owner: Owner<'_>, document: &Document, text: &[u8]) -> Result<()> {
        let Some(store) = owner.store else { return Ok(()) };
        let name = &owner.config.name;
        let state = document.for_store(String::from_utf8_lossy(text).into_owned());
        match store.save(ctx, name, self.copy.expected(), &state).await {
            // Another run has repaired the copy meanwhile, or has a later state.
            Err(error) if error.kind() == ErrorKind::Conflict && self.target_carries_state() => {
                match store.load(ctx, name).await?.map(|found| found.sequence) {
                    Some(found) if found >= state.sequence => Ok(()),
                    found => store.save(ctx, name, found.map_or(Expected::Nothing, Expected::Sequence), &state).await,
                }
            }
            saved => saved,
        }
    }
}

fn warn_if_failed(ctx: &Context, copied: Result<()>) {
    if let Err(error) = copied {
        let cause = error.message();
        ctx.warn_as(
            codes::STATE_COPY_FAILED,
            format!("the state was not copied to `load.watermark_store`, which the next run repairs: {cause}"),
        );
    }
}
