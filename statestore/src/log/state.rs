//! One group's log as it stands. Live changes and those replayed from disk go through the same function.

use std::{collections::VecDeque, ops::Range};

use loam_proto::store::{Entry, LogId, Vote, log_record::Change};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct GroupState {
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    entries: VecDeque<Entry>,
}

fn index(entry: &Entry) -> u64 {
    entry.id.unwrap_or_default().index
}

impl GroupState {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Vote(vote) => self.vote = Some(vote),
            Change::Append(entry) => {
                self.entries.truncate(self.position(index(&entry)));
                self.entries.push_back(entry);
            }
            Change::TruncateFrom(index) => self.entries.truncate(self.position(index)),
            Change::Clear(_) => *self = Self { vote: self.vote, ..Self::default() },
            Change::Purge(id) => {
                self.entries.drain(..self.position(id.index + 1));
                self.purged = Some(id);
            }
        }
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
        self.entries.partition_point(|entry| index(entry) < wanted)
    }
}
