//! A key that signs actors' tokens.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{
    EncodingKey, Header,
    jwk::{Jwk, PublicKeyUse},
};
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, PublicKeyData};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Algorithm {
    ES256,
    RS256,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SigningKey {
    pub id: String,
    pub algorithm: Algorithm,
    pem: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error("cannot make a signing key")]
    Generate(#[from] rcgen::Error),
    #[error("cannot use a signing key")]
    Use(#[from] jsonwebtoken::errors::Error),
}

impl SigningKey {
    /// Its id is the hash of its public key.
    pub fn generate(algorithm: Algorithm) -> Result<Self, SigningError> {
        let key = KeyPair::generate_for(match algorithm {
            Algorithm::ES256 => &PKCS_ECDSA_P256_SHA256,
            Algorithm::RS256 => &PKCS_RSA_SHA256,
        })?;
        let id = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, &key.subject_public_key_info()));
        Ok(Self { id, algorithm, pem: key.serialize_pem() })
    }

    pub fn sign(&self, claims: &impl Serialize) -> Result<String, SigningError> {
        let (key, algorithm) = self.parts()?;
        Ok(jsonwebtoken::encode(&Header { kid: Some(self.id.clone()), ..Header::new(algorithm) }, claims, &key)?)
    }

    /// As a JSON Web Key.
    pub fn public(&self) -> Result<impl Serialize + use<>, SigningError> {
        let (key, algorithm) = self.parts()?;
        let mut public = Jwk::from_encoding_key(&key, algorithm)?;
        (public.common.key_id, public.common.public_key_use) = (Some(self.id.clone()), Some(PublicKeyUse::Signature));
        Ok(public)
    }

    fn parts(&self) -> Result<(EncodingKey, jsonwebtoken::Algorithm), SigningError> {
        Ok(match self.algorithm {
            Algorithm::ES256 => (EncodingKey::from_ec_pem(self.pem.as_bytes())?, jsonwebtoken::Algorithm::ES256),
            Algorithm::RS256 => (EncodingKey::from_rsa_pem(self.pem.as_bytes())?, jsonwebtoken::Algorithm::RS256),
        })
    }
}
