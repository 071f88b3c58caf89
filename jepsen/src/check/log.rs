//! The check of unique appends.
//!
//! Each append writes a key of its own, and nothing else writes to its partition. So the keys that are there at the
//! end must account for every revision exactly once: an append that was applied twice leaves a hole.

use std::collections::{BTreeMap, HashMap, HashSet};

use porcupine_rs::Model;

use super::{Finding, linearize, operation};
use crate::history::{self, Event, Outcome};

pub type Id = u64;

#[derive(Clone, Debug)]
pub enum Op {
    Append {
        id: Id,
        revision: Option<u64>,
    },
    Revision(u64),
    /// The read after the faults: the partition's revision, and the revision of each append up to it.
    Final {
        revision: u64,
        appends: BTreeMap<Id, u64>,
    },
}

pub fn check(object: &str, events: &[&Event]) -> Option<Finding> {
    let (last, appends) = final_read(events)?;
    if let Err(what) = account(events, last, appends) {
        return Some(Finding::violation(object, what));
    }
    // The final read tells what became of each unanswered append.
    let resolved = events.iter().filter_map(|event| match &event.op {
        history::Op::Log(Op::Append { id, .. }) => Some(operation(event, Tick::AppendedAt(*appends.get(id)?))),
        history::Op::Log(Op::Revision(read) | Op::Final { revision: read, .. }) => {
            Some(operation(event, Tick::Read(*read)))
        }
        _ => None,
    });
    linearize::<Counter>(object, &resolved.collect::<Vec<_>>())
}

pub(super) fn final_read<'e>(events: &[&'e Event]) -> Option<(u64, &'e BTreeMap<Id, u64>)> {
    events.iter().find_map(|event| match &event.op {
        history::Op::Log(Op::Final { revision, appends }) => Some((*revision, appends)),
        _ => None,
    })
}

fn account(events: &[&Event], last: u64, appends: &BTreeMap<Id, u64>) -> Result<(), String> {
    let mut attempted = HashSet::new();
    for event in events {
        let history::Op::Log(Op::Append { id, revision }) = &event.op else { continue };
        attempted.insert(id);
        match (event.outcome, appends.get(id)) {
            (Outcome::Done, None) => return Err(format!("an acknowledged append is lost: {event}")),
            (Outcome::Done, Some(at)) if Some(*at) != *revision => {
                return Err(format!("an append was applied twice, or moved to revision {at}: {event}"));
            }
            (Outcome::Refused, Some(at)) => return Err(format!("a refused append is at revision {at}: {event}")),
            _ => {}
        }
    }
    if let Some(id) = appends.keys().find(|id| !attempted.contains(id)) {
        return Err(format!("append {id} is there, but was never made"));
    }
    let by_revision: HashMap<_, _> = appends.iter().map(|(id, at)| (*at, id)).collect();
    match (1..=last).find(|revision| !by_revision.contains_key(revision)) {
        Some(hole) => Err(format!("no append accounts for revision {hole} of {last}: one was applied twice, or lost")),
        None if by_revision.len() < appends.len() => Err("two appends have the same revision".into()),
        None => Ok(()),
    }
}

#[derive(Clone, Debug)]
enum Tick {
    AppendedAt(u64),
    Read(u64),
}

/// The model of a partition's revision.
#[derive(Clone, Debug)]
struct Counter;

impl Model for Counter {
    type State = u64;
    type Op = Tick;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(state: &u64, op: &Tick) -> (bool, u64) {
        match *op {
            Tick::AppendedAt(revision) => (revision == state + 1, revision),
            Tick::Read(revision) => (revision == *state, revision),
        }
    }
}
