use anyhow::Result;
use clap::{Args, Subcommand};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use loam_proto::{Name, Ref, v1};

use super::{
    arguments::unscoped,
    policy::{self, AccessOwner, EgressOwner},
    worker::Workers,
};
use crate::{
    Client,
    client::Call,
    lists::{self, Pages},
    output::{Format, Resource},
};

const GETS_IN_FLIGHT: usize = 32;

/// Show or list atespaces, templates, actors, tags, policies or workers
#[derive(Subcommand)]
pub(super) enum Get {
    /// Show atespaces
    #[command(alias = "atespaces")]
    Atespace {
        /// Without any, all are listed
        names: Vec<Name>,
    },
    /// Show templates; with -o yaml, also why a golden snapshot failed
    #[command(aliases = ["actor-templates", "template", "templates"])]
    ActorTemplate(Scope),
    /// Show actors; with -o yaml, also their snapshots and why one crashed
    #[command(alias = "actors")]
    Actor(Scope),
    /// Show tags: snapshots that new actors can start from
    #[command(alias = "tags")]
    Tag(Scope),
    /// Show an actor's egress policy; with -o yaml, also its rules
    #[command(alias = "egress-policies")]
    EgressPolicy(EgressOwner),
    /// Show who has which role
    #[command(alias = "access-policies")]
    AccessPolicy(AccessOwner),
    /// Show workers, and how full they are
    #[command(alias = "workers")]
    Worker(Workers),
}

#[derive(Args)]
pub(super) struct Scope {
    /// Without any, all are listed
    #[arg(requires = "atespace", conflicts_with = "all_atespaces")]
    names: Vec<Name>,
    /// The atespace to look in
    #[arg(short, long, required_unless_present = "all_atespaces")]
    atespace: Option<Name>,
    /// Look in every atespace
    #[arg(short = 'A', long, conflicts_with = "atespace")]
    all_atespaces: bool,
}

impl Scope {
    fn refs(&self) -> Vec<Ref> {
        let within = |atespace: &Name| {
            self.names.iter().map(|name| Ref { atespace: atespace.clone(), name: name.clone() }).collect()
        };
        self.atespace.as_ref().map(within).unwrap_or_default()
    }

    fn atespace(&self) -> &str {
        self.atespace.as_deref().unwrap_or_default()
    }
}

/// Shows those `named`, or with no names the whole `list`.
async fn show<N: Ord, R: Resource>(
    format: Format,
    named: &[N],
    get: impl AsyncFn(&N) -> Result<R>,
    list: impl Pages<R>,
) -> Result<()> {
    match named {
        [] => format.pages(list).await,
        [one] => format.one(&get(one).await?),
        several => {
            let gets = stream::iter(several.iter().sorted().dedup()).map(|name| get(name));
            format.list(&gets.buffered(GETS_IN_FLIGHT).try_collect::<Vec<_>>().await?)
        }
    }
}

impl Get {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        match self {
            Self::Atespace { names } => {
                let get = async |name: &Name| {
                    let request = v1::GetAtespaceRequest { atespace: Some(unscoped(name)) };
                    client.control().get_atespace(request).await.to("get atespace")
                };
                show(format, &names, get, lists::atespaces(client)).await
            }
            Self::ActorTemplate(scope) => {
                let get = async |name: &Ref| client.template(name).await;
                show(format, &scope.refs(), get, lists::templates(client, scope.atespace())).await
            }
            Self::Actor(scope) => {
                let get = async |name: &Ref| client.actor(name).await;
                show(format, &scope.refs(), get, lists::actors(client, scope.atespace())).await
            }
            Self::Tag(scope) => {
                let get = async |name: &Ref| {
                    client.control().get_tag(v1::GetTagRequest { tag: Some(name.into()) }).await.to("get tag")
                };
                show(format, &scope.refs(), get, lists::tags(client, scope.atespace())).await
            }
            Self::EgressPolicy(owner) => {
                let request = v1::GetActorEgressPolicyRequest { actor: owner.actor(), name: policy::NAME.into() };
                owner.show(format, &client.control().get_actor_egress_policy(request).await.to("get egress policy")?)
            }
            Self::AccessPolicy(owner) => owner.show(format, &owner.get(client).await.to("get access policy")?),
            Self::Worker(workers) => workers.show(client, format, |worker| worker).await,
        }
    }
}
