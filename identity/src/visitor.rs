//! Who is at the other end of a connection.

use std::{fmt, net::SocketAddr, sync::Arc, time::SystemTime};

use http::Extensions;
use tonic::{Request, Status};

use crate::{Certificate, Principal, Role};

/// An extension of each request that came through [`crate::serve`].
#[derive(Debug)]
pub struct Visitor {
    pub address: SocketAddr,
    /// TLS has verified it.
    pub certificate: Option<Certificate>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    /// A part of Loam.
    Role(Principal),
    /// By the SPIFFE id on a certificate, or the subject of a token.
    User(Arc<str>),
}

impl Visitor {
    pub fn of(extensions: &Extensions) -> Option<&Arc<Self>> {
        extensions.get()
    }

    /// By its certificate. A role's connections outlive the certificate that opened them, and a user's do not.
    pub fn caller(&self) -> Result<Caller, Status> {
        let certificate = self.certificate.as_ref().ok_or_else(no_certificate)?;
        match &certificate.principal {
            Some(principal) if principal.role != Role::User => Ok(Caller::Role(principal.clone())),
            _ if SystemTime::now() > certificate.expires => Err(Status::unauthenticated("the certificate has expired")),
            _ => Ok(Caller::User(certificate.id.clone())),
        }
    }
}

impl Caller {
    pub fn role(&self) -> Role {
        match self {
            Self::Role(principal) => principal.role,
            Self::User(_) => Role::User,
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Role(principal) => principal.fmt(f),
            Self::User(id) => write!(f, "user:{id}"),
        }
    }
}

fn no_certificate() -> Status {
    Status::unauthenticated("a client certificate is required")
}

/// The name on the caller's certificate, if it has one of the `allowed` roles.
pub fn caller<'r, T>(request: &'r Request<T>, allowed: &[Role]) -> Result<&'r Principal, Status> {
    let visitor = Visitor::of(request.extensions());
    let certificate = visitor.and_then(|visitor| visitor.certificate.as_ref()).ok_or_else(no_certificate)?;
    let principal = certificate.principal.as_ref().filter(|principal| allowed.contains(&principal.role));
    principal.ok_or_else(|| Status::permission_denied(format!("{} may not make this call", certificate.id)))
}
