//! The worker: hosts the sandboxes of the claims that it has minted, for as long as its lease lasts.
//!
//! A claim is minted with its slot and names nothing else. Once the slot is gone, every order for that claim is
//! answered "gone", so an order that arrives late can never start a second copy of an actor.

mod connection;
mod gate;
mod ingress;
mod lease;
mod pool;
mod probe;
mod service;
mod slot;
mod slots;
mod tenant;
mod volumes;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use loam_identity::{Credentials, Role};
use loam_proto::{
    chain,
    node::{Empty, Peer, WorkerInfo, coordinator_client::CoordinatorClient, report::Condition},
    v1::WorkerResources,
};
use tokio::{net::TcpListener, time::timeout};
use tonic::{Code, transport::Channel};

use self::{lease::Lease, pool::Pool, slot::Slot, slots::Slots};
use crate::Driver;

/// How long a worker that was told to stop tries to have each actor suspended.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Config {
    /// The name on them is this worker's name.
    pub credentials: Credentials,
    pub dir: PathBuf,
    /// Where others reach this worker.
    pub address: String,
    pub servers: Vec<String>,
    pub agent: Peer,
    pub namespace: String,
    pub pool: String,
    pub labels: BTreeMap<String, String>,
    pub capacity: WorkerResources,
}

#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("could not suspend {}", .0.join("; nor "))]
    ActorsLost(Vec<String>),
}

struct Worker {
    coordinator: CoordinatorClient<Channel>,
    lease: Lease,
    slots: Slots,
    pool: Pool,
}

/// Serves until `stop`, then has its actors suspended.
pub async fn run(
    config: Config,
    driver: Arc<dyn Driver>,
    listener: TcpListener,
    stop: impl Future<Output = ()>,
) -> Result<(), WorkerError> {
    let info = WorkerInfo {
        id: own_id(&config.dir)?,
        worker: Some(Peer { name: config.credentials.principal.name.to_string(), address: config.address }),
        agent: Some(config.agent),
        namespace: config.namespace,
        pool: config.pool,
        labels: config.labels,
        capacity: Some(config.capacity),
        runtime: Some(driver.runtime()),
    };
    let worker = Arc::new(Worker {
        coordinator: CoordinatorClient::new(config.credentials.dial_any(Role::Server, &config.servers).channel()),
        lease: Lease::default(),
        slots: Slots::new(config.capacity),
        pool: Pool::new(driver.clone()),
    });

    let lost = tokio::select! {
        never = loam_identity::serve(listener, config.credentials, ingress::service(worker.clone())) => match never {},
        never = lease::keep(&worker, &info) => match never {},
        lost = async { stop.await; worker.evict_all().await } => lost,
    };
    worker.slots.stop_all().await;
    worker.pool.close();
    lease::give_up(&worker, &info).await;
    driver.settle().await;
    if lost.is_empty() { Ok(()) } else { Err(WorkerError::ActorsLost(lost)) }
}

impl Worker {
    /// Returns each actor that could not be suspended, with the cause.
    async fn evict_all(&self) -> Vec<String> {
        let evictions = self.slots.drain().into_iter().map(|slot| async move {
            let evicted = timeout(EVICTION_TIMEOUT, self.evict(&slot)).await;
            let cause = evicted.unwrap_or_else(|_| Err("the servers did not answer in time".into())).err()?;
            Some(format!("{}/{}: {cause}", slot.actor.atespace, slot.actor.name))
        });
        join_all(evictions).await.into_iter().flatten().collect()
    }

    async fn evict(&self, slot: &Slot) -> Result<(), String> {
        loop {
            match slot.review(self, Some(Condition::Leaving(Empty {}))).await {
                Ok(false) => return Ok(()),
                Err(refused) if refused.code() == Code::FailedPrecondition => return Err(chain(&refused)),
                Ok(true) | Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }
}

/// Lives as long as the worker's directory, so that a restarted worker replaces its earlier self at once.
fn own_id(dir: &Path) -> io::Result<String> {
    let file = dir.join("id");
    let kept = if file.try_exists()? { fs_err::read_to_string(&file)?.parse().ok() } else { None };
    let id = kept.unwrap_or_else(uuid::Uuid::new_v4).to_string();
    fs_err::write(file, &id)?;
    Ok(id)
}
