use bytes::{Buf, Bytes};
use loam_proto::store::{self as pb, guard::Condition};

use crate::{Key, Partition};

/// A stored value, and the revision of its partition that wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub revision: u64,
    pub value: Bytes,
}

impl Record {
    pub(crate) fn encode(revision: u64, value: &[u8]) -> Bytes {
        [&revision.to_be_bytes(), value].concat().into()
    }

    pub(crate) fn decode(mut stored: Bytes) -> Self {
        Self { revision: stored.get_u64(), value: stored }
    }
}

/// Writes to one partition that all happen if every guard holds, and otherwise do not.
///
/// # Panics
/// Each method panics on a key of another partition.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Txn(pub(crate) pb::Command);

impl Txn {
    pub fn new(partition: impl Into<Partition>) -> Self {
        Self(pb::Command { partition: partition.into().0, ..Default::default() })
    }

    /// Guards that `key` was last written at `revision`.
    pub fn if_unchanged(self, key: &Key, revision: u64) -> Self {
        self.guard(key, Condition::Revision(revision))
    }

    pub fn if_absent(self, key: &Key) -> Self {
        self.guard(key, Condition::Revision(0))
    }

    pub fn if_present(self, key: &Key) -> Self {
        self.guard(key, Condition::Exists(pb::Nothing {}))
    }

    /// Guards that no key of `prefix`'s table starts with its name.
    pub fn if_none_with_prefix(self, prefix: &Key) -> Self {
        self.guard(prefix, Condition::NoneWithPrefix(pb::Nothing {}))
    }

    pub fn put(self, key: &Key, value: impl Into<Bytes>) -> Self {
        self.write(key, Some(value.into()))
    }

    pub fn delete(self, key: &Key) -> Self {
        self.write(key, None)
    }

    fn guard(mut self, key: &Key, condition: Condition) -> Self {
        let (table, name) = self.locate(key);
        self.0.guards.push(pb::Guard { table, name, condition: Some(condition) });
        self
    }

    fn write(mut self, key: &Key, value: Option<Bytes>) -> Self {
        let (table, name) = self.locate(key);
        self.0.writes.push(pb::Write { table, name, value });
        self
    }

    fn locate(&self, key: &Key) -> (u32, String) {
        assert_eq!(key.partition.0, self.0.partition, "a transaction stays within one partition");
        (key.table.0.into(), key.name.clone())
    }
}
