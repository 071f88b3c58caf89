use loam_proto::node;
use loam_snapshot::{Bundle, BundleKey};
use uuid::Uuid;

use super::*;
use crate::model::Proto;

const NOW: SystemTime = SystemTime::UNIX_EPOCH;

fn claim() -> Claim {
    Claim { id: Proto(node::Claim { epoch: 1, number: 1 }), worker: Box::default() }
}

fn snapshot(id: u128) -> Snapshot {
    let bundle = Bundle { prefix: id.to_string(), key: BundleKey([0; 32]) };
    Snapshot {
        id: Uuid::from_u128(id),
        generation: 1,
        cluster: 1,
        bundle,
        memory: None,
        origin: claim().origin(),
        template: Default::default(),
        tag: None,
        lender: None,
    }
}

fn state(phase: Phase) -> State {
    State { phase, snapshot: Some(snapshot(1)), generation: 1 }
}

fn every_state() -> Vec<State> {
    let stopping = [Then::Retry, Then::Revert, Then::Delete].map(|then| Phase::Stopping(claim(), then));
    let others = [
        Phase::Suspended,
        Phase::Resuming(claim()),
        Phase::Running(claim()),
        Phase::Suspending(claim(), Box::new(snapshot(2))),
        Phase::Reopening(claim()),
        Phase::Crashed(Crash { claim: claim().id, cause: "cause".into(), own_fault: true, at: NOW }),
    ];
    others.into_iter().chain(stopping).map(state).collect()
}

fn every_event() -> [Event; 5] {
    [Event::Done, Event::Failed, Event::Gone, Event::Revoked, Event::Died("cause".into())]
}

/// The state after `event`, unless the actor is erased.
fn after(state: &State, event: Event) -> Option<State> {
    match advance(state, event, NOW) {
        Change::None => Some(state.clone()),
        Change::To(next) => Some(*next),
        Change::Erase => None,
    }
}

#[test]
fn a_failed_call_never_ends_a_claim() {
    for state in every_state() {
        assert_eq!(after(&state, Event::Failed).unwrap().phase.claim(), state.phase.claim(), "from {:?}", state.phase);
    }
}

#[test]
fn a_revoked_epoch_always_ends_a_claim() {
    for state in every_state() {
        assert!(
            after(&state, Event::Revoked).is_none_or(|next| next.phase.claim().is_none()),
            "from {:?}",
            state.phase
        );
    }
}

#[test]
fn work_cut_short_at_any_step_comes_to_rest_once_its_node_answers() {
    for (state, event) in itertools::iproduct!(every_state(), every_event()) {
        let rest = after(&state, event.clone()).and_then(|state| after(&state, Event::Done));
        assert!(rest.is_none_or(|state| next_step(&state).is_none()), "from {:?} after {event:?}", state.phase);
    }
}

#[test]
fn an_actor_that_took_requests_sleeps_only_in_a_new_snapshot() {
    let exposed =
        |state: &State| matches!(state.phase, Phase::Running(_) | Phase::Suspending(..) | Phase::Reopening(_));
    for (state, event) in itertools::iproduct!(every_state().into_iter().filter(exposed), every_event()) {
        let next = after(&state, event.clone()).unwrap();
        let saved = next.snapshot == Some(snapshot(2));
        assert_eq!(next.phase == Phase::Suspended, saved, "from {:?} after {event:?}", state.phase);
        assert_eq!(saved, matches!(state.phase, Phase::Suspending(..)) && event == Event::Done);
    }
}

#[test]
fn a_failed_suspend_leaves_the_actor_running_and_uses_up_its_generation() {
    let running = state(Phase::Running(claim()));
    let Change::To(begun) = suspending(&running, &claim(), snapshot(2)) else { panic!("no change") };
    let reopened = after(&after(&begun, Event::Failed).unwrap(), Event::Done).unwrap();
    assert_eq!(reopened, State { generation: 2, ..running });
}

#[test]
fn news_of_an_earlier_claim_changes_nothing() {
    let (running, earlier) = (state(Phase::Running(claim())), Proto(node::Claim { epoch: 1, number: 0 }));
    for intent in
        [Intent::Evict(earlier.clone()), Intent::Revert(earlier.clone()), Intent::Bury(earlier, "cause".into())]
    {
        assert_eq!(plan(&running, &intent, NOW), Ok(Plan::Change(Change::None)));
    }
}

#[test]
fn a_crashed_actor_runs_again_only_after_a_revert() {
    let crashed = after(&state(Phase::Running(claim())), Event::Died("oops".into())).unwrap();
    for intent in [Intent::Resume, Intent::Suspend] {
        assert_eq!(plan(&crashed, &intent, NOW), Err(Refusal::Crashed("oops".into())));
    }
    assert_eq!(
        plan(&crashed, &revert(&crashed).unwrap(), NOW),
        Ok(Plan::Change(Change::To(state(Phase::Suspended).into())))
    );
}
