//! Small rules of the node protocol that both of its ends must agree on.

use std::{fmt, num::ParseIntError, str::FromStr, time::Duration};

use crate::{
    node::{Claim, Empty, Verdict, verdict},
    v1::{Resources, WorkerResources},
};

/// On a request from a router to a worker: the claim that the request is for.
pub const CLAIM_HEADER: &str = "loam-claim";

/// On a worker's response: the claim is not open, and nothing reached the actor.
pub const REFUSED_HEADER: &str = "loam-refused";

/// An agent stops uploading this long after it was told to save.
pub const SAVE_TIMEOUT: Duration = Duration::from_secs(600);

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.number)
    }
}

impl FromStr for Claim {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (epoch, number) = text.split_once('.').unwrap_or_default();
        Ok(Self { epoch: epoch.parse()?, number: number.parse()? })
    }
}

impl Verdict {
    pub const DONE: Self = Self { verdict: Some(verdict::Verdict::Done(Empty {})) };
    pub const GONE: Self = Self { verdict: Some(verdict::Verdict::Gone(Empty {})) };

    pub fn died(cause: String) -> Self {
        Self { verdict: Some(verdict::Verdict::Died(cause)) }
    }
}

impl WorkerResources {
    /// This much, and one more actor with `limits`.
    pub fn with(self, limits: &Resources) -> Self {
        Self {
            cpu_millicores: self.cpu_millicores.saturating_add(limits.cpu_millicores),
            memory_bytes: self.memory_bytes.saturating_add(limits.memory_bytes),
            actors: self.actors.saturating_add(1),
        }
    }

    pub fn fits_in(&self, capacity: &Self) -> bool {
        self.cpu_millicores <= capacity.cpu_millicores
            && self.memory_bytes <= capacity.memory_bytes
            && self.actors <= capacity.actors
    }
}
