//! The name on a certificate: `spiffe://loam.local/<role>/<name>`.

use std::fmt;

use loam_proto::Name;
use tonic::{Request, Status};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

const SPIFFE_PREFIX: &str = "spiffe://loam.local/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Server,
    Agent,
    Worker,
    Router,
    User,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Principal {
    pub role: Role,
    pub name: Name,
}

impl Role {
    const ALL: [Self; 5] = [Self::Server, Self::Agent, Self::Worker, Self::Router, Self::User];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Server => "server",
            Self::Agent => "agent",
            Self::Worker => "worker",
            Self::Router => "router",
            Self::User => "user",
        }
    }

    /// On every certificate of this role, so that ordinary TLS name checks also check the role.
    pub fn dns_name(self) -> String {
        format!("{}.loam.local", self.as_str())
    }
}

impl Principal {
    /// On this principal's certificate alone.
    pub fn dns_name(&self) -> String {
        format!("{}.{}", self.name, self.role.dns_name())
    }

    /// Reads the principal from a certificate that TLS has already verified.
    pub(crate) fn of_certificate(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let names = &certificate.subject_alternative_name().ok()??.value.general_names;
        let id = names.iter().find_map(|name| if let GeneralName::URI(uri) = name { Some(*uri) } else { None })?;
        let (role, name) = id.strip_prefix(SPIFFE_PREFIX)?.split_once('/')?;
        Some(Self { role: Role::ALL.into_iter().find(|r| r.as_str() == role)?, name: name.parse().ok()? })
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SPIFFE_PREFIX}{}/{}", self.role.as_str(), self.name)
    }
}

/// The caller of a request that came through [`crate::serve`], if it has one of the `allowed` roles.
pub fn caller<'r, T>(request: &'r Request<T>, allowed: &[Role]) -> Result<&'r Principal, Status> {
    match request.extensions().get::<Principal>() {
        Some(principal) if allowed.contains(&principal.role) => Ok(principal),
        Some(principal) => Err(Status::permission_denied(format!("{principal} may not make this call"))),
        None => Err(Status::unauthenticated("a client certificate is required")),
    }
}
