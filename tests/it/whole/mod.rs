//! Random pipelines with random histories, against a model that takes one row at a time.
//!
//! A seed draws a [`Setup`] from all the features, and then some turns: the source changes, and a run, a backfill, a
//! refresh, a repair or `maintain` follows. After each, the target must be exactly the model's. Some changes are out of
//! a run's sight, and `verify` must count exactly those.
//!
//! `HW_TEST_SEEDS` is the number of histories, and `HW_TEST_SEED` the first. For thousands of them, give a release build
//! as `HW_TEST_BINARY`.

mod current;
mod log;
mod rows;
mod setup;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use futures::executor::block_on;
use highwater::{Pipeline, Report, RunOptions, VerifyReport};

use self::rows::{Columns, Row};
use self::setup::{LOOKBACK, Position, Setup, Source, Write};
use self::target::{Id, Target};
use crate::cluster::Cluster;
use crate::postgres::Database;
use crate::support::Project;

const TURNS: usize = 5;
/// The first watermark.
const START: i64 = 100;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Load {
    Next,
    Refresh,
    Range { from: i64, to: Option<i64> },
}

/// A source, and what runs should make of it.
trait Model {
    /// Changes some rows in the project's source, and describes that.
    fn change(&mut self, random: &mut Rng, project: &Project, columns: Columns) -> String;
    /// Gives all current rows the column `x`, and describes that. A run follows.
    fn add_column(&mut self, project: &Project, columns: Columns) -> String;
    fn load(&mut self, load: Load);
    /// Makes one row of the target what the source has.
    fn repair(&mut self, id: Id);
    /// Whether the next run sees to this row.
    fn is_pending(&self, id: Id) -> bool;
    /// What a first run would leave.
    fn source_rows(&self) -> BTreeMap<Id, Row>;
    fn target(&self) -> Target;
    /// The highest watermark so far.
    fn clock(&self) -> i64;
}

/// The watermarks that the next run reads.
#[derive(Debug, Clone, Copy)]
struct Window {
    mark: Option<i64>,
    /// `None` if it reads them all.
    lookback: Option<i64>,
}

impl Window {
    fn new(setup: &Setup) -> Self {
        let lookback = if setup.lookback { LOOKBACK } else { 0 };
        Self { mark: None, lookback: (setup.position == Position::Watermark).then_some(lookback) }
    }

    fn holds(&self, w: i64) -> bool {
        self.mark.zip(self.lookback).is_none_or(|(mark, lookback)| w > mark - lookback)
    }

    fn advance(&mut self, watermarks: impl Iterator<Item = i64>) {
        self.mark = self.mark.max(watermarks.max());
    }
}

/// The rows that differ between the model's source and its target, and that no run will mend.
#[derive(Debug, Default)]
struct Differences {
    missing: Vec<Id>,
    extra: Vec<Id>,
    different: Vec<Id>,
}

struct World {
    setup: Setup,
    random: Rng,
    project: Project,
    /// `None` if the binary does the runs.
    pipeline: Option<Pipeline>,
    columns: Columns,
    model: Box<dyn Model>,
    /// What was done, for a failure's message.
    log: Vec<String>,
}

impl World {
    fn new(seed: u64, cluster: &str) -> Self {
        let mut random = Rng::with_seed(seed);
        let setup = Setup::draw(&mut random);
        let database = setup.needs_postgres().then(|| Database::with(""));
        let config = setup.pipeline(cluster, database.as_ref()).to_string();
        let project = Project::with_pipeline(&config);
        project.write("upstream.yaml", setup.upstream().to_string());
        let uses_library = setup.stays_open && std::env::var_os("HW_TEST_BINARY").is_none();
        let pipeline = uses_library.then(|| Pipeline::from_file(project.path("pipeline.yaml")).expect(&config));
        let model: Box<dyn Model> = match setup.source {
            Source::Changes | Source::Events => Box::new(log::Log::new(setup, START)),
            _ => Box::new(current::CurrentRows::new(setup, START, database)),
        };
        Self { setup, random, project, pipeline, columns: Columns::default(), model, log: vec![format!("{setup:?}")] }
    }

    fn run(&self, options: RunOptions) -> Report {
        if let Some(pipeline) = &self.pipeline {
            return block_on(pipeline.run_with(options));
        }
        let mut arguments = Vec::from_iter(options.full_refresh.then_some("--full-refresh"));
        arguments.extend(options.from.iter().flat_map(|from| ["--from", from.as_str()]));
        arguments.extend(options.to.iter().flat_map(|to| ["--to", to.as_str()]));
        serde_json::from_value(self.project.run_with(&arguments).report().clone()).unwrap()
    }

    fn published(&mut self, description: &str) {
        self.log.push(format!("the source, with {:?}, gets {description}", self.columns));
        if matches!(self.setup.source, Source::Mirror | Source::Feed) {
            self.project.cli(&["run", "upstream.yaml"]).ok();
        }
    }

    fn change_source(&mut self) {
        let description = self.model.change(&mut self.random, &self.project, self.columns);
        self.published(&description);
    }

    fn add_column(&mut self) {
        self.columns.has_x = true;
        let description = self.model.add_column(&self.project, self.columns);
        self.published(&description);
        self.load(Load::Next);
    }

    fn check_target(&self) {
        let target = self.model.target();
        assert_eq!(target.found(&self.setup, &self.project.table("t")), target.expected(&self.setup));
    }

    /// Returns whether it committed.
    fn load(&mut self, load: Load) -> bool {
        let mut options = RunOptions::default();
        options.full_refresh = load == Load::Refresh;
        if let Load::Range { from, to } = load {
            (options.from, options.to) = (Some(rows::time(from)), to.map(rows::time));
        }
        let report = self.run(options);
        self.log.push(format!("{load:?}: {} commits, {:?}", report.commits, report.warnings));
        assert_eq!(report.error, None);
        self.model.load(load);
        self.check_target();
        report.committed
    }

    /// A run that leaves nothing pending.
    fn catch_up(&mut self) -> bool {
        self.load(if self.setup.position == Position::Range { Load::Range { from: 1, to: None } } else { Load::Next })
    }

    fn load_range(&mut self) {
        let from = self.random.i64(START - 10..self.model.clock()) | 1;
        let may_end = self.setup.write == Write::Append || self.setup.position == Position::Range;
        let to = may_end.then(|| from + 2 * self.random.i64(1..12));
        self.load(Load::Range { from, to });
    }

    fn differences(&self) -> Differences {
        let (source, target) = (self.model.source_rows(), self.model.target().live_rows());
        let ids: BTreeSet<Id> = source.keys().chain(target.keys()).copied().collect();
        let mut differences = Differences::default();
        for id in ids.into_iter().filter(|id| !self.model.is_pending(*id)) {
            match (source.get(&id), target.get(&id)) {
                (Some(_), None) => differences.missing.push(id),
                (None, Some(_)) => differences.extra.push(id),
                (ours, theirs) if ours != theirs => differences.different.push(id),
                _ => {}
            }
        }
        differences
    }

    /// Compares what `verify` finds with the model, and lets it repair if there is anything to.
    fn verify(&mut self, repair: bool) {
        let options: &[&str] = if repair { &["--repair"] } else { &[] };
        let report: VerifyReport = serde_json::from_value(self.project.verify(options).json()).unwrap();
        self.log.push(format!("verify, repair {repair}: {:?} {:?} {:?}", report.rows, report.samples, report.warnings));
        assert_eq!(report.error, None);

        let Differences { missing, mut extra, different } = self.differences();
        let (source, target) = (self.model.source_rows(), self.model.target().live_rows());
        let equal = source.iter().filter(|(id, row)| target.get(id) == Some(row)).count();
        let found = [report.rows.equal, report.rows.missing, report.rows.extra, report.rows.different];
        let mut expected = [equal, missing.len(), extra.len(), different.len()].map(|count| count as u64);
        // Without a key, a changed row is one missing and one extra.
        if self.setup.write == Write::Overwrite && !self.setup.has_primary_key() {
            let [equal, missing, extra, changed] = expected;
            expected = [equal, missing + changed, extra + changed, 0];
        }
        assert_eq!(found, expected, "equal, missing {missing:?}, extra {extra:?}, different {different:?}");
        if repair {
            // Files may have been archived.
            if self.setup.reads_files() && self.setup.position != Position::None {
                extra.clear();
            }
            [missing, extra, different].concat().into_iter().for_each(|id| self.model.repair(id));
            self.check_target();
        }
    }

    fn maintain(&mut self) {
        let mut arguments = vec!["maintain", "pipeline.yaml", "--retention", "0s"];
        arguments.extend(self.random.bool().then_some("--purge"));
        self.log.push(arguments.join(" "));
        self.project.cli(&arguments).ok();
        self.check_target();
    }

    fn take_turn(&mut self) {
        let Setup { position, widens, .. } = self.setup;
        if widens && self.random.bool() {
            self.columns.widen_one(&mut self.random);
        }
        self.change_source();
        match (self.random.u8(..12), position) {
            // The next run gets two changes at once.
            (0, _) => {}
            (1, _) => self.verify(true),
            (_, Position::Range) | (2, Position::Watermark) => self.load_range(),
            (3, _) => drop(self.load(Load::Refresh)),
            (4, _) if self.setup.has_current_rows() && !self.columns.has_x => self.add_column(),
            _ => drop(self.load(Load::Next)),
        }
        match self.random.u8(..8) {
            0 => self.maintain(),
            1 => self.verify(true),
            2 if position == Position::Watermark => self.load_range(),
            _ => {}
        }
    }

    fn play(&mut self) {
        self.change_source();
        self.catch_up();
        for _ in 0..TURNS {
            self.take_turn();
        }
        self.catch_up();
        self.verify(false);
        let replaces_rows =
            matches!((self.setup.position, self.setup.write), (Position::Range, Write::Append) | (_, Write::Overwrite));
        assert!(replaces_rows || !self.catch_up(), "a run with nothing new has committed");
    }
}

#[test]
fn whatever_features_meet_the_target_is_the_models_and_verify_agrees() {
    let setting = |name: &str| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let first = setting("HW_TEST_SEED");
    let count = setting("HW_TEST_SEEDS").unwrap_or(if first.is_some() { 1 } else { 24 });
    let mut cluster = Cluster::without_executors();
    let _executor = cluster.executor();
    let mut failed = Vec::new();
    for seed in (first.unwrap_or(0)..).take(count as usize) {
        let mut world = World::new(seed, &cluster.url);
        if catch_unwind(AssertUnwindSafe(|| world.play())).is_err() {
            eprintln!("HW_TEST_SEED={seed} failed, and is kept in {}", world.project.root().display());
            eprintln!("{}\n", world.log.join("\n"));
            std::mem::forget(world);
            failed.push(seed);
        }
    }
    assert!(failed.is_empty(), "of {count} seeds, these failed: {failed:?}");
}
