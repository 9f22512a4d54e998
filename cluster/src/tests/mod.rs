//! A scheduler and executors in this process, whose tasks do what a test tells them to.

mod plugins;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::{FutureExt, StreamExt, TryStreamExt};
use highwater_core::bytes::Bytes;
use highwater_core::cluster::Cluster;
use highwater_core::{CancellationToken, Context, Error, ErrorKind, Result};
use tokio::sync::mpsc;

use crate::link::{Link, endpoint};
use crate::plan::Worker;
use crate::submission::Session;
use crate::{Executor, Scheduler, client};

struct Fixture {
    url: String,
    cluster: Arc<dyn Cluster>,
    stop: CancellationToken,
}

impl Fixture {
    async fn new() -> Self {
        let scheduler = Scheduler::bind("127.0.0.1:0").await.unwrap();
        let (url, stop) = (scheduler.address().to_string(), CancellationToken::new());
        tokio::spawn(scheduler.serve(stop.clone()));
        Self { cluster: client::connect(&url).unwrap(), url, stop }
    }

    /// Adds an executor, and returns what stops it.
    fn executor<F>(&self, slots: usize, work: impl Fn(Bytes, Bytes) -> F + Send + Sync + 'static) -> CancellationToken
    where
        F: Future<Output = Result<Bytes>> + Send + 'static,
    {
        let worker: Worker = Arc::new(move |job, task| work(job, task).boxed());
        let executor = Executor::new(&self.url).unwrap().with_slots(NonZeroUsize::new(slots).unwrap());
        let stop = self.stop.child_token();
        tokio::spawn(executor.serve_with(stop.clone(), |_| worker));
        stop
    }

    /// Adds an executor whose tasks never end. The channel tells when one has `started`, and when it has `stopped`.
    fn stuck_executor(&self) -> (CancellationToken, mpsc::UnboundedReceiver<&'static str>) {
        struct Farewell(mpsc::UnboundedSender<&'static str>);
        impl Drop for Farewell {
            fn drop(&mut self) {
                let _ = self.0.send("stopped");
            }
        }
        let (sender, events) = mpsc::unbounded_channel();
        let stop = self.executor(1, move |_, _| {
            let farewell = Farewell(sender.clone());
            async move {
                farewell.0.send("started").unwrap();
                std::future::pending().await
            }
        });
        (stop, events)
    }

    async fn run(&self, job: impl Into<Bytes>, tasks: Vec<Bytes>) -> Result<Vec<(usize, Bytes)>> {
        let mut results: Vec<_> = self.cluster.run(&Context::default(), job.into(), tasks).await?.try_collect().await?;
        results.sort();
        Ok(results)
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

fn tasks(count: usize) -> Vec<Bytes> {
    (0..count).map(|index| index.to_string().into()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_task_runs_once_also_when_several_share_a_ballista_job() {
    let (fixture, runs) = (Fixture::new().await, Arc::new(AtomicUsize::new(0)));
    for _ in 0..2 {
        let runs = runs.clone();
        fixture.executor(20, move |job, task| {
            runs.fetch_add(1, SeqCst);
            async move { Ok([job, task].concat().into()) }
        });
    }

    let results = fixture.run("job ", tasks(100)).await.unwrap();

    assert_eq!(results, (0..100).map(|index| (index, format!("job {index}").into())).collect::<Vec<_>>());
    assert_eq!(runs.load(SeqCst), 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn jobs_tasks_and_results_may_exceed_the_usual_message_size() {
    let fixture = Fixture::new().await;
    fixture.executor(1, |job, task| async move { Ok([job, task].concat().into()) });
    let (job, task) = (vec![1; 17 << 20], vec![2; 17 << 20]);

    let results = fixture.run(job.clone(), vec![task.clone().into()]).await.unwrap();

    assert!(results == [(0, [job, task].concat().into())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_error_comes_back_intact_and_is_tried_again_only_if_it_may_pass() {
    let bad_row = Error::data("a.json line 3: \"größe\" is 'x'\n\\").with_hint("set `on_malformed: skip`");
    for (error, attempts) in [(bad_row, 1), (Error::io("the store is busy").retryable(), 4)] {
        let (fixture, runs) = (Fixture::new().await, Arc::new(AtomicUsize::new(0)));
        let (counter, failure) = (runs.clone(), error.clone());
        fixture.executor(1, move |_, _| {
            counter.fetch_add(1, SeqCst);
            std::future::ready(Err(failure.clone()))
        });

        assert_eq!(fixture.run("", tasks(1)).await, Err(error));
        assert_eq!(runs.load(SeqCst), attempts);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_passing_fault_costs_only_a_retry() {
    let (fixture, runs) = (Fixture::new().await, AtomicUsize::new(0));
    fixture.executor(1, move |_, task| {
        std::future::ready(if runs.fetch_add(1, SeqCst) == 0 { Err(Error::io("busy").retryable()) } else { Ok(task) })
    });

    assert_eq!(fixture.run("", tasks(1)).await.unwrap(), [(0, "0".into())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn cancelling_or_dropping_the_results_stops_the_running_task() {
    let fixture = Fixture::new().await;
    let (_, mut events) = fixture.stuck_executor();
    for cancel in [true, false] {
        let ctx = Context::default();
        let mut results = fixture.cluster.run(&ctx, Bytes::new(), tasks(1)).await.unwrap();
        assert_eq!(events.recv().await, Some("started"));

        if cancel {
            ctx.cancellation().cancel();
            assert_eq!(results.next().await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
        }
        drop(results);

        assert_eq!(events.recv().await, Some("stopped"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_task_of_a_run_that_vanished_is_stopped() {
    let fixture = Fixture::new().await;
    let (_, mut events) = fixture.stuck_executor();
    let link = Link::new(&endpoint(&fixture.url).unwrap());
    let session = Session { link, id: "vanishing".into(), job: Bytes::new(), stop: CancellationToken::new() };
    let run = tokio::spawn(async move { session.run(&[(0, Bytes::new())]).await });
    assert_eq!(events.recv().await, Some("started"));

    run.abort();

    assert_eq!(events.recv().await, Some("stopped"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_that_stops_hands_its_task_to_another() {
    let fixture = Fixture::new().await;
    let (stop, mut events) = fixture.stuck_executor();
    let mut results = fixture.cluster.run(&Context::default(), Bytes::new(), tasks(1)).await.unwrap();
    assert_eq!(events.recv().await, Some("started"));

    fixture.executor(1, |_, task| async { Ok(task) });
    stop.cancel();

    assert_eq!(results.next().await, Some(Ok((0, "0".into()))));
    assert_eq!(events.recv().await, Some("stopped"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_whose_outcome_never_reaches_the_scheduler_runs_again() {
    let (mut fixture, runs) = (Fixture::new().await, Arc::new(AtomicUsize::new(0)));
    let relay = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let scheduler = std::mem::replace(&mut fixture.url, relay.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        for number in 0.. {
            let (mut near, _) = relay.accept().await.unwrap();
            let mut far = tokio::net::TcpStream::connect(&scheduler).await.unwrap();
            // An executor's first connection carries its heartbeats, and its second the first outcome.
            if number == 1 {
                // If it broke before the outcome was on it, the executor would just connect again.
                let swallow = async move { tokio::io::copy(&mut near, &mut tokio::io::sink()).await };
                tokio::spawn(tokio::time::timeout(std::time::Duration::from_secs(1), swallow));
            } else {
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
            }
        }
    });
    let counter = runs.clone();
    fixture.executor(1, move |_, task| {
        counter.fetch_add(1, SeqCst);
        async { Ok(task) }
    });

    assert_eq!(fixture.run("", tasks(1)).await.unwrap(), [(0, "0".into())]);
    assert_eq!(runs.load(SeqCst), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_task_is_left_to_finish() {
    let (fixture, runs) = (Fixture::new().await, AtomicUsize::new(0));
    fixture.executor(1, move |_, _| {
        let earlier = runs.fetch_add(1, SeqCst);
        tokio::time::sleep(crate::wire::LOST_AFTER * 5 / 3).map(move |()| Ok(format!("{earlier} before").into()))
    });

    assert_eq!(fixture.run("", tasks(1)).await.unwrap(), [(0, "0 before".into())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_refuses_a_job_of_another_version_by_name() {
    let fixture = Fixture::new().await;
    tokio::spawn(Executor::new(&fixture.url).unwrap().serve(fixture.stop.clone()));

    let error = fixture.run(r#"{"version": "0.0.1-old"}"#, tasks(1)).await.unwrap_err();

    for part in ["executor 127.0.0.1:", "0.0.1-old", crate::wire::VERSION] {
        assert!(error.message().contains(part), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_is_no_scheduler_is_named_as_such() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let cluster = client::connect(&listener.local_addr().unwrap().to_string()).unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new()).into_future());

    let error = cluster.slots(&Context::default()).await.unwrap_err();

    assert!(error.message().contains("is not a highwater scheduler"), "{error}");
}

#[test]
fn a_url_is_a_host_and_a_port() {
    for (url, expected) in [("host", "host:50050"), ("df://host:80/", "host:80"), ("HTTP://[::1]:7", "[::1]:7")] {
        assert_eq!(endpoint(url).unwrap().uri().to_string(), format!("http://{expected}/"));
    }
    for url in ["", "https://host", "http://host:port", "http://host/path", "http://me:hunter2@host", "a b"] {
        let error = endpoint(url).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && !error.to_string().contains("hunter2"), "{url}: {error}");
    }
}
