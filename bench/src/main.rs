//! Loam's benchmarks. Each runs Loam and its peer in turn, on the same work, through the interfaces that users call.

mod api;
mod process;
mod report;
mod store;
mod wake;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    name: Name,
    /// The loam program to measure
    #[arg(long, global = true, default_value = "target/release/loam")]
    loam: PathBuf,
    /// Where to write NAME.json
    #[arg(long, global = true, default_value = "target/bench")]
    out: PathBuf,
}

#[derive(Subcommand)]
enum Name {
    /// Waking an actor, beside Agent Substrate's way
    Wake,
    /// The state store, beside PostgreSQL and etcd
    Store(store::Options),
    /// The public API, beside a gRPC server that does nothing
    Api(api::Options),
    #[command(hide = true)]
    EmptyServer(api::EmptyServer),
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Dropping a benchmark ends its servers and removes their files.
    tokio::select! {
        done = run(options) => done,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(options: Options) -> Result<()> {
    let (name, rows) = match options.name {
        Name::Wake => ("wake", wake::run(&options.loam).await?),
        Name::Store(store) => ("store", store::run(&options.loam, &store).await?),
        Name::Api(api) => ("api", api::run(&options.loam, &api).await?),
        Name::EmptyServer(server) => return server.serve().await,
    };
    report::publish(&rows, &options.out.join(name).with_extension("json"))
}
