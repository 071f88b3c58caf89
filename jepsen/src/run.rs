//! One run, from empty disks to the report.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use loam_proto::Name;
use tokio::time::sleep;

use crate::{
    check::check,
    cluster::Cluster,
    fault::Scene,
    history::{Episode, History},
    options::{Options, spelling},
    plan::{Step, plan},
    report,
    verdict::Run,
    workload::Clients,
};

/// Work before the first fault, so that it has something to lose, and after the last.
const CALM: Duration = Duration::from_millis(1500);

/// Returns whether the run passed.
pub fn run(options: &Options) -> Result<bool> {
    ensure!(options.loam.is_file(), "{} is missing; `make jepsen` builds it", options.loam.display());
    let name = options.run_name();
    let out = options.out.join(&name);
    if out.exists() {
        fs_err::remove_dir_all(&out)?;
    }
    fs_err::create_dir_all(&out)?;
    println!("{name}");

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut run = runtime.block_on(exercise(options, &out))?;
    fs_err::write(out.join("history.txt"), run.events.iter().join("\n"))?;
    run.findings = check(&run.events);

    let passed = run.passes(options.planted.is_some());
    let verdict = match (&options.planted, passed) {
        (None, true) => "passed",
        (None, false) => "FAILED",
        (Some(_), true) => "passed: the planted bug was caught",
        (Some(_), false) => "FAILED: the planted bug was not caught",
    };
    let page = out.join("report.html");
    fs_err::write(&page, report::page(&format!("{name} {verdict}"), &std::env::args().skip(2).join(" "), &run))?;
    run.complaints().iter().take(if passed { 1 } else { 10 }).for_each(|complaint| println!("{complaint}"));
    let (operations, faults, seconds) = (run.events.len(), run.episodes.len(), run.length.as_secs());
    println!("{name} {verdict} ({operations} operations, {faults} faults, {seconds} s); see {}", page.display());
    Ok(passed)
}

async fn exercise(options: &Options, out: &Path) -> Result<Run> {
    let workloads = options.workloads.iter().copied().unique().collect_vec();
    let partitions = workloads.iter().flat_map(|workload| workload.partitions()).collect_vec();
    let steps = plan(options.seed, &options.faults, &partitions, Duration::from_secs(options.seconds));

    let mut cluster = Cluster::start(options, out).await?;
    let history = Arc::new(History::begin());
    let mut clients = Clients::start(&cluster, options, history.clone()).await?;
    sleep(CALM).await;

    let mut run = Run { workloads, planned_faults: steps.len(), ..Run::default() };
    let struck = strike(&mut cluster, &steps, &history, &mut run.episodes).await;
    let recovered = recover(&mut cluster, &partitions).await.context("after the faults");
    let stopped = clients.stop().await;
    run.length = history.now();
    let read = clients.read_back().await;
    let audited = cluster.audit().await;
    let troubles = [struck, recovered, stopped, read, audited, cluster.ensure_no_crash()];
    run.troubles = troubles.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    run.events = history.events();
    cluster.stop().await?;
    Ok(run)
}

/// Stops at the first fault that goes wrong, since the next might take the last good copy of something.
async fn strike(cluster: &mut Cluster, steps: &[Step], history: &History, episodes: &mut Vec<Episode>) -> Result<()> {
    for step in steps {
        let name = spelling(&step.fault);
        cluster.note(&format!("{:.1} s: next is {name}", history.now().as_secs_f64()))?;
        let mut scene = Scene::set(cluster, step).await.with_context(|| format!("before {name}"))?;
        let began = history.now();
        let evidence = scene.strike().await.map_err(|error| format!("{error:#}"));
        let (Ok(said) | Err(said)) = &evidence;
        println!("{:6.1} s  {name}: {said}", began.as_secs_f64());
        let failed = evidence.is_err();
        episodes.push(Episode { fault: step.fault, time: began..history.now(), evidence });
        if failed {
            break;
        }
        sleep(step.rest).await;
    }
    Ok(())
}

async fn recover(cluster: &mut Cluster, partitions: &[Name]) -> Result<()> {
    // A fault that went wrong has not undone itself, and the history is still worth completing.
    cluster.network.heal()?;
    cluster.start_members()?;
    cluster.converge().await?;
    for partition in partitions {
        cluster.serves(partition).await?;
    }
    sleep(CALM).await;
    Ok(())
}
