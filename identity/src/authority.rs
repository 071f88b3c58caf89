//! The cluster's certificate authority.
//!
//! A rotation needs no pause. The old key signs a bridge to the new one, and every new certificate carries it, so those
//! who know only the old root accept it too. The old root stays trusted until it is retired.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use loam_proto::loam::Issued;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256, PublicKeyData, SanType, SignatureAlgorithm,
};
use serde::{Deserialize, Serialize};

use crate::{
    Certificate, CredentialFiles, Role, Subject,
    certificate::{CA_NAME, CLOCK_SKEW},
    credentials::write_private,
};

const FORMAT: u32 = 1;
const CA_LIFETIME: Duration = Duration::from_hours(3650 * 24);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    format: u32,
    /// Rises with each change.
    pub version: u64,
    name: String,
    key: String,
    root: String,
    former: Option<Former>,
    /// The names of all that came before it.
    forebears: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Former {
    name: String,
    root: String,
    bridge: String,
    until: SystemTime,
}

#[derive(Debug, thiserror::Error)]
pub enum IssueError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot sign a certificate")]
    Sign(#[from] rcgen::Error),
    #[error("{} does not hold a CA's key and certificate; restore it from a copy", .0.display())]
    Damaged(PathBuf),
    #[error("{} has format {}, and needs a newer Loam", .0.display(), .1)]
    NewerFormat(PathBuf, u32),
    #[error("the key is not a P-256 key")]
    NotP256,
    #[error("the certificate is not one of this cluster's")]
    Foreign,
}

/// A private key that is made where it will be used, and never travels.
pub struct Key(KeyPair);

/// An uncompressed P-256 point.
struct PublicKey<'k>(&'k [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl Key {
    /// The one in `files`, or else a new one that is put there.
    pub fn open(files: &CredentialFiles) -> Result<Self, IssueError> {
        if !files.key.try_exists()? {
            write_private(&files.key, &new_key()?.serialize_pem())?;
        }
        Ok(Self(KeyPair::from_pem(&fs_err::read_to_string(&files.key)?)?))
    }

    pub fn public(&self) -> &[u8] {
        self.0.der_bytes()
    }
}

impl Authority {
    /// Its usual name, beside a server's certificate.
    pub const FILE_NAME: &str = "authority.json";

    fn generate() -> Result<Self, IssueError> {
        let (name, key) = (format!("{CA_NAME} {:08x}", rand::random::<u32>()), new_key()?);
        let root = ca_params(&name).self_signed(&key)?.pem();
        Ok(Self {
            format: FORMAT,
            version: 1,
            name,
            key: key.serialize_pem(),
            root,
            former: None,
            forebears: Vec::new(),
        })
    }

    /// Opens the CA in `file`, making one first if there is no such file.
    pub fn open(file: &Path) -> Result<Self, IssueError> {
        Self::read(file)?.map_or_else(|| Self::generate().and_then(|new| new.save(file).map(|()| new)), Ok)
    }

    pub fn read(file: &Path) -> Result<Option<Self>, IssueError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let Some(text) = file.try_exists()?.then(|| fs_err::read(file)).transpose()? else { return Ok(None) };
        match serde_json::from_slice(&text) {
            Ok(Versioned { format }) if format > FORMAT => Err(IssueError::NewerFormat(file.into(), format)),
            _ => serde_json::from_slice(&text).map(Some).map_err(|_| IssueError::Damaged(file.into())),
        }
    }

    pub fn save(&self, file: &Path) -> Result<(), IssueError> {
        Ok(write_private(file, &serde_json::to_string_pretty(self).map_err(io::Error::from)?)?)
    }

    /// All that are trusted, as PEM.
    pub fn roots(&self) -> String {
        self.former.iter().fold(self.root.clone(), |roots, former| roots + &former.root)
    }

    pub fn is_trusted_by(&self, roots: &str) -> bool {
        roots.contains(&self.root) || self.former.as_ref().is_some_and(|former| roots.contains(&former.root))
    }

    pub fn descends_from(&self, other: &Self) -> bool {
        self.forebears.contains(&other.name)
    }

    /// For a certificate that TLS has verified, perhaps long ago: whether its CA is still trusted.
    pub fn has_signed(&self, certificate: &Certificate) -> bool {
        let mut names = self.former.iter().map(|former| &former.name).chain([&self.name]);
        certificate.principal.is_some() && names.any(|name| *name == certificate.issuer)
    }

    /// When it was rotated, if the old root is still trusted.
    pub fn rotated(&self) -> Option<SystemTime> {
        self.former.as_ref().map(|former| former.until)
    }

    /// Any root before the present one is dropped.
    pub fn rotate(&self, now: SystemTime) -> Result<Self, IssueError> {
        let next = Self::generate()?;
        let mut bridge = ca_params(&next.name);
        bridge.use_authority_key_identifier_extension = true;
        let bridge = bridge.signed_by(&KeyPair::from_pem(&next.key)?, &self.issuer()?)?.pem();
        let former = Former { name: self.name.clone(), root: self.root.clone(), bridge, until: now };
        let forebears = [&self.forebears[..], std::slice::from_ref(&self.name)].concat();
        Ok(Self { version: self.version + 1, former: Some(former), forebears, ..next })
    }

    pub fn retire_former(self) -> Self {
        Self { version: self.version + 1, former: None, ..self }
    }

    pub fn sign(&self, subject: &Subject, public_key: &[u8]) -> Result<Issued, IssueError> {
        if !matches!((public_key.len(), public_key.first()), (65, Some(4))) {
            return Err(IssueError::NotP256);
        }
        let Subject { principal, hosts, lifetime } = subject;
        let mut names = Vec::new();
        let mut purposes = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if principal.role != Role::User {
            names.extend([principal.dns_name(), principal.role.dns_name()]);
            names.extend(hosts.iter().cloned());
            purposes.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let mut params = dated(CertificateParams::new(names)?, &principal.name, *lifetime);
        params.subject_alt_names.push(SanType::URI(principal.to_string().try_into()?));
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = purposes;
        params.use_authority_key_identifier_extension = true;

        let leaf = params.signed_by(&PublicKey(public_key), &self.issuer()?)?.pem();
        Ok(Issued { chain: self.former.iter().fold(leaf, |chain, former| chain + &former.bridge), roots: self.roots() })
    }

    /// The same again, from now on.
    pub fn renew(&self, certificate: &Certificate) -> Result<Issued, IssueError> {
        self.sign(&certificate.subject().ok_or(IssueError::Foreign)?, &certificate.public_key)
    }

    /// Writes a certificate into `dir`, for the key that is there or a new one.
    pub fn issue(&self, subject: &Subject, dir: &Path) -> Result<CredentialFiles, IssueError> {
        let files = CredentialFiles::in_dir(dir);
        files.write(&self.sign(subject, Key::open(&files)?.public())?)?;
        Ok(files)
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, IssueError> {
        Ok(Issuer::new(ca_params(&self.name), KeyPair::from_pem(&self.key)?))
    }
}

fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

fn ca_params(name: &str) -> CertificateParams {
    let mut params = dated(CertificateParams::default(), name, CA_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn dated(mut params: CertificateParams, common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = SystemTime::now();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // The default follows from the key, which a renewal keeps.
    params.serial_number = Some(rand::random::<u64>().into());
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + lifetime).into();
    params
}
