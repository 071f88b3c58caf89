//! Who this disk is. Raft's safety rests on a member remembering its votes, so an id lives and dies with its disk.

use std::{
    fs::TryLockError,
    io::{self, Write},
    path::{Path, PathBuf},
};

use fs_err::File;
use loam_proto::store::Roll;
use serde::{Deserialize, Serialize};

use crate::{EngineKind, OpenError, log::Log};

pub type MemberId = u64;

/// Covers everything in the member's directory that does not state a format of its own.
const FORMAT: u32 = 1;
const CONDEMNED: &str = "condemned";

#[derive(Serialize, Deserialize)]
pub(crate) struct Member {
    format: u32,
    pub id: MemberId,
    pub engine: EngineKind,
    /// Set once the log and the engine exist.
    pub cluster: Option<Cluster>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cluster {
    pub id: u64,
    /// The latest that this member has seen, so that it can find the others before the store can be read.
    pub roll: Roll,
}

/// Keeps other processes out of `dir` for as long as the file is open.
pub(crate) fn lock(dir: &Path) -> Result<std::fs::File, OpenError> {
    fs_err::create_dir_all(dir)?;
    let lock = File::create(dir.join("lock"))?.into_file();
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(dir.to_owned())),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

impl Member {
    fn path(dir: &Path) -> PathBuf {
        dir.join("member.json")
    }

    /// Reads the member in `dir`, minting one first if the disk is new.
    pub fn open(dir: &Path, engine: EngineKind) -> Result<Self, OpenError> {
        if !Self::path(dir).try_exists()? {
            Self { format: FORMAT, id: rand::random(), engine, cluster: None }.save(dir)?;
        }
        match Self::read(dir)? {
            member if member.engine == engine => Ok(member),
            member => Err(OpenError::OtherEngine { path: dir.to_owned(), found: member.engine }),
        }
    }

    pub fn read(dir: &Path) -> Result<Self, OpenError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let path = Self::path(dir);
        let (json, damaged) = (fs_err::read(&path)?, |error| OpenError::damaged(&path, error));
        OpenError::check_format(&path, serde_json::from_slice::<Versioned>(&json).map_err(damaged)?.format, FORMAT)?;
        serde_json::from_slice(&json).map_err(damaged)
    }

    /// Marks the disk as one whose data is wrong, so that it is never used again.
    pub fn condemn(dir: &Path) -> io::Result<()> {
        File::create(dir.join(CONDEMNED))?.sync_all()
    }

    pub fn check_intact(&self, dir: &Path) -> Result<(), OpenError> {
        if self.cluster.is_some() && !(Log::exists(dir)? && dir.join("state").try_exists()?) {
            return Err(OpenError::damaged(dir, "its Raft log or its state is missing"));
        }
        if dir.join(CONDEMNED).try_exists()? {
            return Err(OpenError::damaged(dir, "an audit found that it differs from the other replicas"));
        }
        Ok(())
    }

    pub fn save(&self, dir: &Path) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(dir)?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        file.as_file().sync_all()?;
        file.persist(Self::path(dir))?;
        File::open(dir)?.sync_all()
    }
}
