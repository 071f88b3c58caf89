//! openraft's types as Loam's own messages, so that an upgrade of openraft changes no byte on disk or on the wire.

use std::collections::BTreeSet;

use loam_proto::store::{self as pb, appended, entry::Payload};
use openraft::{
    EntryPayload, StoredMembership,
    impls::leader_id_adv::LeaderId,
    raft::{AppendEntriesRequest, AppendError, AppendResult, TransferLeaderRequest, VoteRequest, VoteResponse},
};

use super::{Entry, LogId, Membership, Proposal, SnapshotMeta, Types, Vote};

pub(crate) trait Wire {
    type Message;

    fn to_wire(&self) -> Self::Message;
    fn from_wire(message: Self::Message) -> Self;
}

impl<T: Wire> Wire for Option<T> {
    type Message = Option<T::Message>;

    fn to_wire(&self) -> Self::Message {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(message: Self::Message) -> Self {
        message.map(T::from_wire)
    }
}

fn required<T: Wire<Message: Default>>(field: Option<T::Message>) -> T {
    T::from_wire(field.unwrap_or_default())
}

impl Wire for LogId {
    type Message = pb::LogId;

    fn to_wire(&self) -> pb::LogId {
        pb::LogId { term: self.leader_id.term, leader: self.leader_id.node_id, index: self.index }
    }

    fn from_wire(id: pb::LogId) -> Self {
        Self::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

impl Wire for Vote {
    type Message = pb::Vote;

    fn to_wire(&self) -> pb::Vote {
        pb::Vote { term: self.leader_id.term, member: self.leader_id.node_id, committed: self.committed }
    }

    fn from_wire(vote: pb::Vote) -> Self {
        Self { leader_id: LeaderId { term: vote.term, node_id: vote.member }, committed: vote.committed }
    }
}

impl Wire for Membership {
    type Message = pb::Membership;

    fn to_wire(&self) -> pb::Membership {
        let voters = self.get_joint_config().iter().map(|set| pb::Voters { ids: set.iter().copied().collect() });
        pb::Membership { voters: voters.collect(), members: self.nodes().map(|(&id, _)| id).collect() }
    }

    fn from_wire(membership: pb::Membership) -> Self {
        let voters = membership.voters.into_iter().map(|set| BTreeSet::from_iter(set.ids));
        Self::new_with_defaults(voters.collect(), membership.members)
    }
}

impl Wire for Entry {
    type Message = pb::Entry;

    fn to_wire(&self) -> pb::Entry {
        let payload = match &self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(proposal) => Some(Payload::Command(proposal.0.clone())),
            EntryPayload::Membership(membership) => Some(Payload::Membership(membership.to_wire())),
        };
        pb::Entry { id: Some(self.log_id.to_wire()), payload }
    }

    fn from_wire(entry: pb::Entry) -> Self {
        let payload = match entry.payload {
            None => EntryPayload::Blank,
            Some(Payload::Command(command)) => EntryPayload::Normal(Proposal(command)),
            Some(Payload::Membership(membership)) => EntryPayload::Membership(Wire::from_wire(membership)),
        };
        Self { log_id: required(entry.id), payload }
    }
}

/// Leaves the bounds empty: openraft does not know of them.
impl Wire for SnapshotMeta {
    type Message = pb::Applied;

    fn to_wire(&self) -> pb::Applied {
        pb::Applied {
            last: self.last_log_id.to_wire(),
            membership_id: self.last_membership.log_id().to_wire(),
            membership: Some(self.last_membership.membership().to_wire()),
            ..Default::default()
        }
    }

    fn from_wire(applied: pb::Applied) -> Self {
        Self {
            last_log_id: Wire::from_wire(applied.last),
            last_membership: StoredMembership::new(
                Wire::from_wire(applied.membership_id),
                required(applied.membership),
            ),
        }
    }
}

impl Wire for AppendEntriesRequest<Types> {
    type Message = pb::Append;

    fn to_wire(&self) -> pb::Append {
        pb::Append {
            vote: Some(self.vote.to_wire()),
            previous: self.prev_log_id.to_wire(),
            entries: self.entries.iter().map(Wire::to_wire).collect(),
            committed: self.leader_commit.to_wire(),
        }
    }

    fn from_wire(append: pb::Append) -> Self {
        Self {
            vote: required(append.vote),
            prev_log_id: Wire::from_wire(append.previous),
            entries: append.entries.into_iter().map(Wire::from_wire).collect(),
            leader_commit: Wire::from_wire(append.committed),
        }
    }
}

impl Wire for AppendResult<Types> {
    type Message = pb::Appended;

    fn to_wire(&self) -> pb::Appended {
        let result = match self {
            Ok(matched) => matched.to_wire().map(appended::Result::Matched),
            Err(AppendError::Conflict { log_id, hint: _ }) => Some(appended::Result::Conflict(log_id.to_wire())),
            Err(AppendError::HigherVote(vote)) => Some(appended::Result::HigherVote(vote.to_wire())),
        };
        pb::Appended { result }
    }

    fn from_wire(appended: pb::Appended) -> Self {
        match appended.result {
            None => Ok(None),
            Some(appended::Result::Matched(id)) => Ok(Some(Wire::from_wire(id))),
            Some(appended::Result::Conflict(id)) => {
                Err(AppendError::Conflict { log_id: Wire::from_wire(id), hint: None })
            }
            Some(appended::Result::HigherVote(vote)) => Err(AppendError::HigherVote(Wire::from_wire(vote))),
        }
    }
}

impl Wire for VoteRequest<Types> {
    type Message = pb::VoteRequest;

    fn to_wire(&self) -> pb::VoteRequest {
        pb::VoteRequest {
            vote: Some(self.vote.to_wire()),
            last: self.last_log_id.to_wire(),
            transfer_from: self.leadership_transfer_from.to_wire(),
        }
    }

    fn from_wire(request: pb::VoteRequest) -> Self {
        Self {
            vote: required(request.vote),
            last_log_id: Wire::from_wire(request.last),
            leadership_transfer_from: Wire::from_wire(request.transfer_from),
        }
    }
}

impl Wire for VoteResponse<Types> {
    type Message = pb::VoteResponse;

    fn to_wire(&self) -> pb::VoteResponse {
        pb::VoteResponse {
            vote: Some(self.vote.to_wire()),
            last: self.last_log_id.to_wire(),
            granted: self.vote_granted,
        }
    }

    fn from_wire(response: pb::VoteResponse) -> Self {
        Self::new(required::<Vote>(response.vote), Wire::from_wire(response.last), response.granted)
    }
}

impl Wire for TransferLeaderRequest<Types> {
    type Message = pb::Transfer;

    fn to_wire(&self) -> pb::Transfer {
        let last = self.last_log_id().map(Wire::to_wire);
        pb::Transfer { from: Some(self.from_leader().to_wire()), to: *self.to_node_id(), last }
    }

    fn from_wire(transfer: pb::Transfer) -> Self {
        Self::new(required(transfer.from), transfer.to, Wire::from_wire(transfer.last))
    }
}
