use anyhow::Result;
use clap::Subcommand;
use loam_proto::{Name, Ref, v1};

use super::{
    arguments::{Guards, Named, unscoped},
    policy::{self, EgressOwner},
    worker::OneWorker,
};
use crate::{
    Client,
    client::Call,
    edit::Answer,
    output::{Format, print},
    progress::Progress,
};

/// Remove an atespace, a template, an actor, a tag, a policy or a worker
#[derive(Subcommand)]
pub(super) enum Delete {
    /// Remove an empty atespace
    #[command(alias = "atespaces")]
    Atespace { name: Name },
    /// Remove a template; actors made from it go on working
    #[command(aliases = ["actor-templates", "template", "templates"])]
    ActorTemplate(Named),
    /// Stop an actor and remove it, with all its state
    #[command(alias = "actors")]
    Actor(Named),
    /// Remove a tag; actors made from it go on working
    #[command(alias = "tags")]
    Tag(Named),
    /// Take all egress away from an actor
    #[command(alias = "egress-policies")]
    EgressPolicy {
        #[command(flatten)]
        owner: EgressOwner,
        #[command(flatten)]
        guards: Guards,
    },
    /// Withdraw all the roles in an atespace
    #[command(alias = "access-policies")]
    AccessPolicy {
        /// The atespace whose policy it is
        #[arg(short, long)]
        atespace: Name,
        #[command(flatten)]
        guards: Guards,
    },
    /// Remove the record of a worker that has stopped
    #[command(alias = "workers")]
    Worker(OneWorker),
}

/// JSON and YAML show the object as it was last stored.
async fn delete<M: prost::Name>(
    format: Format,
    kind: &str,
    which: &str,
    call: impl Future<Output = Answer<M>>,
) -> Result<()> {
    let deleted = Progress::new(format!("Deleting {kind} {which}")).during(call).await.to(&format!("delete {kind}"))?;
    format.message_or(&deleted, || print(&format!("{kind} {which} deleted")))
}

impl Delete {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let mut control = client.control();
        match self {
            Self::Atespace { name } => {
                let request = v1::DeleteAtespaceRequest { atespace: Some(unscoped(&name)), options: None };
                delete(format, "atespace", &name, control.delete_atespace(request)).await
            }
            Self::ActorTemplate(named) => {
                let name = &Ref::from(named);
                let request = v1::DeleteActorTemplateRequest { actor_template: Some(name.into()), options: None };
                delete(format, "actor template", &name.to_string(), control.delete_actor_template(request)).await
            }
            Self::Actor(named) => {
                let name = &Ref::from(named);
                let request = v1::DeleteActorRequest { actor: Some(name.into()), options: None };
                delete(format, "actor", &name.to_string(), control.delete_actor(request)).await
            }
            Self::Tag(named) => {
                let name = &Ref::from(named);
                let request = v1::DeleteTagRequest { tag: Some(name.into()), options: None };
                delete(format, "tag", &name.to_string(), control.delete_tag(request)).await
            }
            Self::EgressPolicy { owner, guards } => {
                let (name, options) = (policy::NAME.into(), Some(guards.into()));
                let request = v1::DeleteActorEgressPolicyRequest { actor: owner.actor(), name, options };
                let which = format!("of actor {}", owner.name());
                delete(format, "egress policy", &which, control.delete_actor_egress_policy(request)).await
            }
            Self::AccessPolicy { atespace, guards } => {
                let (name, options) = (policy::NAME.into(), Some(guards.into()));
                let request =
                    v1::DeleteAtespaceAccessPolicyRequest { atespace: Some(unscoped(&atespace)), name, options };
                let which = format!("of atespace {atespace}");
                delete(format, "access policy", &which, control.delete_atespace_access_policy(request)).await
            }
            Self::Worker(worker) => {
                let request = v1::DeleteWorkerRequest { worker: Some(worker.find(client).await?), options: None };
                delete(format, "worker", &worker.name, control.delete_worker(request)).await
            }
        }
    }
}
