//! A run's side of the cluster.
//!
//! Ballista shows a job's results only when all of it is done. So the tasks go in as many small jobs, a few more than the
//! executors can take: progress moves, and a lost executor takes few finished results with it.

use std::sync::Arc;

use futures::channel::mpsc::{self, UnboundedSender};
use futures::stream::{self, BoxStream, StreamExt};
use highwater_core::bytes::Bytes;
use highwater_core::cluster::Cluster;
use highwater_core::registry::Plugin;
use highwater_core::{Context, Error, ErrorKind, Result, async_trait, inventory};
use tonic::transport::Endpoint;

use crate::link::{self, Link};
use crate::plan::Numbered;
use crate::submission::Session;

/// A job with one of its tasks. It leaves room in a gRPC message for a few at once.
const MOST_TASK_BYTES: usize = 512 << 20;
/// Tasks share a Ballista job only while they are this small together.
const GROUP_BYTES: usize = 4 << 20;
/// About how many Ballista jobs it takes to fill a large cluster.
const GROUPS_TO_FILL: usize = 16;

inventory::submit! { Plugin::cluster("ballista", "Runs splits on Apache DataFusion Ballista", connect) }

pub(crate) fn connect(url: &str) -> Result<Arc<dyn Cluster>> {
    Ok(Arc::new(Ballista(link::endpoint(url)?)))
}

struct Ballista(Endpoint);

#[async_trait]
impl Cluster for Ballista {
    async fn run(&self, ctx: &Context, job: Bytes, tasks: Vec<Bytes>) -> Result<BoxStream<'static, Result<Numbered>>> {
        if let Some(task) = tasks.iter().find(|task| job.len() + task.len() > MOST_TASK_BYTES) {
            let (size, most) = ((job.len() + task.len()) >> 20, MOST_TASK_BYTES >> 20);
            return Err(Error::data(format!(
                "a task takes {size} MiB to describe, and a cluster takes at most {most}"
            ))
            .with_hint("load less at a time with `load.step`, or remove `runtime.cluster`"));
        }
        let (link, stop) = (Link::new(&self.0), ctx.cancellation().child_token());
        let slots = ctx.until_cancelled(link.slots()).await??;
        let session = Session { link, id: uuid::Uuid::new_v4().to_string(), job, stop: stop.clone() };
        let (sender, results) = mpsc::unbounded();
        tokio::spawn(drive(session, tasks, slots, sender));
        let stop_when_dropped = stop.drop_guard();
        Ok(results.inspect(move |_| _ = &stop_when_dropped).boxed())
    }

    async fn slots(&self, ctx: &Context) -> Result<usize> {
        ctx.until_cancelled(Link::new(&self.0).slots()).await?
    }
}

/// Sends every result, or else the first failure once the scheduler has been told to stop the rest.
async fn drive(session: Session, tasks: Vec<Bytes>, slots: usize, results: UnboundedSender<Result<Numbered>>) {
    let size = slots.div_ceil(GROUPS_TO_FILL);
    let session = &session;
    let outcomes = stream::iter(groups(tasks, size)).map(|group| async move { session.run(&group).await });
    let mut outcomes = outcomes.buffer_unordered(2 * slots.div_ceil(size));
    let mut failure: Option<Error> = None;
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(done) => done.into_iter().for_each(|result| _ = results.unbounded_send(Ok(result))),
            Err(error) => {
                session.stop.cancel();
                failure = failure.filter(|first| first.kind() != ErrorKind::Cancelled).or(Some(error));
            }
        }
    }
    failure.into_iter().for_each(|error| _ = results.unbounded_send(Err(error)));
}

fn groups(tasks: Vec<Bytes>, size: usize) -> Vec<Vec<Numbered>> {
    let (mut groups, mut bytes) = (Vec::<Vec<Numbered>>::new(), 0);
    for (index, task) in tasks.into_iter().enumerate() {
        bytes += task.len();
        match groups.last_mut() {
            Some(group) if group.len() < size && bytes <= GROUP_BYTES => group.push((index, task)),
            _ => {
                bytes = task.len();
                groups.push(vec![(index, task)]);
            }
        }
    }
    groups
}
