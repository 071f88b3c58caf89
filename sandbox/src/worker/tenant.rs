//! What happens to a claim's sandbox: start, capture, reopen, and freeze while the lease is out.

use std::{future::pending, io, path::Path, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use loam_proto::node::{CaptureOrder, Launch};
use tokio::time::{sleep, timeout};
use tonic::Status;

use super::{
    Worker, probe,
    slot::{Order, Orders, Slot},
    volumes,
};
use crate::Sandbox;

/// How long requests in flight get to finish before a suspend cuts them.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);
/// A claim that has waited this long for an order asks whether it still stands: its leader may have died.
const REVIEW_AFTER: Duration = Duration::from_secs(5);
/// A sandbox that dies fails the call in progress before it is seen to have ended.
const DEATH_GRACE: Duration = Duration::from_millis(200);

pub(super) struct Tenant<'a> {
    worker: &'a Worker,
    slot: &'a Slot,
    stage: Stage,
    sandbox: Option<Box<dyn Sandbox>>,
    ended: BoxFuture<'static, String>,
    paused: bool,
    /// The latest suspend that was ordered or given up.
    generation: i32,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Reserved,
    Open,
    Captured,
    /// The start failed, and only a stop can follow.
    Failed,
}

enum Failure {
    /// The actor's own program is at fault.
    Died(String),
    Refused(Status),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Refused(Status::internal(error.to_string()))
    }
}

fn out_of_turn() -> Failure {
    Failure::Refused(Status::aborted("a later order has overtaken this one"))
}

/// There is no telling whether it is paused, so it can never be used again.
fn hung(error: &io::Error) -> Failure {
    Failure::Died(format!("its sandbox stopped answering: {error}"))
}

async fn in_time<T>(limit: Duration, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, call).await?
}

impl<'a> Tenant<'a> {
    pub fn new(worker: &'a Worker, slot: &'a Slot) -> Self {
        Self {
            worker,
            slot,
            stage: Stage::Reserved,
            sandbox: None,
            ended: pending().boxed(),
            paused: false,
            generation: 0,
        }
    }

    /// Returns the cause if the actor died, and `None` if the claim was found to have ended.
    pub async fn serve(mut self, mut orders: Orders) -> Option<String> {
        let (worker, slot) = (self.worker, self.slot);
        loop {
            let open = self.stage == Stage::Open;
            let review = async {
                sleep(REVIEW_AFTER).await;
                slot.review(worker, None).await
            };
            tokio::select! {
                biased;
                cause = &mut self.ended => return Some(cause),
                // Pauses an open sandbox when the lease runs out, and resumes it when the lease is back.
                () = worker.lease.becomes(slot.claim.epoch, self.paused), if open => {
                    if let Err(error) = self.set_paused(!self.paused).await {
                        return Some(format!("its sandbox stopped answering: {error}"));
                    }
                }
                order = orders.recv() => {
                    let (order, done) = order?;
                    let _ = match self.obey(order).await {
                        Ok(()) => done.send(Ok(())),
                        Err(Failure::Refused(status)) => done.send(Err(status)),
                        Err(Failure::Died(cause)) => return Some(cause),
                    };
                }
                current = review, if !open => if matches!(current, Ok(false)) {
                    return None;
                },
            }
        }
    }

    async fn obey(&mut self, order: Order) -> Result<(), Failure> {
        match (order, self.stage) {
            (Order::Start(launch), Stage::Reserved) => {
                self.stage = Stage::Failed;
                self.start(*launch).await
            }
            (Order::Start(_), Stage::Open) => Ok(()),
            (Order::Capture(order), Stage::Open) if order.generation > self.generation => self.capture(order).await,
            (Order::Capture(order), Stage::Captured) if order.generation >= self.generation => {
                self.capture(order).await
            }
            (Order::Reopen { generation }, Stage::Open | Stage::Captured) if generation >= self.generation => {
                self.generation = generation;
                self.open().await
            }
            _ => Err(out_of_turn()),
        }
    }

    async fn start(&mut self, launch: Launch) -> Result<(), Failure> {
        let (spec, patience) = (launch.spec.unwrap_or_default(), self.patience());
        let sandbox = self.sandbox.insert(in_time(patience, self.worker.pool.take(&spec)).await?);
        let saved = Path::new(&launch.saved);
        if !launch.saved.is_empty() && !spec.mounts.is_empty() {
            volumes::unpack(saved, sandbox.volumes()).await?;
        }
        if launch.memory {
            in_time(patience, sandbox.restore(saved)).await?;
        } else {
            in_time(patience, sandbox.boot())
                .await
                .map_err(|error| Failure::Died(format!("it did not start: {error}")))?;
        }
        self.ended = sandbox.ended();
        if let Some(probe) = launch.probe {
            tokio::select! {
                cause = &mut self.ended => return Err(Failure::Died(cause)),
                ready = probe::wait(sandbox.link(), probe) => ready.map_err(Failure::Died)?,
            }
        }
        self.worker.pool.refill(spec);
        self.open().await
    }

    async fn capture(&mut self, order: CaptureOrder) -> Result<(), Failure> {
        (self.stage, self.generation) = (Stage::Captured, order.generation);
        let in_flight = self.slot.gate.close();
        let _ = self.worker.slots.closings.send(self.slot.claim);
        tokio::select! {
            _ = timeout(DRAIN_TIMEOUT, in_flight.wait()) => {}
            () = self.worker.lease.becomes(self.slot.claim.epoch, false) => {}
        }

        let into = Path::new(&order.into);
        let saved = async {
            self.set_paused(true).await?;
            let sandbox = self.sandbox()?;
            if order.memory {
                in_time(self.patience(), sandbox.checkpoint(into)).await?;
            }
            // After the checkpoint, which flushes what the sandbox has cached.
            volumes::pack(sandbox.volumes(), into).await
        };
        match saved.await {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(hung(&error)),
            Err(error) => Err(timeout(DEATH_GRACE, &mut self.ended).await.map_or_else(|_| error.into(), Failure::Died)),
        }
    }

    async fn open(&mut self) -> Result<(), Failure> {
        if !self.worker.lease.is_held(self.slot.claim.epoch) {
            return Err(Failure::Refused(Status::unavailable("the worker has no lease")));
        }
        self.set_paused(false).await.map_err(|error| hung(&error))?;
        if self.stage != Stage::Open {
            self.slot.gate.open(self.sandbox()?.link());
            self.stage = Stage::Open;
        }
        Ok(())
    }

    async fn set_paused(&mut self, paused: bool) -> io::Result<()> {
        if paused != self.paused {
            let sandbox = self.sandbox()?;
            in_time(self.patience(), if paused { sandbox.pause() } else { sandbox.resume() }).await?;
            self.paused = paused;
        }
        Ok(())
    }

    /// How long a call to the sandbox may take. Saving and restoring grow with its memory.
    fn patience(&self) -> Duration {
        Duration::from_secs(60 + (self.slot.limits.memory_bytes.unsigned_abs() >> 26))
    }

    fn sandbox(&self) -> io::Result<&dyn Sandbox> {
        self.sandbox.as_deref().ok_or_else(|| io::Error::other("the claim has no sandbox"))
    }
}
