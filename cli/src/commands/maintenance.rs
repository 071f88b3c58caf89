//! Takes workers out of service, and back in.

use anyhow::Result;
use clap::Subcommand;
use loam_proto::v1;

use super::worker::OneWorker;
use crate::{Client, client::Call, output::Format};

#[derive(Subcommand)]
pub(super) enum Maintenance {
    /// Stop a worker from taking more actors; those that it runs stay
    #[command(subcommand)]
    Cordon(Target),
    /// Let a cordoned worker take actors again
    #[command(subcommand)]
    Uncordon(Target),
    /// Take a worker out of service until it is deleted; it then suspends its actors, which wake elsewhere
    #[command(subcommand)]
    Drain(Target),
}

#[derive(Subcommand)]
pub(super) enum Target {
    /// The worker NAME
    #[command(alias = "workers")]
    Worker(OneWorker),
}

impl Maintenance {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let (Self::Cordon(Target::Worker(named))
        | Self::Uncordon(Target::Worker(named))
        | Self::Drain(Target::Worker(named))) = &self;
        let (mut control, worker) = (client.control(), Some(named.find(client).await?));
        let changed = match self {
            Self::Cordon(_) => {
                control
                    .mark_worker_unavailable(v1::MarkWorkerUnavailableRequest { worker })
                    .await
                    .to("cordon worker")?
                    .worker
            }
            Self::Uncordon(_) => {
                control
                    .mark_worker_available(v1::MarkWorkerAvailableRequest { worker })
                    .await
                    .to("uncordon worker")?
                    .worker
            }
            Self::Drain(_) => control.drain_worker(v1::DrainWorkerRequest { worker }).await.to("drain worker")?.worker,
        };
        format.one(&changed.unwrap_or_default())
    }
}
