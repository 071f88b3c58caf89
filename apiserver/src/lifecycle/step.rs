//! The lifecycle, as pure functions of an actor's stored state. Any server can therefore finish another's work.
//!
//! ```text
//!             claim             started            suspend              saved
//! Suspended --------> Resuming --------> Running ---------> Suspending -------> Suspended
//!     ^                  | failed          | ^                  | failed
//!     '---- Stopping <---'-----------------' '--- Reopening <---'
//!                          revert, delete
//! ```
//!
//! A claim is dropped only on its worker's word or when its epoch is revoked. A call that fails proves nothing about the
//! sandbox, so it leads to a phase that still holds the claim. From any phase in which requests may have changed the
//! sandbox, losing it leads to Crashed and never silently back to the snapshot.

use std::time::SystemTime;

use super::Intent;
use crate::model::{Claim, Crash, Phase, Snapshot, State, Then};

const MAX_CAUSE_BYTES: usize = 4000;

/// What to ask of a claim's node.
#[derive(Debug, PartialEq)]
pub(super) enum Step<'s> {
    Start,
    Save(&'s Snapshot),
    Reopen,
    Stop,
}

/// What came of it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Event {
    Done,
    Failed,
    /// The worker no longer holds the claim.
    Gone,
    Revoked,
    Died(String),
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    None,
    To(Box<State>),
    Erase,
}

/// How to begin on an intent.
#[derive(Debug, PartialEq)]
pub(super) enum Plan<'s> {
    /// Get a claim from a worker, then call [`claimed`].
    Place,
    /// Name a new snapshot, then call [`suspending`].
    Suspend(&'s Claim),
    Change(Change),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the actor has crashed: {0}. `loam revert` takes it back to its last snapshot")]
    Crashed(String),
    #[error("the actor is suspended, so there is nothing to revert")]
    NothingToRevert,
}

fn to(state: &State, phase: Phase) -> Change {
    Change::To(Box::new(State { phase, ..state.clone() }))
}

/// The work in progress, if there is any.
pub(super) fn next_step(state: &State) -> Option<(&Claim, Step<'_>)> {
    match &state.phase {
        Phase::Suspended | Phase::Running(_) | Phase::Crashed(_) => None,
        Phase::Resuming(claim) => Some((claim, Step::Start)),
        Phase::Suspending(claim, pending) => Some((claim, Step::Save(pending))),
        Phase::Reopening(claim) => Some((claim, Step::Reopen)),
        Phase::Stopping(claim, _) => Some((claim, Step::Stop)),
    }
}

pub(super) fn advance(state: &State, event: Event, now: SystemTime) -> Change {
    let crashed = |claim: &Claim, mut cause: String, own_fault| {
        cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        to(state, Phase::Crashed(Crash { claim: claim.id.clone(), cause, own_fault, at: now }))
    };
    match (&state.phase, event) {
        (Phase::Suspended | Phase::Crashed(_), _) | (Phase::Running(_), Event::Done | Event::Failed) => Change::None,
        (Phase::Reopening(_) | Phase::Stopping(..), Event::Failed) => Change::None,

        (Phase::Stopping(_, Then::Delete), _) => Change::Erase,
        (Phase::Stopping(_, Then::Retry | Then::Revert), _) => to(state, Phase::Suspended),

        (Phase::Resuming(claim) | Phase::Reopening(claim), Event::Done) => to(state, Phase::Running(claim.clone())),
        (Phase::Resuming(claim), Event::Failed) => to(state, Phase::Stopping(claim.clone(), Then::Retry)),
        (Phase::Resuming(_), Event::Gone | Event::Revoked) => to(state, Phase::Suspended),

        // The sandbox is paused, and only an order from Reopening could make it run again.
        (Phase::Suspending(_, saved), Event::Done) => {
            Change::To(Box::new(State { phase: Phase::Suspended, snapshot: Some((**saved).clone()), ..*state }))
        }
        (Phase::Suspending(claim, _), Event::Failed) => to(state, Phase::Reopening(claim.clone())),

        (
            Phase::Resuming(claim) | Phase::Running(claim) | Phase::Suspending(claim, _) | Phase::Reopening(claim),
            Event::Died(cause),
        ) => crashed(claim, cause, true),
        (
            Phase::Running(claim) | Phase::Suspending(claim, _) | Phase::Reopening(claim),
            Event::Gone | Event::Revoked,
        ) => crashed(claim, format!("its worker {} was lost or restarted", claim.worker_name()), false),
    }
}

/// For a state with no work in progress.
pub(super) fn plan<'s>(state: &'s State, intent: &Intent, now: SystemTime) -> Result<Plan<'s>, Refusal> {
    let stop = |claim: &Claim, then| to(state, Phase::Stopping(claim.clone(), then));
    Ok(Plan::Change(match (intent, &state.phase) {
        (Intent::Resume, Phase::Suspended) => return Ok(Plan::Place),
        (Intent::Suspend, Phase::Running(claim)) => return Ok(Plan::Suspend(claim)),
        (Intent::Evict(id), Phase::Running(claim)) if claim.id == *id => return Ok(Plan::Suspend(claim)),
        (Intent::Resume | Intent::Suspend, Phase::Crashed(crash)) => return Err(Refusal::Crashed(crash.cause.clone())),

        (Intent::Revert(id), Phase::Crashed(crash)) if crash.claim == *id => to(state, Phase::Suspended),
        (Intent::Revert(id), Phase::Running(claim)) if claim.id == *id => stop(claim, Then::Revert),

        (Intent::Delete(..), Phase::Running(claim)) => stop(claim, Then::Delete),
        (Intent::Delete(..), Phase::Suspended | Phase::Crashed(_)) => Change::Erase,

        (Intent::Bury(id, cause), Phase::Running(claim)) if claim.id == *id => {
            advance(state, Event::Died(cause.clone()), now)
        }
        _ => Change::None,
    }))
}

/// The intent to revert what the caller sees now.
pub(super) fn revert(state: &State) -> Result<Intent, Refusal> {
    match &state.phase {
        Phase::Crashed(crash) => Ok(Intent::Revert(crash.claim.clone())),
        phase => phase.claim().map(|claim| Intent::Revert(claim.id.clone())).ok_or(Refusal::NothingToRevert),
    }
}

pub(super) fn claimed(state: &State, claim: Claim) -> Change {
    to(state, Phase::Resuming(claim))
}

pub(super) fn suspending(state: &State, claim: &Claim, mut pending: Snapshot) -> Change {
    pending.generation = state.generation + 1;
    let (generation, phase) = (pending.generation, Phase::Suspending(claim.clone(), Box::new(pending)));
    Change::To(Box::new(State { phase, generation, snapshot: state.snapshot.clone() }))
}

#[cfg(test)]
mod tests;
