//! Where applied state is kept. The Raft log, not the engine, is what makes a write durable.

mod alarmed;
mod cached;
#[cfg(test)]
mod contract;
#[cfg(test)]
mod fake;
mod fjall;
mod sled;

use std::{collections::BTreeMap, fmt, io, path::Path, str::FromStr, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::alarmed::Alarmed;
use self::{cached::Cached, fjall::Fjall, sled::Sled};
use crate::Span;

pub(crate) type Rows<'a> = Box<dyn Iterator<Item = io::Result<(Bytes, Bytes)>> + 'a>;

/// Keys to write, or with `None` to delete.
pub(crate) type Batch = BTreeMap<Bytes, Option<Bytes>>;

/// Most keys fit in it, which spares a search of many rows a cache miss for each.
type InlineKey = smallvec::SmallVec<[u8; 40]>;

pub(crate) trait View: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;

    /// The rows of a span that is not empty, in order. They show all of a batch or none of it.
    fn scan(&self, span: Span) -> Rows<'_>;
}

pub(crate) trait Engine: View {
    /// After a crash, the engine holds whole batches, in order, up to the last `sync` at least.
    fn write(&self, batch: Batch) -> io::Result<()>;

    /// For one of very many batches that no log holds. It may block, so that they do not pile up in memory.
    fn write_bulk(&self, batch: Batch) -> io::Result<()> {
        self.write(batch)
    }

    fn sync(&self) -> io::Result<()>;

    /// A view that later writes do not change.
    fn freeze(&self) -> Box<dyn View>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    #[default]
    Fjall,
    Sled,
}

impl EngineKind {
    pub(crate) fn open(self, dir: &Path) -> io::Result<Arc<dyn Engine>> {
        Ok(match self {
            Self::Fjall => Arc::new(Cached::new(Fjall::open(dir)?)),
            Self::Sled => Arc::new(Cached::new(Sled::open(dir)?)),
        })
    }
}

impl FromStr for EngineKind {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Fjall, Self::Sled].into_iter().find(|kind| kind.to_string() == name).ok_or("expected fjall or sled")
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fjall => "fjall",
            Self::Sled => "sled",
        })
    }
}
