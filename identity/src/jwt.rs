//! JSON Web Tokens: those that users bring from their issuers, and those that Loam signs for actors.

mod providers;
mod signing;

pub use self::{
    providers::{ProviderConfig, Providers, ProvidersError, TokenError},
    signing::{Algorithm, SigningError, SigningKey},
};

/// Where an issuer describes itself, below its URL.
pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
