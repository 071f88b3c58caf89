//! The latest changes that this member has applied, for watches.
//!
//! They are kept in memory, by partition. Every replica applies the same changes under the same revisions, so a watch
//! can go on at any of them, whatever has become of the range. A partition's revisions are consecutive, which is how a
//! gap is noticed.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use loam_proto::store::{Change, Command};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;

const KEPT_BYTES: usize = if cfg!(test) { 4 << 10 } else { 32 << 20 };
const PAGE_BYTES: usize = 1 << 20;
const CHANGE_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct History(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    partitions: HashMap<Arc<str>, Recent>,
    /// The partition, revision and size of each change, oldest first.
    order: VecDeque<(Arc<str>, u64, usize)>,
    bytes: usize,
    /// Dropped at the partition's next change.
    waiting: HashMap<String, watch::Sender<()>>,
}

/// A partition's latest commands as the log has them. Few are ever read, so they are not kept decoded.
struct Recent {
    partition: Arc<str>,
    /// The revision of the first.
    from: u64,
    commands: VecDeque<Bytes>,
}

pub(crate) struct Committed {
    pub partition: String,
    pub revision: u64,
    pub command: Bytes,
}

pub(crate) enum Found {
    Changes(Vec<Change>),
    Compacted,
    /// Closes when there is something new.
    NothingYet(watch::Receiver<()>),
}

impl History {
    pub fn record(&self, changes: Vec<Committed>) {
        let kept = &mut *self.0.lock();
        for Committed { partition, revision, command } in changes {
            kept.waiting.remove(&partition);
            let recent = match kept.partitions.get_mut(&*partition) {
                Some(recent) => recent,
                None => kept.partitions.entry(partition.into()).or_insert_with_key(|partition| Recent {
                    partition: partition.clone(),
                    from: revision,
                    commands: VecDeque::new(),
                }),
            };
            // The replica has jumped ahead by a snapshot.
            if recent.from + recent.commands.len() as u64 != revision {
                (recent.from, recent.commands) = (revision, VecDeque::new());
            }
            let bytes = command.len() + CHANGE_OVERHEAD_BYTES;
            recent.commands.push_back(command);
            kept.order.push_back((recent.partition.clone(), revision, bytes));
            kept.bytes += bytes;
        }
        while kept.bytes > KEPT_BYTES
            && let Some((partition, revision, bytes)) = kept.order.pop_front()
        {
            kept.bytes -= bytes;
            if let Some(recent) = kept.partitions.get_mut(&partition).filter(|recent| recent.from <= revision) {
                recent.from += 1;
                recent.commands.pop_front();
                if recent.commands.is_empty() {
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
            let skipped = after.saturating_add(1).checked_sub(recent.from)?;
            usize::try_from(skipped).ok().filter(|&skipped| skipped < recent.commands.len())
        });
        match recent.zip(position) {
            Some((recent, position)) => {
                let mut bytes = 0;
                let fits = |command: &&Bytes| {
                    let before = bytes;
                    bytes += command.len();
                    before < PAGE_BYTES
                };
                let change = |(command, revision): (&Bytes, u64)| Change {
                    revision,
                    writes: Command::decode(command.clone()).expect("it was applied").writes,
                };
                Found::Changes(
                    recent.commands.range(position..).take_while(fits).zip(after + 1..).map(change).collect(),
                )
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
        let change = |revision| Committed { partition: "a".into(), revision, command: Bytes::new() };
        history.record(revisions.into_iter().map(change).collect());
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
