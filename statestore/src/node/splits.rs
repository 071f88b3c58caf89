//! When a range splits by itself, and where.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use loam_proto::{Name, chain, store as pb};
use tokio::task::spawn_blocking;

use super::Node;
use crate::{
    AdminError, Store,
    group::{Group, TRAFFIC_SAMPLE},
    key::partition_of,
    machine::rows,
};

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// The partition before which to cut, so that both sides weigh about the same. `None` if one side would have under a
/// tenth.
fn middle(weights: &BTreeMap<String, u64>) -> Option<&str> {
    let (total, mut before) = (weights.values().sum::<u64>(), 0);
    let cuts = weights.iter().map(|(partition, weight)| {
        let lighter = before.min(total - before);
        before += weight;
        (lighter, partition.as_str())
    });
    cuts.max().filter(|&(lighter, _)| lighter > 0 && lighter >= total / 10).map(|(_, partition)| partition)
}

impl Node {
    pub(super) async fn split_when_due(&self, store: &Store) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            for group in self.groups() {
                if let Err(error) = self.split_if_due(store, &group).await {
                    tracing::warn!(range = %group.bounds(), error = chain(&*error), "cannot split a range");
                }
            }
        }
    }

    async fn split_if_due(
        &self,
        store: &Store,
        group: &Arc<Group>,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let (traffic, bounds) = (std::mem::take(&mut *group.traffic.lock()), group.bounds());
        if !group.raft.is_leader() || bounds.is_system() {
            return Ok(());
        }
        let (tuning, view) = (self.config.tuning, self.peers.current());
        let writes = traffic.values().sum::<u64>() * u64::from(TRAFFIC_SAMPLE) / LOOK_EVERY.as_secs();
        // A round of replication costs the same however much it carries, so groups are kept few.
        let few = view.ranges.len() <= 2 * view.willing.len() && view.is_complete();
        if writes > tuning.split_writes && few {
            return Ok(split_at(store, middle(&traffic)).await?);
        }

        if group.machine.held.read().applied.growth > tuning.split_bytes / 4 {
            let engine = self.disk.engine.clone();
            let measured = bounds.clone();
            let sizes = spawn_blocking(move || {
                let mut sizes = BTreeMap::<String, u64>::new();
                for row in rows(&*engine, measured) {
                    let (key, value) = row?;
                    *sizes.entry(String::from_utf8_lossy(partition_of(&key)).into()).or_default() +=
                        (key.len() + value.len()) as u64;
                }
                io::Result::Ok(sizes)
            });
            let sizes = sizes.await??;
            match middle(&sizes).filter(|_| sizes.values().sum::<u64>() > tuning.split_bytes) {
                // Both halves keep the growth, and so are measured in their turn.
                Some(at) => split_at(store, Some(at)).await?,
                None => drop(store.upkeep(&bounds.first(), pb::command::Upkeep::Measured(pb::Nothing {})).await?),
            }
        }
        Ok(())
    }
}

async fn split_at(store: &Store, partition: Option<&str>) -> Result<(), AdminError> {
    let Some(at) = partition.and_then(|partition| partition.parse::<Name>().ok()) else { return Ok(()) };
    tracing::info!(%at, "splitting a range");
    store.split(&at).await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(weights: &[u64]) -> Option<String> {
        middle(&('a'..).map(String::from).zip(weights.iter().copied()).collect()).map(String::from)
    }

    #[test]
    fn a_range_is_cut_between_its_heavy_partitions_or_not_at_all() {
        assert_eq!(cut(&[10, 10, 10, 10]).unwrap(), "c");
        assert_eq!(cut(&[1, 100, 90, 1]).unwrap(), "c");
        assert_eq!([cut(&[]), cut(&[100]), cut(&[1, 100, 1])], [None, None, None]);
    }
}
