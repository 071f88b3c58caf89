use anyhow::Result;
use clap::{ArgGroup, Subcommand};
use loam_proto::{Ref, v1};

use super::{
    arguments::{Labels, ManifestFile, Named, Relative, TagScope},
    policy::{AccessOwner, EgressOwner, require_guards},
    worker::OneWorker,
};
use crate::{Client, client::Call, edit::edit, manifest, output::Format};

/// Change an actor, a tag, a policy or a worker's labels
#[derive(Subcommand)]
pub(super) enum Update {
    /// Give an actor another template or selector
    #[command(alias = "actors", group = ArgGroup::new("change").required(true).multiple(true))]
    Actor {
        #[command(flatten)]
        actor: Named,
        /// NAME or ATESPACE/NAME. The actor must be suspended; it keeps its volumes, and boots afresh
        #[arg(long, group = "change")]
        template: Option<Relative>,
        /// From its next wake, run only on workers that have these labels; "" for any worker
        #[arg(long, group = "change", value_name = "KEY=VALUE,...")]
        worker_selector: Option<Vec<Labels>>,
    },
    /// Publish a tag, or take it back
    #[command(alias = "tags")]
    Tag {
        #[command(flatten)]
        tag: Named,
        /// Who can use it
        #[arg(long, value_enum, ignore_case = true)]
        scope: TagScope,
    },
    /// Replace an actor's egress policy with an edited copy from `get -o yaml`
    #[command(alias = "egress-policies")]
    EgressPolicy {
        #[command(flatten)]
        owner: EgressOwner,
        #[command(flatten)]
        manifest: ManifestFile,
    },
    /// Replace an access policy with an edited copy from `get -o yaml`
    #[command(alias = "access-policies")]
    AccessPolicy {
        #[command(flatten)]
        owner: AccessOwner,
        #[command(flatten)]
        manifest: ManifestFile,
    },
    /// Replace a worker's labels
    #[command(alias = "workers")]
    Worker {
        #[command(flatten)]
        worker: OneWorker,
        /// All that it is to have; "" for none
        #[arg(long, required = true, value_name = "KEY=VALUE,...")]
        labels: Vec<Labels>,
    },
}

impl Update {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        match self {
            Self::Actor { actor, template, worker_selector } => {
                let name = &Ref::from(actor);
                let attempt = async || {
                    let request = v1::GetActorRequest { actor: Some(name.into()) };
                    let mut actor = client.control().get_actor(request).await?.into_inner();
                    if let Some(template) = &template {
                        actor.actor_template = Some(template.seen_from(&name.atespace));
                    }
                    if let Some(labels) = &worker_selector {
                        actor.worker_selector = Labels::selector(labels);
                    }
                    client.control().update_actor(v1::UpdateActorRequest { actor: Some(actor) }).await
                };
                format.one(&edit(attempt).await.to("update actor")?)
            }
            Self::Tag { tag, scope } => {
                let request = v1::GetTagRequest { tag: Some(tag.into()) };
                let attempt = async || {
                    let tag = v1::Tag {
                        scope: scope.number(),
                        ..client.control().get_tag(request.clone()).await?.into_inner()
                    };
                    client.control().update_tag(v1::UpdateTagRequest { tag: Some(tag) }).await
                };
                format.one(&edit(attempt).await.to("update tag")?)
            }
            Self::EgressPolicy { owner, manifest } => {
                let policy = owner.read(&manifest.file)?;
                require_guards(policy.metadata.as_ref())?;
                let request = v1::UpdateActorEgressPolicyRequest { actor: owner.actor(), egress_policy: Some(policy) };
                owner.show(
                    format,
                    &client.control().update_actor_egress_policy(request).await.to("update egress policy")?,
                )
            }
            Self::AccessPolicy { owner, manifest } => {
                let policy: v1::AccessPolicy = manifest::read(&manifest.file)?;
                require_guards(policy.metadata.as_ref())?;
                owner.show(format, &owner.update(client, policy).await.to("update access policy")?)
            }
            Self::Worker { worker, labels } => {
                let request = v1::GetWorkerRequest { worker: Some(worker.find(client).await?) };
                let attempt = async || {
                    let stored = client.control().get_worker(request.clone()).await?.into_inner();
                    let worker = Some(v1::Worker { labels: Labels::joined(&labels), ..stored });
                    client.control().update_worker(v1::UpdateWorkerRequest { worker }).await
                };
                format.one(&edit(attempt).await.to("update worker")?)
            }
        }
    }
}
