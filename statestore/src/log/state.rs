//! One group's log as it stands. Live changes and those replayed from disk go through the same function.

use std::{
    collections::VecDeque,
    ops::{Range, RangeBounds},
};

use loam_proto::store::{Entry, LogId, Vote, log_record::Change};
use prost::Message;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct GroupState {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    entries: VecDeque<Entry>,
    /// Of the entries.
    pub bytes: usize,
}

fn index(entry: &Entry) -> u64 {
    entry.id.unwrap_or_default().index
}

impl GroupState {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Append(entry) => {
                self.remove(self.position(index(&entry))..);
                self.bytes += entry.encoded_len();
                self.entries.push_back(entry);
            }
            Change::TruncateFrom(index) => self.remove(self.position(index)..),
            Change::Clear(_) => *self = Self { vote: self.vote, ..Self::default() },
            Change::Purge(id) => {
                self.remove(..self.position(id.index + 1));
                self.purged = Some(id);
            }
        }
    }

    fn remove(&mut self, positions: impl RangeBounds<usize>) {
        self.bytes -= self.entries.drain(positions).map(|entry| entry.encoded_len()).sum::<usize>();
    }

    pub fn middle(&self) -> Option<u64> {
        let mut older = 0;
        let past_half = |entry: &&Entry| {
            older += entry.encoded_len();
            older * 2 >= self.bytes
        };
        self.entries.iter().find(past_half).map(index)
    }

    pub fn last(&self) -> Option<LogId> {
        self.entries.back().map_or(self.purged, |entry| entry.id)
    }

    pub fn entries(&self, indexes: Range<u64>) -> impl Iterator<Item = &Entry> {
        let start = self.position(indexes.start);
        self.entries.range(start..self.position(indexes.end).max(start))
    }

    pub fn into_changes(self) -> impl Iterator<Item = Change> {
        let marks = self.vote.map(Change::Vote).into_iter().chain(self.purged.map(Change::Purge));
        marks.chain(self.entries.into_iter().map(Change::Append))
    }

    fn position(&self, wanted: u64) -> usize {
        // Nearly always the end, which a search would take many cache misses to find.
        if self.entries.back().is_none_or(|last| index(last) < wanted) {
            return self.entries.len();
        }
        self.entries.partition_point(|entry| index(entry) < wanted)
    }
}
