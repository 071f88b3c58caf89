//! The options that a local cluster remembers from one run to the next, and the ports that follow from them.

use std::{
    io::Write,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
};

use anyhow::{Context, Result, ensure};
use loam_identity::Role;
use loam_statestore::EngineKind;
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::{access::AccessOptions, backups::ScheduleOptions};

const FORMAT: u32 = 1;
/// Below the ports that the kernel hands out, so that none is taken while a child restarts.
const FREE_CHOICE: Range<u16> = 10_000..32_000;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    format: u32,
    pub servers: u16,
    pub engine: EngineKind,
    pub workers: u16,
    pub worker_actors: i32,
    pub labels: Vec<WorkerLabel>,
    /// Unset for the cluster's own directory, so that the directory can be moved.
    pub snapshots: Option<String>,
    pub backups: Option<ScheduleOptions>,
    pub access: AccessOptions,
    port: Option<u16>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerLabel {
    /// Unset for all of them.
    pub worker: Option<u16>,
    pub key: String,
    pub value: String,
}

impl Shape {
    pub const MAX_SERVERS: u16 = 9;

    pub fn new(servers: u16, engine: EngineKind, snapshots: Option<String>) -> Self {
        Self {
            format: FORMAT,
            servers,
            engine,
            workers: 2,
            worker_actors: 1000,
            labels: Vec::new(),
            snapshots,
            backups: None,
            access: AccessOptions::default(),
            port: None,
        }
    }

    pub fn load(layout: &Layout) -> Result<Option<Self>> {
        let (file, dir) = (layout.shape(), layout.0.display());
        if !file.exists() {
            ensure!(!layout.settings().exists(), "{dir} has a config.yaml but no cluster; choose another --dir");
            return Ok(None);
        }
        let shape: Self =
            serde_json::from_slice(&fs_err::read(&file)?).with_context(|| format!("{} is damaged", file.display()))?;
        ensure!(shape.format <= FORMAT, "the cluster in {dir} has format {}, which needs a newer Loam", shape.format);
        Ok(Some(shape))
    }

    pub fn save(&self, layout: &Layout) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&layout.0)?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        file.as_file().sync_all()?;
        file.persist(layout.shape())?;
        Ok(())
    }

    /// Every child, as its role and number.
    pub fn children(&self) -> impl Iterator<Item = (Role, u16)> {
        let counts = [
            (Role::Server, self.servers),
            (Role::Agent, self.workers),
            (Role::Worker, self.workers),
            (Role::Router, 1),
        ];
        counts.into_iter().flat_map(|(role, count)| (0..count).map(move |number| (role, number)))
    }

    /// No child's address changes when others are added.
    pub fn address(&self, role: Role, number: u16) -> SocketAddr {
        let offset = match role {
            Role::Router | Role::Egress | Role::Controller | Role::User => 0,
            Role::Server => 1 + number,
            Role::Agent => 1 + Self::MAX_SERVERS + 2 * number,
            Role::Worker => 2 + Self::MAX_SERVERS + 2 * number,
        };
        (Ipv4Addr::LOCALHOST, self.port.unwrap_or_default() + offset).into()
    }

    fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.children().map(|(role, number)| self.address(role, number))
    }

    /// Takes the ports from `asked` on; or else those of the last run if they are free, or any that are.
    pub fn choose_ports(&mut self, asked: Option<u16>) -> Result<()> {
        let guesses = self.port.into_iter().chain(std::iter::repeat_with(|| rand::random_range(FREE_CHOICE)).take(20));
        let mut checked = Ok(());
        for port in asked.map_or_else(|| guesses.collect(), |port| vec![port]) {
            self.port = Some(port);
            checked = self.addresses().try_for_each(|address| {
                let bound = TcpListener::bind(address).map(drop);
                bound.map_err(|error| anyhow::anyhow!("cannot listen on {address}: {error}; choose another --port"))
            });
            if checked.is_ok() {
                break;
            }
        }
        checked
    }

    /// The children, less the servers that have been removed from the cluster.
    pub fn serving(&self, layout: &Layout) -> impl Iterator<Item = (Role, u16)> {
        self.children().filter(|&(role, number)| !layout.is_retired(&format!("{}-{number}", role.as_str())))
    }

    pub async fn all_ports_answer(&self, layout: &Layout) -> bool {
        let connect = |(role, number)| tokio::net::TcpStream::connect(self.address(role, number));
        futures::future::try_join_all(self.serving(layout).map(connect)).await.is_ok()
    }
}
