//! How long writes stop when a leader goes.
//!
//! A few writers, spread over the atespaces, each write one record again and again. The outage is the longest that any
//! of them waits for one write to succeed, retries included.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    records::{ATESPACES, Id, value},
    system::{Client, Elective},
};
use crate::process::PATIENCE;
use crate::report::percentile;

pub const ROUNDS: usize = 5;
const WRITERS: usize = 8;
/// Between a writer's attempts, so that the writers are no load.
const PAUSE: Duration = Duration::from_millis(5);
/// For the writers to get going, and for a server that is back to take its leaderships again.
const STEADY: Duration = Duration::from_secs(1);

pub struct Outage {
    pub median: Duration,
    pub worst: Duration,
}

/// The server stays down until writes go on without it.
pub async fn after_kill<S: Elective>(system: &mut S) -> Result<Outage> {
    let round = async || {
        let (leader, writers) = Writers::start(system).await?;
        system.server(leader).stop(Signal::KILL).await?;
        let outage = writers.finish().await?;
        system.server(leader).start_again()?;
        system.settle().await?;
        Ok(outage)
    };
    repeat(S::NAME, "after the leader is killed", round).await
}

/// Covers the server's return as well as its leaving.
pub async fn at_planned_restart<S: Elective>(system: &mut S) -> Result<Outage> {
    let round = async || {
        let (leader, writers) = Writers::start(system).await?;
        system.server(leader).stop(Signal::TERM).await?;
        system.server(leader).start_again()?;
        system.settle().await?;
        sleep(STEADY).await;
        writers.finish().await
    };
    repeat(S::NAME, "at a planned restart", round).await
}

async fn repeat(system: &str, when: &str, mut round: impl AsyncFnMut() -> Result<Duration>) -> Result<Outage> {
    let mut outages = Vec::new();
    for _ in 0..ROUNDS {
        outages.push(round().await.with_context(|| format!("{system} failed {when}"))?);
    }
    println!("{system}: writes stop {when}: {outages:.2?}");
    Ok(Outage { median: percentile(&mut outages, 50), worst: percentile(&mut outages, 100) })
}

struct Writers {
    tasks: JoinSet<Duration>,
    stop: CancellationToken,
}

impl Writers {
    /// Also returns the server that leads the first writer's record.
    async fn start(system: &impl Elective) -> Result<(usize, Self)> {
        let (leader, client) = system.leader(Id(0)).await?;
        let (mut tasks, stop) = (JoinSet::new(), CancellationToken::new());
        for id in (0..ATESPACES).step_by(ATESPACES / WRITERS).map(Id) {
            tasks.spawn(write(client.clone(), id, stop.clone()));
        }
        // At random, so that the leader does not go at the same point between two heartbeats each time.
        sleep(STEADY.mul_f64(rand::random_range(0.5..1.0))).await;
        Ok((leader, Self { tasks, stop }))
    }

    async fn finish(self) -> Result<Duration> {
        self.stop.cancel();
        let waits = timeout(PATIENCE, self.tasks.join_all()).await.context("writes did not go on")?;
        Ok(waits.into_iter().max().unwrap_or_default())
    }
}

/// Returns its longest wait. Its last write begins after `stop`, so that no earlier answer can hide an outage.
async fn write(client: impl Client, id: Id, stop: CancellationToken) -> Duration {
    let mut longest = Duration::ZERO;
    loop {
        let (last, began) = (stop.is_cancelled(), Instant::now());
        while client.put(vec![(id, value())]).await.is_err() {
            sleep(PAUSE).await;
        }
        longest = longest.max(began.elapsed());
        if last {
            return longest;
        }
        sleep(PAUSE).await;
    }
}
