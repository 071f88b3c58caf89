//! One client: its turns, its dice, and its entries in the history.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use loam_proto::Name;
use loam_statestore::StoreError;
use rand::SeedableRng;
use tokio::time::sleep;

use super::{Duty, Site, Workload};
use crate::{
    history::{Event, Op, Outcome},
    plan::Dice,
};

/// Most workloads move on to fresh keys this often. That bounds the search for an order, which grows exponentially
/// with an object's unanswered writes.
const GENERATION_SECONDS: u64 = 8;

pub(super) struct Client<'s> {
    pub site: &'s Site,
    pub workload: Workload,
    pub partition: Name,
    pub dice: Dice,
    id: u32,
    /// Where in each period its turn comes, from 0 to 1.
    phase: f64,
}

impl<'s> Client<'s> {
    pub fn new(site: &'s Site, workload: Workload, lane: usize, duty: Duty) -> Self {
        let id = u32::from(site.host.0) * 10 + duty as u32;
        let place = workload as usize * 3 + lane;
        let dice = Dice::seed_from_u64(site.shared.seed ^ u64::from(id) << 40 ^ (place as u64) << 56);
        let phase = (place as f64 * 0.618).fract();
        Self { site, workload, partition: workload.partitions()[lane].clone(), dice, id, phase }
    }

    pub fn now(&self) -> Duration {
        self.site.shared.history.now()
    }

    /// Waits for this client's next turn. Returns false when the run is over.
    pub async fn turn(&self) -> bool {
        let pace = self.site.shared.pace;
        let wait = pace.mul_f64(1.0 - (self.now().div_duration_f64(pace) + self.phase).fract());
        self.site.shared.stop.run_until_cancelled(sleep(wait)).await.is_some()
    }

    pub fn generation(&self) -> u64 {
        self.now().as_secs() / GENERATION_SECONDS
    }

    pub fn generations(&self) -> RangeInclusive<u64> {
        0..=self.generation()
    }

    /// Records a call that began at `called` and has just ended.
    pub fn record(&self, object: &str, called: Duration, outcome: Outcome, op: Op) {
        let (object, time) = (object.to_owned(), called..self.now());
        self.site.shared.history.record(Event { workload: self.workload, object, client: self.id, time, outcome, op });
    }

    pub fn record_read(&self, object: &str, called: Duration, op: Option<Op>) {
        let outcome = if op.is_some() { Outcome::Done } else { Outcome::Refused };
        self.record(object, called, outcome, op.unwrap_or(Op::FailedRead));
    }
}

/// A number that no other write of this run has.
pub fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub fn decode(value: &[u8]) -> Result<u64> {
    let number = str::from_utf8(value).ok().and_then(|text| text.parse().ok());
    number.with_context(|| format!("the store returned {value:?}, which nobody wrote"))
}

pub fn outcome_of(commit: &Result<u64, StoreError>) -> Outcome {
    match commit {
        Ok(_) | Err(StoreError::Conflict(_)) => Outcome::Done,
        Err(StoreError::Unknown) => Outcome::Unknown,
        Err(_) => Outcome::Refused,
    }
}
