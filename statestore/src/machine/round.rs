//! Entries that are applied together, and go to the engine as one batch with the index that they reach.

use std::io;

use bytes::Bytes;
use loam_proto::store::{self as pb, command::Upkeep, outcome::Outcome};
use openraft::EntryPayload;
use prost::Message;

use super::{applied_key, apply::apply, bounds_of, newborn, staged::Staged};
use crate::{
    Bounds,
    engine::{Batch, View},
    history::Committed,
    raft::{Entry, GroupId, Wire},
};

const WRONG_RANGE: Outcome = Outcome::WrongRange(pb::Nothing {});

pub(super) struct Round<'v> {
    staged: Staged<'v>,
    group: GroupId,
    applied: pb::Applied,
    bounds: Bounds,
    pub changes: Vec<Committed>,
    /// Set by an entry that must be the last of its round.
    pub afterwards: Option<Afterwards>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Afterwards {
    StartChild,
    Audit(u64),
}

impl<'v> Round<'v> {
    pub fn new(under: &'v dyn View, group: GroupId, applied: pb::Applied) -> Self {
        let bounds = bounds_of(&applied);
        Self { staged: Staged::over(under), group, applied, bounds, changes: Vec::new(), afterwards: None }
    }

    pub fn take(&mut self, entry: Entry) -> io::Result<Option<Outcome>> {
        self.applied.last = Some(entry.log_id.to_wire());
        match entry.payload {
            EntryPayload::Blank => Ok(None),
            EntryPayload::Normal(proposal) => self.command(proposal.0, entry.log_id.index).map(Some),
            EntryPayload::Membership(membership) => {
                (self.applied.membership_id, self.applied.membership) = (self.applied.last, Some(membership.to_wire()));
                Ok(None)
            }
        }
    }

    pub fn command(&mut self, encoded: Bytes, index: u64) -> io::Result<Outcome> {
        let command = pb::Command::decode(encoded.clone())?;
        // It was checked before it was proposed, but a split may have come between.
        if !self.bounds.contains(command.partition.as_bytes()) {
            return Ok(WRONG_RANGE);
        }
        match command.upkeep {
            Some(Upkeep::Split(child)) => return Ok(self.split(command.partition, child)),
            Some(Upkeep::Audit(_)) => self.afterwards = Some(Afterwards::Audit(index)),
            Some(Upkeep::Measured(_)) => self.applied.growth = 0,
            None => {
                let (outcome, wrote) = apply(&mut self.staged, &command)?;
                if let (Outcome::Committed(revision), true) = (outcome, wrote) {
                    self.applied.growth += encoded.len() as u64;
                    self.changes.push(Committed { partition: command.partition, revision, command: encoded });
                }
                return Ok(outcome);
            }
        }
        Ok(Outcome::Committed(index))
    }

    /// No row moves: the child gets the same replicas, and the part of the engine from `at` on.
    fn split(&mut self, at: String, child: GroupId) -> Outcome {
        if at != self.bounds.start {
            if self.applied.membership.as_ref().is_some_and(|membership| membership.voters.len() > 1) {
                return WRONG_RANGE;
            }
            let end = std::mem::replace(&mut self.applied.end, at.clone());
            let state = pb::Applied {
                growth: self.applied.growth,
                ..newborn(Bounds { start: at, end }, self.applied.membership.clone())
            };
            self.staged.set(applied_key(child), Some(state.encode_to_vec().into()));
            (self.bounds, self.afterwards) = (bounds_of(&self.applied), Some(Afterwards::StartChild));
        }
        Outcome::Committed(0)
    }

    pub fn finish(mut self) -> (Batch, pb::Applied) {
        self.staged.set(applied_key(self.group), Some(self.applied.encode_to_vec().into()));
        (self.staged.into_batch(), self.applied)
    }
}
