use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

use crate::{fault::Fault, workload::Workload};

/// Runs Loam's servers under faults, and checks what their clients saw. Needs root.
#[derive(Parser)]
pub struct Options {
    /// Fixes the faults, their order and their targets
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Go on with faults until their planned time adds up to this; each kind fires at least once
    #[arg(long, default_value_t = 0, value_parser = value_parser!(u64).range(..=3600))]
    pub seconds: u64,
    /// The kinds of fault [default: all]
    #[arg(long, value_delimiter = ',', default_values_t = Fault::value_variants().to_vec(), value_enum, hide_default_value = true)]
    pub faults: Vec<Fault>,
    /// What the clients do [default: all]
    #[arg(long, value_delimiter = ',', default_values_t = Workload::value_variants().to_vec(), value_enum, hide_default_value = true)]
    pub workloads: Vec<Workload>,
    /// Where the servers keep applied state
    #[arg(long, default_value = "fjall", value_parser = ["fjall", "sled"])]
    pub engine: String,
    /// How many members; each range has three replicas
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(3..=7))]
    pub servers: u8,
    /// Entries between Raft snapshots; few, so that a replica that was away for a moment needs one
    #[arg(long, default_value_t = 100, value_name = "ENTRIES")]
    pub snapshot_every: u64,
    /// The time between each client's turns
    #[arg(long, default_value_t = 400, value_name = "MILLISECONDS", value_parser = value_parser!(u64).range(1..=1000))]
    pub pace: u64,
    /// Turn this bug on, and pass only if the history shows it; --loam must have the feature planted-bugs
    #[arg(long, value_name = "BUG", value_parser = ["stale-read", "early-ack", "double-apply"])]
    pub planted: Option<String>,
    /// The program to test
    #[arg(long, default_value = "target/debug/loam", value_name = "FILE")]
    pub loam: PathBuf,
    /// Each run leaves its report, history and logs in a directory of its own here
    #[arg(long, default_value = "target/jepsen", value_name = "DIR")]
    pub out: PathBuf,
    /// Set by the harness when it runs itself again in new namespaces
    #[arg(long, hide = true)]
    pub isolated: bool,
}

impl Options {
    pub fn run_name(&self) -> String {
        let bug = self.planted.as_ref().map(|bug| format!("-{bug}")).unwrap_or_default();
        format!("seed-{}-{}{bug}", self.seed, self.engine)
    }
}

/// A choice as it is spelled on the command line.
pub fn spelling(choice: &impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
