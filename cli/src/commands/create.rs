use anyhow::Result;
use clap::Subcommand;
use loam_proto::{Name, Ref, v1};

use super::{
    Common,
    arguments::{Labels, ManifestFile, Named, Relative, TagScope, metadata},
    policy::{AccessOwner, EgressOwner},
    template::Templates,
};
use crate::{client::Call, manifest, progress::Progress};

/// Make an atespace, a template, an actor, a tag or a policy
#[derive(Subcommand)]
pub(super) enum Create {
    /// Make an atespace: a tenant's space for templates and actors
    #[command(alias = "atespaces")]
    Atespace { name: Name },
    /// Make the templates of a manifest
    ///
    /// An image's tag is replaced by its digest: a name that `loam image import` was given, or else what its registry
    /// says. Loam then starts one actor from each template, waits for its probe and saves it. New actors start from this
    /// golden snapshot; those made before it is ready boot from the image.
    #[command(aliases = ["actor-templates", "template", "templates"])]
    ActorTemplate(Templates),
    /// Make an actor from a template; it sleeps until its first request
    #[command(alias = "actors")]
    Actor {
        #[command(flatten)]
        actor: Named,
        /// NAME in the same atespace, or ATESPACE/NAME
        #[arg(long)]
        template: Relative,
        /// Start from this tag of the template, not from its golden snapshot: NAME or ATESPACE/NAME
        #[arg(long)]
        tag: Option<Relative>,
        /// Run only on workers that have these labels
        #[arg(long, value_name = "KEY=VALUE,...")]
        worker_selector: Vec<Labels>,
    },
    /// Name a suspended actor's snapshot, so that new actors can start from it
    #[command(alias = "tags")]
    Tag {
        #[command(flatten)]
        tag: Named,
        /// The suspended actor, in the same atespace
        #[arg(long)]
        actor: Name,
        /// Who can use it
        #[arg(long, value_enum, ignore_case = true, default_value = "atespace")]
        scope: TagScope,
    },
    /// Say what an actor may reach
    #[command(alias = "egress-policies")]
    EgressPolicy {
        #[command(flatten)]
        owner: EgressOwner,
        #[command(flatten)]
        manifest: ManifestFile,
    },
    /// Say who has which role; `loam grant` does it for one member
    #[command(alias = "access-policies")]
    AccessPolicy {
        #[command(flatten)]
        owner: AccessOwner,
        #[command(flatten)]
        manifest: ManifestFile,
    },
}

impl Create {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (client, format) = (&common.client()?, common.output);
        match self {
            Self::Atespace { name } => format.one(&client.create_atespace(&name).await?),
            Self::ActorTemplate(templates) => templates.create(client, &common.imported()?, format).await,
            Self::Actor { actor, template, tag, worker_selector } => {
                let name = Ref::from(actor);
                let actor = Some(v1::Actor {
                    metadata: Some(metadata(&name)),
                    actor_template: Some(template.seen_from(&name.atespace)),
                    source_tag: tag.map(|tag| tag.seen_from(&name.atespace)),
                    worker_selector: Labels::selector(&worker_selector),
                    status: None,
                });
                format.one(&client.control().create_actor(v1::CreateActorRequest { actor }).await.to("create actor")?)
            }
            Self::Tag { tag, actor, scope } => {
                let name = Ref::from(tag);
                let source_actor = Some((&Ref { atespace: name.atespace.clone(), name: actor }).into());
                let tag = Some(v1::Tag {
                    metadata: Some(metadata(&name)),
                    source_actor,
                    scope: scope.number(),
                    status: None,
                });
                let create = async { client.control().create_tag(v1::CreateTagRequest { tag }).await.to("create tag") };
                format.one(&Progress::new(format!("Creating tag {name}")).during(create).await?)
            }
            Self::EgressPolicy { owner, manifest } => {
                let egress_policy = Some(owner.read(&manifest.file)?);
                let request = v1::CreateActorEgressPolicyRequest { actor: owner.actor(), egress_policy };
                owner.show(
                    format,
                    &client.control().create_actor_egress_policy(request).await.to("create egress policy")?,
                )
            }
            Self::AccessPolicy { owner, manifest } => {
                let policy = manifest::read(&manifest.file)?;
                owner.show(format, &owner.create(client, policy).await.to("create access policy")?)
            }
        }
    }
}
