//! Showing and changing a pipeline's state.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};

use super::{Pipeline, SetStateOptions, StateSummary};
use crate::config::WriteMode;
use crate::engine::{Engine, survey, type_unknown};
use crate::sink::{Commit, StateSupport, WriteKind};
use crate::source::{Cursor, Tracking};
use crate::state::{Document, Progress, Stored, check_definition, store_needed};
use crate::types::storable_fields;
use crate::{Context, Error, Result};

fn summary(pipeline: &str, document: Option<&Document>) -> StateSummary {
    let Some(document) = document else {
        return StateSummary { pipeline: pipeline.to_owned(), ..StateSummary::default() };
    };
    StateSummary {
        pipeline: pipeline.to_owned(),
        watermark: document.position(),
        watermark_column: document.watermark_name(),
        watermark_type: document.watermark_type(),
        source: document.source.clone(),
        sequence: document.sequence,
        written_at: Some(document.written_at.clone()),
        written_by: Some(document.written_by.clone()),
        rows_loaded: document.rows_loaded,
        remembered_rows: document.remembered_rows,
        warnings: Vec::new(),
    }
}

impl Pipeline {
    async fn with_state<F>(
        &self,
        work: impl FnOnce(Context, Arc<Engine>, Stored) -> F + Send + 'static,
    ) -> Result<StateSummary>
    where
        F: Future<Output = Result<Option<Document>>> + Send,
    {
        let (document, warnings) = self
            .perform(|ctx, engine| async move {
                let stored = Stored::load(&ctx, &engine).await?;
                work(ctx, engine, stored).await
            })
            .await;
        Ok(StateSummary { warnings, ..summary(&self.config().name, document?.as_ref()) })
    }

    /// The state now. State that can be read, but that a run would refuse, comes with a warning.
    pub async fn state(&self) -> Result<StateSummary> {
        self.with_state(move |ctx, _, stored| async move {
            match (stored.trusted(), &stored.document) {
                (Err(error), None) => return Err(error),
                (Err(error), Some(_)) => ctx.warn(format!("a run will refuse this state: {}", error.message())),
                (Ok(_), _) => {}
            }
            Ok(stored.document)
        })
        .await
    }

    /// The states that the target still keeps, newest first.
    pub async fn state_history(&self) -> Result<Vec<StateSummary>> {
        let (history, _) = self
            .perform(|ctx, engine| async move {
                let texts = engine.plugins.sink.history(&ctx, &engine.config.name).await?;
                let mut documents: Vec<_> = texts.iter().filter_map(|text| Document::parse(text).ok()).collect();
                if documents.is_empty() {
                    documents.extend(Stored::load(&ctx, &engine).await?.document);
                }
                Ok(documents.iter().map(|document| summary(&engine.config.name, Some(document))).collect())
            })
            .await;
        history
    }

    /// Declares that the target has every row up to and including `value`, which is a mark or the source's own position.
    ///
    /// It forgets the ledger and the remembered rows, and creates the target if there is none.
    pub async fn set_state(&self, value: &str, options: SetStateOptions) -> Result<StateSummary> {
        let value = value.to_owned();
        self.with_state(move |ctx, engine, stored| async move {
            if !matches!(engine.tracking, Tracking::Watermark | Tracking::Cursor) {
                return Err(Error::config("this pipeline keeps no mark that could be set")
                    .with_hint("`highwater state reset FILE` forgets its state, and `--full-refresh` reloads it"));
            }
            let found = survey(&ctx, &engine, &stored.target, !stored.target_exists()).await?;
            let mut progress = Progress { identity: Some(found.identity), ..Progress::default() };
            if engine.tracking == Tracking::Cursor {
                progress.cursor = Some(Cursor::at(value.trim()));
            } else {
                let name = found.watermark_type.ok_or_else(type_unknown)?;
                let codec = engine.plugins.codec(&name, &engine.config.load)?;
                let mark = codec.parse(&value).map_err(Error::into_usage)?;
                if codec.clock(std::time::SystemTime::now()).is_some_and(|now| mark > now) {
                    ctx.warn(format!("{} is in the future, and no row up to then will load", codec.format(mark)));
                }
                progress.mark = Some(mark);
                (progress.floor, progress.watermark_type) = (progress.mark, Some(name));
            }
            if !options.allow_existing {
                refuse_to_repeat(&ctx, &engine, &stored, &progress).await?;
            }
            let by = options.imported_from.map_or_else(|| "set".to_owned(), |tool| format!("import from {tool}"));
            replace(&ctx, &engine, &stored, engine.tracking, &progress, &by, found.schema).await.map(Some)
        })
        .await
    }

    /// Forgets the position, so that the next run is a first run. The target keeps its rows.
    pub async fn reset_state(&self) -> Result<StateSummary> {
        self.with_state(move |ctx, engine, stored| async move {
            if stored.trusted().is_ok_and(|state| state.is_none()) {
                return Ok(stored.document);
            }
            replace(&ctx, &engine, &stored, Tracking::None, &Progress::default(), "reset", Schema::empty().into())
                .await
                .map(Some)
        })
        .await
    }

    /// Declares that the source as it is now continues the one that the state belongs to.
    pub async fn rebind_state(&self) -> Result<StateSummary> {
        self.with_state(move |ctx, engine, stored| async move {
            let mut progress = engine.resume(&ctx, &stored).await?;
            if progress.identity.is_none() {
                return Err(Error::state("the pipeline has no state to rebind")
                    .with_hint("run it, or use `highwater state set FILE VALUE`"));
            }
            let found = survey(&ctx, &engine, &stored.target, false).await?;
            if progress.identity.replace(found.identity.clone()) == Some(found.identity) {
                return Ok(stored.document);
            }
            // A ledger that only saves work may mistake the new place's files for the old one's.
            progress.cursor = progress.cursor.filter(|_| engine.tracking != Tracking::Watermark);
            replace(&ctx, &engine, &stored, engine.tracking, &progress, "rebind", found.schema).await.map(Some)
        })
        .await
    }
}

/// Refuses to lower the position of an append whose state is in order.
async fn refuse_to_repeat(ctx: &Context, engine: &Engine, stored: &Stored, new: &Progress) -> Result<()> {
    let fits = |document: &&Document| check_definition(document, &engine.config, engine.tracking).is_ok();
    let appends = engine.config.write_mode() == WriteMode::Append && stored.target.has_rows;
    let Some(document) = stored.trusted().ok().flatten().filter(fits).filter(|_| appends) else { return Ok(()) };
    let (Some(old_text), Some(new_text)) = (document.position(), engine.position(new)?) else { return Ok(()) };
    let parse = |text: &str| match &new.watermark_type {
        Some(name) => engine.plugins.codec(name, &engine.config.load).and_then(|codec| codec.parse(text)).ok(),
        None => text.parse().ok().filter(|_| document.source == new.identity),
    };
    if parse(&old_text).zip(parse(&new_text)).is_some_and(|(old, new)| new < old) {
        return Err(Error::state(format!(
            "lowering the mark from {old_text} to {new_text} would append the rows between them again"
        ))
        .with_hint(
            "replace a range with `run --from`; or add `--allow-existing` if those rows are gone or may repeat",
        ));
    }
    if stored
        .progress(ctx, engine)
        .await
        .is_ok_and(|old| old.remembered.rows.iter().any(|row| Some(row.mark) > new.mark))
    {
        ctx.warn("the target has rows above the new mark, which are no longer remembered, so the next run appends them again");
    }
    Ok(())
}

/// Commits a state without rows. `columns` are those of a target that has to be created for it.
async fn replace(
    ctx: &Context,
    engine: &Engine,
    stored: &Stored,
    tracking: Tracking,
    progress: &Progress,
    by: &str,
    columns: SchemaRef,
) -> Result<Document> {
    let state = stored.successor(engine, tracking, progress, by, 0)?;
    let only_copy = stored.target.state_support == StateSupport::None;
    if only_copy && engine.store.is_none() {
        return Err(store_needed());
    }
    if only_copy || (tracking == Tracking::None && !stored.target_exists()) {
        stored.copy_to_store(ctx, engine, &state.document, &state.record.document).await?;
        return Ok(state.document);
    }
    let fields = storable_fields(stored.target.schema.as_ref().unwrap_or(&columns).fields())?;
    if fields.is_empty() && !stored.target_exists() {
        return Err(Error::state("the target does not exist, and the source has no rows to take its columns from")
            .with_hint("set the mark once the source has rows"));
    }
    engine.plugins.sink.recover(ctx).await?;
    let commit =
        Commit::new(&engine.config.name, stored.target.clone(), WriteKind::Append, Arc::new(Schema::new(fields)));
    stored.commit(ctx, engine, commit, Some(&state)).await?;
    Ok(state.document)
}
