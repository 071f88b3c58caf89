use std::{path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::{Args, value_parser};
use futures::FutureExt;
use loam_apiserver::Audit;
use loam_identity::Authority;
use loam_proto::node::Peer;
use loam_snapshot::Bucket;
use loam_statestore::{EngineKind, Store, Tuning};

use super::{Process, peer};
use crate::{
    access::AccessOptions,
    backups::{self, ScheduleOptions},
};

#[derive(Args)]
pub struct Server {
    #[command(flatten)]
    process: Process,
    /// Where this member keeps its log and state
    #[arg(long)]
    dir: PathBuf,
    /// This server and the others; those named at a cluster's first start found it, and a later one joins through them
    #[arg(long, required = true, value_name = "NAME=HOST:PORT", value_parser = peer, value_delimiter = ',')]
    peers: Vec<Peer>,
    /// Found a cluster, once; the founders share this directory, and it outlives their disks. Without it, only join
    #[arg(long, value_name = "DIR")]
    founding: Option<PathBuf>,
    /// Where this server keeps the cluster's CA [default: authority.json in --tls]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Where the audit records go; - for standard output [default: audit.log in --dir]
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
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
    #[command(flatten)]
    access: AccessOptions,
}

impl Server {
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (credentials, listener) = self.process.start().await?;
        let (bucket, mut stop) = (Bucket::open(&self.snapshots)?, pin!(stop));
        let authority_file = self.ca.unwrap_or_else(|| self.process.tls.join(Authority::FILE_NAME));
        loam_apiserver::renew_own(&credentials, &authority_file).map_err(|error| anyhow!(error))?;
        let (door, providers) = (self.access.client_ca.door(credentials.clone())?, self.access.providers()?);
        fs_err::create_dir_all(&self.dir)?;
        let audit = Audit::open(&self.audit.unwrap_or_else(|| self.dir.join("audit.log")))?;
        let config = loam_statestore::Config {
            dir: self.dir,
            credentials,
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
        let config = loam_apiserver::Config {
            door,
            authority_file,
            providers,
            bootstrap_owners: self.access.owners(),
            issuer: self.access.issuer(),
            calls_per_second: self.access.calls_per_second(),
            audit,
            store: store.clone(),
            bucket,
            lease: Duration::from_secs(self.lease),
            backups,
        };
        let serving = tokio::spawn(loam_apiserver::run(config, listener));
        tokio::select! {
            failure = serving => Err(failure?).context("the state store has stopped"),
            () = stop.then(|()| store.hand_over()) => Ok(()),
        }
    }
}
