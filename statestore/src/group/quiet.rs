//! Reading a quiet range at any of its replicas, without its leader and without a clock.
//!
//! An entry commits only once a majority of the voters has it. So if the logs of a majority, seen after a read began, end
//! no later than what this replica has applied, then nothing later had committed when it began. That holds across a change
//! of voters too: its first step is such an entry, and needs a majority of the present ones.

use std::collections::BTreeMap;

use futures::future::join_all;
use loam_proto::store as pb;

use super::Group;
use crate::MemberId;

/// Without a change under way.
fn voters(applied: &pb::Applied) -> &[MemberId] {
    match applied.membership.as_ref().map(|membership| &membership.voters[..]) {
        Some([only]) => &only.ids,
        _ => &[],
    }
}

/// `ends` has the last index in some members' logs.
fn is_current(applied: &pb::Applied, ends: &BTreeMap<MemberId, u64>) -> bool {
    let has_no_more =
        |voter: &&MemberId| applied.last.zip(ends.get(voter)).is_some_and(|(last, &end)| end <= last.index);
    2 * voters(applied).iter().filter(has_no_more).count() > voters(applied).len()
}

impl Group {
    /// `None` if this replica may have forgotten an entry that it has acknowledged.
    pub fn log_end(&self) -> Option<u64> {
        let logged = self.log.last().map_or(0, |last| last.index);
        let held = self.machine.held.read();
        held.applied.last.filter(|_| !held.closed).map(|applied| applied.index.max(logged))
    }

    /// Whether all that had committed when this call began is applied here. A no proves nothing.
    pub(super) async fn is_quiet(&self) -> bool {
        let (Some(me), Some(own)) = (self.peers.me, self.log_end()) else { return false };
        let asked: Vec<_> = {
            let held = self.machine.held.read();
            if held.applied.last.is_none_or(|applied| applied.index < own) {
                return false;
            }
            // Each member asks the next after it, which spreads the work.
            let voters = voters(&held.applied);
            let next = voters.iter().filter(|&&voter| voter > me).chain(voters.iter().filter(|&&voter| voter < me));
            next.filter_map(|&voter| Some((voter, self.peers.ask_log_ends(voter)?))).take(voters.len() / 2).collect()
        };
        let end = async |(voter, answer): (_, crate::peer::LogEnds)| {
            Some((voter, *answer.await.ok()?.get(&self.machine.group)?))
        };
        let ends = join_all(asked.into_iter().map(end)).await.into_iter().flatten().chain([(me, own)]).collect();
        is_current(&self.machine.held.read().applied, &ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn current(voters: &[&[MemberId]], ends: &[(MemberId, u64)]) -> bool {
        let voters = voters.iter().map(|ids| pb::Voters { ids: ids.to_vec() }).collect();
        let applied = pb::Applied {
            last: Some(pb::LogId { index: 7, ..Default::default() }),
            membership: Some(pb::Membership { voters, members: Vec::new() }),
            ..Default::default()
        };
        is_current(&applied, &ends.iter().copied().collect())
    }

    #[test]
    fn only_a_majority_of_settled_voters_with_nothing_newer_vouches_for_a_replica() {
        assert!(current(&[&[1, 2, 3]], &[(1, 7), (2, 5)]) && current(&[&[1]], &[(1, 7)]));
        assert!(!current(&[&[1, 2, 3]], &[(1, 7), (2, 8)]));
        assert!(!current(&[&[1, 2, 3]], &[(1, 7), (4, 7)]));
        assert!(!current(&[&[1, 2, 3, 4]], &[(1, 7), (2, 7)]));
        assert!(!current(&[&[1, 2, 3], &[1, 4, 5]], &[(1, 7), (2, 7)]));
    }
}
