use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use crate::{Client, output::print};

/// Bring images into the cluster
#[derive(Subcommand)]
pub(super) enum Image {
    /// Make an image that every node can run, and print its reference for a template
    ///
    /// PATH is a directory that holds a root filesystem, an OCI image layout, or a file from `docker save`. A plain
    /// directory has no entrypoint, so its template must give a `command`.
    Import {
        /// What to call it, such as agents/helper:v2
        #[arg(value_parser = repository)]
        name: String,
        /// The directory or file
        path: PathBuf,
    },
}

fn repository(text: &str) -> Result<String, &'static str> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
    if plain && (1..=255).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err("use 1 to 255 letters, digits and . _ - / :")
    }
}

impl Image {
    pub async fn run(self, client: &Client) -> Result<()> {
        let Self::Import { name, path } = self;
        print(&client.import_image(&name, &path).await?.to_string())
    }
}
