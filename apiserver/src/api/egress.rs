//! An actor's egress policy. It goes with the actor's record.

use std::time::SystemTime;

use loam_proto::{Ref, v1};
use loam_statestore::{StoreError, Txn};

use super::view;
use crate::{
    Server,
    error::{Error, Result, again_on_conflict},
    model::{Egress, Meta, Proto, keys},
    records::{Stored, encode},
    validate::{self, Violations},
};

const KIND: &str = "the egress policy of actor";

/// The actor, and the policy's rules with their defaults.
fn checked(actor: Option<&v1::ObjectRef>, given: &v1::EgressPolicy) -> Result<(Ref, Proto<v1::EgressPolicyTemplate>)> {
    let actor = validate::scoped("actor", actor)?;
    let own = validate::scoped("egress_policy.metadata", given.metadata.as_ref())?;
    validate::singleton("egress_policy.metadata.name", &own.name)?;
    if own.atespace != actor.atespace {
        return Err(Violations::invalid("egress_policy.metadata.atespace", &own.atespace, "must be the actor's").into());
    }
    let rules = validate::egress_rules("egress_policy", given.rules.clone())?;
    Ok((actor, Proto(v1::EgressPolicyTemplate { rules })))
}

impl Server {
    pub(super) async fn create_actor_egress_policy(
        &self,
        request: v1::CreateActorEgressPolicyRequest,
    ) -> Result<v1::EgressPolicy> {
        let (actor, rules) =
            checked(request.actor.as_ref(), &validate::required("egress_policy", request.egress_policy)?)?;
        let (key, policy) = (keys::egress(&actor), Egress { meta: Meta::fresh(), rules });
        let txn = Txn::new(&actor.atespace).if_present(&keys::actor(&actor)).if_absent(&key);
        match self.records.commit(txn.put(&key, encode(&policy))).await {
            Ok(_) => Ok(view::egress(&actor, policy)),
            Err(StoreError::Conflict(0)) => Err(Error::Precondition(format!("actor {actor} does not exist"))),
            Err(StoreError::Conflict(_)) => Err(Error::AlreadyExists(KIND, actor.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn get_actor_egress_policy(
        &self,
        request: v1::GetActorEgressPolicyRequest,
    ) -> Result<v1::EgressPolicy> {
        let actor = validate::scoped("actor", request.actor.as_ref())?;
        validate::singleton("name", &request.name)?;
        Ok(view::egress(&actor, self.egress(&actor).await?.value))
    }

    pub(super) async fn update_actor_egress_policy(
        &self,
        request: v1::UpdateActorEgressPolicyRequest,
    ) -> Result<v1::EgressPolicy> {
        let given = validate::required("egress_policy", request.egress_policy)?;
        let (actor, rules) = checked(request.actor.as_ref(), &given)?;
        let expected = validate::guards("egress_policy.metadata", given.metadata.as_ref())?;
        again_on_conflict(|| async {
            let old = self.egress(&actor).await?;
            expected.check(&old.meta)?;
            let new = Egress { meta: old.meta.bumped(SystemTime::now()), rules: rules.clone() };
            self.records.commit(old.replaced_by(&new)).await?;
            Ok(view::egress(&actor, new))
        })
        .await
    }

    pub(super) async fn delete_actor_egress_policy(
        &self,
        request: v1::DeleteActorEgressPolicyRequest,
    ) -> Result<v1::EgressPolicy> {
        let (actor, expected) =
            (validate::scoped("actor", request.actor.as_ref())?, validate::expected(request.options)?);
        validate::singleton("name", &request.name)?;
        again_on_conflict(|| async {
            let old = self.egress(&actor).await?;
            expected.check(&old.meta)?;
            self.records.commit(old.removed()).await?;
            Ok(view::egress(&actor, old.value))
        })
        .await
    }

    async fn egress(&self, actor: &Ref) -> Result<Stored<Egress>> {
        self.records.find(keys::egress(actor)).await?.ok_or_else(|| Error::NotFound(KIND, actor.to_string()))
    }
}
