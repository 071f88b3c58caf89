use std::{io, path::PathBuf};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    /// Nothing was written. Holds the index of the first guard that failed.
    #[error("another write came first")]
    Conflict(usize),
    /// Nothing was written.
    #[error("the state store has no leader; most of its servers must be up and able to reach each other")]
    Unavailable,
    /// The write may have committed, or may still.
    #[error("the state store did not say in time whether the write went through")]
    Unknown,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another server is using {}", .0.display())]
    InUse(PathBuf),
    #[error("{} has format {found}, and this Loam knows only up to {known}; run a newer Loam", path.display())]
    NewerFormat { path: PathBuf, found: u32, known: u32 },
    #[error("{} is damaged ({why}), so this member cannot keep its promises and must not rejoin", path.display())]
    Damaged { path: PathBuf, why: String },
    #[error("{0} founded the cluster with another disk; an empty disk cannot take its place")]
    NotAFounder(String),
    #[error("{0} is not among the cluster's servers")]
    NotListed(String),
}

impl OpenError {
    pub(crate) fn damaged(path: impl Into<PathBuf>, why: impl ToString) -> Self {
        Self::Damaged { path: path.into(), why: why.to_string() }
    }

    pub(crate) fn check_format(path: impl Into<PathBuf>, found: u32, known: u32) -> Result<(), Self> {
        if found > known { Err(Self::NewerFormat { path: path.into(), found, known }) } else { Ok(()) }
    }
}
