//! The node's agent. It alone on a node reaches the bucket: it puts images and snapshots on the node's disk, and tells
//! the node's workers where they are.

mod cache;
pub mod image;
mod launch;
mod service;

use std::{convert::Infallible, io, path::PathBuf};

use loam_identity::{Channels, Credentials, Role};
use loam_proto::{MAX_MESSAGE_BYTES, node::agent_server::AgentServer};
use loam_snapshot::Bucket;
use tokio::net::TcpListener;

use crate::{cache::SnapshotCache, image::Images, service::Agent};

pub struct Config {
    pub credentials: Credentials,
    /// The node's workers must see it at the same path.
    pub dir: PathBuf,
    pub bucket: Bucket,
    /// How much disk the copies of snapshots may take, apart from those in use.
    pub cache_bytes: u64,
}

pub async fn run(config: Config, listener: TcpListener) -> io::Result<Infallible> {
    // Cached snapshots are never synced, so none is trusted after a restart.
    let scratch = config.dir.join("scratch");
    if scratch.try_exists()? {
        fs_err::remove_dir_all(&scratch)?;
    }
    // Unpacked images hold setuid programs, and snapshots hold actors' memory.
    std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700).recursive(true).create(&scratch)?;

    let agent = Agent {
        images: Images::new(config.bucket.clone(), config.dir.join("images"), scratch.clone())?,
        snapshots: SnapshotCache::new(config.bucket, scratch, config.cache_bytes),
        workers: Channels::new(config.credentials.clone(), Role::Worker),
    };
    let service = AgentServer::new(agent).max_decoding_message_size(MAX_MESSAGE_BYTES);
    Ok(loam_identity::serve(listener, config.credentials, service).await)
}
