//! A machine's first certificates. The store has only a hash of each token's secret.

use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{SHA256, digest};
use futures::TryStreamExt;
use loam_identity::{Role, Subject};
use loam_proto::loam::{CreateJoinTokenRequest, Issued, JoinRequest, JoinToken};
use loam_statestore::{Key, Partition, Span, Txn};
use tonic::Status;

use super::certificates::authority;
use crate::{
    Server,
    error::{Error, Result, again_on_conflict},
    model::{Invitation, keys},
    records::{Stored, encode},
    validate::{self, Violations},
};

const USUAL_LIFETIME: Duration = Duration::from_hours(1);
const LONGEST_LIFETIME: Duration = Duration::from_hours(7 * 24);
const MAX_HOSTS: usize = 16;

fn key_for(secret: &[u8]) -> Key {
    keys::invitation(&hex::encode(digest(&SHA256, secret)))
}

fn role(path: &str, text: &str) -> Result<Role, Violations> {
    let role = text.parse().ok().filter(|role| *role != Role::User);
    role.ok_or_else(|| Violations::invalid(path, text, "must be server, agent, worker, router, egress or controller"))
}

fn invitation(request: CreateJoinTokenRequest, now: SystemTime) -> Result<Invitation, Violations> {
    let CreateJoinTokenRequest { name, roles, hosts, lifetime_seconds } = request;
    validate::required("roles", roles.first())?;
    if let Some((_, host)) =
        hosts.iter().enumerate().find(|(index, host)| *index >= MAX_HOSTS || !Subject::is_host(host))
    {
        let rule = format_args!("must be at most {MAX_HOSTS} addresses or lowercase DNS names outside loam.local");
        return Err(Violations::invalid("hosts", host, rule));
    }
    Ok(Invitation {
        name: validate::name("name", &name)?,
        roles: roles.iter().map(|text| Ok((role("roles", text)?, None))).collect::<Result<_, Violations>>()?,
        hosts,
        made: now,
        expires: now + validate::lifetime(lifetime_seconds, USUAL_LIFETIME, LONGEST_LIFETIME)?,
    })
}

impl Server {
    pub(super) async fn create_join_token(&self, request: CreateJoinTokenRequest) -> Result<JoinToken> {
        let (now, secret) = (SystemTime::now(), rand::random::<[u8; 32]>());
        let invitation = invitation(request, now)?;
        authority(&*self.trust.keyring().await?)?;
        let txn = Txn::new(Partition::SYSTEM).put(&key_for(&secret), encode(&invitation));
        let sweep =
            async |txn: Txn, old: Stored<Invitation>| Ok(if old.expires < now { txn.delete(&old.key) } else { txn });
        self.records
            .commit(self.records.all(Span::prefixed(&keys::invitation(""))).try_fold(txn, sweep).await?)
            .await?;
        Ok(JoinToken { secret: secret.to_vec().into(), expire_time: Some(invitation.expires.into()) })
    }

    pub(super) async fn join(&self, request: JoinRequest) -> Result<Issued> {
        let (role, public_key) = (role("role", &request.role)?, Some(hex::encode(&request.public_key)));
        let refused = |why| Error::from(Status::unauthenticated(format!("the join token {why}")));
        again_on_conflict(|| async {
            let found = self.records.find::<Invitation>(key_for(&request.secret)).await?;
            let old = found
                .filter(|found| found.expires > SystemTime::now())
                .ok_or_else(|| refused("has expired, or is not one"))?;
            let (mut new, keyring) = (old.value.clone(), self.trust.keyring().await?);
            let subject = Subject { hosts: old.hosts.clone(), ..Subject::new(role, old.name.clone()) };
            match new.roles.insert(role, public_key.clone()) {
                None => return Err(refused("is not for that role")),
                Some(used) if used.is_some() && used != public_key => return Err(refused("has been used")),
                _ if keyring.is_revoked(&subject.principal.to_string(), old.made) => {
                    return Err(refused("has been revoked"));
                }
                _ => {}
            }
            let issued = authority(&keyring)?.sign(&subject, &request.public_key)?;
            self.records.commit(old.replaced_by(&new)).await?;
            Ok(issued)
        })
        .await
    }
}
