use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use loam_proto::Ref;

use super::RunscOption;
use crate::{COUNTER_TEMPLATE, Rig, local, output::print, prerequisites, signals::StopSignals};

/// Watch an actor sleep, lose its server and its worker, and wake elsewhere
///
/// Runs in a cluster of its own, in a temporary directory that it removes afterwards.
#[derive(Args)]
pub(super) struct Demo {
    #[command(flatten)]
    runsc: RunscOption,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        let runsc = prerequisites::runsc(self.runsc.runsc.as_deref()).await?;
        prerequisites::helpers().and_then(|()| prerequisites::root())?;

        let mut rig = Rig::new(&std::env::current_exe()?)?;
        let told = tokio::select! {
            told = story(&mut rig, runsc.program().to_str().context("runsc's path is not text")?) => told,
            () = signals.next() => Err(anyhow!("interrupted")),
        };
        told.and(
            step(async { rig.stop().await.map(|()| ((), "The cluster stops, and leaves nothing behind".into())) })
                .await,
        )
    }
}

/// Does `work`, and prints what it says of itself beside the time that it took.
async fn step<T>(work: impl Future<Output = Result<(T, String)>>) -> Result<T> {
    let began = Instant::now();
    let (outcome, line) = work.await?;
    print(&format!("{:>6} ms  {line}", began.elapsed().as_millis())).map(|()| outcome)
}

async fn story(rig: &mut Rig, runsc: &str) -> Result<()> {
    let started = "A cluster starts: 3 servers, 2 workers with their agents, and a router";
    step(async { rig.start(&["--runsc", runsc]).await.map(|()| ((), started.into())) }).await?;
    let (rig, client) = (&*rig, rig.client()?);
    let (template, actor): (Ref, Ref) = ("demo/counter".parse()?, "demo/counter-1".parse()?);

    step(async {
        let root = tempfile::tempdir()?;
        local::write_counter_root(root.path())?;
        rig.install(root.path(), COUNTER_TEMPLATE).await?;
        Ok(((), format!("The counter's image is imported, and template {template} gets its golden snapshot")))
    })
    .await?;
    let created = format!("Actor {actor} is created from that snapshot, asleep");
    step(async { client.create_actor(&actor, &template, None).await.map(|_| ((), created)) }).await?;

    let count = async |expected: u32, what: &str| {
        let counters = step(async {
            let counters = rig.get(&actor, "/").await?.trim().to_owned();
            Ok((counters.clone(), format!("{what}: {counters}")))
        });
        ensure!(
            counters.await? == format!("memory={expected} volume={expected} root={expected}"),
            "a counter is wrong"
        );
        let worker = rig.worker_of(&actor).await?;
        print(&format!("{:>9}  (it runs on {worker})", "")).map(|()| worker)
    };
    count(1, &format!("A request with `ate-target-actor: {actor}` wakes it")).await?;
    let worker = count(2, "A second request finds it awake").await?;
    step(async { client.suspend(&actor).await.map(|_| ((), "It is suspended; its snapshot is durable".into())) })
        .await?;

    step(async {
        let leader = rig.leader_of(&actor.atespace).await?;
        rig.kill(&leader).await.and(rig.kill(&worker).await)?;
        Ok(((), format!("{leader}, which leads atespace {}, is killed, and so is {worker}", actor.atespace)))
    })
    .await?;
    let other = count(3, "The next request waits for an election, and wakes it elsewhere").await?;
    ensure!(other != worker, "it woke on the worker that was killed");
    step(async { client.suspend(&actor).await.map(|_| ((), "It is suspended again".into())) }).await?;
    count(4, "An ordinary wake, from the node's own copy").await.map(drop)
}
