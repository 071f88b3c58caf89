//! The loops that keep a member and its ranges in order.

use std::{collections::BTreeSet, io, sync::Arc, time::Duration};

use loam_proto::{chain, store::Standing};
use openraft::{ChangeMembers, EmptyNode, async_runtime::WatchReceiver};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{Node, placement::next_voters};
use crate::{
    Leader, Partition, Store,
    group::Group,
    member::{Cluster, Member},
    view::{Range, View},
};

const TICK: Duration = Duration::from_millis(250);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(2);
const READ_ROLL_EVERY: Duration = Duration::from_secs(1);
const AUDIT_EVERY: Duration = Duration::from_secs(6 * 3600);

impl Node {
    /// Returns only if the member can go on no longer, with the reason.
    pub async fn run(&self, store: &Store) -> io::Error {
        let never = async {
            tokio::join!(
                self.tend_ranges(),
                self.trim_log(),
                self.campaign_when_leaderless(),
                self.split_when_due(store),
                self.keep_roll(store),
                audit_now_and_then(store)
            );
        };
        tokio::select! {
            why = self.failure.wait() => io::Error::other(why.clone()),
            Err(error) = self.start_children() => error,
            Err(error) = self.follow_view() => error,
            Err(error) = self.watch_room() => error,
            Err(error) = self.watch_syncs() => error,
            Err(error) = self.remove_unwanted() => error,
            () = never => io::Error::other("the member's work ended"),
        }
    }

    /// Publishes each change, and starts the replicas that splits make.
    async fn start_children(&self) -> io::Result<()> {
        let unstarted = tokio::sync::Notify::new();
        let publish = async {
            loop {
                self.disk.changed.notified().await;
                self.describe();
                unstarted.notify_one();
            }
        };
        // Apart, since this can wait long behind an install.
        let start = async {
            loop {
                unstarted.notified().await;
                self.start_replicas().await?;
            }
        };
        tokio::select! {
            never = publish => never,
            failed = start => failed,
        }
    }

    /// Saves each new roll, and stops the member if it is retired or its data is wrong.
    async fn follow_view(&self) -> io::Result<()> {
        let (mut views, mut saved) = (self.peers.view.subscribe(), None);
        loop {
            let view = views.borrow_and_update().clone();
            if saved.replace(view.roll.version) != Some(view.roll.version) {
                let mut member = Member::read(&self.config.dir).map_err(io::Error::other)?;
                member.cluster = Some(Cluster { id: self.peers.cluster, roll: view.roll.clone() });
                let dir = self.config.dir.clone();
                if let Err(error) = spawn_blocking(move || member.save(&dir)).await? {
                    // The others tell it again after a restart.
                    tracing::warn!(%error, "cannot save the roll");
                }
                self.describe();
            }
            if view.standing(self.me) == Standing::Retired {
                return Err(io::Error::other(
                    "this member has been removed from the cluster; with an empty disk it can join again",
                ));
            }
            for range in view.ranges.values() {
                let Some(camps) = range.disagreement() else { continue };
                tracing::error!(range = %range.bounds, "THE REPLICAS OF A RANGE DIFFER; run `loam cluster check`");
                let outvoted =
                    camps.contains(&&[self.me][..]) && camps.iter().any(|camp| camp.len() * 2 > range.voters.len());
                if outvoted && range.voters.len() > 1 {
                    // Long enough for the others to have heard this member's hash.
                    sleep(Duration::from_secs(1)).await;
                    Member::condemn(&self.config.dir)?;
                    return Err(io::Error::other(format!(
                        "this member's copy of range {} differs from the others'",
                        range.bounds
                    )));
                }
            }
            let _ = views.changed().await;
        }
    }

    async fn tend_ranges(&self) {
        loop {
            sleep(TICK).await;
            let (view, mut handed_over) = (self.peers.current(), false);
            let willing = view.willing.contains(&self.me);
            for range in view.ranges.values().filter(|range| range.leader == Some(self.me)) {
                let Some(group) = self.group(range.group) else { continue };
                // A move can take long, and a leader that cannot serve must not wait for it.
                if !willing && self.pass_on_leadership(&view, &group).await {
                    continue;
                }
                if !self.move_replicas(&view, range, &group).await && !handed_over {
                    // One at a time, as each changes the count that the next goes by.
                    handed_over = self.pass_on_leadership(&view, &group).await;
                }
            }
        }
    }

    async fn remove_unwanted(&self) -> io::Result<()> {
        loop {
            sleep(TICK).await;
            for range in self.peers.current().ranges.values().filter(|range| !range.lists(self.me)) {
                if let Some(group) = self.group(range.group).filter(|group| !group.raft.is_leader()) {
                    self.remove_if_unwanted(&group, range).await?;
                }
            }
        }
    }

    /// Takes one step towards the voters that the range should have. Returns whether any is left to take.
    async fn move_replicas(&self, view: &View, range: &Range, group: &Arc<Group>) -> bool {
        let current = group.raft.server_metrics().borrow_watched().membership_config.clone();
        let change = match (&current.get_joint_config()[..], next_voters(view, range, self.config.tuning.replicas)) {
            // A leader died between the two halves of a change.
            ([_, goal], _) => ChangeMembers::ReplaceAllVoters(goal.clone()),
            _ if range.settled != current.log_id().map(|id| id.index) => return true,
            (_, None) if range.learners.is_empty() => return false,
            (_, None) => ChangeMembers::RemoveNodes(range.learners.clone()),
            (_, Some(goal)) => {
                let (ready, new) =
                    (group.caught_up(), goal.difference(&range.voters).copied().collect::<BTreeSet<_>>());
                let heir =
                    goal.iter().find(|id| range.voters.contains(id) && ready.contains(id) && view.willing.contains(id));
                if !new.is_subset(&range.learners) {
                    ChangeMembers::AddNodes(new.into_iter().map(|id| (id, EmptyNode::default())).collect())
                } else if !new.is_subset(&ready) {
                    return true;
                } else if let Some(&heir) = heir.filter(|_| !goal.contains(&self.me)) {
                    return group.raft.trigger().transfer_leader(heir).await.is_ok();
                } else {
                    ChangeMembers::ReplaceAllVoters(goal)
                }
            }
        };
        tracing::info!(range = %range.bounds, ?change, "changing a range's members");
        if let Ok(Err(error)) = timeout(CHANGE_TIMEOUT, group.raft.change_membership(change, false)).await {
            tracing::info!(range = %range.bounds, %error, "a change of members must wait");
        }
        true
    }

    /// Keeps this member's own line true. The system's leader also spreads the roll, and retires those who have left.
    async fn keep_roll(&self, store: &Store) {
        let mut enrolled = false;
        loop {
            let outcome = match self.config.entry(self.me) {
                Ok(me) if !enrolled => store.enroll(&me).await.map(|_| enrolled = true),
                _ if store.leader(&Partition::SYSTEM) == Leader::Here => store.retire_those_who_left().await,
                _ => Ok(()),
            };
            if let Err(error) = outcome {
                tracing::debug!(error = chain(&error), "cannot keep the roll");
            }
            sleep(READ_ROLL_EVERY).await;
        }
    }
}

async fn audit_now_and_then(store: &Store) {
    loop {
        sleep(AUDIT_EVERY).await;
        if store.leader(&Partition::SYSTEM) == Leader::Here
            && let Err(error) = store.audit().await
        {
            tracing::error!(error = chain(&error), "the audit of the replicas failed");
        }
    }
}
