//! The gVisor driver.
//!
//! A sandbox is always created by `runsc create`, inside a [`cell`]. From there on it is driven through runsc's
//! [`public`] command line, except under Debian's [`backport`], which needs other means.

mod backport;
mod cell;
mod oci;
mod output;
mod public;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use loam_proto::{
    node::SandboxSpec,
    v1::{ActorSandboxRuntime, AttributeEntry, VersionedSandboxCompat},
};
use rustix::process::{Signal, pidfd_send_signal};
use tokio_util::task::TaskTracker;

pub use self::{backport::Backport, cell::Cell, public::Public};
use crate::{Driver, Link, Sandbox, link::FarEnd, tool::stdout_of};

/// The container's id. Each sandbox has a state directory of its own, so they can all have the same.
const ID: &str = "actor";
const PLATFORM: &str = "systrap";
const FLAGS: [&str; 4] = [
    "--ignore-cgroups",
    // Changes to the root are kept in the sandbox's memory, and so are in its checkpoint.
    "--overlay2=root:memory",
    // Nothing else writes to a volume while its actor runs.
    "--file-access-mounts=exclusive",
    "--platform=systrap",
];

/// A runsc program, and the way to drive it.
#[derive(Clone)]
pub struct Runsc {
    program: PathBuf,
    pub version: String,
}

impl Runsc {
    pub async fn probe(program: &Path) -> io::Result<Self> {
        let output = tokio::process::Command::new(program).arg("--version").output().await;
        let printed = stdout_of(&program.to_string_lossy(), output)?;
        let version = printed.lines().find_map(|line| line.strip_prefix("runsc version "));
        let version = version.ok_or_else(|| io::Error::other(format!("{} is not runsc", program.display())))?;
        Ok(Self { program: std::path::absolute(program)?, version: version.to_owned() })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn control(&self) -> Arc<dyn Control> {
        if self.version == backport::VERSION { Arc::new(Backport) } else { Arc::new(Public) }
    }
}

/// What differs between versions of runsc. Each method is about the container `id` in `cell`.
#[tonic::async_trait]
pub trait Control: Send + Sync {
    /// For every runsc command.
    fn flags(&self) -> &'static [&'static str];
    /// Gives a created sandbox its end of the link.
    async fn attach(&self, cell: &Cell, id: &str, end: &FarEnd) -> io::Result<()>;
    async fn boot(&self, cell: &Cell, id: &str) -> io::Result<()>;
    async fn restore(&self, cell: &Cell, id: &str, dir: &Path) -> io::Result<()>;
    async fn pause(&self, cell: &Cell, id: &str) -> io::Result<()>;
    async fn resume(&self, cell: &Cell, id: &str) -> io::Result<()>;
    async fn checkpoint(&self, cell: &Cell, id: &str, dir: &Path) -> io::Result<()>;
    /// The main process's exit status, as a shell would give it.
    fn wait(&self, cell: &Cell, id: &str) -> BoxFuture<'static, io::Result<i64>>;
}

pub struct Gvisor {
    runsc: Runsc,
    dir: PathBuf,
    cleanup: TaskTracker,
}

impl Gvisor {
    /// Takes `dir` for its sandboxes, and clears it of an earlier process's.
    pub fn new(runsc: Runsc, dir: PathBuf) -> io::Result<Self> {
        if dir.try_exists()? {
            fs_err::remove_dir_all(&dir)?;
        }
        fs_err::create_dir_all(&dir)?;
        Ok(Self { runsc, dir, cleanup: TaskTracker::new() })
    }
}

#[tonic::async_trait]
impl Driver for Gvisor {
    fn runtime(&self) -> ActorSandboxRuntime {
        let facts = [("architecture", std::env::consts::ARCH), ("platform", PLATFORM), ("runsc", &self.runsc.version)];
        let attributes = facts.map(|(key, value)| AttributeEntry { key: key.into(), value: value.into() }).into();
        let version = VersionedSandboxCompat { schema_version: "v1".into(), attributes };
        ActorSandboxRuntime { sandbox_class: "gvisor".into(), version: Some(version) }
    }

    async fn create(&self, spec: &SandboxSpec) -> io::Result<Box<dyn Sandbox>> {
        let (link, far_end) = Link::create().await?;
        let cell = Cell::open(&self.runsc, &FLAGS, &self.dir, &far_end, self.cleanup.clone()).await?;
        let volumes = cell.dir().join("volumes");
        oci::write_bundle(cell.dir(), &volumes, spec)?;
        let process = cell.create(ID, cell.dir()).await?;
        let control = self.runsc.control();
        control.attach(&cell, ID, &far_end).await?;
        // An idle sandbox polls.
        pidfd_send_signal(&process, Signal::STOP)?;
        Ok(Box::new(GvisorSandbox { cell, control, link, volumes, process }))
    }

    async fn settle(&self) {
        self.cleanup.close();
        self.cleanup.wait().await;
    }
}

struct GvisorSandbox {
    cell: Cell,
    control: Arc<dyn Control>,
    link: Link,
    volumes: PathBuf,
    process: std::fs::File,
}

#[tonic::async_trait]
impl Sandbox for GvisorSandbox {
    fn rouse(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.process, Signal::CONT)?)
    }

    fn volumes(&self) -> &Path {
        &self.volumes
    }

    fn link(&self) -> Link {
        self.link.clone()
    }

    async fn boot(&self) -> io::Result<()> {
        self.control.boot(&self.cell, ID).await
    }

    async fn restore(&self, dir: &Path) -> io::Result<()> {
        self.control.restore(&self.cell, ID, dir).await
    }

    async fn pause(&self) -> io::Result<()> {
        self.control.pause(&self.cell, ID).await
    }

    async fn resume(&self) -> io::Result<()> {
        self.control.resume(&self.cell, ID).await
    }

    async fn checkpoint(&self, dir: &Path) -> io::Result<()> {
        self.control.checkpoint(&self.cell, ID, dir).await
    }

    fn ended(&self) -> BoxFuture<'static, String> {
        let (status, output) = (self.control.wait(&self.cell, ID), self.cell.output());
        async move {
            let cause = match status.await {
                Ok(status) => format!("its process exited with status {status}"),
                Err(_) => "its sandbox ended".to_owned(),
            };
            match output.last_words(Duration::from_millis(50)).await {
                words if words.is_empty() => cause,
                words => format!("{cause}; its last output: {words}"),
            }
        }
        .boxed()
    }
}
