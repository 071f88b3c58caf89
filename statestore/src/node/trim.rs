//! How much of each log stays. openraft would purge by count alone, and whoever still needs the entries.

use std::time::Duration;

use openraft::async_runtime::WatchReceiver;

use super::Node;

const TICK: Duration = Duration::from_millis(250);
/// For all groups together. Followers that lag can hold on to twice as much.
const LOG_BYTES: usize = 64 << 20;

/// The last index to purge.
///
/// `surplus` ends the entries that are too many by count, `middle` the older half by size, and `needed` is the least
/// that a reachable follower has. Without that, a follower would need another snapshot by the time it had one.
fn purge_through(bytes: usize, surplus: u64, middle: u64, needed: Option<u64>) -> u64 {
    let wanted = if bytes > LOG_BYTES { surplus.max(middle) } else { surplus };
    needed.filter(|_| bytes < 2 * LOG_BYTES).map_or(wanted, |needed| wanted.min(needed))
}

impl Node {
    pub(super) async fn trim_log(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            let (bytes, view) = (self.log.bytes(), self.peers.current());
            for group in self.groups() {
                let metrics = group.raft.metrics().borrow_watched().clone();
                let [snapshot, purged] = [metrics.snapshot, metrics.purged].map(|id| id.map_or(0, |id| id.index));
                let followers = metrics.replication.iter().flatten().filter(|(id, _)| view.reachable.contains(id));
                let needed = followers.map(|(_, matched)| matched.map_or(0, |id| id.index)).min();
                let middle = (bytes > LOG_BYTES).then(|| group.log.middle()).flatten().unwrap_or(0);
                let through = purge_through(
                    bytes,
                    snapshot.saturating_sub(self.config.tuning.snapshot_every / 2),
                    middle,
                    needed,
                );
                // These fail only if Raft has stopped, which is reported elsewhere.
                if through > snapshot {
                    let _ = group.raft.trigger().snapshot().await;
                }
                if through > purged {
                    let _ = group.raft.trigger().purge_log(through).await;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lagging_follower_keeps_its_entries_until_they_take_too_much_room() {
        assert_eq!(purge_through(1, 100, 500, None), 100);
        assert_eq!(purge_through(1, 100, 500, Some(7)), 7);
        assert_eq!(purge_through(LOG_BYTES + 1, 100, 500, Some(900)), 500);
        assert_eq!(purge_through(2 * LOG_BYTES, 100, 500, Some(7)), 500);
    }
}
