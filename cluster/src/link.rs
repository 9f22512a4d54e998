//! A connection to the scheduler.

use std::time::{Duration, Instant};

use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{GetJobStatusParams, job_status};
use highwater_core::{Error, Result};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Response, Status};
use url::Url;

use crate::wire::{self, BUSY_HEADER, JOB_HEADER, LOST_AFTER, MESSAGE_BYTES, SLOTS_HEADER, VERSION, VERSION_HEADER};

pub(crate) const DEFAULT_PORT: u16 = 50050;
const PAUSE: Duration = Duration::from_millis(100);

/// Reads a scheduler's URL. An error does not repeat it, since it may hold a password.
pub(crate) fn endpoint(url: &str) -> Result<Endpoint> {
    let invalid = |problem: &str| {
        Error::config(format!("the scheduler's URL {problem}")).with_hint("write it like `http://10.0.0.5:50050`")
    };
    let (scheme, address) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
    if !["http", "df", "grpc"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
        return Err(invalid("must start with `http://`: the cluster has no TLS"));
    }
    // Under a scheme of our own, port 80 is not taken for no port.
    let url = Url::parse(&format!("df://{address}")).map_err(|error| invalid(&format!("is not valid: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid("has a user or password, but the cluster has no authentication"));
    }
    let has_no_path = matches!(url.path(), "" | "/") && url.query().is_none();
    let (Some(host), true) = (url.host_str(), has_no_path) else {
        return Err(invalid("must be a host and a port, and nothing else"));
    };
    let endpoint = Endpoint::from_shared(format!("http://{host}:{}", url.port().unwrap_or(DEFAULT_PORT)));
    Ok(wire::with_keep_alive(endpoint.map_err(|_| invalid("has an invalid host"))?))
}

/// It connects when it is first used, and again after a failure.
#[derive(Clone)]
pub(crate) struct Link {
    pub client: SchedulerGrpcClient<Channel>,
    url: String,
}

/// What the scheduler says of a job and of the cluster.
pub(crate) struct Polled {
    /// `None` if it does not know the job.
    pub job: Option<job_status::Status>,
    pub slots: usize,
}

impl Link {
    pub fn new(endpoint: &Endpoint) -> Self {
        let client = SchedulerGrpcClient::new(endpoint.connect_lazy())
            .max_encoding_message_size(MESSAGE_BYTES as usize)
            .max_decoding_message_size(MESSAGE_BYTES as usize);
        Self { client, url: endpoint.uri().to_string().trim_end_matches('/').to_owned() }
    }

    /// Makes a call, and repeats it while the scheduler cannot be reached, for [`LOST_AFTER`].
    pub async fn call<T, F>(&self, call: impl Fn(SchedulerGrpcClient<Channel>) -> F) -> Result<Response<T>>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let started = Instant::now();
        loop {
            let status = match call(self.client.clone()).await {
                Ok(response) => return Ok(response),
                Err(status) => status,
            };
            let in_transit = std::error::Error::source(&status).is_some() || status.code() == Code::Unavailable;
            if !in_transit && status.metadata().contains_key(VERSION_HEADER) {
                return Err(Error::io(format!("the scheduler at {} refused: {}", self.url, status.message())));
            } else if !in_transit {
                return Err(self.not_a_scheduler());
            } else if started.elapsed() >= LOST_AFTER {
                let (url, seconds, cause) = (&self.url, LOST_AFTER.as_secs(), wire::cause(&status));
                return Err(Error::io(format!("the scheduler at {url} did not answer for {seconds} seconds: {cause}"))
                    .with_hint("check the URL, and that `highwater scheduler` is running and can be reached")
                    .retryable());
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Asks after a job, which also tells the scheduler that it is still wanted.
    pub async fn poll(&self, job_id: &str) -> Result<Polled> {
        let ask = |mut client: SchedulerGrpcClient<Channel>| async move {
            let mut request = Request::new(GetJobStatusParams { job_id: job_id.to_owned() });
            if let Ok(id) = job_id.parse() {
                request.metadata_mut().insert(JOB_HEADER, id);
            }
            client.get_job_status(request).await
        };
        let response = self.call(ask).await?;
        let header = |name| response.metadata().get(name).and_then(|value| value.to_str().ok());
        let version = header(VERSION_HEADER).ok_or_else(|| self.not_a_scheduler())?;
        if version != VERSION {
            let url = &self.url;
            return Err(Error::config(format!("the scheduler at {url} is highwater {version}, but this is {VERSION}"))
                .with_hint("use the same binary for the run, the scheduler and every executor"));
        }
        let slots = header(SLOTS_HEADER).and_then(|slots| slots.parse().ok()).unwrap_or(0);
        Ok(Polled { job: response.into_inner().status.and_then(|status| status.status), slots })
    }

    /// Tells the scheduler that tasks of these jobs are really running. It is said often, so a failure does not matter.
    pub async fn claim(&self, jobs: impl IntoIterator<Item = String>) {
        let mut request = Request::new(GetJobStatusParams::default());
        for job in jobs.into_iter().filter_map(|job| job.parse().ok()) {
            request.metadata_mut().append(BUSY_HEADER, job);
        }
        let _ = self.client.clone().get_job_status(request).await;
    }

    /// How many tasks the cluster runs at once, which may be none.
    pub async fn slots_now(&self) -> Result<usize> {
        Ok(self.poll("").await?.slots)
    }

    /// How many tasks the cluster runs at once, after waiting for a first executor.
    pub async fn slots(&self) -> Result<usize> {
        let started = Instant::now();
        loop {
            match self.slots_now().await? {
                0 if started.elapsed() >= LOST_AFTER => return Err(self.no_executors()),
                0 => tokio::time::sleep(PAUSE).await,
                slots => return Ok(slots),
            }
        }
    }

    pub fn no_executors(&self) -> Error {
        Error::io(format!("the cluster at {} has had no executors for {} seconds", self.url, LOST_AFTER.as_secs()))
            .with_hint(format!("start one with `highwater executor --scheduler {}`", self.url))
            .retryable()
    }

    fn not_a_scheduler(&self) -> Error {
        Error::io(format!("the server at {} is not a highwater scheduler", self.url))
            .with_hint("start one with `highwater scheduler`: Ballista's own lacks highwater's plan")
    }
}
