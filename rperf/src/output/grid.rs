//! Cells of text in aligned columns, under perf's two lines of headers.

use std::io::{self, Write};

use crate::view::names::{columns, fit};

/// Room for a column that others follow.
const INNER_WIDTH: usize = 64;

pub struct Grid<F> {
    /// Each column's header, and whether it holds names, which are aligned to the left.
    headers: Vec<(String, bool)>,
    widths: Vec<usize>,
    /// Gives the indent and the text of a row in a column.
    cell: F,
    name_width: Option<usize>,
}

impl<F> Grid<F> {
    /// Measures the rows and writes the headers.
    pub fn start<R: Copy>(
        out: &mut impl Write,
        headers: Vec<(String, bool)>,
        rows: impl Iterator<Item = R> + Clone,
        cell: F,
        name_width: Option<usize>,
    ) -> io::Result<Self>
    where
        F: Fn(usize, R) -> (usize, String),
    {
        let widths = headers.iter().map(|(header, _)| columns(header)).collect();
        let mut grid = Self { headers, widths, cell, name_width };
        for index in 0..grid.headers.len() - 1 {
            let widths = rows.clone().map(|row| columns(&grid.fitted(index, row)));
            grid.widths[index] = widths.fold(grid.widths[index], usize::max);
        }
        grid.line(out, '#', |index| grid.headers[index].0.clone())?;
        grid.line(out, '#', |index| ".".repeat(grid.widths[index]))?;
        Ok(grid)
    }

    pub fn row<R: Copy>(&self, out: &mut impl Write, row: R) -> io::Result<()>
    where
        F: Fn(usize, R) -> (usize, String),
    {
        self.line(out, ' ', |index| self.fitted(index, row))
    }

    fn is_last(&self, index: usize) -> bool {
        index + 1 == self.headers.len()
    }

    fn fitted<R>(&self, index: usize, row: R) -> String
    where
        F: Fn(usize, R) -> (usize, String),
    {
        let (indent, text) = (self.cell)(index, row);
        let most = if self.is_last(index) { usize::MAX } else { INNER_WIDTH };
        let room = self.name_width.map_or(usize::MAX, |width| width.min(most));
        if indent == 0 && text.len() <= room {
            text
        } else {
            format!("{:indent$}{}", "", fit(&text, room))
        }
    }

    fn line(
        &self,
        out: &mut impl Write,
        lead: char,
        cell: impl Fn(usize) -> String,
    ) -> io::Result<()> {
        write!(out, "{lead}")?;
        for (index, (_, is_name)) in self.headers.iter().enumerate() {
            let text = cell(index);
            let pad = self.widths[index].saturating_sub(columns(&text));
            match is_name {
                _ if self.is_last(index) => writeln!(out, " {text}")?,
                true => write!(out, " {text}{:pad$} ", "")?,
                false => write!(out, " {:pad$}{text} ", "")?,
            }
        }
        Ok(())
    }
}
