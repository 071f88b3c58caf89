//! The state store beside PostgreSQL and etcd. Each in turn runs as three servers on loopback, with fsync, and gets the
//! same work from this process. Only Loam's connections have TLS.

mod etcd;
mod figures;
mod loam;
mod outage;
mod postgres;
mod records;
mod size;
mod slow_sync;
mod system;
mod throughput;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, builder::RangedU64ValueParser};

pub use self::loam::Loam;
use self::{
    etcd::Etcd,
    figures::Figures,
    postgres::Postgres,
    records::Records,
    slow_sync::SlowSync,
    system::System,
    throughput::{Operation, Work},
};
use crate::{process, report::Row};

#[derive(Args)]
pub struct Options {
    /// The systems to run
    #[arg(long, value_delimiter = ',', default_value = "postgres,etcd,loam")]
    systems: Vec<Contender>,
    /// The cases to run
    #[arg(long, value_delimiter = ',', default_value = "cas,get,slow-cas,kill,restart")]
    cases: Vec<Case>,
    /// The numbers of concurrent callers
    #[arg(long, value_delimiter = ',', default_value = "1,64,512", value_parser = count(1, MAX_CALLERS))]
    callers: Vec<usize>,
    /// How many records each system holds
    #[arg(long, default_value_t = 1_000_000, value_parser = count(MAX_CALLERS, u32::MAX))]
    records: usize,
    /// How many records Loam holds in the case `size`
    #[arg(long, default_value_t = 10_000_000, value_parser = count(MAX_CALLERS, u32::MAX))]
    size_records: usize,
    /// How long each case is timed, for each number of callers
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// Where scripts/store-peers has put PostgreSQL and etcd
    #[arg(long, default_value = "target/peers")]
    peers: PathBuf,
    /// Loam's engine: fjall or sled
    #[arg(long, default_value_t)]
    engine: loam_statestore::EngineKind,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Contender {
    Postgres,
    Etcd,
    Loam,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Case {
    /// Compare-and-swap
    Cas,
    /// Linearizable get
    Get,
    /// Compare-and-swap, with 2 ms added to every sync
    SlowCas,
    /// How long writes stop after the leader is killed (Loam and etcd)
    Kill,
    /// How long writes stop at a planned restart of the leader (Loam)
    Restart,
    /// Memory, and the time to serve after a restart, with --size-records (Loam)
    Size,
}

/// Each caller needs a record of its own, and perhaps a connection.
const MAX_CALLERS: u32 = 1000;

fn count(least: u32, most: u32) -> RangedU64ValueParser<usize> {
    (u64::from(least)..=u64::from(most)).into()
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse()?;
    ensure!((0.1..=3600.0).contains(&seconds), "expected 0.1 to 3600");
    Ok(Duration::from_secs_f64(seconds))
}

impl Options {
    fn asks(&self, system: Contender, cases: &[Case]) -> bool {
        self.systems.contains(&system) && cases.iter().any(|case| self.cases.contains(case))
    }
}

pub async fn run(loam: &Path, options: &Options) -> Result<Vec<Row>> {
    process::allow_many_files()?;
    let (postgres, etcd) = (options.peers.join("postgresql/bin"), options.peers.join("etcd"));
    let mut figures = Figures::default();

    if options.asks(Contender::Postgres, &[Case::Cas, Case::Get]) {
        at_full_speed(&Postgres::start(&postgres).await?, options, &mut figures).await?;
    }
    if options.asks(Contender::Etcd, &[Case::Cas, Case::Get, Case::Kill]) {
        let mut etcd = Etcd::start(&etcd).await?;
        at_full_speed(&etcd, options, &mut figures).await?;
        if options.cases.contains(&Case::Kill) {
            figures.etcd_killed = Some(outage::after_kill(&mut etcd).await?);
        }
    }
    if options.asks(Contender::Loam, &[Case::Cas, Case::Get, Case::Kill, Case::Restart]) {
        let mut loam = Loam::start(loam, options.engine).await?;
        at_full_speed(&loam, options, &mut figures).await?;
        if options.cases.contains(&Case::Kill) {
            figures.loam_killed = Some(outage::after_kill(&mut loam).await?);
        }
        if options.cases.contains(&Case::Restart) {
            figures.loam_restarted = Some(outage::at_planned_restart(&mut loam).await?);
        }
    }
    if options.asks(Contender::Loam, &[Case::Size]) {
        let mut loam = Loam::start(loam, options.engine).await?;
        figures.size = Some(size::measure(&mut loam, options.size_records, options.seconds).await?);
    }

    // Last, because it cannot be undone.
    if options.cases.contains(&Case::SlowCas) {
        let syncs = SlowSync::begin().context("cannot delay syncs, which needs seccomp and Linux 5.19")?;
        if options.systems.contains(&Contender::Postgres) {
            with_slow_syncs(&Postgres::start(&postgres).await?, &syncs, options, &mut figures).await?;
        }
        if options.systems.contains(&Contender::Etcd) {
            with_slow_syncs(&Etcd::start(&etcd).await?, &syncs, options, &mut figures).await?;
        }
        if options.systems.contains(&Contender::Loam) {
            with_slow_syncs(&Loam::start(loam, options.engine).await?, &syncs, options, &mut figures).await?;
        }
    }
    Ok(figures.rows())
}

async fn at_full_speed(system: &impl System, options: &Options, figures: &mut Figures) -> Result<()> {
    let records = Records::load(system, options.records).await?;
    for (case, operation) in [(Case::Cas, Operation::Cas), (Case::Get, Operation::Get)] {
        for &callers in options.callers.iter().filter(|_| options.cases.contains(&case)) {
            let work = Work { operation, callers, slow_syncs: false };
            figures.speeds.push(throughput::best(system, &records, work, options.seconds).await?);
        }
    }
    Ok(())
}

async fn with_slow_syncs(
    system: &impl System,
    syncs: &SlowSync,
    options: &Options,
    figures: &mut Figures,
) -> Result<()> {
    let records = Records::load(system, options.records).await?;
    for &callers in &options.callers {
        let (work, before) = (Work { operation: Operation::Cas, callers, slow_syncs: true }, syncs.delayed());
        let speed = throughput::best(system, &records, work, options.seconds).await?;
        ensure!(
            syncs.delayed() > before && speed.p50 >= slow_sync::DELAY,
            "{} answers writes without waiting for fsync or fdatasync, so the delay misses it",
            speed.system
        );
        figures.speeds.push(speed);
    }
    Ok(())
}
