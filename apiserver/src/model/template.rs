use std::time::SystemTime;

use loam_proto::{
    Ref,
    v1::{ActorTemplate, Resources, SnapshotFidelity},
};
use serde::{Deserialize, Serialize};

use super::{Labels, Meta, Proto, Snapshot};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Template {
    pub name: Ref,
    pub meta: Meta,
    pub blueprint: Blueprint,
    pub golden: Golden,
}

/// All of a template that an actor needs. Each atespace with such actors has a copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Blueprint {
    /// Validated, with its defaults, and without metadata or status.
    pub spec: Proto<ActorTemplate>,
    /// Where its snapshots go, within the cluster's snapshot location.
    pub location: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Golden {
    Disabled,
    Building,
    Ready { snapshot: Box<Snapshot>, taken: SystemTime },
    Failed(String),
}

impl Blueprint {
    pub fn limits(&self) -> Resources {
        self.spec.resources.and_then(|resources| resources.limits).unwrap_or_default()
    }

    pub fn selector(&self) -> Labels {
        self.spec.worker_selector.clone().unwrap_or_default().match_labels
    }

    pub fn keeps_memory(&self) -> bool {
        self.spec.snapshot_config.as_ref().is_some_and(|config| config.preferred_fidelity() == SnapshotFidelity::Memory)
    }
}
