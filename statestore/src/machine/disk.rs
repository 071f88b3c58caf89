//! What all of a member's state machines share, and the record of which groups there are.

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use loam_proto::store as pb;
use prost::Message;
use tokio::sync::Notify;

use super::{bounds_of, save_applied, snapshot};
use crate::{
    Bounds, Span, Table,
    engine::{Engine, View},
    history::History,
    raft::GroupId,
};

pub(crate) struct Disk {
    pub engine: Arc<dyn Engine>,
    /// Where snapshots wait to be installed.
    pub spools: PathBuf,
    pub history: History,
    /// Rung when a group is born, or when what the member says of itself may have changed.
    pub changed: Notify,
}

impl Disk {
    /// Finishes any install that a crash cut short.
    pub fn open(engine: Arc<dyn Engine>, spools: PathBuf) -> io::Result<Arc<Self>> {
        snapshot::finish_installs(&*engine, &spools)?;
        // openraft takes the state that it finds for a snapshot, and may purge the log up to it.
        engine.sync()?;
        Ok(Arc::new(Self { engine, spools, history: History::default(), changed: Notify::new() }))
    }

    pub async fn sync(&self) -> io::Result<()> {
        let engine = self.engine.clone();
        tokio::task::spawn_blocking(move || engine.sync()).await?
    }

    /// The state of every replica, the empty ones too.
    pub fn groups(&self) -> io::Result<BTreeMap<GroupId, pb::Applied>> {
        let decode = |row: io::Result<(Bytes, Bytes)>| {
            let (key, applied) = row?;
            Ok((GroupId::from_be_bytes(key[1..].try_into().map_err(io::Error::other)?), pb::Applied::decode(applied)?))
        };
        self.engine.scan(Span::within(Table::GROUPS, &Bounds::default())).map(decode).collect()
    }

    /// Durably sets the state of a group that is not running.
    pub fn set(&self, group: GroupId, applied: &pb::Applied) -> io::Result<()> {
        self.engine.write(save_applied(group, applied))?;
        self.engine.sync()
    }

    /// Removes the rows of a replica that is marked as clearing, and then the mark.
    pub fn clear(&self, group: GroupId, applied: pb::Applied) -> io::Result<()> {
        snapshot::clear(&*self.engine, bounds_of(&applied))?;
        self.set(group, &pb::Applied { clearing: false, ..applied })
    }
}

pub(super) fn hash(view: &dyn View, bounds: Bounds) -> io::Result<Bytes> {
    let mut hash = Context::new(&SHA256);
    for row in snapshot::rows(view, bounds) {
        for part in <[Bytes; 2]>::from(row?) {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(&part);
        }
    }
    Ok(Bytes::copy_from_slice(hash.finish().as_ref()))
}
