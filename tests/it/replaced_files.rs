//! Source files that change while a run reads them. Each run is held at a chosen open or read, so nothing depends on timing.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use highwater::config::PluginConfig;
use highwater::object_store::ObjectStoreExt;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use crate::support::{Outcome, Project, Server};

/// With rows of this size a file takes several reads.
const ROWS: usize = 3;
const ROW_BYTES: usize = 500_000;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    Json,
    Csv,
    Mainframe,
    SapCsv,
    Parquet,
}

const FORMATS: [Format; 5] = [Format::Json, Format::Csv, Format::Mainframe, Format::SapCsv, Format::Parquet];

impl Format {
    fn file(self) -> &'static str {
        match self {
            Self::Json => "in/a.jsonl",
            Self::Csv | Self::SapCsv => "in/a.csv",
            Self::Mainframe => "in/a.dat",
            Self::Parquet => "in/a.parquet",
        }
    }

    fn source(self) -> Value {
        let copybook = format!("       01 R. 05 V PIC X. 05 S PIC X({ROW_BYTES}).");
        match self {
            Self::Json => json!({"type": "jsonfile", "path": "in"}),
            Self::Csv => json!({"type": "csv", "path": "in"}),
            Self::Mainframe => {
                json!({"type": "mainframe", "path": "in", "copybook_text": copybook, "encoding": "ascii"})
            }
            Self::SapCsv => json!({"type": "sap-odm", "path": "in"}),
            Self::Parquet => json!({"type": "parquet", "path": "in"}),
        }
    }

    /// Rows whose column `V` says which `version` of the file they are from. A longer file starts as a shorter one does.
    fn content(self, version: &str, rows: usize, row_bytes: usize) -> Vec<u8> {
        let filler = version.repeat(row_bytes);
        match self {
            Self::Json => format!("{{\"V\":\"{version}\",\"S\":\"{filler}\"}}\n").repeat(rows).into(),
            Self::Csv | Self::SapCsv => format!("V,S\n{}", format!("{version},{filler}\n").repeat(rows)).into(),
            Self::Mainframe => format!("{version}{filler}").repeat(rows).into(),
            Self::Parquet => {
                let column = |text: &str| Arc::new(StringArray::from(vec![text; rows])) as ArrayRef;
                let batch = RecordBatch::try_from_iter([("V", column(version)), ("S", column(&filler))]).unwrap();
                let properties =
                    WriterProperties::builder().set_max_row_group_row_count(Some(1)).set_dictionary_enabled(false);
                let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
                writer.write(&batch).unwrap();
                writer.into_inner().unwrap()
            }
        }
    }
}

/// Holds after the listing, between the plan and the read, and in the middle of the read. They are counted in a dry run.
fn moments(project: &Project) -> BTreeSet<String> {
    let count = |counted: &str| {
        let is_reached = |nth: &u32| {
            let mut dry_run = project.command(&["run", "pipeline.yaml", "--dry-run"]);
            Outcome::of(dry_run.env("HW_TEST_FAULT", format!("hold:{nth}:{counted}"))).ok().struck()
        };
        let mut unreached = 1;
        while is_reached(&unreached) {
            unreached *= 2;
        }
        let reached = unreached / 2;
        reached + Vec::from_iter(reached + 1..unreached).partition_point(is_reached) as u32
    };
    let reads = count("reads");
    assert!(reads > 1, "the file is too small to be held in the middle");
    let holds = match count("opens") {
        // A Parquet file only counts reads: of its footer in the plan, of its footer again, and of its rows.
        0 => [(1, "reads"), (2, "reads"), (reads, "reads")],
        opens => [(1, "opens"), (opens, "opens"), (reads, "reads")],
    };
    holds.iter().map(|(nth, counted)| format!("hold:{nth}:{counted}")).collect()
}

/// A project whose local file has the version `a`.
fn with_file(format: Format) -> Project {
    let project = project(format.source());
    project.write(format.file(), format.content("a", ROWS, ROW_BYTES));
    project
}

fn project(source: Value) -> Project {
    let settings =
        json!({"source": source, "transform": {"select": ["V"]}, "target": {"path": "t"}, "runtime": {"threads": 1}});
    Project::with_pipeline(&settings.to_string())
}

#[derive(Debug, Clone, Copy)]
enum Change {
    LongerInPlace,
    ShorterInPlace,
    /// As `cp -p` does it.
    SameSizeAndTimeInPlace,
    RenamedOver,
    Removed,
}

impl Change {
    fn apply(self, project: &Project, format: Format) {
        let path = project.path(format.file());
        let content = |rows| format.content("b", rows, ROW_BYTES);
        match self {
            Self::LongerInPlace => fs::write(path, content(ROWS + 1)).unwrap(),
            Self::ShorterInPlace => fs::write(path, content(ROWS - 1)).unwrap(),
            Self::SameSizeAndTimeInPlace => {
                let modified = path.metadata().unwrap().modified().unwrap();
                fs::write(&path, content(ROWS)).unwrap();
                File::open(path).unwrap().set_modified(modified).unwrap();
            }
            Self::RenamedOver => {
                project.write("new", content(ROWS));
                fs::rename(project.path("new"), path).unwrap();
            }
            Self::Removed => project.remove(format.file()),
        }
    }
}

#[track_caller]
fn assert_failed_whole(project: &Project, outcome: Outcome, case: impl std::fmt::Debug) {
    let is_named = outcome.stderr.contains("was replaced, changed or removed during the run");
    assert!(outcome.code == 1 && is_named, "{case:?}: {outcome:?}");
    assert_eq!(outcome.report()["error"]["kind"], "io", "{case:?}");
    assert!(!project.table("t").exists(), "{case:?}");
}

fn make_old(project: &Project, file: &str) {
    File::open(project.path(file)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
}

#[test]
fn a_local_file_that_is_replaced_in_any_way_fails_the_run() {
    use Change::*;
    for format in FORMATS {
        for moment in moments(&with_file(format)) {
            for change in [LongerInPlace, ShorterInPlace, SameSizeAndTimeInPlace, RenamedOver, Removed] {
                let project = with_file(format);
                let run = project.run_until(&moment);

                change.apply(&project, format);

                assert_failed_whole(&project, run.release(), (format, &moment, change));
            }
        }
    }
}

#[test]
fn a_longer_export_with_one_other_byte_is_not_taken_for_an_append() {
    let format = Format::Json;
    let project = with_file(format);
    let run = project.run_until("hold:1:opens");

    let mut export = format.content("a", ROWS + 1, ROW_BYTES);
    export[ROW_BYTES * 3 / 2] = b'b';
    project.write(format.file(), export);

    assert_failed_whole(&project, run.release(), format);
}

#[test]
fn a_file_that_is_appended_to_loads_as_it_was_listed() {
    for format in [Format::Json, Format::Csv, Format::Mainframe, Format::SapCsv] {
        for moment in moments(&with_file(format)) {
            let project = with_file(format);
            let listed = format.content("a", ROWS, ROW_BYTES);
            let run = project.run_until(&moment);

            project.append(format.file(), &format.content("a", ROWS + 1, ROW_BYTES)[listed.len()..]);

            assert_eq!(run.release().ok().rows("loaded"), ROWS as u64, "{format:?} {moment}");
            assert_eq!(project.run().ok().rows("loaded"), ROWS as u64 + 1);
        }
    }
}

#[test]
fn a_file_that_grows_after_a_long_rest_fails_one_run_and_may_grow_in_the_next() {
    let format = Format::Json;
    let (project, row) = (project(format.source()), format.content("a", 1, 1));
    project.write(format.file(), &row);
    make_old(&project, format.file());
    let run_and_append = || {
        let run = project.run_until("hold:1:opens");
        project.append(format.file(), &row);
        run.release()
    };

    assert_failed_whole(&project, run_and_append(), format);
    assert_eq!(run_and_append().ok().rows("loaded"), 2);
}

#[test]
fn a_file_that_is_replaced_between_two_of_its_splits_fails_the_run() {
    // JSON and Parquet files are cut at 32 MiB. The plan opens each file once, to see whether it can be cut.
    for (format, row_bytes, second_split) in [
        (Format::Json, 25 << 20, "hold:3:opens"),
        (Format::Parquet, 32 << 20, "hold:4:reads"),
        (Format::Mainframe, ROW_BYTES, "hold:3:opens"),
    ] {
        let mut source = format.source();
        if format == Format::Mainframe {
            source["split_bytes"] = json!(ROW_BYTES + 1);
        }
        let project = project(source);
        project.write(format.file(), format.content("a", 2, row_bytes));
        make_old(&project, format.file());
        let run = project.run_until(second_split);

        project.write(format.file(), format.content("b", 3, row_bytes));

        assert_failed_whole(&project, run.release(), format);
    }
}

fn a_file_that_is_replaced_fails_the_run(server: &Server) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    for format in FORMATS {
        let folder = format!("{}/{format:?}", server.url);
        let block =
            PluginConfig::new("csv").with("path", folder.as_str()).with("storage_options", server.options.clone());
        let file = block.location("path").unwrap().join(format.file());
        let upload = |version, rows| {
            let content = format.content(version, rows, ROW_BYTES);
            runtime.block_on(file.store().unwrap().put(file.path(), content.into())).unwrap();
        };
        let mut source = format.source();
        source["path"] = json!(format!("{folder}/in"));
        source["storage_options"] = server.options.clone();
        let project = project(source);
        upload("a", ROWS);
        for moment in moments(&project) {
            for rows in [0, ROWS, ROWS + 1] {
                upload("a", ROWS);
                let run = project.run_until(&moment);

                upload("b", rows);

                assert_failed_whole(&project, run.release(), (format, &moment, rows));
            }
        }
        project.run().ok();
        assert_eq!(project.table("t").column("V"), ["b"; ROWS + 1]);
    }
}

#[test]
fn a_file_that_is_replaced_on_s3_fails_the_run() {
    a_file_that_is_replaced_fails_the_run(&Server::moto());
}

#[test]
fn a_file_that_is_replaced_on_azure_fails_the_run() {
    a_file_that_is_replaced_fails_the_run(&Server::azurite());
}
