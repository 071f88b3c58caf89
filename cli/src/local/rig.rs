//! A throw-away cluster under a real `loam up`, for the demo, the tests and the benchmarks.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use http::{Request, Response, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use loam_proto::{Ref, v1};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::Layout;
use crate::{Client, manifest};

/// If it is dropped while it runs, `loam up` is killed, and all its children go with it.
pub struct Rig {
    program: PathBuf,
    up: Option<Child>,
    client: Option<Client>,
    dir: TempDir,
}

impl Rig {
    /// `program` is a `loam` program.
    pub fn new(program: &Path) -> Result<Self> {
        Ok(Self {
            program: program.to_owned(),
            up: None,
            client: None,
            dir: tempfile::Builder::new().prefix("loam-").tempdir()?,
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn layout(&self) -> Layout {
        Layout(self.dir().to_owned())
    }

    /// Runs `loam up` with `options`, until it says that it is ready.
    pub async fn start(&mut self, options: &[&str]) -> Result<()> {
        self.launch(&["up"], options).await
    }

    /// Runs `loam cluster restore` with `options`, until it says that it is ready.
    pub async fn restore(&mut self, options: &[&str]) -> Result<()> {
        self.launch(&["cluster", "restore"], options).await
    }

    async fn launch(&mut self, verb: &[&str], options: &[&str]) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.args(verb).arg("--dir").arg(self.dir()).args(options).kill_on_drop(true).process_group(0);
        let up = self.up.insert(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?);
        let mut lines = BufReader::new(up.stdout.take().context("no output")?).lines();
        while let Some(line) = lines.next_line().await? {
            if line == "loam is ready" {
                self.client = Some(Client::load(&self.layout().settings())?);
                return Ok(());
            }
        }
        self.wait().await?;
        bail!("`loam up` ended before it was ready")
    }

    /// As Ctrl-C does.
    pub async fn stop(&mut self) -> Result<()> {
        if let Some(pid) = self.up.as_ref().and_then(Child::id).and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, Signal::INT)?;
        }
        self.wait().await
    }

    /// As a crash of the machine does, except that the page cache survives.
    pub async fn crash(&mut self) -> Result<()> {
        Ok(self.up.take().context("the cluster is not running")?.kill().await?)
    }

    async fn wait(&mut self) -> Result<()> {
        let Some(up) = self.up.take() else { return Ok(()) };
        let output = up.wait_with_output().await?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("Error: ")
        );
        Ok(())
    }

    pub fn client(&self) -> Result<&Client> {
        self.client.as_ref().context("the cluster has not started")
    }

    /// Signals a child, such as `worker-0`.
    pub fn signal(&self, child: &str, signal: Signal) -> Result<Pid> {
        let pid = fs_err::read_to_string(self.layout().pid_file(child))?.trim().parse()?;
        let pid = Pid::from_raw(pid).context("the pid file is damaged")?;
        kill_process(pid, signal)?;
        Ok(pid)
    }

    /// Kills a child, and waits until it is gone. `loam up` starts it again half a second later.
    pub async fn kill(&self, child: &str) -> Result<()> {
        let pid = self.signal(child, Signal::KILL)?;
        while rustix::process::test_kill_process(pid).is_ok() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    /// Imports `root`, and makes the atespace and the template of `manifest`, with its golden snapshot.
    pub async fn install(&self, root: &Path, manifest: &str) -> Result<v1::ActorTemplate> {
        let client = self.client()?;
        let image = client.import_image("counter", root).await?;
        let template: v1::ActorTemplate = manifest::parse(&manifest.replace("IMAGE", &image.to_string()))?;
        client.create_atespace(&template.metadata.clone().unwrap_or_default().atespace).await?;
        client.wait_for_golden(client.create_template(template).await?).await
    }

    /// Sends a GET through the router, and returns as soon as the answer begins.
    pub async fn request(&self, actor: &Ref, path: &str) -> Result<Response<Incoming>> {
        let request =
            Request::get(path).header(header::HOST, "localhost").header(loam_router::TARGET_HEADER, actor.to_string());
        Ok(self.client()?.send(request.body(Default::default())?).await?)
    }

    /// The body of a successful answer.
    pub async fn get(&self, actor: &Ref, path: &str) -> Result<String> {
        let (head, body) = self.request(actor, path).await?.into_parts();
        let text = String::from_utf8(body.collect().await?.to_bytes().into())?;
        ensure!(head.status.is_success(), "{}: {}", head.status, text.trim());
        Ok(text)
    }

    pub async fn worker_of(&self, actor: &Ref) -> Result<String> {
        let status = self.client()?.actor(actor).await?.status.unwrap_or_default();
        Ok(status.worker_assignment.context("the actor has no worker")?.worker_pod)
    }

    /// Waits out an election, if one is under way.
    pub async fn leader_of(&self, atespace: &str) -> Result<String> {
        loop {
            let ranges = self.client()?.status().await?.ranges;
            match ranges.into_iter().rfind(|range| *range.start <= *atespace) {
                Some(range) if !range.leader.is_empty() => return Ok(range.leader),
                _ => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }
}
