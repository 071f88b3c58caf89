//! What one command does. A function of the command and the stored state alone, so that all replicas agree.
//!
//! A partition remembers the outcome of each recent request, so a retry gets the first answer and changes nothing.
//! "Recent" is judged by the stamps in the requests. A caller with a wrong clock can make others' requests be refused
//! as too old, but can never make one apply twice.

use std::io;

use bytes::Buf;
use loam_proto::store::{self as pb, guard::Condition, outcome::Outcome};
use prost::Message;

use super::staged::Staged;
use crate::{Bounds, Record, Span, Table, key};

/// How long before a partition's newest request the others are remembered.
pub(crate) const REMEMBER_MICROS: u64 = 30_000_000;
/// Old requests are dropped a second's worth at a time.
const FORGET_STEP_MICROS: u64 = 1_000_000;

#[derive(Clone, Copy, Default)]
struct Head {
    revision: u64,
    /// Requests stamped below this are forgotten.
    floor: u64,
}

pub(super) fn apply(state: &mut Staged<'_>, bounds: &Bounds, command: pb::Command) -> io::Result<Outcome> {
    let partition = command.partition.as_str();
    if !bounds.contains(partition.as_bytes()) {
        return Ok(Outcome::WrongRange(pb::Nothing {}));
    }
    let head_key = key::encode(Table::HEADS, partition, b"");
    let head = state.get(&head_key)?.map(|mut head| Head { revision: head.get_u64(), floor: head.get_u64() });
    let mut head = head.unwrap_or_default();
    if command.stamp < head.floor {
        return Ok(Outcome::TooOld(head.floor));
    }
    let request_key = |stamp: u64, nonce: u64| key::encode(Table::REQUESTS, partition, &two_numbers(stamp, nonce));
    let request = request_key(command.stamp, command.nonce);
    if let Some(remembered) = state.get(&request)? {
        return pb::Outcome::decode(remembered)?.outcome.ok_or_else(|| io::Error::other("a request has no outcome"));
    }

    let outcome = match first_failed_guard(state, &command)? {
        Some(guard) => Outcome::GuardFailed(guard),
        None => {
            head.revision += 1;
            for write in &command.writes {
                let record = write.value.as_ref().map(|value| Record::encode(head.revision, value));
                state.set(stored_key(write.table, partition, &write.name)?, record);
            }
            Outcome::Committed(head.revision)
        }
    };
    // A refusal is remembered too: a delayed copy of the request must not succeed after its caller was told no.
    state.set(request, Some(pb::Outcome { outcome: Some(outcome) }.encode_to_vec().into()));

    let floor = command.stamp.saturating_sub(REMEMBER_MICROS);
    if floor >= head.floor + FORGET_STEP_MICROS {
        let old = Span { start: request_key(head.floor, 0), end: request_key(floor, 0) };
        state.keys(old).collect::<io::Result<Vec<_>>>()?.into_iter().for_each(|request| state.set(request, None));
        head.floor = floor;
    }
    state.set(head_key, Some(two_numbers(head.revision, head.floor).into()));
    Ok(outcome)
}

fn first_failed_guard(state: &Staged<'_>, command: &pb::Command) -> io::Result<Option<u32>> {
    for (index, guard) in (0..).zip(&command.guards) {
        let key = stored_key(guard.table, &command.partition, &guard.name)?;
        let holds = match guard.condition {
            Some(Condition::Revision(wanted)) => state.get(&key)?.map_or(0, |r| Record::decode(r).revision) == wanted,
            Some(Condition::Exists(_)) => state.get(&key)?.is_some(),
            Some(Condition::NoneWithPrefix(_)) => state.keys(Span::starting_with(key)).next().transpose()?.is_none(),
            // Other replicas may understand it, so any answer of ours could differ from theirs.
            None => return Err(io::Error::other("a command has a guard from a newer Loam")),
        };
        if !holds {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn stored_key(table: u32, partition: &str, name: &str) -> io::Result<bytes::Bytes> {
    Ok(key::encode(Table(table.try_into().map_err(io::Error::other)?), partition, name.as_bytes()))
}

fn two_numbers(first: u64, second: u64) -> Vec<u8> {
    [first.to_be_bytes(), second.to_be_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytes::Bytes;

    use super::*;
    use crate::{Key, Partition, Txn};

    #[derive(Default)]
    struct Replica(BTreeMap<Bytes, Bytes>);

    impl Replica {
        fn run<const N: usize>(&mut self, batch: [(u64, Txn); N]) -> [Outcome; N] {
            let mut staged = Staged::over(&self.0);
            let command = |(stamp, txn): (u64, Txn)| pb::Command { stamp, ..txn.0 };
            let outcomes = batch.map(|request| apply(&mut staged, &Bounds::system(), command(request)).unwrap());
            for (key, value) in staged.into_batch() {
                match value {
                    Some(value) => self.0.insert(key, value),
                    None => self.0.remove(&key),
                };
            }
            outcomes
        }
    }

    fn key(name: &str) -> Key {
        Key::new(Table::new(0), Partition::SYSTEM, name)
    }

    fn txn() -> Txn {
        Txn::new(Partition::SYSTEM)
    }

    fn create(name: &str) -> Txn {
        txn().if_absent(&key(name)).put(&key(name), "v")
    }

    #[test]
    fn a_retry_gets_the_first_answer_and_changes_nothing() {
        let mut replica = Replica::default();
        let first = replica.run([(1, create("a")), (2, create("a")), (3, txn().delete(&key("a")))]);
        assert_eq!(first, [Outcome::Committed(1), Outcome::GuardFailed(0), Outcome::Committed(2)]);
        assert_eq!(replica.run([(1, create("a")), (2, create("a"))]), first[..2]);
        assert!(!replica.0.contains_key(&key("a").encode()));
    }

    #[test]
    fn a_forgotten_request_is_refused_and_takes_no_room() {
        let mut replica = Replica::default();
        let later = REMEMBER_MICROS + FORGET_STEP_MICROS;
        replica.run([(1, create("a")), (later, txn().delete(&key("a")))]);
        assert_eq!(replica.run([(1, create("a"))]), [Outcome::TooOld(FORGET_STEP_MICROS)]);
        assert_eq!(replica.0.keys().filter(|key| key[0] == Table::REQUESTS.0).count(), 1);
    }

    #[test]
    fn a_guard_sees_earlier_entries_of_its_own_batch() {
        let mut replica = Replica::default();
        replica.run([(1, create("dir/a"))]);
        let empty = || txn().if_none_with_prefix(&key("dir/"));
        let delete = txn().delete(&key("dir/a"));
        let [before, _, between, _, after] =
            replica.run([(2, empty()), (3, delete), (4, empty()), (5, create("dir/b")), (6, empty())]);
        assert_eq!([before, between, after], [Outcome::GuardFailed(0), Outcome::Committed(3), Outcome::GuardFailed(0)]);
    }

    #[test]
    fn another_ranges_partition_is_refused() {
        let foreign = Txn::new(Partition("demo".into()));
        assert_eq!(Replica::default().run([(1, foreign)]), [Outcome::WrongRange(pb::Nothing {})]);
    }
}
