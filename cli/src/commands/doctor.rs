use anyhow::{Result, ensure};
use clap::Args;
use loam_proto::{
    chain,
    loam::{CheckSnapshotLocationRequest, loam_client::LoamClient},
    v1::WorkerState,
};
use loam_sandbox::gvisor::Runsc;

use super::{Common, RunscOption};
use crate::{Client, client::Call, output::print, prerequisites};

/// Check that this machine can run actors, and that the cluster is well
#[derive(Args)]
pub(super) struct Doctor {
    #[command(flatten)]
    runsc: RunscOption,
}

#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    /// Prints one line, and returns whether the check passed.
    fn check(&mut self, what: &str, outcome: Result<String>) -> Result<bool> {
        let line = outcome.as_ref().map_or_else(
            |error| format!("FAIL  {what}: {}", chain(&**error)),
            |found| format!("ok    {what}: {found}"),
        );
        self.failures += usize::from(outcome.is_err());
        print(&line).map(|()| outcome.is_ok())
    }
}

impl Doctor {
    pub async fn run(self, common: &Common) -> Result<()> {
        let mut report = Report::default();
        report.check("user", prerequisites::root().map(|()| "root".into()))?;
        report.check("programs", prerequisites::helpers().map(|()| "all found".into()))?;
        match prerequisites::runsc(self.runsc.runsc.as_deref()).await {
            Ok(runsc) if report.failures == 0 => report.check("sandbox", try_sandbox(runsc).await)?,
            found => report.check("runsc", found.map(|runsc| runsc.version))?,
        };

        let settings = common.settings_file()?;
        if common.config.is_some() || settings.exists() {
            match Client::load(&settings) {
                Ok(client) => check_cluster(&client, &mut report).await?,
                Err(error) => drop(report.check("settings", Err(error))?),
            }
        } else {
            print(&format!("-     cluster: there is no {}; `loam up` starts one", settings.display()))?;
        }
        ensure!(report.failures == 0, "{} of the checks failed", report.failures);
        Ok(())
    }
}

/// Saves the demo's actor from one sandbox and restores it in another.
async fn try_sandbox(runsc: Runsc) -> Result<String> {
    use loam_sandbox::{Driver, gvisor::Gvisor};

    let (dir, version) = (tempfile::tempdir()?, runsc.version.clone());
    let (tree, root, saved) = (dir.path().join("tree"), dir.path().join("root.erofs"), dir.path().join("saved"));
    crate::local::write_counter_root(&tree)?;
    loam_agent::image::make_erofs(&tree, &root)?;
    fs_err::create_dir(&saved)?;
    let (root, argv) = (root.display().to_string(), vec!["/counter".into(), "8080".into()]);
    let spec = loam_proto::node::SandboxSpec { root, argv, cwd: "/".into(), ..Default::default() };

    let driver = Gvisor::new(runsc, dir.path().join("sandboxes"))?;
    let trial = async {
        let (first, second) = (driver.create(&spec).await?, driver.create(&spec).await?);
        first.rouse().and(second.rouse())?;
        first.boot().await?;
        first.pause().await?;
        first.checkpoint(&saved).await?;
        second.restore(&saved).await?;
        while second.link().connect(8080).await.is_err() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        anyhow::Ok(format!("runsc {version} boots, saves and restores an actor"))
    };
    let outcome = tokio::time::timeout(std::time::Duration::from_secs(30), trial).await;
    driver.settle().await;
    outcome?
}

async fn check_cluster(client: &Client, report: &mut Report) -> Result<()> {
    let status = client.loam().get_cluster_status(loam_proto::loam::GetClusterStatusRequest {}).await;
    if status.as_ref().is_err_and(|status| status.code() == tonic::Code::PermissionDenied) {
        return report
            .check("servers", Ok("they answer, and accept you; only a global viewer sees more".into()))
            .map(drop);
    }
    let servers = async {
        let status = status.map_err(|status| match status.code() {
            tonic::Code::Unauthenticated => anyhow::anyhow!("{}", status.message()),
            _ => anyhow::anyhow!("none answers ({}); `loam up` starts a local cluster", chain(&status)),
        })?;
        let status = status.into_inner();
        let down: Vec<_> = status.members.iter().filter(|member| !member.healthy).map(|member| &*member.name).collect();
        ensure!(down.is_empty(), "{} cannot be reached", down.join(", "));
        ensure!(
            status.ranges.iter().chain(&status.system).all(|range| !range.leader.is_empty()),
            "a range has no leader"
        );
        Ok(format!("{} up, and every range has a leader", status.members.len()))
    };
    if !report.check("servers", servers.await)? {
        return Ok(());
    }
    let workers = async {
        let states = client.workers().await?.into_iter().map(|worker| worker.status.unwrap_or_default().state());
        let active = states.filter(|&state| state == WorkerState::Active).count();
        ensure!(active > 0, "none is active");
        Ok(format!("{active} active"))
    };
    report.check("workers", workers.await)?;
    let snapshots =
        LoamClient::new(client.channel.clone()).check_snapshot_location(CheckSnapshotLocationRequest {}).await;
    report.check("snapshots", snapshots.to("write there").map(|checked| format!("{} can be written", checked.url)))?;
    report.check("router", client.router().await.map(|_| "answers".into()).map_err(Into::into)).map(drop)
}
