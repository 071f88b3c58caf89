//! What a machine needs to run actors.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use loam_sandbox::{Tool, gvisor::Runsc};

pub fn root() -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "running sandboxes needs root; try again with sudo");
    Ok(())
}

/// The runsc at `given`, or else the one on PATH.
pub async fn runsc(given: Option<&Path>) -> Result<Runsc> {
    let program = match given {
        Some(program) => program.to_owned(),
        None => Tool::RUNSC.find()?,
    };
    Runsc::probe(&program)
        .await
        .context("gVisor's runsc is needed; install it with `make setup`, or name it with --runsc")
}

/// The programs other than runsc.
pub fn helpers() -> Result<()> {
    let (program, package) = loam_agent::image::MKFS;
    Tool::HELPERS.into_iter().chain([Tool { program, package }]).try_for_each(|tool| Ok(tool.find().map(drop)?))
}
