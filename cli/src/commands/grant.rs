//! Changes one member's role in an access policy, and leaves the others as they are.

use anyhow::{Context, Result};
use clap::Args;
use loam_identity::{Principal, Role};
use loam_proto::v1;
use tonic::{Code, Response};

use super::policy::AccessOwner;
use crate::{
    Client,
    client::Call,
    edit::{Answer, edit},
    output::{Format, print},
};

#[derive(Args)]
pub(super) struct Grant {
    /// Each includes those after it. The global policy has no editors
    #[arg(value_parser = ["owner", "editor", "viewer"])]
    role: String,
    /// The NAME of a user of this cluster, or user:ID for any other identity
    #[arg(value_parser = member)]
    member: String,
    #[command(flatten)]
    owner: AccessOwner,
}

fn member(text: &str) -> Result<String, &'static str> {
    match (text.strip_prefix("user:"), text.parse()) {
        (Some(id), _) if !id.is_empty() => Ok(text.into()),
        (None, Ok(name)) => Ok(format!("user:{}", Principal { role: Role::User, name })),
        _ => Err("expected user:ID, or a user's name of lowercase letters, digits and '-'"),
    }
}

impl Grant {
    pub async fn give(self, client: &Client, format: Format) -> Result<()> {
        let Self { role, member, owner } = &self;
        let attempt = async || {
            let mut policy = self.policy(client).await?.into_inner();
            match (add(&mut policy.bindings, role, member), policy.metadata.is_some()) {
                (false, _) => Ok(Response::new(policy)),
                (true, true) => owner.update(client, policy).await,
                (true, false) => owner.create(client, policy).await,
            }
        };
        let policy = edit(attempt).await.to("update access policy")?;
        format.message_or(&policy, || print(&format!("{member} has the role {role} in {owner}")))
    }

    pub async fn take(self, client: &Client, format: Format) -> Result<()> {
        let Self { role, member, owner } = &self;
        let attempt = async || {
            let mut policy = self.policy(client).await?.into_inner();
            if !remove(&mut policy.bindings, role, member) {
                return Ok(Response::new(None));
            }
            Ok(owner.update(client, policy).await?.map(Some))
        };
        // An error, or a slip of the finger would pass for access that was taken away.
        let policy = edit(attempt).await.to("update access policy")?.with_context(|| {
            format!("{member} does not have the role {role} in {owner}; `loam get access-policy` shows who has")
        })?;
        format.message_or(&policy, || print(&format!("{member} no longer has the role {role} in {owner}")))
    }

    /// Without metadata if there is none yet.
    async fn policy(&self, client: &Client) -> Answer<v1::AccessPolicy> {
        match self.owner.get(client).await {
            Err(status) if status.code() == Code::NotFound => Ok(Response::new(Default::default())),
            answer => answer,
        }
    }
}

/// Whether that changed anything.
fn add(bindings: &mut Vec<v1::Binding>, role: &str, member: &String) -> bool {
    if bindings.iter().any(|binding| binding.role == role && binding.members.contains(member)) {
        return false;
    }
    match bindings.iter_mut().rfind(|binding| binding.role == role) {
        Some(binding) => binding.members.push(member.clone()),
        None => bindings.push(v1::Binding { role: role.into(), members: vec![member.clone()] }),
    }
    true
}

/// Whether that changed anything. A binding may not be left empty.
fn remove(bindings: &mut Vec<v1::Binding>, role: &str, member: &str) -> bool {
    let of_role = bindings.iter_mut().filter(|binding| binding.role == role);
    let removed: usize = of_role.map(|binding| binding.members.extract_if(.., |held| held == member).count()).sum();
    bindings.retain(|binding| !binding.members.is_empty());
    removed > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bindings(text: &str) -> Vec<v1::Binding> {
        crate::manifest::parse::<v1::AccessPolicy>(&format!("bindings: [{text}]")).unwrap().bindings
    }

    #[test]
    fn a_role_is_given_once_and_taken_from_every_binding() {
        let mut held = bindings("{role: viewer, members: [a]}, {role: viewer, members: [a, b]}");
        assert!(!add(&mut held, "viewer", &"a".into()));
        assert!(add(&mut held, "owner", &"a".into()) && add(&mut held, "viewer", &"c".into()));
        assert!(remove(&mut held, "viewer", "a") && !remove(&mut held, "viewer", "a"));
        assert_eq!(held, bindings("{role: viewer, members: [b, c]}, {role: owner, members: [a]}"));
    }

    #[test]
    fn a_bare_name_is_a_user_of_this_cluster() {
        assert_eq!(member("ann").unwrap(), "user:spiffe://loam.local/user/ann");
        assert_eq!(member("user:system:serviceaccount:a:b").unwrap(), "user:system:serviceaccount:a:b");
        assert!(["user:", "group:a", "ann@example.test", ""].into_iter().all(|text| member(text).is_err()));
    }
}
