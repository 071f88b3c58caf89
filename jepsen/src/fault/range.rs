//! Changes to a range that an admin can ask for.

use anyhow::{Result, ensure};
use loam_proto::Name;
use loam_statestore::Partition;
use tokio::time::sleep;

use super::Scene;
use crate::{cluster::health, tool::eventually};

pub async fn split(scene: &mut Scene<'_>) -> Result<String> {
    let (at, store) = (split_point(scene), scene.cluster.store.clone());
    eventually("the split", async || Ok(store.split(&at).await?)).await?;
    eventually("the new range to be listed", async || {
        let view = scene.cluster.converge().await?;
        ensure!(health::range_of(&view, &at).is_some_and(|range| range.start == *at), "{:?}", view.ranges);
        Ok(())
    })
    .await?;
    Ok(format!("a range starts at {at}"))
}

pub async fn transfer(scene: &mut Scene<'_>) -> Result<String> {
    let (partition, store) = (&scene.step.partition, scene.cluster.store.clone());
    let heir = scene.step.pick(&scene.followers).to_string();
    // The balancer may take the range away again before it is seen there, so both are repeated.
    eventually("the transfer", async || {
        store.transfer(&Partition::from(partition), &heir).await?;
        let view = scene.cluster.converge().await?;
        ensure!(health::range_of(&view, partition).is_some_and(|range| range.leader == heir), "{:?}", view.ranges);
        Ok(())
    })
    .await?;
    Ok(format!("{heir} took the range of {partition} from {}", scene.leader))
}

/// Asks for a split and a transfer in the midst of another fault. They may fail, but must do no harm.
pub fn race(scene: &Scene<'_>) -> impl Future<Output = ()> + use<> {
    let (at, store) = (split_point(scene), scene.cluster.store.clone());
    let (heir, delay) = (scene.step.pick(&scene.followers).to_string(), u64::from(scene.step.choice % 200));
    async move {
        sleep(std::time::Duration::from_millis(delay)).await;
        let _ = tokio::join!(store.split(&at), async { store.transfer(&Partition::from(&at), &heir).await });
    }
}

/// The step's partition or, if a range starts there already, a name just after it.
fn split_point(scene: &Scene<'_>) -> Name {
    let partition = &scene.step.partition;
    let taken = scene.before.ranges.iter().any(|range| range.start == **partition);
    let after = format!("{partition}-{}", scene.step.choice).parse().ok();
    after.filter(|_| taken).unwrap_or_else(|| partition.clone())
}
