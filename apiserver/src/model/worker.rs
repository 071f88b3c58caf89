use loam_proto::v1;
use serde::{Deserialize, Serialize};

use super::{Labels, Meta, Proto};

/// What the API has been told of a worker. It outlives the worker's leases. A worker that has only registered has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WorkerRecord {
    pub meta: Meta,
    /// The fields that never change.
    pub fixed: Proto<v1::Worker>,
    /// In place of the worker's own.
    pub labels: Option<Labels>,
    pub duty: Duty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Duty {
    #[default]
    Available,
    Unavailable,
    /// For good.
    Draining,
}
