use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use futures::{StreamExt, TryStreamExt, stream};
use loam_proto::{Name, Ref, v1};

use super::arguments::Named;
use crate::{
    Client,
    client::Call,
    lists,
    output::{Format, print},
    progress::Progress,
};

#[derive(Subcommand)]
pub(super) enum Lifecycle {
    /// Save an actor and free its room; the snapshot is durable when this returns
    #[command(subcommand)]
    Suspend(Suspended),
    /// Wake an actor without sending it a request
    #[command(subcommand)]
    Resume(Resumed),
    /// Take a crashed or running actor back to its last snapshot; what it did since is lost
    #[command(subcommand)]
    Revert(Reverted),
}

#[derive(Subcommand)]
pub(super) enum Suspended {
    /// The actor NAME in the atespace given with -a
    #[command(alias = "actors")]
    Actor {
        #[command(flatten)]
        actor: Named,
        /// Whether to insist on waiting for the upload
        #[arg(long, value_enum, ignore_case = true, default_value = "sync")]
        mode: Mode,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Mode {
    /// Return when the snapshot is durable
    Sync,
    /// Allow an earlier return; Loam's server still waits until the snapshot is durable
    Async,
}

#[derive(Subcommand)]
pub(super) enum Resumed {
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
    let (progress, mut count) = (Progress::new("Reverting crashed actors"), 0);
    let revert_all = async {
        let mut pages = std::pin::pin!(lists::actors(client, atespace));
        while let Some(mut page) = pages.try_next().await? {
            page.retain(|actor| actor.status.as_ref().is_some_and(|status| status.state() == v1::ActorState::Crashed));
            let names = page.into_iter().flat_map(|actor| actor.metadata);
            let reverts = names.map(|m| revert(client, v1::ObjectRef { atespace: m.atespace, name: m.name }));
            count += stream::iter(reverts).buffer_unordered(REVERTS_IN_FLIGHT).try_collect::<Vec<_>>().await?.len();
            progress.say(format!("Reverting crashed actors: {count} so far"));
        }
        anyhow::Ok(())
    };
    progress.during(revert_all).await?;
    print(&format!("actors reverted: {count}"))
}

impl Lifecycle {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let mut control = client.control();
        let progress = |doing: &str, name: &Ref| Progress::new(format!("{doing} actor {name}"));
        let actor = match self {
            Self::Suspend(Suspended::Actor { actor, mode }) => {
                let name = &Ref::from(actor);
                let mode = match mode {
                    Mode::Sync => v1::DurabilityMode::Synchronous,
                    Mode::Async => v1::DurabilityMode::Asynchronous,
                };
                let options = Some(v1::SuspendOptions { mode: mode.into() });
                let call = control.suspend_actor(v1::SuspendActorRequest { actor: Some(name.into()), options });
                progress("Suspending", name).during(call).await.to("suspend actor")?.actor
            }
            Self::Resume(Resumed::Actor(actor)) => {
                let name = &Ref::from(actor);
                let call = control.resume_actor(v1::ResumeActorRequest { actor: Some(name.into()) });
                progress("Resuming", name).during(call).await.to("resume actor")?.actor
            }
            Self::Revert(Reverted::Actor { name: Some(name), atespace: Some(atespace), .. }) => {
                let name = &Ref { atespace, name };
                progress("Reverting", name).during(revert(client, name.into())).await?
            }
            Self::Revert(Reverted::Actor { atespace, .. }) => {
                return revert_crashed(client, atespace.as_deref().unwrap_or_default()).await;
            }
        };
        format.one(&actor.unwrap_or_default())
    }
}
