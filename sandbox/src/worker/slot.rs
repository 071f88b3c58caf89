//! One claim's life on the worker, as the rest of the worker sees it. One task runs its orders, one at a time.

use std::{sync::Arc, time::Duration};

use loam_proto::{
    node::{
        Booking, CaptureOrder, Claim, Launch, Report, Verdict, coordinator_client::CoordinatorClient, report::Condition,
    },
    v1::{ObjectRef, Resources},
};
use tokio::sync::{SetOnce, mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Worker, gate::Gate, tenant::Tenant};

pub(super) enum Order {
    Start(Box<Launch>),
    Capture(CaptureOrder),
    Reopen { generation: i32 },
}

pub(super) type Orders = mpsc::UnboundedReceiver<(Order, oneshot::Sender<Result<(), Status>>)>;

pub(super) struct Slot {
    pub claim: Claim,
    pub actor: ObjectRef,
    pub limits: Resources,
    pub gate: Gate,
    orders: mpsc::UnboundedSender<(Order, oneshot::Sender<Result<(), Status>>)>,
    stop: CancellationToken,
    /// The answer to every order, once the sandbox is dead.
    fate: SetOnce<Verdict>,
}

impl Slot {
    pub fn new(claim: Claim, booking: Booking) -> (Arc<Self>, Orders) {
        let (orders, received) = mpsc::unbounded_channel();
        let slot = Self {
            claim,
            actor: booking.actor.unwrap_or_default(),
            limits: booking.limits.unwrap_or_default(),
            gate: Gate::default(),
            orders,
            stop: CancellationToken::new(),
            fate: SetOnce::new(),
        };
        (Arc::new(slot), received)
    }

    /// The order is carried out even if the caller stops waiting.
    pub async fn order(&self, order: Order) -> Result<Verdict, Status> {
        let (done, outcome) = oneshot::channel();
        let _ = self.orders.send((order, done));
        match outcome.await {
            Ok(outcome) => outcome.map(|()| Verdict::DONE),
            Err(_) => Ok(self.fate.wait().await.clone()),
        }
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.fate.wait().await;
    }

    pub fn has_ended(&self) -> bool {
        self.fate.initialized()
    }

    /// Tells the servers of `condition`, and returns whether the claim still stands.
    pub async fn review(&self, worker: &Worker, condition: Option<Condition>) -> Result<bool, Status> {
        let report = Report { actor: Some(self.actor.clone()), claim: Some(self.claim), condition };
        Ok(worker.servers.call(|channel| async { CoordinatorClient::new(channel).review(report).await }).await?.current)
    }

    pub async fn host(self: Arc<Self>, worker: Arc<Worker>, orders: Orders) {
        // The sandbox is killed when this future ends or is dropped.
        let died = self.stop.run_until_cancelled(Tenant::new(&worker, &self).serve(orders)).await.flatten();
        self.gate.cut();
        let _ = worker.slots.closings.send(self.claim);
        let _ = self.fate.set(died.clone().map_or(Verdict::GONE, Verdict::died));

        if let Some(cause) = died {
            // The cause stays out of the log: it can quote the actor's output.
            tracing::warn!(atespace = self.actor.atespace, actor = self.actor.name, "an actor died");
            let report = async {
                while !matches!(self.review(&worker, Some(Condition::Died(cause.clone()))).await, Ok(false)) {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            };
            self.stop.run_until_cancelled(report).await;
        }
        worker.slots.remove(self.claim);
    }
}
