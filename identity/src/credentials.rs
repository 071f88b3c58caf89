//! One principal's key and certificate, as TLS settings for both ends of a connection.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

use crate::Principal;

#[derive(Clone, Debug)]
pub struct CredentialFiles {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone)]
pub struct Credentials {
    pub principal: Principal,
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) server: Arc<ServerConfig>,
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] rustls::pki_types::pem::Error),
    #[error("{} is not a certificate that Loam issued", .0.display())]
    Foreign(PathBuf),
    #[error("the CA certificate cannot be used")]
    Ca(#[from] rustls::server::VerifierBuilderError),
    #[error("the key and certificates do not go together")]
    Tls(#[from] rustls::Error),
}

impl CredentialFiles {
    /// The file names of a Kubernetes TLS Secret.
    pub fn in_dir(dir: &Path) -> Self {
        Self { ca: dir.join("ca.crt"), certificate: dir.join("tls.crt"), key: dir.join("tls.key") }
    }

    pub fn load(&self) -> Result<Credentials, CredentialsError> {
        let chain = certificates(&self.certificate)?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|e| CredentialsError::Read(self.key.clone(), e))?;
        let principal = chain.first().and_then(|leaf| Principal::of_certificate(leaf));
        let principal = principal.ok_or_else(|| CredentialsError::Foreign(self.certificate.clone()))?;
        let mut roots = RootCertStore::empty();
        certificates(&self.ca)?.into_iter().try_for_each(|ca| roots.add(ca))?;
        let roots = Arc::new(roots);

        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(chain.clone(), key.clone_key())?;
        client.alpn_protocols = vec![b"h2".to_vec()];
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(WebPkiClientVerifier::builder_with_provider(roots, provider).build()?)
            .with_single_cert(chain, key)?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Credentials { principal, client: Arc::new(client), server: Arc::new(server) })
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, CredentialsError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| CredentialsError::Read(path.to_owned(), error))
}
