use std::io::{Cursor as Bytes, Write};
use std::path::Path;

use tempfile::TempDir;

use super::*;
use crate::config::OnFileChange;
use crate::source::{Cursor, Finish, Next, Plan, PlanRequest, Split, SplitOutcome, Tracking};
use crate::watermark::{Mark, Window};
use crate::{Error, ErrorKind};

fn folder_with(names: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    names.iter().for_each(|name| write(&folder, name, name));
    folder
}

fn write(folder: &TempDir, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.path().join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

fn set(base: impl AsRef<Path>, path: &str) -> FileSet {
    FileSet::new(Location::parse(path, base.as_ref(), Default::default()).unwrap(), &["json"])
}

async fn names(folder: &TempDir, path: &str) -> Vec<String> {
    let files = set(folder, path).list(&Context::default()).await.unwrap();
    for file in &files {
        assert!(set(folder, path).file(file).local_path().unwrap().is_file(), "an executor cannot find {file:?}");
    }
    files.into_iter().map(|file| file.name).collect()
}

fn read_all(mut reader: FileReader) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    reader.read_to_end(&mut content).map_err(Error::from).map(|_| content)
}

async fn content(folder: &TempDir, name: &str) -> Result<Vec<u8>> {
    let (files, ctx) = (set(folder, name), Context::default());
    read_all(files.open(&ctx, &files.list(&ctx).await?[0]).await?)
}

#[tokio::test]
async fn a_path_is_a_file_a_folder_or_a_glob() {
    let folder = folder_with(&[
        "d/a.json",
        "d/B.JSON.GZ",
        "d/c.txt",
        "d/_x.json",
        "d/.y/z.json",
        "d/s/_log/1.json",
        "d/s/e.JSON",
        "d [1]/line\nbreak.json",
        "same/same",
    ]);

    assert_eq!(names(&folder, "d").await, ["B.JSON.GZ", "a.json", "s/e.JSON"]);
    assert_eq!(names(&folder, "d/c.txt").await, ["c.txt"]);
    assert_eq!(names(&folder, "d/_x.json").await, ["_x.json"]);
    assert_eq!(names(&folder, "d/*.txt").await, ["c.txt"]);
    assert_eq!(names(&folder, "d/*.{json,TXT}").await, ["a.json", "c.txt"]);
    assert_eq!(names(&folder, "d/*.json{,.gz}").await, ["B.JSON.GZ", "a.json"]);
    assert_eq!(names(&folder, "d/**/*.json").await, ["a.json", "s/e.JSON"]);
    assert_eq!(names(&folder, "d/*/_log/*.json").await, ["s/_log/1.json"]);
    assert_eq!(names(&folder, "d/{s,t}").await, ["s/e.JSON"]);
    assert_eq!(names(&folder, "d [1]").await, ["line\nbreak.json"]);
    assert_eq!(names(&folder, "d [1]/*.json").await, ["line\nbreak.json"]);
    assert_eq!(names(&folder, "same/*").await, ["same"]);

    let ctx = Context::default();
    set(&folder, "d").list(&ctx).await.unwrap();
    assert!(ctx.warnings()[0].contains("1 file (c.txt)"));
    for missing in ["gone", "gone/*.json"] {
        assert!(set(&folder, missing).list(&ctx).await.unwrap_err().message().contains("gone does not exist"));
    }
}

#[tokio::test]
async fn young_files_wait_and_one_from_the_future_is_pointed_out() {
    let (folder, ctx) = (folder_with(&["future.json", "new.json", "old.json"]), Context::default());
    let (now, day) = (std::time::SystemTime::now(), Duration::from_secs(86_400));
    for (name, time) in [("future.json", now + day), ("old.json", now - day)] {
        std::fs::File::options().write(true).open(folder.path().join(name)).unwrap().set_modified(time).unwrap();
    }
    let config = PluginConfig::new("files").with("path", folder.path().to_str()).with("min_age", "1h");

    let set = FileSet::from_config(&config, &[]).unwrap();

    let (plan, files) = set.plan(&ctx, &Default::default()).await.unwrap();

    assert_eq!(files.iter().map(|file| &file.name).collect::<Vec<_>>(), ["old.json"]);
    assert_eq!(plan.waiting.iter().map(|file| &file.name).collect::<Vec<_>>(), ["future.json", "new.json"]);
    assert_eq!(ctx.warnings(), ["`min_age` holds back 1 file (future.json) dated in the future"]);
    assert_eq!(set.list(&ctx).await.unwrap(), files);
    assert_eq!(ctx.warnings()[1], "`min_age` holds back 2 files (future.json, new.json)");
}

#[cfg(unix)]
#[tokio::test]
async fn links_are_followed_and_no_file_is_listed_twice() {
    let folder = folder_with(&["d/real/a.json", "outside/b.json"]);
    for (link, target) in [("d/latest", "real"), ("d/real/up", ".."), ("d/out", "../outside"), ("d/x.json", "gone")] {
        std::os::unix::fs::symlink(target, folder.path().join(link)).unwrap();
    }

    assert_eq!(names(&folder, "d").await, ["out/b.json", "real/a.json"]);
}

#[tokio::test]
async fn every_member_of_an_archive_is_read_and_a_cut_one_is_an_error() {
    let gzip = |text: &str| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    let folder = folder_with(&[]);
    for (name, first, second) in [("a.GZ", gzip("one "), gzip("two")), ("a.zst", zstd("one "), zstd("two"))] {
        let whole = [first.clone(), second].concat();
        write(&folder, name, &whole);
        assert_eq!(content(&folder, name).await.unwrap(), b"one two");

        for length in (1..whole.len()).filter(|length| *length != first.len()) {
            write(&folder, name, &whole[..length]);
            let error = content(&folder, name).await.unwrap_err();
            assert!(error.kind() == ErrorKind::Data && error.message().contains(name), "{error}");
        }
    }
}

#[tokio::test]
async fn a_grown_file_is_read_as_listed_and_a_replaced_one_fails() {
    let (folder, ctx) = (folder_with(&["a.json"]), Context::default());
    let files = set(&folder, ".");
    let file = &files.list(&ctx).await.unwrap()[0];

    write(&folder, "a.json", "a.json and more");
    assert_eq!(read_all(files.open(&ctx, file).await.unwrap()).unwrap(), b"a.json");
    assert_eq!(read_all(files.open_range(&ctx, file, 2..99).await.unwrap()).unwrap(), b"json");

    write(&folder, "new", "something longer");
    std::fs::rename(folder.path().join("new"), folder.path().join("a.json")).unwrap();
    assert!(files.open(&ctx, file).await.err().unwrap().message().contains("a.json was replaced"));
}

#[tokio::test]
async fn a_reader_gives_the_listed_bytes_or_fails_whenever_its_file_is_written() {
    const READ_AHEAD: usize = 64 << 10;
    let mut random = fastrand::Rng::with_seed(7);
    let listed: Vec<u8> = (0..(2 << 20) + 99).map(|_| random.u8(..)).collect();
    let (folder, ctx) = (folder_with(&[]), Context::default());
    for case in 0..16 {
        write(&folder, "a.json", &listed);
        let files = set(&folder, ".");
        let file = &files.list(&ctx).await.unwrap()[0];
        let start = random.usize(..listed.len() - READ_AHEAD - 1);
        let pause = random.usize(start..listed.len() - READ_AHEAD);
        let mut reader = files.open_range(&ctx, file, start as u64..u64::MAX).await.unwrap();
        let mut read = vec![0; pause - start];
        reader.read_exact(&mut read).unwrap();

        let mut longer = [&listed[..], b"more"].concat();
        let is_append = case % 2 == 0;
        if !is_append {
            longer[random.usize(pause + READ_AHEAD..listed.len())] ^= 1;
        }
        write(&folder, "a.json", longer);

        assert_eq!(reader.read_to_end(&mut read).is_ok(), is_append, "case {case}");
        assert!(listed[start..].starts_with(&read) && (!is_append || start + read.len() == listed.len()));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_with_checksums_has_the_version_that_stored_ledgers_know() {
    use std::os::unix::fs::MetadataExt;
    let folder = folder_with(&["a.json"]);
    let stat = folder.path().join("a.json").metadata().unwrap();
    let (modified, changed) =
        (stat.mtime() * 1_000_000_000 + stat.mtime_nsec(), stat.ctime() * 1_000_000_000 + stat.ctime_nsec());
    for (path, suffix) in [(".", ""), ("a.json", " alone")] {
        let file = set(&folder, path).list(&Context::default()).await.unwrap().remove(0);

        assert!(file.checksums.is_some());
        assert_eq!(file.version, format!("disk {} {modified} {changed}{suffix}", stat.ino()));
    }
}

#[test]
fn text_in_any_unicode_form_becomes_the_same_utf8() {
    let text = "{\"é\": \"𝄞\"}\n".repeat(9000);
    let decode = |bytes: Vec<u8>, label| to_utf8(Box::new(Bytes::new(bytes)), label).and_then(read_all);
    for marked in [text.clone(), format!("\u{feff}{text}")] {
        assert_eq!(decode(marked.clone().into_bytes(), None).unwrap(), text.as_bytes());
        assert!(is_byte_text(marked.as_bytes()));
        for mut wide in [
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            marked.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        ] {
            assert!(!is_byte_text(&wide));
            assert_eq!(decode(wide.clone(), None).unwrap(), text.as_bytes());
            wide.pop();
            assert_eq!(decode(wide, None).unwrap_err().kind(), ErrorKind::Data);
        }
    }
    assert_eq!(decode(b"caf\xe9".to_vec(), Some("Latin-1")).unwrap(), "café".as_bytes());
    assert_eq!(decode(Vec::new(), Some("klingon")).unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn compression_is_told_by_content_and_not_by_name() {
    let folder = folder_with(&[]);
    write(&folder, "packed.json", zstd::encode_all(&b"text"[..], 1).unwrap());
    write(&folder, "plain.json.gz", "text");

    for name in ["packed.json", "plain.json.gz"] {
        assert_eq!(content(&folder, name).await.unwrap(), b"text");
    }
}

#[test]
fn unlabelled_text_is_utf8_or_windows_1252_as_a_whole_wherever_its_odd_bytes_lie() {
    let decode = |parts: &[&[u8]]| super::TextReader::decode(parts.concat());
    let (utf8, other) = ("Zürich €\n".as_bytes(), &b"caf\xe9\n"[..]);
    for lines in [0, 131_069, 131_070, 131_071, 131_072, 300_000] {
        let filler = "x\n".repeat(lines);
        let gap = filler.as_bytes();
        assert_eq!(decode(&[gap, utf8, utf8]).unwrap(), format!("{filler}Zürich €\nZürich €\n"));
        assert_eq!(decode(&[other, gap, other]).unwrap(), format!("café\n{filler}café\n"));
        let late = decode(&[utf8, gap, other]).unwrap_err();
        assert!(late.message().contains(&format!("line {} has a byte", lines + 2)), "{late}");
        let early = decode(&[other, gap, utf8]).unwrap_err();
        assert!(early.message().contains(&format!("line {} has UTF-8", lines + 2)), "{early}");
    }
}

#[test]
fn windows_1252_that_spells_utf8_by_chance_still_reads() {
    let text = "„Gruß“ CAFÉ’S «\u{a0}été\u{a0}» café";
    assert_eq!(super::TextReader::decode(encoding_rs::WINDOWS_1252.encode(text).0.into()).unwrap(), text);
}

#[test]
fn a_replacement_character_is_kept_where_it_is_written_and_never_made() {
    let utf16 = |units: &[u16]| super::TextReader::decode(units.iter().flat_map(|unit| unit.to_le_bytes()).collect());
    assert_eq!(utf16(&[0xFEFF, 0xFFFD, 0x0A]).unwrap(), "\u{fffd}\n");
    assert_eq!(utf16(&[0xFEFF, 0xFFFD, 0x0A, 0xD800, 0x41]).unwrap_err().message(), "line 2 is not valid UTF-16LE");
    let cut = to_utf8(Box::new(Bytes::new(b"a\n\x82".to_vec())), Some("shift_jis")).and_then(read_all);
    assert_eq!(cut.unwrap_err().message(), "line 2 is not valid Shift_JIS");
}

/// One pass of a source whose files have the watermark that `highest` gives, or are left unread by `None`.
async fn pass(
    request: &mut PlanRequest,
    root: Option<&Location>,
    files: Vec<FileInfo>,
    highest: impl Fn(&str) -> Option<Option<Mark>>,
) -> Result<(Vec<String>, Next)> {
    let mut plan = Plan::new("test");
    let unread = plan.track_files(&Context::default(), request, root, files).await?;
    plan.splits = unread.iter().map(|file| Split::of_file(file, 0)).collect();
    let outcome = |file: &FileInfo| {
        let highest = highest(&file.name);
        SplitOutcome { read: highest.is_some(), highest: highest.flatten(), ..SplitOutcome::default() }
    };
    let outcomes: Vec<_> = unread.iter().map(outcome).collect();
    let next = Finish { request, plan: &plan, outcomes: &outcomes }.as_planned()?;
    request.cursor = next.cursor.clone();
    Ok((unread.into_iter().map(|file| file.name).collect(), next))
}

fn fixed(names: impl IntoIterator<Item = impl ToString>) -> Vec<FileInfo> {
    names.into_iter().map(|name| FileInfo::new(name.to_string(), 1, 0, "v")).collect()
}

fn window(after: Option<Mark>, through: Option<Mark>) -> Option<Window> {
    Some(Window { after, through, ..Window::default() })
}

#[tokio::test]
async fn a_file_is_skipped_only_while_all_its_rows_are_known_to_be_below_the_window() {
    let mut request = PlanRequest { tracking: Tracking::Watermark, ..PlanRequest::default() };
    let mut read = async |after, through, reading: &str| {
        (request.window, request.reading) = (window(after, through), reading.to_owned());
        let before = request.cursor.clone();
        let highest = |name: &str| (name != "unread").then(|| name.parse().ok());
        let (names, next) = pass(&mut request, None, fixed(["5", "9", "none", "unread"]), highest).await.unwrap();
        (names.join(" "), next.cursor != before)
    };

    assert_eq!(read(None, Some(7), "a").await, ("5 9 none unread".into(), false));
    assert_eq!(read(None, None, "a").await, ("5 9 none unread".into(), true));
    assert_eq!(read(Some(9), None, "a").await, ("unread".into(), false));
    assert_eq!(read(Some(8), None, "a").await, ("9 unread".into(), false));
    assert_eq!(read(Some(8), None, "b").await, ("5 9 none unread".into(), true));
    assert_eq!(read(Some(7), None, "b").await, ("5 9 none unread".into(), false));
}

#[tokio::test]
async fn a_split_that_names_no_file_is_refused_before_its_file_counts_as_read() {
    let request = PlanRequest { tracking: Tracking::Watermark, window: window(None, None), ..PlanRequest::default() };
    let mut plan = Plan::new("test").with_splits([Split::new("a")]);
    plan.track_files(&Context::default(), &request, None, fixed(["a"])).await.unwrap();

    let next = Finish { request: &request, plan: &plan, outcomes: &[SplitOutcome::default()] }.as_planned();

    assert!(next.unwrap_err().message().contains("its split a names none"));
}

#[tokio::test]
async fn segments_stay_few_and_only_a_watermark_ledger_forgets_vanished_files() {
    for (tracking, remembered) in [(Tracking::Files, 200..201), (Tracking::Watermark, 1..30)] {
        let mut request = PlanRequest { tracking, window: window(Some(1), None), ..PlanRequest::default() };
        for newest in 0..200_usize {
            let listed = fixed(newest.saturating_sub(3)..=newest);
            let (names, next) = pass(&mut request, None, listed, |_| Some(None)).await.unwrap();
            assert_eq!(names, [newest.to_string()]);
            assert!(next.cursor.unwrap().segments.len() <= 8);
        }
        let segments = request.cursor.unwrap().segments;
        assert!(
            remembered.contains(&segments.iter().map(|bytes| segment::decode(bytes).unwrap().len()).sum::<usize>())
        );
    }
}

#[tokio::test]
async fn each_file_loads_once_in_steps_and_only_new_content_is_a_change() {
    let folder = folder_with(&["b.json", "c.json", "d.json"]);
    write(&folder, "a.json", "");
    let mut request = PlanRequest { tracking: Tracking::Files, most_files: Some(2), ..PlanRequest::default() };
    let mut read = async |on_file_change| {
        let files = set(&folder, ".");
        let (listed, before) = (files.list(&Context::default()).await.unwrap(), request.cursor.clone());
        request.on_file_change = on_file_change;
        let (names, next) = pass(&mut request, Some(files.root()), listed, |_| Some(None)).await?;
        Result::<_>::Ok((names.join(" "), next.again, next.cursor != before))
    };
    let replace = |name: &str, content: &str| {
        write(&folder, "new", content);
        std::fs::rename(folder.path().join("new"), folder.path().join(name)).unwrap();
    };

    assert_eq!(read(OnFileChange::Fail).await, Ok(("a.json b.json c.json".into(), true, true)));
    replace("a.json", "late");
    assert_eq!(read(OnFileChange::Fail).await, Ok(("a.json d.json".into(), false, true)));
    replace("b.json", "b.json");
    assert_eq!(read(OnFileChange::Fail).await, Ok((String::new(), false, false)));
    replace("c.json", "C.JSON");
    assert!(read(OnFileChange::Fail).await.unwrap_err().message().contains("c.json"));
    assert_eq!(read(OnFileChange::Ignore).await, Ok((String::new(), false, false)));
    assert_eq!(read(OnFileChange::Reload).await, Ok(("c.json".into(), false, true)));
    assert_eq!(read(OnFileChange::Fail).await, Ok((String::new(), false, false)));
}

#[tokio::test]
async fn a_version_1_ledger_is_read_and_a_damaged_or_newer_one_is_refused() {
    let stored = zstd::encode_all(format!("[[\"a\",1,{},-5,null]]", xxhash_rust::xxh3::xxh3_64(b"v")).as_bytes(), 1);
    let stored = bytes::Bytes::from(stored.unwrap());
    let read = async |format: u64, segment| {
        let data = serde_json::json!({"ledger": format, "tracking": "files", "reading": "other"});
        let cursor = Some(Cursor { position: None, data, segments: vec![segment] });
        let mut request = PlanRequest { tracking: Tracking::Files, cursor, ..PlanRequest::default() };
        pass(&mut request, None, fixed(["a", "b"]), |_| Some(None)).await.map(|(names, _)| names)
    };

    assert_eq!(read(1, stored.clone()).await.unwrap(), ["b"]);
    assert_eq!(read(1, stored.slice(..9)).await.unwrap_err().kind(), ErrorKind::State);
    assert!(read(2, stored).await.unwrap_err().message().contains("newer"));
}
