//! `write.on_new_column: backfill`: giving the rows of a target their values in columns that it gains.
//!
//! A row takes them from a row of the source that equals it in all the old columns. So it needs no key, no row is added
//! or removed, and nothing changes but the new columns. A row without an equal keeps NULL there.
//!
//! The columns are added by the same commit, which comes before that of the run's own rows. Until it has landed, each run
//! finds them new, and starts over.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use serde::{Deserialize, Serialize};

use super::aligned::{Input, Side, in_step};
use super::entries::{Digest, Entries};
use super::repair::{Mending, Patch, Repair};
use super::target::{Address, Kept, list};
use super::verify::{fold_of, not_compared};
use super::{Comparing, WHOLE_ROW, Wanted, ranges, unfolded};
use crate::config::{LoadMode, OnNewColumn, PipelineConfig};
use crate::engine::batches::{self, BATCH_ROWS};
use crate::engine::column_changes::listed;
use crate::engine::merge::notes::with_notes;
use crate::engine::merge::{CompletedAlone, Fold, KeyRange, Pieces, complete_alone};
use crate::engine::pass::{Pass, Read};
use crate::engine::planning::Demand;
use crate::engine::runner::{Job, Worker};
use crate::engine::scan::Scanned;
use crate::engine::scratch::Scratch;
use crate::engine::stager::{Destination, Feed, Stager};
use crate::engine::steps::Step;
use crate::engine::type_change::RESCUED_COLUMN;
use crate::engine::write::Write;
use crate::sink::{Commit, Receipt, Sink, WriteKind};
use crate::state::fingerprint::{ColumnHashes, Fingerprint};
use crate::types::{self, conform, position, same_name, storable_fields};
use crate::{Context, Error, Result, codes};

/// A backfill that is ready to commit.
pub(in crate::engine) struct Filled {
    pub commit: Commit,
    /// How many rows have got a value.
    pub rows: u64,
}

/// Refuses `on_new_column: backfill` where it could do nothing.
pub(in crate::engine) fn check_fillable(config: &PipelineConfig, sink: &dyn Sink) -> Result<()> {
    if config.write.on_new_column != OnNewColumn::Backfill || sink.editor().is_some() {
        return Ok(());
    }
    let error = Error::config("`write.on_new_column: backfill` needs a target whose old rows can be rewritten")
        .with_hint("use a Delta table, or reload with `--full-refresh` when a column is added");
    Err(config.origins.blame(&["write.on_new_column"], error))
}

/// What a backfill does with each column of the target.
#[derive(PartialEq)]
struct Roles {
    /// Those that are new, or have a new field. They take the source's values.
    filled: Vec<String>,
    /// Those in which the two rows must be equal, without their new fields.
    compared: Fields,
    /// Those that play no part in the digest by which equal rows meet.
    undigested: Vec<String>,
}

impl Roles {
    fn of(pass: &Pass, old: &Fields, scanned: &Scanned) -> Result<Self> {
        let shape = &scanned.shape;
        let (old, staged) = (scanned.widening.applied_to(old), shape.staged());
        // A value of a new column may have been rescued.
        let is_rescued = |name: &str| same_name(name, RESCUED_COLUMN) && position(&shape.output, name).is_some();
        let has_news = |field: &&FieldRef| {
            is_rescued(field.name()) || position(&old, field.name()).is_none_or(|index| old[index] != **field)
        };
        let names = staged.iter().filter(has_news).map(|field| field.name());
        let filled: Vec<_> = names.filter(|name| !pass.engine.is_added_column(name)).cloned().collect();

        let volatile = not_compared(pass)?;
        let is_compared = |field: &&FieldRef| {
            let name = field.name();
            position(&shape.output, name).is_some()
                && !is_rescued(name)
                && !volatile.iter().any(|it| same_name(it, name))
        };
        let compared: Fields = old.iter().filter(is_compared).cloned().collect();
        let names = staged.iter().map(|field| field.name());
        let undigested = names.filter(|name| filled.contains(name) || position(&compared, name).is_none());
        Ok(Self { undigested: undigested.cloned().collect(), filled, compared })
    }
}

/// Stages the backfill of the columns that `read` adds to the target, if there are any and the pipeline asks for it.
pub(in crate::engine) async fn fill(pass: &Pass<'_>, read: &Read) -> Result<Option<Filled>> {
    let Pass { ctx, engine, runner, target, .. } = *pass;
    let is_asked = engine.config.write.on_new_column == OnNewColumn::Backfill && !runner.worker.dry_run;
    if !is_asked || !target.has_rows || !engine.leaves_old_rows() {
        return Ok(None);
    }
    let Some(schema) = pass.schema() else { return Ok(None) };
    let old = storable_fields(schema.fields())?;
    let new = engine.new_columns(&old, &read.scanned.shape.staged());
    if new.is_empty() {
        return Ok(None);
    }
    engine.check_schema(&read.scanned, schema)?;
    let names = listed(&new);
    if target.append_only {
        let message = format!("the old rows keep NULL in {names}, since the target is append-only");
        ctx.warn_as(codes::BACKFILL_INCOMPLETE, message);
        return Ok(None);
    }

    let fold = fold_of(pass, &read.step.plan).await?;
    let mut roles = Roles::of(pass, &old, &read.scanned)?;
    let all_rows = || engine.demand_for_all(pass.progress, pass.kind.now);
    let mut source = scan(pass, all_rows()?, &read.scanned, &fold, &roles).await?;
    // Older rows may bring still more columns, which the digests must leave out too.
    let found = Roles::of(pass, &old, &source.scanned)?;
    if found.undigested != roles.undigested && fold.keys == [WHOLE_ROW] {
        source = scan(pass, all_rows()?, &source.scanned, &fold, &found).await?;
    }
    roles = found;
    // Such a row is the same version whatever those columns hold. Left without its new values, it would seem to change.
    if engine.history_columns().is_some() && (fold.current_rows || engine.config.load.mode == LoadMode::Full) {
        roles.compared = pass.without_ignored(&roles.compared)?;
    }
    if engine.new_columns(&old, &source.scanned.shape.staged()).is_empty() {
        return Ok(None);
    }

    let (filled, unmatched) = stage(pass, &source, &fold, roles).await?;
    if unmatched > 0 {
        let why = if source.step.plan.is_one_table() {
            "they have since been changed or deleted there"
        } else {
            "the files that they came from may have been archived"
        };
        let message = format!(
            "{unmatched} of the old rows keep NULL in {names}, since the source has no one row that equals them in the other \
             columns: {why}, or `transform` has changed. `highwater verify` shows them"
        );
        ctx.warn_as(codes::BACKFILL_INCOMPLETE, message);
    }
    Ok(Some(filled))
}

fn entries(fold: &Fold, roles: &Roles) -> Entries {
    let digest = if fold.keys == [WHOLE_ROW] { Digest::Without(roles.undigested.clone()) } else { Digest::Constant };
    Entries { digest, keeps_values: true, ..Entries::default() }
}

/// Reads whole rows into sorted runs, starting from the columns and types of an `earlier` scan.
async fn scan(pass: &Pass<'_>, mut demand: Demand, earlier: &Scanned, fold: &Fold, roles: &Roles) -> Result<Read> {
    demand.seen = earlier.shape.seen.clone();
    demand.widening = earlier.widening.clone();
    let step = Step::whole(pass.ctx, pass.engine, demand).await?;
    let comparing = Comparing { fold: fold.clone(), entries: entries(fold, roles), wanted: Wanted::Rows };
    let pass = Pass { comparing: Some(&comparing), ..*pass };
    pass.scan_later_pages(pass.scan(step).await?).await
}

/// Stages the filled rows. Also returns how many rows have no equal in the `source`.
async fn stage(pass: &Pass<'_>, source: &Read, fold: &Fold, roles: Roles) -> Result<(Filled, u64)> {
    let Pass { ctx, engine, runner, target, .. } = *pass;
    let mut next_run = Vec::new();
    if engine.position.is_incremental() {
        let demand = engine.demand(pass.progress, None, pass.kind.now)?;
        next_run = scan(pass, demand, &source.scanned, fold, &roles).await?.scanned.runs;
    }
    let flag = match &engine.write {
        Write::Merge(merge) => merge.absence(merge.flag(pass, &source.scanned)?.as_ref())?,
        _ => None,
    };
    let fields = source.scanned.shape.staged();
    let stored = list(pass, &fold.keys, &fields, &entries(fold, &roles), Kept::AddressAndValues, flag.as_ref()).await?;

    let whole_row = (fold.keys == [WHOLE_ROW]).then(|| Arc::new(Field::new(WHOLE_ROW, DataType::Binary, true)));
    let entry_fields: Fields = fields.iter().cloned().chain(whole_row).collect();
    let all = [&source.scanned.runs[..], &next_run, &stored.runs].concat();
    let ranges = ranges(pass, &all, &entry_fields, fold, Pieces::Large)?;
    let destination = Destination { snapshot: target.snapshot.clone(), kind: WriteKind::Edit };
    let job = FillJob {
        destination: destination.clone(),
        records_changes: target.records_changes,
        merges: matches!(engine.write, Write::Merge(_)),
        fold: fold.clone(),
        fields: fields.clone(),
        entry_fields: entry_fields.clone(),
        compared: roles.compared,
        filled: roles.filled,
        source: Input::of(&source.scanned.runs),
        next_run: Input::of(&next_run),
        target: Input::of(&stored.runs),
    };

    let commit = Commit::new(&engine.config.name, target.clone(), WriteKind::Edit, batches::schema(&fields));
    let mut filled = Filled { commit, rows: 0 };
    let (mut unmatched, mut patches) = (0, Vec::new());
    for output in runner.run(ctx, &Arc::new(job), &ranges).await? {
        filled.commit.receipts.extend(output.receipts);
        filled.rows += output.filled;
        unmatched += output.unmatched;
        patches.extend(output.patches);
    }
    // The feed has its entries already.
    let removal = Repair {
        destination,
        fields: fields.clone(),
        entry_fields,
        flag: None,
        records_changes: false,
        deletes: false,
        keeps_history: false,
    };
    filled.commit.receipts.extend(removal.patch(pass, &stored.parts, patches).await?);
    pass.widen_old_rows(&fields, &mut filled.commit.receipts).await?;
    Ok((filled, unmatched))
}

/// Pairs the target's rows with the source's, and stages them with their new values. A task does one range of keys.
#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct FillJob {
    destination: Destination,
    records_changes: bool,
    merges: bool,
    fold: Fold,
    /// The target's columns afterwards.
    #[serde(with = "crate::state::fields")]
    fields: Fields,
    /// The same, with the key of rows that have none.
    #[serde(with = "crate::state::fields")]
    entry_fields: Fields,
    #[serde(with = "crate::state::fields")]
    compared: Fields,
    filled: Vec<String>,
    source: Input,
    next_run: Input,
    target: Input,
}

#[derive(Default, Serialize, Deserialize)]
pub(in crate::engine) struct FillOutput {
    receipts: Vec<Receipt>,
    patches: Vec<Patch>,
    filled: u64,
    unmatched: u64,
}

/// For each entry of one side, a hash of its compared columns and one of its filled columns.
struct Hashes {
    old: Vec<Fingerprint>,
    new: Vec<Fingerprint>,
}

/// A row of the target, and the row of the source that has its new values.
#[derive(Clone, Copy)]
struct Pair {
    target: u32,
    source: u32,
}

impl FillJob {
    /// The rows that the source's changes in `range` come to.
    async fn source_rows(&self, scratch: &Scratch, range: &KeyRange) -> Result<Side> {
        let fold = &self.fold;
        if !fold.partial_updates {
            return self.source.load(scratch, range, &self.entry_fields, fold).await;
        }
        let (changes, rows) = self.source.load_all(scratch, range, &with_notes(&self.entry_fields), fold).await?;
        let CompletedAlone { changes: entries, rows, .. } = complete_alone(changes, rows, fold)?;
        let winners = entries.winners(rows, fold)?;
        let rows = winners.iter().map(|winner| winner.row).filter(|row| !entries.is_delete(*row)).collect();
        Ok(Side::new(entries, rows))
    }

    fn hashes(&self, side: &Side) -> Result<Hashes> {
        let values = &side.entries.values;
        let filled: Vec<_> = self.filled.iter().filter_map(|name| position(&self.entry_fields, name)).collect();
        Ok(Hashes {
            old: ColumnHashes::of(&conform(values, &batches::schema(&self.compared))?)?.sum(),
            new: ColumnHashes::of(&values.project(&filled)?)?.sum(),
        })
    }

    /// The pairs whose target row changes, and how many rows of the target are left without an equal.
    fn pair(&self, source: &Side, next_run: &Side, target: &Side) -> Result<(Vec<Pair>, u64)> {
        let (ours, coming, theirs) = (self.hashes(source)?, self.hashes(next_run)?, self.hashes(target)?);
        let (mut pairs, mut unmatched) = (Vec::new(), 0);
        let mut not_loaded = HashMap::<_, usize>::new();
        let mut equals = HashMap::<Fingerprint, Vec<u32>>::new();
        for [in_source, in_next_run, in_target] in in_step([source, next_run, target]) {
            // A row that an append has yet to load is not the origin of one that it has loaded.
            if !self.merges {
                for row in in_next_run.iter().map(|row| *row as usize) {
                    *not_loaded.entry((coming.old[row], coming.new[row])).or_default() += 1;
                }
            }
            for &row in in_source {
                let (old, new) = (ours.old[row as usize], ours.new[row as usize]);
                match not_loaded.get_mut(&(old, new)) {
                    Some(count @ 1..) => *count -= 1,
                    _ => equals.entry(old).or_default().push(row),
                }
            }
            // Where more rows are equal than the target has, nothing says which of them it has loaded.
            equals.retain(|old, rows| {
                let agree = rows.iter().all(|row| ours.new[*row as usize] == ours.new[rows[0] as usize]);
                agree || rows.len() <= in_target.iter().filter(|row| theirs.old[**row as usize] == *old).count()
            });
            let is_about_to_change = self.merges && !in_next_run.is_empty();
            for &row in in_target {
                match equals.get_mut(&theirs.old[row as usize]).and_then(Vec::pop) {
                    Some(equal) if ours.new[equal as usize] == theirs.new[row as usize] => {}
                    Some(equal) => pairs.push(Pair { target: row, source: equal }),
                    None => unmatched += u64::from(!is_about_to_change),
                }
            }
            not_loaded.clear();
            equals.clear();
        }
        Ok((pairs, unmatched))
    }

    /// The rows `before`, with the filled columns of the rows of `source` that go with them.
    fn with_new_values(&self, before: &RecordBatch, source: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = before.columns().to_vec();
        for name in &self.filled {
            if let (Some(index), Some(values)) = (position(&self.fields, name), types::column(source, name)) {
                columns[index] = values;
            }
        }
        batches::assemble(before.schema(), columns, before.num_rows())
    }
}

impl Job for FillJob {
    const NAME: &'static str = "fill";
    type Task = KeyRange;
    type Output = FillOutput;

    async fn run(&self, worker: &Worker, ctx: &Context, range: KeyRange) -> Result<FillOutput> {
        let (scratch, fields, fold) = (&worker.scratch, &self.entry_fields, &self.fold);
        let source = self.source_rows(scratch, &range).await?;
        let next_run = self.next_run.load_with_deletes(scratch, &range, fields, fold).await?;
        let target = self.target.load(scratch, &range, fields, &unfolded(&fold.keys)).await?;
        let (pairs, unmatched) = self.pair(&source, &next_run, &target)?;

        let mut stager = Stager::new(worker, ctx, &self.destination);
        let mut feed = self.records_changes.then(|| Feed::new(worker, ctx, &self.destination));
        let outcome = async {
            for pairs in pairs.chunks(BATCH_ROWS) {
                let before = batches::take(&target.entries.values, pairs.iter().map(|pair| pair.target))?;
                let before = conform(&before, &batches::schema(&self.fields))?;
                let equals = batches::take(&source.entries.values, pairs.iter().map(|pair| pair.source))?;
                let after = self.with_new_values(&before, &equals)?;
                if let Some(feed) = &mut feed {
                    feed.record_update(&before, &after).await?;
                }
                stager.push(after).await?;
            }
            Ok(())
        };
        let outcome = outcome.await;
        let remove = pairs.iter().map(|pair| Address::of(target.entries.order(pair.target))).collect();
        Ok(FillOutput {
            receipts: stager.finish_with(feed, outcome).await?,
            patches: Mending { remove, ..Mending::default() }.into_patches(),
            filled: pairs.len() as u64,
            unmatched,
        })
    }

    fn receipts(output: &FillOutput) -> &[Receipt] {
        &output.receipts
    }
}
