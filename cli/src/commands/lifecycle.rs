use anyhow::Result;
use clap::Subcommand;
use loam_proto::{Ref, v1};

use super::Named;
use crate::{Client, client::Call, output::Format};

#[derive(Subcommand)]
pub(super) enum Lifecycle {
    /// Save an actor and free its room; the snapshot is durable when this returns
    #[command(subcommand)]
    Suspend(Target),
    /// Wake an actor without sending it a request
    #[command(subcommand)]
    Resume(Target),
    /// Take a crashed or running actor back to its last snapshot; what it did since is lost
    #[command(subcommand)]
    Revert(Target),
}

#[derive(Subcommand)]
pub(super) enum Target {
    /// The actor NAME in the atespace given with -a
    #[command(alias = "actors")]
    Actor(Named),
}

impl Lifecycle {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let wire = |named: Named| Some((&Ref::from(named)).into());
        let actor = match self {
            Self::Suspend(Target::Actor(named)) => Some(client.suspend(&named.into()).await?),
            Self::Resume(Target::Actor(named)) => {
                client
                    .control()
                    .resume_actor(v1::ResumeActorRequest { actor: wire(named) })
                    .await
                    .to("resume actor")?
                    .actor
            }
            Self::Revert(Target::Actor(named)) => {
                client
                    .control()
                    .revert_actor(v1::RevertActorRequest { actor: wire(named) })
                    .await
                    .to("revert actor")?
                    .actor
            }
        };
        format.one(&actor.unwrap_or_default())
    }
}
