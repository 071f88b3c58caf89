use std::{io, path::PathBuf};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use clap::Args;
use loam_identity::{CredentialFiles, Dialer, Key, Role, parse_roots};
use loam_proto::loam::{JoinRequest, loam_client::LoamClient};
use serde::{Deserialize, Serialize};

use crate::{client::Call, output::print};

const PREFIX: &str = "loam1.";

/// Get this machine's certificates with a token from `loam admin join-token`
///
/// Its keys are made here, and never leave it. Once started, each role renews its certificate by itself.
#[derive(Args)]
pub(super) struct Join {
    /// The token [default: read it from standard input]
    #[arg(env = "LOAM_JOIN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Where the credentials go, in a directory for each role
    #[arg(long)]
    dir: PathBuf,
}

/// It carries the CA's certificates, so that the secret is shown to the right servers only.
#[derive(Serialize, Deserialize)]
pub(super) struct Token {
    pub servers: Vec<String>,
    pub roots: String,
    pub roles: Vec<Role>,
    pub secret: Vec<u8>,
}

impl Token {
    pub fn encode(&self) -> Result<String> {
        Ok(format!("{PREFIX}{}", BASE64.encode(rmp_serde::to_vec(self)?)))
    }

    /// A terminal or a mail may have folded it.
    fn decode(text: &str) -> Option<Self> {
        rmp_serde::from_slice(&BASE64.decode(text.split_whitespace().collect::<String>().strip_prefix(PREFIX)?).ok()?)
            .ok()
    }
}

impl Join {
    pub async fn run(self) -> Result<()> {
        let text = self.token.map_or_else(|| io::read_to_string(io::stdin()), Ok)?;
        let token =
            Token::decode(&text).context("this is not a whole join token; `loam admin join-token` prints one")?;
        let roots = parse_roots(&token.roots, "the token".as_ref())?;
        let mut server = LoamClient::new(Dialer::anonymous(roots, Role::Server, &token.servers).channel());
        for role in token.roles {
            let dir = self.dir.join(role.as_str());
            let files = CredentialFiles::in_dir(&dir);
            // After a long absence, the CA that a server kept may be one that has been retired.
            let kept = loam_identity::Authority::read(&dir.join(loam_identity::Authority::FILE_NAME))?;
            ensure!(
                kept.is_none_or(|kept| kept.is_trusted_by(&token.roots)),
                "{} holds another CA; move that directory away",
                dir.display()
            );
            let public_key = Key::open(&files)?.public().to_vec().into();
            let request = JoinRequest { secret: token.secret.clone().into(), role: role.as_str().into(), public_key };
            files.write(&server.join(request).await.to("join")?)?;
            print(&format!("{}: --tls {}", files.load()?.principal, dir.display()))?;
        }
        Ok(())
    }
}
