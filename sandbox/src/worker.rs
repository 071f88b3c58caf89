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
    convert::Infallible,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use loam_identity::{AnyOf, Credentials, Role};
use loam_proto::{
    chain,
    node::{Empty, Peer, WorkerInfo, report::Condition},
    v1::{ObjectRef, WorkerResources},
};
use tokio::{net::TcpListener, sync::watch};

use self::{lease::Lease, pool::Pool, slot::Slot, slots::Slots};
use crate::Driver;

const EVICT_AGAIN_AFTER: Duration = Duration::from_millis(500);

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

struct Worker {
    servers: AnyOf,
    lease: Lease,
    slots: Slots,
    pool: Pool,
    /// The only one that may give it orders.
    agent: String,
    /// The API has been told to drain this worker.
    drained: watch::Sender<bool>,
}

/// Serves until `stop`, then has its actors suspended.
pub async fn run(
    config: Config,
    driver: Arc<dyn Driver>,
    listener: TcpListener,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (id, starts) = count_start(&config.dir)?;
    let info = WorkerInfo {
        id,
        attempt: u64::from(starts) << 32,
        worker: Some(Peer { name: config.credentials.principal.name.to_string(), address: config.address }),
        agent: Some(config.agent.clone()),
        namespace: config.namespace,
        pool: config.pool,
        labels: config.labels,
        capacity: Some(config.capacity),
        runtime: Some(driver.runtime()),
    };
    let worker = Arc::new(Worker {
        servers: AnyOf::new(config.credentials.dial_any(Role::Server, &config.servers)),
        lease: Lease::default(),
        slots: Slots::new(config.capacity),
        pool: Pool::new(driver.clone()),
        agent: config.agent.name,
        drained: watch::Sender::new(false),
    });

    let until_stopped = async {
        tokio::select! {
            never = worker.drain_when_told() => match never {},
            () = stop => worker.evict_all().await,
        }
    };
    tokio::select! {
        never = loam_identity::serve(listener, config.credentials, ingress::service(worker.clone())) => match never {},
        never = lease::keep(&worker, &info) => match never {},
        () = until_stopped => {}
    }
    worker.slots.stop_all().await;
    worker.pool.close();
    lease::give_up(&worker, &info).await;
    driver.settle().await;
    Ok(())
}

impl Worker {
    async fn drain_when_told(&self) -> Infallible {
        let mut drained = self.drained.subscribe();
        loop {
            let _ = drained.wait_for(|&drained| drained).await;
            self.evict_all().await;
            let _ = drained.wait_for(|&drained| !drained).await;
            self.slots.reopen();
        }
    }

    /// It takes no more actors either.
    async fn evict_all(&self) {
        join_all(self.slots.drain().into_iter().map(|slot| self.evict(slot))).await;
    }

    /// Never gives an actor up. Whoever has lost patience can kill the worker.
    async fn evict(&self, slot: Arc<Slot>) {
        loop {
            match slot.review(self, Some(Condition::Leaving(Empty {}))).await {
                Ok(false) => return,
                Ok(true) => {}
                Err(error) => {
                    let ObjectRef { atespace, name } = &slot.actor;
                    tracing::warn!("cannot suspend {atespace}/{name} yet: {}", chain(&error));
                }
            }
            tokio::time::sleep(EVICT_AGAIN_AFTER).await;
        }
    }
}

/// The worker's id, and how often it has been started. Both live as long as its directory, so that a restarted worker
/// replaces its earlier self at once.
fn count_start(dir: &Path) -> io::Result<(String, u32)> {
    let file = dir.join("id");
    let text = if file.try_exists()? { fs_err::read_to_string(&file)? } else { String::new() };
    let kept = text.split_once(' ').and_then(|(id, starts)| Some((id.parse().ok()?, starts.parse::<u32>().ok()?)));
    let (id, starts) = kept.unwrap_or_else(|| (uuid::Uuid::new_v4(), 0));
    fs_err::write(file, format!("{id} {}", starts + 1))?;
    Ok((id.to_string(), starts + 1))
}
