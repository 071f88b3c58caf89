//! What the policies say of a user, as of now.
//!
//! A policy can be large, so a call reads only its stamp, and the policy itself when that has changed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use quick_cache::{Weighter, sync::Cache};

use crate::{
    error::Result,
    model::{Grade, Policy, Scope, keys},
    records::Records,
};

const CACHED_MEMBERS: u64 = 500_000;

pub(crate) struct Grants {
    records: Records,
    /// They need no policy, and so no quorum either.
    bootstrap_owners: HashSet<String>,
    known: Cache<Scope, Arc<Known>, ByMembers>,
}

struct Known {
    revision: u64,
    grades: HashMap<String, Grade>,
}

#[derive(Clone)]
struct ByMembers;

impl Weighter<Scope, Arc<Known>> for ByMembers {
    fn weight(&self, _: &Scope, known: &Arc<Known>) -> u64 {
        known.grades.len() as u64 + 4
    }
}

impl Grants {
    pub fn new(records: Records, bootstrap_owners: HashSet<String>) -> Self {
        Self { records, bootstrap_owners, known: Cache::with_weighter(1024, CACHED_MEMBERS, ByMembers) }
    }

    pub fn is_bootstrap_owner(&self, user: &str) -> bool {
        self.bootstrap_owners.contains(user)
    }

    /// A global grade holds in every atespace.
    pub async fn has(&self, user: &str, scope: &Scope, needed: Grade) -> Result<bool> {
        if self.is_bootstrap_owner(user) {
            return Ok(true);
        }
        let mut scopes = [scope, &Scope::Global];
        // What was last seen only says where to look first.
        if self.known.peek(&Scope::Global).is_some_and(|global| global.grades.get(user) >= Some(&needed)) {
            scopes.reverse();
        }
        for scope in &scopes[usize::from(*scope == Scope::Global)..] {
            if self.grade(user, scope).await? >= Some(needed) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn grade(&self, user: &str, scope: &Scope) -> Result<Option<Grade>> {
        let Some(stamp) = self.records.get(&keys::policy_stamp(scope)).await? else { return Ok(None) };
        if let Some(known) = self.known.get(scope).filter(|known| known.revision == stamp.revision) {
            return Ok(known.grades.get(user).copied());
        }
        let Some(policy) = self.records.find::<Policy>(keys::policy(scope)).await? else { return Ok(None) };
        let known = Known { revision: policy.revision, grades: policy.value.into_grades() };
        let grade = known.grades.get(user).copied();
        self.known.insert(scope.clone(), known.into());
        Ok(grade)
    }
}
