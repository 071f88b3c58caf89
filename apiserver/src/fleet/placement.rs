//! Which workers to ask for room, and in what order.

use itertools::Itertools;
use loam_proto::v1::{ActorSandboxRuntime, Resources, WorkerResources};

use super::roster::Worker;
use crate::model::{Duty, Origin};

pub(super) struct Needs<'a> {
    /// The template's and the actor's. A key that they give different values can match no worker.
    pub labels: Vec<(String, String)>,
    pub limits: Resources,
    /// The runtime that saved the memory to be restored.
    pub runtime: Option<&'a ActorSandboxRuntime>,
    pub near: Option<&'a Origin>,
    /// Worker ids.
    pub avoid: &'a [String],
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum NoPlace {
    #[error("no worker has room for the actor: none is available; start one")]
    NoWorkers,
    #[error("no worker has room for the actor: none has the labels {0}; start one that has, or change the selector")]
    NoMatch(String),
    #[error("no worker has room for the actor: all that match are full; suspend another actor, or add a worker")]
    Full,
    #[error(
        "the actor's limits exceed the whole capacity of every matching worker; lower them, or add a larger worker"
    )]
    TooLarge,
    #[error("the actor's memory was saved by a runtime that no matching worker has ({0}); start a worker with it")]
    OtherRuntime(String),
    #[error("no matching worker answers")]
    Unreachable,
}

/// The workers that could host the actor, best first. `workers` must come in random order.
pub(super) fn rank<'w>(mut workers: Vec<&'w Worker>, needs: &Needs<'_>) -> Result<Vec<&'w Worker>, NoPlace> {
    let mut keep = |wanted: &dyn Fn(&Worker) -> bool| {
        workers.retain(|worker| wanted(worker));
        !workers.is_empty()
    };
    if !keep(&|worker| !worker.leaving && worker.duty == Duty::Available) {
        return Err(NoPlace::NoWorkers);
    }
    if !keep(&|worker| needs.labels.iter().all(|(key, value)| worker.info.labels.get(key) == Some(value))) {
        return Err(NoPlace::NoMatch(needs.labels.iter().map(|(key, value)| format!("{key}={value}")).join(",")));
    }
    if !keep(&|worker| WorkerResources::default().with(&needs.limits).fits_in(&capacity(worker))) {
        return Err(NoPlace::TooLarge);
    }
    if let Some(runtime) = needs.runtime
        && !keep(&|worker| worker.info.runtime.as_ref() == Some(runtime))
    {
        let facts = runtime.version.iter().flat_map(|version| &version.attributes);
        return Err(NoPlace::OtherRuntime(facts.map(|fact| format!("{} {}", fact.key, fact.value)).join(", ")));
    }
    if !keep(&|worker| !needs.avoid.contains(&worker.info.id)) {
        return Err(NoPlace::Unreachable);
    }

    workers.sort_by_key(|worker| standing(worker, needs));
    // The less loaded of two at random. The least loaded of all would draw every wake until the roster is next read.
    if let [first, second, ..] = &mut workers[..]
        && standing(first, needs) == standing(second, needs)
        && load(second) < load(first)
    {
        std::mem::swap(first, second);
    }
    Ok(workers)
}

fn capacity(worker: &Worker) -> WorkerResources {
    worker.info.capacity.unwrap_or_default()
}

/// Lower is better, the first reason weighing most.
fn standing(worker: &Worker, needs: &Needs<'_>) -> [bool; 4] {
    let seems_full = !worker.allocated.with(&needs.limits).fits_in(&capacity(worker));
    // It has no sandbox ready any more, and whatever ended it may do so again.
    let restarted = needs.near.is_some_and(|near| near.worker == worker.info.id && near.epoch != worker.epoch);
    let has_copy = needs.near.zip(worker.info.agent.as_ref()).is_some_and(|(near, agent)| near.node == agent.name);
    [worker.silent, seems_full, restarted, !has_copy]
}

/// The fullest of its three resources, in thousandths.
fn load(worker: &Worker) -> i128 {
    let (used, all) = (worker.allocated, capacity(worker));
    let share = |used: i64, all: i64| i128::from(used) * 1000 / i128::from(all.max(1));
    let actors = share(used.actors.into(), all.actors.into());
    actors.max(share(used.cpu_millicores, all.cpu_millicores)).max(share(used.memory_bytes, all.memory_bytes))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use loam_proto::node::{Peer, WorkerInfo};

    use super::*;

    const LIMITS: Resources = Resources { cpu_millicores: 100, memory_bytes: 100 };

    /// Has room for four actors, and hosts `actors`.
    fn worker(id: &str, actors: i32) -> Worker {
        let info = WorkerInfo {
            id: id.into(),
            agent: Some(Peer { name: format!("node-{id}"), ..Default::default() }),
            labels: [("name".into(), id.into())].into(),
            capacity: Some(WorkerResources { cpu_millicores: 400, memory_bytes: 1000, actors: 10 }),
            ..Default::default()
        };
        let allocated = (0..actors).fold(WorkerResources::default(), |sum, _| sum.with(&LIMITS));
        Worker {
            info,
            epoch: 1,
            allocated,
            leaving: false,
            duty: Duty::Available,
            silent: false,
            registered: SystemTime::UNIX_EPOCH,
        }
    }

    fn needs() -> Needs<'static> {
        Needs { labels: vec![], limits: LIMITS, runtime: None, near: None, avoid: &[] }
    }

    fn order(workers: &[Worker], needs: &Needs<'_>) -> Result<String, NoPlace> {
        Ok(rank(workers.iter().collect(), needs)?.iter().map(|worker| &worker.info.id).join(""))
    }

    #[test]
    fn the_less_loaded_of_two_comes_first_and_a_full_or_silent_worker_last() {
        let silent = Worker { silent: true, ..worker("s", 0) };
        assert_eq!(order(&[silent, worker("f", 4), worker("a", 2), worker("b", 1)], &needs()).unwrap(), "bafs");
    }

    #[test]
    fn the_node_with_the_snapshot_comes_first_unless_its_worker_has_restarted() {
        let workers = [worker("a", 0), worker("b", 3)];
        let origin = |epoch| Origin { node: "node-b".into(), worker: "b".into(), epoch };
        assert_eq!(order(&workers, &Needs { near: Some(&origin(1)), ..needs() }).unwrap(), "ba");
        assert_eq!(order(&workers, &Needs { near: Some(&origin(0)), ..needs() }).unwrap(), "ab");
    }

    #[test]
    fn each_reason_for_finding_nobody_is_told_apart() {
        let workers = [worker("a", 0), worker("b", 0)];
        let named = |names: &[&str]| Needs {
            labels: names.iter().map(|n| ("name".into(), n.to_string())).collect(),
            ..needs()
        };
        let large = Needs { limits: Resources { cpu_millicores: 401, ..LIMITS }, ..needs() };
        let runtime = ActorSandboxRuntime::default();
        assert_eq!(order(&[], &needs()), Err(NoPlace::NoWorkers));
        assert_eq!(order(&workers, &named(&["b"])).unwrap(), "b");
        assert_eq!(order(&workers, &named(&["a", "b"])), Err(NoPlace::NoMatch("name=a,name=b".into())));
        assert_eq!(order(&workers, &large), Err(NoPlace::TooLarge));
        assert!(matches!(
            order(&workers, &Needs { runtime: Some(&runtime), ..needs() }),
            Err(NoPlace::OtherRuntime(_))
        ));
    }
}
