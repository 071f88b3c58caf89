//! A whole cluster on one machine, as `loam up` runs it.

mod children;
mod rig;
mod shape;
mod supervisor;

use std::{
    fs::{DirBuilder, File, Permissions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

pub use self::rig::Rig;
pub(crate) use self::{
    children::prepare,
    shape::{Shape, WorkerLabel},
    supervisor::{Supervisor, say},
};

/// The demo's actor, as a static program.
const COUNTER_PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/counter"));
/// Its template, with `IMAGE` for the image's reference.
pub const COUNTER_TEMPLATE: &str = include_str!("../../demos/counter/template.yaml");

/// What lies where in a cluster's directory.
#[derive(Clone)]
pub(crate) struct Layout(pub PathBuf);

impl Layout {
    pub fn settings(&self) -> PathBuf {
        self.0.join(crate::settings::FILE_NAME)
    }

    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    pub fn snapshots(&self) -> String {
        self.0.join("snapshots").display().to_string()
    }

    /// Whether `child` is a server that has been removed from the cluster.
    pub fn is_retired(&self, child: &str) -> bool {
        loam_statestore::Store::is_retired(&self.0.join(child))
    }

    fn authority(&self) -> PathBuf {
        self.0.join("ca").join(loam_identity::Authority::FILE_NAME)
    }

    fn shape(&self) -> PathBuf {
        self.0.join("cluster.json")
    }

    fn pid_file(&self, child: &str) -> PathBuf {
        self.run().join(format!("{child}.pid"))
    }

    fn log(&self, child: &str) -> PathBuf {
        self.0.join(child).join("log")
    }

    /// A directory that only its owner can enter, made if need be.
    fn private(&self, name: &str) -> io::Result<PathBuf> {
        let dir = self.0.join(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&dir).map(|()| dir)
    }
}

/// Takes `dir` for as long as the file stays open, unless another process has it.
pub(crate) fn lock(dir: &Path) -> io::Result<Option<File>> {
    fs_err::create_dir_all(dir)?;
    let file = fs_err::File::create(dir.join("lock"))?.into_file();
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Makes `dir` a root filesystem that holds the demo's actor.
pub fn write_counter_root(dir: &Path) -> io::Result<()> {
    fs_err::create_dir_all(dir)?;
    fs_err::write(dir.join("counter"), COUNTER_PROGRAM)?;
    fs_err::set_permissions(dir.join("counter"), Permissions::from_mode(0o755))
}
