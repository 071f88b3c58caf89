//! What the worker needs from a kind of sandbox.

use std::{io, path::Path};

use futures::future::BoxFuture;
use loam_proto::{node::SandboxSpec, v1::ActorSandboxRuntime};

use crate::Link;

#[tonic::async_trait]
pub trait Driver: Send + Sync {
    /// Saved memory restores only under an equal runtime.
    fn runtime(&self) -> ActorSandboxRuntime;

    /// Does all the work that needs no actor. The sandbox then waits, using no CPU.
    async fn create(&self, spec: &SandboxSpec) -> io::Result<Box<dyn Sandbox>>;

    /// Waits until every sandbox that was dropped is gone from the machine.
    async fn settle(&self);
}

/// Serves one actor, once. Dropping it kills it; so does the end of this process, however that comes.
#[tonic::async_trait]
pub trait Sandbox: Send + Sync {
    /// Ends the wait. Fails if the sandbox did not survive it.
    fn rouse(&self) -> io::Result<()>;

    /// Holds a directory for each durable volume, by name. It is filled before the start, and read while paused.
    fn volumes(&self) -> &Path;

    fn link(&self) -> Link;

    async fn boot(&self) -> io::Result<()>;

    /// Goes on from the files that a `checkpoint` wrote into `dir`.
    async fn restore(&self, dir: &Path) -> io::Result<()>;

    /// Must alternate with `resume`.
    async fn pause(&self) -> io::Result<()>;

    async fn resume(&self) -> io::Result<()>;

    /// Saves a paused sandbox's memory and root filesystem. It stays paused and unharmed, even if this fails.
    async fn checkpoint(&self, dir: &Path) -> io::Result<()>;

    /// Resolves, with the cause, when a started sandbox's main process has ended.
    fn ended(&self) -> BoxFuture<'static, String>;
}
