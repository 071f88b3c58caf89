//! A client's settings: where the cluster is, and who the user is.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use loam_identity::{CredentialFiles, Credentials};
use serde::{Deserialize, Serialize};

pub const FILE_NAME: &str = "config.yaml";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub api: Vec<String>,
    pub router: String,
    pub ca_file: PathBuf,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

/// Where `loam up` keeps a cluster unless it is told otherwise.
pub fn default_dir() -> Result<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let data = data.or_else(|| env::home_dir().map(|home| home.join(".local/share")));
    Ok(data.context("there is no home directory; name a path instead")?.join("loam"))
}

impl Settings {
    /// Relative paths in the file start at its own directory.
    pub fn load(file: &Path) -> Result<(Self, Credentials)> {
        let text = fs_err::read_to_string(file).map_err(|error| {
            anyhow!("{error}; start a cluster with `loam up`, or name its {FILE_NAME} with --config or LOAM_CONFIG")
        })?;
        let settings: Self =
            serde_saphyr::from_str(&text).with_context(|| format!("cannot read {}", file.display()))?;
        let beside = |path| file.with_file_name("").join(path);
        let files = CredentialFiles {
            ca: beside(&settings.ca_file),
            certificate: beside(&settings.cert_file),
            key: beside(&settings.key_file),
        };
        Ok((settings, files.load()?))
    }
}
