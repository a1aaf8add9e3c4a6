//! The samples of a pprof file, or of the folder that `watch` fills with them.

mod measures;
mod samples;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use measures::measures_of;
use prost::Message;
use samples::PprofReader;

use crate::base::table::Table;
use crate::base::{Time, Warnings};
use crate::formats::period_name::{PeriodName, WatchedEvent, service_in_name};
use crate::formats::pprof::Pprof;
use crate::pipeline::ProfileRequest;
use crate::profile::Profile;
use crate::source::{Metric, MetricId};
use crate::symbols::Naming;

/// A pprof is held whole while it is read, so it may have only this many bytes when unpacked.
const LARGEST_PPROF: usize = 256 << 20;

/// The format has no magic number, so only reading all of it tells.
pub fn parse_pprof(bytes: &[u8]) -> Result<Pprof> {
    ensure!(
        bytes.len() <= LARGEST_PPROF,
        "it has more than {} MB",
        LARGEST_PPROF >> 20
    );
    let pprof = Pprof::decode(bytes)?;
    let has_strings = pprof.string_table.first().is_some_and(Vec::is_empty);
    ensure!(
        has_strings && !pprof.sample_type.is_empty(),
        "it lacks its strings or its types"
    );
    Ok(pprof)
}

/// On a clock that starts at the Unix epoch.
fn span_of(pprof: &Pprof) -> Range<Time> {
    let start = Time(pprof.time_nanos);
    start..start + Duration::from_nanos(pprof.duration_nanos)
}

/// One file, of any writer.
pub struct PprofFile {
    pprof: Pprof,
    /// Empty if it does not say what it measures.
    pub metrics: Table<MetricId, Metric>,
    pub span: Range<Time>,
}

impl PprofFile {
    pub fn new(pprof: Pprof) -> Self {
        let measures = measures_of(&pprof).into_iter();
        Self {
            metrics: measures.filter_map(|measure| measure.metric).collect(),
            span: span_of(&pprof),
            pprof,
        }
    }

    pub fn profile(&self, request: &ProfileRequest, naming: Naming) -> Profile {
        let mut reader = PprofReader::new(self.metrics.clone(), self.span.clone(), request, naming);
        for (position, measure) in measures_of(&self.pprof).iter().enumerate() {
            if request.metrics.contains(&position.into()) {
                reader.add(&self.pprof, measure, position.into());
            }
        }
        reader.finish()
    }
}

pub struct WatchFolder {
    path: PathBuf,
    /// In time order.
    names: Vec<PeriodName>,
    /// That of each metric.
    events: Table<MetricId, WatchedEvent>,
    pub metrics: Table<MetricId, Metric>,
    pub span: Range<Time>,
}

impl WatchFolder {
    /// The names of the files in a folder that `watch` has written, in time order.
    pub fn names_in(path: &Path) -> io::Result<Vec<PeriodName>> {
        let mut names = Vec::new();
        for entry in path.read_dir()? {
            names.extend(entry?.file_name().to_str().and_then(PeriodName::parse));
        }
        names.sort_unstable();
        Ok(names)
    }

    /// With `service`, the files of others are passed over.
    pub fn open(path: &Path, mut names: Vec<PeriodName>, service: Option<&str>) -> Result<Self> {
        if let Some(service) = service {
            keep_service(&mut names, service)?;
        }
        let mut folder = Self {
            path: path.to_owned(),
            span: start_of(&names[0])..Time::ORIGIN,
            names,
            events: Table::new(),
            metrics: Table::new(),
        };
        for event in WatchedEvent::ALL {
            let of_event = folder.names.iter().filter(|name| name.event == event);
            let Some(latest) = of_event.rev().find_map(|name| folder.read(name).ok()) else {
                continue;
            };
            if let Some(metric) = measures_of(&latest).swap_remove(0).metric {
                folder.span.end = folder.span.end.max(span_of(&latest).end);
                folder.events.push(event);
                folder.metrics.push(Metric {
                    has_samples: true,
                    ..metric
                });
            }
        }
        if folder.metrics.is_empty() {
            folder.read(&folder.names[0])?;
            bail!("its files are not as jitprof watch writes them");
        }
        Ok(folder)
    }

    /// Adds up the periods that start within the request's span.
    pub fn profile(&self, request: &ProfileRequest, naming: Naming) -> Result<Profile> {
        let chosen: Vec<_> = self.choose(request).collect();
        let (Some((first, _)), Some((last, _))) = (chosen.first(), chosen.last()) else {
            bail!(
                "none of its periods has the chosen time and JVM. The first begins at {}, and the last at {}",
                self.names[0].start,
                self.names[self.names.len() - 1].start
            );
        };
        let end = self
            .read(last)
            .map_or(start_of(last), |pprof| span_of(&pprof).end);
        let mut reader =
            PprofReader::new(self.metrics.clone(), start_of(first)..end, request, naming);

        let mut failures = Vec::new();
        for &(name, metric) in &chosen {
            match self.read(name) {
                Ok(pprof) => reader.add(&pprof, &measures_of(&pprof)[0], metric),
                Err(error) => failures.push(error),
            }
        }
        let mut profile = reader.finish();
        if let Some(first) = failures.first() {
            let count = failures.len();
            profile.warnings.add(format!(
                "{count} of its files are left out, such as {first:#}"
            ));
        }
        warn_of_several_services(&chosen, &mut profile.warnings);
        Ok(profile)
    }

    fn choose(&self, request: &ProfileRequest) -> impl Iterator<Item = (&PeriodName, MetricId)> {
        self.names.iter().filter_map(|name| {
            let metric = self.events.position(|&event| event == name.event)?;
            let is_wanted = request.metrics.contains(&metric)
                && request.span.contains(&start_of(name))
                && (request.pids.is_empty() || request.pids.contains(&name.pid));
            is_wanted.then_some((name, metric))
        })
    }

    fn read(&self, name: &PeriodName) -> Result<Pprof> {
        let read = || {
            let unpacked = MultiGzDecoder::new(File::open(self.path.join(name.to_string()))?);
            let mut bytes = Vec::new();
            unpacked
                .take(LARGEST_PPROF as u64 + 1)
                .read_to_end(&mut bytes)?;
            parse_pprof(&bytes)
        };
        read().with_context(|| format!("{name}, which cannot be read"))
    }
}

fn start_of(name: &PeriodName) -> Time {
    Time(name.start.as_nanosecond().try_into().unwrap_or(0))
}

fn services_of<'a>(names: impl Iterator<Item = &'a PeriodName>) -> Vec<&'a str> {
    let services: std::collections::BTreeSet<_> = names.map(|name| &*name.service).collect();
    services.into_iter().collect()
}

fn keep_service(names: &mut Vec<PeriodName>, service: &str) -> Result<()> {
    let wanted = service_in_name(service);
    let services = services_of(names.iter());
    ensure!(
        services.contains(&&*wanted),
        "it has no service '{service}'. Choose from: {}",
        services.join(", ")
    );
    names.retain(|name| name.service == wanted);
    Ok(())
}

fn warn_of_several_services(chosen: &[(&PeriodName, MetricId)], warnings: &mut Warnings) {
    let services = services_of(chosen.iter().map(|&(name, _)| name));
    if services.len() > 1 {
        let list = services.join(", ");
        warnings.add(format!(
            "these services are added up: {list}. Choose one with --service"
        ));
    }
}
