use std::{
    collections::HashMap,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
    process::Output,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use http::{Request, header};
use http_body_util::BodyExt;
use loam::{COUNTER_TEMPLATE, Client, Rig, manifest, write_counter_root};
use loam_proto::{Ref, v1};
use tempfile::TempDir;
use tokio::process::Command;
use tonic::body::Body;

pub const LOAM: &str = env!("CARGO_BIN_EXE_loam");

/// A running cluster. If its test fails, it prints its children's logs.
pub struct Cluster(Rig);

pub fn name(text: &str) -> Ref {
    text.parse().unwrap()
}

pub fn counts(count: u32) -> String {
    format!("memory={count} volume={count} root={count}\n")
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// This machine's Python, with the demo's counter and the tests' actor.
pub async fn python_root() -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../demos/python/make-root");
    stdout(Command::new(script).arg(root.path()).output().await.unwrap());
    fs_err::write(root.path().join("actor.py"), include_str!("actor.py")).unwrap();
    root
}

#[track_caller]
pub fn stdout(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Checks that a command failed with one error that has all of `words`.
#[track_caller]
pub fn refused(output: Output, words: &[&str]) {
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), complaint.matches("Error: ").count()), (Some(1), 1), "{complaint}");
    assert!(words.iter().all(|word| complaint.contains(word)), "{words:?} are not all in: {complaint}");
}

pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    // Entries may be deleted while they are listed.
    let entries = walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// Each live process, by id: its parent's id, and when it started.
pub fn processes() -> HashMap<u32, (u32, u64)> {
    let read = |entry: fs_err::DirEntry| {
        let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let facts = (fields[1].parse().ok()?, fields[19].parse().ok()?);
        Some((entry.file_name().to_str()?.parse().ok()?, facts)).filter(|_| fields[0] != "Z")
    };
    fs_err::read_dir("/proc").unwrap().flatten().filter_map(read).collect()
}

impl Cluster {
    pub async fn start(options: &[&str]) -> Self {
        let mut cluster = Self(Rig::new(Path::new(LOAM)).unwrap());
        cluster.0.start(options).await.unwrap();
        cluster
    }

    pub async fn restored(options: &[&str]) -> Self {
        let mut cluster = Self(Rig::new(Path::new(LOAM)).unwrap());
        cluster.0.restore(options).await.unwrap();
        cluster
    }

    /// With the template `demo/counter` of the demo's actor.
    pub async fn with_counter(options: &[&str]) -> Self {
        let (cluster, root) = (Self::start(options).await, tempfile::tempdir().unwrap());
        write_counter_root(root.path()).unwrap();
        cluster.install(root.path(), COUNTER_TEMPLATE).await.unwrap();
        cluster
    }

    /// With a template `demo/counter` whose actors run what [`Self::python`] sends them.
    pub async fn with_python(options: &[&str]) -> Self {
        let (cluster, root) = (Self::start(options).await, python_root().await);
        cluster.install(root.path(), &COUNTER_TEMPLATE.replace("[/counter]", "[python3, /actor.py]")).await.unwrap();
        cluster
    }

    pub async fn restart(&mut self) {
        self.0.start(&[]).await.unwrap();
    }

    pub fn api(&self) -> &Client {
        self.client().unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(LOAM);
        command.args(line.split(' ')).env("LOAM_CONFIG", self.dir().join("config.yaml")).kill_on_drop(true);
        command
    }

    pub async fn loam(&self, line: &str) -> Output {
        self.command(line).output().await.unwrap()
    }

    pub async fn new_actor(&self, actor: &str) -> Ref {
        self.api().create_actor(&name(actor), &name("demo/counter"), None).await.unwrap();
        name(actor)
    }

    /// `demo/counter` under another name, and with the fields of `changes` in place of its own.
    pub async fn variant(&self, called: &str, changes: &str) -> v1::ActorTemplate {
        let (base, changes) = (
            self.api().template(&name("demo/counter")).await.unwrap(),
            manifest::parse::<v1::ActorTemplate>(changes).unwrap(),
        );
        let mut containers = base.containers.clone();
        if let Some(changed) = changes.containers.into_iter().next() {
            containers[0] = v1::Container { name: "changed".into(), image: containers[0].image.clone(), ..changed };
        }
        v1::ActorTemplate {
            metadata: Some(v1::ResourceMetadata { atespace: "demo".into(), name: called.into(), ..Default::default() }),
            containers,
            snapshot_config: changes.snapshot_config,
            worker_selector: changes.worker_selector,
            ..base
        }
    }

    pub async fn status_of(&self, actor: &Ref) -> v1::ActorStatus {
        self.api().actor(actor).await.unwrap().status.unwrap()
    }

    /// Waits for the actor to crash, and returns the cause.
    pub async fn crash_of(&self, actor: &Ref) -> String {
        eventually("a crash", async || self.status_of(actor).await.state() == v1::ActorState::Crashed).await;
        self.status_of(actor).await.crash.unwrap().message
    }

    pub async fn booked(&self) -> i32 {
        self.api()
            .workers()
            .await
            .unwrap()
            .into_iter()
            .map(|worker| worker.status.unwrap().allocated.unwrap().actors)
            .sum()
    }

    pub async fn python(&self, actor: &Ref, code: &str) -> Result<String> {
        let request =
            Request::post("/").header("ate-target-actor", actor.to_string()).header(header::CONTENT_LENGTH, code.len());
        let (head, body) = self.api().send(request.body(Body::new(code.to_owned()))?).await?.into_parts();
        let text = String::from_utf8(body.collect().await?.to_bytes().into())?;
        ensure!(head.status.is_success(), "{}: {text}", head.status);
        Ok(text)
    }

    /// `loam up` and all its descendants, as they are now.
    pub fn family(&self) -> HashMap<u32, (u32, u64)> {
        let all = processes();
        let router: u32 = fs_err::read_to_string(self.dir().join("run/router-0.pid")).unwrap().trim().parse().unwrap();
        let up = all[&router].0;
        let descends = |&pid: &u32| std::iter::successors(Some(pid), |pid| Some(all.get(pid)?.0)).any(|pid| pid == up);
        all.iter().filter(|(pid, _)| descends(pid)).map(|(&pid, &facts)| (pid, facts)).collect()
    }
}

impl Deref for Cluster {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.0
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut Rig {
        &mut self.0
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in files_under(self.dir()).into_iter().filter(|file| file.ends_with("log")) {
                eprintln!("--- {}\n{}", log.display(), std::fs::read_to_string(&log).unwrap_or_default());
            }
        }
    }
}
