//! The calls of Loam's own roles. A call from another server has been passed on already, and is served here.

use std::sync::Arc;

use loam_identity::{Role, caller};
use loam_proto::{
    node::{
        Empty, Encoded, Lease, Renewal, Report, Roster, Route, Standing, WorkerInfo, coordinator_server::Coordinator,
        report::Condition,
    },
    v1::ObjectRef,
};
use loam_statestore::Partition;
use tonic::{Code, Request, Response, Status};

use super::{Answer, answer};
use crate::{
    Server,
    error::{Error, Result},
    leader::Client,
    lifecycle::Intent,
    model::Proto,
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

    async fn stands(self: &Arc<Self>, report: Report) -> Result<bool> {
        let (name, claim) = (validate::scoped("actor", report.actor.as_ref())?, report.claim.unwrap_or_default());
        let actor = match report.condition {
            None => self.actor(&name).await.map(|stored| stored.value),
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
}

#[tonic::async_trait]
impl Coordinator for Server {
    async fn register(self: Arc<Self>, request: Request<WorkerInfo>) -> Answer<Lease> {
        let principal = caller(&request, &[Role::Worker, Role::Server])?;
        let own_name = request.get_ref().worker.as_ref().is_some_and(|worker| worker.name == *principal.name);
        if principal.role == Role::Worker && !own_name {
            return Err(Status::permission_denied("a worker registers under the name on its certificate"));
        }
        let there = |mut leader: Client, info| async move { leader.register(info).await };
        self.at_keeper(request, |info| self.leases.register(info), there).await
    }

    async fn renew(self: Arc<Self>, request: Request<Renewal>) -> Answer<Lease> {
        let there = |mut leader: Client, renewal| async move { leader.renew(renewal).await };
        self.at_keeper(request, |renewal| self.leases.renew(renewal), there).await
    }

    async fn leave(self: Arc<Self>, request: Request<Renewal>) -> Answer<Empty> {
        let leases = &self.leases;
        let here = |renewal| async move { leases.leave(&renewal).await.map(|()| Empty {}) };
        self.at_keeper(request, here, |mut leader: Client, renewal| async move { leader.leave(renewal).await }).await
    }

    async fn review(self: Arc<Self>, request: Request<Report>) -> Answer<Standing> {
        caller(&request, &[Role::Worker])?;
        answer(self.stands(request.into_inner()).await.map(|current| Standing { current }))
    }

    async fn wake(self: Arc<Self>, request: Request<ObjectRef>) -> Answer<Route> {
        caller(&request, &[Role::Router])?;
        let name = validate::scoped("actor", Some(request.get_ref())).map_err(Error::from)?;
        let phase = Server::perform(&self, &name, Intent::Resume).await?.actor.state.phase;
        phase.claim().map(|claim| Response::new(claim.route())).ok_or_else(|| Status::aborted("the actor did not wake"))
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
