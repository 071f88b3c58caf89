//! Spreads the leadership of the ranges over the members.

use std::time::Duration;

use itertools::Itertools;
use openraft::async_runtime::WatchReceiver;

use crate::{MemberId, group::Group, node::Node};

const INTERVAL: Duration = Duration::from_millis(500);
/// A follower this close to the end of the log catches up within the transfer.
const MAX_LAG: u64 = 64;

struct Led {
    leader: Option<MemberId>,
    /// The followers that could take over now. Known only for the ranges that this member leads.
    ready: Vec<MemberId>,
}

/// The range that `me` should hand over, and to whom: only to a member that leads at least two fewer.
fn handover(me: MemberId, ranges: &[Led]) -> Option<(usize, MemberId)> {
    let counts = ranges.iter().filter_map(|range| range.leader).counts();
    let count = |member| counts.get(&member).copied().unwrap_or(0);
    let mine = ranges.iter().enumerate().filter(|(_, range)| range.leader == Some(me));
    mine.flat_map(|(index, range)| range.ready.iter().map(move |&member| (index, member)))
        .min_by_key(|&(_, member)| count(member))
        .filter(|&(_, member)| count(member) + 2 <= count(me))
}

fn observe(node: &Node, group: &Group) -> Led {
    let metrics = group.raft.metrics().borrow_watched().clone();
    let last = metrics.last_log_index.unwrap_or(0);
    let ready = metrics.replication.unwrap_or_default().into_iter().filter(|(member, matched)| {
        node.links.is_connected(*member) && matched.is_some_and(|id| id.index + MAX_LAG >= last)
    });
    Led { leader: metrics.current_leader, ready: ready.map(|(member, _)| member).collect() }
}

pub(crate) async fn keep_balanced(node: &Node) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let groups = node.groups().filter(|group| !group.bounds().is_system()).collect_vec();
        let ranges = groups.iter().map(|group| observe(node, group)).collect_vec();
        if let Some((index, to)) = handover(node.me.member, &ranges) {
            tracing::info!(range = %groups[index].bounds(), to = node.name_of(to), "handing over a range");
            // It fails only if Raft has stopped, which is reported elsewhere.
            let _ = groups[index].raft.trigger().transfer_leader(to).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(leaders: &[MemberId], ready: &[MemberId]) -> Vec<Led> {
        leaders.iter().map(|&leader| Led { leader: Some(leader), ready: ready.to_vec() }).collect()
    }

    #[test]
    fn a_range_goes_to_the_member_that_leads_fewest() {
        assert_eq!(handover(1, &ranges(&[2, 1, 1], &[2, 3])), Some((1, 3)));
    }

    #[test]
    fn nothing_moves_if_it_would_only_move_the_imbalance() {
        assert_eq!(handover(1, &ranges(&[1, 1, 2], &[2])), None);
        assert_eq!(handover(1, &ranges(&[1, 2, 3], &[2, 3])), None);
    }
}
