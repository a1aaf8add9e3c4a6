//! What the page shows of the JVM's compilers and collector. `jit-data.js` describes its shape.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::TIME_SLICES;
use crate::analysis::jit::{Compilation, JitSummary, Listing, MethodHistory};
use crate::base::Time;
use crate::model::profile::Timing;
use crate::output::report::amounts::seconds_since;
use crate::output::report::annotation::CAVEATS;
use crate::output::report::view::View;

/// The page lists this many methods: those with the most samples, and then the most compilations.
const MOST_METHODS: usize = 2000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JitData<'a> {
    findings: Vec<PageFinding<'a>>,
    methods: Vec<PageMethod<'a>>,
    method_count: usize,
    methods_with_code: BTreeSet<&'a str>,
    caveats: &'static str,
    /// This has an entry for each slice of time.
    compiled: Vec<u32>,
    pauses: Option<Pauses>,
}

/// Each column has an entry for each slice of time.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pauses {
    stopped_ms: Vec<f64>,
    /// As in the text report, a pause counts whole at its end.
    ended_ms: Vec<f64>,
    longest_ms: Vec<f64>,
}

#[derive(Serialize)]
struct PageFinding<'a> {
    method: Option<&'a str>,
    text: &'a str,
}

#[derive(Serialize)]
struct PageMethod<'a> {
    name: &'a str,
    interpreted: u64,
    compilations: Vec<PageCompilation>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageCompilation {
    label: String,
    kind: u8,
    tier: u8,
    size: usize,
    start_ms: f64,
    end_ms: Option<f64>,
    fate: &'static str,
    samples: u64,
}

#[derive(Serialize)]
struct PageListing<'a> {
    method: &'a str,
    compilation: PageCompilation,
    /// The distinct frames of its scopes: each a method, a file and a line.
    positions: Vec<(&'a str, &'a str, u32)>,
    scopes: Vec<Vec<usize>>,
    rows: Vec<PageRow<'a>>,
}

/// A listing's row, as a tuple to keep the page small: the offset, the scope, the samples, the
/// samples in calls, the text, the note, the target, and whether the JVM may have patched it.
#[derive(Serialize)]
struct PageRow<'a>(u32, usize, u64, u64, &'a str, &'a str, Option<u32>, u8);

impl<'a> JitData<'a> {
    pub fn of(view: &View, account: &'a JitSummary) -> Self {
        let mut compiled = vec![0; TIME_SLICES as usize];
        for compilation in account
            .methods
            .iter()
            .flat_map(|method| &method.compilations)
        {
            if view.span.contains(&compilation.start) {
                compiled[Timing::slice_of(compilation.start, &view.span, TIME_SLICES) as usize] +=
                    1;
            }
        }
        let findings = account.findings.iter().map(|finding| PageFinding {
            method: finding.method.as_deref(),
            text: &finding.text,
        });
        Self {
            findings: findings.collect(),
            methods: account
                .methods
                .iter()
                .take(MOST_METHODS)
                .map(|method| page_method(method, view.origin))
                .collect(),
            method_count: account.methods.len(),
            methods_with_code: methods_with_code(&account.listings),
            caveats: CAVEATS,
            compiled,
            pauses: pauses_by_slice(view, account),
        }
    }
}

/// Writes the listings as compressed JSON in Base64. They would be most of a page's bytes, and few
/// readers open them.
pub fn write_listings(view: &View, out: &mut impl Write) -> io::Result<()> {
    let Some(account) = &view.jit else {
        return Ok(());
    };
    let listings = account.listings.iter();
    let listings = Vec::from_iter(listings.map(|listing| page_listing(listing, view.origin)));
    let text = EncoderWriter::new(out, &BASE64_STANDARD);
    let mut json = BufWriter::new(ZlibEncoder::new(text, Compression::new(2)));
    serde_json::to_writer(&mut json, &listings)?;
    json.into_inner()?.finish()?.finish()?;
    Ok(())
}

/// The methods that have a listing, or samples where they are inlined in one.
fn methods_with_code(listings: &[Listing]) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for listing in listings {
        names.insert(&*listing.method);
        for row in listing.rows.iter().filter(|row| row.samples > 0) {
            let scope = &listing.scopes[row.scope];
            names.extend(scope.iter().map(|position| &*position.method));
        }
    }
    names
}

fn pauses_by_slice(view: &View, account: &JitSummary) -> Option<Pauses> {
    let start_of = |slice: u32| view.span.start + view.duration() * slice / TIME_SLICES;
    let slice_of = |time| Timing::slice_of(time, &view.span, TIME_SLICES);
    let zeros = || vec![0.0; TIME_SLICES as usize];
    let mut pauses = Pauses {
        stopped_ms: zeros(),
        ended_ms: zeros(),
        longest_ms: zeros(),
    };
    for pause in account.pauses.as_ref()? {
        if view.span.contains(&pause.span.end) {
            let last = slice_of(pause.span.end) as usize;
            let length = 1000.0 * seconds_since(pause.span.start, pause.span.end);
            pauses.ended_ms[last] += length;
            pauses.longest_ms[last] = length.max(pauses.longest_ms[last]);
        }
        for slice in slice_of(pause.span.start)..=slice_of(pause.span.end) {
            let overlap = pause
                .span
                .end
                .min(start_of(slice + 1))
                .since(pause.span.start.max(start_of(slice)));
            pauses.stopped_ms[slice as usize] += 1000.0 * overlap.as_secs_f64();
        }
    }
    Some(pauses)
}

fn page_method(method: &MethodHistory, origin: Time) -> PageMethod<'_> {
    PageMethod {
        name: &method.name,
        interpreted: method.interpreted_samples,
        compilations: method
            .compilations
            .iter()
            .map(|compilation| page_compilation(compilation, origin))
            .collect(),
    }
}

fn page_compilation(compilation: &Compilation, origin: Time) -> PageCompilation {
    let milliseconds = |time| (1e5 * seconds_since(origin, time)).round() / 100.0;
    PageCompilation {
        label: compilation.label(),
        kind: compilation.kind as u8,
        tier: compilation.tier,
        size: compilation.size,
        start_ms: milliseconds(compilation.start),
        end_ms: compilation.unloaded.map(milliseconds),
        fate: compilation.fate.name(),
        samples: compilation.samples,
    }
}

fn page_listing(listing: &Listing, origin: Time) -> PageListing<'_> {
    let mut positions = IndexSet::<_, FxBuildHasher>::default();
    let mut scopes = Vec::new();
    for scope in &listing.scopes {
        let mut frames = Vec::new();
        for frame in scope {
            let position = (&*frame.method, &*frame.file, frame.line);
            frames.push(positions.insert_full(position).0);
        }
        scopes.push(frames);
    }
    let rows = listing.rows.iter().map(|row| {
        PageRow(
            row.offset,
            row.scope,
            row.samples,
            row.call_samples,
            &row.text,
            &row.note,
            row.target,
            row.may_be_patched.into(),
        )
    });
    PageListing {
        method: &listing.method,
        compilation: page_compilation(&listing.compilation, origin),
        positions: positions.into_iter().collect(),
        scopes,
        rows: rows.collect(),
    }
}
