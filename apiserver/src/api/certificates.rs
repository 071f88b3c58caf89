//! The CA's calls.

use std::time::{Duration, SystemTime};

use loam_identity::{Authority, Role, Subject};
use loam_proto::loam::{
    GetRootsRequest, IssueUserCertificateRequest, Issued, RenewCertificateRequest, RetireCaRequest,
    RevokeCertificatesRequest, RevokeCertificatesResponse, Roots, RotateCaRequest,
};
use tonic::Status;

use super::gate::Visit;
use crate::{
    Server,
    error::{Error, Result},
    model::Keyring,
    trust::SPREAD,
    validate::{self, Violations},
};

/// Many times what running roles take to renew.
const RETIRE_AFTER: Duration = Duration::from_secs(60);

pub(super) fn authority(keyring: &Keyring) -> Result<&Authority> {
    let none =
        || Error::Precondition("the servers have no CA; another program issues this cluster's certificates".into());
    keyring.authority.as_ref().ok_or_else(none)
}

fn roots(keyring: &Keyring) -> Roots {
    Roots { roots: keyring.authority.as_ref().map(Authority::roots).unwrap_or_default() }
}

impl Server {
    pub(super) async fn get_roots(&self, _: GetRootsRequest) -> Result<Roots> {
        Ok(roots(&*self.trust.recent().await?))
    }

    pub(super) async fn renew_certificate(&self, _: RenewCertificateRequest, visit: Visit) -> Result<Issued> {
        let (keyring, none) =
            (self.trust.keyring().await?, || Error::Precondition("the caller shows no certificate".into()));
        let shown = visit.visitor.certificate.as_ref().ok_or_else(none)?;
        // A connection can be older than its certificate's end, or than the retirement of its CA.
        let outdated = shown.expires < SystemTime::now() || !authority(&keyring)?.has_signed(shown);
        if outdated || keyring.is_revoked(&shown.id, shown.issued) {
            return Err(
                Status::unauthenticated("the certificate is not, or no longer, one that this cluster renews").into()
            );
        }
        Ok(authority(&keyring)?.renew(shown)?)
    }

    pub(super) async fn issue_user_certificate(&self, request: IssueUserCertificateRequest) -> Result<Issued> {
        let usual = Subject::new(Role::User, validate::name("name", &request.name)?);
        let lifetime = validate::lifetime(request.lifetime_seconds, usual.lifetime, Subject::LONGEST_LIFETIME)?;
        Ok(authority(&*self.trust.keyring().await?)?.sign(&Subject { lifetime, ..usual }, &request.public_key)?)
    }

    pub(super) async fn revoke_certificates(
        &self,
        request: RevokeCertificatesRequest,
    ) -> Result<RevokeCertificatesResponse> {
        let id = request.spiffe_id;
        if !id.starts_with("spiffe://") || id.len() > 512 {
            return Err(Violations::invalid("spiffe_id", &id, "must be a SPIFFE id of at most 512 characters").into());
        }
        let revoked = self.trust.change(|keyring| {
            let now = SystemTime::now();
            keyring.revoked.retain(|_, at| *at + Subject::LONGEST_LIFETIME > now);
            // It also covers a renewal that read the keyring just before this.
            keyring.revoked.insert(id.clone(), now + SPREAD / 3);
            Ok(())
        });
        revoked.await?;
        // Certificates tell time in whole seconds, and one that is issued after this call must count as later.
        tokio::time::sleep(SPREAD).await;
        Ok(RevokeCertificatesResponse {})
    }

    pub(super) async fn rotate_ca(&self, _: RotateCaRequest) -> Result<Roots> {
        self.change_authority(|old| match old.rotated() {
            Some(_) => {
                Err(Error::Precondition("the CA before this one is still trusted; `loam admin retire-ca` first".into()))
            }
            None => Ok(old.rotate(SystemTime::now())?),
        })
        .await
    }

    pub(super) async fn retire_ca(&self, request: RetireCaRequest) -> Result<Roots> {
        self.change_authority(|old| match old.rotated() {
            None => Err(Error::Precondition("there is no earlier CA; `loam admin rotate-ca` makes a new one".into())),
            Some(at) if !request.force && at + RETIRE_AFTER > SystemTime::now() => Err(Error::Precondition(
                "the CA was rotated less than a minute ago, and some roles may not have renewed yet".into(),
            )),
            Some(_) => Ok(old.clone().retire_former()),
        })
        .await
    }

    async fn change_authority(&self, change: impl Fn(&Authority) -> Result<Authority>) -> Result<Roots> {
        let changed = self.trust.change(|keyring| {
            keyring.authority = Some(change(authority(keyring)?)?);
            Ok(())
        });
        let keyring = changed.await?;
        // Until every server has its own new certificate.
        tokio::time::sleep(2 * SPREAD).await;
        Ok(roots(&keyring))
    }
}
