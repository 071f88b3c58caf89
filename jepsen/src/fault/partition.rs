//! Faults of the network.

use anyhow::{Result, ensure};
use itertools::{Itertools, iproduct};

use super::Scene;
use crate::cluster::{Cut, Host};

pub async fn majority(scene: &mut Scene<'_>) -> Result<String> {
    // The victim's company holds no replica of the range, so that the majority can serve it.
    let mut company = scene.cluster.others(scene.victim);
    company.retain(|host| *host != scene.leader && !scene.followers.contains(host));
    let minority = [scene.victim].into_iter().chain(company).take((scene.cluster.members.len() - 1) / 2).collect_vec();
    let evidence = hold(scene, &around(&minority, &scene.cluster.hosts())).await?;
    Ok(format!("{} cut off; {evidence}", minority.iter().join(" and ")))
}

pub async fn bridge(scene: &mut Scene<'_>) -> Result<String> {
    let mut candidates = scene.followers.clone();
    candidates.retain(|host| *host != scene.victim);
    let bridge = scene.step.pick(&candidates);
    let evidence = hold(scene, &around(&[scene.victim], &scene.cluster.others(bridge))).await?;
    Ok(format!("{} reaches only {bridge}; {evidence}", scene.victim))
}

pub async fn one_way(scene: &mut Scene<'_>) -> Result<String> {
    let (victim, deaf) = (scene.victim, scene.step.pick(&[true, false]));
    let cut = |other| if deaf { (other, victim) } else { (victim, other) };
    let evidence = hold(scene, &scene.cluster.others(victim).into_iter().map(cut).collect_vec()).await?;
    Ok(format!("{victim} cannot {}; {evidence}", if deaf { "receive" } else { "send" }))
}

/// Requests commit but their answers are lost, so clients must send them again, to a new leader.
pub async fn lost_reply(scene: &mut Scene<'_>) -> Result<String> {
    scene.victim = scene.leader;
    scene.cluster.network.cut(&[(scene.victim, Host::HUB)])?;
    scene.hold().await;
    scene.server().kill().await?;
    // The dead server's kernel keeps sending the answers, so the cut must last until the clients have moved on.
    scene.cluster.serves(&scene.step.partition).await?;
    let dropped = heal(scene)?;
    scene.server().start()?;
    Ok(format!("{} was killed with answers unsent; {dropped}", scene.victim))
}

/// Cuts `side` off from the rest of `all`, both ways.
pub fn around(side: &[Host], all: &[Host]) -> Vec<Cut> {
    let rest = all.iter().filter(|host| !side.contains(host));
    iproduct!(side, rest).flat_map(|(a, b)| [(*a, *b), (*b, *a)]).collect()
}

pub fn heal(scene: &mut Scene<'_>) -> Result<String> {
    let dropped = scene.cluster.network.heal()?;
    ensure!(dropped > 0, "the cut dropped no packet");
    Ok(format!("{dropped} packets dropped"))
}

async fn hold(scene: &mut Scene<'_>, cuts: &[Cut]) -> Result<String> {
    scene.cluster.network.cut(cuts)?;
    let served = scene.hold_while_serving().await?;
    Ok(format!("{}; {served}", heal(scene)?))
}
