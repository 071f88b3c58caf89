//! The runsc calls by which Agent Substrate wakes an actor: create and restore a pause container, then the actor's own,
//! each over a gofer root.
//!
//! All else is left out of its time or set in its favour: no cgroups, no network set-up, no probe, no control plane,
//! exclusive mounts, and an uncompressed checkpoint that is in the page cache.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use loam_sandbox::{
    FarEnd, Link,
    gvisor::{Cell, Runsc},
};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::TaskTracker;

const FLAGS: [&str; 3] = ["--ignore-cgroups", "--overlay2=root:memory", "--file-access-mounts=exclusive"];
const PAUSE: &str = "pause";
const APP: &str = "app";

pub struct Substrate {
    runsc: Runsc,
    dir: TempDir,
}

struct Sandbox {
    cell: Cell,
    link: Link,
    far_end: FarEnd,
    cleanup: TaskTracker,
}

impl Substrate {
    /// Boots the actor, sends it one request, and saves it.
    pub async fn boot(runsc: &Runsc, root: &Path, command: &[String]) -> Result<Self> {
        let this = Self { runsc: runsc.clone(), dir: tempfile::tempdir()? };
        fs_err::create_dir(this.path("volume"))?;
        // On a port that nobody calls, the counter does nothing, as a pause program should.
        this.write_bundle(PAUSE, root, &["/counter".into(), "9".into()])?;
        this.write_bundle(APP, root, command)?;

        let (sandbox, control) = (this.sandbox().await?, runsc.control());
        sandbox.cell.create(PAUSE, &this.path(PAUSE)).await?;
        control.attach(&sandbox.cell, PAUSE, &sandbox.far_end).await?;
        control.boot(&sandbox.cell, PAUSE).await?;
        sandbox.cell.create(APP, &this.path(APP)).await?;
        sandbox.cell.run(&["start", APP]).await?;
        get(&sandbox.link).await?;
        this.save(sandbox).await?;
        Ok(this)
    }

    /// Wakes the actor in a new sandbox, and saves it again. Returns the time to the first byte, and the answer.
    pub async fn wake(&mut self) -> Result<(Duration, String)> {
        let (sandbox, control) = (self.sandbox().await?, self.runsc.control());
        let (cell, image) = (&sandbox.cell, self.path("image"));

        let began = Instant::now();
        cell.create(PAUSE, &self.path(PAUSE)).await?;
        let before_link = began.elapsed();
        control.attach(cell, PAUSE, &sandbox.far_end).await?;

        let resumed = Instant::now();
        control.restore(cell, PAUSE, &image).await?;
        cell.create(APP, &self.path(APP)).await?;
        cell.run(&["restore", "--detach", &format!("--image-path={}", image.display()), APP]).await?;
        let (first_byte, answer) = get(&sandbox.link).await?;

        fs_err::remove_dir_all(image)?;
        self.save(sandbox).await?;
        Ok((before_link + (first_byte - resumed), answer))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    async fn sandbox(&self) -> Result<Sandbox> {
        let ((link, far_end), cleanup) = (Link::create().await?, TaskTracker::new());
        let cell = Cell::open(&self.runsc, &FLAGS, self.dir.path(), &far_end, cleanup.clone()).await?;
        Ok(Sandbox { cell, link, far_end, cleanup })
    }

    async fn save(&self, Sandbox { cell, cleanup, .. }: Sandbox) -> Result<()> {
        let image = format!("--image-path={}", self.path("image").display());
        cell.run(&["checkpoint", "--compression=none", &image, PAUSE]).await?;
        drop(cell);
        cleanup.close();
        cleanup.wait().await;
        Ok(())
    }

    fn write_bundle(&self, name: &str, root: &Path, command: &[String]) -> Result<()> {
        let mut mounts = vec![json!({"destination": "/proc", "type": "proc", "source": "proc"})];
        if name == APP {
            mounts.push(
                json!({"destination": "/data", "type": "bind", "source": self.path("volume"), "options": ["rbind"]}),
            );
        }
        let bind = ["CAP_NET_BIND_SERVICE"];
        let config = json!({
            "ociVersion": "1.0.2",
            "annotations": {
                "io.kubernetes.cri.container-name": name,
                "io.kubernetes.cri.container-type": if name == PAUSE { "sandbox" } else { "container" },
                "io.kubernetes.cri.sandbox-id": PAUSE,
            },
            "root": {"path": root},
            "process": {"args": command, "cwd": "/", "capabilities": {"bounding": bind, "effective": bind, "permitted": bind}},
            "mounts": mounts,
            "linux": {"namespaces": [
                {"type": "pid"}, {"type": "ipc"}, {"type": "uts"}, {"type": "mount"},
                {"type": "network", "path": "/proc/1/ns/net"},
            ]},
        });
        fs_err::create_dir(self.path(name))?;
        Ok(fs_err::write(self.path(name).join("config.json"), config.to_string())?)
    }
}

/// When the first byte came, and the whole response.
async fn get(link: &Link) -> Result<(Instant, String)> {
    let connect = async {
        loop {
            match link.connect(80).await {
                Ok(stream) => return stream,
                Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
    };
    let mut stream = tokio::time::timeout(Duration::from_secs(30), connect).await?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    let mut response = char::from(stream.read_u8().await?).to_string();
    let first_byte = Instant::now();
    stream.read_to_string(&mut response).await?;
    Ok((first_byte, response))
}
