use std::{sync::Arc, time::SystemTime};

use loam_proto::{Ref, v1};
use loam_statestore::{StoreError, Txn};

use super::{atespaces, view};
use crate::{
    Server,
    error::{Error, Result, again_on_conflict},
    lifecycle::{Intent, Performed, rewrite},
    model::{Actor, Blueprint, Egress, Golden, Labels, Meta, Phase, Proto, Snapshot, State, Tag, Template, Then, keys},
    records::{Stored, encode},
    sharing::{Holder, Kind},
    validate::{self, Violations},
};

/// What a caller may say of an actor.
pub(crate) struct Wish {
    pub name: Ref,
    pub template: Ref,
    pub selector: Labels,
    pub source_tag: Option<Ref>,
}

impl Wish {
    fn of(given: &v1::Actor) -> Result<Self, Violations> {
        Ok(Self {
            name: validate::scoped("actor.metadata", given.metadata.as_ref())?,
            template: validate::scoped("actor.actor_template", given.actor_template.as_ref())?,
            selector: validate::selector("actor.worker_selector", given.worker_selector.as_ref())?,
            source_tag: given
                .source_tag
                .as_ref()
                .map(|tag| validate::scoped("actor.source_tag", Some(tag)))
                .transpose()?,
        })
    }
}

impl Server {
    pub(super) async fn create_actor(&self, request: v1::CreateActorRequest) -> Result<v1::Actor> {
        let wish = Wish::of(&validate::required("actor", request.actor)?)?;
        let created = again_on_conflict(|| async {
            self.create_from(&self.template_to_use(&wish.template).await?, &wish, None).await
        });
        Ok(view::actor(created.await?, self.bucket.url()))
    }

    async fn template_to_use(&self, name: &Ref) -> Result<Stored<Template>> {
        let missing = || format!("template {name} does not exist; `loam get actor-template -A` lists those that do");
        self.records.find(keys::template(name)).await?.ok_or_else(|| Error::Precondition(missing()))
    }

    /// A conflict means that something changed since it was read, and the creation should be tried again.
    pub(crate) async fn create_from(
        &self,
        template: &Stored<Template>,
        wish: &Wish,
        egress: Option<v1::EgressPolicyTemplate>,
    ) -> Result<Actor> {
        let (name, atespace, seed) = (&wish.name, &wish.name.atespace, self.seed(template, wish).await?);
        let snapshot = seed.as_ref().map(|tag| Snapshot { generation: 1, ..tag.snapshot.clone() });
        let actor = Actor {
            name: name.clone(),
            meta: Meta::fresh(),
            template: template.name.clone(),
            template_uid: template.meta.uid,
            selector: wish.selector.clone(),
            source_tag: wish.source_tag.clone(),
            state: State { phase: Phase::Suspended, generation: snapshot.is_some().into(), snapshot },
        };

        let key = keys::actor(name);
        let txn = Txn::new(atespace).if_present(&keys::atespace(atespace)).if_absent(&key).put(&key, encode(&actor));
        let mut txn = self.use_template(txn, name, template).await?;
        if let Some(rules) = egress {
            txn = txn.put(&keys::egress(name), encode(&Egress { meta: Meta::fresh(), rules: Proto(rules) }));
        }
        if let Some(tag) = seed {
            let holder = Holder { kind: Kind::Actor, name: name.clone(), uid: actor.meta.uid };
            txn = self.borrow(txn, &tag.snapshot, tag.meta.uid, holder).await?;
        }
        match self.records.commit(txn).await {
            Ok(_) => Ok(actor),
            Err(StoreError::Conflict(0)) => Err(atespaces::missing(atespace)),
            Err(StoreError::Conflict(1)) => Err(Error::AlreadyExists("actor", name.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    /// The tag that a new actor starts from.
    async fn seed(&self, template: &Template, wish: &Wish) -> Result<Option<Tag>> {
        let name = match (&wish.source_tag, &template.golden) {
            (Some(_), _) if template.blueprint.spec.volumes.iter().any(|volume| volume.external.is_some()) => {
                return Err(Error::Precondition("an actor with external volumes cannot start from a tag".into()));
            }
            (Some(tag), _) => tag.clone(),
            (None, Golden::Ready { .. }) => template.golden_name(),
            (None, _) => return Ok(None),
        };
        let fault = match self.records.find::<Tag>(keys::tag(&name)).await? {
            None => "does not exist",
            Some(tag) if !tag.published && name.atespace != wish.name.atespace => "is not published",
            Some(tag) if tag.snapshot.template != template.meta.uid => "was taken under another template",
            Some(tag) => return Ok(Some(tag.value)),
        };
        let kind = if wish.source_tag.is_some() { "tag" } else { "the template's golden tag" };
        Err(Error::Precondition(format!("{kind} {name} {fault}")))
    }

    /// Adds to `txn` that `actor` uses `template`, of which its atespace then has a copy.
    async fn use_template(&self, mut txn: Txn, actor: &Ref, template: &Stored<Template>) -> Result<Txn> {
        let (atespace, uid) = (&actor.atespace, template.meta.uid);
        if template.name.atespace == *atespace {
            txn = txn.if_unchanged(&template.key, template.revision);
        }
        let (txn, blueprint) =
            (txn.put(&keys::blueprint_use(atespace, uid, &actor.name), ""), keys::blueprint(atespace, uid));
        Ok(match self.records.get(&blueprint).await? {
            Some(_) => txn.if_present(&blueprint),
            None => txn.put(&blueprint, encode(&template.blueprint)),
        })
    }

    pub(super) async fn update_actor(&self, request: v1::UpdateActorRequest) -> Result<v1::Actor> {
        let given = validate::required("actor", request.actor)?;
        let (wish, expected) = (Wish::of(&given)?, validate::guards("actor.metadata", given.metadata.as_ref())?);
        let updated = again_on_conflict(|| async {
            let old = self.actor(&wish.name).await?;
            expected.check(&old.meta)?;
            validate::immutable("actor.source_tag", &old.source_tag, &wish.source_tag)?;
            if matches!(old.state.phase, Phase::Stopping(_, Then::Delete)) {
                return Err(Error::Precondition("the actor is being deleted".into()));
            }
            let (meta, mut txn) = (old.meta.bumped(SystemTime::now()), Txn::new(&wish.name.atespace));
            let mut new = Actor { meta, selector: wish.selector.clone(), ..old.value.clone() };
            if wish.template != old.template {
                let template = self.template_to_use(&wish.template).await?;
                check_change(&old.state, &self.blueprint(&old).await?, &template.blueprint)?;
                (new.template, new.template_uid) = (wish.template.clone(), template.meta.uid);
                txn = self.use_template(txn, &wish.name, &template).await?;
            }
            self.records.commit(rewrite(txn, &old, Some(&new))).await?;
            Ok(new)
        });
        Ok(view::actor(updated.await?, self.bucket.url()))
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
        validate::known::<v1::DurabilityMode>("options.mode", request.options.unwrap_or_default().mode)?;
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

/// Whether an actor's files would mean the same under the `new` template.
fn check_change(state: &State, old: &Blueprint, new: &Blueprint) -> Result<()> {
    let remounted = |new: &v1::Container| {
        old.spec.containers.iter().any(|old| old.name == new.name && old.volume_mounts != new.volume_mounts)
    };
    let has_own_snapshot = state.snapshot.as_ref().is_some_and(|snapshot| snapshot.tag.is_none());
    let faults = [
        (state.phase != Phase::Suspended, "the actor is not suspended"),
        (old.spec.volumes != new.spec.volumes, "the new one has other volumes"),
        (new.spec.containers.iter().any(remounted), "a container of the new one mounts the volumes differently"),
        (has_own_snapshot && old.location != new.location, "the new one has another storage_location"),
    ];
    let fault = faults.into_iter().find_map(|(found, fault)| found.then_some(fault));
    fault.map_or(Ok(()), |fault| Err(Error::Precondition(format!("the template cannot change, since {fault}"))))
}
