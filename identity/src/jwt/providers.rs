//! The issuers whose tokens count, and the check of a token.

mod keys;

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jsonwebtoken::{Validation, dangerous::insecure_decode, errors::ErrorKind};
use quick_cache::sync::Cache;
use serde::Deserialize;

use self::keys::Keys;
use crate::principal::SPIFFE_PREFIX;

const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_SUBJECT_BYTES: usize = 507;
const REMEMBERED_TOKENS: usize = 4096;
/// A signature costs more than the rest of a call, so it is checked only this often.
const REMEMBER_FOR: Duration = Duration::from_secs(10);
const REFRESH_EVERY: Duration = Duration::from_secs(60);
const LEEWAY_SECONDS: u64 = 5;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderConfig {
    pub name: String,
    pub issuer: String,
    pub audiences: Vec<String>,
    /// In place of the machine's roots.
    pub certificate_authority_file: Option<PathBuf>,
    /// A bearer token for the issuer's own documents.
    pub discovery_token_file: Option<PathBuf>,
}

pub struct Providers {
    by_issuer: HashMap<String, Keys>,
    /// Each token's subject, and until when that holds without another check.
    verified: Cache<String, (Arc<str>, SystemTime)>,
}

#[derive(Debug, thiserror::Error)]
pub enum ProvidersError {
    #[error("the JWT provider {0} {1}")]
    Invalid(String, &'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot make an HTTPS client")]
    Client(#[from] reqwest::Error),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error("invalid bearer token: {0}")]
    Invalid(&'static str),
    #[error("the token cannot be checked, since its issuer's keys cannot be fetched")]
    NoKeys,
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    exp: f64,
}

impl Providers {
    pub fn new(configs: Vec<ProviderConfig>) -> Result<Self, ProvidersError> {
        let mut by_issuer = HashMap::new();
        for config in configs {
            let faults = [
                (!config.issuer.starts_with("https://"), "needs an https:// issuer"),
                (config.audiences.is_empty(), "needs an audience"),
                (by_issuer.contains_key(&config.issuer), "has the same issuer as another"),
            ];
            if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
                return Err(ProvidersError::Invalid(config.name, fault));
            }
            by_issuer.insert(config.issuer.clone(), Keys::new(config)?);
        }
        Ok(Self { by_issuer, verified: Cache::new(REMEMBERED_TOKENS) })
    }

    /// Notices keys that an issuer has withdrawn. A new key is fetched when a token first names it.
    pub async fn keep_fresh(&self) -> Infallible {
        loop {
            futures::future::join_all(self.by_issuer.values().map(Keys::refresh)).await;
            tokio::time::sleep(REFRESH_EVERY).await;
        }
    }

    /// Returns the token's subject.
    pub async fn verify(&self, token: &str) -> Result<Arc<str>, TokenError> {
        let now = SystemTime::now();
        if let Some((subject, _)) = self.verified.get(token).filter(|(_, until)| now < *until) {
            return Ok(subject);
        }
        let unchecked = (token.len() <= MAX_TOKEN_BYTES).then(|| insecure_decode::<Claims>(token).ok()).flatten();
        let unchecked = unchecked.ok_or(TokenError::Invalid("it is not a JWT with iss, sub and exp"))?;
        let (header, Claims { iss, sub, exp }) = (unchecked.header, unchecked.claims);
        let issuer = self.by_issuer.get(&iss).ok_or(TokenError::Invalid("its issuer is not configured"))?;
        // An issuer must not be able to name the holders of Loam's own certificates.
        if sub.is_empty() || sub.len() > MAX_SUBJECT_BYTES || sub.starts_with(SPIFFE_PREFIX) {
            return Err(TokenError::Invalid("its subject is not allowed"));
        }

        let mut checked = Err(TokenError::Invalid("its issuer has no such key"));
        for key in issuer.named(header.kid.as_deref()).await? {
            // The key says which algorithms may be used, and the token does not.
            let mut rules = Validation::new_for_family(key.family());
            rules.set_audience(&issuer.config.audiences);
            rules.set_required_spec_claims(&["exp", "aud"]);
            (rules.validate_nbf, rules.leeway) = (true, LEEWAY_SECONDS);
            checked = checked.or_else(|_| jsonwebtoken::decode::<Claims>(token, &key, &rules).map(drop).map_err(why));
        }
        checked?;
        let expires = Duration::try_from_secs_f64(exp).ok().and_then(|exp| SystemTime::UNIX_EPOCH.checked_add(exp));
        let subject = Arc::<str>::from(sub);
        self.verified.insert(token.into(), (subject.clone(), expires.unwrap_or(now).min(now + REMEMBER_FOR)));
        Ok(subject)
    }
}

fn why(error: jsonwebtoken::errors::Error) -> TokenError {
    TokenError::Invalid(match error.kind() {
        ErrorKind::ExpiredSignature => "it has expired",
        ErrorKind::ImmatureSignature => "it is not valid yet",
        ErrorKind::InvalidAudience | ErrorKind::MissingRequiredClaim(_) => "it is not for this audience",
        _ => "its signature is wrong",
    })
}
