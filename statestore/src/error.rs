use std::{io, path::PathBuf};

use crate::EngineKind;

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
    /// Nothing was written.
    #[error("the state store has too many calls in progress; try again shortly")]
    Overloaded,
    /// Nothing was written.
    #[error("the state store's disks are nearly full; it takes writes again once there is room")]
    DiskFull,
    /// Nothing was written.
    #[error("the state store cannot make sense of the request, or it is too large")]
    Malformed,
    #[error("the changes after that revision are no longer kept; list again")]
    Compacted,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AdminError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("there is no member {0}")]
    NoSuchMember(String),
    #[error(
        "removing {member} would leave range {range} without a reachable majority; bring its other members back first"
    )]
    CostsQuorum { member: String, range: String },
    #[error("{0} holds no replica of that range")]
    NotAReplica(String),
    #[error("a member named {0} is running already")]
    NameTaken(String),
    #[error("the replicas of range {range} differ: {groups}")]
    Mismatch { range: String, groups: String },
    #[error("{0} did not finish in time")]
    Unfinished(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("another server is using {}", .0.display())]
    InUse(PathBuf),
    #[error("{} has format {found}, and this Loam knows only up to {known}; run a newer Loam", path.display())]
    NewerFormat { path: PathBuf, found: u32, known: u32 },
    #[error("{} is damaged ({why}), so this member cannot keep its promises; wipe its disk, and it joins as a new one", path.display())]
    Damaged { path: PathBuf, why: String },
    #[error("{} was made by the {found} engine; to change engines, wipe one member's disk at a time", path.display())]
    OtherEngine { path: PathBuf, found: EngineKind },
    #[error("cannot join the cluster")]
    Join(#[from] AdminError),
    #[error("this disk is new and founds no cluster, and no other server is named to join through")]
    NobodyToJoin,
    #[error("the servers or disks that were named belong to different clusters")]
    OtherCluster,
    #[error("the cluster's other founders start from another backup, or from none; finish the restore, or begin again")]
    OtherSeed,
    #[error("none of these disks holds range {0}; name more of the surviving servers, or restore a backup")]
    RangeLost(String),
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
