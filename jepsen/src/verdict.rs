//! Decides whether a run passes. A run that proved nothing does not.

use std::time::Duration;

use crate::{
    check::Finding,
    history::{Episode, Event},
    options::spelling,
    workload::Workload,
};

/// For each workload. A tenth or less of what a busy machine manages under faults.
const MIN_WRITES_PER_SECOND: f64 = 0.5;

/// All that a run produced.
#[derive(Default)]
pub struct Run {
    pub workloads: Vec<Workload>,
    pub planned_faults: usize,
    pub length: Duration,
    pub events: Vec<Event>,
    pub episodes: Vec<Episode>,
    /// What went wrong outside any fault, such as a cluster that did not recover.
    pub troubles: Vec<String>,
    pub findings: Vec<Finding>,
}

impl Run {
    /// With a `planted` bug, only a violation in the history counts as catching it: a crash or a timeout does not.
    pub fn passes(&self, planted: bool) -> bool {
        if planted {
            self.findings.iter().any(|finding| matches!(finding, Finding::Violation { .. }))
        } else {
            self.complaints().is_empty()
        }
    }

    pub fn complaints(&self) -> Vec<String> {
        let mut complaints = Vec::new();
        complaints.extend(self.findings.iter().map(|finding| match finding {
            Finding::Violation { object, what, .. } => format!("{object}: {what}"),
            Finding::OutOfTime { object } => format!("{object}: the checker ran out of time"),
        }));
        complaints.extend(self.episodes.iter().filter_map(|episode| {
            episode.evidence.as_ref().err().map(|error| format!("{}: {error}", spelling(&episode.fault)))
        }));
        complaints.extend(self.troubles.iter().cloned());
        let fired = self.episodes.iter().filter(|episode| episode.evidence.is_ok()).count();
        if fired < self.planned_faults {
            complaints.push(format!("only {fired} of {} planned faults ran their course", self.planned_faults));
        }
        for workload in &self.workloads {
            let writes = self.writes(*workload);
            if writes as f64 <= MIN_WRITES_PER_SECOND * self.length.as_secs_f64() {
                complaints.push(format!("{}: only {writes} writes succeeded", spelling(workload)));
            }
        }
        complaints
    }

    pub fn writes(&self, workload: Workload) -> usize {
        self.events.iter().filter(|event| event.workload == workload && event.is_progress()).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_proved_nothing_fails() {
        assert!(Run::default().passes(false));
        assert!(!Run { planned_faults: 1, ..Run::default() }.passes(false));
        assert!(!Run { workloads: vec![Workload::Append], ..Run::default() }.passes(false));
        assert!(!Run { findings: vec![Finding::OutOfTime { object: "a".into() }], ..Run::default() }.passes(false));
    }

    #[test]
    fn only_a_violation_catches_a_planted_bug() {
        let violation = Finding::Violation { object: "a".into(), what: "lost".into(), picture: None };
        assert!(Run { findings: vec![violation], ..Run::default() }.passes(true));
        assert!(!Run { troubles: vec!["crashed".into()], ..Run::default() }.passes(true));
    }
}
