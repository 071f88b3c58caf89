//! A read that fails stops the member, whoever made it. Otherwise a replica could go on leading with a damaged file.

use std::{io, ops::Deref, sync::Arc};

use bytes::Bytes;
use tokio::sync::SetOnce;

use super::{Batch, Engine, Rows, View};
use crate::Span;

pub(crate) struct Alarmed<V> {
    pub inner: V,
    pub failure: Arc<SetOnce<String>>,
}

impl<V> Alarmed<V> {
    fn watch<T>(&self, read: io::Result<T>) -> io::Result<T> {
        read.inspect_err(|error| {
            drop(self.failure.set(format!("its state cannot be read, and may be damaged: {error}")))
        })
    }
}

impl<V: Deref<Target: View> + Send + Sync> View for Alarmed<V> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.watch(self.inner.get(key))
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        Box::new(self.inner.scan(span).map(|row| self.watch(row)))
    }
}

impl Engine for Alarmed<Arc<dyn Engine>> {
    fn write(&self, batch: Batch) -> io::Result<()> {
        self.inner.write(batch)
    }

    fn write_bulk(&self, batch: Batch) -> io::Result<()> {
        self.inner.write_bulk(batch)
    }

    fn sync(&self) -> io::Result<()> {
        self.inner.sync()
    }

    fn freeze(&self) -> Box<dyn View> {
        Box::new(Alarmed { inner: self.inner.freeze(), failure: self.failure.clone() })
    }
}
