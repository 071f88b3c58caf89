//! A user's token, shown with each call.

use std::{io, path::Path};

use anyhow::{Context, Result, ensure};
use tonic::{Request, Status, metadata::AsciiMetadataValue, service::Interceptor};

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else { return Ok(Self(None)) };
        let text = if file == "-" { io::read_to_string(io::stdin())? } else { fs_err::read_to_string(file)? };
        let token = text.trim_start_matches('\u{feff}').trim();
        ensure!(!token.is_empty(), "{} holds no token", file.display());
        let mut header: AsciiMetadataValue =
            format!("Bearer {token}").parse().context("the token is not one line of text")?;
        header.set_sensitive(true);
        Ok(Self(Some(header)))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        self.0.iter().for_each(|header| drop(request.metadata_mut().insert("authorization", header.clone())));
        Ok(request)
    }
}
