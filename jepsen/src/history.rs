//! What the clients asked and were told, and when the faults were on, all by one clock.

use std::{
    fmt,
    ops::Range,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    check::{atespace, log, map, watch},
    fault::Fault,
    workload::Workload,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// Answered, if only with a conflict.
    Done,
    /// Certainly had no effect.
    Refused,
    /// May take effect at any later time, or never.
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Op {
    Map(map::Op),
    Log(log::Op),
    Watch(watch::Op),
    Atespace(atespace::Op),
    /// A read that failed says nothing about its object.
    FailedRead,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub workload: Workload,
    /// Operations on different objects are independent, and are checked apart.
    pub object: String,
    pub client: u32,
    pub time: Range<Duration>,
    pub outcome: Outcome,
    pub op: Op,
}

pub struct Episode {
    pub fault: Fault,
    pub time: Range<Duration>,
    /// How the fault is known to have fired, or what went wrong.
    pub evidence: Result<String, String>,
}

pub struct History {
    began: Instant,
    events: Mutex<Vec<Event>>,
}

impl History {
    pub fn begin() -> Self {
        Self { began: Instant::now(), events: Mutex::default() }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn record(&self, event: Event) {
        self.events.lock().push(event);
    }

    /// In the order in which they were recorded.
    pub fn events(&self) -> Vec<Event> {
        self.events.lock().clone()
    }
}

impl Event {
    /// Whether this is an acknowledged write or, for a watch, a write that was delivered.
    pub fn is_progress(&self) -> bool {
        match &self.op {
            Op::Map(op) => matches!(op, map::Op::Commit { result: map::Committed::Yes, .. }),
            Op::Log(op) => self.workload != Workload::Watch && matches!(op, log::Op::Append { revision: Some(_), .. }),
            Op::Watch(op) => matches!(op, watch::Op::Change { .. }),
            Op::Atespace(op) => op.verb != atespace::Verb::Get && matches!(op.answer, atespace::Answer::Object(_)),
            Op::FailedRead => false,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { object, client, time, outcome, op, .. } = self;
        let (call, answer) = (time.start.as_secs_f64(), time.end.as_secs_f64());
        write!(f, "{call:.6} {answer:.6} {object} client={client} {outcome:?} {op:?}")
    }
}
