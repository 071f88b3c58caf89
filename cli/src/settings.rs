//! A client's settings: where the cluster is, and who the user is.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use loam_identity::CredentialFiles;
use serde::{Deserialize, Serialize};

pub const FILE_NAME: &str = "config.yaml";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub api: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub router: Option<String>,
    pub ca_file: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cert_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_file: Option<PathBuf>,
    /// In place of the certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Overrides {
    /// A server's address, in place of those in the settings
    #[arg(long, global = true, value_name = "HOST:PORT")]
    endpoint: Option<String>,
    /// A bearer token to show in place of a certificate; - for standard input
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The cluster's CA certificates; with the two options above, no settings are needed
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

/// Where `loam up` keeps a cluster unless it is told otherwise.
pub fn default_dir() -> Result<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let data = data.or_else(|| env::home_dir().map(|home| home.join(".local/share")));
    Ok(data.context("there is no home directory; name a path instead")?.join("loam"))
}

impl Settings {
    pub fn new(api: Vec<String>, router: Option<String>, files: CredentialFiles) -> Self {
        Self {
            api,
            router,
            ca_file: files.ca,
            cert_file: Some(files.certificate),
            key_file: Some(files.key),
            token_file: None,
        }
    }

    /// Relative paths in the file start at its own directory.
    pub fn load(file: &Path) -> Result<Self> {
        let text = fs_err::read_to_string(file).map_err(|error| {
            anyhow!("{error}; start a cluster with `loam up`, or name its {FILE_NAME} with --config or LOAM_CONFIG")
        })?;
        let mut settings: Self =
            serde_saphyr::from_str(&text).with_context(|| format!("cannot read {}", file.display()))?;
        let Self { ca_file, cert_file, key_file, token_file, .. } = &mut settings;
        for path in [Some(ca_file), cert_file.as_mut(), key_file.as_mut(), token_file.as_mut()].into_iter().flatten() {
            *path = file.with_file_name("").join(&*path);
        }
        Ok(settings)
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        Ok(fs_err::write(file, serde_saphyr::to_string(self)?)?)
    }

    /// Writes settings into `dir` for the credentials that are in it. The directory can then be moved.
    pub fn save_beside(api: Vec<String>, router: Option<String>, dir: &Path) -> Result<PathBuf> {
        let file = dir.join(FILE_NAME);
        Self::new(api, router, CredentialFiles::in_dir(Path::new(""))).save(&file).map(|()| file)
    }

    pub fn credential_files(&self) -> Result<CredentialFiles> {
        let (certificate, key) = self
            .cert_file
            .clone()
            .zip(self.key_file.clone())
            .context("the settings need a certFile and a keyFile, or a tokenFile")?;
        Ok(CredentialFiles { ca: self.ca_file.clone(), certificate, key })
    }
}

impl Overrides {
    pub fn apply(&self, load: impl FnOnce() -> Result<Settings>) -> Result<Settings> {
        let complete = self.endpoint.is_some() && self.token_file.is_some() && self.ca_file.is_some();
        let stored = if complete { Settings::default() } else { load()? };
        Ok(Settings {
            api: self.endpoint.clone().map_or(stored.api, |endpoint| vec![endpoint]),
            token_file: self.token_file.clone().or(stored.token_file),
            ca_file: self.ca_file.clone().unwrap_or(stored.ca_file),
            ..stored
        })
    }
}
