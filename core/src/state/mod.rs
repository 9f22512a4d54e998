//! Loading a pipeline's state from its target and its store, and committing the next one.

mod document;
mod refusals;

use std::sync::Arc;

use arrow::datatypes::Fields;
use bytes::Bytes;
use chrono::{SecondsFormat, Utc};

pub(crate) use document::Document;
pub(crate) use refusals::{RECOVERY_HINT, check_definition, check_identity, store_needed};

use self::document::{Attacher, Attachment, FORMAT, StoredCursor, digest};
use crate::engine::{Engine, Remembered};
use crate::sink::{Commit, StateRecord, StateSupport, Target};
use crate::source::{Cursor, Tracking};
use crate::store::{Expected, StoredState};
use crate::watermark::Mark;
use crate::{Context, Error, ErrorKind, Result};

/// The `written_by` of a state that simply continues the last one, and so may share its attachments.
pub(crate) const BY_RUN: &str = "run";

/// How far a pipeline has come: its state, as a run works with it.
#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Progress {
    pub identity: Option<String>,
    pub watermark_type: Option<String>,
    /// Stands for the config whose column names the source was found to have.
    pub column_uses: Option<String>,
    /// The types of source columns that the target does not fix.
    pub unwritten: Fields,
    pub mark: Option<Mark>,
    /// Rows at or below this count as loaded. Above it, `remembered` has every loaded row.
    pub floor: Option<Mark>,
    pub cursor: Option<Cursor>,
    pub remembered: Arc<Remembered>,
}

/// The target and the store at one moment.
pub(crate) struct Stored {
    pub target: Target,
    /// The pipeline's last state, if it can be read.
    pub document: Option<Document>,
    /// Why that state cannot be trusted.
    problem: Option<Error>,
    /// What the store has, if it answered.
    copy: Option<(Expected, Option<Document>)>,
}

impl Stored {
    pub async fn load(ctx: &Context, engine: &Engine) -> Result<Self> {
        let name = &engine.config.name;
        // The copy is read first. A run that commits in between then makes it look old, not wrong.
        let copy = match &engine.store {
            Some(store) => Some(ctx.until_cancelled(store.load(ctx, name)).await?),
            None => None,
        };
        let target = ctx.until_cancelled(engine.plugins.sink.inspect(ctx, name)).await??;
        let only_copy = target.state_support == StateSupport::None;
        let in_target = target.state.as_deref().map(Document::parse);
        // Whatever has happened to the rows, a state without a position says nothing untrue of them.
        let has_no_position = matches!(&in_target, Some(Ok(document)) if document.tracking == Tracking::None);
        let mut problem = target.fault.as_ref().filter(|_| !has_no_position).map(Error::state);
        let parse = |stored: StoredState| Document::parse(stored.document.as_bytes());
        let copy = match copy.map(|copy| copy.and_then(|stored| stored.map(parse).transpose())) {
            Some(Ok(copy)) => {
                Some((copy.as_ref().map_or(Expected::Nothing, |copy| Expected::Sequence(copy.sequence)), copy))
            }
            Some(Err(error)) if error.kind() == ErrorKind::State => {
                problem.get_or_insert(error.at("`load.watermark_store`"));
                Some((Expected::Anything, None))
            }
            Some(Err(error)) if only_copy || error.kind() == ErrorKind::Cancelled => return Err(error),
            Some(Err(error)) => {
                ctx.warn(format!(
                    "the copy of the state in `load.watermark_store` cannot be read: {}",
                    error.message()
                ));
                None
            }
            None => None,
        };
        let copied = copy.as_ref().and_then(|(_, copy)| copy.as_ref());
        let document = match in_target {
            _ if only_copy => copied.cloned(),
            Some(Err(error)) => {
                problem.get_or_insert(error);
                None
            }
            parsed => parsed.and_then(Result::ok),
        };
        let problem = problem.or_else(|| refusals::disagreement(document.as_ref(), copied?));
        Ok(Self { target, document, problem, copy })
    }

    /// The state, unless there is none or it was reset. State that cannot be trusted is an error.
    pub fn trusted(&self) -> Result<Option<&Document>> {
        match &self.problem {
            Some(problem) => Err(problem.clone().with_hint(RECOVERY_HINT)),
            None => Ok(self.document.as_ref().filter(|document| document.tracking != Tracking::None)),
        }
    }

    pub fn target_exists(&self) -> bool {
        self.target.schema.is_some() || self.target.has_rows || self.target.state.is_some()
    }

    /// What the trusted state says, with its attachments.
    pub async fn progress(&self, ctx: &Context, engine: &Engine) -> Result<Progress> {
        let Some(document) = self.trusted()? else { return Ok(Progress::default()) };
        let progress = async {
            let mut progress = Progress {
                identity: document.source.clone(),
                column_uses: document.column_uses.clone(),
                unwritten: document.unwritten.clone(),
                watermark_type: document.watermark_type(),
                ..Progress::default()
            };
            if let (Some(text), Some(name)) = (&document.mark, &progress.watermark_type) {
                let mark = engine.plugins.codec(name, &engine.config.load)?.parse(text);
                progress.mark = Some(
                    mark.map_err(|error| Error::state(format!("the stored mark is damaged: {}", error.message())))?,
                );
            }
            let floor = document.floor.as_ref().map(|digits| digits.parse()).transpose();
            progress.floor = floor.map_err(|_| Error::state("the stored floor is damaged"))?;
            if let Some(StoredCursor { position, data, segments }) = &document.cursor {
                let segments =
                    futures::future::try_join_all(segments.iter().map(|segment| fetch(ctx, engine, segment))).await?;
                progress.cursor = Some(Cursor { position: position.clone(), data: data.clone(), segments });
            }
            if let Some(attachment) = &document.remembered {
                progress.remembered = Arc::new(Remembered::decode(&fetch(ctx, engine, attachment).await?)?);
            }
            Ok(progress)
        };
        progress.await.map_err(
            |error: Error| if error.kind() == ErrorKind::State { error.with_hint(RECOVERY_HINT) } else { error },
        )
    }

    /// The state that follows this one. Under [`Tracking::None`] it says that the pipeline has no position.
    pub fn successor(
        &self,
        engine: &Engine,
        tracking: Tracking,
        progress: &Progress,
        by: &str,
        rows: u64,
    ) -> Result<Successor> {
        let copy = self.copy.as_ref().and_then(|(_, copy)| copy.as_ref());
        // It carries on from the store's copy too, so that a copy which then fails is only behind.
        let earlier = || copy.into_iter().chain(&self.document);
        let sequence = earlier().map(|document| document.sequence).max().unwrap_or(0) + 1;
        let mut attacher = Attacher {
            last: self.document.as_ref().filter(|_| self.problem.is_none() && by == BY_RUN),
            sequence,
            inline: self.target.state_support != StateSupport::Attachments,
            attached: Default::default(),
        };
        let remembered = Some(&progress.remembered).filter(|remembered| !remembered.is_empty());
        let mut document = Document {
            format: FORMAT,
            pipeline: engine.config.name.clone(),
            lineage: earlier()
                .next()
                .map_or_else(|| uuid::Uuid::new_v4().to_string(), |document| document.lineage.clone()),
            sequence,
            written_at: Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
            written_by: by.to_owned(),
            rows_loaded: rows,
            tracking,
            source: progress.identity.clone(),
            column_uses: progress.column_uses.clone(),
            unwritten: progress.unwritten.clone(),
            watermark: (tracking == Tracking::Watermark)
                .then(|| refusals::definition(&engine.config, progress.watermark_type.clone())),
            mark: engine.mark_text(progress)?,
            floor: progress.floor.map(|floor| floor.to_string()),
            cursor: progress.cursor.as_ref().map(|cursor| StoredCursor {
                position: cursor.position.clone(),
                data: cursor.data.clone(),
                segments: cursor.segments.iter().map(|segment| attacher.attach("segment", segment)).collect(),
            }),
            remembered: remembered
                .map(|remembered| remembered.encode())
                .transpose()?
                .map(|bytes| attacher.attach("rows", &bytes)),
            remembered_rows: progress.remembered.count(),
            checksum: String::new(),
        };
        let record = StateRecord { sequence, document: document.seal()?.into(), attachments: attacher.attached };
        Ok(Successor { document, record })
    }

    /// Commits to the target, with `state` if one is given, and then copies that to the store.
    pub async fn commit(
        &self,
        ctx: &Context,
        engine: &Engine,
        mut commit: Commit,
        state: Option<&Successor>,
    ) -> Result<()> {
        let ctx = ctx.clone().with_cancellation(Default::default());
        let only_copy = self.target.state_support == StateSupport::None;
        if let Some(state) = state.filter(|_| !only_copy) {
            commit.state = Some(state.record.clone());
        }
        engine.plugins.sink.commit(&ctx, &commit).await?;
        let Some(state) = state else { return Ok(()) };
        // The rows are in, so a lost race is no conflict that would let them be discarded.
        let lost = |error: Error| {
            Error::io(error.message()).at("the rows were written, but the state was not, so the next run repeats them")
        };
        match self.copy_to_store(&ctx, engine, &state.document, &state.record.document).await {
            Err(error) if only_copy => Err(lost(error)),
            copied => {
                warn_if_failed(&ctx, copied);
                Ok(())
            }
        }
    }

    /// Gives the store the trusted state, if it has an older one or none.
    pub async fn repair_copy(&self, ctx: &Context, engine: &Engine) {
        if let (None, Some(document), Some(text), Some((_, copy))) =
            (&self.problem, &self.document, &self.target.state, &self.copy)
            && copy.as_ref().is_none_or(|copy| copy.sequence < document.sequence)
        {
            warn_if_failed(ctx, self.copy_to_store(ctx, engine, document, text).await);
        }
    }

    /// Saves a state in the store alone. It needs no target.
    pub async fn copy_to_store(&self, ctx: &Context, engine: &Engine, document: &Document, text: &[u8]) -> Result<()> {
        let Some(store) = &engine.store else { return Ok(()) };
        let (name, state) = (&engine.config.name, document.for_store(String::from_utf8_lossy(text).into_owned()));
        let expected = self.copy.as_ref().map_or(Expected::Nothing, |(expected, _)| *expected);
        match store.save(ctx, name, expected, &state).await {
            // Another run has repaired the copy meanwhile, or has a later state.
            Err(error) if error.kind() == ErrorKind::Conflict && self.target.state_support != StateSupport::None => {
                match store.load(ctx, name).await?.map(|found| found.sequence) {
                    Some(found) if found >= state.sequence => Ok(()),
                    found => store.save(ctx, name, found.map_or(Expected::Nothing, Expected::Sequence), &state).await,
                }
            }
            saved => saved,
        }
    }
}

/// A state that is ready to commit.
pub(crate) struct Successor {
    pub document: Document,
    pub record: StateRecord,
}

fn warn_if_failed(ctx: &Context, copied: Result<()>) {
    if let Err(error) = copied {
        ctx.warn(format!(
            "the state was not copied to `load.watermark_store`, which the next run repairs: {}",
            error.message()
        ));
    }
}

async fn fetch(ctx: &Context, engine: &Engine, attachment: &Attachment) -> Result<Bytes> {
    let content = match attachment.inline() {
        Some(content) => content,
        None => engine.plugins.sink.attachment(ctx, &engine.config.name, &attachment.name).await?,
    };
    if digest(&content) != attachment.digest {
        return Err(Error::state(format!(
            "the state is damaged: its file {} does not match its checksum",
            attachment.name
        )));
    }
    Ok(content)
}
