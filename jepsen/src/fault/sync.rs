//! Faults of fsync, which strace injects into a running server.

use std::{iter::repeat_n, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use loam_proto::Name;
use loam_statestore::Bounds;
use tokio::process::{Child, Command};

use super::{Scene, waited};
use crate::{
    isolate::SCRATCH,
    tool::{PATIENCE, eventually},
};

/// A leader can commit through its followers for a while, so the stall must last until it needs a sync of its own.
const STALLED_WRITES: usize = 250;
/// Only a server that cannot hand over its ranges holds a write up for this long.
const GIVEN_UP_AFTER: Duration = Duration::from_secs(10);

/// Only each thread's first sync fails, so a server that tried again would be told that all is well.
pub async fn fail(scene: &mut Scene<'_>) -> Result<String> {
    let tracer = Tracer::attach(scene, "error=EIO:when=1")?;
    tracer.has_seen("(INJECTED)").await?;
    let status = scene.server().exit().await.context("an fsync has failed")?;
    ensure!(!status.success(), "{} reported success after a failed fsync", scene.victim);
    tracer.detach().await?;
    // The kernel, too, forgets the pages that it could not write.
    scene.server().disk.lose_power()?;
    let served = scene.hold_while_serving().await?;
    scene.server().start()?;
    Ok(format!("{} stopped ({status}); {served}", scene.victim))
}

pub async fn stall(scene: &mut Scene<'_>) -> Result<String> {
    let tracer = Tracer::attach(scene, &format!("delay_enter={}s", 3 * PATIENCE.as_secs()))?;
    tracer.has_seen("sync(").await?;
    // One range's hung sync can hold up the others on that server, so each is tried at the end.
    let starts = scene.before.ranges.iter().map(|range| range.start.as_str().max(Bounds::FIRST_ATESPACE).parse());
    let starts: Vec<Name> = starts.collect::<Result<_, _>>()?;
    let partitions = repeat_n(&scene.step.partition, STALLED_WRITES).chain(&starts);
    let writes = stream::iter(partitions).then(|partition| scene.time_a_write(partition));
    let longest = writes.try_fold(Duration::ZERO, async |longest, wait| Ok(longest.max(wait))).await;
    tracer.detach().await?;
    // Giving up on such a disk is as good an answer as waiting for it, and the server may still be on its way out.
    if longest.as_ref().is_ok_and(|&longest| longest > GIVEN_UP_AFTER) {
        scene.server().kill_if_running().await?;
    }
    scene.server().exited()?;
    scene.server().start()?;
    Ok(format!("the syncs of {} hung; {}", scene.victim, waited(longest?)))
}

struct Tracer {
    process: Child,
    trace: PathBuf,
}

impl Tracer {
    fn attach(scene: &mut Scene<'_>, injection: &str) -> Result<Self> {
        // Only a replica of a busy range is sure to sync.
        if !scene.followers.contains(&scene.victim) {
            scene.victim = scene.leader;
        }
        let trace = PathBuf::from(SCRATCH).join("syncs");
        let process = Command::new("strace")
            .args(["--follow-forks", "--quiet=all", "--trace=fsync,fdatasync", "--signal=none"])
            .arg(format!("--inject=fsync,fdatasync:{injection}"))
            .arg(format!("--attach={}", scene.server().pid()?))
            .stdin(Stdio::null())
            .stderr(fs_err::File::create(&trace)?.into_file())
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { process, trace })
    }

    async fn has_seen(&self, mark: &str) -> Result<()> {
        eventually("the server to sync", async || {
            let trace = fs_err::read_to_string(&self.trace)?;
            ensure!(trace.contains(mark), "strace says {trace:?}");
            Ok(())
        })
        .await
    }

    /// The kernel lets a process go on when its tracer dies.
    async fn detach(mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }
}
