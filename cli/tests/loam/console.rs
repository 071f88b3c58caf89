//! Helps tests to use the command line as a person or a script does.

use std::process::{Output, Stdio};

use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

use crate::support::{Cluster, stdout};

/// A template that needs no worker, of the image that [`Cluster::without_workers`] imports.
pub fn manifest(name: &str) -> String {
    format!(
        "metadata: {{atespace: demo, name: {name}}}\n\
         containers: [{{name: app, image: app, command: [/app]}}]\n\
         resources: {{limits: {{cpuMillicores: 1, memoryBytes: 1}}}}\n\
         snapshotConfig: {{goldenSnapshotConfig: {{mode: GOLDEN_SNAPSHOT_MODE_DISABLED}}}}\n"
    )
}

pub async fn feed(command: &mut Command, input: &str) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    child.wait_with_output().await.unwrap()
}

impl Cluster {
    /// With the atespace `demo` and the image `app`.
    pub async fn without_workers() -> Self {
        let (cluster, root) = (Self::start(&["--servers=1", "--workers=0"]).await, tempfile::tempdir().unwrap());
        fs_err::write(root.path().join("app"), "").unwrap();
        cluster.says(&format!("image import app {}", root.path().display())).await;
        cluster.says("create atespace demo").await;
        cluster
    }

    /// What a command that must succeed prints.
    pub async fn says(&self, line: &str) -> String {
        stdout(self.loam(line).await)
    }

    pub async fn fed(&self, line: &str, input: &str) -> Output {
        feed(&mut self.command(line), input).await
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.says(&format!("{line} -o json")).await).unwrap()
    }

    /// The cells below `heading` in the table that a command prints.
    pub async fn column(&self, line: &str, heading: &str) -> Vec<String> {
        let table = self.says(line).await;
        let start = format!("   {}   ", table.lines().next().unwrap()).find(&format!("   {heading}   ")).expect(&table);
        let cell = |row: &str| row.get(start..).unwrap_or_default().split(' ').next().unwrap().to_owned();
        table.lines().skip(1).map(cell).collect()
    }
}
