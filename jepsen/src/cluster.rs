//! The servers under test, and the admin's view of them.

pub mod clock;
mod disk;
pub mod health;
mod network;
mod server;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use itertools::Itertools;
use loam_identity::{Authority, Credentials, Role, Subject};
use loam_proto::{
    Name,
    loam::{ClusterStatus, GetClusterStatusRequest, loam_client::LoamClient},
};
use loam_statestore::{AdminError, Key, Store, StoreError, Table, Txn};
use tokio::time::timeout;

use self::network::Network;
pub use self::{
    network::{Cut, Host},
    server::Server,
};
use crate::{isolate::SCRATCH, options::Options, tool::eventually};

const PROBES: Table = Table::new(47);

pub struct Cluster {
    pub network: Network,
    pub credentials: Credentials,
    /// A client on the hub.
    pub store: Store,
    /// The hosts whose servers belong to the cluster. One more host stands by, with an empty disk.
    pub members: Vec<Host>,
    pub engine: String,
    servers: Vec<Server>,
}

impl Cluster {
    pub async fn start(options: &Options, out: &Path) -> Result<Self> {
        let scratch = Path::new(SCRATCH);
        let hosts = (0..=options.servers).map(Host).collect_vec();
        let members = (0..options.servers).map(Host).collect_vec();
        let network = Network::create(&hosts)?;
        let authority = Authority::open(&scratch.join("ca.pem"))?;
        let admin = Subject::new(Role::User, "admin".parse()?);
        let credentials = authority.issue(&admin, &scratch.join("admin"))?.load()?;

        let servers = hosts.iter().map(|host| Server::create(*host, &members, &authority, options, out));
        let mut servers: Vec<_> = servers.try_collect()?;
        servers.iter_mut().take(members.len()).try_for_each(Server::start)?;
        let addresses = hosts.iter().map(|host| host.address()).collect_vec();
        let store =
            eventually("the cluster to be founded", async || Ok(Store::connect(&credentials, &addresses).await?));
        let store = store.await.with_context(|| format!("server-0 last said: {}", servers[0].last_words()))?;
        let mut cluster = Self { network, credentials, store, members, engine: options.engine.clone(), servers };
        cluster.converge().await?;
        Ok(cluster)
    }

    pub fn hosts(&self) -> Vec<Host> {
        self.servers.iter().map(|server| server.host).collect()
    }

    pub fn server(&mut self, host: Host) -> &mut Server {
        &mut self.servers[usize::from(host.0)]
    }

    pub fn others(&self, host: Host) -> Vec<Host> {
        self.members.iter().copied().filter(|member| *member != host).collect()
    }

    pub fn named(&self, name: &str) -> Result<Host> {
        let found = self.members.iter().copied().find(|member| member.to_string() == name);
        found.with_context(|| format!("no member is called {name:?}"))
    }

    pub fn note(&self, line: &str) -> Result<()> {
        self.servers.iter().try_for_each(|server| server.note(line))
    }

    pub fn ensure_no_crash(&mut self) -> Result<()> {
        self.servers.iter_mut().try_for_each(Server::ensure_no_crash)
    }

    pub fn start_members(&mut self) -> Result<()> {
        self.members.clone().into_iter().try_for_each(|member| self.server(member).start())
    }

    pub async fn stop(&mut self) -> Result<()> {
        for server in &mut self.servers {
            server.kill_if_running().await?;
        }
        Ok(())
    }

    /// Waits until all members agree that all is well, and returns what they see.
    pub async fn converge(&mut self) -> Result<ClusterStatus> {
        let names = self.members.iter().map(Host::to_string).collect_vec();
        let view = eventually("the cluster to converge", async || {
            // A crash ends the wait at once.
            if let Err(crash) = self.ensure_no_crash() {
                return Ok(Err(crash));
            }
            let mut views = try_join_all(self.members.iter().map(|member| self.view_of(*member))).await?;
            health::converged(&views, &names)?;
            Ok(views.pop().context("there are no members"))
        });
        view.await?
    }

    async fn view_of(&self, host: Host) -> Result<ClusterStatus> {
        let mut client = LoamClient::new(self.credentials.dial_any(Role::Server, &[host.address()]).channel());
        let answer = timeout(Duration::from_secs(3), client.get_cluster_status(GetClusterStatusRequest {})).await;
        Ok(answer.with_context(|| format!("{host} does not answer"))??.into_inner())
    }

    /// Has all replicas compare their hashes. A mismatch is final: one that healed by the next try was still there.
    pub fn audit(&self) -> impl Future<Output = Result<()>> + use<> {
        let store = self.store.clone();
        let attempt = async move || match store.audit().await {
            Err(mismatch @ AdminError::Mismatch { .. }) => Ok(Err(mismatch.into())),
            other => Ok(Ok(other?)),
        };
        async { eventually("the audit", attempt).await? }
    }

    /// Writes to the range of `partition`, but beside it, where no workload looks.
    pub async fn probe(&self, partition: &Name) -> Result<Result<u64, StoreError>> {
        let beside: Name = format!("{partition}-0").parse()?;
        Ok(self.store.commit(Txn::new(&beside).put(&Key::new(PROBES, &beside, "probe"), "")).await)
    }

    /// Waits until the range of `partition` takes a write.
    pub async fn serves(&self, partition: &Name) -> Result<()> {
        let awaited = format!("the range of {partition} to take a write");
        eventually(&awaited, async || Ok(self.probe(partition).await?.map(drop)?)).await
    }
}
