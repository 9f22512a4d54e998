use futures::TryStreamExt;
use object_store::{ObjectStoreExt, PutMode};

use super::*;

fn parse(written: &str) -> Result<Location> {
    Location::parse(written, "/base/project".as_ref(), Options::new())
}

fn names_in(folder: &LocalPath) -> Vec<String> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn local_paths_are_plain_text_and_file_urls_are_decoded() {
    for (written, absolute) in [
        ("data/", "/base/project/data"),
        ("./a/../../lake", "/base/lake"),
        ("50% of #1 [ü]?", "/base/project/50% of #1 [ü]?"),
        ("a%20b", "/base/project/a%20b"),
        ("file:///x/a%20b", "/x/a b"),
        ("file:/x/y", "/x/y"),
    ] {
        let location = parse(written).unwrap();
        assert_eq!(location.local_path(), Some(absolute.as_ref()));
        assert_eq!(location.path().as_ref(), &absolute[1..]);
        assert_eq!(location.written(), written.trim_start_matches("./").trim_end_matches('/'));
    }
    assert_eq!(parse("~/lake").unwrap().local_path().unwrap(), std::env::home_dir().unwrap().join("lake"));
}

#[cfg(feature = "cloud")]
#[test]
fn cloud_addresses_give_the_key_inside_the_bucket() {
    for (written, key) in [
        ("s3://bucket/a b/c%20d/", "a b/c%20d"),
        ("S3A://bucket", ""),
        ("gs://bucket/x", "x"),
        ("az://container/x/y", "x/y"),
        ("abfss://space@onelake.dfs.fabric.microsoft.com/lake.Lakehouse/Tables/t", "lake.Lakehouse/Tables/t"),
        ("https://onelake.dfs.fabric.microsoft.com/My%20Space/a%20b.Lakehouse/Files/%2520", "a b.Lakehouse/Files/%20"),
        ("HTTPS://Acme.blob.core.windows.net/container", ""),
    ] {
        assert_eq!(parse(written).unwrap().path().as_ref(), key);
    }
    let zone = parse("abfss://w@onelake.dfs.fabric.microsoft.com/item/a%20b").unwrap();
    assert!(zone.is_same(&zone.resolve("https://onelake.dfs.fabric.microsoft.com/w/item/a%2520b").unwrap()));
    let table = parse("s3://bucket/table").unwrap();
    assert_eq!(table.join("a=1 2/f").path().as_ref(), "table/a=1 2/f");
    assert_eq!(table.resolve("s3://other/a%20b").unwrap().path().as_ref(), "a b");
}

#[test]
fn credentials_in_an_address_are_refused_without_being_repeated() {
    for written in [
        "s3://key:hun/ter2@bucket/x",
        "az://container/x?sv=1&sig=hunter2",
        "ftp://me:hunter2@host/x",
        "https://hunter2@host/x",
        "https://onelake.dfs.fabric.microsoft.com/w/x?sv=1&sig=hunter2",
    ] {
        assert!(!parse(written).unwrap_err().to_string().contains("ter2"));
    }
}

#[test]
fn only_a_host_of_azure_or_onelake_is_taken_for_one() {
    for written in [
        "https://example.invalid/a.csv",
        "https://onelake.dfs.fabric.microsoft.com.example.invalid/w/x",
        "abfss://c@example.invalid#.dfs.core.windows.net/x",
        "s3://c@acme.dfs.core.windows.net/x",
    ] {
        assert!(parse(written).unwrap_err().message().contains("is not the host"), "{written}");
    }
}

#[cfg(feature = "cloud")]
#[test]
fn options_match_in_any_case_and_a_slip_is_named() {
    let with = |key: &str| Location::parse("s3://bucket", "/".as_ref(), [(key.into(), "hunter2".into())].into());

    assert!(!format!("{:?}", with("AWS_Secret_Access_Key").unwrap()).contains("hunter2"));
    assert_eq!(with("aws_regoin").unwrap_err().hint(), Some("did you mean `aws_region`?"));
}

#[tokio::test(flavor = "multi_thread")]
async fn exactly_one_of_several_writers_creates_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = Location::parse("new 100%/log/0.json", folder.path(), Options::new()).unwrap();
    let store = file.store().unwrap();

    let puts = (0..8u8).map(|writer| store.put_opts(file.path(), vec![writer; 9].into(), PutMode::Create.into()));
    let results = futures::future::join_all(puts).await;

    let winner = results.iter().position(Result::is_ok).unwrap();
    let lost = results.iter().filter(|result| matches!(result, Err(object_store::Error::AlreadyExists { .. })));
    assert_eq!(lost.count(), 7);
    assert_eq!(std::fs::read(file.local_path().unwrap()).unwrap(), [winner as u8; 9]);
    assert_eq!(names_in(&folder.path().join("new 100%/log")), ["0.json"]);
}

#[tokio::test]
async fn an_upload_is_seen_only_once_every_part_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let root = Location::parse(".", folder.path(), Options::new()).unwrap();
    let (store, file) = (root.store().unwrap(), root.join("f"));

    let mut upload = store.put_multipart(file.path()).await.unwrap();
    drop(upload.put_part("lost".into()));
    upload.put_part("second".into()).await.unwrap();
    assert!(store.list(Some(root.path())).try_collect::<Vec<_>>().await.unwrap().is_empty());
    upload.complete().await.unwrap_err();
    assert!(names_in(folder.path()).is_empty());

    let mut upload = store.put_multipart(file.path()).await.unwrap();
    let (first, second) = (upload.put_part("ab".into()), upload.put_part("cd".into()));
    second.await.unwrap();
    first.await.unwrap();
    upload.complete().await.unwrap();
    store.rename(file.path(), root.join("deep/er/g").path()).await.unwrap();
    assert_eq!(std::fs::read(folder.path().join("deep/er/g")).unwrap(), b"abcd");
}
