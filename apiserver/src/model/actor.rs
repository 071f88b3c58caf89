use std::time::SystemTime;

use loam_proto::{
    Name, Ref,
    node::{self, Route, StoredSnapshot, WorkerInfo},
    v1::ActorSandboxRuntime,
};
use loam_snapshot::Bundle;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Labels, Meta, Proto};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Actor {
    pub name: Ref,
    pub meta: Meta,
    pub template: Ref,
    /// Names the actor's blueprint, which outlives the template.
    pub template_uid: Uuid,
    pub selector: Labels,
    pub source_tag: Option<Ref>,
    pub state: State,
}

/// The part of an actor that its lifecycle changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub phase: Phase,
    /// The latest snapshot that is durable.
    pub snapshot: Option<Snapshot>,
    /// The highest that any snapshot was given, finished or not.
    pub generation: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Suspended,
    /// No request has reached the sandbox, so giving it up loses nothing.
    Resuming(Claim),
    Running(Claim),
    /// The snapshot is being taken.
    Suspending(Claim, Box<Snapshot>),
    /// The suspend failed, and the sandbox is to go on.
    Reopening(Claim),
    /// The claim ends once its worker confirms it.
    Stopping(Claim, Then),
    Crashed(Crash),
}

/// Why a claim is being ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Then {
    /// The resume failed.
    Retry,
    Revert,
    Delete,
}

/// The right to run the actor in one sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub id: Proto<node::Claim>,
    pub worker: Box<Proto<WorkerInfo>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Crash {
    /// Under which it happened.
    pub claim: Proto<node::Claim>,
    pub cause: String,
    /// The actor's own program failed, and not the machine under it.
    pub own_fault: bool,
    pub at: SystemTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub id: Uuid,
    pub generation: i32,
    /// That took it, and so alone may delete it.
    pub cluster: u64,
    pub bundle: Bundle,
    /// The runtime that saved its memory. Without one, it holds volumes only.
    pub memory: Option<Proto<ActorSandboxRuntime>>,
    pub origin: Origin,
    /// The uid of the template that it was taken under. Under another, only its volumes count.
    pub template: Uuid,
    /// The uid of the tag that it belongs to, or came from.
    pub tag: Option<Uuid>,
    /// If it is shared, the atespace in which the holds on it are kept.
    pub lender: Option<Name>,
}

/// Where a snapshot was taken, and so where a copy may still be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub node: String,
    pub worker: String,
    pub epoch: u64,
}

impl Actor {
    /// The runtime whose memory the next resume restores.
    pub fn memory(&self) -> Option<&ActorSandboxRuntime> {
        self.state.snapshot.as_ref().filter(|snapshot| snapshot.template == self.template_uid)?.memory.as_deref()
    }
}

impl Phase {
    pub fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Suspended | Self::Crashed(_) => None,
            Self::Resuming(claim)
            | Self::Running(claim)
            | Self::Suspending(claim, _)
            | Self::Reopening(claim)
            | Self::Stopping(claim, _) => Some(claim),
        }
    }

    pub fn holds(&self, id: node::Claim) -> bool {
        self.claim().is_some_and(|claim| *claim.id == id)
    }
}

impl State {
    /// Every snapshot whose objects must stay, finished or not.
    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        let pending = if let Phase::Suspending(_, pending) = &self.phase { Some(&**pending) } else { None };
        self.snapshot.iter().chain(pending)
    }
}

impl Claim {
    pub fn route(&self) -> Route {
        Route { worker: self.worker.worker.clone(), claim: Some(*self.id) }
    }

    pub fn worker_name(&self) -> &str {
        self.worker.worker.as_ref().map_or("", |peer| &peer.name)
    }

    pub fn origin(&self) -> Origin {
        let node = self.worker.agent.clone().unwrap_or_default().name;
        Origin { node, worker: self.worker.id.clone(), epoch: self.id.epoch }
    }
}

impl From<&Snapshot> for StoredSnapshot {
    fn from(snapshot: &Snapshot) -> Self {
        Self {
            id: snapshot.id.into(),
            prefix: snapshot.bundle.prefix.clone(),
            key: snapshot.bundle.key.0.to_vec().into(),
            memory: snapshot.memory.is_some(),
            shared: snapshot.lender.is_some(),
        }
    }
}
