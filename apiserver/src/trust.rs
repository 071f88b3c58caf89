//! The keyring: the store has it, and each server follows it.
//!
//! Each server also keeps the CA in a file. After a long stop their certificates have all expired, and they must sign
//! new ones before they can reach each other, and so the store.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use loam_identity::{
    Authority, Credentials,
    jwt::{Algorithm, SigningKey},
};
use loam_proto::chain;
use loam_statestore::{Partition, StoreError, Txn};
use parking_lot::RwLock;

use crate::{
    error::{Error, Result},
    model::{Keyring, keys},
    records::{Records, decode, encode},
};

/// Every server that can reach the store has seen a change after this long.
pub(crate) const SPREAD: Duration = Duration::from_millis(1500);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub(crate) struct Trust {
    records: Records,
    credentials: Credentials,
    file: PathBuf,
    /// With its revision.
    latest: RwLock<Option<(u64, Arc<Keyring>)>>,
    /// The stored CA is known to be the one to follow.
    settled: AtomicBool,
}

/// Gives a server a new certificate if it needs one, and `file` has a CA to sign it.
pub fn renew_own(credentials: &Credentials, file: &Path) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    credentials.reload()?;
    let Some(authority) = Authority::read(file)? else { return Ok(()) };
    if credentials.is_due() || credentials.roots() != authority.roots() {
        credentials.install(&authority.renew(&credentials.certificate())?)?;
        tracing::info!("renewed the certificate");
    }
    Ok(())
}

impl Trust {
    pub fn new(records: Records, credentials: Credentials, file: PathBuf) -> Self {
        Self { records, credentials, file, latest: RwLock::default(), settled: AtomicBool::default() }
    }

    pub fn last_seen(&self) -> Option<Arc<Keyring>> {
        self.latest.read().as_ref().map(|(_, keyring)| keyring.clone())
    }

    /// Reads the store only at first.
    pub async fn recent(&self) -> Result<Arc<Keyring>> {
        match self.last_seen() {
            Some(keyring) => Ok(keyring),
            None => self.keyring().await,
        }
    }

    /// As of now.
    pub async fn keyring(&self) -> Result<Arc<Keyring>> {
        let (revision, keyring) = self.read().await?;
        if keyring.jwt_keys.is_empty() { self.begin(revision, keyring).await } else { Ok(keyring) }
    }

    /// Stores what `change` makes of the keyring.
    pub async fn change(&self, change: impl Fn(&mut Keyring) -> Result<()>) -> Result<Arc<Keyring>> {
        self.keyring().await?;
        loop {
            let (revision, keyring) = self.read().await?;
            let mut keyring = Arc::unwrap_or_clone(keyring);
            change(&mut keyring)?;
            if let Some(stored) = self.write(revision, keyring).await? {
                return Ok(stored);
            }
        }
    }

    pub async fn follow(&self) -> Infallible {
        let renew = async {
            loop {
                if let Err(error) = self.mirror() {
                    tracing::error!(error = chain(&*error), "cannot keep this server's certificate and CA");
                }
                tokio::time::sleep(LOOK_EVERY / 2).await;
            }
        };
        // Apart, since this waits long without a quorum.
        let read = async {
            while self.drop_strange_authority().await.is_err() {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                let _ = self.keyring().await;
            }
        };
        tokio::select! {
            never = renew => never,
            never = read => never,
        }
    }

    /// If servers that do not trust the stored CA have a quorum, the operator has given them another.
    async fn drop_strange_authority(&self) -> Result<()> {
        let (own, roots) = (Authority::read(&self.file)?, self.credentials.roots());
        let is_strange = |keyring: &Keyring| {
            let is_ours = |stored: &Authority| {
                stored.is_trusted_by(&roots) || own.as_ref().is_some_and(|own| stored.descends_from(own))
            };
            keyring.authority != own && !keyring.authority.as_ref().is_some_and(is_ours)
        };
        if is_strange(&*self.keyring().await?) {
            self.change(|keyring| {
                if is_strange(keyring) {
                    let after = keyring.authority.as_ref().map_or(0, |strange| strange.version + 1);
                    keyring.authority = own.clone();
                    keyring.authority.iter_mut().for_each(|own| own.version = own.version.max(after));
                }
                Ok(())
            })
            .await?;
        }
        self.settled.store(true, Relaxed);
        Ok(())
    }

    fn mirror(&self) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let keyring = self.last_seen().filter(|_| self.settled.load(Relaxed));
        if let Some(stored) = keyring.as_ref().and_then(|keyring| keyring.authority.as_ref())
            && Authority::read(&self.file)?.is_none_or(|kept| kept.version < stored.version)
        {
            stored.save(&self.file)?;
        }
        renew_own(&self.credentials, &self.file)
    }

    /// Gives a new cluster its CA and its first signing key.
    async fn begin(&self, revision: u64, empty: Arc<Keyring>) -> Result<Arc<Keyring>> {
        let (key, authority) = (SigningKey::generate(Algorithm::ES256)?, Authority::read(&self.file)?);
        let first = Keyring { authority, active_jwt_key: key.id.clone(), jwt_keys: vec![key], ..(*empty).clone() };
        match self.write(revision, first).await? {
            Some(stored) => Ok(stored),
            None => Ok(self.read().await?.1),
        }
    }

    async fn read(&self) -> Result<(u64, Arc<Keyring>)> {
        let Some(record) = self.records.get(&keys::keyring()).await? else { return Ok(Default::default()) };
        let known = self.latest.read().clone().filter(|(revision, _)| *revision >= record.revision);
        known.map_or_else(|| Ok((record.revision, self.note(record.revision, decode(&record.value)?))), Ok)
    }

    /// `None` if another write came first.
    async fn write(&self, revision: u64, keyring: Keyring) -> Result<Option<Arc<Keyring>>> {
        let txn = Txn::new(Partition::SYSTEM).if_unchanged(&keys::keyring(), revision);
        match self.records.commit(txn.put(&keys::keyring(), encode(&keyring))).await {
            Ok(revision) => Ok(Some(self.note(revision, keyring))),
            Err(StoreError::Conflict(_)) => Ok(None),
            Err(error) => Err(Error::from(error)),
        }
    }

    fn note(&self, revision: u64, keyring: Keyring) -> Arc<Keyring> {
        let (keyring, mut latest) = (Arc::new(keyring), self.latest.write());
        if latest.as_ref().is_none_or(|(known, _)| *known < revision) {
            *latest = Some((revision, keyring.clone()));
        }
        keyring
    }
}
