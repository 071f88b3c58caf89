//! Faults of one server's process.

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::Scene;
use crate::tool::eventually;

pub async fn kill(scene: &mut Scene<'_>) -> Result<String> {
    scene.server().kill().await?;
    let served = scene.hold_while_serving().await?;
    scene.server().start()?;
    Ok(format!("{} was killed; {served}", scene.victim))
}

pub async fn restart(scene: &mut Scene<'_>) -> Result<String> {
    scene.server().signal(Signal::TERM)?;
    let status = scene.server().exit().await?;
    ensure!(status.success(), "{} ended with {status} when told to stop", scene.victim);
    let served = scene.hold_while_serving().await?;
    scene.server().start()?;
    Ok(format!("{} stopped cleanly; {served}", scene.victim))
}

pub async fn pause(scene: &mut Scene<'_>) -> Result<String> {
    let status_file = format!("/proc/{}/status", scene.server().pid()?);
    scene.server().signal(Signal::STOP)?;
    eventually("the server to freeze", async || {
        ensure!(fs_err::read_to_string(&status_file)?.contains("T (stopped)"));
        Ok(())
    })
    .await?;
    let served = scene.hold_while_serving().await;
    scene.server().signal(Signal::CONT)?;
    Ok(format!("{} was frozen; {}", scene.victim, served?))
}
