//! The cluster as one process sees it, put together from what the members say of themselves.
//!
//! It is only a hint. A replica checks its own bounds and its own leadership, so an outdated view costs a retry.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use bytes::Bytes;
use itertools::Itertools;
use loam_proto::store::{Description, Member, RangeReport, Roll, Standing};

use crate::{Bounds, MemberId, raft::GroupId};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct View {
    pub roll: Roll,
    pub reachable: BTreeSet<MemberId>,
    /// The reachable and active members that are not stopping, and have room on their disks.
    pub willing: BTreeSet<MemberId>,
    pub disk_full: BTreeSet<MemberId>,
    /// By start, which a range keeps for ever.
    pub ranges: BTreeMap<String, Range>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Range {
    pub group: GroupId,
    pub bounds: Bounds,
    /// Reachable from here.
    pub leader: Option<MemberId>,
    pub voters: BTreeSet<MemberId>,
    pub learners: BTreeSet<MemberId>,
    /// The index of the membership, if its leader says that no change is under way.
    pub settled: Option<u64>,
    /// The reachable replicas, by the index and then the hash of their latest audit.
    pub digests: BTreeMap<u64, BTreeMap<Bytes, Vec<MemberId>>>,
}

pub struct Status {
    /// Those that are not retired, in name order.
    pub members: Vec<MemberStatus>,
    /// In order, the system's first.
    pub ranges: Vec<RangeStatus>,
}

pub struct MemberStatus {
    pub name: String,
    pub id: MemberId,
    pub reachable: bool,
}

pub struct RangeStatus {
    pub bounds: Bounds,
    pub leader: Option<String>,
    pub replicas: Vec<String>,
}

impl View {
    /// `heard` has the last word of each member, reachable or not.
    pub fn new(roll: Roll, heard: &BTreeMap<MemberId, Description>, reachable: BTreeSet<MemberId>) -> Self {
        let mut view = Self { roll, ..Self::default() };
        let present = || heard.values().filter(|member| reachable.contains(&member.member));
        view.disk_full = present().filter(|member| member.disk_full).map(|member| member.member).collect();
        let willing = present().filter(|member| !member.stopping && !member.disk_full).map(|member| member.member);
        view.willing = willing.filter(|&id| view.standing(id) == Standing::Active).collect();

        let reports = heard.values().flat_map(|member| member.ranges.iter().map(|report| (member.member, report)));
        for (start, reports) in reports.into_group_map_by(|(_, report)| &report.start) {
            view.ranges.insert(start.clone(), Range::new(&reports, &reachable));
        }
        Self { reachable, ..view }
    }

    /// The range that was last heard to start at or before `partition`.
    pub fn range_of(&self, partition: &str) -> Option<&Range> {
        self.ranges.range::<str, _>((Bound::Unbounded, Bound::Included(partition))).next_back().map(|(_, range)| range)
    }

    pub fn leader_of(&self, partition: &str) -> Option<MemberId> {
        self.range_of(partition).filter(|range| range.bounds.contains(partition.as_bytes()))?.leader
    }

    /// Whether the leaders' ranges cover every partition, so that no range can be unknown.
    pub fn is_complete(&self) -> bool {
        let follow = |end: &str, range: &Range| range.leader.is_some() && range.bounds.start == end;
        let last = self.ranges.values().try_fold("", |end, range| follow(end, range).then_some(&*range.bounds.end));
        !self.ranges.is_empty() && last == Some("")
    }

    /// The members that are not retired.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.roll.members.iter().filter(|member| member.standing() != Standing::Retired)
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.roll.members.iter().find(|member| member.id == id)
    }

    /// One that is not on the roll has joined since this copy of it was made.
    pub fn standing(&self, id: MemberId) -> Standing {
        self.member(id).map_or(Standing::Active, Member::standing)
    }

    pub fn name_of(&self, id: MemberId) -> String {
        self.member(id).map_or_else(|| format!("{id:016x}"), |member| member.name.clone())
    }

    pub fn has_quorum(&self, voters: &BTreeSet<MemberId>) -> bool {
        voters.intersection(&self.reachable).count() * 2 > voters.len()
    }

    pub fn status(&self) -> Status {
        let member =
            |m: &Member| MemberStatus { name: m.name.clone(), id: m.id, reachable: self.reachable.contains(&m.id) };
        let serving = |&&id: &&MemberId| self.standing(id) != Standing::Retired;
        let range = |range: &Range| RangeStatus {
            bounds: range.bounds.clone(),
            leader: range.leader.map(|id| self.name_of(id)),
            replicas: range.voters.iter().filter(serving).map(|&id| self.name_of(id)).sorted().collect(),
        };
        Status {
            members: self.members().sorted_by_key(|member| &member.name).map(member).collect(),
            ranges: self.ranges.values().map(range).collect(),
        }
    }
}

impl Range {
    fn new(reports: &[(MemberId, &RangeReport)], reachable: &BTreeSet<MemberId>) -> Self {
        // Of two that both say they lead, Raft's order of votes tells which is the later.
        let rank = |&&(member, report): &&(MemberId, &RangeReport)| {
            Reverse((report.leading && reachable.contains(&member), report.term, report.leading, member))
        };
        let Some(&(member, best)) = reports.iter().min_by_key(rank) else { return Self::default() };
        let leader = Some(member).filter(|member| best.leading && reachable.contains(member));
        let mut digests = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (member, report) in reports.iter().filter(|(member, _)| reachable.contains(member)) {
            if let Some(digest) = &report.digest {
                digests.entry(digest.index).or_default().entry(digest.hash.clone()).or_default().push(*member);
            }
        }
        Self {
            group: best.group,
            bounds: Bounds { start: best.start.clone(), end: best.end.clone() },
            leader,
            voters: best.voters.iter().copied().collect(),
            learners: best.learners.iter().copied().collect(),
            settled: leader.and(best.settled),
            digests,
        }
    }

    pub fn lists(&self, member: MemberId) -> bool {
        self.voters.contains(&member) || self.learners.contains(&member)
    }

    /// The camps of replicas that hashed one index differently, if any did.
    pub fn disagreement(&self) -> Option<Vec<&[MemberId]>> {
        self.digests.values().find(|hashes| hashes.len() > 1).map(|hashes| hashes.values().map(Vec::as_slice).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each report is its member, its bounds, its term and whether it leads.
    fn view(reports: &[(MemberId, &str, u64, bool)], reachable: &[MemberId]) -> View {
        let mut heard = BTreeMap::<_, Description>::new();
        for &(member, bounds, term, leading) in reports {
            let (start, end) = bounds.split_once("..").unwrap();
            let report = RangeReport { start: start.into(), end: end.into(), term, leading, ..Default::default() };
            heard.entry(member).or_insert(Description { member, ..Default::default() }).ranges.push(report);
        }
        View::new(Roll::default(), &heard, reachable.iter().copied().collect())
    }

    #[test]
    fn the_latest_reachable_leader_is_believed() {
        let reports = [(1, "..", 1, true), (2, "..", 2, true), (3, "..", 9, false)];
        assert_eq!(view(&reports, &[1, 2, 3]).leader_of("a"), Some(2));
        assert_eq!(view(&reports, &[1, 3]).leader_of("a"), Some(1));
        assert_eq!(view(&reports, &[3]).leader_of("a"), None);
    }

    #[test]
    fn a_split_is_followed_whichever_half_is_heard_of_first() {
        let child_first = view(&[(1, "..", 1, true), (2, "m..", 1, true)], &[1, 2]);
        assert_eq!([child_first.leader_of("l"), child_first.leader_of("m")], [Some(1), Some(2)]);
        let parent_first = view(&[(1, "..m", 1, true)], &[1]);
        assert_eq!([parent_first.leader_of("l"), parent_first.leader_of("m")], [Some(1), None]);
        assert!(!child_first.is_complete() && !parent_first.is_complete());
        assert!(view(&[(1, "..m", 1, true), (2, "m..", 1, true)], &[1, 2]).is_complete());
    }
}
