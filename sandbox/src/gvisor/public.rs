//! Drives a sandbox through runsc's documented commands.

use std::{io, path::Path};

use futures::{FutureExt, future::BoxFuture};

use super::{Cell, Control};
use crate::{
    link::{ACTOR_IP, DEVICE, FarEnd, PREFIX_LEN, ip},
    tool::stdout_of,
};

pub struct Public;

fn image_path(dir: &Path) -> String {
    format!("--image-path={}", dir.display())
}

#[tonic::async_trait]
impl Control for Public {
    fn flags(&self) -> &'static [&'static str] {
        // By default a restore insists on the saved spec, and that names the paths of another worker.
        &["--network=sandbox", "--restore-spec-validation=ignore"]
    }

    /// runsc takes over the devices and addresses that it finds when the sandbox starts.
    async fn attach(&self, _: &Cell, _: &str, end: &FarEnd) -> io::Result<()> {
        let commands =
            format!("link set lo up\naddress add {ACTOR_IP}/{PREFIX_LEN} dev {DEVICE}\nlink set {DEVICE} up\n");
        end.inside(move || ip(&commands)).await
    }

    async fn boot(&self, cell: &Cell, id: &str) -> io::Result<()> {
        cell.run(&["start", id]).await
    }

    async fn restore(&self, cell: &Cell, id: &str, dir: &Path) -> io::Result<()> {
        cell.run(&["restore", "--detach", &image_path(dir), id]).await
    }

    async fn pause(&self, cell: &Cell, id: &str) -> io::Result<()> {
        cell.run(&["pause", id]).await
    }

    async fn resume(&self, cell: &Cell, id: &str) -> io::Result<()> {
        cell.run(&["resume", id]).await
    }

    async fn checkpoint(&self, cell: &Cell, id: &str, dir: &Path) -> io::Result<()> {
        cell.run(&["checkpoint", "--leave-running", "--compression=none", &image_path(dir), id]).await
    }

    fn wait(&self, cell: &Cell, id: &str) -> BoxFuture<'static, io::Result<i64>> {
        let mut wait = cell.runsc();
        wait.args(["wait", id]);
        async move {
            let printed: serde_json::Value = serde_json::from_str(&stdout_of("runsc", wait.output().await)?)?;
            printed["exitStatus"].as_i64().ok_or_else(|| io::Error::other("runsc printed no exit status"))
        }
        .boxed()
    }
}
