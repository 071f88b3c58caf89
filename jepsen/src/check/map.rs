//! The model of a few keys in one partition. Every value is written once, so it also stands for its revision.

use std::collections::BTreeMap;

use porcupine_rs::Model;

pub type Slot = u8;
pub type Value = u64;

#[derive(Clone, Debug)]
pub enum Op {
    Get(Slot, Option<Value>),
    /// One page of the keys from `from` on.
    Scan {
        from: Slot,
        limit: u8,
        rows: Vec<(Slot, Value)>,
        more: bool,
    },
    Commit {
        guards: Vec<Guard>,
        writes: Vec<(Slot, Option<Value>)>,
        result: Committed,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Guard {
    Holds(Slot, Option<Value>),
    Present(Slot),
    AllAbsent,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Committed {
    Yes,
    /// This is the first guard that failed.
    Conflict(usize),
    Unanswered,
}

#[derive(Clone, Debug)]
pub struct Map;

impl Model for Map {
    type State = BTreeMap<Slot, Value>;
    type Op = Op;
    type Metadata = ();

    fn init() -> Self::State {
        BTreeMap::new()
    }

    fn step(state: &Self::State, op: &Op) -> (bool, Self::State) {
        let mut next = state.clone();
        let legal = match op {
            Op::Get(slot, value) => state.get(slot) == value.as_ref(),
            Op::Scan { from, limit, rows, more } => {
                let rest: Vec<_> = state.range(from..).map(|(slot, value)| (*slot, *value)).collect();
                let complete = if *more { !rows.is_empty() } else { rows.len() == rest.len() };
                rows.len() <= usize::from(*limit) && rest.starts_with(rows) && complete
            }
            Op::Commit { guards, writes, result } => {
                let failed = guards.iter().position(|guard| match guard {
                    Guard::Holds(slot, value) => state.get(slot) != value.as_ref(),
                    Guard::Present(slot) => !state.contains_key(slot),
                    Guard::AllAbsent => !state.is_empty(),
                });
                for (slot, value) in writes.iter().filter(|_| failed.is_none()) {
                    match value {
                        Some(value) => next.insert(*slot, *value),
                        None => next.remove(slot),
                    };
                }
                *result == Committed::Unanswered || *result == failed.map_or(Committed::Yes, Committed::Conflict)
            }
        };
        (legal, next)
    }
}
