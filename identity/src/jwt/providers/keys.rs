//! One issuer's public keys, by OIDC discovery. While the issuer cannot be reached, the last that it gave stay in use.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, Limited};
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use parking_lot::RwLock;
use serde::{Deserialize, de::DeserializeOwned};

use super::{ProviderConfig, ProvidersError, TokenError};
use crate::jwt::DISCOVERY_PATH;

/// Tokens that name unknown keys must not turn into a flood of requests to the issuer.
const MIN_GAP: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

type Failure = Box<dyn Error + Send + Sync>;
/// With their ids.
type Known = Vec<(Option<String>, DecodingKey)>;

pub(super) struct Keys {
    pub config: ProviderConfig,
    http: reqwest::Client,
    known: RwLock<Option<Known>>,
    /// When the last fetch ended.
    fetched: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct KeySet {
    /// One of a kind that is not known here must not spoil the others.
    keys: Vec<serde_json::Value>,
}

impl Keys {
    pub fn new(config: ProviderConfig) -> Result<Self, ProvidersError> {
        let mut http = reqwest::Client::builder().https_only(true).timeout(FETCH_TIMEOUT);
        if let Some(file) = &config.certificate_authority_file {
            http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(&fs_err::read(file)?)?);
        }
        Ok(Self { config, http: http.build()?, known: RwLock::default(), fetched: Default::default() })
    }

    /// The keys with that id, or all of them for a token that names none.
    pub async fn named(&self, id: Option<&str>) -> Result<Vec<DecodingKey>, TokenError> {
        let find = || {
            let known = self.known.read();
            let fitting = known.as_ref()?.iter().filter(|(own, _)| id.is_none() || own.as_deref() == id);
            Some(fitting.map(|(_, key)| key.clone()).collect::<Vec<_>>())
        };
        if find().is_none_or(|keys| keys.is_empty()) {
            self.refresh().await;
        }
        find().ok_or(TokenError::NoKeys)
    }

    /// Callers who wait together share one fetch.
    pub async fn refresh(&self) {
        let asked = Instant::now();
        let mut fetched = self.fetched.lock().await;
        match *fetched {
            Some(ended) if ended > asked => return,
            Some(ended) => tokio::time::sleep(MIN_GAP.saturating_sub(ended.elapsed())).await,
            None => {}
        }
        // In case this caller stops waiting.
        *fetched = Some(Instant::now());
        match self.fetch().await {
            Ok(keys) => *self.known.write() = Some(keys),
            Err(error) => {
                let error = loam_proto::chain(&*error);
                tracing::warn!(provider = self.config.name, error, "cannot fetch an issuer's keys");
            }
        }
        *fetched = Some(Instant::now());
    }

    async fn fetch(&self) -> Result<Known, Failure> {
        let issuer = &self.config.issuer;
        let found: Discovery = self.get(&format!("{}{DISCOVERY_PATH}", issuer.trim_end_matches('/'))).await?;
        if found.issuer != *issuer {
            return Err(format!("it calls itself {:?}", found.issuer).into());
        }
        let usable = |key| {
            let key: Jwk = serde_json::from_value(key).ok()?;
            let signs = key.common.public_key_use.as_ref().is_none_or(|usage| *usage == PublicKeyUse::Signature);
            // A shared secret that anyone can fetch proves nothing.
            let public =
                DecodingKey::from_jwk(&key).ok().filter(|key| signs && key.family() != AlgorithmFamily::Hmac)?;
            Some((key.common.key_id, public))
        };
        Ok(self.get::<KeySet>(&found.jwks_uri).await?.keys.into_iter().filter_map(usable).collect())
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, Failure> {
        let mut request = self.http.get(url);
        if let Some(file) = &self.config.discovery_token_file {
            request = request.bearer_auth(fs_err::read_to_string(file)?.trim());
        }
        let body = reqwest::Body::from(request.send().await?.error_for_status()?);
        Ok(serde_json::from_slice(&Limited::new(body, MAX_DOCUMENT_BYTES).collect().await?.to_bytes())?)
    }
}
