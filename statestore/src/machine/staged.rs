//! The writes of entries that are applied together, laid over the engine until they go to it as one batch.

use std::io;

use bytes::Bytes;

use crate::{
    Span,
    engine::{Batch, View},
};

pub(super) struct Staged<'v> {
    under: &'v dyn View,
    batch: Batch,
}

impl<'v> Staged<'v> {
    pub fn over(under: &'v dyn View) -> Self {
        Self { under, batch: Batch::new() }
    }

    pub fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        self.batch.get(key).map_or_else(|| self.under.get(key), |staged| Ok(staged.clone()))
    }

    /// The keys in `span`, in no particular order.
    pub fn keys(&self, span: Span) -> impl Iterator<Item = io::Result<Bytes>> {
        let staged = self.batch.range(span.start.clone()..span.end.clone());
        let written = staged.filter(|(_, value)| value.is_some()).map(|(key, _)| Ok(key.clone()));
        let stored = self.under.scan(span).map(|row| row.map(|(key, _)| key));
        written.chain(stored.filter(|key| !key.as_ref().is_ok_and(|key| self.batch.contains_key(key))))
    }

    pub fn set(&mut self, key: Bytes, value: Option<Bytes>) {
        self.batch.insert(key, value);
    }

    pub fn into_batch(self) -> Batch {
        self.batch
    }
}
