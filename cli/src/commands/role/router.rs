use std::convert::Infallible;

use anyhow::Result;
use clap::Args;

use super::{Process, Servers};
use crate::access::ClientCa;

#[derive(Args)]
pub struct Router {
    #[command(flatten)]
    process: Process,
    #[command(flatten)]
    servers: Servers,
    #[command(flatten)]
    client_ca: ClientCa,
}

impl Router {
    pub async fn serve(self) -> Result<Infallible> {
        let (credentials, listener) = self.process.start().await?;
        self.servers.renew(&credentials)?;
        Ok(loam_router::run(self.client_ca.door(credentials)?, &self.servers.servers, listener).await)
    }
}
