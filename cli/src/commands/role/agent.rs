use std::{convert::Infallible, path::PathBuf};

use anyhow::Result;
use clap::Args;
use loam_snapshot::Bucket;

use super::{Process, Servers};

#[derive(Args)]
pub struct Agent {
    #[command(flatten)]
    process: Process,
    #[command(flatten)]
    servers: Servers,
    /// Where to keep images and snapshots; the node's workers must see it at the same path
    #[arg(long)]
    dir: PathBuf,
    /// The cluster's snapshot location: a directory or URL
    #[arg(long, value_name = "URL")]
    snapshots: String,
    /// How much disk the node's copies of snapshots may take
    #[arg(long, default_value_t = 4096, value_name = "MIB")]
    cache: u32,
}

impl Agent {
    pub async fn serve(self) -> Result<Infallible> {
        let (credentials, listener) = self.process.start().await?;
        self.servers.renew(&credentials)?;
        let (dir, bucket) = (std::path::absolute(self.dir)?, Bucket::open(&self.snapshots)?);
        let config = loam_agent::Config { credentials, dir, bucket, cache_bytes: u64::from(self.cache) << 20 };
        Ok(loam_agent::run(config, listener).await?)
    }
}
