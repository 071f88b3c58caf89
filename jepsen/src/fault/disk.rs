//! Disks that lose power, or run out of room.

use anyhow::{Result, ensure};
use itertools::Itertools;
use loam_statestore::StoreError;
use rustix::process::Signal;

use super::Scene;
use crate::tool::eventually;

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

pub async fn fill(scene: &mut Scene<'_>) -> Result<String> {
    let everywhere = scene.step.pick(&[true, false]);
    let full = if everywhere { scene.cluster.members.clone() } else { vec![scene.victim] };
    for host in &full {
        let left = scene.cluster.server(*host).disk.fill()?;
        ensure!(left < 1 << 20, "{left} bytes are still free on {host}");
    }
    let meanwhile = if everywhere {
        let refused = eventually("a write to be refused for lack of room", async || {
            let answer = scene.cluster.probe(&scene.step.partition).await?;
            ensure!(answer == Err(StoreError::DiskFull), "the answer is {answer:?}");
            Ok("writes were refused".to_owned())
        });
        let refused = refused.await;
        scene.hold().await;
        refused
    } else {
        scene.hold_while_serving().await
    };
    full.iter().try_for_each(|host| scene.cluster.server(*host).disk.free())?;
    scene.cluster.ensure_no_crash()?;
    let meanwhile = meanwhile?;
    scene.cluster.serves(&scene.step.partition).await?;
    Ok(format!("no room on {}; {meanwhile}", full.iter().join(", ")))
}
