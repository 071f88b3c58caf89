//! Why the router answers a request itself.

use http::{HeaderValue, Response, StatusCode, header};
use loam_proto::{Ref, chain};
use tonic::{Code, Status, body::Body};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("only users may call actors")]
    Forbidden,
    #[error("actor {0} access denied")]
    Denied(Ref),
    #[error("invalid actor reference: send the header `ate-target-actor: ATESPACE/NAME`")]
    NoTarget,
    #[error("CONNECT is not supported by this version of Loam")]
    Connect,
    #[error("actor {0} not found")]
    NotFound(Ref),
    /// The request was not delivered.
    #[error("actor {0} unavailable: {1}")]
    Unavailable(Ref, String),
    #[error("error resuming actor {0}: {1}")]
    Resume(Ref, String),
    #[error("actor {0} unavailable: the connection to its worker broke, and the request may have been delivered: {1}")]
    Broken(Ref, String),
}

impl Failure {
    pub fn of_wake(actor: Ref, status: &Status) -> Self {
        match status.code() {
            Code::NotFound => Self::NotFound(actor),
            Code::FailedPrecondition => Self::Unavailable(actor, chain(status)),
            _ if is_passing(status) => Self::Unavailable(actor, chain(status)),
            _ => Self::Resume(actor, chain(status)),
        }
    }
}

/// Whether a wake that failed so may succeed in a moment. Only a broken connection has a source.
pub(crate) fn is_passing(status: &Status) -> bool {
    let broken = std::error::Error::source(status).is_some();
    broken || matches!(status.code(), Code::ResourceExhausted | Code::Unavailable | Code::Aborted)
}

impl From<Failure> for Response<Body> {
    fn from(failure: Failure) -> Self {
        let mut response = Self::new(Body::new(format!("{failure}\n")));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        *response.status_mut() = match failure {
            Failure::Forbidden | Failure::Denied(_) => StatusCode::FORBIDDEN,
            Failure::NoTarget | Failure::NotFound(_) => StatusCode::NOT_FOUND,
            Failure::Connect => StatusCode::NOT_IMPLEMENTED,
            Failure::Unavailable(..) | Failure::Broken(..) => StatusCode::SERVICE_UNAVAILABLE,
            Failure::Resume(..) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        response
    }
}
