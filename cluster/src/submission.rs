//! One Ballista job: submitting some tasks, waiting for them, and fetching their results from the executors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::client::BallistaClient;
use ballista_core::config::BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK;
use ballista_core::error::BallistaError;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::execute_query_result::Result as Submitted;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::{CancelJobParams, ExecuteQueryParams, KeyValuePair, PartitionLocation};
use futures::{StreamExt, TryStreamExt};
use highwater_core::bytes::Bytes;
use highwater_core::{CancellationToken, Error, Result};

use crate::link::Link;
use crate::plan::{self, Numbered};
use crate::wire::{self, LOST_AFTER, MESSAGE_BYTES};

/// Ballista retries a running task, but not one whose executor went away with its result.
const ATTEMPTS: usize = 3;
const FETCHES_AT_ONCE: usize = 8;
/// After this, the scheduler is left to notice that the job is no longer wanted.
const TIME_TO_CANCEL: Duration = Duration::from_secs(2);

/// What the submissions of one run share.
pub(crate) struct Session {
    pub link: Link,
    pub id: String,
    pub job: Bytes,
    pub stop: CancellationToken,
}

enum Failure {
    /// The cluster lost the job or its results, so it can be submitted again.
    Lost(Error),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Session {
    /// The results of `tasks`, in any order.
    pub async fn run(&self, tasks: &[Numbered]) -> Result<Vec<Numbered>> {
        let mut attempt = 1;
        loop {
            match self.attempt(tasks).await {
                Ok(results) => return Ok(results),
                Err(Failure::Lost(error)) if attempt < ATTEMPTS => tracing::warn!("{}; trying again", error.message()),
                Err(Failure::Lost(error) | Failure::Final(error)) => return Err(error),
            }
            attempt += 1;
        }
    }

    async fn attempt(&self, tasks: &[Numbered]) -> Result<Vec<Numbered>, Failure> {
        let id = self.stop.run_until_cancelled(self.submit(tasks)).await.ok_or_else(Error::cancelled)??;
        let Some(finished) = self.stop.run_until_cancelled(self.wait(&id)).await else {
            let mut client = self.link.client.clone();
            let _ = tokio::time::timeout(TIME_TO_CANCEL, client.cancel_job(CancelJobParams { job_id: id })).await;
            return Err(Error::cancelled().into());
        };
        let results = futures::stream::iter(finished?).map(fetch).buffer_unordered(FETCHES_AT_ONCE).try_concat();
        self.stop.run_until_cancelled(results).await.ok_or_else(Error::cancelled)?.map_err(Failure::Lost)
    }

    async fn submit(&self, tasks: &[Numbered]) -> Result<String> {
        let one_by_one =
            KeyValuePair { key: BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK.into(), value: Some("1".into()) };
        let query = ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan::encode(&self.job, tasks).map_err(Error::internal)?)),
            session_id: self.id.clone(),
            settings: vec![one_by_one],
            operation_id: uuid::Uuid::new_v4().to_string(),
        };
        let submitted = self.link.call(|mut client| {
            let mut request = tonic::Request::new(query.clone());
            ballista_core::version::insert_version_header(request.metadata_mut());
            async move { client.execute_query(request).await }
        });
        match submitted.await?.into_inner().result {
            Some(Submitted::Success(job)) => Ok(job.job_id),
            refusal => Err(Error::internal(format!("the scheduler did not take the plan: {refusal:?}"))),
        }
    }

    /// Where the results are, once the job has them all.
    async fn wait(&self, id: &str) -> Result<Vec<PartitionLocation>, Failure> {
        let lost = || Failure::Lost(Error::io("the scheduler dropped a job").retryable());
        let started = Instant::now();
        let (mut last_known, mut last_executor) = (started, started);
        loop {
            // The wait adds at most a twentieth to the job's time.
            let pause = (started.elapsed() / 20).clamp(Duration::from_millis(4), Duration::from_millis(250));
            tokio::time::sleep(pause).await;
            let polled = self.link.poll(id).await?;
            match polled.job {
                Some(Status::Successful(job)) => return Ok(job.partition_location),
                Some(Status::Failed(job)) if job.error == "Cancelled" => return Err(lost()),
                Some(Status::Failed(job)) => {
                    let plain = || Error::io(format!("the cluster failed a job: {}", job.error));
                    return Err(wire::decode_error(&job.error).unwrap_or_else(plain).into());
                }
                Some(Status::Queued(_) | Status::Running(_)) => last_known = Instant::now(),
                None if last_known.elapsed() >= LOST_AFTER => return Err(lost()),
                None => {}
            }
            if polled.slots > 0 {
                last_executor = Instant::now();
            } else if last_executor.elapsed() >= LOST_AFTER {
                return Err(self.link.no_executors().into());
            }
        }
    }
}

async fn fetch(location: PartitionLocation) -> Result<Vec<Numbered>> {
    let layout = location.layout();
    let (executor, partition) = location
        .executor_meta
        .zip(location.partition_id)
        .ok_or_else(|| Error::internal("the scheduler did not say where a result is"))?;
    let (host, port) = (&executor.host, executor.port as u16);
    let fetched = async {
        let configure =
            Arc::new(BallistaConfigGrpcEndpoint::new(Arc::new(|endpoint| Ok(wire::with_keep_alive(endpoint)))));
        let mut client =
            BallistaClient::try_new(host, port, MESSAGE_BYTES as usize, false, Some(configure), 1, 0, 0, 0).await?;
        let batches = client.fetch_partition(&executor.id, &partition.into(), location.file_id, layout, true).await?;
        Ok(batches.and_then(|batch| async move { plan::from_batch(&batch) }).try_concat().await?)
    };
    fetched.await.map_err(|error: BallistaError| {
        tracing::debug!(%error, "a result could not be fetched");
        Error::io(format!("cannot fetch a result from the executor at {host}:{port}"))
            .with_hint("a run must be able to reach every executor: check their `--bind` and `--advertise`")
            .retryable()
    })
}
