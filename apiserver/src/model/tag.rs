use loam_proto::{Name, Ref};
use serde::{Deserialize, Serialize};

use super::{Meta, Snapshot};

/// A name for a snapshot. It shares the snapshot's objects with the actor that it was taken from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tag {
    pub name: Ref,
    pub meta: Meta,
    /// Other atespaces may seed actors from it.
    pub published: bool,
    /// An actor of the same atespace.
    pub source: Name,
    pub snapshot: Snapshot,
}
