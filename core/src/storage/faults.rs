//! Makes one store operation of the process go wrong, for tests of recovery.
//!
//! `HW_TEST_FAULT=KIND:N` strikes the Nth operation, counting from 1. `KIND:N:writes` counts only those that change
//! something. When it strikes, a line that starts with `injected fault` goes to stderr; without that line, N was past
//! the last operation. Plugins that open local files themselves, as those for Parquet and text do, are not counted.
//!
//! | Kind | The operation |
//! |---|---|
//! | `before` | fails without effect |
//! | `after` | takes effect, then fails |
//! | `full` | and every later one that needs space fails as on a full disk |
//! | `abort`, `abort-after` | ends the process before or after it takes effect, with no clean-up |
//! | `hold` | waits until stdin gives a line or closes, so that a test can act in between |
//!
//! `hold:N:opens` and `hold:N:reads` wait in the same way, before a source opens a listed file or reads a piece of one.
//! They count that on any store, and no other operation.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result, UploadPart,
};

use super::Location;

const VARIABLE: &str = "HW_TEST_FAULT";

/// The exit status of a process that was killed.
const KILLED: i32 = 137;

static OPERATIONS: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Before,
    After,
    Full,
    Abort,
    AbortAfter,
    Hold,
}

#[derive(Debug, Clone, Copy)]
struct Fault {
    kind: Kind,
    nth: u64,
    writes_only: bool,
}

pub(super) fn wrap(inner: Arc<dyn ObjectStore>) -> crate::Result<Arc<dyn ObjectStore>> {
    let Ok(text) = std::env::var(VARIABLE) else { return Ok(inner) };
    if text.ends_with(":opens") || text.ends_with(":reads") {
        return Ok(inner);
    }
    let fault =
        Fault::parse(&text).ok_or_else(|| crate::Error::config(format!("{VARIABLE} is not KIND:N[:writes]")))?;
    Ok(Arc::new(Faulty { inner, fault }))
}

/// Counts one of a source's `opens` or `reads`, and waits if it is the one to hold.
pub(crate) fn before_source(counted: &str, file: &Location) {
    static FAULT: LazyLock<String> = LazyLock::new(|| std::env::var(VARIABLE).unwrap_or_default());
    if !FAULT.ends_with(counted) {
        return;
    }
    let number = OPERATIONS.fetch_add(1, Ordering::SeqCst) + 1;
    if *FAULT == format!("hold:{number}:{counted}") {
        eprintln!("injected fault Hold among the {counted} of {file}");
        let _line = io::stdin().read_line(&mut String::new());
    }
}

impl Fault {
    fn parse(text: &str) -> Option<Self> {
        let (kind, nth) = text.strip_suffix(":writes").unwrap_or(text).split_once(':')?;
        let kind = match kind {
            "before" => Kind::Before,
            "after" => Kind::After,
            "full" => Kind::Full,
            "abort" => Kind::Abort,
            "abort-after" => Kind::AbortAfter,
            "hold" => Kind::Hold,
            _ => return None,
        };
        Some(Self { kind, nth: nth.parse().ok()?, writes_only: text.ends_with(":writes") })
    }

    async fn around<T>(self, verb: &str, path: &Path, operation: impl Future<Output = Result<T>>) -> Result<T> {
        let reads = matches!(verb, "get" | "list");
        if reads && self.writes_only {
            return operation.await;
        }
        let number = OPERATIONS.fetch_add(1, Ordering::SeqCst) + 1;
        let failure = |text: &str| Error::Generic { store: "test", source: format!("{verb} {path}: {text}").into() };
        if number == self.nth {
            eprintln!("injected fault {:?} at {verb} {path}", self.kind);
        }
        match self.kind {
            Kind::Full if number >= self.nth && !reads && verb != "delete" => Err(failure("No space left on device")),
            _ if number != self.nth => operation.await,
            Kind::Full => operation.await,
            Kind::Before => Err(failure("the request was lost")),
            Kind::After => operation.await.and(Err(failure("the answer was lost"))),
            Kind::Abort => std::process::exit(KILLED),
            Kind::AbortAfter => {
                let _landed = operation.await;
                std::process::exit(KILLED)
            }
            Kind::Hold => {
                let (release, released) = futures::channel::oneshot::channel();
                std::thread::spawn(move || release.send(io::stdin().read_line(&mut String::new())));
                let _line = released.await;
                operation.await
            }
        }
    }

    fn listing(self, prefix: Option<&Path>, files: BoxStream<'static, Result<ObjectMeta>>) -> Listing {
        let prefix = prefix.cloned().unwrap_or_default();
        stream::once(async move { self.around("list", &prefix, async { Ok(files) }).await }).try_flatten().boxed()
    }
}

type Listing = BoxStream<'static, Result<ObjectMeta>>;

#[derive(Debug)]
struct Faulty {
    inner: Arc<dyn ObjectStore>,
    fault: Fault,
}

impl fmt::Display for Faulty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.fault.around("put", location, self.inner.put_opts(location, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let inner = self.fault.around("begin", path, self.inner.put_multipart_opts(path, options)).await?;
        Ok(Box::new(FaultyUpload { inner, path: path.clone(), fault: self.fault }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.fault.around("get", location, self.inner.get_opts(location, options)).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[std::ops::Range<u64>]) -> Result<Vec<Bytes>> {
        self.fault.around("get", location, self.inner.get_ranges(location, ranges)).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let (inner, fault) = (self.inner.clone(), self.fault);
        let delete = move |path: Path| {
            let inner = inner.clone();
            async move { fault.around("delete", &path, inner.delete(&path)).await.map(|()| path.clone()) }
        };
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> Listing {
        self.fault.listing(prefix, self.inner.list(prefix))
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> Listing {
        self.fault.listing(prefix, self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.fault.around("list", &prefix.cloned().unwrap_or_default(), self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.fault.around("copy", to, self.inner.copy_opts(from, to, options)).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.fault.around("rename", to, self.inner.rename_opts(from, to, options)).await
    }
}

#[derive(Debug)]
struct FaultyUpload {
    inner: Box<dyn MultipartUpload>,
    path: Path,
    fault: Fault,
}

#[async_trait]
impl MultipartUpload for FaultyUpload {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let (part, path, fault) = (self.inner.put_part(payload), self.path.clone(), self.fault);
        async move { fault.around("part", &path, part).await }.boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.fault.around("complete", &self.path, self.inner.complete()).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.inner.abort().await
    }
}
