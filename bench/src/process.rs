//! A server process that does not outlive the benchmark.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use tokio::time::{Instant, sleep, timeout_at};

/// Whatever takes longer than this has hung.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// Below the ports that the kernel hands out, so that none is taken while a server restarts.
const PORTS: Range<u16> = 10_000..32_000;
const POLL: Duration = Duration::from_millis(10);

pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
    end: Signal,
}

impl Process {
    /// `end` must end the server at once, with any children that it has.
    pub fn start(mut command: Command, log: PathBuf, end: Signal) -> Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs_err::File::create(&log)?.into_file());
        // A terminal's Ctrl-C must reach only the benchmark.
        command.process_group(0);
        #[expect(unsafe_code, reason = "a benchmark that is killed runs no destructors")]
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || Ok(process::set_parent_process_death_signal(Some(end))?));
        }
        let child = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { command, child, log, end })
    }

    /// Returns when the process has ended.
    pub async fn stop(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_some() {
            bail!("a server ended unasked\n{}", self.last_words());
        }
        process::kill_process(Pid::from_child(&self.child), signal)?;
        let deadline = Instant::now() + PATIENCE;
        while self.child.try_wait()?.is_none() {
            if Instant::now() > deadline {
                bail!("a server does not stop\n{}", self.last_words());
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    pub fn start_again(&mut self) -> Result<()> {
        self.child = self.command.spawn()?;
        Ok(())
    }

    /// The most memory that has been resident at once.
    pub fn peak_mib(&self) -> Result<f64> {
        let kib = self.status("VmHWM:").context("a server has ended")?.trim_end_matches(" kB").parse::<f64>()?;
        Ok(kib / 1024.0)
    }

    /// The processor time that it has used, in hundredths of a second.
    pub fn cpu_ticks(&self) -> Result<u64> {
        let stat = fs_err::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        stat.rsplit(") ")
            .take(1)
            .flat_map(|fields| fields.split(' ').skip(11).take(2))
            .map(|ticks| Ok(ticks.parse::<u64>()?))
            .sum()
    }

    fn has_ended(&self) -> bool {
        self.status("State:").is_none_or(|state| state.starts_with('Z'))
    }

    fn status(&self, field: &str) -> Option<String> {
        let status = fs_err::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        status.lines().find_map(|line| Some(line.strip_prefix(field)?.trim().to_owned()))
    }

    /// For an error to quote, as the log itself is about to be removed.
    fn last_words(&self) -> String {
        let log = fs_err::read_to_string(&self.log).unwrap_or_default();
        log.lines().tail(5).map(|line| format!("{}: {line}", self.log.display())).join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = process::kill_process(Pid::from_child(&self.child), self.end);
            let _ = self.child.wait();
        }
    }
}

/// Repeats `attempt` until it succeeds, for as long as all of `servers` run.
pub async fn eventually<T>(servers: &[Process], attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let error = match timeout_at(deadline, attempt()).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(error)) => error,
            Err(_) => anyhow!("no answer"),
        };
        if let Some(ended) = servers.iter().find(|server| server.has_ended()) {
            bail!("a server ended unasked\n{}", ended.last_words());
        }
        sleep(POLL).await;
        if Instant::now() >= deadline {
            let logs = servers.iter().map(Process::last_words).join("\n");
            return Err(error.context(format!("the servers are not ready\n{logs}")));
        }
    }
}

pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let ports = std::iter::repeat_with(|| rand::random_range(PORTS)).take(1000).unique();
    let mut free = ports.filter_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?.local_addr().ok());
    free.next_array().context("there are no free ports on loopback")
}

/// Each caller may have a connection, and the usual soft limit is 1024.
pub fn allow_many_files() -> Result<()> {
    let limit = process::getrlimit(Resource::Nofile);
    Ok(process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}
