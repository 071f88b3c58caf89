use super::{
    atespace::{Answer, Target, Verb},
    map::{Committed, Guard},
    *,
};
use crate::{history::Outcome::*, workload::Workload};

/// Whether `ops`, each answered before the next is called, pass.
fn legal(ops: impl IntoIterator<Item = (Outcome, Op)>) -> bool {
    let event = |((outcome, op), at): ((Outcome, Op), u64)| {
        let time = Duration::from_secs(2 * at)..Duration::from_secs(2 * at + 1);
        Event { workload: Workload::Register, object: "a".into(), client: 0, time, outcome, op }
    };
    check(&ops.into_iter().zip(0..).map(event).collect_vec()).is_empty()
}

fn commit(guards: &[Guard], writes: &[(u8, u64)], result: Committed) -> (Outcome, Op) {
    let writes = writes.iter().map(|(slot, value)| (*slot, Some(*value))).collect();
    let outcome = if result == Committed::Unanswered { Unknown } else { Done };
    (outcome, Op::Map(map::Op::Commit { guards: guards.to_vec(), writes, result }))
}

fn put(value: u64) -> (Outcome, Op) {
    commit(&[], &[(0, value)], Committed::Yes)
}

fn get(value: u64) -> (Outcome, Op) {
    (Done, Op::Map(map::Op::Get(0, Some(value))))
}

fn append(outcome: Outcome, id: u64, revision: Option<u64>) -> (Outcome, Op) {
    (outcome, Op::Log(log::Op::Append { id, revision }))
}

fn end(revision: u64, appends: &[(u64, u64)]) -> (Outcome, Op) {
    (Done, Op::Log(log::Op::Final { revision, appends: appends.iter().copied().collect() }))
}

#[test]
fn a_stale_read_is_caught() {
    assert!(legal([put(1), put(2), get(2)]));
    assert!(!legal([put(1), put(2), get(1)]));
}

#[test]
fn an_unanswered_write_may_land_late_or_never_but_only_once() {
    let lost = || commit(&[], &[(0, 9)], Committed::Unanswered);
    assert!(legal([lost(), put(1), get(1)]));
    assert!(legal([lost(), put(1), get(1), get(9)]));
    assert!(!legal([lost(), get(9), put(1), get(9)]));
}

#[test]
fn a_guard_fails_exactly_when_it_does_not_hold() {
    let swap = |from, result| commit(&[Guard::Present(0), Guard::Holds(0, Some(from))], &[(0, 5)], result);
    assert!(legal([put(1), swap(2, Committed::Conflict(1)), swap(1, Committed::Yes), get(5)]));
    assert!(!legal([put(1), swap(2, Committed::Yes)]));
    assert!(!legal([put(1), swap(1, Committed::Conflict(1))]));
}

#[test]
fn a_page_shows_a_transaction_whole_or_says_that_there_is_more() {
    let both = || commit(&[], &[(0, 1), (1, 2)], Committed::Yes);
    let page = |more| (Done, Op::Map(map::Op::Scan { from: 0, limit: 5, rows: vec![(0, 1)], more }));
    assert!(legal([both(), page(true)]));
    assert!(!legal([both(), page(false)]));
}

#[test]
fn appends_that_are_lost_doubled_reordered_or_refused_in_vain_are_caught() {
    assert!(legal([append(Done, 7, Some(1)), append(Unknown, 8, None), end(2, &[(7, 1), (8, 2)])]));
    assert!(!legal([append(Done, 7, Some(1)), end(0, &[])]));
    assert!(!legal([append(Done, 7, Some(2)), end(2, &[(7, 2)])]));
    assert!(!legal([append(Done, 7, Some(2)), append(Done, 8, Some(1)), end(2, &[(7, 2), (8, 1)])]));
    assert!(!legal([append(Refused, 7, None), end(1, &[(7, 1)])]));
}

#[test]
fn a_watch_that_skips_repeats_or_invents_is_caught() {
    let change = |revision, id| watch::Op::Change { revision, writes: watch::writes_of(id) };
    let watched = |seen: Vec<watch::Op>| {
        let written = [append(Done, 7, Some(1)), append(Done, 8, Some(2)), end(2, &[(7, 1), (8, 2)])];
        legal(written.into_iter().chain(seen.into_iter().map(|op| (Done, Op::Watch(op)))))
    };
    assert!(watched(vec![change(1, 7), change(2, 8)]));
    assert!(watched(vec![watch::Op::Relisted(1), change(2, 8)]));
    assert!(!watched(vec![change(2, 8)]));
    assert!(!watched(vec![change(1, 7), change(1, 7)]));
    assert!(!watched(vec![change(1, 8)]));
}

#[test]
fn an_actor_needs_its_atespace_and_keeps_its_uid() {
    let call = |verb, target, answer| {
        let outcome = if answer == Answer::Unanswered { Unknown } else { Done };
        (outcome, Op::Atespace(atespace::Op { verb, target, answer }))
    };
    let uid = |uid: &str| Answer::Object(uid.into());
    let space = |verb| call(verb, Target::Atespace, uid("s"));
    let actor = |verb, answer| call(verb, Target::Actor(0), answer);
    let unanswered = || [space(Verb::Create), actor(Verb::Create, Answer::Unanswered), actor(Verb::Get, uid("a"))];
    assert!(legal(unanswered().into_iter().chain([actor(Verb::Delete, uid("a")), space(Verb::Delete)])));
    assert!(!legal(unanswered().into_iter().chain([actor(Verb::Get, uid("b"))])));
    assert!(!legal(unanswered().into_iter().chain([space(Verb::Delete)])));
    assert!(!legal([actor(Verb::Create, uid("a"))]));
}
