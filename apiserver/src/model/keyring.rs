use std::{collections::BTreeMap, time::SystemTime};

use loam_identity::{Authority, Role, jwt::SigningKey};
use loam_proto::Name;
use serde::{Deserialize, Serialize};

/// The cluster's own secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Keyring {
    /// `None` if another program issues the certificates.
    pub authority: Option<Authority>,
    /// By SPIFFE id: certificates issued up to then are refused.
    pub revoked: BTreeMap<String, SystemTime>,
    pub jwt_keys: Vec<SigningKey>,
    pub active_jwt_key: String,
}

/// What a join token is good for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub name: Name,
    pub hosts: Vec<String>,
    /// Each with the public key that has used it, in hex.
    pub roles: BTreeMap<Role, Option<String>>,
    pub made: SystemTime,
    pub expires: SystemTime,
}

impl Keyring {
    pub fn is_revoked(&self, id: &str, issued: SystemTime) -> bool {
        self.revoked.get(id).is_some_and(|until| issued <= *until)
    }
}
