//! This member's replica of one range, and what it does for callers while it leads.

mod batches;
mod quiet;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use loam_proto::store::{self as pb, operation::Operation, reply::Reply};
use openraft::{ServerState, async_runtime::WatchReceiver};
use parking_lot::Mutex;
use prost::Message;

use self::batches::Batches;
use crate::{
    Bounds, MemberId, Span, Table,
    engine::View,
    history::Found,
    key::partition_of,
    log::GroupLog,
    machine::{Head, Machine, SnapshotData, is_well_formed},
    peer::Peers,
    planted::Bug,
    raft::{Network, Proposal, Raft},
};

/// A page of a scan ends once it holds this much.
const PAGE_BYTES: usize = 2 << 20;
/// Longer than any that can be written, and far below the length at which an engine panics.
const MAX_KEY_BYTES: usize = 2048;
const MAX_COMMAND_BYTES: usize = 8 << 20;
/// A watch with nothing to report answers after this long, and its reader asks again.
const WATCH_WAIT: Duration = Duration::from_secs(2);
/// A follower this close to the end of the log catches up within a transfer.
const MAX_LAG: u64 = 512;
/// One write in this many is counted.
pub(crate) const TRAFFIC_SAMPLE: u32 = 32;

pub(crate) const NOT_LEADER: Reply = Reply::NotLeader(pb::Nothing {});
pub(crate) const UNDECIDED: Reply = Reply::Undecided(pb::Nothing {});
const MALFORMED: Reply = Reply::Malformed(pb::Nothing {});

pub(crate) struct Group {
    pub raft: Raft,
    pub machine: Machine,
    pub log: GroupLog,
    /// The sampled writes to each partition, since this was last emptied.
    pub traffic: Mutex<BTreeMap<String, u64>>,
    batches: Batches,
    peers: Arc<Peers>,
}

impl Group {
    pub async fn start(
        me: MemberId,
        config: Arc<openraft::Config>,
        machine: Machine,
        log: GroupLog,
        peers: Arc<Peers>,
    ) -> io::Result<Self> {
        let raft =
            Raft::new(me, config, Network { peers: peers.clone(), group: machine.group }, log.clone(), machine.clone());
        let raft = raft.await.map_err(io::Error::other)?;
        Ok(Self { batches: Batches::new(&raft), raft, machine, log, traffic: Mutex::default(), peers })
    }

    /// Rings the disk's bell whenever the replica's report changes. Returns why Raft stopped.
    pub async fn follow(&self) -> String {
        let (mut metrics, mut last) = (self.raft.server_metrics(), None);
        loop {
            let now = {
                let now = metrics.borrow_watched();
                (now.state, now.vote, *now.membership_config.log_id(), *now.committed_membership_config.log_id())
            };
            if last.replace(now) != Some(now) {
                self.machine.disk.changed.notify_one();
            }
            if now.0 == ServerState::Shutdown || metrics.changed().await.is_err() {
                let stopped = self.raft.is_initialized().await.err();
                return stopped.map_or_else(|| "Raft stopped".into(), |fatal| fatal.to_string());
            }
        }
    }

    /// `None` for an empty replica.
    pub fn report(&self) -> Option<pb::RangeReport> {
        let metrics = self.raft.server_metrics().borrow_watched().clone();
        let (held, membership) = (self.machine.held.read(), &metrics.membership_config);
        let settled = membership == &metrics.committed_membership_config && membership.get_joint_config().len() == 1;
        // A member counts as a voter only once the change that makes it one is over.
        let voters = metrics.committed_membership_config.get_joint_config().first().cloned().unwrap_or_default();
        held.applied.last.map(|_| pb::RangeReport {
            group: self.machine.group,
            start: held.bounds.start.clone(),
            end: held.bounds.end.clone(),
            term: metrics.vote.leader_id.term,
            leading: metrics.state == ServerState::Leader,
            learners: membership.nodes().map(|(&id, _)| id).filter(|id| !voters.contains(id)).collect(),
            voters: voters.into_iter().collect(),
            settled: membership.log_id().filter(|_| settled).map(|id| id.index),
            digest: held.digest.clone(),
        })
    }

    pub fn bounds(&self) -> Bounds {
        self.machine.held.read().bounds.clone()
    }

    /// At a leader: the replicas, voters or not, that have nearly all of the log and need no snapshot.
    pub fn caught_up(&self) -> BTreeSet<MemberId> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let enough =
            metrics.last_log_index.unwrap_or(0).saturating_sub(MAX_LAG).max(metrics.purged.map_or(0, |id| id.index));
        let progress = metrics.replication.unwrap_or_default().into_iter();
        progress.filter(|(_, matched)| matched.is_some_and(|id| id.index >= enough)).map(|(id, _)| id).collect()
    }

    /// A replica that has dropped its log could elect a member that lacks what that log acknowledged.
    pub fn may_vote(&self) -> bool {
        !self.machine.held.read().applied.forgetful
    }

    pub async fn execute(&self, partition: String, operation: Operation) -> Reply {
        match operation {
            Operation::Get(key) if is_within(&key, &partition) => {
                self.read(&partition, |view, _| get(view, &key)).await
            }
            Operation::Scan(pb::Scan { span: Some(pb::Span { start, end }), limit })
                if is_within(&start, &partition) && start < end && end.len() <= MAX_KEY_BYTES =>
            {
                self.read(&partition, |view, bounds| scan(view, bounds, Span { start, end }, limit.max(1) as usize))
                    .await
            }
            Operation::Get(_) | Operation::Scan(_) => MALFORMED,
            _ if !self.raft.is_leader() => NOT_LEADER,
            Operation::Commit(command) => Box::pin(self.commit(partition, command)).await,
            Operation::ChangesAfter(revision) => {
                let changes = Box::pin(tokio::time::timeout(WATCH_WAIT, self.changes(&partition, revision)));
                changes.await.unwrap_or(Reply::Changes(pb::Changes::default()))
            }
            // The range would stand still while it waited for that member.
            Operation::TransferTo(member) if !self.caught_up().contains(&member) => NOT_LEADER,
            Operation::TransferTo(member) => Box::pin(self.raft.trigger().transfer_leader(member))
                .await
                .map_or(NOT_LEADER, |()| Reply::Rows(pb::Rows::default())),
        }
    }

    async fn commit(&self, partition: String, command: Bytes) -> Reply {
        if command.len() > MAX_COMMAND_BYTES || !pb::Command::decode(command.clone()).as_ref().is_ok_and(is_well_formed)
        {
            return MALFORMED;
        }
        if rand::random_ratio(1, TRAFFIC_SAMPLE) {
            *self.traffic.lock().entry(partition).or_default() += 1;
        }
        self.batches.propose(Proposal(command)).await.map_or(UNDECIDED, Reply::Outcome)
    }

    async fn read(&self, partition: &str, read: impl FnOnce(&dyn View, &Bounds) -> io::Result<pb::Rows>) -> Reply {
        let led =
            async || self.raft.is_leader() && (Bug::StaleRead.is_planted() || self.batches.confirm_leadership().await);
        if !self.is_quiet().await && !Box::pin(led()).await {
            return NOT_LEADER;
        }
        self.read_owned(partition, read).map_or(NOT_LEADER, Reply::Rows)
    }

    /// The whole range, as a linearizable read.
    pub async fn freeze(&self) -> Option<SnapshotData> {
        self.batches.confirm_leadership().await.then_some(())?;
        self.read_owned(&self.bounds().start, |_, _| Ok(self.machine.snapshot()?.snapshot))
    }

    fn read_owned<T>(&self, partition: &str, read: impl FnOnce(&dyn View, &Bounds) -> io::Result<T>) -> Option<T> {
        let held = self.machine.held.read();
        let outcome = held.owns(partition).then(|| read(&*self.machine.disk.engine, &held.bounds))?;
        outcome.inspect_err(|error| tracing::error!(%error, "cannot read the state store's engine")).ok()
    }

    /// All that is applied is committed, so this needs no quorum.
    async fn changes(&self, partition: &str, after: u64) -> Reply {
        while let Some(head) = self.read_owned(partition, |view, _| view.get(&Head::key(partition))) {
            match self.machine.disk.history.after(partition, after, Head::decode(head).revision) {
                Found::Changes(changes) => return Reply::Changes(pb::Changes { changes }),
                Found::Compacted => return Reply::Compacted(pb::Nothing {}),
                Found::NothingYet(mut news) => drop(news.changed().await),
            }
        }
        NOT_LEADER
    }
}

fn is_within(stored: &[u8], partition: &str) -> bool {
    stored.len() <= MAX_KEY_BYTES
        && stored.first().is_some_and(|&table| Table::partitioned().any(|known| known.0 == table))
        && partition_of(stored) == partition.as_bytes()
}

fn get(view: &dyn View, key: &Bytes) -> io::Result<pb::Rows> {
    let row = view.get(key)?.map(|value| pb::Row { key: Bytes::new(), value });
    Ok(pb::Rows { rows: row.into_iter().collect(), next: Bytes::new() })
}

/// One page of the part of `span` that lies within `bounds`.
fn scan(view: &dyn View, bounds: &Bounds, span: Span, limit: usize) -> io::Result<pb::Rows> {
    let range_end = Span::within(Table(span.start[0]), bounds).end;
    let mut page = pb::Rows::default();
    if range_end < span.end {
        page.next = range_end.clone();
    }
    let mut bytes = 0;
    for row in view.scan(Span { end: span.end.min(range_end), ..span }) {
        let (key, value) = row?;
        if page.rows.len() >= limit || bytes >= PAGE_BYTES {
            page.next = key;
            break;
        }
        bytes += value.len();
        page.rows.push(pb::Row { key, value });
    }
    Ok(page)
}
