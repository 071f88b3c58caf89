//! sled has no snapshots, and its scans can see half of a batch. So each write first tells every open view what it is
//! about to replace, and views read under the lock that writes hold.

use std::{
    collections::BTreeMap,
    io,
    path::Path,
    sync::{Arc, Weak},
};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::{Mutex, RwLock};

use super::{Batch, Engine, Rows, View};
use crate::Span;

const CACHE_BYTES: u64 = 256 << 20;
/// How many rows a scan reads before it lets a write in.
const ROWS_PER_TURN: usize = 128;

pub(super) struct Sled(Arc<Shared>);

struct Shared {
    db: sled::Db,
    dir: fs_err::File,
    views: RwLock<Vec<Weak<Mutex<Batch>>>>,
}

#[derive(Clone)]
struct Frozen {
    shared: Arc<Shared>,
    /// What each key that has been written since held before.
    replaced: Arc<Mutex<Batch>>,
}

impl Sled {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let db = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).open()?;
        Ok(Self(Arc::new(Shared { db, dir: fs_err::File::open(dir)?, views: RwLock::default() })))
    }

    fn frozen(&self) -> Frozen {
        let replaced = Arc::default();
        let mut views = self.0.views.write();
        views.retain(|view| view.strong_count() > 0);
        views.push(Arc::downgrade(&replaced));
        Frozen { shared: self.0.clone(), replaced }
    }
}

impl View for Sled {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.0.db.get(key)?.map(Bytes::from_owner))
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        self.frozen().into_rows(span)
    }
}

impl Engine for Sled {
    fn write(&self, batch: Batch) -> io::Result<()> {
        let views = self.0.views.write();
        for view in views.iter().filter_map(Weak::upgrade) {
            let mut replaced = view.lock();
            for key in batch.keys() {
                if !replaced.contains_key(key) {
                    replaced.insert(key.clone(), self.get(key)?);
                }
            }
        }
        let mut writes = sled::Batch::default();
        for (key, value) in &batch {
            match value {
                Some(value) => writes.insert(&key[..], &value[..]),
                None => writes.remove(&key[..]),
            }
        }
        Ok(self.0.db.apply_batch(writes)?)
    }

    /// sled's own flush never calls fsync, and it keeps large pages in files of their own.
    fn sync(&self) -> io::Result<()> {
        self.0.db.flush()?;
        Ok(rustix::fs::syncfs(&self.0.dir)?)
    }

    fn freeze(&self) -> Box<dyn View> {
        Box::new(self.frozen())
    }
}

impl Frozen {
    fn into_rows(self, mut rest: Span) -> Rows<'static> {
        Box::new(std::iter::from_fn(move || (!rest.is_empty()).then(|| self.take_rows(&mut rest))).flatten_ok())
    }

    /// Reads the first rows of `rest`, and moves its start past them.
    fn take_rows(&self, rest: &mut Span) -> io::Result<BTreeMap<Bytes, Bytes>> {
        let _no_writes = self.shared.views.read();
        let live = self.shared.db.range(rest.start.clone()..rest.end.clone()).take(ROWS_PER_TURN + 1);
        let mut rows: BTreeMap<_, _> =
            live.map_ok(|(key, value)| (Bytes::from_owner(key), Bytes::from_owner(value))).try_collect()?;
        let next = (rows.len() > ROWS_PER_TURN).then(|| rows.pop_last()).flatten();
        let end = next.map_or_else(|| rest.end.clone(), |(key, _)| key);
        for (key, old) in self.replaced.lock().range(std::mem::replace(&mut rest.start, end.clone())..end) {
            match old {
                Some(old) => rows.insert(key.clone(), old.clone()),
                None => rows.remove(key),
            };
        }
        Ok(rows)
    }
}

impl View for Frozen {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let _no_writes = self.shared.views.read();
        let replaced = self.replaced.lock().get(key).cloned();
        replaced.map_or_else(|| Ok(self.shared.db.get(key)?.map(Bytes::from_owner)), Ok)
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        self.clone().into_rows(span)
    }
}
