//! Comparing a target with what its pipeline would write from the source now.
//!
//! The target and its state are taken at one version. The source is read whole, and after that for what the next run
//! would load, so a row that changed in between is among the latter. If differences are left, both reads are done again,
//! and a row that they do not agree on is moving. Only the rest are differences.
//!
//! Where nothing waits to be loaded, the sides are most likely the same, so their checksums are tried first.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::{DataType, Field, Fields};

use super::aligned::Input;
use super::doubts::{
    check_doubling, check_new_columns, check_repair, obstacle_to_deletes, unverifiable_history, warn_of_lost_column,
};
use super::entries::{Digest, Entries};
use super::judge::{Excuses, JudgeJob, Judged, MOST_SAMPLES};
use super::repair::Repair;
use super::target::{Kept, Listed, list};
use super::{Comparing, DeleteLimit, Deletes, WHOLE_ROW, Wanted, key_fields, ranges, unfolded};
use crate::config::{OnMatch, OnNoMatchTarget};
use crate::engine::merge::{Flag, Fold, Memory, MergeRules, Pick, SortedRun};
use crate::engine::pass::{Pass, Read, RunKind};
use crate::engine::planning::Demand;
use crate::engine::stager::Destination;
use crate::engine::steps::Step;
use crate::engine::type_change::Widening;
use crate::engine::write::are_unique;
use crate::engine::{Engine, batches, transform};
use crate::files::FileInfo;
use crate::files::ledger::Draft;
use crate::sink::{Commit, WriteKind};
use crate::source::Plan;
use crate::state::Stored;
use crate::types::position;
use crate::{Context, Error, ErrorKind, Result, VerifyCounts, VerifyOptions, VerifyReport, VerifyStatus, codes};

/// Compares, and repairs if that is asked for. It fills in `report` as far as it gets.
pub(crate) async fn verify(
    ctx: &Context,
    engine: &Engine,
    options: &VerifyOptions,
    report: &mut VerifyReport,
) -> Result<()> {
    match verify_once(ctx, engine, options, report).await {
        // A run committed just as it began, and the source has let go of what came before.
        Err(error) if error.kind() == ErrorKind::Conflict && !options.repair => {
            verify_once(ctx, engine, options, report).await
        }
        outcome => outcome,
    }
}

async fn verify_once(ctx: &Context, engine: &Engine, options: &VerifyOptions, report: &mut VerifyReport) -> Result<()> {
    if engine.plugins.sink.editor().is_none() {
        return Err(Error::config("this `target.type` cannot be read back, so it cannot be verified")
            .with_hint("use a Delta table"));
    }
    if options.repair
        && let Some(why) = unverifiable_history(engine)
    {
        return Err(Error::config(format!("`--repair` is refused, since {why}"))
            .with_hint("`highwater run --full-refresh` replaces the target with what the source has now"));
    }
    let stored = Stored::load(ctx, engine.owner()).await?;
    engine.check_history_table(&stored.target)?;
    let progress = engine.resume(ctx, &stored).await?;
    let kind = RunKind::plain(engine.write.clone(), SystemTime::now());
    let runner = engine.runner(ctx, false).await?;
    let pass = Pass {
        ctx,
        engine,
        runner: &runner,
        kind: &kind,
        target: &stored.target,
        progress: &progress,
        comparing: None,
    };

    let mut outcome = Verification::run(&pass, options, report).await;
    let mut state = None;
    // A repair that leaves no difference has brought the old rows in line with a changed transform.
    if let (Ok(commit), Some(schema)) = (&mut outcome, &stored.target.schema)
        && options.repair
        && !options.keys
        && report.status != VerifyStatus::Different
    {
        state = engine.state_for_new_transform(&stored, &progress)?;
        if state.is_some() && commit.is_none() {
            *commit = Some(Commit::new(&engine.config.name, stored.target.clone(), WriteKind::Append, schema.clone()));
        }
    }
    let outcome = match outcome {
        Ok(Some(commit)) => {
            let outcome = stored.commit(ctx, engine.owner(), commit.clone(), state.as_ref()).await;
            // After any other error the commit may have landed, so its files stay.
            let is_lost = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict);
            runner.discard(ctx, if is_lost { &[] } else { &commit.receipts }).await;
            outcome.map(|_| report.committed = true)
        }
        other => {
            runner.discard(ctx, &[]).await;
            other.map(drop)
        }
    };
    runner.clear_scratch().await;
    match outcome {
        Err(error) => Err(engine.unless_overtaken(ctx, &stored, error).await),
        done => done,
    }
}

struct Verification<'a> {
    pass: Pass<'a>,
    fold: Fold,
    /// What the next run would read, each time that it was asked.
    next_run: Vec<SortedRun>,
    /// The next run's record of the files that were read before.
    ledger: Option<Draft>,
    /// The types that values have needed so far. Digests compare only under the same ones.
    widening: Widening,
    /// The next run replaces all rows.
    next_run_starts_over: bool,
    /// It would read rows that no run has read.
    has_news: bool,
    /// A later run deletes the keys that the source lacks.
    will_sweep: bool,
}

/// One read of the whole source.
struct Round {
    read: Read,
    entries: Entries,
    flag: Option<Flag>,
    /// The flag, if the rows that have it count as absent.
    absence: Option<Flag>,
}

impl Round {
    fn deletes(&self, rows: u64, target: &Listed) -> Deletes {
        Deletes { rows, target_rows: target.live.rows, source_rows: self.read.scanned.counts.loaded }
    }
}

impl<'a> Verification<'a> {
    /// Returns the commit of a repair.
    async fn run(pass: &Pass<'a>, options: &VerifyOptions, report: &mut VerifyReport) -> Result<Option<Commit>> {
        let Pass { ctx, engine, .. } = *pass;
        let step = Step::whole(ctx, engine, engine.demand_for_all(pass.progress, pass.kind.now)?).await?;
        let fold = fold_of(pass, &step.plan).await?;
        if options.keys && fold.keys == [WHOLE_ROW] {
            return Err(Error::config("`--keys` needs keys, and neither the pipeline nor its source names any")
                .with_hint("leave it out, to compare whole rows"));
        }
        // A pipeline that never updates a row keeps its first values, which the source need not have any more.
        let keys_alone = options.keys || engine.config.write.on_match == OnMatch::Ignore;
        let digest = if keys_alone { Digest::Constant } else { Digest::Without(not_compared(pass)?) };
        let mut this = Self {
            pass: *pass,
            fold,
            next_run: Vec::new(),
            ledger: None,
            widening: Widening::default(),
            next_run_starts_over: false,
            has_news: false,
            will_sweep: engine.config.load.detect_deletes.is_some(),
        };

        let first = this.round(step, Entries { digest: digest.clone(), ..Entries::default() }).await?;
        if !keys_alone {
            warn_of_lost_column(pass, &first.read);
        }
        let mut judged = this.first_verdict(&first).await?;
        let mut commit = None;
        if judged.counts.differences() > 0 {
            let detailed = first.read.scanned.shape.output.iter().map(|field| field.name().clone()).collect();
            let step = Step::whole(ctx, engine, engine.demand_for_all(pass.progress, pass.kind.now)?).await?;
            let second = this.round(step, Entries { digest, detailed, keeps_values: options.repair }).await?;
            let obstacle = if options.repair { obstacle_to_deletes(pass, &second.read).await? } else { None };
            let repair = if options.repair { Some(this.repair_of(&second, obstacle.as_deref())?) } else { None };
            let listed = this.list(&second, if options.repair { Kept::Address } else { Kept::Entry }).await?;
            judged = this.judge(&second, &listed, Some(&first), repair.clone()).await?;
            if let (Some(why), 1..) = (obstacle, judged.counts.extra) {
                ctx.warn_as(codes::DELETES_SKIPPED, format!("`--repair` deletes no extra rows, since {why}"));
            }
            report.rows = judged.counts;
            report.samples = std::mem::take(&mut judged.samples);
            report.status = if judged.counts.differences() > 0 { VerifyStatus::Different } else { VerifyStatus::Equal };
            if let (Some(repair), VerifyStatus::Different) = (repair, report.status) {
                let mends_all = repair.deletes || judged.counts.extra == 0;
                commit = this.commit_of(&second, &listed, repair, &mut judged, options).await?;
                report.status = if mends_all { VerifyStatus::Repaired } else { VerifyStatus::Different };
            }
        }
        report.rows = judged.counts;
        if report.status == VerifyStatus::Different
            && let Some(why) = unverifiable_history(engine)
        {
            ctx.warn_as(codes::UNVERIFIABLE_HISTORY, format!("the differences may be none, since {why}"));
        }
        engine.check_warnings(ctx)?;
        ctx.check_cancelled()?;
        Ok(commit)
    }

    /// Scans `step` and the pages after it into entries.
    async fn scan(&mut self, mut step: Step, entries: Entries) -> Result<Read> {
        step.demand.widening = self.widening.clone();
        let comparing = Comparing { fold: self.fold.clone(), entries, wanted: Wanted::Report };
        let pass = Pass { comparing: Some(&comparing), ..self.pass };
        let read = pass.scan_later_pages(pass.scan(step).await?).await?;
        self.widening = read.scanned.widening.clone();
        Ok(read)
    }

    async fn round(&mut self, step: Step, entries: Entries) -> Result<Round> {
        let Pass { ctx, engine, target, .. } = self.pass;
        let read = self.scan(step, entries.clone()).await?;
        self.pass.check_is_no_history(&read)?;
        if engine.position.is_incremental() {
            self.read_next_run(engine.demand(self.pass.progress, None, SystemTime::now())?, &entries).await?;
        }
        let (mut flag, mut absence) = (None, None);
        if let Some(merge) = engine.merge_of(&read.step.plan) {
            merge.check_keys(ctx, &self.fold.keys, &read.scanned, target)?;
            flag = merge.flag(&self.pass, &read.scanned)?;
            absence = merge.absence(flag.as_ref())?;
        }
        Ok(Round { read, entries, flag, absence })
    }

    /// The target's entries to go with `round`.
    async fn list(&self, round: &Round, kept: Kept) -> Result<Listed> {
        // A column that the source has no more, or that another pipeline fills, is not compared.
        let shape = &round.read.scanned.shape;
        let holders = key_fields(&self.fold, &shape.staged())?;
        let compares_values = matches!(round.entries.digest, Digest::Without(_));
        let is_read = |field: &&Arc<Field>| {
            position(&holders, field.name()).is_some()
                || (compares_values && position(&shape.output, field.name()).is_some())
        };
        let columns: Fields = shape.staged().iter().filter(is_read).cloned().collect();
        list(&self.pass, &self.fold.keys, &columns, &round.entries, kept, round.absence.as_ref()).await
    }

    async fn first_verdict(&mut self, round: &Round) -> Result<Judged> {
        let source = round.read.scanned.checksum;
        if !self.has_news && self.checksums_can_tell(round)? && self.list(round, Kept::Nothing).await?.live == source {
            let counts = VerifyCounts { equal: source.rows, ..VerifyCounts::default() };
            return Ok(Judged { counts, ..Judged::default() });
        }
        let listed = self.list(round, Kept::Entry).await?;
        let judged = self.judge(round, &listed, None, None).await?;
        // Deletes that a run would refuse are not pending.
        if DeleteLimit::of(&self.pass.engine.config, false).check(round.deletes(judged.to_sweep, &listed)).is_err() {
            self.will_sweep = false;
            return self.judge(round, &listed, None, None).await;
        }
        Ok(judged)
    }

    /// Whether the source's entries are all its rows, with nothing to fold, and their digests cover the keys.
    fn checksums_can_tell(&self, round: &Round) -> Result<bool> {
        let Digest::Without(skipped) = &round.entries.digest else { return Ok(false) };
        let (fold, plan) = (&self.fold, &round.read.step.plan);
        let holders = key_fields(fold, &round.read.scanned.shape.staged())?;
        let covers_keys = skipped.iter().all(|name| position(&holders, name).is_none());
        let Engine { config, declared, .. } = self.pass.engine;
        // Under a declared type, two keys of the source may be the same, as `01` and `1` are.
        let is_declared =
            |key: &String| config.transform.source_of(key).is_some_and(|key| position(declared, key).is_some());
        let has_each_key_once = are_unique(&fold.keys, plan, &config.transform) && !fold.keys.iter().any(is_declared);
        let folds_nothing = fold.pick == Pick::All || has_each_key_once;
        Ok(covers_keys && folds_nothing && !fold.partial_updates && plan.waiting.is_empty())
    }

    async fn read_next_run(&mut self, demand: Demand, entries: &Entries) -> Result<()> {
        // A merge knows by their fingerprints which changes it has applied, and rows without a key need their digests.
        let digest = if self.fold.keys == [WHOLE_ROW] { entries.digest.clone() } else { Digest::AsScanned };
        let step = Step::whole(self.pass.ctx, self.pass.engine, demand).await?;
        let read = self.scan(step, Entries { digest, ..Entries::default() }).await?;
        // Rows without a key are counted, so the same one must not be here twice.
        if self.fold.keys == [WHOLE_ROW] {
            self.next_run.clear();
        }
        // A merge reads again what lies at the mark, or behind it.
        let highest = read.scanned.splits.iter().filter_map(|split| split.outcome.highest).max();
        let is_behind = highest.is_some() && highest <= self.pass.progress.mark;
        self.has_news = !read.scanned.runs.is_empty() && !is_behind;
        self.next_run.extend(read.scanned.runs);
        self.next_run_starts_over |= read.step.plan.starts_over;
        self.ledger = read.step.plan.ledger;
        Ok(())
    }

    /// `fields`, and the key of rows that have none.
    fn with_whole_row(&self, fields: &Fields) -> Fields {
        let whole_row =
            (self.fold.keys == [WHOLE_ROW]).then(|| Arc::new(Field::new(WHOLE_ROW, DataType::Binary, true)));
        fields.iter().cloned().chain(whole_row).collect()
    }

    async fn judge(
        &self,
        round: &Round,
        listed: &Listed,
        before: Option<&Round>,
        repair: Option<Repair>,
    ) -> Result<Judged> {
        let Pass { ctx, engine, runner, progress, .. } = self.pass;
        let source = &round.read.scanned.runs;
        let source_before = before.map(|before| &before.read.scanned.runs[..]);
        let fields = key_fields(&self.fold, &self.with_whole_row(&round.read.scanned.shape.staged()))?;
        let all = [source, source_before.unwrap_or_default(), &self.next_run, &listed.runs].concat();
        let ranges = ranges(&self.pass, &all, &fields, &self.fold, round.entries.pieces())?;
        let may_be_loaded = |file: &&FileInfo| self.ledger.as_ref().is_none_or(|ledger| ledger.knows(&file.name));
        let file_waits = round.read.step.plan.waiting.iter().find(may_be_loaded).inspect(|file| {
            let message =
                format!("{} is younger than `source.min_age`, so rows that may be from it count as pending", file.name);
            ctx.warn_as(codes::FILE_WAITS, message);
        });
        let memory = Memory { remembered: progress.remembered.clone(), ..Memory::default() };
        let job = JudgeJob {
            rules: MergeRules { fold: self.fold.clone(), memory, ..MergeRules::default() },
            fields,
            row_fields: round.read.scanned.shape.staged(),
            entries: round.entries.clone(),
            source: Input::of(source),
            source_before: source_before.map(Input::of),
            next_run: Input::of(&self.next_run),
            target: Input::of(&listed.runs),
            excuses: Excuses {
                detects_deletes: self.will_sweep,
                starts_over: self.next_run_starts_over,
                file_waits: file_waits.is_some(),
                never_inserts: engine.config.write.on_no_match_target == OnNoMatchTarget::Ignore,
            },
            repair,
        };
        let mut all = Judged::default();
        for judged in runner.run(ctx, &Arc::new(job), &ranges).await? {
            all.counts += judged.counts;
            all.to_sweep += judged.to_sweep;
            all.receipts.extend(judged.receipts);
            all.patches.extend(judged.patches);
            all.changes.extend(judged.changes);
            for sample in judged.samples {
                if all.samples.iter().filter(|earlier| earlier.kind == sample.kind).count() < MOST_SAMPLES {
                    all.samples.push(sample);
                }
            }
        }
        Ok(all)
    }

    fn repair_of(&self, round: &Round, obstacle_to_deletes: Option<&str>) -> Result<Repair> {
        let target = self.pass.target;
        let fields = match self.pass.engine.merge_of(&round.read.step.plan) {
            Some(merge) => merge.fields(&self.pass, &round.read, round.flag.as_ref())?,
            None => self.pass.fields(&round.read.scanned)?,
        };
        Ok(Repair {
            destination: Destination { snapshot: target.snapshot.clone(), kind: WriteKind::Edit },
            entry_fields: self.with_whole_row(&fields),
            fields,
            flag: round.flag.clone(),
            records_changes: target.records_changes,
            deletes: obstacle_to_deletes.is_none(),
            keeps_history: self.pass.engine.history_columns().is_some(),
        })
    }

    async fn commit_of(
        &self,
        round: &Round,
        listed: &Listed,
        repair: Repair,
        judged: &mut Judged,
        options: &VerifyOptions,
    ) -> Result<Option<Commit>> {
        let Pass { engine, target, .. } = self.pass;
        let config = &engine.config;
        let rows = if repair.deletes { judged.counts.extra } else { 0 };
        DeleteLimit::of(config, options.allow_deletes).check(round.deletes(rows, listed))?;
        if matches!(round.entries.digest, Digest::Constant) {
            check_new_columns(&self.pass, &repair.fields)?;
        }
        if !repair.deletes && self.fold.keys == [WHOLE_ROW] {
            check_doubling(&self.pass, &judged.counts)?;
        }
        if judged.counts.different > 0
            && let Some(column) = self.pass.others_columns(&round.read, &self.fold.keys).await?.first()
        {
            return Err(Error::data(format!("a repair would set `{column}` to NULL, which another pipeline writes"))
                .with_hint("load every column, or give each pipeline a target of its own"));
        }
        let mended = VerifyCounts { extra: rows, ..judged.counts };
        check_repair(&self.pass, &round.read, &self.fold, &mended, options.allow_deletes)?;
        let mut commit = Commit::new(&config.name, target.clone(), WriteKind::Edit, batches::schema(&repair.fields));
        commit.receipts = std::mem::take(&mut judged.receipts);
        if !judged.changes.is_empty() {
            commit.receipts =
                self.pass.repair_history(&round.read, &self.fold, &repair.fields, &judged.changes).await?;
        }
        commit.receipts.extend(repair.patch(&self.pass, &listed.parts, std::mem::take(&mut judged.patches)).await?);
        if commit.receipts.is_empty() {
            return Ok(None);
        }
        self.pass.widen_old_rows(commit.schema.fields(), &mut commit.receipts).await?;
        Ok(Some(commit))
    }
}

/// How rows are matched: as the merge does, or else by the source's own key, or else by all their values.
pub(super) async fn fold_of(pass: &Pass<'_>, plan: &Plan) -> Result<Fold> {
    if let Some(merge) = pass.engine.merge_of(plan) {
        // A history is compared by its open rows.
        return Ok(Fold { keeps_history: false, ..merge.fold(pass, plan).await? });
    }
    let transform = &pass.engine.config.transform;
    let keys: Option<Vec<_>> = plan.keys.iter().map(|key| transform.output_of(key).map(str::to_owned)).collect();
    Ok(unfolded(&keys.filter(|keys| !keys.is_empty()).unwrap_or_else(|| vec![WHOLE_ROW.to_owned()])))
}

/// The columns whose values do not follow from the source's rows.
pub(super) fn not_compared(pass: &Pass) -> Result<Vec<String>> {
    let engine = pass.engine;
    let mut columns = transform::volatile_columns(&engine.config.transform, pass.schema())?;
    columns.extend(engine.config.added_columns().into_iter().cloned());
    Ok(columns)
}
