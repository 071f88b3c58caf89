//! The faults. Each strikes, proves that it did, checks what the store owes meanwhile, and undoes itself.

mod clock;
mod damage;
mod disk;
mod membership;
mod partition;
mod process;
mod range;
mod sync;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use loam_proto::{Name, loam::ClusterStatus};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{Cluster, Host, Server, health},
    plan::Step,
};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Fault {
    /// SIGKILL to one server
    Kill,
    /// SIGTERM to one server
    Restart,
    /// SIGSTOP to one server
    Pause,
    /// A minority is cut off from the majority
    Majority,
    /// Two sides reach each other only through one server
    Bridge,
    /// One server can send but not receive, or the reverse
    OneWay,
    /// A leader's answers to clients are dropped, and then it is killed
    LostReply,
    /// One server's wall clock jumps, and jumps back
    Skew,
    /// One server loses its disk, and comes back cut off from the others
    Wipe,
    /// Of the two replicas that hold the newest writes, one is down and the other loses its disk
    Amnesia,
    /// Every disk has less room than the servers want to keep free
    LowDisk,
    /// One disk, or every disk, has no room left
    FullDisk,
    /// An fsync fails on one server
    FailedSync,
    /// One server's fsyncs hang
    StalledSync,
    /// One server's log has a bit flipped, or is cut short
    DamagedLog,
    /// The same, for one of the files that hold its applied state
    DamagedState,
    /// Every server dies, and its disk drops what was not synced
    PowerCut,
    /// A server joins, and another is removed; half the time, servers crash in the midst of both
    Membership,
    /// A busy range is split
    Split,
    /// A range's leadership is handed over
    Transfer,
}

/// A fault's view of the cluster, which had converged when it began.
pub struct Scene<'c> {
    cluster: &'c mut Cluster,
    step: &'c Step,
    before: ClusterStatus,
    /// The leader of the step's range, and the others that hold it.
    leader: Host,
    followers: Vec<Host>,
    victim: Host,
}

impl<'c> Scene<'c> {
    pub async fn set(cluster: &'c mut Cluster, step: &'c Step) -> Result<Self> {
        let before = cluster.converge().await?;
        let range = health::range_of(&before, &step.partition).context("no range holds the partition")?;
        let leader = cluster.named(&range.leader)?;
        let followers = range.replicas.iter().filter(|name| **name != range.leader);
        let followers = followers.map(|name| cluster.named(name)).collect::<Result<_>>()?;
        let victim = if step.at_leader { leader } else { step.pick(&cluster.members) };
        Ok(Self { cluster, step, before, leader, followers, victim })
    }

    /// Returns the evidence that the fault fired.
    pub async fn strike(&mut self) -> Result<String> {
        let _race = self.step.raced.then(|| AbortOnDropHandle::new(tokio::spawn(range::race(self))));
        match self.step.fault {
            Fault::Kill => process::kill(self).await,
            Fault::Restart => process::restart(self).await,
            Fault::Pause => process::pause(self).await,
            Fault::Majority => partition::majority(self).await,
            Fault::Bridge => partition::bridge(self).await,
            Fault::OneWay => partition::one_way(self).await,
            Fault::LostReply => partition::lost_reply(self).await,
            Fault::Skew => clock::skew(self).await,
            Fault::Wipe => membership::wipe(self).await,
            Fault::Amnesia => membership::amnesia(self).await,
            Fault::LowDisk => disk::run_low(self).await,
            Fault::FullDisk => disk::fill(self).await,
            Fault::FailedSync => sync::fail(self).await,
            Fault::StalledSync => sync::stall(self).await,
            Fault::DamagedLog => damage::log(self).await,
            Fault::DamagedState => damage::state(self).await,
            Fault::PowerCut => disk::power_cut(self).await,
            Fault::Membership => membership::replace(self).await,
            Fault::Split => range::split(self).await,
            Fault::Transfer => range::transfer(self).await,
        }
    }

    fn server(&mut self) -> &mut Server {
        self.cluster.server(self.victim)
    }

    async fn hold(&self) {
        sleep(self.step.hold).await;
    }

    /// Holds a fault that leaves the range a healthy majority, which must serve at its start and at its end.
    async fn hold_while_serving(&self) -> Result<String> {
        let first = self.time_a_write(&self.step.partition).await?;
        self.hold().await;
        Ok(waited(first.max(self.time_a_write(&self.step.partition).await?)))
    }

    async fn time_a_write(&self, partition: &Name) -> Result<Duration> {
        let began = Instant::now();
        self.cluster.serves(partition).await.with_context(|| format!("with {} struck", self.victim))?;
        Ok(began.elapsed())
    }
}

fn waited(longest: Duration) -> String {
    format!("a write waited {} ms", longest.as_millis())
}
