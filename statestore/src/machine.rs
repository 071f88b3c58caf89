//! A group's state machine: applies committed entries to the group's range of the shared engine.

mod apply;
mod disk;
mod round;
mod snapshot;
mod staged;
#[cfg(test)]
mod suite;

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use loam_proto::store as pb;
use openraft::{
    RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{SnapshotOf, StoredMembershipOf},
};
use parking_lot::RwLock;
use prost::Message;
use tokio::task::spawn_blocking;

use self::round::{Afterwards, Round};
pub(crate) use self::{
    apply::{Head, REMEMBER_MICROS, is_well_formed},
    disk::Disk,
    snapshot::{SnapshotData, Spool, for_each_page, rows},
};
use crate::{
    Bounds, Table,
    engine::{Batch, View},
    raft::{Entry, GroupId, LogId, SnapshotMeta, Types, Wire},
};

pub(crate) type Snapshot = SnapshotOf<Types, SnapshotData>;

#[derive(Clone)]
pub(crate) struct Machine {
    pub group: GroupId,
    pub disk: Arc<Disk>,
    /// Held while reading the engine, so that a read never meets half of a snapshot.
    pub held: Arc<RwLock<Held>>,
}

pub(crate) struct Held {
    pub applied: pb::Applied,
    pub bounds: Bounds,
    /// The rows are being replaced or removed.
    pub closed: bool,
    pub digest: Option<pb::Digest>,
}

impl Held {
    pub fn owns(&self, partition: &str) -> bool {
        self.applied.last.is_some() && !self.closed && self.bounds.contains(partition.as_bytes())
    }
}

pub(crate) fn bounds_of(applied: &pb::Applied) -> Bounds {
    Bounds { start: applied.start.clone(), end: applied.end.clone() }
}

/// The state of a group that has just come to be. Its log starts as purged, so that a replica that is added later must
/// take a snapshot, and so learns the bounds.
pub(crate) fn newborn(bounds: Bounds, membership: Option<pb::Membership>) -> pb::Applied {
    let first = Some(pb::LogId { term: 0, leader: 0, index: 1 });
    pb::Applied {
        last: first,
        membership_id: first,
        membership,
        start: bounds.start,
        end: bounds.end,
        ..Default::default()
    }
}

fn applied_key(group: GroupId) -> Bytes {
    [&[Table::GROUPS.0][..], &group.to_be_bytes()].concat().into()
}

fn save_applied(group: GroupId, applied: &pb::Applied) -> Batch {
    Batch::from([(applied_key(group), Some(applied.encode_to_vec().into()))])
}

fn read_applied(view: &dyn View, group: GroupId) -> io::Result<Option<pb::Applied>> {
    Ok(view.get(&applied_key(group))?.map(pb::Applied::decode).transpose()?)
}

/// What `entries` would write, and the state that they would lead to. Nothing is written.
pub(crate) fn replay(
    view: &dyn View,
    group: GroupId,
    applied: pb::Applied,
    entries: Vec<Entry>,
) -> io::Result<(Batch, pb::Applied)> {
    let mut round = Round::new(view, group, applied);
    entries.into_iter().try_for_each(|entry| round.take(entry).map(drop))?;
    Ok(round.finish())
}

impl Machine {
    pub fn new(disk: Arc<Disk>, group: GroupId, applied: pb::Applied) -> Self {
        let held = Held { bounds: bounds_of(&applied), applied, closed: false, digest: None };
        Self { group, disk, held: Arc::new(held.into()) }
    }

    fn hold(&self, applied: pb::Applied) {
        let mut held = self.held.write();
        if held.bounds.end != applied.end {
            held.bounds = bounds_of(&applied);
        }
        (held.applied, held.closed) = (applied, false);
    }

    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let view = self.disk.engine.freeze();
        let applied = read_applied(&*view, self.group)?.unwrap_or_default();
        let meta = Wire::from_wire(applied.clone());
        Ok(Snapshot { meta, snapshot: SnapshotData::Live { view, group: self.group, applied } })
    }

    /// Hashes the range as it is now, in the background.
    fn audit(&self, index: u64) {
        let (this, view, bounds) = (self.clone(), self.disk.engine.freeze(), self.held.read().bounds.clone());
        spawn_blocking(move || match disk::hash(&*view, bounds) {
            Ok(hash) => {
                let mut held = this.held.write();
                if held.digest.as_ref().is_none_or(|earlier| earlier.index < index) {
                    held.digest = Some(pb::Digest { index, hash });
                }
                this.disk.changed.notify_one();
            }
            Err(error) => tracing::error!(%error, "cannot read a range for its audit"),
        });
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = SnapshotMeta::from_wire(self.held.read().applied.clone());
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut entries = entries.try_collect::<Vec<_>>().await?.into_iter();
        while entries.len() > 0 {
            let mut round = Round::new(&*self.disk.engine, self.group, self.held.read().applied.clone());
            let mut answers = Vec::with_capacity(entries.len());
            while round.afterwards.is_none()
                && let Some((entry, responder)) = entries.next()
            {
                let outcome = round.take(entry)?;
                answers.extend(responder.map(|responder| (responder, pb::Outcome { outcome })));
            }
            let (afterwards, changes) = (round.afterwards, std::mem::take(&mut round.changes));
            let (batch, applied) = round.finish();
            // Before the engine, so that a watch never finds a revision there that the history lacks.
            self.disk.history.record(changes);
            self.disk.engine.write(batch)?;
            if afterwards == Some(Afterwards::StartChild) {
                // The child is about to keep a log, which would be useless if a crash took its state back.
                self.disk.sync().await?;
            }
            self.hold(applied);
            match afterwards {
                Some(Afterwards::StartChild) => self.disk.changed.notify_one(),
                Some(Afterwards::Audit(index)) => self.audit(index),
                None => {}
            }
            // Only now would a read that follows the answer see the write.
            answers.into_iter().for_each(|(responder, outcome)| responder.send(outcome));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        self.held.write().closed = true;
        let disk = self.disk.clone();
        self.hold(spawn_blocking(move || snapshot::install(&*disk.engine, &disk.spools, data)).await??);
        self.disk.changed.notify_one();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot()?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

/// The engine is the snapshot: building one only makes it durable, which lets the log be purged.
impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.snapshot()?;
        self.disk.sync().await.map(|()| snapshot)
    }
}
