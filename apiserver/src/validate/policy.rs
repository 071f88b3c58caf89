//! The bindings of an access policy.

use itertools::Itertools;
use loam_proto::v1::AccessPolicy;

use super::{Violations, singleton, unscoped};
use crate::model::{Grade, Scope};

pub(crate) fn bindings(scope: &Scope, given: &AccessPolicy) -> Result<Vec<(Grade, Vec<String>)>, Violations> {
    singleton("access_policy.metadata.name", &unscoped("access_policy.metadata", given.metadata.as_ref())?)?;
    let (mut found, mut bindings) = (Violations::default(), Vec::new());
    for (path, binding) in found.listed("access_policy.bindings", &given.bindings, 100) {
        let grade = scope.grades().iter().copied().find(|grade| grade.as_str() == binding.role);
        let rule = format!("must be one of {}", scope.grades().iter().map(|grade| grade.as_str()).join(", "));
        found.require_valid(grade.is_some(), format_args!("{path}.role"), &binding.role, rule);

        let mut users = Vec::new();
        for (path, member) in found.some_items(format_args!("{path}.members"), &binding.members, 1500, |member| member)
        {
            let plain = |id: &&str| !id.is_empty() && id.trim() == *id && !id.contains(char::is_control);
            let id = member.strip_prefix("user:").filter(plain).filter(|_| member.chars().count() <= 512);
            found.require_valid(id.is_some(), path, member, "must be user:<id>, of at most 512 characters");
            users.extend(id.map(String::from));
        }
        bindings.extend(grade.map(|grade| (grade, users)));
    }
    found.into_result().map(|()| bindings)
}
