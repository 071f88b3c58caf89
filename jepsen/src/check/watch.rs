//! The check of watches: each reader gets the committed appends, whole, in order and without a gap.

use std::collections::HashMap;

use super::log::{self, Id};
use crate::history::{self, Event};

#[derive(Clone, Debug)]
pub enum Op {
    /// The writes are sorted by name.
    Change { revision: u64, writes: Vec<(String, Option<Id>)> },
    /// The reader was told that it is too far behind, and goes on after this revision.
    Relisted(u64),
}

pub const APPEND_PREFIX: &str = "append/";

/// What the append `id` writes, sorted by name. The second write shows whether changes come whole, with deletions.
pub fn writes_of(id: Id) -> Vec<(String, Option<Id>)> {
    vec![(format!("{APPEND_PREFIX}{id}"), Some(id)), (format!("latest/{id}"), None), ("newest".into(), Some(id))]
}

pub fn check(events: &[&Event]) -> Result<(), String> {
    let Some((last, appends)) = log::final_read(events) else { return Ok(()) };
    let committed: HashMap<u64, Id> = appends.iter().map(|(id, revision)| (*revision, *id)).collect();
    let mut positions = HashMap::new();
    for event in events {
        let history::Op::Watch(op) = &event.op else { continue };
        let position = positions.entry(event.client).or_insert(0);
        match op {
            Op::Relisted(revision) if revision < position => {
                return Err(format!("a list went back from revision {position}: {event}"));
            }
            Op::Change { revision, .. } if *revision != *position + 1 => {
                return Err(format!("a watch at revision {position} skipped, repeated or went back: {event}"));
            }
            // An unanswered append may commit after the final read, which then cannot vouch for it.
            Op::Change { revision, writes }
                if *revision <= last && committed.get(revision).map(|id| writes_of(*id)).as_ref() != Some(writes) =>
            {
                return Err(format!("a watch differs from what was committed, {:?}: {event}", committed.get(revision)));
            }
            Op::Change { revision, .. } | Op::Relisted(revision) => *position = *revision,
        }
    }
    Ok(())
}
