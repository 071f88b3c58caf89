//! Whether a user may call an atespace's actors. The servers decide, and the router remembers a yes for a while, so
//! that busy callers never wait for the store, and all ride through an election.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant, SystemTime},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use loam_identity::{AnyOf, Certificate, Credentials, Role};
use loam_proto::{
    Name, Ref, chain,
    node::{Admission, coordinator_client::CoordinatorClient},
};
use quick_cache::sync::Cache;
use tonic::{Code, Status};

use crate::failure::{Failure, is_passing};

/// After half of this a yes is checked again, beside the request that finds it so. After all of it, requests wait for
/// that check, unless it takes longer than `CHECK_WAIT`.
const FRESH_FOR: Duration = Duration::from_secs(1);
const CHECK_WAIT: Duration = Duration::from_millis(100);
/// A worker's lease lasts as long, so without a quorum both end together.
const GOOD_FOR: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(5);
const REMEMBERED: usize = 65_536;

/// A user's id, when its certificate was issued, and an atespace.
type Question = (Arc<str>, SystemTime, Name);

pub(crate) struct Admissions {
    servers: AnyOf,
    admitted: Cache<Question, Arc<Yes>>,
}

struct Yes {
    asked: Instant,
    /// When it began, and whether it ended in a no.
    check: OnceLock<(Instant, Shared<BoxFuture<'static, bool>>)>,
}

impl Admissions {
    pub fn new(credentials: &Credentials, servers: &[String]) -> Self {
        Self { servers: AnyOf::new(credentials.dial_any(Role::Server, servers)), admitted: Cache::new(REMEMBERED) }
    }

    pub async fn check(self: &Arc<Self>, user: &Certificate, actor: &Ref) -> Result<(), Failure> {
        let question = (user.id.clone(), user.issued, actor.atespace.clone());
        let Some(yes) = self.admitted.get(&question).filter(|yes| yes.asked.elapsed() < GOOD_FOR) else {
            return self.ask(question, PATIENCE).await.map_err(|status| match status.code() {
                Code::PermissionDenied => Failure::Denied(actor.clone()),
                _ => Failure::Unavailable(actor.clone(), chain(&status)),
            });
        };
        if yes.asked.elapsed() < FRESH_FOR / 2 {
            return Ok(());
        }
        let (began, check) = yes.check.get_or_init(|| {
            let this = self.clone();
            let task =
                tokio::spawn(
                    async move { this.ask(question, GOOD_FOR).await.is_err_and(|status| !is_passing(&status)) },
                );
            (Instant::now(), task.map(|refused| refused.unwrap_or(false)).boxed().shared())
        });
        let left = CHECK_WAIT.checked_sub(began.elapsed()).filter(|_| yes.asked.elapsed() > FRESH_FOR);
        match left {
            Some(left) if tokio::time::timeout(left, check.clone()).await == Ok(true) => {
                Err(Failure::Denied(actor.clone()))
            }
            _ => Ok(()),
        }
    }

    async fn ask(&self, question: Question, patience: Duration) -> Result<(), Status> {
        let (user, issued, atespace) = &question;
        let issued_unix_seconds = issued.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let admission = Admission { atespace: atespace.to_string(), user: user.to_string(), issued_unix_seconds };
        let began = Instant::now();
        loop {
            let asked = Instant::now();
            match self
                .servers
                .call(|channel| async { CoordinatorClient::new(channel).admit(admission.clone()).await })
                .await
            {
                Ok(_) => {
                    self.admitted.insert(question, Yes { asked, check: OnceLock::new() }.into());
                    return Ok(());
                }
                Err(status) if !is_passing(&status) => {
                    self.admitted.remove(&question);
                    return Err(status);
                }
                Err(status) if began.elapsed() > patience => return Err(status),
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }
}
