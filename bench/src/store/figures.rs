//! What was measured, and the rows and targets that follow from it. A row needs both of its sides.

use std::time::Duration;

use super::{
    loam::Loam,
    outage::{Outage, ROUNDS},
    postgres::Postgres,
    size::Size,
    system::System,
    throughput::{Operation, Speed},
};
use crate::report::Row;

const PLANNED_OUTAGE: Duration = Duration::from_millis(50);
const MEMORY_MIB: f64 = 1536.0;
const SERVING_AGAIN: Duration = Duration::from_secs(5);
const GOAL: &str = "peer is the goal";

#[derive(Default)]
pub struct Figures {
    pub speeds: Vec<Speed>,
    pub etcd_killed: Option<Outage>,
    pub loam_killed: Option<Outage>,
    pub loam_restarted: Option<Outage>,
    pub size: Option<Size>,
}

impl Figures {
    pub fn rows(&self) -> Vec<Row> {
        let (ours, theirs): (Vec<_>, Vec<_>) = self.speeds.iter().partition(|speed| speed.system == Loam::NAME);
        let pairs = itertools::iproduct!(&ours, &theirs).filter(|(loam, peer)| loam.work == peer.work);
        let mut rows: Vec<_> = pairs.flat_map(|(loam, peer)| compare(loam, peer)).collect();
        if !ours.is_empty() {
            let elections = ours.iter().map(|speed| speed.elections).sum();
            rows.push(Row::never(&format!("Elections under load; {GOAL}"), elections));
        }
        if let (Some(loam), Some(etcd)) = (&self.loam_killed, &self.etcd_killed) {
            let what = format!("Writes stop after the leader is killed, median of {ROUNDS}, against etcd");
            rows.push(Row::latency(&what, loam.median, etcd.median, Some(2.0)));
        }
        if let Some(outage) = &self.loam_restarted {
            for (which, took, target) in [("median", outage.median, Some(1.0)), ("worst", outage.worst, None)] {
                let what = format!("Writes stop at a planned restart, {which} of {ROUNDS}; {GOAL}");
                rows.push(Row::latency(&what, took, PLANNED_OUTAGE, target));
            }
        }
        if let Some(Size { records, peaks_mib, restart }) = &self.size {
            for (number, &peak) in peaks_mib.iter().enumerate() {
                let what = format!("{records} records, peak memory of server {number}; {GOAL}");
                rows.push(Row::cost(&what, "MiB", peak, MEMORY_MIB, Some(1.0)));
            }
            let what = format!("{records} records, serving after all servers restart; {GOAL}");
            rows.push(Row::latency(&what, *restart, SERVING_AGAIN, Some(1.0)));
        }
        rows
    }
}

fn compare(loam: &Speed, peer: &Speed) -> [Row; 3] {
    let (work, what) = (loam.work, format!("{}, against {}", loam.work, peer.system));
    let judged = peer.system == Postgres::NAME && work.callers == 64 && !work.slow_syncs;
    let p99_target = (judged && work.operation == Operation::Cas).then_some(1.0);
    [
        Row::rate(&format!("{what}, rate"), loam.rate, peer.rate, judged.then_some(2.0)),
        Row::latency(&format!("{what}, p50"), loam.p50, peer.p50, None),
        Row::latency(&format!("{what}, p99"), loam.p99, peer.p99, p99_target),
    ]
}
