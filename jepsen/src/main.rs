//! Loam's fault tests: real servers, real faults, and a check of all that their clients saw.
//!
//! ```text
//! seed -> plan -> fault --> cluster <-- workload -> history -> check -> verdict -> report
//! ```
//!
//! `plan`, `check`, `verdict` and `report` are pure. A seed fixes the faults and their order, but not the timing of
//! real processes, so each run keeps its history and its servers' logs.

mod check;
mod cluster;
mod fault;
mod history;
mod isolate;
mod options;
mod plan;
mod report;
mod run;
mod tool;
mod verdict;
mod workload;

use std::process::ExitCode;

use clap::Parser;

use crate::options::Options;

fn main() -> ExitCode {
    let options = Options::parse();
    let passed = if options.isolated { isolate::prepare().and_then(|()| run::run(&options)) } else { isolate::rerun() };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
