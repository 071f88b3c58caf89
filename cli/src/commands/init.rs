use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use loam_identity::{Authority, Role, Subject};
use loam_proto::Name;

use super::admin::host;
use crate::{access, output::print, settings::Settings};

/// Make the CA of a cluster on plain hosts, and credentials for its first server and its admin
///
/// Run again on that directory, it keeps the CA and issues both certificates anew.
#[derive(Args)]
pub(super) struct Init {
    /// The first server's name
    name: Name,
    /// Where the credentials go, as server/ and admin/
    #[arg(long)]
    dir: PathBuf,
    /// The servers' addresses, for the admin's settings; the first is this server's
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    api: Vec<String>,
    /// The router's address, for the admin's settings
    #[arg(long, value_name = "HOST:PORT")]
    router: Option<String>,
    /// Another name or address by which clients reach this server
    #[arg(long, value_parser = host, value_delimiter = ',')]
    host: Vec<String>,
}

impl Init {
    pub fn run(mut self) -> Result<()> {
        for address in self.api.iter().chain(&self.router) {
            let port = address.parse::<http::uri::Authority>().ok().and_then(|address| address.port_u16());
            ensure!(port.is_some(), "{address:?} is not HOST:PORT");
        }
        let own: http::uri::Authority = self.api[0].parse()?;
        self.host.push(host(own.host().trim_matches(['[', ']']))?);

        let (server, admin) = (self.dir.join("server"), self.dir.join("admin"));
        let (file, joined) = (server.join(Authority::FILE_NAME), server.join("tls.crt"));
        ensure!(
            file.exists() || !joined.exists(),
            "{} holds another cluster's credentials; choose another --dir",
            server.display()
        );
        let authority = Authority::open(&file)?;
        authority.issue(&Subject { hosts: self.host, ..Subject::new(Role::Server, self.name) }, &server)?;
        authority.issue(&access::admin(), &admin)?;
        let settings = Settings::save_beside(self.api, self.router, &admin)?;
        print(&format!(
            "the server's --tls is {}, and the admin's --config is {}",
            server.display(),
            settings.display()
        ))
    }
}
