//! What one command does. A function of the command and the stored state alone, so that all replicas agree.
//!
//! A partition remembers the outcome of each recent request, so a retry gets the first answer and changes nothing.
//! "Recent" is judged by the stamps in the requests. A caller with a wrong clock can make others' requests be refused
//! as too old, but can never make one apply twice.

use std::io;

use bytes::{Buf, Bytes};
use loam_proto::{
    Name,
    store::{self as pb, guard::Condition, outcome::Outcome},
};
use prost::Message;

use super::staged::Staged;
use crate::{Record, Span, Table, key, planted::Bug};

/// How long before a partition's newest request the others are remembered.
pub(crate) const REMEMBER_MICROS: u64 = 30_000_000;
/// Old requests are dropped this much at a time.
const FORGET_STEP_MICROS: u64 = 5_000_000;
const MAX_NAME_BYTES: usize = 1024;

/// A partition's own record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Head {
    pub revision: u64,
    /// Requests stamped below this are forgotten.
    floor: u64,
    /// No request stamped above this has been seen, which spares most of them a look-up.
    newest: u64,
}

impl Head {
    pub fn key(partition: &str) -> Bytes {
        key::encode(Table::HEADS, partition, b"")
    }

    /// It is stored as a record of the partition's revision.
    pub fn decode(stored: Option<Bytes>) -> Self {
        let decode = |mut head: Bytes| Self { revision: head.get_u64(), floor: head.get_u64(), newest: head.get_u64() };
        stored.map(decode).unwrap_or_default()
    }
}

/// Whether `apply` can take it. A command that it cannot would stop every replica, so none may reach the log.
pub(crate) fn is_well_formed(command: &pb::Command) -> bool {
    let atespace = command.partition.parse::<Name>().is_ok();
    let mut tables =
        command.guards.iter().map(|guard| guard.table).chain(command.writes.iter().map(|write| write.table));
    let mut names =
        command.guards.iter().map(|guard| &guard.name).chain(command.writes.iter().map(|write| &write.name));
    (atespace || command.partition.is_empty())
        && tables.all(|table| Table::writable(table).is_some())
        && names.all(|name| name.len() <= MAX_NAME_BYTES)
        && command.guards.iter().all(|guard| guard.condition.is_some())
}

/// Also returns whether this call is the one that made the writes.
pub(super) fn apply(state: &mut Staged<'_>, command: &pb::Command) -> io::Result<(Outcome, bool)> {
    let partition = command.partition.as_str();
    let head_key = Head::key(partition);
    let mut head = Head::decode(state.get(&head_key)?);
    if command.stamp < head.floor {
        return Ok((Outcome::TooOld(head.floor), false));
    }
    let request_key = |stamp: u64, nonce: u64| key::encode(Table::REQUESTS, partition, &two_numbers(stamp, nonce));
    let request = request_key(command.stamp, command.nonce);
    if command.stamp <= head.newest
        && !Bug::DoubleApply.is_planted()
        && let Some(remembered) = state.get(&request)?
    {
        let outcome = pb::Outcome::decode(remembered)?.outcome;
        return Ok((outcome.ok_or_else(|| io::Error::other("a request has no outcome"))?, false));
    }

    let outcome = match first_failed_guard(state, command)? {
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
    let rest = two_numbers(head.floor, head.newest.max(command.stamp));
    state.set(head_key, Some(Record::encode(head.revision, &rest)));
    Ok((outcome, matches!(outcome, Outcome::Committed(_))))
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

fn stored_key(table: u32, partition: &str, name: &str) -> io::Result<Bytes> {
    Ok(key::encode(Table(table.try_into().map_err(io::Error::other)?), partition, name.as_bytes()))
}

fn two_numbers(first: u64, second: u64) -> [u8; 16] {
    (u128::from(first) << 64 | u128::from(second)).to_be_bytes()
}

#[cfg(test)]
mod tests;
