//! Backups: the store's rows as one encrypted archive, and what a cluster that is founded from one changes in them.

use std::{
    convert::Infallible,
    io,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use loam_proto::chain;
use loam_snapshot::{Bucket, BucketError, BundleKey};
use loam_statestore::{Key, Leader, Partition, Seed, Store};
use serde::{Deserialize, Serialize};

use crate::{
    model::{Actor, Crash, Keyring, Phase, Proto, keys},
    records::{decode, encode},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// An archive's first chunk.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub taken: SystemTime,
    /// Where the snapshots that it names lie, if that was known.
    pub snapshots: Option<String>,
}

/// One archive.
pub struct Backup {
    pub bucket: Bucket,
    pub name: String,
    pub key: BundleKey,
}

pub struct Schedule {
    pub bucket: Bucket,
    pub key: BundleKey,
    pub every: Duration,
    /// How many of this cluster's backups stay.
    pub keep: usize,
}

impl Backup {
    pub async fn write(
        &self,
        snapshots: Option<String>,
        rows: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<(), BucketError> {
        let header = encode(&Header { taken: SystemTime::now(), snapshots });
        self.bucket.write_archive(&self.name, self.key, stream::iter([Ok(header)]).chain(rows)).await
    }

    pub async fn read(&self) -> Result<(Header, Seed), BucketError> {
        let (id, chunks) = self.bucket.read_archive(&self.name, self.key).await?;
        let mut chunks = chunks.boxed();
        let header: Header = decode(&chunks.try_next().await?.unwrap_or_default()).map_err(io::Error::other)?;
        let taken = header.taken;
        Ok((header, Seed { id, chunks, amend: Box::new(move |key, value| amend(key, value, taken)) }))
    }
}

/// The original may have gone on since, so no actor may just carry on from the backup: each must be reverted first.
fn amend(key: &Key, value: Bytes, taken: SystemTime) -> io::Result<Option<Bytes>> {
    if [keys::WORKERS, keys::WORKER_RECORDS, keys::CLAIMS, keys::INVITATIONS].contains(&key.table) {
        return Ok(None);
    }
    // A drill must not be able to pass for the original.
    if key.table == keys::KEYRING {
        let Keyring { revoked, .. } = decode(&value).map_err(io::Error::other)?;
        return Ok(Some(encode(&Keyring { revoked, ..Keyring::default() })));
    }
    if key.table != keys::ACTORS {
        return Ok(Some(value));
    }
    let mut actor: Actor = decode(&value).map_err(io::Error::other)?;
    let cause = "the cluster was restored from a backup, and the actor may have moved on since that was taken".into();
    actor.state.phase = Phase::Crashed(Crash { claim: Proto::default(), cause, own_fault: false, at: taken });
    actor.meta = actor.meta.bumped(taken);
    Ok(Some(encode(&actor)))
}

impl Schedule {
    /// The system's leader takes them. The names in the bucket say when one is due, so a new leader keeps the rhythm.
    pub(crate) async fn keep(&self, store: &Store, snapshots: &str) -> Infallible {
        loop {
            let mut wait = LOOK_EVERY;
            if store.leader(&Partition::SYSTEM) == Leader::Here {
                wait = self.take_if_due(store, snapshots).await.unwrap_or_else(|error| {
                    tracing::error!(error = chain(&error), "the scheduled backup failed");
                    RETRY_AFTER.min(self.every)
                });
            }
            tokio::time::sleep(wait).await;
        }
    }

    /// Returns how long it is until the next.
    async fn take_if_due(&self, store: &Store, snapshots: &str) -> Result<Duration, BucketError> {
        let (cluster, now) =
            (format!("{:016x}-", store.cluster_id()), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let time_in =
            |name: &str| name.strip_prefix(&cluster)?.strip_suffix(".backup")?.parse().ok().map(Duration::from_secs);
        let mut own = self.bucket.names().await?;
        own.retain(|name| time_in(name).is_some());
        // One from the future, by a wrong clock, must not put off all others.
        let age = own.iter().filter_map(|name| now.checked_sub(time_in(name)?)).min();
        if let Some(wait) = age.and_then(|age| self.every.checked_sub(age)) {
            return Ok(wait);
        }

        let backup =
            Backup { bucket: self.bucket.clone(), name: format!("{cluster}{}.backup", now.as_secs()), key: self.key };
        backup.write(Some(snapshots.into()), store.export()).await?;
        tracing::info!(name = backup.name, "took a backup");
        for old in own.iter().rev().skip(self.keep.saturating_sub(1)) {
            self.bucket.delete_archive(old).await?;
        }
        Ok(LOOK_EVERY)
    }
}
