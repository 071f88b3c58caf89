//! Loam's benchmarks. Each runs Loam and its peer in turn, on the same work, through the interfaces that users call.

mod report;
mod wake;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Options {
    name: Name,
    /// The loam program to measure
    #[arg(long, default_value = "target/release/loam")]
    loam: PathBuf,
    /// Where to write NAME.json
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    Wake,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let (name, rows) = match options.name {
        Name::Wake => ("wake", wake::run(&options.loam).await?),
    };
    report::publish(&rows, &options.out.join(name).with_extension("json"))
}
