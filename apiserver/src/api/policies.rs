//! Access policies: the global one, and each atespace's.

use std::time::SystemTime;

use loam_proto::v1;
use loam_statestore::{StoreError, Txn};

use super::{atespaces, view};
use crate::{
    Server,
    error::{Error, Result, again_on_conflict},
    model::{Meta, Policy, Scope, keys},
    records::{Stored, encode},
    validate,
};

const KIND: &str = "access policy";

fn scope_of(atespace: Option<&v1::ObjectRef>) -> Result<Scope> {
    Ok(Scope::Atespace(validate::unscoped("atespace", atespace)?))
}

/// Adds the removal of a scope's policy to `txn`.
pub(super) fn remove(txn: Txn, scope: &Scope) -> Txn {
    txn.delete(&keys::policy(scope)).delete(&keys::policy_stamp(scope))
}

impl Server {
    pub(super) async fn create_global_access_policy(
        &self,
        request: v1::CreateGlobalAccessPolicyRequest,
    ) -> Result<v1::AccessPolicy> {
        self.create_policy(Scope::Global, request.access_policy).await
    }

    pub(super) async fn create_atespace_access_policy(
        &self,
        request: v1::CreateAtespaceAccessPolicyRequest,
    ) -> Result<v1::AccessPolicy> {
        self.create_policy(scope_of(request.atespace.as_ref())?, request.access_policy).await
    }

    pub(super) async fn get_global_access_policy(
        &self,
        request: v1::GetGlobalAccessPolicyRequest,
    ) -> Result<v1::AccessPolicy> {
        validate::singleton("name", &request.name)?;
        Ok(view::policy(self.policy(&Scope::Global).await?.value))
    }

    pub(super) async fn get_atespace_access_policy(
        &self,
        request: v1::GetAtespaceAccessPolicyRequest,
    ) -> Result<v1::AccessPolicy> {
        validate::singleton("name", &request.name)?;
        Ok(view::policy(self.policy(&scope_of(request.atespace.as_ref())?).await?.value))
    }

    pub(super) async fn update_global_access_policy(
        &self,
        request: v1::UpdateGlobalAccessPolicyRequest,
    ) -> Result<v1::AccessPolicy> {
        self.update_policy(Scope::Global, request.access_policy).await
    }

    pub(super) async fn update_atespace_access_policy(
        &self,
        request: v1::UpdateAtespaceAccessPolicyRequest,
    ) -> Result<v1::AccessPolicy> {
        self.update_policy(scope_of(request.atespace.as_ref())?, request.access_policy).await
    }

    pub(super) async fn delete_atespace_access_policy(
        &self,
        request: v1::DeleteAtespaceAccessPolicyRequest,
    ) -> Result<v1::AccessPolicy> {
        let (scope, expected) = (scope_of(request.atespace.as_ref())?, validate::expected(request.options)?);
        validate::singleton("name", &request.name)?;
        again_on_conflict(|| async {
            let old = self.policy(&scope).await?;
            expected.check(&old.meta)?;
            self.records.commit(remove(Txn::new(&scope).if_unchanged(&old.key, old.revision), &scope)).await?;
            Ok(view::policy(old.value))
        })
        .await
    }

    async fn create_policy(&self, scope: Scope, given: Option<v1::AccessPolicy>) -> Result<v1::AccessPolicy> {
        let bindings = validate::bindings(&scope, &validate::required("access_policy", given)?)?;
        let (key, policy) = (keys::policy(&scope), Policy { meta: Meta::fresh(), bindings });
        let mut txn = Txn::new(&scope).if_absent(&key).put(&key, encode(&policy)).put(&keys::policy_stamp(&scope), "");
        if let Scope::Atespace(atespace) = &scope {
            txn = txn.if_present(&keys::atespace(atespace));
        }
        match (self.records.commit(txn).await, &scope) {
            (Err(StoreError::Conflict(0)), _) => Err(Error::AlreadyExists(KIND, scope.to_string())),
            (Err(StoreError::Conflict(_)), Scope::Atespace(atespace)) => Err(atespaces::missing(atespace)),
            (written, _) => Ok(written.map(|_| view::policy(policy))?),
        }
    }

    async fn update_policy(&self, scope: Scope, given: Option<v1::AccessPolicy>) -> Result<v1::AccessPolicy> {
        let given = validate::required("access_policy", given)?;
        let bindings = validate::bindings(&scope, &given)?;
        let expected = validate::guards("access_policy.metadata", given.metadata.as_ref())?;
        again_on_conflict(|| async {
            let old = self.policy(&scope).await?;
            expected.check(&old.meta)?;
            let new = Policy { meta: old.meta.bumped(SystemTime::now()), bindings: bindings.clone() };
            self.records.commit(old.replaced_by(&new).put(&keys::policy_stamp(&scope), "")).await?;
            Ok(view::policy(new))
        })
        .await
    }

    async fn policy(&self, scope: &Scope) -> Result<Stored<Policy>> {
        self.records.find(keys::policy(scope)).await?.ok_or_else(|| Error::NotFound(KIND, scope.to_string()))
    }
}
