//! The name on a certificate: `spiffe://loam.local/<role>/<name>`.

use std::{fmt, str::FromStr};

use loam_proto::Name;
use serde::{Deserialize, Serialize};

pub(crate) const SPIFFE_PREFIX: &str = "spiffe://loam.local/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Server,
    Agent,
    Worker,
    Router,
    Egress,
    Controller,
    User,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal {
    pub role: Role,
    pub name: Name,
}

impl Role {
    pub const ALL: [Self; 7] =
        [Self::Server, Self::Agent, Self::Worker, Self::Router, Self::Egress, Self::Controller, Self::User];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Agent => "agent",
            Self::Worker => "worker",
            Self::Router => "router",
            Self::Egress => "egress",
            Self::Controller => "controller",
            Self::User => "user",
        }
    }

    /// On every certificate of this role, so that ordinary TLS name checks also check the role.
    pub fn dns_name(self) -> String {
        format!("{}.loam.local", self.as_str())
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|role| role.as_str() == text);
        known.ok_or("expected server, agent, worker, router, egress, controller or user")
    }
}

impl Principal {
    /// On this principal's certificate alone.
    pub fn dns_name(&self) -> String {
        format!("{}.{}", self.name, self.role.dns_name())
    }

    pub fn of_id(spiffe_id: &str) -> Option<Self> {
        let (role, name) = spiffe_id.strip_prefix(SPIFFE_PREFIX)?.split_once('/')?;
        Some(Self { role: role.parse().ok()?, name: name.parse().ok()? })
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SPIFFE_PREFIX}{}/{}", self.role.as_str(), self.name)
    }
}
