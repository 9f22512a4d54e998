//! OneLake, which speaks Azure's Blob API except in two requests that `object_store` relies on.
//!
//! | `object_store` sends | OneLake | So this store |
//! |---|---|---|
//! | every delete as a Blob Batch | answers 400 | sends a `DELETE` for each file |
//! | `startFrom`, to list from a name | leaves out files that come after it | lists the folder, and filters |

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider, MicrosoftAzure};
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, RetryConfig,
};
use url::Url;

use super::errors::STATUS_PREFIX;

const DELETES_AT_ONCE: usize = 16;

#[derive(Debug)]
pub(super) struct OneLake {
    pub(super) blobs: MicrosoftAzure,
    pub(super) deleter: Arc<Deleter>,
}

/// Sends plain `DELETE` requests, for which `object_store` has no call.
#[derive(Debug)]
pub(super) struct Deleter {
    pub(super) client: HttpClient,
    pub(super) endpoint: Url,
    pub(super) account: String,
    pub(super) workspace: String,
    /// `None` with `skip_signature`.
    pub(super) credentials: Option<AzureCredentialProvider>,
    pub(super) retry: RetryConfig,
}

/// How one request failed.
enum Failure {
    Passing(Error),
    Final(Error),
}

impl Deleter {
    async fn delete(&self, path: &Path) -> Result<()> {
        let RetryConfig { backoff, max_retries, retry_timeout } = &self.retry;
        let started = Instant::now();
        let mut pause = backoff.init_backoff;
        let mut retries = 0;
        loop {
            match self.send(self.request(path).await?, path).await {
                Ok(()) => return Ok(()),
                Err(Failure::Passing(_)) if retries < *max_retries && started.elapsed() < *retry_timeout => {}
                Err(Failure::Passing(error) | Failure::Final(error)) => return Err(error),
            }
            tokio::time::sleep(pause).await;
            pause = pause.mul_f64(backoff.base).min(backoff.max_backoff);
            retries += 1;
        }
    }

    async fn request(&self, path: &Path) -> Result<HttpRequest> {
        let mut url = self.endpoint.clone();
        url.path_segments_mut()
            .map_err(|()| failed("the endpoint cannot have a path"))?
            .pop_if_empty()
            .push(&self.workspace)
            .extend(path.parts());
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = "DELETE".parse().map_err(failed)?;
        *request.uri_mut() = url.as_str().parse().map_err(failed)?;
        if let Some(credentials) = &self.credentials {
            let credential = credentials.get_credential().await?;
            AzureAuthorizer::new(&credential, &self.account).authorize(&mut request);
        }
        Ok(request)
    }

    /// Its errors name the path and not the URL, which may hold a signature.
    async fn send(&self, request: HttpRequest, path: &Path) -> Result<(), Failure> {
        let not_deleted = |cause| failed(NotDeleted { path: path.clone(), cause });
        let response =
            self.client.execute(request).await.map_err(|error| Failure::Passing(not_deleted(error.into())))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let body = response.into_body().bytes().await.unwrap_or_default();
        let answer = format!("{STATUS_PREFIX}{status}: {}", String::from_utf8_lossy(&body)).into();
        Err(match status.as_u16() {
            404 => Failure::Final(Error::NotFound { path: path.to_string(), source: answer }),
            408 | 429 | 500.. => Failure::Passing(not_deleted(answer)),
            _ => Failure::Final(not_deleted(answer)),
        })
    }
}

type Cause = Box<dyn std::error::Error + Send + Sync>;

fn failed(cause: impl Into<Cause>) -> Error {
    Error::Generic { store: "OneLake", source: cause.into() }
}

#[derive(Debug)]
struct NotDeleted {
    path: Path,
    cause: Cause,
}

impl fmt::Display for NotDeleted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot delete {}: {}", self.path, self.cause)
    }
}

impl std::error::Error for NotDeleted {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.cause)
    }
}

impl fmt::Display for OneLake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OneLake workspace {}", self.deleter.workspace)
    }
}

#[async_trait]
impl ObjectStore for OneLake {
    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let deleter = self.deleter.clone();
        let delete = move |path: Result<Path>| {
            let deleter = deleter.clone();
            async move {
                let path = path?;
                deleter.delete(&path).await?;
                Ok(path)
            }
        };
        paths.map(delete).buffered(DELETES_AT_ONCE).boxed()
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let offset = offset.clone();
        self.list(prefix).try_filter(move |file| future::ready(file.location > offset)).boxed()
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.blobs.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.blobs.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.blobs.get_opts(path, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.blobs.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.blobs.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.blobs.copy_opts(from, to, options).await
    }
}
