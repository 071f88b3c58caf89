use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use super::Common;
use crate::{
    output::{note, print},
    progress::Progress,
};

/// Bring images into the cluster
#[derive(Subcommand)]
pub(super) enum Image {
    /// Make an image that every node can run, and print its reference for a template
    ///
    /// PATH is a directory that holds a root filesystem, an OCI image layout, or a file from `docker save`. A plain
    /// directory has no entrypoint, so its template must give a `command`. On this machine a template can also name the
    /// image as NAME.
    Import {
        /// What to call it, such as agents/helper:v2
        #[arg(value_parser = repository)]
        name: String,
        /// The directory or file
        path: PathBuf,
        /// Any atespace in which you are an editor; a global owner needs none
        #[arg(short, long)]
        atespace: Option<loam_proto::Name>,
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
    pub async fn run(self, common: &Common) -> Result<()> {
        let Self::Import { name, path, atespace } = self;
        let (client, progress) = (common.client()?, Progress::new(format!("Importing {name}")));
        let image = progress
            .during(client.import_image_showing(&name, &path, atespace.as_deref().unwrap_or_default(), &progress))
            .await?;
        if let Err(error) = common.imported().and_then(|imported| imported.remember(&name, &image)) {
            note(&format!(
                "Warning: {name} does not mean this image yet, so give templates its whole reference: {error:#}"
            ));
        }
        print(&image.to_string())
    }
}
