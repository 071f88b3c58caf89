//! The system's programs that a worker runs.

use std::{
    env, io,
    path::PathBuf,
    process::{Output, Stdio},
};

use tokio::process::Command;

#[derive(Clone, Copy, Debug)]
pub struct Tool {
    pub program: &'static str,
    /// The Debian package that has it.
    pub package: &'static str,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not on PATH; install it with `make setup`, or from the package {}", .0.program, .0.package)]
pub struct MissingTool(Tool);

impl Tool {
    pub const RUNSC: Self = Self { program: "runsc", package: "runsc" };
    pub(crate) const IP: Self = Self { program: "ip", package: "iproute2" };
    pub(crate) const UNSHARE: Self = Self { program: "unshare", package: "util-linux" };
    pub(crate) const NSENTER: Self = Self { program: "nsenter", package: "util-linux" };
    pub(crate) const TAR: Self = Self { program: "tar", package: "tar" };

    /// All that a worker needs, apart from runsc.
    pub const HELPERS: [Self; 4] = [Self::IP, Self::UNSHARE, Self::NSENTER, Self::TAR];

    pub fn find(self) -> Result<PathBuf, MissingTool> {
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path).map(|dir| dir.join(self.program)).find(|file| file.is_file()).ok_or(MissingTool(self))
    }

    pub(crate) fn command(self) -> Command {
        let mut command = Command::new(self.program);
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }
}

/// What a program printed, or its complaint as an error.
pub(crate) fn stdout_of(program: &str, output: io::Result<Output>) -> io::Result<String> {
    let output = output.map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    Err(io::Error::other(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
}
