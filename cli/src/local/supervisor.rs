//! Keeps the children of `loam up` running, and stops them in order.

use std::{
    io::{self, Read, Seek, SeekFrom, Write},
    path::Path,
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow, ensure};
use futures::future::join_all;
use loam_identity::Role;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{process::Command, sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{Layout, children::Child};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
const EXPLAIN_EVERY: Duration = Duration::from_secs(5);
/// A child that ran this long is not crashing in a loop.
const STEADY: Duration = Duration::from_secs(3);

pub struct Supervisor {
    /// The workers stop first, as they need all the others to suspend their actors.
    workers: Tier,
    others: Tier,
    kill: CancellationToken,
    exits: mpsc::Receiver<Error>,
}

#[derive(Default)]
struct Tier {
    stop: CancellationToken,
    keepers: Vec<JoinHandle<Result<()>>>,
}

struct Keeper {
    child: Child,
    layout: Layout,
    stop: CancellationToken,
    kill: CancellationToken,
    exits: mpsc::Sender<Error>,
}

/// A closed terminal must not keep the cluster from stopping in order.
pub fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

impl Supervisor {
    pub fn start(layout: &Layout, children: Vec<Child>) -> Self {
        let (sender, exits) = mpsc::channel(1);
        let mut supervisor =
            Self { workers: Tier::default(), others: Tier::default(), kill: CancellationToken::new(), exits };
        for child in children {
            let tier = if child.subject.principal.role == Role::Worker {
                &mut supervisor.workers
            } else {
                &mut supervisor.others
            };
            let (stop, kill) = (tier.stop.clone(), supervisor.kill.clone());
            let keeper = Keeper { child, layout: layout.clone(), stop, kill, exits: sender.clone() };
            tier.keepers.push(tokio::spawn(keeper.keep()));
        }
        supervisor
    }

    /// Resolves when a child has ended unasked, with its complaint.
    pub async fn first_exit(&mut self) -> Error {
        self.exits.recv().await.unwrap_or_else(|| anyhow!("no child is left"))
    }

    /// Stops every child. If `impatience` resolves first, kills those that are left.
    pub async fn stop(self, impatience: impl Future<Output = ()>) -> Result<()> {
        let in_order = async {
            let mut outcomes = Vec::new();
            for tier in [self.workers, self.others] {
                tier.stop.cancel();
                outcomes.extend(join_all(tier.keepers).await);
            }
            ensure!(
                !self.kill.is_cancelled(),
                "stopped at once; actors that were still running have lost what they did since their last snapshots"
            );
            outcomes.into_iter().try_for_each(|outcome| outcome?)
        };
        let hurry = async {
            impatience.await;
            self.kill.cancel();
            std::future::pending().await
        };
        tokio::select! {
            stopped = in_order => stopped,
            never = hurry => never,
        }
    }
}

impl Keeper {
    async fn keep(self) -> Result<()> {
        let mut backoff = FIRST_BACKOFF;
        loop {
            let began = Instant::now();
            let ended = self.run_once().await;
            let _ = fs_err::remove_file(self.layout.pid_file(&self.child.name));
            if self.layout.is_retired(&self.child.name) {
                say(&format!("{} has left the cluster; without its directory it would join again", self.child.name));
                return Ok(());
            }
            let complaint = match ended {
                Ok(status) if self.stop.is_cancelled() && status.code().is_none_or(|code| code == 0) => return Ok(()),
                Ok(status) => self.complaint(status),
                Err(error) => anyhow!("cannot start {}: {error}", self.child.name),
            };
            if self.stop.is_cancelled() {
                return Err(complaint);
            }
            if began.elapsed() > STEADY {
                backoff = FIRST_BACKOFF;
            }
            let line = format!("{complaint}; starting it again");
            let _ = self.exits.try_send(complaint);
            if self.stop.run_until_cancelled(tokio::time::sleep(backoff)).await.is_none() {
                return Ok(());
            }
            say(&line);
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    async fn run_once(&self) -> io::Result<ExitStatus> {
        self.child.provision(&self.layout).map_err(io::Error::other)?;
        let log = fs_err::OpenOptions::new().create(true).append(true).open(self.layout.log(&self.child.name))?;
        // This very program, even if its file has been replaced since.
        let mut process = Command::new("/proc/self/exe")
            .arg0("loam")
            .args(&self.child.arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(log.into_file())
            // A terminal's Ctrl-C must reach only the supervisor.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let _lifeline = process.stdin.take();
        let pid = process.id().and_then(|id| Pid::from_raw(id.cast_signed())).expect("a new child has an id");
        let pid_file = self.layout.pid_file(&self.child.name);
        // In one step, so that a reader never finds it empty.
        fs_err::write(pid_file.with_extension("new"), format!("{}\n", pid.as_raw_pid()))?;
        fs_err::rename(pid_file.with_extension("new"), pid_file)?;

        if let Some(status) = self.stop.run_until_cancelled(process.wait()).await {
            return status;
        }
        // A child that somebody has paused would not hear its TERM.
        [Signal::TERM, Signal::CONT].into_iter().try_for_each(|signal| kill_process(pid, signal))?;
        loop {
            tokio::select! {
                status = process.wait() => return status,
                () = self.kill.cancelled() => return process.kill().await.and(process.wait().await),
                () = tokio::time::sleep(EXPLAIN_EVERY) => {
                    let (name, log) = (&self.child.name, self.layout.log(&self.child.name));
                    say(&format!("waiting for {name}, which last logged: {}", last_line(&log).unwrap_or_default()));
                }
            }
        }
    }

    fn complaint(&self, status: ExitStatus) -> Error {
        let (name, log) = (&self.child.name, self.layout.log(&self.child.name));
        match last_line(&log)
            .ok()
            .as_deref()
            .and_then(|line| line.strip_prefix("Error: "))
            .filter(|_| status.code().is_some())
        {
            Some(error) => anyhow!("{name}: {error}"),
            None => anyhow!("{name} ended ({status}); its log is {}", log.display()),
        }
    }
}

fn last_line(log: &Path) -> io::Result<String> {
    let (mut file, mut tail) = (fs_err::File::open(log)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(64 << 10)))?;
    file.read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).lines().last().unwrap_or_default().to_owned())
}
