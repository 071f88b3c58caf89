//! Credentials and keys.

mod jwt_keys;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use loam_identity::{CredentialFiles, Key, Principal, Role, Subject};
use loam_proto::{
    Name,
    loam::{
        CreateJoinTokenRequest, GetRootsRequest, IssueUserCertificateRequest, RetireCaRequest,
        RevokeCertificatesRequest, RotateCaRequest,
    },
};

use self::jwt_keys::JwtKeys;
use super::join::Token;
use crate::{
    Client,
    client::Call,
    output::{Format, print},
    settings::Settings,
};

/// Look after credentials and keys
#[derive(Subcommand)]
pub(super) enum Admin {
    IssueUser(IssueUser),
    JoinToken(JoinToken),
    /// Refuse every certificate that has been issued so far to a user or a machine
    Revoke {
        /// ROLE/NAME, such as user/NAME or worker/NAME, or a SPIFFE id
        #[arg(value_parser = spiffe_id)]
        holder: String,
    },
    /// Renew your own certificate now; commands do so by themselves when it is due
    Renew,
    /// Sign with a new CA from now on; nothing stops, and the old one stays trusted
    RotateCa,
    /// Stop trusting the CA from before the rotation; whoever has not renewed since is locked out
    RetireCa {
        /// Even in the first minute after the rotation
        #[arg(long)]
        force: bool,
    },
    #[command(flatten)]
    JwtKeys(JwtKeys),
    /// Nothing to do: a cluster makes its CA and its first signing key by itself
    #[command(hide = true, alias = "make-jwt-pool")]
    MakeCaPool {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

/// Make credentials and settings for a user, who can do nothing until granted a role
#[derive(Args)]
pub(super) struct IssueUser {
    name: Name,
    /// The directory to make and hand to the user [default: ./NAME]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How long they last unused, up to 366d; using them renews them
    #[arg(long, default_value = "30d", value_name = "DURATION", value_parser = seconds)]
    lifetime: i64,
}

/// Print a token with which one machine can get its certificates, by `loam join`
#[derive(Args)]
pub(super) struct JoinToken {
    /// The machine's name
    name: Name,
    /// What it will run: server, agent, worker, router, egress or controller
    #[arg(long, required = true, value_delimiter = ',')]
    roles: Vec<Role>,
    /// A name or address by which clients will reach it; for servers and routers
    #[arg(long, value_parser = host, value_delimiter = ',')]
    host: Vec<String>,
    /// How long the token lasts, up to 7d
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = seconds)]
    lifetime: i64,
}

pub(super) fn host(text: &str) -> Result<String> {
    let host = text.to_ascii_lowercase();
    ensure!(Subject::is_host(&host), "{text:?} is not an IP address, or a DNS name outside loam.local");
    Ok(host)
}

fn seconds(text: &str) -> Result<i64> {
    let lifetime = humantime::parse_duration(text)?;
    ensure!(lifetime >= Duration::from_secs(1), "expected at least 1s");
    Ok(lifetime.as_secs().try_into()?)
}

fn spiffe_id(text: &str) -> Result<String> {
    let text = text.strip_prefix("user:").unwrap_or(text);
    match text.split_once('/') {
        Some(("spiffe:", _)) => Ok(text.into()),
        Some((role, name)) => {
            Ok(Principal { role: role.parse().map_err(anyhow::Error::msg)?, name: name.parse()? }.to_string())
        }
        None => anyhow::bail!("expected ROLE/NAME, such as user/{text}"),
    }
}

impl Admin {
    pub async fn run(self, client: &Client, format: Format) -> Result<()> {
        let done = match self {
            Self::IssueUser(user) => user.issue(client).await?,
            Self::JoinToken(token) => token.make(client).await?,
            Self::JwtKeys(keys) => return keys.run(client, format).await,
            Self::Revoke { holder } => {
                let request = RevokeCertificatesRequest { spiffe_id: holder.clone() };
                client.loam().revoke_certificates(request).await.to("revoke certificates")?;
                format!("the certificates of {holder} are refused")
            }
            Self::RotateCa => {
                client.loam().rotate_ca(RotateCaRequest {}).await.to("rotate the CA")?;
                renew_any(client).await?;
                "the CA is rotated; once every user has run `loam admin renew`, run `loam admin retire-ca`".into()
            }
            Self::RetireCa { force } => {
                // Whoever retires it must not be locked out.
                renew_any(client).await?;
                client.loam().retire_ca(RetireCaRequest { force }).await.to("retire the CA")?;
                renew_any(client).await?;
                "only the new CA is trusted".into()
            }
            Self::MakeCaPool { .. } => {
                "nothing to do: a cluster makes its CA and its first signing key by itself".into()
            }
            Self::Renew => {
                renew_any(client).await?;
                let certificate = client.credentials()?.certificate();
                format!("{} is valid until {}", certificate.id, humantime::format_rfc3339_seconds(certificate.expires))
            }
        };
        print(&done)
    }
}

/// The caller's certificate, if it has one.
async fn renew_any(client: &Client) -> Result<()> {
    let Ok(credentials) = client.credentials() else { return Ok(()) };
    credentials.renew(&client.settings.api).await.map(tonic::Response::new).to("renew your certificate")
}

impl IssueUser {
    async fn issue(self, client: &Client) -> Result<String> {
        let dir = self.dir.unwrap_or_else(|| PathBuf::from(&*self.name));
        ensure!(
            !dir.exists() || fs_err::read_dir(&dir)?.next().is_none(),
            "{} is not empty; choose another --dir",
            dir.display()
        );
        // Nothing is left behind if the call is refused.
        let staged = tempfile::tempdir_in(std::path::absolute(&dir)?.with_file_name(""))?;
        let files = CredentialFiles::in_dir(&staged.path().join("user"));
        let request = IssueUserCertificateRequest {
            name: self.name.to_string(),
            public_key: Key::open(&files)?.public().to_vec().into(),
            lifetime_seconds: self.lifetime,
        };
        files.write(&client.loam().issue_user_certificate(request).await.to("issue a certificate")?)?;
        let id = files.load()?.principal;
        fs_err::rename(staged.path().join("user"), &dir)?;
        let settings = Settings::save_beside(client.settings.api.clone(), client.settings.router.clone(), &dir)?;
        Ok(format!("user:{id} can use --config {}", settings.display()))
    }
}

impl JoinToken {
    async fn make(self, client: &Client) -> Result<String> {
        let request = CreateJoinTokenRequest {
            name: self.name.to_string(),
            roles: self.roles.iter().map(|role| role.as_str().into()).collect(),
            hosts: self.host,
            lifetime_seconds: self.lifetime,
        };
        let secret = client.loam().create_join_token(request).await.to("create a join token")?.secret.into();
        let roots = client.loam().get_roots(GetRootsRequest {}).await.to("get the CA's certificates")?.roots;
        Token { servers: client.settings.api.clone(), roots, roles: self.roles, secret }.encode()
    }
}
