//! A map that stands in for an engine in tests of what is above it.

use std::{collections::BTreeMap, io};

use bytes::Bytes;

use super::{Rows, View};
use crate::Span;

impl View for BTreeMap<Bytes, Bytes> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn scan(&self, span: Span) -> Rows<'_> {
        Box::new(self.range(span.start..span.end).map(|(key, value)| Ok((key.clone(), value.clone()))))
    }
}
