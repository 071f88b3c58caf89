//! Makes the templates of a manifest. All that the client can check is checked for all of them before one is made.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use itertools::Itertools;
use loam_proto::{Ref, v1};

use super::arguments::ManifestFile;
use crate::{
    Client,
    client::has_golden,
    goal::{self, Goal},
    images::{self, Imported},
    manifest,
    output::{Format, note},
};

#[derive(Args)]
pub(super) struct Templates {
    #[command(flatten)]
    manifest: ManifestFile,
    /// Return only when the golden snapshot is made, or with the reason why it cannot be
    #[arg(long)]
    wait: bool,
}

impl Templates {
    pub async fn create(self, client: &Client, imported: &Imported, format: Format) -> Result<()> {
        let mut templates: Vec<v1::ActorTemplate> = manifest::read_all(&self.manifest.file)?;
        if let Some(twice) = templates.iter().map(called).duplicates().next() {
            bail!("the manifest has template {twice} twice");
        }
        images::pin(&mut templates, imported).await?;
        self.check_fit(client, &templates).await?;

        let (count, mut created) = (templates.len(), Vec::new());
        for template in templates {
            let name = called(&template);
            match client.create_template(template).await {
                Ok(template) => created.push(template),
                Err(error) if count == 1 => return Err(error),
                Err(error) if created.is_empty() => bail!("{error} (template {name}; none was created)"),
                Err(error) => {
                    bail!("{error} (template {name}; created before it: {})", created.iter().map(called).join(", "))
                }
            }
        }
        for template in created.iter_mut().filter(|template| self.wait && has_golden(template)) {
            let name: Ref = called(template).parse()?;
            *template = goal::wait(client, &name, Goal::In(()), Duration::MAX).await?.unwrap_or_default();
        }
        if let [only] = &created[..] { format.one(only) } else { format.list(&created) }
    }

    /// Workers may be about to come, so the server takes a template that fits none. The user should still know.
    async fn check_fit(&self, client: &Client, templates: &[v1::ActorTemplate]) -> Result<()> {
        // A tenant may not list workers. Any other failure will show again in the next call.
        let Ok(workers) = client.workers().await else { return Ok(()) };
        for template in templates {
            let Some(problem) = misfit(template, &workers) else { continue };
            let problem = anyhow!("template {}: {problem}", called(template));
            if self.wait {
                return Err(problem);
            }
            note(&format!("Warning: {problem}"));
        }
        Ok(())
    }
}

fn called(template: &v1::ActorTemplate) -> String {
    let metadata = template.metadata.clone().unwrap_or_default();
    format!("{}/{}", metadata.atespace, metadata.name)
}

/// Why none of the present workers could run the template's actors.
fn misfit(template: &v1::ActorTemplate, workers: &[v1::Worker]) -> Option<String> {
    let wanted = template.worker_selector.clone().unwrap_or_default().match_labels;
    let is_selected = |worker: &&v1::Worker| wanted.iter().all(|(key, value)| worker.labels.get(key) == Some(value));
    let workers = workers.iter().filter(is_selected).collect_vec();
    let needs = v1::WorkerResources::default().with(&template.resources.and_then(|all| all.limits).unwrap_or_default());
    let fits = |worker: &&v1::Worker| {
        worker.status.as_ref().and_then(|status| status.capacity).is_some_and(|room| needs.fits_in(&room))
    };
    let labels = wanted.iter().map(|(key, value)| format!("{key}={value}")).join(",");
    match &workers[..] {
        [] if wanted.is_empty() => Some("there are no workers, so its actors cannot run; start one".into()),
        [] => Some(format!(
            "no worker has the labels {labels}, so its actors cannot run; \
             start one that has (`loam up --worker-label {labels}`), or change its workerSelector"
        )),
        _ if workers.iter().any(fits) => None,
        _ => Some("its limits exceed the capacity of every worker; lower them to what `loam get worker` shows".into()),
    }
}
