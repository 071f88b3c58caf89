use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use loam_identity::Role;
use loam_snapshot::Bucket;
use loam_statestore::EngineKind;

use super::{RunscOption, label};
use crate::{
    Client,
    access::AccessOptions,
    backups::{self, ScheduleOptions},
    local::{self, Layout, Shape, Supervisor, WorkerLabel},
    prerequisites, settings,
    signals::StopSignals,
};

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Run a cluster on this machine, until Ctrl-C
///
/// Starts servers, workers with their agents, and a router as child processes on loopback, and restarts any that dies.
/// When told to stop, it first suspends the running actors. Started again on the same directory, it has everything it
/// had, and the options that are not given keep their last values.
#[derive(Args)]
pub(super) struct Up {
    /// Where the cluster keeps everything [default: ~/.local/share/loam]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How many servers; more than half must be up, and a later run can add some [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=i64::from(Shape::MAX_SERVERS)))]
    servers: Option<u16>,
    /// How many workers, each with its own agent and cache [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(0..=64))]
    workers: Option<u16>,
    /// A label for every worker, or with N: for worker-N alone
    #[arg(long, value_name = "[N:]KEY=VALUE", value_parser = worker_label, value_delimiter = ',')]
    worker_label: Vec<WorkerLabel>,
    /// The most actors that each worker runs at once [default: 1000]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    worker_actors: Option<i32>,
    /// Where snapshots go: a directory, or an s3://, gs:// or az:// URL [default: DIR/snapshots]
    #[arg(long, value_name = "URL")]
    pub snapshots: Option<String>,
    /// What keeps the servers' applied state: fjall or sled [default: fjall]
    #[arg(long)]
    engine: Option<EngineKind>,
    /// The router's port; the other roles take the ports after it [default: free ones]
    #[arg(long, value_parser = value_parser!(u16).range(1..=65_000))]
    port: Option<u16>,
    #[command(flatten)]
    pub backups: ScheduleOptions,
    #[command(flatten)]
    runsc: RunscOption,
    /// How long the roles' certificates last, such as 1h; they renew by themselves [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = certificate_lifetime)]
    certificate_lifetime: Option<Duration>,
    #[command(flatten)]
    access: AccessOptions,
}

fn certificate_lifetime(text: &str) -> Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    ensure!(
        (Duration::from_secs(10)..=loam_identity::Subject::LONGEST_LIFETIME).contains(&lifetime),
        "expected 10s to 366d"
    );
    Ok(lifetime)
}

fn worker_label(text: &str) -> Result<WorkerLabel, &'static str> {
    let (worker, pair) = match text.split_once(':') {
        Some((number, pair)) => (Some(number.parse().map_err(|_| "expected a worker's number before ':'")?), pair),
        None => (None, text),
    };
    label(pair).map(|(key, value)| WorkerLabel { worker, key, value })
}

impl Up {
    /// With `restore`, the directory must be new, and its cluster starts from that backup.
    pub async fn run(self, restore: Option<&str>) -> Result<()> {
        let mut signals = StopSignals::listen()?;
        let layout = Layout(std::path::absolute(self.dir.clone().map_or_else(settings::default_dir, Ok)?)?);
        let in_use = || format!("another `loam up` is using {}; stop it, or choose another --dir", layout.0.display());

        // All that can be refused is refused before anything is written.
        let lock = layout.run().exists().then(|| local::lock(&layout.run())?.with_context(in_use)).transpose()?;
        ensure!(
            restore.is_none() || Shape::load(&layout)?.is_none(),
            "{} holds a cluster already; choose a new --dir",
            layout.0.display()
        );
        let shape = self.shape(&layout)?;
        if shape.workers > 0 {
            prerequisites::runsc(self.runsc.runsc.as_deref()).await?;
            prerequisites::helpers().and_then(|()| prerequisites::root())?;
        }
        if let Some(location) = &shape.snapshots {
            let advice =
                "check that the bucket exists, and its credentials and endpoint (AWS_ALLOW_HTTP=true for http)";
            Bucket::open(location)?.check().await.with_context(|| format!("cannot write to {location}; {advice}"))?;
        }
        if let Some(ScheduleOptions { backup_to: Some(location), backup_key: Some(key), .. }) = &shape.backups {
            Bucket::open(location)?.check().await.with_context(|| format!("cannot write to {location}"))?;
            backups::make_key_if_missing(key)?;
        }
        let _lock = lock.map_or_else(|| local::lock(&layout.run())?.with_context(in_use), Ok)?;
        shape.save(&layout)?;

        let began = SystemTime::now();
        let mut supervisor = Supervisor::start(
            &layout,
            local::prepare(&layout, &shape, &self.extras(restore), self.certificate_lifetime)?,
        );
        let client = Client::load(&layout.settings())?;
        client.keep_certificate_fresh();
        let started = tokio::select! {
            () = ready(&client, &layout, &shape, began) => Ok(true),
            () = signals.next() => Ok(false),
            failure = supervisor.first_exit() => Err(failure),
            () = tokio::time::sleep(START_TIMEOUT) => Err(anyhow::anyhow!("the cluster did not come up; see {}/*/log", layout.0.display())),
        };
        if let Ok(true) = started {
            let settings = layout.settings().display().to_string().replace('\'', r"'\''");
            local::say(&format!("export LOAM_CONFIG='{settings}'\nloam is ready"));
            signals.next().await;
            local::say("suspending the running actors; a second Ctrl-C gives them up");
        }
        let stopped = supervisor.stop(signals.next()).await;
        started.and(stopped)
    }

    /// The children's options that hold for this run only.
    fn extras(&self, restore: Option<&str>) -> Vec<(Role, String)> {
        let runsc = self.runsc.runsc.iter().map(|runsc| (Role::Worker, format!("--runsc={}", runsc.display())));
        let restore = restore.iter().map(|from| (Role::Server, format!("--restore={from}"))).collect::<Vec<_>>();
        // A schedule brings its own.
        let key = self.backups.backup_key.iter().filter(|_| !restore.is_empty() && self.backups.backup_to.is_none());
        let key = key.map(|key| (Role::Server, format!("--backup-key={}", key.display()))).collect::<Vec<_>>();
        runsc.chain(restore).chain(key).collect()
    }

    /// The cluster's last shape, changed as the options ask.
    fn shape(&self, layout: &Layout) -> Result<Shape> {
        let snapshots = self.snapshots.as_deref().map(Bucket::url_for).transpose()?;
        let snapshots = snapshots
            .map(|url| Some(url).filter(|url| Bucket::url_for(&layout.snapshots()).ok().as_ref() != Some(url)));
        let mut shape = match Shape::load(layout)? {
            Some(last) => last,
            None => Shape::new(self.servers.unwrap_or(3), self.engine.unwrap_or_default(), snapshots.clone().flatten()),
        };
        let dir = layout.0.display();
        let servers = self.servers.unwrap_or(shape.servers);
        if let Some(member) =
            (servers..shape.servers).map(|n| format!("server-{n}")).find(|name| !layout.is_retired(name))
        {
            bail!(
                "{member} is a member of the cluster in {dir}; remove it with `loam cluster remove-member`, or leave out --servers"
            );
        }
        shape.servers = servers;
        ensure!(
            self.engine.is_none_or(|asked| asked == shape.engine),
            "the cluster in {dir} uses {}; leave out --engine",
            shape.engine
        );
        if snapshots.is_some_and(|asked| asked != shape.snapshots) {
            let kept = shape.snapshots.unwrap_or_else(|| layout.snapshots());
            bail!("the cluster in {dir} keeps its snapshots in {kept}; leave out --snapshots");
        }

        shape.workers = self.workers.unwrap_or(shape.workers);
        shape.worker_actors = self.worker_actors.unwrap_or(shape.worker_actors);
        if let Some(missing) = self.worker_label.iter().filter_map(|label| label.worker).find(|&n| n >= shape.workers) {
            bail!("--worker-label names worker-{missing}, but there are {} workers, counted from 0", shape.workers);
        }
        if !self.worker_label.is_empty() {
            shape.labels = self.worker_label.clone();
        }
        if let Some((location, key)) = self.backups.backup_to.as_ref().zip(self.backups.backup_key.as_ref()) {
            let (backup_to, backup_key) = (Some(Bucket::url_for(location)?), Some(std::path::absolute(key)?));
            shape.backups = Some(ScheduleOptions { backup_to, backup_key, ..self.backups });
        }
        shape.access = self.access.clone().over(shape.access)?;
        shape.choose_ports(self.port)?;
        Ok(shape)
    }
}

async fn ready(client: &Client, layout: &Layout, shape: &Shape, began: SystemTime) {
    let check = async || {
        let status = client.status().await?;
        ensure!(
            status.members.iter().filter(|member| member.healthy).count()
                == shape.serving(layout).filter(|child| child.0 == Role::Server).count()
        );
        ensure!(status.ranges.iter().all(|range| !range.leader.is_empty()));
        // Workers that were killed along with an earlier run are still listed.
        let serving = client.workers().await?.into_iter().filter(|worker| {
            let registered =
                worker.metadata.as_ref().and_then(|metadata| SystemTime::try_from(metadata.update_time?).ok());
            registered.is_some_and(|at| at + Duration::from_millis(1) >= began)
                && worker.status.as_ref().is_some_and(|status| status.registered_epoch > 0)
        });
        let serving: Vec<_> = serving.map(|worker| worker.worker_pod).collect();
        ensure!((0..shape.workers).all(|number| serving.contains(&format!("worker-{number}"))));
        ensure!(shape.all_ports_answer(layout).await);
        Ok(())
    };
    while check().await.is_err() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
