//! Counts how often a range loses its leader, other than by a handover.
//!
//! To a client the two look the same, so the servers' logs tell them apart. A loss that they do not explain counts.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use loam_statestore::Store;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

const POLL: Duration = Duration::from_millis(20);

pub struct Elections {
    count: Arc<AtomicU32>,
    _watcher: AbortOnDropHandle<()>,
}

impl Elections {
    pub fn count(store: Store, logs: Vec<PathBuf>) -> Self {
        let count = Arc::new(AtomicU32::new(0));
        Self { _watcher: AbortOnDropHandle::new(tokio::spawn(watch(store, logs, count.clone()))), count }
    }

    pub fn so_far(&self) -> u32 {
        self.count.load(Relaxed)
    }
}

async fn watch(store: Store, logs: Vec<PathBuf>, count: Arc<AtomicU32>) {
    let (mut leaders, mut explained) = (HashMap::new(), HashMap::new());
    loop {
        for range in store.status().ranges {
            let start = range.bounds.start;
            // The first leader of a range that a split has made replaces nobody.
            let before = leaders.insert(start.clone(), range.leader.clone()).flatten();
            if before.is_some() && before != range.leader {
                let logged = handovers(&logs, &start);
                if explained.insert(start, logged).unwrap_or(0) == logged {
                    count.fetch_add(1, Relaxed);
                }
            }
        }
        sleep(POLL).await;
    }
}

fn handovers(logs: &[PathBuf], start: &str) -> usize {
    let line = format!("handing over a range range={start}..");
    logs.iter().map(|log| fs_err::read_to_string(log).unwrap_or_default().matches(&line).count()).sum()
}
