use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use highwater_core::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use highwater_core::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use highwater_core::sink::StateRecord;
use highwater_core::{ErrorKind, registry, testing};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::*;

fn open(folder: &Path) -> Result<Arc<dyn Sink>> {
    registry::sink(&PluginConfig::new("parquet").with("path", folder.to_str()))
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// What a reader that takes every `*.parquet` at any depth finds.
fn data_files(folder: &Path) -> Vec<PathBuf> {
    files(folder).into_iter().filter(|path| path.extension().is_some_and(|it| it == "parquet")).collect()
}

fn read(folder: &Path) -> Vec<RecordBatch> {
    let read = |path| ParquetRecordBatchReader::try_new(std::fs::File::open(path).unwrap(), 1024).unwrap();
    data_files(folder).into_iter().flat_map(read).map(Result::unwrap).collect()
}

struct Fixture {
    folder: tempfile::TempDir,
    sink: Arc<dyn Sink>,
    ctx: Context,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { sink: open(folder.path()).unwrap(), folder, ctx: Context::default() }
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    async fn inspect(&self, pipeline: &str) -> Target {
        self.sink.inspect(&self.ctx, pipeline).await.unwrap()
    }

    /// A commit of one row, whose state has an attachment of its own.
    async fn prepare(&self, pipeline: &str, kind: WriteKind, id: i64) -> Commit {
        let target = self.inspect(pipeline).await;
        let batch = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef)]).unwrap();
        let request = StageRequest::new(&target, kind, batch.schema());
        let mut commit = Commit::new(pipeline, target, kind, batch.schema());
        commit
            .receipts
            .push(self.sink.stage(&self.ctx, &request, futures::stream::iter([Ok(batch)]).boxed()).await.unwrap());
        let state = commit.state.insert(StateRecord::new(id as u64, id.to_string()));
        state.attachments.insert(format!("a{id}"), Some("x".into()));
        commit
    }

    async fn write(&self, pipeline: &str, kind: WriteKind, id: i64) {
        self.sink.commit(&self.ctx, &self.prepare(pipeline, kind, id).await).await.unwrap();
    }

    fn ids(&self) -> Vec<i64> {
        read(self.folder.path()).iter().map(|batch| batch.column(0).as_primitive::<Int64Type>().value(0)).collect()
    }

    /// Puts the newest commit back to where its record was just written, and gives its staged file.
    fn unpublish(&self, number: u64) -> PathBuf {
        let published = data_files(self.folder.path()).pop().unwrap();
        let staged =
            self.path(&staged_path(published.file_stem().unwrap().to_str().unwrap().rsplit('-').next().unwrap()));
        std::fs::rename(published, &staged).unwrap();
        std::fs::remove_file(self.path(&folder::commit_path(number, "done"))).unwrap();
        staged
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sink_passes_the_conformance_kit() {
    let folder = tempfile::tempdir().unwrap();

    testing::check_sink(|name| open(&folder.path().join(name)), async |name| Ok(read(&folder.path().join(name))))
        .await
        .unwrap();
}

#[tokio::test]
async fn an_interrupted_publish_is_finished_by_recover_or_by_the_next_commit() {
    let target = Fixture::new();
    target.write("p", WriteKind::Append, 1).await;
    target.unpublish(1);

    let seen = target.inspect("p").await;
    assert_eq!((seen.has_rows, seen.fault, seen.state, target.ids()), (true, None, Some("1".into()), vec![]));
    target.sink.recover(&target.ctx).await.unwrap();
    assert_eq!(target.ids(), [1]);

    target.unpublish(1);
    target.write("p", WriteKind::Append, 2).await;
    assert_eq!(target.ids(), [1, 2]);
}

#[tokio::test]
async fn lost_rows_or_records_are_a_fault_until_new_state_is_committed() {
    type Damage = fn(&Fixture);
    let damages: [(&str, Damage); 5] = [
        ("emptied", |target| {
            data_files(target.folder.path()).iter().for_each(|file| std::fs::remove_file(file).unwrap())
        }),
        ("record is gone", |target| std::fs::remove_file(target.path(&folder::commit_path(2, "json"))).unwrap()),
        ("damaged", |target| std::fs::write(target.path(&folder::commit_path(2, "json")), "{").unwrap()),
        ("newer", |target| std::fs::write(target.path(&folder::commit_path(2, "json")), r#"{"format":2}"#).unwrap()),
        ("before they were published", |target| std::fs::remove_file(target.unpublish(2)).unwrap()),
    ];
    for (words, damage) in damages {
        let target = Fixture::new();
        target.write("p", WriteKind::Append, 1).await;
        target.write("p", WriteKind::Append, 2).await;

        damage(&target);
        target.sink.recover(&target.ctx).await.unwrap();

        assert!(target.inspect("p").await.fault.is_some_and(|fault| fault.contains(words)), "{words}");
        target.write("p", WriteKind::Refresh, 3).await;
        assert_eq!((target.inspect("p").await.fault, target.ids()), (None, vec![3]), "{words}");
    }
}

#[tokio::test]
async fn another_pipeline_does_not_hide_that_the_folder_was_emptied() {
    let target = Fixture::new();
    target.write("p", WriteKind::Append, 1).await;
    std::fs::remove_file(&data_files(target.folder.path())[0]).unwrap();

    target.write("q", WriteKind::Append, 2).await;

    assert!(target.inspect("p").await.fault.is_some());
    assert_eq!(target.inspect("q").await.fault, None);
}

#[tokio::test]
async fn pipelines_append_side_by_side_but_not_across_an_overwrite() {
    let target = Fixture::new();
    let first = target.prepare("p", WriteKind::Append, 1).await;
    target.write("q", WriteKind::Append, 2).await;
    target.sink.commit(&target.ctx, &first).await.unwrap();
    assert_eq!(target.ids(), [2, 1]);

    let second = target.prepare("p", WriteKind::Append, 3).await;
    target.write("q", WriteKind::Overwrite, 4).await;

    assert_eq!(target.sink.commit(&target.ctx, &second).await.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(target.ids(), [4]);
}

#[tokio::test]
async fn a_file_that_someone_adds_during_an_overwrite_stops_it() {
    let target = Fixture::new();
    target.write("p", WriteKind::Append, 1).await;
    let overwrite = target.prepare("p", WriteKind::Overwrite, 2).await;
    std::fs::copy(&data_files(target.folder.path())[0], target.path("theirs.parquet")).unwrap();

    let error = target.sink.commit(&target.ctx, &overwrite).await.unwrap_err();

    assert!(error.message().contains("theirs.parquet"), "{error}");
    assert_eq!(target.ids(), [1, 1]);
}

#[tokio::test]
async fn columns_that_a_record_could_not_give_back_are_refused_before_the_commit() {
    for (depth, fits) in [(60, true), (62, false)] {
        let target = Fixture::new();
        let nested =
            (0..depth).fold(DataType::Int64, |inner, _| DataType::Struct(vec![Field::new("a", inner, true)].into()));
        let schema = Arc::new(Schema::new(vec![Field::new("deep", nested, true)]));
        let commit = Commit::new("p", target.inspect("p").await, WriteKind::Append, schema.clone());

        let outcome = target.sink.commit(&target.ctx, &commit).await;

        assert_eq!(outcome.is_err_and(|error| error.message().contains("`deep` nests")), !fits);
        let seen = target.inspect("p").await;
        assert_eq!((seen.fault, seen.schema), (None, fits.then_some(schema)));
    }
}

#[tokio::test]
async fn pipelines_whose_names_are_too_long_for_a_folder_keep_their_own_attachments() {
    let target = Fixture::new();
    let names = ["a", "b"].map(|last| "ü".repeat(200) + last);
    target.write(&names[0], WriteKind::Append, 1).await;
    target.write(&names[1], WriteKind::Append, 2).await;

    assert_eq!(target.sink.attachment(&target.ctx, &names[0], "a1").await.unwrap(), "x");
    assert!(target.sink.attachment(&target.ctx, &names[0], "a2").await.is_err());
}

#[tokio::test]
async fn metadata_stops_growing_and_a_very_late_writer_still_conflicts() {
    let target = Fixture::new();
    let late = target.prepare("p", WriteKind::Append, 0).await;
    let mut counts = Vec::new();
    for id in 1..=upkeep::KEPT_RECORDS as i64 + 5 {
        target.write("p", WriteKind::Append, id).await;
        counts.push(files(&target.path("_highwater")).len());
    }

    assert_eq!(counts[counts.len() - 4..], [counts[counts.len() - 1]; 4]);
    assert_eq!(target.sink.history(&target.ctx, "p").await.unwrap().len() as u64, upkeep::KEPT_RECORDS);
    assert_eq!(target.sink.commit(&target.ctx, &late).await.unwrap_err().kind(), ErrorKind::Conflict);
}

#[tokio::test]
async fn clean_removes_old_orphans_and_nothing_that_is_needed() {
    let target = Fixture::new();
    let orphan = target.prepare("p", WriteKind::Append, 9).await;
    target.write("p", WriteKind::Append, 1).await;
    target.write("p", WriteKind::Append, 2).await;
    target.unpublish(2);
    let mut request = CleanRequest::default();

    assert_eq!(target.sink.clean(&target.ctx, &request).await.unwrap().files, 0);
    request.retention = Some(Duration::ZERO);
    assert_eq!(target.sink.clean(&target.ctx, &request).await.unwrap().files, 2);

    target.sink.recover(&target.ctx).await.unwrap();
    assert_eq!(target.ids(), [1, 2]);
    assert_eq!(target.sink.attachment(&target.ctx, "p", "a2").await.unwrap(), "x");
    assert!(
        target.sink.commit(&target.ctx, &orphan).await.unwrap_err().message().contains("deleted before the commit")
    );
}
