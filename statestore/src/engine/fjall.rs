//! fjall's tree, without its journal and memtables. The Raft log has every write already, so writes wait in memory, and
//! a sync saves them all as one sorted run.

mod tree;

use std::{io, mem, path::Path, sync::Arc, thread, time::Duration};

use bytes::Bytes;
use imbl::OrdMap;
use itertools::{EitherOrBoth, Itertools};
use parking_lot::{Mutex, RwLock};

use self::tree::{Tree, Version};
use super::{Batch, Engine, InlineKey, Rows, View};
use crate::Span;

const BULK_BYTES: usize = 32 << 20;
/// Ranges ask for their syncs together, and one run should serve them all.
const GATHER_SYNCS: Duration = Duration::from_millis(2);
const ROWS_PER_TURN: usize = 64;

/// A copy costs nothing, and later writes do not change it.
type Layer = OrdMap<InlineKey, Option<Bytes>>;

pub(super) struct Fjall {
    tree: Tree,
    unsaved: RwLock<Unsaved>,
    /// How many batches the tree holds. Locked during a sync.
    saved: Mutex<u64>,
}

#[derive(Clone, Default)]
struct Unsaved {
    recent: Layer,
    /// Older than `recent`, and on its way to the tree.
    saving: Layer,
    recent_bytes: usize,
    batches: u64,
}

struct Frozen {
    unsaved: Unsaved,
    saved: Arc<Version>,
}

impl Unsaved {
    fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.recent.get(key).or_else(|| self.saving.get(key)).cloned()
    }
}

impl Fjall {
    pub fn open(dir: &Path) -> io::Result<Self> {
        Ok(Self { tree: Tree::open(dir)?, unsaved: RwLock::default(), saved: Mutex::default() })
    }

    fn frozen(&self) -> Frozen {
        // Under this lock, the tree cannot get ahead of the layers.
        let unsaved = self.unsaved.read();
        Frozen { saved: self.tree.version(), unsaved: unsaved.clone() }
    }
}

impl View for Fjall {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let unsaved = self.unsaved.read().get(key);
        unsaved.map_or_else(|| self.tree.get(key), Ok)
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        self.frozen().rows(span)
    }
}

impl Engine for Fjall {
    fn write(&self, batch: Batch) -> io::Result<()> {
        let mut unsaved = self.unsaved.write();
        for (key, value) in batch {
            unsaved.recent_bytes += size_of::<(InlineKey, Bytes)>() + key.len() + value.as_ref().map_or(0, Bytes::len);
            unsaved.recent.insert(InlineKey::from_slice(&key), value);
        }
        unsaved.batches += 1;
        Ok(())
    }

    fn write_bulk(&self, batch: Batch) -> io::Result<()> {
        self.write(batch)?;
        if self.unsaved.read().recent_bytes > BULK_BYTES { self.sync() } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        let wanted = self.unsaved.read().batches;
        let mut saved = self.saved.lock();
        if *saved >= wanted {
            return Ok(());
        }
        thread::sleep(GATHER_SYNCS);
        let (run, batches) = {
            let mut unsaved = self.unsaved.write();
            if !unsaved.saving.is_empty() {
                return Err(io::Error::other("an earlier sync of the state failed"));
            }
            (unsaved.saving, unsaved.recent_bytes) = (mem::take(&mut unsaved.recent), 0);
            (unsaved.saving.clone(), unsaved.batches)
        };
        self.tree.add(&run)?;
        self.unsaved.write().saving = Layer::new();
        *saved = batches;
        Ok(())
    }

    fn freeze(&self) -> Box<dyn View> {
        Box::new(self.frozen())
    }
}

impl Frozen {
    fn rows(&self, span: Span) -> Rows<'static> {
        let layers = [&self.unsaved.saving, &self.unsaved.recent];
        layers.into_iter().fold(self.saved.rows(&span), |under, layer| overlay(layer.clone(), span.clone(), under))
    }
}

impl View for Frozen {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.unsaved.get(key).map_or_else(|| self.saved.get(key), Ok)
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        self.rows(span)
    }
}

/// The rows `under`, as the writes of `layer` within `rest` change them.
fn overlay(layer: Layer, mut rest: Span, under: Rows<'static>) -> Rows<'static> {
    // In turns, since an iterator cannot own the map that it borrows.
    let turns = std::iter::from_fn(move || {
        let writes =
            layer.range(InlineKey::from_slice(&rest.start)..InlineKey::from_slice(&rest.end)).take(ROWS_PER_TURN);
        let writes = writes.map(|(key, value)| (Bytes::copy_from_slice(key), value.clone())).collect_vec();
        rest.start = [&writes.last()?.0[..], &[0]].concat().into();
        Some(writes)
    });
    let merged = turns.flatten().merge_join_by(under, |(written, _), row| {
        row.as_ref().map_or(std::cmp::Ordering::Greater, |(stored, _)| written.cmp(stored))
    });
    Box::new(merged.filter_map(|either| match either {
        EitherOrBoth::Left((key, value)) | EitherOrBoth::Both((key, value), _) => Some(Ok((key, value?))),
        EitherOrBoth::Right(row) => Some(row),
    }))
}
