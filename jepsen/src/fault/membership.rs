//! Faults that change who the members are.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use loam_proto::loam::ClusterStatus;
use loam_statestore::AdminError;
use tokio::time::sleep;

use super::{Scene, partition};
use crate::{cluster::Host, tool::eventually};

/// While the empty server is alone, its host's clients would see it if it founded a cluster of its own.
pub async fn wipe(scene: &mut Scene<'_>) -> Result<String> {
    scene.server().kill().await?;
    scene.server().disk.wipe()?;
    scene.cluster.network.cut(&partition::around(&[scene.victim], &scene.cluster.hosts()))?;
    scene.server().start()?;
    let served = scene.hold_while_serving().await?;
    partition::heal(scene)?;
    Ok(format!("{}; {served}", rejoin(scene).await?))
}

/// If the wiped server could still vote, it and the replica that fell behind would elect a leader that lacks writes.
pub async fn amnesia(scene: &mut Scene<'_>) -> Result<String> {
    let (leader, behind) = (scene.leader, scene.step.pick(&scene.followers));
    scene.victim = scene.followers.iter().copied().find(|host| *host != behind).context("too few replicas")?;
    scene.cluster.network.cut(&partition::around(&[behind], &scene.cluster.hosts()))?;
    scene.hold_while_serving().await?;
    scene.cluster.server(leader).kill().await?;
    scene.server().kill().await?;
    scene.server().disk.wipe()?;
    partition::heal(scene)?;
    scene.server().start()?;
    scene.hold().await;
    scene.cluster.server(leader).start()?;
    Ok(format!("{behind} fell behind and {leader} was down; {}", rejoin(scene).await?))
}

pub async fn replace(scene: &mut Scene<'_>) -> Result<String> {
    let (hosts, victim) = (scene.cluster.hosts(), scene.victim);
    let spare = hosts.into_iter().find(|host| !scene.cluster.members.contains(host)).context("no host is spare")?;
    scene.cluster.members.push(spare);
    scene.cluster.server(spare).start()?;
    let crashes = scene.step.pick(&[true, false]);
    if crashes {
        crash_soon(scene, spare).await?;
    }
    scene.cluster.converge().await?;

    let (store, name) = (scene.cluster.store.clone(), victim.to_string());
    let bystander = scene.step.pick(&scene.cluster.others(victim));
    let removal = eventually("the removal", async || match store.remove_member(&name).await {
        // An earlier attempt whose outcome was unknown has gone through.
        Err(AdminError::NoSuchMember(_)) => Ok(()),
        other => Ok(other?),
    });
    tokio::try_join!(removal, async { if crashes { crash_soon(scene, bystander).await } else { Ok(()) } })?;
    scene.cluster.members.retain(|member| *member != victim);
    let status = scene.server().exit().await.context("it has been removed")?;
    ensure!(!status.success(), "{victim} reported success on being removed");
    scene.server().disk.wipe()?;
    let crashed = if crashes { format!("; {spare} and then {bystander} crashed on the way") } else { String::new() };
    Ok(format!("{spare} joined, and {victim} was removed{crashed}"))
}

/// Aims at the time in which snapshots are installed and configurations are joint.
async fn crash_soon(scene: &mut Scene<'_>, host: Host) -> Result<()> {
    sleep(Duration::from_millis(u64::from(scene.step.choice % 600))).await;
    let server = scene.cluster.server(host);
    server.kill().await?;
    server.disk.lose_power()?;
    server.start()
}

/// Starts the victim on its empty disk, and waits until it has taken the place of its old self.
pub async fn rejoin(scene: &mut Scene<'_>) -> Result<String> {
    scene.server().start()?;
    let name = scene.victim.to_string();
    let id = |view: &ClusterStatus| view.members.iter().find(|member| member.name == name).map(|m| m.id.clone());
    let (old, new) = (id(&scene.before), id(&scene.cluster.converge().await?));
    ensure!(old != new, "{name} came back under its old id");
    Ok(format!("{name} was wiped, and came back as {}", new.unwrap_or_default()))
}
