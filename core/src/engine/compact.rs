//! Rewriting a target's small parts into large ones, in key order.

use std::collections::BTreeMap;

use arrow::datatypes::{Fields, Schema};
use futures::TryStreamExt;

use super::batches;
use super::merge::{Fold, Pick, SortedRunWriter, as_unordered, stage_sorted};
use super::runner::Runner;
use super::stager::{Destination, Stager};
use crate::plugins::Plugins;
use crate::sink::{Commit, Part, Receipt, Target, WriteKind};
use crate::types::{self, storable_fields};
use crate::{Context, ErrorKind, Result};

/// Parts of this size are left as they are.
const LARGE_BYTES: u64 = 96 << 20;

/// Compacts the target, sorting by those of `keys` that it has. Returns how many parts it replaced.
pub(crate) async fn compact(
    ctx: &Context,
    plugins: &Plugins,
    pipeline: &str,
    keys: &[String],
    dry_run: bool,
) -> Result<u64> {
    let target = plugins.sink.inspect(ctx, pipeline).await?;
    let (Some(editor), Some(schema)) = (plugins.sink.editor(), &target.schema) else { return Ok(0) };
    let fields = storable_fields(schema.fields())?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for part in editor.parts(ctx, &target, Schema::empty().into()).await?.parts {
        if part.bytes < LARGE_BYTES {
            groups.entry(part.group.clone()).or_default().push(part);
        }
    }
    groups.retain(|_, parts| parts.len() > 1);
    let count = groups.values().map(|parts| parts.len() as u64).sum();
    if dry_run || count == 0 {
        return Ok(count);
    }

    let keys = keys.iter().filter(|key| types::field(schema, key).is_some()).cloned().collect();
    let fold = Fold { keys, pick: Pick::All, ..Fold::default() };
    let all = Runner::local(ctx, plugins, false);
    let mut commit = Commit::new(pipeline, target.clone(), WriteKind::Compact, batches::schema(&fields));
    let staged = async {
        for parts in groups.values() {
            let receipts = rewrite(ctx, &Runner::local(ctx, plugins, false), &target, parts, &fields, &fold).await?;
            all.record(&receipts);
            commit.receipts.extend(receipts);
        }
        ctx.check_cancelled()
    };
    if let Err(error) = staged.await {
        all.discard(ctx, &[]).await;
        return Err(error);
    }
    let outcome = plugins.sink.commit(ctx, &commit).await;
    // After any other error the commit may have landed, so its files stay.
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
        all.discard(ctx, &[]).await;
    }
    outcome.map(|()| count)
}

async fn rewrite(
    ctx: &Context,
    runner: &Runner,
    target: &Target,
    parts: &[Part],
    fields: &Fields,
    fold: &Fold,
) -> Result<Vec<Receipt>> {
    let (worker, editor) = (runner.worker.as_ref(), runner.worker.plugins.editor()?);
    let destination = Destination { snapshot: target.snapshot.clone(), kind: WriteKind::Compact };
    let mut stager = Stager::new(worker, ctx, &destination).on_own_thread(ctx.threads() > 1);
    let mut removals = Vec::new();
    let outcome = async {
        let mut runs = SortedRunWriter::new(ctx, &worker.scratch, fold.clone());
        for part in parts {
            let mut stream = editor.read(ctx, &target.snapshot, part, batches::schema(fields), None).await?;
            while let Some(batch) = ctx.until_cancelled(stream.try_next()).await?? {
                if fold.keys.is_empty() {
                    stager.push(batch).await?;
                } else {
                    runs.push(as_unordered(&batch)?).await?;
                }
            }
            removals.push(editor.remove(ctx, &target.snapshot, part, None).await?);
        }
        match runs.finish().await? {
            runs if runs.is_empty() => Ok(()),
            runs => stage_sorted(worker, ctx, &runs, fields, fold, &mut stager).await,
        }
    };
    let outcome = outcome.await;
    Ok([stager.finish(outcome).await?, removals].concat())
}
