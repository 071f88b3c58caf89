//! Loam with many records: each server's memory, and how soon the cluster serves again.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use itertools::Itertools;
use rustix::process::Signal;

use super::{
    loam::{Loam, key},
    records::{ATESPACES, Id, Records},
    throughput::{self, Operation, Work},
};
use crate::process::{Process, eventually};

pub struct Size {
    pub records: usize,
    pub peaks_mib: Vec<f64>,
    pub restart: Duration,
}

pub async fn measure(loam: &mut Loam, count: usize, length: Duration) -> Result<Size> {
    let records = Records::load(loam, count).await?;
    // Caches fill, and the restart has a log to replay.
    for operation in [Operation::Get, Operation::Cas] {
        throughput::best(loam, &records, Work { operation, callers: 64, slow_syncs: false }, length).await?;
    }
    let peaks_mib: Vec<_> = loam.servers.iter().map(Process::peak_mib).try_collect()?;

    // All at once, or the others would answer in place of the one that restarts.
    try_join_all(loam.servers.iter_mut().map(|server| server.stop(Signal::KILL))).await?;
    let began = Instant::now();
    loam.servers.iter_mut().try_for_each(Process::start_again)?;
    let store = eventually(&loam.servers, async || loam.dial().await).await?;
    let serve = async |id| {
        eventually(&loam.servers, async || Ok(store.get(&key(id)).await?)).await?;
        records.check(&store, id).await?;
        records.swap(&store, id).await
    };
    try_join_all((0..ATESPACES).map(Id).map(serve)).await?;
    let restart = began.elapsed();
    println!("Loam: peak memory {peaks_mib:.0?} MiB; every atespace serves {restart:.2?} after a restart");
    Ok(Size { records: count, peaks_mib, restart })
}
