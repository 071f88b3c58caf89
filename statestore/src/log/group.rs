//! One group's share of the log, as openraft wants to see it.

use std::{
    io,
    ops::{Bound, Range, RangeBounds},
    sync::Arc,
};

use loam_proto::store::{self as pb, log_record::Change};
use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
    type_config::TypeConfigExt,
};
use prost::Message;

use super::Log;
use crate::raft::{Entry, GroupId, LogId, Types, Vote, Wire};

/// Replication sends about this much at a time, so that a heartbeat never waits long behind it.
const REPLICATION_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct GroupLog {
    pub log: Arc<Log>,
    pub group: GroupId,
}

impl GroupLog {
    pub fn last(&self) -> Option<pb::LogId> {
        self.log.read(self.group, |state| state.last())
    }

    /// The last index of the older half of the entries, by size.
    pub fn middle(&self) -> Option<u64> {
        self.log.read(self.group, |state| state.middle())
    }

    /// Drops all but the vote, for a replica that is removed.
    pub async fn clear(&self) -> io::Result<()> {
        self.change_durably(Change::Clear(pb::Nothing {})).await
    }

    async fn change_durably(&self, change: Change) -> io::Result<()> {
        let (synced, wait) = Types::oneshot();
        self.log.change(self.group, [change], IOFlushed::signal(synced));
        wait.await.map_err(io::Error::other)?
    }

    pub fn entries(&self, indexes: Range<u64>, mut budget: usize) -> Vec<Entry> {
        self.log.read(self.group, |state| {
            let within = state.entries(indexes).take_while(|entry| {
                let had = budget;
                budget = budget.saturating_sub(entry.encoded_len());
                had > 0
            });
            within.cloned().map(Entry::from_wire).collect()
        })
    }
}

impl RaftLogReader<Types> for GroupLog {
    async fn try_get_log_entries<R: RangeBounds<u64>>(&mut self, range: R) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index + 1,
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        Ok(self.entries(start..end, usize::MAX))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(self.entries(start..end, REPLICATION_BYTES))
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(Wire::from_wire(self.log.read(self.group, |state| state.vote)))
    }
}

impl RaftLogStorage<Types> for GroupLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let (purged, last) = self.log.read(self.group, |state| (state.purged, state.last()));
        Ok(LogState { last_purged_log_id: Wire::from_wire(purged), last_log_id: Wire::from_wire(last) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.change_durably(Change::Vote(vote.to_wire())).await
    }

    async fn append<I: IntoIterator<Item = Entry>>(&mut self, entries: I, synced: IOFlushed<Types>) -> io::Result<()> {
        self.log.change(self.group, entries.into_iter().map(|entry| Change::Append(entry.to_wire())), synced);
        Ok(())
    }

    /// The entries that replace these may be applied before they are synced, and a crash must not bring these back.
    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change_durably(Change::TruncateFrom(last.map_or(0, |id| id.index + 1))).await
    }

    async fn purge(&mut self, id: LogId) -> io::Result<()> {
        self.log.change(self.group, [Change::Purge(id.to_wire())], IOFlushed::noop());
        Ok(())
    }
}
