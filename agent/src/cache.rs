//! The node's copies of snapshots. Each is also in the bucket, so any may be dropped once nothing is reading it.

use std::{collections::HashMap, io, path::PathBuf, sync::Arc, time::Instant};

use loam_proto::node::StoredSnapshot;
use loam_snapshot::{Bucket, BucketError, Bundle, BundleKey};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub(crate) struct SnapshotCache {
    bucket: Bucket,
    dir: PathBuf,
    budget: u64,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    by_id: HashMap<String, Entry>,
    bytes: u64,
}

struct Entry {
    /// Empty while the download runs, so that all who want it share one.
    copy: Arc<OnceCell<Arc<LocalCopy>>>,
    bytes: u64,
    used: Instant,
}

/// A directory of a snapshot's files, removed when its last holder lets go.
pub(crate) struct LocalCopy(PathBuf);

impl LocalCopy {
    pub fn path(&self) -> String {
        self.0.to_string_lossy().into_owned()
    }

    fn bytes(&self) -> io::Result<u64> {
        fs_err::read_dir(&self.0)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
    }
}

impl Drop for LocalCopy {
    fn drop(&mut self) {
        let dir = std::mem::take(&mut self.0);
        // Whatever this misses goes at the next start.
        tokio::task::spawn_blocking(|| std::fs::remove_dir_all(dir));
    }
}

fn bundle(snapshot: &StoredSnapshot) -> io::Result<Bundle> {
    let key = BundleKey(snapshot.key[..].try_into().map_err(io::Error::other)?);
    Ok(Bundle { prefix: snapshot.prefix.clone(), key })
}

impl SnapshotCache {
    pub fn new(bucket: Bucket, dir: PathBuf, budget: u64) -> Self {
        Self { bucket, dir, budget, entries: Mutex::default() }
    }

    pub fn new_copy(&self) -> io::Result<LocalCopy> {
        Ok(LocalCopy(tempfile::tempdir_in(&self.dir)?.keep()))
    }

    /// Uploads `copy`, and keeps it for the next wake.
    pub async fn store(&self, snapshot: &StoredSnapshot, copy: LocalCopy) -> Result<(), BucketError> {
        // If an earlier attempt got there first, it captured the same paused sandbox.
        self.bucket.upload(&bundle(snapshot)?, &copy.0).await?;
        let bytes = copy.bytes()?;
        let _ = self.cell(&snapshot.id).set(copy.into());
        self.account(&snapshot.id, bytes);
        Ok(())
    }

    pub async fn fetch(&self, snapshot: &StoredSnapshot) -> Result<Arc<LocalCopy>, BucketError> {
        let cell = self.cell(&snapshot.id);
        if let Some(copy) = cell.get() {
            return Ok(copy.clone());
        }
        let download = || async {
            let copy = self.new_copy()?;
            self.bucket.download(&bundle(snapshot)?, &copy.0).await?;
            Ok::<_, BucketError>(Arc::new(copy))
        };
        let fetched = cell.get_or_try_init(download).await.cloned();
        match &fetched {
            Ok(copy) if snapshot.shared => self.account(&snapshot.id, copy.bytes()?),
            // An actor's own snapshot is out of date as soon as it wakes.
            _ => self.forget(&snapshot.id),
        }
        fetched
    }

    pub fn forget(&self, id: &str) {
        self.entries.lock().remove(id);
    }

    fn cell(&self, id: &str) -> Arc<OnceCell<Arc<LocalCopy>>> {
        let mut entries = self.entries.lock();
        let empty = || Entry { copy: Arc::default(), bytes: 0, used: Instant::now() };
        let entry = entries.by_id.entry(id.to_owned()).or_insert_with(empty);
        entry.used = Instant::now();
        entry.copy.clone()
    }

    /// Notes a copy's size, and drops the least recently used copies until all fit.
    fn account(&self, id: &str, bytes: u64) {
        let entries = &mut *self.entries.lock();
        if let Some(entry) = entries.by_id.get_mut(id) {
            entries.bytes = entries.bytes + bytes - std::mem::replace(&mut entry.bytes, bytes);
        }
        while entries.bytes > self.budget
            && let Some(oldest) = entries.by_id.iter().min_by_key(|(_, entry)| entry.used).map(|(id, _)| id.clone())
        {
            entries.remove(&oldest);
        }
    }
}

impl Entries {
    fn remove(&mut self, id: &str) {
        self.bytes -= self.by_id.remove(id).map_or(0, |entry| entry.bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_least_recently_used_copy_makes_room_and_comes_back_from_the_bucket() {
        let (location, dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let cache = SnapshotCache::new(Bucket::open(location.path().to_str().unwrap()).unwrap(), dir.path().into(), 25);
        let named = |id: &str| StoredSnapshot {
            id: id.into(),
            prefix: id.into(),
            key: vec![7; 32].into(),
            ..Default::default()
        };
        for id in ["a", "b", "c"] {
            let copy = cache.new_copy().unwrap();
            fs_err::write(copy.0.join("pages"), id.repeat(10)).unwrap();
            cache.store(&named(id), copy).await.unwrap();
            cache.fetch(&named("a")).await.unwrap();
        }
        assert!(["a", "c"].iter().all(|id| cache.entries.lock().by_id.contains_key(*id)));
        assert_eq!(cache.entries.lock().bytes, 20);
        let copy = cache.fetch(&named("b")).await.unwrap();
        assert_eq!(fs_err::read_to_string(copy.0.join("pages")).unwrap(), "b".repeat(10));
    }
}
