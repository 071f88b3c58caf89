//! Carries out what [`super::step`] decides: asks nodes, writes records, and goes on until the actor is at rest.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use loam_proto::{
    Ref, chain,
    node::{
        Encoded, ReopenOrder, SaveOrder, StoredSnapshot, WakeOrder, agent_client::AgentClient, verdict::Verdict,
        worker_client::WorkerClient,
    },
};
use loam_snapshot::{Bundle, BundleKey};
use loam_statestore::{StoreError, Txn};
use tonic::{Status, transport::Channel};
use uuid::Uuid;

use super::{
    Errand, Intent, Performed, rewrite,
    step::{self, Change, Event, Plan, Step},
};
use crate::{
    Server,
    error::{Error, Result},
    model::{Actor, Blueprint, Claim, Expected, Phase, Proto, Snapshot, State, Then, keys},
    records::{Stored, decode, encode},
};

/// A resume that fails for the platform's reasons is tried on this many workers.
const MAX_PLACEMENTS: usize = 3;
const RETRY_AFTER: Duration = Duration::from_millis(100);

impl Server {
    /// Has the leader of the actor's range do what `intent` asks.
    pub(crate) async fn perform(self: &Arc<Self>, actor: &Ref, intent: Intent) -> Result<Performed> {
        let errand = |repeated| Errand { actor: actor.clone(), intent: intent.clone(), repeated };
        let here = |repeated| self.perform_here(errand(repeated));
        let there = |mut leader: crate::leader::Client, repeated| {
            let bytes = encode(&errand(repeated));
            async move { decode(&leader.perform(Encoded { bytes }).await?.get_ref().bytes) }
        };
        self.at_leader((&actor.atespace).into(), here, there).await
    }

    /// The work goes on to its end even if the caller stops waiting.
    pub(crate) async fn perform_here(self: &Arc<Self>, errand: Errand) -> Result<Performed> {
        let server = self.clone();
        let work = tokio::spawn(async move { server.turns.take(&errand.actor, Drive::run(&server, &errand)).await });
        work.await.map_err(|panic| Status::internal(panic.to_string()))?
    }

    pub(crate) async fn revert(self: &Arc<Self>, name: &Ref) -> Result<Actor> {
        Ok(self.perform(name, step::revert(&self.actor(name).await?.state)?).await?.actor)
    }

    /// Deletes the actor that has this name now, and never a later one.
    pub(crate) async fn delete(self: &Arc<Self>, name: &Ref, expected: Expected) -> Result<Actor> {
        let seen = self.actor(name).await?.value;
        expected.check(&seen.meta)?;
        Ok(self.perform(name, Intent::Delete(Box::new(seen), expected)).await?.actor)
    }

    pub(crate) async fn actor(&self, name: &Ref) -> Result<Stored<Actor>> {
        self.records.find(keys::actor(name)).await?.ok_or_else(|| Error::NotFound("actor", name.to_string()))
    }

    pub(crate) async fn blueprint(&self, actor: &Actor) -> Result<Blueprint> {
        let found = self.records.find(keys::blueprint(&actor.name.atespace, actor.template_uid)).await?;
        // It goes only after the last actor that used it.
        found.map(|stored| stored.value).ok_or_else(|| Error::NotFound("actor", actor.name.to_string()))
    }

    fn agent_of(&self, claim: &Claim) -> AgentClient<Channel> {
        AgentClient::new(self.agents.to(&claim.worker.agent.clone().unwrap_or_default()))
    }

    fn worker_of(&self, claim: &Claim) -> WorkerClient<Channel> {
        WorkerClient::new(self.workers.to(&claim.worker.worker.clone().unwrap_or_default()))
    }

    /// Frees the room of a claim that no record names. If this is lost, the worker finds out by asking.
    fn dismiss(&self, claim: &Claim) -> impl Future<Output = ()> + use<> {
        let (mut worker, id) = (self.worker_of(claim), *claim.id);
        async move { drop(tokio::time::timeout(Duration::from_secs(1), worker.stop(id)).await) }
    }
}

fn is_deleting(actor: &Actor) -> bool {
    matches!(actor.state.phase, Phase::Stopping(_, Then::Delete))
}

/// One errand's progress.
struct Drive<'s> {
    server: &'s Server,
    actor: Stored<Actor>,
    blueprint: Option<Blueprint>,
    changed: bool,
    /// The first write for the errand's own intent has been made.
    begun: bool,
    /// Why the last step failed.
    setback: Option<Error>,
    /// The workers on which the resume has failed.
    tried: Vec<String>,
}

impl<'s> Drive<'s> {
    async fn run(server: &'s Server, errand: &Errand) -> Result<Performed> {
        let found = server.records.find::<Actor>(keys::actor(&errand.actor)).await?;
        let actor = match (&errand.intent, found) {
            // The earlier attempt passed the guards, and may have raised the version since.
            (Intent::Delete(seen, _), Some(found))
                if found.meta.uid == seen.meta.uid && errand.repeated && is_deleting(&found) =>
            {
                found
            }
            (Intent::Delete(seen, expected), Some(found)) if found.meta.uid == seen.meta.uid => {
                expected.check(&found.meta).map(|()| found)?
            }
            (Intent::Delete(seen, _), _) if errand.repeated => {
                return Ok(Performed { actor: (**seen).clone(), changed: true });
            }
            (Intent::Delete(..), _) | (_, None) => return Err(Error::NotFound("actor", errand.actor.to_string())),
            (_, Some(found)) => found,
        };
        let mut drive =
            Self { server, actor, blueprint: None, changed: false, begun: false, setback: None, tried: vec![] };
        loop {
            let busy = drive.work_in_progress().await?;
            let beginning = busy.is_none();
            let change = match busy {
                Some(Change::None) => {
                    tokio::time::sleep(RETRY_AFTER).await;
                    drive.reload().await?;
                    continue;
                }
                Some(change) => change,
                None => drive.begin(errand).await?,
            };
            let state = match change {
                Change::None => break,
                Change::To(state) => Some(*state),
                Change::Erase => None,
            };
            let erasing = state.is_none();
            let written = if beginning { drive.write(state).await } else { drive.write_outcome(state).await };
            match written {
                Ok(()) if !erasing => drive.begun |= beginning,
                Ok(()) if matches!(errand.intent, Intent::Delete(..)) => break,
                Ok(()) => return Err(Error::NotFound("actor", errand.actor.to_string())),
                Err(Error::Store(StoreError::Conflict(_))) => {
                    drive.reload().await?;
                    if let (Intent::Delete(_, expected), true) = (&errand.intent, beginning) {
                        expected.check(&drive.actor.meta)?;
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Performed { actor: drive.actor.value, changed: drive.changed })
    }

    /// Takes the next step of what is under way, if anything is.
    async fn work_in_progress(&mut self) -> Result<Option<Change>> {
        let (server, state) = (self.server, self.actor.state.clone());
        let event = match (step::next_step(&state), &state.phase) {
            (Some((claim, step)), _) => tokio::select! {
                event = self.ask_node(claim, step) => event?,
                () = server.revocation(claim) => Event::Revoked,
            },
            (None, Phase::Running(claim)) if !server.roster.has(claim.id.epoch) && server.is_revoked(claim).await? => {
                Event::Revoked
            }
            (None, _) => return Ok(None),
        };
        Ok(Some(step::advance(&state, event, SystemTime::now())))
    }

    async fn ask_node(&mut self, claim: &Claim, step: Step<'_>) -> Result<Event> {
        let (server, route) = (self.server, Some(claim.route()));
        let answer = match step {
            Step::Start => {
                let memory = self.actor.memory().is_some();
                let snapshot =
                    self.actor.state.snapshot.as_ref().map(|saved| StoredSnapshot { memory, ..saved.into() });
                let template = Some(self.blueprint().await?.spec.0.clone());
                server.agent_of(claim).wake(WakeOrder { route, template, snapshot }).await
            }
            Step::Save(pending) => {
                let order = SaveOrder { route, snapshot: Some(pending.into()), generation: pending.generation };
                server.agent_of(claim).save(order).await
            }
            Step::Reopen => {
                let order = ReopenOrder { claim: Some(*claim.id), generation: self.actor.state.generation };
                server.worker_of(claim).reopen(order).await
            }
            Step::Stop => server.worker_of(claim).stop(*claim.id).await,
        };
        Ok(match answer.map(|verdict| verdict.into_inner().verdict) {
            Ok(Some(Verdict::Done(_))) => Event::Done,
            Ok(Some(Verdict::Gone(_))) => Event::Gone,
            Ok(Some(Verdict::Died(cause))) => Event::Died(cause),
            Ok(None) => Event::Failed,
            Err(status) => {
                if matches!(step, Step::Start | Step::Save(_)) {
                    let (actor, worker) = (&self.actor.name, claim.worker_name());
                    tracing::warn!(%actor, worker, error = chain(&status), "a step failed");
                    self.setback = Some(status.into());
                }
                Event::Failed
            }
        })
    }

    /// The first change for the errand, given that the actor is at rest. `Change::None` if the errand is done.
    async fn begin(&mut self, errand: &Errand) -> Result<Change> {
        let state = self.actor.state.clone();
        Ok(match step::plan(&state, &errand.intent, SystemTime::now())? {
            Plan::Change(change) => change,
            Plan::Place => step::claimed(&state, self.place().await?),
            Plan::Suspend(_) if self.begun && self.setback.is_some() => return Err(self.give_up()),
            Plan::Suspend(claim) => step::suspending(&state, claim, self.name_snapshot(claim).await?),
        })
    }

    async fn place(&mut self) -> Result<Claim> {
        if self.tried.len() == MAX_PLACEMENTS {
            return Err(self.give_up());
        }
        let blueprint = self.blueprint().await?.clone();
        if let Some(feature) = blueprint.unsupported() {
            return Err(Error::Unsupported(feature));
        }
        let placed = self.server.reserve(&self.actor, &blueprint, &self.tried).await;
        // Why the resume failed on a worker says more than that there is no other.
        let claim = placed.map_err(|nowhere| self.setback.take().unwrap_or(nowhere))?;
        self.tried.push(claim.worker.id.clone());
        Ok(claim)
    }

    fn give_up(&mut self) -> Error {
        self.setback.take().unwrap_or_else(|| Status::unavailable("the actor's workers keep being lost").into())
    }

    async fn name_snapshot(&mut self, claim: &Claim) -> Result<Snapshot> {
        let (id, cluster) = (Uuid::new_v4(), self.server.records.cluster_id());
        let own = format!(
            "{cluster:016x}/atespaces/{}/actors/{}/snapshots/{id}",
            self.actor.name.atespace, self.actor.meta.uid
        );
        let blueprint = self.blueprint().await?;
        let prefix = if blueprint.location.is_empty() { own } else { format!("{}/{own}", blueprint.location) };
        let memory = claim.worker.runtime.clone().filter(|_| blueprint.keeps_memory()).map(Proto);
        let bundle = Bundle { prefix, key: BundleKey::generate() };
        Ok(Snapshot {
            id,
            generation: 0,
            cluster,
            bundle,
            memory,
            origin: claim.origin(),
            template: self.actor.template_uid,
            tag: None,
            lender: None,
        })
    }

    async fn blueprint(&mut self) -> Result<&Blueprint> {
        let blueprint = match self.blueprint.take() {
            Some(known) => known,
            None => self.server.blueprint(&self.actor).await?,
        };
        Ok(self.blueprint.insert(blueprint))
    }

    /// Writes what a node has said. An update that has come between is no reason to ask the node again.
    async fn write_outcome(&mut self, state: Option<State>) -> Result<()> {
        loop {
            let (before, written) = (self.actor.state.clone(), self.write(state.clone()).await);
            if !matches!(written, Err(Error::Store(StoreError::Conflict(_)))) {
                return written;
            }
            self.reload().await?;
            if self.actor.state != before {
                return written;
            }
        }
    }

    async fn write(&mut self, state: Option<State>) -> Result<()> {
        let (server, old) = (self.server, &self.actor);
        let meta = old.meta.bumped(SystemTime::now());
        let new = state.map(|state| Actor { state, meta, ..old.value.clone() });
        let written = server.records.commit(rewrite(Txn::new(&old.name.atespace), old, new.as_ref())).await;

        let phase = new.as_ref().map(|new| &new.state.phase);
        match (&old.state.phase, phase, &written) {
            (Phase::Suspending(claim, _), Some(Phase::Suspended), Ok(_)) => server.dismiss(claim).await,
            (
                Phase::Suspended,
                Some(Phase::Resuming(claim)),
                Err(StoreError::Conflict(_) | StoreError::Unavailable),
            ) => {
                // The worker is not to blame.
                self.tried.pop();
                server.dismiss(claim).await;
            }
            _ => {}
        }
        let revision = written?;
        if phase.is_none() || matches!(old.state.phase, Phase::Suspending(..)) {
            server.chore_bell.notify_one();
        }
        let state = phase.map_or("DELETED", |phase| crate::api::state_of(phase).as_str_name());
        tracing::info!(actor = %old.name, state, "actor state changed");
        self.changed = true;
        if let Some(new) = new {
            (self.actor.value, self.actor.revision) = (new, revision);
        }
        Ok(())
    }

    async fn reload(&mut self) -> Result<()> {
        let current = self.server.actor(&self.actor.name).await?;
        if current.meta.uid != self.actor.meta.uid {
            return Err(Error::NotFound("actor", current.name.to_string()));
        }
        self.blueprint.take_if(|_| current.template_uid != self.actor.template_uid);
        self.actor = current;
        Ok(())
    }
}
