//! The store as its user sees it, inside a member or outside the cluster. It follows each range's leader until it is
//! answered.

use std::{
    io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use itertools::Itertools;
use loam_identity::Credentials;
use loam_proto::{
    node::Peer,
    store::{
        self as pb, answer::Response, call::Request, command::Upkeep, operation::Operation, outcome::Outcome,
        replica_server::ReplicaServer, reply::Reply,
    },
};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::service::Routes;

use crate::{
    Bounds, Config, Key, MemberId, OpenError, Partition, Record, Seed, Span, Status, StoreError, Table, Txn,
    group::{NOT_LEADER, UNDECIDED},
    key::partition_of,
    machine::REMEMBER_MICROS,
    member::Member,
    node::Node,
    peer::{CallError, Peers, Service},
    view::View,
};

/// Long enough for several elections, and well within the time for which request ids are remembered.
const DEADLINE: Duration = Duration::from_secs(8);
/// For a member's own replica to answer a read.
const OWN_PATIENCE: Duration = Duration::from_secs(1);
/// For a replica other than the leader to answer a read from outside.
const NEAR_PATIENCE: Duration = Duration::from_millis(50);
/// After it has not, reads go straight to the leaders for this long.
const NEAR_PAUSE: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Store {
    pub(crate) peers: Arc<Peers>,
    /// `None` outside the cluster.
    node: Option<Arc<Node>>,
    /// How far the fastest clock that has written to the store is known to be ahead of ours.
    lag_micros: Arc<AtomicU64>,
    /// Outside the cluster: which replica to ask first for a read, and from when on.
    near: Arc<Mutex<(usize, Instant)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Leader {
    Here,
    Elsewhere(Peer),
    Unknown,
}

#[derive(Debug, Default)]
pub struct Page {
    pub rows: Vec<(Key, Record)>,
    /// The span may hold rows after these. If so, this page is not empty.
    pub more: bool,
}

/// What one transaction wrote. `None` is a deletion.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub revision: u64,
    pub writes: Vec<(Key, Option<Bytes>)>,
}

impl Store {
    /// Opens a member's disk. A new disk waits here for the other founders, or until it has joined.
    pub async fn open(config: Config) -> Result<Self, OpenError> {
        Self::open_from(config, None).await
    }

    /// As [`Self::open`]. If this disk founds a cluster, the cluster starts with `seed`.
    pub async fn open_from(config: Config, seed: Option<Seed>) -> Result<Self, OpenError> {
        let node = Node::open(config, seed).await?;
        Ok(Self::over(node.peers.clone(), Some(node)))
    }

    /// Whether the disk in `dir` belongs to a cluster, and so needs no seed.
    pub fn is_founded(dir: &Path) -> bool {
        Member::read(dir).is_ok_and(|member| member.cluster.is_some())
    }

    /// Whether the member in `dir` has learnt that it was removed from its cluster.
    pub fn is_retired(dir: &Path) -> bool {
        let Ok(Member { id, cluster: Some(cluster), .. }) = Member::read(dir) else { return false };
        cluster.roll.members.iter().any(|member| member.id == id && member.standing() == pb::Standing::Retired)
    }

    /// A client of the cluster that answers at any of `addresses`. It returns once it knows every range's leader.
    pub async fn connect(credentials: &Credentials, addresses: &[String]) -> Result<Self, StoreError> {
        let attempts = async {
            loop {
                if let Ok(cluster) = Peers::discover(credentials, addresses).await {
                    let store = Self::over(Peers::new(credentials.clone(), cluster, None, Vec::new()), None);
                    // The roll may be about to get the members' new addresses.
                    if store.wait_until("", Duration::from_secs(1), View::is_complete).await.is_ok() {
                        return store;
                    }
                }
                sleep(RETRY_AFTER).await;
            }
        };
        timeout(DEADLINE, attempts).await.map_err(|_| StoreError::Unavailable)
    }

    pub(crate) fn over(peers: Arc<Peers>, node: Option<Arc<Node>>) -> Self {
        Self {
            peers,
            node,
            lag_micros: Arc::default(),
            near: Arc::new((rand::random_range(..usize::MAX), Instant::now()).into()),
        }
    }

    /// What members and admins call. A member must serve it at its address.
    pub fn routes(&self) -> Routes {
        let service = |node| Routes::new(ReplicaServer::new(Service(node)).max_decoding_message_size(usize::MAX));
        self.node.clone().map(service).unwrap_or_default()
    }

    /// Must be polled for a member to work. Returns only if it must stop, as after a failed fsync.
    pub async fn run(&self) -> io::Error {
        match &self.node {
            Some(node) => node.run(self).await,
            None => std::future::pending().await,
        }
    }

    /// For a member that is about to stop: passes on its leaderships, so that nobody waits for an election.
    pub async fn hand_over(&self) {
        if let Some(node) = &self.node {
            node.hand_over().await;
        }
    }

    /// A linearizable read.
    pub async fn get(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        let mut found = self.ask(&key.partition, Operation::Get(key.encode())).await?;
        Ok(found.rows.pop().map(|row| Record::decode(row.value)))
    }

    /// The revision of the partition's latest write. Read it before a list, and a watch from it misses nothing.
    pub async fn revision(&self, partition: &Partition) -> Result<u64, StoreError> {
        Ok(self.get(&Key::new(Table::HEADS, partition.clone(), "")).await?.map_or(0, |head| head.revision))
    }

    /// The first rows of `span`, at most `limit`. The rows of one partition are read at one instant.
    pub async fn scan(&self, mut span: Span, limit: u32) -> Result<Page, StoreError> {
        while !span.is_empty() {
            let partition = Partition(String::from_utf8_lossy(partition_of(&span.start)).into());
            let scan = pb::Scan { span: Some(span.clone().into()), limit };
            let pb::Rows { rows, next } = self.ask(&partition, Operation::Scan(scan)).await?;
            if !rows.is_empty() || next.is_empty() {
                let rows = rows.into_iter().filter_map(|row| Some((Key::decode(&row.key)?, Record::decode(row.value))));
                return Ok(Page { rows: rows.collect(), more: !next.is_empty() });
            }
            span.start = next;
        }
        Ok(Page::default())
    }

    /// Every change to `partition` after revision `after`, in order and once each. It waits out elections and splits,
    /// and ends only with [`StoreError::Compacted`].
    pub fn watch(
        &self,
        partition: Partition,
        after: u64,
    ) -> impl Stream<Item = Result<Change, StoreError>> + Send + use<> {
        let pages = stream::try_unfold((self.clone(), partition, after), async |(store, partition, after)| {
            let changes = match store.execute(&partition, Operation::ChangesAfter(after), &mut false).await {
                Ok(Reply::Changes(page)) => page.changes,
                Ok(_) => return Err(StoreError::Compacted),
                Err(_) => Vec::new(),
            };
            let last = changes.last().map_or(after, |change| change.revision);
            let key = |write: &pb::Write| Some(Key::new(Table::writable(write.table)?, partition.clone(), &write.name));
            let change = |change: pb::Change| {
                let writes = change.writes.into_iter().filter_map(|write| Some((key(&write)?, write.value))).collect();
                Ok(Change { revision: change.revision, writes })
            };
            Ok(Some((stream::iter(changes.into_iter().map(change).collect::<Vec<_>>()), (store, partition, last))))
        });
        pages.try_flatten()
    }

    /// Applies `txn` at most once, and returns its revision when a majority has it on disk.
    pub async fn commit(&self, Txn(mut command): Txn) -> Result<u64, StoreError> {
        let partition = Partition(command.partition.clone());
        loop {
            (command.stamp, command.nonce) =
                (now_micros().saturating_add(self.lag_micros.load(Relaxed)), rand::random());
            let mut maybe_applied = false;
            let reply =
                self.execute(&partition, Operation::Commit(command.encode_to_vec().into()), &mut maybe_applied).await;
            match reply.map(|reply| if let Reply::Outcome(reply) = reply { reply.outcome } else { None }) {
                Ok(Some(Outcome::Committed(revision))) => return Ok(revision),
                Ok(Some(Outcome::GuardFailed(guard))) => return Err(StoreError::Conflict(guard as usize)),
                // The only copy of the request was refused, so it can safely go again under a new id.
                Ok(Some(Outcome::TooOld(floor))) if !maybe_applied => {
                    self.lag_micros
                        .fetch_max(floor.saturating_add(REMEMBER_MICROS).saturating_sub(now_micros()), Relaxed);
                }
                Err(refusal) if !maybe_applied => return Err(refusal),
                _ => return Err(StoreError::Unknown),
            }
        }
    }

    pub(crate) async fn upkeep(&self, partition: &Partition, upkeep: Upkeep) -> Result<u64, StoreError> {
        self.commit(Txn(pb::Command { partition: partition.0.clone(), upkeep: Some(upkeep), ..Default::default() }))
            .await
    }

    pub(crate) async fn ask(&self, partition: &Partition, operation: Operation) -> Result<pb::Rows, StoreError> {
        if let Some(Reply::Rows(rows)) = self.ask_near(partition, &operation).await {
            return Ok(rows);
        }
        // Boxed, as most reads do not come this far.
        match Box::pin(self.execute(partition, operation, &mut false)).await? {
            Reply::Rows(rows) => Ok(rows),
            _ => Err(StoreError::Malformed),
        }
    }

    /// Any replica of a quiet range can answer a read. A member asks itself, and a client asks one member for all
    /// ranges, so that its reads share their messages.
    async fn ask_near(&self, partition: &Partition, operation: &Operation) -> Option<Reply> {
        let read = matches!(operation, Operation::Get(_) | Operation::Scan(_)).then_some(operation)?;
        let read = pb::Operation { partition: partition.0.clone(), operation: Some(read.clone()) };
        if let Some(node) = &self.node {
            return timeout(OWN_PATIENCE, node.execute(read)).await.ok();
        }
        let (choice, _) = Some(*self.near.lock()).filter(|(_, from)| *from <= Instant::now())?;
        let replica = {
            let view = self.peers.view.borrow();
            let voters = &view.range_of(&partition.0)?.voters;
            *voters.iter().nth(choice.checked_rem(voters.len())?)?
        };
        let reply = timeout(NEAR_PATIENCE, self.attempt(Some(replica), read)).await.ok();
        if !matches!(reply, Some(Reply::Rows(_))) {
            *self.near.lock() = (choice.wrapping_add(1), Instant::now() + NEAR_PAUSE);
        }
        reply
    }

    /// Repeats `operation` until a leader answers it, and notes if an attempt was left `undecided`.
    async fn execute(
        &self,
        partition: &Partition,
        operation: Operation,
        undecided: &mut bool,
    ) -> Result<Reply, StoreError> {
        let attempts = async {
            let mut views = self.peers.view.subscribe();
            loop {
                let leader = views.borrow_and_update().leader_of(&partition.0);
                // The deadline can strike in the middle of an attempt.
                let before = std::mem::replace(undecided, true);
                let operation = pb::Operation { partition: partition.0.clone(), operation: Some(operation.clone()) };
                let reply = tokio::select! {
                    biased;
                    reply = self.attempt(leader, operation) => reply,
                    _ = views.wait_for(|view| view.leader_of(&partition.0).is_some_and(|now| Some(now) != leader)) => continue,
                };
                *undecided = before || reply == UNDECIDED;
                match reply {
                    Reply::NotLeader(_) | Reply::Undecided(_) => {}
                    Reply::Outcome(pb::Outcome { outcome: Some(Outcome::WrongRange(_)) }) => {}
                    Reply::Overloaded(_) => return Err(StoreError::Overloaded),
                    Reply::DiskFull(_) => return Err(StoreError::DiskFull),
                    Reply::Malformed(_) => return Err(StoreError::Malformed),
                    answer => return Ok(answer),
                }
                let _ = timeout(RETRY_AFTER, views.changed()).await;
            }
        };
        timeout(DEADLINE, attempts).await.unwrap_or(Err(StoreError::Unavailable))
    }

    async fn attempt(&self, leader: Option<MemberId>, operation: pb::Operation) -> Reply {
        match (leader, &self.node) {
            (None, _) => NOT_LEADER,
            (Some(leader), Some(node)) if leader == node.me => Box::pin(node.execute(operation)).await,
            (Some(leader), _) => match self.peers.call(leader, 0, Request::Operation(operation)).await {
                Ok(Response::Reply(pb::Reply { reply: Some(reply) })) => reply,
                Err(CallError::NotSent) => NOT_LEADER,
                _ => UNDECIDED,
            },
        }
    }

    /// Who leads `partition`, as far as is known here. A hint: only guards make a write safe.
    pub fn leader(&self, partition: &Partition) -> Leader {
        let view = self.peers.view.borrow();
        match view.leader_of(&partition.0).and_then(|id| view.member(id)) {
            Some(member) if Some(member.id) == self.peers.me => Leader::Here,
            Some(member) => Leader::Elsewhere(self.peers.whereabouts(member)),
            None => Leader::Unknown,
        }
    }

    /// The other members that lead a range, as far as is known here.
    pub fn other_leaders(&self) -> Vec<Peer> {
        let view = self.peers.view.borrow();
        let leaders = view.ranges.values().filter_map(|range| range.leader).filter(|&id| Some(id) != self.peers.me);
        leaders.unique().filter_map(|id| Some(self.peers.whereabouts(view.member(id)?))).collect()
    }

    /// The ranges of atespaces that this member believes it leads.
    pub fn led(&self) -> Vec<Bounds> {
        let view = self.peers.view.borrow();
        let led = view.ranges.values().filter(|range| range.leader.is_some() && range.leader == self.peers.me);
        led.map(|range| range.bounds.clone()).filter(|bounds| !bounds.is_system()).collect()
    }

    /// Ticks whenever a leader, a range or a member changes.
    pub fn elections(&self) -> watch::Receiver<()> {
        self.peers.ticks.subscribe()
    }

    pub fn cluster_id(&self) -> u64 {
        self.peers.cluster
    }

    pub fn status(&self) -> Status {
        self.peers.current().status()
    }
}

fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros().try_into().unwrap_or(u64::MAX)
}
