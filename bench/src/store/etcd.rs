//! etcd: three members with the default timing. Callers go straight to the leader.

mod api;

use std::{fmt, net::SocketAddr, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use itertools::Itertools;
use rustix::process::Signal;
use tempfile::TempDir;

use self::api::{Compare, Connection, MOD_REVISION, PutRequest, RequestOp, StatusResponse, TxnRequest};
use super::{
    records::Id,
    system::{Client, Elective, System},
    throughput::Operation,
};
use crate::process::{PATIENCE, Process, eventually, free_addresses};

/// A write that a follower has passed to a dead leader hangs for seconds. Giving it up soon shows etcd at its best.
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub struct Etcd {
    servers: Vec<Process>,
    addresses: [SocketAddr; 3],
    _dir: TempDir,
}

/// Callers that share a connection each have their own HTTP/2 stream.
#[derive(Clone, Copy)]
pub struct Connections(usize);

impl Etcd {
    pub async fn start(program: &Path) -> Result<Self> {
        let program = fs_err::canonicalize(program).context("etcd is missing; run scripts/store-peers")?;
        let dir = tempfile::Builder::new().prefix("loam-bench-").tempdir()?;
        let [a, b, c, peers @ ..] = free_addresses::<6>()?;
        let addresses = [a, b, c];
        let cluster = peers.iter().enumerate().map(|(number, peer)| format!("etcd-{number}=http://{peer}")).join(",");
        let serve = |number: usize| {
            let name = format!("etcd-{number}");
            let (client, peer) = (format!("http://{}", addresses[number]), format!("http://{}", peers[number]));
            let mut command = Command::new(&program);
            command.env_clear().current_dir(dir.path()).args(["--name", &name, "--data-dir", &name]);
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            command.args(["--initial-cluster", &cluster, "--log-level=error", "--quota-backend-bytes=8589934592"]);
            // A shorter log in memory, and fewer runs of the garbage collector.
            command.arg("--snapshot-count=10000").env("GOGC", "200");
            Process::start(command, dir.path().join(name).with_extension("log"), Signal::KILL)
        };
        let this = Self { servers: (0..3).map(serve).try_collect()?, addresses, _dir: dir };
        println!("etcd {}", this.agreed().await?.1.version);
        Ok(this)
    }

    /// The leader's number and status, once all members follow it and have applied the same entries.
    async fn agreed(&self) -> Result<(usize, StatusResponse)> {
        let status = async |address| Connection::open(address, Duration::from_secs(1)).await?.status().await;
        let check = async || {
            let all = try_join_all(self.addresses.map(status)).await?;
            ensure!(all.iter().map(|status| (status.leader, status.raft_applied_index)).all_equal(), "a member lags");
            all.into_iter().find_position(|status| status.leader == status.header.member_id).context("no leader")
        };
        eventually(&self.servers, check).await
    }
}

impl fmt::Display for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "connections={}", self.0)
    }
}

impl System for Etcd {
    const NAME: &str = "etcd";
    type Client = Connection;
    type Tuning = Connections;

    fn tunings(_: Operation, callers: usize) -> Vec<Connections> {
        [1, callers.min(4), callers].into_iter().unique().map(Connections).collect()
    }

    async fn connect(&self, Connections(count): Connections) -> Result<Vec<Connection>> {
        let leader = self.addresses[self.agreed().await?.0];
        try_join_all((0..count).map(|_| Connection::open(leader, PATIENCE))).await
    }

    async fn settle(&self) -> Result<()> {
        self.agreed().await.map(drop)
    }
}

impl Elective for Etcd {
    async fn leader(&self, _: Id) -> Result<(usize, Connection)> {
        let leader = self.agreed().await?.0;
        Ok((leader, Connection::open(self.addresses[(leader + 1) % 3], RETRY_AFTER).await?))
    }

    fn server(&mut self, number: usize) -> &mut Process {
        &mut self.servers[number]
    }
}

fn key(id: Id) -> String {
    format!("{}/{}", id.atespace(), id.name())
}

fn write((id, value): (Id, Bytes)) -> RequestOp {
    RequestOp { request_put: PutRequest { key: key(id), value } }
}

impl Client for Connection {
    async fn put(&self, records: Vec<(Id, Bytes)>) -> Result<u64> {
        let request = TxnRequest { compare: Vec::new(), success: records.into_iter().map(write).collect() };
        Ok(self.txn(request).await?.header.revision.cast_unsigned())
    }

    async fn swap(&self, id: Id, version: u64, value: Bytes) -> Result<Option<u64>> {
        let unchanged = Compare { target: MOD_REVISION, key: key(id), mod_revision: version.cast_signed() };
        let answer = self.txn(TxnRequest { compare: vec![unchanged], success: vec![write((id, value))] }).await?;
        Ok(answer.succeeded.then_some(answer.header.revision.cast_unsigned()))
    }

    async fn get(&self, id: Id) -> Result<Option<(u64, usize)>> {
        Ok(self.range(key(id)).await?.kvs.pop().map(|found| (found.mod_revision.cast_unsigned(), found.value.len())))
    }
}
