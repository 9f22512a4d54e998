//! The executor, put together from Ballista's parts: its own entry point takes over the signals and fixed ports.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::serde::protobuf::ExecutorStoppedParams;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_core::utils::default_config_producer;
use ballista_executor::executor::Executor as TaskRunner;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::executor_server;
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::metrics::{ExecutorMetricCollectionPolicy, LoggingMetricsCollector};
use ballista_executor::shutdown::ShutdownNotifier;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::FutureExt;
use highwater_core::bytes::Bytes;
use highwater_core::cluster::run_task;
use highwater_core::{CancellationToken, Context, Error, ErrorKind, Result};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};

use crate::link::{self, Link};
use crate::listen;
use crate::plan::{Codec, Worker};
use crate::stage::Stages;
use crate::wire::{self, MESSAGE_BYTES};

const HEARTBEAT_SECONDS: u64 = 2;
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);

/// Runs tasks with this program's plugins and this process's credentials, for anyone who can reach it.
#[derive(Debug, Clone)]
pub struct Executor {
    scheduler: Endpoint,
    bind: String,
    advertise: Option<String>,
    slots: NonZeroUsize,
}

impl Executor {
    /// An executor for the scheduler at `url`. It listens on free ports of the loopback address, with a slot per core.
    pub fn new(url: &str) -> Result<Self> {
        let slots = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        Ok(Self { scheduler: link::endpoint(url)?, bind: Ipv4Addr::LOCALHOST.to_string(), advertise: None, slots })
    }

    /// Listens on free ports of `HOST`, or on that port and the next of `HOST:PORT`.
    #[must_use]
    pub fn with_bind(mut self, address: impl Into<String>) -> Self {
        self.bind = address.into();
        self
    }

    /// Sets the host by which the scheduler and runs reach it. By default that is the address it listens on, or, if it
    /// listens on all, the one that the scheduler sees it come from.
    #[must_use]
    pub fn with_advertised_host(mut self, host: impl Into<String>) -> Self {
        self.advertise = Some(host.into());
        self
    }

    /// Sets how many tasks it runs at once.
    #[must_use]
    pub fn with_slots(mut self, slots: NonZeroUsize) -> Self {
        self.slots = slots;
        self
    }

    /// Serves until `stop` is cancelled, and then gives its running tasks back to the scheduler.
    ///
    /// Fails if it cannot join the scheduler at first. A scheduler that is lost later is waited for without end.
    pub async fn serve(self, stop: CancellationToken) -> Result<()> {
        self.serve_with(stop, |address| Arc::new(move |job, task| work(address.clone(), job, task).boxed())).await
    }

    /// `worker` is given the executor's address.
    pub(crate) async fn serve_with(self, stop: CancellationToken, worker: impl FnOnce(String) -> Worker) -> Result<()> {
        let wanted = listen::resolve(&self.bind, 0).await?;
        let listener = listen::bind(wanted).await?;
        let address = listener.local_addr()?;
        listen::warn_if_exposed(address);
        let folder = tempfile::Builder::new().prefix("highwater-executor-").tempdir()?;
        let folder_name = folder.path().to_string_lossy().into_owned();

        let results = FlightServiceServer::new(BallistaFlightService::new(folder_name.clone()))
            .max_encoding_message_size(MESSAGE_BYTES as usize);
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let results = Server::builder().add_service(results).serve_with_incoming(incoming);

        let name = format!("{}:{}", self.advertise.clone().unwrap_or_else(|| in_url(address.ip())), address.port());
        let member = Member {
            executor: self,
            address,
            fixed_ports: wanted.port() != 0,
            folder: folder_name,
            worker: worker(name),
        };
        tokio::select! {
            served = results => served.map_err(|error| Error::io(wire::cause(&error))),
            outcome = member.stay_joined(&stop) => outcome,
        }
    }
}

/// Runs a task. An error that may be the machine's own names `executor`.
pub(crate) async fn work(executor: String, job: Bytes, task: Bytes) -> Result<Bytes> {
    let stop = CancellationToken::new();
    let ctx = Context::default().with_cancellation(stop.clone());
    let _stop_when_dropped = stop.drop_guard();
    tracing::debug!("a task started");
    let result = run_task(&ctx, &job, &task).await;
    result.inspect_err(|error| tracing::warn!("a task failed: {}", error.message())).map_err(|error| {
        match error.kind() {
            // These read the same as in a local run, since they have nothing to do with the machine.
            ErrorKind::Data | ErrorKind::State => error,
            _ => error.at(format!("executor {executor}")),
        }
    })
}

fn in_url(ip: IpAddr) -> String {
    if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() }
}

/// An executor that is listening.
struct Member {
    executor: Executor,
    /// Where runs fetch results. The scheduler sends tasks to another port.
    address: SocketAddr,
    fixed_ports: bool,
    folder: String,
    worker: Worker,
}

impl Member {
    /// Joins the scheduler, and joins again under a new id whenever either has given the other up.
    async fn stay_joined(&self, stop: &CancellationToken) -> Result<()> {
        let link = Link::new(&self.executor.scheduler);
        let mut has_joined = false;
        while let Some(reached) = stop.run_until_cancelled(link.slots_now()).await {
            let outcome = match reached {
                Ok(_) => self.join_once(&link, stop).await,
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => has_joined = true,
                Err(error) if has_joined && error.kind() == ErrorKind::Io => tracing::warn!("{}", error.message()),
                Err(error) => return Err(error),
            }
            stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(1))).await;
        }
        Ok(())
    }

    /// Takes tasks until `stop` is cancelled or the scheduler is lost.
    async fn join_once(&self, link: &Link, stop: &CancellationToken) -> Result<()> {
        let config = Arc::new(self.config().await?);
        let stages = Arc::new(Stages::new(self.worker.clone()));
        let runner = TaskRunner::new(
            structure_executor_metadata(&config, u32::try_from(config.vcores).unwrap_or(u32::MAX)),
            &self.folder,
            Arc::new(|_| Ok(Arc::new(RuntimeEnv::default()))),
            Arc::new(default_config_producer),
            Arc::default(),
            Arc::new(LoggingMetricsCollector::default()),
            config.vcores,
            stages.clone(),
        );
        let codec: BallistaCodec<LogicalPlanNode, PhysicalPlanNode> =
            BallistaCodec::new(Arc::new(BallistaLogicalExtensionCodec::default()), Arc::new(Codec::default()));
        let (dismiss, mut dismissed) = tokio::sync::mpsc::channel(8);
        let shutdown = ShutdownNotifier::new();
        let (client, health) = (link.client.clone(), config.health.clone());
        let joined =
            executor_server::startup(client, config.clone(), Arc::new(runner), codec, dismiss, &shutdown, health);
        let mut server = joined.await.map_err(|error| {
            Error::io(format!("the executor at {} could not join the scheduler: {error}", self.address))
                .with_hint("the scheduler must be able to connect back to it: check `--bind` and `--advertise`")
        })?;
        tracing::info!("joined the scheduler from {}; slots: {}", self.address, config.vcores);

        let claim_tasks = async {
            loop {
                tokio::time::sleep(Duration::from_secs(HEARTBEAT_SECONDS)).await;
                link.claim(stages.running_jobs()).await;
            }
        };
        // Ballista stops the server when several heartbeats in a row have failed.
        tokio::select! {
            () = stop.cancelled() => {}
            () = claim_tasks => {}
            _ = &mut server => tracing::warn!("the scheduler is lost; waiting for it to come back"),
            _ = dismissed.recv() => tracing::warn!("the scheduler gave this executor up; joining again"),
        }
        let _ = shutdown.notify_shutdown.send(());
        server.abort();
        let farewell = ExecutorStoppedParams { executor_id: config.executor_id.clone(), reason: "stopped".into() };
        let _ = tokio::time::timeout(TIME_TO_LEAVE, link.client.clone().executor_stopped(farewell)).await;
        Ok(())
    }

    async fn config(&self) -> Result<ExecutorProcessConfig> {
        // Ballista binds this port itself, so it can only be tried out here.
        let ip = self.address.ip();
        let control = SocketAddr::new(ip, if self.fixed_ports { self.address.port().wrapping_add(1) } else { 0 });
        let trial = listen::bind(control).await?;
        let scheduler = self.executor.scheduler.clone();
        Ok(ExecutorProcessConfig {
            bind_host: in_url(ip),
            external_host: self.executor.advertise.clone().or_else(|| (!ip.is_unspecified()).then(|| in_url(ip))),
            port: self.address.port(),
            grpc_port: trial.local_addr()?.port(),
            vcores: self.executor.slots.get(),
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
            grpc_max_decoding_message_size: MESSAGE_BYTES,
            grpc_max_encoding_message_size: MESSAGE_BYTES,
            // Report to the address that is known to work, rather than to the one that the scheduler believes it has.
            override_create_grpc_client_endpoint: Some(Arc::new(move |_| Ok(scheduler.clone()))),
            ..ExecutorProcessConfig::default()
        })
    }
}
