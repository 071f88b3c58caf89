//! From a directory to a member: one that was there already, a founder, or one that joins.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use itertools::Itertools;
use loam_proto::store as pb;
use tokio::sync::Semaphore;

use super::{Config, MAX_OPERATIONS, Node};
use crate::{
    AdminError, MemberId, OpenError, Seed, Store,
    engine::Alarmed,
    founding,
    log::Log,
    machine::{Disk, newborn},
    member::{self, Cluster, Member},
    peer::Peers,
};

impl Node {
    pub async fn open(config: Config, seed: Option<Seed>) -> Result<Arc<Self>, OpenError> {
        let dir = &config.dir;
        let lock = member::lock(dir)?;
        let mut member = Member::open(dir, config.engine)?;
        member.check_intact(dir)?;
        let failure = Arc::default();
        let engine = Alarmed { inner: config.engine.open(&dir.join("state"))?, failure: Arc::clone(&failure) };
        // After the engine, which frees what a full disk has left half written.
        let log = Arc::new(Log::open(dir)?);
        let disk = Disk::open(Arc::new(engine), dir.join("snapshots"))?;
        let known = disk.groups()?;
        if log.groups().iter().any(|group| !known.contains_key(group)) {
            return Err(OpenError::damaged(dir, "its state lacks a range that its log has"));
        }
        let cluster = match member.cluster.clone() {
            Some(cluster) => cluster,
            None => {
                let cluster = member.cluster.insert(enter(&config, member.id, &disk, seed).await?).clone();
                member.save(dir).map(|()| cluster)?
            }
        };

        let (description, groups, topology, full, stalled, stopping) = Default::default();
        let node = Arc::new(Self {
            me: member.id,
            peers: Peers::new(config.credentials.clone(), cluster, Some(member.id), config.servers.clone()),
            operations: Semaphore::new(MAX_OPERATIONS),
            disk,
            description,
            config,
            log,
            groups,
            topology,
            full,
            stalled,
            stopping,
            failure,
            _lock: lock,
        });
        node.start_replicas().await?;
        node.describe();
        Ok(node)
    }
}

impl Config {
    /// This server's line on the roll.
    pub(super) fn entry(&self, id: MemberId) -> Result<pb::Member, OpenError> {
        Ok(pb::Member { zone: self.zone.clone(), ..self.entry_of(&self.credentials.principal.name, id)? })
    }

    fn entry_of(&self, name: &str, id: MemberId) -> Result<pb::Member, OpenError> {
        let server = self.servers.iter().find(|server| server.name == name);
        let address = server.ok_or_else(|| OpenError::NotListed(name.to_owned()))?.address.clone();
        Ok(pb::Member { id, name: name.to_owned(), address, ..Default::default() })
    }
}

async fn enter(config: &Config, id: MemberId, disk: &Disk, seed: Option<Seed>) -> Result<Cluster, OpenError> {
    let (me, servers) = (config.entry(id)?, config.servers.iter().map(|server| &*server.name).collect_vec());
    let Some(record) = &config.founding else { return join(config, me, None).await };
    let founding = founding::sign(record, &me.name, id, &servers).await?;
    match founding.founders {
        Some(_) if !founding::agree_on_seed(record, seed.as_ref().map(|seed| seed.id))? => Err(OpenError::OtherSeed),
        Some(founders) => Ok(Cluster { id: founding.cluster, roll: found(config, &founders, disk, seed).await? }),
        None => join(config, me, Some(founding.cluster)).await,
    }
}

/// Every founder makes the same groups, each with all of them as voters.
async fn found(
    config: &Config,
    founders: &BTreeMap<String, MemberId>,
    disk: &Disk,
    seed: Option<Seed>,
) -> Result<pb::Roll, OpenError> {
    // Ranges that start full must be measured, to be split.
    let growth = if seed.is_some() { u64::MAX / 2 } else { 0 };
    if let Some(seed) = seed {
        seed.load(&*disk.engine).await?;
    }
    let ids = founders.values().copied().sorted().collect_vec();
    let membership = pb::Membership { voters: vec![pb::Voters { ids: ids.clone() }], members: ids };
    for (group, bounds) in (0..).zip(founding::first_ranges(founders.len())) {
        disk.set(group, &pb::Applied { growth, ..newborn(bounds, Some(membership.clone())) })?;
    }
    Ok(pb::Roll { version: 0, members: founders.iter().map(|(name, &id)| config.entry_of(name, id)).try_collect()? })
}

/// Waits for as long as it takes the cluster to have a quorum without this server.
async fn join(config: &Config, me: pb::Member, expected: Option<u64>) -> Result<Cluster, OpenError> {
    let others = config.servers.iter().filter(|server| server.name != me.name).cloned().collect_vec();
    let addresses = others.iter().map(|server| server.address.clone()).collect_vec();
    if others.is_empty() {
        return Err(OpenError::NobodyToJoin);
    }
    tracing::info!("this disk is new; joining the cluster");
    loop {
        let found =
            tokio::time::timeout(Duration::from_secs(5), Peers::discover(&config.credentials, &addresses)).await;
        if let Ok(Ok(found)) = found {
            let id = found.id;
            if expected.is_some_and(|expected| expected != id) {
                return Err(OpenError::OtherCluster);
            }
            match Store::over(Peers::new(config.credentials.clone(), found, None, others.clone()), None)
                .enroll(&me)
                .await
            {
                Err(AdminError::Store(error)) => tracing::warn!(%error, "cannot join yet"),
                enrolled => return Ok(Cluster { id, roll: enrolled? }),
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
