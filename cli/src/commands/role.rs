//! The long-running roles. `loam up` starts them as its children.

mod agent;
mod router;
mod server;
mod worker;

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use futures::FutureExt;
use loam_identity::{CredentialFiles, Credentials};
use loam_proto::node::Peer;
use tokio::net::TcpListener;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use self::{agent::Agent, router::Router, server::Server, worker::Worker};
use crate::signals::StopSignals;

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
struct Servers {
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

impl Servers {
    /// Has them renew this role's certificate, for as long as it runs.
    fn renew(&self, credentials: &Credentials) -> Result<()> {
        let again = "get a token with `loam admin join-token`, and run `loam join`";
        anyhow::ensure!(
            credentials.certificate().expires > std::time::SystemTime::now(),
            "the certificate has expired; {again}"
        );
        let (credentials, servers) = (credentials.clone(), self.servers.clone());
        tokio::spawn(async move { credentials.keep_fresh(&servers).await });
        Ok(())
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
