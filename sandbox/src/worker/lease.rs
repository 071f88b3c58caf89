//! The worker's right to run actors.
//!
//! The worker counts its lease from when it asked, and the leader from when it answered. So the worker has always
//! stopped serving before the leader can give its actors to another.

use std::{convert::Infallible, time::Duration};

use loam_proto::{
    chain,
    node::{Renewal, WorkerInfo, coordinator_client::CoordinatorClient},
};
use rustix::time::{ClockId, clock_gettime};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::{Code, Status, transport::Channel};

use super::Worker;

type Client = CoordinatorClient<Channel>;

const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(50);
/// Leaves time to try every server before the lease ends.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Lease(watch::Sender<Term>);

#[derive(Clone, Copy, Default)]
struct Term {
    epoch: u64,
    ends: Duration,
}

/// Unlike the monotonic clock, this one runs on while the host is suspended.
fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or(Duration::MAX)
}

impl Lease {
    pub fn is_held(&self, epoch: u64) -> bool {
        let term = *self.0.borrow();
        term.epoch == epoch && now() < term.ends
    }

    /// Resolves once `is_held(epoch)` is `held`.
    pub async fn becomes(&self, epoch: u64, held: bool) {
        let mut terms = self.0.subscribe();
        while self.is_held(epoch) != held {
            if held {
                let _ = terms.changed().await;
            } else {
                let ends = terms.borrow().ends;
                sleep(ends.saturating_sub(now())).await;
            }
        }
    }
}

fn renewal(worker: &Worker, info: &WorkerInfo) -> Renewal {
    let (allocated, draining) = worker.slots.load();
    Renewal {
        id: info.id.clone(),
        epoch: worker.lease.0.borrow().epoch,
        allocated: Some(allocated),
        draining,
        ..Default::default()
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(|_| Err(Status::unavailable("no answer in time")))
}

/// Registers, renews, and registers again whenever the epoch has been revoked.
pub(super) async fn keep(worker: &Worker, info: &WorkerInfo) -> Infallible {
    let (mut info, mut complained) = (info.clone(), false);
    loop {
        let (asked, renewal) = (now(), renewal(worker, &info));
        let registered = renewal.epoch != 0;
        info.attempt += u64::from(!registered);
        let ask = async |mut server: Client| {
            if registered { server.renew(renewal).await } else { server.register(info.clone()).await }
        };
        match worker.servers.call(|channel| in_time(ask(Client::new(channel)))).await {
            Ok(granted) => {
                worker
                    .lease
                    .0
                    .send_replace(Term { epoch: granted.epoch, ends: asked + Duration::from_millis(granted.millis) });
                worker.drained.send_if_modified(|drained| std::mem::replace(drained, granted.drain) != granted.drain);
                if !registered || std::mem::take(&mut complained) {
                    tracing::info!(epoch = granted.epoch, "holding a lease");
                }
                // The scheduler hears of a change in load at once.
                let _ = timeout(RENEW_EVERY, async { tokio::join!(worker.slots.changed(), sleep(RETRY_AFTER)) }).await;
            }
            Err(revoked) if revoked.code() == Code::NotFound => {
                tracing::warn!("the epoch was revoked; destroying its sandboxes");
                worker.lease.0.send_replace(Term::default());
                worker.slots.stop_all().await;
            }
            Err(error) => {
                if registered && !std::mem::replace(&mut complained, true) {
                    tracing::warn!(error = chain(&error), "cannot renew the lease");
                }
                sleep(RETRY_AFTER).await;
            }
        }
    }
}

/// Saves the servers from waiting out the lease. They will anyway if this fails.
pub(super) async fn give_up(worker: &Worker, info: &WorkerInfo) {
    let _ =
        worker.servers.call(|channel| in_time(async { Client::new(channel).leave(renewal(worker, info)).await })).await;
}
