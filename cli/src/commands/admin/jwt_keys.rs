use anyhow::Result;
use clap::{Args, Subcommand};
use loam_proto::loam::{ActivateJwtKeyRequest, AddJwtKeyRequest, JwtKey, ListJwtKeysRequest, RemoveJwtKeyRequest};

use crate::{
    Client,
    client::Call,
    manifest,
    output::{Format, table},
};

#[derive(Subcommand)]
pub enum JwtKeys {
    /// List the keys that actors' tokens are verified with
    #[command(name = "list-jwt-keys")]
    List(Pool),
    /// Publish a new key, which signs nothing until it is activated
    #[command(name = "add-jwt-key")]
    Add {
        #[arg(long, default_value = "ES256", value_parser = ["ES256", "RS256"])]
        alg: String,
        /// [default: the hash of its public key]
        #[arg(long, allow_hyphen_values = true)]
        key_id: Option<String>,
        #[command(flatten)]
        pool: Pool,
    },
    /// Sign with this key from now on
    #[command(name = "activate-jwt-key")]
    Activate(OneKey),
    /// Withdraw a key; the tokens that it signed, in the last hour at most, stop being valid
    #[command(name = "remove-jwt-key")]
    Remove(OneKey),
}

#[derive(Args)]
pub struct OneKey {
    #[arg(long, allow_hyphen_values = true)]
    key_id: String,
    #[command(flatten)]
    pool: Pool,
}

/// Substrate's scripts name a Secret. Loam has one set of keys, in its store.
#[derive(Args)]
pub struct Pool {
    #[arg(long, hide = true)]
    name: Option<String>,
    #[arg(long, hide = true)]
    secret_namespace: Option<String>,
}

impl JwtKeys {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let mut loam = client.loam();
        let keys = match self {
            Self::List(_) => loam.list_jwt_keys(ListJwtKeysRequest {}).await.to("list keys"),
            Self::Add { alg, key_id, .. } => loam
                .add_jwt_key(AddJwtKeyRequest { algorithm: alg, key_id: key_id.unwrap_or_default() })
                .await
                .to("add key"),
            Self::Activate(OneKey { key_id, .. }) => {
                loam.activate_jwt_key(ActivateJwtKeyRequest { key_id }).await.to("activate key")
            }
            Self::Remove(OneKey { key_id, .. }) => {
                loam.remove_jwt_key(RemoveJwtKeyRequest { key_id }).await.to("remove key")
            }
        }?;
        if format != Format::Table {
            return format.document(&manifest::to_json(&keys, true)?);
        }
        let row = |key: JwtKey| vec![key.key_id, key.algorithm, key.active.to_string()];
        table(&["KEY ID", "ALG", "ACTIVE"], keys.keys.into_iter().map(row))
    }
}
