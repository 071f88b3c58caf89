use std::time::SystemTime;

use loam_proto::{
    Ref,
    v1::{ActorTemplate, Resources, SnapshotFidelity},
};
use serde::{Deserialize, Serialize};

use super::{Labels, Meta, Proto};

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
    /// Its tag has been made, and may have been deleted since.
    Ready {
        taken: SystemTime,
    },
    Failed(String),
}

impl Template {
    /// Of its golden actor, and then of its golden tag.
    pub fn golden_name(&self) -> Ref {
        Ref { atespace: self.name.atespace.clone(), name: self.meta.uid.into() }
    }
}

impl Blueprint {
    /// What it asks for that no worker can do. Running without it would lose the user's data or promises.
    pub fn unsupported(&self) -> Option<&'static str> {
        let fidelity = self.spec.snapshot_config.as_ref().map(|config| config.preferred_fidelity());
        let features = [
            (self.spec.containers.len() > 1, "more than one container"),
            (self.spec.volumes.iter().any(|volume| volume.durable_dir.is_none()), "a volume other than durable_dir"),
            (fidelity == Some(SnapshotFidelity::Rootfs), "SNAPSHOT_FIDELITY_ROOTFS"),
        ];
        features.into_iter().find_map(|(used, feature)| used.then_some(feature))
    }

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
