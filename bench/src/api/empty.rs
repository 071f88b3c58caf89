//! The peer: a tonic server whose GetActor does nothing, in a process of its own and behind the same TLS.

use std::{net::SocketAddr, path::PathBuf, process::Command, sync::Arc};

use anyhow::Result;
use clap::Args;
use loam_identity::{CredentialFiles, Role};
use loam_proto::v1::{
    Actor, GetActorRequest,
    control_server::{Control, ControlServer},
};
use rustix::process::Signal;
use tonic::{Request, Response, Status};

use crate::{
    process::{Process, eventually, free_addresses},
    store::Loam,
};

#[derive(Args)]
pub struct EmptyServer {
    tls: PathBuf,
    listen: SocketAddr,
}

#[tonic::async_trait]
impl Control for EmptyServer {
    async fn get_actor(self: Arc<Self>, _: Request<GetActorRequest>) -> Result<Response<Actor>, Status> {
        Ok(Response::new(Actor::default()))
    }
}

impl EmptyServer {
    pub async fn start(beside: &Loam) -> Result<(Process, String)> {
        let (tls, [address]) = (beside.issue(Role::Server, "empty")?.key.with_file_name(""), free_addresses()?);
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("empty-server").arg(&tls).arg(address.to_string());
        let process = Process::start(command, tls.join("log"), Signal::KILL)?;
        eventually(std::slice::from_ref(&process), async || Ok(tokio::net::TcpStream::connect(address).await?)).await?;
        Ok((process, address.to_string()))
    }

    pub async fn serve(self) -> Result<()> {
        let (credentials, listener) =
            (CredentialFiles::in_dir(&self.tls).load()?, loam_identity::listen(self.listen).await?);
        match loam_identity::serve(listener, credentials, ControlServer::new(self)).await {}
    }
}
