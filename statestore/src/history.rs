//! The latest changes that this member has applied, for watches.
//!
//! They are kept in memory, by partition. Every replica applies the same changes under the same revisions, so a watch
//! can go on at any of them, whatever has become of the range. A partition's revisions are consecutive, which is how a
//! gap is noticed.

use std::collections::{HashMap, VecDeque};

use loam_proto::store::Change;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;

const KEPT_BYTES: usize = if cfg!(test) { 4 << 10 } else { 32 << 20 };
const PAGE_BYTES: usize = 1 << 20;
const CHANGE_OVERHEAD_BYTES: usize = 256;

#[derive(Default)]
pub(crate) struct History(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// Each with consecutive revisions.
    partitions: HashMap<String, VecDeque<Change>>,
    /// The partition, revision and size of each change, oldest first.
    order: VecDeque<(String, u64, usize)>,
    bytes: usize,
    /// Dropped at the partition's next change.
    waiting: HashMap<String, watch::Sender<()>>,
}

pub(crate) enum Found {
    Changes(Vec<Change>),
    Compacted,
    /// Closes when there is something new.
    NothingYet(watch::Receiver<()>),
}

impl History {
    pub fn record(&self, changes: Vec<(String, Change)>) {
        let kept = &mut *self.0.lock();
        for (partition, change) in changes {
            let (revision, bytes) = (change.revision, change.encoded_len() + CHANGE_OVERHEAD_BYTES);
            kept.waiting.remove(&partition);
            let recent = kept.partitions.entry(partition.clone()).or_default();
            // The replica has jumped ahead by a snapshot.
            if recent.back().is_some_and(|last| last.revision + 1 != revision) {
                recent.clear();
            }
            recent.push_back(change);
            kept.order.push_back((partition, revision, bytes));
            kept.bytes += bytes;
        }
        while kept.bytes > KEPT_BYTES
            && let Some((partition, revision, bytes)) = kept.order.pop_front()
        {
            kept.bytes -= bytes;
            if let Some(recent) = kept.partitions.get_mut(&partition) {
                recent.pop_front_if(|first| first.revision <= revision);
                if recent.is_empty() {
                    kept.partitions.remove(&partition);
                }
            }
        }
    }

    /// `head` is the partition's revision in the engine, read before this call.
    pub fn after(&self, partition: &str, after: u64, head: u64) -> Found {
        let mut kept = self.0.lock();
        let recent = kept.partitions.get(partition);
        let position = recent.and_then(|recent| {
            let skipped = after.saturating_add(1).checked_sub(recent.front()?.revision)?;
            usize::try_from(skipped).ok().filter(|&skipped| skipped < recent.len())
        });
        match recent.zip(position) {
            Some((recent, position)) => {
                let mut bytes = 0;
                let fits = |change: &&Change| {
                    let before = bytes;
                    bytes += change.encoded_len();
                    before < PAGE_BYTES
                };
                Found::Changes(recent.range(position..).take_while(fits).cloned().collect())
            }
            None if head > after => Found::Compacted,
            None => Found::NothingYet(kept.waiting.entry(partition.to_owned()).or_default().subscribe()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(revisions: impl IntoIterator<Item = u64>) -> History {
        let history = History::default();
        history
            .record(revisions.into_iter().map(|revision| ("a".into(), Change { revision, writes: vec![] })).collect());
        history
    }

    /// `None` if the reader must list again.
    fn read(history: &History, after: u64, head: u64) -> Option<Vec<u64>> {
        match history.after("a", after, head) {
            Found::Changes(changes) => Some(changes.iter().map(|change| change.revision).collect()),
            Found::NothingYet(_) => Some(vec![]),
            Found::Compacted => None,
        }
    }

    #[test]
    fn a_reader_gets_every_later_change_or_is_told_that_it_cannot() {
        let history = history(1..=100);
        assert_eq!(read(&history, 97, 100), Some(vec![98, 99, 100]));
        assert_eq!(read(&history, 100, 100), Some(vec![]));
        assert_eq!(read(&history, 3, 100), None);
    }

    #[test]
    fn nothing_is_read_across_the_gap_that_a_snapshot_leaves() {
        assert_eq!(read(&history([1, 2]), 2, 8), None);
        assert_eq!(read(&history([1, 2, 9]), 1, 9), None);
        assert_eq!(read(&history([1, 2, 9]), 8, 9), Some(vec![9]));
    }
}
