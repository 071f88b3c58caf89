//! Decides whether a history could have come from a store that keeps its promises.

pub mod atespace;
mod counterexample;
pub mod log;
pub mod map;
pub mod watch;

use std::time::Duration;

use itertools::Itertools;
use porcupine_rs::{CheckResult, Model, Operation};

use crate::history::{Event, Op, Outcome};

/// For each object.
const SEARCH_LIMIT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub enum Finding {
    /// The store broke a promise.
    Violation {
        object: String,
        what: String,
        /// Porcupine's page, which shows how far the operations can be put in order.
        picture: Option<Vec<u8>>,
    },
    /// Nothing is known about this object, so the run cannot pass.
    OutOfTime { object: String },
}

impl Finding {
    fn violation(object: &str, what: String) -> Self {
        Self::Violation { object: object.to_owned(), what, picture: None }
    }
}

pub fn check(events: &[Event]) -> Vec<Finding> {
    let objects = events.iter().into_group_map_by(|event| &event.object).into_iter().sorted_by_key(|(name, _)| *name);
    objects.flat_map(|(object, events)| check_object(object, &events)).collect()
}

fn check_object(object: &str, events: &[&Event]) -> Vec<Finding> {
    let (mut maps, mut atespaces) = (Vec::new(), Vec::new());
    for event in events.iter().filter(|event| event.outcome != Outcome::Refused) {
        match &event.op {
            Op::Map(op) => maps.push(operation::<map::Map>(event, op.clone())),
            Op::Atespace(op) => atespaces.push(operation::<atespace::Atespace>(event, op.clone())),
            Op::Log(_) | Op::Watch(_) | Op::FailedRead => {}
        }
    }
    let findings = [
        linearize(object, &maps),
        linearize(object, &atespaces),
        log::check(object, events),
        watch::check(events).err().map(|what| Finding::violation(object, what)),
    ];
    findings.into_iter().flatten().collect()
}

fn operation<M: Model>(event: &Event, op: M::Op) -> Operation<M> {
    let nanos = |time: Duration| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX);
    let return_time = if event.outcome == Outcome::Unknown { i64::MAX } else { nanos(event.time.end) };
    Operation { client_id: Some(event.client), call_time: nanos(event.time.start), return_time, op, metadata: None }
}

fn linearize<M: Model>(object: &str, operations: &[Operation<M>]) -> Option<Finding> {
    // The search that explains itself reports a timeout as illegal, so the verdict comes from the plain one.
    match porcupine_rs::check_operations_timeout(operations, SEARCH_LIMIT) {
        CheckResult::Ok => None,
        CheckResult::Unknown => Some(Finding::OutOfTime { object: object.to_owned() }),
        CheckResult::Illegal => {
            let (what, picture) = counterexample::explain(operations);
            Some(Finding::Violation { object: object.to_owned(), what, picture })
        }
    }
}

#[cfg(test)]
mod tests;
