use std::{io, path::Path};

use bytes::Bytes;
use fjall::{Database, Guard, Keyspace, KeyspaceCreateOptions, PersistMode, Readable, Snapshot};

use super::{Batch, Engine, Rows, View};
use crate::Span;

/// For index and filter blocks mostly: rows have a cache of their own.
const CACHE_BYTES: u64 = 128 << 20;

pub(crate) struct Fjall {
    database: Database,
    keys: Keyspace,
}

struct Frozen {
    snapshot: Snapshot,
    keys: Keyspace,
}

impl Fjall {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let database = Database::builder(dir).cache_size(CACHE_BYTES).open().map_err(io::Error::other)?;
        let keys = database.keyspace("state", KeyspaceCreateOptions::default).map_err(io::Error::other)?;
        Ok(Self { database, keys })
    }
}

fn row(guard: Guard) -> io::Result<(Bytes, Bytes)> {
    guard.into_inner().map(|(key, value)| (Bytes::from_owner(key), Bytes::from_owner(value))).map_err(io::Error::other)
}

impl View for Fjall {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.keys.get(key).map_err(io::Error::other)?.map(Bytes::from_owner))
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        // The keyspace's own scans can see half of a batch.
        Box::new(self.database.snapshot().range(&self.keys, span.start..span.end).map(row))
    }
}

impl View for Frozen {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.snapshot.get(&self.keys, key).map_err(io::Error::other)?.map(Bytes::from_owner))
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        Box::new(self.snapshot.range(&self.keys, span.start..span.end).map(row))
    }
}

impl Engine for Fjall {
    fn write(&self, batch: Batch) -> io::Result<()> {
        let mut writes = self.database.batch();
        for (key, value) in batch {
            match value {
                Some(value) => writes.insert(&self.keys, &key[..], &value[..]),
                None => writes.remove(&self.keys, &key[..]),
            }
        }
        writes.commit().map_err(io::Error::other)
    }

    fn sync(&self) -> io::Result<()> {
        self.database.persist(PersistMode::SyncAll).map_err(io::Error::other)
    }

    fn freeze(&self) -> Box<dyn View> {
        Box::new(Frozen { snapshot: self.database.snapshot(), keys: self.keys.clone() })
    }
}
