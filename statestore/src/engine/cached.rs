//! Keeps hot rows in memory. A compare-and-swap reads before it writes, on every replica.

use std::io;

use bytes::Bytes;
use quick_cache::{
    Weighter,
    sync::{Cache, GuardResult},
};

use super::{Batch, Engine, InlineKey, Rows, View};
use crate::{Span, Table};

const CAPACITY_BYTES: u64 = 640 << 20;
/// The cache's own bookkeeping, and the allocator's.
const ROW_OVERHEAD_BYTES: usize = 144;

pub(super) struct Cached<E> {
    engine: E,
    /// `None` for a key that is known to be absent.
    rows: Cache<InlineKey, Option<Bytes>, BySize>,
}

#[derive(Clone)]
struct BySize;

impl Weighter<InlineKey, Option<Bytes>> for BySize {
    fn weight(&self, key: &InlineKey, value: &Option<Bytes>) -> u64 {
        (key.len() + value.as_ref().map_or(0, Bytes::len) + ROW_OVERHEAD_BYTES) as u64
    }
}

/// A request id is written once and hardly ever read.
fn is_worth_keeping(key: &[u8]) -> bool {
    key.first() != Some(&Table::REQUESTS.0)
}

impl<E> Cached<E> {
    pub fn new(engine: E) -> Self {
        Self { engine, rows: Cache::with_weighter(1 << 20, CAPACITY_BYTES, BySize) }
    }

    fn keeping(&self, batch: Batch, write: impl FnOnce(Batch) -> io::Result<()>) -> io::Result<()> {
        // A value from a snapshot is a slice of a large message, which the cache must not keep alive.
        let own = |value: &Bytes| if value.is_unique() { value.clone() } else { Bytes::copy_from_slice(value) };
        let kept = batch.iter().filter(|(key, _)| is_worth_keeping(key));
        let kept: Vec<_> = kept.map(|(key, value)| (InlineKey::from_slice(key), value.as_ref().map(own))).collect();
        write(batch)?;
        kept.into_iter().for_each(|(key, value)| self.rows.insert(key, value));
        Ok(())
    }
}

impl<E: Engine> View for Cached<E> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        match is_worth_keeping(key).then(|| self.rows.get_value_or_guard(&InlineKey::from_slice(key), None)) {
            Some(GuardResult::Value(value)) => Ok(value),
            Some(GuardResult::Guard(guard)) => {
                // A copy, as the engine's value may hold on to a whole block.
                let value = self.engine.get(key)?.map(|value| Bytes::copy_from_slice(&value));
                // This fails if a write has overtaken the read, and so never puts an old value back.
                let _ = guard.insert(value.clone());
                Ok(value)
            }
            Some(GuardResult::Timeout) | None => self.engine.get(key),
        }
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        self.engine.scan(span)
    }
}

impl<E: Engine> Engine for Cached<E> {
    fn write(&self, batch: Batch) -> io::Result<()> {
        self.keeping(batch, |batch| self.engine.write(batch))
    }

    fn write_bulk(&self, batch: Batch) -> io::Result<()> {
        self.keeping(batch, |batch| self.engine.write_bulk(batch))
    }

    fn sync(&self) -> io::Result<()> {
        self.engine.sync()
    }

    fn freeze(&self) -> Box<dyn View> {
        self.engine.freeze()
    }
}
