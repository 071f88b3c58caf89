use std::{collections::HashMap, fmt};

use loam_proto::{Name, v1::EgressPolicyTemplate};
use loam_statestore::Partition;
use serde::{Deserialize, Serialize};

use super::{Meta, Proto};

/// The only name that an access policy or an egress policy can have.
pub(crate) const SINGLETON: &str = "default";

/// A user's role, as the API calls it. Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Grade {
    Viewer,
    Editor,
    Owner,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Global,
    Atespace(Name),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub meta: Meta,
    /// Users' ids, without `user:`.
    pub bindings: Vec<(Grade, Vec<String>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Egress {
    pub meta: Meta,
    /// Validated, and with their defaults.
    pub rules: Proto<EgressPolicyTemplate>,
}

impl Grade {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Editor => "editor",
            Self::Owner => "owner",
        }
    }
}

impl Scope {
    pub fn grades(&self) -> &'static [Grade] {
        match self {
            Self::Global => &[Grade::Owner, Grade::Viewer],
            Self::Atespace(_) => &[Grade::Owner, Grade::Editor, Grade::Viewer],
        }
    }
}

impl From<&Scope> for Partition {
    fn from(scope: &Scope) -> Self {
        match scope {
            Scope::Global => Self::SYSTEM,
            Scope::Atespace(name) => name.into(),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Global => f.write_str("global"),
            Self::Atespace(name) => write!(f, "atespace:{name}"),
        }
    }
}

impl Policy {
    /// Each user's highest.
    pub fn into_grades(mut self) -> HashMap<String, Grade> {
        self.bindings.sort_by_key(|(grade, _)| *grade);
        self.bindings.into_iter().flat_map(|(grade, users)| users.into_iter().map(move |user| (user, grade))).collect()
    }
}
