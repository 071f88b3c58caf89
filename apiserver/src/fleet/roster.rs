//! Every server's copy of the list of workers. It is a hint: workers say if they have room, and the store says if an
//! epoch is revoked.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use loam_proto::{
    node::{Booking, Empty, RosterEntry, WorkerInfo, worker_client::WorkerClient},
    v1::WorkerResources,
};
use loam_statestore::Partition;
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use tokio::{sync::watch, time::timeout};
use tonic::Code;

use super::placement::{Needs, NoPlace, rank};
use crate::{
    Server,
    error::Result,
    model::{Actor, Blueprint, Claim, Duty, Proto, keys},
};

const REFRESH_EVERY: Duration = Duration::from_secs(1);
const RESERVE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_ASKED: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Worker {
    pub info: WorkerInfo,
    pub epoch: u64,
    pub allocated: WorkerResources,
    /// It has been told to stop.
    pub leaving: bool,
    pub duty: Duty,
    pub silent: bool,
    pub registered: SystemTime,
}

/// By epoch.
type Workers = Arc<BTreeMap<u64, Worker>>;

#[derive(Default)]
pub(crate) struct Roster {
    workers: watch::Sender<Workers>,
    /// When the reading of `workers` began. A slow one must not undo a later one.
    as_of: Mutex<Option<Instant>>,
}

impl Roster {
    pub fn has(&self, epoch: u64) -> bool {
        self.workers.borrow().contains_key(&epoch)
    }

    pub fn workers(&self) -> Workers {
        self.workers.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Workers> {
        self.workers.subscribe()
    }
}

impl From<RosterEntry> for Worker {
    fn from(entry: RosterEntry) -> Self {
        let latest = entry.latest.unwrap_or_default();
        Self {
            info: entry.info.unwrap_or_default(),
            epoch: latest.epoch,
            allocated: latest.allocated.unwrap_or_default(),
            leaving: latest.draining,
            duty: Duty::Available,
            silent: entry.silent,
            registered: SystemTime::UNIX_EPOCH + Duration::from_millis(entry.registered_unix_millis.unsigned_abs()),
        }
    }
}

impl Server {
    pub(crate) async fn follow_roster(&self) -> Infallible {
        loop {
            if let Ok(workers) = self.refresh_roster().await {
                let infos = workers.values().map(|worker| &worker.info);
                let peers: HashSet<_> = infos.flat_map(|info| info.worker.iter().chain(&info.agent)).collect();
                self.workers.retain(|peer| peers.contains(peer));
                self.agents.retain(|peer| peers.contains(peer));
            }
            tokio::time::sleep(REFRESH_EVERY).await;
        }
    }

    pub(crate) async fn refresh_roster(&self) -> Result<Workers> {
        let there =
            |mut leader: crate::leader::Client, _| async move { Ok(leader.get_roster(Empty {}).await?.into_inner()) };
        let (began, roster) =
            (Instant::now(), self.at_leader(Partition::SYSTEM, |_| async { self.leases.roster() }, there));
        let (roster, mut records) = tokio::try_join!(roster, self.worker_records())?;
        let as_told = |mut worker: Worker| {
            if let Some(record) = records.remove(&worker.info.id) {
                (worker.duty, worker.info.labels) = (record.duty, record.value.labels.unwrap_or(worker.info.labels));
            }
            (worker.epoch, worker)
        };
        let workers: Workers = Arc::new(roster.workers.into_iter().map(Worker::from).map(as_told).collect());
        let mut as_of = self.roster.as_of.lock();
        if *as_of < Some(began) {
            *as_of = Some(began);
            self.roster.workers.send_replace(workers.clone());
        }
        Ok(workers)
    }

    /// Has every server that places actors read the roster again. One that misses this does so within a second.
    pub(crate) async fn announce_roster(&self) {
        let others = self
            .records
            .other_leaders()
            .into_iter()
            .map(async |peer| crate::leader::Client::new(self.servers.to(&peer)).refresh_roster(Empty {}).await);
        let all = async { tokio::join!(self.refresh_roster(), futures::future::join_all(others)) };
        let _ = timeout(REFRESH_EVERY, all).await;
    }

    pub(crate) async fn is_revoked(&self, claim: &Claim) -> Result<bool> {
        let registration = self.records.get(&keys::worker(&claim.worker.id)).await?;
        Ok(registration.is_none_or(|registration| registration.revision != claim.id.epoch))
    }

    /// Resolves if the claim's epoch is revoked.
    pub(crate) async fn revocation(&self, claim: &Claim) {
        let mut roster = self.roster.subscribe();
        while self.roster.has(claim.id.epoch) || !self.is_revoked(claim).await.unwrap_or(false) {
            let _ = roster.changed().await;
        }
    }

    /// Books room for the actor on the best worker that has any, other than those `tried`.
    pub(crate) async fn reserve(&self, actor: &Actor, blueprint: &Blueprint, tried: &[String]) -> Result<Claim> {
        let snapshot = actor.state.snapshot.as_ref();
        let needs = Needs {
            labels: blueprint.selector().into_iter().chain(actor.selector.clone()).collect(),
            limits: blueprint.limits(),
            runtime: actor.memory(),
            near: snapshot.filter(|snapshot| snapshot.tag.is_none()).map(|snapshot| &snapshot.origin),
            avoid: tried,
        };
        let known = self.roster.workers();
        match self.ask_workers(&known, &needs, actor).await {
            Ok(claim) => Ok(claim),
            Err(_) => Ok(self.ask_workers(&self.refresh_roster().await?, &needs, actor).await?),
        }
    }

    async fn ask_workers(&self, workers: &Workers, needs: &Needs<'_>, actor: &Actor) -> Result<Claim, NoPlace> {
        let mut shuffled: Vec<_> = workers.values().collect();
        shuffled.shuffle(&mut rand::rng());
        let mut why = NoPlace::Unreachable;
        for worker in rank(shuffled, needs)?.into_iter().take(MAX_ASKED) {
            let mut client = WorkerClient::new(self.workers.to(&worker.info.worker.clone().unwrap_or_default()));
            let booking =
                Booking { epoch: worker.epoch, actor: Some((&actor.name).into()), limits: Some(needs.limits) };
            match timeout(RESERVE_TIMEOUT, client.reserve(booking)).await {
                Ok(Ok(id)) => {
                    return Ok(Claim { id: Proto(id.into_inner()), worker: Box::new(Proto(worker.info.clone())) });
                }
                Ok(Err(status)) if status.code() == Code::ResourceExhausted => why = NoPlace::Full,
                _ => {}
            }
        }
        Err(why)
    }
}
