//! Where applied state is kept. The Raft log, not the engine, is what makes a write durable.

#[cfg(test)]
mod fake;
mod fjall;

use std::{collections::BTreeMap, io};

use bytes::Bytes;

pub(crate) use self::fjall::Fjall;
use crate::Span;

pub(crate) type Rows<'a> = Box<dyn Iterator<Item = io::Result<(Bytes, Bytes)>> + 'a>;

/// Keys to write, or with `None` to delete.
pub(crate) type Batch = BTreeMap<Bytes, Option<Bytes>>;

pub(crate) trait View: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// The rows of a span that is not empty, in order. They show all of a batch or none of it.
    fn scan(&self, span: Span) -> Rows<'_>;
}

pub(crate) trait Engine: View {
    /// After a crash, the engine holds whole batches, in order, up to the last `sync` at least.
    fn write(&self, batch: Batch) -> io::Result<()>;

    fn sync(&self) -> io::Result<()>;

    /// A view that later writes do not change.
    fn freeze(&self) -> Box<dyn View>;
}
