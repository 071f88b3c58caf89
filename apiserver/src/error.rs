use loam_proto::chain;
use loam_snapshot::BucketError;
use loam_statestore::StoreError;
use tonic::{Code, Status};

use crate::{fleet::NoPlace, lifecycle::Refusal, validate::Violations};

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
    #[error("{0} is not supported by this version of Loam")]
    Unsupported(&'static str),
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

impl Error {
    pub fn code(&self) -> Code {
        match self {
            Self::Invalid(_) | Self::Bucket(BucketError::WrongDigest(_)) => Code::InvalidArgument,
            Self::NotFound(..) => Code::NotFound,
            Self::AlreadyExists(..) => Code::AlreadyExists,
            Self::Precondition(_) | Self::Refused(_) => Code::FailedPrecondition,
            Self::NoPlace(NoPlace::TooLarge | NoPlace::OtherRuntime(_)) => Code::FailedPrecondition,
            Self::NoPlace(NoPlace::NoWorkers | NoPlace::NoMatch(_) | NoPlace::Full) => Code::ResourceExhausted,
            Self::Mismatch(_) | Self::Store(StoreError::Conflict(_)) => Code::Aborted,
            Self::Store(StoreError::Overloaded | StoreError::DiskFull) => Code::ResourceExhausted,
            Self::Unsupported(_) => Code::Unimplemented,
            Self::NoPlace(NoPlace::Unreachable) | Self::NotReigning | Self::Store(_) | Self::Bucket(_) => {
                Code::Unavailable
            }
            Self::Unreadable(_) => Code::Internal,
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
