//! Cuts an illegal history down to the moment at which it went wrong.

use std::{collections::HashMap, marker::PhantomData, time::Duration};

use itertools::Itertools;
use porcupine_rs::{CheckResult, Model, Operation};

/// For each of the many searches. One that runs out only makes the counterexample longer.
const SEARCH_LIMIT: Duration = Duration::from_secs(2);
const NEVER: i64 = i64::MAX;

/// Returns the last few calls in words, and porcupine's picture of all up to them.
pub fn explain<M: Model>(illegal: &[Operation<M>]) -> (String, Option<Vec<u8>>) {
    let answers = illegal.iter().map(|call| call.return_time).sorted().collect_vec();
    let first_bad = answers.partition_point(|time| {
        porcupine_rs::check_operations_timeout(&as_of(illegal, *time), SEARCH_LIMIT) != CheckResult::Illegal
    });
    let time = answers.get(first_bad).copied().unwrap_or(NEVER);

    let seconds = |nanos: i64| format!("{:.4}", Duration::from_nanos(nanos.unsigned_abs()).as_secs_f64());
    let line = |call: &Operation<M>| {
        let mark = if call.return_time == time { '>' } else { ' ' };
        let answered = if call.return_time == NEVER { "?".into() } else { seconds(call.return_time) };
        let client = call.client_id.unwrap_or_default();
        format!("{mark} {}..{answered} s, client {client}: {:?}", seconds(call.call_time), call.op)
    };
    let called = illegal.iter().filter(|call| call.call_time <= time);
    let last = called.sorted_by_key(|call| (call.return_time.min(time), call.return_time == time)).tail(8);
    let lines = last.sorted_by_key(|call| call.call_time).map(line).join("\n");

    let (_, info) = porcupine_rs::check_operations_info_timeout(&in_rows(as_of(illegal, time)), SEARCH_LIMIT);
    let mut page = Vec::new();
    let picture = porcupine_rs::visualize(&info, &mut page).ok().map(|()| page);
    (format!("not linearizable; no order explains the marked answer:\n{lines}"), picture)
}

/// `M`, with calls that are still open. Their answers may rest on calls that have been cut off, so they bind nothing.
#[derive(Clone, Debug)]
struct Unfinished<M>(PhantomData<M>);

impl<M: Model> Model for Unfinished<M> {
    type State = M::State;
    /// With whether it is open.
    type Op = (M::Op, bool);
    type Metadata = ();

    fn init() -> M::State {
        M::init()
    }

    fn step(state: &M::State, (op, open): &Self::Op) -> (bool, M::State) {
        let (legal, next) = M::step(state, op);
        if legal { (true, next) } else { (*open, state.clone()) }
    }

    fn describe_operation((op, open): &Self::Op) -> String {
        format!("{op:?}{}", if *open { " (open)" } else { "" })
    }
}

fn as_of<M: Model>(history: &[Operation<M>], time: i64) -> Vec<Operation<Unfinished<M>>> {
    let cut = |call: &Operation<M>| {
        let open = call.return_time > time;
        let (op, return_time) = ((call.op.clone(), open), if open { NEVER } else { call.return_time });
        Operation { client_id: call.client_id, call_time: call.call_time, return_time, op, metadata: None }
    };
    history.iter().filter(|call| call.call_time <= time).map(cut).collect()
}

/// The picture has a row for each client id from 0 on. A call that never ends gets a row to itself.
fn in_rows<M: Model>(history: Vec<Operation<M>>) -> Vec<Operation<M>> {
    let row = |call: &Operation<M>| ((call.return_time == NEVER).then_some(call.call_time), call.client_id);
    let rows: HashMap<_, u32> = history.iter().map(row).sorted().dedup().zip(0..).collect();
    history.into_iter().map(|call| Operation { client_id: rows.get(&row(&call)).copied(), ..call }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::map::{Committed, Map, Op};

    #[test]
    fn the_blame_passes_over_a_slow_read_of_a_later_write() {
        let at = |call_time, return_time, op| Operation::<Map> {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        };
        let put = Op::Commit { guards: Vec::new(), writes: vec![(0, Some(1))], result: Committed::Yes };
        let history =
            [at(0, 9, Op::Get(0, Some(1))), at(1, 2, Op::Get(0, None)), at(3, 4, put), at(10, 11, Op::Get(0, Some(7)))];
        let (words, _) = explain(&history);
        assert!(words.lines().any(|line| line.starts_with('>') && line.ends_with("Get(0, Some(7))")), "{words}");
    }
}
