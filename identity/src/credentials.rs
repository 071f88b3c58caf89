//! One principal's key and certificate. New connections use the latest that has been loaded, and open ones go on.

use std::{
    fs::DirBuilder,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use loam_proto::loam::Issued;
use parking_lot::RwLock;
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore,
    client::WantsClientCert,
    crypto::{CryptoProvider, aws_lc_rs::default_provider},
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
    sign::{CertifiedKey, SingleCertAndKey},
};

use crate::{Certificate, Principal};

#[derive(Clone, Debug)]
pub struct CredentialFiles {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone)]
pub struct Credentials {
    pub principal: Principal,
    files: Arc<CredentialFiles>,
    loaded: Arc<RwLock<Arc<Loaded>>>,
}

pub(crate) struct Loaded {
    pub text: Issued,
    pub certificate: Certificate,
    pub roots: Arc<RootCertStore>,
    pub proof: Arc<SingleCertAndKey>,
    pub client: Arc<ClientConfig>,
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] pem::Error),
    #[error("{} is not a certificate that Loam issued", .0.display())]
    Foreign(PathBuf),
    #[error("{} holds no CA certificate", .0.display())]
    NoRoots(PathBuf),
    #[error("the key and certificates do not go together")]
    Tls(#[from] rustls::Error),
}

impl CredentialFiles {
    /// The file names of a Kubernetes TLS Secret.
    pub fn in_dir(dir: &Path) -> Self {
        Self { ca: dir.join("ca.crt"), certificate: dir.join("tls.crt"), key: dir.join("tls.key") }
    }

    pub fn load(&self) -> Result<Credentials, CredentialsError> {
        let loaded = self.parse(self.read()?)?;
        let principal = loaded.certificate.principal.clone();
        let principal = principal.ok_or_else(|| CredentialsError::Foreign(self.certificate.clone()))?;
        Ok(Credentials { principal, files: self.clone().into(), loaded: Arc::new(Arc::new(loaded).into()) })
    }

    /// The certificate first: if a crash comes between, the old roots show that the work is not done.
    pub fn write(&self, issued: &Issued) -> io::Result<()> {
        write_private(&self.certificate, &issued.chain)?;
        write_private(&self.ca, &issued.roots)
    }

    fn read(&self) -> io::Result<Issued> {
        Ok(Issued { chain: fs_err::read_to_string(&self.certificate)?, roots: fs_err::read_to_string(&self.ca)? })
    }

    fn parse(&self, text: Issued) -> Result<Loaded, CredentialsError> {
        let chain = certificates(&text.chain, &self.certificate)?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|e| CredentialsError::Read(self.key.clone(), e))?;
        let certificate = chain.first().and_then(|leaf| Certificate::parse(leaf));
        let certificate = certificate.ok_or_else(|| CredentialsError::Foreign(self.certificate.clone()))?;
        let roots = Arc::new(parse_roots(&text.roots, &self.ca)?);
        let proof = Arc::new(SingleCertAndKey::from(CertifiedKey::from_der(chain, key, &provider())?));
        let client = speaking_http2(trusting(roots.clone()).with_client_cert_resolver(proof.clone()));
        Ok(Loaded { text, certificate, roots, proof, client })
    }
}

impl Credentials {
    pub(crate) fn loaded(&self) -> Arc<Loaded> {
        self.loaded.read().clone()
    }

    pub fn certificate(&self) -> Certificate {
        self.loaded().certificate.clone()
    }

    /// As PEM.
    pub fn roots(&self) -> String {
        self.loaded().text.roots.clone()
    }

    /// Whether the certificate is old enough to be renewed.
    pub fn is_due(&self) -> bool {
        self.loaded().certificate.is_due(SystemTime::now())
    }

    /// Takes up the files if another program has replaced them.
    pub fn reload(&self) -> Result<(), CredentialsError> {
        let text = self.files.read()?;
        if text != self.loaded().text {
            *self.loaded.write() = self.files.parse(text)?.into();
        }
        Ok(())
    }

    /// Uses a new certificate from now on, and keeps it for the next start.
    pub fn install(&self, issued: &Issued) -> Result<(), CredentialsError> {
        let loaded = self.files.parse(issued.clone())?;
        self.files.write(issued)?;
        *self.loaded.write() = loaded.into();
        Ok(())
    }
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    default_provider().into()
}

pub(crate) fn trusting(roots: Arc<RootCertStore>) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    builder.expect("the provider has the default versions").with_root_certificates(roots)
}

pub(crate) fn speaking_http2(mut client: ClientConfig) -> Arc<ClientConfig> {
    client.alpn_protocols = vec![b"h2".to_vec()];
    client.into()
}

pub fn read_roots(file: &Path) -> Result<RootCertStore, CredentialsError> {
    parse_roots(&fs_err::read_to_string(file)?, file)
}

/// `source` is for errors to name.
pub fn parse_roots(text: &str, source: &Path) -> Result<RootCertStore, CredentialsError> {
    let mut roots = RootCertStore::empty();
    certificates(text, source)?.into_iter().try_for_each(|ca| roots.add(ca))?;
    if roots.is_empty() { Err(CredentialsError::NoRoots(source.into())) } else { Ok(roots) }
}

fn certificates(text: &str, source: &Path) -> Result<Vec<CertificateDer<'static>>, CredentialsError> {
    let all: Result<_, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    all.map_err(|error| CredentialsError::Read(source.into(), error))
}

/// Replaces `path` in one step, with a file that only its owner can read.
pub(crate) fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let dir = std::path::absolute(path)?.with_file_name("");
    DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
    let mut file = tempfile::NamedTempFile::new_in(&dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    fs_err::File::open(dir)?.sync_all()
}
