//! Paging. A token is the name of the last object returned, so it stays good whatever happens to the ranges.

use loam_proto::{Name, v1::ListOptions};
use loam_statestore::{Bounds, Key, Span, Table};
use serde::de::DeserializeOwned;

use crate::{
    Server,
    error::Result,
    records::Stored,
    validate::{self, Violations},
};

const MAX_PAGE_SIZE: u32 = 1000;
const MAX_TOKEN_BYTES: usize = 256;

/// The page's size, and its token.
pub(super) fn options(options: Option<ListOptions>) -> Result<(u32, String), Violations> {
    let ListOptions { page_size, page_token } = options.unwrap_or_default();
    match u32::try_from(page_size) {
        Ok(0) => Ok((MAX_PAGE_SIZE, page_token)),
        Ok(size) => Ok((size.min(MAX_PAGE_SIZE), page_token)),
        Err(_) => Err(Violations::one("options.page_size", "must not be negative")),
    }
}

impl Server {
    /// A page of `table`, in one atespace or, if `atespace` is empty, in all; and the next page's token.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        table: Table,
        atespace: &str,
        list: Option<ListOptions>,
    ) -> Result<(Vec<Stored<T>>, String)> {
        let (size, token) = options(list)?;
        let mut span = match atespace {
            "" => Span::within(table, &Bounds::atespaces()),
            _ => Span::prefixed(&Key::new(table, &validate::name("atespace", atespace)?, "")),
        };
        if !token.is_empty() {
            let last = token
                .split_once('/')
                .and_then(|(atespace, name)| Some((atespace.parse::<Name>().ok()?, name)))
                .filter(|_| token.len() <= MAX_TOKEN_BYTES);
            let (atespace, name) =
                last.ok_or_else(|| Violations::invalid("options.page_token", &token, "is not from a list"))?;
            span = span.after(&Key::new(table, &atespace, name));
        }
        let (records, more) = self.records.page::<T>(span, size).await?;
        let last = records.last().filter(|_| more);
        let token = last.and_then(|last| Some(format!("{}/{}", last.key.partition.atespace()?, last.key.name)));
        Ok((records, token.unwrap_or_default()))
    }
}
