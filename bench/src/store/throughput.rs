//! Rate and latency, with callers that each send their next request as soon as the last is answered.

use std::{
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::{task::JoinSet, time::timeout};

use super::{
    records::{Id, Records},
    slow_sync,
    system::{Client, System},
};
use crate::process::PATIENCE;
use crate::report::percentile;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Cas,
    Get,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Work {
    pub operation: Operation,
    pub callers: usize,
    pub slow_syncs: bool,
}

pub struct Speed {
    pub system: &'static str,
    pub work: Work,
    pub rate: f64,
    pub p50: Duration,
    pub p99: Duration,
    pub elections: u32,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.operation == Operation::Cas { "CAS" } else { "Get" })?;
        if self.slow_syncs {
            write!(f, ", syncs +{} ms", slow_sync::DELAY.as_millis())?;
        }
        write!(f, ", {} caller{}", self.callers, if self.callers == 1 { "" } else { "s" })
    }
}

/// Tries each of the system's tunings briefly, and then times the one with the highest rate for `length`.
pub async fn best<S: System>(system: &S, records: &Records, work: Work, length: Duration) -> Result<Speed> {
    let tunings = S::tunings(work.operation, work.callers);
    let (mut best, mut best_rate) = (tunings[0], 0.0);
    for &tuning in tunings.iter().filter(|_| tunings.len() > 1) {
        let rate = measure(system, tuning, records, work, length / 4).await?.rate;
        println!("  tried {tuning}: {rate:.0}/s");
        if rate > best_rate {
            (best, best_rate) = (tuning, rate);
        }
    }
    let speed = measure(system, best, records, work, length).await?;
    println!("{}: {work}: {:.0}/s, p50 {:.2?}, p99 {:.2?} ({best})", S::NAME, speed.rate, speed.p50, speed.p99);
    Ok(speed)
}

async fn measure<S: System>(
    system: &S,
    tuning: S::Tuning,
    records: &Records,
    work: Work,
    length: Duration,
) -> Result<Speed> {
    let (clients, elections) = (system.connect(tuning).await?, system.elections());
    let failed = || format!("{}: {work} failed", S::NAME);
    // A warm-up, in which every connection is used at least once.
    drive(&clients, records, work, length / 8).await.with_context(failed)?;
    let began = Instant::now();
    let mut latencies = drive(&clients, records, work, length).await.with_context(failed)?;
    let rate = latencies.len() as f64 / began.elapsed().as_secs_f64();
    let (p50, p99) = (percentile(&mut latencies, 50), percentile(&mut latencies, 99));
    Ok(Speed { system: S::NAME, work, rate, p50, p99, elections: system.elections() - elections })
}

/// Waits for the last answers too, so that a stall at the end counts and every version stays known.
async fn drive(clients: &[impl Client], records: &Records, work: Work, length: Duration) -> Result<Vec<Duration>> {
    let (until, mut callers) = (Instant::now() + length, JoinSet::new());
    for (caller, client) in (0..work.callers).zip(clients.iter().cycle()) {
        callers.spawn(call(client.clone(), records.clone(), work, caller, until));
    }
    let mut latencies = Vec::new();
    while let Some(done) = timeout(length + PATIENCE, callers.join_next()).await.context("a call got no answer")? {
        latencies.extend(done??);
    }
    Ok(latencies)
}

async fn call(
    client: impl Client,
    records: Records,
    work: Work,
    caller: usize,
    until: Instant,
) -> Result<Vec<Duration>> {
    // Each caller draws from its own share of the records, so no swap may fail.
    let share = (records.count() - caller).div_ceil(work.callers);
    let mut latencies = Vec::new();
    loop {
        let (id, began) = (Id(caller + rand::random_range(0..share) * work.callers), Instant::now());
        match work.operation {
            Operation::Cas => records.swap(&client, id).await?,
            Operation::Get => records.check(&client, id).await?,
        }
        let ended = Instant::now();
        latencies.push(ended - began);
        if ended >= until {
            return Ok(latencies);
        }
    }
}
