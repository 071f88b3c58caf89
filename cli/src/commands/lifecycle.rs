use anyhow::Result;
use clap::Subcommand;
use futures::{StreamExt, TryStreamExt, stream};
use loam_proto::{Name, Ref, v1};

use super::Named;
use crate::{
    Client,
    client::Call,
    output::{Format, print},
};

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
    Revert(Reverted),
}

#[derive(Subcommand)]
pub(super) enum Target {
    /// The actor NAME in the atespace given with -a
    #[command(alias = "actors")]
    Actor(Named),
}

#[derive(Subcommand)]
pub(super) enum Reverted {
    /// The actor NAME, or all that have crashed
    #[command(alias = "actors")]
    Actor {
        #[arg(required_unless_present = "all_crashed", requires = "atespace", conflicts_with_all = ["all_crashed", "all_atespaces"])]
        name: Option<Name>,
        /// The atespace to look in
        #[arg(short, long, required_unless_present = "all_atespaces")]
        atespace: Option<Name>,
        /// Look in every atespace
        #[arg(short = 'A', long, conflicts_with = "atespace")]
        all_atespaces: bool,
        /// Every crashed actor, as after a restore from a backup
        #[arg(long)]
        all_crashed: bool,
    },
}

const REVERTS_IN_FLIGHT: usize = 64;

async fn revert(client: &Client, actor: v1::ObjectRef) -> Result<Option<v1::Actor>> {
    Ok(client.control().revert_actor(v1::RevertActorRequest { actor: Some(actor) }).await.to("revert actor")?.actor)
}

/// A page at a time, as there may be millions.
async fn revert_crashed(client: &Client, atespace: &str) -> Result<()> {
    let (mut page_token, mut count) = (String::new(), 0);
    loop {
        let request = v1::ListActorsRequest {
            atespace: atespace.into(),
            options: Some(v1::ListOptions { page_size: 0, page_token }),
        };
        let page = client.control().list_actors(request).await.to("list actors")?;
        let crashed = page
            .actors
            .into_iter()
            .filter(|actor| actor.status.as_ref().is_some_and(|s| s.state() == v1::ActorState::Crashed));
        let names =
            crashed.flat_map(|actor| actor.metadata).map(|m| v1::ObjectRef { atespace: m.atespace, name: m.name });
        count += stream::iter(names)
            .map(|name| revert(client, name))
            .buffer_unordered(REVERTS_IN_FLIGHT)
            .try_collect::<Vec<_>>()
            .await?
            .len();
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return print(&format!("actors reverted: {count}"));
        }
    }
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
            Self::Revert(Reverted::Actor { name: Some(name), atespace: Some(atespace), .. }) => {
                revert(client, (&Ref { atespace, name }).into()).await?
            }
            Self::Revert(Reverted::Actor { atespace, .. }) => {
                return revert_crashed(client, atespace.as_deref().unwrap_or_default()).await;
            }
        };
        format.one(&actor.unwrap_or_default())
    }
}
