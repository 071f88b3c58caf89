//! Asks a registry which digest a tag has now.

use std::time::Duration;

use anyhow::{Result, anyhow};
use loam_proto::{Digest, chain};
use oci_client::{
    Reference,
    client::{ClientConfig, ClientProtocol},
    errors::OciDistributionError,
};

use super::login;

const TIMEOUT: Duration = Duration::from_secs(30);
const THIS_MACHINE: [&str; 2] = ["localhost", "127.0.0.1"];

/// An error is one whole clause, with its causes.
pub(super) async fn digest(image: &str) -> Result<Digest> {
    let reference: Reference = image.parse().map_err(|error| anyhow!("no registry could have it: {error}"))?;
    let credentials = login::credentials(&reference).map_err(|error| anyhow!(chain(&*error)))?;
    let registry = reference.registry();
    let ask =
        async { oci_client::Client::try_from(config(registry))?.fetch_manifest_digest(&reference, &credentials).await };
    let answer = tokio::time::timeout(TIMEOUT, ask).await;
    let digest = answer.map_err(|_| anyhow!("the registry {registry} gave no answer in {TIMEOUT:?}"))?;
    let digest = digest.map_err(|error| anyhow!("the registry {registry} {}", refusal(&error)))?;
    digest.parse().map_err(|rule| anyhow!("the registry {registry} gave a digest that Loam cannot use: {rule}"))
}

fn config(registry: &str) -> ClientConfig {
    let config = ClientConfig { user_agent: concat!("loam/", env!("CARGO_PKG_VERSION")), ..Default::default() };
    if !THIS_MACHINE.contains(&registry.split_once(':').map_or(registry, |(host, _)| host)) {
        return config;
    }
    ClientConfig {
        protocol: ClientProtocol::HttpsExcept(vec![registry.into()]),
        // Naming a proxy is the only way to turn off the environment's, which would be sent the password in clear.
        http_proxy: Some(format!("http://{registry}")),
        no_proxy: Some(THIS_MACHINE.join(",")),
        ..config
    }
}

fn refusal(error: &OciDistributionError) -> String {
    match error {
        OciDistributionError::UnauthorizedError { .. } | OciDistributionError::AuthenticationFailure(_) => {
            "refused access; check the name, and the `auths` in docker's config.json (credential helpers are not run)"
                .into()
        }
        OciDistributionError::ServerError { code: 404, .. } => "does not have it".into(),
        OciDistributionError::ServerError { code, .. } => format!("answered with status {code}"),
        OciDistributionError::RegistryError { envelope, .. } => {
            let messages: Vec<_> = envelope.errors.iter().map(|error| &*error.message).collect();
            format!("answered: {:.200}", messages.join("; "))
        }
        other => format!("could not be asked: {}", chain(other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registry_on_this_machine_is_asked_in_clear() {
        for registry in ["localhost", "localhost:5000", "127.0.0.1:5000"] {
            assert_eq!(config(registry).protocol, ClientProtocol::HttpsExcept(vec![registry.into()]));
        }
        for registry in ["registry.test", "localhost.test:5000", "127.0.0.1.test", "192.0.2.1:5000"] {
            assert_eq!(config(registry).protocol, ClientProtocol::Https, "{registry}");
        }
    }
}
