//! The one way in to an actor. While it is closed nothing is delivered, and what was let in before can be waited for.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use hyper::body::Incoming;
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioTimer},
};
use parking_lot::Mutex;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::connection::Connector;
use crate::Link;

/// Shorter than common servers keep an idle connection, so that a request does not race with their closing it.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

pub(super) type ActorClient = Client<Connector, Incoming>;

#[derive(Default)]
pub(super) struct Gate {
    open: Mutex<Option<(Arc<ActorClient>, TaskTracker)>>,
    cut: CancellationToken,
}

impl Gate {
    pub fn open(&self, link: Link) {
        let in_flight = TaskTracker::new();
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(Connector { link, opened: Instant::now(), tracker: in_flight.clone(), cut: self.cut.clone() });
        *self.open.lock() = Some((client.into(), in_flight));
    }

    /// Returns the requests and connections that are still in flight.
    pub fn close(&self) -> TaskTracker {
        let in_flight = self.open.lock().take().map(|(_, in_flight)| in_flight).unwrap_or_default();
        in_flight.close();
        in_flight
    }

    /// Closes for good, and fails what is in flight. A sandbox that is killed sends no reset.
    pub fn cut(&self) {
        self.close();
        self.cut.cancel();
    }

    /// Lets one request in. It is in flight until the token is dropped.
    pub fn admit(&self) -> Option<(Arc<ActorClient>, TaskTrackerToken)> {
        self.open.lock().as_ref().map(|(client, in_flight)| (client.clone(), in_flight.token()))
    }
}
