//! What a certificate says.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use loam_proto::Name;
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::{Principal, Role};

/// How the name of each of Loam's CAs begins.
pub(crate) const CA_NAME: &str = "Loam CA";
/// Loam's certificates are backdated by this much, for machines whose clocks differ.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// Whom a certificate is to be for.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub principal: Principal,
    /// The names and addresses by which clients reach it, besides Loam's own.
    pub hosts: Vec<String>,
    pub lifetime: Duration,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    /// A SPIFFE id.
    pub id: Arc<str>,
    /// `None` for an id of another trust domain.
    pub principal: Option<Principal>,
    pub issued: SystemTime,
    pub expires: SystemTime,
    pub(crate) public_key: Vec<u8>,
    /// The common name of its CA.
    pub(crate) issuer: String,
    hosts: Vec<String>,
}

impl Subject {
    pub const LONGEST_LIFETIME: Duration = Duration::from_hours(366 * 24);

    /// A role renews by itself, and a user only when running a command.
    pub fn new(role: Role, name: Name) -> Self {
        let lifetime = Duration::from_hours(if role == Role::User { 30 * 24 } else { 24 });
        Self { principal: Principal { role, name }, hosts: Vec::new(), lifetime }
    }

    /// Whether `host` may be among `hosts`. Loam's own names would let one role pass for another.
    pub fn is_host(host: &str) -> bool {
        let is_name = host.len() <= 253 && host.split('.').all(|label| label.parse::<Name>().is_ok());
        host.parse::<IpAddr>().is_ok() || (is_name && !format!(".{host}").ends_with(".loam.local"))
    }
}

impl Certificate {
    /// Checks nothing: TLS does that. `None` unless it has exactly one SPIFFE id.
    pub(crate) fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let (mut ids, mut hosts) = (Vec::new(), Vec::new());
        for name in &certificate.subject_alternative_name().ok()??.value.general_names {
            match *name {
                GeneralName::URI(id) => ids.push(id),
                GeneralName::DNSName(host) => hosts.push(host.to_owned()),
                GeneralName::IPAddress(octets) => {
                    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
                    hosts.push(v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()?.to_string());
                }
                _ => {}
            }
        }
        let [id] = ids[..] else { return None };
        let validity = certificate.validity();
        let issuer = certificate.issuer().iter_common_name().find_map(|name| name.as_str().ok());
        let backdated = if issuer.is_some_and(|name| name.starts_with(CA_NAME)) { CLOCK_SKEW } else { Duration::ZERO };
        id.starts_with("spiffe://").then(|| Self {
            id: id.into(),
            principal: Principal::of_id(id),
            issued: SystemTime::from(validity.not_before.to_datetime()) + backdated,
            expires: validity.not_after.to_datetime().into(),
            public_key: certificate.public_key().subject_public_key.data.to_vec(),
            issuer: issuer.unwrap_or_default().into(),
            hosts: hosts.into_iter().filter(|host| Subject::is_host(host)).collect(),
        })
    }

    pub(crate) fn lifetime(&self) -> Duration {
        self.expires.duration_since(self.issued).unwrap_or_default()
    }

    /// What its successor is to say.
    pub(crate) fn subject(&self) -> Option<Subject> {
        Some(Subject { principal: self.principal.clone()?, hosts: self.hosts.clone(), lifetime: self.lifetime() })
    }

    /// A third of its life is gone, or it was made by a clock that was far ahead.
    pub(crate) fn is_due(&self, now: SystemTime) -> bool {
        now >= self.issued + self.lifetime() / 3 || now + CLOCK_SKEW < self.issued
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_host_can_be_one_of_loams_own_names() {
        assert!(["localhost", "api.example.com", "10.0.0.1", "::1", "notloam.local"].into_iter().all(Subject::is_host));
        let refused =
            ["", "loam.local", "server.loam.local", "SERVER.LOAM.LOCAL", "*.loam.local", "server.loam.local."];
        assert!(!refused.into_iter().any(Subject::is_host));
    }
}
