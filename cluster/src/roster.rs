//! What the scheduler tracks beyond Ballista: the executors' slots, and jobs that no one waits for or works on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::Response;
use ballista_core::serde::scheduler::ExecutorMetadata;

use crate::scheduler::Server;
use crate::wire::{BUSY_HEADER, JOB_HEADER, LOST_AFTER, SLOTS_HEADER, VERSION, VERSION_HEADER};

const ROUND: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Roster {
    slots: AtomicUsize,
    /// When a run last asked after each job.
    wanted: LastHeard,
    /// When an executor last said that it runs a task of each job. Ballista sends a task's outcome only once, and
    /// waits without end if that message is lost.
    claimed: LastHeard,
}

impl Roster {
    /// Never returns.
    pub async fn watch(&self, server: &Server) {
        let mut executors = HashMap::new();
        loop {
            executors = self.count_executors(server, executors).await;
            self.cancel_stray_jobs(server).await;
            tokio::time::sleep(ROUND).await;
        }
    }

    async fn count_executors(&self, server: &Server, known: Executors) -> Executors {
        let executors = server.state.executor_manager.get_executors_state().await.unwrap_or_default();
        let present: Executors = executors.into_iter().map(|(it, ..)| (it.id.clone(), it)).collect();
        let slots = present.values().map(|it| it.specification.vcores as usize).sum();
        self.slots.store(slots, Ordering::Relaxed);
        for (from, lacking, change) in [(&present, &known, "joined"), (&known, &present, "left")] {
            for executor in from.values().filter(|it| !lacking.contains_key(&it.id)) {
                tracing::info!("the executor at {}:{} {change}; slots: {slots}", executor.host, executor.port);
            }
        }
        present
    }

    /// A run that still wants a cancelled job submits it again.
    async fn cancel_stray_jobs(&self, server: &Server) {
        for (job, info) in server.state.task_manager.get_running_job_cache().iter() {
            if info.execution_graph.read().await.running_tasks().is_empty() {
                self.claimed.note(job.as_str());
            }
            let reason = if self.wanted.silence(job.as_str()) >= LOST_AFTER {
                "no run is waiting for it"
            } else if self.claimed.silence(job.as_str()) >= LOST_AFTER * 3 / 2 {
                "no executor is running its tasks"
            } else {
                continue;
            };
            tracing::info!("job {job} is cancelled: {reason}");
            let _ = server.cancel_job(job.clone()).await;
        }
        self.wanted.forget_old();
        self.claimed.forget_old();
    }
}

/// By their ids.
type Executors = HashMap<String, ExecutorMetadata>;

#[derive(Default)]
struct LastHeard(Mutex<HashMap<String, Instant>>);

impl LastHeard {
    fn note(&self, job: &str) {
        self.times().insert(job.to_owned(), Instant::now());
    }

    /// For a job that was never heard of, it counts from now.
    fn silence(&self, job: &str) -> Duration {
        self.times().entry(job.to_owned()).or_insert_with(Instant::now).elapsed()
    }

    fn forget_old(&self) {
        self.times().retain(|_, heard| heard.elapsed() < LOST_AFTER * 4);
    }

    fn times(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes what a request's headers say of jobs, and puts the scheduler's version and slots on the response.
pub(crate) async fn exchange_headers(State(roster): State<Arc<Roster>>, request: Request, next: Next) -> Response {
    for (header, heard) in [(JOB_HEADER, &roster.wanted), (BUSY_HEADER, &roster.claimed)] {
        request.headers().get_all(header).iter().filter_map(|job| job.to_str().ok()).for_each(|job| heard.note(job));
    }
    let mut response = next.run(request).await;
    response.headers_mut().insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
    response.headers_mut().insert(SLOTS_HEADER, roster.slots.load(Ordering::Relaxed).into());
    response
}
