//! A cell is the PID and mount namespace in which runsc runs for one sandbox.
//!
//! Its first process only reads a pipe from the worker. When that pipe closes, because the cell was dropped or the
//! worker was killed, the kernel ends every process in the cell and drops its mounts. Nothing can be left behind.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, Command},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use super::{Runsc, output::Output};
use crate::{
    Tool,
    link::{FarEnd, descriptor_path},
    tool::stdout_of,
};

/// Relative to the cell's directory: a socket's path may not be long, and the worker's directory may.
const STATE: &str = "state";

pub struct Cell {
    runsc: PathBuf,
    flags: Vec<&'static str>,
    dir: PathBuf,
    dir_handle: File,
    /// The parent of the cell's first process. It shares that process's mounts and network.
    warden: u32,
    output: Output,
    _lifeline: ChildStdin,
    _dropped: DropGuard,
}

impl Cell {
    /// Opens a cell on `network`, with a new directory under `parent`. `cleanup` removes it once the cell is empty.
    pub async fn open(
        runsc: &Runsc,
        flags: &[&'static str],
        parent: &Path,
        network: &FarEnd,
        cleanup: TaskTracker,
    ) -> io::Result<Self> {
        // Only its owner can enter it, so nobody can run a setuid file that the actor leaves in a volume.
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let directory = tempfile::Builder::new().prefix("").permissions(private).tempdir_in(parent)?;
        let dir = directory.path().to_owned();
        let mut warden = Command::new(Tool::NSENTER.program)
            .arg(format!("--net={}", network.path()))
            .args([Tool::UNSHARE.program, "--pid", "--fork", "--mount-proc", "--propagation=slave"])
            // With SIGCHLD ignored, the kernel reaps the cell's orphans.
            .args(["env", "--ignore-signal=CHLD", "cat"])
            .current_dir(&dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (Some(pid), Some(mut lifeline), Some(mut echo)) = (warden.id(), warden.stdin.take(), warden.stdout.take())
        else {
            unreachable!("a new child has an id and its pipes");
        };
        if lifeline.write_u8(0).await.and(echo.read_u8().await).is_err() {
            stdout_of("unshare", warden.wait_with_output().await)?;
            return Err(io::Error::other("the cell ended at once"));
        }

        let dropped = CancellationToken::new();
        let cell = Self {
            runsc: runsc.program.clone(),
            flags: [flags, runsc.control().flags()].concat(),
            dir_handle: File::open(&dir)?,
            dir,
            warden: pid,
            output: Output::new()?,
            _lifeline: lifeline,
            _dropped: dropped.clone().drop_guard(),
        };
        cleanup.spawn(async move {
            // Until it is reaped, the warden's pid cannot come to mean another process.
            dropped.cancelled().await;
            let emptied = warden.wait().await;
            let removed = tokio::task::spawn_blocking(|| directory.close()).await;
            if let Err(error) = emptied.and(removed.unwrap_or_else(|panic| Err(panic.into()))) {
                tracing::warn!(%error, "cannot clear away a sandbox");
            }
        });
        Ok(cell)
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn output(&self) -> super::output::Tail {
        self.output.tail()
    }

    pub(super) fn control_socket(&self, id: &str) -> String {
        format!("{}/{STATE}/runsc-{id}.sock", descriptor_path(self.dir_handle.as_fd()))
    }

    /// A runsc command in the cell.
    pub(super) fn runsc(&self) -> Command {
        let mut command = Tool::NSENTER.command();
        command
            .args([format!("--target={}", self.warden), format!("--pid=/proc/{}/ns/pid_for_children", self.warden)])
            .args(["--mount", "--net", "--wd"])
            .arg(&self.runsc)
            .arg(format!("--root={STATE}"))
            .args(&self.flags);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> io::Result<()> {
        // Not a pipe: a process that runsc leaves running would keep it open.
        let mut complaints = tempfile::tempfile_in(&self.dir)?;
        let status =
            self.runsc().args(arguments).stdout(Stdio::null()).stderr(complaints.try_clone()?).status().await?;
        let mut stderr = Vec::new();
        complaints.rewind().and_then(|()| complaints.read_to_end(&mut stderr))?;
        stdout_of("runsc", Ok(std::process::Output { status, stdout: Vec::new(), stderr })).map(drop)
    }

    /// Creates a container, and returns a handle by which its sandbox can be signalled.
    pub async fn create(&self, id: &str, bundle: &Path) -> io::Result<File> {
        let mut create = self.runsc();
        create.args(["create", "--pid-file=pid", "--bundle"]).arg(bundle).arg(id);
        // The sandbox keeps these, so they are never read to their end.
        create.stdout(self.output.writer()?).stderr(self.output.writer()?);
        if !create.status().await?.success() {
            let complaint = self.output().last_words(Duration::from_millis(50)).await;
            return Err(io::Error::other(format!("runsc cannot create a sandbox: {complaint}")));
        }
        let pid = fs_err::read_to_string(self.dir.join("pid"))?;
        File::open(format!("/proc/{}/root/proc/{}", self.warden, pid.trim()))
    }
}
