//! Columns that line up.

use std::fmt;

use anstyle::Style;
use console::measure_text_width;
use flow_engine::text::printable;

use super::style::FAINT;

#[derive(Default)]
pub(crate) struct Table {
    margin: &'static str,
    rows: Vec<Vec<(Style, String)>>,
}

impl Table {
    pub(crate) fn indented() -> Self {
        Self {
            margin: "  ",
            rows: Vec::new(),
        }
    }

    pub(crate) fn headed<'a>(titles: impl IntoIterator<Item = &'a str>) -> Self {
        let mut table = Self::default();
        table.styled_row(titles.into_iter().map(|title| (FAINT, title)));
        table
    }

    pub(crate) fn row<'a>(&mut self, cells: impl IntoIterator<Item = &'a str>) {
        self.styled_row(cells.into_iter().map(|cell| (Style::new(), cell)));
    }

    pub(crate) fn styled_row<'a>(&mut self, cells: impl IntoIterator<Item = (Style, &'a str)>) {
        self.rows.push(
            cells
                .into_iter()
                .map(|(style, text)| (style, printable(text).replace(['\n', '\t'], " ")))
                .collect(),
        );
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let width = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|(_, text): &(_, String)| measure_text_width(text))
                .max()
        };
        let widths: Vec<usize> = (0..columns)
            .map(|column| width(column).unwrap_or(0))
            .collect();
        for row in &self.rows {
            f.write_str(self.margin)?;
            // Padding waits for the next cell that has text, so that no line ends in blanks.
            let mut padding = 0;
            for ((style, text), width) in row.iter().zip(&widths) {
                if !text.is_empty() {
                    write!(
                        f,
                        "{}{style}{text}{style:#}",
                        " ".repeat(std::mem::take(&mut padding))
                    )?;
                }
                padding += width - measure_text_width(text) + 2;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
