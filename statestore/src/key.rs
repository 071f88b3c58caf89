//! How keys are laid out: `table, partition, 0, name`.
//!
//! The table comes first so that one table can be scanned across partitions without stepping over the others.

use std::fmt;

use bytes::Bytes;
use loam_proto::{Name, store as pb};

/// A kind of record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Table(pub(crate) u8);

impl Table {
    /// Each group's applied state, by group id. Belongs to no partition.
    pub(crate) const GROUPS: Self = Self(0);
    pub(crate) const HEADS: Self = Self(1);
    pub(crate) const REQUESTS: Self = Self(2);
    /// In the system's partition: the roll of members.
    pub(crate) const ROLL: Self = Self(3);
    const FIRST_FREE: u8 = 16;
    const END: u8 = 64;

    /// The user's table `number`, from 0 to 47. The number is stored, so it must never be given another meaning.
    pub const fn new(number: u8) -> Self {
        assert!(number < Self::END - Self::FIRST_FREE);
        Self(Self::FIRST_FREE + number)
    }

    /// The table `number` as it is stored, if a command may write it.
    pub(crate) fn writable(number: u32) -> Option<Self> {
        u8::try_from(number).ok().filter(|number| (Self::ROLL.0..Self::END).contains(number)).map(Self)
    }

    /// The tables that a range's snapshot holds.
    pub(crate) fn partitioned() -> impl Iterator<Item = Self> {
        (Self::HEADS.0..Self::END).map(Self)
    }
}

/// The unit of transactions: an atespace, or the system's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition(pub(crate) String);

impl Partition {
    /// Sorts before every atespace.
    pub const SYSTEM: Self = Self(String::new());

    pub fn atespace(&self) -> Option<Name> {
        self.0.parse().ok()
    }
}

impl From<&Name> for Partition {
    fn from(atespace: &Name) -> Self {
        Self(atespace.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub table: Table,
    pub partition: Partition,
    pub name: String,
}

impl Key {
    pub fn new(table: Table, partition: impl Into<Partition>, name: impl Into<String>) -> Self {
        Self { table, partition: partition.into(), name: name.into() }
    }

    pub(crate) fn encode(&self) -> Bytes {
        encode(self.table, &self.partition.0, self.name.as_bytes())
    }

    pub(crate) fn decode(stored: &[u8]) -> Option<Self> {
        let (&table, rest) = stored.split_first()?;
        let (partition, name) = str::from_utf8(rest).ok()?.split_once('\0')?;
        Some(Self::new(Table(table), Partition(partition.to_owned()), name))
    }
}

pub(crate) fn encode(table: Table, partition: &str, name: &[u8]) -> Bytes {
    [&[table.0], partition.as_bytes(), &[0], name].concat().into()
}

/// The partition in which a stored key, or the start of a span, lies.
pub(crate) fn partition_of(stored: &[u8]) -> &[u8] {
    stored.get(1..).unwrap_or_default().split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The partitions from `start` up to but not including `end`. An empty end is open.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bounds {
    pub start: String,
    pub end: String,
}

impl Bounds {
    /// The least name that an atespace can have.
    pub const FIRST_ATESPACE: &str = "0";

    pub fn atespaces() -> Self {
        Self { start: Self::FIRST_ATESPACE.into(), end: String::new() }
    }

    #[cfg(test)]
    pub(crate) fn system() -> Self {
        Self { start: String::new(), end: Self::FIRST_ATESPACE.into() }
    }

    pub fn is_system(&self) -> bool {
        self.start.is_empty()
    }

    /// Its first partition.
    pub(crate) fn first(&self) -> Partition {
        Partition(self.start.clone())
    }

    pub(crate) fn contains(&self, partition: &[u8]) -> bool {
        self.start.as_bytes() <= partition && (self.end.is_empty() || partition < self.end.as_bytes())
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)
    }
}

/// A run of keys within one table.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub(crate) start: Bytes,
    pub(crate) end: Bytes,
}

impl Span {
    /// All of a table's keys in some partitions.
    pub fn within(table: Table, bounds: &Bounds) -> Self {
        let at = |partition: &str| Bytes::from([&[table.0], partition.as_bytes()].concat());
        let end = if bounds.end.is_empty() { vec![table.0 + 1].into() } else { at(&bounds.end) };
        Self { start: at(&bounds.start), end }
    }

    /// The keys of `prefix`'s table and partition whose names start with its name.
    pub fn prefixed(prefix: &Key) -> Self {
        Self::starting_with(prefix.encode())
    }

    pub(crate) fn starting_with(prefix: Bytes) -> Self {
        // No byte of UTF-8 is 0xff.
        Self { end: [&prefix[..], &[0xff]].concat().into(), start: prefix }
    }

    /// The part of this span that comes after `key`.
    pub fn after(self, key: &Key) -> Self {
        let next = Bytes::from([&key.encode()[..], &[0]].concat());
        Self { start: self.start.max(next), ..self }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.start >= self.end
    }
}

impl From<Span> for pb::Span {
    fn from(Span { start, end }: Span) -> Self {
        Self { start, end }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn key() -> impl Strategy<Value = Key> {
        (0..3u8, "[a0-]{0,3}", "[a/é]{0,3}").prop_map(|(t, p, name)| Key::new(Table::new(t), Partition(p), name))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn stored_keys_sort_as_keys_do(a in key(), b in key()) {
            prop_assert_eq!(a.encode().cmp(&b.encode()), a.cmp(&b));
            prop_assert_eq!(Key::decode(&a.encode()), Some(a));
        }

        #[test]
        fn a_span_holds_exactly_the_partitions_of_its_bounds(key in key(), start in "[a0-]{0,2}", end in "[a0-]{0,2}") {
            let bounds = Bounds { start, end };
            let (span, stored) = (Span::within(key.table, &bounds), key.encode());
            prop_assert_eq!((span.start..span.end).contains(&stored), bounds.contains(partition_of(&stored)));
        }
    }
}
