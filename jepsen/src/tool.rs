//! The programs that the harness runs, and waiting for their effects.

use std::{
    env,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use tokio::time::{sleep, timeout};

/// Each with the Debian package that has it.
const PROGRAMS: [(&str, &str); 9] = [
    ("ip", "iproute2"),
    ("mkfs.ext4", "e2fsprogs"),
    ("mount", "mount"),
    ("nft", "nftables"),
    ("nsenter", "util-linux"),
    ("setpriv", "util-linux"),
    ("strace", "strace"),
    ("umount", "mount"),
    ("unshare", "util-linux"),
];

/// How long anything may take that a healthy cluster does in a second or two. Generous, for busy machines.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn libfaketime() -> PathBuf {
    format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", env::consts::ARCH).into()
}

pub fn require_all() -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let absent = PROGRAMS.iter().filter(|(program, _)| !env::split_paths(&path).any(|dir| dir.join(program).exists()));
    let mut missing = absent.map(|(program, package)| format!("{program} (package {package})")).collect_vec();
    if !libfaketime().exists() {
        missing.push(format!("{} (package libfaketime)", libfaketime().display()));
    }
    ensure!(missing.is_empty(), "missing {}; `make setup` installs what is needed", missing.join(", "));
    ensure!(rustix::process::geteuid().is_root(), "namespaces and loop devices need root");
    Ok(())
}

/// Runs `line`, whose words hold no spaces, and returns what it printed.
pub fn run(line: &str) -> Result<String> {
    let mut words = line.split_whitespace();
    let program = words.next().context("an empty command")?;
    let output = Command::new(program).args(words).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Repeats `attempt` until it succeeds. After [`PATIENCE`], fails with what was `awaited` and the last error.
pub async fn eventually<T>(awaited: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut last = anyhow!("no answer");
    let attempts = async {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => last = error,
            }
            sleep(Duration::from_millis(50)).await;
        }
    };
    let outcome = timeout(PATIENCE, attempts).await;
    outcome.map_err(|_| last.context(format!("waited {PATIENCE:?} for {awaited}")))
}
