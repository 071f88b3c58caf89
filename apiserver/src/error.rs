use loam_identity::{IssueError, jwt::SigningError};
use loam_proto::chain;
use loam_snapshot::BucketError;
use loam_statestore::StoreError;
use tonic::{Code, Status};

use crate::{access::Denied, fleet::NoPlace, lifecycle::Refusal, validate::Violations};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Invalid(#[from] Violations),
    #[error("{0} {1} not found")]
    NotFound(&'static str, String),
    #[error("{0} {1} already exists")]
    AlreadyExists(&'static str, String),
    #[error("{0}")]
    Precondition(String),
    #[error("the object does not have the {0} that the request names")]
    Mismatch(&'static str),
    #[error("this version of Loam cannot run an actor whose template has {0}")]
    Unsupported(&'static str),
    #[error(transparent)]
    Denied(Denied),
    #[error(transparent)]
    Issue(#[from] IssueError),
    #[error(transparent)]
    Signing(#[from] SigningError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    NoPlace(#[from] NoPlace),
    #[error("this server does not keep the workers' leases at the moment")]
    NotReigning,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the snapshot location cannot be used")]
    Bucket(#[from] BucketError),
    #[error("a stored record cannot be read: {0}")]
    Unreadable(String),
    /// What another role said.
    #[error(transparent)]
    Remote(#[from] Status),
}

/// Repeats `attempt`, which reads and then writes, for as long as another write comes between.
pub(crate) async fn again_on_conflict<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    loop {
        match attempt().await {
            Err(Error::Store(StoreError::Conflict(_))) => {}
            outcome => return outcome,
        }
    }
}

impl Error {
    pub fn code(&self) -> Code {
        match self {
            Self::Invalid(_) | Self::Bucket(BucketError::WrongDigest(_)) => Code::InvalidArgument,
            Self::NotFound(..) => Code::NotFound,
            Self::AlreadyExists(..) => Code::AlreadyExists,
            Self::Precondition(_) | Self::Refused(_) | Self::Unsupported(_) => Code::FailedPrecondition,
            Self::NoPlace(NoPlace::TooLarge | NoPlace::OtherRuntime(_)) => Code::FailedPrecondition,
            Self::NoPlace(NoPlace::NoWorkers | NoPlace::NoMatch(_) | NoPlace::Full) => Code::ResourceExhausted,
            Self::Mismatch(_) | Self::Store(StoreError::Conflict(_)) => Code::Aborted,
            Self::Store(StoreError::Overloaded | StoreError::DiskFull) => Code::ResourceExhausted,
            Self::Denied(_) => Code::PermissionDenied,
            Self::Issue(IssueError::NotP256) => Code::InvalidArgument,
            Self::NoPlace(NoPlace::Unreachable) | Self::NotReigning | Self::Store(_) | Self::Bucket(_) => {
                Code::Unavailable
            }
            Self::Unreadable(_) | Self::Issue(_) | Self::Signing(_) => Code::Internal,
            // A broken connection shows under many codes, and is the only status that has a source.
            Self::Remote(status) if std::error::Error::source(status).is_some() => Code::Unavailable,
            Self::Remote(status) => status.code(),
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let message = match &error {
            Error::Remote(status) => chain(status),
            other => chain(other),
        };
        Self::new(error.code(), message)
    }
}
