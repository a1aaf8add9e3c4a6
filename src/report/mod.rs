//! The output formats, a file each.

mod collapsed;
mod comparison;
mod firefox;
mod html;
mod methods;
mod palette;
mod pprof;
mod svg;
mod text;

use std::io::{self, Write};
use std::path::Path;

use crate::stacks::{Detail, Profile, Timing};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Top methods, and where the time went (.txt)
    #[value(alias = "txt")]
    Text,
    /// An offline page with a flame graph, a method table and a timeline (.html)
    Html,
    /// A static flame graph (.svg)
    Svg,
    /// One line for each stack, for other tools (.collapsed)
    #[value(alias = "folded")]
    Collapsed,
    /// For go tool pprof (.pb.gz)
    Pprof,
    /// For the Firefox Profiler (.json.gz)
    Firefox,
}

impl Format {
    pub const EXTENSIONS: [(&str, Self); 6] = [
        (".html", Self::Html),
        (".svg", Self::Svg),
        (".collapsed", Self::Collapsed),
        (".pb.gz", Self::Pprof),
        (".json.gz", Self::Firefox),
        (".txt", Self::Text),
    ];

    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_ascii_lowercase();
        let known = Self::EXTENSIONS
            .into_iter()
            .chain([(".htm", Self::Html), (".folded", Self::Collapsed)]);
        known
            .filter(|(extension, _)| name.ends_with(extension))
            .map(|(_, format)| format)
            .next()
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Pprof | Self::Firefox)
    }

    pub fn detail(self) -> Detail {
        match self {
            Self::Text | Self::Svg | Self::Collapsed => Detail {
                lines: false,
                timing: Timing::None,
            },
            Self::Html => Detail {
                lines: true,
                timing: Timing::Slices(html::TIME_SLICES),
            },
            Self::Pprof => Detail {
                lines: true,
                timing: Timing::None,
            },
            Self::Firefox => Detail {
                lines: false,
                timing: Timing::Exact,
            },
        }
    }

    /// `rows` limits the tables of the text format.
    pub fn write(self, profile: &Profile, rows: usize, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Text if profile.is_comparison => comparison::write(profile, rows, out),
            Self::Text => text::write(profile, rows, out),
            Self::Html => html::write(profile, out),
            Self::Svg => svg::write(profile, out),
            Self::Collapsed => collapsed::write(profile, out),
            Self::Pprof => gzipped(out, |out| pprof::write(profile, out)),
            Self::Firefox => gzipped(out, |out| firefox::write(profile, out)),
        }
    }
}

fn gzipped(
    out: &mut impl Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffered = io::BufWriter::with_capacity(
        1 << 16,
        flate2::write::GzEncoder::new(out, flate2::Compression::fast()),
    );
    write(&mut buffered)?;
    buffered
        .into_inner()
        .map_err(io::IntoInnerError::into_error)?
        .finish()
        .map(drop)
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

fn add_sides([a, b]: [u64; 2], [c, d]: [u64; 2]) -> [u64; 2] {
    [a + c, b + d]
}
