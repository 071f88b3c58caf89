//! The one way in to an actor. While it is closed nothing is delivered, and what was let in before can be waited for.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::Link;

const ACTOR_PORT: u16 = 80;
/// An actor without a probe is opened as soon as it has started, and gets this long to listen.
const LISTEN_GRACE: Duration = Duration::from_secs(10);
/// Shorter than common servers keep an idle connection, so that a request does not race with their closing it.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) type ActorClient = Client<Connector, Incoming>;

#[derive(Default)]
pub(super) struct Gate(Mutex<Option<(Arc<ActorClient>, TaskTracker)>>);

impl Gate {
    pub fn open(&self, link: Link) {
        // A new client each time: a checkpoint resets the connections of the last one.
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(Connector { link, opened: Instant::now() });
        *self.0.lock() = Some((client.into(), TaskTracker::new()));
    }

    /// Returns the requests that are still in flight.
    pub fn close(&self) -> TaskTracker {
        let in_flight = self.0.lock().take().map(|(_, in_flight)| in_flight).unwrap_or_default();
        in_flight.close();
        in_flight
    }

    /// Lets one request in. It is in flight until the token is dropped.
    pub fn admit(&self) -> Option<(Arc<ActorClient>, TaskTrackerToken)> {
        self.0.lock().as_ref().map(|(client, in_flight)| (client.clone(), in_flight.token()))
    }
}

#[derive(Clone)]
pub(super) struct Connector {
    link: Link,
    opened: Instant,
}

impl tower::Service<http::Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Uri) -> Self::Future {
        let Self { link, opened } = self.clone();
        async move {
            loop {
                match link.connect(ACTOR_PORT).await {
                    Err(error)
                        if error.kind() == io::ErrorKind::ConnectionRefused && opened.elapsed() < LISTEN_GRACE =>
                    {
                        tokio::time::sleep(Duration::from_millis(2)).await;
                    }
                    connected => return connected.map(TokioIo::new),
                }
            }
        }
        .boxed()
    }
}
