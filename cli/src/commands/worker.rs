//! Says which workers a command is about.

use anyhow::{Result, bail};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use loam_proto::{Name, v1};
use tonic::Code;

use super::arguments::unscoped;
use crate::{
    Client,
    client::Call,
    lists,
    output::{Format, Resource},
    selector::Selector,
};

const LOOKUPS_IN_FLIGHT: usize = 32;

#[derive(Args)]
pub(super) struct OneWorker {
    /// The worker's name, or its POD or NAMESPACE/POD
    pub name: String,
}

#[derive(Args)]
pub(super) struct Workers {
    /// Each a worker's name, or its POD or NAMESPACE/POD. Without any, all are listed
    names: Vec<String>,
    /// Only those in this namespace
    #[arg(short, long)]
    namespace: Option<Name>,
    /// Only those that host an actor of this atespace
    #[arg(short, long)]
    atespace: Option<Name>,
    /// Only those whose labels match, as in 'tier=gold,zone in (a,b),!spot'
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Only those that offer this class, such as gvisor
    #[arg(long, value_name = "CLASS")]
    sandbox_class: Option<String>,
}

fn name_of(worker: &v1::Worker) -> v1::ObjectRef {
    unscoped(worker.metadata.as_ref().map_or("", |metadata| &metadata.name))
}

/// A worker's own name is a uid, so people use its pod's.
async fn get(client: &Client, name: &str) -> Result<v1::Worker> {
    let answer = client.control().get_worker(v1::GetWorkerRequest { worker: Some(unscoped(name)) }).await;
    if answer.as_ref().is_err_and(|status| matches!(status.code(), Code::NotFound | Code::InvalidArgument)) {
        let mut found = client.workers().await?;
        found.retain(|worker| {
            name == worker.worker_pod || name == format!("{}/{}", worker.worker_namespace, worker.worker_pod)
        });
        if found.len() > 1 {
            let names = found.iter().map(|worker| name_of(worker).name).join(", ");
            bail!("several workers have the pod {name}; name one of {names}");
        }
        if let Some(worker) = found.pop() {
            return Ok(worker);
        }
    }
    answer.to("get worker")
}

impl OneWorker {
    pub async fn find(&self, client: &Client) -> Result<v1::ObjectRef> {
        Ok(name_of(&get(client, &self.name).await?))
    }
}

impl Workers {
    pub async fn show<R: Resource>(&self, client: &Client, format: Format, view: fn(v1::Worker) -> R) -> Result<()> {
        let viewed =
            async |workers| anyhow::Ok(self.filter(client, workers).await?.into_iter().map(view).collect_vec());
        if self.names.is_empty() {
            return format.pages(lists::workers(client).and_then(&viewed)).await;
        }
        let gets = stream::iter(&self.names).map(|name| get(client, name)).buffered(LOOKUPS_IN_FLIGHT);
        let mut named: Vec<_> = gets.try_collect().await?;
        named.sort_by_key(|worker| name_of(worker).name);
        named.dedup_by_key(|worker| name_of(worker).name);
        match &viewed(named).await?[..] {
            [only] if self.names.len() == 1 => format.one(only),
            several => format.list(several),
        }
    }

    async fn filter(&self, client: &Client, mut workers: Vec<v1::Worker>) -> Result<Vec<v1::Worker>> {
        workers.retain(|worker| self.describes(worker));
        let Some(atespace) = &self.atespace else { return Ok(workers) };
        let check = async |worker: v1::Worker| {
            let belongs =
                |hosted: &v1::ActorAssignment| hosted.actor.as_ref().is_some_and(|actor| actor.atespace == **atespace);
            let hosts =
                lists::assignments(client, name_of(&worker)).try_any(async |page| page.iter().any(belongs)).await?;
            anyhow::Ok(Vec::from_iter(hosts.then_some(worker)))
        };
        stream::iter(workers).map(check).buffered(LOOKUPS_IN_FLIGHT).try_concat().await
    }

    fn describes(&self, worker: &v1::Worker) -> bool {
        let mut classes = worker.status.iter().flat_map(|status| &status.sandbox_classes);
        self.namespace.as_deref().is_none_or(|namespace| namespace == worker.worker_namespace)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(&worker.labels))
            && self.sandbox_class.as_ref().is_none_or(|wanted| classes.any(|class| class.sandbox_class == *wanted))
    }
}
