//! Runs the splits of highwater pipelines on Apache DataFusion Ballista.
//!
//! Linking this crate makes `runtime.cluster` work. A program with plugins of its own must also be the cluster's
//! executors, since they build the source and the sink from their names:
//!
//! ```no_run
//! # async fn executor(stop: highwater_core::CancellationToken) -> highwater_core::Result<()> {
//! highwater_cluster::Executor::new("http://10.0.0.5:50050")?.with_bind("10.0.0.6").serve(stop).await
//! # }
//! ```

mod client;
mod executor;
mod link;
mod listen;
mod plan;
mod roster;
mod scheduler;
mod stage;
mod submission;
#[cfg(test)]
mod tests;
mod wire;

pub use executor::Executor;
pub use scheduler::Scheduler;
