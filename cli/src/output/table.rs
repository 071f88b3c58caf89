//! Aligned columns that can be printed in instalments.

use std::fmt::Write;

use super::printable;

const GAP: usize = 3;

/// A column never narrows, so instalments line up unless a later one has a wider cell.
pub(super) struct Table {
    widths: Vec<usize>,
    held: Vec<Vec<String>>,
}

impl Table {
    pub fn new(columns: &[&str]) -> Self {
        let mut table = Self { widths: vec![0; columns.len()], held: Vec::new() };
        table.add([columns.iter().map(|&column| column.into()).collect()]);
        table
    }

    pub fn add(&mut self, rows: impl IntoIterator<Item = Vec<String>>) {
        for row in rows {
            let row: Vec<_> = row.iter().map(|cell| printable(cell)).collect();
            for (width, cell) in self.widths.iter_mut().zip(&row) {
                *width = cell.chars().count().max(*width);
            }
            self.held.push(row);
        }
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// The lines that were not taken before.
    pub fn take(&mut self) -> String {
        let mut text = String::new();
        for row in self.held.drain(..) {
            for (cell, width) in row.iter().zip(&self.widths) {
                let _ = write!(text, "{cell}{}", " ".repeat(width + GAP - cell.chars().count()));
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_three_spaces_apart_and_keep_their_width() {
        let mut table = Table::new(&["A", "B"]);
        table.add([vec!["long".into(), String::new()]]);
        assert_eq!(table.take(), "A      B\nlong\n");
        table.add([vec!["x".into(), "y".into()]]);
        assert_eq!(table.take(), "x      y\n");
    }

    #[test]
    fn a_cell_cannot_steer_the_terminal_or_forge_a_row() {
        let mut table = Table::new(&["A"]);
        table.add([vec!["\x1b[2J\u{9b}é\nb".into()]]);
        assert_eq!(table.take(), "A\n\\u{1b}[2J\\u{9b}é\\nb\n");
    }
}
