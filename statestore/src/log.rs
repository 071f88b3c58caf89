//! The Raft logs of all groups, in one file, so that one fsync covers them all.
//!
//! Every live entry is also in memory, and reads never touch the file. Changes queue in the order in which they were
//! made, for one thread to write.

mod file;
mod group;
mod state;
mod writer;

use std::{collections::BTreeMap, io, path::Path, sync::Arc, thread};

use loam_proto::store::{LogRecord, log_record::Change};
use openraft::storage::IOFlushed;
use parking_lot::{Condvar, Mutex};
use prost::Message;

pub(crate) use self::group::GroupLog;
use self::{file::LogFile, state::GroupState};
use crate::{
    OpenError,
    raft::{GroupId, Types},
};

pub(crate) struct Log {
    shared: Arc<Shared>,
    writer: Option<thread::JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    work: Condvar,
}

type Groups = BTreeMap<GroupId, GroupState>;

#[derive(Default)]
struct Queue {
    /// Includes what `unwritten` says.
    groups: Groups,
    unwritten: Vec<u8>,
    waiting: Vec<IOFlushed<Types>>,
    closed: bool,
}

impl Log {
    pub fn exists(dir: &Path) -> io::Result<bool> {
        LogFile::path(dir).try_exists()
    }

    pub fn open(dir: &Path) -> Result<Self, OpenError> {
        let mut groups = Groups::new();
        for mut frame in LogFile::read(dir)? {
            while !frame.is_empty() {
                let record = LogRecord::decode_length_delimited(&mut frame);
                let Ok(LogRecord { group, change: Some(change) }) = record else {
                    return Err(OpenError::damaged(LogFile::path(dir), "a record cannot be read"));
                };
                groups.entry(group).or_default().apply(change);
            }
        }
        // A fresh file leaves any torn tail behind.
        let mut file = LogFile::stage(dir, &image(groups.clone()))?;
        file.take_over(&[])?;
        let shared = Arc::new(Shared { queue: Mutex::new(Queue { groups, ..Queue::default() }), ..Shared::default() });
        let writer = thread::Builder::new().name("raft-log".into()).spawn({
            let shared = shared.clone();
            move || writer::write_until_closed(&shared, file)
        })?;
        Ok(Self { shared, writer: Some(writer) })
    }

    /// The groups that have logged an entry or a vote.
    pub fn groups(&self) -> Vec<GroupId> {
        self.shared.queue.lock().groups.keys().copied().collect()
    }

    /// The size of the live entries, which are all in memory.
    pub fn bytes(&self) -> usize {
        self.shared.queue.lock().groups.values().map(|state| state.bytes).sum()
    }

    /// The disk that its next file will take, while the present one still exists.
    pub fn room_needed(&self) -> u64 {
        (self.bytes() * file::GROWTH) as u64
    }

    fn read<T>(&self, group: GroupId, read: impl FnOnce(&GroupState) -> T) -> T {
        read(self.shared.queue.lock().groups.entry(group).or_default())
    }

    /// Makes `changes` readable at once, and calls `synced` when they are on disk.
    fn change(&self, group: GroupId, changes: impl IntoIterator<Item = Change>, synced: IOFlushed<Types>) {
        let mut guard = self.shared.queue.lock();
        let queue = &mut *guard;
        let state = queue.groups.entry(group).or_default();
        for change in changes {
            encode(group, change.clone(), &mut queue.unwritten);
            state.apply(change);
        }
        queue.waiting.push(synced);
        drop(guard);
        self.shared.work.notify_one();
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.queue.lock().closed = true;
        self.shared.work.notify_one();
        self.writer.take().map(thread::JoinHandle::join);
    }
}

fn encode(group: GroupId, change: Change, into: &mut Vec<u8>) {
    LogRecord { group, change: Some(change) }.encode_length_delimited(into).expect("a Vec grows");
}

/// The records that rebuild `groups` from nothing.
fn image(groups: Groups) -> Vec<u8> {
    let mut records = Vec::with_capacity(groups.values().map(|state| state.bytes + state.bytes / 8).sum());
    for (group, state) in groups {
        state.into_changes().for_each(|change| encode(group, change, &mut records));
    }
    records
}

#[cfg(test)]
mod tests {
    use loam_proto::store::{Entry, LogId, Vote, entry::Payload};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn change(kind: u8, amount: u8, state: &GroupState) -> Change {
        let floor = state.purged.map_or(0, |id| id.index + 1);
        let next = state.last().map_or(0, |id| id.index + 1);
        let id = |index| LogId { term: 1, leader: 1, index };
        match kind {
            0 => Change::Vote(Vote { term: amount.into(), member: 1, committed: false }),
            1 => Change::TruncateFrom(next.saturating_sub(2).max(floor)),
            2 => Change::Purge(id(floor + u64::from(amount % 4))),
            _ => {
                let payload = Payload::Command(vec![amount; usize::from(amount) * 4].into());
                Change::Append(Entry { id: Some(id(next)), payload: Some(payload) })
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

        #[test]
        fn a_reopened_log_is_the_same_however_often_its_file_was_replaced(
            steps in vec((0..3u64, 0..8u8, any::<u8>()), 0..120),
        ) {
            let dir = tempfile::tempdir().unwrap();
            let log = Log::open(dir.path()).unwrap();
            for (group, kind, amount) in steps {
                log.change(group, [log.read(group, |state| change(kind, amount, state))], IOFlushed::noop());
            }
            let all = |log: Log| [0, 1, 2].map(|group| log.read(group, GroupState::clone));
            let before = all(log);
            prop_assert_eq!(all(Log::open(dir.path()).unwrap()), before);
        }
    }
}
