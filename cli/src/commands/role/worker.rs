use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use clap::Args;
use loam_proto::{node::Peer, v1::WorkerResources};
use loam_sandbox::{gvisor::Gvisor, worker};

use super::{Process, Servers, peer};
use crate::{
    commands::{RunscOption, label},
    local, prerequisites,
};

#[derive(Args)]
pub struct Worker {
    #[command(flatten)]
    process: Process,
    /// Where to keep this worker's id and sandboxes
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    servers: Servers,
    /// The agent of this worker's node
    #[arg(long, value_name = "NAME=HOST:PORT", value_parser = peer)]
    agent: Peer,
    /// A label for selectors to match
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// The CPU that its actors' limits may add up to
    #[arg(long, value_name = "MILLICORES")]
    cpu: i64,
    /// The memory that its actors' limits may add up to
    #[arg(long, value_name = "BYTES")]
    memory: i64,
    /// The most actors that it runs at once
    #[arg(long)]
    actors: i32,
    #[command(flatten)]
    runsc: RunscOption,
}

impl Worker {
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        ensure!(
            !self.process.listen.ip().is_unspecified(),
            "a worker tells the others its --listen address, so it must be one that they can reach"
        );
        let (credentials, listener) = self.process.start().await?;
        self.servers.renew(&credentials)?;
        prerequisites::root().and_then(|()| prerequisites::helpers())?;
        let (runsc, dir) = (prerequisites::runsc(self.runsc.runsc.as_deref()).await?, std::path::absolute(self.dir)?);
        // Registering under this directory's id ends the claims of whoever had it before.
        let _lock = local::lock(&dir)?.with_context(|| format!("another worker is using {}", dir.display()))?;
        let driver = Arc::new(Gvisor::new(runsc, dir.join("sandboxes"))?);
        let config = worker::Config {
            credentials,
            dir,
            address: listener.local_addr()?.to_string(),
            servers: self.servers.servers,
            agent: self.agent,
            namespace: "local".into(),
            pool: "default".into(),
            labels: self.label.into_iter().collect(),
            capacity: WorkerResources { cpu_millicores: self.cpu, memory_bytes: self.memory, actors: self.actors },
        };
        Ok(worker::run(config, driver, listener, stop).await?)
    }
}
