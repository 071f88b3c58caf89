//! The cluster's certificate authority, kept in one file.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    SanType,
};
use time::{Duration, OffsetDateTime};

use crate::{CredentialFiles, Principal, Role};

const CA_LIFETIME: Duration = Duration::days(3650);
const LEAF_LIFETIME: Duration = Duration::days(365);
const CLOCK_SKEW: Duration = Duration::hours(1);
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate_pem: String,
}

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot sign a certificate")]
    Sign(#[from] rcgen::Error),
    #[error("{} does not hold a CA's key and certificate; restore it from a copy", .0.display())]
    Damaged(PathBuf),
}

impl Authority {
    /// Opens the CA in `file`, making one first if there is no such file.
    pub fn open(file: &Path) -> Result<Self, IssueError> {
        if !file.try_exists()? {
            let key = KeyPair::generate()?;
            write_private(file, &(key.serialize_pem() + &ca_params().self_signed(&key)?.pem()))?;
        }
        let text = fs_err::read_to_string(file)?;
        let damaged = || IssueError::Damaged(file.to_owned());
        let (key, certificate) = text.split_at(text.find(CERTIFICATE_START).ok_or_else(damaged)?);
        let key = KeyPair::from_pem(key).map_err(|_| damaged())?;
        Ok(Self { issuer: Issuer::new(ca_params(), key), certificate_pem: certificate.to_owned() })
    }

    /// Writes a fresh key and certificate for `principal` into `dir`. A role's is also valid for `hosts`.
    pub fn issue(&self, principal: &Principal, hosts: &[&str], dir: &Path) -> Result<CredentialFiles, IssueError> {
        let mut names = Vec::new();
        let mut purposes = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if principal.role != Role::User {
            names.extend([principal.dns_name(), principal.role.dns_name()]);
            names.extend(hosts.iter().map(ToString::to_string));
            purposes.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let mut params = dated(CertificateParams::new(names)?, &principal.name, LEAF_LIFETIME);
        params.subject_alt_names.push(SanType::URI(principal.to_string().try_into()?));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = purposes;
        params.use_authority_key_identifier_extension = true;

        let key = KeyPair::generate()?;
        let files = CredentialFiles::in_dir(dir);
        fs_err::create_dir_all(dir)?;
        write_private(&files.ca, &self.certificate_pem)?;
        write_private(&files.certificate, &params.signed_by(&key, &self.issuer)?.pem())?;
        write_private(&files.key, &key.serialize_pem())?;
        Ok(files)
    }
}

fn ca_params() -> CertificateParams {
    let mut params = dated(CertificateParams::default(), "Loam CA", CA_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn dated(mut params: CertificateParams, common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = now - CLOCK_SKEW;
    params.not_after = now + lifetime;
    params
}

/// Replaces `path` in one step, with a file that only its owner can read.
fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
