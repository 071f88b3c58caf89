//! Disks that lose power, or run out of room.

use anyhow::{Result, ensure};
use itertools::Itertools;
use loam_statestore::StoreError;
use rustix::process::Signal;

use super::Scene;
use crate::tool::eventually;

/// Below the servers' default `--min-free`.
const LOW_BYTES: u64 = 100 << 20;

pub async fn power_cut(scene: &mut Scene<'_>) -> Result<String> {
    let members = scene.cluster.members.clone();
    // All die before any is waited for, so that none outlives the others long enough to act on it.
    members.iter().try_for_each(|member| scene.cluster.server(*member).signal(Signal::KILL))?;
    for member in &members {
        let server = scene.cluster.server(*member);
        server.exit().await?;
        server.disk.lose_power()?;
    }
    scene.cluster.start_members()?;
    Ok(format!("all {} disks dropped their unsynced bytes", members.len()))
}

/// The servers must refuse writes while they still have room to work in, and must not stop.
pub async fn run_low(scene: &mut Scene<'_>) -> Result<String> {
    let members = scene.cluster.members.clone();
    members.iter().try_for_each(|host| scene.cluster.server(*host).disk.fill(LOW_BYTES))?;
    let refused = eventually("a write to be refused for lack of room", async || {
        let answer = scene.cluster.probe(&scene.step.partition).await?;
        ensure!(answer == Err(StoreError::DiskFull), "the answer is {answer:?}");
        Ok(())
    })
    .await;
    scene.hold().await;
    members.iter().try_for_each(|host| scene.cluster.server(*host).disk.free())?;
    scene.cluster.ensure_no_crash().and(refused)?;
    scene.cluster.serves(&scene.step.partition).await?;
    Ok("writes were refused, and taken again once there was room".into())
}

/// A server that loses its last byte without warning must wait for room. With sled it may stop, and then must start again
/// with all its data.
pub async fn fill(scene: &mut Scene<'_>) -> Result<String> {
    let everywhere = scene.step.pick(&[true, false]);
    let full = if everywhere { scene.cluster.members.clone() } else { vec![scene.victim] };
    full.iter().try_for_each(|host| scene.cluster.server(*host).disk.fill(0))?;
    let served = if everywhere { Ok(()) } else { scene.cluster.serves(&scene.step.partition).await };
    scene.hold().await;
    full.iter().try_for_each(|host| scene.cluster.server(*host).disk.free())?;
    served?;

    for host in full.iter().filter(|_| scene.cluster.engine == "sled").collect_vec() {
        let server = scene.cluster.server(*host);
        if server.is_running()? {
            // It may have met the error already, and stop only at its next sync.
            server.kill_if_running().await?;
        } else {
            let said = server.last_words();
            ensure!(said.contains("the state store has stopped"), "{host} did not stop in good order: {said}");
        }
        server.start()?;
    }
    scene.cluster.ensure_no_crash()?;
    scene.cluster.serves(&scene.step.partition).await?;
    Ok(format!("no byte was free on {}", full.iter().join(", ")))
}
