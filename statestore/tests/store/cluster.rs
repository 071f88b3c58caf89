use std::{
    net::TcpListener,
    path::PathBuf,
    time::{Duration, Instant},
};

use loam_identity::{Authority, Principal, Role, serve};
use loam_proto::node::Peer;
use loam_statestore::{Config, Leader, OpenError, Partition, Store};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

/// Each member has a runtime of its own, so that stopping it cuts all its tasks short wherever they are.
pub struct Cluster {
    members: [Option<(Store, Runtime)>; 3],
    /// Kept while a member is stopped, so that no other test takes its port.
    listeners: [TcpListener; 3],
    dir: TempDir,
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

impl Cluster {
    pub async fn start() -> Self {
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let mut cluster = Self { members: [None, None, None], listeners, dir: tempfile::tempdir().unwrap() };
        let (a, b, c) = tokio::join!(cluster.open(0), cluster.open(1), cluster.open(2));
        cluster.members = [a, b, c].map(|member| Some(member.unwrap()));
        for member in 0..3 {
            let elected = async || cluster.store(member).status().ranges.iter().all(|range| range.leader.is_some());
            eventually("the first elections", elected).await;
        }
        cluster
    }

    pub fn dir(&self, member: usize) -> PathBuf {
        self.dir.path().join(format!("server-{member}"))
    }

    pub fn store(&self, member: usize) -> Store {
        self.members[member].as_ref().unwrap().0.clone()
    }

    pub async fn leader(&self, partition: &Partition) -> usize {
        loop {
            let leads =
                |member: &Option<(Store, _)>| member.as_ref().is_some_and(|m| m.0.leader(partition) == Leader::Here);
            if let Some(leader) = self.members.iter().position(leads) {
                return leader;
            }
            eventually("a leader", async || self.members.iter().any(leads)).await;
        }
    }

    pub async fn stop(&mut self, member: usize) {
        let stopped = self.members[member].take();
        tokio::task::spawn_blocking(|| drop(stopped)).await.unwrap();
    }

    pub async fn restart(&mut self, member: usize) -> Result<(), OpenError> {
        self.members[member] = Some(self.open(member).await?);
        Ok(())
    }

    async fn open(&self, member: usize) -> Result<(Store, Runtime), OpenError> {
        let name = |n| format!("server-{n}");
        let principal = Principal { role: Role::Server, name: name(member).parse().unwrap() };
        let authority = Authority::open(&self.dir.path().join("ca.pem")).unwrap();
        let credentials = authority.issue(&principal, &[], &self.dir(member).join("tls")).unwrap().load().unwrap();
        let address = |n: usize| self.listeners[n].local_addr().unwrap().to_string();
        let config = Config {
            dir: self.dir(member),
            credentials: credentials.clone(),
            servers: (0..3).map(|n| Peer { name: name(n), address: address(n) }).collect(),
            founding: self.dir.path().join("founding"),
            snapshot_every: 20,
        };

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let store = match runtime.spawn(Store::open(config)).await.unwrap() {
            Ok(store) => store,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let (listener, running) = (self.listeners[member].try_clone().unwrap(), store.clone());
        listener.set_nonblocking(true).unwrap();
        runtime.spawn(async move {
            tokio::spawn(serve(listener.try_into().unwrap(), credentials, running.routes()));
            running.run().await
        });
        Ok((store, runtime))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| self.members = [None, None, None]);
    }
}
