//! Changing the cluster's shape. These only write what is wanted; the ranges' leaders then bring it about.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use itertools::Itertools;
use loam_proto::{
    Name,
    store::{self as pb, Standing, command::Upkeep, operation::Operation},
};
use prost::Message;
use tokio::time::timeout;

use crate::{
    AdminError, Key, MemberId, Partition, Store, StoreError, Table, Txn,
    view::{Range, View},
};

const CONNECT_GRACE: Duration = Duration::from_secs(2);
const ELECTION_TIMEOUT: Duration = Duration::from_secs(8);
/// Moving a member's replicas copies all its data.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(3600);
const FIRST_AUDIT_TIMEOUT: Duration = Duration::from_secs(2);
const AUDIT_ATTEMPTS: u32 = 7;

fn named(roll: &pb::Roll, name: &str) -> Result<usize, AdminError> {
    let found = roll.members.iter().position(|member| member.name == name && member.standing() != Standing::Retired);
    found.ok_or_else(|| AdminError::NoSuchMember(name.to_owned()))
}

/// A range that could not do without `leaver`: it has no majority now, or would have none among those who stay.
fn endangered(view: &View, leaver: MemberId) -> Option<&Range> {
    let stays = |&id: &MemberId| id != leaver && view.standing(id) == Standing::Active;
    let spare = |range: &Range| view.willing.iter().copied().find(|id| stays(id) && !range.voters.contains(id));
    view.ranges.values().filter(|range| range.voters.contains(&leaver)).find(|range| {
        let after: BTreeSet<_> = range.voters.iter().copied().filter(stays).chain(spare(range)).collect();
        !view.has_quorum(&range.voters) || !view.has_quorum(&after)
    })
}

impl Store {
    /// Makes `at` the start of a range. Writes wait for the new range's first election, and none is refused.
    pub async fn split(&self, at: &Name) -> Result<(), AdminError> {
        self.upkeep(&at.into(), Upkeep::Split(rand::random())).await?;
        let led = |view: &View| view.ranges.get(&**at).is_some_and(|range| range.leader.is_some());
        self.wait_until("the new range's election", ELECTION_TIMEOUT, led).await.map(drop)
    }

    /// Hands the leadership of `partition`'s range to a member. Balancing may move it again.
    pub async fn transfer(&self, partition: &Partition, member: &str) -> Result<(), AdminError> {
        let view = self.peers.current();
        let id = view.roll.members[named(&view.roll, member)?].id;
        if !view.range_of(&partition.0).is_some_and(|range| range.voters.contains(&id)) {
            return Err(AdminError::NotAReplica(member.to_owned()));
        }
        self.ask(partition, Operation::TransferTo(id)).await?;
        self.wait_until("the transfer", ELECTION_TIMEOUT, |view| view.leader_of(&partition.0) == Some(id))
            .await
            .map(drop)
    }

    /// Moves a member's replicas to the others, and then retires it for good.
    pub async fn remove_member(&self, name: &str) -> Result<(), AdminError> {
        let view = self.whole_view().await?;
        let id = view.roll.members[named(&view.roll, name)?].id;
        self.change_roll(|roll| {
            let (position, view) = (named(roll, name)?, self.peers.current());
            if let Some(range) = endangered(&view, id) {
                return Err(AdminError::CostsQuorum { member: name.to_owned(), range: range.bounds.to_string() });
            }
            roll.members[position].set_standing(Standing::Leaving);
            Ok(())
        })
        .await?;
        self.wait_until("the removal", REMOVAL_TIMEOUT, |view| view.standing(id) == Standing::Retired).await.map(drop)
    }

    /// Has the reachable replicas of each range hash it at one index, and compares.
    pub async fn audit(&self) -> Result<(), AdminError> {
        let view = self.whole_view().await?;
        for range in view.ranges.values() {
            self.audit_range(&range.bounds.first()).await?;
        }
        Ok(())
    }

    /// A new client may know every leader before it has reached every member, and must not take the rest for dead.
    async fn whole_view(&self) -> Result<Arc<View>, StoreError> {
        let all_reached = |view: &View| view.members().all(|member| view.reachable.contains(&member.id));
        let _ = self.wait_until("", CONNECT_GRACE, all_reached).await;
        self.wait_until("", ELECTION_TIMEOUT, View::is_complete).await.map_err(|_| StoreError::Unavailable)
    }

    async fn audit_range(&self, start: &Partition) -> Result<(), AdminError> {
        // A replica that catches up by snapshot skips the entry, and needs another.
        for attempt in 0..AUDIT_ATTEMPTS {
            let index = self.upkeep(start, Upkeep::Audit(pb::Nothing {})).await?;
            let answered = |view: &View| {
                view.ranges.get(&start.0).is_some_and(|range| {
                    let hashed: BTreeSet<_> = range
                        .digests
                        .range(index..)
                        .next_back()
                        .into_iter()
                        .flat_map(|(_, h)| h.values().flatten())
                        .collect();
                    range.disagreement().is_some()
                        || range.voters.intersection(&view.reachable).all(|id| hashed.contains(id))
                })
            };
            if let Ok(view) = self.wait_until("", FIRST_AUDIT_TIMEOUT * 2u32.pow(attempt), answered).await {
                let range = &view.ranges[&start.0];
                let Some(camps) = range.disagreement() else { return Ok(()) };
                let groups =
                    camps.iter().map(|camp| camp.iter().map(|&id| view.name_of(id)).join(" and ")).join(", against ");
                return Err(AdminError::Mismatch { range: range.bounds.to_string(), groups });
            }
        }
        Err(AdminError::Unfinished("the audit"))
    }

    /// Puts `me` on the roll, or brings its line up to date. An earlier member of the same name has lost its disk.
    pub(crate) async fn enroll(&self, me: &pb::Member) -> Result<pb::Roll, AdminError> {
        self.change_roll(|roll| {
            if let Some(known) = roll.members.iter_mut().find(|member| member.id == me.id) {
                *known = pb::Member { standing: known.standing, ..me.clone() };
                return Ok(());
            }
            if let Ok(earlier) = named(roll, &me.name) {
                if self.peers.current().reachable.contains(&roll.members[earlier].id) {
                    return Err(AdminError::NameTaken(me.name.clone()));
                }
                roll.members[earlier].set_standing(Standing::Retired);
            }
            roll.members.push(me.clone());
            Ok(())
        })
        .await
    }

    pub(crate) async fn retire_those_who_left(&self) -> Result<(), AdminError> {
        let retire = |roll: &mut pb::Roll| {
            let view = self.peers.current();
            let is_unused = |id| {
                view.is_complete() && view.ranges.values().all(|range| range.settled.is_some() && !range.lists(id))
            };
            for member in
                roll.members.iter_mut().filter(|member| member.standing() == Standing::Leaving && is_unused(member.id))
            {
                member.set_standing(Standing::Retired);
            }
            Ok(())
        };
        self.change_roll(retire).await.map(drop)
    }

    /// `change` sees the stored roll, and by then the view has it too.
    async fn change_roll(
        &self,
        change: impl Fn(&mut pb::Roll) -> Result<(), AdminError>,
    ) -> Result<pb::Roll, AdminError> {
        let key = Key::new(Table::ROLL, Partition::SYSTEM, "");
        loop {
            let (revision, stored) = match self.get(&key).await? {
                Some(record) => (record.revision, pb::Roll::decode(record.value).map_err(|_| StoreError::Malformed)?),
                // Until its first change, the roll is the founders.
                None => (0, self.peers.current().roll.clone()),
            };
            self.peers.adopt(stored.clone());
            let mut roll = stored.clone();
            change(&mut roll)?;
            if roll == stored {
                return Ok(roll);
            }
            roll.version += 1;
            match self
                .commit(Txn::new(Partition::SYSTEM).if_unchanged(&key, revision).put(&key, roll.encode_to_vec()))
                .await
            {
                Ok(_) => {
                    self.peers.adopt(roll.clone());
                    return Ok(roll);
                }
                Err(StoreError::Conflict(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub(crate) async fn wait_until(
        &self,
        what: &'static str,
        limit: Duration,
        holds: impl Fn(&View) -> bool,
    ) -> Result<Arc<View>, AdminError> {
        let mut views = self.peers.view.subscribe();
        let found = timeout(limit, views.wait_for(|view| holds(view))).await;
        found.ok().and_then(Result::ok).map(|view| view.clone()).ok_or(AdminError::Unfinished(what))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn costs_quorum(voters: &[MemberId], up: &[MemberId], leaver: MemberId) -> bool {
        let range = Range { voters: voters.iter().copied().collect(), ..Default::default() };
        let up: BTreeSet<_> = up.iter().copied().collect();
        endangered(
            &View { reachable: up.clone(), willing: up, ranges: [(String::new(), range)].into(), ..Default::default() },
            leaver,
        )
        .is_some()
    }

    #[test]
    fn a_removal_is_refused_only_if_it_would_leave_no_majority() {
        assert!(!costs_quorum(&[1, 2, 3], &[1, 2, 3], 3));
        assert!(!costs_quorum(&[1, 2, 3], &[1, 2], 3), "a dead member can be removed");
        assert!(costs_quorum(&[1, 2, 3], &[1, 2], 2));
        assert!(!costs_quorum(&[1, 2, 3], &[1, 2, 4], 2), "a spare can take its place");
        assert!(costs_quorum(&[1], &[1], 1));
    }
}
