//! The scheduler: Ballista's, with our plan and a roster.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::middleware;
use axum::routing::get;
use axum::serve::ListenerExt;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use highwater_core::{CancellationToken, Error, Result};
use tokio::net::TcpListener;

use crate::link::DEFAULT_PORT;
use crate::listen;
use crate::plan::Codec;
use crate::roster::{Roster, exchange_headers};
use crate::wire::{self, LOST_AFTER, MESSAGE_BYTES};

/// How long a finished job's state and results are kept for its client to fetch.
const KEEP_SECONDS: u64 = 120;

pub(crate) type Server = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// Hands the tasks of runs to executors. It has no authentication, and keeps nothing that outlasts a run.
#[derive(Debug)]
pub struct Scheduler {
    listener: TcpListener,
    address: SocketAddr,
}

impl Scheduler {
    /// Listens on `HOST:PORT`. Without a port it is 50050, and port 0 is any free one.
    pub async fn bind(address: &str) -> Result<Self> {
        let listener = listen::bind(listen::resolve(address, DEFAULT_PORT).await?).await?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` is cancelled.
    pub async fn serve(self, stop: CancellationToken) -> Result<()> {
        listen::warn_if_exposed(self.address);
        let config = Arc::new(self.config());
        let cluster = BallistaCluster::new_from_config(&config).await.map_err(Error::internal)?;
        let server: Server = create_scheduler(cluster, config).await.map_err(Error::internal)?;
        let grpc = SchedulerGrpcServer::new(server.clone())
            .max_encoding_message_size(MESSAGE_BYTES as usize)
            .max_decoding_message_size(MESSAGE_BYTES as usize);
        let roster = Arc::new(Roster::default());
        let routes = tonic::service::Routes::new(grpc)
            .into_axum_router()
            .route("/healthz", get(|| async { "ok\n" }))
            .layer(middleware::from_fn_with_state(roster.clone(), exchange_headers));
        let listener = self.listener.tap_io(|socket| _ = socket.set_nodelay(true));
        // The graceful shutdown closes the connections, which outlive the future that accepted them.
        let serving = axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>())
            .with_graceful_shutdown(stop.clone().cancelled_owned());
        tokio::select! {
            served = serving => Ok(served?),
            () = roster.watch(&server) => Ok(()),
            () = stop.cancelled() => Ok(()),
        }
    }

    fn config(&self) -> SchedulerConfig {
        SchedulerConfig {
            bind_port: self.address.port(),
            scheduling_policy: TaskSchedulingPolicy::PushStaged,
            task_distribution: TaskDistributionPolicy::RoundRobin,
            executor_timeout_seconds: LOST_AFTER.as_secs(),
            expire_dead_executor_interval_seconds: 1,
            finished_job_data_clean_up_interval_seconds: KEEP_SECONDS,
            finished_job_state_clean_up_interval_seconds: KEEP_SECONDS,
            grpc_server_max_decoding_message_size: MESSAGE_BYTES,
            grpc_server_max_encoding_message_size: MESSAGE_BYTES,
            grpc_client_max_message_size: MESSAGE_BYTES,
            override_physical_codec: Some(Arc::new(Codec::default())),
            override_create_grpc_client_endpoint: Some(Arc::new(|endpoint| Ok(wire::with_keep_alive(endpoint)))),
            // Each job gets a session, and ours need none of the functions that make one costly.
            override_session_builder: Some(Arc::new(|config| {
                Ok(SessionStateBuilder::new().with_config(config).build())
            })),
            ..SchedulerConfig::default()
        }
    }
}
