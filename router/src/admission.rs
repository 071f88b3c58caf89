//! Whether a user may call an atespace's actors. The servers decide, and the router remembers a yes for a while, so
//! that warm traffic never waits for the store and rides through an election.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use loam_identity::{AnyOf, Certificate, Credentials, Role};
use loam_proto::{
    Name, Ref, chain,
    node::{Admission, coordinator_client::CoordinatorClient},
};
use quick_cache::sync::Cache;
use tonic::{Code, Status};

use crate::failure::{Failure, is_passing};

/// After this long a yes is checked again, beside the request that finds it so.
const FRESH_FOR: Duration = Duration::from_secs(1);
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
    checking: AtomicBool,
}

impl Admissions {
    pub fn new(credentials: &Credentials, servers: &[String]) -> Self {
        Self { servers: AnyOf::new(credentials.dial_any(Role::Server, servers)), admitted: Cache::new(REMEMBERED) }
    }

    pub async fn check(self: &Arc<Self>, user: &Certificate, actor: &Ref) -> Result<(), Failure> {
        let question = (user.id.clone(), user.issued, actor.atespace.clone());
        let Some(yes) = self.admitted.get(&question).filter(|yes| yes.asked.elapsed() < GOOD_FOR) else {
            return self.ask(question).await.map_err(|status| match status.code() {
                Code::PermissionDenied => Failure::Denied(actor.clone()),
                _ => Failure::Unavailable(actor.clone(), chain(&status)),
            });
        };
        if yes.asked.elapsed() > FRESH_FOR && !yes.checking.swap(true, Relaxed) {
            let this = self.clone();
            tokio::spawn(async move {
                let _ = this.ask(question).await;
                yes.checking.store(false, Relaxed);
            });
        }
        Ok(())
    }

    async fn ask(&self, question: Question) -> Result<(), Status> {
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
                    self.admitted.insert(question, Yes { asked, checking: false.into() }.into());
                    return Ok(());
                }
                Err(status) if !is_passing(&status) => {
                    self.admitted.remove(&question);
                    return Err(status);
                }
                Err(status) if began.elapsed() > PATIENCE => return Err(status),
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }
}
