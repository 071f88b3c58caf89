//! The command line. Each command has a file of its own.

mod admin;
mod arguments;
mod backup;
mod cluster;
mod completion;
mod create;
mod delete;
mod demo;
mod doctor;
mod get;
mod grant;
mod image;
mod init;
mod join;
mod lifecycle;
mod maintenance;
mod policy;
mod proxy;
mod role;
mod template;
mod top;
mod up;
mod update;
mod wait;
mod worker;

use std::{env, path::PathBuf};

use anyhow::Result;
use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use loam_proto::{is_label_key, is_label_value};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{Client, images::Imported, output::Format, settings};

/// The name under which kubectl finds its `ate` plugin.
const PLUGIN: &str = "kubectl-ate";

const FIRST_STEPS: &str = "\
First steps:
  loam demo                                   the whole story, in a cluster of its own
  loam up                                     a cluster on this machine; then, in another terminal:
  loam image import app ./root                a template can then say `image: app`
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
    /// Log each call on standard error; given twice, the connections too
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    /// Changes nothing: Loam serves Substrate's preview fields without being asked
    #[arg(long, global = true, hide_short_help = true)]
    preview: bool,
    /// Changes nothing: Loam records no traces
    #[arg(long, global = true, hide_short_help = true)]
    trace: bool,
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
    Update(update::Update),
    #[command(subcommand)]
    Delete(delete::Delete),
    #[command(flatten)]
    Lifecycle(lifecycle::Lifecycle),
    #[command(subcommand)]
    Wait(wait::Wait),
    Proxy(proxy::Proxy),
    /// Give a member a role, in an atespace or in all
    Grant(grant::Grant),
    /// Take a role away from a member
    Ungrant(grant::Grant),
    #[command(subcommand)]
    Top(top::Top),
    #[command(flatten)]
    Maintenance(maintenance::Maintenance),
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    #[command(subcommand)]
    Admin(admin::Admin),
    Init(init::Init),
    Join(join::Join),
    Completion(completion::Completion),
    #[command(flatten)]
    Role(role::Role),
}

/// The commands, under the name by which the program was started.
fn grammar() -> clap::Command {
    let program = PathBuf::from(env::args_os().next().unwrap_or_default());
    if program.ends_with(PLUGIN) {
        Cli::command().name(PLUGIN).bin_name("kubectl ate").after_help(FIRST_STEPS.replace("  loam ", "  kubectl ate "))
    } else {
        Cli::command()
    }
}

impl Cli {
    /// Ends the process if they are wrong, or ask for help.
    pub fn from_arguments() -> Self {
        Self::from_arg_matches(&grammar().get_matches()).unwrap_or_else(|error| error.exit())
    }

    pub async fn run(self) -> Result<()> {
        let Self { common, command } = self;
        // A role has its own --log.
        if common.verbose > 0 && !matches!(command, Command::Role(_)) {
            log_calls(common.verbose);
        }
        match command {
            Command::Demo(demo) => demo.run().await,
            Command::Up(up) => up.run(None).await,
            Command::Doctor(doctor) => doctor.run(&common).await,
            Command::Image(image) => image.run(&common).await,
            Command::Create(create) => create.run(&common).await,
            Command::Get(get) => get.run(&common.client()?, common.output).await,
            Command::Update(update) => update.run(&common.client()?, common.output).await,
            Command::Delete(delete) => delete.run(&common.client()?, common.output).await,
            Command::Lifecycle(change) => change.run(&common.client()?, common.output).await,
            Command::Wait(wait) => wait.run(&common.client()?, common.output).await,
            Command::Proxy(proxy) => proxy.run(common.client()?).await,
            Command::Grant(grant) => grant.give(&common.client()?, common.output).await,
            Command::Ungrant(grant) => grant.take(&common.client()?, common.output).await,
            Command::Top(top) => top.run(&common.client()?, common.output).await,
            Command::Maintenance(change) => change.run(&common.client()?, common.output).await,
            Command::Cluster(cluster) => cluster.run(&common).await,
            Command::Admin(admin) => admin.run(&common.client()?, common.output).await,
            Command::Init(init) => init.run(),
            Command::Join(join) => join.run().await,
            Command::Completion(completion) => completion.run(grammar()),
            Command::Role(role) => role.run().await,
        }
    }
}

fn log_calls(verbosity: u8) {
    // Not every library: some log what they send, credentials included.
    let targets = if verbosity > 1 { &["loam", "h2", "hyper", "rustls", "tonic"][..] } else { &["loam"] };
    let filter = Targets::new().with_targets(targets.iter().map(|&target| (target, LevelFilter::DEBUG)));
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
        .with(filter)
        .init();
}

impl Common {
    fn imported(&self) -> Result<Imported> {
        Ok(Imported::beside(&self.settings_file()?))
    }

    fn settings_file(&self) -> Result<PathBuf> {
        self.config.clone().map_or_else(|| Ok(settings::default_dir()?.join(settings::FILE_NAME)), Ok)
    }

    fn client(&self) -> Result<Client> {
        let client = Client::new(self.overrides.apply(|| settings::Settings::load(&self.settings_file()?))?)?;
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(client.renew_if_due()));
        Ok(client)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_arguments_clash() {
        Cli::command().debug_assert();
    }
}
