//! The records that every system holds, and the version that each must have.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use loam_proto::Name;

use super::{
    system::{Client, System},
    throughput::Operation,
};

pub const ATESPACES: usize = 1000;
const VALUE_BYTES: usize = 400;
/// etcd takes at most 128 writes in a transaction.
const BATCH: usize = 125;
const LOADERS: usize = 16;

/// Three letters each, at even steps from `aaa` to `zzz`.
static NAMES: LazyLock<Vec<Name>> = LazyLock::new(|| {
    let words = itertools::iproduct!('a'..='z', 'a'..='z', 'a'..='z').collect_vec();
    let chosen = (0..ATESPACES).map(|number| words[number * words.len() / ATESPACES]);
    chosen.map(|(a, b, c)| format!("{a}{b}{c}-team").parse().expect("letters make a name")).collect()
});

/// A record's number. The first thousand lie in the atespaces in order, and so do the next.
#[derive(Clone, Copy, Debug)]
pub struct Id(pub usize);

impl Id {
    pub fn atespace(self) -> &'static Name {
        &NAMES[self.0 % ATESPACES]
    }

    pub fn name(self) -> String {
        format!("actor-{:08}", self.0 / ATESPACES)
    }
}

/// Random, so that no system gains by compressing it.
pub fn value() -> Bytes {
    let mut value = vec![0; VALUE_BYTES];
    rand::fill(&mut value[..]);
    value.into()
}

#[derive(Clone)]
pub struct Records {
    versions: Arc<[AtomicU64]>,
}

impl Records {
    pub async fn load<S: System>(system: &S, count: usize) -> Result<Self> {
        let (began, records) = (Instant::now(), Self { versions: (0..count).map(|_| AtomicU64::new(0)).collect() });
        let clients = system.connect(S::tunings(Operation::Cas, LOADERS)[0]).await?;
        let firsts = (0..count).step_by(ATESPACES * BATCH).flat_map(|round| round..count.min(round + ATESPACES));
        let batches = stream::iter(firsts.zip(clients.iter().cycle())).map(Ok);
        let loaded = batches.try_for_each_concurrent(LOADERS, |(first, client)| records.create(client, first));
        loaded.await.with_context(|| format!("cannot load {}", S::NAME))?;
        system.settle().await?;
        // Otherwise the kernel would write the load back during the first case.
        rustix::fs::sync();
        println!("{}: loaded {count} records in {:.1?}", S::NAME, began.elapsed());
        Ok(records)
    }

    async fn create(&self, client: &impl Client, first: usize) -> Result<()> {
        let ids = (first..self.count()).step_by(ATESPACES).take(BATCH).map(Id);
        let version = client.put(ids.clone().map(|id| (id, value())).collect()).await?;
        ids.for_each(|id| self.versions[id.0].store(version, Relaxed));
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.versions.len()
    }

    /// Nobody else may be writing `id`.
    pub async fn swap(&self, client: &impl Client, id: Id) -> Result<()> {
        let version = &self.versions[id.0];
        let swapped = client.swap(id, version.load(Relaxed), value()).await?;
        version.store(swapped.with_context(|| format!("{id:?} was not at the version last written"))?, Relaxed);
        Ok(())
    }

    /// Nobody may be writing `id`.
    pub async fn check(&self, client: &impl Client, id: Id) -> Result<()> {
        let (found, expected) = (client.get(id).await?, (self.versions[id.0].load(Relaxed), VALUE_BYTES));
        ensure!(found == Some(expected), "{id:?} has the version and length {found:?}, not {expected:?}");
        Ok(())
    }
}
