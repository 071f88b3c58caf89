//! Typed records in the state store. A value is a format byte and then MessagePack with named fields.

use std::ops::Deref;

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use loam_statestore::{Key, Record, Span, Store, Txn};
use serde::{Serialize, de::DeserializeOwned};

use crate::error::{Error, Result};

const FORMAT: u8 = 1;
const PAGE: u32 = 1000;
/// With one more scan, a page must still be within the 4 MiB that gRPC clients take by default.
const ENOUGH_BYTES: usize = 512 << 10;

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    let mut bytes = vec![FORMAT];
    rmp_serde::encode::write_named(&mut bytes, value).expect("records serialize");
    bytes.into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&FORMAT, rest)) => rmp_serde::from_slice(rest).map_err(|error| Error::Unreadable(error.to_string())),
        _ => Err(Error::Unreadable(format!("its format is not {FORMAT}; run a newer Loam"))),
    }
}

/// A record as it was read, with what a write needs to guard against its having changed since.
#[derive(Clone, Debug)]
pub(crate) struct Stored<T> {
    pub key: Key,
    pub revision: u64,
    pub value: T,
}

impl<T: DeserializeOwned> Stored<T> {
    fn decode(key: Key, record: &Record) -> Result<Self> {
        Ok(Self { key, revision: record.revision, value: decode(&record.value)? })
    }
}

impl<T: Serialize> Stored<T> {
    pub fn replaced_by(&self, new: &T) -> Txn {
        self.if_unchanged().put(&self.key, encode(new))
    }

    pub fn removed(&self) -> Txn {
        self.if_unchanged().delete(&self.key)
    }

    fn if_unchanged(&self) -> Txn {
        Txn::new(self.key.partition.clone()).if_unchanged(&self.key, self.revision)
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Clone)]
pub(crate) struct Records(pub Store);

impl Records {
    pub async fn find<T: DeserializeOwned>(&self, key: Key) -> Result<Option<Stored<T>>> {
        self.0.get(&key).await?.map(|record| Stored::decode(key, &record)).transpose()
    }

    /// The first records of `span`, and whether there may be more.
    pub async fn page<T: DeserializeOwned>(&self, mut span: Span, limit: u32) -> Result<(Vec<Stored<T>>, bool)> {
        let (mut records, mut bytes) = (Vec::<Stored<T>>::new(), 0);
        // A scan ends with its range, and a client should not have to notice ranges.
        loop {
            let page = self.0.scan(span.clone(), limit - u32::try_from(records.len()).unwrap_or(limit)).await?;
            for (key, record) in page.rows {
                bytes += record.value.len();
                records.push(Stored::decode(key, &record)?);
            }
            match records.last() {
                Some(last) if page.more && records.len() < limit as usize && bytes < ENOUGH_BYTES => {
                    span = span.after(&last.key)
                }
                _ => return Ok((records, page.more)),
            }
        }
    }

    pub fn all<T: DeserializeOwned>(&self, span: Span) -> impl Stream<Item = Result<Stored<T>>> {
        let pages = stream::try_unfold(Some(span), move |span| async move {
            let Some(span) = span else { return Ok::<_, Error>(None) };
            let (records, more) = self.page::<T>(span.clone(), PAGE).await?;
            let rest = records.last().filter(|_| more).map(|last| span.after(&last.key));
            Ok(Some((stream::iter(records.into_iter().map(Ok)), rest)))
        });
        pages.try_flatten()
    }
}

impl Deref for Records {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.0
    }
}
