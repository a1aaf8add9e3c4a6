//! The text report's figures, for scripts.

use std::io::{self, Write};

use super::summary::Summary;
use super::view::View;

pub fn write(view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, &Summary::of(view, rows))?;
    writeln!(out)
}
