//! From a request to the first byte of its answer, for a suspended actor whose snapshot is on the node.
//!
//! Loam's time is the whole system's: TLS to the router, two Raft commits, the agent, the worker, the restore and the
//! wakeup probe. The peer's is its runsc calls and the request alone.

mod substrate;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use loam::{COUNTER_TEMPLATE, Rig, write_counter_root};
use loam_proto::Ref;
use loam_sandbox::{Tool, gvisor::Runsc};
use tokio::{process::Command, time::sleep};

use self::substrate::Substrate;
use crate::report::{Row, percentile};

const ROUNDS: u32 = 40;
/// Lets the last round's sandbox be destroyed, so that neither side is timed during the other's work.
const REST: Duration = Duration::from_millis(400);

pub async fn run(loam: &Path) -> Result<Vec<Row>> {
    let program = std::env::var_os("LOAM_RUNSC").map_or_else(|| Tool::RUNSC.find(), |given| Ok(given.into()))?;
    let (runsc, root) = (Runsc::probe(&program).await?, tempfile::tempdir()?);
    let made =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../demos/python/make-root")).arg(root.path()).status();
    ensure!(made.await?.success(), "cannot make the Python root");
    write_counter_root(root.path())?;
    println!("runsc {}, {ROUNDS} wakes each", runsc.version);

    let cases = [
        ("Python http.server", include_str!("../../demos/python/template.yaml"), Some(3.0)),
        ("Static server", COUNTER_TEMPLATE, None),
    ];
    let mut rows = Vec::new();
    for (name, manifest, target) in cases {
        let [mut ours, mut theirs] = measure(loam, &runsc, root.path(), manifest).await?;
        for (percent, target) in [(50, target), (95, None)] {
            let what = format!("{name}, local wake, p{percent}");
            rows.push(Row::latency(&what, percentile(&mut ours, percent), percentile(&mut theirs, percent), target));
        }
    }
    Ok(rows)
}

async fn measure(loam: &Path, runsc: &Runsc, root: &Path, manifest: &str) -> Result<[Vec<Duration>; 2]> {
    let mut rig = Rig::new(loam)?;
    rig.start(&[]).await?;
    let template = rig.install(root, manifest).await?;
    let actor: Ref = "demo/timed".parse()?;
    rig.client()?.create_actor(&actor, &"demo/counter".parse()?, None).await?;
    rig.get(&actor, "/").await?;
    let mut peer = Substrate::boot(runsc, root, &template.containers[0].command).await?;

    let [mut ours, mut theirs] = [Vec::new(), Vec::new()];
    for count in 2..ROUNDS + 2 {
        let expected = format!("memory={count} volume={count} root={count}\n");
        rig.client()?.suspend(&actor).await?;
        sleep(REST).await;
        let (took, answer) = peer.wake().await?;
        ensure!(answer.ends_with(&expected), "the peer answered {answer:?}");
        theirs.push(took);

        sleep(REST).await;
        let began = Instant::now();
        let response = rig.request(&actor, "/").await?;
        ours.push(began.elapsed());
        let answer = response.collect().await?.to_bytes();
        ensure!(answer == expected, "Loam answered {answer:?}");
    }
    rig.stop().await?;
    Ok([ours, theirs])
}
