//! From profiles to a report. `view.rs` prepares what is shown, and each format has a file.

mod amounts;
mod annotation;
mod collapsed;
mod comparison;
mod compilations;
mod durations;
mod facts;
mod findings;
mod firefox;
mod function_tree;
pub mod gate;
mod glance;
mod hot_regions;
mod html;
mod jfr;
mod methods;
mod names;
mod noise;
mod palette;
mod pass_through;
mod pprof;
mod pruned_tree;
mod sides;
mod sources;
mod spans;
mod summary;
mod svg;
mod text;
mod view;
mod view_building;

use std::io::{self, BufWriter, Write};
use std::path::Path;

pub use amounts::{spell, spell_count};
pub use annotation::Annotation;
pub use compilations::CompilationReport;
pub use durations::Durations;
pub use findings::ReportInput;
use flate2::Compression;
use flate2::write::GzEncoder;
pub use glance::{Glance, GlanceRow, GlanceTable, Question};
pub use jfr::write_jfr;
pub use methods::Measure;
pub use names::NameDetails;
pub use sources::Sources;
pub use spans::SpanReport;
pub use view::{Focus, ShownProfile, View};

use crate::model::profile::Timing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Tree,
    Json,
    Html,
    Svg,
    Collapsed,
    Pprof,
    Firefox,
    /// JFR holds every event of a profile, so [`write_jfr`] writes it without a view.
    Jfr,
}

impl Format {
    pub const ALL: [Self; 9] = [
        Self::Html,
        Self::Svg,
        Self::Collapsed,
        Self::Pprof,
        Self::Firefox,
        Self::Jfr,
        Self::Json,
        Self::Text,
        Self::Tree,
    ];

    /// The usual extension comes first.
    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::Text => &[".txt"],
            Self::Tree => &[".tree"],
            Self::Json => &[".json"],
            Self::Html => &[".html", ".htm"],
            Self::Svg => &[".svg"],
            Self::Collapsed => &[".collapsed", ".folded"],
            Self::Pprof => &[".pb.gz"],
            Self::Firefox => &[".json.gz"],
            Self::Jfr => &[".jfr"],
        }
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let fits = |format: &Self| format.extensions().iter().any(|end| name.ends_with(end));
        Self::ALL.into_iter().find(fits)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Pprof | Self::Firefox | Self::Jfr)
    }

    pub fn holds_every_event(self) -> bool {
        matches!(self, Self::Jfr | Self::Html)
    }

    /// Whether the format shows what the JVM's compilers and collector did.
    pub fn shows_jit(self) -> bool {
        matches!(self, Self::Html | Self::Firefox)
    }

    pub fn can_compare(self) -> bool {
        matches!(self, Self::Text | Self::Html | Self::Svg | Self::Collapsed)
    }

    /// Whether the format has a place for lines, other than in names. Leaving them out keeps a
    /// profile small.
    pub fn shows_lines(self) -> bool {
        matches!(
            self,
            Self::Tree | Self::Html | Self::Pprof | Self::Firefox | Self::Jfr
        )
    }

    /// How precisely the format shows when samples were taken.
    pub fn timing(self) -> Timing {
        match self {
            Self::Text | Self::Tree | Self::Json | Self::Svg | Self::Collapsed | Self::Pprof => {
                Timing::None
            }
            Self::Html => Timing::Slices(html::TIME_SLICES),
            Self::Firefox | Self::Jfr => Timing::Exact,
        }
    }

    /// `rows` limits the tables of the text format, the size of a tree, and the lists of JSON.
    pub fn write(self, view: &View, rows: usize, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Text if view.is_comparison => comparison::write(view, rows, out),
            Self::Text => text::write(view, rows, out),
            Self::Tree => text::write_tree(view, rows, out),
            Self::Json => summary::write_json(view, rows, out),
            Self::Html => html::write(view, out),
            Self::Svg => svg::write(view, out),
            Self::Collapsed => collapsed::write(view, out),
            Self::Pprof => write_gzipped(view, pprof::write, out),
            Self::Firefox => write_gzipped(view, firefox::write, out),
            Self::Jfr => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

fn write_gzipped(
    view: &View,
    write: fn(&View, &mut dyn Write) -> io::Result<()>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut buffered = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::fast()));
    write(view, &mut buffered)?;
    buffered.into_inner()?.finish()?;
    Ok(())
}
