//! Turns a seed into a schedule of faults.

use std::time::Duration;

use loam_proto::Name;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::SliceRandom};

use crate::fault::Fault;

/// Gives the same numbers for a seed on every machine and in every release of `rand`.
pub type Dice = Xoshiro256PlusPlus;

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub fault: Fault,
    /// A busy partition. The fault is aimed at its range.
    pub partition: Name,
    /// Whether the victim is that range's leader, or any member.
    pub at_leader: bool,
    /// Settles the choices that depend on the cluster as the fault finds it.
    pub choice: u16,
    /// Whether a split and a leader transfer are asked for while the fault is on.
    pub raced: bool,
    pub hold: Duration,
    pub rest: Duration,
}

impl Step {
    pub fn pick<T: Clone>(&self, among: &[T]) -> T {
        among[usize::from(self.choice) % among.len()].clone()
    }
}

/// Rounds of all `faults`, shuffled, until `length` is filled. The first round is whole, and aims at leaders.
pub fn plan(seed: u64, faults: &[Fault], partitions: &[Name], length: Duration) -> Vec<Step> {
    let mut dice = Dice::seed_from_u64(seed);
    let (mut steps, mut deck, mut planned) = (Vec::new(), Vec::new(), Duration::ZERO);
    while steps.len() < faults.len() || planned < length {
        if deck.is_empty() {
            deck = faults.to_vec();
            deck.shuffle(&mut dice);
        }
        let Some(fault) = deck.pop() else { break };
        let first_round = steps.len() < faults.len();
        let step = Step {
            fault,
            partition: partitions[dice.random_range(..partitions.len())].clone(),
            at_leader: first_round || dice.random_bool(0.6),
            choice: dice.random(),
            raced: !first_round && dice.random_bool(0.25),
            hold: Duration::from_millis(dice.random_range(if first_round { 800..1500 } else { 500..4000 })),
            rest: Duration::from_millis(dice.random_range(if first_round { 400..800 } else { 0..2000 })),
        };
        planned += step.hold + step.rest;
        steps.push(step);
    }
    steps
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    fn planned(seed: u64, seconds: u64) -> Vec<Step> {
        plan(seed, Fault::value_variants(), &["a".parse().unwrap()], Duration::from_secs(seconds))
    }

    #[test]
    fn a_seed_fixes_the_plan() {
        assert_eq!(planned(1, 100), planned(1, 100));
        assert_ne!(planned(1, 100), planned(2, 100));
    }

    #[test]
    fn the_shortest_plan_has_every_fault() {
        let steps = planned(3, 0);
        assert!(Fault::value_variants().iter().all(|fault| steps.iter().any(|step| step.fault == *fault)));
    }

    #[test]
    fn a_long_plan_fills_its_time() {
        assert!(planned(4, 600).iter().map(|step| step.hold + step.rest).sum::<Duration>().as_secs() >= 600);
    }
}
