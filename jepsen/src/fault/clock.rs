//! Faults of the wall clock.

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::Scene;
use crate::cluster::clock::Clock;

/// Beyond the time for which request ids are remembered, and within that by which certificates are backdated.
const JUMPS_SECONDS: [i64; 6] = [-1800, -120, -40, 40, 120, 86_400];

pub async fn skew(scene: &mut Scene<'_>) -> Result<String> {
    let jump = scene.step.pick(&JUMPS_SECONDS);
    let maps = fs_err::read_to_string(format!("/proc/{}/maps", scene.server().pid()?))?;
    ensure!(maps.contains("libfaketime"), "the server has not loaded libfaketime");
    scene.server().clock.shift(jump)?;
    let measured = scene.server().clock.measure()?;
    ensure!(measured.abs_diff(jump) < 20, "the clock moved by {measured} s, not {jump} s");
    sleep(Clock::LAG).await;
    let served = scene.hold_while_serving().await?;
    scene.server().clock.shift(0)?;
    Ok(format!("the clock of {} was off by {jump:+} s; {served}", scene.victim))
}
