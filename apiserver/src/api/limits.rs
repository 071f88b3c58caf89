//! How often one caller may call one server.

use std::{convert::Infallible, net::IpAddr, num::NonZeroU32, time::Duration};

use governor::{DefaultKeyedRateLimiter, Quota};
use loam_identity::Caller;
use tonic::{Code, Status};

use super::gate::Visit;
use crate::{Server, audit::Event};

/// For those who have not shown who they are, by address.
const STRANGERS: Quota = Quota::per_second(NonZeroU32::new(1000).unwrap());
/// More would let one caller push everyone else's records out of the audit.
const REFUSALS: Quota = Quota::per_second(NonZeroU32::new(50).unwrap()).allow_burst(NonZeroU32::new(1000).unwrap());
const NOTICES: Quota = Quota::per_second(NonZeroU32::MIN);
const FORGET_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Who {
    Known(Caller),
    At(IpAddr),
}

pub(crate) struct Limits {
    per_second: NonZeroU32,
    users: DefaultKeyedRateLimiter<Caller>,
    strangers: DefaultKeyedRateLimiter<IpAddr>,
    refusals: DefaultKeyedRateLimiter<Who>,
    notices: DefaultKeyedRateLimiter<Who>,
}

impl Limits {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self {
            per_second,
            users: DefaultKeyedRateLimiter::keyed(Quota::per_second(per_second)),
            strangers: DefaultKeyedRateLimiter::keyed(STRANGERS),
            refusals: DefaultKeyedRateLimiter::keyed(REFUSALS),
            notices: DefaultKeyedRateLimiter::keyed(NOTICES),
        }
    }

    /// Loam's own roles are not limited: they call for all users together.
    pub(super) fn admit(&self, visit: &Visit) -> Result<(), Status> {
        let (within, limit) = match &visit.caller {
            Some(Caller::Role(_)) => return Ok(()),
            Some(user) => (self.users.check_key(user).is_ok(), self.per_second),
            None => (self.strangers.check_key(&visit.visitor.address.ip()).is_ok(), STRANGERS.burst_size()),
        };
        let too_many = || Status::resource_exhausted(format!("a server takes {limit} calls a second from one caller"));
        within.then_some(()).ok_or_else(too_many)
    }

    pub async fn forget_the_quiet(&self) -> Infallible {
        loop {
            tokio::time::sleep(FORGET_EVERY).await;
            self.users.retain_recent();
            self.strangers.retain_recent();
            self.refusals.retain_recent();
            self.notices.retain_recent();
        }
    }
}

impl Server {
    /// Records a refusal, and returns it. Those of a flood share one record a second.
    pub(super) fn refuse(&self, event: &Event<'_>, refusal: Status) -> Status {
        let who = event.caller.map_or(Who::At(event.address.ip()), |caller| Who::Known(caller.clone()));
        if self.limits.refusals.check_key(&who).is_ok() {
            self.audit.record(event, Some(&refusal));
        } else if self.limits.notices.check_key(&who).is_ok() {
            let flood = Status::new(Code::ResourceExhausted, "too many refusals to record each");
            self.audit.record(event, Some(&flood));
        }
        refusal
    }
}
