//! Loam: three `loam server` processes with their default settings, and the store's own client, over mutual TLS.
//!
//! They do not run under `loam up`, which would bring a killed leader back in the middle of the outage.

mod elections;

use std::{path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use loam_identity::{Authority, CredentialFiles, Credentials, Role, Subject};
use loam_statestore::{EngineKind, Key, Store, StoreError, Table, Txn};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use self::elections::Elections;
use super::{
    records::{ATESPACES, Id},
    system::{Client, Elective, System},
    throughput::Operation,
};
use crate::process::{PATIENCE, Process, eventually, free_addresses};

const TABLE: Table = Table::new(40);
const NAMES: [&str; 3] = ["server-0", "server-1", "server-2"];
const BACK_OFF: Duration = Duration::from_millis(5);
/// Longer than the servers take to hand over a range when leaders are uneven.
const BALANCED: Duration = Duration::from_secs(1);

pub struct Loam {
    pub servers: Vec<Process>,
    /// The admin's.
    pub credentials: Credentials,
    pub addresses: [String; 3],
    store: Store,
    elections: Elections,
    dir: TempDir,
}

fn issue(dir: &Path, role: Role, name: &str) -> Result<CredentialFiles> {
    let authority = Authority::open(&dir.join(Authority::FILE_NAME))?;
    Ok(authority.issue(&Subject::new(role, name.parse()?), &dir.join(name).join("tls"))?)
}

impl Loam {
    pub async fn start(program: &Path, engine: EngineKind) -> Result<Self> {
        let program = fs_err::canonicalize(program).context("build the loam program, or name it with --loam")?;
        let dir = tempfile::Builder::new().prefix("loam-bench-").tempdir()?;
        let issue = |role, name: &str| issue(dir.path(), role, name);
        let addresses = free_addresses::<3>()?.map(|address| address.to_string());
        let peers = NAMES.iter().zip(&addresses).map(|(name, address)| format!("{name}={address}")).join(",");
        let log = |name: &str| dir.path().join(name).with_extension("log");
        let serve = |(name, address): (&str, &String)| {
            issue(Role::Server, name)?;
            let (mut command, home) = (Command::new(&program), dir.path().join(name));
            command.args(["server", "--listen", address, "--peers", &peers, "--engine", &engine.to_string()]);
            command.arg("--dir").arg(&home).arg("--tls").arg(home.join("tls"));
            command.arg("--founding").arg(dir.path().join("founding"));
            command.arg("--snapshots").arg(dir.path().join("snapshots"));
            Process::start(command, log(name), Signal::KILL)
        };
        let servers: Vec<_> = NAMES.into_iter().zip(&addresses).map(serve).try_collect()?;
        let credentials = issue(Role::User, "admin")?.load()?;
        let store = eventually(&servers, async || Ok(Store::connect(&credentials, &addresses).await?)).await?;
        let elections = Elections::count(store.clone(), NAMES.map(log).into());
        let this = Self { servers, credentials, addresses, store, elections, dir };
        this.settle().await?;
        Ok(this)
    }

    pub fn issue(&self, role: Role, name: &str) -> Result<CredentialFiles> {
        issue(self.dir.path(), role, name)
    }

    /// Waits until the servers have finished the merges and splits that a load leaves behind.
    pub async fn come_to_rest(&self) -> Result<()> {
        let ticks = || self.servers.iter().map(Process::cpu_ticks).sum::<Result<u64>>();
        let quiet = async || {
            let before = ticks()?;
            sleep(3 * BALANCED).await;
            ensure!(ticks()? - before < 60, "the servers are still busy");
            Ok(())
        };
        eventually(&self.servers, quiet).await
    }

    /// A new client, which knows nothing yet.
    pub async fn dial(&self) -> Result<Store> {
        Ok(Store::connect(&self.credentials, &self.addresses).await?)
    }
}

impl System for Loam {
    const NAME: &str = "Loam";
    type Client = Store;
    type Tuning = &'static str;

    fn tunings(_: Operation, _: usize) -> Vec<&'static str> {
        vec!["one client"]
    }

    async fn connect(&self, _: &str) -> Result<Vec<Store>> {
        Ok(vec![self.store.clone()])
    }

    async fn settle(&self) -> Result<()> {
        let leaders = || self.store.status().ranges.into_iter().map(|range| range.leader).collect_vec();
        let check = async || {
            try_join_all((0..ATESPACES).step_by(10).map(|id| Client::get(&self.store, Id(id)))).await?;
            let before = leaders();
            sleep(BALANCED).await;
            ensure!(self.store.status().members.iter().all(|member| member.reachable), "a server is out of reach");
            ensure!(before.iter().all(Option::is_some), "a range has no leader");
            ensure!(leaders() == before, "leaders keep changing");
            Ok(())
        };
        eventually(&self.servers, check).await
    }

    fn elections(&self) -> u32 {
        self.elections.so_far()
    }
}

impl Elective for Loam {
    async fn leader(&self, id: Id) -> Result<(usize, Store)> {
        self.store.get(&key(id)).await?;
        let range = self.store.status().ranges.into_iter().rfind(|range| *range.bounds.start <= **id.atespace());
        let leader = range.and_then(|range| range.leader).context("no leader")?;
        Ok((NAMES.iter().position(|name| *name == leader).context("a stranger leads")?, self.store.clone()))
    }

    fn server(&mut self, number: usize) -> &mut Process {
        &mut self.servers[number]
    }
}

pub fn key(id: Id) -> Key {
    Key::new(TABLE, id.atespace(), id.name())
}

/// Waits out overload, as a user would. The wait counts as latency.
async fn admitted<T, F: Future<Output = Result<T, StoreError>>>(call: impl Fn() -> F) -> Result<T, StoreError> {
    let began = Instant::now();
    loop {
        match call().await {
            Err(StoreError::Overloaded) if began.elapsed() < PATIENCE => sleep(BACK_OFF).await,
            answer => return answer,
        }
    }
}

impl Client for Store {
    async fn put(&self, records: Vec<(Id, Bytes)>) -> Result<u64> {
        let empty = Txn::new(records.first().context("no records")?.0.atespace());
        let txn = records.into_iter().fold(empty, |txn, (id, value)| txn.put(&key(id), value));
        Ok(admitted(|| self.commit(txn.clone())).await?)
    }

    async fn swap(&self, id: Id, version: u64, value: Bytes) -> Result<Option<u64>> {
        let key = key(id);
        let txn = || Txn::new(id.atespace()).if_unchanged(&key, version).put(&key, value.clone());
        match admitted(|| self.commit(txn())).await {
            Err(StoreError::Conflict(_)) => Ok(None),
            committed => Ok(Some(committed?)),
        }
    }

    async fn get(&self, id: Id) -> Result<Option<(u64, usize)>> {
        let key = key(id);
        Ok(admitted(|| Store::get(self, &key)).await?.map(|record| (record.revision, record.value.len())))
    }
}
