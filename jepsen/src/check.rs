//! Decides whether a history could have come from a store that keeps its promises.

pub mod atespace;
pub mod log;
pub mod map;
pub mod watch;

use std::{collections::HashMap, time::Duration};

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
            let core = shortest_illegal_prefix(operations);
            let (_, info) = porcupine_rs::check_operations_info_timeout(&in_rows(&core), SEARCH_LIMIT);
            let mut page = Vec::new();
            let picture = porcupine_rs::visualize(&info, &mut page).ok().map(|()| page);
            Some(Finding::Violation { object: object.to_owned(), what: describe(&core), picture })
        }
    }
}

/// The history as it stood at the first answer that no order explains. Calls that were open then may come last.
fn shortest_illegal_prefix<M: Model>(operations: &[Operation<M>]) -> Vec<Operation<M>> {
    let by_answer = operations.iter().cloned().sorted_by_key(|operation| operation.return_time).collect_vec();
    let until = |time| by_answer.iter().filter(|operation| operation.call_time <= time).cloned().collect_vec();
    let first_bad = by_answer.partition_point(|last| {
        porcupine_rs::check_operations_timeout(&until(last.return_time), SEARCH_LIMIT) != CheckResult::Illegal
    });
    until(by_answer.get(first_bad).map_or(i64::MAX, |last| last.return_time))
}

/// The picture has a row for each client id from 0 on. An unanswered call never ends, so it gets a row to itself.
fn in_rows<M: Model>(operations: &[Operation<M>]) -> Vec<Operation<M>> {
    let row = |call: &Operation<M>| ((call.return_time == i64::MAX).then_some(call.call_time), call.client_id);
    let rows: HashMap<_, u32> = operations.iter().map(row).sorted().dedup().zip(0..).collect();
    operations.iter().map(|call| Operation { client_id: rows.get(&row(call)).copied(), ..call.clone() }).collect()
}

fn describe<M: Model>(core: &[Operation<M>]) -> String {
    let seconds = |nanos: i64| format!("{:.4}", Duration::from_nanos(nanos.unsigned_abs()).as_secs_f64());
    let lines = core.iter().sorted_by_key(|operation| operation.call_time).tail(8).map(|operation| {
        let answered = if operation.return_time == i64::MAX { "?".into() } else { seconds(operation.return_time) };
        let client = operation.client_id.unwrap_or_default();
        format!("  {}..{answered} s, client {client}: {:?}", seconds(operation.call_time), operation.op)
    });
    format!("not linearizable; the history ends with:\n{}", { lines }.join("\n"))
}

#[cfg(test)]
mod tests;
