use std::{
    collections::BTreeMap,
    net::TcpListener,
    path::PathBuf,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use loam_identity::{Authority, Credentials, Role, Subject, serve};
use loam_proto::node::Peer;
use loam_statestore::{Config, EngineKind, Leader, OpenError, Partition, Store, Tuning};
use tempfile::TempDir;
use tokio::{
    runtime::{Builder, Runtime},
    task::JoinHandle,
};

/// Each member has a runtime of its own, so that stopping it cuts all its tasks short wherever they are.
pub struct Cluster {
    members: BTreeMap<usize, Member>,
    /// Kept while a member is stopped, so that no other test takes its port.
    listeners: [TcpListener; 5],
    /// How many servers each is told of.
    named: usize,
    pub engine: EngineKind,
    pub tuning: Tuning,
    dir: TempDir,
}

struct Member {
    store: Store,
    running: JoinHandle<std::io::Error>,
    _runtime: Runtime,
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn name(member: usize) -> String {
    format!("server-{member}")
}

impl Cluster {
    pub async fn start() -> Self {
        Self::found(3, |_| {}).await
    }

    pub async fn found(founders: usize, adjust: impl FnOnce(&mut Self)) -> Self {
        let mut cluster = Self {
            members: BTreeMap::new(),
            listeners: [(); 5].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()),
            named: founders,
            engine: EngineKind::default(),
            tuning: Tuning { snapshot_every: 20, ..Tuning::default() },
            dir: tempfile::tempdir().unwrap(),
        };
        adjust(&mut cluster);
        cluster.members =
            (0..).zip(try_join_all((0..founders).map(|member| cluster.open(member))).await.unwrap()).collect();
        for member in 0..founders {
            let elected = async || cluster.store(member).status().ranges.iter().all(|range| range.leader.is_some());
            eventually("the first elections", elected).await;
        }
        cluster
    }

    pub fn dir(&self, member: usize) -> PathBuf {
        self.dir.path().join(name(member))
    }

    pub fn store(&self, member: usize) -> Store {
        self.members[&member].store.clone()
    }

    /// A client outside the cluster.
    pub async fn client(&self) -> Store {
        let addresses: Vec<_> = self.members.keys().map(|&member| self.address(member)).collect();
        Store::connect(&self.credentials(Role::User, "admin"), &addresses).await.unwrap()
    }

    pub async fn leader(&self, partition: &Partition) -> usize {
        loop {
            let leads = |member: &Member| member.store.leader(partition) == Leader::Here;
            if let Some((&leader, _)) = self.members.iter().find(|(_, member)| leads(member)) {
                return leader;
            }
            eventually("a leader", async || self.members.values().any(leads)).await;
        }
    }

    pub async fn stop(&mut self, member: usize) {
        let stopped = self.members.remove(&member);
        tokio::task::spawn_blocking(|| drop(stopped)).await.unwrap();
    }

    /// Waits for the member to give up by itself, and returns why.
    pub async fn failure(&mut self, member: usize) -> String {
        eventually("the member to fail", async || self.members[&member].running.is_finished()).await;
        let why = (&mut self.members.get_mut(&member).unwrap().running).await.unwrap().to_string();
        self.stop(member).await;
        why
    }

    /// Starts a member that was stopped, or a new one.
    pub async fn restart(&mut self, member: usize) -> Result<(), OpenError> {
        self.named = self.named.max(member + 1);
        let opened = self.open(member).await?;
        self.members.insert(member, opened);
        Ok(())
    }

    fn address(&self, member: usize) -> String {
        self.listeners[member].local_addr().unwrap().to_string()
    }

    fn credentials(&self, role: Role, name: &str) -> Credentials {
        let authority = Authority::open(&self.dir.path().join("ca.pem")).unwrap();
        let subject = Subject::new(role, name.parse().unwrap());
        authority.issue(&subject, &self.dir.path().join("tls").join(name)).unwrap().load().unwrap()
    }

    async fn open(&self, member: usize) -> Result<Member, OpenError> {
        let credentials = self.credentials(Role::Server, &name(member));
        let config = Config {
            dir: self.dir(member),
            credentials: credentials.clone(),
            servers: (0..self.named).map(|n| Peer { name: name(n), address: self.address(n) }).collect(),
            founding: Some(self.dir.path().join("founding")),
            zone: String::new(),
            engine: self.engine,
            tuning: self.tuning,
        };

        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let store = match runtime.spawn(Store::open(config)).await.unwrap() {
            Ok(store) => store,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let (listener, served) = (self.listeners[member].try_clone().unwrap(), store.clone());
        listener.set_nonblocking(true).unwrap();
        let running = runtime.spawn(async move {
            tokio::spawn(serve(listener.try_into().unwrap(), credentials, served.routes()));
            served.run().await
        });
        Ok(Member { store, running, _runtime: runtime })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| self.members.clear());
    }
}
