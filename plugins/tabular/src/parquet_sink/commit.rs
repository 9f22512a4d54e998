//! Committing a record, and publishing its files.
//!
//! A record is written only once the one before it is published, so at most the newest has work left. Anyone may do
//! that work, any number of times: every staged file has one final name.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use highwater_core::sink::{Commit, WriteKind};
use highwater_core::{Context, Error, Result};

use super::folder::{Folder, REQUESTS_AT_ONCE, STAGED, attachment_path, commit_path, data_path, staged_path};
use super::record::{FORMAT, PipelineState, Record, StagedFile, encode_schema};
use super::view::{ATTEMPTS, Log, Snapshot, View};
use super::{RECORDS_NOT_DELETED, new_id, upkeep};

pub(super) async fn commit(ctx: &Context, folder: &Folder, commit: &Commit) -> Result<()> {
    let seen: Snapshot = serde_json::from_value(commit.target.snapshot.clone()).map_err(Error::internal)?;
    let mut add = Vec::new();
    for receipt in &commit.receipts {
        add.extend(receipt.parse::<Vec<StagedFile>>()?);
    }
    check_staged(folder, &add).await?;
    for (name, content) in commit.state.iter().flat_map(|state| &state.attachments) {
        if let Some(content) = content {
            folder.put(&attachment_path(&commit.pipeline, name), content.clone()).await?;
        }
    }

    let id = new_id();
    for _ in 0..ATTEMPTS {
        let view = View::read(folder).await?;
        if let Some(record) = view.unpublished() {
            publish(folder, view.log.head(), record).await?;
            continue;
        }
        if let Some(reason) = conflict(commit, &seen, &view) {
            return Err(Error::conflict(format!("{}: {reason}", folder.0)).with_hint("run again"));
        }
        if commit.kind != WriteKind::Append
            && let Some(path) = view.data_files.foreign.first()
        {
            return Err(folder.refuse_overwrite(path));
        }
        let record = next_record(commit, &seen, &view, &id, add.clone())?;
        if !write_record(folder, view.next, &record).await? {
            continue;
        }
        let whole = publish(folder, view.next, &record).await.map_err(|error| {
            error.at("the commit landed, but its files are not all in place").with_hint("the next run finishes it")
        })?;
        if !whole {
            return Err(Error::io(format!("{}: staged files were deleted during the commit", folder.0))
                .with_hint("run with `--full-refresh`"));
        }
        if let Err(error) = upkeep::drop_old_records(folder, &view.log, &record).await {
            ctx.warn_as(RECORDS_NOT_DELETED, format!("old commit records could not be deleted: {}", error.message()));
        }
        return Ok(());
    }
    Err(Error::conflict(format!("other runs keep committing to {}", folder.0)))
}

/// Finishes the newest commit if it was interrupted.
pub(super) async fn recover(folder: &Folder) -> Result<()> {
    let log = Log::read(folder).await?;
    if !log.is_settled()
        && let Some(stored) = folder.get(&commit_path(log.head(), "json")).await?
        && let Ok(record) = Record::parse(&stored)
    {
        publish(folder, log.head(), &record).await?;
    }
    Ok(())
}

async fn check_staged(folder: &Folder, files: &[StagedFile]) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let present: BTreeSet<_> = folder.list(STAGED).await?.into_iter().map(|(path, _)| path).collect();
    match files.iter().map(|file| staged_path(&file.id)).find(|path| !present.contains(path)) {
        Some(path) => Err(Error::io(format!("{} was deleted before the commit", folder.0.join(&path)))
            .with_hint("run again; give `maintain` a retention that is longer than a run")),
        None => Ok(()),
    }
}

fn conflict(commit: &Commit, seen: &Snapshot, view: &View) -> Option<&'static str> {
    let same_state = view.state(&commit.pipeline).map(|state| &state.commit) == seen.state.as_ref();
    let same_rows =
        seen.generation.is_none() || view.record.as_ref().map(|now| &now.generation) == seen.generation.as_ref();
    if !same_state {
        Some("another run of the pipeline committed first")
    } else if !same_rows || (view.fault.is_some() && commit.target.fault.is_none() && seen.state.is_some()) {
        Some("the target was replaced during the run")
    } else if view.log.head() == seen.head {
        None
    } else if commit.kind != WriteKind::Append {
        Some("another run committed first")
    } else {
        let fits = view.record.as_ref().is_some_and(|now| {
            let schema = now.schema();
            now.partition_by == seen.partition_by
                && (schema == commit.target.schema || schema.as_ref() == Some(&commit.schema))
        });
        (!fits).then_some("another run changed the target's columns")
    }
}

fn next_record(commit: &Commit, seen: &Snapshot, view: &View, id: &str, add: Vec<StagedFile>) -> Result<Record> {
    let replaces = match commit.kind {
        WriteKind::Append => false,
        WriteKind::Overwrite | WriteKind::Refresh => true,
        _ => return Err(Error::config("the `parquet` target only appends or overwrites")),
    };
    let last = view.record.clone().unwrap_or_default();
    let attachments = |record: &Record| -> BTreeSet<String> {
        record.pipelines.values().flat_map(|state| state.attachments.clone()).collect()
    };
    let attached_before = attachments(&last);

    let mut pipelines = last.pipelines;
    let overwritten = replaces.then(|| format!("the target was overwritten by a run of `{}`", commit.pipeline));
    if let Some(fault) = overwritten.or_else(|| view.fault.clone()) {
        pipelines.values_mut().for_each(|state| state.fault = Some(fault.clone()));
    }
    if let Some(state) = &commit.state {
        let state = PipelineState {
            commit: id.to_owned(),
            document: String::from_utf8(state.document.to_vec()).map_err(Error::internal)?,
            attachments: state.attachments.keys().map(|name| attachment_path(&commit.pipeline, name)).collect(),
            fault: None,
        };
        pipelines.insert(commit.pipeline.clone(), state);
    }
    let mut record = Record {
        format: FORMAT,
        id: id.to_owned(),
        generation: if replaces || view.record.is_none() { id.to_owned() } else { last.generation },
        schema: encode_schema(&commit.schema)?,
        partition_by: seen.partitioning(commit.kind).to_vec(),
        has_rows: !add.is_empty() || (!replaces && view.has_rows()),
        pipelines,
        remove: if replaces { view.data_files.own.clone() } else { Vec::new() },
        add,
        retired: Vec::new(),
    };
    record.retired = attached_before.difference(&attachments(&record)).cloned().collect();
    Ok(record)
}

/// False if another run's record has this number.
async fn write_record(folder: &Folder, number: u64, record: &Record) -> Result<bool> {
    let path = commit_path(number, "json");
    let content = Bytes::from(serde_json::to_vec(record)?);
    let created = folder.create(&path, content.clone()).await;
    // A write can land and still report an error, or be retried and meet itself.
    if !matches!(created, Ok(true)) {
        match folder.get(&path).await? {
            Some(stored) if stored == content => {}
            Some(_) => return Ok(false),
            None => return created,
        }
    }
    // The number may have been free only because its record was already dropped as old.
    if Log::read(folder).await?.head() >= number + upkeep::KEPT_RECORDS {
        return Err(Error::io(format!("{}: many other commits passed this one, so it may not count", folder.0))
            .with_hint("run again"));
    }
    Ok(true)
}

/// False if a file is neither staged nor published.
async fn publish(folder: &Folder, number: u64, record: &Record) -> Result<bool> {
    folder.delete(record.remove.clone()).await?;
    folder.settle_removal(&record.remove)?;
    let moves = futures::stream::iter(record.add.clone()).map(|file| async move {
        let path = data_path(number, &file);
        Ok::<_, Error>(folder.rename(&staged_path(&file.id), &path).await? || folder.exists(&path).await?)
    });
    let moved: Vec<bool> = moves.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
    // Another run may have published the files and already overwritten them.
    let whole = !moved.contains(&false) || folder.exists(&commit_path(number, "done")).await?;
    folder.put(&commit_path(number, if whole { "done" } else { "lost" }), Bytes::new()).await?;
    Ok(whole)
}
