//! Replicas coming and going on this member.
//!
//! They share one engine, so the rule that all here keep is: no replica's bounds hold another's start. A range keeps its
//! start for ever, so even an empty replica has one. A replica that has yet to apply a split therefore holds its child
//! back, and the child is born from it, with no data moved.

use std::{io, sync::Arc, time::Duration};

use loam_proto::store as pb;
use openraft::async_runtime::WatchReceiver;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::Node;
use crate::{
    group::Group,
    log::GroupLog,
    machine::{Machine, Snapshot, SnapshotData, Spool, bounds_of},
    raft::{self, GroupId, Wire},
    view::Range,
};

pub(super) struct Running {
    pub group: Arc<Group>,
    _follower: AbortOnDropHandle<()>,
}

fn has_rows(applied: &pb::Applied) -> bool {
    applied.last.is_some() || applied.clearing
}

impl Node {
    fn log_of(&self, group: GroupId) -> GroupLog {
        GroupLog { log: self.log.clone(), group }
    }

    /// Starts each replica that has state and is not running: all at first, and later the children of splits.
    pub(super) async fn start_replicas(&self) -> io::Result<()> {
        let _topology = self.topology.lock().await;
        for (id, applied) in self.disk.groups()? {
            if applied.clearing {
                self.finish_clearing(id, applied).await?;
            } else if applied.last.is_some() && self.group(id).is_none() {
                // A split syncs after it writes, and this may have come between.
                self.disk.sync().await?;
                self.start(id, applied).await?;
            }
        }
        Ok(())
    }

    async fn start(&self, id: GroupId, applied: pb::Applied) -> io::Result<Arc<Group>> {
        let (config, machine) =
            (raft::config(self.config.tuning.snapshot_every), Machine::new(self.disk.clone(), id, applied));
        let group = Arc::new(Group::start(self.me, config, machine, self.log_of(id), self.peers.clone()).await?);
        let (followed, failure) = (group.clone(), self.failure.clone());
        let follower = tokio::spawn(async move { drop(failure.set(followed.follow().await)) });
        self.groups.write().insert(id, Running { group: group.clone(), _follower: AbortOnDropHandle::new(follower) });
        self.disk.changed.notify_one();
        Ok(group)
    }

    /// For a message to a group that is not running here. Its sender tries again if this is not the moment.
    pub async fn open_replica(&self, id: GroupId) -> Option<Arc<Group>> {
        let _topology = self.topology.try_lock().ok()?;
        if let Some(group) = self.group(id) {
            return Some(group);
        }
        let opened = async {
            let mut known = self.disk.groups()?;
            let applied = match known.remove(&id) {
                Some(applied) if has_rows(&applied) => return Ok(None),
                Some(empty) => empty,
                None => {
                    let start = self
                        .peers
                        .current()
                        .ranges
                        .values()
                        .find(|range| range.group == id)
                        .map(|range| range.bounds.start.clone());
                    let is_free = |start: &String| {
                        !known.values().any(|other| has_rows(other) && bounds_of(other).contains(start.as_bytes()))
                    };
                    let Some(start) = start.filter(is_free) else { return Ok(None) };
                    let (empty, disk) = (pb::Applied { start, ..Default::default() }, self.disk.clone());
                    spawn_blocking(move || disk.set(id, &empty).map(|()| empty)).await??
                }
            };
            self.start(id, applied).await.map(Some)
        };
        opened.await.unwrap_or_else(|error: io::Error| self.failure.set(error.to_string()).ok().and(None))
    }

    /// Refuses a snapshot from before a split whose child is here already.
    pub fn check_snapshot(&self, head: &pb::SnapshotHead) -> Result<Arc<Group>, Status> {
        let bounds = bounds_of(&head.applied.clone().unwrap_or_default());
        if self.disk.groups()?.iter().any(|(&id, other)| id != head.group && bounds.contains(other.start.as_bytes())) {
            return Err(Status::aborted("the snapshot overlaps another replica"));
        }
        self.group(head.group).ok_or_else(|| Status::not_found("the group is not running here"))
    }

    pub async fn install(&self, head: pb::SnapshotHead, spool: Spool) -> Result<pb::Vote, Status> {
        let _topology = self.topology.lock().await;
        let group = self.check_snapshot(&head)?;
        let snapshot = Snapshot {
            meta: Wire::from_wire(head.applied.unwrap_or_default()),
            snapshot: SnapshotData::Received(spool),
        };
        let installed =
            group.raft.install_full_snapshot(Wire::from_wire(head.vote.unwrap_or_default()), snapshot).await;
        Ok(installed.map_err(|fatal| Status::internal(fatal.to_string()))?.vote.to_wire())
    }

    /// Removes the replica if its leader's settled membership, no older than its own, leaves this member out.
    pub(super) async fn remove_if_unwanted(&self, group: &Group, range: &Range) -> io::Result<()> {
        let (id, seen) = (range.group, group.log.last());
        let own = group.raft.metrics().borrow_watched().clone();
        let is_current = own.last_log_index == seen.map(|id| id.index);
        let outdone = range.settled >= own.membership_config.log_id().map(|id| id.index);
        let unwanted = !range.lists(self.me) && range.settled.is_some() && is_current && outdone;
        let Some(_topology) = self.topology.try_lock().ok().filter(|_| unwanted && group.report().is_some()) else {
            return Ok(());
        };

        self.groups.write().remove(&id);
        group.raft.shutdown().await.map_err(io::Error::other)?;
        // The state machine has a task of its own, which may still be applying.
        while Arc::strong_count(&group.machine.held) > 1 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.disk.changed.notify_one();
        // It has been sent more since, perhaps its own return. Then it is simply started again.
        if group.log.last() != seen {
            return Ok(());
        }
        tracing::info!(range = %range.bounds, "removing a replica that has moved to another member");
        let bounds = {
            let mut held = group.machine.held.write();
            held.closed = true;
            held.bounds.clone()
        };
        let gone =
            pb::Applied { start: bounds.start, end: bounds.end, forgetful: true, clearing: true, ..Default::default() };
        let disk = self.disk.clone();
        self.finish_clearing(id, spawn_blocking(move || disk.set(id, &gone).map(|()| gone)).await??).await
    }

    async fn finish_clearing(&self, id: GroupId, applied: pb::Applied) -> io::Result<()> {
        self.log_of(id).clear().await?;
        let disk = self.disk.clone();
        spawn_blocking(move || disk.clear(id, applied)).await?
    }
}
