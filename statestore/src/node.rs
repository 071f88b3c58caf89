//! One member: its disk, its replicas and its links.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::select_all};
use itertools::Itertools;
use loam_identity::Credentials;
use loam_proto::node::Peer;
use tokio::sync::watch;

use crate::{
    Bounds, MemberId, OpenError, balance,
    engine::{Engine, Fjall},
    founding,
    group::Group,
    log::Log,
    machine::Machine,
    member::{self, Cluster, Member},
    peer::{Addressee, Links},
    raft::{self, GroupId, Membership},
};

pub struct Config {
    /// Holds this member's id, log and applied state.
    pub dir: PathBuf,
    /// The name on them is this member's name.
    pub credentials: Credentials,
    /// Every server, this one included.
    pub servers: Vec<Peer>,
    /// The founding record: a directory that all servers share, and that outlives their disks.
    pub founding: PathBuf,
    /// How many entries a group logs between two Raft snapshots.
    pub snapshot_every: u64,
}

impl Config {
    pub const SNAPSHOT_EVERY: u64 = 10_000;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leader {
    Here,
    Elsewhere(Peer),
    Unknown,
}

pub struct Status {
    pub members: Vec<MemberStatus>,
    /// In order, the system's first.
    pub ranges: Vec<RangeStatus>,
}

pub struct MemberStatus {
    pub name: String,
    pub id: MemberId,
    pub reachable: bool,
}

pub struct RangeStatus {
    pub bounds: Bounds,
    pub leader: Option<String>,
    pub replicas: Vec<String>,
}

pub(crate) struct Node {
    pub me: Addressee,
    pub links: Arc<Links>,
    /// Ticks when any range's leader changes.
    pub elections: watch::Sender<()>,
    members: BTreeMap<MemberId, Peer>,
    groups: BTreeMap<GroupId, Arc<Group>>,
    _lock: std::fs::File,
}

impl Node {
    pub async fn open(config: Config) -> Result<Self, OpenError> {
        let dir = &config.dir;
        let lock = member::lock(dir)?;
        let mut member = Member::open(dir)?;
        if member.cluster.is_some() && !Log::exists(dir)? {
            return Err(OpenError::damaged(dir, "its Raft log is missing"));
        }
        let log = Arc::new(Log::open(dir)?);
        let engine: Arc<dyn Engine> = Arc::new(Fjall::open(&dir.join("state"))?);
        let cluster = match member.cluster.clone() {
            Some(cluster) => cluster,
            None => found(&config, &mut member, &*engine).await?,
        };

        let address = |name: &String| config.servers.iter().find(|server| &server.name == name).cloned();
        let members = cluster
            .founders
            .iter()
            .map(|(name, &id)| Ok((id, address(name).ok_or_else(|| OpenError::NotListed(name.clone()))?)));
        let members: BTreeMap<_, _> = members.collect::<Result<_, OpenError>>()?;
        let others = members.clone().into_iter().filter(|&(id, _)| id != member.id);
        let links = Links::new(&config.credentials, cluster.id, others);

        let mut groups = BTreeMap::new();
        for machine in Machine::open_all(&engine, dir.join("snapshots"))? {
            let started =
                Group::start(member.id, raft::config(config.snapshot_every), machine, log.clone(), links.clone());
            let group = started.await?;
            groups.insert(group.machine.group, Arc::new(group));
        }
        if groups.is_empty() {
            return Err(OpenError::damaged(dir, "its applied state is missing"));
        }
        let me = Addressee { cluster: cluster.id, member: member.id };
        Ok(Self { me, links, elections: watch::Sender::new(()), members, groups, _lock: lock })
    }

    /// Does the member's own work. Returns only if it can go on no longer, with the reason.
    pub async fn run(&self) -> io::Error {
        let elected = || self.elections.send_replace(());
        let replicas = select_all(self.groups.values().map(|group| group.follow_leader(elected).boxed()));
        let chores =
            async { tokio::join!(self.links.keep_connected(), self.open_first_terms(), balance::keep_balanced(self)) };
        tokio::select! {
            (why, ..) = replicas => io::Error::other(why),
            _ = chores => io::Error::other("the member's work ended"),
        }
    }

    /// Each new group is started by another founder, so that leaders are spread from the first moment.
    async fn open_first_terms(&self) {
        let founders = self.members.iter().sorted_by_key(|(_, peer)| &peer.name).map(|(&id, _)| id).collect_vec();
        for (group, founder) in self.groups().zip(founders.iter().cycle()) {
            if *founder == self.me.member && group.raft.is_initialized().await == Ok(false) {
                while founders.iter().filter(|&&id| self.is_reachable(id)).count() <= founders.len() / 2 {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                let voters = Membership::new_with_defaults(vec![BTreeSet::from_iter(founders.clone())], []);
                if let Err(error) = group.raft.initialize(voters).await {
                    tracing::error!(%error, "cannot start a new range");
                }
            }
        }
    }

    pub async fn shutdown(&self) {
        for group in self.groups() {
            if let Err(error) = group.raft.shutdown().await {
                tracing::error!(%error, "a replica did not stop cleanly");
            }
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = Arc<Group>> {
        self.groups.values().cloned()
    }

    pub fn group(&self, id: GroupId) -> Option<Arc<Group>> {
        self.groups.get(&id).cloned()
    }

    pub fn owner(&self, partition: &[u8]) -> Option<&Group> {
        self.groups.values().map(Arc::as_ref).find(|group| group.owns(partition))
    }

    pub fn leader_of(&self, group: &Group) -> Leader {
        match *group.leader.borrow() {
            Some(member) if member == self.me.member => Leader::Here,
            Some(member) => self.members.get(&member).cloned().map_or(Leader::Unknown, Leader::Elsewhere),
            None => Leader::Unknown,
        }
    }

    pub fn name_of(&self, member: MemberId) -> String {
        self.members.get(&member).map_or_else(|| format!("{member:016x}"), |peer| peer.name.clone())
    }

    fn is_reachable(&self, member: MemberId) -> bool {
        member == self.me.member || self.links.is_connected(member)
    }

    pub fn status(&self) -> Status {
        let member = |&id| MemberStatus { name: self.name_of(id), id, reachable: self.is_reachable(id) };
        let range = |group: Arc<Group>| RangeStatus {
            bounds: group.bounds(),
            leader: group.leader.borrow().filter(|&id| self.is_reachable(id)).map(|id| self.name_of(id)),
            replicas: group.raft.voter_ids().map(|id| self.name_of(id)).sorted().collect(),
        };
        Status {
            members: self.members.keys().map(member).sorted_by(|a, b| a.name.cmp(&b.name)).collect(),
            ranges: self.groups().map(range).sorted_by(|a, b| a.bounds.cmp(&b.bounds)).collect(),
        }
    }
}

async fn found(config: &Config, member: &mut Member, engine: &dyn Engine) -> Result<Cluster, OpenError> {
    let name = &*config.credentials.principal.name;
    let founders = config.servers.iter().map(|server| server.name.as_str()).collect_vec();
    if !founders.contains(&name) {
        return Err(OpenError::NotListed(name.to_owned()));
    }
    let cluster = founding::found(&config.founding, name, member.id, &founders).await?;
    for (group, bounds) in (0..).zip(founding::first_ranges(founders.len())) {
        Machine::create(engine, group, bounds)?;
    }
    engine.sync()?;
    member.cluster = Some(cluster.clone());
    member.save(&config.dir)?;
    Ok(cluster)
}
