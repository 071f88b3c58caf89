//! The options that say who may call a cluster. `loam up` remembers them, and passes them on to its children.

use std::{collections::HashSet, num::NonZeroU32, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use loam_identity::{
    Credentials, Door, Role, Subject,
    jwt::{ProviderConfig, Providers},
    read_roots,
};
use serde::{Deserialize, Serialize};

const USUAL_ISSUER: &str = "https://idp.ate-system.svc";
const USUAL_CALLS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50_000).unwrap();

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Access")]
#[serde(rename_all = "camelCase")]
pub struct AccessOptions {
    /// A user who is a global owner whatever the policies say, besides the admin: a SPIFFE id or a token's subject
    #[arg(long, value_name = "ID", value_parser = owner)]
    pub owner: Vec<String>,
    /// A YAML file whose jwtProviders are the OIDC issuers that users may bring tokens from
    #[arg(long, value_name = "FILE")]
    pub authentication: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub client_ca: ClientCa,
    /// The issuer of actors' tokens; verifiers must reach a server at it [default: https://idp.ate-system.svc, or under `loam up` the first server]
    #[arg(long, value_name = "URL", value_parser = issuer)]
    pub issuer: Option<String>,
    /// How many calls a second each server takes from one user [default: 50000]
    #[arg(long, value_name = "N")]
    pub rate_limit: Option<NonZeroU32>,
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientCa {
    /// Other CAs, as PEM, whose SPIFFE certificates also name users
    #[arg(long, value_name = "FILE")]
    pub client_ca: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Authentication {
    jwt_providers: Vec<ProviderConfig>,
}

/// The user who comes with a cluster.
pub fn admin() -> Subject {
    Subject::new(Role::User, "admin".parse().expect("it is a name"))
}

fn owner(text: &str) -> Result<String> {
    let id = text.strip_prefix("user:").unwrap_or(text);
    ensure!(!id.is_empty(), "expected a user's id");
    Ok(id.into())
}

fn issuer(text: &str) -> Result<String> {
    let url: http::Uri = text.parse()?;
    ensure!(url.scheme_str() == Some("https") && url.query().is_none(), "expected an https:// URL without a query");
    Ok(text.into())
}

impl ClientCa {
    pub fn door(&self, credentials: Credentials) -> Result<Door> {
        Ok(Door { foreign_roots: self.client_ca.as_deref().map(read_roots).transpose()?, ..credentials.into() })
    }
}

impl AccessOptions {
    pub fn owners(&self) -> HashSet<String> {
        self.owner.iter().cloned().chain([admin().principal.to_string()]).collect()
    }

    pub fn issuer(&self) -> String {
        self.issuer.as_deref().unwrap_or(USUAL_ISSUER).into()
    }

    pub fn calls_per_second(&self) -> NonZeroU32 {
        self.rate_limit.unwrap_or(USUAL_CALLS_PER_SECOND)
    }

    /// Relative paths in the file start at its own directory.
    pub fn providers(&self) -> Result<Providers> {
        let Some(file) = &self.authentication else { return Ok(Providers::new(Vec::new())?) };
        let read = || {
            let Authentication { mut jwt_providers } = serde_saphyr::from_str(&fs_err::read_to_string(file)?)?;
            let paths = jwt_providers
                .iter_mut()
                .flat_map(|one| [&mut one.certificate_authority_file, &mut one.discovery_token_file]);
            paths.flatten().for_each(|path| *path = file.with_file_name("").join(&*path));
            anyhow::Ok(Providers::new(jwt_providers)?)
        };
        read().with_context(|| format!("cannot use {}", file.display()))
    }

    /// These, and the `last` ones where none is given. Its files have been found usable.
    pub fn over(self, last: Self) -> Result<Self> {
        let absolute = |path: Option<PathBuf>| path.map(std::path::absolute).transpose();
        let merged = Self {
            owner: if self.owner.is_empty() { last.owner } else { self.owner },
            authentication: absolute(self.authentication)?.or(last.authentication),
            client_ca: ClientCa { client_ca: absolute(self.client_ca.client_ca)?.or(last.client_ca.client_ca) },
            issuer: self.issuer.or(last.issuer),
            rate_limit: self.rate_limit.or(last.rate_limit),
        };
        merged.providers()?;
        merged.client_ca.client_ca.as_deref().map(read_roots).transpose()?;
        Ok(merged)
    }
}
