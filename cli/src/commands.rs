//! The command line. Each command has a file of its own.

mod admin;
mod backup;
mod cluster;
mod create;
mod delete;
mod demo;
mod doctor;
mod get;
mod image;
mod init;
mod join;
mod lifecycle;
mod proxy;
mod role;
mod up;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use loam_proto::{Name, Ref, is_label_key, is_label_value};

use crate::{Client, output::Format, settings};

const FIRST_STEPS: &str = "\
First steps:
  loam demo                                   the whole story, in a cluster of its own
  loam up                                     a cluster on this machine; then, in another terminal:
  loam image import app ./root                prints the reference to put in a template
  loam create atespace demo
  loam create actor-template -f template.yaml --wait
  loam create actor one -a demo --template counter
  loam proxy &
  curl -H 'ate-target-actor: demo/one' localhost:8000/
  loam suspend actor one -a demo              the next request wakes it again";

/// Runs very many mostly idle, stateful programs (actors) in sandboxes on few machines.
///
/// An idle actor is a snapshot, and a request wakes it. Actors are made from templates, and both live in atespaces.
#[derive(Parser)]
#[command(name = "loam", version, after_help = FIRST_STEPS)]
pub struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Client options")]
struct Common {
    /// The cluster's config.yaml [default: the one in ~/.local/share/loam]
    #[arg(long, global = true, env = "LOAM_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    overrides: settings::Overrides,
    /// How to print what a command returns
    #[arg(short, long, global = true, value_enum, default_value_t)]
    output: Format,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    Up(up::Up),
    Doctor(doctor::Doctor),
    #[command(subcommand)]
    Image(image::Image),
    #[command(subcommand)]
    Create(create::Create),
    #[command(subcommand)]
    Get(get::Get),
    #[command(subcommand)]
    Delete(delete::Delete),
    #[command(flatten)]
    Lifecycle(lifecycle::Lifecycle),
    Proxy(proxy::Proxy),
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    #[command(subcommand)]
    Admin(admin::Admin),
    Init(init::Init),
    Join(join::Join),
    #[command(flatten)]
    Role(role::Role),
}

impl Cli {
    pub async fn run(self) -> Result<()> {
        let Self { common, command } = self;
        match command {
            Command::Demo(demo) => demo.run().await,
            Command::Up(up) => up.run(None).await,
            Command::Doctor(doctor) => doctor.run(&common).await,
            Command::Image(image) => image.run(&common.client()?).await,
            Command::Create(create) => create.run(&common.client()?, common.output).await,
            Command::Get(get) => get.run(&common.client()?, common.output).await,
            Command::Delete(delete) => delete.run(&common.client()?).await,
            Command::Lifecycle(change) => change.run(&common.client()?, common.output).await,
            Command::Proxy(proxy) => proxy.run(common.client()?).await,
            Command::Cluster(cluster) => cluster.run(&common).await,
            Command::Admin(admin) => admin.run(&common.client()?, common.output).await,
            Command::Init(init) => init.run(),
            Command::Join(join) => join.run().await,
            Command::Role(role) => role.run().await,
        }
    }
}

impl Common {
    fn settings_file(&self) -> Result<PathBuf> {
        self.config.clone().map_or_else(|| Ok(settings::default_dir()?.join(settings::FILE_NAME)), Ok)
    }

    fn client(&self) -> Result<Client> {
        let client = Client::new(self.overrides.apply(|| settings::Settings::load(&self.settings_file()?))?)?;
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(client.renew_if_due()));
        Ok(client)
    }
}

/// One thing in an atespace.
#[derive(Args)]
struct Named {
    name: Name,
    /// The atespace that it is in
    #[arg(short, long)]
    atespace: Name,
}

impl From<Named> for Ref {
    fn from(Named { name, atespace }: Named) -> Self {
        Self { atespace, name }
    }
}

#[derive(Args)]
struct RunscOption {
    /// gVisor's runsc [default: the one on PATH]
    #[arg(long, env = "LOAM_RUNSC", value_name = "FILE")]
    runsc: Option<PathBuf>,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, value)| is_label_key(key) && is_label_value(value));
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE, as in a Kubernetes label")
}
