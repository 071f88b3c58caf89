//! PostgreSQL: a primary and two standbys, of which either must have a commit on disk.

use std::{
    env, fmt,
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;
use tokio_postgres::{Config, NoTls, Statement};

use super::{
    records::Id,
    system::{Client, System},
    throughput::Operation,
};
use crate::process::{Process, eventually, free_addresses};

/// The records fit in the buffers, and no checkpoint falls in a run, so no page is logged whole twice.
const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 2100
shared_buffers = 1GB
max_wal_size = 32GB
checkpoint_timeout = 1d
fsync = on
wal_sync_method = fdatasync
synchronous_commit = on
synchronous_standby_names = 'ANY 1 (*)'
hot_standby = off
jit = off
";
/// The room left in each page keeps updates out of the index.
const TABLE: &str = "CREATE TABLE records (
    atespace text, name text, version bigint NOT NULL, value bytea NOT NULL, PRIMARY KEY (atespace, name)
) WITH (fillfactor = 90)";
const PUT: &str =
    "INSERT INTO records SELECT $1, name, 1, value FROM unnest($2::text[], $3::bytea[]) AS _(name, value)";
const SWAP: &str =
    "UPDATE records SET version = version + 1, value = $4 WHERE atespace = $1 AND name = $2 AND version = $3";
const GET: &str = "SELECT version, value FROM records WHERE atespace = $1 AND name = $2";
const CAUGHT_UP: &str =
    "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'quorum' AND replay_lsn >= pg_current_wal_flush_lsn()";
const USER: &str = "bench";
const NOBODY: u32 = 65534;

pub struct Postgres {
    servers: Vec<Process>,
    primary: SocketAddr,
    password: String,
    programs: PathBuf,
    /// PostgreSQL refuses to run as root.
    account: Option<u32>,
    dir: TempDir,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tuning {
    /// Callers that share one pipeline their statements.
    connections: usize,
    /// How long a commit waits for others to share its sync.
    commit_delay_micros: u32,
}

#[derive(Clone)]
pub struct Connection {
    client: Arc<tokio_postgres::Client>,
    swap: Statement,
    get: Statement,
}

impl Postgres {
    pub async fn start(programs: &Path) -> Result<Self> {
        let programs = fs_err::canonicalize(programs).context("PostgreSQL is missing; run scripts/store-peers")?;
        let invoker = env::var("SUDO_UID").ok().and_then(|id| id.parse().ok()).filter(|&id| id != 0);
        let account = geteuid().is_root().then(|| invoker.unwrap_or(NOBODY));
        let dir = tempfile::Builder::new().prefix("loam-bench-").tempdir()?;
        let ([primary, standbys @ ..], password) = (free_addresses::<3>()?, format!("{:x}", rand::random::<u128>()));
        let mut this = Self { servers: Vec::new(), primary, password, programs, account, dir };

        this.create_primary().await?;
        this.serve("primary", primary)?;
        let admin = eventually(&this.servers, async || this.open("").await).await?;
        for (name, address) in ["standby-1", "standby-2"].into_iter().zip(standbys) {
            let source =
                format!("host={} port={} user={USER} password={}", primary.ip(), primary.port(), this.password);
            let mut copy = this.command("pg_basebackup");
            copy.args(["--pgdata", name, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
            // A slot keeps the log that the standby has yet to fetch.
            copy.args(["--dbname", &source, "--create-slot", "--slot", &name.replace('-', "_")]);
            finish(copy).await?;
            this.serve(name, address)?;
        }
        this.caught_up(&admin).await?;
        admin.batch_execute(TABLE).await?;
        println!("PostgreSQL {}", admin.query_one("SHOW server_version", &[]).await?.try_get::<_, &str>(0)?);
        Ok(this)
    }

    async fn create_primary(&self) -> Result<()> {
        let dir = self.dir.path();
        fs_err::set_permissions(dir, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        fs_err::write(dir.join("password"), &self.password)?;
        for path in [dir, &dir.join("password")] {
            std::os::unix::fs::chown(path, self.account, None)?;
        }
        let mut create = self.command("initdb");
        create.args(["--pgdata=primary", "--username", USER, "--pwfile=password", "--auth=password"]);
        create.args(["--no-locale", "--no-data-checksums", "--no-sync"]);
        finish(create).await?;
        Ok(fs_err::write(dir.join("primary/postgresql.conf"), SETTINGS)?)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().current_dir(self.dir.path());
        if let Some(account) = self.account {
            command.uid(account).gid(NOBODY);
        }
        command
    }

    fn serve(&mut self, name: &str, address: SocketAddr) -> Result<()> {
        let mut command = self.command("postgres");
        command.args(["-D", name, "-p", &address.port().to_string()]);
        // After a KILL, its children and its shared memory would stay behind.
        self.servers.push(Process::start(command, self.dir.path().join(name).with_extension("log"), Signal::QUIT)?);
        Ok(())
    }

    async fn open(&self, options: &str) -> Result<tokio_postgres::Client> {
        let mut config = Config::new();
        config.hostaddr(self.primary.ip()).port(self.primary.port()).user(USER).password(&self.password);
        let (client, connection) = config.dbname("postgres").options(options).connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    async fn caught_up(&self, admin: &tokio_postgres::Client) -> Result<()> {
        let check = async || {
            ensure!(admin.query_one(CAUGHT_UP, &[]).await?.try_get::<_, i64>(0)? == 2, "a standby lags");
            Ok(())
        };
        eventually(&self.servers, check).await
    }
}

async fn finish(command: Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run {program}, which a user other than root must reach"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "connections={} commit_delay={}", self.connections, self.commit_delay_micros)
    }
}

impl System for Postgres {
    const NAME: &str = "PostgreSQL";
    type Client = Connection;
    type Tuning = Tuning;

    fn tunings(operation: Operation, callers: usize) -> Vec<Tuning> {
        // A commit is delayed only if five others are under way.
        let delay = if callers > 5 { 300 } else { 0 };
        let tunings = match operation {
            // A connection commits one statement at a time, so writes need more of them than reads do.
            Operation::Cas => [(callers, 0), (callers, delay), (64, 0), (16, 0)],
            Operation::Get => [(2, 0), (1, 0), (4, 0), (callers, 0)],
        };
        let tuning = |(most, commit_delay_micros)| Tuning { connections: callers.min(most), commit_delay_micros };
        tunings.into_iter().map(tuning).unique().collect()
    }

    async fn connect(&self, tuning: Tuning) -> Result<Vec<Connection>> {
        let options = format!("-c commit_delay={} -c plan_cache_mode=force_generic_plan", tuning.commit_delay_micros);
        let connect = async |_| {
            let client = Arc::new(self.open(&options).await?);
            Ok(Connection { swap: client.prepare(SWAP).await?, get: client.prepare(GET).await?, client })
        };
        stream::iter(0..tuning.connections).map(connect).buffer_unordered(8).try_collect().await
    }

    async fn settle(&self) -> Result<()> {
        let admin = self.open("").await?;
        admin.batch_execute("VACUUM ANALYZE records").await?;
        self.caught_up(&admin).await
    }
}

impl Client for Connection {
    async fn put(&self, records: Vec<(Id, Bytes)>) -> Result<u64> {
        let atespace: &str = records.first().context("no records")?.0.atespace();
        let (names, values): (Vec<_>, Vec<_>) = records.iter().map(|(id, value)| (id.name(), &value[..])).unzip();
        self.client.execute(PUT, &[&atespace, &names, &values]).await?;
        Ok(1)
    }

    async fn swap(&self, id: Id, version: u64, value: Bytes) -> Result<Option<u64>> {
        let (atespace, value): (&str, &[u8]) = (id.atespace(), &value);
        let changed = self.client.execute(&self.swap, &[&atespace, &id.name(), &version.cast_signed(), &value]).await?;
        Ok((changed == 1).then_some(version + 1))
    }

    async fn get(&self, id: Id) -> Result<Option<(u64, usize)>> {
        let atespace: &str = id.atespace();
        let Some(row) = self.client.query_opt(&self.get, &[&atespace, &id.name()]).await? else { return Ok(None) };
        Ok(Some((row.try_get::<_, i64>(0)?.cast_unsigned(), row.try_get::<_, &[u8]>(1)?.len())))
    }
}
