use anyhow::Result;
use clap::Subcommand;

use super::worker::Workers;
use crate::{
    Client,
    output::{Booked, Format, note},
};

/// Show how much of each worker is booked
#[derive(Subcommand)]
pub(super) enum Top {
    /// Show the CPU and memory that each worker's actors have booked: the sum of their limits, not what they use
    #[command(alias = "workers")]
    Worker(Workers),
}

impl Top {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let Self::Worker(workers) = self;
        workers.show(client, format, Booked).await?;
        if format == Format::Table {
            note("CPU and memory are what actors have booked. Their use is not measured.");
        }
        Ok(())
    }
}
