//! Which members should hold a range. Each leader decides for its own, from the view that all share.

use std::{cmp::Reverse, collections::BTreeSet};

use itertools::Itertools;
use loam_proto::store::Standing;

use crate::{
    MemberId,
    view::{Range, View},
};

type Voters = BTreeSet<MemberId>;

/// The voters that `range` should have next, if not its present ones.
pub(super) fn next_voters(view: &View, range: &Range, replicas: usize) -> Option<Voters> {
    let repaired = repair(view, range, replicas);
    let target = if repaired != range.voters {
        repaired
    } else {
        // Only the first range that could do better moves, or all would rush to the same empty member.
        let calm = view.is_complete() && view.members().all(|member| view.willing.contains(&member.id));
        let first = view.ranges.values().find_map(|range| Some((range.group, improve(view, range)?)));
        first.filter(|(group, _)| calm && *group == range.group)?.1
    };
    Some(target).filter(|target| view.has_quorum(target))
}

/// Replaces the members that are going, and brings the count to `replicas` or as near as it can be.
fn repair(view: &View, range: &Range, replicas: usize) -> Voters {
    let wanted = replicas.min(view.members().filter(|member| member.standing() == Standing::Active).count());
    let mut voters: Voters = range.voters.iter().copied().filter(|&id| view.standing(id) == Standing::Active).collect();
    while voters.len() > wanted
        && let Some(worst) = voters
            .iter()
            .copied()
            .max_by_key(|&id| (!view.reachable.contains(&id), in_zone_of(view, &voters, id), load(view, id), id))
    {
        voters.remove(&worst);
    }
    while voters.len() < wanted
        && let Some(best) = view
            .willing
            .difference(&voters)
            .copied()
            .min_by_key(|&id| (in_zone_of(view, &voters, id), !range.learners.contains(&id), load(view, id), id))
    {
        voters.insert(best);
    }
    // A member that is leaving stays until another can take its place.
    if voters.len() < wanted && voters.len() < range.voters.len() { range.voters.clone() } else { voters }
}

/// One swap that covers more zones, or as many with the replicas spread more evenly.
fn improve(view: &View, range: &Range) -> Option<Voters> {
    let zones = |voters: &Voters| voters.iter().map(|&id| zone(view, id)).unique().count();
    let swaps = range.voters.iter().cartesian_product(view.willing.difference(&range.voters).collect_vec());
    let scored = swaps.map(|(&old, &new)| {
        let voters: Voters = range.voters.iter().map(|&id| if id == old { new } else { id }).collect();
        ((zones(&voters), load(view, old).saturating_sub(load(view, new))), voters)
    });
    let (score, voters) = scored.min_by_key(|(score, _)| Reverse(*score))?;
    (score > (zones(&range.voters), 1)).then_some(voters)
}

fn zone(view: &View, id: MemberId) -> &str {
    view.member(id).map_or("", |member| &member.zone)
}

fn in_zone_of(view: &View, voters: &Voters, id: MemberId) -> usize {
    voters.iter().filter(|&&voter| zone(view, voter) == zone(view, id)).count()
}

fn load(view: &View, id: MemberId) -> usize {
    view.ranges.values().filter(|range| range.voters.contains(&id)).count()
}

#[cfg(test)]
mod tests {
    use loam_proto::store::{Member, Roll};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::founding::first_ranges;

    /// Members are numbered from 0, and all ranges start on the first `founders`.
    fn view(zones: &[u8], founders: u64, ranges: usize) -> View {
        let members = (0..)
            .zip(zones)
            .map(|(id, zone)| Member { id, zone: zone.to_string(), ..Default::default() })
            .collect_vec();
        let all: Voters = members.iter().map(|member| member.id).collect();
        let range = |(group, bounds): (u64, crate::Bounds)| {
            (
                bounds.start.clone(),
                Range { group, bounds, leader: Some(0), voters: (0..founders).collect(), ..Default::default() },
            )
        };
        let ranges = (0..).zip(first_ranges(ranges)).map(range).collect();
        View { roll: Roll { version: 1, members }, reachable: all.clone(), willing: all, ranges, ..Default::default() }
    }

    /// Makes moves until there are none.
    fn settle(view: &mut View) {
        for _ in 0..200 {
            let moved =
                view.ranges.iter().find_map(|(start, range)| Some((start.clone(), next_voters(view, range, 3)?)));
            let Some((start, voters)) = moved else { return };
            view.ranges.get_mut(&start).unwrap().voters = voters;
        }
        panic!("the replicas keep moving");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn replicas_come_to_rest_over_as_many_zones_as_there_are(zones in vec(0..4u8, 1..8), founders in 1..8u64, ranges in 1..8usize) {
            let mut view = view(&zones, founders.min(zones.len() as u64), ranges);
            settle(&mut view);
            for range in view.ranges.values() {
                prop_assert_eq!(range.voters.len(), zones.len().min(3));
                prop_assert_eq!(range.voters.iter().map(|&id| zone(&view, id)).unique().count(), zones.iter().unique().count().min(3));
            }
        }
    }

    #[test]
    fn new_members_get_their_share() {
        let mut view = view(&[0; 5], 3, 4);
        settle(&mut view);
        assert_eq!((0..5).map(|id| load(&view, id)).collect_vec(), [3; 5]);
    }

    #[test]
    fn a_leaving_member_stays_until_its_place_can_be_taken() {
        let mut view = view(&[0; 4], 3, 1);
        view.roll.members[1].set_standing(Standing::Leaving);
        view.willing = [0, 2].into();
        assert_eq!(next_voters(&view, &view.ranges[""], 3), None);
        view.willing.insert(3);
        assert_eq!(next_voters(&view, &view.ranges[""], 3), Some([0, 2, 3].into()));
    }
}
