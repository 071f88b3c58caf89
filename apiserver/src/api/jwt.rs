//! Actors' tokens, and the keys that sign them.

use std::time::{Duration, SystemTime};

use loam_identity::jwt::{Algorithm, SigningKey};
use loam_proto::{
    loam::{ActivateJwtKeyRequest, AddJwtKeyRequest, JwtKey, JwtKeys, ListJwtKeysRequest, RemoveJwtKeyRequest},
    v1,
};
use uuid::Uuid;

use crate::{
    Server,
    error::{Error, Result},
    model::Keyring,
    validate::{self, Violations},
};

/// For verifiers whose clocks are behind.
const BACKDATE_SECONDS: u64 = 300;
const MAX_KEYS: usize = 16;
const KIND: &str = "signing key";

fn listed(keyring: &Keyring) -> JwtKeys {
    let shown = |key: &SigningKey| JwtKey {
        key_id: key.id.clone(),
        algorithm: format!("{:?}", key.algorithm),
        active: key.id == keyring.active_jwt_key,
    };
    JwtKeys { keys: keyring.jwt_keys.iter().map(shown).collect() }
}

fn position(keyring: &Keyring, id: &str) -> Result<usize> {
    keyring.jwt_keys.iter().position(|key| key.id == id).ok_or_else(|| Error::NotFound(KIND, id.into()))
}

fn check_id(id: &str) -> Result<(), Violations> {
    let plain = (1..=128).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic());
    plain.then_some(()).ok_or_else(|| Violations::invalid("key_id", id, "must be at most 128 visible ASCII characters"))
}

impl Server {
    pub(super) async fn mint_actor_jwt(&self, request: v1::MintActorJwtRequest) -> Result<v1::MintActorJwtResponse> {
        let name = validate::scoped("actor", request.actor.as_ref())?;
        validate::token_terms("", &request.audiences, request.expiration_seconds)?;
        let (actor, keyring) = tokio::try_join!(self.actor(&name), self.trust.keyring())?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let expires = now + request.expiration_seconds.unsigned_abs();
        let claims = serde_json::json!({
            "iss": self.issuer,
            "sub": format!("actor/{name}"),
            "aud": request.audiences,
            "iat": now,
            "nbf": now.saturating_sub(BACKDATE_SECONDS),
            "exp": expires,
            "jti": Uuid::new_v4(),
            "actor.ate.dev": { "atespace": name.atespace, "actorName": name.name, "actorUID": actor.meta.uid },
        });
        Ok(v1::MintActorJwtResponse {
            actor_jwt: keyring.jwt_keys[position(&keyring, &keyring.active_jwt_key)?].sign(&claims)?,
            expire_time: Some((SystemTime::UNIX_EPOCH + Duration::from_secs(expires)).into()),
        })
    }

    pub(super) async fn list_jwt_keys(&self, _: ListJwtKeysRequest) -> Result<JwtKeys> {
        Ok(listed(&*self.trust.keyring().await?))
    }

    /// It is published at once and signs nothing yet, so that verifiers can know it before they meet it.
    pub(super) async fn add_jwt_key(&self, request: AddJwtKeyRequest) -> Result<JwtKeys> {
        let algorithm = match &*request.algorithm {
            "" | "ES256" => Algorithm::ES256,
            "RS256" => Algorithm::RS256,
            other => return Err(Violations::invalid("algorithm", other, "must be ES256 or RS256").into()),
        };
        let mut key = tokio::task::block_in_place(|| SigningKey::generate(algorithm))?;
        if !request.key_id.is_empty() {
            key.id = check_id(&request.key_id).map(|()| request.key_id)?;
        }
        self.change_keys(&key.id, |keyring| {
            if position(keyring, &key.id).is_ok() {
                return Err(Error::AlreadyExists(KIND, key.id.clone()));
            }
            if keyring.jwt_keys.len() >= MAX_KEYS {
                return Err(Error::Precondition(format!("there are {MAX_KEYS} keys already; remove one")));
            }
            keyring.jwt_keys.push(key.clone());
            Ok(())
        })
        .await
    }

    pub(super) async fn activate_jwt_key(&self, request: ActivateJwtKeyRequest) -> Result<JwtKeys> {
        let id = &request.key_id;
        self.change_keys(id, |keyring| position(keyring, id).map(|_| keyring.active_jwt_key = id.clone())).await
    }

    pub(super) async fn remove_jwt_key(&self, request: RemoveJwtKeyRequest) -> Result<JwtKeys> {
        let id = &request.key_id;
        self.change_keys(id, |keyring| {
            if keyring.active_jwt_key == *id {
                return Err(Error::Precondition("that key signs the tokens; activate another first".into()));
            }
            position(keyring, id).map(|at| drop(keyring.jwt_keys.remove(at)))
        })
        .await
    }

    async fn change_keys(&self, id: &str, change: impl Fn(&mut Keyring) -> Result<()>) -> Result<JwtKeys> {
        check_id(id)?;
        Ok(listed(&*self.trust.change(change).await?))
    }
}
