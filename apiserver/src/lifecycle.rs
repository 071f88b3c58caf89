//! How actors move between states: [`step`] decides, [`drive`] acts, and [`write`] keeps what hangs on a record right.

mod drive;
mod step;
mod sweep;
mod turns;
mod write;

use loam_proto::{Ref, node};
use serde::{Deserialize, Serialize};

pub(crate) use self::{step::Refusal, turns::Turns, write::rewrite};
use crate::model::{Actor, Expected, Proto};

/// What a caller wants of an actor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Intent {
    Resume,
    Suspend,
    /// Drop what the actor did under this claim, and never under a later one.
    Revert(Proto<node::Claim>),
    /// With the actor as the caller last saw it.
    Delete(Box<Actor>, Expected),
    /// Suspend it if it still has this claim, whose worker is stopping.
    Evict(Proto<node::Claim>),
    /// This claim's sandbox has ended, for this cause.
    Bury(Proto<node::Claim>, String),
    /// Only finish what is under way.
    Settle,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Errand {
    pub actor: Ref,
    pub intent: Intent,
    /// An earlier attempt was cut short, and may have done the work.
    pub repeated: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Performed {
    /// As it was last stored.
    pub actor: Actor,
    pub changed: bool,
}
