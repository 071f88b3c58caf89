//! The sorted runs on disk, and the thread that merges them.

use std::{
    io,
    path::Path,
    sync::{Arc, Weak, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use bytes::Bytes;
use lsm_tree::{
    AbstractTree, AnyTree, Cache, CompressionType, Config, Guard, SeqNo, SequenceNumberCounter, compaction::Leveled,
    config::CompressionPolicy,
};
use parking_lot::Mutex;

use super::Layer;
use crate::{Span, engine::Rows, room};

/// For index and filter blocks mostly: rows have a cache of their own.
const CACHE_BYTES: u64 = 128 << 20;
/// New runs are merged into the rest this many at a time. Each costs a read one more filter.
const MERGE_RUNS: u8 = 8;
/// With this many, the next waits for the merging to catch up.
const MAX_RUNS: usize = 32;
/// About what a merge of new runs writes, and more than one run.
const ROOM_BYTES: u64 = 192 << 20;

pub(super) struct Tree {
    shared: Arc<Shared>,
    merger: Option<(mpsc::SyncSender<()>, JoinHandle<()>)>,
}

struct Shared {
    tree: AnyTree,
    visible: SequenceNumberCounter,
    /// Those that readers hold, oldest first. Their files must stay.
    versions: Mutex<Vec<Weak<Version>>>,
    failure: Mutex<Option<String>>,
}

/// The tree as it was at one time.
pub(super) struct Version {
    tree: AnyTree,
    number: SeqNo,
}

fn io_error(error: lsm_tree::Error) -> io::Error {
    match error {
        lsm_tree::Error::Io(error) => error,
        damage => io::Error::other(damage),
    }
}

fn get(tree: &AnyTree, key: &[u8], at: SeqNo) -> io::Result<Option<Bytes>> {
    Ok(tree.get(key, at).map_err(io_error)?.map(Into::into))
}

impl Tree {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let (next, visible) = (SequenceNumberCounter::default(), SequenceNumberCounter::default());
        let config = Config::new(dir, next.clone(), visible.clone())
            .use_cache(Cache::with_capacity_bytes(CACHE_BYTES).into())
            .data_block_compression_policy(CompressionPolicy::new([
                CompressionType::None,
                CompressionType::None,
                CompressionType::Lz4,
            ]));
        let tree = config.open().map_err(io_error)?;
        let first_free = tree.get_highest_seqno().unwrap_or(0) + 1;
        next.set(first_free);
        visible.set(first_free);

        let shared = Arc::new(Shared { tree, visible, versions: Mutex::default(), failure: Mutex::default() });
        let (bell, rung) = mpsc::sync_channel(1);
        let merger = thread::Builder::new().name("state-merger".into()).spawn({
            let shared = shared.clone();
            move || {
                let merged =
                    rung.iter().try_for_each(|()| room::patiently(shared.dir(), ROOM_BYTES, || shared.merge()));
                *shared.failure.lock() = merged.err().map(|error| format!("cannot merge the state's files: {error}"));
            }
        })?;
        Ok(Self { shared, merger: Some((bell, merger)) })
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        get(&self.shared.tree, key, SeqNo::MAX)
    }

    pub fn version(&self) -> Arc<Version> {
        let mut versions = self.shared.versions.lock();
        versions.retain(|version| version.strong_count() > 0);
        let version = Arc::new(Version { tree: self.shared.tree.clone(), number: self.shared.visible.get() });
        versions.push(Arc::downgrade(&version));
        version
    }

    /// Durably, and all or nothing.
    pub fn add(&self, run: &Layer) -> io::Result<()> {
        while self.shared.failure.lock().is_none() && self.shared.tree.l0_run_count() >= MAX_RUNS {
            self.ring();
            thread::sleep(Duration::from_millis(10));
        }
        if let Some(failure) = self.shared.failure.lock().clone() {
            return Err(io::Error::other(failure));
        }
        room::patiently(self.shared.dir(), ROOM_BYTES, || self.shared.ingest(run).map_err(io_error))?;
        self.ring();
        Ok(())
    }

    fn ring(&self) {
        // It may have been rung already.
        let _ = self.merger.as_ref().map(|(bell, _)| bell.try_send(()));
    }
}

/// Whoever opens the directory next must have it alone.
impl Drop for Tree {
    fn drop(&mut self) {
        if let Some((bell, merger)) = self.merger.take() {
            drop(bell);
            let _ = merger.join();
        }
    }
}

impl Shared {
    fn dir(&self) -> &Path {
        &self.tree.tree_config().path
    }

    fn ingest(&self, run: &Layer) -> lsm_tree::Result<()> {
        let mut file = self.tree.ingestion()?;
        for (key, value) in run {
            match value {
                Some(value) => file.write(&key[..], value.clone())?,
                None => file.write_tombstone(&key[..])?,
            }
        }
        file.finish()
    }

    /// Until there is nothing left to do.
    fn merge(&self) -> io::Result<()> {
        let strategy = Arc::new(Leveled::default().with_l0_threshold(MERGE_RUNS));
        loop {
            let (before, oldest) = {
                let (versions, now) = (self.versions.lock(), self.visible.get());
                (now, versions.iter().find_map(Weak::upgrade).map_or(now, |version| version.number))
            };
            self.tree.compact(strategy.clone(), oldest).map_err(io_error)?;
            if self.visible.get() == before {
                return Ok(());
            }
        }
    }
}

impl Version {
    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        get(&self.tree, key, self.number)
    }

    /// They keep their files by themselves.
    pub fn rows(&self, span: &Span) -> Rows<'static> {
        let rows = self.tree.range(span.start.clone()..span.end.clone(), self.number, None).map(Guard::into_inner);
        Box::new(rows.map(|row| row.map(|(key, value)| (key.into(), value.into())).map_err(io_error)))
    }
}
