//! Who leads: spreading leaderships, giving them up before a stop, and not waiting for a leader that is plainly gone.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed, time::Duration};

use itertools::Itertools;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::Node;
use crate::{MemberId, group::Group, view::View};

const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(3);
const CAMPAIGN_EVERY: Duration = Duration::from_millis(20);

/// To which of the `ready` followers `me` should give a range: any if it is unwilling, else one that leads two fewer.
pub(super) fn successor(view: &View, me: MemberId, is_system: bool, ready: &BTreeSet<MemberId>) -> Option<MemberId> {
    let led = view.ranges.values().filter(|range| !range.bounds.is_system()).filter_map(|range| range.leader).counts();
    let led = |member| led.get(&member).copied().unwrap_or(0);
    let best = ready.intersection(&view.willing).copied().filter(|&id| id != me).min_by_key(|&id| led(id))?;
    (!view.willing.contains(&me) || (!is_system && led(best) + 2 <= led(me))).then_some(best)
}

impl Node {
    /// Returns whether it began a transfer.
    pub(super) async fn pass_on_leadership(&self, view: &View, group: &Group) -> bool {
        let ready = &group.caught_up() & &group.raft.voter_ids().collect();
        let Some(to) = successor(view, self.me, group.bounds().is_system(), &ready) else { return false };
        tracing::info!(range = %group.bounds(), to = view.name_of(to), "handing over a range");
        group.raft.trigger().transfer_leader(to).await.is_ok()
    }

    /// Gives every leadership to a member that can take it, and takes none from now on.
    pub async fn hand_over(&self) {
        self.stopping.store(true, Relaxed);
        self.describe();
        let (view, groups) = (self.peers.current(), self.groups());
        let transfers = groups.iter().map(|group| async {
            group.raft.runtime_config().elect(false);
            if group.raft.is_leader() && self.pass_on_leadership(&view, group).await {
                let start = group.bounds().start;
                // When all stop together, there is soon nobody to take it.
                let taken = |view: &std::sync::Arc<View>| {
                    view.willing.is_empty() || view.leader_of(&start).is_some_and(|leader| leader != self.me)
                };
                let _ = self.peers.view.subscribe().wait_for(taken).await;
            }
        });
        let _ = timeout(HAND_OVER_TIMEOUT, futures::future::join_all(transfers)).await;
    }

    /// Raft waits out a lease and then an election timeout. When a range is new, or the connection to its leader has
    /// closed, one of its voters asks sooner. It asks by pre-vote, which changes nothing while a leader still lives.
    pub(super) async fn campaign_when_leaderless(&self) {
        let mut ticks = self.peers.ticks.subscribe();
        loop {
            let view = self.peers.current();
            let mut leaderless = false;
            for (turn, range) in view.ranges.values().enumerate().filter(|(_, range)| range.leader.is_none()) {
                // Different ranges pick different members, so that leaders are spread from the start.
                let able = range.voters.intersection(&view.willing).collect_vec();
                let chosen = view.has_quorum(&range.voters) && !able.is_empty() && *able[turn % able.len()] == self.me;
                if let Some(group) = self.group(range.group).filter(|group| chosen && !group.raft.is_leader()) {
                    leaderless = true;
                    if is_orphaned(&group, &view) {
                        let _ = group.raft.trigger().elect(true).await;
                    }
                }
            }
            if leaderless { sleep(CAMPAIGN_EVERY).await } else { drop(ticks.changed().await) }
        }
    }
}

/// An election or a transfer that is under way must not be cut short by another.
fn is_orphaned(group: &Group, view: &View) -> bool {
    let metrics = group.raft.server_metrics();
    let now = metrics.borrow_watched();
    now.vote.leader_id.term == 0 || now.current_leader.is_some_and(|leader| !view.reachable.contains(&leader))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{founding::first_ranges, view::Range};

    fn view(leaders: &[MemberId], willing: &[MemberId]) -> View {
        let ranges = first_ranges(leaders.len()).into_iter().skip(1).zip(leaders);
        let ranges = ranges.map(|(bounds, &leader)| {
            (bounds.start.clone(), Range { bounds, leader: Some(leader), ..Default::default() })
        });
        View { ranges: ranges.collect(), willing: willing.iter().copied().collect(), ..Default::default() }
    }

    #[test]
    fn a_range_goes_to_the_member_that_leads_fewest_unless_that_only_moves_the_imbalance() {
        assert_eq!(successor(&view(&[2, 1, 1], &[1, 2, 3]), 1, false, &[2, 3].into()), Some(3));
        assert_eq!(successor(&view(&[2, 1, 1], &[1, 2, 3]), 1, false, &[2].into()), None);
    }

    #[test]
    fn an_unwilling_member_gives_up_every_range_but_only_to_a_willing_one() {
        assert_eq!(successor(&view(&[1, 2, 2], &[2]), 1, true, &[2, 3].into()), Some(2));
        assert_eq!(successor(&view(&[1, 2, 2], &[]), 1, false, &[2, 3].into()), None);
    }
}
