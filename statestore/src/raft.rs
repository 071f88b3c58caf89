//! How the store sets up openraft.

mod network;
mod wire;

use std::{fmt, sync::Arc};

use bytes::Bytes;
use loam_proto::store as pb;
use openraft::{EmptyNode, SnapshotPolicy, type_config::alias};

pub(crate) use self::{network::Network, wire::Wire};
use crate::{MemberId, machine::Machine};

pub(crate) type GroupId = u64;

/// An encoded [`pb::Command`]. The log and the network copy it without looking inside.
#[derive(Clone)]
pub(crate) struct Proposal(pub Bytes);

openraft::declare_raft_types!(pub(crate) Types: D = Proposal, R = pb::Outcome, NodeId = MemberId, Node = EmptyNode);

pub(crate) type Raft = openraft::Raft<Types, Machine>;
pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
pub(crate) type Membership = alias::MembershipOf<Types>;
pub(crate) type SnapshotMeta = alias::SnapshotMetaOf<Types>;

pub(crate) fn config(snapshot_every: u64) -> Arc<openraft::Config> {
    let (election_timeout_min, election_timeout_max) = (300, 450);
    Arc::new(openraft::Config {
        heartbeat_interval: 100,
        max_payload_entries: 1024,
        election_timeout_min,
        election_timeout_max,
        // A member that was cut off must not unseat a working leader when it returns.
        enable_pre_vote: Some(true),
        // A leader that reaches one follower but no quorum must fall silent, so that the others can elect.
        quorum_loss_probe_interval: Some(2 * election_timeout_max),
        // The committed index is not saved, so a restarted leader could otherwise serve older state.
        enable_leader_restore: Some(false),
        // A learner may drop its replica on outdated news of its removal, and then starts again from a snapshot.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(snapshot_every),
        // The member trims the log itself.
        max_in_snapshot_log_to_keep: u64::MAX,
        replication_lag_threshold: snapshot_every,
        backoff: Some("10ms 20ms ...100ms".into()),
        ..Default::default()
    })
}

// openraft logs entries, and users' values must stay out of logs.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
