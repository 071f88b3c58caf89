//! One `loam server` process, with its host's disk and clock.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use loam_identity::{Authority, Role, Subject};
use rustix::process::{Pid, Signal, kill_process};

use super::{Host, clock::Clock, disk::Disk};
use crate::{fault::Fault, isolate::SCRATCH, options::Options, tool::eventually};

pub struct Server {
    pub host: Host,
    pub disk: Disk,
    pub clock: Clock,
    command: Command,
    log: PathBuf,
    process: Option<Child>,
}

impl Server {
    pub fn create(host: Host, founders: &[Host], authority: &Authority, options: &Options, out: &Path) -> Result<Self> {
        let dir = Path::new(SCRATCH).join(host.to_string());
        let (disk, clock) = (Disk::create(&dir)?, Clock::create(&dir)?);
        // Longer than any jump of the clock.
        let subject =
            Subject { lifetime: Subject::LONGEST_LIFETIME, ..Subject::new(Role::Server, host.to_string().parse()?) };
        authority.issue(&subject, &dir.join("tls"))?;

        let peers = founders.iter().chain([&host]).unique().map(|peer| format!("{peer}={}", peer.address())).join(",");
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", host.namespace())).arg(std::path::absolute(&options.loam)?).arg("server");
        command.args([
            format!("--tls={}", dir.join("tls").display()),
            format!("--listen={}", host.address()),
            format!("--dir={}", disk.data().display()),
            format!("--peers={peers}"),
            format!("--founding={SCRATCH}/founding"),
            format!("--snapshots={SCRATCH}/snapshots"),
            format!("--engine={}", options.engine),
            format!("--snapshot-every={}", options.snapshot_every),
        ]);
        // A backtrace would bury the last words.
        command.env("RUST_BACKTRACE", "0");
        // With few threads, a hung disk blocks them all and looks like a crash, which is the easier case.
        command.env("TOKIO_WORKER_THREADS", "8");
        command.env_remove("LOAM_PLANTED_BUG").envs(options.planted.iter().map(|bug| ("LOAM_PLANTED_BUG", bug)));
        if options.faults.contains(&Fault::Skew) {
            clock.govern(&mut command);
        }
        Ok(Self { host, disk, clock, command, log: out.join(format!("{host}.log")), process: None })
    }

    /// Does nothing if it was started and has not been stopped since.
    pub fn start(&mut self) -> Result<()> {
        if self.process.is_none() {
            let log = self.open_log()?;
            self.process = Some(self.command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?);
        }
        Ok(())
    }

    /// Writes a line among the server's own, to tell what was being done to it.
    pub fn note(&self, line: &str) -> Result<()> {
        Ok(self.open_log()?.write_all(format!("--- {line}\n").as_bytes())?)
    }

    pub fn pid(&self) -> Result<Pid> {
        self.process.as_ref().map(Pid::from_child).with_context(|| format!("{} is not running", self.host))
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.ensure_no_crash()?;
        Ok(kill_process(self.pid()?, signal)?)
    }

    pub async fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL)?;
        self.exit().await.map(drop)
    }

    /// For a server that may be about to stop by itself.
    pub async fn kill_if_running(&mut self) -> Result<()> {
        if let Some(process) = &mut self.process {
            process.kill()?;
            self.exit().await?;
        }
        Ok(())
    }

    /// Waits for an exit that is expected.
    pub async fn exit(&mut self) -> Result<ExitStatus> {
        eventually(&format!("{} to exit", self.host), async || self.exited()?.context("it runs on")).await
    }

    /// For when either answer is allowed.
    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.exited()?.is_none() && self.process.is_some())
    }

    pub fn exited(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.process.as_mut().map(Child::try_wait).transpose()?.flatten();
        self.process.take_if(|_| status.is_some());
        Ok(status)
    }

    pub fn ensure_no_crash(&mut self) -> Result<()> {
        match self.exited()? {
            Some(status) => bail!("{} stopped by itself ({status}): {}", self.host, self.last_words()),
            None => Ok(()),
        }
    }

    pub fn last_words(&self) -> String {
        let log = fs_err::read_to_string(&self.log).unwrap_or_default();
        let said = log.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("---"));
        said.tail(4).join(" / ")
    }

    fn open_log(&self) -> Result<std::fs::File> {
        Ok(fs_err::OpenOptions::new().create(true).append(true).open(&self.log)?.into_file())
    }
}
