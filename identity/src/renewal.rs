//! Getting a new certificate from the servers, on the strength of the present one.

use std::{convert::Infallible, time::Duration};

use loam_proto::{
    chain,
    loam::{GetRootsRequest, RenewCertificateRequest, loam_client::LoamClient},
};
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::{AnyOf, Credentials, Role};

/// A rotation of the CA reaches every running role within about this long.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

impl Credentials {
    pub async fn renew(&self, servers: &[String]) -> Result<(), Status> {
        // An older connection would show an older certificate.
        let mut server = LoamClient::new(self.dial_any(Role::Server, servers).starting_anywhere().channel());
        let issued = server.renew_certificate(RenewCertificateRequest {}).await?.into_inner();
        self.install(&issued).map_err(|error| Status::internal(chain(&error)))
    }

    /// Renews when the certificate is due or the CA has changed. Files that another program renews are taken up too.
    pub async fn keep_fresh(&self, servers: &[String]) -> Infallible {
        let (any, mut complained) = (AnyOf::new(self.dial_any(Role::Server, servers)), false);
        loop {
            sleep(LOOK_EVERY.min(self.certificate().lifetime() / 10).max(Duration::from_millis(100))).await;
            let look = async {
                self.reload().map_err(|error| Status::internal(chain(&error)))?;
                let asked = any.call(async |channel| LoamClient::new(channel).get_roots(GetRootsRequest {}).await);
                let roots = asked.await?.roots;
                // Without any, the servers have no CA.
                if !roots.is_empty() && (self.is_due() || roots != self.roots()) {
                    self.renew(servers).await?;
                    tracing::info!("renewed the certificate");
                }
                Ok::<_, Status>(())
            };
            let looked = timeout(CALL_TIMEOUT, look).await.unwrap_or_else(|_| Err(Status::unavailable("no answer")));
            let failure = looked.err().filter(|_| self.is_due());
            if let Some(error) = failure.as_ref().filter(|_| !complained) {
                tracing::warn!(error = chain(error), "cannot renew the certificate; trying until it works");
            }
            complained = failure.is_some();
        }
    }
}
