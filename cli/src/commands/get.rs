use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use futures::future::try_join_all;
use loam_proto::{Name, Ref, v1};

use crate::{
    Client,
    client::{Call, all_pages},
    output::{Format, Resource},
};

/// Show or list atespaces, templates, actors or workers
#[derive(Subcommand)]
pub(super) enum Get {
    /// Show atespaces
    #[command(alias = "atespaces")]
    Atespace { names: Vec<Name> },
    /// Show templates; with -o yaml, also why a golden snapshot failed
    #[command(aliases = ["actor-templates", "template", "templates"])]
    ActorTemplate(Scope),
    /// Show actors; with -o yaml, also their snapshots and why one crashed
    #[command(alias = "actors")]
    Actor(Scope),
    /// Show workers, and how full they are
    #[command(alias = "workers")]
    Worker { names: Vec<String> },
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

    fn atespace(&self) -> String {
        self.atespace.as_deref().unwrap_or_default().to_owned()
    }
}

/// Shows those `named`, or with no names the whole `list`.
async fn show<N, R: Resource>(
    format: Format,
    named: &[N],
    get: impl AsyncFn(&N) -> Result<R>,
    list: impl Future<Output = Result<Vec<R>>>,
) -> Result<()> {
    match named {
        [] => format.list(&list.await?),
        [one] => format.one(&get(one).await?),
        several => format.list(&try_join_all(several.iter().map(|name| get(name))).await?),
    }
}

impl Get {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        match self {
            Self::Atespace { names } => {
                let get = async |name: &Name| {
                    let atespace = Some(v1::ObjectRef { name: name.to_string(), ..Default::default() });
                    client.control().get_atespace(v1::GetAtespaceRequest { atespace }).await.to("get atespace")
                };
                let list = all_pages(async |options| {
                    let page = client.control().list_atespaces(v1::ListAtespacesRequest { options }).await;
                    page.to("list atespaces").map(|page| (page.atespaces, page.next_page_token))
                });
                show(format, &names, get, list).await
            }
            Self::ActorTemplate(scope) => {
                let list = all_pages(async |options| {
                    let request = v1::ListActorTemplatesRequest { atespace: scope.atespace(), options };
                    let page = client.control().list_actor_templates(request).await;
                    page.to("list actor templates").map(|page| (page.actor_templates, page.next_page_token))
                });
                show(format, &scope.refs(), async |name| client.template(name).await, list).await
            }
            Self::Actor(scope) => {
                let list = all_pages(async |options| {
                    let page = client
                        .control()
                        .list_actors(v1::ListActorsRequest { atespace: scope.atespace(), options })
                        .await;
                    page.to("list actors").map(|page| (page.actors, page.next_page_token))
                });
                show(format, &scope.refs(), async |name| client.actor(name).await, list).await
            }
            Self::Worker { names } => {
                let mut workers = client.workers().await?;
                workers.sort_by(|a, b| a.worker_pod.cmp(&b.worker_pod));
                let get = async |name: &String| {
                    let found =
                        workers.iter().find(|worker| worker.worker_pod_uid == *name || worker.worker_pod == *name);
                    found.cloned().with_context(|| format!("worker {name} not found; `loam get worker` lists them"))
                };
                show(format, &names, get, async { Ok(workers.clone()) }).await
            }
        }
    }
}
