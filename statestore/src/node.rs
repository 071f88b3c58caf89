//! One member: its disk, its replicas, and the work that it does by itself.

mod disk_health;
mod leaders;
mod open;
mod placement;
mod replicas;
mod splits;
mod trim;
mod upkeep;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use loam_identity::Credentials;
use loam_proto::{
    node::Peer,
    store::{self as pb, operation::Operation, reply::Reply},
};
use parking_lot::RwLock;
use tokio::sync::{Semaphore, SetOnce, watch};

use crate::{
    EngineKind, MemberId,
    group::{Group, NOT_LEADER},
    log::Log,
    machine::Disk,
    peer::Peers,
    raft::GroupId,
};

/// More operations than this would only wait, and for longer than their callers.
const MAX_OPERATIONS: usize = 8192;
const MAX_PARTITION_BYTES: usize = 63;

pub struct Config {
    /// Holds this member's id, log and applied state.
    pub dir: PathBuf,
    /// The name on them is this member's name.
    pub credentials: Credentials,
    /// This server and the others that it knows of. Those named on a cluster's first start are its founders.
    pub servers: Vec<Peer>,
    /// The founding record: a directory that the founders share, and that outlives their disks. Without it, an empty disk can only join.
    pub founding: Option<PathBuf>,
    /// Replicas of a range are spread over zones.
    pub zone: String,
    pub engine: EngineKind,
    pub tuning: Tuning,
}

/// Should be the same on every server.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Of each range, if there are that many members.
    pub replicas: usize,
    /// How many entries a group logs between two Raft snapshots.
    pub snapshot_every: u64,
    /// A larger range is split.
    pub split_bytes: u64,
    /// A range with more writes a second is split, while there are few ranges.
    pub split_writes: u64,
    /// With less free disk, writes are refused.
    pub min_free_bytes: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            replicas: 3,
            snapshot_every: 200_000,
            split_bytes: 512 << 20,
            split_writes: 25_000,
            min_free_bytes: 256 << 20,
        }
    }
}

pub(crate) struct Node {
    pub me: MemberId,
    pub peers: Arc<Peers>,
    pub disk: Arc<Disk>,
    pub description: watch::Sender<pb::Description>,
    config: Config,
    log: Arc<Log>,
    groups: RwLock<BTreeMap<GroupId, replicas::Running>>,
    /// Held while a replica is started, removed or given a snapshot, so that no two ever overlap.
    topology: tokio::sync::Mutex<()>,
    operations: Semaphore,
    full: AtomicBool,
    stalled: AtomicBool,
    stopping: AtomicBool,
    /// Why the member can go on no longer.
    failure: Arc<SetOnce<String>>,
    _lock: std::fs::File,
}

impl Node {
    pub fn group(&self, id: GroupId) -> Option<Arc<Group>> {
        self.groups.read().get(&id).map(|running| running.group.clone())
    }

    fn groups(&self) -> Vec<Arc<Group>> {
        self.groups.read().values().map(|running| running.group.clone()).collect()
    }

    pub fn log_ends(&self) -> pb::LogEnds {
        // Under the lock, since a replica that is taken out goes on to drop its log.
        let groups = self.groups.read();
        pb::LogEnds { ends: groups.iter().filter_map(|(&id, running)| Some((id, running.group.log_end()?))).collect() }
    }

    pub fn is_full(&self) -> bool {
        self.full.load(Relaxed)
    }

    pub async fn execute(&self, operation: pb::Operation) -> Reply {
        let pb::Operation { partition, operation: Some(operation) } = operation else {
            return Reply::Malformed(pb::Nothing {});
        };
        if partition.len() > MAX_PARTITION_BYTES {
            return Reply::Malformed(pb::Nothing {});
        }
        let (group, lacks_room) = {
            let view = self.peers.view.borrow();
            let Some(range) = view.range_of(&partition) else { return NOT_LEADER };
            let full = range.voters.intersection(&view.disk_full).count();
            (range.group, self.is_full() || (full > 0 && full * 2 >= range.voters.len()))
        };
        let Some(group) = self.group(group) else { return NOT_LEADER };
        let _admitted = match (&operation, self.operations.try_acquire()) {
            (Operation::Commit(_), _) if lacks_room => return Reply::DiskFull(pb::Nothing {}),
            // A watch mostly waits.
            (Operation::ChangesAfter(_), _) => None,
            (_, Ok(admitted)) => Some(admitted),
            (_, Err(_)) => return Reply::Overloaded(pb::Nothing {}),
        };
        group.execute(partition, operation).await
    }

    /// Tells this process and all that are connected to it how the member stands.
    fn describe(&self) {
        let description = pb::Description {
            cluster: self.peers.cluster,
            member: self.me,
            roll: Some(self.peers.current().roll.clone()),
            ranges: self.groups().iter().filter_map(|group| group.report()).collect(),
            stopping: self.stopping.load(Relaxed) || self.stalled.load(Relaxed),
            disk_full: self.is_full(),
        };
        if description != *self.description.borrow() {
            self.peers.hear(self.me, Some(description.clone()));
            self.description.send_replace(description);
        }
    }
}
