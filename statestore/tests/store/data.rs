use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use loam_proto::Name;
use loam_statestore::{Key, Store, Table, Txn};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::cluster::eventually;

pub const TABLE: Table = Table::new(0);

pub fn key(atespace: &str, name: &str) -> Key {
    Key::new(TABLE, &atespace.parse::<Name>().unwrap(), name)
}

pub async fn put(store: &Store, key: &Key, value: impl ToString) -> u64 {
    store.commit(Txn::new(key.partition.clone()).put(key, value.to_string())).await.unwrap()
}

pub async fn number(store: &Store, key: &Key) -> (u64, u64) {
    let record = store.get(key).await.unwrap().unwrap();
    (str::from_utf8(&record.value).unwrap().parse().unwrap(), record.revision)
}

/// Counts up one key in each of some atespaces, in the background. Any write that fails fails the test.
pub struct Writers {
    stop: CancellationToken,
    counters: Vec<(Key, Arc<AtomicU64>, AbortOnDropHandle<()>)>,
}

impl Writers {
    pub async fn start(store: &Store, atespaces: &[&str]) -> Self {
        let (stop, mut counters) = (CancellationToken::new(), Vec::new());
        for atespace in atespaces {
            let (key, count) = (key(atespace, "counter"), Arc::new(AtomicU64::new(0)));
            let mut revision = put(store, &key, 0).await;
            let (store, stop, counted, written) = (store.clone(), stop.clone(), count.clone(), key.clone());
            let task = tokio::spawn(async move {
                while !stop.is_cancelled() {
                    let txn = Txn::new(written.partition.clone()).if_unchanged(&written, revision);
                    revision = store.commit(txn.put(&written, (counted.load(Relaxed) + 1).to_string())).await.unwrap();
                    counted.fetch_add(1, Relaxed);
                    tokio::time::sleep(std::time::Duration::from_millis(10)).await;
                }
            });
            counters.push((key, count, AbortOnDropHandle::new(task)));
        }
        Self { stop, counters }
    }

    /// Waits until each has written again.
    pub async fn progress(&self) {
        for (_, count, task) in &self.counters {
            let before = count.load(Relaxed);
            eventually("another write", async || count.load(Relaxed) > before + 1 || task.is_finished()).await;
        }
    }

    /// Checks that every acknowledged write counts once, and that the replicas agree.
    pub async fn verify(self, store: &Store) {
        self.progress().await;
        self.stop.cancel();
        for (key, count, task) in self.counters {
            task.await.unwrap();
            assert_eq!(number(store, &key).await, (count.load(Relaxed), count.load(Relaxed) + 1));
        }
        store.audit().await.unwrap();
    }
}
