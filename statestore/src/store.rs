//! The store as its user sees it. Any member takes any operation, and follows the range's leader until it is answered.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use loam_proto::store::{
    self as pb, answer::Response, call::Request, operation::Operation, outcome::Outcome, replica_server::ReplicaServer,
    reply::Reply,
};
use prost::Message;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic::service::Routes;

use crate::{
    Bounds, Config, Key, Leader, OpenError, Partition, Record, Span, Status, StoreError, Txn,
    group::{Group, NOT_LEADER, UNDECIDED},
    key::partition_of,
    machine::REMEMBER_MICROS,
    node::Node,
    peer::{CallError, Service},
};

/// Long enough for several elections, and well within the time for which request ids are remembered.
const DEADLINE: Duration = Duration::from_secs(8);
const RETRY_AFTER: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Store {
    node: Arc<Node>,
    /// How far the fastest clock that has written to the store is known to be ahead of ours.
    lag_micros: Arc<AtomicU64>,
}

#[derive(Debug, Default)]
pub struct Page {
    pub rows: Vec<(Key, Record)>,
    /// The span may hold rows after these. If so, this page is not empty.
    pub more: bool,
}

impl Store {
    /// Opens this member's disk. A new disk waits here for the other founders.
    pub async fn open(config: Config) -> Result<Self, OpenError> {
        Ok(Self { node: Arc::new(Node::open(config).await?), lag_micros: Arc::default() })
    }

    /// What the other members call. It must be served at this member's address.
    pub fn routes(&self) -> Routes {
        Routes::new(ReplicaServer::new(Service(self.node.clone())).max_decoding_message_size(usize::MAX))
    }

    /// Must be polled for the member to work. Returns only if the member must stop, as after a failed fsync.
    pub async fn run(&self) -> io::Error {
        self.node.run().await
    }

    pub async fn shutdown(&self) {
        self.node.shutdown().await;
    }

    /// A linearizable read.
    pub async fn get(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        let mut found = self.read(key.partition.0.as_bytes(), Operation::Get(key.encode())).await?;
        Ok(found.rows.pop().map(|row| Record::decode(row.value)))
    }

    /// The first rows of `span`, at most `limit`. The rows of one partition are read at one instant.
    pub async fn scan(&self, mut span: Span, limit: u32) -> Result<Page, StoreError> {
        while !span.is_empty() {
            let scan = pb::Scan { span: Some(span.clone().into()), limit };
            let pb::Rows { rows, next } = self.read(partition_of(&span.start), Operation::Scan(scan)).await?;
            if !rows.is_empty() || next.is_empty() {
                let rows = rows.into_iter().filter_map(|row| Some((Key::decode(&row.key)?, Record::decode(row.value))));
                return Ok(Page { rows: rows.collect(), more: !next.is_empty() });
            }
            span.start = next;
        }
        Ok(Page::default())
    }

    /// Applies `txn` at most once, and returns its revision when a majority has it on disk.
    pub async fn commit(&self, Txn(mut command): Txn) -> Result<u64, StoreError> {
        loop {
            (command.stamp, command.nonce) = (now_micros() + self.lag_micros.load(Relaxed), rand::random());
            let operation = Operation::Commit(command.encode_to_vec().into());
            let mut maybe_applied = false;
            let reply = self.execute(command.partition.as_bytes(), operation, &mut maybe_applied).await;
            match reply.and_then(|reply| if let Reply::Outcome(reply) = reply { reply.outcome } else { None }) {
                Some(Outcome::Committed(revision)) => return Ok(revision),
                Some(Outcome::GuardFailed(guard)) => return Err(StoreError::Conflict(guard as usize)),
                _ if maybe_applied => return Err(StoreError::Unknown),
                // The only copy of the request was refused, so it can safely go again under a new id.
                Some(Outcome::TooOld(floor)) => {
                    self.lag_micros.fetch_max((floor + REMEMBER_MICROS).saturating_sub(now_micros()), Relaxed);
                }
                Some(Outcome::WrongRange(_)) | None => return Err(StoreError::Unavailable),
            }
        }
    }

    async fn read(&self, partition: &[u8], operation: Operation) -> Result<pb::Rows, StoreError> {
        match self.execute(partition, operation, &mut false).await {
            Some(Reply::Rows(rows)) => Ok(rows),
            _ => Err(StoreError::Unavailable),
        }
    }

    /// Repeats `operation` until a leader answers it, and notes if an attempt was left `undecided`.
    async fn execute(&self, partition: &[u8], operation: Operation, undecided: &mut bool) -> Option<Reply> {
        let group = self.node.owner(partition)?;
        let attempts = async {
            let mut leader = group.leader.subscribe();
            loop {
                let member = *leader.borrow_and_update();
                // The deadline can strike in the middle of an attempt.
                let before = std::mem::replace(undecided, true);
                let reply = tokio::select! {
                    biased;
                    reply = self.attempt(group, member, operation.clone()) => reply,
                    _ = leader.changed() => continue,
                };
                *undecided = before || reply == UNDECIDED;
                match reply {
                    Reply::Rows(_) | Reply::Outcome(_) => return reply,
                    Reply::NotLeader(_) | Reply::Undecided(_) => tokio::select! {
                        () = sleep(RETRY_AFTER) => {}
                        _ = leader.changed() => {}
                    },
                }
            }
        };
        timeout(DEADLINE, attempts).await.ok()
    }

    async fn attempt(&self, group: &Group, leader: Option<u64>, operation: Operation) -> Reply {
        let Some(leader) = leader else { return NOT_LEADER };
        if leader == self.node.me.member {
            return group.execute(operation).await;
        }
        let request = Request::Operation(pb::Operation { operation: Some(operation) });
        match self.node.links.call(leader, group.machine.group, request).await {
            Ok(Response::Reply(pb::Reply { reply: Some(reply) })) => reply,
            Err(CallError::NotSent) => NOT_LEADER,
            _ => UNDECIDED,
        }
    }

    /// Who leads `partition`, as far as this member knows. A hint: only guards make a write safe.
    pub fn leader(&self, partition: &Partition) -> Leader {
        self.node.owner(partition.0.as_bytes()).map_or(Leader::Unknown, |group| self.node.leader_of(group))
    }

    /// The ranges of atespaces that this member believes it leads.
    pub fn led(&self) -> Vec<Bounds> {
        let led = self.node.groups().filter(|group| self.node.leader_of(group) == Leader::Here);
        led.map(|group| group.bounds()).filter(|bounds| !bounds.is_system()).collect()
    }

    /// Ticks whenever a range's leader changes.
    pub fn elections(&self) -> watch::Receiver<()> {
        self.node.elections.subscribe()
    }

    pub fn cluster_id(&self) -> u64 {
        self.node.me.cluster
    }

    pub fn status(&self) -> Status {
        self.node.status()
    }
}

fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros().try_into().unwrap_or(u64::MAX)
}
