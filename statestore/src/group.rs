//! This member's replica of one range, and what it does for callers while it leads.

use std::{io, sync::Arc};

use bytes::Bytes;
use loam_proto::store::{self as pb, operation::Operation, reply::Reply};
use openraft::{ReadPolicy, ServerState, async_runtime::WatchReceiver};
use tokio::sync::watch;

use crate::{
    Bounds, MemberId, Span, Table,
    engine::View,
    key::partition_of,
    log::{GroupLog, Log},
    machine::Machine,
    peer::Links,
    raft::{Network, Proposal, Raft},
};

/// A page of a scan ends once it holds this much.
const PAGE_BYTES: usize = 2 << 20;

pub(crate) const NOT_LEADER: Reply = Reply::NotLeader(pb::Nothing {});
pub(crate) const UNDECIDED: Reply = Reply::Undecided(pb::Nothing {});

pub(crate) struct Group {
    pub raft: Raft,
    pub machine: Machine,
    pub leader: watch::Sender<Option<MemberId>>,
}

impl Group {
    pub async fn start(
        me: MemberId,
        config: Arc<openraft::Config>,
        machine: Machine,
        log: Arc<Log>,
        links: Arc<Links>,
    ) -> io::Result<Self> {
        let group = machine.group;
        let raft = Raft::new(me, config, Network { links, group }, GroupLog { log, group }, machine.clone());
        Ok(Self { raft: raft.await.map_err(io::Error::other)?, machine, leader: watch::Sender::new(None) })
    }

    /// Keeps `leader` current, and calls `changed` with each change. Returns why Raft stopped.
    pub async fn follow_leader(&self, changed: impl Fn()) -> String {
        let mut metrics = self.raft.server_metrics();
        loop {
            let (state, leader) = {
                let now = metrics.borrow_watched();
                (now.state, now.current_leader)
            };
            if self.leader.send_if_modified(|known| std::mem::replace(known, leader) != leader) {
                changed();
            }
            if state == ServerState::Shutdown || metrics.changed().await.is_err() {
                let stopped = self.raft.is_initialized().await.err();
                return stopped.map_or_else(|| "Raft stopped".into(), |fatal| fatal.to_string());
            }
        }
    }

    pub fn bounds(&self) -> Bounds {
        self.machine.held.read().bounds.clone()
    }

    pub fn owns(&self, partition: &[u8]) -> bool {
        self.machine.held.read().bounds.contains(partition)
    }

    pub async fn execute(&self, operation: Operation) -> Reply {
        match operation {
            Operation::Get(key) => self.read(&key, |view, _| get(view, &key)).await,
            Operation::Scan(pb::Scan { span, limit }) => {
                let pb::Span { start, end } = span.unwrap_or_default();
                let span = Span { start: start.clone(), end };
                self.read(&start, |view, bounds| scan(view, bounds, span, limit as usize)).await
            }
            Operation::Commit(_) if !self.raft.is_leader() => NOT_LEADER,
            // An entry that this member dropped from its log may still commit from another's.
            Operation::Commit(command) => {
                self.raft.client_write(Proposal(command)).await.map_or(UNDECIDED, |done| Reply::Outcome(done.data))
            }
        }
    }

    async fn read(&self, key: &[u8], read: impl FnOnce(&dyn View, &Bounds) -> io::Result<pb::Rows>) -> Reply {
        // A quorum confirms the leadership after the call began; no clock is trusted.
        if self.raft.ensure_linearizable(ReadPolicy::ReadIndex).await.is_err() {
            return NOT_LEADER;
        }
        let held = self.machine.held.read();
        if held.installing || !held.bounds.contains(partition_of(key)) {
            return NOT_LEADER;
        }
        read(&*self.machine.engine, &held.bounds).map(Reply::Rows).unwrap_or_else(|error| {
            tracing::error!(%error, "cannot read the state store's engine");
            NOT_LEADER
        })
    }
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
