//! Egress and access policies. An owner has at most one, so a command names the owner and not the policy.

use std::{fmt, path::Path};

use anyhow::{Result, ensure};
use clap::Args;
use loam_proto::{Name, Ref, v1};

use super::arguments::unscoped;
use crate::{
    Client,
    edit::Answer,
    manifest,
    output::{Format, age, table},
};

/// Every policy's name.
pub(super) const NAME: &str = "default";

/// Whose egress policy.
#[derive(Args)]
pub(super) struct EgressOwner {
    /// The actor whose policy it is
    actor: Name,
    /// The actor's atespace
    #[arg(short, long)]
    atespace: Name,
}

/// Whose access policy.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct AccessOwner {
    /// The policy of this atespace
    #[arg(short, long)]
    atespace: Option<Name>,
    /// The policy whose roles hold in every atespace
    #[arg(long)]
    global: bool,
}

/// Fills in what the command already says.
fn complete(metadata: &mut Option<v1::ResourceMetadata>, atespace: &str) {
    let metadata = metadata.get_or_insert_default();
    for (field, default) in [(&mut metadata.name, NAME), (&mut metadata.atespace, atespace)] {
        if field.is_empty() {
            *field = default.into();
        }
    }
}

pub(super) fn require_guards(metadata: Option<&v1::ResourceMetadata>) -> Result<()> {
    ensure!(
        metadata.is_some_and(|metadata| !metadata.uid.is_empty() && metadata.version != 0),
        "an update must carry metadata.uid and metadata.version, so that it undoes nobody's change; \
         edit what `get -o yaml` prints"
    );
    Ok(())
}

impl EgressOwner {
    pub fn name(&self) -> Ref {
        Ref { atespace: self.atespace.clone(), name: self.actor.clone() }
    }

    pub fn actor(&self) -> Option<v1::ObjectRef> {
        Some((&self.name()).into())
    }

    pub fn read(&self, file: &Path) -> Result<v1::EgressPolicy> {
        let mut policy: v1::EgressPolicy = manifest::read(file)?;
        complete(&mut policy.metadata, &self.atespace);
        Ok(policy)
    }

    pub fn show(&self, format: Format, policy: &v1::EgressPolicy) -> Result<()> {
        let (metadata, rules) = (policy.metadata.clone().unwrap_or_default(), policy.rules.len().to_string());
        let row = vec![
            self.atespace.to_string(),
            self.actor.to_string(),
            rules,
            metadata.version.to_string(),
            age(&metadata),
        ];
        format.message_or(policy, || table(&["ATESPACE", "ACTOR", "RULES", "VERSION", "AGE"], [row]))
    }
}

impl AccessOwner {
    fn atespace(&self) -> Option<v1::ObjectRef> {
        self.atespace.as_deref().map(unscoped)
    }

    pub async fn get(&self, client: &Client) -> Answer<v1::AccessPolicy> {
        let (mut control, atespace, name) = (client.control(), self.atespace(), NAME.into());
        if self.global {
            control.get_global_access_policy(v1::GetGlobalAccessPolicyRequest { name }).await
        } else {
            control.get_atespace_access_policy(v1::GetAtespaceAccessPolicyRequest { atespace, name }).await
        }
    }

    pub async fn create(&self, client: &Client, mut policy: v1::AccessPolicy) -> Answer<v1::AccessPolicy> {
        complete(&mut policy.metadata, "");
        let (mut control, atespace, access_policy) = (client.control(), self.atespace(), Some(policy));
        if self.global {
            control.create_global_access_policy(v1::CreateGlobalAccessPolicyRequest { access_policy }).await
        } else {
            control
                .create_atespace_access_policy(v1::CreateAtespaceAccessPolicyRequest { atespace, access_policy })
                .await
        }
    }

    pub async fn update(&self, client: &Client, mut policy: v1::AccessPolicy) -> Answer<v1::AccessPolicy> {
        complete(&mut policy.metadata, "");
        let (mut control, atespace, access_policy) = (client.control(), self.atespace(), Some(policy));
        if self.global {
            control.update_global_access_policy(v1::UpdateGlobalAccessPolicyRequest { access_policy }).await
        } else {
            control
                .update_atespace_access_policy(v1::UpdateAtespaceAccessPolicyRequest { atespace, access_policy })
                .await
        }
    }

    pub fn show(&self, format: Format, policy: &v1::AccessPolicy) -> Result<()> {
        let atespace = self.atespace.as_deref().unwrap_or("<all>");
        let rows = policy.bindings.iter().flat_map(|binding| {
            binding.members.iter().map(|member| vec![atespace.into(), binding.role.clone(), member.clone()])
        });
        format.message_or(policy, || table(&["ATESPACE", "ROLE", "MEMBER"], rows))
    }
}

impl fmt::Display for AccessOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.atespace {
            Some(atespace) => write!(f, "atespace {atespace}"),
            None => f.write_str("the global policy"),
        }
    }
}
