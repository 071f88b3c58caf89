//! Prints a list of any length in bounded memory. JSON and YAML come out as if it had been printed whole.

use std::{io::Write, marker::PhantomData};

use anyhow::Result;

use super::{Format, Resource, table::Table};
use crate::manifest;

/// A table of up to this many rows is aligned as a whole, however short its pages were.
const ROWS_HELD: usize = 5000;
const JSON_END: &str = "\n  ]\n}\n";

pub(super) struct List<R, W> {
    format: Format,
    out: W,
    table: Table,
    begun: bool,
    items: PhantomData<R>,
}

impl<R: Resource, W: Write> List<R, W> {
    pub fn new(format: Format, out: W) -> Self {
        Self { format, out, table: Table::new(R::COLUMNS), begun: false, items: PhantomData }
    }

    pub fn add(&mut self, page: &[R]) -> Result<()> {
        if self.format == Format::Table {
            self.table.add(page.iter().map(R::row));
            if self.table.held() > ROWS_HELD {
                self.out.write_all(self.table.take().as_bytes())?;
            }
        } else if !page.is_empty() {
            // Each page is rendered as a whole list, and loses the lines that would open or close it again.
            let whole = self.render(page)?;
            let (joint, opening_lines, open) = match self.format {
                Format::Json => (",\n", 2, whole.strip_suffix(JSON_END).unwrap_or(&whole)),
                _ => ("", 1, &*whole),
            };
            let items = open.splitn(opening_lines + 1, '\n').last().unwrap_or_default();
            if self.begun { write!(self.out, "{joint}{items}") } else { write!(self.out, "{open}") }?;
            self.begun = true;
        }
        Ok(())
    }

    pub fn end(mut self) -> Result<()> {
        let rest = match self.format {
            Format::Table => self.table.take(),
            _ if !self.begun => self.render(&[])?,
            Format::Json => JSON_END.into(),
            Format::Yaml => String::new(),
        };
        Ok(self.out.write_all(rest.as_bytes())?)
    }

    fn render(&self, page: &[R]) -> Result<String> {
        let items = page.iter().map(|item| manifest::to_json(item.message(), false)).collect::<Result<Vec<_>>>()?;
        self.format.render(&serde_json::json!({R::PLURAL: items}))
    }
}

#[cfg(test)]
mod tests {
    use loam_proto::v1;

    use super::*;

    fn atespaces(count: usize) -> Vec<v1::Atespace> {
        let named = |n| v1::ResourceMetadata { name: "a".repeat(n % 9 + 1), version: 1, ..Default::default() };
        (0..count).map(|n| v1::Atespace { metadata: Some(named(n)) }).collect()
    }

    fn printed(format: Format, pages: &[&[v1::Atespace]]) -> String {
        let mut out = Vec::new();
        let mut list = List::new(format, &mut out);
        pages.iter().for_each(|page| list.add(page).unwrap());
        list.end().unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn the_pages_do_not_show() {
        let all = atespaces(9);
        for format in [Format::Table, Format::Json, Format::Yaml] {
            let paged = printed(format, &[&[], &all[..2], &[], &all[2..3], &all[3..]]);
            assert_eq!(paged, printed(format, &[&all]));
            if format != Format::Table {
                assert_eq!(manifest::parse_all::<v1::Atespace>(&paged).unwrap(), all);
            }
        }
    }

    #[test]
    fn json_has_sorted_keys_and_an_empty_list_keeps_its_field() {
        let one = "{\n  \"atespaces\": [\n    {\n      \"metadata\": {\n        \"name\": \"a\",\n        \"version\": \"1\"\n      }\n    }\n  ]\n}\n";
        assert_eq!(printed(Format::Json, &[&atespaces(1)]), one);
        assert_eq!(printed(Format::Json, &[]), "{\n  \"atespaces\": []\n}\n");
        assert_eq!(printed(Format::Yaml, &[]), "atespaces: []\n");
    }

    #[test]
    fn a_long_table_is_written_before_it_ends() {
        let mut list = List::new(Format::Table, Vec::new());
        list.add(&atespaces(ROWS_HELD)).unwrap();
        assert_eq!((list.table.held(), list.out.iter().filter(|&&byte| byte == b'\n').count()), (0, ROWS_HELD + 1));
    }
}
