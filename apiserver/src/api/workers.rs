//! Workers register by themselves. The API shows them, and keeps what it is told about them.

use std::{collections::BTreeMap, pin::pin, time::SystemTime};

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use itertools::Itertools;
use loam_proto::{Name, v1};
use loam_statestore::{Bounds, Partition, Span, StoreError, Txn};

use super::{page, view};
use crate::{
    Server,
    error::{Error, Result, again_on_conflict},
    fleet::Worker,
    model::{Actor, Duty, Meta, Proto, WorkerRecord, keys},
    records::{Stored, encode},
    validate,
};

/// A page of assignments ends after this many claims of the whole cluster, however few are the worker's.
const CLAIMS_PER_PAGE: usize = 20_000;

/// One worker: its record, or what stands in for one, and its registration if it holds a lease.
struct Known {
    record: Stored<WorkerRecord>,
    live: Option<Worker>,
}

impl Known {
    fn show(self) -> v1::Worker {
        view::worker(&self.record.key.name, self.record.value, self.live)
    }

    fn of(record: Option<Stored<WorkerRecord>>, live: Option<Worker>) -> Option<Self> {
        let stand_in = |live: &Worker| {
            let (uid, at) = (live.info.id.parse().unwrap_or_default(), live.registered);
            let meta = Meta { uid, version: 1, created: at, updated: at };
            let value =
                WorkerRecord { meta, fixed: Proto(view::fixed(&live.info)), labels: None, duty: Duty::Available };
            Stored { key: keys::worker_record(&live.info.id), revision: 0, value }
        };
        Some(Self { record: record.or_else(|| live.as_ref().map(stand_in))?, live })
    }
}

impl Server {
    pub(super) async fn create_worker(&self, request: v1::CreateWorkerRequest) -> Result<v1::Worker> {
        let (name, fixed, labels) = validate::worker(validate::required("worker", request.worker)?)?;
        let taken = || Error::AlreadyExists("worker", name.to_string());
        if self.find_worker(&name).await?.is_some() {
            return Err(taken());
        }
        let (key, labels) = (keys::worker_record(&name), Some(labels).filter(|labels| !labels.is_empty()));
        let record = WorkerRecord { meta: Meta::fresh(), fixed: Proto(fixed), labels, duty: Duty::Unavailable };
        match self.records.commit(Txn::new(Partition::SYSTEM).if_absent(&key).put(&key, encode(&record))).await {
            Err(StoreError::Conflict(_)) => Err(taken()),
            written => Ok(written.map(|_| view::worker(&name, record, None))?),
        }
    }

    pub(super) async fn get_worker(&self, request: v1::GetWorkerRequest) -> Result<v1::Worker> {
        Ok(self.worker(&validate::unscoped("worker", request.worker.as_ref())?).await?.show())
    }

    pub(super) async fn list_workers(&self, request: v1::ListWorkersRequest) -> Result<v1::ListWorkersResponse> {
        let (size, after) = page::options(request.options)?;
        let mut all = BTreeMap::<String, (Option<_>, Option<_>)>::new();
        for worker in self.refresh_roster().await?.values() {
            all.entry(worker.info.id.clone()).or_default().1 = Some(worker.clone());
        }
        for (name, record) in self.worker_records().await? {
            all.entry(name).or_default().0 = Some(record);
        }
        let rest = all.into_iter().filter(|(name, _)| *name > after);
        let mut rest = rest.filter_map(|(_, (record, live))| Known::of(record, live));
        let page = rest.by_ref().take(size as usize).collect_vec();
        let next_page_token = rest.next().and(page.last()).map(|last| last.record.key.name.clone()).unwrap_or_default();
        Ok(v1::ListWorkersResponse { workers: page.into_iter().map(Known::show).collect(), next_page_token })
    }

    pub(super) async fn update_worker(&self, request: v1::UpdateWorkerRequest) -> Result<v1::Worker> {
        let given = validate::required("worker", request.worker)?;
        let expected = validate::guards("worker.metadata", given.metadata.as_ref())?;
        let (name, fixed, labels) = validate::worker(given)?;
        self.change_worker(&name, |record| {
            expected.check(&record.meta)?;
            validate::same_worker(&record.fixed, &fixed)?;
            record.labels = Some(labels.clone());
            Ok(true)
        })
        .await
    }

    pub(super) async fn drain_worker(&self, request: v1::DrainWorkerRequest) -> Result<v1::DrainWorkerResponse> {
        Ok(v1::DrainWorkerResponse { worker: Some(self.set_duty(request.worker, Duty::Draining).await?) })
    }

    pub(super) async fn mark_worker_available(
        &self,
        request: v1::MarkWorkerAvailableRequest,
    ) -> Result<v1::MarkWorkerAvailableResponse> {
        Ok(v1::MarkWorkerAvailableResponse { worker: Some(self.set_duty(request.worker, Duty::Available).await?) })
    }

    pub(super) async fn mark_worker_unavailable(
        &self,
        request: v1::MarkWorkerUnavailableRequest,
    ) -> Result<v1::MarkWorkerUnavailableResponse> {
        Ok(v1::MarkWorkerUnavailableResponse { worker: Some(self.set_duty(request.worker, Duty::Unavailable).await?) })
    }

    /// It ends no lease, since the worker's actors could still be running. A drained worker that runs on starts afresh.
    pub(super) async fn delete_worker(&self, request: v1::DeleteWorkerRequest) -> Result<v1::Worker> {
        let (name, expected) =
            (validate::unscoped("worker", request.worker.as_ref())?, validate::expected(request.options)?);
        again_on_conflict(|| async {
            let known = self.worker(&name).await?;
            expected.check(&known.record.meta)?;
            if known.live.as_ref().is_some_and(|live| known.record.duty != Duty::Draining || live.allocated.actors > 0)
            {
                return Err(Error::Precondition(format!(
                    "worker {name} is running and not drained; drain it, or stop it"
                )));
            }
            self.records.commit(known.record.removed()).await?;
            Ok(known.show())
        })
        .await
    }

    pub(super) async fn list_worker_actor_assignments(
        &self,
        request: v1::ListWorkerActorAssignmentsRequest,
    ) -> Result<v1::ListWorkerActorAssignmentsResponse> {
        let name = validate::unscoped("worker", request.worker.as_ref())?;
        let (size, token) = page::options(request.options)?;
        let span = page::after(Span::within(keys::CLAIMS, &Bounds::atespaces()), keys::CLAIMS, &token)?;
        let Some(Worker { epoch, .. }) = self.worker(&name).await?.live else { return Ok(Default::default()) };

        let (mut hosted, mut next_page_token) = (Vec::new(), String::new());
        let mut claims = pin!(self.records.all::<u64>(span).enumerate());
        while let Some((seen, claim)) = claims.next().await {
            let claim = claim?;
            hosted.extend(keys::name_in(&claim.key).filter(|_| *claim == epoch));
            if hosted.len() == size as usize || seen == CLAIMS_PER_PAGE {
                next_page_token = page::token(&claim.key);
                break;
            }
        }
        let assignment = async |name| {
            let actor = self.records.find::<Actor>(keys::actor(name)).await?;
            let on_it = |actor: &Stored<Actor>| actor.state.phase.claim().is_some_and(|claim| claim.id.epoch == epoch);
            let Some(actor) = actor.filter(on_it) else { return Ok(None) };
            match self.blueprint(&actor).await {
                Err(Error::NotFound(..)) => Ok(None),
                found => found.map(|blueprint| Some(view::hosting(&actor, blueprint.limits()))),
            }
        };
        let actor_assignments = try_join_all(hosted.iter().map(assignment)).await?.into_iter().flatten().collect();
        Ok(v1::ListWorkerActorAssignmentsResponse { actor_assignments, next_page_token })
    }

    async fn set_duty(&self, worker: Option<v1::ObjectRef>, duty: Duty) -> Result<v1::Worker> {
        let name = validate::unscoped("worker", worker.as_ref())?;
        self.change_worker(&name, |record| match std::mem::replace(&mut record.duty, duty) {
            Duty::Draining if duty != Duty::Draining => {
                Err(Error::Precondition(format!("worker {name} is draining, which is final")))
            }
            before => Ok(before != duty),
        })
        .await
    }

    /// `change` says whether it changed anything. The next placement, by any server, follows it.
    async fn change_worker(
        &self,
        name: &Name,
        change: impl Fn(&mut WorkerRecord) -> Result<bool>,
    ) -> Result<v1::Worker> {
        let changed = again_on_conflict(|| async {
            let mut known = self.worker(name).await?;
            if change(&mut known.record.value)? {
                known.record.value.meta = known.record.meta.bumped(SystemTime::now());
                self.records.commit(known.record.replaced_by(&known.record.value)).await?;
            }
            Ok(known.show())
        });
        let shown = changed.await?;
        self.announce_roster().await;
        Ok(shown)
    }

    async fn find_worker(&self, name: &Name) -> Result<Option<Known>> {
        let (record, roster) = tokio::try_join!(self.records.find(keys::worker_record(name)), self.refresh_roster())?;
        Ok(Known::of(record, roster.values().find(|worker| worker.info.id == **name).cloned()))
    }

    async fn worker(&self, name: &Name) -> Result<Known> {
        self.find_worker(name).await?.ok_or_else(|| Error::NotFound("worker", name.to_string()))
    }

    pub(crate) async fn worker_records(&self) -> Result<BTreeMap<String, Stored<WorkerRecord>>> {
        let records = self.records.all(Span::prefixed(&keys::worker_record("")));
        records.map_ok(|record: Stored<_>| (record.key.name.clone(), record)).try_collect().await
    }
}
