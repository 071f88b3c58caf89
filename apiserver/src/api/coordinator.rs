//! The calls of Loam's own roles. A call from another server has been passed on already, and is served here.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use loam_identity::{Caller, Role, caller};
use loam_proto::{
    node::{
        Admission, Empty, Encoded, Lease, Renewal, Report, Roster, Route, Standing, WorkerInfo,
        coordinator_server::Coordinator, report::Condition,
    },
    v1::ObjectRef,
};
use loam_statestore::Partition;
use tonic::{Code, Request, Response, Status};

use super::{Answer, answer, gate::Visit};
use crate::{
    Server,
    access::Demand,
    error::{Error, Result},
    leader::Client,
    lifecycle::Intent,
    model::{Duty, Grade, Proto, WorkerRecord, keys},
    records::{decode, encode},
    validate,
};

impl Server {
    /// Has the keeper of the leases answer a worker's call.
    async fn at_keeper<M: Clone, T, H, R>(
        &self,
        request: Request<M>,
        here: impl Fn(M) -> H,
        there: impl Fn(Client, M) -> R,
    ) -> Answer<T>
    where
        H: Future<Output = Result<T>>,
        R: Future<Output = Answer<T>>,
    {
        let passed_on = caller(&request, &[Role::Worker, Role::Server])?.role == Role::Server;
        let message = request.into_inner();
        if passed_on {
            return answer(here(message).await);
        }
        let there = |leader, _| {
            let call = there(leader, message.clone());
            async { Ok(call.await?.into_inner()) }
        };
        answer(self.at_leader(Partition::SYSTEM, |_| here(message.clone()), there).await)
    }

    async fn stands(self: &Arc<Self>, worker: &str, report: Report) -> Result<bool> {
        let (name, claim) = (validate::scoped("actor", report.actor.as_ref())?, report.claim.unwrap_or_default());
        let found = self.records.find::<crate::model::Actor>(keys::actor(&name)).await?;
        match found.as_ref().and_then(|actor| actor.state.phase.claim()).filter(|held| *held.id == claim) {
            None => return Ok(false),
            Some(held) if held.worker_name() != worker => {
                return Err(Status::permission_denied("a worker reports only on the actors that it hosts").into());
            }
            Some(_) => {}
        }
        let actor = match report.condition {
            None => return Ok(true),
            Some(Condition::Died(cause)) => {
                self.perform(&name, Intent::Bury(Proto(claim), cause)).await.map(|done| done.actor)
            }
            Some(Condition::Leaving(_)) => {
                self.perform(&name, Intent::Evict(Proto(claim))).await.map(|done| done.actor)
            }
        };
        match actor {
            Ok(actor) => Ok(actor.state.phase.holds(claim)),
            Err(error) if error.code() == Code::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Tells a worker with its lease what the API has been told about it.
    fn with_orders(&self, lease: Lease) -> Lease {
        let drain = self.roster.workers().get(&lease.epoch).is_some_and(|worker| worker.duty == Duty::Draining);
        Lease { drain, ..lease }
    }

    async fn check_registration(&self, sender: &loam_identity::Principal, info: &WorkerInfo) -> Result<()> {
        validate::name("id", &info.id)?;
        let record = self.records.find::<WorkerRecord>(keys::worker_record(&info.id)).await?;
        let own_name = info.worker.as_ref().is_some_and(|worker| worker.name == *sender.name);
        if !own_name || record.is_some_and(|record| record.fixed.worker_pod != *sender.name) {
            return Err(Status::permission_denied("a worker registers under the name on its certificate").into());
        }
        Ok(())
    }
}

/// A server that passes the call on vouches for its sender.
fn signed(mut request: Request<Renewal>) -> Result<Request<Renewal>, Status> {
    let sender = caller(&request, &[Role::Worker, Role::Server])?.clone();
    if sender.role == Role::Worker {
        request.get_mut().sender = sender.name.to_string();
    }
    Ok(request)
}

#[tonic::async_trait]
impl Coordinator for Server {
    async fn register(self: Arc<Self>, request: Request<WorkerInfo>) -> Answer<Lease> {
        let principal = caller(&request, &[Role::Worker, Role::Server])?;
        if principal.role == Role::Worker {
            self.check_registration(principal, request.get_ref()).await?;
        }
        let there = |mut leader: Client, info| async move { leader.register(info).await };
        self.at_keeper(request, |info| self.leases.register(info), there).await
    }

    async fn renew(self: Arc<Self>, request: Request<Renewal>) -> Answer<Lease> {
        let there = |mut leader: Client, renewal| async move { leader.renew(renewal).await };
        let lease = self.at_keeper(signed(request)?, |renewal| self.leases.renew(renewal), there).await?;
        Ok(lease.map(|lease| self.with_orders(lease)))
    }

    async fn leave(self: Arc<Self>, request: Request<Renewal>) -> Answer<Empty> {
        let leases = &self.leases;
        let here = |renewal| async move { leases.leave(&renewal).await.map(|()| Empty {}) };
        self.at_keeper(signed(request)?, here, |mut leader: Client, renewal| async move { leader.leave(renewal).await })
            .await
    }

    async fn review(self: Arc<Self>, request: Request<Report>) -> Answer<Standing> {
        let worker = caller(&request, &[Role::Worker])?.name.clone();
        answer(self.stands(&worker, request.into_inner()).await.map(|current| Standing { current }))
    }

    async fn wake(self: Arc<Self>, request: Request<ObjectRef>) -> Answer<Route> {
        caller(&request, &[Role::Router])?;
        let name = validate::scoped("actor", Some(request.get_ref())).map_err(Error::from)?;
        let woken = Server::perform(&self, &name, Intent::Resume).await?;
        if let Some(visit) = request.extensions().get::<Visit>().filter(|_| woken.changed) {
            self.audit.record(&visit.event("Wake", &name.to_string()), None);
        }
        let phase = woken.actor.state.phase;
        phase.claim().map(|claim| Response::new(claim.route())).ok_or_else(|| Status::aborted("the actor did not wake"))
    }

    async fn admit(self: Arc<Self>, request: Request<Admission>) -> Answer<Empty> {
        caller(&request, &[Role::Router])?;
        let Admission { atespace, user, issued_unix_seconds } = request.into_inner();
        let issued = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(issued_unix_seconds));
        let keyring = self.trust.recent().await?;
        if issued.is_none_or(|issued| keyring.is_revoked(&user, issued)) {
            return Err(Status::permission_denied(format!("the certificate of {user} has been revoked")));
        }
        let demand = Demand::within(validate::name("atespace", &atespace).map_err(Error::from)?, Grade::Editor);
        answer(self.authorize(&Caller::User(user.into()), "call_actors", &demand).await.map(|()| Empty {}))
    }

    async fn refresh_roster(self: Arc<Self>, request: Request<Empty>) -> Answer<Empty> {
        caller(&request, &[Role::Server])?;
        answer(Server::refresh_roster(&self).await.map(|_| Empty {}))
    }

    async fn get_roster(self: Arc<Self>, request: Request<Empty>) -> Answer<Roster> {
        caller(&request, &[Role::Server])?;
        answer(self.leases.roster())
    }

    async fn perform(self: Arc<Self>, request: Request<Encoded>) -> Answer<Encoded> {
        caller(&request, &[Role::Server])?;
        let performed = self.perform_here(decode(&request.get_ref().bytes)?).await?;
        Ok(Response::new(Encoded { bytes: encode(&performed) }))
    }

    async fn ring(self: Arc<Self>, request: Request<Empty>) -> Answer<Empty> {
        caller(&request, &[Role::Server])?;
        self.chore_bell.notify_one();
        Ok(Response::new(Empty {}))
    }
}
