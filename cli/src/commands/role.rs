//! The long-running roles. `loam up` starts them as its children.

use std::{convert::Infallible, net::SocketAddr, path::PathBuf, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, Subcommand, value_parser};
use futures::FutureExt;
use loam_identity::{CredentialFiles, Credentials};
use loam_proto::{node::Peer, v1::WorkerResources};
use loam_sandbox::{gvisor::Gvisor, worker};
use loam_snapshot::Bucket;
use loam_statestore::{EngineKind, Store, Tuning};
use tokio::net::TcpListener;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use super::{RunscOption, label};
use crate::{
    backups::{self, ScheduleOptions},
    local, prerequisites,
    signals::StopSignals,
};

#[derive(Subcommand)]
pub(super) enum Role {
    /// (role) Serve the API, as one member of the state store
    Server(Box<Server>),
    /// (role) Keep a node's images and snapshots
    Agent(Agent),
    /// (role) Host sandboxes
    Worker(Worker),
    /// (role) Wake actors and pass requests to them
    Router(Router),
}

#[derive(Args)]
struct Process {
    /// Holds this role's ca.crt, tls.crt and tls.key; the certificate gives it its name
    #[arg(long, value_name = "DIR")]
    tls: PathBuf,
    /// The address to serve on
    #[arg(long, value_name = "IP:PORT")]
    listen: SocketAddr,
    /// Exit at once when standard input closes, as it does when the parent dies
    #[arg(long)]
    supervised: bool,
    /// What to log, such as debug or info,openraft=warn
    #[arg(long, env = "LOAM_LOG", default_value = "info,openraft=off,lsm_tree=warn", value_name = "FILTER")]
    log: Targets,
}

#[derive(Args)]
pub(super) struct Server {
    #[command(flatten)]
    process: Process,
    /// Where this member keeps its log and state
    #[arg(long)]
    dir: PathBuf,
    /// This server and the others; those named at a cluster's first start found it, and a later one joins through them
    #[arg(long, required = true, value_name = "NAME=HOST:PORT", value_parser = peer, value_delimiter = ',')]
    peers: Vec<Peer>,
    /// A directory that all servers share and that outlives their disks; it lets the cluster be founded only once
    #[arg(long, value_name = "DIR")]
    founding: PathBuf,
    /// The cluster's snapshot location: a directory or URL
    #[arg(long, value_name = "URL")]
    snapshots: String,
    /// How long a worker may go unheard before its actors are given up
    #[arg(long, default_value_t = 10, value_name = "SECONDS", value_parser = value_parser!(u64).range(3..=3600))]
    lease: u64,
    /// What keeps the applied state: fjall or sled
    #[arg(long, default_value_t)]
    engine: EngineKind,
    /// The replicas of a range are spread over zones
    #[arg(long, default_value = "", hide_default_value = true)]
    zone: String,
    /// How many replicas each range has; give every server the same
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = value_parser!(u8).range(1..=9))]
    replicas: u8,
    /// How many entries a range logs between two Raft snapshots
    #[arg(long, default_value_t = Tuning::default().snapshot_every, value_name = "ENTRIES", value_parser = value_parser!(u64).range(2..))]
    snapshot_every: u64,
    /// A larger range is split
    #[arg(long, default_value_t = Tuning::default().split_bytes >> 20, value_name = "MIB", value_parser = value_parser!(u64).range(1..1 << 30))]
    split_size: u64,
    /// With less free disk, writes are refused
    #[arg(long, default_value_t = Tuning::default().min_free_bytes >> 20, value_name = "MIB", value_parser = value_parser!(u64).range(..1 << 30))]
    min_free: u64,
    /// If this server founds a cluster, that starts from this backup; give every founder the same
    #[arg(long, value_name = "URL", requires = "backup_key")]
    restore: Option<String>,
    #[command(flatten)]
    backups: ScheduleOptions,
}

#[derive(Args)]
pub(super) struct Agent {
    #[command(flatten)]
    process: Process,
    /// Where to keep images and snapshots; the node's workers must see it at the same path
    #[arg(long)]
    dir: PathBuf,
    /// The cluster's snapshot location: a directory or URL
    #[arg(long, value_name = "URL")]
    snapshots: String,
    /// How much disk the node's copies of snapshots may take
    #[arg(long, default_value_t = 4096, value_name = "MIB")]
    cache: u32,
}

#[derive(Args)]
pub(super) struct Worker {
    #[command(flatten)]
    process: Process,
    /// Where to keep this worker's id and sandboxes
    #[arg(long)]
    dir: PathBuf,
    /// The servers' addresses
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    servers: Vec<String>,
    /// The agent of this worker's node
    #[arg(long, value_name = "NAME=HOST:PORT", value_parser = peer)]
    agent: Peer,
    /// A label for selectors to match
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// The CPU that its actors' limits may add up to
    #[arg(long, value_name = "MILLICORES")]
    cpu: i64,
    /// The memory that its actors' limits may add up to
    #[arg(long, value_name = "BYTES")]
    memory: i64,
    /// The most actors that it runs at once
    #[arg(long)]
    actors: i32,
    #[command(flatten)]
    runsc: RunscOption,
}

#[derive(Args)]
pub(super) struct Router {
    #[command(flatten)]
    process: Process,
    /// The servers' addresses
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    servers: Vec<String>,
}

fn peer(text: &str) -> Result<Peer> {
    let (name, address) = text.split_once('=').context("expected NAME=HOST:PORT")?;
    Ok(Peer { name: name.parse::<loam_proto::Name>()?.to_string(), address: address.into() })
}

impl Process {
    async fn start(&self) -> Result<(Credentials, TcpListener)> {
        let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        tracing_subscriber::registry().with(lines).with(self.log.clone()).init();
        if self.supervised {
            std::thread::spawn(|| {
                let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
                std::process::exit(1);
            });
        }
        // An image's files must get the same modes on every node.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        // Each sandbox and each connection holds descriptors, and the usual soft limit is 1024.
        let files = rustix::process::Resource::Nofile;
        let limit = rustix::process::getrlimit(files);
        rustix::process::setrlimit(files, rustix::process::Rlimit { current: limit.maximum, ..limit })?;
        Ok((CredentialFiles::in_dir(&self.tls).load()?, loam_identity::listen(self.listen).await?))
    }
}

impl Role {
    pub async fn run(self) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        // Agents and routers have nothing to put away first.
        let serving = match self {
            Self::Worker(worker) => return worker.serve(signals.next()).await,
            Self::Server(server) => return server.serve(signals.next()).await,
            Self::Agent(agent) => agent.serve().boxed_local(),
            Self::Router(router) => router.serve().boxed_local(),
        };
        tokio::select! {
            Err(error) = serving => Err(error),
            () = signals.next() => Ok(()),
        }
    }
}

impl Server {
    async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (credentials, listener) = self.process.start().await?;
        let (bucket, mut stop) = (Bucket::open(&self.snapshots)?, pin!(stop));
        let config = loam_statestore::Config {
            dir: self.dir,
            credentials: credentials.clone(),
            servers: self.peers,
            founding: self.founding,
            zone: self.zone,
            engine: self.engine,
            tuning: Tuning {
                replicas: self.replicas.into(),
                snapshot_every: self.snapshot_every,
                split_bytes: self.split_size << 20,
                min_free_bytes: self.min_free << 20,
                ..Tuning::default()
            },
        };
        let seed = match self.restore.as_ref().zip(self.backups.backup_key.as_ref()) {
            Some((location, key)) if !Store::is_founded(&config.dir) => {
                Some(backups::at(location, key)?.read().await?.1)
            }
            _ => None,
        };
        let backups = self.backups.schedule()?;
        let store = tokio::select! {
            store = Store::open_from(config, seed) => store?,
            () = &mut stop => return Ok(()),
        };
        let lease = Duration::from_secs(self.lease);
        let serving = tokio::spawn(loam_apiserver::run(
            loam_apiserver::Config { credentials, store: store.clone(), bucket, lease, backups },
            listener,
        ));
        tokio::select! {
            failure = serving => Err(failure?).context("the state store has stopped"),
            () = stop.then(|()| store.hand_over()) => Ok(()),
        }
    }
}

impl Agent {
    async fn serve(self) -> Result<Infallible> {
        let (credentials, listener) = self.process.start().await?;
        let (dir, bucket) = (std::path::absolute(self.dir)?, Bucket::open(&self.snapshots)?);
        let config = loam_agent::Config { credentials, dir, bucket, cache_bytes: u64::from(self.cache) << 20 };
        Ok(loam_agent::run(config, listener).await?)
    }
}

impl Worker {
    async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (credentials, listener) = self.process.start().await?;
        prerequisites::root().and_then(|()| prerequisites::helpers())?;
        let (runsc, dir) = (prerequisites::runsc(self.runsc.runsc.as_deref()).await?, std::path::absolute(self.dir)?);
        // Registering under this directory's id ends the claims of whoever had it before.
        let _lock = local::lock(&dir)?.with_context(|| format!("another worker is using {}", dir.display()))?;
        let driver = Arc::new(Gvisor::new(runsc, dir.join("sandboxes"))?);
        let config = worker::Config {
            credentials,
            dir,
            address: listener.local_addr()?.to_string(),
            servers: self.servers,
            agent: self.agent,
            namespace: "local".into(),
            pool: "default".into(),
            labels: self.label.into_iter().collect(),
            capacity: WorkerResources { cpu_millicores: self.cpu, memory_bytes: self.memory, actors: self.actors },
        };
        Ok(worker::run(config, driver, listener, stop).await?)
    }
}

impl Router {
    async fn serve(self) -> Result<Infallible> {
        let (credentials, listener) = self.process.start().await?;
        Ok(loam_router::run(credentials, &self.servers, listener).await)
    }
}
