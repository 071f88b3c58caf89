//! Who may do what. A call makes a [`Demand`], and policies give users their [`Grade`]s.

mod grants;

use std::fmt;

use loam_identity::{Caller, Role};
use loam_proto::Name;

pub(crate) use self::grants::Grants;
use crate::{
    Server,
    error::{Error, Result},
    model::{Grade, Scope},
};

/// What a call needs of its caller.
#[derive(Debug)]
pub(crate) struct Demand {
    /// What the call is about, for the audit.
    pub object: String,
    /// A user needs all of these. `None` if no user may.
    grades: Option<Vec<(Scope, Grade)>>,
    /// Loam's own roles that may.
    roles: &'static [Role],
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) struct Denied {
    caller: Caller,
    call: &'static str,
    scope: Scope,
}

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = match &self.caller {
            Caller::User(id) => id.to_string(),
            Caller::Role(principal) => principal.to_string(),
        };
        let (principal, permission) = (format!("user:{}", id.replace(':', "%3A")), format!("can_{}", self.call));
        write!(f, "permission denied: principal {principal:?} lacks {permission:?} on \"{}\"", self.scope)
    }
}

impl Demand {
    pub fn global(grade: Grade) -> Self {
        Self { object: String::new(), grades: Some(vec![(Scope::Global, grade)]), roles: &[] }
    }

    pub fn within(atespace: Name, grade: Grade) -> Self {
        Self { object: atespace.to_string(), grades: Some(vec![(Scope::Atespace(atespace), grade)]), roles: &[] }
    }

    pub fn only(roles: &'static [Role]) -> Self {
        Self { object: String::new(), grades: None, roles }
    }

    pub fn anyone() -> Self {
        Self { object: String::new(), grades: Some(Vec::new()), roles: &Role::ALL }
    }

    pub fn and(mut self, atespace: Name, grade: Grade) -> Self {
        self.grades.iter_mut().for_each(|grades| grades.push((Scope::Atespace(atespace.clone()), grade)));
        self
    }

    pub fn or(self, roles: &'static [Role]) -> Self {
        Self { roles, ..self }
    }

    pub fn about(self, object: impl ToString) -> Self {
        Self { object: object.to_string(), ..self }
    }
}

impl Server {
    pub(crate) async fn authorize(&self, caller: &Caller, call: &'static str, demand: &Demand) -> Result<()> {
        let denied = |scope: &Scope| Err(Error::Denied(Denied { caller: caller.clone(), call, scope: scope.clone() }));
        match (caller, &demand.grades) {
            (Caller::Role(principal), _) if demand.roles.contains(&principal.role) => Ok(()),
            (Caller::User(user), Some(grades)) => {
                for (scope, grade) in grades {
                    if !self.grants.has(user, scope, *grade).await? {
                        return denied(scope);
                    }
                }
                Ok(())
            }
            (_, grades) => denied(grades.iter().flatten().next().map_or(&Scope::Global, |(scope, _)| scope)),
        }
    }
}
