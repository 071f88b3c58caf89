use std::sync::Arc;

use loam_proto::{Ref, v1};
use loam_statestore::{StoreError, Txn};

use super::{atespaces, view};
use crate::{
    Server,
    error::{Error, Result},
    lifecycle::{Intent, Performed},
    model::{Actor, Chore, Golden, Labels, Meta, Phase, State, Template, keys},
    records::{Stored, encode},
    validate,
};

impl Server {
    pub(super) async fn create_actor(&self, request: v1::CreateActorRequest) -> Result<v1::Actor> {
        let given = validate::required("actor", request.actor)?;
        let name = validate::scoped("actor.metadata", given.metadata.as_ref())?;
        let template = validate::scoped("actor.actor_template", given.actor_template.as_ref())?;
        let selector = validate::selector("actor.worker_selector", given.worker_selector.as_ref())?;
        if given.source_tag.is_some() {
            return Err(Error::Unsupported("source_tag"));
        }
        loop {
            let found = self.records.find(keys::template(&template)).await?;
            let missing =
                || format!("template {template} does not exist; `loam get actor-template -A` lists those that do");
            let found = found.ok_or_else(|| Error::Precondition(missing()))?;
            match self.create_from(&found, name.clone(), selector.clone()).await {
                Err(Error::Store(StoreError::Conflict(_))) => {}
                created => return Ok(view::actor(created?, self.bucket.url())),
            }
        }
    }

    /// A conflict means that something changed since it was read, and the creation should be tried again.
    pub(crate) async fn create_from(&self, template: &Stored<Template>, name: Ref, selector: Labels) -> Result<Actor> {
        let (atespace, template_uid) = (&name.atespace, template.meta.uid);
        let seed = if let Golden::Ready { snapshot, .. } = &template.golden { Some(snapshot) } else { None };
        let state = State {
            phase: Phase::Suspended,
            snapshot: seed.map(|seed| (**seed).clone()),
            generation: seed.is_some().into(),
        };
        let actor = Actor {
            name: name.clone(),
            meta: Meta::fresh(),
            template: template.name.clone(),
            template_uid,
            selector,
            state,
        };

        let (key, blueprint) = (keys::actor(&name), keys::blueprint(atespace, template_uid));
        let mut txn = Txn::new(atespace).if_present(&keys::atespace(atespace)).if_absent(&key);
        txn = txn.put(&key, encode(&actor)).put(&keys::blueprint_use(atespace, template_uid, &name.name), "");
        txn = match self.records.get(&blueprint).await? {
            Some(_) => txn.if_present(&blueprint),
            None => txn.put(&blueprint, encode(&template.blueprint)),
        };

        let lender = &template.name.atespace;
        let borrow = |txn: Txn| {
            let hold = seed.map(|seed| keys::hold(lender, seed.id, Some(actor.meta.uid)));
            hold.iter().fold(txn.if_unchanged(&template.key, template.revision), |txn, hold| txn.put(hold, ""))
        };
        if lender == atespace {
            txn = borrow(txn);
        } else if let Some(seed) = seed {
            // The hold comes first, with a chore that takes it back if the actor does not follow. That chore writes the
            // fence before it decides, so the actor cannot follow after all.
            let fence = keys::fence(atespace);
            txn = txn.if_unchanged(&fence, self.records.get(&fence).await?.map_or(0, |fence| fence.revision));
            let check = Chore::CheckHold { snapshot: seed.clone(), actor: name.clone(), uid: actor.meta.uid };
            self.records.commit(check.add_to(borrow(Txn::new(lender)), lender)).await?;
        }

        match self.records.commit(txn).await {
            Ok(_) => Ok(actor),
            Err(StoreError::Conflict(0)) => Err(atespaces::missing(atespace)),
            Err(StoreError::Conflict(1)) => Err(Error::AlreadyExists("actor", name.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn get_actor(&self, request: v1::GetActorRequest) -> Result<v1::Actor> {
        let name = validate::scoped("actor", request.actor.as_ref())?;
        Ok(view::actor(self.actor(&name).await?.value, self.bucket.url()))
    }

    pub(super) async fn list_actors(&self, request: v1::ListActorsRequest) -> Result<v1::ListActorsResponse> {
        let (records, next_page_token) = self.list(keys::ACTORS, &request.atespace, request.options).await?;
        let actors = records.into_iter().map(|actor| view::actor(actor.value, self.bucket.url())).collect();
        Ok(v1::ListActorsResponse { actors, next_page_token })
    }

    pub(super) async fn resume_actor(
        self: &Arc<Self>,
        request: v1::ResumeActorRequest,
    ) -> Result<v1::ResumeActorResponse> {
        let (actor, resumed) = self.ask(request.actor, Intent::Resume).await?;
        Ok(v1::ResumeActorResponse { actor: Some(actor), resumed })
    }

    /// Every suspend is durable when it returns, which keeps the promises of both modes.
    pub(super) async fn suspend_actor(
        self: &Arc<Self>,
        request: v1::SuspendActorRequest,
    ) -> Result<v1::SuspendActorResponse> {
        Ok(v1::SuspendActorResponse { actor: Some(self.ask(request.actor, Intent::Suspend).await?.0) })
    }

    pub(super) async fn revert_actor(
        self: &Arc<Self>,
        request: v1::RevertActorRequest,
    ) -> Result<v1::RevertActorResponse> {
        let reverted = self.revert(&validate::scoped("actor", request.actor.as_ref())?).await?;
        Ok(v1::RevertActorResponse { actor: Some(view::actor(reverted, self.bucket.url())) })
    }

    pub(super) async fn delete_actor(self: &Arc<Self>, request: v1::DeleteActorRequest) -> Result<v1::Actor> {
        let name = validate::scoped("actor", request.actor.as_ref())?;
        let expected = validate::expected(request.options)?;
        Ok(view::actor(self.delete(&name, expected).await?, self.bucket.url()))
    }

    async fn ask(self: &Arc<Self>, actor: Option<v1::ObjectRef>, intent: Intent) -> Result<(v1::Actor, bool)> {
        let Performed { actor, changed } = self.perform(&validate::scoped("actor", actor.as_ref())?, intent).await?;
        Ok((view::actor(actor, self.bucket.url()), changed))
    }
}
