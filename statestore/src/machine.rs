//! A group's state machine: applies committed entries to the group's range of the shared engine.

mod apply;
mod snapshot;
mod staged;
#[cfg(test)]
mod suite;

use std::{io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use loam_proto::store as pb;
use openraft::{
    EntryPayload, RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias::{SnapshotOf, StoredMembershipOf},
};
use parking_lot::RwLock;
use prost::Message;
use tokio::task::spawn_blocking;

use self::staged::Staged;
pub(crate) use self::{
    apply::REMEMBER_MICROS,
    snapshot::{SnapshotData, Spool},
};
use crate::{
    Bounds, Span, Table,
    engine::{Batch, Engine, View},
    raft::{GroupId, LogId, SnapshotMeta, Types, Wire},
};

pub(crate) type Snapshot = SnapshotOf<Types, SnapshotData>;

#[derive(Clone)]
pub(crate) struct Machine {
    pub group: GroupId,
    pub engine: Arc<dyn Engine>,
    /// Where snapshots wait to be installed.
    pub dir: PathBuf,
    /// Held while reading the engine, so that a read never meets half of a snapshot.
    pub held: Arc<RwLock<Held>>,
}

pub(crate) struct Held {
    applied: pb::Applied,
    pub bounds: Bounds,
    pub installing: bool,
}

impl From<pb::Applied> for Held {
    fn from(applied: pb::Applied) -> Self {
        Self { bounds: bounds_of(&applied), applied, installing: false }
    }
}

fn bounds_of(applied: &pb::Applied) -> Bounds {
    Bounds { start: applied.start.clone(), end: applied.end.clone() }
}

fn applied_key(group: GroupId) -> Bytes {
    [&[Table::GROUPS.0][..], &group.to_be_bytes()].concat().into()
}

fn save_applied(group: GroupId, applied: &pb::Applied) -> Batch {
    Batch::from([(applied_key(group), Some(applied.encode_to_vec().into()))])
}

fn read_applied(view: &dyn View, group: GroupId) -> io::Result<pb::Applied> {
    let stored = view.get(&applied_key(group))?;
    Ok(pb::Applied::decode(stored.ok_or_else(|| io::Error::other(format!("group {group} has no state")))?)?)
}

impl Machine {
    /// Gives `engine` a new, empty group.
    pub fn create(engine: &dyn Engine, group: GroupId, bounds: Bounds) -> io::Result<()> {
        engine.write(save_applied(group, &pb::Applied { start: bounds.start, end: bounds.end, ..Default::default() }))
    }

    /// The machine of each group in `engine`, after finishing any install that a crash cut short.
    pub fn open_all(engine: &Arc<dyn Engine>, dir: PathBuf) -> io::Result<Vec<Self>> {
        snapshot::finish_installs(&**engine, &dir)?;
        // openraft takes the state that it finds for a snapshot, and may purge the log up to it.
        engine.sync()?;
        let open = |row: io::Result<(Bytes, Bytes)>| {
            let (key, applied) = row?;
            let group = GroupId::from_be_bytes(key[1..].try_into().map_err(io::Error::other)?);
            let held = Arc::new(RwLock::new(pb::Applied::decode(applied)?.into()));
            Ok(Self { group, engine: engine.clone(), dir: dir.clone(), held })
        };
        engine.scan(Span::within(Table::GROUPS, &Bounds::default())).map(open).collect()
    }

    fn snapshot(&self) -> io::Result<Snapshot> {
        let view = self.engine.freeze();
        let applied = read_applied(&*view, self.group)?;
        let meta = Wire::from_wire(applied.clone());
        Ok(Snapshot { meta, snapshot: SnapshotData::Live { view, group: self.group, applied } })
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
        let entries: Vec<_> = entries.try_collect().await?;
        let mut applied = self.held.read().applied.clone();
        let bounds = bounds_of(&applied);
        let mut staged = Staged::over(&*self.engine);
        let mut answers = Vec::with_capacity(entries.len());
        for (entry, responder) in entries {
            applied.last = Some(entry.log_id.to_wire());
            let outcome = match entry.payload {
                EntryPayload::Blank => None,
                EntryPayload::Normal(command) => Some(apply::apply(&mut staged, &bounds, Message::decode(command.0)?)?),
                EntryPayload::Membership(membership) => {
                    applied.membership_id = applied.last;
                    applied.membership = Some(membership.to_wire());
                    None
                }
            };
            answers.extend(responder.map(|responder| (responder, pb::Outcome { outcome })));
        }

        let mut batch = staged.into_batch();
        batch.extend(save_applied(self.group, &applied));
        self.engine.write(batch)?;
        self.held.write().applied = applied;
        // Only now would a read that follows the answer see the write.
        answers.into_iter().for_each(|(responder, outcome)| responder.send(outcome));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        self.held.write().installing = true;
        let this = self.clone();
        let applied = spawn_blocking(move || snapshot::install(&*this.engine, &this.dir, data)).await??;
        *self.held.write() = applied.into();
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
        let engine = self.engine.clone();
        spawn_blocking(move || engine.sync()).await??;
        Ok(snapshot)
    }
}
