//! What the benchmark asks of each system.

use std::fmt::Display;

use anyhow::Result;
use bytes::Bytes;

use super::{process::Process, records::Id, throughput::Operation};

/// Three running servers. Dropping it ends them and removes their files.
pub trait System {
    const NAME: &str;
    type Client: Client;
    /// A way for callers to reach the servers.
    type Tuning: Copy + Display;

    /// The ways that might be the fastest, the likeliest first.
    fn tunings(operation: Operation, callers: usize) -> Vec<Self::Tuning>;

    /// The clients that the callers share out among themselves.
    async fn connect(&self, tuning: Self::Tuning) -> Result<Vec<Self::Client>>;

    /// Waits until the servers are steady again, after a load or a restart.
    async fn settle(&self) -> Result<()>;

    /// How many elections nobody asked for so far. Counted only where there is a goal for it.
    fn elections(&self) -> u32 {
        0
    }
}

/// A version is whatever number the system compares in a swap.
pub trait Client: Clone + Send + Sync + 'static {
    /// Writes records of one atespace in one transaction, and returns the version that they all have.
    fn put(&self, records: Vec<(Id, Bytes)>) -> impl Future<Output = Result<u64>> + Send;

    /// Returns the new version, or nothing if the record was not at `version`.
    fn swap(&self, id: Id, version: u64, value: Bytes) -> impl Future<Output = Result<Option<u64>>> + Send;

    /// Returns the version and the length of the value.
    fn get(&self, id: Id) -> impl Future<Output = Result<Option<(u64, usize)>>> + Send;
}

/// A system that replaces a lost leader by itself.
pub trait Elective: System {
    /// The server that leads `id`, and a client that can do without it.
    async fn leader(&self, id: Id) -> Result<(usize, Self::Client)>;

    fn server(&mut self, number: usize) -> &mut Process;
}
