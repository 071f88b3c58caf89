//! Prints resources as tables, JSON or YAML. Results go to standard output, and all else to standard error.

mod list;
mod rows;
mod table;

use std::io::{self, Write};

use anyhow::Result;
use futures::{Stream, TryStreamExt};

pub use self::rows::{Booked, Resource, age};
use self::{list::List, table::Table};
use crate::manifest;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Yaml,
}

impl Format {
    pub fn one<R: Resource>(self, resource: &R) -> Result<()> {
        self.message_or(resource.message(), || table(R::COLUMNS, [resource.row()]))
    }

    /// For a message whose form for people is not a row of its own.
    pub fn message_or(self, message: &impl prost::Name, for_people: impl FnOnce() -> Result<()>) -> Result<()> {
        if self == Self::Table { for_people() } else { self.document(&manifest::to_json(message, false)?) }
    }

    pub fn list<R: Resource>(self, resources: &[R]) -> Result<()> {
        let mut list = List::new(self, io::stdout());
        list.add(resources)?;
        list.end()
    }

    /// Prints as the pages come, since there may be millions of items.
    pub async fn pages<R: Resource>(self, pages: impl Stream<Item = Result<Vec<R>>>) -> Result<()> {
        let (mut list, mut pages) = (List::new(self, io::stdout()), std::pin::pin!(pages));
        while let Some(page) = pages.try_next().await? {
            list.add(&page)?;
        }
        list.end()
    }

    pub fn document(self, value: &serde_json::Value) -> Result<()> {
        Ok(io::stdout().write_all(self.render(value)?.as_bytes())?)
    }

    /// Ends with a line break.
    pub(crate) fn render(self, value: &serde_json::Value) -> Result<String> {
        if self == Self::Json {
            return Ok(serde_json::to_string_pretty(value)? + "\n");
        }
        // A long value stays on its key's line, where grep finds it.
        Ok(serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX })?)
    }
}

/// Unlike `println!`, does not panic when the reader has gone.
pub fn print(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout().lock(), "{}", text.trim_end())?)
}

/// Tells the user something on standard error. It may quote what an actor printed, so it is made harmless first.
pub fn note(text: &str) {
    let lines: Vec<_> = text.lines().map(|line| printable(&line.replace('\t', "    "))).collect();
    // With nobody to read it, the work should still go on.
    let _ = writeln!(io::stderr().lock(), "{}", lines.join("\n"));
}

pub fn table(columns: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new(columns);
    table.add(rows);
    Ok(io::stdout().write_all(table.take().as_bytes())?)
}

/// Spells out the characters that a terminal would obey, or that turn text around.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}
