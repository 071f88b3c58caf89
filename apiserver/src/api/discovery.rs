//! OIDC discovery for actors' tokens. It is public: those who verify them are strangers to the cluster.

use std::time::Duration;

use http::{HeaderValue, Response, StatusCode, header};
use loam_identity::jwt::{DISCOVERY_PATH, SigningKey};
use serde_json::{Value, json};
use tonic::{Status, body::Body};

use crate::{Server, error::Result};

const KEYS_PATH: &str = "/openid/v1/jwks";
/// Tokens must stay verifiable while the store has no quorum.
const STORE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Document {
    Configuration,
    Keys,
}

impl Document {
    /// The issuer's URL may have a path of its own.
    pub fn at(path: &str) -> Option<Self> {
        let all = [(DISCOVERY_PATH, Self::Configuration), (KEYS_PATH, Self::Keys)];
        all.into_iter().find_map(|(end, document)| path.ends_with(end).then_some(document))
    }
}

impl Server {
    pub(super) async fn publish(&self, document: Document) -> Response<Body> {
        let (status, body) = match self.compose(document).await {
            Ok(body) => (StatusCode::OK, body),
            Err(error) => (StatusCode::SERVICE_UNAVAILABLE, json!({ "error": Status::from(error).message() })),
        };
        let mut response = Response::new(Body::new(body.to_string()));
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        *response.status_mut() = status;
        response
    }

    async fn compose(&self, document: Document) -> Result<Value> {
        if let Document::Configuration = document {
            return Ok(json!({
                "issuer": self.issuer,
                "jwks_uri": format!("{}{KEYS_PATH}", self.issuer.trim_end_matches('/')),
                "response_types_supported": ["id_token"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["ES256", "RS256"],
            }));
        }
        let _ = tokio::time::timeout(STORE_TIMEOUT, self.trust.keyring()).await;
        let keyring = self.trust.last_seen().ok_or(loam_statestore::StoreError::Unavailable)?;
        Ok(json!({ "keys": keyring.jwt_keys.iter().map(SigningKey::public).collect::<Result<Vec<_>, _>>()? }))
    }
}
