//! Keeps a run apart from the machine.
//!
//! The harness runs itself again as the first process of new PID, mount and network namespaces. No packet can leave
//! them, and however the run ends, the kernel removes its processes, mounts, loop devices and links.

use std::{env, process::Command};

use anyhow::{Context, Result, ensure};

use crate::tool;

/// Memory that only this run sees. It holds the disks' images, so that a busy machine does not slow their syncs.
pub const SCRATCH: &str = "/run/jepsen";

/// Returns whether the isolated run passed.
pub fn rerun() -> Result<bool> {
    tool::require_all()?;
    // Each link of the chain dies with its parent.
    let status = Command::new("setpriv")
        .args(["--pdeathsig=KILL", "unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"])
        .arg(env::current_exe()?)
        .arg("--isolated")
        .args(env::args_os().skip(1))
        .status();
    Ok(status.context("cannot run setpriv")?.success())
}

pub fn prepare() -> Result<()> {
    let apart = std::process::id() == 1 && tool::run("ip -brief link show up")?.trim().is_empty();
    ensure!(apart, "--isolated is for the harness's own use");
    // `ip netns` keeps its names in the first, and libfaketime leaves files in the second.
    for dir in ["/run", "/dev/shm"] {
        tool::run(&format!("mount -t tmpfs jepsen {dir}"))?;
    }
    Ok(fs_err::create_dir(SCRATCH)?)
}
