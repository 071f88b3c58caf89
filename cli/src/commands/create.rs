use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Subcommand;
use itertools::Itertools;
use loam_proto::{Name, Ref, v1};

use super::{Named, label};
use crate::{Client, manifest, output::Format};

/// Make an atespace, a template or an actor
#[derive(Subcommand)]
pub(super) enum Create {
    /// Make an atespace: a tenant's space for templates and actors
    #[command(alias = "atespaces")]
    Atespace { name: Name },
    /// Make a template from a manifest
    ///
    /// Loam then starts one actor from it, waits for its probe and saves it. New actors start from this golden snapshot;
    /// those made before it is ready boot from the image.
    #[command(aliases = ["actor-templates", "template", "templates"])]
    ActorTemplate {
        /// A YAML or JSON manifest, or - for standard input
        #[arg(short, long, value_name = "FILE")]
        file: PathBuf,
        /// Return only when the golden snapshot is made, or with the reason why it cannot be
        #[arg(long)]
        wait: bool,
    },
    /// Make an actor from a template; it sleeps until its first request
    #[command(alias = "actors")]
    Actor {
        #[command(flatten)]
        actor: Named,
        /// NAME in the same atespace, or ATESPACE/NAME
        #[arg(long)]
        template: String,
        /// Run only on workers that have these labels
        #[arg(long, value_name = "KEY=VALUE", value_parser = label, value_delimiter = ',')]
        worker_selector: Vec<(String, String)>,
    },
}

impl Create {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        match self {
            Self::Atespace { name } => format.one(&client.create_atespace(&name).await?),
            Self::ActorTemplate { file, wait } => format.one(&template(client, manifest::read(&file)?, wait).await?),
            Self::Actor { actor, template, worker_selector } => {
                let actor = Ref::from(actor);
                let full = if template.contains('/') { template } else { format!("{}/{template}", actor.atespace) };
                let template = full.parse().map_err(|error| anyhow::anyhow!("--template is not valid: {error}"))?;
                let selector = v1::Selector { match_labels: worker_selector.into_iter().collect() };
                let selector = Some(selector).filter(|selector| !selector.match_labels.is_empty());
                format.one(&client.create_actor(&actor, &template, selector).await?)
            }
        }
    }
}

async fn template(client: &Client, template: v1::ActorTemplate, wait: bool) -> Result<v1::ActorTemplate> {
    // Workers may be about to come, so the server takes such a template. The user should still know.
    if let Some(problem) = misfit(&template, client.workers().await?) {
        if wait {
            bail!(problem);
        }
        eprintln!("Warning: {problem}");
    }
    let created = client.create_template(template).await?;
    if wait { client.wait_for_golden(created).await } else { Ok(created) }
}

/// Why none of the present workers could run the template's actors.
fn misfit(template: &v1::ActorTemplate, mut workers: Vec<v1::Worker>) -> Option<String> {
    let wanted = template.worker_selector.clone().unwrap_or_default().match_labels;
    workers.retain(|worker| wanted.iter().all(|(key, value)| worker.labels.get(key) == Some(value)));
    let needs = v1::WorkerResources::default().with(&template.resources.and_then(|all| all.limits).unwrap_or_default());
    let fits = |worker: &v1::Worker| {
        worker.status.as_ref().and_then(|status| status.capacity).is_some_and(|room| needs.fits_in(&room))
    };
    let labels = wanted.iter().map(|(key, value)| format!("{key}={value}")).join(",");
    match &workers[..] {
        [] if wanted.is_empty() => Some("there are no workers, so this template's actors cannot run; start one".into()),
        [] => Some(format!(
            "no worker has the labels {labels}, so this template's actors cannot run; \
             start one that has (`loam up --worker-label {labels}`), or change its workerSelector"
        )),
        _ if workers.iter().any(fits) => None,
        _ => Some("its limits exceed the capacity of every worker; lower them to what `loam get worker` shows".into()),
    }
}
