//! The clients. Every host runs one of each workload for each of three partitions, on a thread inside its namespace.
//!
//! The clients of one partition take their turns at the same instants, so that they collide even at a pace that a
//! debug build can bear on a small machine.

mod actors;
mod append;
mod client;
mod map;
mod watch;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::ValueEnum;
use futures::future::try_join_all;
use itertools::{Itertools, iproduct};
use loam_identity::{Credentials, Role};
use loam_proto::Name;
use loam_statestore::Store;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use self::client::Client;
use crate::{
    cluster::{Cluster, Host},
    history::History,
    options::{Options, spelling},
    tool::eventually,
};

/// Names that begin so lie in different ranges from the start.
const LANES: [&str; 3] = ["c", "m", "w"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Workload {
    /// Get, put and compare-and-swap on one key
    Register,
    /// Unguarded writes of unique keys
    Append,
    /// Guarded writes to several keys, read back by one scan
    Txn,
    /// Paged scans, among inserts and deletions
    List,
    /// Readers that follow appends, pause and resume
    Watch,
    /// Create, get and delete of atespaces and actors, through the public API
    Actors,
}

impl Workload {
    pub fn partitions(self) -> [Name; 3] {
        LANES.map(|lane| format!("{lane}-{}", spelling(&self)).parse().expect("these are valid names"))
    }
}

/// What all clients share.
struct Shared {
    seed: u64,
    pace: Duration,
    workloads: Vec<Workload>,
    credentials: Credentials,
    addresses: Vec<String>,
    history: Arc<History>,
    stop: CancellationToken,
}

/// One host's connections.
struct Site {
    host: Host,
    store: Store,
    api: Channel,
    shared: Arc<Shared>,
}

pub struct Clients {
    hub: Site,
    ends: Vec<oneshot::Receiver<Result<()>>>,
}

impl Clients {
    pub async fn start(cluster: &Cluster, options: &Options, history: Arc<History>) -> Result<Self> {
        let shared = Arc::new(Shared {
            seed: options.seed,
            pace: Duration::from_millis(options.pace),
            workloads: options.workloads.iter().copied().unique().collect(),
            credentials: cluster.credentials.clone(),
            addresses: cluster.hosts().into_iter().map(Host::address).collect(),
            history,
            stop: CancellationToken::new(),
        });
        let hub = Site::connect(Host::HUB, shared.clone()).await?;
        if shared.workloads.contains(&Workload::Actors) {
            eventually("the actors' template", async || actors::create_template(&hub.api).await).await?;
        }
        let spawn = |host: Host| {
            let (shared, (report, end)) = (shared.clone(), oneshot::channel());
            let work = move || {
                host.enter()?;
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                runtime.block_on(async { Site::connect(host, shared).await?.work().await })
            };
            std::thread::spawn(move || report.send(work().with_context(|| format!("a client on {host} failed"))));
            end
        };
        Ok(Self { ends: cluster.hosts().into_iter().chain([Host::HUB]).map(spawn).collect(), hub })
    }

    /// Lets every call in flight end.
    pub async fn stop(&mut self) -> Result<()> {
        self.hub.shared.stop.cancel();
        let mut outcome = Ok(());
        for end in self.ends.drain(..) {
            outcome = outcome.and(end.await.context("a client panicked").flatten());
        }
        outcome
    }

    /// Reads all that was ever written, so that the check notices if any of it is gone.
    pub async fn read_back(&self) -> Result<()> {
        let reads = self.hub.clients(Duty::ReadBack).map(async |mut client| match client.workload {
            Workload::Register | Workload::Txn | Workload::List => map::read_back(&mut client).await,
            Workload::Append | Workload::Watch => append::read_back(&mut client).await,
            Workload::Actors => actors::read_back(&mut client).await,
        });
        try_join_all(reads).await.map(drop)
    }
}

#[derive(Clone, Copy)]
enum Duty {
    Write,
    /// A client that only reads never hangs on a write, so it keeps asking a leader that has been cut off.
    Read,
    ReadBack,
}

impl Site {
    async fn connect(host: Host, shared: Arc<Shared>) -> Result<Self> {
        let connect = async || Ok(Store::connect(&shared.credentials, &shared.addresses).await?);
        let store = eventually("a connection to the store", connect).await?;
        let servers = if host == Host::HUB { shared.addresses.clone() } else { vec![host.address()] };
        Ok(Self { host, store, api: shared.credentials.dial_any(Role::Server, &servers).channel(), shared })
    }

    fn clients(&self, duty: Duty) -> impl Iterator<Item = Client<'_>> {
        let clients = iproduct!(&self.shared.workloads, 0..LANES.len());
        clients.map(move |(workload, lane)| Client::new(self, *workload, lane, duty))
    }

    async fn work(&self) -> Result<()> {
        let writers = self.clients(Duty::Write).map(async |mut client| match client.workload {
            Workload::Register => map::register(&mut client).await,
            Workload::Txn => map::txn(&mut client).await,
            Workload::List => map::list(&mut client).await,
            Workload::Append | Workload::Watch => append::write(&mut client).await,
            Workload::Actors => actors::churn(&mut client).await,
        });
        let readers = self.clients(Duty::Read).map(async |mut client| match client.workload {
            Workload::Register => map::read(&mut client).await,
            Workload::Append => append::read(&mut client).await,
            Workload::Watch => watch::follow(&mut client).await,
            Workload::Txn | Workload::List | Workload::Actors => Ok(()),
        });
        tokio::try_join!(try_join_all(writers), try_join_all(readers)).map(drop)
    }
}
