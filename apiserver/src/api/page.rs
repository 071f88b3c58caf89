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
    if page_token.len() > MAX_TOKEN_BYTES {
        return Err(Violations::one("options.page_token", format_args!("Too long: at most {MAX_TOKEN_BYTES}")));
    }
    match u32::try_from(page_size) {
        Ok(0) => Ok((MAX_PAGE_SIZE, page_token)),
        Ok(size) => Ok((size.min(MAX_PAGE_SIZE), page_token)),
        Err(_) => Err(Violations::one("options.page_size", "must not be negative")),
    }
}

pub(super) fn token(last: &Key) -> String {
    last.partition.atespace().map(|atespace| format!("{atespace}/{}", last.name)).unwrap_or_default()
}

/// The part of `span`, which lies in `table`, that comes after the page that gave `token`.
pub(super) fn after(span: Span, table: Table, token: &str) -> Result<Span, Violations> {
    match token.split_once('/').map(|(atespace, name)| (atespace.parse::<Name>(), name)) {
        Some((Ok(atespace), name)) => Ok(span.after(&Key::new(table, &atespace, name))),
        _ if token.is_empty() => Ok(span),
        _ => Err(Violations::invalid("options.page_token", token, "is not from a list")),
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
        let (size, last) = options(list)?;
        let span = match atespace {
            "" => Span::within(table, &Bounds::atespaces()),
            _ => Span::prefixed(&Key::new(table, &validate::name("atespace", atespace)?, "")),
        };
        let (records, more) = self.records.page::<T>(after(span, table, &last)?, size).await?;
        let next = records.last().filter(|_| more).map(|last| token(&last.key));
        Ok((records, next.unwrap_or_default()))
    }
}
