//! A template's golden snapshot: an actor, named after the template's uid, is started once and suspended, and then gives
//! its snapshot to a published tag of the same name. Every step can be repeated.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use loam_proto::Ref;
use loam_statestore::Txn;
use tonic::{Code, Status};
use uuid::Uuid;

use crate::{
    Server,
    api::Wish,
    error::{Error, Result},
    lifecycle::{Intent, rewrite},
    model::{Actor, Expected, Golden, Labels, Meta, Phase, Snapshot, Tag, Template, keys},
    records::{Stored, encode},
};

/// Without a probe there is no telling when the actor is ready.
const WARM_UP: Duration = Duration::from_secs(20);
const MAX_CAPTURES: i32 = 3;

fn golden_actor(template: &Ref, uid: Uuid) -> Ref {
    Ref { atespace: template.atespace.clone(), name: uid.into() }
}

impl Server {
    pub(crate) async fn build_golden(self: &Arc<Self>, name: &Ref, uid: Uuid) -> Result<()> {
        let template = self.records.find::<Template>(keys::template(name)).await?;
        let building =
            |template: &Stored<Template>| template.meta.uid == uid && matches!(template.golden, Golden::Building);
        if let Some(template) = template.filter(building) {
            let actor = golden_actor(name, uid);
            if self.records.get(&keys::actor(&actor)).await?.is_none() {
                let wish =
                    Wish { name: actor.clone(), template: name.clone(), selector: Labels::new(), source_tag: None };
                self.create_from(&template, &wish, template.blueprint.spec.golden_egress_policy.clone()).await?;
            }
            match self.warm_up(&template, &actor).await {
                Ok(()) => return self.adopt_snapshot(&template, self.actor(&actor).await?).await,
                Err(error) if error.code() == Code::FailedPrecondition => {
                    self.fail_golden(&template, &actor, error).await?
                }
                Err(error) => return Err(error),
            }
        }
        self.remove_golden_actor(name, uid).await
    }

    async fn warm_up(self: &Arc<Self>, template: &Template, actor: &Ref) -> Result<()> {
        if self.records.get(&keys::tag(actor)).await?.is_some() {
            return Err(Error::Precondition(format!("a tag named {actor} is in the way")));
        }
        self.perform(actor, Intent::Resume).await?;
        if template.blueprint.spec.containers.iter().any(|container| container.wakeup_probe.is_none()) {
            tokio::time::sleep(WARM_UP).await;
        }
        match self.perform(actor, Intent::Suspend).await {
            // The sandbox itself cannot be saved. A bucket that is down would be UNAVAILABLE.
            Err(error)
                if error.code() == Code::Internal && self.actor(actor).await?.state.generation >= MAX_CAPTURES =>
            {
                Err(Error::Precondition(format!("it cannot be saved: {}", Status::from(error).message())))
            }
            saved => saved.map(drop),
        }
    }

    async fn adopt_snapshot(&self, template: &Stored<Template>, mut actor: Stored<Actor>) -> Result<()> {
        // Taken out of the record, so that removing the actor does not release it.
        let (Phase::Suspended, Some(taken)) = (&actor.value.state.phase, actor.value.state.snapshot.take()) else {
            return Err(Status::aborted("the golden actor was woken or replaced").into());
        };
        let (name, meta) = (template.golden_name(), Meta::fresh());
        let snapshot = Snapshot { generation: 1, lender: Some(name.atespace.clone()), tag: Some(meta.uid), ..taken };
        let (key, hold) = (keys::tag(&name), keys::hold(&name.atespace, snapshot.id, Some(meta.uid)));
        let tag = Tag { meta, published: true, source: name.name.clone(), name, snapshot };
        let txn = with_golden(template, Golden::Ready { taken: actor.meta.updated }).if_absent(&key);
        self.records.commit(rewrite(txn.put(&key, encode(&tag)).put(&hold, ""), &actor, None)).await?;
        Ok(())
    }

    /// Records `error` as final, unless it was the worker that failed.
    async fn fail_golden(self: &Arc<Self>, template: &Stored<Template>, actor: &Ref, error: Error) -> Result<()> {
        let message = match &self.actor(actor).await?.state.phase {
            Phase::Crashed(crash) if crash.own_fault => format!("GoldenActorCrashed: {}", crash.cause),
            Phase::Crashed(_) => return self.revert(actor).await.and(Err(error)),
            _ => format!("GoldenActorInvalid: {}", Status::from(error).message()),
        };
        self.records.commit(with_golden(template, Golden::Failed(message))).await?;
        Ok(())
    }

    pub(crate) async fn remove_golden_actor(self: &Arc<Self>, template: &Ref, uid: Uuid) -> Result<()> {
        match self.delete(&golden_actor(template, uid), Expected::default()).await {
            Err(error) if error.code() != Code::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

fn with_golden(template: &Stored<Template>, golden: Golden) -> Txn {
    template.replaced_by(&Template { golden, meta: template.meta.bumped(SystemTime::now()), ..template.value.clone() })
}
