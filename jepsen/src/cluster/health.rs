//! Reads the servers' own reports of the cluster.

use anyhow::{Result, ensure};
use itertools::Itertools;
use loam_proto::loam::{ClusterStatus, Range};

const REPLICAS: usize = 3;

/// Succeeds if all `views` show the same healthy `members`, and the same ranges, each led and fully replicated.
pub fn converged(views: &[ClusterStatus], members: &[String]) -> Result<()> {
    for view in views {
        let listed = view.members.iter().map(|member| &member.name).sorted().collect_vec();
        ensure!(listed == members.iter().sorted().collect_vec(), "the members are {listed:?}, not {members:?}");
        ensure!(view.members.iter().all(|member| member.healthy), "not all are healthy: {:?}", view.members);
        for range in view.system.iter().chain(&view.ranges) {
            let held = range.replicas.iter().unique().filter(|name| members.contains(name)).count();
            ensure!(held >= REPLICAS && held == range.replicas.len(), "a range lacks replicas: {range:?}");
            ensure!(!range.leader.is_empty(), "a range has no leader: {range:?}");
        }
    }
    let ids = |view: &ClusterStatus| view.members.iter().map(|member| member.id.clone()).sorted().collect_vec();
    ensure!(views.iter().map(ids).all_equal(), "the servers disagree about the members' ids");
    let starts = |view: &ClusterStatus| view.ranges.iter().map(|range| range.start.clone()).collect_vec();
    ensure!(views.iter().map(starts).all_equal(), "the servers disagree about the ranges");
    Ok(())
}

pub fn range_of<'v>(view: &'v ClusterStatus, atespace: &str) -> Option<&'v Range> {
    view.ranges.iter().rfind(|range| range.start.as_str() <= atespace)
}

#[cfg(test)]
mod tests {
    use loam_proto::loam::Member;

    use super::*;

    #[test]
    fn a_cluster_has_converged_only_when_every_view_is_whole_and_the_same() {
        let names = ["a", "b", "c"].map(String::from);
        let members = names.iter().map(|name| Member { name: name.clone(), id: name.clone(), healthy: true }).collect();
        let ranges = vec![Range { leader: "a".into(), replicas: names.to_vec(), ..Default::default() }];
        let whole = ClusterStatus { members, ranges, ..Default::default() };
        let with = |change: fn(&mut ClusterStatus)| {
            let mut other = whole.clone();
            change(&mut other);
            converged(&[whole.clone(), other], &names).is_ok()
        };
        assert!(with(|_| {}));
        assert!(!with(|view| view.members[0].healthy = false));
        assert!(!with(|view| view.members[0].id = "new".into()));
        assert!(!with(|view| view.ranges[0].leader.clear()));
        assert!(!with(|view| view.ranges[0].replicas.truncate(2)));
    }
}
